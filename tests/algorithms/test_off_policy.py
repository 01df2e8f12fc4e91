"""SAC, TD3, DQN and PQN: their steps against float64 NumPy, and the values that they reach."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium import spaces
from scipy.special import rel_entr

import rlkit
from rlkit.algorithms import Replayed, Sample
from rlkit.distributions import Categorical, Deterministic, SquashedGaussian
from rlkit.errors import InputError
from rlkit.networks import QModel
from rlkit.pytrees import take
from tests.algorithms.cases import (
    CONTROLS,
    KEY,
    NUMBERS,
    WITH_MASK,
    Affine,
    assert_close,
    assert_same_bits,
    spoil_padding,
    trajectory,
    with_entry,
)
from tests.algorithms.oracle import gradient

ROWS, RATE, TAU = 6, 0.1, 0.3
PLAIN = {"optimizer": optax.sgd, "learning_rate": RATE, "tau": TAU, "max_grad_norm": None}
SMALL = {"capacity": 64, "batch_size": 8, "learning_starts": 0, "replay_ratio": 1, "n_step": 1}
SMALL |= {"scale_rewards": False}


class Critic(nn.Module):
    @nn.compact
    def __call__(self, x, action):
        return Affine(2, jnp.tanh, name="layer")(jnp.concatenate([x, action], -1)).sum(-1)


def squashed(y):
    return SquashedGaussian(y[..., :2], 0.3 * y[..., 2:])


def bounded(y):
    return Deterministic(jnp.tanh(y))


@functools.cache
def model(name):
    if name in ("DQN", "PQN"):
        return QModel(WITH_MASK, spaces.Discrete(3), Affine(3, Categorical), clip_observations=True)
    policy = Affine(4, squashed) if name == "SAC" else Affine(2, bounded)
    return QModel(NUMBERS, CONTROLS, policy, Critic(), clip_observations=True)


def weights(params):
    return {name: np.float64(jax.tree.leaves(x)[0]) for name, x in params.items()}


def affine(w, x):
    return x @ w[:-1] + w[-1]


def q(w, name, x, action):
    return np.tanh(affine(w[name], np.hstack([x, action]))).sum(1)


def lower_q(w, x, action):
    return np.minimum(q(w, "critic_1", x, action), q(w, "critic_2", x, action))


def critic_error(w, x, action, target):
    return np.mean([(q(w, name, x, action) - target) ** 2 for name in ("critic_1", "critic_2")])


def descended(loss, w, *names):
    slope = gradient(loss, w)
    return w | {name: w[name] - RATE * slope[name] for name in names}


def followed(target, w):
    return {name: (1 - TAU) * x + TAU * w[name] for name, x in target.items()}


def noise(key):
    return np.float64(jax.random.normal(key, (1, ROWS, 2))[0])


def learner(algo, steps_made):
    """A state whose target weights are not its own."""
    state = algo.init(KEY)
    target = jax.tree.map(lambda x: 0.1 - x, state.extra["target"])
    return state.replace(
        extra=state.extra | {"target": target, "gradient_steps": jnp.int32(steps_made)}
    )


def minibatch(algo):
    """A `Sample`, and its fields in NumPy. The last row has terminated."""
    rng = np.random.default_rng(0)
    x, after = rng.normal(size=(2, ROWS, 3)).astype(np.float32)
    reward, discount = rng.normal(0, 2, ROWS), np.array([0.9, 0.81, 0.9, 0.9, 0.729, 0])
    action, observations, mask = rng.uniform(-1, 1, (ROWS, 2)), (x, after), None
    if not algo.model.is_continuous:
        action, mask = rng.integers(3, size=ROWS), rng.random((ROWS, 3)) < 0.4
        mask[np.arange(ROWS), action] = True
        observations = [{"x": part, "action_mask": mask.astype(np.int8)} for part in observations]
    encoder, first = algo.model.encoder, np.ones((1, ROWS), bool)
    before, later = (
        Replayed(*encoder.encode(encoder.initial_normalizer(), take(part, None)), first)
        for part in observations
    )
    steps = (jnp.asarray(part)[None] for part in (action, reward, discount))
    return Sample(algo.model, before, *steps, later), (x, action, reward, discount, after, mask)


def one_step(algo, state, sample):
    return jax.jit(lambda algo, state: algo.gradient_step(state, sample, KEY))(algo, state)


@pytest.mark.parametrize("learned", [True, False])
def test_a_step_of_sac_is_the_papers(learned):
    settings = {"temperature": 0.4, "learn_temperature": learned, "policy_delay": 1}
    algo = rlkit.SAC(model("SAC"), **settings, **PLAIN)
    state, (sample, (x, raw, reward, discount, after, _)) = learner(algo, 1), minibatch(algo)
    w, old, keys = weights(state.params), weights(state.extra["target"]), jax.random.split(KEY)

    def draw(w, x, key):
        y, eps = affine(w["policy"], x), noise(key)
        std = np.exp(0.3 * y[:, 2:])
        action = np.tanh(y[:, :2] + std * eps)
        density = np.exp(-(eps**2) / 2) / (std * np.sqrt(2 * np.pi) * (1 - action**2))
        return action, np.log(density).sum(1)

    def policy_loss(w):
        action, log_prob = draw(w, x, keys[1])
        return np.mean(0.4 * log_prob - lower_q(w, x, action))

    action, log_prob = draw(w, after, keys[0])
    target = reward + discount * (lower_q(old, after, action) - 0.4 * log_prob)
    error = functools.partial(critic_error, x=x, action=np.tanh(raw), target=target)
    fitted = descended(error, w, "critic_1", "critic_2")
    entropy = -draw(w, x, keys[1])[1].mean()

    new, parts = one_step(algo, state, sample)
    assert_close(weights(new.params), descended(policy_loss, fitted, "policy"))
    assert_close(weights(new.extra["target"]), followed(old, fitted))
    assert_close(algo.alpha(new), 0.4 * np.exp(-RATE * (entropy + 2) * learned))
    got = [parts[name] for name in ("value_loss", "policy_loss", "entropy")]
    assert_close(got, [error(w), policy_loss(fitted), entropy])


@pytest.mark.parametrize("steps_made", [2, 3])
def test_a_step_of_td3_is_the_papers(steps_made):
    """The target's noise is drawn for each row and each dimension, and clipped."""
    algo = rlkit.TD3(
        model("TD3"),
        saturation_penalty=0,
        target_noise=0.8,
        target_noise_clip=0.7,
        policy_delay=3,
        **PLAIN,
    )
    state, (sample, fields) = learner(algo, steps_made), minibatch(algo)
    x, action, reward, discount, after, _ = fields
    w, old = weights(state.params), weights(state.extra["target"])
    smoothed = np.tanh(affine(old["policy"], after)) + np.clip(0.8 * noise(KEY), -0.7, 0.7)
    target = reward + discount * lower_q(old, after, smoothed.clip(-1, 1))
    error = functools.partial(critic_error, x=x, action=action, target=target)
    expected = descended(error, w, "critic_1", "critic_2")
    if steps_made == 3:
        expected = descended(
            lambda w: -q(w, "critic_1", x, np.tanh(affine(w["policy"], x))).mean(),
            expected,
            "policy",
        )
        old = followed(old, expected)

    new, parts = one_step(algo, state, sample)
    assert np.abs(smoothed).max() > 1
    assert_close((weights(new.params), weights(new.extra["target"])), (expected, old))
    assert_close(parts["value_loss"], error(w))


