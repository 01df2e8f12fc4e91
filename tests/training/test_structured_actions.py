"""Actions with parts, through every way to train and to act. `Plant` checks each that it gets."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

import rlkit
from rlkit.distributions import Categorical, Gaussian, Product
from rlkit.errors import InputError
from rlkit.training.baseline import random_returns
from tests.structured import ACTIONS, BOXES, Plant, episode
from tests.training.miniature import assert_same, assert_same_run

SMALL = {"hidden": 8, "num_envs": 4, "rollout_length": 8, "schedule": "constant", "progress": False}
MASKED = functools.partial(Plant, "info")
SEEN = Plant.observation_space
MODE_AND_POWER = spaces.Dict(mode=spaces.Discrete(3), power=spaces.Box(0, 10, (1,)))


def test_raw_samples_hold_the_parts_in_sorted_order_and_map_both_ways():
    model = rlkit.actor_critic(SEEN, ACTIONS, hidden=4)
    raw = np.float32([[1, 0, -1, 0.5, 1, 2, 0]])
    action = jax.device_get(model.env_action(raw))
    expected = {"alarm": [[1, 0]], "dosing": ([[-3000, 4500]], [[1, 2]]), "valve": [1]}
    assert jax.tree.map(np.ndarray.tolist, action) == expected
    np.testing.assert_allclose(model.raw_action(action), raw)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [("trpo", {"network": "gru"}), ("ppo", {"head": "squashed"}), ("replay-a3c", {"capacity": 99})],
)
def test_on_policy_algorithms_obey_a_mask_by_part_and_a_saved_policy_acts(name, settings, tmp_path):
    run = rlkit.train(name, MASKED, steps=96, out=tmp_path, **SMALL, **settings)
    assert run.history["finite"].all()
    policy = rlkit.load(tmp_path).policy(deterministic=False)
    env = MASKED()
    episode(env, lambda x: policy({"observation": x, "action_mask": env.mask()}))


@pytest.mark.parametrize("masks", ["info", "method", "observation"])
def test_random_actions_obey_a_mask_from_any_source(masks):
    assert np.isfinite(random_returns(functools.partial(Plant, masks), episodes=4)).all()


@pytest.mark.parametrize(("masks", "mode"), [("info", "SameStep"), ("method", "NextStep")])
def test_a_vector_environment_gives_its_masks_by_part(masks, mode):
    env = gymnasium.vector.SyncVectorEnv([lambda: Plant(masks)] * 4, autoreset_mode=mode)
    assert np.isfinite(random_returns(env, episodes=8)).all()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_a_run_resumes_bit_for_bit_in_mid_episode(workers, tmp_path):
    options = SMALL | {"workers": workers}
    whole = rlkit.train("a2c", MASKED, steps=128, **options)
    rlkit.train("a2c", MASKED, steps=64, out=tmp_path, **options)
    assert_same_run(rlkit.resume(tmp_path, steps=128, env=MASKED, progress=False), whole)


class Guess(rlkit.envs.CompiledEnv):
    """It pays for the mode 2, and for a power of 8."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = MODE_AND_POWER

    def reset(self, key):
        return jnp.zeros(1), jnp.zeros(1)

    def step(self, state, action, key):
        reward = (action["mode"] == 2) - jnp.abs(action["power"][0] - 8) / 4
        return state, state, reward, jnp.bool_(True), jnp.bool_(False)


