"""The result of training, and its way to and from a folder."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlkit import deploy, envs, report, storage
from rlkit.algorithms import ALGORITHMS, Algorithm, LearnerState
from rlkit.algorithms.registry import algorithm_named
from rlkit.deploy.onnx import OPSET
from rlkit.errors import InputError
from rlkit.report.series import broken_limits, describe_broken
from rlkit.runtime.interrupts import uninterrupted
from rlkit.storage import record as records
from rlkit.storage.algorithms import as_saved
from rlkit.storage.buffers import trimmed
from rlkit.storage.changes import with_changes
from rlkit.storage.checkpoints import Checkpoint, require_checkpoint, write_checkpoint
from rlkit.storage.rebuilding import build_algorithm, build_env
from rlkit.training.evaluation import Results, play
from rlkit.training.fit import check_algorithm, check_fit
from rlkit.training.identity import identity, read_run_record
from rlkit.training.meanings import check_meanings
from rlkit.training.options import Options, check_seed, signal_names
from rlkit.training.recording import record
from rlkit.training.spec import RunSpec

PathLike = str | os.PathLike[str]


@dataclasses.dataclass(eq=False, repr=False)
class Run:
    """A trained algorithm with its history.

    Attributes:
        algo: The algorithm.
        env: Its environment; None in a loaded run whose environment is the user's own code.
        state: The learner state after the last good update. A loaded run reads its replay buffer
            only when this is first asked for.
        history: Name -> a NumPy array with a row per update.
        settings: As `run.json` holds them, with the floats that the run began with.
        directory: Where the run is saved, or None.
        best_state: The weights and statistics of the best periodic evaluation, or None.
        stopped: None, or why it ended early: "callback", "stop_at", "interrupted", "diverged" or
            "failed".
        failure: For a diverged run, which quantity was not finite and when. For one that failed,
            the traceback.
        seconds: The wall time of its training, over all the times that it was resumed.
        changes: The floats that a callback has changed, by names such as "algo/entropy_coef".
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
    seconds: float = 0.0
    changes: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    # The state, or a function of whether its buffer is wanted. Taking a state out of a vmapped
    # batch copies it, reading a buffer takes long, and few callers need either.
    state_source: Any = dataclasses.field(init=False)
    logger: Any = dataclasses.field(init=False, default=None)  # set while a callback runs

    @property
    def state_without_buffer(self) -> LearnerState:
        """The learner state less its replay buffer, which is neither read nor copied for it."""
        return _get_state(self, buffer=False).replace(buffer=None)

    @property
    def broken_limits(self) -> dict[str, tuple[float, float]]:
        """The signals that the last episodes had over their limit by more than 5% of it.

        Each has its mean sum over those episodes, and its limit.
        """
        return broken_limits(self.history)

    def acting_state(self, best: bool = False) -> LearnerState:
        """The state that holds the final policy, or the `best` one."""
        if not best:
            return self.state_without_buffer
        if self.best_state is None:
            raise InputError("this run has no best policy: train it with evaluate_every")
        return self.best_state

    def diagnose(self) -> list[report.Finding]:
        """What the history says went wrong, each with `name`, `evidence` and `advice`."""
        return report.diagnose(self.history, self.settings)

    def log(self, **values: Any) -> None:
        """In a callback: add numbers to this update's row, wherever the history goes."""
        if self.logger is None:
            raise RuntimeError(
                "run.log adds to the update that was just made: call it in a callback"
            )
        self.logger(values)

    def evaluate(self, env: Any = None, **options: Any) -> np.ndarray:
        """The returns `[episodes]` of the final policy, or with `best=True` of the best one.

        The other options are those of `rlkit.evaluate`: `episodes` (20), `deterministic`, `seed`,
        `max_steps` and `num_envs`.
        """
        return self._play(env, **options)["return"]

    def play(
        self, env: Any = None, episodes: int = 20, signals: Sequence[str] = (), **options: Any
    ) -> dict[str, np.ndarray]:
        """Like `evaluate`, with its options, but name -> `[episodes]`.

        The names are "return", "length", and "episode_NAME" and "final_NAME" for each of the
        `signals` and of those that the algorithm requires.
        """
        signals = signal_names([*signal_names(signals), *self.algo.required_signals])
        return self._play(env, episodes=episodes, signals=signals, **options)

    def policy(
        self, best: bool = False, deterministic: bool | None = None, seed: int = 0
    ) -> deploy.Policy | deploy.GamePolicy | deploy.TablePolicy:
        """The final policy, or the `best` one, as a function of one raw observation.

        A game's takes a dict of observations by agent, and returns a dict of actions. A table's
        also takes a row by its column names, and answers in the table's words.
        """
        deterministic = self.algo.takes_mode(deterministic)
        policy = deploy.Policy(self.algo, self.acting_state(best), deterministic, check_seed(seed))
        logs = self.settings["env"].get("logs", {})
        if "columns" in logs:
            return deploy.TablePolicy(policy, logs["columns"]["observations"], logs["words"])
        agents = self.settings["env"].get("agents")
        return deploy.GamePolicy(policy, agents) if agents else policy

    def export(
        self,
        path: PathLike,
        best: bool = False,
        *,
        deterministic: bool | None = None,
        opset: int = OPSET,
    ) -> Path:
        """Write the policy that `policy` gives as ONNX; see `rlkit.deploy.export_onnx`."""
        deterministic = self.algo.takes_mode(deterministic)
        state = self.acting_state(best)
        logs = self.settings["env"].get("logs", {})
        metadata = {}
        if "columns" in logs:
            metadata = {role: logs["columns"][role] for role in ("observations", "actions")}
            metadata["words"] = logs["words"]
        return deploy.export_onnx(
            self.algo, state, path, deterministic=deterministic, opset=opset, metadata=metadata
        )

    def plot(self, metric: Any = "episode_return", *, ax: Any = None, path: Any = None) -> Any:
        """Draw a column of the history, or a list of them, and return the Matplotlib figure.

        The return alone has each cost beside it that has a limit. A run on logs that was never
        evaluated has its losses in the return's place.
        """
        is_unscored = "logs" in self.settings["env"] and "evaluation_return" not in self.history
        if is_unscored and metric == "episode_return":
            metric = [name for name in self.history if name.endswith("loss")]
        return report.plot_histories({self._title(): self.history}, metric, ax=ax, path=path)

    def record_video(
        self, path: PathLike, env: Any = None, *, best: bool = False, **options: Any
    ) -> Path:
        """Record the policy to a `.gif` or `.mp4`, and return its path. No file is replaced.

        The options are `episodes`, `deterministic`, `seed`, `fps` and `max_steps`.
        """
        return record(self.algo, self.acting_state(best), self._env(env), path, **options)

    def save(self, directory: PathLike) -> None:
        """Write this run to a new folder, for `rlkit.load`. It resumes from fresh episodes."""
        folder = storage.RunFolder(directory)
        with uninterrupted(), folder.lock():
            folder.check_unused()
            records.write_record(folder, self.settings)
            storage.MetricsLog(folder.path, self.history).close()
            save_checkpoint(folder, self)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "state_source": self.state, "logger": None}

    def __repr__(self) -> str:
        return f"Run({self._title()}, {', '.join(f'{k}={v}' for k, v in self._facts().items())})"

    def _repr_html_(self) -> str:
        return report.run_html(self._title(), self._facts(), self.history)

    def _title(self) -> str:
        task = self.settings["env"]
        unnamed = "logs" if "logs" in task else "a custom environment"
        return f"{type(self.algo).__name__} on {task['id'] or unnamed}"

    def _facts(self) -> dict[str, Any]:
        steps = self.history["step"]
        returns = self.history["episode_return"]
        recent = returns[np.isfinite(returns)][-5:]
        facts = {
            "steps": int(steps[-1]) if len(steps) else 0,
            "updates": len(steps),
            "seed": self.settings["training"]["seed"],
            "recent_return": round(float(recent.mean()), 2) if len(recent) else None,
            "stopped": self.failure if self.stopped == "diverged" else self.stopped,
            "over_limit": describe_broken(self.broken_limits) or None,
            "directory": self.directory and report.shown_path(self.directory),
        }
        return {name: value for name, value in facts.items() if value is not None}

    def _play(self, env: Any, best: bool = False, **options: Any) -> Results:
        return play(self.algo, self.acting_state(best), self._env(env), **options)

    def _env(self, env: Any) -> Any:
        if env is None and self.env is None:
            return build_env(self.settings["env"])  # raises, and says why
        env = self.env if env is None else _named_env(self.settings, env)
        check_meanings(self.settings.get("env", {}), env)
        return env


