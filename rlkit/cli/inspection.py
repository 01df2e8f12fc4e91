"""The commands that only read: `evaluate`, `diagnose`, `record`, `export`, `plot` and `envs`."""

import functools
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.cli.building import blaming
from rlkit.cli.options import SAVED_ENV
from rlkit.cli.outputs import write_output
from rlkit.cli.parsing import read_command
from rlkit.cli.trust import find_local_code
from rlkit.cli.values import Values
from rlkit.deploy import OPSET
from rlkit.envs import BUILT_IN, available, from_description
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import Setting
from rlkit.report import is_broken, mean_interval
from rlkit.training import Run, diagnose_saved, is_sweep, load, plot_saved

_POLICY = {
    "stochastic": Setting(
        "bool", "sample the actions in place of their mode; by default only under a cost limit"
    ),
    "best": Setting("bool", "use the best policy of a run that had --evaluate-every", False),
}
_PLAYING = {"seed": Setting("int", "seed of the episodes", 0)} | _POLICY | SAVED_ENV


def evaluate(arguments: list[str]) -> Iterator[str]:
    """`rlkit evaluate`."""
    own = {
        "episodes": Setting("int", "number of episodes", 20),
        "max_steps": Setting("int", "most steps of an episode; a longer one is an error", 100_000),
        "num_envs": Setting("int", "most instances of a host environment to open; by default 20"),
        "signals": Setting("names", "a key of the environment's info to report"),
        "json": Setting("bool", "print one JSON object", False),
    }
    summary = "Play episodes with a saved policy."
    given = read_command("evaluate DIR", summary, own | _PLAYING, arguments)
    as_json = given.pop("json")
    run, rules = _opened(**given)
    results = played(run, **rules)
    if as_json:
        yield _json_evaluation(results, rules["deterministic"])
    else:
        yield from describe_evaluation(run, results)


def diagnose(arguments: list[str]) -> Iterator[str]:
    """`rlkit diagnose`."""
    given = read_command("diagnose DIR", "Say why a saved run did not learn.", {}, arguments)
    _check_is_run(given["directory"])
    findings = diagnose_saved(given["directory"])
    yield from map(str, findings) if findings else ["no findings"]


def record(arguments: list[str]) -> Iterator[str]:
    """`rlkit record`."""
    own = {
        "out": Setting("path", "a .mp4 or .gif, never replaced; by default DIR/video.mp4"),
        "episodes": Setting("int", "number of episodes", 1),
        "max_steps": Setting("int", "most steps of an episode to record", 10_000),
        "fps": Setting("float", "frames per second; by default the task's own speed"),
    }
    summary = "Record a video of a saved policy, and print the file's path."
    given = read_command("record DIR", summary, own | _PLAYING, arguments)
    path = given.pop("out", Path(given["directory"], "video.mp4"))
    run, rules = _opened(**given)
    yield str(run.record_video(path, **rules))


def export(arguments: list[str]) -> Iterator[str]:
    """`rlkit export`."""
    own = {
        "out": Setting("path", "a .onnx file; by default DIR/policy.onnx"),
        "opset": Setting("int", "version of ONNX's operators", OPSET),
    }
    summary = "Write a saved policy as ONNX, and print the file's path. It can take half a minute."
    given = read_command("export DIR", summary, own | _POLICY, arguments)
    out = given.pop("out", None)
    run, rules = _opened(**given)
    yield _written(functools.partial(run.export, **rules), out, given["directory"], "policy.onnx")


def plot(arguments: list[str]) -> Iterator[str]:
    """`rlkit plot`."""
    own = {
        "metric": Setting(
            "names", "columns of metrics.csv, with commas between; by default the return"
        ),
        "against": Setting("name", "a column to draw the final scores against"),
        "out": Setting("path", "a .png, .svg or .pdf; by default plot.png, in DIR if it is one"),
    }
    summary = "Draw runs and sweeps together, and print the file's path."
    given = read_command("plot DIR...", summary, own, arguments)
    directories = given.pop("directories")
    out = given.pop("out", None)
    folder = directories[0] if len(directories) == 1 else os.curdir
    yield _written(functools.partial(plot_saved, directories, **given), out, folder, "plot.png")


