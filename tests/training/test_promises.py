"""What a run promises holds for the policy that the user gets, and what it accepts takes effect."""

import csv
import functools
import json

import flax.linen as nn
import jax
import numpy as np
import pytest

import rlkit
from rlkit.cli import main
from rlkit.errors import InputError
from rlkit.report.series import recent_mean
from rlkit.training import loop
from tests.training.miniature import (
    ENV,
    SHAPE,
    UPDATE,
    Scripted,
    Tally,
    assert_same_run,
    small_model,
    sweep,
    tally,
    train,
)
from tests.training.test_constraints import THRUST, Misspelt, case, on_host


@functools.cache
def constrained():
    """Its noise alone costs more than its limit of 5, and its mode costs next to nothing."""
    with pytest.warns(rlkit.LimitWarning, match=r"breaks its limit: cost [\d.]+ for a limit of 5"):
        return train(6, **case(), evaluate_every=6 * UPDATE)


def test_a_constrained_run_plays_and_acts_with_the_policy_that_its_limit_binds():
    run = constrained()
    trained = recent_mean(run.history, "episode_cost")
    assert run.play(deterministic=True)["episode_cost"].mean() < trained / 2
    assert run.play()["episode_cost"].mean() == pytest.approx(trained, rel=0.2)
    assert run.history["evaluation_cost"][-1] == pytest.approx(trained, rel=0.2)
    sampled = run.evaluate(deterministic=False)
    np.testing.assert_array_equal(run.evaluate(), sampled)
    np.testing.assert_array_equal(rlkit.evaluate(run.algo, run.state, THRUST), sampled)
    start, policy = np.array([0, 1], np.float32), run.policy()
    assert np.std([policy(start) for _ in range(20)]) > 0.2
    agent = rlkit.Agent(run.algo)
    agent.state = run.state
    with agent.eval_mode():
        assert np.std([agent.act(start) for _ in range(20)]) > 0.2


