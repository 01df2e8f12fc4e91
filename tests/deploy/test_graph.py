"""An exported graph's noise, its `valid` output and its opset. `make deploy` runs these."""

import jax
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import rlkit
from rlkit.deploy import export_onnx
from rlkit.errors import InputError
from tests.deploy.runtime import named, play
from tests.networks.weights import random_weights, unit_statistics

pytestmark = pytest.mark.suite

BOX = spaces.Box(-1, 1, (3,))
WIDE = spaces.Box(-3000, 7000, (2,))
FOUR = spaces.Discrete(4, start=5)
MASKED = spaces.Dict(x=BOX, action_mask=spaces.MultiBinary(4))
SEEN = {"x": np.float32([0.3, -0.2, 0.1]), "action_mask": np.int8([1, 0, 1, 1])}
DRAWS = 20_000
EPSILON = {"initial_epsilon": 0.3, "final_epsilon": 0.3}
HEADS = {
    "softmax": ("A3C", FOUR, {}, {}),
    "mellowmax": ("A3C", FOUR, {"head": "mellowmax"}, {}),
    "dueling": ("DQN", FOUR, {"head": "dueling"}, EPSILON),
    "several choices": ("A3C", spaces.MultiDiscrete([3, 2]), {"network": "gru"}, {}),
    "bernoulli": ("A3C", spaces.MultiBinary(2), {}, {}),
    "gaussian": ("A3C", WIDE, {}, {}),
    "state_dependent_std": ("A3C", WIDE, {"head": "state_dependent_std"}, {}),
    "state_dependent_noise": ("A3C", WIDE, {"head": "state_dependent_noise"}, {"noise_period": 8}),
    "squashed": ("A3C", WIDE, {"head": "squashed"}, {}),
    "squashed_state_dependent_std": ("SAC", WIDE, {}, {"learning_starts": 0}),
    "deterministic": ("TD3", WIDE, {}, {"learning_starts": 0}),
}


def learner(seen, actions, name="A3C", options=None, settings=None):
    kind = getattr(rlkit, name)
    algo = kind(kind.build_model(seen, actions, hidden=(4,), **options or {}), **settings or {})
    shapes = jax.eval_shape(algo.init, jax.random.key(0))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    params = random_weights(algo.model.init)
    return algo, state.replace(params=params, normalizer=unit_statistics(algo.model))


def repeated(observation, *leading):
    return jax.tree.map(lambda x: np.tile(x, (*leading, *[1] * x.ndim)), observation)


@pytest.mark.parametrize("head", HEADS)
def test_normal_noise_gives_the_actions_of_training(head, tmp_path):
    import onnxruntime

    name, actions, options, settings = HEADS[head]
    seen, observation = (MASKED, SEEN) if actions is FOUR else (BOX, SEEN["x"])
    algo, state = learner(seen, actions, name, options, settings)
    path = export_onnx(algo, state, tmp_path / "policy.onnx", deterministic=False)
    session = onnxruntime.InferenceSession(path)
    assert session.get_modelmeta().custom_metadata_map["noise_period"] == str(algo.noise_period)
    width = {x.name: x.shape[-1] for x in session.get_inputs()}["noise"]
    noise = np.random.default_rng(0).standard_normal((1, DRAWS, width), np.float32)
    noise[0, :2] = [[-40], [40]]  # where a uniform number rounds to 0 or 1
    played = play(path, named(repeated(observation, 1, DRAWS)) | {"noise": noise})
    got = played["action"][0]
    assert played["valid"].all() and all(map(actions.contains, got[:100]))

    batch = repeated(observation, DRAWS)
    first = np.ones(DRAWS, bool)
    step = algo.act(state, algo.initial_carry(DRAWS), batch, first, jax.random.key(0))
    expected = np.asarray(step.env_action)
    if actions is WIDE:
        for direction in np.float64([[1, 0], [0, 1], [1, 1]]):  # the sum tells if they are coupled
            assert np.std(expected @ direction) > 100
            assert stats.ks_2samp(got @ direction, expected @ direction).pvalue > 1e-4
    else:
        kinds, codes = np.unique(np.concatenate([got, expected]), axis=0, return_inverse=True)
        counts = [np.bincount(half, minlength=len(kinds)) for half in codes.reshape(2, -1)]
        assert len(kinds) > 2 and stats.chi2_contingency(counts).pvalue > 1e-4


@pytest.mark.parametrize(
    ("actions", "banning"),
    [(FOUR, [0, 0, 0, 0]), (spaces.MultiDiscrete([2, 2]), [1, 1, 0, 0]), (WIDE, None)],
    ids=["one choice", "several choices", "continuous"],
)
def test_valid_is_false_in_the_rows_that_have_no_action(actions, banning, tmp_path):
    parts = {"x": BOX, "code": spaces.Discrete(3, start=1)}
    if banning:
        parts["action_mask"] = MASKED["action_mask"]
    algo, state = learner(spaces.Dict(parts), actions)
    usual = SEEN | {"code": np.int64(3)}
    batch = repeated({key: usual[key] for key in parts}, 1, 6)
    batch["x"][0, 1:3, 0] = [np.nan, np.inf]
    batch["code"][0, 3:5] = [0, 4]
    if banning:
        batch["action_mask"][0, 5] = banning
    played = play(export_onnx(algo, state, tmp_path / "policy.onnx"), named(batch))
    assert played["valid"].tolist() == [[True, False, False, False, False, not banning]]


def test_the_opset_is_an_old_one_unless_another_is_chosen(tmp_path):
    import onnx

    algo, state = learner(BOX, WIDE)
    path = tmp_path / "policy.onnx"
    for options, versions in (({}, (20, 9)), ({"opset": 17}, (17, 8)), ({"opset": 23}, (23, 11))):
        model = onnx.load(export_onnx(algo, state, path, **options))
        onnx.checker.check_model(model)
        assert (model.opset_import[0].version, model.ir_version) == versions
    for opset in (5, 1000):
        with pytest.raises(InputError, match="opset"):
            export_onnx(algo, state, path, opset=opset)


def test_an_export_passes_its_check_where_products_are_rounded(tmp_path):
    algo, state = learner(BOX, WIDE)
    batch = {"observation": np.random.default_rng(0).uniform(-1, 1, (1, 9, 3)).astype(np.float32)}
    exact = play(export_onnx(algo, state, tmp_path / "exact.onnx"), batch)
    with jax.default_matmul_precision("BF16_BF16_F32"):
        path = export_onnx(algo, state, tmp_path / "policy.onnx")
    np.testing.assert_array_equal(play(path, batch)["action"], exact["action"])
