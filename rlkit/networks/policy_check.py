"""Whether what a policy returns is a distribution over the raw samples of an action space."""

from typing import Any

import jax
import jax.numpy as jnp

from rlkit.descriptions.spaces import choice_sizes, has_parts
from rlkit.distributions import Distribution, MultiCategorical, Product, SquashedGaussian
from rlkit.distributions.product import nesting_of
from rlkit.networks.actions import boxes_of, is_all_boxes, leaves_of, nesting, raw_shape
from rlkit.networks.part import EXAMPLE


def check_policy(space: Any, output: Any) -> None:
    """Raise unless `output`, given as shapes, has a distribution for each step of the example."""
    if not isinstance(output, Distribution):
        raise TypeError(
            "it must return a distribution, such as rlkit.distributions.Categorical(logits), "
            f"got {output}"
        )
    if isinstance(output, Product):
        _check_parts(space, output)
    else:
        _check_factor(space, output)


def _check_factor(space: Any, output: Distribution) -> None:
    if has_parts(space) and not is_all_boxes(space):
        raise ValueError(f"{space} needs a Product with a distribution for each part")
    mode = jax.eval_shape(lambda distribution: distribution.mode(), output)
    shape = EXAMPLE + raw_shape(space)
    if mode.shape != shape or output.batch_shape != EXAMPLE:
        raise ValueError(
            f"for {space} its samples must have shape {shape} and its batch shape must be "
            f"{EXAMPLE}, got {mode.shape} and {output.batch_shape}"
        )
    if is_all_boxes(space) != jnp.issubdtype(mode.dtype, jnp.floating):
        raise ValueError(f"{type(output).__name__} does not fit {space}")
    sizes = tuple(choice_sizes(space))
    if sizes and hasattr(type(output), "probs"):
        probs = jax.eval_shape(lambda distribution: distribution.probs, output)
        given = sum(x.shape[-1] for x in jax.tree.leaves(probs))
        if given != sum(sizes):
            raise ValueError(f"{space} needs {sum(sizes)} logits, got {given}")
    if isinstance(output, MultiCategorical):
        sizes = sizes or (2,) * shape[-1]  # of bits
        if output.sizes != sizes:
            raise ValueError(f"{space} needs the sizes {sizes}, got {output.sizes}")
    if isinstance(output, SquashedGaussian) and not all(x.is_bounded() for x in boxes_of(space)):
        raise ValueError(f"a squashed policy needs finite bounds, got {space}")


def _check_parts(space: Any, output: Product) -> None:
    if nesting(space) != nesting_of(output) or not has_parts(space):
        raise ValueError(f"the parts of its Product must be nested as those of {space}")
    for leaf, factor in zip(leaves_of(space), output.factors, strict=True):
        check_policy(leaf, factor)
    squashed = sum(isinstance(factor, SquashedGaussian) for factor in output.factors)
    if 0 < squashed < len(boxes_of(space)):
        raise ValueError("either all of its continuous parts must be squashed, or none")
