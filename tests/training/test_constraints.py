"""CPO and Lagrangian PPO in the loop: their tasks, their drivers, and what "best" means."""

import functools
import json
import re

import gymnasium
import jax
import numpy as np
import pytest
from scipy.optimize import minimize

import rlkit
from benchmarks import limits
from rlkit.cli import main
from rlkit.errors import InputError
from rlkit.training.targets import is_best_evaluation
from tests.training.miniature import (
    UPDATE,
    Scripted,
    assert_close_run,
    assert_same,
    assert_same_run,
    sweep,
    tally,
    train,
)
from tests.training.test_off_policy import THRUST, assert_lowers_and_traces_strictly

SETTINGS = {
    "CPO": {"cg_iterations": 3, "schedule": "constant"},
    "LagrangianPPO": {"epochs": 1, "minibatches": 2, "schedule": "constant"},
}
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
both = pytest.mark.parametrize("name", SETTINGS)


@functools.cache
def case(name="LagrangianPPO", network="mlp"):
    settings = {"hidden": (8,), "network": network, "cost_limit": 5, **SETTINGS[name]}
    return {"algo": getattr(rlkit, name).for_env(THRUST, **settings), "env": THRUST}


class Wearing(Scripted):
    """Episodes of 21 steps, which a time limit cuts. Action 1 costs 3."""

    def step(self, action):
        observation, reward, *_ = super().step(action)
        return observation, reward, False, self.time == 21, {"wear": 3.0} if action else {}


class Misspelt(Wearing):
    def step(self, action):
        return *super().step(action)[:4], {"waer": 1.0}


class SixValues(Scripted):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward, 2.0, *rest


def on_host(env=Wearing, **settings):
    settings = {"hidden": (8,), "cost_signal": "wear", **SETTINGS["LagrangianPPO"], **settings}
    return {"algo": rlkit.LagrangianPPO.for_env(env, **settings), "env": env}


def assert_the_estimate_is_an_episodes_cost(run, row):
    """Episodes outlast a rollout, and end with the last step of the one in `row`."""
    ended = np.flatnonzero(run.history["episodes"])
    assert ended[0] > 0 and (np.diff(ended) > 1).any()
    assert run.history["cost_estimate"][row] == pytest.approx(run.history["episode_cost"][row])


@pytest.mark.parametrize("limit", [0, 5, 20, 30])
def test_the_best_return_of_thrust_is_scipys(limit):
    def loss(thrusts):
        return -np.convolve(0.2 * thrusts, 0.8 ** np.arange(24))[:24].sum()

    budget = {"type": "ineq", "fun": lambda x: limit - x @ x}
    best = minimize(loss, np.zeros(24), bounds=[(-1, 1)] * 24, constraints=budget, tol=1e-12)
    assert THRUST.best_return(limit) == pytest.approx(-best.fun, abs=1e-4)
    _, (_, reward, ended, _, signals) = jax.lax.scan(
        lambda state, a: ((out := THRUST.step(state, a, None))[0], out[1:]),
        THRUST.reset(None)[0],
        np.float32(best.x[:, None]),
    )
    assert np.flatnonzero(ended).tolist() == [23]
    np.testing.assert_allclose(
        [reward.sum(), signals["cost"].sum()], [-best.fun, min(limit, 24)], atol=1e-4
    )


@pytest.mark.parametrize(("task", "limit"), [("Hopper", 0.7402), ("HalfCheetah", 3.2096)])
def test_a_safe_task_is_gymnasiums_with_a_cost_above_a_speed(task, limit):
    env, plain = rlkit.envs.make(f"rlkit:Safe{task}"), gymnasium.make(f"{task}-v5")
    assert rlkit.envs.describe(env)["id"] == f"rlkit:Safe{task}"
    seen = set()
    with env.open(1, 0) as pool:
        for speed in np.linspace(limit - 0.5, limit + 0.5, 21):
            steps = []
            for one in (pool.envs[0], plain):
                one.reset(seed=0)
                one.unwrapped.data.qvel[0] = speed
                steps.append(one.step(np.zeros(one.action_space.shape)))
            assert steps[0][1:4] == steps[1][1:4]
            assert steps[0][4]["cost"] == (steps[1][4]["x_velocity"] > limit)
            seen.add(steps[0][4]["cost"])
    assert seen == {0, 1}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: gymnasium.wrappers.TimeLimit(x, 9),
        lambda x: gymnasium.wrappers.TimeLimit(gymnasium.wrappers.PassiveEnvChecker(x), 9),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning:gymnasium")
def test_a_step_of_six_values_is_told_how_to_wrap_it(wrap):
    with pytest.raises(InputError, match=r"info\['cost'\].*rlkit.envs.CostInInfo"):
        train(env=lambda: wrap(SixValues()))
    with pytest.raises(InputError, match="CostInInfo"):
        rlkit.envs.check(wrap(SixValues()))
    run = train(3, tally(), lambda: wrap(rlkit.envs.CostInInfo(SixValues())), signals="cost")
    assert run.history["episode_cost"].tolist() == [10] * 3


