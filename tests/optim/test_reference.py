"""Every stage of the policy step against the values that ChainerRL recorded."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlkit import optim
from rlkit.distributions import Categorical, Gaussian
from tests.references import load, relative_error

STEPS = load("trpo")


@pytest.mark.parametrize("case", load("conjugate_gradient"), ids=lambda c: str(c["iterations"]))
def test_conjugate_gradient(case):
    a, b = np.float32(case["a"]), np.float32(case["b"])
    solve = functools.partial(
        optim.conjugate_gradient, lambda v: a @ v, max_iterations=case["iterations"], tolerance=0
    )
    x, info = jax.jit(solve)(b)
    assert relative_error(x, case["x"]) < 1e-4
    assert info.iterations == case["iterations"]


def lstm(params, observations, first):
    def step(carry, row):
        memory, hidden = jnp.where(row[1], 0, carry)
        gates = row[0] @ params["input_kernel"] + hidden @ params["hidden_kernel"]
        i, f, g, o = jnp.split(gates + params["input_bias"] + params["hidden_bias"], 4)
        memory = jax.nn.sigmoid(f) * memory + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
        return jnp.stack([memory, hidden]), hidden

    start = jnp.zeros((2, len(params["hidden_kernel"])))
    return jax.lax.scan(step, start, (observations, first))[1]


def stages(case, params, vector, full_step):
    observations, advantages = np.float32(case["obs"]), np.float32(case["advantages"])
    actions = np.array(case["actions"], np.int32 if case["head"] == "softmax" else np.float32)

    def policy(params):
        if case["body"] == "lstm":
            first = np.concatenate([np.arange(n) == 0 for n in case["episode_lengths"]])
            body = lstm(params, observations, first)
        else:
            body = jnp.tanh(observations @ params["kernel"] + params["bias"])
        y = body @ params["out_kernel"] + params["out_bias"]
        return Categorical(y) if case["head"] == "softmax" else Gaussian(y, params["log_std"])

    old = policy(params)

    def objective(new):
        ratio = jnp.exp(new.log_prob(actions) - old.log_prob(actions))
        return (ratio * advantages).mean() + case["entropy_coef"] * new.entropy().mean()

    def evaluate(params):
        new = policy(params)
        return objective(new), old.kl(new).mean()

    limits = {name: case[name] for name in ("max_kl", "max_backtracks")}
    solver = {name: case[name] for name in ("damping", "cg_iterations")}
    return {
        "gradient": jax.grad(lambda p: objective(policy(p)))(params),
        "fisher": optim.fisher_vector_product(policy, params)(vector),
        "hessian": optim.hessian_vector_product(lambda p: evaluate(p)[1], params, vector),
        "search": optim.line_search(evaluate, params, full_step, **limits),
        "step": optim.trust_region_step(objective, policy, params, **limits, **solver),
    }


@pytest.mark.slow
@pytest.mark.parametrize("case", STEPS, ids=lambda c: f"{c['head']}-{c['body']}-{c['max_kl']}")
def test_every_stage_of_the_policy_step(case):
    params, vector, full_step = (
        {name: np.float32(x) for name, x in case[tree].items()}
        for tree in ("params", "vector", "full_step")
    )
    out = jax.device_get(jax.jit(functools.partial(stages, case))(params, vector, full_step))
    assert relative_error(out["gradient"], case["gain_gradient"]) < 1e-4
    assert relative_error(out["fisher"], case["fisher_vector"]) < 1e-4
    assert relative_error(out["hessian"], case["fisher_vector"]) < 1e-4
    for new_params, info in (out["search"], out["step"]):
        assert info.step_size == case["step_size"] == 0.5**info.backtracks
        assert relative_error(info.kl, case["kl"]) < 1e-4
        assert relative_error(new_params, case["new_params"]) < 1e-4
        taken = {name: (new_params[name] - params[name]) / info.step_size for name in params}
        assert relative_error(taken, case["full_step"]) < 1e-4
    norm = np.sqrt(sum(np.sum(np.square(x)) for x in case["gain_gradient"].values()))
    assert relative_error(out["step"][1].gradient_norm, norm) < 1e-4
    assert relative_error(out["step"][1].gain, case["gain"]) < 1e-4
