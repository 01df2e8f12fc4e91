"""Diagonal Gaussians: plain, with state-dependent noise, and squashed by tanh."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from rlkit.distributions.arguments import as_actions, as_parameter, check_kl, common_shape
from rlkit.distributions.base import Distribution
from rlkit.distributions.derivatives import with_derivatives_of
from rlkit.masking import as_floats

_LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


class Gaussian(Distribution):
    """A normal distribution with independent entries. Actions are `[*batch, A]`.

        log p(x) = -sum(((x - mean) / std)^2 / 2 + log_std + log(2 pi) / 2)

    A sample is `mean + std * noise`, so derivatives flow through it.

    Args:
        mean: `[*batch, A]`.
        log_std: The log of the standard deviation: `[*batch, A]`, `[A]` or a scalar.

    Example:
        >>> float(Gaussian([0.0], [0.0]).kl(Gaussian([1.0], [0.0])))
        0.5
    """

    def __init__(self, mean: ArrayLike, log_std: ArrayLike) -> None:
        self.mean, self.log_std = _broadcast(mean, log_std)

    @property
    def std(self) -> Array:
        """The standard deviation, `[*batch, A]`."""
        return jnp.exp(self.log_std)

    def sample(self, key: Array) -> Array:
        return self.mean + self.std * jax.random.normal(key, self.mean.shape, self.mean.dtype)

    def log_prob(self, x: ArrayLike) -> Array:
        x = as_actions(x, self.batch_shape, self.mean.shape[-1:]).astype(self.mean.dtype)
        x, mean, log_std = jnp.broadcast_arrays(x, *self.params)
        scores = (x - mean) * jnp.exp(-log_std)
        return -(0.5 * scores**2 + log_std + _LOG_SQRT_TWO_PI).sum(-1)

    def entropy(self) -> Array:
        return (self.log_std + (0.5 + _LOG_SQRT_TWO_PI)).sum(-1)

    def kl(self, other: "Gaussian") -> Array:
        check_kl(self, other, Gaussian)
        mean, log_std, other_mean, other_log_std = jnp.broadcast_arrays(*self.params, *other.params)
        log_ratio = 2 * (log_std - other_log_std)
        shift = (mean - other_mean) * jnp.exp(-other_log_std)
        # expm1 keeps the second-order term of nearby deviations, which exp would round away.
        kl = 0.5 * (jnp.expm1(log_ratio) - log_ratio + shift**2).sum(-1)
        return with_derivatives_of(kl, jnp.maximum(kl, 0))

    def mode(self) -> Array:
        return self.mean


class StateDependentNoise(Gaussian):
    """A `Gaussian` whose noise, for one key, is a smooth function of the state.

        x = mean + std * W f / |f|,  W ~ N(0, 1),  f = (features, 1)

    This is generalised state-dependent exploration (Raffin et al., 2021) with `f` scaled to length
    1. A sample then has exactly the distribution `Gaussian(mean, log_std)` in every state, so the
    log-probability, the entropy and the KL are that one's. The key decides `W`: keep it for some
    steps, as an algorithm's `noise_period` does, and like states get like noise.

    Args:
        mean: `[*batch, A]`.
        log_std: `[*batch, A]`, `[A]` or a scalar.
        features: `[*batch, n]`. No derivative flows through them.

    Example:
        >>> key = jax.random.key(0)
        >>> a, b = (StateDependentNoise([0.0], 0.0, [x]).sample(key) for x in (1.0, 1.01))
        >>> bool(abs(a - b)[0] < 0.02)
        True
    """

    def __init__(self, mean: ArrayLike, log_std: ArrayLike, features: ArrayLike) -> None:
        super().__init__(mean, log_std)
        self.features = jax.lax.stop_gradient(jnp.asarray(features, self.mean.dtype))
        if not self.features.ndim or self.features.shape[:-1] != self.batch_shape:
            raise ValueError(
                f"features must have the batch shape {self.batch_shape} and one more axis, "
                f"got {self.features.shape}"
            )

    @property
    def params(self) -> tuple[Array, ...]:
        return self.mean, self.log_std

    def sample(self, key: Array) -> Array:
        features = jnp.concatenate([self.features, jnp.ones_like(self.mean[..., :1])], axis=-1)
        direction = features / jnp.linalg.norm(features, axis=-1, keepdims=True)
        weights = jax.random.normal(key, (*self.mean.shape, features.shape[-1]), self.mean.dtype)
        return self.mean + self.std * jnp.sum(weights * jnp.expand_dims(direction, -2), -1)


class SquashedGaussian(Distribution):
    """`x = tanh(u)` for a Gaussian `u`. Actions are in [-1, 1], `[*batch, A]`.

        log p(x) = log N(u) - sum(log(1 - tanh(u)^2)),  u = atanh(x)

    Rounding loses `u` once tanh saturates, so training draws and scores `u` itself under `base`.
    `log_prob` reads -1 and 1 as the nearest numbers inside, and is finite there;
    `sample_and_log_prob` knows `u` and is exact. The KL is that of the Gaussians, the entropy
    comes from quadrature, and `mode()` is `tanh(mean)`.

    Args:
        mean: Of `u`, `[*batch, A]`.
        log_std: Of `u`: `[*batch, A]`, `[A]` or a scalar.

    Example:
        >>> bool(jnp.isfinite(SquashedGaussian([10.0], [-2.3]).log_prob([1.0])))
        True
    """

    def __init__(self, mean: ArrayLike, log_std: ArrayLike) -> None:
        self.mean, self.log_std = _broadcast(mean, log_std)

    @property
    def base(self) -> Gaussian:
        """The Gaussian before tanh."""
        return Gaussian(self.mean, self.log_std)

    @property
    def unsquashed(self) -> Gaussian:
        return self.base

    def sample(self, key: Array) -> Array:
        return jnp.tanh(self.base.sample(key))

    def sample_and_log_prob(self, key: Array) -> tuple[Array, Array]:
        raw, log_prob = self.base.sample_and_log_prob(key)
        return jnp.tanh(raw), log_prob - _log_tanh_slope(raw).sum(-1)

    def log_prob(self, x: ArrayLike) -> Array:
        x = as_actions(x, self.batch_shape, self.mean.shape[-1:]).astype(self.mean.dtype)
        edge = 1 - float(jnp.finfo(x.dtype).epsneg)
        raw = jnp.arctanh(jnp.clip(x, -edge, edge))
        log_prob = self.base.log_prob(raw) - _log_tanh_slope(raw).sum(-1)
        return jnp.where((jnp.abs(x) > 1).any(-1), -jnp.inf, log_prob)

    def entropy(self) -> Array:
        return self.base.entropy() + _mean_log_tanh_slope(self.mean, self.base.std).sum(-1)

    def kl(self, other: "SquashedGaussian") -> Array:
        check_kl(self, other, SquashedGaussian)
        return self.base.kl(other.base)

    def mode(self) -> Array:
        return jnp.tanh(self.mean)


def _broadcast(mean: ArrayLike, log_std: ArrayLike) -> tuple[Array, Array]:
    mean, log_std = as_floats(mean, log_std)
    shape = common_shape(mean=mean.shape, log_std=log_std.shape)
    return as_parameter("mean", jnp.broadcast_to(mean, shape)), jnp.broadcast_to(log_std, shape)


def _log_tanh_slope(u: Array) -> Array:
    """`log(1 - tanh(u)^2)`, without forming a tanh that saturates."""
    return 2 * (math.log(2) - jnp.logaddexp(u, -u))


def _mean_log_tanh_slope(mean: Array, std: Array) -> Array:
    """`E[log(1 - tanh(u)^2)]` for `u ~ N(mean, std^2)`, entry by entry."""
    noise, noise_weights, points, point_weights = (
        jnp.broadcast_to(jnp.asarray(array, mean.dtype), (*mean.shape, len(array)))
        for array in _quadrature_rules()
    )
    is_narrow = std < 1
    std_narrow = jnp.where(is_narrow, std, 1)
    std_wide = jnp.where(is_narrow, 1, std)
    narrow = noise_weights * _log_tanh_slope(mean[..., None] + std_narrow[..., None] * noise)

    # A wide Gaussian's nodes step over the bend at 0. So write the integrand as
    # 2 (log 2 - |u| - log(1 + exp(-2 |u|))): E|u| has a closed form and the rest lives near 0.
    def density(u: Array) -> Array:
        scores = (u - mean[..., None]) / std_wide[..., None]
        return jnp.exp(-0.5 * scores**2 - _LOG_SQRT_TWO_PI) / std_wide[..., None]

    offset = mean / (math.sqrt(2) * std_wide)
    size = std_wide * math.sqrt(2 / math.pi) * jnp.exp(-(offset**2)) + mean * jax.lax.erf(offset)
    bend = (point_weights * (density(points) + density(-points))).sum(-1)
    return jnp.where(is_narrow, narrow.sum(-1), 2 * (math.log(2) - size - bend))


@functools.cache
def _quadrature_rules() -> tuple[np.ndarray, ...]:
    """Nodes and weights for N(0, 1), then for the weight log(1 + exp(-2 u)) on [0, 12]."""
    noise, noise_weights = np.polynomial.hermite_e.hermegauss(48)
    nodes, weights = np.polynomial.legendre.leggauss(48)
    points = 6 * (nodes + 1)
    point_weights = 6 * weights * np.log1p(np.exp(-2 * points))
    return noise, noise_weights / noise_weights.sum(), points, point_weights
