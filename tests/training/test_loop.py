"""`train`: learning, repeatability, compilations, callbacks, signals and bad input."""

import signal

import gymnasium
import numpy as np
import pytest

import rlkit
from rlkit.runtime import interrupts
from rlkit.training.metrics import History
from tests.strict import strict_mode
from tests.training.miniature import (
    UPDATE,
    Scripted,
    algorithm,
    assert_same,
    assert_same_run,
    cartpole,
    small_model,
    train,
)

both_drivers = pytest.mark.parametrize("suite", ["", "gymnasium:"], ids=["compiled", "host"])


@pytest.mark.learning
def test_trpo_learns_cartpole_within_its_trust_region():
    env = rlkit.envs.make("CartPole-v1")
    trpo = rlkit.TRPO(rlkit.actor_critic(env.observation_space, env.action_space))
    run = rlkit.train(trpo, env, steps=60_000, progress=False)
    assert len(run.history["step"]) == 30
    assert run.history["episode_return"][0] < 30
    assert run.evaluate("gymnasium:CartPole-v1").mean() > 300
    assert trpo.max_kl / 2 < run.history["kl"].max() <= trpo.max_kl


@both_drivers
def test_a_seed_repeats_exactly_and_a_second_run_compiles_nothing(suite, compilations):
    first = train(3, env=cartpole(suite))
    rebuilt = rlkit.A3C(small_model.__wrapped__(), gamma=1, learning_rate=3e-3, schedule="constant")
    with compilations() as names:
        again = train(3, env=cartpole(suite))
        other_seed = train(3, env=cartpole(suite), seed=1)
        other_floats = train(5, rebuilt, cartpole(suite))
    assert names == []
    assert_same_run(first, again)
    assert (first.history["value_loss"] != other_seed.history["value_loss"]).all()
    assert other_floats.history["value_loss"][0] != first.history["value_loss"][0]
    assert other_floats.history["learning_rate"] == pytest.approx([3e-3] * 5)


@pytest.mark.parametrize(("steps", "updates"), [(1, 1), (64, 1), (65, 2), (1.28e2, 2)])
def test_steps_are_rounded_up_to_whole_updates(steps, updates):
    algo, shape = algorithm(), {"num_envs": 4, "rollout_length": 16}
    run = rlkit.train(algo, cartpole(), steps=steps, progress=False, **shape)
    assert run.state.updates == updates
    assert {column.shape for column in run.history.values()} == {(updates,)}


def test_an_update_in_which_no_episode_ends_has_no_return():
    class Endless(Scripted):
        def step(self, action):
            return *super().step(action)[:2], False, False, {}

    run = train(1, env=Endless)
    assert np.isnan(run.history["episode_return"]).all()
    assert "steps=64" in repr(run)


@pytest.mark.slow
@both_drivers
def test_it_trains_saves_and_evaluates_in_strict_mode(suite, tmp_path):
    env = cartpole(suite)
    with strict_mode():
        train(1, env=env, out=tmp_path)
        run = train(2, env=env, out=tmp_path, resume=True, evaluate_every=UPDATE)
        assert_same(run.state, train(2, env=env).state)
    assert run.history["evaluation_return"][1] > 0


@pytest.mark.parametrize("quantity", ["reward", "observation"])
def test_a_non_finite_number_is_named_and_the_last_good_state_kept(quantity, tmp_path):
    bad = {"reward": np.nan, "observation": np.full(4, np.inf)}[quantity]
    with pytest.raises(rlkit.NonFiniteError, match=f"{quantity} .* step 192") as caught:
        train(9, env=lambda: Scripted(lambda n: n == 37 and {quantity: bad}), out=tmp_path)
    good, saved = train(2, env=Scripted), rlkit.load(tmp_path)
    assert_same_run(caught.value.run, good)
    assert_same_run(saved, good)
    assert saved.stopped == "diverged"


def test_a_compiled_run_stops_at_its_first_non_finite_update(tmp_path):
    wild = cartpole().replace(masscart=1e-3, force_mag=3e38)
    with pytest.raises(rlkit.NonFiniteError, match="observation") as caught:
        train(9, env=wild, out=tmp_path, evaluate_every=1)
    assert caught.value.state.updates == 0
    assert "updates=0" in repr(rlkit.load(tmp_path))


def test_a_callback_sees_every_update_and_stops_the_run_with_true_alone():
    seen = []

    def callback(run):
        seen.append((int(run.state.updates), len(run.history["step"])))
        return len(seen) == 3 or len(seen)

    run = train(9, callback=callback)
    assert (seen, run.stopped) == ([(1, 1), (2, 2), (3, 3)], "callback")
    assert_same_run(run, train(3))


def send_after_two_updates(*numbers):
    def callback(run):
        for number in numbers if len(run.history["step"]) == 2 else ():
            signal.raise_signal(number)

    return callback


