"""Older formats as today's, on reading. No file is ever rewritten for it.

An array in a checkpoint is named by its path in a pytree. To rename a field, raise
`storage.FORMAT` and add the old name to `_RENAMED`; to add one, give it a value in a step here.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlkit.algorithms.common.cost_estimate import AGE_BINS
from rlkit.descriptions.limits import LIMITS
from rlkit.networks.description import PARTS
from rlkit.networks.torsos import with_layer_norm
from rlkit.storage import FORMAT

Record = dict[str, Any]

# By the format that they lead from: a pattern for the start of a name, and what replaces it.
_RENAMED: dict[int, dict[str, str]] = {
    1: {
        r"driver/actors/env_state": r"driver/envs/state",
        r"driver/actors/paused": r"driver/envs/paused",
        r"driver/actors": r"driver/envs/runner",
        r"driver/copies": r"driver/workers",
        r"driver/(\d+)/now": r"driver/\1/runner",
        r"driver/(\w+)/runner/ledger": r"driver/\1/runner/episodes",
    },
}


def _record_from_1(record: Record) -> Record:
    """Adds the options that format 1 lacked, and keeps its way of building a model and a game."""
    added: Record = dict.fromkeys(["checkpoint_every", "evaluate_every", "stop_at"])
    added |= {"evaluate_episodes": 10, "evaluate_exclusive": False, "signals": []}
    added |= {"tensorboard": False, "save_buffer": True, "stagger": 0}
    record = {**record, "training": added | record["training"]}
    record["training"]["steps"] = min(record["training"]["steps"], LIMITS["steps"])
    if "max_kl" in record["hyperparameters"]:
        record["hyperparameters"] = {"final_max_kl": None} | record["hyperparameters"]
    space = record["observation_space"]
    model = record["model"]
    env = record["env"]
    if env["options"].get("obs_type") == "rgb" and space.get("shape") == [84, 84, 4]:
        record["env"] = {**env, "options": env["options"] | {"obs_type": "grayscale"}}
    if isinstance(model, dict):
        model = {**model, "scale_actions": False}
        if space["kind"] == "Dict" and "privileged_state" in space["spaces"]:
            model["policy_inputs"] = sorted(space["spaces"])
            model["value_inputs"] = sorted(space["spaces"])
        has_cnn = {model["network"], model["value_network"]} & {"cnn", "cnn_lstm"}
        if has_cnn and _has_stacked_channels_first(space):
            model["stacked_channels_first"] = False
        record["model"] = model
    return record


def _has_stacked_channels_first(space: Record) -> bool:
    """Whether some part of a described space is a stack of frames with their channels first."""
    shape = space.get("shape", ())
    if len(shape) == 4 and shape[1] < min(shape[2:]):
        return True
    parts = space.get("spaces", ())
    if isinstance(parts, dict):
        parts = parts.values()
    return any(map(_has_stacked_channels_first, parts))


def _sweep_from_1(content: Record) -> Record:
    """Format 1 kept only the identity of each configuration's first run."""
    shaping = ("seed", "num_envs", "rollout_length", "workers", "asynchronous")
    runs = []
    for index in range(len(content["configs"])):
        run = dict(content["runs"][str(index)])
        training = {"steps": content["steps"], **{name: run.pop(name) for name in shaping}}
        runs.append(_record_from_1({**run, "training": training}))
    return {"seeds": content["seeds"], "configs": content["configs"], "runs": runs}


def _record_from_2(record: Record) -> Record:
    """Writes out what format 3 made a setting of, so that the run goes on as it was trained."""
    saved = record["hyperparameters"]
    is_sac = "learn_temperature" in saved
    added: Record = {"normalize_values": False, "warmup_steps": None}
    if "target_period" in saved:
        added["huber_threshold"] = 1.0
    if "target_noise" in saved:
        added["saturation_penalty"] = 0.0
    if "n_step" in saved:
        added["hindsight"] = 0.0
    if is_sac:
        added["policy_delay"] = 1
    settings = saved | added
    record = record | {"hyperparameters": settings | _as_they_acted(settings)}
    if not isinstance(record["model"], dict):
        return record
    model = record["model"] | {"clip_observations": True}
    parts = record["observation_space"].get("spaces")
    reads_all = not model.get("policy_inputs") and not model.get("features")
    if reads_all and isinstance(parts, dict) and '"privileged_state"' in json.dumps(parts):
        model["policy_inputs"] = sorted(parts)  # a nested one is now read only on request
    if is_sac:
        model = with_layer_norm(model, default=False)
    return record | {"model": model}


