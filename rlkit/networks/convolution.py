"""A convolution whose derivatives are fast on a CPU too. On an accelerator it is XLA's own.

XLA's fast CPU kernel needs the axes in one order. Differentiation makes convolutions in other
orders, and inside a loop, where all training happens, XLA runs those some 20 times slower.

The image, the kernel and the output enter the sum of `output * convolution` alike, so each is a
bilinear function of the other two. Those three functions are closed under differentiation and
transposition. They are one primitive here, which takes its form when it is lowered for a platform.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

IMAGE, KERNEL, OUTPUT = range(3)
_BLOCK_NUMBERS = 2**19

_primitive = Primitive("convolution")


def convolve(image: Array, kernel: Array, strides: Sequence[int], precision: Any = None) -> Array:
    """`[n, *sides, channels]` by `[*window, channels, features]`, without padding."""
    if jax.config.jax_disable_jit:  # no loop is compiled, and an exporter needs XLA's own
        return _native(image, kernel, tuple(strides), precision)
    dtype = jnp.result_type(image, kernel)
    # Under shard_map the barrier also makes both vary over the same devices.
    image, kernel = lax.optimization_barrier((image.astype(dtype), kernel.astype(dtype)))
    sides = np.subtract(image.shape[1:-1], kernel.shape[:-2]) // strides + 1
    if image.shape[-1] != kernel.shape[-2] or sides.min() < 1 or not image.size:
        return _native(image, kernel, tuple(strides), precision)  # which is empty, or raises
    shapes = image.shape, kernel.shape, (len(image), *sides.tolist(), kernel.shape[-1])
    precision = precision or jax.config.jax_default_matmul_precision
    return _primitive.bind(
        image, kernel, wanted=OUTPUT, shapes=shapes, strides=tuple(strides), precision=precision
    )


def conv_general_dilated(
    image: Array, kernel: Array, strides: Sequence[int], padding: Any, **options: Any
) -> Array:
    """`lax.conv_general_dilated` as Flax's `Conv` calls it. Grouped or dilated ones stay XLA's."""
    dilations = [*(options.get("lhs_dilation") or ()), *(options.get("rhs_dilation") or ())]
    is_special = options.get("preferred_element_type") or options.get("out_sharding")
    if is_special or max([options.get("feature_group_count", 1), *dilations]) > 1:
        return lax.conv_general_dilated(image, kernel, strides, padding, **options)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(image.shape[1:-1], kernel.shape[:-2], strides, padding)
    return convolve(_padded(image, padding), kernel, strides, options.get("precision"))


def _padded(x: Array, padding: Any, start: int = 1) -> Array:
    """Zeros around the axes from `start` on. A negative amount crops."""
    amounts = [(0, 0, 0)] * x.ndim
    amounts[start : start + len(padding)] = [(int(low), int(high), 0) for low, high in padding]
    return lax.pad(x, np.zeros((), x.dtype), amounts) if np.any(amounts) else x


def _native(
    image: Array, kernel: Array, strides: Any = None, precision: Any = None, dilations: Any = None
) -> Array:
    """XLA's own convolution, with the channels last and without padding."""
    sides = range(1, image.ndim - 1)
    last = image.ndim - 1
    order = (0, last, *sides), (last, last - 1, *range(last - 1)), (0, last, *sides)
    return lax.conv_general_dilated(
        image,
        kernel,
        strides or (1,) * len(sides),
        "VALID",
        rhs_dilation=dilations,
        dimension_numbers=lax.ConvDimensionNumbers(*order),
        precision=precision,
    )


def _transposed(linear: Any, shape: tuple[int, ...], y: Array) -> Array:
    """The transpose of a linear function of arrays of that `shape`, applied to `y`."""
    return jax.linear_transpose(linear, jax.ShapeDtypeStruct(shape, y.dtype))(y)[0]


def _on_accelerator(a: Array, b: Array, wanted: int, shapes: Any, **options: Any) -> Array:
    if wanted == OUTPUT:
        return _native(a, b, **options)
    if wanted == IMAGE:
        return _transposed(lambda image: _native(image, a, **options), shapes[IMAGE], b)
    return _transposed(lambda kernel: _native(a, kernel, **options), shapes[KERNEL], b)


def _on_cpu(a: Array, b: Array, wanted: int, shapes: Any, strides: Any, precision: Any) -> Array:
    if wanted == OUTPUT:
        return _native(a, b, strides)
    gradient = _image_gradient if wanted == IMAGE else _kernel_gradient
    return gradient(a, b, shapes[wanted], np.array(strides))


