"""Built-in torsos, and the registry that names them."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_count, check_flag, check_number
from rlkit.networks.cells import GRUCore, LSTMCore
from rlkit.networks.containers import Recurrent, Sequential
from rlkit.networks.layers import ACTIVATIONS, Activation, BatchRenorm, Conv, Linear, join
from rlkit.networks.training_mode import is_training


class MLP(nn.Module):
    """Dense layers of the widths `hidden`, each with its activation, on the flattened inputs.

    Before its activation, each layer's output passes through `dropout` at that rate, `layer_norm`
    and `batch_norm`, as far as they are set.
    """

    hidden: Sequence[int] = (64, 64)
    activation: Activation = nn.tanh
    layer_norm: bool = dataclasses.field(default=False, kw_only=True)
    batch_norm: bool = dataclasses.field(default=False, kw_only=True)
    dropout: float = dataclasses.field(default=0.0, kw_only=True)

    @nn.compact
    def __call__(self, *inputs: Any) -> Array:
        x = join(inputs)
        rows = x.reshape(-1, x.shape[-1])
        batch_norm = check_flag("batch_norm", self.batch_norm)
        for width in self.hidden:
            # Batch normalisation would leave a bias only rounding for its gradient to follow.
            rows = Linear(width, use_bias=not batch_norm)(rows)
            if check_number("dropout", self.dropout, at_least=0, below=1):
                rows = nn.Dropout(self.dropout, deterministic=not is_training())(rows)
            if batch_norm:
                rows = BatchRenorm()(rows)
            rows = _activated(self, rows)
        return rows.reshape(*x.shape[:2], -1)


class CNN(nn.Module):
    """Convolutions on each image `[T, B, height, width(, channels)]`, then an `MLP` on all inputs.

    Images of at least 36 x 36 get the three layers of Mnih et al. (2015), and smaller ones a
    single 3 x 3 layer of 16 channels. `channels`, `kernels` and `strides`, with an entry per
    layer, override that. Stacked frames count as channels: the first of an image's four axes, or
    of three if it is the shortest. Stacked frames have their own channels first if that axis is the
    shortest of their three, unless `stacked_channels_first` is False. `batch_norm` and `dropout`
    are those of the `MLP`.
    """

    hidden: Sequence[int] = (64, 64)
    activation: Activation = nn.tanh
    channels: Sequence[int] | None = None
    kernels: Sequence[int] | None = None
    strides: Sequence[int] | None = None
    stacked_channels_first: bool = True
    layer_norm: bool = dataclasses.field(default=False, kw_only=True)
    batch_norm: bool = dataclasses.field(default=False, kw_only=True)
    dropout: float = dataclasses.field(default=0.0, kw_only=True)

    @nn.compact
    def __call__(self, *inputs: Any) -> Array:
        leaves = jax.tree.leaves(inputs)
        if not any(x.ndim >= 4 for x in leaves):
            raise InputError('the observation holds no image for the CNN; use network="mlp"')
        features = [self._convolve(x) if x.ndim >= 4 else x for x in leaves]
        options = {name: getattr(self, name) for name in ("layer_norm", "batch_norm", "dropout")}
        return MLP(self.hidden, self.activation, **options)(features)

    @nn.nowrap
    def _convolve(self, image: Array) -> Array:
        is_stack_of_planes = image.ndim == 6 and image.shape[3] < min(image.shape[4:])
        if is_stack_of_planes and self.stacked_channels_first:
            image = jnp.moveaxis(image, 3, -1)
        if image.ndim > 5 or (image.ndim == 5 and image.shape[2] < min(image.shape[3:])):
            image = jnp.moveaxis(image, 2, -1)
        x = image.reshape(-1, *image.shape[2:4], math.prod(image.shape[4:]))
        for channels, size, stride in self._layers(min(x.shape[1:3])):
            x = _activated(self, Conv(channels, size, stride)(x))
        return x.reshape(*image.shape[:2], -1)

    @nn.nowrap
    def _layers(self, side: int) -> Iterable[tuple[int, int, int]]:
        """The channels, kernel size and stride of each convolution, for an image of that side."""
        if self.channels is None and side >= 36:
            channels: Sequence[int] = (32, 64, 64)
            kernels = self.kernels or (8, 4, 3)
            strides = self.strides or (4, 2, 1)
        else:
            channels = layer_sizes("channels", self.channels or 16)
            kernels = self.kernels or (3,) * len(channels)
            strides = self.strides or (1,) * len(channels)
        if not len(channels) == len(kernels) == len(strides):
            given = channels, kernels, strides
            raise InputError(f"channels, kernels and strides must be equally long, got {given}")
        return zip(channels, kernels, strides, strict=True)


def _activated(torso: MLP | CNN, x: Array) -> Array:
    if check_flag("layer_norm", torso.layer_norm):
        x = nn.LayerNorm()(x)
    return torso.activation(x)


def layer_sizes(name: str, sizes: Any) -> tuple[int, ...]:
    """One size for each layer, within the limits. One size may stand alone."""
    sizes = sizes if np.ndim(sizes) else [sizes]
    check_count(f"the number of layers in {name}", len(sizes), 0, at_most=LIMITS["layers"])
    return tuple(check_count(f"each width in {name}", n, at_most=LIMITS["width"]) for n in sizes)


def _recurrent(encoder: MLP | CNN, core: type[LSTMCore | GRUCore], depth: int) -> Sequential:
    """The encoder without its last width, then `depth` recurrent layers of that width."""
    if not encoder.hidden:
        raise InputError("hidden needs at least one width, that of the recurrent layer")
    width = encoder.hidden[-1]
    layers: list[nn.Module] = [encoder.clone(hidden=encoder.hidden[:-1])]
    for _ in range(check_count("depth", depth, at_most=LIMITS["layers"])):
        layers += [Linear(core.gates * width, 1.0), Recurrent(core(width))]
    return Sequential(layers)


def _cnn_lstm(  # noqa: PLR0913 (its signature declares the options of the torso)
    hidden: Sequence[int],
    activation: Activation,
    depth: int = 1,
    channels: Sequence[int] | None = None,
    kernels: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    stacked_channels_first: bool = True,
    layer_norm: bool = False,
) -> Sequential:
    encoder = CNN(hidden, activation, channels, kernels, strides, stacked_channels_first)
    return _recurrent(encoder.clone(layer_norm=layer_norm), LSTMCore, depth)


def _mlp_recurrent(
    core: Any,
    hidden: Sequence[int],
    activation: Activation,
    depth: int = 1,
    layer_norm: bool = False,
    batch_norm: bool = False,
    dropout: float = 0.0,
) -> Sequential:
    encoder = MLP(hidden, activation, layer_norm=layer_norm, batch_norm=batch_norm, dropout=dropout)
    return _recurrent(encoder, core, depth)


_NETWORKS: dict[str, Callable[..., Any]] = {
    "mlp": MLP,
    "cnn": CNN,
    "lstm": functools.partial(_mlp_recurrent, LSTMCore),
    "gru": functools.partial(_mlp_recurrent, GRUCore),
    "cnn_lstm": _cnn_lstm,
}
_BUILT_IN = frozenset(_NETWORKS) | {"copy", "shared"}


def register_network(name: str, factory: Callable[..., Any] | None = None) -> Any:
    """Give a torso a name for `actor_critic(network=name)`. It also works as a decorator.

    Args:
        name: Any but a built-in one. Registering it again replaces it, as a notebook needs.
        factory: Returns a module. It gets `actor_critic`'s extra options, and `hidden` and
            `activation` (a function) if it takes them.
    """
    if factory is None:
        return functools.partial(register_network, name)
    if name in _BUILT_IN:
        raise InputError(f"{name!r} is a built-in network; choose another name")
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputTypeError(
            f"factory must be a function or class that builds a module, got {factory}"
        )
    _NETWORKS[name] = factory
    return factory


def named_torso(name: str, /, activation: str | Activation, **options: Any) -> Any:
    """Build the torso registered as `name`."""
    if name not in _NETWORKS:
        raise InputError(f"unknown network {name!r}{suggest(name, _NETWORKS)}")
    if not callable(activation):
        if activation not in ACTIVATIONS:
            raise InputError(f"unknown activation {activation!r}{suggest(activation, ACTIVATIONS)}")
        activation = ACTIVATIONS[activation]
    accepted = options_of(name)
    given = {"activation": activation, **options}
    if "**" not in accepted:
        given = {option: value for option, value in given.items() if option in accepted}
    return _NETWORKS[name](**given)


def with_layer_norm(settings: dict[str, Any], default: bool = True) -> dict[str, Any]:
    """A model's settings, with a default for `layer_norm` if its torso takes that."""
    is_taken = "layer_norm" in options_of(settings.get("network", "mlp"))
    return {"layer_norm": default} | settings if is_taken else settings


def options_of(network: Any) -> set[str]:
    """The options that a registered torso takes, with "**" if it takes any."""
    if not isinstance(network, str) or network not in _NETWORKS:
        return set()
    parameters = inspect.signature(_NETWORKS[network]).parameters.values()
    return {"**" if p.kind is p.VAR_KEYWORD else p.name for p in parameters} - {"parent", "name"}
