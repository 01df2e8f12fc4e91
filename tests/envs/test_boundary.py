"""No value changes on its way from an environment, and a mistake there is named."""

import functools
import random

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rlkit
from rlkit import envs
from rlkit.errors import InputError
from tests.training.miniature import Scripted, algorithm, train

BYTES, CHOICE = spaces.Box(0, 255, (2,), np.uint8), spaces.Discrete(3, start=1)
NESTED = spaces.Dict(a=spaces.Tuple([CHOICE]), b=spaces.Box(-1, 1, (2,)))


class Giving(gymnasium.Env):
    """A sound first observation, unless `start` is given, and then whatever it is told to give."""

    action_space = spaces.Discrete(2)

    def __init__(self, space=BYTES, start=None, **given):
        self.observation_space, self.start = space, space.sample() if start is None else start
        self.given = {"observation": space.sample(), "reward": 1, "terminated": False} | given

    def reset(self, *, seed=None, options=None):
        return self.start, {}

    def step(self, action):
        return *self.given.values(), False, {}


class Batched(gymnasium.vector.VectorEnv):
    """One instance as a vector environment, with none of the casts of Gymnasium's own."""

    num_envs = 1

    def __init__(self, env):
        self.inner, self.single_observation_space = env, env.observation_space
        self.single_action_space = env.action_space

    def batched(self, values):
        return jax.tree.map(lambda x: np.array([x]), values, is_leaf=lambda x: type(x) is list)

    def reset(self, *, seed=None, options=None):
        return self.batched(self.inner.reset())

    def step(self, actions):
        return self.batched(self.inner.step(actions[0]))


def first_step(kind, **options):
    if kind == "agent":
        env = Giving(**options)
        agent = rlkit.Agent(
            Idle(rlkit.actor_critic(env.observation_space, env.action_space, hidden=()))
        )
        agent.act(env.reset()[0])
        return agent.observe(*env.step(0)[:4])
    build = functools.partial(Giving, **options)
    with envs.make(build if kind == "single" else Batched(build())).open(1, 0) as pool:
        pool.reset()
        return pool.step(np.zeros(1, int))


class Idle(rlkit.Algorithm):
    def update(self, state, trajectory, key):
        return state, {}


