from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.algorithms import Algorithm
from tests.training.miniature import algorithm, assert_close, small_model

ZEROS = np.zeros(4, np.float32)


class Count(NamedTuple):
    count: int
    odd: float


class Recorder(Algorithm):
    """Keeps what it is given, and learns nothing."""

    seen: object = None

    def update(self, state, trajectory, key):
        self.seen(trajectory, key)
        count = state.updates + 1
        return state.replace(updates=count), Count(count, jnp.where(count % 2, count, jnp.nan))


def recording_agent(model=None, **options):
    trajectories, keys = [], []

    def seen(trajectory, key):
        trajectories.append(trajectory)
        keys.append(tuple(jax.random.key_data(key).tolist()))

    algo = Recorder(model or algorithm().model, gamma=0.5, seen=seen)
    return rlkit.Agent(algo, **options), trajectories, keys


def play(agent, steps, seed=0, between=lambda step: None):
    """The loop that a user writes for one environment. Returns the actions and the returns."""
    env = gymnasium.make("CartPole-v1")
    observation, actions, returns = env.reset(seed=seed)[0], [], [0]
    for step in range(steps):
        actions.append(agent.act(observation))
        between(step)
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        agent.observe(observation, reward, terminated, truncated)
        returns[-1] += reward
        if terminated or truncated:
            observation, returns = env.reset()[0], [*returns, 0]
    return actions, returns[:-1]


def quick_learner():
    model = rlkit.actor_critic(spaces.Box(-9, 9, (4,)), spaces.Discrete(2), hidden=(16,))
    return rlkit.A3C(model, learning_rate=0.01, lam=0.95, standardize_advantages=True)


@pytest.mark.learning
def test_a_loop_for_one_environment_learns_cartpole():
    _, returns = play(rlkit.Agent(quick_learner(), rollout_length=128), 6000)
    assert np.mean(returns[-10:]) > 66  # three times a random policy's


@pytest.mark.learning
def test_a_loop_for_a_batch_learns_cartpole():
    agent = rlkit.Agent(quick_learner(), rollout_length=32)
    mode = {"autoreset_mode": gymnasium.vector.AutoresetMode.DISABLED}
    envs = gymnasium.make_vec("CartPole-v1", 8, vectorization_mode="sync", vector_kwargs=mode)
    observation, running, returns = envs.reset(seed=0)[0], np.zeros(8), []
    while agent.steps < 16_000:
        observation, reward, terminated, truncated, _ = envs.step(agent.act(observation))
        agent.observe(observation, reward, terminated, truncated)
        running += reward
        if (ended := terminated | truncated).any():
            observation, _ = envs.reset(options={"reset_mask": ended})
            returns, running = [*returns, *running[ended]], running * ~ended
    assert np.mean(returns[-20:]) > 66


def test_the_trajectory_has_a_padding_step_after_a_cut_and_none_after_a_termination():
    agent, trajectories, _ = recording_agent(rollout_length=5)
    steps = [(1, 2, 0, 0), (2, 3, 0, 1), (10, 11, 1, 0), (20, 21, 0, 0), (21, 22, 0, 0)]
    buffer, sent, infos = np.zeros(4), [], []
    for before, after, terminated, truncated in steps:
        buffer[:] = before  # an environment may overwrite one array
        sent.append(agent.act(buffer))
        buffer[:] = after
        infos.append(agent.observe(buffer, after / 2, terminated, truncated))
    (got,), real = trajectories, [0, 1, 3, 4, 5]
    assert [info is None for info in infos] == [True] * 4 + [False]
    assert got.observation[:7, 0, 0].tolist() == [1, 2, 3, 10, 20, 21, 22]
    assert np.flatnonzero(got.first[:7]).tolist() == [0, 3, 4]
    assert np.flatnonzero(got.valid).tolist() == real
    assert np.flatnonzero(got.terminated).tolist() == [3]
    assert np.flatnonzero(got.truncated).tolist() == [1, 5]  # the padding cuts the last one too
    assert got.reward[real, 0].tolist() == [1, 1.5, 5.5, 10.5, 11]
    assert got.action[real, 0].tolist() == sent
    assert agent.steps == 5


def test_memory_and_running_returns_cross_updates_and_reset_at_endings():
    agent, trajectories, keys = recording_agent(algorithm("A3C", "gru").model, rollout_length=4)
    observations = np.random.default_rng(0).normal(size=(13, 2, 4))
    for t in range(12):
        agent.act(observations[t])
        agent.observe(observations[t + 1], 1.0, [t == 2, False], [False, t == 5])
    for got in trajectories:
        out = agent.algo.predict(agent.state, got.carry, got.observation[:-1], got.first[:-1])
        replayed = out.distribution.log_prob(got.action)
        np.testing.assert_allclose(replayed[got.valid], got.log_prob[got.valid], atol=1e-5)
    assert trajectories[1].running_return.tolist() == [1, 1.875]
    assert not trajectories[1].first[0].any()
    assert len(set(keys)) == 3


@pytest.mark.slow
def test_evaluation_in_mid_episode_changes_no_bit_of_a_recurrent_agents_training():
    def evaluate(step):
        if step % 7 == 3:
            with disturbed.eval_mode(deterministic=step % 2 == 0):
                play(disturbed, 9, seed=step)

    quiet, disturbed = (rlkit.Agent(algorithm("A3C", "gru"), rollout_length=12) for _ in range(2))
    assert play(disturbed, 50, between=evaluate) == play(quiet, 50)
    assert_close(disturbed.state, quiet.state, 0)
    assert (disturbed.steps, disturbed.state.updates) == (50, 4)


