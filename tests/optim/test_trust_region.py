import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from rlkit.distributions import Gaussian
from rlkit.masking import masked_mean
from rlkit.optim import Refusal, trust_region_step
from tests.optim.policies import ROWS, draw, expected_advantage, numpy_probs, softmax_policy
from tests.references import relative_error
from tests.strict import strict_mode

PARAMS, BATCH = draw(0)


@functools.partial(jax.jit, static_argnames=("block_size", "policy"))
def step(params, batch, max_kl=0.01, block_size=None, policy=softmax_policy):
    options = {"batch": batch, "mask": batch.get("kept"), "block_size": block_size}
    return trust_region_step(
        expected_advantage, policy, params, max_kl=max_kl, damping=0.1, **options
    )


def kl_and_improvement(old_params, new_params, batch):
    old, new = numpy_probs(old_params, batch), numpy_probs(new_params, batch)
    return (old * np.log(old / new)).sum(-1).mean(), ((new - old) * batch["advantage"]).mean(
        0
    ).sum()


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(seed=st.integers(0, 2**32), max_kl=st.floats(1e-4, 30))
def test_an_accepted_step_obeys_its_bound_and_gains(seed, max_kl):
    params, batch = draw(seed)
    new_params, info = step(params, batch, max_kl)
    kl, improvement = kl_and_improvement(params, new_params, batch)
    assert info.refusal == Refusal.ACCEPTED and info.kl <= max_kl and improvement > 0
    assert_allclose([info.kl, info.improvement], [kl, improvement], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("advantage", "refusal"), [(0, Refusal.NO_DIRECTION), (np.nan, Refusal.NOT_FINITE)]
)
def test_a_zero_or_nan_gradient_takes_no_step(advantage, refusal):
    params, info = step(PARAMS, {**BATCH, "advantage": advantage * BATCH["advantage"]}, 0.01)
    jax.tree.map(assert_array_equal, params, PARAMS)
    assert (info.step_size, info.kl, info.refusal) == (0, 0, refusal)
    assert np.isfinite(info).all() == (advantage == 0)


@pytest.mark.parametrize(
    "kept", [None, [1] * 7, [1, 0, 1, 0, 0, 0, 1], [0, 0, 0, 1, 1, 0, 0], [0] * 6 + [1]]
)
def test_blocks_and_masks_give_the_step_of_the_kept_rows(kept):
    batch = BATCH if kept is None else {**BATCH, "kept": np.array(kept, bool)}
    rows = np.flatnonzero(kept or np.ones(ROWS))
    params, info = step(PARAMS, batch, 0.01)
    blocked_params, blocked_info = step(PARAMS, batch, 0.01, block_size=3)
    changes = [jax.tree.map(np.subtract, new, PARAMS) for new in (blocked_params, params)]
    assert relative_error(*changes) < 1e-3
    assert_allclose(blocked_info[:-1], info[:-1], rtol=1e-3)
    expected = kl_and_improvement(PARAMS, params, {name: x[rows] for name, x in BATCH.items()})
    assert info.step_size > 0
    assert_allclose([info.kl, info.improvement], expected, rtol=1e-3)


def test_a_batch_with_no_kept_row_takes_no_step():
    params, info = step(PARAMS, {**BATCH, "kept": np.zeros(ROWS, bool)}, 0.01, block_size=3)
    jax.tree.map(assert_array_equal, params, PARAMS)
    assert np.isfinite(info).all() and info.step_size == 0


def shift(mean, max_kl, **options):
    """Move a mean of deviation 2 along (3, 4). With damping 1/4, the metric is I / 2."""
    return trust_region_step(
        lambda distribution, *_: (distribution.mean * np.float32([[3, 4]])).sum(-1).mean(),
        lambda mean, rows=None: Gaussian(
            jnp.broadcast_to(mean, (1 if rows is None else rows.shape[1], 2)), np.float32(np.log(2))
        ),
        mean,
        max_kl=max_kl,
        **{"damping": 0.25, **options},
    )[0]


