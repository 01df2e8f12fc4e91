"""Progress on standard error: a bar on a screen, and plain lines in a pipe."""

import contextlib
import importlib
import sys
import time
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from rlkit.errors import InputError, import_extra
from rlkit.report.curves import plot_histories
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
        self._total = total
        self._done = initial
        self._units = f" {unit}s"
        self._is_shown = mode and sys.stderr is not None
        self._has_curve = mode == "plot" and in_notebook()
        self._history: Callable[[], History] = dict
        self._bar: Any = None  # tqdm's, on a screen
        self._curve: Any = None  # IPython's handle of the picture
        self._began = time.monotonic()
        self._first_update: tuple[float, int] | None = None  # its time and its count
        self._drawn = initial
        self._due = self._curve_due = self._began

    def __enter__(self) -> Self:
        if self._is_shown and (in_notebook() or sys.stderr.isatty()):
            # The text bar in Jupyter too: a widget needs an extension, and is blank once saved.
            self._bar = tqdm(
                total=self._total,
                initial=self._done,
                desc=self._facts(),
                bar_format="{percentage:3.0f}%|{bar}| {desc}",
                ncols=100 if in_notebook() else None,
                dynamic_ncols=not in_notebook(),
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._drawn != self._done:
            self._draw()
        if self._bar is not None:
            self._bar.close()
        self._draw_curve()

    def update(self, done: int, history: Callable[[], History] = dict) -> None:
        """Say that the count is `done`. `history` is called only when something is redrawn."""
        if not self._is_shown:
            return
        now = time.monotonic()
        self._done = done
        self._history = history
        self._first_update = self._first_update or (now, done)
        if now >= self._due:
            self._draw()
            self._due = now + (LINE_SECONDS if self._bar is None else BAR_SECONDS)
        if now >= self._curve_due:
            self._draw_curve()
            # Drawing holds up the training, so it gets a tenth of the time at most.
            self._curve_due = now + max(CURVE_SECONDS, 10 * (time.monotonic() - now))

    def note(self, text: str) -> None:
        """Print a line, while there is no bar."""
        if self._is_shown:
            with contextlib.suppress(OSError):  # a closed pipe is no reason to lose a run
                print(text, file=sys.stderr, flush=True)

    def _draw(self) -> None:
        self._drawn = self._done
        if self._bar is None:
            percent = 100 * self._done // max(self._total, 1)
            self.note(f"{percent:3d}% {self._facts()}")
        else:
            self._bar.n = self._done
            self._bar.set_description_str(self._facts())

    def _facts(self) -> str:
        """The count, the recent return and costs, the speed and the times, as text."""
        facts = [f"{self._done:,}/{self._total:,}{self._units}"]
        history = self._history()
        for name in ("episode_return", *limited(history)):
            recent = recent_mean(history, name)
            if not np.isnan(recent):
                digits = 1 if abs(recent) >= 10 else 3
                facts.append(f"{name.removeprefix('episode_')} {recent:,.{digits}f}")
        now = time.monotonic()
        # The first update waits for the compiler, so the speed counts from its end.
        since, initial = self._first_update or (now, self._done)
        if now - since > _SHORTEST_TIMING:
            speed = tqdm.format_meter(
                self._done,
                self._total,
                now - since,
                initial=initial,
                unit=self._units,
                unit_scale=True,
                bar_format="{rate_noinv_fmt}, {remaining} left",
            )
            facts.append(speed)
        facts.append(f"{tqdm.format_interval(now - self._began)} elapsed")
        return ", ".join(facts)

    def _draw_curve(self) -> None:
        if not (self._has_curve and self._history()):
            return
        from rlkit.report import figures

        figure = figures.new_figure(1, show=False)
        plot_histories({"": self._history()}, ax=figure.axes)
        display = importlib.import_module("IPython.display")
        picture = display.Image(figures.as_png(figure))
        if self._curve is None:
            self._curve = display.display(picture, display_id=True)
        else:
            self._curve.update(picture)
