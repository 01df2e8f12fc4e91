"""Sweeps over algorithms and tasks, and figures of several folders."""

import pytest

import rlkit
from rlkit.errors import InputError
from rlkit.training import plot_saved
from rlkit.training.job import Job
from tests.training.miniature import (
    ENV,
    SHAPE,
    UPDATE,
    algorithm,
    assert_same_run,
    cartpole,
    sweep,
    train,
)
from tests.training.test_sweep_result import labelled, legend_of


def test_each_pair_is_the_run_that_train_makes_and_resumes_from_the_folder(tmp_path):
    hosted, own = cartpole("gymnasium:"), algorithm().replace(lam=0.5)
    grid = {"algorithm": [algorithm(), own], "env": [ENV, hosted], "gamma": [0.9]}
    sweep(grid, env=None, updates=2, out=tmp_path)
    longer = rlkit.resume(tmp_path, steps=3 * UPDATE, progress=False)
    assert_same_run(longer.run(3), train(algo=own.replace(gamma=0.9), env=hosted))
    assert_same_run(longer.run(0), train(algo=algorithm().replace(gamma=0.9)))
    loaded = rlkit.load_sweep(tmp_path)
    assert loaded.across_tasks()["algorithm"].tolist() == ["A3C", "A3C #2"]
    assert loaded.frame()["env"].unique().tolist() == ["CartPole", "gymnasium:CartPole-v1"]
    assert sweep(grid, env=None, out=tmp_path, resume=True).finished.all()
    with pytest.raises(InputError, match="its steps is 192"):
        sweep(grid, env=None, updates=2, out=tmp_path, resume=True)


def test_a_name_takes_each_tasks_preset_and_a_model_is_rebuilt_for_its_spaces(monkeypatch):
    algos = []

    def collect(job):
        """Each kind of run is checked before any compiles."""
        algos.append(job.spec.algo)
        if len(algos) == 4:
            raise InterruptedError

    monkeypatch.setattr(Job, "check", collect)
    grid = {"algorithm": ["a2c", algorithm()], "env": ["CartPole-v1", "Pendulum-v1"]}
    with pytest.raises(InterruptedError):
        rlkit.sweep("ppo", None, grid, seeds=1, steps=UPDATE, **SHAPE)
    assert [x.gamma for x in algos] == [0.99, 0.95, 0.99, 0.99]
    assert [x.model.is_continuous for x in algos] == [False, True] * 2
    assert algos[3].model.recipe["hidden"] == (8,)


def test_a_key_that_one_algorithm_lacks_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(InputError, match=r"for ppo, max_kl=0\.01: unknown grid key 'max_kl'"):
        sweep({"algorithm": ["trpo", "ppo"], "max_kl": [0.01]}, "trpo", out=tmp_path / "a")
    with pytest.raises(InputError, match="did you mean 'trpo'"):
        sweep({"algorithm": ["tpro"]})
    assert not list(tmp_path.iterdir())


def test_folders_are_drawn_together_and_seeds_make_one_curve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep({"gamma": [0.9, 0.99]}, seeds=2, out="first")
    sweep({"gamma": [0.5]}, out="second")
    for name, seed in (("a", 5), ("b", 6), ("again", 6)):
        train(seed=seed, out=name)
    figure = plot_saved(["first", "second", "a", "b"], path="all.png")
    assert legend_of(figure) == [f"a2c, gamma={x}" for x in (0.9, 0.99, 0.5)]
    together = sweep({}, seeds=[0, 1, 5, 6]).plot(path="together.png").axes[0].lines[0]
    assert labelled(figure.axes[0])[1].get_ydata() == pytest.approx(together.get_ydata())
    assert len(plot_saved(["a", "b"], ["episode_return", "entropy"], path="b.png").axes) == 2
    assert legend_of(plot_saved(["b", "again"], path="c.png")) == ["a2c, b", "a2c, again"]
    train(1, seed=7, out="short")
    figure = plot_saved(["b", "short"], path="c.png")
    assert legend_of(figure) == ["a2c, steps=192", "a2c, steps=64"]
