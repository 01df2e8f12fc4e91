"""Progress on standard error: a bar on a screen, and plain lines in a pipe."""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from rlkit.errors import InputError, import_extra
from rlkit.report.notebook import in_notebook
from rlkit.report.series import History, limited, recent_mean

BAR_SECONDS = 0.2
LINE_SECONDS = 5.0
CURVE_SECONDS = 2.0
_SHORTEST_TIMING = 0.1  # a sweep's runs end in batches, and so seem to take no time


class _Reading(NamedTuple):
    """How far the count was at one time of the monotonic clock."""

    time: float
    done: int


def check_progress(mode: Any) -> None:
    """Raise unless `mode` is True, False or "plot", and what it needs is installed."""
    if isinstance(mode, str) and mode == "plot":
        if in_notebook():
            import_extra("matplotlib", "plot")
    elif not isinstance(mode, bool | np.bool_):
        raise InputError(f'progress must be True, False or "plot", got {mode!r}')


class Progress:
    """A context manager that shows how far a run is, its recent return and its speed.

    Args:
        total: Where the count ends.
        initial: Where it starts, for a resumed run.
        mode: False for silence, or "plot" for a live learning curve in a notebook too.
        unit: What is counted, in the singular.
    """

    def __init__(
        self, total: int, *, initial: int = 0, mode: bool | str = True, unit: str = "step"
    ) -> None:
        check_progress(mode)
        self._total = total
        self._mode = mode
        self._unit = unit
        self._history: Callable[[], History] = dict
        self._note = ""
        self._bar: Any = None  # tqdm's, on a screen
        self._curve: Any = None  # IPython's handle of the picture
        self._curve_due = -np.inf
        self._start = _Reading(time.monotonic(), initial)
        self._first_update: _Reading | None = None
        self._latest = self._start
        self._drawn = _Reading(-np.inf, -1)

    def __enter__(self) -> Self:
        if self._mode and sys.stderr is not None and (in_notebook() or sys.stderr.isatty()):
            # The text bar in Jupyter too: a widget needs an extension, and is blank once saved.
            from tqdm import tqdm

            self._bar = tqdm(
                total=self._total,
                initial=self._latest.done,
                file=sys.stderr,
                desc=self._facts(),
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
                ncols=100 if in_notebook() else None,
                dynamic_ncols=not in_notebook(),
            )
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        failed_at_once = error_type is not None and self._first_update is None
        if self._mode and self._drawn.done != self._latest.done and not failed_at_once:
            self._draw()
        if self._bar is not None:
            self._bar.close()
            self._bar = None
        self._draw_curve()

    def update(
        self, done: int, history: Callable[[], History] | None = None, note: str = ""
    ) -> None:
        """Say that the count is `done`. `history` is called only when something is redrawn."""
        if not self._mode:
            return
        now = time.monotonic()
        self._latest = _Reading(now, done)
        self._note = note
        if history is not None:
            self._history = history
        if self._first_update is None:
            self._first_update = self._latest
        period = LINE_SECONDS if self._bar is None else BAR_SECONDS
        if now - self._drawn.time >= period:
            self._draw()
        if now >= self._curve_due:
            self._draw_curve()

    def note(self, text: str) -> None:
        """Print a line, above the bar if there is one."""
        if self._bar is not None:
            self._bar.write(text, file=sys.stderr)
        elif self._mode and sys.stderr is not None:
            with contextlib.suppress(OSError):  # a closed pipe is no reason to lose a run
                print(text, file=sys.stderr, flush=True)

    def _draw(self) -> None:
        self._drawn = self._latest
        if self._bar is None:
            percent = 100 * self._latest.done // max(self._total, 1)
            self.note(f"{percent:3d}% {self._facts()}")
        else:
            self._bar.n = self._latest.done
            self._bar.set_description_str(self._facts())

    def _facts(self) -> str:
        """The count, the note, the recent return and costs, the speed and the times, as text."""
        done = self._latest.done
        facts = [f"{done:,}/{self._total:,} {self._unit}s"]
        if self._note:
            facts.append(self._note)
        history = self._history()
        for name in ("episode_return", *limited(history)):
            recent = recent_mean(history, name)
            if not np.isnan(recent):
                digits = 1 if abs(recent) >= 10 else 3
                facts.append(f"{name.removeprefix('episode_')} {recent:,.{digits}f}")
        rate = self._rate()
        if rate is not None:
            number = f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
            facts.append(f"{number} {self._unit}s/s")
            if done < self._total:
                facts.append(f"{_clock((self._total - done) / rate)} left")
        facts.append(f"{_clock(self._latest.time - self._start.time)} elapsed")
        return ", ".join(facts)

    def _rate(self) -> float | None:
        """The count per second, or None if it is too early to tell."""
        latest = self._latest
        # The first update waits for the compiler, so the speed counts from its end.
        since = self._first_update or self._start
        if latest.done == since.done or latest.time - since.time < _SHORTEST_TIMING:
            if latest.done < self._total:
                return None
            since = self._start
        if latest.done <= since.done or latest.time <= since.time:
            return None
        return (latest.done - since.done) / (latest.time - since.time)

    def _draw_curve(self) -> None:
        if self._mode != "plot" or not in_notebook():
            return
        history = self._history()
        if not history:
            return
        from rlkit.report import figures, plots

        began = time.monotonic()
        figure = figures.new_figure(1, show=False)
        plots.plot_histories({"": history}, ax=figure.axes[0])
        display = importlib.import_module("IPython.display")
        picture = display.Image(figures.as_png(figure))
        if self._curve is None:
            self._curve = display.display(picture, display_id=True)
        else:
            self._curve.update(picture)
        # Drawing holds up the training, so it gets a tenth of the time at most.
        self._curve_due = began + max(CURVE_SECONDS, 10 * (time.monotonic() - began))


def _clock(seconds: float) -> str:
    """A duration such as "0:07" or "1:02:03"."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{rest:02d}" if hours else f"{minutes}:{rest:02d}"
