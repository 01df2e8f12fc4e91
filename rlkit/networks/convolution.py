"""A convolution whose derivatives are fast on a CPU too. On an accelerator it is XLA's own.

XLA's fast CPU kernel needs the axes in one order. Differentiation makes convolutions in other
orders, and inside a loop, where all training happens, XLA runs those some 20 times slower.

The image, the kernel and the output enter the sum of `output * convolution` alike, so each is a
bilinear function of the other two. Those three functions are closed under differentiation and
transposition. They are one primitive here, which takes its form when it is lowered for a platform.
"""

import functools
import string
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

IMAGE, OUTPUT, KERNEL = range(3)
_BLOCK_NUMBERS = 2**19

# It gives the `wanted` one of the three, of that `shape`, from the other two in the order above.
# All three have the leading axes that `vmap` has added, which are no part of `shape`.
_primitive = Primitive("convolution")


def convolve(image: Array, kernel: Array, strides: Sequence[int], precision: Any = None) -> Array:
    """`[n, *sides, channels]` by `[*window, channels, features]`, without padding."""
    dtype = jnp.result_type(image, kernel)
    operands = image.astype(dtype), kernel.astype(dtype)
    sides = np.subtract(image.shape[1:-1], kernel.shape[:-2]) // strides + 1
    is_empty_or_wrong = image.shape[-1] != kernel.shape[-2] or sides.min() < 1 or not image.size
    # Without jit no loop is compiled, and an exporter needs XLA's own.
    if jax.config.jax_disable_jit or is_empty_or_wrong:
        return _native(*operands, strides, precision)
    return _primitive.bind(
        *lax.optimization_barrier(operands),  # under shard_map, both then vary over like devices
        wanted=OUTPUT,
        shape=(len(image), *sides.tolist(), kernel.shape[-1]),
        strides=tuple(strides),
        precision=precision or jax.config.jax_default_matmul_precision,
    )


def conv_general_dilated(
    image: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """`lax.conv_general_dilated` as Flax's `Conv` calls it. Grouped or dilated ones stay XLA's."""
    factors = [options["feature_group_count"], *options["lhs_dilation"], *options["rhs_dilation"]]
    if max(factors) > 1 or options.get("preferred_element_type") or options.get("out_sharding"):
        return lax.conv_general_dilated(image, kernel, strides, padding, **options)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(image.shape[1:-1], kernel.shape[:-2], strides, padding)
    before, after = np.transpose(padding)
    return convolve(_padded(image, before, after), kernel, strides, options["precision"])


def with_fast_convolution(method: Any, arguments: Any, named: Any, context: Any) -> Any:
    """A Flax interceptor. For each `nn.Conv` it calls a copy that has this file's convolution."""
    layer = context.module
    is_convolution = isinstance(layer, nn.Conv) and context.method_name == "__call__"
    if not is_convolution or not layer.scope or layer.conv_general_dilated is not None:
        return method(*arguments, **named)
    fast = layer.copy(parent=None, conv_general_dilated=conv_general_dilated)
    return fast.apply(layer.variables, *arguments, **named)


def _padded(x: Array, before: Any, after: Any, start: int = 1) -> Array:
    """Zeros around the axes from `start` on. A negative amount crops."""
    amounts = np.zeros((x.ndim, 3), int)
    axes = slice(start, start + len(after))
    amounts[axes, 0] = before
    amounts[axes, 1] = after
    config = [(low, high, between) for low, high, between in amounts.tolist()]
    return lax.pad(x, np.zeros((), x.dtype), config) if amounts.any() else x


def _native(
    image: Array, kernel: Array, strides: Any = None, precision: Any = None, dilations: Any = None
) -> Array:
    """XLA's own convolution, with the channels last and without padding."""
    sides = string.digits[: image.ndim - 2]
    return lax.conv_general_dilated(
        image,
        kernel,
        strides or (1,) * len(sides),
        "VALID",
        rhs_dilation=dilations,
        dimension_numbers=(f"N{sides}C", f"{sides}IO", f"N{sides}C"),
        precision=precision,
    )


def _transposed(linear: Any, shape: tuple[int, ...], y: Array) -> Array:
    """The transpose of a linear function of arrays of that `shape`, applied to `y`."""
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, y.dtype))(y)[0]


def _on_accelerator(a: Array, b: Array, wanted: int, shape: Any, **options: Any) -> Array:
    if wanted == OUTPUT:
        return _native(a, b, **options)
    if wanted == IMAGE:
        return _transposed(lambda image: _native(image, b, **options), shape, a)
    return _transposed(lambda kernel: _native(a, kernel, **options), shape, b)


def _on_cpu(a: Array, b: Array, wanted: int, shape: Any, strides: Any, precision: Any) -> Array:
    if wanted == OUTPUT:
        return _native(a, b, strides)
    gradient = _image_gradient if wanted == IMAGE else _kernel_gradient
    return gradient(a, b, shape, np.array(strides))


