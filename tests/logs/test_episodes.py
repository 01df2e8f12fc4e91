"""Recorded episodes as a dataset."""

from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces

from rlkit import Dataset
from rlkit.errors import InputError

SEEN = spaces.Box(-np.inf, np.inf, (2,))
STEPS = {"observations": np.zeros((3, 2)), "actions": [0, 1], "rewards": [1.0, 2.0]}


def test_only_a_final_observation_or_a_termination_makes_the_last_step_a_transition():
    episodes = [
        STEPS,
        SimpleNamespace(**STEPS, terminations=[False, True], truncations=[False, False]),
        STEPS | {"observations": np.zeros((2, 2)), "rewards": [4.0, 8.0]},
    ]
    data = Dataset.from_episodes(episodes)
    assert data.returns.tolist() == [3, 3, 12] and data.lengths.tolist() == [2, 2, 2]
    assert data.rows.acted.tolist() == [1, 1, 0, 1, 1, 1, 1]
    assert data.rows.is_transition.tolist() == [1, 1, 0, 1, 1, 1, 0]
    assert data.rows.terminated.tolist() == [0, 0, 0, 0, 1, 0, 0]
    assert data.rows.elapsed.tolist() == [0, 1, 2, 0, 1, 0, 1]


def test_missing_spaces_come_from_all_the_episodes():
    def episode(power):
        actions = [{"mode": 3, "power": [power]}, {"mode": 5, "power": [0.5]}]
        return {"observations": [{"x": [1, 2]}] * 2, "actions": actions}

    data = Dataset.from_episodes([episode(-1.0), episode(7.0)])
    assert data.observation_space == spaces.Dict(x=SEEN)
    assert data.action_space == spaces.Dict(
        mode=spaces.Discrete(3, start=3), power=spaces.Box(-1, 7, (1,))
    )
    with pytest.raises(InputError, match="no rewards"):
        data.returns  # noqa: B018


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"rewards": [1.0]}, "2 actions, and 1 rewards"),
        ({"rewards": [1.0, np.nan]}, "reward of step 1 is not finite"),
        ({"rewards": None}, "has no rewards, and others have"),
        ({"terminations": [True, False]}, "terminations end it at step 0"),
        ({"truncations": [True, False]}, "truncations end it at step 0"),
        ({"terminations": [0, 0, 0]}, "a flag for each"),
        ({"actions": [0.0, np.nan]}, "of step 1 is outside"),
    ],
)
def test_a_bad_episode_is_named(changes, cause):
    with pytest.raises(InputError, match=f"episode 1.*{cause}"):
        Dataset.from_episodes([STEPS, STEPS | changes])


@pytest.mark.parametrize(
    ("space", "actions", "outside"),
    [
        (spaces.Discrete(2, start=5), [6, 5], [5, 5.5]),
        (spaces.Discrete(2), [True, False], [0, 2]),
        (spaces.MultiBinary(2), [[1, 0], [0, 0]], [[0, 0], [0, -1]]),
    ],
)
def test_choices_must_be_in_their_space(space, actions, outside):
    episode = {"observations": np.zeros((2, 2)), "actions": actions}
    assert Dataset.from_episodes([episode], SEEN, space).rows.action.tolist() == actions
    with pytest.raises(InputError, match="of step 1 is outside"):
        Dataset.from_episodes([episode | {"actions": outside}], SEEN, space)


def test_masks_come_from_the_infos_and_must_allow_each_action():
    def read(*masks):
        infos = [{"action_mask": mask} for mask in masks]
        episode = {"observations": np.zeros((2, 2)), "actions": [0, 1], "infos": infos}
        return Dataset.from_episodes([episode]).rows.observation["action_mask"].tolist()

    assert read([1, 0], [1, 1]) == read([1, 0], [1, 1], [0, 0]) == [[1, 0], [1, 1]]
    with pytest.raises(InputError, match="step 1 is one that its mask bans"):
        read([1, 0], [1, 0])
    with pytest.raises(InputError, match="2 or 3 masks"):
        read([1, 0])


@pytest.mark.parametrize("container", [tuple, np.array])
def test_dict_observations_may_come_in_any_sequence(container):
    observations = container([{"a": np.full(2, x)} for x in (1.0, 2.0, 6.0)])
    data = Dataset.from_episodes([{"observations": observations, "actions": [0, 1, 0]}])
    assert data.rows.observation["a"].tolist() == [[1, 1], [2, 2], [6, 6]]


@pytest.mark.parametrize(
    "observations",
    [np.array([[1, 2], [3, 4]]), [(1, 2), (3, 4)], (np.array([1, 3]), np.array([2, 4]))],
    ids=["an array of steps", "a list of steps", "a tuple of parts"],
)
def test_as_many_steps_as_a_tuple_has_parts_are_not_taken_for_the_parts(observations):
    space = spaces.Tuple([spaces.Discrete(5)] * 2)
    data = Dataset.from_episodes([{"observations": observations, "actions": [0, 1]}], space)
    assert [part.tolist() for part in data.rows.observation] == [[1, 3], [2, 4]]


def test_an_observation_of_another_shape_is_named():
    observations = [np.zeros(2), np.zeros(3), np.zeros(2)]
    with pytest.raises(InputError, match="the shape of observations changes from step to step"):
        Dataset.from_episodes([STEPS | {"observations": observations}], SEEN)
