"""Whether what a policy returns is a distribution over the raw samples of an action space."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rlkit.descriptions.spaces import has_parts, map_space
from rlkit.distributions import Distribution, MultiCategorical, Product, SquashedGaussian
from rlkit.networks.actions import boxes_of, choice_count, is_all_boxes, leaves_of, raw_shape


def check_policy(space: Any, output: Any, batch: tuple[int, ...]) -> None:
    """Raise unless `output`, given as shapes, is a `batch` of distributions over raw actions."""
    if not isinstance(output, Distribution):
        raise TypeError(
            "it must return a distribution, such as rlkit.distributions.Categorical(logits), "
            f"got {output}"
        )
    if isinstance(output, Product):
        _check_parts(space, output, batch)
    else:
        _check_factor(space, output, batch)


def _check_factor(space: Any, output: Distribution, batch: tuple[int, ...]) -> None:
    if has_parts(space) and not is_all_boxes(space):
        raise ValueError(f"{space} needs a Product with a distribution for each part")
    mode = jax.eval_shape(lambda distribution: distribution.mode(), output)
    if mode.shape != batch + raw_shape(space) or output.batch_shape != batch:
        raise ValueError(
            f"for {space} its samples must have shape "
            f"{batch + raw_shape(space)} and its batch shape must be {batch}, "
            f"got {mode.shape} and {output.batch_shape}"
        )
    if is_all_boxes(space) != jnp.issubdtype(mode.dtype, jnp.floating):
        raise ValueError(f"{type(output).__name__} does not fit {space}")
    count = choice_count(space)
    if count and hasattr(type(output), "probs"):
        probs = jax.eval_shape(lambda distribution: distribution.probs, output)
        given = sum(x.shape[-1] for x in jax.tree.leaves(probs))
        if given != count:
            raise ValueError(f"{space} needs {count} logits, got {given}")
    if isinstance(output, MultiCategorical):
        sizes = tuple(np.ravel(getattr(space, "nvec", np.full(space.shape, 2))).tolist())
        if output.sizes != sizes:
            raise ValueError(f"{space} needs the sizes {sizes}, got {output.sizes}")
    if isinstance(output, SquashedGaussian) and not all(x.is_bounded() for x in boxes_of(space)):
        raise ValueError(f"a squashed policy needs finite bounds, got {space}")


def _check_parts(space: Any, output: Product, batch: tuple[int, ...]) -> None:
    wanted: Any = jax.tree.structure(map_space(lambda _: 0, space))
    given = jax.tree.structure(output.parts, is_leaf=lambda x: isinstance(x, Distribution))
    if wanted != given or not has_parts(space):
        raise ValueError(f"the parts of its Product must be nested as those of {space}")
    squashings = set()
    for leaf, factor in zip(leaves_of(space), output.factors, strict=True):
        check_policy(leaf, factor, batch)
        if isinstance(leaf, spaces.Box):
            squashings.add(isinstance(factor, SquashedGaussian))
    if len(squashings) > 1:
        raise ValueError("either all of its continuous parts must be squashed, or none")