def _image_gradient(output: Array, kernel: Array, shape: Any, strides: np.ndarray) -> Array:
    """Each block of `strides` pixels counts as one pixel with more channels, so no zero is read."""
    rank = len(strides)

    def fold(x: Array, blocks: Any) -> Array:
        """`[n, *sides, channels]` as `[n, *blocks, more channels]`."""
        x = _padded(x, 0, blocks * strides - x.shape[1:-1])
        x = x.reshape(len(x), *np.ravel([blocks, strides], "F"), -1)
        x = jnp.moveaxis(x, range(1, 2 * rank, 2), range(1, rank + 1))
        return lax.collapse(x, rank + 1)

    window = np.ceil(kernel.shape[:-2] / strides).astype(int)
    by_feature = fold(jnp.moveaxis(kernel, -1, 0), window)
    mirrored = jnp.flip(jnp.moveaxis(by_feature, 0, -2), range(rank))
    folded = _native(_padded(output, window - 1, window - 1), mirrored)
    return _transposed(lambda image: fold(image, folded.shape[1:-1]), shape, folded)


def _kernel_gradient(image: Array, output: Array, shape: Any, strides: np.ndarray) -> Array:
    """The images count as channels, a few at a time so that they are transposed in the cache."""
    read = (np.array(output.shape[1:-1]) - 1) * strides + shape[:-2]
    image = _padded(image, 0, read - image.shape[1:-1])
    count = len(image)
    most = min(max(_BLOCK_NUMBERS * count // image.size, 1), count)
    size = min(range(most, most // 2, -1), key=lambda n: -count % n)

    def add(total: Array, block: list[Array]) -> tuple[Array, None]:
        images, outputs = block
        x = images.swapaxes(0, -1)
        y = jnp.moveaxis(outputs, 0, -2)
        return total + jnp.moveaxis(_native(x, y, dilations=strides.tolist()), 0, -2), None

    def in_blocks(x: Array) -> Array:
        return _padded(x, 0, [-count % size], start=0).reshape(-1, size, *x.shape[1:])

    return lax.scan(add, jnp.zeros(shape, image.dtype), [in_blocks(image), in_blocks(output)])[0]


def _over_batch(form: Any, mapping: Any, a: Array, b: Array, **options: Any) -> Array:
    """`form`, mapped over the leading axes that `vmap` has added."""
    function = functools.partial(form, **options)
    for _ in range(a.ndim - len(options["shape"])):
        function = mapping(function)
    return function(a, b)


def _in_turn(function: Any) -> Any:
    return lambda *arrays: lax.map(lambda pair: function(*pair), arrays)


def _abstract(a: Any, b: Any, shape: Any, **options: Any) -> Any:
    return b.update(shape=a.shape[: -len(shape)] + shape, weak_type=False)


def _transpose(
    index: int, cotangent: Array, *operands: Any, wanted: int, shape: Any, **options: Any
) -> Array:
    """The cotangent of the operand at `index`: its role and that of the result change places."""
    roles = [role for role in (IMAGE, OUTPUT, KERNEL) if role != wanted]
    other = operands[1 - index]
    known = (cotangent, other) if wanted < roles[1 - index] else (other, cotangent)
    shape = operands[index].aval.shape[-len(shape) :]
    return _primitive.bind(*known, wanted=roles[index], shape=shape, **options)


def _batch(operands: Any, axes: Any, **options: Any) -> tuple[Array, int]:
    if options["wanted"] != KERNEL and axes[1] is None:
        return _as_more_images(axes[0], *operands, **options)
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    operands = [batching.bdim_at_front(x, axis, size) for x, axis in pairs]
    return _primitive.bind(*operands, **options), 0


def _as_more_images(
    axis: int, x: Array, kernel: Array, shape: Any, **options: Any
) -> tuple[Array, int]:
    """With one kernel for all, the mapped axis joins that of the images: one large convolution."""
    start = kernel.ndim - len(shape)  # axes that an earlier vmap added
    x = jnp.moveaxis(x, axis, start)
    images = lax.collapse(x, start, start + 2)
    y = _primitive.bind(images, kernel, shape=(images.shape[start], *shape[1:]), **options)
    return y.reshape(x.shape[: start + 1] + shape), start


_cpu = functools.partial(_over_batch, _on_cpu, _in_turn)
_accelerator = functools.partial(_over_batch, _on_accelerator, jax.vmap)
_primitive.def_impl(_accelerator)
_primitive.def_abstract_eval(_abstract)
ad.defbilinear(_primitive, functools.partial(_transpose, 0), functools.partial(_transpose, 1))
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(_accelerator, multiple_results=False))
mlir.register_lowering(_primitive, mlir.lower_fun(_cpu, multiple_results=False), platform="cpu")
