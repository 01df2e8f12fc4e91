import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

from rlkit import ActorCritic, actor_critic
from rlkit.distributions import Categorical, Gaussian, MultiCategorical
from rlkit.networks import Recurrent, Sequential
from tests.networks.weights import random_weights, shapes_of, unit_statistics
from tests.references import relative_error
from tests.strict import strict_mode

BOX, CHOICE = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
IMAGE = spaces.Box(0, 255, (4, 4, 1), np.uint8)
FIRST = np.array([[1, 0, 1, 0], [1, 0, 0, 0]], bool).T
OBSERVATIONS = [
    spaces.Box(-1, 1, ()),
    IMAGE,
    spaces.Discrete(3, start=5),
    spaces.MultiDiscrete([[2], [3]]),
    spaces.Tuple([BOX, BOX, CHOICE]),
    spaces.Dict(a=spaces.MultiBinary([2, 2]), b=spaces.Tuple([IMAGE, BOX])),
]
ACTIONS = [
    spaces.Discrete(3, start=-1),
    spaces.Box(-0.1, 0.1, (2, 2), np.float64),
    spaces.MultiDiscrete([[2], [3]], start=[[1], [-4]]),
    spaces.MultiBinary([2, 2]),
]


def observe(space):
    space.seed(0)
    samples = [space.sample() for _ in range(FIRST.size)]
    return jax.tree.map(lambda *x: np.reshape(x, FIRST.shape + np.shape(x[0])), *samples)


def predict(model, params, observation, first=FIRST, carry=None):
    x = model.encoder.encode(unit_statistics(model), observation)
    return model.apply(params, model.initial_carry(2) if carry is None else carry, x, first)


def act(model, params, observation, key):
    raw = predict(model, params, observation).distribution.sample(key)
    return model.env_action(raw.reshape(FIRST.size, *raw.shape[2:]))


@pytest.mark.parametrize(("seen", "allowed"), [*itertools.product(OBSERVATIONS, ACTIONS)], ids=str)
def test_any_pair_of_spaces_gives_actions_of_the_right_form(seen, allowed):
    model = actor_critic(seen, allowed, hidden=(2,))
    arguments = model, random_weights(model.init), observe(seen)
    action = jax.eval_shape(lambda key: act(*arguments, key), jax.random.key(0))
    assert action.shape == (FIRST.size, *allowed.shape)
    assert action.dtype == jax.dtypes.canonicalize_dtype(allowed.dtype)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("allowed", "network"), list(zip(ACTIONS, ["cnn_lstm", "mlp", "gru", "mlp"], strict=True))
)
def test_sampled_actions_are_in_their_space_in_strict_mode(allowed, network):
    with strict_mode():
        model = actor_critic(OBSERVATIONS[-1], allowed, network=network, hidden=(2,))
        params, observation = random_weights(model.init), observe(OBSERVATIONS[-1])
        actions = jax.jit(act, static_argnums=0)(model, params, observation, jax.random.key(0))
    assert all(x.dtype == np.float32 for x in jax.tree.leaves(params))
    assert all(map(allowed.contains, np.asarray(actions)))


@pytest.mark.parametrize(
    ("allowed", "head", "mask", "only"),
    [
        (CHOICE, None, [0, 0, 1], 2),
        (CHOICE, "mellowmax", [0, 1, 0], 1),
        (spaces.MultiDiscrete([2, 3]), None, [0, 1, 1, 0, 0], [1, 0]),
    ],
)
def test_a_mask_leaves_only_its_actions(allowed, head, mask, only):
    space = spaces.Dict(x=BOX, action_mask=spaces.MultiBinary(len(mask)))
    model = actor_critic(space, allowed, hidden=(), head=head)
    observation = {**observe(space), "action_mask": np.tile(np.int8(mask), (*FIRST.shape, 1))}

    @jax.jit
    def run(params):
        x = model.encoder.encode(unit_statistics(model), observation)
        entropy = model.policy(params, (), x, FIRST).entropy()
        return act(model, params, observation, jax.random.key(0)), entropy

    actions, entropy = run(random_weights(model.init))
    assert actions.tolist() == [only] * FIRST.size
    assert_allclose(entropy, 0, atol=1e-6)


