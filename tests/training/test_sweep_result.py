import csv
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from scipy import stats

from rlkit.training.sweeps.result import Member, Sweep


def entry(score, updates=10, ending="finished"):
    history = {
        "step": np.arange(1, updates + 1) * 2**31,
        "episode_return": np.linspace(score, 0, updates, dtype=np.float32)[::-1],
        "episodes": np.ones(updates, np.int32),
    }
    return Member(history, ending, SimpleNamespace(history=history))


def sweep_of(configs, rows):
    members = [[entry(x) if isinstance(x, int) else x or Member() for x in row] for row in rows]
    return Sweep(configs, list(range(len(rows[0]))), members)


def test_short_and_missing_runs_are_padded_and_marked():
    rows = [[1, entry(5, 4, "diverged")], [entry(0, 0, "diverged"), None]]
    sweep = sweep_of([{"a": 1}, {"a": 2}], rows)
    assert np.isfinite(sweep.history["episode_return"]).sum(-1).tolist() == [[10, 4], [0, 0]]
    assert sweep.history["step"][0, 0, -1] == 10 * 2**31
    assert sweep.diverged.tolist() == [[False, True], [True, False]]
    assert sweep.finished.tolist() == [[True, False], [False, False]]
    np.testing.assert_equal(sweep.scores(), [[1, 5], [np.nan, np.nan]])
    assert sweep.run(0, 1) is rows[0][1].run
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


def legend_of(owner):
    return [
        text.get_text()
        for text in (getattr(owner, "legends", None) or [owner.get_legend()])[0].texts
    ]


def labelled(panel):
    """Its curves, without the raw values behind that of a single run."""
    return [line for line in panel.lines if not line.get_label().startswith("_")]


def assert_legends_cover_no_panel(figure):
    figure.draw_without_rendering()
    legends = [*figure.legends, *(x.get_legend() for x in figure.axes if x.get_legend())]
    boxes = [(x.get_window_extent(), panel.bbox) for x in legends for panel in figure.axes]
    assert boxes and not any(a.fully_overlaps(b) for a, b in boxes)


def two_axes():
    configs = [{"a": a, "$b^$": b, "same": 0} for a in (1, 2) for b in ("x", "$_$")]
    return sweep_of(
        configs, [[1, 3], [4, 6], [7, entry(1, 3, "diverged")], [entry(0, 0, "diverged")] * 2]
    )


def test_two_axes_give_a_panel_for_each_value_of_the_second_and_a_heat_map(tmp_path):
    figure = two_axes().plot(path=tmp_path / "a.png")
    first, second, heat, _ = figure.axes
    assert [first.get_title("left"), second.get_title("left")] == ["$b^$=x", "$b^$=$_$"]
    assert legend_of(figure) == ["a=1", "a=2 (3 diverged)"]
    assert [line.get_ydata()[-1] for line in (*labelled(first), second.lines[0])] == [2, 7, 5]
    band = second.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(5 + 12.706, abs=1e-3)
    assert first.get_ylim() == second.get_ylim() and 7 < first.get_ylim()[1] < 8
    assert heat.images[0].get_array().tolist() == [[2, 5], [4, None]]
    assert_legends_cover_no_panel(figure)


def test_one_ax_gets_every_curve_and_keeps_the_labels_that_it_had():
    ax = Figure().add_subplot()
    ax.axhline(3, label="solved")
    sweep_of([{"c": "p"}], [[1]]).plot(ax=ax)
    assert two_axes().plot(ax=ax) is ax.figure
    assert legend_of(ax)[:4] == ["solved", "c=p", "a=1, $b^$=x", "a=1, $b^$=$_$"]
    assert len({to_rgb(x.get_color()) for x in labelled(ax)}) == 6
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("steps", "episode return")
    *curves, heat = Figure().subplots(1, 3)
    two_axes().plot(ax=[*curves, heat])
    assert [len(labelled(x)) for x in curves] == [2, 2] and len(heat.images) == 1
    with pytest.raises(ValueError, match="must hold 3 axes"):
        two_axes().plot(ax=curves)


def test_a_large_random_search_names_its_best_and_draws_each_setting(tmp_path):
    sweep = sweep_of(
        [{"a": 2.0**i, "b": "xy"[i % 2], "c": -i} for i in range(13)], [[i] for i in range(13)]
    )
    _, a, b, c = (figure := sweep.plot(path=tmp_path / "a.png")).axes
    assert legend_of(figure) == [f"#{i}" for i in range(12, 2, -1)] + ["3 more"]
    assert [x.get_xydata().tolist() for x in c.lines] == [[[-i, i]] for i in range(13)]
    assert (a.get_xscale(), c.get_xscale(), b.get_xlabel()) == ("log", "linear", "b")


def test_a_search_of_one_number_and_two_choices_is_not_taken_for_a_grid(tmp_path):
    sweep = sweep_of([{"a": i / 7, "b": "xy"[i % 2]} for i in range(4)], [[1]] * 4)
    assert [x.get_xlabel() for x in sweep.plot(path=tmp_path / "a").axes] == ["steps", "a", "b"]


