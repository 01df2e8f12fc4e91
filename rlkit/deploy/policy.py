"""The policy alone, for one observation or a batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.descriptions.spaces import map_space
from rlkit.distributions import Distribution
from rlkit.envs.boundary import Observations, whole_range
from rlkit.envs.host import action_caster
from rlkit.errors import InputError
from rlkit.networks import Model
from rlkit.pytrees import take
from rlkit.runtime.calls import quick

_KEPT_SIZES = 8  # batch sizes whose compiled step, with its copy of the weights, a policy keeps


class Decision(NamedTuple):
    """What the policy makes of a batch of observations.

    Attributes:
        action: In the action space, a pytree of `[B, ...]`.
        carry: The arrays of the next carry.
        is_valid: `[B]`; where it is false, the action means nothing.
    """

    action: Any
    carry: list[Array]
    is_valid: Array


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
    algo: Algorithm,
    state: LearnerState,
    observation: Any,
    carry: list[Array],
    choose: Callable[[Distribution], Array],
) -> Decision:
    """Act on observations `[B, ...]`. `choose` takes a raw action from their distribution.

    `carry` counts from the model's initial one, so that every episode starts at zero.
    """
    model = algo.model
    size = len(jax.tree.leaves(observation)[0])
    in_range = map_space(_is_in_range, policy_space(model), observation)
    observation, _ = model.completed(take(observation, None), (1, size))
    initial, structure = jax.tree.flatten(_own(model.initial_carry(size)))
    before = [x + start for x, start in zip(carry, initial, strict=True)]
    own, distribution = model.advance_policy(
        state.params,
        jax.tree.unflatten(structure, before),
        model.encoder.encode(state.normalizer, observation),
        jnp.zeros((1, size), bool),
    )
    after = [x - start for x, start in zip(jax.tree.leaves(own), initial, strict=True)]
    policy = distribution.unsquashed[0]
    action = choose(policy)
    is_finite = model.encoder.is_finite(observation)[0]
    checks = [*jax.tree.leaves(in_range), is_finite, policy.has_action()]
    if model.is_continuous:
        checks.append(jnp.isfinite(action).all(-1))
    return Decision(model.env_action(action), after, functools.reduce(jnp.logical_and, checks))


def _is_in_range(space: Any, x: Array) -> Array | None:
    """Whether each row of choices or bits is in its space, `[B]`. Many tasks leave their `Box`."""
    if isinstance(space, spaces.Box):
        return None
    low, high = (np.ravel(bound).astype(np.int32)[None] for bound in whole_range(space))
    x = jax.lax.collapse(x, 1).astype(jnp.int32)
    return ((x >= low) & (x <= high)).all(-1)


def _own(networks: Any) -> dict[str, Any]:
    """The policy's part of the weights or the carries of all networks."""
    return {name: part for name, part in dict(networks).items() if name in ("shared", "policy")}


def _step(fixed: tuple[Algorithm, LearnerState, Any], inputs: Any) -> Decision:
    """One step of `Policy`. Without a seed it takes the mode."""
    algo, state, seed = fixed
    observation, carry, draw = inputs

    def choose(policy: Distribution) -> Array:
        if seed is None:
            return policy.mode()
        return algo.explore(state, policy, jax.random.fold_in(jax.random.key(seed), draw))[0]

    return policy_step(algo, state, observation, carry, choose)


class Policy:
    """Maps a raw observation to an action of the space, or a batch of them to a batch of actions.

    `run.policy()` makes one. It holds its own carry, with a row for each row of the batch. A
    `Dict` observation needs only the keys that the policy reads.

    Args:
        algo: The algorithm.
        state: Its learner state, which is copied.
        deterministic: Take each distribution's mode, or else explore as in training.
        seed: Decides that exploration.

    Attributes:
        observation_space: The part of the model's that the policy reads.
        action_space: The model's.
    """

    def __init__(
        self,
        algo: Algorithm,
        state: LearnerState,
        deterministic: bool = True,
        seed: int = 0,
    ) -> None:
        model = algo.model
        state = state.for_acting().replace(params=_own(state.params))
        fixed = jax.device_get((algo, state, None if deterministic else np.array(seed, np.uint32)))

        @functools.lru_cache(_KEPT_SIZES)
        def functions_for(size: int) -> tuple[Callable[[Any], Decision], Callable[[Any], Any]]:
            return quick(_step, fixed), action_caster(model.action_space, size)

        self._functions_for = functions_for
        self.observation_space = policy_space(model)
        self.action_space = model.action_space
        self._reader = Observations(self.observation_space)
        self._start = zero_carry(model)
        self._noise_period = algo.noise_period
        self._draw = 0  # steps with the same number use the same random numbers
        self.reset()

    def reset(self, where: Any = None) -> None:
        """Begin a new episode. Only a carry, or noise that persists, needs this call.

        Args:
            where: The rows of a batch whose carries to clear, as booleans or indices. By default
                all, and the next batch may then have another size.
        """
        if where is None:
            self._carry: list[Any] = []
            self._steps = 0
            return
        self._carry = [np.array(x) for x in self._carry]
        for array in self._carry:
            array[where, ...] = 0

    def __call__(self, observation: Any) -> Any:
        """The action for one observation, or the actions for a batch of them."""
        size = self._reader.size_of(observation)
        if size is not None:
            return self._act(self._reader.copy(observation, size), size)
        self._reader.begin(1)
        self._reader.put(0, observation)
        return take(self._act(self._reader.finish(), 1), 0)

    def _act(self, batch: Any, size: int) -> Any:
        if size == 0:
            raise InputError("the batch holds no observation")
        if not self._reader.is_finite():
            raise InputError(f"the observation holds NaN or infinity: {batch!r:.200}")
        draw = self._draw if self._steps % self._noise_period else self._draw + 1
        step, cast = self._functions_for(size)
        decision = step((batch, self._carry_for(size), np.uint32(draw % 2**32)))
        if not decision.is_valid.all():
            observation = take(batch, decision.is_valid.argmin())
            raise InputError(
                "the policy has no action, since the mask bans every one or the features or the "
                f"network give NaN, for the observation {observation!r:.200}"
            )
        self._carry = decision.carry
        self._draw = draw
        self._steps += 1
        return cast(decision.action)

    def _carry_for(self, size: int) -> list[Any]:
        """The carry for a batch of this size: zeros after a reset, and otherwise the last one."""
        if not self._carry:
            return [np.zeros((size, *x.shape), x.dtype) for x in self._start]
        if len(self._carry[0]) != size:
            raise InputError(
                f"the policy remembers {len(self._carry[0])} episodes, but got {size} "
                "observations: call reset() before the batch changes its size"
            )
        return self._carry
