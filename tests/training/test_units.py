"""With the defaults, every algorithm learns the same policy in any units."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium import spaces

import rlkit
from rlkit.algorithms import ALGORITHMS
from rlkit.deploy import Policy

LENGTH = 5
UNIT_BOUNDS = ((-1.0, -1.0, -np.inf), (1.0, 1.0, np.inf))
OTHER_BOUNDS = ((2e6, -1e-7, -np.inf), (9e6, 3e-7, np.inf))
PROBES = np.random.default_rng(0).uniform(-1, 1, (20, 4)) * [1, 1, LENGTH, 0.1] + [0, 0, 0, 7]
SHORT = {"steps": 256, "num_envs": 4, "rollout_length": 16, "hidden": (8,), "progress": False}
REPLAY = {"learning_starts": 64, "batch_size": 16, "capacity": 512, "replay_ratio": 0.1}


class Tracking(struct.PyTreeNode):
    """Pays for following two readings. It also shows the time, and a sensor that never moves."""

    factors: jax.Array
    pay: float
    price: float
    bounds: tuple | None = struct.field(pytree_node=False)  # None for three choices

    observation_space = spaces.Box(-np.inf, np.inf, (4,))

    @property
    def action_space(self):
        return spaces.Box(*np.float32(self.bounds)) if self.bounds else spaces.Discrete(3)

    def in_own_units(self, action):
        if not self.bounds:
            return action - jnp.ones(2)
        low, high = np.float32(self.bounds)[:, :2]
        return ((action[:2] - low) / (high - low) * 2 - 1) + 0.1 * action[2:].sum()

    def observe(self, time, key):
        readings = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        return (time, readings), jnp.append(readings, jnp.array([time, 7.0])) * self.factors

    def reset(self, key):
        return self.observe(jnp.float32(0), key)

    def step(self, state, action, key):
        (time, readings), action = state, self.in_own_units(action)
        reward = self.pay * (1 - jnp.square(action - readings).sum())
        logs = {"cost": self.price * jnp.square(action).sum()}
        return *self.observe(time + 1, key), reward, time + 1 == LENGTH, False, logs


class OnHost(gymnasium.Env):
    def __init__(self, task):
        self.task, self.observation_space = task, task.observation_space
        self.action_space = task.action_space

    def key(self):
        return jax.random.key(self.np_random.integers(2**31))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, observation = jax.jit(Tracking.reset)(self.task, self.key())
        return np.array(observation), {}

    def step(self, action):
        self.state, *rest = jax.jit(Tracking.step)(self.task, self.state, action, self.key())
        observation, reward, terminated, _, logs = jax.device_get(rest)
        return observation, reward, bool(terminated), False, logs


def tasks(name):
    """The task in its own units, in the two extremes, and in two sets drawn from between.

    Other bounds make another program, so they differ for one algorithm with each kind of head.
    """
    if name in ("dqn", "pqn"):
        unit, other = None, None
    else:  # SAC and TD3 need bounds for every component
        size = 2 if name in ("sac", "crossq", "td3", "iql", "td3-bc") else 3
        unit, other = (tuple(x[:size] for x in bounds) for bounds in (UNIT_BOUNDS, OTHER_BOUNDS))
    if name not in ("a2c", "sac", "crossq", "td3", "iql", "td3-bc"):
        unit = other
    drawn = np.random.default_rng(1).uniform(-30, 30, (2, 6))
    factors = 2.0 ** np.array([[30, -30] * 3, [-30, 30] * 3, *drawn])
    others = [Tracking(jnp.float32(x[:4]), float(x[4]), float(x[5]), other) for x in factors]
    return Tracking(jnp.ones(4), 1.0, 1.0, unit), others


def settings(name, task):
    own = REPLAY if name in ("sac", "crossq", "td3", "iql", "td3-bc", "dqn") else {}
    if name == "pqn":  # fast enough for its greedy action to differ between states
        own = {"learning_rate": 0.01}
    if name in ("cpo", "lagrangian-ppo"):
        own = {"cost_limit": 3 * task.price}
    if name in ("trpo", "cpo"):  # a solve that is far from done magnifies rounding
        own = own | {"damping": 0.1, "cg_iterations": 3}
    return SHORT | own


def behaviour(algo, state, task):
    """The deployed policy's actions, and the values, on the same states in the task's own units."""
    observations = np.float32(PROBES * task.factors)
    policy = Policy(algo, state)
    actions = np.array([task.in_own_units(policy(x)) for x in observations])
    out = algo.predict(state, (), observations[None], np.ones((1, len(PROBES)), bool))
    return actions, out.value / task.pay


def assert_alike(got, expected):
    np.testing.assert_allclose(got[0], expected[0], atol=1e-4)
    np.testing.assert_allclose(got[1], expected[1], atol=1e-3)


def marked(name):
    return pytest.param(name, marks=pytest.mark.slow if name == "a2c" else pytest.mark.learning)


@pytest.mark.parametrize(
    "name", [marked(x) for x, kind in ALGORITHMS.items() if kind.learns_online]
)
def test_every_algorithm_learns_the_same_policy_in_any_units(name):
    own, others = tasks(name)
    first = rlkit.train(name, own, **settings(name, own))
    expected = behaviour(first.algo, first.state, own)
    assert np.ptp(expected[0], axis=0).min() > 1e-3  # it reads its observations
    for task in others:
        run = rlkit.train(name, task, **settings(name, task))
        assert_alike(behaviour(run.algo, run.state, task), expected)
        for column in {"episode_return", "value_mean", "q_mean"} & run.history.keys():
            got = run.history[column] / task.pay
            np.testing.assert_allclose(got, first.history[column], atol=1e-3, err_msg=column)


def on_host(name, task):
    run = rlkit.train(name, lambda: OnHost(task), **settings(name, task))
    return run.algo, run.state


def by_agent(name, task):
    agent = rlkit.Agent(ALGORITHMS[name].for_env(task, hidden=(8,)), rollout_length=32)
    env = OnHost(task)
    observation, _ = env.reset(seed=0)
    while agent.steps < 128:
        observation, reward, terminated, *_ = env.step(agent.act(observation))
        agent.observe(observation, reward, terminated)
        observation = env.reset()[0] if terminated else observation
    return agent.algo, agent.state


def by_cloning(name, task):
    low, high = np.float32(task.bounds)[:, :2]
    wanted = low + (high - low) * (PROBES[:, :2] + 1) / 2
    actions = np.pad(wanted, ((0, 0), (0, len(task.bounds[0]) - 2)))
    episodes = [{"observations": np.float32(PROBES * task.factors), "actions": actions}]
    state = rlkit.clone(name, episodes, env=task, hidden=(8,), epochs=10, progress=False)
    run = rlkit.train(name, task, start_from=state, warmup_steps=64, **settings(name, task))
    return run.algo, run.state


@pytest.mark.slow
@pytest.mark.parametrize("driver", [on_host, by_agent, by_cloning])
def test_so_does_every_driver(driver):
    own, others = tasks("a2c")
    if driver is by_cloning:  # so that it trains with one program, which any warm start has
        own = own.replace(bounds=OTHER_BOUNDS)
    expected = behaviour(*driver("a2c", own), own)
    assert_alike(behaviour(*driver("a2c", others[2]), others[2]), expected)


@pytest.mark.slow
def test_a_sweep_over_the_units_gives_one_policy():
    own, _ = tasks("a2c")
    sweep = rlkit.sweep("a2c", own, {"env.pay": [1.0, 3e8]}, seeds=1, **SHORT)
    plain, dear = sweep.run(0, 0), sweep.run(1, 0)
    expected = behaviour(plain.algo, plain.state, own)
    assert_alike(behaviour(dear.algo, dear.state, dataclasses.replace(own, pay=3e8)), expected)


@pytest.mark.slow
def test_a_warm_start_measures_the_rewards_anew():
    own = tasks("a2c")[0].replace(bounds=OTHER_BOUNDS)
    source, outcomes = rlkit.train("a2c", own, **SHORT), []
    for task in (own, own.replace(pay=1e-6)):
        run = rlkit.train("a2c", task, start_from=source, **SHORT)
        outcomes.append(behaviour(run.algo, run.state, task))
    assert_alike(*outcomes)