def test_a_broken_limit_is_told_by_the_run_and_by_the_command(tmp_path, capsys):
    run = constrained()
    assert run.broken_limits == {"cost": (recent_mean(run.history, "episode_cost"), 5)}
    assert "over_limit=cost" in repr(run)
    run.save(tmp_path)
    assert main(["evaluate", str(tmp_path)]) == 0
    assert capsys.readouterr().out.rstrip().endswith("over its limit of 5")
    assert main(["evaluate", str(tmp_path), "--no-stochastic", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["episode_cost"] < 5


@pytest.mark.filterwarnings("error")
def test_a_limit_that_is_kept_is_not_told():
    assert train(6, algo=case()["algo"].replace(cost_limit=24.0), env=THRUST).broken_limits == {}


class Endless(Misspelt):
    def step(self, action):
        observation, reward, *_, info = super().step(action)
        return observation, reward, False, False, info


@pytest.mark.filterwarnings("ignore::rlkit.ResumeWarning")
def test_a_misspelt_cost_is_an_error_though_no_episode_ends(tmp_path):
    for _ in range(2):  # resuming does not get past it
        with pytest.raises(InputError, match=r"signal 'wear'.*\['waer'\]"):
            train(**on_host(Endless), out=tmp_path, resume=True)


def test_an_environment_for_evaluations_must_report_the_cost_too(tmp_path):
    with pytest.raises(InputError, match="not reported the signal 'wear'"):
        train(**on_host(), evaluate_every=UPDATE, evaluate_env=Scripted)

    class Free(type(THRUST)):
        def step(self, state, action, key):
            return super().step(state, action, key)[:5]

    with pytest.raises(InputError, match="not reported the signal 'cost'"):
        train(**case(), evaluate_every=UPDATE, evaluate_env=Free(), out=tmp_path / "run")
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="not reported the signal 'cost'"):
        constrained().play(Free())


def test_an_episode_that_never_ends_cuts_no_other_short(monkeypatch):
    class Trap(Scripted):
        """Steps cost 1. The first instance is stuck, and the others' episodes take 5 steps."""

        def reset(self, *, seed=None, options=None):
            self.is_stuck = seed is not None and not traps
            traps.extend([self] * self.is_stuck)
            return super().reset(seed=seed)

        def step(self, action):
            observation, _, ended, *rest = super().step(action)
            return observation, -1.0, ended and not self.is_stuck, *rest

    traps = []
    judge = rlkit.envs.make(Trap)
    traps.clear()
    play = loop.play_batch
    monkeypatch.setattr(loop, "play_batch", lambda x, rules: play(x, rules.replace(max_steps=7)))
    options = {"evaluate_every": UPDATE, "evaluate_exclusive": True}  # 10 episodes, 4 instances
    with pytest.warns(UserWarning, match="counts with its first 7 steps"):
        run = train(1, env=Scripted, evaluate_env=judge, **options)
    assert run.history["evaluation_return"][0] == pytest.approx(-(7 + 9 * 5) / 10)


@pytest.mark.slow
def test_stop_at_fires_when_its_episodes_span_thousands_of_updates():
    env = rlkit.envs.make("rlkit:Thrust", duration=120)
    options = {"num_envs": 1, "rollout_length": 1, "progress": False}
    run = rlkit.train(Tally.for_env(env, hidden=()), env, steps=5000, stop_at=-1000, **options)
    assert run.stopped == "stop_at" and run.history["episodes"].sum() == 20


def test_the_recent_mean_reaches_back_for_its_episodes():
    episodes = (np.arange(30_000) % 1000 == 0).astype(int)
    returns = np.where(episodes, np.arange(30_000) // 1000, np.nan)
    history = {"episodes": episodes, "episode_return": returns}
    assert recent_mean(history, least=20) == np.arange(10, 30).mean()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"evaluate_env": ENV}, "evaluate_env needs evaluate_every"),
        ({"evaluate_episodes": 3}, "evaluate_episodes needs evaluate_every"),
        ({"checkpoint_every": 10}, "checkpoint_every needs out"),
        ({"resume": True}, "resume needs out"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        train(**options)
    with pytest.raises(InputError, match=cause):
        sweep({}, **options)


@pytest.mark.parametrize(
    ("name", "fixed", "setting", "value"),
    [
        ("a2c", {}, "initial_log_std", -1.0),
        ("a2c", {"network": nn.Dense(3)}, "hidden", (8,)),
        ("dqn", {"learning_starts": 0}, "value_network", "mlp"),
    ],
)
def test_a_setting_that_no_network_would_read_is_refused(name, fixed, setting, value):
    with pytest.raises(InputError, match=f"{setting} would have no effect"):
        train(algo=name, **fixed, **{setting: value})
    with pytest.raises(InputError, match=f"{setting} would have no effect"):
        sweep({f"model.{setting}": [value]}, name, **fixed)


@pytest.mark.parametrize("option", ["threads", "members_per_batch"])
def test_a_sweep_refuses_machines_that_it_would_not_use(option):
    with pytest.raises(InputError, match=f"{option} would have no effect"):
        sweep({}, env=Scripted, **{option: 2})


def test_any_name_of_a_signal_leaves_the_log_one_header(tmp_path):
    names = ["wear\r", "a\nb", 'say "x", y']

    class Named(Scripted):
        def step(self, action):
            return *super().step(action)[:4], dict.fromkeys(names, 1.0)

    run = train(2, tally(), Named, signals=names, out=tmp_path)
    with open(tmp_path / "metrics.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == list(run.history) and len(rows) == 2
    assert {f"episode_{name}" for name in names} <= set(header)


def test_an_algorithms_name_may_be_spelt_as_its_class_is(tmp_path):
    options = SHAPE | {"steps": UPDATE, "hidden": (8,), "schedule": "constant", "progress": False}
    run = rlkit.train("A2C", ENV, **options, out=tmp_path)
    assert_same_run(run, rlkit.train("a2c", ENV, **options))
    assert_same_run(rlkit.load(tmp_path, "A2C"), run)
    assert len(rlkit.evaluate("A2C", run.state, ENV, episodes=2)) == 2
    assert rlkit.presets.preset("PPO", "MountainCar-v0") == {"steps": 1_000_000}
    assert rlkit.algorithms.registry.algorithm_named("LagrangianPPO") is rlkit.LagrangianPPO


class Keyed(rlkit.Algorithm):
    """It explores by a key of its own, which is the same at every step."""

    def init_extra(self, params):
        return {"key": jax.random.key(7)}

    def explore(self, state, policy, key):
        action = jax.random.bernoulli(state.extra["key"], 0.5, policy.batch_shape).astype(int)
        return action, policy.log_prob(action)

    def update(self, state, trajectory, key):
        return state, {}


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_random_key_in_the_state_reaches_a_host_environment(workers, tmp_path):
    algo = Keyed(small_model())
    run = train(2, algo=algo, env=Scripted, workers=workers, out=tmp_path)
    actions = jax.random.bernoulli(jax.random.key(7), 0.5, (4 // workers,))
    assert run.history["episode_return"].tolist() == [5 * actions.mean()] * 2
    assert rlkit.load(tmp_path, algo).state.extra["key"] == jax.random.key(7)
    assert run.policy(deterministic=False)(np.zeros(4)) in (0, 1)
