"""Equal models share compilations, and models survive the trip to a worker."""

import subprocess
import sys

import cloudpickle
import flax.linen as nn
import jax
import numpy as np
import pytest
from flax import nnx
from gymnasium import spaces

import rlkit
from rlkit.descriptions.values import fingerprint
from rlkit.networks import Sequential
from rlkit.networks.isolation import is_built_in
from rlkit.networks.layers import ACTIVATIONS
from tests.networks.weights import random_weights

BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)


def dense(scale=1.0):
    return nn.Dense(2, kernel_init=nn.initializers.orthogonal(scale))


VARIANTS = [
    dict,
    lambda: {"hidden": [3]},
    lambda: {"activation": "relu"},
    lambda: {"network": "gru"},
    lambda: {"value_network": "shared"},
    lambda: {"head": "mellowmax"},
    lambda: {"head_scale": 1},
    lambda: {"estimate_q": True},
    lambda: {"features": jax.numpy.sin},
    lambda: {"normalize_observations": False},
    lambda: {"action_space": spaces.Discrete(3, start=1)},
    lambda: {"observation_space": spaces.Box(-1, 2, (2,))},
    lambda: {"network": nn.Sequential([dense(), nn.relu])},
    lambda: {"network": nn.Sequential([dense(2.0), nn.relu])},
    lambda: {"network": Sequential([dense(), dense()])},
    lambda: {"network": Sequential([dense()] * 2)},
]


def build(options):
    defaults = {"observation_space": BOX, "action_space": CHOICE}
    return rlkit.actor_critic(**{**defaults, **options})


def test_models_are_equal_exactly_if_they_were_built_alike():
    models = [build(variant()) for variant in VARIANTS]
    assert len(set(models)) == len(VARIANTS)
    for model, variant in zip(models, VARIANTS, strict=True):
        for twin in (build(variant()), cloudpickle.loads(cloudpickle.dumps(model))):
            assert twin == model and hash(twin) == hash(model)


def test_a_users_closures_are_never_taken_for_each_other():
    one, two = (build({"features": lambda x, k=k: k * x}) for k in (1, 2))
    assert one != two


def test_a_rebuilt_model_compiles_nothing(compilations):
    size = jax.jit(lambda model, x: x * model.encoder.size, static_argnums=0)
    size(build({}), 1)
    rebuilt = build({})
    with compilations() as names:
        assert size(rebuilt, 1).item() == 2
    assert not names


@pytest.mark.slow
def test_classes_defined_in_a_notebook_work_in_another_process():
    class Torso(nn.Module):
        width: int

        @nn.compact
        def __call__(self, x):
            return nn.Dense(self.width)(x)

    class Scaled(rlkit.TRPO):
        scale: float = 1.0
        offset: int = 0

    def run(algo, state):
        x, first = np.ones((2, 1, 2), np.float32), np.zeros((2, 1), bool)
        out = algo.predict(state, algo.initial_carry(1), x, first)
        return algo.scale * (out.value + out.distribution.logits[..., 0]) + algo.offset

    critic = nnx.SimpleCell(2, 2, rngs=nnx.Rngs(0))
    model = build({"network": Torso(3), "value_network": critic, "features": lambda x: 2 * x})
    algo = Scaled(model, scale=3, offset=5)
    state = jax.tree.map(np.abs, random_weights(algo.init))
    worker = (
        "import pickle, sys, jax; run, *arguments = pickle.load(sys.stdin.buffer); "
        "print(*jax.jit(run)(*arguments).ravel())"
    )
    done = subprocess.run(
        [sys.executable, "-c", worker],
        input=cloudpickle.dumps((run, algo, state)),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    values = list(map(float, done.stdout.split()))
    np.testing.assert_allclose(values, np.ravel(jax.jit(run)(algo, state)), rtol=1e-5)


@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_a_pickled_torso_is_still_the_same_and_built_in(activation):
    torso = rlkit.networks.MLP((4,), activation)
    copy = cloudpickle.loads(cloudpickle.dumps(torso))
    assert is_built_in(copy) and fingerprint(copy) == fingerprint(torso)