def envs(arguments: list[str]) -> Iterator[str]:
    """`rlkit envs`."""
    summary = "List the ids that ENV can be, each with its suite."
    text = read_command("envs [TEXT]", summary, {}, arguments).get("text", "")
    ids = {name: suite for suite, names in available().items() for name in names}
    ids |= dict.fromkeys(ids.keys() & BUILT_IN, "rlkit (compiled)")
    found = [name for name, suite in ids.items() if text.lower() in f"{name} {suite}".lower()]
    if not found:
        raise InputError(f"no environment matches {text!r}{suggest(text, ids)}")
    width = max(map(len, found))
    yield "\n".join(f"{name:<{width}}  {ids[name]}" for name in found)


def played(run: Run, signals: Sequence[str] = (), **rules: Any) -> dict[str, np.ndarray]:
    """Each episode's "return", its sum of each signal that has a limit, and the `signals`."""
    results = run.play(signals=signals, **rules)
    names = [f"episode_{name}" for name in run.algo.signal_limits]
    names += [f"{kind}_{name}" for name in signals for kind in ("episode", "final")]
    return {name: results[name] for name in ("return", *names)}


def describe_evaluation(run: Run, results: Mapping[str, np.ndarray]) -> Iterator[str]:
    """A line for each of those: the mean, its interval, and a limit that it breaks."""
    limits = {f"episode_{name}": float(x) for name, x in run.algo.signal_limits.items()}
    for name, values in results.items():
        line = f"evaluation {name.removeprefix('episode_')}: {describe_mean(values)}"
        if name in limits and is_broken(values.mean(), limits[name]):
            line += f", over its limit of {limits[name]:g}"
        yield line


def describe_mean(values: np.ndarray) -> str:
    """The mean of some episodes' results, with its 95% interval if they can have one."""
    if len(values) == 1:
        return f"{values[0]:.2f} (1 episode)"
    if not np.isfinite(values).all():
        return "not finite"
    low, high = mean_interval(values)
    interval = f"95% interval {low:.2f} to {high:.2f}"
    return f"{values.mean():.2f} (mean of {len(values)} episodes, {interval})"


def _json_evaluation(results: dict[str, np.ndarray], deterministic: bool) -> str:
    returns = results.pop("return")
    with np.errstate(invalid="ignore"):
        figures = {name: getattr(returns, name)() for name in ("mean", "std", "min", "max")}
    figures |= {name: values.mean() for name, values in results.items()}
    content = {
        **{name: _number(figure) for name, figure in figures.items()},
        "episodes": len(returns),
        "deterministic": deterministic,
        "returns": list(map(_number, returns)),
    }
    return json.dumps(content)


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None  # JSON has no NaN


def _check_is_run(directory: str) -> None:
    if is_sweep(directory):
        first = Path(directory, "members", "0-0")
        raise InputError(f"{directory} holds a sweep; name one of its runs, such as {first}")


def _opened(directory: str, stochastic: bool | None = None, **rules: Any) -> tuple[Run, Values]:
    """A saved run, and the other flags as its methods take them."""
    _check_is_run(directory)
    run = load(directory)
    rules["deterministic"] = run.algo.takes_mode(None if stochastic is None else not stochastic)
    find_local_code(rules)
    changes = rules.pop("env_options", {})
    if "env" in rules or changes:
        with blaming(changes):
            rules["env"] = from_description(run.settings["env"], rules.get("env"), changes)
    return run, rules


def _written(write: Callable[..., Any], out: str | None, folder: str, name: str) -> str:
    """Write to `--out`, or else under a default name, and return the path."""
    if out is None:
        return str(write_output(folder, name, write))
    path = Path(out).expanduser()
    write(path=path)
    return str(path)
