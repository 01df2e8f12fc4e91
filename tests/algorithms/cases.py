"""Two tiny models, each algorithm on both, and trajectories. Sharing them shares compilations."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium import spaces

import rlkit
from rlkit.distributions import Categorical, Gaussian

NUMBERS = spaces.Box(-np.inf, np.inf, (3,))
CONTROLS = spaces.Box(-0.1, 0.1, (2,))
WITH_MASK = spaces.Dict(action_mask=spaces.MultiBinary(3), x=NUMBERS)
KEY = jax.random.key(0)
MOMENTUM = 0.5
# A fresh state then reads observations as they are, which keeps the oracles short.
AS_GIVEN = {"clip_observations": True, "scale_actions": False}

# A string for each environment, a letter for each step. "." goes on, "f" is padding,
# "x" terminates and resets at once, and "X" terminates and leaves padding, as Gymnasium does.
COLUMNS = ("..f.x..", "f.Xf...", "....x.x")


class Affine(nn.Module):
    """One matrix, whose last row is the bias, and then a fixed function."""

    size: int
    then: object = None

    @nn.compact
    def __call__(self, x):
        x = x["x"] if isinstance(x, dict) else x
        w = self.param("w", nn.initializers.normal(0.3), (x.shape[-1] + 1, self.size), jnp.float32)
        y = x @ w[:-1] + w[None, -1:]
        return self.then(y) if self.then else y


def gaussian(y):
    return Gaussian(y[..., :2], 0.3 * y[..., 2:])


def momentum(rate):
    return optax.sgd(rate, momentum=MOMENTUM)


@functools.cache
def plain_model():
    return rlkit.ActorCritic(NUMBERS, CONTROLS, Affine(4, gaussian), Affine(1), **AS_GIVEN)


@functools.cache
def masked_model(shared=True):
    networks = Affine(3, Categorical), Affine(3)
    torso = Affine(3, jnp.tanh) if shared else None
    return rlkit.ActorCritic(
        WITH_MASK, spaces.Discrete(3), *networks, shared=torso, estimate_q=True, **AS_GIVEN
    )


NAMES = ("TRPO", "A3C", "PPO", "ReplayA3C")
KINDS = ("plain", "full")


@functools.cache
def algorithm(name, kind="plain"):
    """A "plain" algorithm has its options off. A "full" one has them on, and an action mask."""
    full = kind == "full"
    settings = {
        "gamma": 0.9,
        "learning_rate": 0.05,
        "entropy_coef": 0.07,
        "optimizer": momentum,
        "scale_rewards": full,
        "normalize_values": False,
        "reward_clip": 1.0 if full else None,
        "schedule": "linear" if full else "constant",
        "schedule_updates": 4 if full else None,
    }
    if name != "TRPO":
        settings["max_grad_norm"] = 0.2 if full else None
        settings["value_learning_rate"] = 0.11 if full else None
    if name != "ReplayA3C":
        settings |= {"lam": 0.8, "standardize_advantages": full}
    settings |= {
        "TRPO": {
            "max_kl": 0.02,
            "final_max_kl": None,
            "damping": 0.1,
            "cg_iterations": 2 if full else 30,
            "max_backtracks": 2,
            "value_epochs": 2,
            "value_minibatch_size": 64,
        },
        "A3C": {"value_coef": 0.3},
        "PPO": {
            "value_coef": 0.3,
            "clip": 0.15,
            "value_clip": 0.01 if full else None,
            "epochs": 3,
            "minibatches": 1,
        },
        "ReplayA3C": {
            "capacity": 24,
            "batch_size": 16,
            "gradient_steps": 2,
            "importance_weighting": full,
            "max_importance_weight": 1.1 if full else 1.0,
            "absorbing_terminals": full,
        },
    }[name]
    model = masked_model(shared=name != "TRPO") if full else plain_model()
    return getattr(rlkit, name)(model, **settings)


def letters(columns):
    return np.array([list(column) for column in columns]).T


def trajectory(kind="plain", seed=0, columns=COLUMNS):
    """Random steps in the given layout. The log-probabilities are those of some other policy."""
    rng, layout = np.random.default_rng(seed), letters(columns)
    steps, width = layout.shape

    def normal(mean, deviation, *shape):
        return rng.normal(mean, deviation, shape).astype(np.float32)

    observation = normal(1, 2, steps + 1, width, 3)
    action, log_prob = normal(0, 1, steps, width, 2), normal(-3, 0.3, steps, width)
    if kind == "full":
        action = rng.integers(3, size=(steps, width), dtype=np.int32)
        mask = rng.random((steps + 1, width, 3)) < 0.7
        mask[:-1] |= np.eye(3, dtype=bool)[action]
        mask[-1, :, 0] = True
        observation = {"action_mask": mask.astype(np.int8), "x": observation}
        log_prob = normal(-0.9, 0.2, steps, width)
    first = np.vstack([np.arange(width) == width - 1, np.isin(layout, ["x", "f"])])
    reward, terminated = normal(0.5, 2, steps, width), np.isin(layout, ["x", "X"])
    before = normal(0, 3, width)
    return rlkit.Trajectory(observation, first, action, log_prob, reward, terminated, (), before)


def spoil_padding(data, columns=COLUMNS):
    """Put NaN, or nonsense where that does not fit, wherever no update may look."""
    layout = letters(columns)
    filler = layout == "f"
    unused = np.pad(filler, ((0, 1), (0, 0)), constant_values=True)
    unused[1:] &= layout != "."

    def spoil(x, where):
        x = np.array(x)
        x[where] = {"float32": np.nan, "int32": -77, "int8": 0}[x.dtype.name]
        return x

    fields = {name: spoil(getattr(data, name), filler) for name in ("action", "log_prob", "reward")}
    observation = jax.tree.map(lambda x: spoil(x, unused), data.observation)
    return data.replace(observation=observation, **fields)


def with_entry(data, name, index, value):
    """The trajectory with one entry of one field changed."""
    array = np.array(getattr(data, name))
    array[index] = value
    return data.replace(**{name: array})


@functools.cache
def trained(name, kind="plain"):
    """An algorithm and its state after one update, so with statistics and momentum."""
    algo = algorithm(name, kind)
    return algo, algo.update(algo.init(KEY), trajectory(kind, seed=9), KEY)[0]


@jax.jit
def play(algo, state, carry, observation, first):
    """Act step by step on given observations. Returns the actions and the carries before them."""

    def step(carry, row):
        chosen = algo.act(state, carry, *row)
        return chosen.carry, (chosen, carry)

    keys = jax.random.split(KEY, len(first) - 1)
    return jax.lax.scan(step, carry, (observation[:-1], first[:-1], keys))[1]


def flat(tree):
    return np.concatenate([np.ravel(x).astype(np.float64) for x in jax.tree.leaves(tree)])


def assert_same_bits(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, a), b in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        assert np.asarray(a).tobytes() == np.asarray(b).tobytes(), jax.tree_util.keystr(path)


def assert_close(actual, expected):
    np.testing.assert_allclose(flat(actual), flat(expected), rtol=1e-3, atol=2e-5, equal_nan=False)