def test_so_is_a_vector_of_them():
    with pytest.raises(InputError, match="CostInInfo"):
        train(env=gymnasium.vector.SyncVectorEnv([SixValues] * 4))


def test_a_users_own_columns_set_no_limit():
    def log(run):
        run.log(limit_episode_length=1, episode_wear_limit=0)

    assert train(9, tally(), Wearing, signals="wear", stop_at=0, callback=log).stopped == "stop_at"


def test_a_baseline_on_a_constrained_model_has_no_cost_critic():
    assert rlkit.PPO(case()["algo"].model) == rlkit.PPO.for_env(THRUST, hidden=(8,))


def test_a_task_without_the_cost_is_refused():
    with pytest.raises(InputError, match=r"has not reported the signal 'wear'.*'waer'"):
        train(**on_host(Misspelt))


@pytest.mark.parametrize(
    "given", [("LagrangianPPO",), slow(("CPO",)), slow(("LagrangianPPO", "lstm"))], ids=str
)
def test_episodes_span_rollouts_and_a_run_resumes_bit_for_bit(given, tmp_path):
    train(2, **case(*given), out=tmp_path)
    whole = train(6, **case(*given))
    assert_same_run(rlkit.resume(tmp_path, steps=6 * UPDATE, progress=False), whole)
    assert_the_estimate_is_an_episodes_cost(whole, 5)
    assert whole.policy()(np.zeros(2, np.float32)) in THRUST.action_space


def assert_the_estimate_is_the_latest_episodes(run):
    latest = run.history["episode_wear"][run.history["episodes"] > 0][-1]
    estimate = run.state.extra["cost"]
    assert (estimate.episode_cost.mean, estimate.length) == pytest.approx((latest, 21))
    np.testing.assert_allclose(run.history["episode_wear"], 3 * run.history["episode_return"])


def test_a_time_limit_ends_a_host_episode_too(tmp_path):
    train(3, **on_host(), out=tmp_path)
    resumed = train(6, **on_host(), out=tmp_path, resume=True)
    assert_same_run(resumed, train(6, **on_host()))
    assert_the_estimate_is_the_latest_episodes(resumed)


@pytest.mark.slow
def test_the_episodes_of_every_worker_count():
    assert_the_estimate_is_the_latest_episodes(train(6, **on_host(), workers=2))


@pytest.mark.slow
def test_an_agent_counts_an_episode_that_is_cut_at_a_rollouts_last_step():
    agent, x, estimates = rlkit.Agent(on_host()["algo"], rollout_length=8), np.ones(4), []
    for step in range(1, 25):
        agent.act(x)
        if info := agent.observe(x, 0.0, False, step == 16, signals={"wear": 1.0}):
            estimates.append(info.cost_estimate)
    assert estimates == [8, 16, 16]


def test_an_agent_refuses_a_misspelt_cost_though_no_episode_ends():
    agent = rlkit.Agent(on_host()["algo"], rollout_length=1)
    agent.act(np.ones(4))
    with pytest.raises(InputError, match=r"signal 'wear'.*'waer'"):
        agent.observe(np.ones(4), 0.0, False, signals={"waer": 1.0})


def test_an_agent_is_evaluated_by_the_sampling_policy_that_its_limit_binds():
    agent = rlkit.Agent(on_host()["algo"])
    with agent.eval_mode():
        assert {agent.act(np.ones(4)) for _ in range(40)} == {0, 1}
    with agent.eval_mode(deterministic=True):
        assert len({agent.act(np.ones(4)) for _ in range(40)}) == 1


@pytest.mark.slow
def test_a_warm_start_from_an_unconstrained_run_adds_the_cost_critic():
    algo = case()["algo"].replace(learning_rate=0.0)
    source = rlkit.PPO.for_env(THRUST, hidden=(8,)).init(jax.random.key(5))
    state = train(1, algo, THRUST, start_from=source).state
    assert_same({name: state.params[name] for name in source.params}, source.params)
    assert "cost_value" in state.params


def evaluations(*rows):
    names = "evaluation_return", "evaluation_cost", "limit_episode_cost"
    others = dict.fromkeys(("step", "episode_cost", "final_cost"), np.arange(len(rows)))
    return others | dict(zip(names, np.float32(rows).T, strict=True))


@pytest.mark.parametrize(
    ("rows", "is_best"),
    [
        ([(1, 5, 5), (9, 6, 5)], False),
        ([(9, 6, 5), (1, 5, 5)], True),
        ([(2, 0, 5), (3, 5, 5)], True),
        ([(3, 5, 5), (np.nan, np.nan, 5), (2, 0, 5)], False),
        ([(9, 8, 5), (1, 7, 5)], True),
        ([(1, 7, 5), (9, 8, 5)], False),
        ([(1, 7, 5), (9, np.nan, 5)], False),
        ([(9, 5, 5), (1, 3, 2)], True),
    ],
)
def test_the_best_evaluation_keeps_the_limit_or_comes_nearest(rows, is_best):
    assert is_best_evaluation(evaluations(*rows)) == is_best


