"""Games of several agents, against plain loops over what the games themselves logged."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_speaker_listener_v4, simple_spread_v4
from numpy.testing import assert_allclose
from PIL import Image

import rlkit
from rlkit.algorithms import prepare_batch
from rlkit.errors import InputError
from rlkit.training.baseline import random_returns
from rlkit.training.recording import record
from tests.games import Market, episode_means
from tests.training.miniature import assert_same_run

SMALL = {"hidden": 8, "num_envs": 4, "rollout_length": 8, "schedule": "constant", "progress": False}
UPDATE = 4 * 3 * 8
AGENTS = Market.possible_agents
GAMMA, LAM, LENGTH = 0.9, 0.8, 150


def linear_value(x):
    agent = x["agent"] @ np.float32([0, 1, 2])
    return x["observation"].sum(-1) + x["privileged_state"][..., 0] + agent


class Keeper(rlkit.Algorithm):
    """Learns nothing, and keeps its trajectory's advantages and valid steps."""

    def init_extra(self, params):
        return np.zeros((LENGTH, 3), np.float32), np.zeros((LENGTH, 3), bool)

    def update(self, state, trajectory, key):
        batch = prepare_batch(self, state, trajectory, lam=LAM)
        return state.replace(
            updates=state.updates + 1, extra=(batch.advantage, trajectory.valid)
        ), {}


def keeper():
    env = rlkit.envs.make(Market)

    def uniform(x):
        return rlkit.distributions.Categorical(0 * x["agent"])

    spaces_ = env.observation_space, env.action_space
    options = {"normalize_observations": False, "policy_inputs": "agent"}
    model = rlkit.ActorCritic(*spaces_, uniform, linear_value, **options)
    return Keeper(model, gamma=GAMMA, scale_rewards=False)


def advantages_by_loop(log, agent):
    def value(observation, state):
        return observation.sum() + state[0] + AGENTS.index(agent)

    advantages = []
    for move in reversed([step["moves"][agent] for step in log if agent in step["moves"]]):
        future = 0 if move["terminated"] else value(*move["after"])
        advantage = move["reward"] + GAMMA * future - value(*move["before"])
        if advantages and not (move["terminated"] or move["truncated"]):
            advantage += GAMMA * LAM * advantages[0]
        advantages.insert(0, advantage)
    return advantages


def test_agents_that_join_and_leave_get_the_advantages_and_returns_of_a_plain_loop():
    log = []
    options = {"num_envs": 1, "rollout_length": LENGTH, "signals": ["cost"], "progress": False}
    run = rlkit.train(keeper(), lambda: Market(log), steps=3 * LENGTH, **options)
    advantage, valid = jax.device_get(run.state.extra)
    for row, agent in enumerate(AGENTS):
        assert_allclose(advantage[valid[:, row], row], advantages_by_loop(log, agent), 1e-4, 1e-4)
    assert run.history["step"].tolist() == [sum(len(step["moves"]) for step in log)]
    expected = episode_means(log)
    assert run.history["episodes"] == len(expected["return"]) > 20
    for name, values in expected.items():
        column = name if "cost" in name else f"episode_{name}"
        assert_allclose(run.history[column], values.mean(), 1e-5)


def test_an_evaluation_gives_each_games_means_over_the_agents_that_took_part():
    logs = []

    def build():
        logs.append([])
        return Market(logs[-1])

    algo = keeper()
    run = rlkit.Run(algo, rlkit.envs.make(build), algo.init(jax.random.key(0)), {}, {})
    played = run.play(episodes=12, num_envs=2, signals=["cost"], deterministic=False)
    for game, log in enumerate(logs[-2:]):
        for name, values in episode_means(log).items():
            assert_allclose(played[name][game::2], values[:6], 1e-5)


