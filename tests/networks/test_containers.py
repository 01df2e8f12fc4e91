import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

from rlkit.networks import (
    Branched,
    Recurrent,
    Sequential,
    concatenate_carries,
    reset_carry,
    run_sequences,
    take_carry,
)
from tests.networks.weights import random_weights, shapes_of
from tests.references import relative_error

X = np.random.default_rng(1).normal(size=(4, 3, 2)).astype(np.float32)
FIRST = np.array([[0, 0, 1, 0], [0, 0, 0, 0], [1, 1, 0, 1]], bool).T


class Total(nn.Module):
    """A user's cell with two inputs and a carry that starts at 1."""

    @nn.nowrap
    def initialize_carry(self, key, input_shape):
        return {"total": jnp.ones((input_shape[0], 2))}

    def __call__(self, carry, x, weight=1.0):
        total = carry["total"] + weight * x
        return {"total": total}, total


class Wrapping(nn.Module):
    """A user's cell that holds a module."""

    inner: nn.Module

    @nn.nowrap
    def initialize_carry(self, key, input_shape):
        return jnp.zeros((input_shape[0], 2))

    def __call__(self, carry, x):
        carry = jnp.tanh(self.inner(carry) + x)
        return carry, carry


CELLS = {
    "lstm": nn.LSTMCell(2),
    "gru": nn.GRUCell(2),
    "tanh": nn.SimpleCell(2),
    "relu": nn.SimpleCell(2, activation_fn=nn.relu),
    "own": Wrapping(nn.Dense(2)),
}


@functools.cache
def nested(kind):
    branches = Branched([Sequential([Recurrent(CELLS[kind], depth=2), nn.elu]), nn.Dense(2)])
    net = Sequential([nn.Dense(2), branches, Recurrent(Total()), Branched([jnp.sin, nn.Dense(1)])])
    start = random_weights(lambda _: net.initial_carry(3))
    return jax.jit(net.apply), random_weights(net.init, start, X, FIRST), start


@pytest.mark.parametrize("kind", CELLS)
def test_step_by_step_equals_the_whole_in_outputs_carries_and_gradients(kind):
    apply, params, start = nested(kind)

    def stepwise(params, carry, x, first):
        carry, y = jax.lax.scan(
            lambda c, row: apply(params, c, row[0][None], row[1][None]), carry, (x, first)
        )
        return carry, jax.tree.map(lambda leaf: leaf[:, 0], y)

    def loss(run, *arguments):
        results = run(*arguments, FIRST)
        return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(results)), results

    gradients = jax.jit(jax.grad(loss, (1, 2, 3), has_aux=True), static_argnums=0)
    whole, steps = (gradients(run, params, start, X) for run in (apply, stepwise))
    assert relative_error(steps[0], whole[0]) < 1e-5
    assert relative_error(steps[1], whole[1]) < 1e-5
    for to_carry in jax.tree.leaves(jax.device_get(whole[0][1])):
        assert not to_carry[2].any()  # that environment resets at once


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(first=arrays(bool, FIRST.shape), cut=st.integers(1, 3))
def test_cutting_a_sequence_anywhere_changes_nothing(first, cut):
    apply, params, start = nested("gru")
    middle, before = apply(params, start, X[:cut], first[:cut])
    end, after = apply(params, middle, X[cut:], first[cut:])
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), before, after)
    assert relative_error((end, joined), apply(params, start, X, first)) < 1e-5


def test_a_reset_restores_the_cells_own_start_in_one_environment_and_clears_nan():
    carry = {"total": np.float32([[5, 5], [7, 7], [np.nan, np.inf]])}
    end, y = Recurrent(Total()).apply({}, carry, (np.ones_like(X), 2 * np.ones_like(X)), FIRST)
    assert y[..., 0].T.tolist() == [[7, 9, 3, 5], [9, 11, 13, 15], [3, 3, 5, 3]]
    assert_array_equal(end["total"], y[-1])


def test_split_and_concatenated_carries_give_the_same_outputs():
    apply, params, start = nested("gru")
    end, y = apply(params, start, X, FIRST)
    order = [2, 0, 1]
    shuffled = concatenate_carries([take_carry(start, 2), take_carry(start, slice(2))])
    moved_end, moved = apply(params, shuffled, X[:, order], FIRST[:, order])
    assert relative_error(moved, jax.tree.map(lambda leaf: np.array(leaf)[:, order], y)) < 1e-6
    assert relative_error(moved_end, take_carry(jax.device_get(end), order)) < 1e-6


@pytest.mark.parametrize(
    "where", [[0, 2], (0, -1), slice(0, 3, 2), [True, False, True], np.array([True, False, True])]
)
def test_environments_are_chosen_in_any_usual_way(where):
    carry = ((), {"h": np.float32([[np.nan], [2], [3]])})
    assert reset_carry(carry, where)[1]["h"].tolist() == [[0], [2], [0]]
    assert reset_carry(carry, where, ((), {"h": np.ones((3, 1))}))[1]["h"].tolist() == [
        [1],
        [2],
        [1],
    ]
    assert_array_equal(take_carry(carry, where)[1]["h"], [[np.nan], [3]])


