"""The update that SAC, TD3 and DQN share: store a trajectory, and replay minibatches."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common import transitions
from rlkit.algorithms.common.advantages import prepare_batch
from rlkit.algorithms.common.batch import Batch
from rlkit.algorithms.common.chunks import encode_rows, spread
from rlkit.algorithms.common.commit import commit, join_parts, make_info
from rlkit.algorithms.common.frames import Frames
from rlkit.algorithms.common.replay import replay
from rlkit.algorithms.common.rewards import in_learning_units
from rlkit.algorithms.common.sgd import clipped
from rlkit.algorithms.common.validation import refuse_idle, require_action_values
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.distributions import Distribution
from rlkit.errors import InputError
from rlkit.hyperparameters import setting
from rlkit.networks import Critics, Model
from rlkit.networks.observations import Encoded
from rlkit.trajectory import Trajectory

Parts = dict[str, Array]

_LEARNING_STARTS = 1000
_WARM_TAU = 0.05


class Sample(NamedTuple):
    """A replayed minibatch, `[1, n]`. The critic's target is `reward + discount * next value`.

    Attributes:
        observation: Encoded, and normalised by today's statistics.
        action: Raw.
        reward: The discounted sum of up to `n_step` rewards, in the learner's units.
        discount: Gamma to the number of those steps; 0 after a termination.
        next_observation: After the last of them; like `observation`.
    """

    model: Model
    observation: Encoded
    action: Array
    reward: Array
    discount: Array
    next_observation: Encoded

    def policy(self, params: Any, x: Encoded) -> Distribution:
        """The policy at `observation` or `next_observation`."""
        return self.model.policy(params, (), x, jnp.ones(self.reward.shape, bool))

    def critics(self, params: Any, x: Encoded, action: Array) -> Array:
        """Each critic's value of actions in [-1, 1], `[2, 1, n]`."""
        return self.model.critics(params, x, action)

    def target(self, next_value: Array) -> Array:
        """A constant. After a termination `next_value` may be anything."""
        future = jnp.where(self.discount > 0, self.discount * next_value, 0)
        return jax.lax.stop_gradient(self.reward + future)


