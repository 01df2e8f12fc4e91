"""The result of training, and its way to and from a folder."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlkit import envs, report, storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.errors import CheckpointError
from rlkit.training import records
from rlkit.training.evaluation import evaluate
from rlkit.training.memory import state_shapes
from rlkit.training.plan import check_algorithm, check_fit

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(eq=False, repr=False)
class Run:
    """A trained algorithm with its history.

    Attributes:
        algo: The algorithm.
        env: Its environment; None in a loaded run whose environment is the user's own code.
        state: The learner state after the last good update.
        history: Name -> a NumPy array with a row per update.
        settings: As `run.json` holds them.
        directory: Where the run is saved, or None.
        best_state: The weights and statistics of the best periodic evaluation, or None.
        stopped: None, or why the run ended early: "callback", "interrupted" or "diverged".
        failure: For a diverged run, which quantity was not finite and when.
    """

    algo: Algorithm
    env: Any
    state: LearnerState
    history: dict[str, np.ndarray]
    settings: dict[str, Any]
    directory: Path | None = None
    best_state: LearnerState | None = None
    stopped: str | None = None
    failure: str | None = None

    def evaluate(
        self,
        env: Any = None,
        *,
        episodes: int = 20,
        deterministic: bool = True,
        seed: int = 0,
        best: bool = False,
        max_steps: int = 100_000,
    ) -> np.ndarray:
        """The returns `[episodes]` of the final policy, or the `best` one; see `rlkit.evaluate`."""
        options = {"episodes": episodes, "seed": seed, "max_steps": max_steps}
        return evaluate(
            self.algo, self._state(best), self._env(env), deterministic=deterministic, **options
        )

    def plot(self, metric: Any = "episode_return", *, ax: Any = None, path: Any = None) -> Any:
        """Draw a column of the history, or a list of them, and return the Matplotlib figure."""
        return report.plot_histories({self._title(): self.history}, metric, ax=ax, path=path)

    def record_video(
        self, path: PathLike, env: Any = None, *, best: bool = False, **options: Any
    ) -> Path:
        """Film the policy to a `.gif` or `.mp4`, and return its path. No file is replaced.

        The options are `episodes`, `deterministic`, `seed`, `fps` and `max_steps`.
        """
        from rlkit.training.recording import record

        return record(self.algo, self._state(best), self._env(env), path, **options)

    def save(self, directory: PathLike) -> None:
        """Write this run to a new folder, for `rlkit.load`. It resumes from fresh episodes."""
        folder = storage.RunFolder(directory)
        with folder.lock():
            folder.check_unused()
            write_run(folder, self, {})

    def __repr__(self) -> str:
        return f"Run({self._title()}, {', '.join(f'{k}={v}' for k, v in self._facts().items())})"

    def _repr_html_(self) -> str:
        return report.run_html(self._title(), self._facts(), self.history)

    def _title(self) -> str:
        return (
            f"{type(self.algo).__name__} on {self.settings['env']['id'] or 'a custom environment'}"
        )

    def _facts(self) -> dict[str, Any]:
        steps, returns = self.history["step"], self.history["episode_return"]
        recent = returns[np.isfinite(returns)][-5:]
        facts = {
            "steps": int(steps[-1]) if len(steps) else 0,
            "updates": len(steps),
            "seed": self.settings["training"]["seed"],
            "recent_return": round(float(recent.mean()), 2) if len(recent) else None,
            "stopped": self.failure or self.stopped,
            "directory": self.directory,
        }
        return {name: value for name, value in facts.items() if value is not None}

    def _env(self, env: Any) -> Any:
        if env is None and self.env is None:
            return _saved_env(self.settings)  # raises, and says why
        return self.env if env is None else env

    def _state(self, best: bool) -> LearnerState:
        if not best:
            return self.state
        if self.best_state is None:
            raise ValueError("this run has no best policy: train it with evaluate_every")
        return self.best_state


def _saved_env(record: Mapping[str, Any]) -> Any:
    try:
        return envs.from_description(record["env"])
    except (ImportError, ValueError):
        raise
    except Exception as error:  # a suite's constructor, given whatever options the file holds
        raise CheckpointError(
            f"cannot build the saved environment {record['env']} ({error!r}); pass env="
        ) from error


def write_run(folder: storage.RunFolder, run: Run, driver: Mapping[str, np.ndarray]) -> None:
    """Write all the files of a run that was trained without a folder."""
    write_settings(folder, run.settings)
    storage.MetricsLog(folder.path, run.history).close()
    write_checkpoint(folder, run, driver)


def write_settings(folder: storage.RunFolder, record: Mapping[str, Any]) -> None:
    """Write `run.json` and `settings.toml`."""
    folder.write_record({**record, "versions": records.versions()})
    storage.write_text(folder.path / "settings.toml", records.settings_toml(record))


def write_checkpoint(folder: storage.RunFolder, run: Run, driver: Mapping[str, np.ndarray]) -> None:
    """Write one file that holds the run and its driver's snapshot."""
    arrays = storage.flatten(run.state, "state") | storage.flatten(run.best_state, "best")
    arrays |= {f"history/{i}": column for i, column in enumerate(run.history.values())}
    header = {"history": list(run.history), "stopped": run.stopped, "failure": run.failure}
    folder.save(len(run.history["step"]), {**arrays, **driver}, header)