def test_carry_functions_take_traced_indices_and_refuse_bad_ones():
    carry = np.float32([1, 2, 3])
    reset, taken = jax.jit(lambda c, i: (reset_carry(c, [i]), take_carry(c, i)))(carry, 1)
    assert (reset.tolist(), taken.tolist()) == ([1, 0, 3], [2])
    assert reset_carry((), [0]) == take_carry((), [0]) == concatenate_carries([(), ()]) == ()
    with pytest.raises(IndexError):
        reset_carry(carry, [3])
    with pytest.raises(ValueError, match="one structure"):
        concatenate_carries([carry, (carry,)])


def test_ragged_sequences_continue_from_a_carry():
    sequences = [(np.ones((n, 2)), np.full((n, 2), n, np.float32)) for n in (2, 0, 3)]
    run = jax.jit(lambda carry: run_sequences(Recurrent(Total()), {}, sequences, carry))
    carry, outputs = run({"total": np.float32([[10, 10], [20, 20], [30, 30]])})
    assert [np.array(y)[:, 0].tolist() for y in outputs] == [[12, 14], [], [33, 36, 39]]
    assert carry["total"].tolist() == [[14, 14], [20, 20], [39, 39]]


def test_a_carry_has_an_entry_per_child():
    plain = Sequential([nn.Dense(2), Branched([nn.elu])])
    assert plain.initial_carry(3) == ()
    net = Sequential([plain, Recurrent(nn.LSTMCell(4)), Branched([nn.elu, Recurrent(Total())])])
    shapes = jax.tree.map(np.shape, jax.eval_shape(lambda: net.initial_carry(3)))
    assert shapes == ((), ((3, 4), (3, 4)), ((), {"total": (3, 2)}))
    assert hash(Sequential([nn.Dense(2), nn.elu])) == hash(Sequential([nn.Dense(2), nn.elu]))


def test_tuples_are_spread_and_branches_share_their_input():
    net = Sequential([Branched([jnp.add, jnp.multiply]), jnp.subtract])
    carry, y = net.apply({}, (), (X, 2 * X), FIRST)
    assert carry == ()
    assert_allclose(y, 3 * X - 2 * X**2, rtol=1e-5)


def test_weights_are_shared_only_where_a_module_is_repeated():
    def count(net):
        return len(shapes_of(random_weights(net.init, net.initial_carry(3), X, FIRST)))

    dense, cell = nn.Dense(2), Wrapping(nn.Dense(2))
    assert count(Sequential([dense, Branched([dense])])) == count(Recurrent([cell, cell])) == 2
    assert count(Sequential([dense, lambda x: nn.Dense(2)(x)])) == 4
    assert count(Recurrent(cell, depth=3)) == 6
    assert count(Recurrent([cell, Wrapping(dense)], depth=2)) == 8


def test_a_convolutional_cell_gets_its_input_shape():
    net, x = Recurrent(nn.ConvLSTMCell(2, (2, 2)), input_shape=(5, 5, 1)), np.ones((4, 3, 5, 5, 1))
    (_, y), _ = jax.eval_shape(
        lambda: net.init_with_output(jax.random.key(0), net.initial_carry(3), x, FIRST)
    )
    assert y.shape == (4, 3, 5, 5, 2)


@pytest.mark.parametrize("net", [Recurrent(Total()), Sequential([Recurrent(Total())])])
def test_a_wrong_carry_or_first_is_named(net):
    for carry in ((), net.initial_carry(2), [net.initial_carry(3)]):
        with pytest.raises(ValueError, match=rf"carry of {type(net).__name__}.*initial_carry"):
            net.apply({}, carry, X, FIRST)
    with pytest.raises(ValueError, match="first must be booleans"):
        net.apply({}, net.initial_carry(3), np.zeros(3), np.zeros(3, bool))
    for first in (FIRST[0], FIRST[:2], FIRST.astype(np.float32)):
        with pytest.raises(ValueError, match="first must be booleans"):
            net.apply({}, net.initial_carry(3), X, first)


@pytest.mark.parametrize(
    ("container", "argument", "message"),
    [
        (Recurrent, nn.Dense(2), "needs a cell"),
        (Recurrent, nn.GRUCell, "needs a cell"),
        (Recurrent, [], "needs a cell"),
        (Sequential, [Total()], "use Recurrent"),
        (Sequential, [nn.RNN(nn.GRUCell(2))], "use Recurrent"),
        (Sequential, [nn.Dense], "an instance"),
        (Branched, ["relu"], "a module or a function"),
    ],
)
def test_a_wrong_layer_is_named(container, argument, message):
    with pytest.raises(TypeError, match=message):
        container(argument)
