import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlkit import Episode, Trajectory
from rlkit.trajectory.packing import pack, padded_length


def episode(steps, terminated=False, name=0):
    """Each step's numbers tell its episode and its place."""
    row = 100 * name + np.arange(steps + 1)
    return Episode({"x": row[:, None]}, row[:-1], -row[:-1], row[:-1] + 0.5, terminated)


def test_the_layout_of_a_time_limit_a_termination_and_an_open_end():
    data = Trajectory(**pack([[episode(2, name=1), episode(1, True, 2), episode(1, name=3)]]))
    assert data.observation["x"][:6, 0, 0].tolist() == [100, 101, 102, 200, 300, 301]
    assert data.first[:6, 0].tolist() == [1, 0, 0, 1, 1, 0]
    assert data.terminated[:, 0].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    assert data.valid[:, 0].tolist() == [1, 1, 0, 1, 1, 0, 0, 0]


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.lists(
        st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=1, max_size=4),
        min_size=1,
        max_size=3,
    )
)
def test_every_step_is_kept_once_with_its_successor(columns):
    data = Trajectory(**pack([[episode(*e, i) for i, e in enumerate(c)] for c in columns]))
    for b, column in enumerate(columns):
        x, (rows,) = data.observation["x"][:, b, 0], np.nonzero(data.valid[:, b])
        steps = [
            (100 * i + t, t == 0, ended and t == length - 1)
            for i, (length, ended) in enumerate(column)
            for t in range(length)
        ]
        for t, (number, first, ended) in zip(rows, steps, strict=True):
            assert x[t] == data.action[t, b] == -data.log_prob[t, b] == number
            assert data.reward[t, b] == number + 0.5
            assert (data.first[t, b], data.terminated[t, b]) == (first, ended)
            assert data.first[t + 1, b] if ended else x[t + 1] == number + 1


def test_an_episode_in_progress_keeps_its_carry():
    assert not pack([[episode(2)._replace(first=False)]])["first"][0, 0]


def test_observations_may_be_a_list_with_a_dict_or_tuple_per_step():
    steps = [{"x": [t, t], "pair": (t, np.ones(3))} for t in range(3)]
    observation = pack([[episode(2)._replace(observation=steps)]])["observation"]
    assert observation["x"][:3, 0].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert [x.shape for x in observation["pair"]] == [(9, 1), (9, 1, 3)]


def test_lengths_are_few_and_waste_little():
    lengths = [padded_length(steps) for steps in range(1, 1025)]
    assert all(steps <= n <= max(1.25 * steps, steps + 7) for steps, n in enumerate(lengths, 1))
    assert len(set(lengths)) == 24


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observation": {"x": np.zeros((2, 1))}}, "3 rows of observation"),
        ({"action": [0]}, "2 rows of action"),
        ({"reward": []}, "reward"),
        ({"terminated": [True, False]}, "only at its last step"),
        ({"terminated": [False] * 3}, "terminated"),
        ({"observation": {"x": np.zeros((3, 2))}}, "one shape"),
        ({"action": np.zeros((2, 2))}, "one shape"),
    ],
)
def test_a_bad_episode_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        pack([[episode(2)], [episode(2)._replace(**change)]])


def test_no_episodes_is_an_error():
    with pytest.raises(ValueError, match="at least one episode"):
        Trajectory.from_episodes([])
