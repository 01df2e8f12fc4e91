"""An algorithm that the user passes for saved weights, with the settings that those had.

Formats 1 and 2 were saved under other defaults, so the code that built their algorithm builds
another one today.
"""

from collections.abc import Mapping
from typing import Any

from rlkit.algorithms import Algorithm
from rlkit.descriptions.values import CUSTOM
from rlkit.errors import InputError
from rlkit.hyperparameters import settings_of
from rlkit.networks import Model
from rlkit.networks.actions import is_scalable
from rlkit.networks.description import described_settings
from rlkit.storage.archive import Arrays
from rlkit.storage.record import Record
from rlkit.storage.trees import subtree

_CHOSEN_BY_THE_RUN = ("hindsight", "schedule_updates")  # where they are None
_REWARD_SCALING = ("scale_rewards", "normalize_values")
_OLDER_SCALING = (
    "the weights were saved by rlkit 0.2 or earlier: build their model with "
    "clip_observations=True, and with scale_actions and layer_norm as they were then"
)


def as_saved(algo: Algorithm, record: Record) -> Algorithm:
    """`algo` for the run in `record`. For a migrated run it gives only what no file can hold."""
    known = settings_of(algo)
    settings = record["hyperparameters"]
    if not record.get("migrated"):
        left_open = [name for name in _CHOSEN_BY_THE_RUN if known.get(name, 0) is None]
        return algo.replace(**{name: settings.get(name) for name in left_open})
    saved = {name: x for name, x in settings.items() if name in known and x != CUSTOM}
    if algo.model.recipe:
        saved["model"] = _rebuilt(algo, described_settings(record))
    elif not algo.model.encoder.clip:
        raise InputError(_OLDER_SCALING)
    return algo.replace(**saved)


def scaling_of(algo: Algorithm) -> dict[str, bool]:
    """How the weights' inputs and outputs are scaled, which an agent's file keeps."""
    return {name: getattr(algo, name) for name in _REWARD_SCALING} | algo.model.scaling


def older_scaling(algo: Algorithm, arrays: Arrays) -> dict[str, bool]:
    """The same for a file of format 1 or 2, which does not say whether actions were scaled."""
    model = algo.model
    is_ambiguous = model.scale_actions and is_scalable(model.action_space)
    if not model.encoder.clip and (is_ambiguous or not model.recipe):
        raise InputError(_OLDER_SCALING)
    return {
        "scale_rewards": bool(subtree(arrays, "agent/state/return_normalizer")),
        "normalize_values": False,
        "clip_observations": True,
        "scale_actions": model.scale_actions,
    }


def with_scaling(algo: Algorithm, scaling: Mapping[str, bool]) -> Algorithm:
    """`algo`, with the scaling of a saved agent."""
    algo = algo.replace(**{name: scaling[name] for name in _REWARD_SCALING})
    saved = {name: scaling[name] for name in algo.model.scaling}
    if saved == algo.model.scaling:
        return algo
    if not algo.model.recipe:
        raise InputError(f"the agent was saved with {saved}: build its model with those")
    return algo.replace(model=_rebuilt(algo, saved))


def _rebuilt(algo: Algorithm, changes: Mapping[str, Any]) -> Model:
    model = algo.model
    recipe = {**(model.recipe or {}), **changes}
    return algo.build_model(model.observation_space, model.action_space, **recipe)