@pytest.mark.parametrize(
    ("double", "omega", "steps_made"),
    [(True, None, 4), (False, None, 3), (False, 5.0, 4), (True, 5.0, 4)],
)
def test_a_step_of_dqn_is_the_papers_and_its_target_obeys_the_mask(double, omega, steps_made):
    algo = rlkit.DQN(
        model("DQN"), double=double, mellowmax=omega, target_period=4, huber_threshold=1, **PLAIN
    )
    state, (sample, fields) = learner(algo, steps_made), minibatch(algo)
    (x, action, reward, discount, after, mask), rows = fields, np.arange(ROWS)
    w, old = weights(state.params), weights(state.extra["target"])
    values = affine(old["policy"], after)
    best = [np.where(mask, affine(z["policy"], after), -np.inf).argmax(1) for z in (old, w)]
    future = values[rows, best[double]]
    if omega:
        future = np.log((np.exp(omega * values) * mask).sum(1) / mask.sum(1)) / omega
    if omega and double:  # the online network's soft choice, less its KL from a uniform one
        choice = np.exp(omega * affine(w["policy"], after)) * mask
        choice /= choice.sum(1, keepdims=True)
        kl = rel_entr(choice, mask / mask.sum(1, keepdims=True)).sum(1)
        future = (choice * values).sum(1) - kl / omega

    def huber(w):
        error = np.abs(affine(w["policy"], x)[rows, action] - reward - discount * future)
        return np.where(error < 1, error**2 / 2, error - 0.5).mean()

    new, parts = one_step(algo, state, sample)
    expected = descended(huber, w, "policy")
    assert (best[0] != best[1]).any() and (best[0] != values.argmax(1)).any()
    assert_close((weights(new.params), parts["value_loss"]), (expected, huber(w)))
    assert_close(weights(new.extra["target"]), followed(old, expected) if steps_made == 4 else old)


