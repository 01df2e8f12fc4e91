import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from rlkit.returns import explained_variance, gae, running_returns
from tests.references import load, relative_error
from tests.strict import strict_mode

NUMBERS = arrays(np.float32, (12, 3), elements=st.floats(-10, 10, width=32))
FLAGS = arrays(bool, (12, 3))
FRACTIONS = st.floats(0, 1)
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
jit_gae, jit_running, jit_explained = map(jax.jit, (gae, running_returns, explained_variance))


@pytest.mark.parametrize("case", load("gae"))
def test_reference(case):
    names = ("rewards", "values", "next_values", "terminated", "truncated")
    advantages = jit_gae(*(np.array(case[n]) for n in names), gamma=case["gamma"], lam=case["lam"])
    assert relative_error(advantages, case["advantages"]) < 1e-5
    explained = jit_explained(np.array(case["values"]), np.array(case["targets"]))
    assert relative_error(explained, case["explained_variance"]) < 1e-4


@quick
@given(NUMBERS, NUMBERS, NUMBERS, FLAGS, FLAGS, FRACTIONS, FRACTIONS)
def test_gae_equals_a_plain_loop(rewards, values, next_values, terminated, truncated, gamma, lam):
    errors = rewards + gamma * next_values.astype(float) * ~terminated - values
    expected = np.zeros((12, 3))
    for start, column in np.ndindex(12, 3):
        for t in range(start, 12):
            expected[start, column] += (gamma * lam) ** (t - start) * errors[t, column]
            if terminated[t, column] or truncated[t, column]:
                break
    actual = jit_gae(rewards, values, next_values, terminated, truncated, gamma=gamma, lam=lam)
    assert_allclose(actual, expected, atol=3e-4)


@quick
@given(NUMBERS, FLAGS, FRACTIONS)
def test_running_returns_equal_a_plain_loop_across_a_cut(rewards, first, gamma):
    total, expected = np.arange(3.0), []
    for reward, begins in zip(rewards, first, strict=True):
        total = reward + gamma * total * ~begins
        expected.append(total)
    head = jit_running(rewards[:6], first[:6], np.arange(3.0), gamma=gamma)
    tail = jit_running(rewards[6:], first[6:], head[-1], gamma=gamma)
    assert_allclose(np.concatenate([head, tail]), expected, atol=1e-4)


def test_a_time_limit_bootstraps_and_nothing_leaks_from_the_filler():
    out = gae([1, np.nan, 100], [5, 20, 0], [20, 0, 0], [0, 0, 0], [1, 0, 0], gamma=0.9, lam=0.95)
    assert out[0] + 5 == pytest.approx(19)


def test_a_nan_behind_a_termination_reaches_no_advantage_and_no_gradient():
    def total(gamma):
        return gae([1.0, 2.0], [0.0, 0.0], [0.0, np.nan], [0, 1], [0, 0], gamma=gamma, lam=1).sum()

    assert_allclose(jax.jit(jax.value_and_grad(total))(0.5), (4, 2))


def test_a_reward_is_credited_to_its_own_step():
    zeros = [0, 0, 0]
    assert gae([0, 1, 0], zeros, zeros, zeros, zeros, gamma=0, lam=0.95).tolist() == [0, 1, 0]


def test_vmap_sweeps_gamma():
    def first(gamma):
        return gae([0.0, 1.0], [0.0, 0.0], [0.0, 0.0], [0, 0], [0, 0], gamma=gamma, lam=0.5)[0]

    assert_allclose(jax.jit(jax.vmap(first))(np.array([0.2, 1.0])), [0.1, 0.5])


@pytest.mark.parametrize(
    ("predictions", "targets", "mask", "expected"),
    [
        ([0, 1, np.nan], [0, 2, np.nan], [1, 1, 0], 0.75),
        ([0, 1e30, 0], [0, 2e30, 0], [1, 1, 0], 0.75),
        ([6, 7, 8], [1, 2, 3], [1, 1, 1], 1),
        ([1, 2, 3], [0.1, 0.1, 0.1], [1, 1, 1], 0),
        ([1, 2, 3], [3, 1, 2], [0, 1, 0], 0),
        ([1, 2, 3], [3, 1, 2], [0, 0, 0], 0),
        ([1, np.nan, 3], [3, 1, 2], [1, 1, 1], 0),
    ],
)
def test_explained_variance_is_always_finite(predictions, targets, mask, expected):
    actual = jit_explained(np.float32(predictions), np.float32(targets), np.int8(mask))
    assert actual == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_precision_is_kept_in_strict_mode(dtype):
    def outputs(x, flags, gamma):
        advantages = gae(x, x, x, flags, flags, gamma=gamma, lam=0.9)
        return advantages, running_returns(x, flags, 0.0, gamma=gamma), explained_variance(x, x)

    with strict_mode():
        shapes = jax.eval_shape(outputs, np.ones((4, 2), dtype), np.eye(4, 2) > 0, np.float64(1))
    assert {leaf.dtype for leaf in shapes} == {np.dtype(dtype)}


def test_bad_input_is_named():
    row, column = np.zeros(3), np.zeros((3, 1))
    with pytest.raises(ValueError, match="next_values must have shape"):
        gae(row, row, column, row, row, gamma=0.9, lam=0.9)
    with pytest.raises(ValueError, match="truncated must have shape"):
        gae(row, row, row, row, column, gamma=0.9, lam=0.9)
    with pytest.raises(ValueError, match="gamma must be at least 0 and at most 1"):
        gae(row, row, row, row, row, gamma=99, lam=0.9)
    with pytest.raises(ValueError, match="rewards must have shape"):
        gae(0, 0, 0, 0, 0, gamma=0.9, lam=0.9)
    with pytest.raises(ValueError, match="initial must have shape"):
        running_returns(column, column, row, gamma=0.9)
    with pytest.raises(ValueError, match="predictions must have shape"):
        explained_variance(column, row)
