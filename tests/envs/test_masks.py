"""A mask reaches the policy, wherever the environment keeps it."""

import contextlib

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import rlkit
from rlkit import envs
from rlkit.errors import InputError


class Turns(gymnasium.Env):
    """Observes the time, and allows only the action of that number. It is cut at time 2."""

    observation_space = spaces.Discrete(3)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.time, self.info()

    def step(self, action):
        is_allowed = action == self.time
        self.time += 1
        return self.time, float(is_allowed), False, self.time == 2, self.info()

    def info(self):
        return {}


class ByMethod(Turns):
    def action_masks(self):
        return [action == self.time for action in range(3)]


class ByInfo(Turns):
    def info(self):
        return {"action_mask": np.arange(3) == self.time}


def wrapped_method():
    return gymnasium.wrappers.TimeLimit(ByMethod(), 9)


def vector(task, mode="NextStep"):
    return SyncVectorEnv([task] * 2, autoreset_mode=mode)


SOURCES = {
    "method": lambda: wrapped_method,
    "vector method": lambda: vector(wrapped_method),
    "vector method, disabled": lambda: vector(ByMethod, "Disabled"),
    "vector from a function": lambda: lambda: vector(ByInfo),
    **{mode.value: lambda mode=mode: vector(ByInfo, mode) for mode in AutoresetMode},
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_observation_has_its_own_mask(source):
    with envs.make(SOURCES[source]()).open(2, 0) as pool:
        seen = [pool.reset()]
        for _ in range(5):
            step = pool.step(np.zeros(2, int))
            seen += [step.observation, step.final_observation or step.observation]
    assert {int(batch["observation"][0]) for batch in seen} == {0, 1, 2}
    for batch in seen:
        np.testing.assert_array_equal(batch["action_mask"], np.eye(3)[batch["observation"]])


@pytest.mark.parametrize("source", ["method", "SameStep"])
def test_an_untrained_policy_takes_no_banned_action(source):
    env = envs.make(SOURCES[source]())
    algo = rlkit.A3C(rlkit.actor_critic(env.observation_space, env.action_space, hidden=()))
    state = algo.init(jax.random.key(0))
    returns = rlkit.evaluate(algo, state, env, episodes=6, num_envs=2, deterministic=False)
    assert returns.tolist() == [2] * 6


@pytest.mark.parametrize(
    "kind", ["NextStep", "Disabled", pytest.param("in workers", marks=pytest.mark.slow)]
)
def test_a_vector_environment_asks_no_terminal_state_for_its_mask(kind):
    class Ending(gymnasium.Env):  # a local class is sent whole, so that the workers start quickly
        observation_space = action_space = spaces.Discrete(4)

        def __init__(self, length):
            self.length = length

        def reset(self, *, seed=None, options=None):
            self.time = 0
            return 0, {}

        def step(self, action):
            self.time += 1
            return self.time, 0.0, self.time == self.length, False, {}

        def action_masks(self):
            return np.eye(self.length, 4)[self.time]

    builders = [lambda: Ending(2), lambda: Ending(3)]
    if kind == "in workers":
        built = AsyncVectorEnv(builders, context="spawn")
    else:
        built = SyncVectorEnv(builders, autoreset_mode=kind)
    with contextlib.closing(built), envs.make(built).open(2, 0) as pool:
        pool.reset()
        pool.step(np.zeros(2, int))
        step = pool.step(np.zeros(2, int))
    final = step.final_observation or step.observation
    assert final["action_mask"].tolist() == [[1, 1, 1, 1], [0, 0, 1, 0]]


class Late(Turns):
    def info(self):
        return {"action_mask": np.ones(3)} if self.time else {}


@pytest.mark.parametrize("build", [lambda: Late, lambda: vector(Late)])
def test_a_mask_that_only_steps_report_is_an_error_unless_masks_are_off(build):
    with envs.make(build()).open(2, 0) as pool:
        pool.reset()
        with pytest.raises(InputError, match="report it from reset too"):
            pool.step(np.zeros(2, int))
    with envs.make(build(), action_mask=False).open(2, 0) as pool:
        pool.reset()
        assert pool.step(np.zeros(2, int)).observation.tolist() == [1, 1]


def test_a_mask_that_cannot_be_obeyed_is_refused():
    class Switches(ByMethod):
        action_space = spaces.MultiBinary(3)

    with pytest.raises(InputError, match="declare them as Discrete or MultiDiscrete"):
        envs.make(Switches)
    with pytest.raises(InputError, match="autoreset_mode='NextStep'"):
        envs.make(vector(ByMethod, "SameStep"))


class Plant(gymnasium.Env):
    """Of its two parts, it masks only the one that it is given. It keeps the actions it gets."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Dict(x=spaces.Discrete(2), y=spaces.Discrete(2))

    def __init__(self, part):
        self.info = {"action_mask": {part: np.int8([0, 1])}}
        self.taken = set()

    def reset(self, *, seed=None, options=None):
        return 0, self.info

    def step(self, action):
        self.taken.add((int(action["x"]), int(action["y"])))
        return 0, 0.0, False, False, self.info


def test_the_instances_of_a_vector_environment_may_mask_different_parts():
    with envs.make(SyncVectorEnv([lambda: Plant("x"), lambda: Plant("y")])).open(2, 0) as pool:
        masks = pool.reset()["action_mask"]
    assert masks["x"].tolist() == [[0, 1], [1, 1]]
    assert masks["y"].tolist() == [[1, 1], [0, 1]]


def test_the_check_varies_the_parts_that_have_no_mask():
    env = Plant("x")
    envs.check(env, steps=50)
    assert env.taken == {(1, 0), (1, 1)}
