import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from rlkit import envs
from tests.envs.tasks import Counter


def build(name, limit):
    return lambda: gymnasium.make(name, max_episode_steps=limit)


def row(tree, index):
    return np.hstack([leaf[index] for leaf in jax.tree.leaves(tree)]).tolist()


def transitions(env, count):
    """Each instance's real steps under action 1, with their true successors."""
    columns = [[], []]
    with env.open(2, 5) as pool:
        observation, paused = pool.reset(), np.zeros(2, bool)
        while min(map(len, columns)) < count:
            step = pool.step(np.ones(2, np.int32))
            successor = step.observation if pool.pauses else step.final_observation
            ended = step.terminated | step.truncated
            np.testing.assert_array_equal(step.first, paused if pool.pauses else ended)
            assert not step.reward[paused].any() and not ended[paused].any()
            for i in np.flatnonzero(~paused):
                outcome = step.reward[i], step.terminated[i], step.truncated[i]
                columns[i].append((row(observation, i), *outcome, row(successor, i)))
            observation, paused = step.observation, ended & pool.pauses
    return [column[:count] for column in columns]


def by_a_plain_loop(env, seed, count):
    def flat(observation):
        return np.hstack([observation]).tolist()

    observation, steps = env.reset(seed=seed)[0], []
    for _ in range(count):
        successor, reward, terminated, truncated, _ = env.step(1)
        cut = truncated and not terminated
        steps.append((flat(observation), reward, terminated, cut, flat(successor)))
        observation = env.reset()[0] if terminated or truncated else successor
    return steps


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("task", [("CartPole-v1", 2), ("CartPole-v1", 9), ("Blackjack-v1", 2)])
def test_every_mode_gives_the_steps_of_a_plain_loop(task, mode):
    vector = SyncVectorEnv([build(*task)] * 2, copy=False, autoreset_mode=mode)
    for other in AutoresetMode:  # These must not change the mode of the first.
        SyncVectorEnv([build(*task)], autoreset_mode=other)
    expected = [by_a_plain_loop(build(*task)(), seed, 60) for seed in (5, 6)]
    assert transitions(envs.make(vector), 60) == expected


def test_a_users_vector_environment_keeps_its_size_and_stays_open():
    vector = SyncVectorEnv([Counter] * 3)
    env = envs.make(vector)
    assert env.num_envs == 3 and env.observation_space == Counter().observation_space
    with pytest.raises(ValueError, match="pass num_envs=3"):
        env.open(4, 0)
    with pytest.raises(TypeError, match="already built"):
        envs.make(env, length=2)
    with env.open(3, 0) as pool:
        assert pool.reset().dtype == np.float32
        assert pool.snapshot() is None and not pool.restore({})
    assert not vector.closed


def test_a_vector_environment_from_a_function_is_ours_to_close():
    with envs.make(lambda: SyncVectorEnv([Counter] * 2)).open(2, 0) as pool:
        assert pool.reset().shape == (2, 2) and not pool.env.closed
    assert pool.env.closed