@pytest.mark.parametrize("masks", ["info", "observation"])
def test_masks_are_obeyed(masks):
    game = functools.partial(Market, masks=masks)
    assert (random_returns(game, episodes=8) > 0).all()
    rlkit.envs.check(game, steps=50)


def test_a_game_that_lists_its_agents_in_another_order_is_refused():
    class Reordered(Market):
        possible_agents = AGENTS[::-1]

    algo = keeper()
    run = rlkit.Run(algo, None, algo.init(jax.random.key(0)), {}, {"env": {"agents": list(AGENTS)}})
    with pytest.raises(InputError, match="same order"):
        run.evaluate(Reordered)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"stagger": 5}, {"workers": 2, "num_envs": 3}])
def test_a_run_resumes_bit_for_bit_in_mid_episode(options, tmp_path):
    options = SMALL | {"network": "gru", "signals": ["cost"]} | options
    whole = rlkit.train("a2c", Market, steps=4 * UPDATE, **options)
    rlkit.train("a2c", Market, steps=UPDATE, out=tmp_path, **options)
    assert_same_run(rlkit.resume(tmp_path, steps=4 * UPDATE, env=Market, progress=False), whole)


@pytest.mark.slow
def test_a_saved_policy_has_a_carry_for_each_agent_and_needs_no_state(tmp_path):
    options = SMALL | {"network": "gru", "head_scale": 1.0}
    env = rlkit.envs.make(simple_spread_v4.parallel_env, continuous_actions=True)
    run = rlkit.train("a2c", env, steps=UPDATE, out=tmp_path, **options)
    policy = rlkit.load(tmp_path).policy()
    alone = [rlkit.deploy.Policy(run.algo, run.state) for _ in range(3)]
    rng = np.random.default_rng(0)
    for present in ([0, 1, 2], [2, 0], [1, 2]):
        seen = {row: rng.normal(size=18) for row in present}
        actions = policy({f"agent_{row}": x for row, x in seen.items()} | {"common": None})
        assert actions.keys() == {f"agent_{row}" for row in present}
        for row, own in enumerate(alone):
            if row in present:
                expected = own({"observation": seen[row], "agent": row})
                assert_allclose(actions[f"agent_{row}"], expected, atol=1e-5)
            else:
                own.reset()
    with pytest.raises(InputError, match="for the agent 'agent_1'"):
        policy({"agent_1": np.zeros(3)})
    with pytest.raises(InputError, match="is an agent"):
        policy({"agent 1": np.zeros(18)})
    assert run.record_video(tmp_path / "game.gif").exists()


def test_a_video_has_a_frame_for_the_start_and_for_each_step(tmp_path):
    log = []
    algo = keeper()
    state = algo.init(jax.random.key(0))
    path = record(algo, state, lambda: Market(log), tmp_path / "game.gif")
    with Image.open(path) as video:
        assert video.n_frames == len(log) + 1 and log[-1]["is_over"]


@pytest.mark.slow
def test_a_saved_sweep_of_an_off_policy_algorithm_counts_the_agents_steps(tmp_path):
    options = SMALL | {"learning_starts": 20, "batch_size": 8, "out": tmp_path}
    rlkit.sweep("dqn", Market, {}, seeds=1, steps=2 * UPDATE, **options)
    loaded = rlkit.load_sweep(tmp_path)
    assert loaded.finished.all() and len(loaded.run(0, 0).history["step"]) == 2


def changed(**attributes):
    return type("Changed", (Market,), attributes)


def test_the_state_reaches_only_the_critic_and_only_if_there_is_one():
    model = rlkit.PPO.for_env(Market, hidden=4).model
    assert model.keys_read_by("policy") == {"observation", "agent"}
    assert set(model.observation_space) == {"observation", "agent", "privileged_state"}
    without = [
        rlkit.envs.make(Market, game_state=False),
        rlkit.envs.make(changed(state=Market.__base__.state)),
        rlkit.envs.make(changed(state={"a dict": "of its own"})),
    ]
    assert all(set(env.observation_space) == {"observation", "agent"} for env in without)
    rlkit.envs.check(Market, steps=50)


