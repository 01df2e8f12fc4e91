"""One set of defaults, which are right on tasks that rlkit has never seen."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from benchmarks import real_tasks
from rlkit.algorithms import ALGORITHMS
from rlkit.cli import main
from rlkit.envs import CompiledEnv
from rlkit.errors import InputError
from tests.own_task import Battery, Board
from tests.training.miniature import ENV, SHAPE, UPDATE, assert_same, distance, small_model
from tests.training.test_off_policy import saved_rows

SEEDS = range(3)
QUIET = {"progress": False}


def runs(name, env, **settings):
    return [rlkit.train(name, env, seed=seed, **QUIET, **settings) for seed in SEEDS]


def gaps(task, trained):
    return [real_tasks.gap_closed(task, run.policy(), steps=2400) for run in trained]


def model_for(action_space, **settings):
    return rlkit.actor_critic(spaces.Box(-1, 1, (2,)), action_space, **settings)


@pytest.mark.parametrize(
    ("size", "deviation", "entropy_coef", "lam"),
    [(1, 1, 0.01, 0.95), (3, 1, 0.01, 0.95), (6, 0.5, 0.004, 0.9), (12, 0.25, 0, 0.8)],
)
def test_a_wide_action_gets_less_noise_and_a_shorter_trace(size, deviation, entropy_coef, lam):
    model = model_for(spaces.Box(-1, 1, (size,)))
    for algo in rlkit.TRPO(model), rlkit.PPO(model):
        assert (algo.entropy_coef, algo.lam) == (entropy_coef, lam)
    first = np.ones((1, 1), bool)
    policy = algo.predict(algo.init(jax.random.key(0)), (), np.zeros((1, 1, 2)), first).distribution
    np.testing.assert_allclose(np.exp(policy.log_std), deviation, rtol=1e-6)


def test_many_choices_are_no_wide_action_and_a_given_setting_holds():
    choices = rlkit.PPO(model_for(spaces.MultiDiscrete([2] * 12)))
    assert (choices.entropy_coef, choices.lam) == (0.01, 0.95)
    wide = rlkit.PPO(model_for(spaces.Box(-1, 1, (12,))), lam=0, entropy_coef=0.5)
    assert (wide.entropy_coef, wide.lam) == (0.5, 0)
    assert wide.replace(lam=None).lam == 0.8
    assert rlkit.A3C(wide.model).lam == 1


@pytest.mark.slow
def test_a_name_a_class_and_the_command_train_the_same_weights_in_a_short_run(tmp_path):
    task, options = "tests.own_task:Board", {"steps": 256, "seed": 3, **QUIET}
    named = rlkit.train("dqn", task, **options)
    assert named.settings["model"]["network"] == "cnn"
    assert named.history["gradient_steps"].sum() >= 0.25 * 256 / 2 - 1  # from half-way on
    assert_same(rlkit.train(rlkit.DQN.for_env(task), task, **options).state, named.state)

    line = f"train dqn {task} --steps 256 --seed 3 --no-save-buffer --no-plot --episodes 0"
    assert main([*line.split(), "--out", str(tmp_path)]) == 0
    assert_same(rlkit.load(tmp_path).state.replace(buffer=None), named.state.replace(buffer=None))
    assert main(["resume", str(tmp_path), "--steps", "512", "--env", task]) == 0
    assert rlkit.load(tmp_path).history["gradient_steps"][-1] > 0 == saved_rows(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x, kind in ALGORITHMS.items() if kind.learns_online])
def test_a_name_stands_for_the_defaults_of_its_class(name):
    task = real_tasks.Selling if name in ("dqn", "pqn") else Battery
    assert rlkit.presets.preset(name, "battery:Battery") == {}
    assert rlkit.Agent(name, env=task).algo == ALGORITHMS[name].for_env(task)


class SwitchedBattery(real_tasks.Battery):
    """It discharges, rests or charges."""

    action_space = spaces.Discrete(3)

    def advance(self, action):
        return super().advance(10_000 * (action - 1))

    def rule(self, observation):
        return super().rule(observation)[0] // 10_000 + 1


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("ppo", real_tasks.Battery, {"steps": 60_000}),
        ("trpo", real_tasks.Battery, {"steps": 60_000}),
        ("sac", real_tasks.Battery, {"steps": 10_000, "hidden": (64, 64)}),
        ("td3", real_tasks.Battery, {"steps": 10_000, "hidden": (64, 64)}),
        ("dqn", SwitchedBattery, {"steps": 30_000}),
        ("pqn", SwitchedBattery, {"steps": 60_000}),
    ],
)
def test_a_battery_that_pays_in_cents_is_learnt(name, task, settings):
    assert min(gaps(task, runs(name, task, **settings))) > 0.9


@pytest.mark.learning
@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_feedback_is_learnt_under_a_steady_revenue(name):
    assert min(gaps(real_tasks.Turbine, runs(name, real_tasks.Turbine, steps=120_000))) > 0.9


class Aiming(CompiledEnv):
    """Three steps, each of which costs 100 and the squared miss of a target that it shows."""

    observation_space = spaces.Box(-5, 5, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def at(self, time, key):
        state = jnp.array([jax.random.uniform(key, minval=-0.8, maxval=0.8), time])
        return state, state

    def reset(self, key):
        return self.at(0, key)

    def step(self, state, action, key):
        reward = -100 - (action[0] - state[0]) ** 2
        return *self.at(state[1] + 1, key), reward, state[1] == 2, False


@pytest.mark.learning
def test_a_constant_on_every_reward_changes_no_action_and_counts_in_the_values():
    observations = np.float32([[[0.5, 0], [-0.5, 1], [0, 2]]])
    for run in runs("td3", Aiming(), steps=3000, hidden=(64, 64)):
        assert run.evaluate().mean() + 300 > -0.1
        values = run.algo.predict(run.state, (), observations, np.ones((1, 3), bool)).value
        np.testing.assert_allclose(values[0], [-297.01, -199, -100], atol=0.3)
        np.testing.assert_allclose(run.history["q_mean"][-1], -198.67, atol=1)


class Gamble(CompiledEnv):
    """One step: a safe 0, or +1 with -50 one time in ten."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, key):
        return (), jnp.ones(1)

    def step(self, state, action, key):
        reward = action * jnp.where(jax.random.bernoulli(key, 0.1), -50.0, 1.0)
        return (), jnp.ones(1), reward, True, False


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "settings"),
    # PQN has no buffer, so it knows the gamble only for as long as it keeps trying it.
    [("dqn", {"steps": 30_000}), ("pqn", {"steps": 150_000, "final_epsilon": 1})],
)
def test_action_values_are_means_so_a_losing_gamble_is_refused(name, settings):
    for run in runs(name, Gamble(), **settings):
        out = run.algo.predict(run.state, (), np.ones((1, 1, 1), "f"), np.ones((1, 1), bool))
        np.testing.assert_allclose(out.q[0, 0], [0, -4.1], atol=0.5)
        assert run.policy()(np.ones(1)) == 0


