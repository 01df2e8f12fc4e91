"""Replayed sequences, against loops that take one step of one episode at a time."""

import functools

import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import rlkit
from rlkit.algorithms.common.sample import sequences
from rlkit.networks.observations import Encoded
from rlkit.replay import Replay
from tests.networks.weights import random_weights
from tests.replay.test_trajectories import WIDTH, Player, rollout
from tests.training.miniature import assert_same_run

KEY = jax.random.key(0)
BURN_IN, LENGTH, N_STEP, GAMMA = 3, 4, 2, 0.9


def filled(stack, capacity):
    """A ring that has wrapped, and by the observation that it leaves, each step's episode."""
    replay = Replay(spaces.Box(0, 9999, (stack,)), stack)
    buffer = replay.create(np.zeros(stack, np.float32), np.float32(0), capacity)
    players = [Player(number, stack) for number in range(WIDTH)]
    add = jax.jit(lambda buffer, data: replay.add(buffer, data).write())
    for _ in range(20):
        buffer = add(buffer, rollout(players))
    episodes = [episode for player in players for episode in player.episodes]
    places = {step[0]: (episode, time) for episode in episodes for time, step in enumerate(episode)}
    return replay, buffer, places


@pytest.mark.parametrize("stack", [1, 2])
def test_a_window_has_the_steps_of_its_episode_before_and_after_its_start(stack):
    replay, buffer, places = filled(stack, capacity=80)
    starts = replay.starts(buffer, KEY, 300)
    window = jax.device_get(replay.window(buffer, starts, LENGTH, before=BURN_IN))
    lost = set()
    for column in range(300):
        seen = list(map(tuple, window.observation[:, column].tolist()))
        episode, time = places[seen[BURN_IN]]
        rows = np.flatnonzero(window.valid[:, column])
        expected = episode[time - (BURN_IN - rows[0]) : time + LENGTH]
        assert [seen[row] for row in rows] == [step[0] for step in expected]
        assert window.terminated[rows, column].tolist() == [step[2] for step in expected]
        assert rows[0] == 0 or window.first[rows[0], column]
        if BURN_IN - rows[0] < min(time, BURN_IN):
            lost.add(id(episode))
    assert len(lost) <= WIDTH  # the ring has overwritten the start of each one's oldest episode


def test_a_later_observation_is_uniform_over_the_rest_of_the_episode():
    replay, buffer, places = filled(1, capacity=60)
    starts = replay.starts(buffer, KEY, 20_000)
    now = np.asarray(replay.window(buffer, starts, 1).observation[0, :, 0])
    later, has_later = jax.device_get(replay.later(buffer, starts, KEY, horizon=3))
    for start in np.unique(now):
        episode, time = places[(start,)]
        rest = [step[3][0] for step in episode[time : time + 3] if not step[2]]
        assert (has_later[now == start] == bool(rest)).all()
        goals, counts = np.unique(later[now == start], return_counts=True)
        if rest:
            assert goals.tolist() == rest
            assert_allclose(counts / counts.sum(), 1 / len(rest), atol=0.1)


def window_of(action):
    """A whole window, one that begins its episode, one that is cut and one that terminates."""
    rng = np.random.default_rng(0)
    steps = BURN_IN + LENGTH
    first = np.zeros((steps + 1, 4), bool)
    terminated = np.zeros((steps, 4), bool)
    first[1 : BURN_IN + 1, 1] = first[BURN_IN + 3 :, 2] = first[BURN_IN + 2 :, 3] = True
    terminated[BURN_IN + 1, 3] = True
    observation, reward = rng.normal(size=(steps + 1, 4, 3)), rng.normal(size=(steps, 4))
    data = rlkit.Trajectory(observation, first, action, 0 * reward, reward, terminated)
    return jax.tree.map(jax.numpy.asarray, data)


def stepwise(model, name, params, window, column, since, action=None):
    """One network's output at each row from `since` on, with a carry that starts there."""
    carry, outputs = model.initial_carry(1), {}
    run, advance = (jax.jit(f, static_argnums=0) for f in (model.run, model.advance))
    for row in range(since, len(window.first)):
        x = Encoded(window.observation[row, column][None, None], None)
        first = window.first[row, column][None, None]
        own_action = None if action is None else np.reshape(action(row), (1, 1, -1))
        outputs[row] = run(name, params, carry, x, first, own_action)
        carry = advance((name,), params, carry, x, first)
    return outputs


def errors_by_loop(window, column, q, next_value):
    """`q` and `next_value` are functions of a row."""
    end = BURN_IN + int(window.valid[BURN_IN:, column].sum())
    for row in range(BURN_IN, end):
        stop = min(row + N_STEP, end)
        target = sum(GAMMA**k * window.reward[row + k, column] for k in range(stop - row))
        if not window.terminated[stop - 1, column]:
            target += GAMMA ** (stop - row) * next_value(stop)
        yield q(row) - target