def _get_state(run: Run, buffer: bool = True) -> LearnerState:
    return run.state_source(buffer=buffer) if callable(run.state_source) else run.state_source


def _set_state(run: Run, state: Any) -> None:
    run.state_source = state


Run.state = property(_get_state, _set_state)  # type: ignore[assignment]


def _named_env(settings: Mapping[str, Any], env: Any) -> Any:
    """Naming the saved `module:Id` says that it is trusted, and keeps its options."""
    is_saved = isinstance(env, str) and env == settings["env"]["id"] and envs.names_module(env)
    return build_env(settings["env"], env) if is_saved else envs.make(env)


def save_checkpoint(
    folder: storage.RunFolder,
    run: Run,
    snapshot: Any = None,
    is_pending: bool = False,
    needs_buffer: bool = False,
) -> None:
    """Write one file that holds the run and its driver's snapshot."""
    options = Options.of_record(run.settings)
    record = run.settings
    if run.changes and run.env is not None:
        record = RunSpec(run.algo, run.env, options).describe()
    state = trimmed(run.state, options.save_buffer or needs_buffer)
    write_checkpoint(
        folder,
        {"state": state, "best": run.best_state, "driver": snapshot, "changes": run.changes},
        run.history,
        run.seconds,
        id=run.settings.get("id"),
        identity=identity(record),
        stopped=run.stopped,
        failure=run.failure,
        pending=is_pending,
    )