def _as_they_acted(settings: Record) -> Record:
    """New values for the settings that had no effect then, and are now obeyed or refused."""
    changes: Record = {}
    is_constant = settings.get("schedule") == "constant"
    if "final_max_kl" in settings and is_constant:
        changes["final_max_kl"] = None
    if "excess_gain" in settings and settings.get("final_max_kl") is None and not is_constant:
        changes["final_max_kl"] = settings["max_kl"]
    if settings.get("learn_temperature") is False:
        changes["target_entropy"] = None
    if settings.get("importance_weighting") is False:
        changes["max_importance_weight"] = 1.0
    if settings.get("mellowmax") is not None:
        changes["double"] = False
    if "capacity" in settings and "sequence_length" in settings:
        changes["sequence_length"] = None
    return changes


def _run_from_2(record: Record) -> Record:
    """As `_record_from_2`, and marks the run as one whose algorithm had other defaults."""
    record = _record_from_2(record) | {"migrated": True}
    if not isinstance(record["model"], dict):
        record["scaling"] = {"clip_observations": True}
    return record


def _sweep_from_2(content: Record) -> Record:
    return content | {"runs": list(map(_run_from_2, content["runs"]))}


def _search_from_2(content: Record) -> Record:
    """Its rungs counted from the first step, and it could propose a configuration twice."""
    runs = {key: _record_from_2(x) for key, x in content["runs"].items()}
    return content | {"runs": runs, "rules": {"idle_steps": 0, "repeats": True}}


def migrate_arrays(arrays: Mapping[str, np.ndarray], version: int) -> dict[str, np.ndarray]:
    """A checkpoint's arrays under today's names."""
    renamed = dict(arrays)
    for step in range(version, FORMAT):
        for old, new in _RENAMED.get(step, {}).items():
            renamed = {re.sub(rf"^{old}(?=/|$)", new, name): x for name, x in renamed.items()}
    return renamed if version > 2 else _cost_estimates_from_2(renamed)


def _cost_estimates_from_2(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each `CostEstimate` with today's fields. It knows no costs by age yet."""
    arrays = dict(arrays)
    prefixes = [name.removesuffix("known") for name in arrays if name.endswith("extra/cost/known")]
    for prefix in prefixes:
        count = arrays.pop(f"{prefix}known").astype(np.float32)
        by_age = np.zeros((*count.shape, AGE_BINS), np.float32)
        fields = {
            "is_fresh": np.zeros_like(count, bool),
            "coverage": np.ones_like(count),
            "episode_cost/mean": arrays[f"{prefix}cost"],
            "episode_cost/count": count,
            "episode_length/mean": arrays.pop(f"{prefix}length"),
            "episode_length/count": count,
            "by_age/mean": by_age,
            "by_age/count": by_age,
        }
        arrays |= {prefix + name: value for name, value in fields.items()}
    return arrays


def migrate_record(record: Record, version: int) -> Record:
    """The content of a `run.json` as today's."""
    return _through({1: _record_from_1, 2: _run_from_2}, record, version)


def migrate_sweep(content: Record, version: int) -> Record:
    """The content of a `sweep.json` as today's."""
    return _through({1: _sweep_from_1, 2: _sweep_from_2}, content, version)


def migrate_search(content: Record, version: int) -> Record:
    """The content of a `tune.json` as today's."""
    return _through({2: _search_from_2}, content, version)


def migrate_description(description: Record, version: int) -> Record:
    """The description of a sweep's source as today's."""
    if version > 2 or "model" not in description:
        return description
    migrated = _run_from_2(description | {"hyperparameters": {}})
    return {name: migrated[name] for name in PARTS if name in migrated}


def _through(
    steps: Mapping[int, Callable[[Record], Record]], content: Record, version: int
) -> Record:
    for step in range(version, FORMAT):
        if step in steps:
            content = steps[step](content)
    return content
