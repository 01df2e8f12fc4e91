import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

from rlkit.distributions import Gaussian
from rlkit.optim import (
    ConstraintCase,
    Refusal,
    constrained_step,
    line_search,
    natural_step,
    solve_constrained,
    trust_region_step,
)

SIZE, MAX_KL = 5, 0.02


@functools.partial(jax.jit, static_argnames="iterations")
def solve(h, g, b, c, iterations=15):
    with jax.default_matmul_precision("highest"):
        return solve_constrained(lambda v: h @ v, g, b, c, max_kl=MAX_KL, cg_iterations=iterations)


def problem(seed):
    """The constraint's plane is up to 1.6 radii from the centre, and b is 0 one time in ten."""
    rng = np.random.default_rng(seed)
    a = rng.normal(size=(SIZE, SIZE))
    h = a @ a.T + 0.5 * np.eye(SIZE)
    g, b = rng.normal(size=(2, SIZE)) * 10 ** rng.uniform(-3, 3, (2, 1))
    c = rng.uniform(-1.6, 1.6) * np.sqrt(2 * MAX_KL * b @ np.linalg.solve(h, b))
    return (h, g, 0 * b, -abs(c)) if seed % 10 == 0 else (h, g, b, c)


def scipy_optimum(h, g, b, c):
    """The step and its case, by SLSQP in coordinates where the region is the unit ball."""
    to_x = np.sqrt(2 * MAX_KL) * np.linalg.inv(np.linalg.cholesky(h)).T
    g, b = to_x.T @ g, to_x.T @ b
    g, size = g / (np.linalg.norm(g) or 1), np.linalg.norm(b)
    b, c = b / (size or 1), c / (size or 1)
    ball = {"type": "ineq", "fun": lambda z: 1 - z @ z, "jac": lambda z: -2 * z}
    plane = {"type": "ineq", "fun": lambda z: -c - b @ z, "jac": lambda z: -b}

    def highest(direction, *constraints):
        return minimize(
            lambda z: (-direction @ z, -direction),
            np.zeros(len(g)),
            jac=True,
            method="SLSQP",
            constraints=constraints,
            options={"ftol": 1e-12, "maxiter": 500},
        ).x

    if not size:
        return to_x @ highest(g, ball), ConstraintCase.FLAT
    cheapest = highest(-b, ball)
    if c + b @ cheapest > 0:
        return to_x @ cheapest, ConstraintCase.RECOVERY
    case = ConstraintCase.SLACK if c - b @ cheapest <= 0 else ConstraintCase.SATISFIED
    return to_x @ highest(g, ball, plane), ConstraintCase.VIOLATED if c > 0 else case


def radii(h, x):
    return np.sqrt(x @ h @ x / (2 * MAX_KL))


def test_a_thousand_random_problems_end_at_scipys_optimum_under_vmap():
    problems = list(map(problem, range(1000)))
    steps, info = jax.device_get(jax.vmap(solve)(*map(np.float32, zip(*problems, strict=True))))
    expected = [scipy_optimum(*x) for x in problems]
    assert info.case.tolist() == [case for _, case in expected]
    assert np.bincount(info.case).min() > 50
    for case in (ConstraintCase.VIOLATED, ConstraintCase.SATISFIED):  # either branch of the dual
        assert set(info.binding[info.case == case]) == {False, True}
    errors = [radii(p[0], x - e[0]) for p, x, e in zip(problems, steps, expected, strict=True)]
    assert max(errors) < 1e-4


@pytest.mark.parametrize("depth", [-2, -0.5, 0, 0.5, 2])
@pytest.mark.parametrize("factor", [0, 3, -3])
def test_a_gradient_that_is_zero_or_parallel_to_the_costs(factor, depth):
    h, _, b, _ = problem(1)
    reach = np.sqrt(2 * MAX_KL * b @ np.linalg.solve(h, b))
    x = np.float64(solve(h, factor * b, b, depth * reach)[0])
    assert radii(h, x) < 1 + 1e-5
    allowed = np.clip(-depth, -1, 1)  # the most that b'x may be, as a share of its reach
    if factor:
        assert b @ x / reach == pytest.approx(allowed if factor > 0 else -1, abs=1e-5)
    else:
        assert b @ x / reach < allowed + 1e-5


def test_a_constraint_that_is_met_exactly():
    for h, g, b, _ in map(problem, range(1, 10)):
        assert radii(h, solve(h, g, b, 0.0)[0] - scipy_optimum(h, g, b, 0.0)[0]) < 1e-4


