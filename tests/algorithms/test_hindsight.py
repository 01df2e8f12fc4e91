"""Relabelled goals, and environments' `compute_reward` as people write it."""

import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import rlkit
from benchmarks.partial_tasks import BitFlipping
from rlkit.algorithms.common.replaying import Replaying, prepare_rollout
from rlkit.errors import InputError, NonFiniteError
from rlkit.replay.hindsight import pays_as_computed, relabel
from tests.training.miniature import assert_same_run

KEY = jax.random.key(0)
SMALL = {"hidden": 8, "batch_size": 16, "learning_starts": 16, "progress": False}
PLACE = spaces.Box(-1000, 1000, (2,), np.float64)


class Reach(gymnasium.Env):
    """A point moves in steps of up to 100, and its real goal is always the same."""

    observation_space = spaces.Dict(achieved_goal=PLACE, desired_goal=PLACE)
    action_space = spaces.Box(-100, 100, (2,))
    goal = np.array([900.0, 900.0])

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (np.linalg.norm(achieved - desired, axis=-1) < 50)

    def observed(self):
        return {"achieved_goal": self.place, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, self.np_random.uniform(-100, 100, 2)
        return self.observed(), {}

    def step(self, action):
        self.time, self.place = self.time + 1, self.place + action
        reward = Reach.compute_reward(self, self.place, self.goal, {})
        return self.observed(), reward, False, self.time == 5, {}


def with_reward(compute_reward):
    return type("Changed", (Reach,), {"compute_reward": lambda _, *given: compute_reward(*given)})


def test_a_window_gets_the_goal_in_every_row_and_new_rewards_and_endings():
    def outcomes(achieved, desired):
        return -abs(achieved - desired), achieved == desired

    achieved = np.float32([[0, 1, 2, 3], [0, 1, 2, 3], [0, 1, 2, 2], [0, 1, 2, 2]]).T
    terminated = np.zeros((3, 4), bool)
    terminated[2, 2:] = True
    first = np.r_[np.zeros((1, 4), bool), terminated]
    observation = {"achieved_goal": achieved, "desired_goal": np.full((4, 4), 9, np.float32)}
    sevens = np.full((3, 4), 7, np.float32)
    window = rlkit.Trajectory(observation, first, sevens, sevens, sevens, terminated)
    got = relabel(window, np.float32([3, 1, 5, 1]), np.array([True, True, True, False]), outcomes)
    assert got.observation["desired_goal"].tolist() == [[3, 1, 5, 9]] * 4
    rewards = [got.reward[got.valid[:, x], x].tolist() for x in range(4)]
    assert rewards == [[-2, -1, 0], [0], [-4, -3], [7, 7, 7]]
    assert np.argwhere(got.terminated.T).tolist() == [[0, 2], [1, 0], [3, 2]]


def test_samples_have_later_goals_and_the_rewards_of_raw_goals_in_the_learners_units():
    algo = rlkit.SAC.for_env(Reach(), hidden=4, batch_size=4000, capacity=500)
    rng = np.random.default_rng(0)
    places = rng.uniform(-40, 40, (20, 6, 2)).cumsum(1)
    episodes = [
        rlkit.Episode(
            {"achieved_goal": x, "desired_goal": 0 * x + 900}, np.zeros((5, 2)), [0] * 5, [0] * 5
        )
        for x in places
    ]
    state = algo.init(KEY)

    @jax.jit
    def drawn(rollout):
        batch = prepare_rollout(algo, state, rollout, KEY)
        buffer = algo.replay.add(state.buffer, batch.trajectory)
        sample = Replaying(algo, state, batch.normalizer, batch.rewards.unit, buffer).sample(KEY)
        return sample[1:], batch.normalizer, batch.rewards.unit

    (now, _, reward, _, after, _), statistics, unit = drawn(
        rlkit.Trajectory.from_episodes(episodes)
    )

    def raw(x, key):
        return x.inputs[key][0] * np.sqrt(statistics[key].var) + statistics[key].mean

    def place_of(x):
        return np.linalg.norm(x[:, None] - places.reshape(-1, 2), axis=-1).argmin(1)

    goal = np.asarray(raw(now, "desired_goal"))
    assert_allclose(raw(after, "desired_goal"), goal)
    is_new = goal[:, 0] < 800
    start, wanted = (place_of(x)[is_new] for x in (raw(now, "achieved_goal"), goal))
    assert is_new.mean() == pytest.approx(0.8, abs=0.03)
    assert (start // 6 == wanted // 6).all() and (wanted > start).all()
    expected = Reach().compute_reward(raw(after, "achieved_goal"), goal, {})
    assert_allclose(reward[0], expected * unit.scale, 1e-5)
    assert 0.2 < unit.scale < 2  # though no real reward was ever paid


STYLES = {
    "batched": lambda a, b, _: -np.linalg.norm(a - b, axis=-1),
    "one goal": lambda a, b, _: -float(np.linalg.norm(a - b)),
    "a branch": lambda a, b, _: 0 if np.array_equal(a, b) else -1,
    "traceable": lambda a, b, _: -abs(a - b).sum(),
    "a first axis": lambda a, b, _: -np.hypot(*(np.atleast_2d(a) - b).T),
}


@pytest.mark.parametrize("style", STYLES)
def test_any_way_to_write_the_reward_gives_its_result_for_each_goal(style):
    goals = rlkit.envs.make(with_reward(STYLES[style])).goals
    achieved, desired = (
        np.random.default_rng(0).integers(2, size=(2, 3, 1, 9, 2)).astype(np.float32)
    )
    reward, terminated = jax.jit(jax.vmap(goals))(achieved, desired)
    pairs = zip(achieved.reshape(-1, 2), desired.reshape(-1, 2), strict=True)
    assert_allclose(reward.ravel(), np.ravel([STYLES[style](*x, {}) for x in pairs]), 1e-6)
    assert not terminated.any()


@pytest.mark.parametrize("read", [lambda info: info["force"], lambda info: info.get("force", 0)])
def test_a_reward_that_reads_info_is_refused_unless_hindsight_is_off(read):
    env = with_reward(lambda a, b, info: read(info))
    with pytest.raises(InputError, match=r"reads info\['force'\].*hindsight=0"):
        rlkit.SAC.for_env(env)
    assert rlkit.SAC.for_env(env, hindsight=0, hidden=4).model.goals is None


def test_goals_that_cannot_replace_each_other_are_refused():
    space = spaces.Dict(achieved_goal=PLACE, desired_goal=spaces.Box(0, 1, (3,)))
    with pytest.raises(InputError, match="arrays of one shape"):
        rlkit.SAC.for_env(type("Unlike", (Reach,), {"observation_space": space})(), hidden=4)


@pytest.mark.slow
def test_a_reward_that_disagrees_with_the_steps_stops_the_first_update():
    with pytest.raises(NonFiniteError, match="other rewards than its compute_reward") as caught:
        rlkit.train("td3", with_reward(STYLES["batched"]), steps=640, **SMALL)
    assert caught.value.state.updates == 0


@pytest.mark.parametrize(
    ("reward", "is_traced"),
    [
        (lambda a, d: -(np.linalg.norm(a - d, axis=-1) > 50).astype(np.float32), True),
        (lambda a, d: -np.power(np.dot(np.abs(a - d), np.array([1, 0.3])), 0.5), True),
        (lambda a, d: np.where(abs(a[..., 0] - d[..., 0]) < 900, 1.0, 0.0), True),
        (lambda a, d: 1.0 if np.abs(a - d).max() < 1e9 else 0.0, False),
        (lambda a, d: np.asarray(a - d).sum(-1), False),
    ],
)
def test_plain_numpy_is_compiled_and_code_that_needs_values_is_called(reward, is_traced):
    env = Reach()
    env.compute_reward = lambda achieved, desired, info: reward(achieved, desired)
    goals = rlkit.envs.goals_of(env)
    achieved, desired = np.random.default_rng(0).uniform(-999, 999, (2, 1, 30, 2))
    assert ("callback" not in str(jax.make_jaxpr(goals)(achieved, desired))) == is_traced
    expected = list(map(reward, achieved[0], desired[0]))
    assert_allclose(goals(achieved, desired)[0][0], expected, 1e-4)


def test_a_termination_for_one_goal_is_not_taken_for_that_of_a_batch():
    class Leashed(Reach):
        def compute_terminated(self, achieved, desired, info):
            return bool(np.linalg.norm(achieved - desired) > 10_000)

    _, terminated = rlkit.envs.goals_of(Leashed())(np.full((1, 99, 2), 900.0), np.zeros((1, 99, 2)))
    assert not terminated.any()


def test_a_step_that_draws_a_new_goal_may_pay_for_the_old_one():
    places = np.float32([0, 100, 200, 300])[:, None, None] * np.ones(2, np.float32)
    observation = {"achieved_goal": places, "desired_goal": places + 100}
    first = np.zeros((4, 1), bool)
    rollout = rlkit.Trajectory(observation, first, None, None, np.ones((3, 1)), first[1:])
    assert pays_as_computed(rollout, rlkit.envs.goals_of(Reach()))


def test_an_agent_leaves_the_episode_of_its_users_environment_alone():
    env = Reach()
    before = env.reset(seed=1)[0]["achieved_goal"]
    assert rlkit.Agent("sac", env=env).algo.hindsight and (env.place == before).all()


def test_hindsight_lowers_only_the_default_discount():
    given = ({}, {"gamma": 0.99}, {"hindsight": 0})
    assert [rlkit.SAC.for_env(Reach, hidden=4, **x).gamma for x in given] == [0.95, 0.99, 0.99]


def test_hindsight_is_on_just_where_there_are_goals():
    vector = gymnasium.vector.SyncVectorEnv([Reach] * 2)
    wrapped = gymnasium.wrappers.TimeLimit(Reach(), 3)
    assert [rlkit.TD3.for_env(x, hidden=4).hindsight for x in (vector, wrapped)] == [0.8, 0.8]
    assert rlkit.TD3.for_env("Pendulum-v1", hidden=4).hindsight is None
    with pytest.raises(InputError, match="needs an environment with compute_reward"):
        rlkit.TD3.for_env("Pendulum-v1", hidden=4, hindsight=0.5)


@pytest.mark.slow
def test_a_run_loads_without_its_task_and_resumes_bit_for_bit(tmp_path):
    train = functools.partial(rlkit.train, "sac", Reach, **SMALL)
    whole = train(steps=192)
    train(steps=64, out=tmp_path)
    assert rlkit.load(tmp_path).policy()(Reach().reset()[0]).shape == (2,)
    assert_same_run(rlkit.resume(tmp_path, steps=192, env=Reach, progress=False), whole)


class Tolerant(BitFlipping):
    bonus: float = 0.0

    def compute_reward(self, achieved, desired, info):
        return super().compute_reward(achieved, desired, info) + self.bonus


@pytest.mark.slow
def test_each_run_of_a_sweep_relabels_with_its_own_environments_reward():
    grid = {"env.bonus": [0.0, 5.0]}
    swept = rlkit.sweep("dqn", Tolerant(bits=4), grid, seeds=1, steps=128, **SMALL)
    assert swept.finished.all()
    assert swept.run(0, 0).history["q_mean"][-1] != swept.run(1, 0).history["q_mean"][-1]


@pytest.mark.slow
def test_a_curriculum_changes_the_task_and_the_run_loads_with_its_own_algorithm(tmp_path):
    def raise_bonus(run):
        run.env = run.env.replace(bonus=run.env.bonus + 1)

    env = Tolerant(bits=4)
    algo = rlkit.DQN(rlkit.DQN.for_env(env, hidden=8, hindsight=0).model, learning_starts=16)
    run = rlkit.train(algo, env, steps=128, callback=raise_bonus, out=tmp_path, progress=False)
    assert run.env.bonus == 2
    assert rlkit.load(tmp_path, algo).algo.hindsight == 0.8


@pytest.mark.learning
def test_dqn_flips_ten_bits_with_hindsight():
    run = rlkit.train("dqn", BitFlipping(bits=10), steps=60_000, progress=False)
    assert run.play(episodes=200, signals=["is_success"])["final_is_success"].mean() > 0.9
