"""Starting from a clone, or from a run on the same or a changed task, never makes it worse."""

import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from benchmarks import real_tasks
from rlkit.deploy import Policy
from rlkit.envs import CompiledEnv
from rlkit.errors import InputError
from tests.training.miniature import SHAPE, assert_same, train
from tests.training.test_constraints import case as constrained

SEEDS = range(3)
QUIET = {"progress": False}
ONE_UPDATE = {"steps": 1, **SHAPE, **QUIET}


def demonstrate(env, rule, seed, most=10_000):
    observation, info = env.reset(seed=seed)
    episode, is_over = {"observations": [observation], "actions": [], "infos": [info]}, False
    while not is_over and len(episode["actions"]) < most:
        episode["actions"].append(rule(observation))
        observation, _, terminated, truncated, info = env.step(episode["actions"][-1])
        episode["observations"].append(observation)
        episode["infos"].append(info)
        is_over = terminated or truncated
    return episode


def evaluations(run):
    scores = run.history["evaluation_return"]
    return scores[np.isfinite(scores)]


def timer(observation):
    """Charges and sells by the clock alone."""
    hour = observation[0] % 12
    return [10_000 if 1 <= hour < 4 else -10_000 if 8 <= hour < 11 else 0]


@pytest.mark.learning
@pytest.mark.parametrize("name", ["ppo", "trpo"])
def test_a_clone_of_a_timer_stays_as_good_and_ends_as_well_as_a_run_from_scratch(name):
    task = real_tasks.Battery
    episodes = [demonstrate(task(), timer, seed) for seed in range(30)]
    gap = functools.partial(real_tasks.gap_closed, task, steps=1200)
    for seed in SEEDS:
        seen = []

        def watch(run, seen=seen):
            if len(run.history["step"]) <= 8:
                seen.append(gap(run.policy()))

        state = rlkit.clone(name, episodes, env=task, epochs=300, seed=seed, **QUIET)
        options = {"steps": 60_000, "seed": seed, **QUIET}
        tuned = rlkit.train(name, task, start_from=state, callback=watch, **options)
        assert min(seen) > gap(timer) - 0.1
        assert gap(tuned.policy()) > gap(rlkit.train(name, task, **options).policy()) - 0.03
        assert tuned.history["kl" if name == "trpo" else "approx_kl"].max() < 0.1


def swing_up(observation):
    """Pumps energy into the pendulum, and catches it at the top."""
    cos, sin, speed = observation
    energy = speed**2 / 2 + 15 * (cos - 1)
    torque = -10 * np.arctan2(sin, cos) - 2 * speed if cos > 0.85 else 0.01 - energy * speed / 2
    return np.float32([np.clip(torque, -2, 2)])


@functools.cache
def swings():
    return [demonstrate(gymnasium.make("Pendulum-v1"), swing_up, seed) for seed in range(20)]


@pytest.mark.learning
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_a_clone_with_actions_on_the_bounds_swings_up_and_survives_a_new_critic(name):
    assert np.mean([np.abs(episode["actions"]) == 2 for episode in swings()]) > 0.08
    for seed in SEEDS:
        state = rlkit.clone(name, swings(), env="Pendulum-v1", epochs=100, seed=seed, **QUIET)
        cloned = rlkit.evaluate(name, state, "Pendulum-v1", episodes=10, seed=seed).mean()
        options = {"steps": 8000, "evaluate_every": 1000, "seed": seed, **QUIET}
        run = rlkit.train(name, "Pendulum-v1", start_from=state, **options)
        assert cloned > -220 and evaluations(run).min() > cloned - 50


@pytest.mark.learning
def test_sac_goes_on_from_its_own_run_with_its_return_and_its_temperature():
    for seed in SEEDS:
        options = {"evaluate_every": 1000, "seed": seed, **QUIET}
        source = rlkit.train("sac", "Pendulum-v1", steps=14_000, **options)
        run = rlkit.train("sac", "Pendulum-v1", steps=8000, start_from=source, **options)
        assert evaluations(run).min() > evaluations(source)[-1] - 50
        assert np.nanmean(run.history["episode_return"][:16]) > -400  # no random actions
        np.testing.assert_allclose(run.history["temperature"][0], source.algo.alpha(source.state))


@pytest.mark.learning
@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_q_learning_takes_an_actor_critics_model_and_keeps_its_policy_while_it_learns(name):
    for seed in SEEDS:
        source = rlkit.train("a2c", "CartPole-v1", steps=200_000, seed=seed, **QUIET)
        options = {"steps": 20_000, "evaluate_every": 4000, "seed": seed, **QUIET}
        run = rlkit.train(name, "CartPole-v1", start_from=source, **options)
        assert run.algo.model.recipe["activation"] == "tanh"
        assert evaluations(run).min() > 0.8 * source.evaluate(episodes=10, seed=seed).mean()


@pytest.mark.slow
def test_weights_carry_their_models_description():
    settings = {"activation": "relu", "epochs": 20, **QUIET}
    state = rlkit.clone("trpo", swings()[:2], env="Pendulum-v1", **settings)
    run = rlkit.train("ppo", "Pendulum-v1", start_from=state, **ONE_UPDATE)
    cloned = Policy(rlkit.TRPO.for_env("Pendulum-v1", activation="relu"), state)
    observations = swings()[3]["observations"][:20]
    np.testing.assert_allclose(
        list(map(run.policy(), observations)), list(map(cloned, observations)), atol=1e-6
    )
    with pytest.raises(InputError, match="activation is 'relu'"):
        rlkit.train(rlkit.PPO.for_env("Pendulum-v1"), "Pendulum-v1", start_from=state)


