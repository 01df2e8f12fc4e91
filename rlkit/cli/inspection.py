"""The commands that only read: `evaluate`, `record`, `export`, `plot` and `envs`."""

import functools
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit.cli.building import building_env
from rlkit.cli.outputs import write_output
from rlkit.cli.parsing import Parser, env_options
from rlkit.cli.values import split
from rlkit.deploy import OPSET
from rlkit.envs import BUILT_IN, available, from_description
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import Setting
from rlkit.report import is_broken
from rlkit.training import Run, is_sweep, load, plot_saved

_PLAYING = {
    "seed": Setting("int", "seed of the episodes", 0),
    "stochastic": Setting(
        "bool", "sample the actions in place of their mode; by default only under a cost limit"
    ),
    "best": Setting("bool", "use the best policy of a run that had --evaluate-every", False),
}


def evaluate(arguments: list[str]) -> Iterator[str]:
    """`rlkit evaluate`."""
    own = {
        "episodes": Setting("int", "number of episodes", 20),
        "max_steps": Setting("int", "most steps of an episode; a longer one is an error", 100_000),
        "num_envs": Setting("int", "most instances of a host environment to open; by default 20"),
        "signals": Setting("names", "a key of the environment's info to report", ()),
        "json": Setting("bool", "print one JSON object", False),
    }
    given = _player("evaluate", "Play episodes with a saved policy.", own, arguments)
    run, env = _open(given)
    results = played(
        run, env, signals=given["signals"], num_envs=given["num_envs"], **_playing(given)
    )
    if not given["json"]:
        yield from describe_evaluation(run, results)
        return
    returns = results.pop("return")
    with np.errstate(invalid="ignore"):
        figures = {
            name: _number(getattr(returns, name)()) for name in ("mean", "std", "min", "max")
        }
    facts = {"episodes": len(returns), "deterministic": run.algo.takes_mode(_choice(given))}
    signals = {name: _number(x.mean()) for name, x in results.items()}
    yield json.dumps({**figures, **facts, **signals, "returns": list(map(_number, returns))})


def record(arguments: list[str]) -> Iterator[str]:
    """`rlkit record`."""
    own = {
        "out": Setting("path", "a .mp4 or .gif, never replaced; by default DIR/video.mp4"),
        "episodes": Setting("int", "number of episodes", 1),
        "max_steps": Setting("int", "most steps of an episode to record", 10_000),
        "fps": Setting("float", "frames per second; by default the task's own speed"),
    }
    given = _player(
        "record", "Record a video of a saved policy, and print the file's path.", own, arguments
    )
    run, env = _open(given)
    path = given["out"] or Path(given["directory"], "video.mp4")
    yield str(run.record_video(path, env, fps=given["fps"], **_playing(given)))


def export(arguments: list[str]) -> Iterator[str]:
    """`rlkit export`."""
    summary = "Write a saved policy as ONNX, and print the file's path. It can take half a minute."
    parser = Parser("export", "DIR", summary)
    parser.add_argument("directory", metavar="DIR", help="a run's folder")
    own = {
        "out": Setting("path", "a .onnx file; by default DIR/policy.onnx"),
        "best": _PLAYING["best"],
        "stochastic": _PLAYING["stochastic"],
        "opset": Setting("int", "version of ONNX's operators", OPSET),
    }
    parser.add_options("export", own)
    given = parser.read(arguments, defaults=True)
    run = _load_run(given["directory"])
    write = functools.partial(
        run.export, best=given["best"], deterministic=_choice(given), opset=given["opset"]
    )
    yield str(
        write(given["out"])
        if given["out"]
        else write_output(Path(given["directory"], "policy.onnx").expanduser(), write)
    )