def read_history(
    folder: storage.RunFolder, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """The history in a checkpoint's content."""
    try:
        history = {name: arrays[f"history/{i}"] for i, name in enumerate(header["history"])}
        rows = (len(history["step"]),)
        if any(x.shape != rows for x in (*history.values(), history["episode_return"])):
            raise TypeError("its columns differ in length")
        if history["step"].dtype != np.int64 or not all(isinstance(n, str) for n in history):
            raise TypeError("it needs text for names and int64 for steps")
    except (KeyError, TypeError) as error:
        raise CheckpointError(f"the history in {folder.path} is damaged: {error!r}") from error
    return history


def read_checkpoint(
    folder: storage.RunFolder, algo: Algorithm, env: Any, record: dict[str, Any]
) -> tuple[Run, dict[str, np.ndarray]] | None:
    """The run in the newest whole checkpoint with all that file's arrays, or None without one."""
    if (content := folder.load()) is None:
        return None
    arrays, header = content
    shapes = state_shapes(algo)
    state = jax.device_put(storage.restore(shapes, arrays, "state"))
    best = None
    if storage.subtree(arrays, "best"):
        best = jax.device_put(storage.restore(shapes.for_acting(), arrays, "best"))
    history = read_history(folder, arrays, header)
    outcome = header.get("stopped"), header.get("failure")
    return Run(algo, env, state, history, record, folder.path, best, *outcome), arrays


def load(directory: PathLike, algo: Algorithm | None = None, env: Any = None) -> Run:
    """Open a saved run. It runs no code that a file names.

    Args:
        directory: The `out` of `train`.
        algo: Needed if the algorithm, a network or a function in it was the user's own.
        env: Likewise for the environment. Without it such a run still plots and acts.

    Raises:
        CheckpointError: If the folder is damaged, from a newer format, or for another model.
    """
    folder = storage.RunFolder(directory)
    record = records.read_record(folder)
    if algo is None:
        algo = records.build_algorithm(record, folder.record_path)
    check_algorithm(algo)
    if env is not None:
        env = envs.make(env)
        check_fit(algo, env)
    else:
        with contextlib.suppress(ImportError, ValueError):  # `Run` gives the reason when needed
            env = _saved_env(record)
    if (found := read_checkpoint(folder, algo, env, record)) is None:
        raise CheckpointError(f"{folder.path} has no checkpoint yet")
    return found[0]
