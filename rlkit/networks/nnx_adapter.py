"""NNX modules as Linen modules: a static graph and a plain dict of parameters."""

import itertools
import sys
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from rlkit.descriptions.values import is_key
from rlkit.networks.convolution import conv_general_dilated
from rlkit.networks.training_mode import STREAM, is_training, lacks

Arrays = dict[str, Array]

TWIN = "twin"  # the stream of keys that only the second of two like networks is initialised with
_NATIVE = jax.lax.conv_general_dilated
_FLAGS = ("deterministic", "use_running_average")  # of nnx.Dropout and nnx.BatchNorm


def from_nnx(module: Any) -> nn.Module:
    """Adapt an NNX module, so that it can stand wherever a Linen module can.

    Containers and `actor_critic` do this themselves when they meet an NNX module. Layers that
    share weights stay tied. Its dropout and batch statistics are on in gradient steps, unless
    you have turned them off with `eval()`. If its `__call__` takes `training`, it gets that.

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
        self.has_modes = lacks("training", source)
        for _, layer in nnx.iter_modules(self.template):
            self.has_modes |= any(getattr(layer, flag, None) is False for flag in _FLAGS)
            if isinstance(layer, nnx.Conv) and layer.conv_general_dilated is _NATIVE:
                layer.conv_general_dilated = conv_general_dilated
        parts: Any = nnx.split(self.template, nnx.Param, ...)
        self.definition, params, self.constants = parts
        self.structure = jax.tree.structure(params)
        self.names = ["/".join(map(str, path)) for path, _ in nnx.to_flat_state(params)]

    def init(self, key: Array, is_twin: bool) -> Arrays:
        from flax import nnx

        module = self.template if self.build is None else self.build(nnx.Rngs(key))
        weights = jax.tree.leaves(nnx.state(module, nnx.Param))
        if is_twin and self.build is None:
            weights = list(map(_shuffled, jax.random.split(key, len(weights)), weights))
        return dict(zip(self.names, weights, strict=True))

    def call(
        self, weights: Arrays, state: Arrays, key: Array | None, *inputs: Any
    ) -> tuple[Any, Arrays]:
        """The output, and the variables that the call changed. With a `key` it is in training.

        `state` holds the variables that have changed before.
        """
        from flax import nnx

        def present(path: Any, initial: Array) -> Array:
            if is_key(initial) and key is not None:
                return jax.random.split(jax.random.fold_in(key, next(streams)), initial.shape)
            return state.get(_name(path), initial)

        streams = itertools.count()
        params = jax.tree.unflatten(self.structure, [weights[name] for name in self.names])
        others = jax.tree.map_with_path(present, self.constants)
        module = nnx.merge(self.definition, params, others, copy=True)
        if key is None:
            module.eval()
        watched = nnx.Everything() if key is None else nnx.Not(nnx.RngState)
        before = _by_name(nnx.state(module, watched))
        named = {"training": key is not None} if lacks("training", module, *inputs) else {}
        output = module(*inputs, **named)
        after = _by_name(nnx.state(module, watched))
        return output, {name: after[name] for name, x in before.items() if after[name] is not x}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _by_name(tree: Any) -> Arrays:
    return {_name(path): x for path, x in jax.tree.leaves_with_path(tree)}


def _shuffled(key: Array, weights: Array) -> Array:
    """Another draw of a kernel, whose initialiser an instance has forgotten. Vectors stay."""
    if weights.ndim < 2:
        return weights
    return jax.random.permutation(key, weights.ravel()).reshape(weights.shape)


class _Adapter(nn.Module):
    graph: _Graph

    @nn.compact
    def __call__(self, *inputs: Any) -> Any:
        if self.is_initializing():
            self._create(*inputs)
        key = self.make_rng(STREAM) if self.graph.has_modes and is_training() else None
        weights: Any = self.get_variable("params", "weights")
        state: Any = self.get_variable("batch_stats", "variables", {})
        output, changed = self.graph.call(weights, state, key, *inputs)
        unexpected = changed if key is None else changed.keys() - state.keys()
        if unexpected:
            raise ValueError(
                f"{type(self.graph.template).__name__} changes its {min(unexpected)} in acting "
                "too: give its __call__ an argument `training`, and change it only with that"
            )
        if changed:
            self.put_variable("batch_stats", "variables", state | changed)
        return output

    @nn.nowrap
    def _create(self, *inputs: Any) -> None:
        """Make the weights, and a state of the variables that a call in training changes."""
        weights = self.param("weights", self.graph.init, self.has_rng(TWIN))
        if not self.graph.has_modes:
            return
        _, changed = self.graph.call(weights, {}, jax.random.key(0), *inputs)
        state = {name: x for name, x in _by_name(self.graph.constants).items() if name in changed}
        if state:
            self.put_variable("batch_stats", "variables", state)


class _SequenceAdapter(_Adapter):
    @nn.nowrap
    def initial_carry(self, batch_size: int) -> Any:
        return self.graph.template.initial_carry(batch_size)


class _CellAdapter(_Adapter):
    @nn.nowrap
    def initialize_carry(self, key: Array, input_shape: tuple[int, ...]) -> Any:
        from flax import nnx

        return self.graph.template.initialize_carry(input_shape, nnx.Rngs(key))