def plot(arguments: list[str]) -> Iterator[str]:
    """`rlkit plot`."""
    parser = Parser("plot", "DIR...", "Draw runs and sweeps together, and print the file's path.")
    parser.add_argument("directories", nargs="+", metavar="DIR", help="a run's or a sweep's folder")
    own = {
        "metric": Setting("name", "columns of metrics.csv, with commas between", "episode_return"),
        "against": Setting("name", "a column to draw the final scores against"),
        "out": Setting("path", "a .png, .svg or .pdf; by default plot.png, in DIR if it is one"),
    }
    parser.add_options("plot", own)
    given = parser.read(arguments, defaults=True)
    directories = given["directories"]
    metrics = split(given["metric"])
    metric = metrics[0] if len(metrics) == 1 else metrics
    draw = functools.partial(plot_saved, directories, metric, against=given["against"])
    if given["out"]:
        path = Path(given["out"]).expanduser()
        draw(path=path)
    else:
        folder = directories[0] if len(directories) == 1 else os.curdir
        path = write_output(Path(folder, "plot.png").expanduser(), draw)
    yield str(path)


def envs(arguments: list[str]) -> Iterator[str]:
    """`rlkit envs`."""
    parser = Parser("envs", "[TEXT]", "List the ids that ENV can be, each with its suite.")
    parser.add_argument("text", nargs="?", default="", metavar="TEXT", help="only those with this")
    text = parser.read(arguments)["text"]
    ids = {name: suite for suite, names in available().items() for name in names}
    ids |= dict.fromkeys(ids.keys() & BUILT_IN, "rlkit (compiled)")
    found = {
        name: suite for name, suite in ids.items() if text.lower() in f"{name} {suite}".lower()
    }
    if not found:
        raise InputError(f"no environment matches {text!r}{suggest(text, ids)}")
    width = max(map(len, found))
    yield "\n".join(f"{name:<{width}}  {suite}" for name, suite in found.items())


def add_env_flags(parser: Parser) -> None:
    """The flags that change a saved environment."""
    parser.add_options(
        "environment",
        {"env": Setting("name", "the saved module:Name, to trust it, or another environment")},
    )
    parser.add_env_tables()


def played(
    run: Run, env: Any = None, signals: Sequence[str] = (), **rules: Any
) -> dict[str, np.ndarray]:
    """Each episode's "return", its sum of each signal that has a limit, and the `signals`."""
    results = run.play(env, signals=signals, **rules)
    names = [f"episode_{name}" for name in run.algo.signal_limits]
    names += [f"{kind}_{name}" for name in signals for kind in ("episode", "final")]
    return {name: results[name] for name in ("return", *names)}


def describe_evaluation(run: Run, results: Mapping[str, np.ndarray]) -> Iterator[str]:
    """A line for each of those: the mean, the spread, and a limit that it breaks."""
    limits = {f"episode_{name}": float(x) for name, x in run.algo.signal_limits.items()}
    for name, values in results.items():
        with np.errstate(invalid="ignore"):
            mean = values.mean()
            deviation = values.std()
        episodes = "1 episode" if len(values) == 1 else f"{len(values)} episodes"
        spread = f"mean of {episodes}, standard deviation {deviation:.2f}"
        line = f"evaluation {name.removeprefix('episode_')}: {mean:.2f} ({spread})"
        if name in limits and is_broken(mean, limits[name]):
            line += f", over its limit of {limits[name]:g}"
        yield line


def _player(command: str, text: str, own: Mapping[str, Setting], arguments: list[str]) -> Any:
    parser = Parser(command, "DIR", text)
    parser.add_argument("directory", metavar="DIR", help="a run's folder")
    parser.add_options(command, {**own, **_PLAYING})
    add_env_flags(parser)
    return parser.read(arguments, defaults=True)


def _playing(given: Mapping[str, Any]) -> dict[str, Any]:
    same = {name: given[name] for name in ("episodes", "max_steps", "seed", "best")}
    return {**same, "deterministic": _choice(given)}


def _choice(given: Mapping[str, Any]) -> bool | None:
    """Whether the flags ask for the deterministic policy; None if they do not say."""
    return None if given["stochastic"] is None else not given["stochastic"]


def _load_run(directory: str) -> Run:
    if is_sweep(directory):
        first = Path(directory, "members", "0-0")
        raise InputError(f"{directory} holds a sweep; name one of its runs, such as {first}")
    return load(directory)


def _open(given: dict[str, Any]) -> tuple[Run, Any]:
    run = _load_run(given["directory"])
    changes = env_options(given)
    if given["env"] is None and not changes:
        return run, None
    with building_env(given["env"], changes):
        return run, from_description(run.settings["env"], given["env"], changes)


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None  # JSON has no NaN