def test_pqn_regresses_on_the_q_lambda_targets_of_a_plain_loop():
    settings = {name: x for name, x in PLAIN.items() if name != "tau"}
    algo = rlkit.PQN(
        model("PQN"), gamma=0.9, lam=0.6, scale_rewards=False, epochs=1, minibatches=1, **settings
    )
    data = trajectory("full", columns=("..x...", "..f...", ".Xf..x"))
    data = with_entry(data, "reward", (slice(3), 0), [0, 0, 1])
    state, valid, seen = algo.init(KEY), np.asarray(data.valid), data.observation
    w, x = weights(state.params), np.clip(seen["x"], -5, 5)
    value = np.where(seen["action_mask"], affine(w["policy"], x), -np.inf).max(-1)
    target = np.zeros(valid.shape)
    for t, env in reversed(list(np.ndindex(valid.shape))):
        goes_on = t + 1 < len(valid) and valid[t + 1, env]
        future = 0.4 * value[t + 1, env] + 0.6 * (target if goes_on else value)[t + 1, env]
        target[t, env] = data.reward[t, env] + 0.9 * future * ~data.terminated[t, env]

    def loss(w):
        taken = np.take_along_axis(affine(w["policy"], x[:-1]), data.action[..., None], -1)
        return np.mean((taken[..., 0] - target)[valid] ** 2) / 2

    new, info = rlkit.pqn_update(algo, state, data, KEY)
    assert target[2, 0] == 1
    assert_close(
        (weights(new.params), info.value_loss), (descended(loss, w, "policy"), 2 * loss(w))
    )


def test_a_duelling_head_adds_the_state_s_value_to_centred_advantages():
    head, x = rlkit.networks.DuelingHead(3, 1.0), np.float32([[[1, 2]]])
    values, params = head.init_with_output(KEY, x)
    bias, kernel = jax.tree.leaves(params)
    y = x[0, 0] @ kernel + bias
    assert_close(values.logits, y[0] + y[1:] - y[1:].mean())


@functools.cache
def small(name):
    return getattr(rlkit, name)(model(name), **SMALL | {"n_step": 2})


def data_for(name, **options):
    return trajectory("full" if name == "DQN" else "plain", **options)


@pytest.mark.parametrize("name", ["SAC", "DQN"])
def test_nan_in_padding_changes_nothing_and_nan_in_a_step_leaves_the_state(name):
    algo, data = small(name), data_for(name)
    state, info = algo.update(algo.init(KEY), data, KEY)
    assert info.finite and info.gradient_steps == data.valid.sum()
    assert_same_bits(algo.update(algo.init(KEY), spoil_padding(data), KEY), (state, info))
    after, info = algo.update(state, with_entry(data, "reward", (0, 0), np.nan), KEY)
    assert not info.finite
    assert_same_bits(after, state)


def test_gradient_steps_count_real_transitions_and_keep_a_fraction():
    algo = rlkit.DQN(model("DQN"), **SMALL | {"capacity": 512, "learning_starts": 10})
    algo = algo.replace(replay_ratio=0.3)
    for columns, updates in ((["..f"], 48), (["..f"] * 16, 3)):
        state, counts = algo.init(KEY), []
        for _ in range(updates):
            state, info = algo.update(state, data_for("DQN", columns=columns), KEY)
            counts.append(int(info.gradient_steps))
        assert sum(counts) == state.extra["gradient_steps"] == int(0.3 * (96 - 10))


