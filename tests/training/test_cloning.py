"""Behaviour cloning."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.deploy import Policy
from rlkit.errors import InputError
from tests.training.miniature import assert_same

SEEN = spaces.Box(-np.inf, np.inf, (2,))
WIDE = spaces.Box(-3000, 7000, (2,))
EXPERTS = {  # of an observation's offset from 1,800
    "discrete": (spaces.Discrete(2, start=5), {}, lambda x: 5 + (x[:, 0] > 0)),
    "several": (spaces.MultiDiscrete([2, 3]), {}, lambda x: (x > 0) * [1, 2]),
    "binary": (spaces.MultiBinary(2), {}, lambda x: (x > 0).astype(int)),
    "scaled": (WIDE, {"scale_actions": True}, lambda x: 2000 + 2000 * x),
    "on the bounds": (WIDE, {"head": "squashed"}, lambda x: np.where(x > 0, 7000, -3000)),
}


def learner(action_space, **options):
    return rlkit.A3C(rlkit.actor_critic(SEEN, action_space, hidden=(16,), **options))


def offsets(count, seed=0):
    rng = np.random.default_rng(seed)
    return rng.choice([-1, 1], (count, 2)) * rng.uniform(0.3, 1, (count, 2))


@pytest.mark.slow
@pytest.mark.parametrize("kind", EXPERTS)
def test_the_clone_gives_the_experts_actions(kind):
    (space, options, expert), rows = EXPERTS[kind], []
    shown = [offsets(41, seed) for seed in range(1, 21)]
    episodes = [{"observations": 1800 + x, "actions": expert(x[:-1])} for x in shown]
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
        (np.zeros(3), np.zeros((3, 2)), r"axis of steps, got \(3,\)"),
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


@pytest.mark.slow
def test_a_schedule_needs_no_span_and_choices_may_be_flags():
    episodes = [{"observations": np.zeros((3, 4)), "actions": np.ones(3, bool)}]
    state = rlkit.clone("ppo", episodes, env="CartPole-v1", epochs=20, progress=False)
    run = rlkit.train("ppo", "CartPole-v1", start_from=state, steps=1, progress=False)
    assert run.algo.schedule != "constant" and run.algo.schedule_updates == 1
    assert Policy(run.algo, state)(np.zeros(4)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("container", [tuple, np.array])
def test_dict_observations_may_come_in_any_sequence(container):
    algo = rlkit.A3C(rlkit.actor_critic(spaces.Dict(a=SEEN), spaces.Discrete(2), hidden=(4,)))
    observations = container([{"a": np.full(2, x)} for x in (1.0, 2.0, 6.0)])
    episodes = [{"observations": observations, "actions": [0, 1, 0]}]
    state = rlkit.clone(algo, episodes, epochs=1, progress=False)
    np.testing.assert_allclose(state.normalizer["a"].mean, 3)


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


def test_one_instance_gives_the_spaces_and_the_preset_and_stays_open():
    env = Owned(gymnasium.make("Pendulum-v1"))
    episodes = [{"observations": np.eye(3), "actions": np.ones((3, 1))}]
    options = {"epochs": 1, "hidden": 4, "progress": False}
    by_id = rlkit.clone("trpo", episodes, env="gymnasium:Pendulum-v1", **options)
    assert_same(rlkit.clone("trpo", episodes, env=env, **options), by_id)
    assert rlkit.Agent("trpo", env=env).algo.gamma == 0.977
    with pytest.raises(InputError, match="the environment's is"):
        rlkit.clone(learner(WIDE), episodes, env=env)
    with pytest.raises(InputError, match="the environment's is"):
        rlkit.Agent(learner(WIDE), env=env)


@pytest.mark.parametrize("name", ["steps", "gamma"])
def test_a_setting_that_only_training_reads_is_refused(name):
    with pytest.raises(InputError, match=f"{name} has no effect on a clone"):
        rlkit.clone("ppo", [], env="CartPole-v1", **{name: 1})
