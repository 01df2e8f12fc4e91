import numpy as np
import pytest
from scipy import stats

from rlkit import report
from rlkit.report import final_score, interquartile_mean, mean_interval

SCORES = np.array([412.0, 500.0, 133.5, 478.25, 491.0, 305.0, 22.0, 466.0])


def test_the_interquartile_mean_is_the_mean_of_the_middle_half():
    assert interquartile_mean(SCORES) == pytest.approx((305 + 412 + 466 + 478.25) / 4)
    assert interquartile_mean([[1, 2, 3, 1000], [5, 5, 7, -1000]]).tolist() == [2.5, 5]
    assert interquartile_mean([7.0]) == 7


@pytest.mark.parametrize("seeds", [3, 4, 10])
def test_the_interval_of_the_mean_covers_95_percent(seeds):
    low, high = mean_interval(np.random.default_rng(0).normal(7, 2, (20_000, seeds)))
    assert 0.94 < np.mean((low < 7) & (high > 7)) < 0.96
    assert np.isnan(mean_interval([5.0])).all()


@pytest.mark.parametrize("scores", [[], 3.0, [1.0, np.nan]])
def test_bad_scores_are_refused(scores):
    with pytest.raises(ValueError, match="scores must"):
        mean_interval(scores)


def test_the_final_score_weighs_episodes_and_reaches_back():
    returns, episodes = np.full(20, 100.0), np.ones(20)
    returns[-2:], episodes[-2:] = (10, 2), (1, 3)
    history = {"episode_return": returns, "episodes": episodes, "kl": returns.copy()}
    assert final_score(history) == 4
    assert final_score(history, "kl") == 6
    returns[-5:], episodes[-5:], returns[-6] = np.nan, 0, 7
    assert final_score(history) == 7
    assert np.isnan(final_score({"episode_return": np.zeros(0)}))


def test_the_interval_of_the_interquartile_mean_is_tukey_and_mclaughlins():
    winsorized = np.array([305, 305, 305, 412, 466, 478.25, 478.25, 478.25])
    error = np.sqrt(np.sum((winsorized - winsorized.mean()) ** 2) / (4 * 3))
    expected = stats.t(3, (305 + 412 + 466 + 478.25) / 4, error).interval(0.95)
    assert report.iqm_interval(SCORES) == pytest.approx(expected)
    assert np.isnan(report.iqm_interval([5.0])).all()


@pytest.mark.parametrize("seeds", [2, 3, 4, 5, 8, 20])
def test_the_interval_of_the_interquartile_mean_covers_with_few_seeds(seeds):
    draws = np.random.default_rng(0).normal(size=(1000, seeds))
    low, high = report.iqm_interval(draws)
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.98


def test_the_interval_across_tasks_covers_with_few_seeds():
    draws = np.random.default_rng(0).normal(size=(200, 3, 3))
    _, low, high = np.array([report.stratified_iqm(list(x), 199) for x in draws]).T
    assert np.mean((low < 0) & (high > 0)) > 0.9