def test_with_estimate_q_the_value_is_the_masked_policys_mean():
    space = spaces.Dict(x=BOX, action_mask=spaces.MultiBinary(3))
    model = actor_critic(space, CHOICE, hidden=(), estimate_q=True)
    observation = {**observe(space), "action_mask": np.tile(np.int8([1, 0, 1]), (4, 2, 1))}
    action = np.arange(8).reshape(4, 2) % 3

    @jax.jit
    def run(params):
        x = model.encoder.encode(unit_statistics(model), observation)
        out = model.apply(params, (), x, FIRST)
        return (
            out,
            out.fitted(action),
            model.critic({"value": params["value"]}, (), x, FIRST, action),
        )

    out, *fitted = jax.device_get(run(random_weights(model.init)))
    weights = np.exp(out.distribution.logits) * [1, 0, 1]
    assert relative_error(out.value, (weights * out.q).sum(-1) / weights.sum(-1)) < 1e-5
    assert_allclose(fitted, [np.take_along_axis(out.q, action[..., None], -1)[..., 0]] * 2, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"network": "lstm"},
        {"network": "gru", "value_network": "shared"},
        {"value_network": nn.GRUCell(2)},
    ],
    ids=["copy", "shared", "critic only"],
)
def test_memory_is_carried_within_an_episode_and_no_further(options):
    model = actor_critic(BOX, CHOICE, hidden=(2,), **options)
    params, x = random_weights(model.init), observe(BOX)
    run = jax.jit(lambda *arguments: predict(model, params, *arguments))
    start = jax.device_get(model.initial_carry(2))

    def outputs(x, carry=start):
        rows = []
        for t in (0, 2):
            out = jax.device_get(run(x[t : t + 2], FIRST[t : t + 2], carry))
            rows.append(np.concatenate([out.distribution.logits, out.value[..., None]], -1))
            carry = out.carry
        return np.concatenate(rows)

    changed = outputs(x) != outputs(np.concatenate([-x[:1], x[1:]]))
    assert changed[..., -1].T.tolist() == [[1, 1, 0, 0], [1, 1, 1, 1]]
    assert changed[3, 1, 0] == ("network" in options)
    assert model.is_recurrent
    with pytest.raises(ValueError, match=r"carry of the model.*initial_carry"):
        model.check_carry((), 2)


class Flattening(nn.Module):
    """Written for one batch axis, as most Flax examples are."""

    @nn.compact
    def __call__(self, x):
        x = nn.Conv(2, (2, 2))(x)
        return nn.Dense(3)(x.reshape(len(x), -1))


class ByName(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(3)(x["x"])


@pytest.mark.parametrize(
    ("space", "network", "kernel"),
    [
        (IMAGE, Flattening(), (32, 3)),
        (IMAGE, Sequential([Flattening(), Recurrent(nn.SimpleCell(2))]), (32, 3)),
        (spaces.Dict(x=BOX, y=CHOICE), ByName(), (2, 3)),
        (spaces.Dict(x=BOX, y=CHOICE), nn.Dense(4), (5, 4)),
        (spaces.Tuple([BOX, BOX]), nn.Dense(6), (4, 6)),
    ],
)
def test_a_users_torso_gets_an_input_that_it_can_read(space, network, kernel):
    model = actor_critic(space, CHOICE, network=network)
    params, x = random_weights(model.init), observe(space)
    assert kernel in shapes_of(params["policy"])
    value = jax.jit(lambda x: predict(model, params, x).value)
    swapped = value(jax.tree.map(lambda leaf: leaf[:, ::-1], x))
    assert_allclose(np.array(swapped)[:2, ::-1], np.array(value(x))[:2], rtol=1e-4)


def test_whole_networks_may_be_modules_containers_or_functions():
    policy = Sequential([nn.Dense(3, use_bias=False), Categorical])
    model = ActorCritic(BOX, CHOICE, policy=policy, value=lambda x: x.sum(-1))
    params, x = random_weights(model.init), observe(BOX)
    out = jax.jit(lambda x: predict(model, params, x))(x)
    assert relative_error(out.distribution.logits, x @ jax.tree.leaves(params)[0]) < 1e-5
    assert relative_error(out.value, x.sum(-1)) < 1e-5


def giving(width, distribution):
    return Sequential([nn.Dense(width), distribution])


@pytest.mark.parametrize(
    ("allowed", "networks", "message"),
    [
        (CHOICE, {"policy": nn.Dense(3)}, "policy network.*must return a distribution"),
        (CHOICE, {"policy": giving(4, Categorical)}, "needs 3 logits, got 4"),
        (CHOICE, {"value": nn.Dense(2)}, r"value network.*\(3, 5\)"),
        (CHOICE, {"estimate_q": True}, r"value network.*\(3, 5, 3\)"),
        (BOX, {"policy": giving(3, lambda x: Gaussian(x, 0.0))}, "samples must have shape"),
        (spaces.MultiBinary(2), {"policy": giving(2, lambda x: Gaussian(x, 0.0))}, "does not fit"),
        (ACTIONS[2], {"policy": giving(5, lambda x: MultiCategorical(x, (3, 2)))}, "the sizes"),
        (ACTIONS[2], {"policy": giving(2, lambda x: Categorical(x[..., None]))}, "batch shape"),
    ],
)
def test_a_wrong_output_is_named(allowed, networks, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ActorCritic(
            BOX, allowed, **{"policy": giving(3, Categorical), "value": nn.Dense(1), **networks}
        )


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Dropout(0.5), "keep them to the critic.*LayerNorm"),
        (nn.Dropout(0.5, deterministic=False), "draws random numbers.*`training`"),
        (nn.BatchNorm(), "keep them to the critic.*LayerNorm"),
        (nn.BatchNorm(use_running_average=False), "changes its mutable state.*`training`"),
        (lambda x: x.mean(), r"torso must return features of shape \[T, B, n\]"),
        (lambda x: x.swapaxes(0, 1), "samples must have shape"),
    ],
)
def test_a_bad_torso_is_named_with_the_way_out(layer, message):
    with pytest.raises(ValueError, match=f"(?s)policy network.*{message}"):
        actor_critic(BOX, CHOICE, network=nn.Sequential([nn.Dense(2), layer]))
