"""Warm starts: a new run that begins with the weights of another."""

import hashlib
import os
from typing import Any, NamedTuple

import jax

from rlkit import storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.errors import CheckpointError, InputError, InputTypeError
from rlkit.networks.action_values import CRITICS
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.networks.critic import VALUES
from rlkit.training.options import outline_of_space
from rlkit.training.run import Run
from rlkit.training.runtime.ram import state_shapes
from rlkit.training.saving import record as records
from rlkit.training.saving.checkpoints import Arrays, require_checkpoint
from rlkit.values import CUSTOM

_TAKEN = ("params", "normalizer", "return_normalizer")
_USUAL_HEADS = ("softmax", "bernoulli", "gaussian")
# With another of these, weights of the same shapes would make another policy.
_MEANING = (
    "activation",
    "head",
    "features",
    "policy_inputs",
    "normalize_observations",
    "scale_actions",
)


class Source(NamedTuple):
    """What a run starts from.

    Attributes:
        arrays: Its weights and statistics, by their names in a checkpoint.
        record: The "model" and the spaces of its run; empty for a bare state.
        directory: Of that run, if it has one.
    """

    arrays: Arrays
    record: dict[str, Any]
    directory: str | None

    @property
    def model_settings(self) -> dict[str, Any]:
        """The arguments of `actor_critic` that it was built with, as far as they are data."""
        model = self.record.get("model")
        items = model.items() if isinstance(model, dict) else ()
        return {k: tuple(x) if isinstance(x, list) else x for k, x in items if x != CUSTOM}

    def check_traits(self, record: dict[str, Any]) -> None:
        """Raise if these weights would mean something else in the model that `record` describes."""
        ours = _traits(record)
        for name, theirs in _traits(self.record).items():
            if name in ours and name != "value_inputs" and theirs != ours[name]:
                raise InputError(
                    f"cannot start from that run: its {name} is {theirs!r:.300}, "
                    f"and here it is {ours[name]!r:.300}"
                )

    def describe(self) -> dict[str, Any]:
        """Where a run came from, for its record."""
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            digest.update(name.encode() + self.arrays[name].tobytes())
        return {"directory": self.directory, "weights": digest.hexdigest()[:16]}


def read_source(start_from: Any) -> Source | None:
    """A `Run`, a run's folder or a `LearnerState`, which is only read."""
    if start_from is None or isinstance(start_from, Source):
        return start_from
    directory, record = None, dict[str, Any]()
    if isinstance(start_from, str | os.PathLike):
        folder = storage.RunFolder(start_from)
        directory, record = folder.path, records.read_record(folder)
        arrays = require_checkpoint(folder, record).arrays
    elif isinstance(start_from, Run):
        directory, record = start_from.directory, start_from.settings
        arrays = storage.flatten(start_from.state.for_acting(), "state")
    elif isinstance(start_from, LearnerState):
        arrays = storage.flatten(start_from.for_acting(), "state")
    else:
        raise InputTypeError(
            f"start_from must be a Run, its folder or a LearnerState, got {start_from!r:.200}"
        )
    arrays = {
        name: x
        for name, x in arrays.items()
        if name.startswith(tuple(f"state/{part}" for part in _TAKEN))
    }
    record = {
        name: record[name]
        for name in ("model", "observation_space", "action_space")
        if name in record
    }
    return Source(arrays, record, str(directory) if directory else None)


def fitting_parts(source: Source, algo: Algorithm) -> dict[str, Any]:
    """The fields of a learner state that `algo` takes from `source`. The policy must fit."""
    source.check_traits(record := records.describe_model(algo.model))
    ours, shapes = _traits(record), state_shapes(algo)
    parts: dict[str, Any] = {"params": {}}
    for name, like in shapes.params.items():
        is_policy = name in ("shared", "policy")
        reads_alike = name not in (*VALUES, *CRITICS) or _traits(source.record).get(
            "value_inputs", ours.get("value_inputs")
        ) == ours.get("value_inputs")
        if (
            weights := _take(source, like, f"params/{name}", is_policy)
        ) is not None and reads_alike:
            parts["params"][name] = weights
    parts["normalizer"] = _take(source, shapes.normalizer, "normalizer", True)
    # The critic's unit is that of these statistics.
    has_critic = "value" in parts["params"] or parts["params"].keys() == shapes.params.keys()
    if scale := has_critic and _take(source, shapes.return_normalizer, "return_normalizer", False):
        parts["return_normalizer"] = scale
    return parts


@jax.jit
def warm_started(algo: Algorithm, fresh: LearnerState, parts: dict[str, Any]) -> LearnerState:
    """A fresh state with those parts, and with the optimiser and the extras that follow."""
    params = {**fresh.params, **parts["params"]}
    derived = {"opt_state": algo.init_optimizer(params), "extra": algo.init_extra(params)}
    return fresh.replace(**parts | {"params": params}, **derived)


def _take(source: Source, like: Any, name: str, is_needed: bool) -> Any:
    try:
        return storage.restore(like, source.arrays, f"state/{name}")
    except CheckpointError as error:
        if is_needed:
            raise InputError(
                f"cannot start from that policy: {error.reason.partition(': ')[2]}"
            ) from error
        return None


def _traits(record: dict[str, Any]) -> dict[str, Any]:
    """What decides the meaning of a model's weights, as far as a record tells."""
    traits: dict[str, Any] = {
        name: outline_of_space(record[name], is_read=name == "observation_space")
        for name in ("observation_space", "action_space")
        if name in record
    }
    if isinstance(model := record.get("model"), dict):
        model = records.plain_settings(MODEL_SETTINGS) | {"stacked_channels_first": True} | model
        model["head"] = None if model["head"] in _USUAL_HEADS else model["head"]
        traits |= {
            name: model[name] for name in (*_MEANING, "stacked_channels_first", "value_inputs")
        }
    return traits
