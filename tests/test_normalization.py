import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from rlkit.normalization import Normalizer
from tests.references import load, relative_error
from tests.strict import strict_mode

update, merge = jax.jit(Normalizer.update), jax.jit(Normalizer.merge)


@pytest.mark.parametrize("case", load("normalizer"))
def test_reference(case):
    normalizer = Normalizer.create((3,))
    for batch in case["batches"]:
        normalizer = update(normalizer, np.array(batch))
    assert normalizer.count == sum(map(len, case["batches"]))
    assert relative_error(normalizer.mean, case["mean"]) < 1e-5
    assert relative_error(normalizer.var, case["var"]) < 1e-5
    scores = normalizer.normalize(case["x"], eps=case["eps"], clip=case["clip"])
    assert relative_error(scores, case["normalized"]) < 1e-5


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(arrays(np.float32, (4, 5, 2), elements=st.floats(-100, 100, width=32)), arrays(bool, (4, 5)))
def test_merged_statistics_equal_those_of_the_whole(batch, mask):
    left, right = (
        update(Normalizer.create((2,)), np.where(part[..., None], batch, np.nan), part)
        for part in (mask, ~mask)
    )
    merged, whole = merge(left, right), batch.reshape(-1, 2).astype(float)
    assert merged.count == 20
    assert_allclose(merged.mean, whole.mean(0), atol=3e-5)
    assert_allclose(merged.var, whole.var(0), rtol=1e-5, atol=1e-9)


def test_nothing_changes_nothing_and_a_fresh_one_adopts_the_other():
    fresh, batch = Normalizer.create((2,)), np.random.default_rng(0).normal(0, 1e-6, (4, 5, 2))
    used = update(fresh, batch, np.ones((4, 5), bool))
    assert_allclose(used.var, batch.var((0, 1)), rtol=1e-5)
    chex.assert_trees_all_equal(merge(fresh, used), merge(used, fresh), used)
    for normalizer in (fresh, used):
        masked = update(normalizer, batch * np.nan, np.zeros((4, 5), bool))
        chex.assert_trees_all_equal(masked, update(normalizer, np.zeros((0, 2))), normalizer)


def test_bytes_do_not_wrap():
    normalizer = Normalizer.create()
    for value in (10, 200, 200, 200):
        normalizer = update(normalizer, np.full(8, value, np.uint8))
    assert normalizer.mean == pytest.approx(152.5)
    scores = normalizer.normalize(np.uint8([10]))
    assert scores.dtype == np.float32
    assert_allclose(scores, [-np.sqrt(3)], rtol=1e-6)


@pytest.mark.parametrize("spread", [0, 1e-3, 1])
def test_a_large_mean_leaves_the_variance_accurate(spread):
    batches = np.random.default_rng(0).normal(1800.1, spread, (3, 8)).astype(np.float32)
    normalizer = Normalizer.create()
    for batch in batches:
        normalizer = update(normalizer, batch)
    assert normalizer.var >= 0
    assert_allclose(normalizer.var, batches.astype(float).var(), rtol=1e-4, atol=1e-15)


def repeat(normalizer, batch, times):
    return jax.lax.fori_loop(0, times, lambda _, state: state.update(batch), normalizer)


def test_late_batches_still_move_the_statistics():
    run = jax.jit(repeat, static_argnums=2)
    normalizer = run(Normalizer.create(), np.full(64, 100.0), 2**18)
    normalizer = run(normalizer, np.full(64, 100.5), 2**18)
    assert normalizer.count == 2**25
    assert_allclose([normalizer.mean, normalizer.var], [100.25, 0.0625], rtol=1e-6)


def test_the_count_goes_on_past_the_int32_limit_with_a_constant_batch():
    start = Normalizer.create().replace(count=jnp.float32(2**31))
    assert jax.jit(lambda state: repeat(state, jnp.ones(1), 4096))(start).count == 2.0**31 + 4096


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_types_are_stable_in_strict_mode(dtype):
    with strict_mode():
        fresh, batch = Normalizer.create((2,)), np.ones((3, 2), dtype)
        used = jax.eval_shape(Normalizer.update, fresh, batch)
        assert jax.eval_shape(fresh.normalize, batch).dtype == dtype
    types = {(leaf.dtype.name, leaf.weak_type) for leaf in jax.tree.leaves((fresh, used))}
    assert types == {("float32", False)}


def test_vmap_and_grad_pass_through_an_update():
    def variance(batch):
        return Normalizer.create().update(batch).var

    batches = np.array([[1.0, 3.0], [0.0, 8.0]])
    assert_allclose(jax.jit(jax.vmap(jax.grad(variance)))(batches), [[-1, 1], [-4, 4]])


def test_bad_input_is_named():
    normalizer = Normalizer.create((2,))
    with pytest.raises(ValueError, match="must end in"):
        normalizer.update(np.ones((4, 1)))
    with pytest.raises(ValueError, match="must end in"):
        normalizer.normalize(1.0)
    with pytest.raises(ValueError, match="mask must have shape"):
        normalizer.update(np.ones((4, 2)), np.ones((4, 2)))
    with pytest.raises(ValueError, match="to merge must have shape"):
        normalizer.merge(Normalizer.create())
    with pytest.raises(ValueError, match="clip"):
        normalizer.normalize([0, 0], clip=-1)


@pytest.mark.parametrize("unit", [2.0**-30, 1e-6, 1, 2.0**30])
def test_scores_have_no_unit(unit):
    normalizer = Normalizer.create().update(np.float32([3, 7]) * unit)
    np.testing.assert_allclose(normalizer.normalize(np.float32([4, 9]) * unit), [-0.5, 2], 1e-6)


def test_rare_readings_stay_distinct_and_tame():
    normalizer = Normalizer.create().update([0] * 198 + [1, 2])
    scores = (np.array([1, 2, -1e6]) - 0.015) / np.std([0] * 198 + [1, 2])
    expected = [scores[0], 10 + np.log(scores[1] - 9), -10 - np.log(-scores[2] - 9)]
    np.testing.assert_allclose(normalizer.normalize([1, 2, -1e6]), expected, 1e-5)


@pytest.mark.parametrize("level", [0, 0.1, 293.15, 101_325.7])
def test_a_component_that_never_varied_amplifies_nothing(level):
    normalizer = Normalizer.create()
    assert normalizer.normalize(level + 1) == 0
    for count in (2047, 3, 100_001):
        normalizer = normalizer.update(np.full(count, level))
    assert normalizer.normalize(level + 1) == 0
