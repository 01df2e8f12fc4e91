import sys

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlkit import envs
from rlkit.envs.registry import BUILT_IN
from rlkit.envs.tasks.classic import State
from rlkit.errors import MissingExtraError

# States from which both walls, the speed limits and the endings are reached.
RANGES = {
    "CartPole-v1": ([-2.5, -3, -0.25, -3], [2.5, 3, 0.25, 3]),
    "Pendulum-v1": ([-10, -8], [10, 8]),
    "Acrobot-v1": ([-np.pi, -np.pi, -6, -12], [np.pi, np.pi, 6, 12]),
    "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
    "MountainCarContinuous-v0": ([-1.2, -0.07], [0.6, 0.07]),
}


def step_from(env, physics, actions, time=0):
    def step(physics, action):
        return env.step(State(physics, jnp.int32(time)), action, jax.random.key(0))[1:]

    return jax.device_get(jax.jit(jax.vmap(step))(physics, actions))


def assert_steps_equal(env, twin, physics):
    twin.action_space.seed(0)
    actions = np.array([twin.action_space.sample() for _ in physics])
    if actions.dtype.kind == "f":
        actions *= 1.5  # Beyond the bounds too
    expected = []
    for state, action in zip(physics, actions, strict=True):
        twin.reset()
        twin.unwrapped.state = state.astype(np.float64)
        expected.append(twin.step(action)[:4])
    observation, reward, terminated, truncated = map(np.array, zip(*expected, strict=True))
    ours = step_from(env, physics, actions)
    scale = np.abs(observation).max(0)
    np.testing.assert_allclose(ours[0] / scale, observation / scale, atol=2e-5)
    np.testing.assert_allclose(ours[1], reward, rtol=1e-5, atol=1e-5)
    np.testing.assert_array_equal(ours[2], terminated)
    np.testing.assert_array_equal(ours[3], truncated)
    return terminated


def random_states(name, count=1000):
    low, high = RANGES[name]
    return np.random.default_rng(0).uniform(low, high, (count, len(low))).astype(np.float32)


@pytest.mark.parametrize("name", RANGES)
def test_a_twin_steps_like_gymnasium(name):
    env, twin = envs.make(name), gymnasium.make(name)
    assert (env.observation_space, env.action_space) == (twin.observation_space, twin.action_space)
    terminated = assert_steps_equal(env, twin, random_states(name))
    assert name == "Pendulum-v1" or 0 < terminated.sum() < len(terminated)


@pytest.mark.parametrize(
    ("name", "options", "attributes"),
    [
        ("CartPole-v1", {"gravity": 3.0, "tau": 0.05}, {"gravity": 3.0, "tau": 0.05}),
        ("Pendulum-v1", {"gravity": 4, "mass": 2, "length": 0.7}, {"g": 4, "m": 2, "l": 0.7}),
        (
            "Acrobot-v1",
            {"link_mass_1": 2, "link_mass_2": 0.5},
            {"LINK_MASS_1": 2, "LINK_MASS_2": 0.5},
        ),
        ("MountainCar-v0", {"goal_velocity": 0.03}, {"goal_velocity": 0.03}),
    ],
)
def test_options_mean_what_they_mean_in_gymnasium(name, options, attributes):
    twin = gymnasium.make(name)
    vars(twin.unwrapped).update(attributes)
    assert_steps_equal(envs.make(name, **options), twin, random_states(name, 300))


@pytest.mark.parametrize("name", RANGES)
def test_a_twin_starts_and_is_cut_like_gymnasium(name):
    env, twin = envs.make(name), gymnasium.make(name)
    twin.reset(seed=0)
    theirs = np.array([twin.reset()[0] for _ in range(1000)])
    limit, action = twin.spec.max_episode_steps, twin.action_space.sample()

    def play(key):
        state, observation = env.reset(key)
        cuts = [env.step(state._replace(time=limit - left), action, key)[4] for left in (2, 1)]
        return observation, state.time, cuts

    ours, time, cuts = jax.device_get(
        jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(0), 1000))
    )
    for extreme in (np.min, np.max):
        assert (abs(extreme(ours, 0) - extreme(theirs, 0)) <= 0.05 * np.ptp(theirs, 0)).all()
    assert not time.any() and not cuts[0].any() and cuts[1].all()


def test_hidden_velocities_leave_position_and_angle():
    physics, actions = random_states("CartPole-v1", 20), np.arange(20) % 2
    full = step_from(envs.make("CartPole-v1"), physics, actions)
    hidden = step_from(envs.make("rlkit:CartPoleNoVelocity"), physics, actions)
    np.testing.assert_allclose(hidden[0], full[0][:, [0, 2]], rtol=1e-6)
    np.testing.assert_array_equal(hidden[2], full[2])


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", BUILT_IN)
def test_dtypes_are_fixed_and_strong(name, x64):
    env = envs.make(name)
    action = env.action_space.sample()

    def play(env):
        state, observation = env.reset(jax.random.key(0))
        return (state, observation), env.step(state, action, jax.random.key(1))

    with jax.enable_x64(x64), jax.numpy_rank_promotion("raise"):
        start, step = jax.eval_shape(play, jax.tree.map(np.float64, env))
    assert start == step[:2]
    assert start[1].dtype == env.observation_space.dtype
    assert [x.dtype for x in step[2:5]] == [np.float32, bool, bool]
    assert not any(x.weak_type or x.dtype.itemsize > 4 for x in jax.tree.leaves((start, step)))


@pytest.mark.parametrize("name", RANGES)
def test_a_twin_is_drawn_as_gymnasium_draws_it(name):
    physics = random_states(name, 1)[0]
    with gymnasium.make(name, render_mode="rgb_array") as twin:
        twin.reset(seed=0)
        twin.unwrapped.state = physics.astype(np.float64)
        expected = twin.render()
    image = envs.make(name).render(State(physics, 0))
    assert image.dtype == np.uint8
    np.testing.assert_array_equal(image, expected)


def test_drawing_without_pygame_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(MissingExtraError, match=r"\[video\]"):
        envs.make("CartPole-v1").render(State(np.zeros(4), 0))
