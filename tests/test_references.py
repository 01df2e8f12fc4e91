import jax
import numpy as np
import pytest

from tests.references import relative_error


def test_relative_error_spans_the_tree_and_reads_lists_as_arrays():
    actual = {"a": np.array([3.0, 1.0]), "b": [np.array(4.0)]}
    assert relative_error(actual, {"a": [3.0, 0.0], "b": [4.0]}) == pytest.approx(0.2)
    assert relative_error([3.0, 4.0], np.zeros(2)) == 5


def test_relative_error_refuses_to_broadcast():
    with pytest.raises(AssertionError, match="shape"):
        relative_error(np.ones((2, 1)), [1.0, 1.0])


def test_the_reference_tests_run_at_the_highest_precision():
    assert "HIGHEST" in jax.jit(jax.numpy.dot).lower(*[jax.numpy.ones(2)] * 2).as_text()
