"""Sampling from given noise in place of a key, since an ONNX graph has no keys.

Any distribution's `sample` and any algorithm's `explore` can be rewritten so: their program is
traced, and each normal or uniform draw in it is replaced. JAX builds `categorical`, `gumbel`,
`bernoulli`, `exponential` and most others from those two. It marks them only by the names of its
own jitted functions, which is why this file is apart and has a test for each.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from rlkit.descriptions.values import is_key
from rlkit.errors import InputError


class Noise:
    """Standard normal numbers, each of which is handed out once.

    Args:
        numbers: `[n]`. Without them it hands out zeros, and `used` tells how many are needed.
    """

    def __init__(self, numbers: Array | None = None) -> None:
        self._numbers = numbers
        self.used = 0

    def sample(self, function: Callable[[Array], Array]) -> Array:
        """`function(key)`, with these numbers behind its draws."""
        with jax.disable_jit(False):  # the draws keep their names only under jit
            program = jax.make_jaxpr(lambda: function(jax.random.key(0)))()
        (result,) = self._evaluate(program, [])
        return result

    def _evaluate(self, program: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = program.jaxpr
        values = dict(zip(jaxpr.constvars, program.consts, strict=True))
        values.update(zip(jaxpr.invars, arguments, strict=True))

        def read(atom: Any) -> Any:
            return atom.val if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            results = self._apply(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _apply(self, equation: Any, arguments: list[Any]) -> list[Any]:
        primitive = equation.primitive
        outputs = [variable.aval for variable in equation.outvars]
        if all(map(is_key, outputs)):
            return [None] * len(outputs)
        if primitive is core.primitives.jit_p:
            if equation.params["name"] == "_normal":
                return [self._normal(outputs[0])]
            if equation.params["name"] == "_uniform":
                return [self._uniform(outputs[0], *arguments[1:])]
            return self._evaluate(equation.params["jaxpr"], arguments)
        if any(is_key(atom.aval) for atom in equation.invars):
            raise InputError(
                f"the policy draws random numbers through {primitive.name}, which a noise input "
                "cannot stand for: sample with jax.random.normal, uniform or categorical, outside "
                "any loop or branch, or export with deterministic=True"
            )
        result = primitive.bind(*arguments, **primitive.get_bind_params(equation.params))
        return result if primitive.multiple_results else [result]

    def _normal(self, like: Any) -> Array:
        start = self.used
        self.used += math.prod(like.shape)
        if self._numbers is None:
            return jnp.zeros(like.shape, like.dtype)
        return self._numbers[start : self.used].reshape(like.shape).astype(like.dtype)

    def _uniform(self, like: Any, low: Any, high: Any) -> Array:
        """In [low, high), through the normal distribution function."""
        share = (1 + jax.lax.erf(self._normal(like) / math.sqrt(2))) / 2
        share = jnp.clip(share, 0, 1 - float(jnp.finfo(like.dtype).eps))
        return (low + share * (high - low)).astype(like.dtype)
