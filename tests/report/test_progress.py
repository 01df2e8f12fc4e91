import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from rlkit.report import Progress, check_progress, progress

HISTORY = {"episode_return": np.array([999, 30, 10, np.nan]), "episodes": np.array([5, 5, 15, 0])}


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def test_a_pipe_gets_few_plain_lines_and_a_speed_without_compilation(clock, capsys):
    calls = []
    with Progress(102_000) as bar:
        for index in range(102):
            clock.now = 60 + index / 8
            bar.update(1000 * (index + 1), lambda: calls.append(1) or HISTORY)
    out, err = capsys.readouterr()
    assert out == "" and "\r" not in err
    assert len(err.splitlines()) == len(calls) == 4
    assert "100% 102,000/102,000 steps, return 15.0, 8.00k steps/s" in err.splitlines()[-1]


def test_a_resumed_run_counts_only_its_own_steps_for_speed(clock, capsys):
    with Progress(1000, initial=800) as bar:
        for clock.now, done in ((60, 850), (65, 900)):
            bar.update(done)
    assert capsys.readouterr().err.splitlines() == [
        " 85% 850/1,000 steps, 01:00 elapsed",
        " 90% 900/1,000 steps, 10.0 steps/s, 00:10 left, 01:05 elapsed",
    ]


def test_false_is_silent(capsys):
    with Progress(10, mode=False) as bar:
        bar.update(10, lambda: pytest.fail("the history was read"))
        bar.note("hello")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("mode", ["bar", None, 1])
def test_other_modes_are_refused(mode):
    with pytest.raises(ValueError, match="progress must be"):
        check_progress(mode)


def test_a_terminal_gets_a_bar(monkeypatch):
    termios = pytest.importorskip("termios")
    reader, writer = os.openpty()
    termios.tcsetwinsize(writer, (24, 100))
    with open(writer, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        with Progress(200) as bar:
            bar.update(100, lambda: HISTORY)
            bar.update(200, lambda: HISTORY)
        print("end", file=terminal, flush=True)
        shown = b""
        while b"end" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert "\r 50%|█" in shown.decode()
    assert "200/200 steps, return 15.0" in shown.decode()


def test_a_notebook_gets_a_bar_and_one_curve_that_is_updated(monkeypatch, clock, capsys):
    import IPython.display

    pictures, handles = [], []

    def display(picture, display_id):
        handles.append(SimpleNamespace(update=pictures.append))
        pictures.append(picture)
        return handles[-1]

    monkeypatch.setattr(progress, "in_notebook", lambda: True)
    monkeypatch.setattr(IPython.display, "display", display)
    history = {**HISTORY, "step": np.arange(1, 5)}
    with Progress(4, mode="plot") as bar:
        bar.update(2, lambda: {name: column[:2] for name, column in history.items()})
        bar.update(4, lambda: history)
    assert len(handles) == 1 and len(pictures) == 2
    assert pictures[0].data != pictures[1].data
    assert "\r100%|" in capsys.readouterr().err
