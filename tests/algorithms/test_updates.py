"""What holds for the update of every algorithm."""

import jax
import numpy as np
import pytest

import rlkit
from rlkit.algorithms import NonFinite
from tests.algorithms import cases
from tests.algorithms.cases import KEY, KINDS, NAMES, assert_close, assert_same_bits, flat
from tests.algorithms.oracle import Oracle
from tests.references import relative_error
from tests.strict import strict_mode

pytestmark = pytest.mark.parametrize("name", NAMES)
both_kinds = pytest.mark.parametrize("kind", KINDS)


@both_kinds
def test_three_updates_equal_numpy_and_finite_differences(name, kind):
    algo = cases.algorithm(name, kind)
    state = algo.init(KEY)
    oracle = Oracle(algo, state)
    update = getattr(rlkit, {"ReplayA3C": "replay_a3c"}.get(name, name.lower()) + "_update")
    for seed in range(3):
        data, key = cases.trajectory(kind, seed), jax.random.key(seed)
        before, expected_before = state.params, oracle.params
        state, info = update(algo, state, data, key)
        for field, expected in oracle.update(data, key).items():
            assert getattr(info, field) == pytest.approx(expected, rel=1e-3, abs=1e-5), field
        for part, weights in oracle.params.items():
            step = np.asarray(state.params[part]["w"]) - np.asarray(before[part]["w"])
            assert relative_error(step, weights - expected_before[part]) < 1e-3, part
        assert info.finite and state.updates == seed + 1
        assert all(np.shape(x) == () for x in info)
    statistics = state.normalizer["x"] if kind == "full" else state.normalizer
    assert statistics.count == len(oracle.seen) == 3 * 18
    assert_close(
        [statistics.mean, statistics.var], [np.mean(oracle.seen, 0), np.var(oracle.seen, 0)]
    )


@both_kinds
def test_nan_in_padding_steps_and_unused_observations_changes_no_bit(name, kind):
    (algo, state), data = cases.trained(name, kind), cases.trajectory(kind)
    clean = algo.update(state, data, KEY)
    assert clean[1].finite
    assert_same_bits(algo.update(state, cases.spoil_padding(data), KEY), clean)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("field", "index", "code"),
    [
        ("observation", (3, 0, 1), NonFinite.OBSERVATION),
        ("observation", (2, 0, 1), NonFinite.OBSERVATION),  # the final one, at a time limit
        ("observation", (7, 0, 1), NonFinite.OBSERVATION),  # the last row
        ("reward", (4, 0), NonFinite.REWARD),
        ("action", (1, 1, 0), NonFinite.ACTION),
        ("log_prob", (6, 2), NonFinite.LOG_PROB),
    ],
)
def test_a_non_finite_input_is_named_and_changes_nothing(name, field, index, code, bad):
    algo, state = cases.trained(name)
    after, info = algo.update(state, cases.with_entry(cases.trajectory(), field, index, bad), KEY)
    assert not info.finite and info.nonfinite == code
    assert_same_bits(after, state)


def test_clipping_does_not_hide_an_infinite_reward(name):
    algo, state = cases.trained(name, "full")
    data = cases.with_entry(cases.trajectory("full"), "reward", (0, 0), np.inf)
    after, info = algo.update(state, data, KEY)
    assert info.nonfinite == NonFinite.REWARD
    assert_same_bits(after, state)


def test_the_code_is_that_of_the_first_quantity(name):
    algo, state = cases.trained(name)
    data = cases.with_entry(cases.trajectory(), "reward", (0, 0), np.nan)
    data = cases.with_entry(data, "observation", (5, 2), np.nan)
    assert algo.update(state, data, KEY)[1].nonfinite == NonFinite.OBSERVATION


