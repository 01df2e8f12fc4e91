import flax.linen as nn
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from rlkit import PPO, actor_critic, distributions
from rlkit.distributions import Deterministic
from rlkit.networks import MLP, Critics, Model, Network, register_network, torsos
from rlkit.networks.builder import build_model
from rlkit.networks.observations import Encoded
from tests.networks.weights import random_weights, shapes_of, unit_statistics
from tests.references import relative_error

BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
X = np.random.default_rng(1).uniform(-1, 1, (4, 2, 2)).astype(np.float32)
FIRST = np.zeros((4, 2), bool)


def weight_shapes(*arguments, **options):
    params = jax.eval_shape(actor_critic(*arguments, **options).init, jax.random.key(0))
    return {name: [s for s in shapes_of(part) if len(s) > 1] for name, part in params.items()}


def predict(model, params, x=X):
    def run(params):
        encoded = model.encoder.encode(unit_statistics(model), x)
        return model.apply(params, model.initial_carry(2), encoded, FIRST)

    return jax.device_get(jax.jit(run)(params))


def test_an_mlp_equals_numpy():
    model = actor_critic(BOX, CHOICE, hidden=[5, 4], activation="relu")
    params = random_weights(model.init)

    def forward(part):
        x = X
        for layer in part["layers_0"].values():
            x = np.maximum(x @ layer["kernel"] + layer["bias"], 0)
        bias, kernel = jax.tree.leaves(part["layers_2"])
        return x @ kernel + bias

    out = predict(model, params)
    assert relative_error(out.distribution.logits, forward(params["policy"])) < 1e-5
    assert relative_error(out.value, forward(params["value"])[..., 0]) < 1e-5
    assert out.q is None and out.carry == ()


def test_fresh_weights_are_orthogonal_with_the_stated_gains():
    model = actor_critic(BOX, BOX, hidden=2, head_scale=0.1, initial_log_std=-0.5)
    params = jax.device_get(jax.jit(model.init)(jax.random.key(0)))
    policy, value = params["policy"], params["value"]
    torsos = [part["layers_0"]["Linear_0"] for part in (policy, value)]
    layers = [*torsos, policy["layers_2"]["Linear_0"], value["layers_2"]]
    for layer, gain in zip(layers, [2**0.5, 2**0.5, 0.1, 1], strict=True):
        assert_allclose(np.linalg.svd(layer["kernel"])[1], gain, rtol=1e-5)
        assert not layer["bias"].any()
    assert not np.allclose(torsos[0]["kernel"], torsos[1]["kernel"])
    assert policy["layers_2"]["log_std"].tolist() == [-0.5, -0.5]


@pytest.mark.parametrize(
    ("head", "kind"),
    [(None, "Gaussian"), ("state_dependent_std", "Gaussian"), ("squashed", "SquashedGaussian")],
)
def test_gaussian_heads(head, kind):
    model = actor_critic(BOX, BOX, hidden=(), head=head)
    policy = predict(model, random_weights(model.init)).distribution
    assert type(policy) is getattr(distributions, kind)
    assert (np.ptp(policy.log_std[..., 0]) > 0) == (head == "state_dependent_std")
    raw = np.float32([[0.5, 3]])
    assert_allclose(model.env_action(raw), np.tanh(raw) if head == "squashed" else [[0.5, 1]], 1e-6)


def test_the_mellowmax_head():
    assert actor_critic(BOX, CHOICE, head="mellowmax").distribution_type is distributions.Mellowmax


def test_the_critic_is_a_copy_shared_or_its_own():
    lstm = [(2, 5), (4, 16), (5, 16)]
    options = {"network": "lstm", "hidden": (5, 4)}
    copied = weight_shapes(BOX, CHOICE, **options)
    assert copied == {"policy": sorted([*lstm, (4, 3)]), "value": sorted([*lstm, (4, 1)])}
    shared = weight_shapes(BOX, CHOICE, value_network="shared", **options)
    assert shared == {"shared": lstm, "policy": [(4, 3)], "value": [(4, 1)]}
    own = weight_shapes(BOX, CHOICE, hidden=(4,), value_network="gru", depth=2)
    assert own == {"policy": [(2, 4), (4, 3)], "value": [(2, 12), (4, 1), *[(4, 12)] * 3]}


@pytest.mark.parametrize(
    ("shape", "options", "kernels"),
    [
        ((5, 6), {}, [(3, 3, 1, 16)]),
        ((5, 6), {"channels": 8}, [(3, 3, 1, 8)]),
        ((84, 84, 4), {}, [(3, 3, 64, 64), (4, 4, 32, 64), (8, 8, 4, 32)]),
        ((4, 84, 84), {}, [(3, 3, 64, 64), (4, 4, 32, 64), (8, 8, 4, 32)]),
        ((2, 6, 6, 3), {"channels": [5], "kernels": [2], "network": "cnn_lstm"}, [(2, 2, 6, 5)]),
    ],
)
def test_the_cnn_finds_the_image_and_its_channels(shape, options, kernels):
    space = spaces.Dict(image=spaces.Box(0, 255, shape, np.uint8), numbers=BOX)
    shapes = weight_shapes(space, CHOICE, **{"network": "cnn", **options})["policy"]
    assert [s for s in shapes if len(s) == 4] == kernels