def test_evaluation_takes_the_mode_from_a_fresh_carry_at_each_start():
    agent = rlkit.Agent(algorithm("A3C", "gru"))
    observations = np.random.default_rng(0).normal(size=(8, 2, 4)).astype(np.float32)
    first = np.arange(8)[:, None] == [0, 4]
    expected = agent.algo.predict(agent.state, agent.algo.initial_carry(2), observations, first)
    agent.act(ZEROS)  # training has another width, and is in mid-step
    for _ in range(2):
        with agent.eval_mode():
            for t in range(8):
                assert_close(agent.act(observations[t]), expected.distribution.mode()[t], 0)
                agent.observe(observations[t], 0, [False, t == 3])
    with agent.eval_mode(deterministic=False):
        assert {agent.act(ZEROS) for _ in range(40)} == {0, 1}


def test_the_seed_decides_the_actions():
    first, again, other = (play(recording_agent(seed=seed)[0], 40) for seed in (1, 1, 2))
    assert first == again != other


def test_statistics_average_a_window_and_pass_over_nan():
    agent = recording_agent(rollout_length=1, window=3)[0]
    assert agent.statistics() == {}
    play(agent, 5)
    assert agent.statistics() == {"count": 4, "odd": 4}


def test_a_loaded_agent_goes_on_as_the_saved_one_does(tmp_path):
    saved, loaded = (
        rlkit.Agent(algorithm("A3C", "gru"), seed=s, rollout_length=12) for s in (0, 1)
    )
    play(saved, 11)
    saved.act(ZEROS)
    saved.observe(ZEROS, 1, True)
    saved.save(tmp_path / "agent")
    play(loaded, 17)
    loaded.load(str(tmp_path / "agent"))
    assert (loaded.steps, loaded.statistics()) == (12, {})
    assert play(loaded, 30) == play(saved, 30)
    assert_close(loaded.state, saved.state, 0)
    with pytest.raises(rlkit.CheckpointError, match="another model"):
        rlkit.Agent(algorithm()).load(tmp_path / "agent")
    with_relu = rlkit.A3C(small_model(network="gru", activation="relu"))
    with pytest.raises(rlkit.CheckpointError, match="activation='tanh'"):
        rlkit.Agent(with_relu).load(tmp_path / "agent")
    with pytest.raises(rlkit.CheckpointError, match="holds no agent"):
        loaded.load(tmp_path)


def test_a_reward_that_is_not_finite_is_named_and_the_agent_goes_on():
    agent = rlkit.Agent(algorithm("A3C", "gru"), rollout_length=12)
    before = agent.state
    play(agent, 11)
    agent.act(ZEROS)
    with pytest.raises(rlkit.NonFiniteError, match="reward in the update at step 12"):
        agent.observe(ZEROS, np.nan, True)
    assert_close(agent.state, before, 0)
    play(agent, 12)
    assert agent.state.updates == 1
    assert {"value_mean", "entropy", "explained_variance"} <= agent.statistics().keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (spaces.Discrete(3, start=5), spaces.Box(-0.1, 0.1, (2,), np.float64)),
        (
            spaces.Dict(a=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])),
            spaces.Discrete(3, start=-1),
        ),
    ],
)
def test_every_action_is_in_its_space_and_the_loss_gets_the_raw_one(
    observation_space, action_space
):
    model = rlkit.actor_critic(observation_space, action_space, hidden=(2,))
    agent, trajectories, _ = recording_agent(model, rollout_length=20)
    observation_space.seed(0)
    sent = []
    for _ in range(20):
        sent.append(agent.act(observation_space.sample()))
        agent.observe(observation_space.sample(), 0, False)
    assert all(map(action_space.contains, sent))
    assert trajectories[0].action.max() > np.max(sent)
    batch = gymnasium.vector.utils.batch_space(observation_space, 3).sample()
    with agent.eval_mode():
        assert agent.act(batch).shape == (3, *action_space.shape)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda agent: agent.act(ZEROS), RuntimeError, "act was called twice"),
        (lambda agent: agent.act(np.zeros((2, 4))), ValueError, "has 1 environments, got 2"),
        (lambda agent: agent.act(np.zeros((0, 4))), ValueError, "observation must have shape"),
        (lambda agent: agent.act((ZEROS, {})), ValueError, "observation does not fit"),
        (lambda agent: agent.observe(ZEROS[:3], 0, False), ValueError, "must have shape"),
        (lambda agent: agent.observe(ZEROS, [0, 1], False), ValueError, "reward must be"),
        (lambda agent: agent.observe(ZEROS, None, False), TypeError, "reward must be"),
        (lambda agent: agent.observe(ZEROS, 0, False, {"a": 1}), TypeError, "truncated must be"),
        (lambda agent: rlkit.Agent(agent.algo, rollout_length=0), ValueError, "rollout_length"),
        (lambda agent: rlkit.Agent(agent.algo.model), TypeError, "must be an algorithm"),
        (lambda agent: rlkit.Agent(agent.algo.replace(gamma=[0, 1])), ValueError, "one number"),
    ],
)
def test_a_mistake_is_named_and_loses_no_step(call, error, message):
    agent = rlkit.Agent(algorithm())
    agent.act(ZEROS)
    with pytest.raises(error, match=message):
        call(agent)
    agent.observe(ZEROS, 0, False)
    assert agent.steps == 1
    with pytest.raises(RuntimeError, match="without act"):
        agent.observe(ZEROS, 0, False)
