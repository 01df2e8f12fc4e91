"""Behaviour cloning."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.deploy import Policy
from rlkit.errors import InputError
from rlkit.training.borrowing import algorithm_for
from tests.training.miniature import assert_same

SEEN = spaces.Box(-np.inf, np.inf, (2,))
WIDE = spaces.Box(-3000, 7000, (2,))
EXPERTS = {  # of an observation's offset from 1,800
    "choices": (
        spaces.MultiDiscrete([2, 3], start=[5, 0]),
        {},
        lambda x: np.where(x > 0, [6, 2], [5, 0]),
    ),
    "scaled": (WIDE, {"scale_actions": True}, lambda x: 2000 + 2000 * x),
    "on the bounds": (WIDE, {"head": "squashed"}, lambda x: np.where(x > 0, 7000, -3000)),
}


def learner(action_space, **options):
    return rlkit.A3C(rlkit.actor_critic(SEEN, action_space, hidden=(16,), **options))


def offsets(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice([-1, 1], (count, 2)) * rng.uniform(0.3, 1, (count, 2))


def demonstrations(expert):
    shown = [offsets(41, seed) for seed in range(1, 21)]
    return [{"observations": 1800 + x, "actions": expert(x[:-1])} for x in shown]


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXPERTS)
def test_the_clone_gives_the_experts_actions(kind):
    (space, options, expert), rows = EXPERTS[kind], []
    episodes = demonstrations(expert)
    algo = learner(space, **options)
    policy = Policy(algo, rlkit.clone(algo, episodes, callback=rows.append, progress=False))
    new = offsets(50)
    got = np.array([policy(1800 + x) for x in new])
    np.testing.assert_allclose(got, expert(new), atol=200 if space is WIDE else 0)
    assert all(action in space for action in got)
    assert min(row["held_out_loss"] for row in rows) < rows[0]["held_out_loss"]


@pytest.mark.slow
def test_a_recurrent_clone_remembers_a_cue():
    def episode(cue, length):
        observations = np.zeros((length, 2))
        observations[0, cue] = 1
        return {"observations": observations, "actions": np.full(length, cue)}

    algo = learner(spaces.Discrete(2), network="gru")
    episodes = [episode(index % 2, 4 + index % 5) for index in range(40)]
    policy = Policy(algo, rlkit.clone(algo, episodes, epochs=200, progress=False))
    for cue in (0, 1, 0):
        policy.reset()
        assert [policy(x) for x in episode(cue, 8)["observations"]] == [cue] * 8


@pytest.mark.parametrize(
    ("observations", "actions", "cause"),
    [
        (np.zeros((3, 2)), np.full((3, 2), 7001), "outside"),
        (np.zeros((3, 2)), np.full((3, 2), np.nan), "outside"),
        (np.zeros((3, 2)), np.zeros((3, 3)), "shape"),
        (np.zeros((3, 5)), np.zeros((3, 2)), "shape"),
        (np.zeros(3), np.zeros((3, 2)), "got no axis of steps"),
        (np.zeros((1, 2)), [], "no actions"),
        (np.zeros((5, 2)), np.zeros((3, 2)), "3 or 4 observations"),
        (np.full((3, 2), np.inf), np.zeros((3, 2)), "infinity"),
    ],
)
def test_a_bad_demonstration_is_named(observations, actions, cause):
    good = {"observations": np.zeros((3, 2)), "actions": np.zeros((3, 2))}
    with pytest.raises(InputError, match=f"episode 1.*{cause}"):
        rlkit.clone(
            learner(WIDE, scale_actions=True),
            [good, {"observations": observations, "actions": actions}],
        )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"episodes": "demonstrations.npz"}, "load a file"),
        ({"episodes": [], "env": "CartPole-v1"}, "observation_space"),
        ({"episodes": [], "callback": 3}, "callback"),
    ],
)
def test_a_bad_argument_is_named(arguments, cause):
    with pytest.raises(InputError, match=cause):
        rlkit.clone(learner(spaces.Discrete(2)), **arguments)


class Owned(gymnasium.Wrapper):
    def close(self):
        raise AssertionError("it is the user's to close")


@pytest.mark.slow
def test_a_name_and_one_instance_give_the_same_clone_and_a_schedule_needs_no_span():
    env = Owned(gymnasium.make("CartPole-v1"))
    env.observation_space, env.action_space = SEEN, WIDE
    env.reset = lambda **_: (np.zeros(2, np.float32), {})
    episodes = demonstrations(EXPERTS["scaled"][2])
    options = {"epochs": 1, "progress": False}
    algo = learner(WIDE).replace(schedule="linear", schedule_updates=None)
    expected = rlkit.clone(algo, episodes, **options)
    state = rlkit.clone("a2c", episodes, env=env, hidden=16, **options)
    assert_same((state.params, state.normalizer), (expected.params, expected.normalizer))
    np.testing.assert_allclose(state.normalizer.mean, 1800, atol=0.1)


def test_one_instance_gives_the_preset_and_must_fit_the_model():
    env = Owned(gymnasium.make("Pendulum-v1"))
    algo = algorithm_for("a2c", env, {})
    assert algo == algorithm_for("a2c", "gymnasium:Pendulum-v1", {}) and algo.gamma == 0.95
    with pytest.raises(InputError, match="the environment's is"):
        rlkit.clone(learner(WIDE), [], env=env)
    with pytest.raises(InputError, match="the environment's is"):
        rlkit.Agent(learner(WIDE), env=env)


@pytest.mark.parametrize("name", ["steps", "gamma"])
def test_a_setting_that_only_training_reads_is_refused(name):
    with pytest.raises(InputError, match=f"{name} has no effect on a clone"):
        rlkit.clone("ppo", [], env="CartPole-v1", **{name: 1})
