"""Named networks with declared inputs, and the mapping of actions."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit import Network
from rlkit.distributions import Deterministic
from rlkit.errors import InputError
from rlkit.networks import MLP, Model, Recurrent, Sequential
from rlkit.networks.observations import Encoded
from tests.networks.weights import random_weights

BOX, CHOICE, WIDE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3), spaces.Box(-3000, 7000, (2,))
PARTS = spaces.Dict(state=BOX, secret=spaces.Box(-1, 1, (3,)), action_mask=spaces.MultiBinary(3))
FIRST, KEY = np.ones(5, bool), jax.random.key(0)


def build(observations=PARTS, actions=CHOICE, **options):
    return rlkit.actor_critic(observations, actions, **{"hidden": (4,), **options})


def observation(state=0, secret=0):
    parts = {"state": np.full((5, 2), state, "f"), "secret": np.full((5, 3), secret, "f")}
    return parts | {"action_mask": np.tile(np.int8([0, 1, 1]), (5, 1))}


@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_each_network_reads_only_its_keys_and_acting_needs_only_the_policys(network):
    algo = rlkit.PPO(build(network=network, policy_inputs="state", value_inputs=["secret"]))
    state = jax.tree.map(np.abs, random_weights(algo.init))

    def act(given):
        return algo.act(state, algo.initial_carry(5), given, FIRST, KEY, deterministic=True)

    usual, other_secret, other_state = (
        act(observation()),
        act(observation(secret=1)),
        act(observation(state=1)),
    )
    assert (other_secret.log_prob == usual.log_prob).all() and (
        other_secret.value != usual.value
    ).all()
    assert (other_state.log_prob != usual.log_prob).all() and (
        other_state.value == usual.value
    ).all()
    public = {key: x for key, x in observation().items() if key != "secret"}
    assert (act(public).log_prob == usual.log_prob).all() and np.isnan(act(public).value).all()
    for key in public:
        with pytest.raises(ValueError, match="observation must have shape"):
            act({name: x for name, x in observation().items() if name != key})


@pytest.mark.parametrize("value_network", ["copy", "shared"])
def test_more_networks_get_what_they_declare(value_network):
    networks = {
        "part": Network(lambda x: x["secret"] + len(x), inputs=["secret"]),
        "choice": Network(lambda x, action: action, action=True),
        "features": Network(lambda x: x, torso=True),
    }
    model = rlkit.actor_critic(
        PARTS,
        CHOICE,
        network=lambda x: 2 * x["state"],
        value_network=value_network,
        networks=networks,
    )
    inputs = jax.tree.map(lambda x: x[None].astype("f"), observation(state=3, secret=5))
    arguments = random_weights(model.init), (), Encoded(inputs, None), FIRST[None]
    action = np.array([[2, 0, 1, 1, 0]])
    assert (model.run("part", *arguments) == 6).all()
    np.testing.assert_array_equal(model.run("choice", *arguments, action), np.eye(3)[action])
    for features in (model.run("features", *arguments), model.torso(*arguments)):
        np.testing.assert_array_equal(features, np.full((1, 5, 2), 6))
    with pytest.raises(InputError, match="did you mean 'choice'"):
        model.run("choise", *arguments)


@pytest.mark.parametrize("value_network", ["copy", "shared"])
def test_playgrounds_privileged_state_never_feeds_a_new_policy(value_network):
    model = build(spaces.Dict(state=BOX, privileged_state=BOX), value_network=value_network)
    assert model.keys_read_by("policy") == {"state"}
    assert model.keys_read_by("value") == (None if value_network == "copy" else {"state"})


def test_playgrounds_privileged_state_moves_the_value_and_not_the_policy():
    algo = rlkit.PPO(build(spaces.Dict(state=BOX, privileged_state=BOX)))
    state, ones = jax.tree.map(np.abs, random_weights(algo.init)), np.ones((5, 2), "f")
    usual, other = (
        algo.act(state, (), {"state": 0 * ones, "privileged_state": x * ones}, FIRST, KEY)
        for x in (-1, 1)
    )
    np.testing.assert_array_equal(usual.log_prob, other.log_prob)
    assert (usual.value != other.value).all()


def test_stacked_frames_get_one_network_whether_their_channels_come_first_or_last():
    frames = np.random.default_rng(0).integers(256, size=(5, 2, 3, 6, 6), dtype=np.uint8)
    values = []
    for given in (frames, frames.transpose(0, 1, 3, 4, 2)):
        space = spaces.Box(0, 255, given.shape[1:], np.uint8)
        model = build(space, network="cnn", normalize_observations=False)
        algo = rlkit.PPO(model, scale_rewards=False)
        values.append(algo.act(random_weights(algo.init), (), given, FIRST, KEY).value)
    np.testing.assert_allclose(*values, rtol=1e-5)
    assert np.ptp(values[0]) > 0


def test_acting_advances_the_carry_of_every_recurrent_network():
    model = build(BOX, networks={"memory": Network(Recurrent(nn.GRUCell(2)))})
    algo = rlkit.PPO(model)
    state = jax.tree.map(np.abs, random_weights(algo.init))
    step = algo.act(state, algo.initial_carry(5), np.ones((5, 2), "f"), FIRST, KEY)
    assert model.is_recurrent and np.all(step.carry["memory"])


def test_a_model_needs_no_critic_and_an_algorithm_no_density():
    class Noisy(rlkit.Algorithm):
        def init_optimizer(self, params):
            return ()

        def init_extra(self, params):
            return {"noise": jnp.float32(0.25)}

        def explore(self, state, policy, key):
            return policy.mode() + state.extra["noise"], jnp.zeros(policy.batch_shape)

    q = Network(Sequential([MLP((3,)), nn.Dense(1)]), action=True)
    networks = {"policy": Network(Deterministic), "q": q}
    algo = Noisy(Model(BOX, WIDE, networks, scale_actions=True, normalize_observations=False))
    state, given = algo.init(KEY), np.full((5, 2), 0.5, "f")
    assert set(state.params) == {"policy", "q"}
    assert (algo.act(state, (), given, FIRST, KEY).env_action == 2000 + 0.75 * 5000).all()
    assert (algo.act(state, (), given, FIRST, KEY, True).env_action == 2000 + 0.5 * 5000).all()
    with pytest.raises(TypeError, match="actor_critic"):
        rlkit.PPO(algo.model)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy_inputs": ["stat"]}, "input 'stat' is unknown; did you mean 'state'"),
        ({"value_inputs": []}, "value_inputs must be one or more keys"),
        ({"observations": BOX, "policy_inputs": ["state"]}, "must be a Dict"),
        ({"value_network": "shared", "policy_inputs": ["state"]}, "must be the same"),
        ({"networks": {"value": Network(nn.Dense(1))}}, "cannot hold 'value'"),
        ({"networks": {"q": nn.Dense(1)}}, "must be a rlkit.Network"),
        ({"networks": {"q": Network(nn.Dense(1))}}, r"the q network \(Dense\) does not work"),
        ({"networks": {"q": Network(MLP(), ["state"], torso=True)}}, "cannot read both"),
        (
            {
                "networks": {
                    "q": Network(Sequential([MLP(), Recurrent(nn.GRUCell(2))]), action=True)
                }
            },
            "cannot be recurrent",
        ),
    ],
)
def test_a_model_that_does_not_fit_together_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        build(**options)


def test_scaled_actions_span_the_bounds():
    model = build(BOX, WIDE, scale_actions=True)
    raw = np.float32([[-1, 1], [0, 0.5], [-7, 7]])
    assert model.env_action(raw).tolist() == [[-3000, 7000], [2000, 4500], [-3000, 7000]]
    assert model != build(BOX, WIDE, scale_actions=False)


def test_each_component_of_an_action_is_scaled_if_it_has_two_bounds():
    low, high = np.float32([[-3000, 0, 0, -3e38], [7000, 1e-6, np.inf, 3e38]])
    model, raw = build(BOX, spaces.Box(low, high)), np.full((1, 4), 0.5, np.float32)
    np.testing.assert_allclose(model.env_action(raw), [[4500, 7.5e-7, 0.5, 0.5]], 1e-6)
    np.testing.assert_allclose(model.raw_action(model.env_action(raw)), raw, 1e-6)


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (spaces.Discrete(3, start=-1), {}),
        (spaces.MultiDiscrete([[2], [3]], start=[[5], [-2]]), {}),
        (spaces.MultiBinary([2, 2]), {}),
        (spaces.Box(-2, 2, (2, 3)), {}),
        (spaces.Box(np.float32([-3000, 4]), np.float32([7000, 4])), {"scale_actions": True}),
        (WIDE, {"head": "squashed"}),
    ],
)
def test_raw_action_inverts_env_action(space, options):
    model, _ = build(BOX, space, **options), space.seed(0)
    edges = [space.low, space.high] if isinstance(space, spaces.Box) else []
    actions = np.array([*(space.sample() for _ in range(20)), *edges])
    raw = model.raw_action(actions)
    assert raw.shape == (len(actions), *model.action_shape) and np.isfinite(raw).all()
    assert raw.min() == 0 or edges
    np.testing.assert_allclose(model.env_action(raw), actions, atol=1e-5 * np.ptp(actions))
    with pytest.raises(ValueError, match="action must have shape"):
        model.raw_action(actions[..., None])
