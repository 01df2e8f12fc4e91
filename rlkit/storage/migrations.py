"""Older formats as today's, on reading. No file is ever rewritten for it.

Each function takes what was just read from a file, and may change it in place.

An array in a checkpoint is named by its path in a pytree. To rename a field, raise
`storage.FORMAT` and add the old name to `_RENAMED`; to add one, give it a value in a step here.
"""

import json
import re

import numpy as np

from rlkit.algorithms.common.cost_estimate import AGE_BINS
from rlkit.descriptions.limits import LIMITS
from rlkit.networks.description import PARTS
from rlkit.networks.torsos import with_layer_norm
from rlkit.storage.archive import FORMAT, Arrays
from rlkit.storage.record import Record, nested_spaces

# By the format that they lead from: a pattern for the start of a name, and what replaces it.
_RENAMED = {
    1: {
        r"driver/actors/env_state": r"driver/envs/state",
        r"driver/actors/paused": r"driver/envs/paused",
        r"driver/actors": r"driver/envs/runner",
        r"driver/copies": r"driver/workers",
        r"driver/(\d+)/now": r"driver/\1/runner",
        r"driver/(\w+)/runner/ledger": r"driver/\1/runner/episodes",
    },
}
_OPTIONS_SINCE_2: Record = {
    "checkpoint_every": None,
    "evaluate_every": None,
    "stop_at": None,
    "evaluate_episodes": 10,
    "evaluate_exclusive": False,
    "signals": [],
    "tensorboard": False,
    "save_buffer": True,
    "stagger": 0,
}


def migrate_record(record: Record, version: int) -> Record:
    """The content of a `run.json` as today's."""
    if version < 2:
        _record_from_1(record)
    if version < 3:
        _record_from_2(record)
        record["migrated"] = True  # its algorithm had other defaults
        if not isinstance(record["model"], dict):
            record["scaling"] = {"clip_observations": True}
    return record


def migrate_sweep(content: Record, version: int) -> Record:
    """The content of a `sweep.json` as today's."""
    if version < 2:  # it kept only the identity of each configuration's first run, by its number
        shaping = ("seed", "num_envs", "rollout_length", "workers", "asynchronous")
        content["runs"] = [content["runs"][str(i)] for i in range(len(content["configs"]))]
        for run in content["runs"]:
            run["training"] = {"steps": content["steps"]} | {key: run.pop(key) for key in shaping}
    for run in content["runs"]:
        migrate_record(run, version)
    return content


def migrate_search(content: Record, version: int) -> Record:
    """The content of a `tune.json` as today's."""
    if version < 3:
        for run in content["runs"].values():
            _record_from_2(run)
        # Its rungs counted from the first step, and it could propose a configuration twice.
        content["rules"] = {"idle_steps": 0, "repeats": True}
    return content


def migrate_description(description: Record, version: int) -> Record:
    """The description of a sweep's source as today's."""
    if version > 2 or "model" not in description:
        return description
    migrated = migrate_record(description | {"hyperparameters": {}}, 2)
    return {name: migrated[name] for name in PARTS if name in migrated}


def migrate_arrays(arrays: Arrays, version: int) -> Arrays:
    """A checkpoint's arrays under today's names."""
    for step in range(version, FORMAT):
        for old, new in _RENAMED.get(step, {}).items():
            arrays = {re.sub(rf"^{old}(?=/|$)", new, name): x for name, x in arrays.items()}
    if version < 3:
        for name in list(arrays):
            if name.endswith("extra/cost/known"):
                _cost_estimate_from_2(arrays, name.removesuffix("known"))
    return arrays


def _record_from_1(record: Record) -> None:
    """Add the options that format 1 lacked, and keep its way of building a model and a game."""
    options = _OPTIONS_SINCE_2 | record["training"]
    record["training"] = options | {"steps": min(options["steps"], LIMITS["steps"])}
    if "max_kl" in record["hyperparameters"]:
        record["hyperparameters"].setdefault("final_max_kl", None)
    space = record["observation_space"]
    env_options = record["env"]["options"]
    if env_options.get("obs_type") == "rgb" and space.get("shape") == [84, 84, 4]:
        env_options["obs_type"] = "grayscale"

    model = record["model"]
    if not isinstance(model, dict):
        return
    model["scale_actions"] = False
    if "privileged_state" in space.get("spaces", ()):
        model["policy_inputs"] = model["value_inputs"] = sorted(space["spaces"])
    has_cnn = {model["network"], model["value_network"]} & {"cnn", "cnn_lstm"}
    shapes = [part.get("shape", ()) for part in nested_spaces(space)]
    if has_cnn and any(len(shape) == 4 and shape[1] < min(shape[2:]) for shape in shapes):
        model["stacked_channels_first"] = False  # although some stack of frames has them first


def _record_from_2(record: Record) -> None:
    """Write out what format 3 made a setting of, so that the run goes on as it was trained."""
    settings = record["hyperparameters"]
    is_sac = "learn_temperature" in settings
    settings |= {"normalize_values": False, "warmup_steps": None}
    if "target_period" in settings:
        settings["huber_threshold"] = 1.0
    if "target_noise" in settings:
        settings["saturation_penalty"] = 0.0
    if "n_step" in settings:
        settings["hindsight"] = 0.0
    if is_sac:
        settings["policy_delay"] = 1
    _reset_idle_settings(settings)

    model = record["model"]
    if not isinstance(model, dict):
        return
    model["clip_observations"] = True
    parts = record["observation_space"].get("spaces")
    reads_all = not model.get("policy_inputs") and not model.get("features")
    if reads_all and isinstance(parts, dict) and '"privileged_state"' in json.dumps(parts):
        model["policy_inputs"] = sorted(parts)  # a nested one is now read only on request
    if is_sac:
        record["model"] = with_layer_norm(model, default=False)


def _reset_idle_settings(settings: Record) -> None:
    """Change the settings that had no effect in format 2, and are now obeyed or refused."""
    if settings.get("schedule") == "constant":
        if "final_max_kl" in settings:
            settings["final_max_kl"] = None
    elif "excess_gain" in settings and settings.get("final_max_kl") is None:
        settings["final_max_kl"] = settings["max_kl"]
    if settings.get("learn_temperature") is False:
        settings["target_entropy"] = None
    if settings.get("importance_weighting") is False:
        settings["max_importance_weight"] = 1.0
    if settings.get("mellowmax") is not None:
        settings["double"] = False
    if "capacity" in settings and "sequence_length" in settings:
        settings["sequence_length"] = None


def _cost_estimate_from_2(arrays: Arrays, prefix: str) -> None:
    """Give a `CostEstimate` today's fields. It knows no costs by age yet."""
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
