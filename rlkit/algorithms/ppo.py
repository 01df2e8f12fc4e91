"""Proximal policy optimisation (Schulman et al., 2017)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rlkit.algorithms.base import LearnerState
from rlkit.algorithms.batch import Steps
from rlkit.algorithms.descent import GradientAlgorithm, minimize
from rlkit.algorithms.outcome import commit
from rlkit.algorithms.preparation import prepare_batch
from rlkit.hyperparameters import setting
from rlkit.trajectory import Trajectory


class PPOInfo(NamedTuple):
    """One update's diagnostics. The first five are means over its minibatches."""

    policy_loss: Array
    value_loss: Array
    entropy: Array
    approx_kl: Array
    clip_fraction: Array
    value_mean: Array
    explained_variance: Array
    finite: Array
    nonfinite: Array


def ppo_loss(ppo: "PPO", params: Any, steps: Steps) -> tuple[Array, dict[str, Array]]:
    """-min(r A, clip(r) A) + value_coef (V - target)^2 - entropy_coef H, and its parts."""
    policy, value = steps.policy_and_critic(params)
    log_ratio = steps.log_ratio(policy)
    ratio = jnp.exp(log_ratio)
    clipped = ratio.clip(1 - ppo.clip, 1 + ppo.clip)
    error = jnp.square(value - steps.target)
    if ppo.value_clip is not None:
        near = steps.value + (value - steps.value).clip(-ppo.value_clip, ppo.value_clip)
        error = jnp.maximum(error, jnp.square(near - steps.target))
    parts = {
        "policy_loss": -steps.mean(jnp.minimum(ratio * steps.advantage, clipped * steps.advantage)),
        "value_loss": steps.mean(error),
        "entropy": steps.mean(policy.entropy()),
        "approx_kl": steps.mean(ratio - 1 - log_ratio),
        "clip_fraction": steps.mean(ratio != clipped),
    }
    loss = parts["policy_loss"] + ppo.value_coef * parts["value_loss"]
    return loss - ppo.entropy_coef * parts["entropy"], parts


@jax.jit
def ppo_update(
    ppo: "PPO", state: LearnerState, trajectory: Trajectory, key: Array
) -> tuple[LearnerState, PPOInfo]:
    """Descend the clipped objective for some epochs of shuffled minibatches."""
    batch = prepare_batch(
        ppo,
        state,
        trajectory,
        lam=ppo.lam,
        standardize_advantages=ppo.standardize_advantages,
        minibatches=ppo.minibatches,
    )
    params, opt_state, parts = minimize(
        functools.partial(ppo_loss, ppo),
        state.params,
        ppo.joint_optimizer(state.updates),
        state.opt_state,
        batch,
        key,
        epochs=ppo.epochs,
        minibatch_size=-(-batch.cut.count // ppo.minibatches),
    )
    state, outcome = commit(state, batch.experience, loss=parts, params=params, opt_state=opt_state)
    return state, PPOInfo(**parts, **outcome)


class PPO(GradientAlgorithm):
    """PPO with the clipped objective and GAE."""

    lam: float = setting(default=0.95, at_least=0, at_most=1, help="lambda of GAE")
    clip: float = setting(default=0.2, above=0, help="how far from 1 the probability ratio pays")
    value_clip: float | None = setting(
        default=None, above=0, help="how far from the old value a fit pays"
    )
    value_coef: float = setting(
        default=0.5, at_least=0, help="weight of the critic's squared error"
    )
    epochs: int = setting(default=4, at_least=1, help="passes over each batch")
    minibatches: int = setting(default=4, at_least=1, help="in each pass")
    standardize_advantages: bool = setting(
        default=True, help="to mean 0 and deviation 1 in each batch"
    )

    update = ppo_update