def test_a_search_colours_the_first_ten_of_the_ranking_that_it_is_given(tmp_path):
    sweep = sweep_of([{"a": i} for i in range(13)], [[i] for i in range(13)])
    figure = sweep.plot_search(range(1, 13), path=tmp_path / "a.png")
    assert legend_of(figure) == [f"a={i}" for i in range(1, 11)] + ["3 more"]


def comparison(*last):
    configs = [{"algorithm": a, "env": e} for a in ("p", "q") for e in ("small", "large")]
    return sweep_of(configs, [[0, 4, 8], [100, 300, 900], [8, 9, 10], last or [100, 200, 500]])


def test_each_task_gets_a_panel_and_an_algorithm_one_colour(tmp_path):
    small, large = (figure := comparison().plot(path=tmp_path / "a.png")).axes
    assert (small.get_title("left"), large.get_title("left"), legend_of(figure)) == (
        "small",
        "large",
        ["p", "q"],
    )
    assert [x.get_color() for x in small.lines] == [x.get_color() for x in large.lines]
    assert small.get_ylim()[1] < 100 < large.get_ylim()[1]


def test_the_summary_across_tasks_is_of_normalised_scores():
    p, q = comparison().across_tasks().to_dict("records")
    assert p["iqm"] == pytest.approx((0 + 0.25 + 0.4 + 0.8) / 4)
    assert q["iqm"] == pytest.approx((0.125 + 0.5 + 0.8 + 0.9) / 4)
    wins = stats.mannwhitneyu([[0, 4, 8], [100, 300, 900]], [[8, 9, 10], [100, 200, 500]], axis=1)
    assert p["beats q"] == pytest.approx(wins.statistic.mean() / 9) == 1 - q["beats p"]
    drawn = np.random.default_rng(1).integers(3, size=(2, 50_000, 3))
    pooled = np.sort(
        np.hstack([np.array([0.8, 0.9, 1])[drawn[0]], np.array([0, 0.125, 0.5])[drawn[1]]])
    )
    ends = np.percentile(pooled[:, 1:-1].mean(1), [2.5, 97.5])
    widening = np.sqrt(6 / 4) * stats.t(4).ppf(0.975) / stats.norm.ppf(0.975)
    reach = (np.array([q["iqm_low"], q["iqm_high"]]) - q["iqm"]) / widening
    assert q["iqm"] + reach == pytest.approx(ends, abs=0.02)
    given = comparison().across_tasks(references={"small": (0, 20), "large": (0, 1000)})
    assert given["iqm"][0] == pytest.approx((0.1 + 0.2 + 0.3 + 0.4) / 4)
    assert comparison(None, None, None).across_tasks()["iqm"].isna().tolist() == [False, True]
    for references, cause in (({"smal": (0, 1)}, "did you mean"), ({"small": (1, 1)}, "different")):
        with pytest.raises(ValueError, match=cause):
            comparison().across_tasks(references=references)


def test_best_averages_over_axes_and_over_tasks_on_one_scale():
    sweep = sweep_of(
        [{"a": a, "env.mass": m} for a in (1, 2) for m in (1, 2)], [[9], [0], [5], [6]]
    )
    assert (sweep.best(), sweep.best(over=("env.mass",))) == ({"a": 1, "env.mass": 1}, {"a": 2})
    assert sweep.best(over="env.mass", minimize=True) == {"a": 1}
    assert comparison().best(over="env") == {"algorithm": "q"}
    with pytest.raises(ValueError, match=r"did you mean 'env\.mass'"):
        sweep.best(over="env.mas")


def test_the_frame_has_a_row_for_each_run_and_update():
    configs = [{"episodes": 7, "model.hidden": (8, 8)}, {"episodes": 9, "model.hidden": (4,)}]
    frame = sweep_of(configs, [[1, entry(5, 4, "diverged")], [None, 3]]).frame()
    assert list(frame) == [
        "episodes",
        "model.hidden",
        "seed",
        "step",
        "episode_return",
        "history.episodes",
    ]
    last = frame.groupby(["model.hidden", "seed"])["episode_return"].agg(["last", "size"])
    assert last.to_dict("split")["data"] == [[3, 10], [1, 10], [5, 4]]
    assert frame["step"].max() == 10 * 2**31


def test_the_order_of_a_configurations_keys_splits_no_group():
    configs = [{"a": 1, "b": 1, "m": 1}, {"b": 1, "a": 1, "m": 2}]
    configs += [{"a": 2, "b": 2, "m": m} for m in (1, 2)]
    assert sweep_of(configs, [[9], [9], [1], [1]]).best(over="m") == {"a": 1, "b": 1}


def test_the_summary_counts_the_runs_that_it_rests_on():
    summary = comparison(100, None, entry(0, 0, "diverged")).across_tasks()
    assert summary[["runs", "diverged"]].to_numpy().tolist() == [[6, 0], [4, 1]]


def test_the_text_of_a_large_sweep_over_tasks_is_short():
    configs = [{"gamma": x / 150, "env": env} for x in range(150) for env in ("a", "b")]
    text = repr(sweep_of(configs, [[index, index + 1] for index in range(300)]))
    assert len(text) < 5000 and text.count("beats") == 10
    assert f"beats gamma={149 / 150:.6g}" in text
