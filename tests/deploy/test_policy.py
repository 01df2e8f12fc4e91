"""The stand-alone policy."""

import jax
import numpy as np
import pytest

from rlkit.errors import InputError
from tests.training.miniature import algorithm, train

OBSERVATIONS = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)


@pytest.mark.parametrize("network", ["mlp", pytest.param("gru", marks=pytest.mark.slow)])
def test_it_acts_as_the_algorithm_does_in_each_episode(network):
    run = train(algo=algorithm(network=network))
    expected, carry = [], run.algo.initial_carry(1)
    for index, x in enumerate(OBSERVATIONS):
        step = run.algo.act(
            run.state, carry, x[None], np.array([index == 0]), jax.random.key(0), True
        )
        carry = step.carry
        expected.append(int(step.env_action[0]))
    policy = run.policy()
    for _ in range(2):
        assert [policy(x) for x in OBSERVATIONS] == expected and set(expected) == {0, 1}
        policy.reset()


def test_it_explores_on_request_and_refuses_what_it_cannot_read():
    run = train()
    policy = run.policy(deterministic=False)
    assert {int(policy(np.zeros(4))) for _ in range(100)} == {0, 1}
    for bad, cause in ((np.zeros(3), "shape"), (np.full(4, np.nan), "NaN")):
        with pytest.raises(InputError, match=cause):
            policy(bad)
    with pytest.raises(InputError, match="evaluate_every"):
        run.policy(best=True)