def test_a_window_that_is_cut_short_loses_the_mean_reward_only_for_the_steps_that_it_has():
    class Reporting(rlkit.DQN):
        def gradient_step(self, state, sample, key):
            return state, {"value_loss": jnp.abs(sample.reward).max(), "q_mean": 0}

    algo = Reporting(model("DQN"), **SMALL | {"n_step": 3, "scale_rewards": True}, gamma=1)
    data = data_for("DQN", columns=(".x.x", ".x.x"))
    data = data.replace(
        reward=np.float32([[999, 1001]] * 4), first=data.first | (np.arange(5) == 0)[:, None]
    )
    _, info = algo.update(algo.init(KEY), data, KEY)
    # The centred running returns are -1, -2, 1 and 2, and no window holds more.
    assert 0 < info.value_loss <= 2 / 2.5**0.5 + 1e-4


@pytest.mark.parametrize(("columns", "steps"), [(("....", "...."), 1), ((".x..", "...."), 3)])
def test_sacs_targets_grow_to_three_rewards_once_an_episode_has_terminated_early(columns, steps):
    class Reporting(rlkit.SAC):
        def gradient_step(self, state, sample, key):
            return state, {"least": sample.discount.min(where=sample.discount > 0, initial=1)}

    algo = Reporting(model("SAC"), gamma=0.5, learning_starts=0, batch_size=64, capacity=64)
    state, data = algo.init(KEY), data_for("SAC", columns=columns)
    state, before = algo.update(state, data, KEY)
    _, after = algo.update(state, data, KEY)
    assert (before.least, after.least) == (0.5, 0.5**steps)


def test_raw_observations_are_stored_and_only_new_ones_move_the_statistics():
    class Reporting(rlkit.DQN):
        def gradient_step(self, state, sample, key):
            return state, {"value_loss": 0, "q_mean": sample.observation.inputs["x"].mean()}

    algo = Reporting(model("DQN"), **SMALL)
    state, data = algo.init(KEY), data_for("DQN", columns=("....", "...."))
    for level in (100, 300, 200):
        x = np.full_like(data.observation["x"], level)
        data = data.replace(observation=data.observation | {"x": x})
        state, info = algo.update(state, data, KEY)
    assert set(np.unique(state.buffer.items.frame["x"])) == {0, 100, 200, 300}
    statistics = state.normalizer["x"]
    assert_close((statistics.mean, statistics.var), (np.full(3, 200), np.full(3, 2e4 / 3)))
    # Drawn a third each, and read by the statistics of before: -1, 1 and 0.
    assert abs(info.q_mean) < 0.4


def test_the_random_and_the_greedy_action_obey_the_mask():
    algo = small("DQN").replace(initial_epsilon=0.3)
    state, count = algo.init(KEY), 4000
    x = np.ones((count, 3), np.float32)
    worst, second, _ = np.argsort(affine(weights(state.params)["policy"], x[0]))
    mask = np.tile(np.isin(np.arange(3), [worst, second]), (count, 1)).astype(np.int8)
    inputs = state, (), {"x": x, "action_mask": mask}, np.ones(count, bool), KEY
    chosen, greedy = algo.act(*inputs), algo.act(*inputs, deterministic=True)
    assert set(np.unique(chosen.action)) == {worst, second}
    assert abs(np.mean(chosen.action == worst) - 0.15) < 0.02
    assert_close(np.exp(chosen.log_prob), np.where(chosen.action == worst, 0.15, 0.85))
    assert np.all(greedy.action == second)
    assert_close(greedy.value[0], affine(weights(state.params)["policy"], x[0])[second])


def test_epsilon_is_1_until_learning_starts_and_falls_by_transitions():
    algo = rlkit.DQN(model("DQN"), learning_starts=10, exploration_steps=100, final_epsilon=0.2)
    state = algo.init(KEY)
    got = [algo.epsilon(state.replace(extra={"transitions": jnp.int32(n)})) for n in (9, 50, 999)]
    assert_close(got, [1, 0.6, 0.2])


