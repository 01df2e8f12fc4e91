"""What an update checks of its inputs: shapes while tracing, and values as a code."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.commit import NonFinite, first_fault
from rlkit.algorithms.common.raw_actions import with_raw_actions
from rlkit.algorithms.state import LearnerState
from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import describe_settings
from rlkit.masking import check_shape
from rlkit.networks import Model
from rlkit.networks.actions import is_raw_action
from rlkit.trajectory import Trajectory


def require_actor_critic(algo: Algorithm) -> None:
    """Raise unless the model has what a policy gradient needs: a critic, and a density."""
    if not algo.model.has_state_critic:
        raise InputTypeError(f"model must come from rlkit.actor_critic, got {algo.model!r}")
    if not algo.model.distribution_type.has_density:
        raise InputError(
            f"{type(algo).__name__} needs a policy with a density, and a Deterministic one "
            "has none; return a Gaussian and act with deterministic=True"
        )


def require_action_values(algo: Algorithm) -> None:
    """Raise unless the model's critics value actions."""
    if not algo.model.has_action_values:
        name = type(algo).__name__
        owner = f"rlkit.{name}" if type(algo).__module__.startswith("rlkit.") else name
        raise InputTypeError(f"{name} needs a model with action values: use {owner}.for_env(env)")


def refuse_idle(algo: Algorithm, name: str, when: str) -> None:
    """Raise unless a setting that has no effect `when` is at its default. A tracer passes."""
    value = getattr(algo, name)
    default = describe_settings(type(algo))[name].default
    if default is not None and isinstance(value, jax.core.Tracer):
        return
    if value is not default and (default is None or np.any(value != default)):
        raise InputError(f"{name}={value} has no effect {when}: set {name} to {default}")


def check_trajectory(algo: Algorithm, state: LearnerState, trajectory: Trajectory) -> Trajectory:
    """Raise unless the three fit together. Returns the trajectory in float32, with its carry."""
    _check_learner(algo, state)
    if not isinstance(trajectory, Trajectory):
        raise TypeError(f"trajectory must be an rlkit.Trajectory, got {type(trajectory).__name__}")
    model = algo.model
    steps, width = trajectory.check()
    model.encoder.check(trajectory.observation, (steps + 1, width), "trajectory.observation")
    if trajectory.is_recorded:
        trajectory = with_raw_actions(algo, trajectory)
    check_shape("trajectory.action", trajectory.action, (steps, width, *model.action_shape))
    missing = [name for name in algo.required_signals if name not in trajectory.signals]
    if missing:
        raise ValueError(
            f"{type(algo).__name__} needs trajectory.signals[{missing[0]!r}], and it has only "
            f"{sorted(trajectory.signals)}"
        )
    carry = model.initial_carry(width) if trajectory.carry is None else trajectory.carry
    model.check_carry(carry, width)
    names = ["reward", "log_prob", "signals"]
    if model.is_continuous:
        names.append("action")
    floats = jax.tree.map(
        lambda x: jnp.asarray(x, jnp.float32),
        {name: getattr(trajectory, name) for name in names},
        is_leaf=lambda x: isinstance(x, list),
    )
    return jax.tree.map(jnp.asarray, trajectory.replace(carry=carry, **floats))


def first_nonfinite(
    model: Model, trajectory: Trajectory, observations_finite: Array, target: Array
) -> Array:
    """The `NonFinite` code of a trajectory's valid steps, and of the critic's targets there."""
    valid = trajectory.valid
    # An action that is none of the choices would get the ratio 0, and drop out in silence.
    action = trajectory.action.reshape(valid.size, *model.action_shape)

    def where_valid(holds: Array) -> Array:
        return (holds.reshape(*valid.shape, -1).all(-1) | ~valid).all()

    return first_fault(
        jnp.int32(NonFinite.NONE),
        {
            NonFinite.OBSERVATION: observations_finite,
            NonFinite.REWARD: where_valid(jnp.isfinite(trajectory.reward)),
            NonFinite.ACTION: where_valid(is_raw_action(model.action_space, action)),
            NonFinite.LOG_PROB: where_valid(jnp.isfinite(trajectory.log_prob)),
            NonFinite.VALUE: where_valid(jnp.isfinite(target)),
        },
    )


def _check_learner(algo: Algorithm, state: LearnerState) -> None:
    if not isinstance(state, LearnerState):
        raise TypeError(f"state must come from the algorithm's init, got {type(state).__name__}")
    made_with = state.return_normalizer is not None, state.centering is not None
    if made_with != (algo.scale_rewards, algo.scale_rewards and algo.normalize_values):
        raise ValueError(
            f"state was not made with scale_rewards={algo.scale_rewards} and "
            f"normalize_values={algo.normalize_values}; call init"
        )
    for path, value in jax.tree.leaves_with_path(algo):
        if np.ndim(value):
            raise ValueError(
                f"{jax.tree_util.keystr(path, simple=True)} must be a scalar in an update, got "
                f"shape {np.shape(value)}; use jax.vmap or rlkit.sweep to try several values"
            )
