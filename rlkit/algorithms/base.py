"""What every algorithm has: a model, a learner state, a way to act, and an optimiser."""

import functools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import jax
import jax.numpy as jnp
import optax
from gymnasium.spaces import Space
from jax import Array

from rlkit import envs
from rlkit.algorithms.centering import Centering
from rlkit.algorithms.state import LearnerState, WarmStart
from rlkit.descriptions.spaces import space_leaves
from rlkit.distributions import Distribution
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import Configurable, describe_settings, setting
from rlkit.networks import Critics, Model, Prediction
from rlkit.networks.builder import build_model, check_all_read, check_names
from rlkit.networks.description import describe_networks
from rlkit.networks.observations import is_picture
from rlkit.networks.torsos import with_layer_norm
from rlkit.normalization import Normalizer
from rlkit.pytrees import Carry, Observation, Params, take
from rlkit.trajectory import Trajectory


def rmsprop_tf(learning_rate: Any) -> optax.GradientTransformation:
    """OpenAI Baselines' RMSProp. Optax's accumulator starts at 0, so its first steps are larger."""
    return optax.rmsprop(learning_rate, decay=0.99, eps=1e-5, initial_scale=1.0)


def adam_low_momentum(learning_rate: Any) -> optax.GradientTransformation:
    """Adam with a momentum of 0.5, for targets that move with the weights."""
    return optax.adam(learning_rate, b1=0.5)


OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": optax.adam,
    "adam_low_momentum": adam_low_momentum,
    "adamw": optax.adamw,
    "rmsprop": optax.rmsprop,
    "rmsprop_tf": rmsprop_tf,
    "sgd": optax.sgd,
}
SCHEDULES: dict[str, Callable[[Array], Any]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + jnp.cos(jnp.pi * progress)) / 2,
}
# No rule gives the best discount: tasks with episodes of one length want anything from 0.98 to 1.
DISCOUNTS = [0.9, 0.95, 0.98, 0.99, 0.997, 0.9999]
_FOR_PICTURES = {"network": "cnn", "activation": "relu"}
_FIRST_PACE = 0.1
_FADE = 0.05  # what is left of the pull towards a warm start's source after `warmup_steps`


class Action(NamedTuple):
    """One step of `B` environments: the raw sample, what to send, and what goes with it."""

    action: Array
    env_action: Any
    log_prob: Array
    value: Array
    carry: Carry