def saved_run(saved: Checkpoint, env: Any, settings: dict[str, Any], directory: Path | None) -> Run:
    """The run that a checkpoint holds. It takes the floats that its callback had changed."""
    learner = saved.state_without_buffer
    on_demand: Any = lambda buffer: saved.state if buffer else learner  # noqa: E731
    return Run(
        algo=with_changes(saved.algo, saved.changes, "algo"),
        env=with_changes(env, saved.changes, "env"),
        state=on_demand,
        history=saved.history,
        settings=settings,
        directory=directory,
        best_state=saved.best_state,
        stopped=saved.stopped,
        failure=saved.failure,
        seconds=saved.seconds,
        changes=saved.changes,
    )


def load(directory: PathLike, algo: Algorithm | str | None = None, env: Any = None) -> Run:
    """Open a saved run. It runs no code that a file names.

    Args:
        directory: The `out` of `train`.
        algo: Needed if the algorithm, a network or a function in it was the user's own.
        env: Likewise for the environment. Without it such a run still plots and acts.

    Raises:
        CheckpointError: If the folder is damaged, from a newer format, or for another model.
    """
    folder = storage.RunFolder(directory)
    settings = read_run_record(folder)
    if algo is None or (
        isinstance(algo, str) and algorithm_named(algo) is ALGORITHMS.get(settings["algorithm"])
    ):
        algo = build_algorithm(settings, folder.record_path)
    else:
        algo = as_saved(check_algorithm(algo), settings)
    if env is not None:
        env = _named_env(settings, env)
        check_fit(algo, env, acting=True)
    else:
        with contextlib.suppress(ImportError, InputError):  # `Run` gives the reason when needed
            env = build_env(settings["env"])
    run = saved_run(require_checkpoint(folder, settings, algo), env, settings, folder.path)
    if env is not None and records.describe_env(env) != settings["env"]:
        run.env = env  # another environment than the one whose floats were changed
    return run


def load_history(directory: PathLike) -> dict[str, np.ndarray]:
    """A saved run's history as of its last checkpoint, which needs none of the user's code."""
    folder = storage.RunFolder(directory)
    return require_checkpoint(folder, read_run_record(folder)).history


def diagnose_saved(directory: PathLike) -> list[report.Finding]:
    """`Run.diagnose` for a saved run, which needs none of the user's code."""
    return report.diagnose(load_history(directory), read_run_record(storage.RunFolder(directory)))
