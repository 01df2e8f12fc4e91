"""What each driver hands to the update, against plain loops."""

import contextlib

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlkit
from rlkit.algorithms import prepare_batch
from tests.training.miniature import small_model

GAMMA, LIMIT, UPDATES, WIDTH, LENGTH = 0.9, 5, 6, 3, 7
SEEN = []


class Spy(rlkit.Algorithm):
    """Learns nothing, and shows each trajectory with its advantages and its update's key."""

    def update(self, state, trajectory, key):
        advantage = prepare_batch(self, state, trajectory, lam=0.8).advantage
        shown = trajectory, advantage, jax.random.key_data(key)
        jax.debug.callback(lambda *x: SEEN.append(jax.device_get(x)), *shown)
        return state, {"step": jnp.float32(7)}


def spy_on(algo, env, updates, num_envs, length):
    SEEN.clear()
    shape = {"num_envs": num_envs, "rollout_length": length}
    run = rlkit.train(algo, env, steps=updates * num_envs * length, progress=False, **shape)
    jax.effects_barrier()
    return run, *zip(*SEEN, strict=True)


def walk(observation, action):
    """Action -1 or 0 moves left or right; the third step from the middle ends the task."""
    tag, place, time = observation
    place, time = place + 2 * action + 1, time + 1
    return (tag, place, time), place + time / 4, abs(place) >= 3, time >= LIMIT


class CompiledWalk:
    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Discrete(2, start=-1)

    def reset(self, key):
        state = jnp.array([jax.random.uniform(key), 0, 0])
        return state, state

    def step(self, state, action, key):
        state, reward, *ending = walk(state, action)
        logs = {"time": state[2], "noise": jax.random.uniform(key)}
        return jnp.stack(state), jnp.stack(state), reward, *ending, logs


