"""Running mean and variance that stay accurate in float32 through a long run."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import struct
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from rlkit.hyperparameters import check_number
from rlkit.masking import as_floats, as_mask, check_shape, select

__all__ = ["Normalizer"]

_LINEAR_RANGE = 10.0  # in standard deviations


class Normalizer(struct.PyTreeNode):
    """The statistics of every sample seen so far, as an immutable pytree.

    Late in a run one batch moves a statistic by less than float32 resolves. So each statistic
    keeps what rounding took from it, and gets it back in the next update.

    Attributes:
        count: The number of samples, a floating scalar.
        mean: Their mean, `[*shape]`.
        var: Their population variance, `[*shape]`.
        count_remainder: What `count` is too coarse to hold.
        mean_remainder: The same for `mean`.
        var_remainder: The same for `var`.

    Example:
        >>> normalizer = Normalizer.create().update([3.0, 7.0])
        >>> float(normalizer.mean), float(normalizer.var), float(normalizer.normalize(7.0))
        (5.0, 4.0, 1.0)
    """

    count: Array
    mean: Array
    var: Array
    count_remainder: Array
    mean_remainder: Array
    var_remainder: Array

    @classmethod
    def create(
        cls, shape: int | Sequence[int] = (), dtype: DTypeLike = jnp.float32
    ) -> "Normalizer":
        """Count 0, mean 0 and variance 1, for samples of this shape. Updates keep the dtype."""
        if jnp.dtype(dtype) not in (jnp.float32, jnp.float64):
            raise TypeError(f"dtype must be float32 or float64, got {jnp.dtype(dtype)}")
        # An array of its own for each field, since a buffer cannot be donated twice.
        return cls(
            count=jnp.zeros((), dtype),
            mean=jnp.zeros(shape, dtype),
            var=jnp.ones(shape, dtype),
            count_remainder=jnp.zeros((), dtype),
            mean_remainder=jnp.zeros(shape, dtype),
            var_remainder=jnp.zeros(shape, dtype),
        )

    def update(self, batch: ArrayLike, mask: ArrayLike | None = None) -> "Normalizer":
        """The statistics with a batch taken in. An empty batch changes nothing.

        Args:
            batch: Samples of any numeric dtype, `[..., *shape]`. Masked ones may be NaN.
            mask: Which samples count, `[...]`; `None` for all.
        """
        batch = jnp.asarray(batch).astype(self.mean.dtype)
        mask = as_mask(mask, self._leading_shape("batch", batch))
        count = mask.sum().astype(batch.dtype)

        def average(x: Array) -> Array:
            return select(mask, x, 0).sum(tuple(range(mask.ndim))) / jnp.maximum(count, 1)

        def subtract(x: Array, center: Array) -> Array:
            return select(mask, x - jnp.broadcast_to(center, x.shape), 0)

        # A second pass recovers what the first sum rounded away when the mean dwarfs the spread.
        rough_mean = average(batch)
        deviations = subtract(batch, rough_mean)
        correction = average(deviations)
        var = average(subtract(deviations, correction) ** 2)
        zeros = jnp.zeros_like(var)
        mean, mean_remainder = _add(rough_mean, zeros, correction)
        return self.merge(
            Normalizer(count, mean, var, jnp.zeros_like(count), mean_remainder, zeros)
        )

    def merge(self, other: "Normalizer") -> "Normalizer":
        """The statistics of both sets of samples together (Chan, Golub and LeVeque, 1979).

        With `w = n_b / (n_a + n_b)` and `d = mean_b - mean_a`:

            mean = mean_a + w d
            var = var_a + w (var_b - var_a) + w (1 - w) d^2
        """
        check_shape("the statistics to merge", other.mean, self.mean.shape)
        # Correcting the larger set keeps w <= 1/2, so nothing cancels, and an empty set has w = 0.
        swap = other.count > self.count
        a = select(~swap, self, other)
        b = select(swap, self, other)
        count, count_remainder = _add(a.count, a.count_remainder + b.count_remainder, b.count)
        weight = b.count / jnp.where(count == 0, 1, count)
        mean_gap = (b.mean - a.mean) + (b.mean_remainder - a.mean_remainder)
        var_gap = (b.var - a.var) + (b.var_remainder - a.var_remainder)
        mean_step = weight * mean_gap
        var_step = weight * var_gap + (1 - weight) * mean_step * mean_gap
        mean, mean_remainder = _add(a.mean, a.mean_remainder, mean_step)
        var, var_remainder = _add(a.var, a.var_remainder, var_step)
        return Normalizer(count, mean, var, count_remainder, mean_remainder, var_remainder)

    def weighted(self, weight: float | Array) -> "Normalizer":
        """The same statistics, with each sample counting `weight` times in a `merge`."""
        return self.replace(
            count=self.count * weight, count_remainder=self.count_remainder * weight
        )

    @property
    def is_measured(self) -> Array:
        """For each component, whether its samples have varied by more than rounding."""
        rounding = jnp.finfo(self.mean.dtype).eps / 2 * jnp.abs(self.mean)
        return (self.count > 0) & (jnp.sqrt(self.var) > rounding)

    def completed_by(self, other: "Normalizer") -> "Normalizer":
        """These statistics, with `other` taken in for the components that are not measured."""
        merged = self.merge(other)
        mean = jnp.where(self.is_measured, self.mean, merged.mean)
        var = jnp.where(self.is_measured, self.var, merged.var)
        return merged.replace(mean=mean, var=var)

    def normalize(
        self, x: ArrayLike, *, eps: ArrayLike | None = None, clip: ArrayLike | None = None
    ) -> Array:
        """The scores `(x - mean) / std`, which no change of a component's unit alters.

        A component that is not measured scores 0. Beyond 10 a score grows only as its logarithm,
        so that an outlier is tamed and yet distinct samples stay distinct.

        Args:
            x: Samples of any numeric dtype, `[..., *shape]`.
            eps: If given, every component is divided by `sqrt(var + eps)`, measured or not.
            clip: If given, scores are cut off at this size in place of growing slowly.

        Returns:
            Floats, `[..., *shape]`.
        """
        if isinstance(clip, int | float) and not clip > 0:
            raise ValueError(f"clip must be above 0, or None, got {clip}")
        x, mean, var = as_floats(x, self.mean, self.var)
        self._leading_shape("x", x)
        if eps is None:
            # The root comes first, since onnxruntime 1.17 gives NaN for that of infinity.
            std = jnp.where(self.is_measured, jnp.sqrt(var), jnp.inf)
        else:
            std = jnp.sqrt(var + jnp.asarray(check_number("eps", eps, at_least=0), x.dtype))
        scores = (x - jnp.broadcast_to(mean, x.shape)) / jnp.broadcast_to(std, x.shape)
        if clip is not None:
            bound = jnp.asarray(clip, x.dtype)
            return jnp.clip(scores, -bound, bound)
        linear = jnp.clip(scores, -_LINEAR_RANGE, _LINEAR_RANGE)
        return linear + jnp.sign(scores) * jnp.log(1 + jnp.abs(scores - linear))

    def _leading_shape(self, name: str, x: Array) -> tuple[int, ...]:
        """The axes of `x` that come before one sample's. It raises for samples of another shape."""
        leading = x.ndim - self.mean.ndim
        if x.shape[leading:] != self.mean.shape:
            raise ValueError(f"{name} has shape {x.shape}, which must end in {self.mean.shape}")
        return x.shape[:leading]


def _add(value: Array, remainder: Array, step: Array) -> tuple[Array, Array]:
    """`value + remainder + step`, rounded, and what the rounding lost (Knuth's two-sum)."""
    # In exact arithmetic the loss is 0. The barriers keep the compiler from concluding that.
    value, step = lax.optimization_barrier((value, step + remainder))
    total = lax.optimization_barrier(value + step)
    taken = lax.optimization_barrier(total - value)
    return total, (value - (total - taken)) + (step - taken)
