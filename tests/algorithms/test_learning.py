"""Tasks whose best action and value are known."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from gymnasium import spaces

import rlkit
from rlkit.algorithms import ALGORITHMS
from rlkit.distributions import Categorical
from rlkit.envs.compiled import CompiledEnv
from tests.algorithms.cases import KEY
from tests.training import miniature
from tests.training.test_constraints import case as constrained
from tests.training.test_off_policy import THRUST
from tests.training.test_off_policy import case as off_policy

# The short runs change only floats of programs that other tests compile.
JERKY_POLE = miniature.ENV.replace(force_mag=30.0)


def late_mean(run, column):
    return np.nanmean(run.history[column][-30:])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trpo", "a2c", "a3c", "ppo", "replay-a3c", "dqn", "pqn"])
def test_a_short_run_learns_to_hold_a_pole_for_most_of_its_20_steps(name):
    kind = ALGORITHMS[name].__name__
    if name in ("dqn", "pqn"):
        algo = off_policy(kind)["algo"].replace(learning_rate=0.01, exploration_steps=5000)
    else:
        algo = miniature.algorithm(kind)
    if name == "dqn":
        algo = algo.replace(replay_ratio=0.5)
    workers = {"workers": 4, "asynchronous": True} if name == "a3c" else {}
    run = miniature.train(400, algo, JERKY_POLE, **workers)
    assert run.history["episode_return"][0] < 14 and late_mean(run, "episode_return") > 18


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SAC", "TD3"])
def test_a_short_run_learns_to_push_a_cart(name):
    algo = off_policy(name)["algo"].replace(learning_rate=0.01, replay_ratio=0.5)
    run = miniature.train(100, algo, THRUST)
    assert late_mean(run, "episode_return") > 0.8 * THRUST.best_return(24)  # at random it is 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["CPO", "LagrangianPPO"])
def test_a_short_run_learns_to_push_a_cart_at_its_limit(name):
    run = miniature.train(600, constrained(name)["algo"].replace(learning_rate=0.01), THRUST)
    assert late_mean(run, "episode_return") > 0.8 * THRUST.best_return(5)
    assert late_mean(run, "episode_cost") == pytest.approx(5, rel=0.2)


class Rooms(CompiledEnv):
    """Naming the room pays 1. Room 0 then terminates, and only a time limit ends room 1.

    At gamma 0.8 their values are 1 and 5. Taking the limit for an end would give under 2.
    """

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self, key):
        room = jax.random.bernoulli(key).astype(jnp.int32)
        return (room, jnp.int32(0)), room

    def step(self, state, action, key):
        room, time = state
        return (room, time + 1), room, jnp.float32(action == room), room == 0, time >= 2


A3C = {"lam": 1, "value_coef": 0.5, "max_grad_norm": 0.5, "standardize_advantages": False}
REPLAY = {"capacity": 512, "batch_size": 64, "gradient_steps": 2}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        pytest.param("A3C", A3C, marks=pytest.mark.slow),
        pytest.param("TRPO", {}, marks=pytest.mark.learning),
        pytest.param("ReplayA3C", REPLAY, marks=pytest.mark.learning),
    ],
)
def test_each_kind_of_critic_learns_the_best_actions_value(name, settings):
    model = rlkit.actor_critic(Rooms.observation_space, Rooms.action_space, hidden=())
    if name != "TRPO":
        settings = {**settings, "value_learning_rate": None}
    common = {"gamma": 0.8, "entropy_coef": 0, "scale_rewards": False, "optimizer": "adam"}
    schedule = {"learning_rate": 0.1, "schedule": "linear", "schedule_updates": 400}
    algo = getattr(rlkit, name)(model, **common, **schedule, **settings)
    plan = {"num_envs": 16, "rollout_length": 8}
    state, history = rlkit.train_scan(algo, Rooms(), KEY, updates=400, **plan)
    assert np.all(history["finite"])
    step = algo.act(state, (), np.arange(2), np.ones(2, bool), KEY, deterministic=True)
    assert step.action.tolist() == [0, 1] and np.exp(step.log_prob).min() > 0.98
    np.testing.assert_allclose(step.value, [1, 5], rtol=0.03)


SIGNS = spaces.Box(-1, 1, (1,))
CONTEXTS = np.tile(np.float32([[-1], [1]]), (64, 1))


def learn_bandit(model, reward_of):
    """TRPO on one-step episodes in the contexts -1 and 1. Gives its prediction and best action."""
    critic = {"learning_rate": 0.02, "value_epochs": 2, "value_minibatch_size": 64}
    trpo = rlkit.TRPO(model, max_kl=0.02, damping=0.01, entropy_coef=0, **critic)
    observation, first = np.stack([CONTEXTS] * 2), np.ones((2, len(CONTEXTS)), bool)

    def update(state, key):
        act_key, update_key = jax.random.split(key)
        step = trpo.act(state, (), CONTEXTS, first[0], act_key)
        numbers = step.action[None], step.log_prob[None], reward_of(step.env_action)[None]
        return trpo.update(
            state, rlkit.Trajectory(observation, first, *numbers, first[1:]), update_key
        )

    @jax.jit
    def run(key):
        state, infos = jax.lax.scan(update, trpo.init(key), jax.random.split(key, 80))
        best = trpo.act(state, (), CONTEXTS[:2], first[0, :2], key, deterministic=True)
        return trpo.predict(state, (), observation[:1, :2], first[:1, :2]), best, infos

    out, best, infos = jax.device_get(run(KEY))
    assert infos.finite.all() and infos.kl.max() <= np.float32(0.02)
    return out, best


class LinenTorso(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.elu(nn.Dense(4)(x))


class NNXTorso(nnx.Module):
    def __init__(self, rngs):
        self.layer = nnx.Linear(1, 4, rngs=rngs)

    def __call__(self, x):
        return jnp.tanh(self.layer(x))


@jax.custom_vjp
def doubled(x):
    """A layer that forward mode cannot enter."""
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, cotangent: (2 * cotangent,))


class WholePolicy(nn.Module):
    @nn.compact
    def __call__(self, x):
        return Categorical(doubled(nn.Dense(3, kernel_init=nn.initializers.zeros)(x)))


THREE = spaces.Discrete(3, start=-1)


def built(space, **options):
    return lambda: rlkit.actor_critic(SIGNS, space, hidden=(), **options)


CHOICES = {
    "mellowmax": (built(THREE, head="mellowmax"), [-1, 1]),
    "linen and estimate_q": (built(THREE, network=LinenTorso(), estimate_q=True), [-1, 1]),
    "multi-discrete": (built(spaces.MultiDiscrete([2, 3])), [[0, 2], [1, 0]]),
    "bernoulli": (built(spaces.MultiBinary(2)), [[0, 1], [1, 0]]),
    "nnx": (lambda: built(THREE, network=NNXTorso(nnx.Rngs(0)))(), [-1, 1]),
    "whole": (lambda: rlkit.ActorCritic(SIGNS, THREE, WholePolicy(), nn.Dense(1)), [-1, 1]),
}


@pytest.mark.learning
@pytest.mark.parametrize("name", CHOICES)
def test_a_model_learns_the_right_choice_in_each_context(name):
    build, answers = CHOICES[name]
    right = np.array(answers * 64)

    def reward_of(action):
        return (action == right).reshape(len(right), -1).mean(1) + CONTEXTS[:, 0]

    out, best = learn_bandit(build(), reward_of)
    assert best.env_action.tolist() == answers and np.exp(best.log_prob).min() > 0.95
    np.testing.assert_allclose(best.value, [0, 2], atol=0.1)
    if out.q is not None:
        np.testing.assert_allclose(out.q[0, [0, 1], [0, 2]], [0, 2], atol=0.1)


@pytest.mark.learning
@pytest.mark.parametrize("head", ["state_dependent_std", "squashed"])
def test_a_gaussian_head_finds_the_best_control_and_its_deviation_shrinks(head):
    model = built(spaces.Box(-2, 4, (1,)), head=head)()
    out, best = learn_bandit(model, lambda action: -jnp.square(action - CONTEXTS)[:, 0])
    np.testing.assert_allclose(best.env_action[:, 0], [-1, 1], atol=0.05)
    assert np.exp(out.distribution.unsquashed.log_std).max() < 0.1
