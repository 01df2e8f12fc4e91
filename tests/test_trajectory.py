import jax
import numpy as np
import pytest

from rlkit import Episode, Trajectory

TABLE = Trajectory(
    observation=np.zeros((6, 1, 2)),
    first=np.array([1, 0, 0, 1, 1, 0], bool)[:, None],
    action=np.zeros((5, 1), int),
    log_prob=np.zeros((5, 1)),
    reward=np.zeros((5, 1)),
    terminated=np.array([0, 0, 0, 1, 0], bool)[:, None],
    carry=(),
)


def test_a_time_limit_takes_a_padding_step_and_a_termination_does_not():
    def flags(trajectory):
        return trajectory.valid[:, 0], trajectory.truncated[:, 0]

    for valid, truncated in (flags(TABLE), jax.jit(flags)(TABLE)):
        assert valid.tolist() == [True, True, False, True, True]
        assert truncated.tolist() == [False, True, False, False, False]
    assert TABLE.check() == (5, 1)


def test_a_termination_before_a_padding_step_is_not_a_truncation():
    next_step_reset = TABLE.replace(terminated=np.array([0, 1, 0, 1, 0], bool)[:, None])
    assert next_step_reset.valid[:, 0].tolist() == [True, True, False, True, True]
    assert not next_step_reset.truncated.any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("first", np.zeros(6, bool)),
        ("first", np.zeros((6, 1))),
        ("reward", np.zeros((5, 1, 1))),
        ("log_prob", np.zeros(5)),
        ("terminated", np.zeros((6, 1), bool)),
        ("terminated", np.zeros((5, 1), int)),
        ("terminated", [[False]] * 5),
        ("running_return", np.zeros(2)),
    ],
)
def test_a_wrong_field_is_named(name, value):
    with pytest.raises(ValueError, match=f"trajectory.{name} must"):
        TABLE.replace(**{name: value}).check()


def test_from_episodes_gives_each_a_column():
    ended = Episode([[1.0], [2.0]], [1], [-0.5], [3.0], terminated=True)
    cut = {"observation": [[4], [5], [6]], "action": [0, 1], "log_prob": [-1, -2], "reward": [7, 8]}
    trajectory = Trajectory.from_episodes([ended, cut])
    assert trajectory.check() == (8, 2)
    assert trajectory.reward.T[trajectory.valid.T].tolist() == [3, 7, 8]
    assert np.argwhere(trajectory.terminated).tolist() == [[0, 0]]
    assert np.argwhere(trajectory.truncated).tolist() == [[1, 1]]
    assert trajectory.observation[:3, 1, 0].tolist() == [4, 5, 6]


@pytest.mark.parametrize(
    "infos", [{"action_mask": [[0, 1], [1, 0]]}, [{"action_mask": [0, 1]}, {"action_mask": [1, 0]}]]
)
def test_a_recorded_episode_brings_the_masks_of_its_infos(infos):
    episode = {"observations": [4, 5], "actions": [1], "rewards": [3], "terminations": [False]}
    trajectory = Trajectory.from_episodes([episode | {"infos": infos}])
    assert trajectory.is_recorded and trajectory.truncated[0, 0]
    assert trajectory.observation["observation"][:2, 0].tolist() == [4, 5]
    assert trajectory.observation["action_mask"][:2, 0].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="one lacks rewards"):
        Trajectory.from_episodes([{"observations": [4, 5], "actions": [1]}])
