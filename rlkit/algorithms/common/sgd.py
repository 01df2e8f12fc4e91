"""First-order steps: shuffled minibatches, the critic's fit, and each network's learning rate."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.common.batch import Batch, Steps
from rlkit.algorithms.state import LearnerState
from rlkit.hyperparameters import setting
from rlkit.masking import select
from rlkit.networks.training_mode import in_training, with_state_from, without_state
from rlkit.pytrees import Params
from rlkit.runtime.kernels import in_one_kernel


def minimize(  # noqa: PLR0913 (a documented signature)
    loss: Callable[[Any, Steps], tuple[Array, Any]],
    params: Params,
    optimizer: optax.GradientTransformation,
    opt_state: Any,
    batch: Batch,
    key: Array,
    *,
    epochs: int,
    minibatch_size: int,
    stop: Callable[[Any], Array] | None = None,
) -> tuple[Any, Any, Any]:
    """Descend `loss` in shuffled minibatches. A last, short one is padded and masked.

    Args:
        loss: (params, steps) -> (loss, metrics), all of them means over the valid steps.
        params: What `loss` is differentiated in.
        optimizer: Any Optax transformation.
        opt_state: Its state.
        batch: From `prepare_batch`.
        key: For the shuffles, and for dropout.
        epochs: Passes over the batch.
        minibatch_size: In sequence chunks, each of `batch.cut.length` steps.
        stop: metrics -> whether to take no step on this minibatch, nor on any later one.

    Returns:
        The parameters, the optimiser's state, and the metrics' means over every step used.
    """

    def descend(current: tuple[Params, Any, Any], minibatch: tuple[Array, Array]) -> Any:
        params, opt_state, stopped = current
        chunks, dropout_key = minibatch
        differentiate = gradient_of(loss, dropout_key)
        gradient, metrics = batch.mean(lambda steps: differentiate(params, steps), chunks)
        stepped = apply_gradient(optimizer, gradient, params, opt_state)
        count = batch.blocks(chunks)["mask"].sum()
        moves = count > 0  # momentum would move the weights even on padding steps alone
        if stop:
            count = jnp.where(stopped, 0, count)
            stopped = stopped | stop(metrics)
            moves &= ~stopped
        params, opt_state = select(moves, stepped, (params, opt_state))
        return (params, opt_state, stopped), (count, metrics)

    size = min(minibatch_size, batch.cut.count)
    order = batch.cut.groups(batch.cut.shuffles(key, epochs), size)
    stopped = jnp.bool_(False) if stop else None
    start = params, opt_state, stopped
    keys = jax.random.split(jax.random.fold_in(key, 2), len(order))
    (params, opt_state, _), (counts, metrics) = jax.lax.scan(descend, start, (order, keys))
    weights = (counts / jnp.maximum(counts.sum(), 1)).astype(jnp.float32)
    return params, opt_state, jax.tree.map(lambda x: jnp.sum(weights * x), metrics)


def _squared_error(critic: Params, steps: Steps) -> tuple[Array, Array]:
    error = steps.mean(jnp.square(steps.critic({"value": critic}) - steps.target))
    return error, error


def fit_critic(
    algo: Algorithm,
    state: LearnerState,
    batch: Batch,
    key: Array,
    *,
    epochs: int = 3,
    minibatch_size: int = 64,
    loss: Callable[[Params, Steps], tuple[Array, Any]] = _squared_error,
) -> tuple[Params, Any, Any]:
    """Regress a separate critic on the batch's targets, in minibatches of about that many steps.

    Another `loss` is a function of `algo.critic_params`, as in `minimize`.

    Returns:
        The critic's parameters, the optimiser's state, and the mean squared error on the way.
    """
    return minimize(
        loss,
        algo.critic_params(state.params),
        algo.optimizer_at(state.updates),
        state.opt_state,
        batch,
        key,
        epochs=epochs,
        minibatch_size=max(minibatch_size // batch.cut.length, 1),
    )


def gradient_of(loss: Callable[..., tuple[Array, Any]], key: Array) -> Callable[..., Any]:
    """Like `jax.grad(loss, has_aux=True)`, with dropout and batch statistics on.

    In the place of those statistics the gradient has their change, for `apply_gradient`.
    """
    return jax.grad(lambda params, *rest: loss(in_training(params, key), *rest), has_aux=True)


def apply_gradient(
    optimizer: optax.GradientTransformation, gradient: Params, params: Params, opt_state: Any
) -> tuple[Params, Any]:
    """The weights and the optimiser's state after one step."""

    def step(gradient: Params, params: Params, opt_state: Any) -> tuple[Params, Any]:
        updates, opt_state = optimizer.update(without_state(gradient), opt_state, params)
        return optax.apply_updates(params, with_state_from(gradient, updates)), opt_state

    return in_one_kernel(step, gradient, params, opt_state)


def clipped(optimizer: optax.GradientTransformation, bound: Any) -> optax.GradientTransformation:
    """`optimizer` on gradients whose norm is clipped to `bound`, unless that is None."""
    if bound is None:
        return optimizer

    def clip(gradient: Any, _: Any) -> Any:
        # Optax's own clipping fails when a swept bound is of a wider type than the weights.
        scale = jnp.minimum(bound / optax.tree.norm(gradient), 1)
        return jax.tree.map(lambda x: x * scale.astype(x.dtype), gradient)

    return optax.chain(optax.stateless(clip), optimizer)


class GradientAlgorithm(Algorithm):
    """An algorithm that moves all its networks by a first-order optimiser."""

    value_learning_rate: float | None = setting(
        default=None, at_least=0, help="learning rate of the critic; none for learning_rate"
    )
    entropy_coef: float = setting(default=0.01, at_least=0, help="weight of the entropy bonus")
    max_grad_norm: float | None = setting(default=0.5, above=0, help="largest norm of the gradient")

    def init_optimizer(self, params: Params) -> Any:
        return self.joint_optimizer(jnp.int32(0)).init(params)

    def joint_optimizer(self, updates: Array) -> optax.GradientTransformation:
        """Clipping, then the optimiser, at `value_learning_rate` for the critics if it is set."""
        optimizer = self.optimizer_at(updates)
        if self.value_learning_rate is not None:
            critic = self.optimizer_at(updates, self.value_learning_rate)
            labels = dict.fromkeys(self.model.networks, "actor")
            labels |= dict.fromkeys(self.model.critic_networks, "critic")
            optimizer = optax.partition({"actor": optimizer, "critic": critic}, labels)
        return self.clipped(optimizer)

    def clipped(self, optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
        """`optimizer` on gradients clipped to `max_grad_norm`."""
        return clipped(optimizer, self.max_grad_norm)