class RareAlarm(CompiledEnv):
    """Pays for naming the level, which is 1 or 2 for 0.5% of the time each."""

    observation_space = spaces.Box(0, 2, (1,))
    action_space = spaces.Discrete(3)

    def reset(self, key):
        level = jax.random.choice(key, 3, p=jnp.array([0.99, 0.005, 0.005]))
        return level, jnp.float32(level)[None]

    def step(self, level, action, key):
        return *self.reset(key), (action == level) * jnp.where(level > 0, 10.0, 1.0), True, False


@pytest.mark.learning
def test_ppos_critic_values_two_rare_readings_apart():
    class Paying(RareAlarm):
        def step(self, level, action, key):
            return *self.reset(key), jnp.float32(level), True, False

    for run in runs("ppo", Paying()):
        out = run.algo.predict(run.state, (), np.float32([[[0], [1], [2]]]), np.ones((1, 3), bool))
        np.testing.assert_allclose(out.value[0], [0, 1, 2], atol=0.1)


@pytest.mark.learning
def test_two_rare_readings_get_their_own_actions():
    for run in runs("pqn", RareAlarm(), steps=200_000):
        assert list(map(run.policy(), np.float32([[0], [1], [2]]))) == [0, 1, 2]


@pytest.mark.learning
def test_a_board_of_small_codes_is_learnt_whatever_its_declared_bound():
    trained = runs("ppo", Board(high=255), steps=40_000)
    assert min(run.evaluate(episodes=100).mean() for run in trained) > 3.9


@pytest.mark.parametrize("steps", [300, 4000])
def test_a_short_run_with_a_replay_buffer_learns_for_at_least_half_of_its_steps(steps):
    algo = rlkit.SAC.for_env("Hopper-v5", **rlkit.presets.preset("sac", "Hopper-v5"))
    assert algo.for_run(steps, updates=steps // 64).learning_starts <= steps / 2


@pytest.mark.parametrize("call", [rlkit.train, lambda *x, **y: rlkit.sweep(*x, {}, seeds=1, **y)])
def test_a_run_that_would_make_no_gradient_step_is_refused(call, tmp_path):
    with pytest.raises(InputError, match="learning_starts is 5,000"):
        call("dqn", ENV, steps=4000, learning_starts=5000, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("route", ["resume", "name", "class", "loaded", "sweep", "sweep again"])
def test_a_finished_run_that_is_resumed_with_more_steps_goes_on_learning(route, tmp_path):
    options = {"out": tmp_path, "resume": True, **SHAPE, **QUIET}

    def call(steps):
        if route.startswith("sweep"):
            return rlkit.sweep("ppo", ENV, {}, seeds=1, steps=steps, **options).run(0, 0)
        algo = "ppo" if route == "name" else rlkit.PPO.for_env(ENV)
        return rlkit.train(algo, ENV, steps=steps, **options)

    before = call(2 * UPDATE)
    if route == "loaded":
        after = rlkit.train(rlkit.load(tmp_path).algo, ENV, steps=4 * UPDATE, **options)
    elif route in ("resume", "sweep"):
        after = rlkit.resume(tmp_path, steps=4 * UPDATE, **QUIET)
        after = after.run(0, 0) if route == "sweep" else after
    else:
        after = call(4 * UPDATE)
    np.testing.assert_allclose(after.history["learning_rate"], [4e-4, 2e-4, 2e-4, 1e-4], 1e-6)
    assert distance(after.state.params, before.state.params) > 1e-4


@pytest.mark.slow
def test_a_schedule_in_a_grid_spans_the_run_as_it_does_in_train():
    preset = {"steps": 10**6, "schedule": "constant"}
    options = {"steps": 5 * UPDATE, "preset": preset, **SHAPE, **QUIET}
    swept = rlkit.sweep("ppo", ENV, {"schedule": ["linear"]}, seeds=1, **options)
    alone = rlkit.train("ppo", ENV, schedule="linear", **options)
    for run in (swept.run(0, 0), alone):
        np.testing.assert_allclose(run.history["learning_rate"], np.arange(5, 0, -1) * 8e-5, 1e-5)


def test_a_vector_environment_decides_the_number_of_environments():
    env = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="sync")
    settings = {"model": small_model(), "schedule": "constant", "rollout_length": 16}
    run = rlkit.train("a2c", env, steps=1, **settings, **QUIET)
    assert run.settings["training"]["num_envs"] == 4 != rlkit.A3C.default_num_envs