def _image_gradient(kernel: Array, output: Array, shape: Any, strides: np.ndarray) -> Array:
    """Each block of `strides` pixels counts as one pixel with more channels, so no zero is read."""
    rank = len(strides)
    window = -(-np.array(kernel.shape[:-2]) // strides)

    def fold(x: Array, counts: Any, start: int) -> Array:
        x = _padded(x, [(0, n) for n in counts * strides - x.shape[start:][:rank]], start)
        before = x.shape[:start]
        after = x.shape[start + rank + 1 :]
        x = x.reshape(*before, *np.stack([counts, strides], 1).ravel(), -1, *after)
        x = jnp.moveaxis(x, range(start, start + 2 * rank, 2), range(start, start + rank))
        return x.reshape(*before, *counts, -1, *after)

    mirrored = jnp.flip(fold(kernel, window, 0), range(rank)).swapaxes(-1, -2)
    folded = _native(_padded(output, [(n - 1, n - 1) for n in window]), mirrored)
    return _transposed(lambda image: fold(image, np.array(folded.shape[1:-1]), 1), shape, folded)


def _kernel_gradient(image: Array, output: Array, shape: Any, strides: np.ndarray) -> Array:
    """The images count as channels, a few at a time so that they are transposed in the cache."""
    read = (np.array(output.shape[1:-1]) - 1) * strides + shape[:-2]
    image = _padded(image, [(0, n) for n in read - image.shape[1:-1]])
    most = min(max(_BLOCK_NUMBERS * len(image) // image.size, 1), len(image))
    size = min(range(most, most // 2, -1), key=lambda n: -len(image) % n)

    def add(total: Array, block: tuple[Array, ...]) -> tuple[Array, None]:
        images, outputs = block
        x = images.swapaxes(0, -1)
        y = jnp.moveaxis(outputs, 0, -2)
        return total + jnp.moveaxis(_native(x, y, dilations=strides.tolist()), 0, -2), None

    whole = (_padded(x, [(0, -len(x) % size)], 0) for x in (image, output))
    blocks = tuple(x.reshape(-1, size, *x.shape[1:]) for x in whole)
    return lax.scan(add, jnp.zeros(shape, image.dtype), blocks)[0]


def _over_batch(form: Any, mapping: Any, a: Array, b: Array, **options: Any) -> Array:
    """`form`, mapped over the leading axes that `vmap` has added."""
    function = functools.partial(form, **options)
    for _ in range(a.ndim - len(options["shapes"][IMAGE])):
        function = mapping(function)
    return function(a, b)


def _in_turn(function: Any) -> Any:
    return lambda *arrays: lax.map(lambda pair: function(*pair), arrays)


def _shape(a: Any, b: Any, wanted: int, shapes: Any, **options: Any) -> Any:
    return b.update(shape=(*a.shape[: -len(shapes[wanted])], *shapes[wanted]), weak_type=False)


def _transpose(index: int, cotangent: Array, *operands: Any, wanted: int, **options: Any) -> Array:
    roles = [role for role in (IMAGE, KERNEL, OUTPUT) if role != wanted]
    known = {wanted: cotangent, roles[1 - index]: operands[1 - index]}
    return _primitive.bind(*(known[role] for role in sorted(known)), wanted=roles[index], **options)


def _batch(operands: Any, axes: Any, **options: Any) -> tuple[Array, int]:
    has_kernel = options["wanted"] != KERNEL
    kernel = int(options["wanted"] == OUTPUT)  # its place among the two operands
    if has_kernel and axes[kernel] is None:
        return _as_more_images(list(operands), 1 - kernel, axes[1 - kernel], **options)
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    operands = [
        lax.broadcast(x, (size,)) if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in pairs
    ]
    return _primitive.bind(*operands, **options), 0


def _as_more_images(
    operands: list[Array], mapped: int, axis: int, shapes: Any, **options: Any
) -> tuple[Array, int]:
    """With one kernel for all, the mapped axis joins that of the images: one large convolution."""
    start = operands[1 - mapped].ndim - len(shapes[KERNEL])  # axes that an earlier vmap added
    x = jnp.moveaxis(operands[mapped], axis, start)
    before = x.shape[:start]
    size, count = x.shape[start : start + 2]
    operands[mapped] = x.reshape(*before, size * count, *x.shape[start + 2 :])
    image = (size * count, *shapes[IMAGE][1:])
    output = (size * count, *shapes[OUTPUT][1:])
    y = _primitive.bind(*operands, shapes=(image, shapes[KERNEL], output), **options)
    return y.reshape(*before, size, count, *y.shape[start + 1 :]), start


_cpu = functools.partial(_over_batch, _on_cpu, _in_turn)
_accelerator = functools.partial(_over_batch, _on_accelerator, jax.vmap)
_primitive.def_impl(_accelerator)
_primitive.def_abstract_eval(_shape)
ad.defbilinear(_primitive, functools.partial(_transpose, 0), functools.partial(_transpose, 1))
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, mlir.lower_fun(_accelerator, multiple_results=False))
mlir.register_lowering(_primitive, mlir.lower_fun(_cpu, multiple_results=False), platform="cpu")
