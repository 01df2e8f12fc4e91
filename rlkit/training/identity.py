"""Whether two records describe one run, so that the one may resume the other."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from rlkit.algorithms import ALGORITHMS, Algorithm
from rlkit.envs.descriptions import aligned, without_clear_secrets
from rlkit.errors import InputError
from rlkit.hyperparameters import check_count, describe_settings
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.storage import RunFolder
from rlkit.storage.migrations import migrate_record
from rlkit.storage.record import (
    ENVIRONMENTS,
    PARTS,
    Record,
    check_record,
    leaves_by_path,
    plain_settings,
    reading_json,
    versions,
)
from rlkit.training.options import Options, options_of

# The settings of an algorithm that follow a run's length, and so change when it goes further.
FOLLOWING_LENGTH = ("schedule_updates", "learning_starts")
# Format 1 lacked two marks of a space.
_MAY_DIFFER = re.compile(
    rf"hyperparameters\.({'|'.join(FOLLOWING_LENGTH)})|.*_space.*\.(integer_keys|listed)"
)


def read_run_record(folder: RunFolder) -> Record:
    """A folder's `run.json` in today's format, with every part that a run needs."""
    with reading_json(folder, migrate_record) as record:
        check_record(record)
        check_saved_options(record["training"])
        environments = filter(record.get, ENVIRONMENTS)
        return record | {name: without_clear_secrets(record[name]) for name in environments}


def check_saved_options(saved: Record) -> None:
    """Raise if they are unsound. Only an option that is newer than the record may be missing."""
    Options(**saved)
    for name in ("seed", "num_envs", "rollout_length", "workers"):
        check_count(name, saved[name], at_least=0)


def saved_record(out: Any) -> Record | None:
    """The record of the run that resuming the folder `out` would find, if there is one."""
    if out is None:
        return None
    folder = RunFolder(out)
    return read_run_record(folder) if folder.record_path.exists() else None


def identity(record: Mapping[str, Any]) -> Record:
    """The part of a record that a resumed run must share."""
    options = Options(**record["training"])
    shaping = {"seed": options.seed, **options_of(options.rollouts)}
    return {name: record[name] for name in PARTS} | plain_settings(shaping)


def new_record(given: Record) -> Record:
    """The record of a run that begins now, with the id that its checkpoints will bear."""
    digest = hashlib.sha256(json.dumps(identity(given), sort_keys=True).encode())
    return {"id": digest.hexdigest()[:16], **given}


def resumed_record(
    saved: Record, given: Record, algo: Algorithm | None, what: Any, changed: Any = None
) -> Record:
    """The record of the `saved` run once `given` has resumed it. It raises if they are two runs.

    Args:
        saved: From the folder.
        given: From the call.
        algo: The call's algorithm, whose class has the defaults.
        what: How an error calls the saved run, such as its path.
        changed: The identity that the run has by now, if a callback has changed its floats.
    """
    saved = _completed(saved, given, algo)
    check_same(identity(saved), identity(given), what, changed)
    scaling = saved.get("scaling", {})  # of a model that is made of the user's networks
    check_same(scaling, {name: given["scaling"][name] for name in scaling}, what)
    if given.get("started_from"):
        check_same(source_of(saved), source_of(given), what)
    # With another `evaluate_env`, one column of the history would hold two tasks.
    inputs = {"demonstrations"} | ({"evaluate_env"} & saved.keys() & given.keys())
    check_same({x: saved.get(x) for x in inputs}, {x: given.get(x) for x in inputs}, what)

    record = saved | {name: part for name, part in given.items() if name not in saved}
    record["training"] = given["training"]
    record["hyperparameters"] = saved["hyperparameters"] | following_length(given)
    first_versions = record.get("first_versions", record.pop("versions", None))
    if first_versions != versions():
        record["first_versions"] = first_versions
    return record


def following_length(record: Record) -> Record:
    """A record's values of `FOLLOWING_LENGTH`."""
    return {name: x for name, x in record["hyperparameters"].items() if name in FOLLOWING_LENGTH}


def source_of(record: Record) -> Record:
    """The digest of the weights that a run started from, by the name that an error gives it."""
    return {"start_from": (record.get("started_from") or {}).get("weights")}


def check_same(saved: Record, given: Record, what: Any, changed: Any = None) -> None:
    """Raise, naming a setting, unless each one that is `given` is as `saved`, or as `changed`."""
    old = leaves_by_path(_with_aligned_envs(saved, given))
    latest = leaves_by_path(_with_aligned_envs(changed, given)) if changed else old
    new = leaves_by_path(given)
    for name in sorted(old.keys() | new.keys()):
        differs = new.get(name) not in (old.get(name), latest.get(name))
        if differs and not _MAY_DIFFER.fullmatch(name):
            raise InputError(
                f"cannot resume {what}: its {name} is {old.get(name)!r}, and here it is "
                f"{new.get(name)!r}. Pass the same settings, or choose another folder"
            )


def _completed(saved: Record, given: Record, algo: Algorithm | None) -> Record:
    """`saved`, with what the release that saved it could not say.

    A setting that it lacked had its default, in the class of `algo`. The environments of an older
    format take what the `given` descriptions add, as far as they agree.
    """
    completed = _with_aligned_envs(saved, given) if saved.get("migrated") else dict(saved)
    kind = type(algo) if algo else ALGORITHMS.get(saved["algorithm"], Algorithm)
    defaults = {name: rule.default for name, rule in describe_settings(kind).items()}
    for part, values in (("hyperparameters", defaults), ("model", MODEL_SETTINGS)):
        if isinstance(saved[part], dict) and isinstance(given[part], dict):
            wanted = {name: x for name, x in values.items() if name in given[part]}
            completed[part] = plain_settings(wanted) | saved[part]
    return completed


def _with_aligned_envs(saved: Record, given: Record) -> Record:
    """`saved`, with each environment's description aligned with its twin in `given`."""
    in_both = [name for name in ENVIRONMENTS if saved.get(name) and given.get(name)]
    return saved | {name: aligned(saved[name], given[name]) for name in in_both}
