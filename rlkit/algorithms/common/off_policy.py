"""The update of an off-policy algorithm: store a trajectory, and replay minibatches."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.commit import commit
from rlkit.algorithms.common.logged import commit_steps, with_statistics
from rlkit.algorithms.common.repetition import repeat
from rlkit.algorithms.common.replaying import Replaying, prepare_rollout, side_key
from rlkit.algorithms.common.rewards import ValueUnit
from rlkit.algorithms.common.sample import Sample
from rlkit.algorithms.common.sgd import apply_gradient, clipped, gradient_of
from rlkit.algorithms.common.validation import refuse_idle, require_action_values
from rlkit.algorithms.info import Info, Parts
from rlkit.algorithms.state import LearnerState
from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError
from rlkit.hyperparameters import setting
from rlkit.networks import Critics
from rlkit.networks.training_mode import in_training
from rlkit.pytrees import Params
from rlkit.replay import Logs, Replay, ReplayBuffer
from rlkit.replay.hindsight import check_goal_spaces
from rlkit.trajectory import Trajectory

_LEARNING_STARTS = 1000
_WARM_TAU = 0.05
_HINDSIGHT = 0.8  # four relabelled goals for each real one
# Relabelled goals are near. With a long view, a cost for each step makes crashing early look good.
_HINDSIGHT_GAMMA = 0.95


class OffPolicyAlgorithm(Algorithm):
    """An algorithm that learns from a replay buffer.

    A subclass declares its `default_critics` and `model_defaults`, and writes `explore` and
    `gradient_step`. This base keeps the buffer, the target weights and the counts. If the subclass
    has state of its own, `init_extra` returns a dict, whose entries join those of `state.extra`.
    """

    default_critics = Critics(count=2, action=True)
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
    n_step: int | None = setting(
        default=1,
        at_least=1,
        at_most=LIMITS["n_step"],
        help="most rewards in a critic's target; none for 3 once an episode has terminated early, "
        "and until then 1",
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
    sequence_length: int | None = setting(
        default=None,
        at_least=1,
        at_most=LIMITS["sequence"],
        help="steps in a replayed sequence of a recurrent model; none for 16",
    )
    burn_in: int = setting(
        default=8,
        at_least=1,
        at_most=LIMITS["sequence"],
        help="steps before a replayed sequence, from which a recurrent model gets its carry",
    )
    hindsight: float | None = setting(
        default=None,
        at_least=0,
        at_most=1,
        static=True,
        help="share of the samples that get a later goal of their own episode; none for 0.8 if the "
        "task has goals",
    )
    goal_horizon: int = setting(
        default=100,
        at_least=1,
        at_most=LIMITS["sequence"],
        help="most steps from a sample to the goal that hindsight gives it",
    )

    @classmethod
    def from_settings(cls, env: Any, settings: Mapping[str, Any]) -> Self:
        algo = super().from_settings(env, settings)
        if algo.hindsight and "gamma" not in settings:
            return algo.replace(gamma=_HINDSIGHT_GAMMA)
        return algo

    def check(self) -> None:
        super().check()
        name = type(self).__name__
        require_action_values(self)
        if not self.model.is_recurrent:
            for idle in ("sequence_length", "burn_in"):
                refuse_idle(self, idle, f"in {name} with a feed-forward model")
        if self.hindsight:  # a relabelled episode may end where no real one does
            self.assign(normalize_values=False)
        Replay(self.model.observation_space, self.frame_stack)  # refuses a stack that is not there

    def default_rollout_length(self, num_envs: int) -> int:
        """About 64 steps an update."""
        return math.ceil(64 / num_envs)

    def with_goals(self, goals: Any) -> Self:
        """Hindsight is on for a task with goals, unless it is set to 0."""
        share = self.hindsight
        if share and goals is None:
            raise InputError(
                f"hindsight={share} needs an environment with compute_reward, and a Dict "
                "observation with achieved_goal and desired_goal"
            )
        is_bound = share and goals == self.model.goals
        if share == 0 or goals is None or is_bound:
            return self
        check_goal_spaces(self.model.observation_space)
        goals.check()
        return self.replace(hindsight=share or _HINDSIGHT, model=self.model.with_goals(goals))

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
        return self.learning_starts + super().critic_steps(has_new_critic=True)

    def idle_steps(self, is_warm: bool) -> int:
        return max(super().idle_steps(is_warm), self.learning_starts)

    @property
    def replay(self) -> Replay:
        """The functions that store trajectories in `state.buffer`, and draw windows from it."""
        return Replay(self.model.observation_space, self.frame_stack)

    def init_buffer(self) -> ReplayBuffer:
        observation = self.model.encoder.example()
        return self.replay.create(observation, self.model.blank_action(), self.capacity)

    def target_networks(self) -> Iterable[str]:
        """The names of the networks that have target weights: by default all."""
        return self.model.networks

    def optimizer_groups(self) -> dict[str, list[str]]:
        """The networks that each optimiser moves: by default the "policy", and the "critics"."""
        others = [name for name in self.model.networks if name != "policy"]
        return {"policy": ["policy"], "critics": others}

    def init_optimizer(self, params: Params) -> Any:
        optimizer = clipped(self.optimizer_at(jnp.int32(0)), self.max_grad_norm)
        groups = self.optimizer_groups()
        return {group: optimizer.init(_among(params, names)) for group, names in groups.items()}

    def init_extra(self, params: Params) -> dict[str, Any]:
        return {}

    def _ready_to_learn(self, state: LearnerState) -> LearnerState:
        state = super()._ready_to_learn(state)
        bookkeeping = {
            "target": _among(state.params, self.target_networks()),
            "transitions": jnp.int32(0),
            "gradient_steps": jnp.int32(0),
            "credit": jnp.float32(0),  # the fraction of a gradient step that is owed
        }
        taken = sorted(bookkeeping.keys() & state.extra.keys())
        if taken:
            raise InputError(f"init_extra returns {taken[0]!r}, which the base keeps: rename it")
        return state.replace(extra=state.extra | bookkeeping)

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
        """One step of a group's optimiser on `loss(params, state, *rest) -> (loss, parts)`.

        The group's networks have their dropout and batch statistics on. The others, and the target
        weights, have their dropout on unless they hold batch statistics.
        """
        place = list(self.optimizer_groups()).index(group)
        step_key = state.extra.get("step_key", jax.random.key(0))
        own_key, others_key = jax.random.split(jax.random.fold_in(step_key, place))
        params, extra = in_training((state.params, state.extra), others_key, statistics=False)
        reading = state.replace(params=params, extra=extra)

        def loss_of_group(own: Params) -> tuple[Array, Parts]:
            return loss(params | own, reading, *rest)

        own = _among(state.params, self.optimizer_groups()[group])
        gradient, parts = gradient_of(loss_of_group, own_key)(own)
        optimizer = clipped(self.optimizer_at(state.updates), self.max_grad_norm)
        own, opt_state = apply_gradient(optimizer, gradient, own, state.opt_state[group])
        state = state.replace(
            params=state.params | own, opt_state=state.opt_state | {group: opt_state}
        )
        return state, parts

    def target_params(self, state: LearnerState) -> Params:
        """The slow copy of the weights of the `target_networks`, which `follow` moves."""
        return state.extra["target"]

    def follow(self, state: LearnerState) -> LearnerState:
        """Move the target weights `tau` of the way to the present ones.

        A warm start moves them faster at first: the values of a policy that is held can settle
        quickly, and it should not follow them before they have.
        """
        old = self.target_params(state)
        tau: Any = self.tau
        if state.start is not None:
            tau = jnp.maximum(tau, _WARM_TAU * (1 - self.warmup_progress(state)))
        new = optax.incremental_update(_among(state.params, old), old, tau)
        return state.replace(extra=state.extra | {"target": optax.tree.cast_like(new, old)})

    def is_warming_up(self, state: LearnerState) -> Array:
        """Whether training still takes random actions."""
        return state.extra["transitions"] < self.learning_starts

    def is_due(self, state: LearnerState, period: int) -> Array:
        """Whether the gradient step under way is a `period`th one."""
        return state.extra["gradient_steps"] % period == 0

    @jax.jit
    def update(
        self, state: LearnerState, trajectory: Trajectory, key: Array, logs: Logs | None = None
    ) -> tuple[LearnerState, Info]:
        """Store the trajectory, and make `replay_ratio` gradient steps for each transition.

        Half of each minibatch comes from the `logs`, if there are any.
        """
        if logs is not None:
            state = with_statistics(self, state, logs)
        batch = prepare_rollout(self, state, trajectory, side_key(key))
        buffer = self.replay.add(state.buffer, batch.trajectory)
        # A run that resumes without its buffer has to fill that again, unless it has logs.
        is_ready = logs is not None or buffer.size >= min(self.learning_starts, self.capacity)
        count, extra = self._earned_steps(state, batch.experience.steps, is_ready)
        replaying = Replaying(self, state, batch.normalizer, batch.rewards.unit, buffer, logs)
        learnt, parts = self._learn(replaying, extra, key, count, batch.rewards.value_unit)
        parts = Info.of(parts, self.diagnostics(state))
        state, outcome = commit(state, batch.experience, loss=parts, buffer=buffer, **learnt)
        return state, Info.of(parts, {"gradient_steps": count}, outcome)

    @jax.jit
    def update_on_logs(
        self, state: LearnerState, logs: Logs, key: Array, steps: Any
    ) -> tuple[LearnerState, Info]:
        state = with_statistics(self, state, logs)
        replaying = Replaying(self, state, state.normalizer, state.reward_unit, logs=logs)
        value_unit = ValueUnit.of(state, self.gamma)
        learnt, parts = self._learn(replaying, state.extra, key, steps, value_unit)
        state, outcome = commit_steps(self, state, steps, parts, **learnt)
        return state, Info.of(parts, outcome)

    def _learn(
        self, replaying: Replaying, extra: Any, key: Array, count: Any, value_unit: ValueUnit
    ) -> tuple[dict[str, Any], Parts]:
        """The fields that `count` gradient steps change, from this `extra` on; and their parts."""

        def step(learner: LearnerState, key: Array) -> tuple[LearnerState, Parts]:
            sample_key, step_key = jax.random.split(key)
            sample = replaying.sample(sample_key)
            made = learner.extra["gradient_steps"] + 1
            extra = learner.extra | {"gradient_steps": made, "step_key": side_key(key)}
            learner, parts = self.gradient_step(learner.replace(extra=extra), sample, step_key)
            extra = {name: x for name, x in learner.extra.items() if name != "step_key"}
            return learner.replace(extra=extra), parts

        learner, parts = repeat(step, replaying.state.replace(buffer=None, extra=extra), key, count)
        if "q_mean" in parts:
            parts["q_mean"] = jnp.where(count > 0, value_unit.of_replay(parts["q_mean"]), 0)
        learnt = {"params": learner.params, "opt_state": learner.opt_state, "extra": learner.extra}
        return learnt, parts

    def _earned_steps(self, state: LearnerState, steps: Array, is_ready: Any) -> tuple[Array, Any]:
        """The gradient steps that `steps` new transitions earn, and the `extra` with the counts."""
        seen = transitions_after(state, steps)
        earning = jnp.where(is_ready, jnp.clip(seen - self.learning_starts, 0, steps), 0)
        earned = jnp.float32(self.replay_ratio) * earning.astype(jnp.float32)
        credit = state.extra["credit"] + earned
        count = jnp.floor(credit)
        extra = state.extra | {"transitions": seen, "credit": credit - count}
        return count.astype(jnp.int32), extra


def transitions_after(state: LearnerState, more: Array) -> Array:
    """The transitions that a learner has seen, with `more`. It stops at the largest int32."""
    seen = state.extra["transitions"]
    return seen + jnp.minimum(more, 2**31 - 1 - seen).astype(jnp.int32)


def _among(params: Params, names: Iterable[str]) -> Params:
    return {name: params[name] for name in names}