class Algorithm(Configurable):
    """The base of every algorithm: a frozen pytree whose `float` fields are its leaves.

    A subclass adds fields and `update`. That is all that `train` and `sweep` need.

    Attributes:
        default_critics: The critics that `for_env` builds beside the policy, and what they read.
        model_defaults: The `ModelSettings` that `for_env` uses unless it is given others.
        default_layer_norm: Whether those include `layer_norm=True`, if the torso takes it.
        required_signals: The signals that `update` reads. Every driver then collects them.
        copied_networks: Pairs of names. A model that lacks the first gets one like the second.
        default_steps: Of a run, unless it is given `steps`.
        default_num_envs: Likewise for `num_envs`.
        search_space: What `rlkit.tune` varies unless it is given a space.
        kept_extra: The keys of `state.extra` that a warm start takes from its source, each with
            the name of a setting that overrides it, or None.
        learns_online: It can train on an environment, by `update`.
        learns_from_logs: It can train on a dataset, by `update_on_logs`.
    """

    default_critics: ClassVar[Critics] = Critics()
    model_defaults: ClassVar[Mapping[str, Any]] = {}
    default_layer_norm: ClassVar[bool] = False
    required_signals: ClassVar[tuple[str, ...]] = ()
    copied_networks: ClassVar[tuple[tuple[str, str], ...]] = ()
    default_steps: ClassVar[int] = 200_000
    default_num_envs: ClassVar[int] = 16
    search_space: ClassVar[Mapping[str, Any]] = {
        "gamma": DISCOUNTS,
        "learning_rate": (1e-4, 5e-3, "log"),
    }
    kept_extra: ClassVar[Mapping[str, str | None]] = {}
    learns_online: ClassVar[bool] = True
    learns_from_logs: ClassVar[bool] = False

    model: Model = setting(kw_only=False)
    gamma: float = setting(default=0.99, at_least=0, at_most=1, help="discount factor")
    learning_rate: float = setting(default=1e-3, at_least=0, help="learning rate")
    optimizer: Any = setting(default=optax.adam, choices=OPTIMIZERS, help="optimiser")
    schedule: Any = setting(
        default="constant", choices=SCHEDULES, help="schedule of the learning rate"
    )
    schedule_updates: float | None = setting(
        default=None,
        above=0,
        help="updates that the schedule spans, if the run has no more; none for the run's",
    )
    scale_rewards: bool = setting(
        default=True, help="divide rewards by the running return's standard deviation"
    )
    normalize_values: bool = setting(
        default=True,
        help="with scale_rewards, subtract their steady part and report values in the task's units",
    )
    reward_clip: float | None = setting(
        default=None, above=0, help="largest absolute reward that the learner sees, after scaling"
    )
    sequence_length: int | None = setting(
        default=None, at_least=1, help="steps of truncated back-propagation through time"
    )
    block_size: int | None = setting(
        default=None,
        at_least=1,
        help="steps that a network reads at once; none to go by the observation's size",
    )
    noise_period: int = setting(
        default=1,
        at_least=1,
        below=2**31,
        help="steps for which an environment keeps the random numbers behind its actions",
    )
    freeze: tuple[str, ...] = setting(
        default=(),
        help="parts that do not learn: torso (the policy's), normalizer, or a network's name",
    )
    warmup_steps: float | None = setting(
        default=4_000.0,
        above=0,
        help="transitions after a warm start over which the policy's steps grow to full size",
    )

    @classmethod
    def for_env(cls, env: Any, **settings: Any) -> Self:
        """This algorithm with a model for the spaces of `env`, and its own defaults.

        A picture gets a CNN with ReLU, unless the settings name another network. A setting that
        no network reads is refused.

        Args:
            env: Anything that `rlkit.envs.make` takes, or one `gymnasium.Env`.
            **settings: Fields of the algorithm, and arguments of `rlkit.actor_critic`.
        """
        algo = cls.from_settings(env, settings)
        check_all_read(algo.model, settings)
        return algo

    @classmethod
    def from_settings(cls, env: Any, settings: Mapping[str, Any]) -> Self:
        """Like `for_env`, but a setting that no network reads passes, as a preset's must."""
        if not isinstance(env, gymnasium.Env):
            env = envs.make(env)
        fields = describe_settings(cls)
        own = {name: value for name, value in settings.items() if name in fields}
        others = {name: value for name, value in settings.items() if name not in fields}
        if any(is_picture(part) for _, part in space_leaves(env.observation_space)):
            others = _FOR_PICTURES | others
        check_names(cls.__name__, others, fields)
        if own.get("model") is None:
            own["model"] = cls.build_model(env.observation_space, env.action_space, **others)
        return cls(**own).for_task(env)

    @classmethod
    def build_model(cls, observation_space: Space, action_space: Space, **settings: Any) -> Model:
        """A policy and this algorithm's critics, from the settings and its `model_defaults`."""
        cls.default_critics.check_actions(action_space, cls.__name__)
        if cls.default_layer_norm:
            settings = with_layer_norm(settings)
        for name, default in cls.model_defaults.items():
            if settings.get(name) is None:
                settings[name] = default
        return build_model(observation_space, action_space, cls.default_critics, settings)

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise InputTypeError(f"model must come from rlkit.actor_critic, got {self.model!r}")
        if isinstance(self.optimizer, optax.GradientTransformation):
            raise InputTypeError(
                "optimizer must be a function of the learning rate, so that it can be swept "
                "and scheduled: pass optax.adam, or lambda rate: optax.adam(rate, eps=1e-5)"
            )

    def check(self) -> None:
        given = [self.freeze] if isinstance(self.freeze, str) else self.freeze
        names = sorted(set(given or ()), key=str)
        model = self.model.with_copies(dict(self.copied_networks))
        known = ["torso", "normalizer", *model.networks]
        for name in names:
            if name not in known:
                hint = suggest(name, known)
                raise InputError(f"freeze names {name!r}, which the model lacks{hint}")
        self.assign(freeze=tuple(names), model=model.freezing(names))
        if isinstance(self.optimizer, str):
            self.assign(optimizer=OPTIMIZERS[self.optimizer])

    @property
    def signal_limits(self) -> dict[str, Any]:
        """By a required signal's name, the most that its mean sum over an episode may be.

        The history then has the limit too, and a policy that keeps it is better than any other.
        """
        return {}

    def takes_mode(self, deterministic: bool | None) -> bool:
        """Whether the trained policy takes each distribution's mode, given a caller's choice.

        Without one it does, unless there is a limit: that holds only for the policy that samples.
        """
        return not self.signal_limits if deterministic is None else bool(deterministic)

    def default_rollout_length(self, num_envs: int) -> int:
        """The default: 2,048 steps an update, and at least 8 from each environment."""
        return max(math.ceil(2048 / num_envs), 8)

    @jax.jit
    def init(self, key: Array) -> LearnerState:
        """A fresh learner state."""
        encoder = self.model.encoder
        is_centered = self.scale_rewards and self.normalize_values
        state = LearnerState(
            params=self.model.init(key),
            opt_state=None,
            normalizer=encoder.initial_normalizer(),
            return_normalizer=Normalizer.create() if self.scale_rewards else None,
            updates=jnp.int32(0),
            buffer=self.init_buffer(),
            centering=Centering.create(encoder.example(1, 1)) if is_centered else None,
            description=json.dumps(describe_networks(self.model), sort_keys=True),
        )
        return self._ready_to_learn(state)

    def _ready_to_learn(self, state: LearnerState) -> LearnerState:
        """The state with everything that follows from its first weights."""
        params = state.params
        return state.replace(opt_state=self.init_optimizer(params), extra=self.init_extra(params))

    def warm_start(
        self, state: LearnerState, has_new_critic: bool, kept: Mapping[str, Any]
    ) -> LearnerState:
        """Make a fresh state, whose weights are another learner's, ready to go on from them.

        Args:
            state: From `init`, with those weights and their normaliser.
            has_new_critic: The critic has not been trained, so the policy must wait for it.
            kept: The source's entries of `kept_extra`, as far as it has them.
        """
        state = self._ready_to_learn(state)
        if kept:
            state = state.replace(extra=state.extra | kept)
        if self.warmup_steps is None:
            return state
        policy = {name: state.params[name] for name in self.model.policy_networks}
        wait = self.critic_steps(has_new_critic)
        return state.replace(start=WarmStart(-jnp.float32(wait), policy))

    def critic_steps(self, has_new_critic: bool) -> Any:
        """The transitions after a warm start in which only the critic learns."""
        return self.warmup_steps / 2 if has_new_critic and self.warmup_steps is not None else 0

    def idle_steps(self, is_warm: bool) -> int:
        """The transitions before an update can change the policy, in a fresh or a warm start."""
        return int(self.critic_steps(has_new_critic=True)) if is_warm else 0

    def _warmups_passed(self, state: LearnerState) -> Any:
        """The transitions since a warm start's policy was free to move, in `warmup_steps`."""
        if state.start is None or self.warmup_steps is None:
            return math.inf
        return state.start.steps / jnp.float32(self.warmup_steps)

    def warmup_progress(self, state: LearnerState) -> Array:
        """From 0 to 1 over the `warmup_steps` of a warm start; 1 for any other learner."""
        return jnp.clip(self._warmups_passed(state), 0, 1)

    def warmup_pull(self, state: LearnerState) -> Array:
        """The weight, fading from 1, of a loss that holds a warm start near its source."""
        return _FADE ** jnp.maximum(self._warmups_passed(state), 0)

    def warmup_pace(self, state: LearnerState) -> Any:
        """The share of its step that a warm-started policy takes; 1 for any other."""
        if state.start is None:
            return 1
        growing = _FIRST_PACE + (1 - _FIRST_PACE) * self.warmup_progress(state)
        return jnp.where(state.start.steps < 0, jnp.float32(0), growing)

    def warmup_paces(self, state: LearnerState) -> dict[str, Array]:
        """The networks of whose step `commit` keeps only a share, each with that share."""
        if state.start is None or self.model.is_own_critic:
            return {}
        return dict.fromkeys(self.model.policy_networks, self.warmup_pace(state))

    def for_task(self, env: Any) -> Self:
        """This algorithm with what it needs of a task besides its spaces. Training calls it.

        `env` is a result of `rlkit.envs.make`, or one `gymnasium.Env`.
        """
        return self.with_goals(envs.goals_of(env))

    def with_goals(self, goals: Any) -> Self:
        """`for_task`, for a task whose rewards for any goal are these; None if it has no goals."""
        return self

    def for_run(self, steps: int, updates: int) -> Self:
        """This algorithm for a run of that length, in which a schedule must not end early."""
        span = self.schedule_updates
        ends_early = span is None or (span < updates and not callable(self.schedule))
        if self.schedule != "constant" and ends_early:
            return self.replace(schedule_updates=updates)
        return self

    @property
    def has_chosen_schedule(self) -> bool:
        """Whether the settings ask for a decay other than the class's own."""
        return self.schedule not in ("constant", type(self).schedule)

    def init_buffer(self) -> Any:
        """The first `LearnerState.buffer`: an empty `ReplayBuffer`, or None."""
        return None

    def init_extra(self, params: Params) -> Any:
        """The first `LearnerState.extra`: any pytree of arrays."""
        return None

    def init_optimizer(self, params: Params) -> Any:
        """The optimiser's state; by default for the `critic_params` alone."""
        return self.optimizer_at(jnp.int32(0)).init(self.critic_params(params))

    def critic_params(self, params: Params) -> Params:
        """The weights that `fit_critic` moves."""
        return params["value"]

    def learning_rate_at(self, updates: Array, rate: Any = None) -> Any:
        """`rate`, or else `learning_rate`, times the schedule after `updates` updates.

        Without `schedule_updates`, as outside a run of known length, the rate stays as it is.
        """
        rate = self.learning_rate if rate is None else rate
        if self.schedule_updates is not None:
            schedule = self.schedule if callable(self.schedule) else SCHEDULES[self.schedule]
            rate = rate * schedule(jnp.minimum(jnp.float32(updates) / self.schedule_updates, 1))
        return rate

    def optimizer_at(self, updates: Array, rate: Any = None) -> optax.GradientTransformation:
        """The optimiser at `learning_rate_at(updates, rate)`."""
        optimizer = self.optimizer(self.learning_rate_at(updates, rate))
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise InputTypeError(
                f"optimizer must return an Optax transformation, got {optimizer!r}"
            )
        return optimizer

    def initial_carry(self, batch_size: int) -> Any:
        """The model's carry for `batch_size` environments; `()` if it is feed-forward."""
        return self.model.initial_carry(batch_size)

    @jax.jit
    def predict(
        self, state: LearnerState, carry: Carry, observation: Observation, first: Array
    ) -> Prediction:
        """Run the model on observations `[T, B, ...]`; `first` is `[T, B]`.

        With `normalize_values`, its `value` and `q` are in the task's units.
        """
        first = jnp.asarray(first, bool)
        if first.ndim != 2:
            raise ValueError(f"first must have shape [T, B], got {first.shape}")
        self.model.encoder.check(observation, first.shape, "observation")
        self.model.check_carry(carry, first.shape[1])
        encoded = self.model.encoder.encode(state.normalizer, observation)
        out = self.model.apply(state.params, carry, encoded, first)
        if state.centering is None:
            return out
        scale = state.reward_unit.scale
        time = state.centering.clock.time(observation)
        steady = state.centering.steady_value(time, self.gamma)
        q = None if out.q is None else out.q / scale + steady[..., None]
        return out._replace(value=out.value / scale + steady, q=q)

    @functools.partial(jax.jit, static_argnames="deterministic")
    def act(
        self,
        state: LearnerState,
        carry: Carry,
        observation: Observation,
        first: Array,
        key: Array,
        deterministic: bool = False,
    ) -> Action:
        """Choose actions for observations `[B, ...]`; `first` is `[B]`.

        A `Dict` may lack the keys that the policy does not read. The value is then NaN. Every
        driver passes one `key` for `noise_period` steps in a row; so should a loop of your own.
        """
        first = jnp.asarray(first, bool)
        if first.ndim != 1:
            raise ValueError(f"first must have shape [B], got {first.shape}")
        observation, is_whole = self.model.completed(observation, first.shape)
        self.model.encoder.check(observation, first.shape, "observation")
        out = self.predict(state, carry, take(observation, None), first[None])
        policy = out.distribution.unsquashed[0]
        if deterministic:
            action, log_prob = _with_log_prob(policy, policy.mode())
        else:
            action, log_prob = self.explore(state, policy, key)
        value = out.value[0] if is_whole else jnp.full_like(out.value[0], jnp.nan)
        return Action(action, self.model.env_action(action), log_prob, value, out.carry)

    def explore(self, state: LearnerState, policy: Distribution, key: Array) -> tuple[Array, Array]:
        """The raw actions `[B, ...]` that training takes, and their log-probabilities `[B]`.

        By default they are samples of `policy`, the distribution over raw actions.
        """
        return _with_log_prob(policy, policy.sample(key))

    def update(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, Any]:
        """Learn from one trajectory. Returns the new state and an `Info`, or any named tuple."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update(state, trajectory, key)"
        )

    def update_on_logs(
        self, state: LearnerState, logs: Any, key: Array, steps: Any
    ) -> tuple[LearnerState, Any]:
        """Make so many gradient steps on a dataset's `logs`, and return what `update` does."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update_on_logs(state, logs, key, steps)"
        )


def state_shapes(algo: Algorithm) -> LearnerState:
    """The shapes and dtypes of the algorithm's learner state."""
    return _init.eval_shape(algo)


@jax.jit
def _init(algo: Algorithm) -> LearnerState:
    return algo.init(jax.random.key(0))


def _with_log_prob(policy: Distribution, action: Array) -> tuple[Array, Array]:
    """The log-probability is 0 for a policy without a density."""
    if policy.has_density:
        return action, policy.log_prob(action)
    return action, jnp.zeros(policy.batch_shape, jnp.float32)
