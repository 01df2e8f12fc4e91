"""Advantages, targets and reward scaling with known answers, and malformed trajectories."""

import jax
import numpy as np
import pytest

import rlkit
from rlkit.algorithms import prepare_batch
from tests.algorithms import cases
from tests.algorithms.cases import KEY

prepare = jax.jit(prepare_batch, static_argnames="standardize_advantages")


def batch_of(column, rewards, values=(0,) * 5, before=0, state=None, lam=1.0, **settings):
    """Four steps of one environment, under a critic that returns the given values."""
    algo = cases.algorithm("TRPO").replace(**settings)
    state = state or algo.init(KEY)
    critic = {"w": np.array([[100], [0], [0], [0]], np.float32)}
    data = cases.trajectory(columns=[column])
    data.first[0] = False
    data = data.replace(
        observation=np.float32(values)[:, None, None] / 100 * np.ones(3, np.float32),
        reward=np.float32(rewards)[:, None],
        running_return=np.float32([before]),
    )
    return prepare(algo, state.replace(params={**state.params, "value": critic}), data, lam=lam)


def test_a_time_limit_bootstraps_from_the_final_observation_and_nothing_leaks_in():
    batch = batch_of(".f.x", [1, np.nan, 500, 500], [3, 20, -300, 400, np.nan], gamma=0.9)
    np.testing.assert_allclose(batch.target[[0, 2, 3], 0], [19, 950, 500], rtol=1e-5)
    assert batch.advantage[0, 0] == pytest.approx(16, rel=1e-5)
    assert batch.experience.nonfinite == 0


def test_the_statistics_take_in_only_the_observations_that_were_acted_on():
    # The final observation, 900, is no step's; the last, 700, is the next rollout's first.
    statistics = batch_of(".f..", [0] * 4, [100, 900, 200, 600, 700]).experience.normalizer
    assert statistics.count == 3
    np.testing.assert_allclose(statistics.mean, [3, 3, 3], rtol=1e-6)


def test_a_termination_does_not_bootstrap_and_the_last_step_does():
    batch = batch_of("Xf..", [1, 0, 2, 3], [5, np.nan, 7, 8, 10], gamma=0.5)
    np.testing.assert_allclose(batch.target[[0, 2, 3], 0], [1, 6, 8], rtol=1e-5)


def test_a_reward_belongs_to_its_own_step():
    assert batch_of("....", [0, 1, 0, 0], gamma=0).advantage[:, 0].tolist() == [0, 1, 0, 0]


def test_rewards_are_divided_by_the_deviation_of_all_running_returns_so_far():
    settings = {"gamma": 0.5, "scale_rewards": True, "lam": 0.0}
    batch = batch_of("..f.", [1, 4, np.nan, 2], before=6, **settings)
    deviation = np.std([4, 6, 2])
    np.testing.assert_allclose(batch.target[[0, 1, 3], 0], np.array([1, 4, 2]) / deviation, 1e-5)

    state = cases.algorithm("TRPO").replace(**settings | {"lam": 1}).init(KEY)
    state = state.replace(return_normalizer=batch.experience.return_normalizer)
    later = batch_of("xxxx", [9, 9, 0, 0], state=state, **settings)
    assert later.rewards.unit.scale == pytest.approx(1 / np.std([4, 6, 2, 9, 9, 0, 0]), rel=1e-5)


@pytest.mark.parametrize("reward", [0, 0.1, -3e7])
def test_returns_that_never_varied_are_divided_by_their_size(reward):
    batch = batch_of("xxxx", [reward] * 4, scale_rewards=True)
    np.testing.assert_allclose(batch.target, np.sign(reward), 1e-6)


@pytest.mark.parametrize(("column", "center"), [(".x.x", 1003), ("....", 1003), ("x..x", 0)])
def test_the_mean_reward_is_subtracted_unless_episodes_terminate_at_different_times(column, center):
    algo = rlkit.TRPO(cases.plain_model(), gamma=0)
    data = cases.trajectory(columns=[column]).replace(running_return=None)
    data = data.replace(reward=np.float32([[1000], [1002], [1004], [1006]]))
    batch = prepare(algo, algo.init(KEY), data, lam=0.0)
    np.testing.assert_allclose(batch.target, (data.reward - center) / 5**0.5, 1e-5, 1e-5)


