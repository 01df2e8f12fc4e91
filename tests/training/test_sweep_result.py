import csv
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from rlkit.training.sweeps.result import Sweep


def entry(score, updates=10, stopped=None):
    history = {
        "step": np.arange(1, updates + 1) * 2**31,
        "episode_return": np.linspace(score, 0, updates, dtype=np.float32)[::-1],
        "episodes": np.ones(updates, np.int32),
    }
    return SimpleNamespace(history=history, stopped=stopped)


def sweep_of(configs, rows):
    runs = [[entry(x) if isinstance(x, int) else x for x in row] for row in rows]
    return Sweep(configs, list(range(len(rows[0]))), runs)


def test_short_and_missing_runs_are_padded_and_marked():
    rows = [[1, entry(5, 4, "diverged")], [entry(0, 0, "diverged"), None]]
    sweep = sweep_of([{"a": 1}, {"a": 2}], rows)
    assert np.isfinite(sweep.history["episode_return"]).sum(-1).tolist() == [[10, 4], [0, 0]]
    assert sweep.history["step"][0, 0, -1] == 10 * 2**31
    assert sweep.diverged.tolist() == [[False, True], [True, False]]
    assert sweep.finished.tolist() == [[True, False], [False, False]]
    np.testing.assert_equal(sweep.scores(), [[1, 5], [np.nan, np.nan]])
    assert sweep.run(0, 1) is rows[0][1]
    assert "1 unfinished" in repr(sweep)
    with pytest.raises(ValueError, match="has no result"):
        sweep.run(1, 1)
    with pytest.raises(IndexError, match="seed_index"):
        sweep.run(0, 2)
    with pytest.raises(ValueError, match="did you mean 'episodes'"):
        sweep.scores("episods")


def test_the_table_matches_scipy():
    scores = [3, 50, 12, 7, 21, 9, 30, 1]
    (row,) = sweep_of([{"model.hidden": (8, 8)}], [scores]).table().to_dict("records")
    interval = stats.ttest_1samp(scores, 0).confidence_interval()
    assert row["model.hidden"] == (8, 8)
    assert (row["mean"], row["iqm"], row["seeds"]) == (133 / 8, 49 / 4, 8)
    assert (row["low"], row["high"]) == pytest.approx(tuple(interval))


def test_best_goes_by_all_seeds():
    rows = [[100, 0, 0], [40, 40, 40], [90, 90, entry(90, 5, "diverged")], [99, None, None]]
    sweep = sweep_of([{"a": i} for i in range(4)], rows)
    assert sweep.best() == {"a": 1}
    assert sweep.best(minimize=True) == {"a": 0}
    with pytest.raises(ValueError, match="none is best"):
        sweep_of([{}], [[None]]).best()


def test_labels_stay_text_and_tell_values_apart(tmp_path):
    values = ["=1+1", "<script>", lambda x: x, lambda x: -x, np.tanh, -0.5]
    sweep = sweep_of([{"@name": value} for value in values], [[1, 2]] * 6)
    with open(sweep.to_csv(tmp_path / "table.csv"), newline="") as file:
        column = [row[0] for row in csv.reader(file)]
    assert column == ["'@name", "'=1+1", "<script>", "<lambda>", "<lambda> #2", "tanh", "-0.5"]
    assert "<script>" in ElementTree.fromstring(sweep._repr_html_()).itertext()


def test_two_axes_give_curves_with_bands_and_a_heat_map(tmp_path):
    configs = [{"a": a, "$b^$": b, "same": 0} for a in (1, 2) for b in ("x", "$_$")]
    rows = [[1, 3], [4, 6], [7, entry(1, 3, "diverged")], [entry(0, 0, "diverged")] * 2]
    curves, heat, _ = sweep_of(configs, rows).plot(path=tmp_path / "a.png").axes
    labels = [text.get_text() for text in curves.get_legend().texts]
    assert labels[::2] == ["a=1, $b^$=x", "a=2, $b^$=x (1 diverged)"]
    assert [line.get_ydata()[-1] for line in curves.lines[:3]] == [2, 5, 7]
    assert curves.collections[1].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        5 + 12.706, abs=1e-3
    )
    assert heat.images[0].get_array().tolist() == [[2, 5], [4, None]]


def test_a_large_random_search_names_its_best(tmp_path):
    sweep = sweep_of([{"a": i, "b": -i} for i in range(13)], [[i] for i in range(13)])
    (curves,) = sweep.plot(path=tmp_path / "a.png").axes
    labels = [text.get_text() for text in curves.get_legend().texts]
    assert labels == [f"a={i}, b={-i}" for i in range(3, 13)] + ["3 more"]
