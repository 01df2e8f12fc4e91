"""The commands that only read: `evaluate`, `record`, `plot` and `envs`."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from rlkit import report, storage
from rlkit.cli.building import is_sweep, read_sweep, saved_env
from rlkit.cli.parsing import Option, Parser
from rlkit.cli.values import split
from rlkit.envs import available
from rlkit.errors import CheckpointError, suggest
from rlkit.training import Run, Sweep, load
from rlkit.training.run import read_history

_PLAYING = {
    "seed": Option("int", "decides the episodes", 0),
    "stochastic": Option("bool", "sample the actions; else take each distribution's mode", False),
    "best": Option("bool", "use the best policy of a run that had --evaluate-every", False),
}


def evaluate(arguments: list[str]) -> Iterator[str]:
    """`rlkit evaluate`."""
    own = {
        "episodes": Option("int", "how many", 20),
        "max_steps": Option("int", "a longer episode is an error", 100_000),
        "json": Option("bool", "print one JSON object", False),
    }
    given = _player("evaluate", "Play episodes with a saved policy.", own, arguments)
    run, env = _open(given)
    returns = run.evaluate(env, **_playing(given))
    if not given["json"]:
        yield f"evaluation return: {describe_returns(returns)}"
        return
    with np.errstate(invalid="ignore"):
        figures = {
            name: _number(getattr(returns, name)()) for name in ("mean", "std", "min", "max")
        }
    facts = {"episodes": len(returns), "deterministic": not given["stochastic"]}
    yield json.dumps({**figures, **facts, "returns": list(map(_number, returns))})


def record(arguments: list[str]) -> Iterator[str]:
    """`rlkit record`."""
    own = {
        "out": Option("path", "a .mp4 or .gif, never replaced; by default DIR/video.mp4"),
        "episodes": Option("int", "how many", 1),
        "max_steps": Option("int", "a longer episode is cut", 10_000),
        "fps": Option("float", "frames per second", 30),
    }
    given = _player("record", "Film a saved policy, and print the file's path.", own, arguments)
    run, env = _open(given)
    path = given["out"] or Path(given["directory"], "video.mp4")
    yield str(run.record_video(path, env, fps=given["fps"], **_playing(given)))


def plot(arguments: list[str]) -> Iterator[str]:
    """`rlkit plot`."""
    parser = Parser(
        "plot", "DIR...", "Draw runs together, or one sweep, and print the file's path."
    )
    parser.add_argument("directories", nargs="+", metavar="DIR", help="a run's or a sweep's folder")
    own = {
        "metric": Option("name", "columns of metrics.csv, with commas between", "episode_return"),
        "out": Option("path", "a .png, .svg or .pdf; by default plot.png, in DIR if it is one"),
    }
    parser.add_options("plot", own)
    given = parser.read(arguments, defaults=True)
    directories, metrics = given["directories"], split(given["metric"])
    alone = len(directories) == 1
    path = Path(given["out"] or Path(directories[0] if alone else "", "plot.png")).expanduser()
    if not any(map(is_sweep, directories)):
        report.plot_histories({name: _history(name) for name in directories}, metrics, path=path)
    elif alone and len(metrics) == 1:
        _saved_sweep(directories[0]).plot(metrics[0], path=path)
    else:
        raise ValueError("a sweep is drawn alone and with one metric; its runs are in members/")
    yield str(path)


def envs(arguments: list[str]) -> Iterator[str]:
    """`rlkit envs`."""
    parser = Parser("envs", "[TEXT]", "List the ids that ENV can be, each with its suite.")
    parser.add_argument("text", nargs="?", default="", metavar="TEXT", help="only those with this")
    text = parser.read(arguments)["text"]
    kinds = {"rlkit": "rlkit (compiled)"}
    ids = {name: kinds.get(suite, suite) for suite, names in available().items() for name in names}
    found = {
        name: suite for name, suite in ids.items() if text.lower() in f"{name} {suite}".lower()
    }
    if not found:
        raise ValueError(f"no environment matches {text!r}{suggest(text, ids)}")
    width = max(map(len, found))
    yield "\n".join(f"{name:<{width}}  {suite}" for name, suite in found.items())


def add_env_flags(parser: Parser) -> None:
    """The flags that `saved_env` reads."""
    parser.add_options("environment", {"env": Option("name", "an id in place of the saved one")})
    parser.add_table("env_option", "an argument of the environment")


def describe_returns(returns: np.ndarray) -> str:
    """The mean of some episodes' returns, and their spread."""
    with np.errstate(invalid="ignore"):
        mean, deviation = returns.mean(), returns.std()
    episodes = f"{len(returns)} episode{'s' * (len(returns) != 1)}"
    return f"{mean:.2f} (mean of {episodes}, standard deviation {deviation:.2f})"


def _player(command: str, text: str, own: Mapping[str, Option], arguments: list[str]) -> Any:
    parser = Parser(command, "DIR", text)
    parser.add_argument("directory", metavar="DIR", help="a run's folder")
    parser.add_options(command, {**own, **_PLAYING})
    add_env_flags(parser)
    return parser.read(arguments, defaults=True)


def _playing(given: Mapping[str, Any]) -> dict[str, Any]:
    same = {name: given[name] for name in ("episodes", "max_steps", "seed", "best")}
    return {**same, "deterministic": not given["stochastic"]}


def _open(given: Mapping[str, Any]) -> tuple[Run, Any]:
    if is_sweep(directory := given["directory"]):
        member = Path(directory, "members", "0-0")
        raise ValueError(f"{directory} holds a sweep; name one of its runs, such as {member}")
    run = load(directory)
    unchanged = given["env"] is None and not given["env_option"]
    return run, None if unchanged else saved_env(run.settings["env"], given)


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None  # JSON has no NaN


def _outcome(folder: storage.RunFolder, updates: int = 0) -> Any:
    """A saved run's history and ending, which need none of the user's code; None if unsaved."""
    if (content := folder.load()) is None:
        return None
    history, stopped = read_history(folder, *content), content[1].get("stopped")
    killed = stopped is None and len(history["step"]) < updates
    return SimpleNamespace(history=history, stopped="interrupted" if killed else stopped)


def _history(directory: str) -> dict[str, np.ndarray]:
    folder = storage.RunFolder(directory)
    folder.read_record()
    if (outcome := _outcome(folder)) is None:
        raise CheckpointError(f"{folder.path} has no checkpoint yet")
    return outcome.history


def _saved_sweep(directory: str) -> Sweep:
    saved = read_sweep(directory)
    configs, seeds = saved["configs"], saved["seeds"]
    updates = [
        -(-saved["steps"] // (run["num_envs"] * run["rollout_length"])) for run in saved["runs"]
    ]
    runs = [
        [
            _outcome(storage.RunFolder(Path(directory, "members", f"{i}-{j}")), updates[i])
            for j in range(len(seeds))
        ]
        for i in range(len(configs))
    ]
    return Sweep(configs, seeds, runs)