def test_ctrl_c_saves_and_returns_the_run_so_far(tmp_path):
    before = signal.getsignal(signal.SIGINT)
    run = train(9, out=tmp_path, callback=send_after_two_updates(signal.SIGINT))
    assert run.stopped == "interrupted"
    assert signal.getsignal(signal.SIGINT) is before
    assert_same_run(run, train(2))
    assert_same_run(train(4, out=tmp_path, resume=True), train(4))


def test_sigterm_saves_and_ends_the_process(tmp_path):
    with pytest.raises(SystemExit, match="143"):
        train(9, out=tmp_path, callback=send_after_two_updates(signal.SIGTERM))
    assert_same_run(rlkit.load(tmp_path), train(2))


@pytest.mark.parametrize(("echo_seconds", "updates"), [(np.inf, 2), (-1, 1)])
def test_a_second_ctrl_c_does_not_wait_unless_it_echoes_the_first(
    echo_seconds, updates, monkeypatch
):
    monkeypatch.setattr(interrupts, "ECHO_SECONDS", echo_seconds)
    run = train(9, env=lambda: Scripted(lambda n: n == 20 and signal.raise_signal(signal.SIGINT)))
    assert run.stopped == "interrupted"
    assert_same_run(run, train(updates, env=Scripted))


def test_an_error_in_the_environment_saves_the_run_and_closes_every_instance(tmp_path):
    opened = []

    class Tracked(Scripted):
        def __init__(self):
            super().__init__(lambda step: step == 20 and 1 / 0)
            opened.append(self)

        def close(self):
            opened.remove(self)

    with pytest.raises(ZeroDivisionError):
        train(9, env=Tracked, out=tmp_path)
    assert opened == []
    assert_same(rlkit.load(tmp_path).state, train(1, env=Scripted).state)


def test_progress_goes_to_standard_error(capsys):
    train(2, progress=True)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "128/128 steps" in printed.err


def test_history_counts_past_two_to_the_31_and_takes_columns_that_come_and_go():
    history, big = History(), np.full(2, 2**30, np.int32)
    history.extend({"transitions": big, "old": np.array([1, 2])})
    history.extend({"transitions": big, "new": np.array([3, 4])})
    assert history.columns["step"].tolist() == [2**30, 2**31, 3 * 2**30, 2**32]
    np.testing.assert_array_equal(history.columns["old"], [1, 2, np.nan, np.nan])
    np.testing.assert_array_equal(history.columns["new"], [np.nan, np.nan, 3, 4])


def vector():
    return gymnasium.make_vec("CartPole-v1", 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"algo": 7}, "algo must be an algorithm"),
        ({"env": "CartPol-v1"}, "did you mean 'CartPole-v1'"),
        ({"env": "Acrobot-v1"}, "model's observation_space"),
        ({"evaluate_env": "Pendulum-v1", "evaluate_every": 1}, "model's observation_space"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"steps": "1e6"}, "steps must be a whole number"),
        ({"signals": [1]}, "signals must be names"),
        ({"seed": -1}, "seed"),
        ({"seed": 2**32}, "seed"),
        ({"num_envs": 2.5}, "num_envs"),
        ({"num_envs": 10**12}, "iB.*lower num_envs"),
        ({"rollout_length": 0}, "rollout_length"),
        ({"workers": 5}, "each needs an environment"),
        ({"asynchronous": True}, "TRPO cannot run asynchronously"),
        ({"asynchronous": "yes"}, "asynchronous must be True or False"),
        ({"resume": "no"}, "resume must be True or False"),
        ({"resume": True, "out": None}, "resume needs out"),
        ({"tensorboard": True, "out": None}, "tensorboard needs out"),
        ({"out": __file__}, "must be a folder"),
        ({"out": 3}, "must be a path"),
        ({"callback": 3}, "callback"),
        ({"progress": "bar"}, "progress"),
        ({"evaluate_every": 0}, "evaluate_every"),
        ({"env": vector, "num_envs": 8}, "pass num_envs=4"),
        ({"env": vector, "workers": 2}, "cannot share a vector"),
        ({"env": vector, "evaluate_every": 1}, "evaluate_env"),
    ],
)
def test_bad_input_is_refused_before_anything_is_compiled_or_written(
    changes, message, tmp_path, compilations
):
    # No run has this model, so its programs would have to be compiled.
    given = {
        "algo": rlkit.TRPO(small_model(hidden=3)),
        "env": cartpole(),
        "steps": 64,
        "num_envs": 4,
    }
    with compilations() as built, pytest.raises(rlkit.errors.InputError, match=message):
        rlkit.train(**{**given, "out": tmp_path / "run", **changes})
    assert not built and not (tmp_path / "run").exists()
