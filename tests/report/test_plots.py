import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from rlkit.errors import MissingExtraError
from rlkit.report import plot_histories, run_html


def line(updates):
    step = np.arange(1, updates + 1) * 10
    return {
        "step": step,
        "episode_return": 2.0 * step,
        "episodes": np.ones(updates),
        "kl": 1 / step,
    }


def test_smoothing_keeps_a_straight_line_and_evaluations_are_marked():
    history = {**line(200), "evaluation_return": np.full(200, np.nan)}
    history["evaluation_return"][[9, 99]] = 1, 2
    ax = (figure := Figure()).add_subplot()
    assert plot_histories({"a": history}, ax=ax) is figure
    curve, _, marks = ax.lines
    np.testing.assert_allclose(curve.get_ydata(), 2 * curve.get_xdata())
    assert len(curve.get_xdata()) == 50
    assert marks.get_xydata().tolist() == [[100, 1], [1000, 2]]


def test_smoothing_removes_noise():
    history = {**line(400), "episode_return": np.tile([0.0, 10.0], 200)}
    curve, raw = plot_histories({"a": history}, ax=Figure().add_subplot()).axes[0].lines
    assert np.abs(curve.get_ydata() - 5).max() < 0.25
    assert set(raw.get_ydata()) == {0, 10}


def test_panels_long_and_empty_histories_and_labels_that_look_like_mathematics(tmp_path):
    histories = {r"$\nosuch$": line(1_000_000), "_empty": line(0)}
    histories["_empty"]["$^$"] = np.zeros(0)
    figure = plot_histories(histories, ["episode_return", "kl", "$^$"], path=tmp_path / "a" / "b")
    assert (tmp_path / "a" / "b").read_bytes().startswith(b"\x89PNG")
    assert [ax.get_ylabel() for ax in figure.axes] == ["episode return", "kl", "$^$"]
    assert [text.get_text() for text in figure.legends[0].texts] == list(histories)
    assert [len(x.get_xdata()) for x in figure.axes[0].lines[:2]] == [50, 1000]


def test_an_unknown_metric_suggests_the_near_one():
    with pytest.raises(ValueError, match="did you mean 'episode_return'"):
        plot_histories({"a": line(3)}, "episode_retrun")


def test_html_is_escaped_and_needs_no_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    page = ElementTree.fromstring(run_html("<b>", {"<i>": "a&<script>"}, line(5)))
    assert {"<b>", "<i>", "a&<script>"} <= set(page.itertext())
    assert len(page.find(".//polyline").get("points").split()) == 5
    with pytest.raises(MissingExtraError, match=r"\[plot\]"):
        plot_histories({"a": line(3)})


NOTEBOOK = """
import sys
import numpy as np
from rlkit.report import plot_histories
assert not {"jax", "matplotlib", "pandas", "scipy"} & set(sys.modules)

from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.kernel, shell.enable_gui, pictures = object(), lambda gui=None: None, []
shell.display_pub.publish = lambda data, *_, **__: pictures.append("image/png" in data)
shell.displayhook.write_format_data = shell.display_pub.publish
shell.run_line_magic("matplotlib", "inline")
history = {"step": np.arange(3), "episode_return": np.arange(3.0)}
shell.user_ns["plot"] = lambda: plot_histories({"": history})
for cell in ("plot()", "plot(); 1", "x = plot()"):
    pictures.clear()
    shell.run_cell(cell).raise_error()
    assert sum(pictures) == 1, (cell, pictures)
"""


@pytest.mark.slow
def test_importing_is_light_and_a_notebook_shows_a_figure_once(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    done = subprocess.run([sys.executable, "-c", NOTEBOOK], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
