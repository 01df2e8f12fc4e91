"""Tables on the command line: the flags that name their columns, and `rlkit estimate`."""

import json
from collections.abc import Iterator
from typing import Any

from rlkit.cli.options import COLUMNS
from rlkit.cli.parsing import flag, read_command
from rlkit.cli.values import Values
from rlkit.errors import InputError
from rlkit.estimation import estimate_return
from rlkit.hyperparameters import Setting
from rlkit.logs import Dataset
from rlkit.training import load


def estimate(arguments: list[str]) -> Iterator[str]:
    """`rlkit estimate`."""
    own = {
        "horizon": Setting("int", "most steps of an episode; by default as in the logs"),
        "best": Setting("bool", "judge the best policy of a run that had evaluations", False),
        "seed": Setting("int", "seed of the ensemble", 0),
        "json": Setting("bool", "print one JSON object", False),
    }
    summary = "Estimate a saved policy's return from logs. A run on a table knows its columns."
    given = read_command("estimate DIR LOGS", summary, own | COLUMNS, arguments)
    run = load(given.pop("directory"))
    table = given.pop("table")
    columns = take_columns(given)
    saved = run.settings["env"].get("logs", {})
    if "columns" in saved:
        data = Dataset.like(saved, table, **{"words": saved["words"]} | columns)
    else:
        data = read_table(table, columns, run.algo.model.action_space)
    as_json = given.pop("json")
    result = estimate_return(run, data, **given)
    yield json.dumps(result._asdict()) if as_json else str(result)


def take_columns(values: Values) -> Values:
    """Remove the flags that name columns from a command's `values`, and return them."""
    return {name: values.pop(name) for name in COLUMNS if name in values}


def read_table(path: str, columns: Values, action_space: Any = None) -> Dataset:
    """The dataset in a file, by the flags that name its columns."""
    missing = [flag(name) for name in ("observations", "actions") if name not in columns]
    if missing:
        raise InputError(f"to read {path}, name its columns with {' and '.join(missing)}")
    return Dataset.from_table(path, action_space=action_space, **columns)
