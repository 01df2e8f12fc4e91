import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from rlkit import envs
from rlkit.envs.registry import BUILT_IN
from tests.envs.tasks import Counter


class Edited:
    """A sound compiled task, but for what `edit(state)` changes in the result of a step."""

    observation_space, action_space = spaces.Box(0, 5, (2,), np.float32), spaces.Discrete(2)

    def __init__(self, edit):
        self.edit = edit

    def reset(self, key):
        return {"time": 0}, jnp.zeros(2)

    def step(self, state, action, key):
        time = state["time"] + jnp.int32(1)
        result = {"state": {"time": time}, "observation": jnp.ones(2), "reward": 1}
        result |= {"terminated": time > 9, "truncated": False}
        return tuple((result | self.edit(time)).values())


@pytest.mark.parametrize("env", [*BUILT_IN, "Taxi-v4", "Blackjack-v1", "Hopper-v5", Counter()])
def test_sound_environments_pass(env):
    assert envs.check(env, steps=100) is None


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: {"observation": jnp.ones(3)}, r"shape \(3,\), but its space has \(2,\)"),
        (lambda t: {"observation": {"x": t}}, "observation must be an array"),
        (lambda t: {"reward": jnp.ones(2)}, "reward must be a scalar"),
        (lambda t: {"state": {"time": t, "more": t}}, "structure changes"),
        (lambda t: {"state": {"time": t * 0.5}}, r"state\['time'\] changes dtype"),
        (lambda t: {"state": {"time": t[None]}}, r"state\['time'\] changes shape"),
        (lambda t: {"logged": {"x": jnp.ones(2)}}, "logged value 'x' must be a scalar"),
        (lambda t: {"logged": {}, "more": 0}, "got 7 values"),
        (lambda t: {"reward": 1 if t > 3 else 0}, "raised TracerBoolConversionError"),
    ],
)
@pytest.mark.parametrize("check", [envs.check, envs.check_structure])
def test_a_fault_of_structure_is_named(check, edit, message):
    with pytest.raises(ValueError, match=message):
        check(Edited(edit))


def test_the_full_check_lists_what_the_structure_check_allows():
    def edit(time):
        return {"observation": jnp.full(2, time), "reward": 1 / (time - 3), "truncated": 0.0}

    assert envs.check_structure(Edited(edit)) is None
    with pytest.raises(ValueError, match="4 problems") as caught:
        envs.check(Edited(edit), steps=20)
    for part in ("dtype int32", "must be a bool", "reward is not finite", "6 is not in [0.0, 5.0]"):
        assert part in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "message"), [("a", r"observation\['b'\] is missing"), ("abc", "more parts")]
)
def test_an_observation_with_other_parts_than_its_space_is_named(keys, message):
    env = Edited(lambda time: {"observation": dict.fromkeys(keys, time)})
    env.observation_space = spaces.Dict(a=spaces.Discrete(9), b=spaces.Discrete(9))
    with pytest.raises(ValueError, match=f"step's .*{message}"):
        envs.check_structure(env)


def test_a_missing_space_is_named():
    with pytest.raises(ValueError, match="must define action_space"):
        envs.check_structure(envs.CompiledEnv())


class Careless(gymnasium.Env):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (2,), np.uint8), code=spaces.Discrete(3)
    )
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"image": np.random.default_rng().random(2), "code": 0}, {}

    def step(self, action):
        return {"image": np.zeros(3, np.uint8), "code": 3}, np.nan, 0, False, None


@pytest.mark.parametrize("env", [Careless, Careless()])
def test_every_fault_of_a_host_environment_is_listed_once(env):
    with pytest.raises(ValueError, match="7 problems") as caught:
        envs.check(env, steps=5)
    for part in (
        "reset's observation['image'] has dtype float64",
        "different observations for one seed",
        "step's observation['image'] has shape (3,)",
        "observation['code'] is outside its space: 3 is not in [0, 2]",
        "info must be a dict",
        "terminated must be a bool",
        "reward is not finite",
    ):
        assert part in str(caught.value)


def test_the_old_step_of_four_values_is_named():
    class Old(Counter):
        def step(self, action):
            return self.buffer, 0.0, False, {}

    with pytest.raises(ValueError, match=r"step must return .* got 4 values"):
        envs.check(Old)


def test_a_vector_environment_is_checked_through_its_pool():
    class Narrow(Counter):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Box(0, 2, (2,), np.float64)

    assert envs.check(SyncVectorEnv([Counter] * 2), steps=20) is None
    with pytest.raises(ValueError, match="outside its space"):
        envs.check(SyncVectorEnv([Narrow] * 2), steps=20)


@pytest.mark.parametrize("place", ["info", "method"])
def test_the_check_takes_only_actions_that_a_mask_allows(place):
    taken = set()

    class Strict(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)
        info = {"action_mask": [1, 0, 1]} if place == "info" else {}
        action_masks = None if info else lambda self: np.array([True, False, True])

        def reset(self, seed=None, options=None):
            return 0, self.info

        def step(self, action):
            taken.add(int(action))
            return 0, 0.0, False, False, self.info

    envs.check(Strict(), steps=50)
    assert taken == {0, 2}
