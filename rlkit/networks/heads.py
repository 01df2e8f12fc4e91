"""Last layers: features `[T, B, n]` to a distribution over raw actions."""

import math
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.spaces import choice_sizes, has_parts
from rlkit.distributions import (
    Bernoulli,
    Categorical,
    Deterministic,
    Distribution,
    Gaussian,
    Mellowmax,
    MultiCategorical,
    Product,
    SquashedGaussian,
    StateDependentNoise,
)
from rlkit.errors import InputError, suggest
from rlkit.networks.actions import continuous_size, is_all_boxes, leaves_of, nesting
from rlkit.networks.layers import Linear


class SoftmaxHead(nn.Module):
    """A `Categorical` over `size` actions."""

    size: int
    scale: float = 0.01
    beta: float = 1.0
    min_prob: float = 0.0

    @nn.compact
    def __call__(self, x: Array) -> Categorical:
        return Categorical(Linear(self.size, self.scale)(x), self.beta, self.min_prob)


class MellowmaxHead(nn.Module):
    """A `Mellowmax` over `size` actions."""

    size: int
    scale: float = 0.01
    omega: float = 8.0

    @nn.compact
    def __call__(self, x: Array) -> Mellowmax:
        return Mellowmax(Linear(self.size, self.scale)(x), self.omega)


class DuelingHead(nn.Module):
    """Action values V + A - mean(A) (Wang et al., 2016), as the logits of a `Categorical`."""

    size: int
    scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> Categorical:
        value, advantage = jnp.split(Linear(1 + self.size, self.scale)(x), [1], axis=-1)
        return Categorical(value + advantage - advantage.mean(-1, keepdims=True))


class DeterministicHead(nn.Module):
    """One action in [-1, 1], in `size` dimensions."""

    size: int
    scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> Deterministic:
        return Deterministic(jnp.tanh(Linear(self.size, self.scale)(x)))


class MultiCategoricalHead(nn.Module):
    """Independent choices among `sizes[i]` actions each."""

    sizes: tuple[int, ...]
    scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> MultiCategorical:
        return MultiCategorical(Linear(sum(self.sizes), self.scale)(x), self.sizes)


class BernoulliHead(nn.Module):
    """`size` independent switches."""

    size: int
    scale: float = 0.01

    @nn.compact
    def __call__(self, x: Array) -> Bernoulli:
        return Bernoulli(Linear(self.size, self.scale)(x))


class GaussianHead(nn.Module):
    """A diagonal Gaussian in `size` dimensions.

    Attributes:
        size: The number of dimensions.
        scale: The initial scale of the last layer.
        initial_log_std: Where the log standard deviation starts.
        state_dependent: Compute that from the features, not as a free parameter.
        squashed: Pass samples through tanh.
    """

    size: int
    scale: float = 0.01
    initial_log_std: float = 0.0
    state_dependent: bool = False
    squashed: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Distribution:
        if self.state_dependent:
            log_std = Linear(self.size, self.scale, name="log_std")(x) + self.initial_log_std
        else:
            start = nn.initializers.constant(self.initial_log_std)
            log_std = self.param("log_std", start, (self.size,), jnp.float32)
        kind = SquashedGaussian if self.squashed else Gaussian
        return kind(Linear(self.size, self.scale)(x), log_std)


class SoftActorHead(GaussianHead):
    """SAC's policy: squashed, and with a log standard deviation from the features, in [-20, 2]."""

    state_dependent: bool = True
    squashed: bool = True

    def __call__(self, x: Array) -> Distribution:
        policy: Any = super().__call__(x)
        return type(policy)(policy.mean, policy.log_std.clip(-20, 2))


class StateDependentNoiseHead(GaussianHead):
    """A Gaussian whose noise is a function of the features, for as long as its key stays."""

    def __call__(self, x: Array) -> Distribution:
        if self.squashed:
            raise InputError("state-dependent noise cannot be squashed; leave squashed=False")
        mean, log_std = super().__call__(x).params
        return StateDependentNoise(mean, log_std, x)


class ProductHead(nn.Module):
    """A `Product` of several heads on the same features.

    Attributes:
        heads: One for each part of the action.
        structure: The `PyTreeDef` that nests them as the action space nests its parts.
    """

    heads: tuple[nn.Module, ...]
    structure: Any

    def __call__(self, x: Array) -> Product:
        return Product(self.structure.unflatten([head(x) for head in self.heads]))


def named_head(name: str | None, space: Any, scale: float, log_std: float | None) -> nn.Module:
    """The head called `name` for an action space; the first that fits it if `name` is None.

    A nesting of `Box`es has one head for all its numbers. In any other, each part has the head
    called `name` if that fits it, and else its first.
    """
    size = continuous_size(space)
    parts = [spaces.Box(-1, 1, (size,))] if is_all_boxes(space) else leaves_of(space)
    offers = [_heads_for(part, scale, log_std, size) for part in parts]
    names = [known for offer in offers for known in offer]
    if name is not None and name not in names:
        raise InputError(f"head {name!r} does not fit the actions {space}{suggest(name, names)}")
    heads = [offer[name] if name in offer else next(iter(offer.values())) for offer in offers]
    if is_all_boxes(space) or not has_parts(space):
        return heads[0]
    if name == "deterministic":
        raise InputError(f"head {name!r} has no density, which each part of {space} needs")
    return ProductHead(tuple(heads), nesting(space))


def _heads_for(
    space: Any, scale: float, log_std: float | None, numbers: int
) -> dict[str, nn.Module]:
    """By name, the heads that fit one part of an action that has so many continuous `numbers`."""
    size = spaces.flatdim(space)
    if isinstance(space, spaces.Discrete):
        return {
            "softmax": SoftmaxHead(size, scale),
            "mellowmax": MellowmaxHead(size, scale),
            "dueling": DuelingHead(size, scale),
        }
    if isinstance(space, spaces.MultiDiscrete):
        return {"softmax": MultiCategoricalHead(tuple(choice_sizes(space)), scale)}
    if isinstance(space, spaces.MultiBinary):
        return {"bernoulli": BernoulliHead(size, scale)}
    # With a deviation of 1 in each of many numbers, every action is mostly noise.
    start = math.log(3 / max(numbers, 3)) if log_std is None else log_std
    offset = log_std or 0.0  # of a deviation that the features give
    return {
        "gaussian": GaussianHead(size, scale, start),
        "state_dependent_std": GaussianHead(size, scale, offset, state_dependent=True),
        "state_dependent_noise": StateDependentNoiseHead(size, scale, start),
        "squashed": GaussianHead(size, scale, start, squashed=True),
        "squashed_state_dependent_std": SoftActorHead(size, scale, offset),
        "deterministic": DeterministicHead(size, scale),
    }
