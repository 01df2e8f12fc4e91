"""The host's side of a run: between chunks of updates it logs, evaluates, saves and stops."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rlkit import report, storage
from rlkit.errors import NonFiniteError, TrainingError, WorkerError
from rlkit.training.devices import Placement
from rlkit.training.history import History
from rlkit.training.plan import Plan
from rlkit.training.run import Run, write_checkpoint
from rlkit.training.signals import StopRequest

CHUNK_SECONDS = 0.25
CHECKPOINT_SECONDS = 60.0


def next_chunk(updates: int, seconds: float) -> int:
    """How many updates will take about `CHUNK_SECONDS`, given that `updates` took `seconds`."""
    return int(np.clip(updates * CHUNK_SECONDS / max(seconds, 1e-6), 1, 8 * updates))


class Supervisor:
    """Drives `run` to its last update. `folder` is None where this process writes nothing."""

    def __init__(
        self,
        run: Run,
        driver: Any,
        plan: Plan,
        place: Placement,
        folder: storage.RunFolder | None,
        evaluate_env: Any,
        callback: Callable[[Run], Any] | None,
        stop: StopRequest,
    ) -> None:
        self.run, self.driver, self.plan, self.place, self.folder = run, driver, plan, place, folder
        self.evaluate_env, self.callback, self.stop = evaluate_env, callback, stop
        self.options, self.history = run.settings["training"], History(run.history)
        self.log: storage.MetricsLog | None = None
        self.in_step = True  # the driver's environments are where the history says
        self.saved: int | None = None
        self.saved_at = time.monotonic()

    def run_to_end(self, progress: bool | str, resumed: bool) -> None:
        """Train, and whatever happens, leave the last good state in the run and on disk."""
        run, size = self.run, self.plan.steps_per_update
        total = self.plan.updates_for(self.options["steps"])
        self.saved = self.history.length if resumed else None
        with contextlib.ExitStack() as stack:
            if self.folder:
                self.log = storage.MetricsLog(
                    self.folder.path, run.history, self.options["tensorboard"]
                )
                stack.callback(self.log.close)
            done = min(self.history.length, total) * size
            bar = stack.enter_context(report.Progress(total * size, initial=done, mode=progress))
            try:
                self._loop(total, bar)
            except KeyboardInterrupt:
                run.stopped = "interrupted"
            except Exception as error:
                if isinstance(error, WorkerError) and self.stop:  # the signal reached it too
                    run.stopped = "interrupted"
                else:
                    if isinstance(error, TrainingError | OSError):  # such as a full disk
                        vars(error)["run"] = run
                    if self.place.processes == 1 or isinstance(error, NonFiniteError):
                        with contextlib.suppress(OSError):  # the first error says more
                            self._save()
                    raise
            self._save()
        if run.stopped == "interrupted" and progress:
            bar.note(f"interrupted at step {self.history.step:,}")

    def _loop(self, total: int, bar: Any) -> None:
        run, history, chunk = self.run, self.history, 1
        while history.length < total and not run.stopped:
            start, began = history.length, time.monotonic()
            ends = [self._next(name, start) for name in ("evaluate_every", "checkpoint_every")]
            ends += [total, start + (1 if self.callback else chunk)]
            self.in_step = False
            state, rows = self.driver.advance(run.state, start, min(filter(None, ends)) - start)
            failure = history.extend(rows)
            run.state, run.history, self.in_step = state, history.columns, failure is None
            chunk = next_chunk(max(history.length - start, 1), time.monotonic() - began)

            if self.options["evaluate_every"]:
                self._evaluate(history.length == self._next("evaluate_every", start))
            if self.log:
                self.log.append(run.history, start)
            bar.update(history.length * self.plan.steps_per_update, lambda: run.history)
            if failure:
                run.stopped, run.failure = "diverged", str(failure)
                raise failure
            asked = self.callback(run) if self.callback else None
            asked = isinstance(asked, bool | np.bool_ | jax.Array) and bool(asked)
            overdue = time.monotonic() - self.saved_at > CHECKPOINT_SECONDS
            # Processes that run one program must take every decision alike.
            votes = np.array([chunk, asked, bool(self.stop), overdue], np.int32)
            chunk, asked, signalled, overdue = np.max(
                self.place.from_all_processes(votes), 0
            ).tolist()
            if history.length < total:
                run.stopped = "interrupted" if signalled else "callback" if asked else None
            due = self._next("checkpoint_every", start)
            if history.length == due or (overdue and due is None):
                self._save()

    def _next(self, period: str, update: int) -> int | None:
        """The first update after `update` that reaches a multiple of a period in steps."""
        if (steps := self.options[period]) is None:
            return None
        return self.plan.updates_for((update * self.plan.steps_per_update // steps + 1) * steps)

    def _evaluate(self, due: bool) -> None:
        run, score = self.run, np.nan
        if due:
            episodes, seed = self.options["evaluate_episodes"], self.options["seed"]
            returns = run.evaluate(self.evaluate_env, episodes=episodes, seed=seed)
            score = float(np.float32(returns.mean()))  # as the history rounds earlier scores
            earlier = run.history.get("evaluation_return", np.zeros(0))
            if score >= np.nanmax(earlier, initial=-np.inf):
                run.best_state = run.state.for_acting()
        if self.history.length:
            self.history.set_last("evaluation_return", score)
            run.history = self.history.columns

    def _save(self) -> None:
        self.saved_at = time.monotonic()
        news = self.saved != self.history.length or self.run.stopped == "diverged"
        if self.run.directory is None or not news:
            return
        try:
            snapshot = self.driver.snapshot() if self.in_step else {}
        except WorkerError:
            snapshot = {}
        if self.folder:
            write_checkpoint(self.folder, self.run, snapshot)
        self.saved = self.history.length
