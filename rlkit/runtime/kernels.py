"""Work that is too small to share among a CPU's threads.

XLA hands kernels to another thread when many are ready at once, and splits those that it thinks
are costly. Waking that thread takes longer than a small network's kernels do.

A whole program can be compiled without the library that does matrix products, so it may have them
in its one kernel. A part of a larger program cannot, so it may have only plain arithmetic.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.extend.core import jaxprs_in_params

_MOST_WORK = 2**20  # products in one operation of a small program
_MOST_NUMBERS = 2**16  # in the results of one kernel
_MOST_FLOPS = 2_000_000  # of a whole program that is one kernel
_NEEDS_RUNTIME = r"stablehlo\.(convolution|custom_call|fft|rng\w*|scatter|sort)\b"
_IN_PLACE = ("scatter", "dynamic_update_slice")
_ARITHMETIC = {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "min", "max"),
    *("sqrt", "rsqrt", "square", "pow", "integer_pow", "exp", "log", "cos"),
    *("lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "select_n"),
    *("convert_element_type", "broadcast_in_dim", "reshape", "copy"),
}
if jax.__version_info__ >= (0, 12, 1):  # an older XLA fails to compile a large sum in a kernel
    _ARITHMETIC.add("reduce_sum")


def marked_as_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with the mark by which XLA turns its own small loops into one CPU kernel each."""
    return xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false")


def in_one_kernel(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function`. Compiled for one CPU, plain arithmetic on few numbers is one kernel."""
    is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arguments))
    if not is_traced or not jax.sharding.get_abstract_mesh().empty:
        return function(*arguments)
    once = jax.jit(function)  # so that it is traced once
    program = jax.make_jaxpr(once)(*arguments)
    is_plain = all(x.primitive.name in _ARITHMETIC for x in _operations(program.jaxpr))
    if not is_plain or sum(map(_size, program.jaxpr.outvars)) > _MOST_NUMBERS:
        return once(*arguments)
    return jax.lax.platform_dependent(*arguments, cpu=marked_as_kernel(once), default=once)


def fits_one_kernel(program: jax.stages.Lowered) -> bool:
    """Whether a whole program is little work, and needs nothing of XLA's runtime."""
    flops = (program.cost_analysis() or {}).get("flops", 0)
    return flops <= _MOST_FLOPS and not re.search(_NEEDS_RUNTIME, program.as_text())


def is_small(jaxpr: Any) -> bool:
    """Whether no operation of a traced program is worth splitting among threads."""
    return all(_work(x) <= _MOST_WORK for x in _operations(jaxpr))


def _operations(jaxpr: Any) -> Iterator[Any]:
    """Its equations, with those inside each call or loop in that one's place."""
    for equation in jaxpr.eqns:
        inner = list(jaxprs_in_params(equation.params))
        if not inner:
            yield equation
        for body in inner:
            yield from _operations(body)


def _work(operation: Any) -> float:
    name = operation.primitive.name
    if name.startswith("conv_general"):
        return math.inf
    if name.startswith(_IN_PLACE):
        return 0
    size = sum(map(_size, operation.outvars))
    if name != "dot_general":
        return size
    (summed_axes, _), _ = operation.params["dimension_numbers"]
    return size * math.prod(operation.invars[0].aval.shape[axis] for axis in summed_axes)


def _size(variable: Any) -> int:
    return getattr(variable.aval, "size", 0)  # a token has none
