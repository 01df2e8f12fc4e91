"""The policy alone, one observation at a time."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs.boundary import Observations
from rlkit.envs.host import action_caster
from rlkit.errors import InputError
from rlkit.networks import Model


def policy_space(model: Model) -> spaces.Space:
    """The part of the observation space that the policy reads."""
    space: Any = model.observation_space
    keys = model.keys_read_by("policy")
    return space if keys is None else spaces.Dict({key: space[key] for key in keys})


def zero_carry(model: Model) -> list[np.ndarray]:
    """The arrays of the policy's carry at the start of an episode, with no batch axis."""
    shapes = jax.eval_shape(lambda: _own(model.initial_carry(1)))
    return [np.zeros(x.shape[1:], x.dtype) for x in jax.tree.leaves(shapes)]


def policy_step(
    algo: Algorithm, state: LearnerState, observation: Any, carry: list[Array], key: Array | None
) -> tuple[Array, list[Array]]:
    """One observation's action in the space, and the next carry. Without a key, the mode.

    `carry` counts from the model's initial one, so that every episode starts at zero.
    """
    model, first = algo.model, jnp.zeros((1, 1), bool)
    observation, _ = model.completed(jax.tree.map(lambda x: x[None, None], observation), (1, 1))
    initial, structure = jax.tree.flatten(_own(model.initial_carry(1)))
    own = jax.tree.unflatten(
        structure, [x[None] + start for x, start in zip(carry, initial, strict=True)]
    )
    encoded = model.encoder.encode(state.normalizer, observation)
    own, distribution = model.advance_policy(state.params, own, encoded, first)
    policy = distribution.unsquashed[0]
    action = policy.mode() if key is None else algo.explore(state, policy, key)[0]
    after = zip(jax.tree.leaves(own), initial, strict=True)
    return model.env_action(action)[0], [(x - start)[0] for x, start in after]


def _own(carry: Any) -> dict[str, Any]:
    return {name: part for name, part in dict(carry).items() if name in ("shared", "policy")}


def _step(fixed: tuple[Algorithm, LearnerState], inputs: Any) -> tuple[Array, list[Array]]:
    observation, carry, counter = inputs
    key = None
    if counter is not None:
        key = jax.random.fold_in(jax.random.key(counter[0]), counter[1])
    action, carry = policy_step(*fixed, jax.tree.map(lambda x: x[0], observation), carry, key)
    return action[None], carry


def _jitted(function: Callable[[Any, Any], Any], fixed: Any) -> Callable[[Any], Any]:
    return functools.partial(jax.jit(function), jax.device_put(jax.device_get(fixed)))


class Policy:
    """Maps one raw observation to an action of the space. It holds its own carry.

    `run.policy()` makes one. A `Dict` observation needs only the keys that the policy reads.

    Args:
        algo: The algorithm.
        state: Its learner state, which is copied.
        deterministic: Take each distribution's mode, or else explore as in training.
        seed: Decides that exploration.
        bind: Compiles `function(fixed, inputs)` into a function of its inputs. `run.policy()`
            passes the training loop's own, which is quicker than the default, `jax.jit`.
    """

    def __init__(
        self,
        algo: Algorithm,
        state: LearnerState,
        deterministic: bool = True,
        seed: int = 0,
        bind: Callable[[Any, Any], Callable[[Any], Any]] = _jitted,
    ) -> None:
        model = algo.model
        params = {name: x for name, x in state.params.items() if name in ("shared", "policy")}
        self._step = bind(_step, (algo, state.for_acting().replace(params=params)))
        self._reader = Observations(policy_space(model))
        self._cast, self._start = action_caster(model.action_space, 1), zero_carry(model)
        self._counter = None if deterministic else np.array([seed, 0], np.uint32)
        self._noise_period = algo.noise_period
        self.reset()

    def reset(self) -> None:
        """Begin a new episode. Only a carry, or noise that persists, needs this call."""
        self._carry, self._steps = self._start, 0

    def __call__(self, observation: Any) -> Any:
        self._reader.begin(1)
        self._reader.put(0, observation)
        batch = self._reader.finish()
        if not self._reader.is_finite():
            raise InputError(f"the observation holds NaN or infinity: {observation!r:.200}")
        if self._counter is not None and self._steps % self._noise_period == 0:
            self._counter = self._counter + np.array([0, 1], np.uint32)
        self._steps += 1
        action, self._carry = self._step((batch, self._carry, self._counter))
        return self._cast(action)[0]