@pytest.mark.parametrize(
    "kind", ["single", "vector", pytest.param("agent", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("when", ["start", "observation"])
@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (BYTES, [0.1, 0.9], r"observation holds 0\.1.*float32 Box"),
        (BYTES, [1, 300], "holds 300"),
        (BYTES, [np.nan, 1], "holds nan"),
        (BYTES, 7, r"has shape \((1,)?\)"),
        (BYTES, [7], "has shape"),
        (BYTES, ["1", "2"], "must hold numbers"),
        (CHOICE, 4, "holds 4.*a space that contains it"),
        (CHOICE, 0, "holds 0"),
        (spaces.MultiBinary(2), np.int8([1, 2]), "holds 2"),
        (spaces.MultiDiscrete([2, 3]), [2, 2], "holds 2"),
        (spaces.Box(0, 9, (1,), np.int64), [2**40], f"holds {2**40}"),
        (NESTED, {"a": (5,), "b": [0, 0]}, r"observation\['a'\]\[0\] holds 5"),
        (NESTED, {"a": (1,)}, r"observation\['b'\] does not fit.*missing"),
    ],
)
def test_an_observation_that_a_cast_would_change_is_named(kind, when, space, value, message):
    with pytest.raises(InputError, match=message):
        first_step(kind, space=space, **{when: value})


@pytest.mark.parametrize("kind", ["single", "vector"])
def test_what_loses_nothing_is_taken(kind):
    step = first_step(
        kind, observation=[3.0, 255.0], reward=np.array([0.5]), terminated=np.array([0])
    )
    assert (step.observation.tolist(), step.reward.tolist()) == ([[3, 255]], [0.5])
    assert step.observation.dtype == np.uint8 and not step.terminated.any()


@pytest.mark.parametrize(
    "kind", ["single", "vector", pytest.param("agent", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(
    "given",
    [{"reward": [1.0, 2.0]}, {"reward": "1"}, {"terminated": 0.5}, {"terminated": [True, False]}],
)
def test_an_outcome_that_is_not_one_number_or_flag_is_named(kind, given):
    with pytest.raises(InputError, match=f"{next(iter(given))} must be"):
        first_step(kind, **given)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("space", "late"), [(spaces.Discrete(3), 3), (spaces.Box(0, 255, (), np.uint8), 300)]
)
def test_a_compiled_observation_that_leaves_its_space_is_named_and_not_learnt_from(
    space, late, tmp_path
):
    class Drifting:
        observation_space, action_space = space, spaces.Discrete(2)

        def reset(self, key):
            return jnp.int32(0), jnp.int32(0)

        def step(self, time, action, key):
            return time + 1, jnp.where(time < 20, 1, late), jnp.ones(1), time > 30, jnp.bool_(False)

    algo = rlkit.A3C(rlkit.actor_critic(space, spaces.Discrete(2), hidden=()))
    with pytest.raises(InputError, match=f"observation holds {late}"):
        train(3, algo, Drifting(), out=tmp_path)
    run = rlkit.load(tmp_path)
    assert run.state.updates == 1
    with pytest.raises(InputError, match=f"observation holds {late}"):
        run.evaluate(Drifting())


@pytest.mark.parametrize(
    "methods",
    [
        {"step": lambda self, action: (self.start, 1.0, False, {})},
        {"reset": lambda self, seed=None, options=None: self.start},
        {"reset": lambda self: self.start},
        {"__module__": "gym.core"},
    ],
)
def test_the_old_gym_interface_is_named_with_the_way_to_wrap_it(methods):
    bases = () if "__module__" in methods else (Giving,)
    with (
        pytest.raises(InputError, match=r"old Gym.*GymV21CompatibilityV0"),
        envs.make(type("Old", bases, methods)).open(1, 0) as pool,
    ):
        pool.reset()
        pool.step(np.zeros(1, int))


def test_an_unsupported_part_is_named_by_its_key():
    with pytest.raises(InputError, match=r"Text.* at \['mission'\]\[0\]"):
        envs.make(Giving, space=spaces.Dict(x=BYTES, mission=spaces.Tuple([spaces.Text(3)])))


@pytest.mark.parametrize("form", [tuple, np.concatenate])
def test_a_multidiscrete_mask_in_info_is_obeyed_and_a_model_without_one_refused(form):
    class Masked(Scripted):
        action_space, info = (
            spaces.MultiDiscrete([2, 3]),
            {"action_mask": form([np.int8([0, 1]), np.int8([1, 1, 0])])},
        )

        def reset(self, **arguments):
            return super().reset(**arguments)[0], self.info

        def step(self, action):
            sent.add(tuple(action.tolist()))
            return *super().step(0)[:4], self.info

    def play(observations):
        algo = Idle(rlkit.actor_critic(observations, Masked.action_space, hidden=()))
        rlkit.evaluate(algo, algo.init(jax.random.key(0)), Masked, deterministic=False)

    sent = set()
    play(envs.make(Masked).observation_space)
    assert sent == {(1, 0), (1, 1)}
    with pytest.raises(InputError, match=r"would take banned actions.*action_mask=False"):
        play(Masked.observation_space)


def paid():
    """Five steps that each pay 0.8."""
    return Scripted(lambda step: {"reward": 0.8})


def recorded():
    return wrappers.NormalizeReward(wrappers.RecordEpisodeStatistics(paid(), stats_key="raw"))


VECTOR = wrappers.vector


class EpisodicLifeEnv(gymnasium.Wrapper):
    """Named as Stable-Baselines3's is."""


@pytest.mark.parametrize(
    "env",
    [
        lambda: recorded,
        lambda: SyncVectorEnv([recorded] * 4),
        lambda: SyncVectorEnv([recorded] * 4, autoreset_mode="SameStep"),
        lambda: VECTOR.NormalizeReward(VECTOR.RecordEpisodeStatistics(SyncVectorEnv([paid] * 4))),
    ],
)
def test_a_recorded_episode_gives_the_tasks_own_return(env):
    run = train(2, env=env())
    np.testing.assert_allclose(
        [*run.history["episode_return"], *run.evaluate(episodes=6)], 4, rtol=1e-6
    )


@pytest.mark.parametrize(
    ("env", "name"),
    [
        (lambda: VECTOR.NormalizeObservation(SyncVectorEnv([paid])), "NormalizeObservation"),
        (lambda: SyncVectorEnv([paid, lambda: wrappers.NormalizeReward(paid())]), "Normalize"),
        (lambda: lambda: EpisodicLifeEnv(paid()), "EpisodicLifeEnv"),
        (
            lambda: lambda: wrappers.NormalizeReward(paid()),
            "NormalizeReward.*RecordEpisodeStatistics",
        ),
        (
            lambda: lambda: wrappers.RecordEpisodeStatistics(wrappers.ClipReward(paid(), 0, 0.5)),
            "ClipReward",
        ),
        (
            lambda: lambda: wrappers.NormalizeObservation(paid()),
            "NormalizeObservation.*normalize_observations",
        ),
        (lambda: VECTOR.NormalizeReward(SyncVectorEnv([paid] * 4)), "NormalizeReward"),
        (lambda: SyncVectorEnv([lambda: wrappers.ClipReward(paid(), 0, 0.5)] * 4), "ClipReward"),
    ],
)
def test_a_wrapper_that_alters_what_is_reported_is_refused(env, name):
    with pytest.raises(InputError, match=f"the wrapper {name}"):
        train(1, env=env())


def test_frozen_observation_statistics_are_part_of_the_task():
    def frozen():
        env = wrappers.NormalizeObservation(paid())
        env.obs_rms.mean += 100
        env.update_running_mean = False
        return env

    with envs.make(frozen).open(1, 0) as pool:
        assert pool.reset().max() < -90


def test_running_reward_statistics_are_not_passed_off_as_restored():
    with envs.make(recorded).open(1, 0) as pool:
        pool.reset()
        assert pool.snapshot() is None


@pytest.mark.slow
def test_such_a_wrapper_is_found_in_another_process_too():
    class Halved(gymnasium.RewardWrapper):
        def reward(self, reward):
            return reward / 2

    vector = AsyncVectorEnv([lambda: Halved(gymnasium.make("CartPole-v1"))], context="spawn")
    try:
        with pytest.raises(InputError, match="the wrapper Halved"):
            envs.make(vector)
    finally:
        vector.close()


@pytest.mark.parametrize("draw", [np.random.random, random.random])
def test_a_draw_from_a_global_generator_is_named_once(draw):
    with pytest.warns(UserWarning, match="global np.random") as caught:
        train(3, env=lambda: Scripted(lambda step: step > 20 and {"reward": draw()}))
    assert len(caught) == 1


def test_a_task_with_a_legacy_generator_trains_and_resumes_from_fresh_episodes(tmp_path):
    class Legacy(Scripted):
        np_random = np.random.RandomState(0)

    train(1, env=Legacy, out=tmp_path)
    with pytest.warns(rlkit.ResumeWarning, match="fresh episodes"):
        assert train(2, env=Legacy, out=tmp_path, resume=True).state.updates == 2


def test_an_id_without_its_version_or_its_module_is_understood():
    assert envs.describe("Hopper")["id"] == "Hopper-v5" and envs.is_compiled(envs.make("CartPole"))
    assert rlkit.presets.preset("trpo", "Hopper") == rlkit.presets.preset("trpo", "Hopper-v5")
    with pytest.raises(InputError, match="module:Id"):
        envs.make("highway-fast-v0")


@pytest.mark.slow
def test_a_host_environment_trains_under_the_users_mesh():
    with jax.set_mesh(jax.make_mesh((1,), ("data",))):
        run = train(2, algorithm(), "gymnasium:CartPole-v1")
        assert run.state.updates == 2 and run.evaluate(episodes=2).min() > 0
