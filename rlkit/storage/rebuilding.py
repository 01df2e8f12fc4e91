"""An algorithm or an environment from its record, without running any code that a file names."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlkit import envs
from rlkit.algorithms import ALGORITHMS, Algorithm
from rlkit.algorithms.base import state_shapes
from rlkit.descriptions.spaces import build_space
from rlkit.envs.descriptions import without_clear_secrets
from rlkit.errors import CheckpointError, InputError
from rlkit.hyperparameters import CUSTOM, LIMITS
from rlkit.logs import Dataset, is_table
from rlkit.networks.description import described_settings
from rlkit.storage.record import Record, leaves_by_path, nested_spaces


def build_env(description: Record, env: Any = None, options: Any = None) -> Any:
    """`envs.from_description`, for a description that a file held.

    For a run on a table, `env` may be the table's path, which is read by the saved columns.
    """
    if "logs" in description and env is None:
        raise InputError("this run learnt from logs, which it does not hold", "env")
    if "columns" in description.get("logs", ()) and is_table(env):
        return Dataset.like(description["logs"], env)
    try:
        return envs.from_description(description, env, options)
    except (ImportError, InputError):
        raise
    except Exception as error:  # a suite's constructor, given whatever options the file holds
        shown = without_clear_secrets(description)
        raise CheckpointError(
            f"cannot build the saved environment {shown} ({error!r})", "env"
        ) from error


def build_algorithm(record: Record, path: Path) -> Algorithm:
    """The algorithm in the record that `path` held, unless part of it was the user's own code."""
    parts = {name: record[name] for name in ("algorithm", "model", "hyperparameters")}
    custom = [name for name, value in leaves_by_path(parts).items() if value == CUSTOM]
    if custom:
        raise InputError(
            f"this run's {custom[0]} came from your own code, which is never saved", "algo"
        )
    try:
        return _built(record)
    except Exception as error:  # the file may hold anything
        raise CheckpointError(
            f"cannot build the algorithm in {path} ({type(error).__name__}: {error}). If it "
            "names a network of yours, register that first",
            "algo",
        ) from error


def _built(record: Record) -> Algorithm:
    check_model_size(record)
    kind = ALGORITHMS[record["algorithm"]]
    spaces = [build_space(record[name]) for name in ("observation_space", "action_space")]
    model = kind.build_model(*spaces, **described_settings(record))
    algo = kind(model, **record["hyperparameters"])
    if any(np.ndim(leaf) for leaf in jax.tree.leaves(algo)):
        raise ValueError("each of its settings must be one number")
    state_shapes(algo)  # raises if its state cannot be made
    return algo


def check_model_size(record: Record) -> None:
    """Refuse what would take long to build. Widths cost nothing: only their shapes are made."""
    recipe = described_settings(record)
    widths = [recipe.get(name) or () for name in ("hidden", "channels", "value_hidden")]
    depth = int(recipe.get("depth", 0)) + int(recipe.get("value_depth", 0))
    spaces = nested_spaces(record["observation_space"], record["action_space"])
    numbers = (abs(math.prod(map(float, space.get("shape", ())))) for space in spaces)
    # Tracing a model takes time for each layer and part, and building a space takes RAM.
    for name, size, limit in (
        ("layers", sum(map(np.size, widths)) + depth, 2 * LIMITS["layers"]),
        ("parts", sum(np.size(space.get("n", 1)) for space in spaces), 1_000),
        ("numbers", sum(numbers), 2**24),
    ):
        if not size <= limit:
            raise InputError(f"it claims {size:,.0f} {name}, and the limit is {limit:,}")
