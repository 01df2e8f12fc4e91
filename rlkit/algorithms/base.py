"""What every algorithm has: a model, a learner state, a way to act, and an optimiser."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rlkit.hyperparameters import Configurable, setting
from rlkit.networks import ActorCritic, Prediction
from rlkit.normalization import Normalizer
from rlkit.trajectory import Trajectory

OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": optax.adam,
    "adamw": optax.adamw,
    "rmsprop": optax.rmsprop,
    "sgd": optax.sgd,
}
SCHEDULES: dict[str, Callable[[Array], Any]] = {
    "constant": lambda progress: 1.0,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + jnp.cos(jnp.pi * progress)) / 2,
}


class LearnerState(struct.PyTreeNode):
    """Everything that an update changes. Nothing in it belongs to one environment.

    Attributes:
        params: Weights under "policy" and "value", and "shared" if a torso is.
        opt_state: The optimisers' states.
        normalizer: A `Normalizer` for each part of the observation that has one.
        return_normalizer: Of the running discounted return, if rewards are scaled.
        updates: How many updates were applied.
        buffer: The replay memory, if the algorithm has one.
    """

    params: Any
    opt_state: Any
    normalizer: Any
    return_normalizer: Normalizer | None
    updates: Array
    buffer: Any = None

    def for_acting(self) -> "LearnerState":
        """Without the optimiser's state and the memory: the part that a worker needs."""
        return self.replace(opt_state=None, buffer=None)


class Action(NamedTuple):
    """One step of `B` environments: the raw sample, what to send, and what goes with it."""

    action: Array
    env_action: Array
    log_prob: Array
    value: Array
    carry: Any


class Algorithm(Configurable):
    """The base of every algorithm: a frozen pytree whose `float` fields are its leaves.

    A subclass adds fields and `update`. That is all that `train` and `sweep` need.
    """

    model: ActorCritic = setting(kw_only=False)
    gamma: float = setting(default=0.99, at_least=0, at_most=1, help="discount per step")
    learning_rate: float = setting(default=1e-3, at_least=0, help="of the optimiser")
    optimizer: Any = setting(
        default=optax.adam, choices=OPTIMIZERS, help="learning rate -> Optax optimiser"
    )
    schedule: Any = setting(default="constant", choices=SCHEDULES, help="scales the learning rate")
    schedule_updates: float | None = setting(default=None, above=0, help="the schedule's horizon")
    scale_rewards: bool = setting(
        default=False, help="divide rewards by the running return's deviation"
    )
    reward_clip: float | None = setting(
        default=None, above=0, help="clip rewards to plus or minus this"
    )
    sequence_length: int | None = setting(
        default=None, at_least=1, help="truncate back-propagation through time to this many steps"
    )
    block_size: int | None = setting(
        default=None,
        at_least=1,
        help="rows that a network reads at once; none goes by the observation",
    )

    def __post_init__(self) -> None:
        if isinstance(self.optimizer, optax.GradientTransformation):
            raise TypeError(
                "optimizer must be a function of the learning rate, so that the rate can be swept "
                "and scheduled: pass optax.adam, or lambda rate: optax.adam(rate, eps=1e-5)"
            )

    def check(self) -> None:
        if not isinstance(self.model, ActorCritic):
            raise TypeError(f"model must come from rlkit.actor_critic, got {self.model!r}")
        if not self.model.distribution_type.has_density:
            raise ValueError(
                f"{type(self).__name__} needs a policy with a density, and a Deterministic one "
                "has none; return a Gaussian and act with deterministic=True"
            )
        if self.schedule != "constant" and self.schedule_updates is None:
            raise ValueError("schedule needs schedule_updates, the number of updates that it spans")
        if isinstance(self.optimizer, str):
            vars(self)["optimizer"] = OPTIMIZERS[self.optimizer]

    def default_rollout_length(self, num_envs: int) -> int:
        """The default: 2,048 steps an update, and at least 8 from each environment."""
        return max(-(-2048 // num_envs), 8)

    @jax.jit
    def init(self, key: Array) -> LearnerState:
        """A fresh learner state."""
        params = self.model.init(key)
        return LearnerState(
            params=params,
            opt_state=self.init_optimizer(params),
            normalizer=self.model.encoder.initial_normalizer(),
            return_normalizer=Normalizer.create() if self.scale_rewards else None,
            updates=jnp.zeros((), jnp.int32),
        )

    def init_optimizer(self, params: Any) -> Any:
        """The optimiser's state; by default for the critic alone, as `fit_critic` needs."""
        return self.optimizer_at(jnp.int32(0)).init(params["value"])

    def optimizer_at(self, updates: Array, rate: Any = None) -> optax.GradientTransformation:
        """The optimiser after `updates` updates: `rate`, or `learning_rate`, times the schedule."""
        rate = self.learning_rate if rate is None else rate
        if self.schedule_updates is not None:
            schedule = self.schedule if callable(self.schedule) else SCHEDULES[self.schedule]
            rate = rate * schedule(jnp.minimum(jnp.float32(updates) / self.schedule_updates, 1))
        optimizer = self.optimizer(rate)
        if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
            raise TypeError(f"optimizer must return an Optax transformation, got {optimizer!r}")
        return optimizer

    def initial_carry(self, batch_size: int) -> Any:
        """The model's carry for `batch_size` environments; `()` if it is feed-forward."""
        return self.model.initial_carry(batch_size)

    @jax.jit
    def predict(
        self, state: LearnerState, carry: Any, observation: Any, first: Array
    ) -> Prediction:
        """Run the model on observations `[T, B, ...]`; `first` is `[T, B]`."""
        first = jnp.asarray(first, bool)
        if first.ndim != 2:
            raise ValueError(f"first must have shape [T, B], got {first.shape}")
        self.model.encoder.check(observation, first.shape, "observation")
        self.model.check_carry(carry, first.shape[1])
        encoded = self.model.encoder.encode(state.normalizer, observation)
        return self.model.apply(state.params, carry, encoded, first)

    @functools.partial(jax.jit, static_argnames="deterministic")
    def act(
        self,
        state: LearnerState,
        carry: Any,
        observation: Any,
        first: Array,
        key: Array,
        deterministic: bool = False,
    ) -> Action:
        """Choose actions for observations `[B, ...]`; `first` is `[B]`."""
        first = jnp.asarray(first, bool)
        if first.ndim != 1:
            raise ValueError(f"first must have shape [B], got {first.shape}")
        self.model.encoder.check(observation, first.shape, "observation")
        out = self.predict(state, carry, *jax.tree.map(lambda x: x[None], (observation, first)))
        policy = out.distribution.unsquashed[0]
        action = policy.mode() if deterministic else policy.sample(key)
        env_action = self.model.env_action(action)
        return Action(action, env_action, policy.log_prob(action), out.value[0], out.carry)

    def update(
        self, state: LearnerState, trajectory: Trajectory, key: Array
    ) -> tuple[LearnerState, Any]:
        """Learn from one trajectory. Returns the new state and a named tuple of scalars."""
        raise NotImplementedError(
            f"{type(self).__name__} must define update(state, trajectory, key)"
        )
