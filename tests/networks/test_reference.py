"""Recurrent layers against ChainerRL's recorded values and against NumPy loops."""

import flax.linen as nn
import jax
import numpy as np
import pytest
from scipy.special import expit

from rlkit.networks import Recurrent, run_sequences
from rlkit.networks.cells import GRUCore, LSTMCore
from tests.references import load, relative_error


def flax_weights(kind, layer):
    """A recorded layer in the layout of Flax's cell."""
    gates = {"lstm": "ifgo", "gru": "rzn"}.get(kind, [""])
    parts = {name: np.split(np.float32(x), len(gates), axis=-1) for name, x in layer.items()}
    weights = {}
    for k, gate in enumerate(gates):
        given = weights[f"i{gate}"] = {"kernel": parts["input_kernel"][k]}
        hidden = weights[f"h{gate}"] = {"kernel": parts["hidden_kernel"][k]}
        biases = parts["input_bias"][k], parts["hidden_bias"][k]
        if gate == "n":
            given["bias"], hidden["bias"] = biases
        else:
            (hidden if kind == "lstm" else given)["bias"] = sum(biases)
    return weights


@pytest.mark.parametrize("case", load("recurrent"), ids=lambda case: case["cell"])
def test_ragged_sequences_through_two_layers(case):
    width = len(case["layers"][0]["hidden_kernel"])
    cells = {
        "lstm": nn.LSTMCell(width),
        "gru": nn.GRUCell(width),
        "tanh": nn.SimpleCell(width),
        "relu": nn.SimpleCell(width, activation_fn=nn.relu),
    }
    net = Recurrent(cells[case["cell"]], depth=2)
    params = {f"cell_{k}": flax_weights(case["cell"], x) for k, x in enumerate(case["layers"])}

    @jax.jit
    def run(variables):
        return [run_sequences(net, variables, case["sequences"], split=s) for s in (True, False)]

    (carry, outputs), (_, joined) = jax.device_get(run({"params": params}))
    assert relative_error(outputs, case["outputs"]) < 1e-4
    assert relative_error(joined, np.concatenate(case["outputs"])) < 1e-4
    if case["cell"] == "lstm":
        memory, carry = zip(*carry, strict=True)
        assert relative_error(np.stack(memory), case["final_c"]) < 1e-4
    assert relative_error(np.stack(carry), case["final_h"]) < 1e-4


def lstm_step(state, x, kernel):
    write, forget, candidate, read = np.split(x + state[1] @ kernel, 4)
    memory = expit(forget + 1) * state[0] + expit(write) * np.tanh(candidate)
    return memory, expit(read) * np.tanh(memory)


def gru_step(state, x, kernel):
    given, recalled = np.split(x, 3), np.split(state[1] @ kernel, 3)
    keep = expit(given[1] + recalled[1] + 1)
    candidate = np.tanh(given[2] + expit(given[0] + recalled[0]) * recalled[2])
    return None, keep * state[1] + (1 - keep) * candidate


@pytest.mark.parametrize(
    ("core", "gates", "step"), [(LSTMCore, 4, lstm_step), (GRUCore, 3, gru_step)]
)
def test_the_built_in_cells_equal_a_loop(core, gates, step):
    rng = np.random.default_rng(0)
    kernel, x = rng.normal(size=(3, 3 * gates)), rng.normal(size=(6, 2, 3 * gates))
    first = np.array([[0, 0, 0, 1, 0, 0], [0, 1, 0, 0, 0, 1]], bool).T
    expected = np.zeros((6, 2, 3))
    for b in range(2):
        for t in range(6):
            if t == 0 or first[t, b]:
                state = np.zeros((2, 3))
            state = step(state, x[t, b], kernel)
            expected[t, b] = state[1]
    net = Recurrent(core(3))
    run = jax.jit(lambda variables: net.apply(variables, net.initial_carry(2), x, first)[1])
    assert relative_error(run({"params": {"cell": {"kernel": kernel}}}), expected) < 1e-5