class HostWalk(gymnasium.Env):
    """It overwrites one observation buffer."""

    observation_space, action_space = CompiledWalk.observation_space, CompiledWalk.action_space

    def __init__(self):
        self.buffer = np.zeros(3, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = self.np_random.random(), 0, 0
        return self.buffer, {}

    def step(self, action):
        self.buffer[:], *outcome = walk(self.buffer.tolist(), action)
        return self.buffer, *outcome, {}


def copying_walk():
    """Gymnasium's same-step mode hands out the final observation after the reset, uncopied."""
    return gymnasium.wrappers.TransformObservation(HostWalk(), np.copy, None)


@pytest.fixture(scope="module", params=["compiled", "host", "same-step"])
def walked(request):
    env = {
        "compiled": CompiledWalk,
        "host": lambda: HostWalk,
        "same-step": lambda: SyncVectorEnv([copying_walk] * WIDTH, autoreset_mode="SameStep"),
    }[request.param]()
    ends = CompiledWalk.observation_space, CompiledWalk.action_space
    model = rlkit.actor_critic(*ends, network="lstm", hidden=4, head_scale=1.0)
    return request.param, *spy_on(Spy(model, gamma=GAMMA), env, UPDATES, WIDTH, LENGTH)


def real_steps(trajectories, column):
    """`(update, trajectory, t)` of each real step of one environment."""
    for update, data in enumerate(trajectories):
        for t in np.flatnonzero(data.valid[:, column]):
            yield update, data, t


def test_layout_step_counts_and_returns_equal_a_plain_loop(walked):
    driver, run, trajectories, *_ = walked
    counts, times, endings = np.zeros(UPDATES, int), np.zeros(UPDATES), set()
    episodes, tags = [[] for _ in range(UPDATES)], []
    for i in range(WIDTH):
        now, total, discounted = None, 0.0, 0.0
        for update, data, t in real_steps(trajectories, i):
            assert data.first[t, i] == (now is None)
            if now is None:
                now, total, discounted = (float(data.observation[t, i, 0]), 0, 0), 0.0, 0.0
                tags.append(now[0])
            if t == 0:
                assert data.running_return[i] == pytest.approx(discounted, abs=1e-5)
            assert tuple(data.observation[t, i]) == now
            now, reward, terminated, cut = walk(now, int(data.action[t, i]) - 1)
            assert (data.reward[t, i], data.terminated[t, i]) == (reward, terminated)
            counts[update] += 1
            times[update] += now[2]
            total, discounted = total + reward, GAMMA * discounted + reward
            if not terminated:
                assert tuple(data.observation[t + 1, i]) == now
            if t + 1 < len(data.reward) and driver != "same-step":  # which also pads
                assert data.valid[t + 1, i] == (terminated or not cut)
            if terminated or cut:
                episodes[update].append((total, now[2]))
                endings.add((terminated, cut))
                now = None
    assert endings == {(True, False), (False, True), (True, True)}
    assert len(set(tags)) == len(tags)
    assert (counts.sum() == UPDATES * WIDTH * LENGTH) == (driver == "same-step")
    history, means = run.history, np.array([np.mean(ended, axis=0) for ended in episodes])
    np.testing.assert_array_equal(history["step"], counts.cumsum(), strict=True)
    np.testing.assert_array_equal(history["episodes"], list(map(len, episodes)))
    np.testing.assert_allclose(history["episode_return"], means[:, 0], rtol=1e-6)
    np.testing.assert_allclose(history["episode_length"], means[:, 1], rtol=1e-6)
    assert (history["info_step"] == 7).all()
    if driver == "compiled":
        np.testing.assert_allclose(history["time"], times / counts, rtol=1e-6)
        assert len(set(history["noise"])) == UPDATES


def test_an_lstm_replay_gives_the_rollouts_log_probabilities(walked):
    _, run, trajectories, *_ = walked

    def log_probs(carry, observation, first):
        return np.asarray(
            run.algo.predict(run.state, carry, observation, first).distribution.log_probs
        )

    for data in trajectories:  # from the stored carry
        table = log_probs(data.carry, data.observation, data.first)[:-1]
        replayed = np.take_along_axis(table, data.action[..., None], -1)[..., 0]
        np.testing.assert_allclose(replayed[data.valid], data.log_prob[data.valid], atol=1e-5)
    for i in range(WIDTH):  # from the start of the run, with no stored carry
        rows = [
            (d.observation[t, i], d.first[t, i], d.action[t, i], d.log_prob[t, i])
            for _, d, t in real_steps(trajectories, i)
        ]
        observation, first, action, log_prob = map(np.array, zip(*rows[:30], strict=True))
        table = log_probs(run.algo.initial_carry(1), observation[:, None], first[:, None])
        np.testing.assert_allclose(table[np.arange(30), 0, action], log_prob, atol=1e-5)


def test_no_random_key_is_used_twice(walked):
    _, _, trajectories, _, keys = walked
    assert len({key.tobytes() for key in keys}) == UPDATES
    # One key for several steps, updates or environments would make their actions agree.
    action = np.array([data.action[:LENGTH] for data in trajectories])
    for axis in range(3):
        assert 0.3 < np.mean(np.diff(action, axis=axis) != 0) < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("limit", [2, 9])
def test_every_reset_mode_gives_the_same_returns_and_advantages(limit):
    def build():  # always left, so that the padding steps' random numbers do not matter
        env = gymnasium.make("CartPole-v1", max_episode_steps=limit)
        return gymnasium.wrappers.TransformAction(env, lambda _: 0, env.action_space)

    # The modes fit different numbers of steps into a rollout, so its statistics must not count.
    model = small_model(head_scale=0.01, normalize_observations=False)
    results, algo = [], Spy(model, gamma=GAMMA, scale_rewards=False)
    for mode in [None, *AutoresetMode]:
        with contextlib.closing(SyncVectorEnv([build] * 4, autoreset_mode=mode or "NextStep")) as v:
            run, (data,), (advantage,), _ = spy_on(algo, v if mode else build, 1, 4, 21)
        assert run.history["step"][0] == data.valid.sum()
        assert run.history["episode_return"] == run.history["episode_length"]
        if limit == 2:
            paused = mode in (None, AutoresetMode.NEXT_STEP)
            assert run.history["step"][0] == 4 * (14 if paused else 21)
            assert run.history["episode_return"][0] == 2
        ended = data.terminated | data.truncated
        two_episodes = data.valid & (np.cumsum(ended, 0) - ended < 2)
        results.append([x.T[two_episodes.T] for x in (advantage, data.terminated, data.reward)])
    assert results[0][1].any() == (limit == 9)
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1e-5)