@pytest.mark.parametrize("c", [-1.0, 0.0, 1.0])
def test_a_cost_that_no_step_changes_leaves_the_natural_step(c):
    h, g, b, _ = problem(2)
    direction = np.linalg.solve(h, g)
    with jax.debug_nans():
        np.testing.assert_allclose(solve(h, g, 0 * b, c)[0], direction / radii(h, direction), 1e-4)
        assert not solve(h, 0 * g, 0 * b, c)[0].any()


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_the_units_of_the_gradients_do_not_matter(scale):
    for h, g, b, c in map(problem, range(1, 8)):
        scaled = solve(h, g / scale, b * scale, c * scale)[0]
        assert radii(h, scaled - solve(h, g, b, c)[0]) < 1e-4


def test_both_bounds_hold_when_conjugate_gradient_stops_early():
    problems = list(map(problem, range(200)))
    arrays = map(np.float32, zip(*problems, strict=True))
    steps, info = jax.device_get(jax.vmap(functools.partial(solve, iterations=2))(*arrays))
    assert np.median(info.residual) > 0.1
    for (h, _, b, c), x, case in zip(problems, steps, info.case, strict=True):
        assert radii(h, x) < 1 + 1e-4
        assert case == ConstraintCase.RECOVERY or c + b @ x <= 1e-4 * abs(c)


def test_pytrees_and_a_limit_that_never_binds():
    g, b = (
        {"a": jnp.array([1.0, 2.0]), "b": jnp.array(3.0)},
        {"a": jnp.ones(2), "b": jnp.array(1.0)},
    )

    def matvec(v):
        return {"a": jnp.array([2.0, 5.0]) * v["a"], "b": 3 * v["b"]}

    x, info = solve_constrained(matvec, g, b, -1e9, max_kl=0.1, cg_iterations=2)
    expected = natural_step(matvec, g, max_kl=0.1, cg_iterations=2)[0]
    assert not info.binding
    for name in g:
        np.testing.assert_allclose(x[name], expected[name], 1e-5)
    with pytest.raises(ValueError, match="b must have the shapes of g"):
        solve_constrained(matvec, g, jnp.ones(3), 0.0, max_kl=0.1)


@pytest.mark.parametrize("spoiled", [1, 2, 3])
def test_nan_in_the_problem_shows_in_the_step(spoiled):
    given = list(problem(3))
    given[spoiled] = given[spoiled] * np.nan
    assert np.isnan(solve(*given)[0]).all()


def test_the_line_search_halves_until_the_cost_passes():
    def search(slack, **options):
        return line_search(
            lambda x: (-x, 0 * x, x - slack), 0.0, 1.0, max_kl=1.0, max_backtracks=4, **options
        )

    assert search(0.3, may_fall=True)[0] == 0.25
    assert search(0.3)[1].refusal == Refusal.GAIN_FELL
    assert search(0.01, may_fall=True)[1].refusal == Refusal.COST_TOO_HIGH


def unit_gaussian(mean):
    return Gaussian(mean[None], jnp.zeros_like(mean)[None])


def gain(policy):
    return policy.mode().sum()


START = jnp.array([0.1, -0.0], jnp.float32)
REGION = {"max_kl": 0.5, "damping": 0.01}


def test_without_a_feasible_point_the_cost_falls_though_the_objective_does():
    new, step, info = constrained_step(gain, gain, unit_gaussian, START, excess=9.0, **REGION)
    np.testing.assert_allclose(new - START, [-np.sqrt(0.5 / 1.01)] * 2, 1e-5)
    assert (info.case, step.refusal, step.improvement < 0) == (ConstraintCase.RECOVERY, 0, True)


def test_relative_damping_counts_in_the_curvature_along_the_gradient():
    new, *_ = constrained_step(
        gain, gain, unit_gaussian, START, excess=-9.0, relative_damping=3.0, **REGION
    )
    np.testing.assert_allclose(new - START, [np.sqrt(0.5 / (4 * 1.01))] * 2, 1e-5)


def test_with_room_to_spare_the_step_is_trpos():
    new, *_ = constrained_step(gain, gain, unit_gaussian, START, excess=-9.0, **REGION)
    np.testing.assert_allclose(
        new, trust_region_step(gain, unit_gaussian, START, **REGION)[0], 1e-6
    )


def test_a_cost_that_curves_shortens_the_step_or_leaves_the_weights_bit_for_bit():
    def curved(policy):
        return jnp.square(policy.mode()[0] - START).sum()

    step = functools.partial(constrained_step, gain, curved, unit_gaussian, START, **REGION)
    assert step(excess=-0.1)[1].step_size == 0.25
    new, info, _ = step(excess=0.0)
    assert info.refusal == Refusal.COST_TOO_HIGH
    assert np.asarray(new).tobytes() == np.asarray(START).tobytes()


def test_the_network_runs_once_before_the_line_search():
    calls = []

    def counted(mean):
        calls.append(mean)
        return unit_gaussian(mean)

    constrained_step(gain, gain, counted, START, excess=0.1, **REGION)
    assert len(calls) == 2  # the linearisation, and the body of the search
