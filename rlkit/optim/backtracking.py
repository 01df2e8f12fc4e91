"""The halving line search that enforces a trust region."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rlkit.hyperparameters import check_count, check_number
from rlkit.masking import select


class Refusal(enum.IntEnum):
    """Why a step was rejected: what was wrong with the last fraction tried."""

    ACCEPTED = 0
    NO_DIRECTION = 1
    NOT_FINITE = 2
    KL_TOO_LARGE = 3
    GAIN_FELL = 4
    COST_TOO_HIGH = 5


class LineSearchInfo(NamedTuple):
    """The step that was taken. The first three fields are 0 if it was rejected.

    Attributes:
        step_size: The fraction of the full step.
        kl: The KL divergence there.
        improvement: The objective there, less the old one.
        backtracks: How many times the step was halved.
        refusal: A `Refusal` code.
    """

    step_size: Array
    kl: Array
    improvement: Array
    backtracks: Array
    refusal: Array


def line_search(
    evaluate: Callable[[Any], tuple[Array, ...]],
    params: Any,
    full_step: Any,
    *,
    max_kl: ArrayLike,
    max_backtracks: int = 10,
    gain: Array | None = None,
    may_fall: ArrayLike = False,
) -> tuple[Any, LineSearchInfo]:
    """Take the first fraction 1, 1/2, ..., 2^-max_backtracks of `full_step` that passes.

    A fraction passes if its objective and KL are finite, the objective did not fall and the KL is
    at most `max_kl`. If none does, the old parameters come back bit for bit.

    Args:
        evaluate: params -> (objective, kl), two scalars. A third is a cost, and a fraction
            passes only if that is at most 0.
        params: Where the search starts, a pytree.
        full_step: A pytree like `params`.
        max_kl: The bound on the KL.
        max_backtracks: The most halvings.
        gain: The objective at `params`, if it is known; this saves one evaluation.
        may_fall: A lower objective passes too.
    """
    check_number("max_kl", max_kl, at_least=0)
    if not isinstance(max_backtracks, jax.core.Tracer):
        check_count("max_backtracks", max_backtracks, at_least=0)
    params, full_step = jax.tree.map(jnp.asarray, (params, full_step))
    old_objective = evaluate(params)[0] if gain is None else gain
    is_zero = jnp.array([jnp.all(leaf == 0) for leaf in jax.tree.leaves(full_step)]).all()

    def moved(fraction: Array) -> Any:
        return jax.tree.map(lambda p, s: p + (fraction * s).astype(p.dtype), params, full_step)

    def halve(last: LineSearchInfo) -> LineSearchInfo:
        fraction = last.step_size / 2
        objective, kl, *costs = evaluate(moved(fraction))
        improvement = objective - old_objective
        faults = {
            Refusal.NO_DIRECTION: is_zero,
            Refusal.NOT_FINITE: ~(jnp.isfinite(improvement) & jnp.isfinite(kl)),
            Refusal.KL_TOO_LARGE: ~jnp.less_equal(kl, max_kl),  # a NaN bound passes nothing
            Refusal.GAIN_FELL: (improvement < 0) & jnp.logical_not(may_fall),
            Refusal.COST_TOO_HIGH: ~jnp.all(jnp.array(costs) <= 0),
        }
        refusal = jnp.select(list(faults.values()), list(map(jnp.int32, faults)))  # or ACCEPTED
        kl = jnp.asarray(kl, fraction.dtype)
        improvement = jnp.asarray(improvement, fraction.dtype)
        tried = LineSearchInfo(fraction, kl, improvement, last.backtracks + 1, refusal)
        return jax.lax.stop_gradient(tried)

    def keep_trying(last: LineSearchInfo) -> Array:
        return (last.refusal > Refusal.NO_DIRECTION) & (last.backtracks < max_backtracks)

    zero = jnp.zeros((), jnp.result_type(old_objective, jnp.float32))
    untried = LineSearchInfo(  # halving this gives the full step
        step_size=zero + 2,
        kl=zero,
        improvement=zero,
        backtracks=jnp.int32(-1),
        refusal=jnp.int32(Refusal.GAIN_FELL),
    )
    last = jax.lax.while_loop(keep_trying, halve, untried)
    accepted = last.refusal == Refusal.ACCEPTED
    step_size, kl, improvement = select(accepted, (last.step_size, last.kl, last.improvement), 0)
    info = last._replace(step_size=step_size, kl=kl, improvement=improvement)
    return select(accepted, moved(last.step_size), params), info