@pytest.mark.parametrize(("part", "code"), [("value", "VALUE"), ("policy", "GRADIENT")])
def test_a_broken_network_is_named(name, part, code):
    algo, state = cases.trained(name)
    broken = {"w": np.full_like(state.params[part]["w"], np.nan)}
    state = state.replace(params={**state.params, part: broken})
    after, info = algo.update(state, cases.trajectory(), KEY)
    assert not info.finite and info.nonfinite == NonFinite[code]
    assert_same_bits(after, state)


def test_statistics_that_overflow_are_refused(name):
    algo, state = cases.trained(name)
    data = cases.with_entry(cases.trajectory(), "observation", (0, 0), 1e30)
    after, info = algo.update(state, data, KEY)
    assert info.nonfinite == NonFinite.STATE
    assert_same_bits(after, state)


def test_a_step_with_every_action_masked_is_refused(name):
    algo, state = cases.trained(name, "full")
    data = cases.trajectory("full")
    data.observation["action_mask"][3, 0] = 0
    observation = jax.tree.map(lambda x: x[3], data.observation)
    chosen = algo.act(state, (), observation, data.first[3], KEY)
    assert np.isnan(chosen.log_prob).tolist() == [True, False, False]
    for given in (data, cases.with_entry(data, "log_prob", 3, chosen.log_prob)):
        after, info = algo.update(state, given, KEY)
        assert not info.finite
        assert_same_bits(after, state)


def test_an_action_outside_the_space_is_refused(name):
    algo, state = cases.trained(name, "full")
    data = cases.with_entry(cases.trajectory("full"), "action", (0, 0), 3)
    after, info = algo.update(state, data, KEY)
    assert info.nonfinite == NonFinite.ACTION
    assert_same_bits(after, state)


@both_kinds
@pytest.mark.parametrize("last", ["fffffff", "fffffxf"])
def test_one_valid_step_or_none_stays_finite(name, kind, last):
    algo, columns = cases.algorithm(name, kind), ("f" * 7, "f" * 7, last)
    data = cases.spoil_padding(cases.trajectory(kind, columns=columns), columns)
    before = algo.init(KEY)
    state, info = algo.update(before, data, KEY)
    assert info.finite and np.isfinite(flat((state, info))).all()
    assert np.array_equal(flat(state.params), flat(before.params)) == ("x" not in last)


def test_momentum_does_not_move_the_weights_without_a_valid_step(name):
    algo, state = cases.trained(name)
    if name == "ReplayA3C":
        state = state.replace(buffer=algo.init(KEY).buffer)
    after, _ = algo.update(state, cases.trajectory(columns=["f" * 7] * 3), KEY)
    assert_same_bits(after.replace(updates=state.updates), state)


def test_changing_a_float_compiles_nothing(name, compilations):
    (algo, state), data = cases.trained(name), cases.trajectory()
    usual = algo.update(state, data, KEY)[0]
    changes = [{"gamma": 1}, {"gamma": np.float32(0.5)}, {"learning_rate": 0}, {"entropy_coef": 1}]
    with compilations() as names:
        for change in changes + [{"max_kl": 0.001}] * (name == "TRPO"):
            changed = algo.replace(**change).update(state, data, KEY)[0]
            assert not np.array_equal(flat(changed.params), flat(usual.params)), change
    assert names == []


@pytest.mark.slow
def test_strict_mode_gives_the_same_float32_update(name):
    algo, state = cases.trained(name, "full")
    data = cases.trajectory("full")
    expected, _ = algo.update(state, data, KEY)
    wide = jax.tree.map(lambda x: x.astype(np.float64) if x.dtype == np.float32 else x, data)
    with strict_mode():
        # Strongly typed float64 settings, as a vmap over a NumPy array gives.
        after, info = jax.tree.map(np.float64, algo).update(state, wide, jax.random.key(0))
        fresh = jax.eval_shape(algo.init, jax.random.key(0))
    assert info.finite
    for result in (after, fresh):
        assert [x.dtype for x in jax.tree.leaves(result)] == [
            x.dtype for x in jax.tree.leaves(state)
        ]
    assert_close(after, expected)
