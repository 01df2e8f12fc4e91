import pickle
import types

import pytest

from rlkit.errors import MissingExtraError, NonFiniteError, import_extra, suggest


def test_a_non_finite_error_names_its_cause_and_crosses_processes():
    error = pickle.loads(pickle.dumps(NonFiniteError("reward", 128)))
    assert (error.quantity, error.step, error.state) == ("reward", 128, None)
    assert "reward" in str(error) and "128" in str(error)
    error.run = types.SimpleNamespace(state="last good")
    assert error.state == "last good"


def test_suggestions_give_near_names_or_a_short_list():
    assert suggest("cartpole", ["CartPole-v1", "Hopper"]) == "; did you mean 'CartPole-v1'?"
    assert suggest("z", ["b", "a"]) == "; choose from a, b"
    assert suggest("z", map(str, range(100))) == ""


def test_a_missing_extra_says_what_to_install():
    assert import_extra("pickle", "plot") is pickle
    with pytest.raises(MissingExtraError, match=r'absent_package is not.*install ".\[plot\]"'):
        import_extra("absent_package.part", "plot")
