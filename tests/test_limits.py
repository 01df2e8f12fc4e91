"""A slip of the finger is refused by a stated limit, and another library's name is understood."""

import re
from pathlib import Path

import pytest

import rlkit
from rlkit.errors import InputError
from rlkit.hyperparameters import LIMITS
from tests.training.miniature import small_model, sweep, train


def test_the_manual_states_every_limit():
    table = (Path(__file__).parents[1] / "docs/reference/limits.md").read_text()
    stated = {int(number.replace(",", "")) for number in re.findall(r"\| (\d[\d,]*)", table)}
    assert set(LIMITS.values()) <= stated


@pytest.mark.parametrize(
    ("call", "ours"),
    [
        (lambda: rlkit.PPO(small_model(), lr=1), "'learning_rate'"),
        (lambda: rlkit.TRPO(small_model(), gae_lambda=1), "'lam'"),
        (lambda: rlkit.PPO(small_model(), n_steps=1), "'rollout_length', an argument of train"),
        (lambda: train(n_steps=1), "'rollout_length'"),
        (lambda: train(lr=1), "'learning_rate', an argument of the algorithm"),
        (lambda: sweep({"ent_coef": [1]}), "'entropy_coef'"),
        (lambda: small_model(net_arch=1), "'hidden'"),
    ],
)
def test_another_librarys_name_gets_ours(call, ours):
    with pytest.raises(InputError, match=f"did you mean {ours}"):
        call()
