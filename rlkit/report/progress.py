"""Progress on standard error: a bar on a screen, and plain lines in a pipe."""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from rlkit.errors import InputError, import_extra
from rlkit.report.notebook import in_notebook
from rlkit.report.series import History, limited, recent_mean

BAR_SECONDS = 0.2
LINE_SECONDS = 5.0
CURVE_SECONDS = 2.0
_SHORTEST_TIMING = 0.1  # a sweep's runs end in batches, and so seem to take no time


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
        self._total, self._mode, self._unit = total, mode, unit
        self._history: Callable[[], History] | None = None
        self._note = ""
        self._bar: Any = None
        self._curve: Any = None
        self._drawn: int | None = None
        self._drawn_at = self._curve_due = -np.inf
        self._start = self._latest = (time.monotonic(), initial)
        self._first: tuple[float, int] | None = None

    def __enter__(self) -> Self:
        if self._mode and sys.stderr is not None and (in_notebook() or sys.stderr.isatty()):
            # The text bar in Jupyter too: a widget needs an extension, and is blank once saved.
            from tqdm import tqdm

            self._bar = tqdm(
                total=self._total,
                initial=self._latest[1],
                file=sys.stderr,
                desc=self._facts(),
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
                ncols=100 if in_notebook() else None,
                dynamic_ncols=not in_notebook(),
            )
        return self

    def __exit__(self, *error: object) -> None:
        if self._mode and self._drawn != self._latest[1] and (self._first or error[0] is None):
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
        self._latest, self._history = (now, done), history or self._history
        self._first, self._note = self._first or self._latest, note
        if now - self._drawn_at >= (LINE_SECONDS if self._bar is None else BAR_SECONDS):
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
        self._drawn_at, self._drawn = self._latest
        if self._bar is None:
            self.note(f"{100 * self._drawn // max(self._total, 1):3d}% {self._facts()}")
        else:
            self._bar.n = self._drawn
            self._bar.set_description_str(self._facts())

    def _facts(self) -> str:
        now, done = self._latest
        facts = [f"{done:,}/{self._total:,} {self._unit}s", *[self._note] * bool(self._note)]
        history = self._history() if self._history else {}
        for name in ("episode_return", *limited(history)):
            if not np.isnan(recent := recent_mean(history, name)):
                digits = 1 if abs(recent) >= 10 else 3
                facts.append(f"{name.removeprefix('episode_')} {recent:,.{digits}f}")
        # The first update waits for the compiler, so the speed counts from its end.
        since, before = self._first or self._start
        if before == done or now - since < _SHORTEST_TIMING:
            since, before = self._start if done >= self._total else self._latest
        if done > before and now > since:
            rate = (done - before) / (now - since)
            facts.append(f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}")
            facts[-1] += f" {self._unit}s/s"
            if done < self._total:
                facts.append(f"{_clock((self._total - done) / rate)} left")
        facts.append(f"{_clock(now - self._start[0])} elapsed")
        return ", ".join(facts)

    def _draw_curve(self) -> None:
        if self._mode != "plot" or self._history is None or not in_notebook():
            return
        from rlkit.report import figures, plots

        began, figure = time.monotonic(), figures.new_figure(1, show=False)
        plots.plot_histories({"": self._history()}, ax=figure.axes[0])
        display = importlib.import_module("IPython.display")
        picture = display.Image(figures.as_png(figure))
        if self._curve is None:
            self._curve = display.display(picture, display_id=True)
        else:
            self._curve.update(picture)
        # Drawing holds up the training, so it gets a tenth of the time at most.
        self._curve_due = began + max(CURVE_SECONDS, 10 * (time.monotonic() - began))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{rest:02d}" if hours else f"{minutes}:{rest:02d}"