def test_vmap_and_grad_follow_the_closed_form():
    start, bounds = np.ones(2, np.float32), np.float32([0.01, 0.25])
    ends = jax.jit(jax.vmap(shift, (None, 0)))(start, bounds)
    assert_allclose(ends, 1 + 2 * np.sqrt(bounds)[:, None] * [0.6, 0.8], rtol=1e-5)
    gradient = jax.jit(jax.grad(lambda *a: shift(*a)[0], (0, 1)))(start, 0.25)
    assert_allclose(gradient[0], [1, 0], atol=1e-5)
    assert_allclose(gradient[1], 0.6 / np.sqrt(0.25), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.float64, {}), (np.float32, {"batch": np.ones((3, 5)), "block_size": 2, "axis": 1})],
)
def test_strict_mode_keeps_the_dtype(dtype, options):
    with strict_mode():
        end = jax.jit(functools.partial(shift, **options))(np.ones(2, dtype), np.float64(0.25))
    assert end.dtype == dtype
    assert_allclose(end, [1.6, 1.8], rtol=1e-6)


def test_a_reward_of_minus_a_squared_shrinks_the_deviation():
    actions = np.random.default_rng(0).normal(size=(256, 1)).astype(np.float32)

    def policy(params):
        return Gaussian(jnp.broadcast_to(params[0], actions.shape), params[1])

    def objective(new):
        ratio = jnp.exp(new.log_prob(actions) - Gaussian([0.0], [0.0]).log_prob(actions))
        return (ratio * (1 - actions[:, 0] ** 2)).mean()

    params, _ = jax.jit(lambda p: trust_region_step(objective, policy, p, max_kl=0.01))(np.zeros(2))
    assert -0.1 <= params[1] < -0.04  # a KL of 0.01 allows about -0.1, or its half


def test_a_policy_that_clips_its_gradient_trains():
    layer = jax.custom_vjp(lambda x: x)
    layer.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1e-2, 1e-2),))
    params, info = step(PARAMS, BATCH, policy=functools.partial(softmax_policy, layer=layer))
    kl, improvement = kl_and_improvement(PARAMS, params, BATCH)
    assert 0 < kl <= 0.01 and improvement > 0 and info.residual < 1e-3


@pytest.mark.parametrize(
    "bad", [{"max_kl": -1}, {"damping": -1}, {"cg_iterations": -1}, {"max_backtracks": 0.5}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        jax.eval_shape(lambda x: shift(x, **{"max_kl": 0.1, **bad}), np.ones(2))


@pytest.mark.parametrize("block_size", [None, 2])
def test_fisher_rows_thin_the_curvature_and_nothing_else(block_size):
    x = np.random.default_rng(0).normal(size=(12, 3)).astype(np.float32)
    mask, rows = np.arange(12) != 4, np.array([9, 4, 1, 6, 7])
    thinned = functools.partial(
        trust_region_step,
        lambda policy, block: masked_mean(policy.mean[:, 0], block[1]),
        lambda params, block: Gaussian((block[0] @ params)[:, None], 0.0),
        max_kl=0.01,
        damping=0.1,
        batch=(x, mask),
        mask=mask,
        block_size=block_size,
        fisher_rows=rows,
    )
    params, info = jax.device_get(jax.jit(thinned)(np.zeros(3)))
    read, kept = x[rows[mask[rows]]], x[mask]
    fisher = read.T @ read / len(read) + 0.1 * np.eye(3)
    direction = np.linalg.solve(fisher, kept.mean(0))
    step = direction * np.sqrt(0.02 / (direction @ fisher @ direction))
    np.testing.assert_allclose(params, float(info.step_size) * step, rtol=1e-3)
    assert info.step_size > 0
    assert info.kl == pytest.approx(float(np.mean((kept @ params) ** 2)) / 2, rel=1e-3)
