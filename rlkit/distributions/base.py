"""The base class of distributions, which makes each subclass a pytree."""

import abc
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The names of the attributes that are leaves, and the name and value of each of the others.
_Layout = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]


class Distribution(abc.ABC):
    """A batch of distributions over actions. Subclass it to add your own.

    A subclass is a pytree without further work: attributes that hold arrays are its leaves, and
    the others are static and must be hashable. Give every array the whole batch shape as its
    leading axes, so that indexing, `vmap` and `scan` treat them alike. Define `sample`,
    `log_prob`, `entropy`, `kl` and `mode`; and `batch_shape` too, unless the first array has
    exactly one axis after the batch.

    Attributes:
        has_density: Whether `log_prob`, `entropy` and `kl` exist, as policy gradients need.

    Example:
        >>> class Exponential(Distribution):
        ...     def __init__(self, rate):
        ...         self.rate = jnp.asarray(rate)
        ...     def sample(self, key):
        ...         return jax.random.exponential(key, self.rate.shape) / self.rate
        ...     def log_prob(self, x):
        ...         return (jnp.log(self.rate) - self.rate * x).sum(-1)
        ...     def entropy(self):
        ...         return (1 - jnp.log(self.rate)).sum(-1)
        ...     def kl(self, other):
        ...         ratio = other.rate / self.rate
        ...         return (ratio - 1 - jnp.log(ratio)).sum(-1)
        ...     def mode(self):
        ...         return jnp.zeros_like(self.rate)
        >>> jax.jit(Exponential)(jnp.ones((4, 2)))[0]
        Exponential(rate=[1., 1.])
    """

    has_density: ClassVar[bool] = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        jax.tree_util.register_pytree_with_keys(cls, _flatten, cls._unflatten)

    @abc.abstractmethod
    def sample(self, key: Array) -> Array:
        """One independent draw from each member of the batch, `[*batch, *event]`."""

    @abc.abstractmethod
    def log_prob(self, x: Any) -> Array:
        """The log of the probability or density of `x`.

        Args:
            x: Actions, `[*samples, *batch, *event]`, or one action for the whole batch. Any other
                shape is an error, so `[N, 1]` never broadcasts against `[N]`.

        Returns:
            `[*samples, *batch]`; not finite for an action outside the support.
        """

    @abc.abstractmethod
    def entropy(self) -> Array:
        """`-E[log p(x)]` in nats, `[*batch]`."""

    @abc.abstractmethod
    def kl(self, other: Any) -> Array:
        """`KL(self || other) = E[log p(x) - log q(x)]` with x drawn from this one, `[*batch]`."""

    @abc.abstractmethod
    def mode(self) -> Array:
        """The action of a deterministic policy, `[*batch, *event]`."""

    def sample_and_log_prob(self, key: Array) -> tuple[Array, Array]:
        """The draw that `sample(key)` gives, and its log-probability."""
        x = self.sample(key)
        return x, self.log_prob(x)

    def prob(self, x: Any) -> Array:
        """`exp(log_prob(x))`."""
        return jnp.exp(self.log_prob(x))

    def has_action(self) -> Array:
        """`[*batch]`: false where NaN, or a mask that bans everything, leaves nothing to choose."""
        is_defined = jnp.ones(self.batch_shape, bool)
        for array in self.params:
            is_defined &= ~jnp.isnan(array).reshape(*self.batch_shape, -1).any(-1)
        return is_defined

    @property
    def params(self) -> tuple[Array, ...]:
        """The arrays that a network supplies."""
        return tuple(jax.tree.leaves(self))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The axes that hold separate distributions."""
        return tuple(self.params[0].shape[:-1])

    @property
    def unsquashed(self) -> "Distribution":
        """What training samples from and scores: this one, or the one before a squashing."""
        return self

    def with_mask(self, mask: Any) -> Self:
        """A copy that allows only the actions where `mask` is not 0 and its own mask allows."""
        raise TypeError(
            f"{type(self).__name__} takes no action mask; "
            "Categorical, Mellowmax and MultiCategorical do"
        )

    def stop_gradient(self) -> Self:
        """A copy through which no derivative flows."""
        return jax.lax.stop_gradient(self)

    def __getitem__(self, index: Any) -> Self:
        """Index the batch axes as NumPy would."""
        parts = tuple(np.asarray(x) if isinstance(x, list) else x for x in np.index_exp[index])
        batch_shape = self.batch_shape
        if not any(isinstance(part, Array) for part in parts):
            # JAX clamps an index that is out of range, and iteration would then never end.
            np.broadcast_to(0, batch_shape)[parts]

        def take(leaf: Array) -> Array:
            event_axes = (slice(None),) * (leaf.ndim - len(batch_shape))
            return leaf[parts + event_axes]

        return jax.tree.map(take, self)

    def __repr__(self) -> str:
        fields = (
            f"{name}={_describe(value)}"
            for name, value in vars(self).items()
            if value is not None and not name.startswith("_")
        )
        return f"{type(self).__name__}({', '.join(fields)})"

    @classmethod
    def _unflatten(cls, layout: _Layout, children: Iterable[Any]) -> Self:
        names, static = layout
        self = object.__new__(cls)
        for name, value in (*zip(names, children, strict=True), *static):
            object.__setattr__(self, name, value)  # a subclass may be a frozen dataclass
        # JAX may put placeholders in the leaves, and those must count as leaves again.
        object.__setattr__(self, "_leaf_names", names)
        return self


def _flatten(distribution: Distribution) -> tuple[list[tuple[Any, Any]], _Layout]:
    fields = dict(vars(distribution))
    names = fields.pop("_leaf_names", None)
    if names is None:
        names = tuple(name for name, value in fields.items() if _holds_arrays(value))
    children = [(jax.tree_util.GetAttrKey(name), fields.pop(name)) for name in names]
    return children, (names, tuple(fields.items()))


def _holds_arrays(value: Any) -> bool:
    return any(isinstance(leaf, Array | np.ndarray) for leaf in jax.tree.leaves(value))


def _describe(value: Any) -> str:
    if not isinstance(value, Array | np.ndarray):
        return repr(value)
    if isinstance(value, jax.core.Tracer) or value.size > 12:
        return f"{value.dtype}{list(value.shape)}"
    return " ".join(np.array2string(np.asarray(value), precision=4, separator=", ").split())
