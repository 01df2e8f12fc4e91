"""The stand-alone policy."""

import jax
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.deploy import Policy
from rlkit.errors import InputError
from tests.networks.weights import random_weights, unit_statistics
from tests.training.miniature import train

OBSERVATIONS = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)


def untrained(seen, actions, **options):
    algo = rlkit.A3C(rlkit.actor_critic(seen, actions, hidden=(3,), **options))
    state = random_weights(algo.init)
    return algo, state.replace(normalizer=unit_statistics(algo.model))


def recurrent():
    return untrained(spaces.Box(-9, 9, (4,)), spaces.Box(-9, 9, (1,)), network="gru")


def actions_of_an_episode(algo, state):
    actions, carry = [], algo.initial_carry(1)
    for index, x in enumerate(OBSERVATIONS):
        step = algo.act(state, carry, x[None], np.array([index == 0]), jax.random.key(0), True)
        carry = step.carry
        actions.append(np.asarray(step.env_action)[0])
    return actions


def test_it_acts_as_the_algorithm_does():
    run = train()
    expected = actions_of_an_episode(run.algo, run.state)
    assert list(map(run.policy(), OBSERVATIONS)) == expected and set(expected) == {0, 1}


def test_with_a_memory_it_does_so_in_each_episode():
    expected = actions_of_an_episode(*recurrent())
    policy = Policy(*recurrent())
    for _ in range(2):
        np.testing.assert_allclose(list(map(policy, OBSERVATIONS)), expected, atol=1e-5)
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


def test_a_batch_of_any_size_gets_each_observations_action():
    run = train()
    policy = run.policy()
    expected = [policy(x) for x in OBSERVATIONS]
    assert policy(OBSERVATIONS).tolist() == expected and set(expected) == {0, 1}
    assert policy(OBSERVATIONS[:1]).tolist() == expected[:1]
    assert set(run.policy(deterministic=False)(np.zeros((30, 4)))) == {0, 1}
    with pytest.raises(InputError, match="no observation"):
        policy(OBSERVATIONS[:0])


def test_each_row_of_a_batch_has_its_own_memory_and_is_reset_alone():
    policy = Policy(*recurrent())

    def alone(observations):
        policy.reset()
        return [policy(x) for x in observations][-1]

    steps = OBSERVATIONS[:6].reshape(3, 2, 4)
    expected = [alone(steps[:, 0]), alone(steps[2:, 1])]
    assert not np.allclose(alone(steps[:, 1]), expected[1], atol=1e-3)
    with pytest.raises(InputError, match=r"reset\(\) before the batch changes"):
        policy(steps[0])
    policy.reset()
    policy(steps[0])
    policy(steps[1])
    policy.reset([False, True])
    np.testing.assert_allclose(policy(steps[2]), expected, atol=1e-5)


def test_a_mask_that_bans_everything_and_features_of_nan_are_refused():
    seen = spaces.Dict(x=spaces.Box(-9, 9, (1,)), action_mask=spaces.MultiBinary(4))
    learner = untrained(seen, spaces.MultiDiscrete([2, 2]), features=lambda x: x["x"] ** 0.5)
    policy = Policy(*learner)
    assert policy({"x": [1.0], "action_mask": [0, 1, 1, 0]}).tolist() == [1, 0]
    for x, mask in ((1.0, [1, 1, 0, 0]), (-1.0, [1, 1, 1, 1])):
        with pytest.raises(InputError, match="has no action"):
            policy({"x": [x], "action_mask": mask})