class OffPolicyAlgorithm(Algorithm):
    """An algorithm that learns from a replay buffer. A subclass writes `gradient_step`.

    `state.extra` holds the "target" weights, and counts the "transitions" seen and the
    "gradient_steps" made. `state.opt_state` has an entry for each of `optimizer_groups`.

    Attributes:
        info: The named tuple of an update's diagnostics.
    """

    info: ClassVar[Any]
    critics = Critics(count=2, action=True)
    default_steps = 100_000
    default_num_envs = 1
    kept_extra: ClassVar[Mapping[str, str | None]] = {"transitions": None}

    capacity: int = setting(
        default=100_000,
        at_least=1,
        at_most=LIMITS["capacity"],
        help="observations that the replay buffer holds",
    )
    batch_size: int = setting(
        default=256, at_least=1, at_most=LIMITS["batch"], help="steps in a replayed minibatch"
    )
    learning_starts: int = setting(
        default=_LEARNING_STARTS,
        at_least=0,
        at_most=LIMITS["capacity"],
        help="transitions with random actions before the first gradient step",
    )
    replay_ratio: float = setting(
        default=1.0, at_least=0, at_most=LIMITS["iterations"], help="gradient steps per transition"
    )
    n_step: int = setting(
        default=1, at_least=1, at_most=LIMITS["n_step"], help="most rewards in a critic's target"
    )
    tau: float = setting(
        default=0.005, at_least=0, at_most=1, help="share of the way that a target network moves"
    )
    max_grad_norm: float | None = setting(
        default=None, above=0, help="largest norm of the gradient"
    )
    frame_stack: int | None = setting(
        default=None,
        at_least=1,
        at_most=LIMITS["n_step"],
        help="frames in an observation, each stored once; none for 4 in images like Atari's",
    )

    def check(self) -> None:
        super().check()
        name = type(self).__name__
        require_action_values(self)
        if self.model.is_recurrent:
            raise InputError(
                f"{name} replays single steps, so it cannot train a recurrent model: stack frames "
                "with a wrapper, or use PQN, PPO or TRPO"
            )
        refuse_idle(self, "sequence_length", f"in {name}, which replays single steps")
        Frames(self.model.observation_space, self.frame_stack)

    def default_rollout_length(self, num_envs: int) -> int:
        """About 64 steps an update."""
        return -(-64 // num_envs)

    def for_run(self, steps: int, updates: int) -> Self:
        """A run too short for the default `learning_starts` learns from its second half on."""
        algo = super().for_run(steps, updates)
        if self.learning_starts == _LEARNING_STARTS and steps <= 1.1 * _LEARNING_STARTS:
            return algo.replace(learning_starts=steps // 2)
        if steps <= self.learning_starts:
            raise InputError(
                f"the run has {steps:,} steps and learning_starts is {self.learning_starts:,}, so "
                "it would make no gradient step: raise steps, or lower learning_starts"
            )
        return algo

    def warm_start(
        self, state: LearnerState, has_new_critic: bool, kept: Mapping[str, Any]
    ) -> LearnerState:
        """The policy acts at once, and fills the buffer in place of random actions."""
        state = super().warm_start(state, has_new_critic, kept)
        seen = jnp.maximum(state.extra["transitions"], self.learning_starts)
        return state.replace(extra=state.extra | {"transitions": seen})

    def critic_steps(self, has_new_critic: bool) -> Any:
        """Even a trained critic must learn the new unit of the rewards, once the buffer allows."""
        return self.learning_starts + super().critic_steps(True)

    @jax.jit
    def init(self, key: Array) -> LearnerState:
        """A fresh learner state, with an empty buffer."""
        model = self.model
        action = jnp.zeros(model.action_shape, jnp.float32 if model.is_continuous else jnp.int32)
        frames = Frames(model.observation_space, self.frame_stack)
        buffer = transitions.create(frames, model.encoder.example(), action, self.capacity)
        return super().init(key).replace(buffer=buffer)

    def optimizer_groups(self) -> dict[str, list[str]]:
        """The networks that each optimiser moves: by default the "policy", and the "critics"."""
        return {"policy": ["policy"], "critics": [x for x in self.model.networks if x != "policy"]}

    def init_optimizer(self, params: Any) -> Any:
        optimizer = clipped(self.optimizer_at(jnp.int32(0)), self.max_grad_norm)
        groups = self.optimizer_groups().items()
        return {group: optimizer.init({x: params[x] for x in names}) for group, names in groups}

    def init_extra(self, params: Any) -> dict[str, Any]:
        counts = {name: jnp.zeros((), jnp.int32) for name in ("transitions", "gradient_steps")}
        return {"target": params, "credit": jnp.zeros((), jnp.float32), **counts}

    def gradient_step(
        self, state: LearnerState, sample: Sample, key: Array
    ) -> tuple[LearnerState, Parts]:
        """Learn from one minibatch. The parts, which are scalars, become fields of the info.

        One named "q_mean" is a mean of action values, which the info has in the task's units.
        """
        raise NotImplementedError(f"{type(self).__name__} must define gradient_step")

    def diagnostics(self, state: LearnerState) -> Parts:
        """Fields of the info that need no gradient step, from the state before the update."""
        return {}

    def descend(
        self, group: str, loss: Callable[..., tuple[Array, Parts]], state: LearnerState, *rest: Any
    ) -> tuple[LearnerState, Parts]:
        """One step of a group's optimiser on `loss(params, state, *rest) -> (loss, parts)`."""
        own = {name: state.params[name] for name in self.optimizer_groups()[group]}
        gradient, parts = jax.grad(lambda x: loss(state.params | x, state, *rest), has_aux=True)(
            own
        )
        optimizer = clipped(self.optimizer_at(state.updates), self.max_grad_norm)
        updates, opt_state = optimizer.update(gradient, state.opt_state[group], own)
        params = state.params | optax.apply_updates(own, updates)
        return state.replace(params=params, opt_state=state.opt_state | {group: opt_state}), parts

    def follow(self, state: LearnerState) -> LearnerState:
        """Move the target weights `tau` of the way to the present ones.

        A warm start moves them faster at first: the values of a policy that is held can settle
        quickly, and it should not follow them before they have.
        """
        old = state.extra["target"]
        tau: Any = self.tau
        if state.start is not None:
            tau = jnp.maximum(tau, _WARM_TAU * (1 - self.warmup_progress(state)))
        new = optax.incremental_update({x: state.params[x] for x in old}, old, tau)
        return state.replace(extra=state.extra | {"target": optax.tree.cast_like(new, old)})

    def is_warming_up(self, state: LearnerState) -> Array:
        """Whether training still takes random actions."""
        return state.extra["transitions"] < self.learning_starts

    @jax.jit
    def update(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, Any]:
        """Store the trajectory, and make `replay_ratio` gradient steps for each transition."""
        batch = prepare_batch(self, state, trajectory, lam=0.0)
        frames = Frames(self.model.observation_space, self.frame_stack)
        buffer = transitions.stage(frames, state.buffer, batch.trajectory)
        count, extra = self._due(state.extra, batch.experience.steps, buffer.size)

        def step(learner: LearnerState, key: Array) -> tuple[LearnerState, Parts]:
            keys = jax.random.split(key)
            window = transitions.draw(frames, buffer, keys[0], self.batch_size, self.n_step)
            made = {"gradient_steps": learner.extra["gradient_steps"] + 1}
            learner = learner.replace(extra=learner.extra | made)
            return self.gradient_step(learner, self._sample(window, batch), keys[1])

        learner, parts = replay(step, state.replace(buffer=None, extra=extra), key, count)
        new = {"params": learner.params, "opt_state": learner.opt_state, "extra": learner.extra}
        if "q_mean" in parts:
            q_mean = batch.rewards.value_unit.of_replay(parts["q_mean"])
            parts["q_mean"] = jnp.where(count > 0, q_mean, 0)
        parts = join_parts(parts, self.diagnostics(state))
        state, outcome = commit(state, batch.experience, loss=parts, buffer=buffer, **new)
        return state, make_info(self.info, **parts, gradient_steps=count, **outcome)

    def _due(self, extra: Any, steps: Array, stored: Array) -> tuple[Array, Any]:
        """How many gradient steps `steps` new transitions earn. A fraction is kept for later."""
        seen = counted(extra["transitions"], steps)
        # A run that resumes without its buffer has to fill that again.
        is_ready = stored >= min(self.learning_starts, self.capacity)
        earning = jnp.where(is_ready, jnp.clip(seen - self.learning_starts, 0, steps), 0)
        credit = extra["credit"] + jnp.float32(self.replay_ratio) * earning.astype(jnp.float32)
        count = jnp.floor(credit)
        return count.astype(jnp.int32), extra | {"transitions": seen, "credit": credit - count}

    def _sample(self, window: transitions.Window, batch: Batch) -> Sample:
        gamma = jnp.float32(self.gamma)
        delays = jnp.arange(self.n_step, dtype=jnp.int32)[:, None]
        rewards = in_learning_units(self, window.rewards, batch.rewards.unit)
        rewards = jnp.where(delays < window.length[None], rewards, 0)
        reward = jnp.sum(gamma ** delays.astype(jnp.float32) * rewards, 0)
        discount = jnp.where(window.terminated, 0, gamma ** window.length.astype(jnp.float32))
        fields = window.observation, window.action, reward, discount, window.next_observation
        before, *step, after = jax.tree.map(lambda x: spread(x[None]), fields)
        rows = jnp.ones((1, self.batch_size), bool)
        before, after = (
            encode_rows(self.model, batch.normalizer, x, rows, acted)
            for x, acted in ((before, rows), (after, ~rows))
        )
        return Sample(self.model, before, *step, after)  # type: ignore[arg-type, call-arg]


def counted(transitions: Array, more: Array) -> Array:
    """The sum, which stops at the largest int32."""
    return transitions + jnp.minimum(more, 2**31 - 1 - transitions).astype(jnp.int32)