def test_a_policy_that_could_read_a_state_is_refused():
    with pytest.raises(InputError, match="for the critic alone"):
        rlkit.train("a2c", Market, features=lambda x: x["observation"], **SMALL)
    own = spaces.Dict(x=spaces.Discrete(2), privileged_state=spaces.Discrete(2))
    with pytest.raises(InputError, match="lies inside another part"):
        rlkit.PPO.for_env(changed(observation_space=lambda *_: own))


@pytest.mark.parametrize("needs_action", [True, False])
def test_an_agent_that_ends_and_plays_on_is_refused(needs_action):
    def step(game, actions):
        rewards = {x: actions[x] if needs_action else 0 for x in game.agents}
        observations, infos = game.observe(game.agents, 0)
        game.time += 1
        return observations, rewards, {"abe": game.time == 1}, {}, infos

    def reset(game, seed=None, options=None):
        Market.reset(game, seed)
        game.agents = ["zoe", "abe"]
        return game.observe(game.agents, 0)

    with rlkit.envs.make(changed(step=step, reset=reset)).open(1, 0) as pool:
        pool.reset()
        pool.step(np.zeros(3, int))
        with pytest.raises(InputError, match="'abe' was terminated or truncated, but goes on"):
            pool.step(np.zeros(3, int))


def test_agents_may_mask_different_parts():
    def reset(game, seed=None, options=None):
        Market.reset(game, seed)
        game.agents = ["zoe", "abe"]
        infos = {"zoe": {"action_mask": {"x": [1, 0]}}, "abe": {"action_mask": {"y": [0, 1]}}}
        return game.observe(game.agents, 0)[0], infos

    parts = spaces.Dict(x=spaces.Discrete(2), y=spaces.Discrete(2))
    with rlkit.envs.make(changed(reset=reset, action_space=lambda *_: parts)).open(1, 0) as pool:
        masks = pool.reset()["action_mask"]
    assert masks["x"][:2].tolist() == [[1, 0], [1, 1]] and masks["y"][1].tolist() == [0, 1]


def stepping(change):
    return changed(step=lambda self, actions: change(self, *Market.step(self, actions)))


def with_stranger(game, *results):
    game.agents.append("ghost")
    return results


VECTOR = type("ConcatVecEnv", (gymnasium.vector.VectorEnv,), {"__module__": "supersuit.vector.x"})
REFUSED = {
    "turn-based": (simple_spread_v4.env, "AEC API"),
    "turn-based, built": (simple_spread_v4.env(), "AEC API"),
    "built": (Market(), "pass a function"),
    "SuperSuit": (VECTOR(), "without pettingzoo_env_to_vec_env_v1"),
    "no possible agents": (changed(possible_agents=None), "no possible_agents"),
    "observations": (simple_speaker_listener_v4.parallel_env, "observation_space of 'listener_0'"),
    "actions": (
        changed(action_space=lambda _, agent: spaces.Discrete(3, start=int(agent == "max"))),
        "action_space of 'max'",
    ),
    "text": (changed(action_space=lambda *_: spaces.Text(5)), "action_space of 'zoe'"),
    "a stranger": (stepping(with_stranger), "'ghost' is not among"),
    "no reward": (stepping(lambda _, x, __, *rest: (x, {}, *rest)), "'zoe', the game gave it no"),
    "one reward": (stepping(lambda _, x, __, *rest: (x, 1.0, *rest)), "five dicts"),
}


@pytest.mark.parametrize(("env", "message"), REFUSED.values(), ids=REFUSED)
def test_a_game_that_cannot_be_taken_is_refused_by_name(env, message):
    with pytest.raises(InputError, match=message), rlkit.envs.make(env).open(1, 0) as pool:
        pool.reset()
        pool.step(np.zeros(3, int))