@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_actions_are_uniform_at_first_and_the_value_is_that_of_the_chosen_action(name):
    algo = small(name).replace(learning_starts=5)
    state, x = algo.init(KEY), np.ones((4000, 3), np.float32)
    inputs = state, (), x, np.ones(len(x), bool), KEY
    quartiles = np.quantile(algo.act(*inputs).env_action, [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quartiles, np.linspace(-0.1, 0.1, 5), atol=0.004)
    chosen = algo.act(*inputs, deterministic=True)
    assert_close(chosen.value, lower_q(weights(state.params), x, 10 * chosen.env_action))


def test_the_target_entropy_counts_every_number_of_an_action():
    built = rlkit.SAC.build_model(NUMBERS, spaces.Box(-1, 1, (2, 3)), hidden=())
    algo = rlkit.SAC(built, **SMALL, **PLAIN).replace(replay_ratio=0.5, temperature=1)
    data = trajectory(columns=["..f"])
    data = data.replace(action=np.zeros((3, 1, 6), np.float32))
    state, info = algo.update(algo.init(KEY), data, KEY)
    assert info.gradient_steps == 1
    assert_close(state.extra["log_temperature"], -RATE * (info.entropy + 6))


@pytest.mark.parametrize("n_step", [1, 3])
def test_a_cut_bootstraps_from_its_own_final_observation_and_a_termination_does_not(n_step):
    """Every step pays 1. The first environment is always in state 3, and is cut. The second goes
    through 0, 1 and 2 and terminates. After a cut comes state 0, whose value is another."""
    table = QModel(spaces.Discrete(4), spaces.Discrete(1), Affine(1, Categorical))
    settings = {"gamma": 0.9, "n_step": n_step, "target_period": 10, "replay_ratio": 400}
    algo = rlkit.DQN(table, **SMALL | PLAIN | settings | {"tau": 1, "learning_rate": 0.5})
    data = trajectory("full", columns=("...f", "..Xf"))
    data = data.replace(
        observation=np.int32([[3, 3, 3, 3, 0], [0, 1, 2, 0, 0]]).T,
        action=np.zeros((4, 2), np.int32),
        reward=np.ones((4, 2), np.float32),
    )
    state, _ = algo.update(algo.init(KEY), data, KEY)
    values = algo.act(state, (), np.arange(4), np.ones(4, bool), KEY, True).value
    np.testing.assert_allclose(values, [2.71, 1.9, 1, 10], atol=0.01)


UNBOUNDED = spaces.Box(-np.inf, np.inf, (1,))


@pytest.mark.parametrize(
    ("name", "actions", "settings", "message"),
    [
        ("SAC", spaces.Discrete(2), {}, "needs a Box of actions.*use DQN, PQN or PPO"),
        ("TD3", UNBOUNDED, {}, "finite bounds.*declare them"),
        ("DQN", CONTROLS, {}, "needs Discrete actions.*use SAC, TD3 or PPO"),
        ("PQN", spaces.MultiBinary(2), {}, "needs Discrete actions.*use PPO or TRPO"),
        ("DQN", spaces.Discrete(2), {"value_dropout": 0.1}, "no critic has a torso of its own"),
        ("DQN", spaces.Discrete(2), {"critics": 2}, "this model has none"),
        ("SAC", CONTROLS, {"scale_actions": False}, "cannot have scale_actions=False"),
        ("TD3", CONTROLS, {"head": "squashed"}, "use head='deterministic'"),
    ],
)
def test_a_misfit_is_refused_with_the_way_out(name, actions, settings, message):
    kind = getattr(rlkit, name)
    with pytest.raises(InputError, match=message):
        kind(kind.build_model(NUMBERS, actions, **settings))


@pytest.mark.parametrize("name", ["SAC", "TD3", "DQN", "PQN"])
def test_an_actor_critic_is_refused_with_the_way_out(name):
    actions = CONTROLS if name in ("SAC", "TD3") else spaces.Discrete(2)
    with pytest.raises(TypeError, match=f"use rlkit.{name}.for_env"):
        getattr(rlkit, name)(rlkit.actor_critic(NUMBERS, actions, scale_actions=False))
