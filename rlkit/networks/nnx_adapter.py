"""NNX modules as Linen modules: a static graph and a plain dict of parameters."""

import sys
from typing import Any

import flax.linen as nn
import jax

from rlkit.networks.convolution import conv_general_dilated

TWIN = "twin"  # the stream of keys that only the second of two like networks is initialised with


def from_nnx(module: Any) -> nn.Module:
    """Adapt an NNX module, so that it can stand wherever a Linen module can.

    Containers and `actor_critic` do this themselves when they meet an NNX module. Layers that
    share weights stay tied. A module that changes its own state when called (dropout, batch
    statistics) is refused.

    Args:
        module: An `nnx.Module`, whose present weights start every run; or a function
            `rngs -> nnx.Module`, so that each seed draws its own. Where a model has the same
            network twice, as it has SAC's critic, the second gets an instance's matrices with
            their entries shuffled.
    """
    graph = _Graph(module)
    if hasattr(graph.template, "initial_carry"):
        return _SequenceAdapter(graph)
    return (_CellAdapter if hasattr(graph.template, "initialize_carry") else _Adapter)(graph)


def as_linen(layer: Any) -> Any:
    """`layer`, adapted if it is an NNX module."""
    nnx = sys.modules.get("flax.nnx")  # if it was never imported, this is not one of its modules
    return from_nnx(layer) if nnx and isinstance(layer, nnx.Module) else layer


class _Graph:
    """An NNX module, split. Linen cannot see inside this, and compares it by identity."""

    def __init__(self, source: Any) -> None:
        from flax import nnx

        self.build = None if isinstance(source, nnx.Module) else source
        if self.build is not None and callable(source) and not isinstance(source, nn.Module):
            source = source(nnx.Rngs(0))
        if not isinstance(source, nnx.Module):
            raise TypeError(f"from_nnx needs an nnx.Module, got {type(source).__name__}")
        self.template: Any = nnx.clone(source)
        for _, layer in nnx.iter_modules(self.template):
            if getattr(layer, "conv_general_dilated", None) is jax.lax.conv_general_dilated:
                layer.conv_general_dilated = conv_general_dilated  # type: ignore[attr-defined]
        parts: Any = nnx.split(self.template, nnx.Param, ...)
        self.definition, params, self.constants = parts
        self.structure = jax.tree.structure(params)
        self.names = ["/".join(map(str, path)) for path, _ in nnx.to_flat_state(params)]

    def init(self, key: jax.Array, is_twin: bool) -> dict[str, jax.Array]:
        from flax import nnx

        module = self.template if self.build is None else self.build(nnx.Rngs(key))
        weights = jax.tree.leaves(nnx.state(module, nnx.Param))
        if is_twin and self.build is None:
            weights = list(map(_shuffled, jax.random.split(key, len(weights)), weights))
        return dict(zip(self.names, weights, strict=True))

    def call(self, weights: dict[str, jax.Array], *inputs: Any) -> Any:
        from flax import nnx

        params = jax.tree.unflatten(self.structure, [weights[name] for name in self.names])
        module = nnx.merge(self.definition, params, self.constants, copy=True)
        before = jax.tree.leaves_with_path(nnx.state(module))
        output = module(*inputs)
        after = dict(jax.tree.leaves_with_path(nnx.state(module)))
        changed = [jax.tree_util.keystr(path) for path, x in before if after[path] is not x]
        if changed:
            raise ValueError(
                f"{type(module).__name__} has mutable state (dropout or batch statistics): a call "
                f"changed {changed[0]}. Remove that layer, use LayerNorm, or call .eval() first"
            )
        return output


def _shuffled(key: jax.Array, weights: jax.Array) -> jax.Array:
    """Another draw of a kernel, whose initialiser an instance has forgotten. Vectors stay."""
    if weights.ndim < 2:
        return weights
    return jax.random.permutation(key, weights.ravel()).reshape(weights.shape)


class _Adapter(nn.Module):
    graph: _Graph

    @nn.compact
    def __call__(self, *inputs: Any) -> Any:
        if self.is_initializing():
            weights = self.param("weights", self.graph.init, self.has_rng(TWIN))
            return self.graph.call(weights, *inputs)
        return self.graph.call(self.get_variable("params", "weights"), *inputs)


class _SequenceAdapter(_Adapter):
    @nn.nowrap
    def initial_carry(self, batch_size: int) -> Any:
        return self.graph.template.initial_carry(batch_size)


class _CellAdapter(_Adapter):
    @nn.nowrap
    def initialize_carry(self, key: jax.Array, input_shape: tuple[int, ...]) -> Any:
        from flax import nnx

        return self.graph.template.initialize_carry(input_shape, nnx.Rngs(key))
