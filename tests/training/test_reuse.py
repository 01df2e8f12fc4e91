"""Saved work is reused only if it is the same work, and is never replaced by something older."""

import flax.linen as nn
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.errors import InputError
from rlkit.storage import record
from rlkit.storage.sweep import SweepRecord, read_sweep, sweep_folder, write_sweep
from rlkit.training.spec import RunSpec
from tests.training.miniature import (
    ENV,
    SHAPE,
    UPDATE,
    Scripted,
    algorithm,
    assert_same,
    assert_same_run,
    sweep,
    train,
)
from tests.training.test_names import AS_MINIATURE
from tests.training.test_tuning import tune


def test_only_resuming_reuses_a_sweeps_or_a_searchs_folder(tmp_path):
    small = {"trials": 1, "seeds": 1, "test_seeds": 1, "steps": UPDATE}
    for start in (lambda **x: sweep({}, **x), lambda **x: tune(**small, **x)):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        start(out=folder)
        with pytest.raises(InputError, match=r"already holds .* resume=True"):
            start(out=folder)
        start(out=folder, resume=True)
    with pytest.raises(InputError, match="its stop_at is None, and here it is 5"):
        tune(**small, out=folder, resume=True, stop_at=5)


@pytest.mark.parametrize("by_folder", [False, True])
def test_a_higher_target_takes_a_stopped_sweep_further(by_folder, tmp_path):
    def resume(**options):
        if by_folder:
            return rlkit.resume(tmp_path, progress=False, **options)
        return sweep({}, updates=9, out=tmp_path, resume=True, **options)

    stopped = sweep({}, updates=9, out=tmp_path, stop_at=1).run(0)
    assert stopped.stopped == "stop_at"
    assert_same_run(resume().run(0), stopped)
    assert_same_run(resume(stop_at=400).run(0), train(9))
    with pytest.raises(InputError, match="did you mean 'stop_at'"):
        rlkit.resume(tmp_path, stop=1)


@pytest.mark.parametrize("algo", ["a2c", algorithm()], ids=["name", "class"])
def test_saved_settings_hold_unless_they_are_given(algo, tmp_path):
    model = AS_MINIATURE if algo == "a2c" else {}
    judge = ENV.replace(gravity=5.0)
    kept = SHAPE | {"seed": 3, "evaluate_every": UPDATE, "evaluate_env": judge, "stop_at": 400}

    def run(updates, **options):
        return rlkit.train(algo, ENV, steps=updates * UPDATE, progress=False, **options)

    run(2, out=tmp_path, **kept, **model)
    resumed, whole = run(4, out=tmp_path, resume=True), run(4, **kept, **model)
    assert_same_run(resumed, whole)
    assert_same(resumed.best_state, whole.best_state)
    assert resumed.settings["training"]["stop_at"] == 400
    assert run(5, out=tmp_path, resume=True, stop_at=None).settings["training"]["stop_at"] is None


@pytest.mark.slow
def test_a_name_resumes_with_a_network_of_ones_own_and_heeds_a_preset_that_is_passed(tmp_path):
    own = {"network": nn.Dense(3), "schedule": "constant"}
    train(1, "a2c", **own, gamma=0.9, out=tmp_path)
    with pytest.raises(InputError, match="the saved network was your own code"):
        train(2, "a2c", out=tmp_path, resume=True)
    with pytest.raises(InputError, match=r"gamma is 0\.9, and here it is 0\.5"):
        train(2, "a2c", **own, preset={"gamma": 0.5}, out=tmp_path, resume=True)
    resumed = train(2, "a2c", **own, out=tmp_path, resume=True)
    assert_same_run(resumed, train(2, "a2c", **own, gamma=0.9))


def test_a_search_over_an_environments_option_keeps_its_saved_settings(tmp_path):
    counts = {"trials": 1, "seeds": 1, "test_seeds": 1, "progress": False, "out": tmp_path}
    space = {"env.gravity": [9.8, 5.0]}
    first = rlkit.tune(algorithm(), ENV, space, **counts, **SHAPE, steps=2 * UPDATE)
    assert rlkit.tune(algorithm(), ENV, space, **counts, resume=True).table().equals(first.table())


def test_a_search_resumes_with_no_other_algorithm_or_environment(tmp_path):
    given = SHAPE | {"trials": 1, "seeds": 1, "test_seeds": 1, "steps": UPDATE, "progress": False}
    given |= {"space": {"lam": (0, 1)}, "out": tmp_path, "resume": True}
    rlkit.tune(algorithm(), ENV, **given)
    with pytest.raises(InputError, match=r"gamma is 0\.99, and here it is 0\.5"):
        rlkit.tune(algorithm().replace(gamma=0.5), ENV, **given)
    with pytest.raises(InputError, match="gravity"):
        rlkit.tune(algorithm(), ENV.replace(gravity=1), **given)


def test_a_sweeps_saved_settings_hold_too(tmp_path):
    sweep({}, updates=1, out=tmp_path, evaluate_every=UPDATE)
    again = rlkit.sweep(
        algorithm(), ENV, {}, seeds=1, steps=3 * UPDATE, out=tmp_path, resume=True, progress=False
    )
    assert_same_run(again.run(0), train(evaluate_every=UPDATE))


@pytest.mark.parametrize("fails_in", ["evaluation", "callback"])
def test_a_fine_tune_that_fails_at_its_end_resumes_with_its_own_weights(fails_in, tmp_path):
    def run(is_broken, **options):
        def check(place):
            if is_broken and place == fails_in:
                raise OSError("the simulator is busy")

        options["evaluate_env"] = lambda: Scripted(lambda step: check("evaluation"))
        options["callback"] = lambda run: len(run.history["step"]) == 3 and check("callback")
        return train(start_from=source, evaluate_every=3 * UPDATE, **options)

    source = train(1, seed=5)
    with pytest.raises(OSError, match="busy"):
        run(True, out=tmp_path, resume=True)
    whole = run(False)
    assert_same_run(run(False, out=tmp_path, resume=True), whole)
    assert_same_run(rlkit.load(tmp_path), whole)


def test_a_sweep_of_many_configurations_with_wide_spaces_can_be_read(tmp_path):
    bounds = np.linspace(1, 2, 5000, dtype=np.float32)
    model = rlkit.actor_critic(spaces.Box(-bounds, bounds), ENV.action_space, hidden=(1,))
    options = rlkit.training.Options(steps=1, rollout_length=1)
    run = RunSpec(rlkit.A3C(model), ENV, options).describe()
    given = SweepRecord([0], [{"gamma": x / 400} for x in range(400)], [run] * 400)
    write_sweep(sweep_folder(tmp_path), given)
    assert read_sweep(sweep_folder(tmp_path)) == given


def test_a_record_that_could_not_be_read_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "MAX_JSON_BYTES", 100)
    with pytest.raises(InputError, match=r"sweep\.json would have [\d,]+ bytes"):
        sweep({}, out=tmp_path)
    assert not (tmp_path / "members").exists()