def test_the_best_state_and_stop_at_heed_the_limit():
    algo = case()["algo"].replace(learning_rate=0.03, max_multiplier=0)  # it ignores its limit
    history = train(12, algo, THRUST, evaluate_every=UPDATE).history
    score, cost = history["evaluation_return"], history["evaluation_cost"]
    algo = algo.replace(cost_limit=float(np.median(cost)))
    within = cost <= algo.cost_limit
    assert score[within].max() < score.max()
    best = train(12, algo, THRUST, evaluate_every=UPDATE).best_state
    assert score[best.updates - 1] == score[within].max()
    reached = float(score[:-1].max())  # at its last update a run ends anyway
    for options in ({"evaluate_every": UPDATE, "stop_at": reached}, {"stop_at": -99.0}):
        assert train(12, algo.replace(cost_limit=0.01), THRUST, **options).stopped is None
        assert train(12, algo.replace(cost_limit=24), THRUST, **options).stopped == "stop_at"


def test_a_runs_plot_has_the_cost_with_its_limit():
    run = train(4, **case(), evaluate_every=2 * UPDATE)
    reward, cost = run.plot().axes
    assert (reward.get_ylabel(), cost.get_ylabel()) == ("episode return", "episode cost")
    lines = {(x.get_linestyle(), x.get_marker()): x.get_ydata() for x in cost.lines}
    assert set(lines["--", "None"]) == {5}
    np.testing.assert_allclose(lines["None", "D"], run.history["evaluation_cost"][1::2])
    assert len(run.plot(["episode_return"]).axes) == len(run.plot(ax=reward).axes) - 1


def test_one_compilation_sweeps_the_limit_and_the_best_keeps_its_own(tmp_path, compilations):
    algo = case()["algo"].replace(learning_rate=0.03)
    grid = [{"cost_limit": 20.0, "learning_rate": 0.0}, {"cost_limit": 1.0, "max_multiplier": 0.0}]
    sweep(grid[:1], algo, THRUST, 1, threads=1)
    with compilations() as names:
        result = sweep(grid, algo, THRUST, 12, seeds=2, threads=1, out=tmp_path)
    assert not [name for name in names if "advance" in name]
    for found in (result, rlkit.load_sweep(tmp_path)):
        table = found.table()
        assert table["mean"][1] > table["mean"][0]
        assert table["within_limit"].tolist() == [True, False] and found.best() == grid[0]
        np.testing.assert_allclose(table["episode_cost"], found.scores("episode_cost").mean(1))
    panel = result.plot(against="episode_cost").axes[0]
    assert [line.get_xdata()[0] for line in panel.lines[1::2]] == [20, 1]
    expected = np.stack([result.scores("episode_cost"), result.scores()], -1)
    np.testing.assert_allclose([line.get_xydata() for line in panel.lines[::2]], expected)
    with pytest.warns(UserWarning, match="over its limit"):
        over = sweep({"cost_limit": [0.1, 0.5], "max_multiplier": [0.0]}, algo, THRUST)
        assert over.best()["cost_limit"] == 0.5


@pytest.mark.slow
def test_a_vmapped_run_is_the_lone_one_though_the_others_limit_does_not_bind():
    result = sweep({"cost_limit": [50.0, 5.0]}, **case("CPO"), members_per_batch=2)
    assert_close_run(result.run(1), train(**case("CPO")), 2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("given", [("CPO", "gru"), ("LagrangianPPO",)], ids=str)
def test_training_lowers_for_accelerators_and_traces_in_strict_mode(given):
    assert_lowers_and_traces_strictly(**case(*given))


@pytest.mark.learning
@pytest.mark.parametrize("name", ["cpo", "lagrangian-ppo"])
def test_the_command_reaches_the_optimum_at_the_limit(name, tmp_path, capsys):
    assert not main(["train", name, "rlkit:Thrust", "--cost-limit", "10", "--out", str(tmp_path)])
    assert re.search(r"evaluation cost: (9|10)\.", capsys.readouterr().out)
    assert not main(["evaluate", str(tmp_path), "--json", "--stochastic"])
    found = json.loads(capsys.readouterr().out)
    assert found["mean"] == pytest.approx(rlkit.envs.make("rlkit:Thrust").best_return(10), 0.05)
    assert found["episode_cost"] == pytest.approx(10, 0.05)


@pytest.mark.learning
@both
def test_the_final_policy_keeps_its_limit_on_episodes_of_eight_rollouts(name):
    """`python -m benchmarks.limits` measures more lengths, tasks and seeds."""
    assert limits.measure(name, "1000", seed=0)["share_of_limit"] == pytest.approx(1, abs=0.05)
