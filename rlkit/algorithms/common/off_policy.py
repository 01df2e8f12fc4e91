"""The update that SAC, TD3 and DQN share: store a trajectory, and replay minibatches."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.algorithms.base import Algorithm, LearnerState
from rlkit.algorithms.common import transitions
from rlkit.algorithms.common.advantages import prepare_batch, scale_and_clip
from rlkit.algorithms.common.chunks import encode_rows, spread
from rlkit.algorithms.common.commit import commit, make_info
from rlkit.algorithms.common.frames import Frames
from rlkit.algorithms.common.replay import replay
from rlkit.algorithms.common.sgd import clipped
from rlkit.algorithms.common.validation import require_bounded_actions, require_policy
from rlkit.distributions import Distribution
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import setting
from rlkit.limits import LIMITS
from rlkit.networks import Model, QModel, q_model
from rlkit.networks.observations import Encoded
from rlkit.trajectory import Trajectory

Parts = dict[str, Array]


class Sample(NamedTuple):
    """A replayed minibatch, `[1, n]`. The critic's target is `reward + discount * next value`.

    Attributes:
        observation: Encoded, and normalised by today's statistics.
        action: Raw.
        reward: The discounted sum of up to `n_step` rewards, each scaled and clipped.
        discount: Gamma to the number of those steps; 0 after a termination.
        next_observation: After the last of them; like `observation`.
    """

    model: QModel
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

    learning_rate: float = setting(default=3e-4)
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
        default=1000,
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
        if not isinstance(self.model, QModel):
            raise InputTypeError(
                f"{name} needs a model with action values: use rlkit.{name}.for_env(env)"
            )
        if self.model.is_recurrent:
            raise InputError(
                f"{name} replays single steps, so it cannot train a recurrent model: stack frames "
                "with a wrapper, or use PQN, PPO or TRPO"
            )
        Frames(self.model.observation_space, self.frame_stack)

    def default_rollout_length(self, num_envs: int) -> int:
        """About 64 steps an update."""
        return -(-64 // num_envs)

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
        """Learn from one minibatch. The parts, which are scalars, become fields of the info."""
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
        """Move the target weights `tau` of the way to the present ones."""
        old = state.extra["target"]
        new = optax.incremental_update({x: state.params[x] for x in old}, old, self.tau)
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
            return self.gradient_step(learner, self._sample(state, window, batch), keys[1])

        learner, parts = replay(step, state.replace(buffer=None, extra=extra), key, count)
        new = {"params": learner.params, "opt_state": learner.opt_state, "extra": learner.extra}
        parts |= self.diagnostics(state)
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

    def _sample(self, state: LearnerState, window: transitions.Window, batch: Any) -> Sample:
        gamma = jnp.float32(self.gamma)
        weights = gamma ** jnp.arange(self.n_step, dtype=jnp.float32)[:, None]
        reward = jnp.sum(weights * scale_and_clip(self, window.rewards, batch.reward_scale), 0)
        discount = jnp.where(window.terminated, 0, gamma ** window.length.astype(jnp.float32))
        fields = window.observation, window.action, reward, discount, window.next_observation
        before, *step, after = jax.tree.map(lambda x: spread(x[None]), fields)
        rows = jnp.ones((1, self.batch_size), bool)
        before, after = (
            encode_rows(self.model, state.normalizer, x, rows, acted)
            for x, acted in ((before, rows), (after, ~rows))
        )
        return Sample(self.model, before, *step, after)  # type: ignore[arg-type, call-arg]


class TwinCritics(OffPolicyAlgorithm):
    """A policy over a bounded `Box` of actions, and two critics.

    Attributes:
        default_head: The name of the policy's head, unless `for_env` is given one.
        distribution: The class of what any head must return.
    """

    default_head: ClassVar[str]
    distribution: ClassVar[type]

    @classmethod
    def build_model(cls, observation_space: Any, action_space: Any, **settings: Any) -> Model:
        require_bounded_actions(cls, action_space)
        head = settings.pop("head", None) or cls.default_head
        return q_model(observation_space, action_space, head=head, **settings)

    def check(self) -> None:
        require_bounded_actions(type(self), getattr(self.model, "action_space", None))
        super().check()
        require_policy(self, self.distribution, self.default_head)


def counted(transitions: Array, more: Array) -> Array:
    """The sum, which stops at the largest int32."""
    return transitions + jnp.minimum(more, 2**31 - 1 - transitions).astype(jnp.int32)