def test_an_update_reads_by_its_own_statistics_only_what_had_not_varied():
    algo, data = rlkit.TRPO.for_env("Pendulum-v1"), cases.trajectory(columns=["...."])
    data = data.replace(action=data.action[..., :1])
    state, before = algo.init(KEY), np.float32([[0, 5, 5], [2, 5, 5]])
    state = state.replace(normalizer=state.normalizer.update(before))
    seen = data.observation[:-1, 0]
    both = np.vstack([before, seen])
    expected = (seen - both.mean(0)) / both.std(0)
    expected[:, 0] = seen[:, 0] - 1
    inputs = prepare(algo, state, data, lam=0.0).steps().observation.inputs
    np.testing.assert_allclose(inputs[0], expected, atol=1e-5)


def test_a_frozen_normaliser_that_has_measured_nothing_takes_the_first_rollout_alone():
    model = rlkit.actor_critic(cases.NUMBERS, cases.CONTROLS, hidden=())
    algo, data = rlkit.A3C(model, freeze="normalizer"), cases.trajectory()
    first = algo.update(algo.init(KEY), data)[0]
    second = algo.update(first, cases.trajectory(seed=1))[0]
    np.testing.assert_allclose(
        first.normalizer.mean, data.observation[:-1][data.valid].mean(0), 1e-5
    )
    cases.assert_same_bits(second.normalizer.var, first.normalizer.var)


def test_the_probability_ratio_starts_at_one_with_the_normaliser_on():
    ppo, state = cases.trained("PPO")
    data = cases.trajectory()
    data = data.replace(observation=data.observation + 4)
    chosen, _ = cases.play(ppo, state, (), data.observation, data.first)
    assert np.abs(chosen.env_action).max() <= np.float32(0.1) < np.abs(chosen.action).max()
    data = data.replace(action=chosen.action, log_prob=chosen.log_prob)
    after, info = ppo.replace(learning_rate=0, clip=1e-4).update(state, data, KEY)
    assert info.clip_fraction == 0 and abs(info.approx_kl) < 1e-6
    assert (np.asarray(after.normalizer.mean) > np.asarray(state.normalizer.mean) + 1).all()


@pytest.mark.parametrize("name", cases.NAMES)
@pytest.mark.parametrize(
    ("field", "change", "expected"),
    [
        ("reward", lambda x: x[..., None], r"\(7, 3\)"),
        ("log_prob", lambda x: x[..., None], r"\(7, 3\)"),
        ("terminated", lambda x: x.T, r"\(7, 3\)"),
        ("terminated", lambda x: x.astype(np.float32), "bool"),
        ("first", lambda x: x[:, 0], r"T \+ 1, B"),
        ("action", lambda x: x[..., 0], r"\(7, 3, 2\)"),
        ("observation", lambda x: x[:-1], r"\[8, 3, 3\]"),
        ("observation", lambda x: x[..., :2], r"\[8, 3, 3\]"),
        ("carry", lambda x: np.zeros((3, 4)), "initial_carry"),
    ],
)
def test_a_malformed_trajectory_names_the_field(name, field, change, expected):
    algo, data = cases.algorithm(name), cases.trajectory()
    with pytest.raises(ValueError, match=f"{field}.*{expected}"):
        algo.update(algo.init(KEY), data.replace(**{field: change(getattr(data, field))}), KEY)


@pytest.mark.parametrize("name", cases.NAMES)
def test_arguments_that_do_not_belong_together_are_named(name):
    algo, data = cases.algorithm(name), cases.trajectory()
    state = algo.init(KEY)
    with pytest.raises(TypeError, match=r"rlkit\.Trajectory, got dict"):
        algo.update(state, vars(data), KEY)
    with pytest.raises(TypeError, match=r"state must come from .*init"):
        algo.update(state.params, data, KEY)
    with pytest.raises(ValueError, match="scale_rewards"):
        algo.replace(scale_rewards=True).update(state, data, KEY)
    with pytest.raises(ValueError, match=r"entropy_coef must be a scalar.*vmap"):
        algo.replace(entropy_coef=[0.1, 0.2, 0.3]).update(state, data, KEY)


def test_packed_episodes_are_a_batch():
    def episode(rewards, terminated):
        steps = len(rewards)
        zeros = np.zeros((steps + 1, 3)), np.zeros((steps, 2)), np.zeros(steps)
        return rlkit.Episode(*zeros, rewards, terminated)

    algo = cases.algorithm("TRPO").replace(gamma=0.5)
    state = algo.init(KEY)
    value = float(state.params["value"]["w"][-1, 0])
    data = rlkit.Trajectory.from_episodes([episode([1, 2], True), episode([4], False)])
    target = np.asarray(prepare(algo, state, data, lam=1.0).target)
    np.testing.assert_allclose(target[[0, 1, 0], [0, 0, 1]], [2, 2, 4 + value / 2], rtol=1e-5)