def learner(kind, actions, **settings):
    options = {"network": "gru", "hidden": (5, 4), "normalize_observations": False}
    algo = kind(kind.build_model(spaces.Box(-9, 9, (3,)), actions, **options), **settings)
    params = random_weights(algo.model.init)
    target = jax.tree.map(lambda x: 0.1 - x, params)
    return algo, rlkit.algorithms.LearnerState(
        params, None, None, None, 0, extra={"target": target}
    )


def test_dqns_loss_on_sequences_is_that_of_a_loop():
    algo, state = learner(rlkit.DQN, spaces.Discrete(2), double=False)
    window = window_of(np.random.default_rng(1).integers(2, size=(BURN_IN + LENGTH, 4)))
    sample = sequences(algo.model, None, window, GAMMA, N_STEP, BURN_IN)
    errors = []
    for column in range(4):
        own = stepwise(algo.model, "policy", state.params, window, column, since=0)
        slow = stepwise(algo.model, "policy", state.extra["target"], window, column, since=1)
        errors += errors_by_loop(
            window,
            column,
            lambda row, own=own, c=column: own[row].logits[0, 0, window.action[row, c]],
            lambda row, slow=slow: slow[row].logits.max(),
        )
    assert len(errors) == 12
    loss, _ = jax.jit(lambda: algo.loss(state.params, state, sample))()
    assert_allclose(loss, np.mean(np.square(errors)) / 2, 1e-4)

    def loss_of(observed):
        return algo.loss(state.params, state, sample._replace(observation=observed))[0]

    gradient = jax.jit(jax.grad(loss_of, allow_int=True))(sample.observation)
    assert not gradient.inputs[~sample.observation.used].any() and gradient.inputs.any()


def test_the_burn_in_has_no_gradient():
    algo, state = learner(rlkit.DQN, spaces.Discrete(2))
    window = window_of(np.zeros((BURN_IN + LENGTH, 4), int))
    window = window.replace(observation=window.observation.at[BURN_IN:].set(0))
    sample = sequences(algo.model, None, window, GAMMA, N_STEP, BURN_IN)
    gradient, _ = jax.jit(jax.grad(lambda p: algo.loss(p, state, sample), has_aux=True))(
        state.params
    )
    kernels = [x for x in jax.tree.leaves(gradient) if x.ndim == 2]
    assert [x.shape for x in kernels if not x.any()] == [(3, 5)]  # which read only the burn-in


def test_td3s_critics_on_sequences_are_those_of_a_loop():
    algo, state = learner(rlkit.TD3, spaces.Box(-1, 1, (1,)), target_noise=0)
    window = window_of(np.random.default_rng(1).uniform(-1, 1, (BURN_IN + LENGTH, 4, 1)))
    sample = sequences(algo.model, None, window, GAMMA, N_STEP, BURN_IN)

    def errors_of(column):
        run = functools.partial(stepwise, algo.model, window=window, column=column)
        slow = state.extra["target"]
        policy = run("policy", slow, since=1)
        names = algo.model.ensemble
        targets = [run(x, slow, since=1, action=lambda row: policy[row].mode()) for x in names]
        for name in names:
            q = run(name, state.params, since=0, action=lambda row: window.action[row, column])
            yield from errors_by_loop(window, column, q.get, lambda r: min(x[r] for x in targets))

    errors = [error for column in range(4) for error in errors_of(column)]
    loss, _ = jax.jit(lambda: algo.critic_loss(state.params, state, sample, KEY))()
    assert_allclose(loss, np.mean(np.square(errors)), 1e-4)


def test_a_burn_in_is_refused_for_a_feed_forward_model():
    with pytest.raises(rlkit.errors.InputError, match="no effect in DQN with a feed-forward"):
        rlkit.DQN.for_env("CartPole-v1", burn_in=4)


@pytest.mark.slow
def test_a_recurrent_run_is_saved_and_resumes_bit_for_bit(tmp_path):
    options = {"network": "lstm", "hidden": (4, 4), "batch_size": 16, "sequence_length": 4}
    options |= {"learning_starts": 8, "rollout_length": 16, "progress": False}
    whole = rlkit.train("sac", "Pendulum-v1", steps=64, **options)
    rlkit.train("sac", "Pendulum-v1", steps=32, out=tmp_path, **options)
    assert_same_run(rlkit.resume(tmp_path, steps=64, progress=False), whole)
    assert rlkit.load(tmp_path).policy()(np.zeros(3)).shape == (1,)


@pytest.mark.learning
def test_recurrent_dqn_recalls_a_cue():
    run = rlkit.train("dqn", "rlkit:Recall", network="gru", steps=30_000, progress=False)
    assert run.evaluate(episodes=200).mean() > 0.9