def deviation(algo, state):
    observation = np.float32([[[1, 0, 0]]])
    return algo.predict(state, (), observation, np.ones((1, 1), bool)).distribution.std.item()


@pytest.mark.slow
def test_initial_log_std_takes_effect_in_a_clone_and_in_a_warm_start():
    algo = rlkit.PPO.for_env("Pendulum-v1", activation="relu", initial_log_std=-1.0)
    still = [{"observations": x["observations"], "actions": np.zeros((200, 1))} for x in swings()]
    state = rlkit.clone(algo, still, epochs=100, held_out=0, **QUIET)
    assert deviation(algo, state) == pytest.approx(np.exp(-1), rel=0.02)
    run = rlkit.train("ppo", "Pendulum-v1", start_from=state, initial_log_std=-2, **ONE_UPDATE)
    assert deviation(run.algo, run.state) == pytest.approx(np.exp(-2))


def balance(observation):
    return int(observation @ [0.1, 0.5, 3, 1] > 0)


@pytest.mark.learning
def test_one_short_bad_demonstration_spoils_no_seed_and_the_clone_still_explores():
    env, algo = gymnasium.make("CartPole-v1"), rlkit.PPO.for_env("CartPole-v1")
    episodes = [demonstrate(env, balance, seed) for seed in range(9)]
    episodes.append(demonstrate(env, lambda x: 1 - balance(x), 9, most=3))
    observations = np.array(episodes[0]["observations"])[None]
    for seed in range(10):
        state = rlkit.clone(algo, episodes, epochs=40, seed=seed, **QUIET)
        assert rlkit.evaluate(algo, state, "CartPole-v1").mean() > 450
        out = algo.predict(state, (), observations, np.ones(observations.shape[:2], bool))
        assert out.distribution.probs.min(-1).mean() > 0.015


@functools.cache
def taxi_rides():
    env = gymnasium.make("Taxi-v4")
    outcomes = [[x[0] for x in choices.values()] for choices in env.unwrapped.P.values()]
    _, after, reward, ends = np.moveaxis(np.array(outcomes), -1, 0)
    q = np.zeros_like(reward)
    for _ in range(50):
        q = reward + 0.9 * (1 - ends) * q.max(1)[after.astype(int)]
    return [demonstrate(env, lambda state: q[state].argmax(), seed) for seed in range(600)]


@pytest.mark.learning
@pytest.mark.parametrize("masks", ["a list", "a dict", "absent"])
def test_demonstrations_of_a_task_whose_mask_is_in_its_info(masks):
    def given(ride):
        as_dict = {"action_mask": np.array([info["action_mask"] for info in ride["infos"]])}
        return ride | {"infos": {"a list": ride["infos"], "a dict": as_dict, "absent": None}[masks]}

    state = rlkit.clone("ppo", map(given, taxi_rides()), env="Taxi-v4", epochs=20, **QUIET)
    assert np.mean(rlkit.evaluate("ppo", state, "Taxi-v4", episodes=40) > 0) >= 0.9


class Following(CompiledEnv):
    """Pays for matching a target. A second sensor reads `level`, with noise of size `jitter`."""

    level: float = 20.0
    jitter: float = 0.0
    pay: float = 1.0

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, key):
        target, noise = jax.random.uniform(key, (2,), minval=-0.8, maxval=0.8)
        return target, jnp.array([target, self.level + self.jitter * noise])

    def step(self, target, action, key):
        return *self.reset(key), -self.pay * jnp.abs(action[0] - target), True, False


@pytest.mark.learning
@pytest.mark.parametrize("change", [{"level": 25.0}, {"jitter": 3.0}, {"pay": 1e-5}])
def test_a_changed_task_does_not_upset_a_policy_that_still_fits_it(change):
    changed = Following(**change)
    for seed in SEEDS:
        options = {"evaluate_every": 1, "evaluate_episodes": 100, "seed": seed, **QUIET}
        source = rlkit.train("ppo", Following(), steps=50_000, initial_log_std=-1.5, **options)
        run = rlkit.train("ppo", changed, steps=20_000, start_from=source, **options)
        assert evaluations(source)[-1] > -0.05
        assert evaluations(run).min() / changed.pay > evaluations(source)[-1] - 0.03


@pytest.mark.slow
def test_a_warm_start_keeps_the_multiplier_that_held_the_limit():
    source = train(6, **constrained())
    # No episode ends, and 16 steps cannot cost this much, so the controller rests.
    run = train(1, source.algo.replace(cost_limit=24.0), source.env, start_from=source)
    assert source.state.extra["controller"].integral > 0
    assert_same(run.state.extra["controller"], source.state.extra["controller"])


@pytest.mark.slow
def test_an_agent_learns_on_from_a_clone_and_saves_how_far_it_has_got(tmp_path):
    algo = rlkit.PPO.for_env("Pendulum-v1")
    agent, loaded = rlkit.Agent(algo), rlkit.Agent(algo)
    agent.state = rlkit.clone(algo, swings()[:2], epochs=1, **QUIET)
    agent.save(tmp_path)
    loaded.load(tmp_path)
    assert loaded.state.start.steps < 0
    assert_same(loaded.state, agent.state)