@pytest.mark.slow
def test_a_compiled_sweep_learns_both_parts():
    grid = {"max_kl": [0.03, 0.05]}
    options = {"hidden": 8, "rollout_length": 32, "progress": False}
    swept = rlkit.sweep("trpo", Guess(), grid, seeds=1, steps=10_000, **options)
    for index in range(2):
        action = swept.run(index, 0).policy()(np.zeros(1))
        assert action["mode"] == 2 and action["power"] == pytest.approx(8, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_nested_boxes_train_and_their_recordings_are_replayed(name):
    env = functools.partial(Plant, actions=BOXES)
    run = rlkit.train(name, env, steps=96, learning_starts=32, batch_size=8, **SMALL)
    policy = run.policy()
    recorded = episode(env(), lambda x: jax.tree.map(np.asarray, policy(x)))
    trajectory = rlkit.Trajectory.from_episodes([recorded])
    state, info = run.algo.update(run.state, trajectory, jax.random.key(0))
    assert info.finite and state.extra["transitions"] == run.state.extra["transitions"] + 7


def expert(env):
    def act(_):
        valve = int(np.flatnonzero(env.mask()["valve"])[-1]) + 1
        dosing = np.float32([0, 5000]), np.array([1, 1])
        return {"valve": valve, "dosing": dosing, "alarm": np.int8([0, 1])}

    return act


@pytest.mark.slow
def test_a_clone_reads_steps_or_parts_and_copies_every_part():
    env = MASKED()
    by_step = episode(env, expert(env))
    by_part = by_step | {"actions": jax.tree.map(lambda *x: np.array(x), *by_step["actions"])}
    algo = rlkit.A3C.for_env(MASKED, hidden=8)
    states = [
        rlkit.clone(algo, [x] * 2, epochs=600, learning_rate=0.02, progress=False)
        for x in (by_step, by_part)
    ]
    assert_same(*(state.params for state in states))
    policy = rlkit.deploy.Policy(algo, states[0])
    for x, info, wanted in zip(
        *map(by_step.get, ("observations", "infos", "actions")), strict=False
    ):
        got = policy({"observation": x, **info})
        np.testing.assert_allclose(got["dosing"][0], wanted["dosing"][0], atol=200)
        assert got["valve"] == wanted["valve"] and data_equivalence(got["alarm"], wanted["alarm"])
    assert rlkit.train("a2c", MASKED, steps=32, start_from=states[0], **SMALL).history["finite"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"valve": 1}, "its mask bans"), ({"valve": 0}, "outside"), ({"dosing": ()}, "lacks actions")],
)
def test_a_demonstration_with_a_wrong_part_is_refused(change, message):
    env = MASKED()
    recorded = episode(env, expert(env))
    recorded["actions"][0] |= change
    with pytest.raises(InputError, match=message):
        rlkit.clone("a2c", [recorded], env=MASKED, hidden=8)


@pytest.mark.slow
def test_an_agent_answers_in_parts_and_learns():
    env = Plant()
    agent = rlkit.Agent(rlkit.A3C.for_env(env, hidden=8), rollout_length=4)
    observation, _ = env.reset(seed=0)
    for _ in range(4):
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        info = agent.observe(observation, reward, terminated, truncated)
    assert info.finite


def test_a_policy_of_ones_own_must_be_nested_as_the_space_is():
    def parts(x):
        return {"mode": Categorical(x[..., [0, 1, 1]]), "power": Gaussian(x[..., :1], 0.0)}

    def model(policy):
        return rlkit.ActorCritic(SEEN, MODE_AND_POWER, policy, lambda x: x[..., 0])

    assert model(lambda x: Product(parts(x))).action_shape == (2,)
    with pytest.raises(InputError, match="nested as those of"):
        model(lambda x: Product(tuple(parts(x).values())))
    with pytest.raises(InputError, match="needs a Product"):
        model(lambda x: Gaussian(x, 0.0))


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (spaces.MultiBinary(8), "make action_mask a dict by part"),
        (spaces.Dict(valve=spaces.MultiBinary(2)), r"action_mask\['valve'\] must have one entry"),
        (spaces.Dict(vale=spaces.MultiBinary(3)), r"action_mask\['vale'\] must have one entry"),
    ],
)
def test_a_mask_that_is_ambiguous_or_does_not_fit_is_refused(mask, message):
    with pytest.raises(InputError, match=message):
        rlkit.actor_critic(spaces.Dict(x=SEEN, action_mask=mask), ACTIONS)


@pytest.mark.parametrize("name", ["SAC", "DQN"])
def test_an_algorithm_that_cannot_take_a_mix_names_those_that_can(name):
    with pytest.raises(InputError, match="PPO or TRPO"):
        getattr(rlkit, name).for_env(Plant)