def test_a_registered_torso_gets_the_options_that_it_takes(monkeypatch):
    monkeypatch.setattr(torsos, "_NETWORKS", dict(torsos._NETWORKS))

    @register_network("wide")
    def wide(hidden, factor=2):
        return MLP([factor * width for width in hidden])

    shapes = weight_shapes(BOX, CHOICE, network="wide", value_network="mlp", hidden=(2,), factor=4)
    assert shapes == {"policy": [(2, 8), (8, 3)], "value": [(2, 1), (2, 2)]}
    with pytest.raises(ValueError, match="built-in"):
        register_network("mlp", wide)
    with pytest.raises(TypeError, match="builds a module"):
        register_network("dense", nn.Dense(2))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"network": "lsmt"}, ValueError, "did you mean 'lstm'"),
        ({"network": "cnn"}, ValueError, 'no image.*network="mlp"'),
        ({"network": "gru", "hidden": ()}, ValueError, "at least one width"),
        ({"network": "gru", "depth": 0}, ValueError, "depth"),
        ({"value_network": 3}, TypeError, "a module or a function"),
        ({"activation": "rleu"}, ValueError, "did you mean 'relu'"),
        ({"hiden": (3,)}, TypeError, "did you mean 'hidden'"),
        ({"depth": 2}, TypeError, "no setting 'depth'"),
        ({"hidden": (4, 0)}, ValueError, "hidden"),
        ({"hidden": "64"}, TypeError, "hidden"),
        ({"head": "squashed"}, ValueError, "does not fit the actions"),
        ({"head_scale": np.nan}, ValueError, "head_scale"),
        ({"estimate_q": "yes"}, TypeError, "estimate_q"),
        ({"features": 3}, TypeError, "features must be a function"),
        ({"features": lambda x: None}, TypeError, "features must return"),
        ({"action_space": BOX, "estimate_q": True}, ValueError, "estimate_q needs Discrete"),
        ({"action_space": spaces.Box(0, np.inf), "head": "squashed"}, ValueError, "finite bounds"),
        ({"action_space": spaces.Tuple([spaces.Text(3)])}, TypeError, "actions, unsupported"),
        ({"action_space": spaces.Discrete(2, start=2**31 - 1)}, ValueError, "does not fit in"),
        ({"action_space": spaces.Box(1e9, 1e9 + 9, (1,), float)}, ValueError, "cannot tell apart"),
        ({"observation_space": spaces.Text(3)}, TypeError, "Text.*wrapper"),
        ({"observation_space": spaces.Dict(action_mask=BOX)}, ValueError, "one entry for each"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        actor_critic(**{"observation_space": BOX, "action_space": CHOICE, **options})


def test_a_direct_call_refuses_a_setting_that_no_network_reads_and_a_preset_may_hold_one():
    settings = {"network": nn.Dense(2), "hidden": (8,)}
    with pytest.raises(ValueError, match="hidden would have no effect"):
        actor_critic(BOX, CHOICE, **settings)
    with pytest.raises(ValueError, match="hidden would have no effect"):
        PPO.for_env("CartPole-v1", **settings)
    assert PPO.from_settings("CartPole-v1", settings).model.recipe["hidden"] == (8,)


@pytest.mark.parametrize(
    ("critics", "actions", "names"),
    [
        (Critics(), BOX, ("value",)),
        (Critics(0), CHOICE, ()),
        (Critics(1, action=True), BOX, ("critic_1",)),
        (Critics(3, action=True), BOX, ("critic_1", "critic_2", "critic_3")),
    ],
)
def test_a_model_has_the_critics_that_are_declared(critics, actions, names):
    model = build_model(BOX, actions, critics, {"hidden": (2,)})
    assert model.critic_networks == names
    assert tuple(model.networks) == ("policy", *names)


def test_the_value_of_a_state_is_the_lowest_in_an_ensemble_of_any_size():
    networks = {
        f"q{offset}": Network(
            lambda x, action, offset=offset: (x * action).sum(-1) + offset, action=True
        )
        for offset in (2, -1, 5)
    }
    ensemble = list(networks)
    model = Model(BOX, BOX, networks | {"policy": Network(Deterministic)}, ensemble=ensemble)
    params = {name: {} for name in model.networks}
    x = Encoded(np.full((1, 1, *BOX.shape), 0.5, np.float32), None)
    product = 0.25 * BOX.shape[0]
    assert model.critics(params, x, x.inputs).ravel().tolist() == [product + n for n in (2, -1, 5)]
    assert model.apply(params, (), x, np.ones((1, 1), bool)).value == product - 1
