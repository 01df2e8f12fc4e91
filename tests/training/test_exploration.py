"""Noise that persists, and staggered starts, on every driver."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from scipy import stats

import rlkit
from rlkit.errors import InputError
from rlkit.networks import StateDependentNoiseHead
from rlkit.presets import preset
from rlkit.training.drivers.host_rollout import Collector
from tests.training import miniature

SUITES = pytest.mark.parametrize("suite", ["", "gymnasium:"])
PENDULUM = rlkit.envs.make("Pendulum-v1")
SEEN = []


class Spy(rlkit.Algorithm):
    """Learns nothing, and shows each trajectory."""

    def update(self, state, trajectory, key):
        jax.debug.callback(lambda x: SEEN.append(jax.device_get(x)), trajectory)
        return state, {}


def model(**options):
    spaces = PENDULUM.observation_space, PENDULUM.action_space
    return rlkit.actor_critic(*spaces, hidden=4, normalize_observations=False, **options)


def trajectories(algo, env, updates, **shape):
    SEEN.clear()
    steps = updates * shape["num_envs"] * shape["rollout_length"]
    run = rlkit.train(algo, env, steps=steps, progress=False, **shape)
    jax.effects_barrier()
    return run, list(SEEN)


def changes(noise):
    """The steps at which a sequence `[T, ...]` takes a new value."""
    moved = np.abs(np.diff(noise, axis=0)).reshape(len(noise) - 1, -1) > 1e-5
    assert (moved.all(1) == moved.any(1)).all()
    return (np.flatnonzero(moved.any(1)) + 1).tolist()


@SUITES
def test_each_environment_keeps_its_noise_for_a_period_within_a_rollout(suite):
    algo = Spy(model(head_scale=0.0), noise_period=3)
    _, seen = trajectories(algo, f"{suite}Pendulum-v1", 2, num_envs=3, rollout_length=7)
    actions = np.concatenate([data.action for data in seen])
    assert changes(actions) == [3, 6, 7, 10, 13]
    assert len(np.unique(actions)) == 6 * 3


@SUITES
def test_state_dependent_noise_is_one_linear_map_of_the_features_with_exact_scores(suite):
    algo = Spy(model(head="state_dependent_noise", initial_log_std=-1.0), noise_period=10**9)
    run, (data,) = trajectories(algo, f"{suite}Pendulum-v1", 1, num_envs=1, rollout_length=40)
    policy = algo.predict(run.state, (), data.observation, data.first).distribution[:-1, 0]
    exact = stats.norm(policy.mean, np.exp(-1.0))
    np.testing.assert_allclose(data.log_prob, exact.logpdf(data.action[:, 0]), atol=1e-5)
    features = np.pad(policy.features, ((0, 0), (0, 1)), constant_values=1)
    noise = (data.action[:, 0] - policy.mean) * np.linalg.norm(features, axis=1, keepdims=True)
    fitted = features @ np.linalg.lstsq(features, noise, rcond=None)[0]
    assert noise.std() > 0.01 and np.abs(fitted - noise).max() < 1e-4


@pytest.mark.slow
def test_agents_policies_and_sampled_evaluations_keep_the_noise_too():
    algo = miniature.Tally(model(head_scale=0.0, initial_log_std=-1.0), noise_period=4)
    agent, observation = rlkit.Agent(algo), np.zeros(3, np.float32)
    policy = rlkit.deploy.Policy(algo, agent.state, deterministic=False)
    with agent.eval_mode(deterministic=False):
        for act in (agent.act, policy):
            assert changes(np.array([act(observation) for _ in range(14)])) == [4, 8, 12]
    last, _ = policy(observation), policy.reset()
    assert changes(np.array([last, *(policy(observation) for _ in range(6))])) == [1, 5]

    agent, sent = rlkit.Agent(algo, rollout_length=6), []
    for _ in range(13):
        sent.append(agent.act(observation))
        agent.observe(observation, 0.0, False, False)
    assert changes(np.array(sent)) == [4, 6, 10, 12]

    # Held for a whole episode of 9 steps, a thrust costs 9 times what the last step does.
    env = rlkit.envs.make("rlkit:Thrust", duration=9)
    algo = miniature.Tally.for_env(env, hidden=4, head_scale=0.0, noise_period=9)
    run = rlkit.train(algo, env, steps=1, progress=False)
    played = run.play(deterministic=False, signals="cost")
    np.testing.assert_allclose(played["episode_cost"], 9 * played["final_cost"], rtol=1e-5)


@pytest.mark.slow
def test_state_dependent_noise_changes_no_update():
    plain, noisy = (
        rlkit.TRPO(model(head=head), scale_rewards=False, **miniature.SETTINGS["TRPO"])
        for head in (None, "state_dependent_noise")
    )
    spy = Spy(plain.model, scale_rewards=False)
    _, (data,) = trajectories(spy, "gymnasium:Pendulum-v1", 1, num_envs=3, rollout_length=7)
    key = jax.random.key(0)
    results = [algo.update(algo.init(key), data, key)[0].params for algo in (plain, noisy)]
    miniature.assert_close(*results, 1e-5)
    assert miniature.distance(results[0]["policy"], plain.init(key).params["policy"]) > 1e-4


@SUITES
def test_staggered_environments_wait_in_padding_steps_and_then_play_whole_episodes(suite):
    env = rlkit.envs.make(f"{suite}Pendulum-v1", max_episode_steps=11)
    run, seen = trajectories(Spy(model()), env, 6, num_envs=4, rollout_length=4, stagger=12)
    valid = np.concatenate([data.valid for data in seen])
    time = np.arange(24)[:, None] - np.array([0, 3, 6, 9])
    np.testing.assert_array_equal(valid, (time >= 0) & (time % 12 != 11))
    history = run.history
    assert history["step"][-1] == valid.sum() and history["episodes"].sum() == 5
    assert (history["episode_length"][history["episodes"] > 0] == 11).all()


def test_a_waiting_simulator_is_neither_stepped_nor_reset():
    calls = []

    class Counted(miniature.Scripted):
        def reset(self, **arguments):
            calls.append("reset")
            return super().reset(**arguments)

    env = rlkit.envs.make(lambda: Counted(lambda step: calls.append("step")))
    calls.clear()
    miniature.train(1, env=env, stagger=1000)
    assert (calls.count("step"), calls.count("reset")) == (16, 4 + 16 // 5)


def staggered(suite):
    """A run whose environments begin after 0, 12, 25 and 37 steps. A compiled one has workers."""
    algo = miniature.algorithm().replace(noise_period=5)
    workers = {} if suite else {"workers": 2, "asynchronous": True}
    return {"algo": algo, "env": miniature.cartpole(suite), "stagger": 50, **workers}


@pytest.mark.slow
@SUITES
def test_a_run_resumes_exactly_while_some_environments_still_wait(suite, tmp_path):
    options = staggered(suite)
    miniature.train(1, out=tmp_path, **options)
    whole = miniature.train(4, **options)
    assert whole.history["finite"].all()
    miniature.assert_same_run(rlkit.resume(tmp_path, steps=256, progress=False), whole)
    with pytest.raises(InputError, match="its stagger is 50, and here it is 8"):
        miniature.train(5, out=tmp_path, resume=True, **options | {"stagger": 8})


@pytest.mark.slow
def test_a_worker_that_still_waits_reaches_no_diagnostic():
    run = miniature.train(1, **staggered(""))
    assert run.history["step"].tolist() == [16 + 4]
    assert run.history["entropy"][0] == pytest.approx(np.log(2), rel=0.2)


def test_nothing_waits_again_after_an_exclusive_evaluation(monkeypatch):
    monkeypatch.setattr(Collector, "snapshot", lambda self: None)  # as a game's is
    options = {"stagger": 64, "evaluate_every": 1, "evaluate_exclusive": True}
    assert miniature.train(2, env=miniature.Scripted, **options).history["step"].tolist() == [
        16,
        80,
    ]


def test_state_dependent_noise_refuses_to_be_squashed():
    with pytest.raises(InputError, match="cannot be squashed"):
        rlkit.A3C(model(head=StateDependentNoiseHead(1, squashed=True))).init(jax.random.key(0))


@pytest.mark.slow
def test_workers_share_one_stagger():
    run = miniature.train(3, env=miniature.Scripted, stagger=40, workers=2)
    assert run.history["step"].tolist() == [16 + 6, 32 + 22 + 12 + 2, 48 + 38 + 28 + 18]


def test_a_vector_environment_refuses_a_stagger_and_its_presets_have_none():
    env = rlkit.envs.make(SyncVectorEnv([lambda: gymnasium.make("Pendulum-v1")] * 2))
    with pytest.raises(InputError, match="steps all of them at once; set it to 0"):
        rlkit.train("a2c", env, num_envs=2, stagger=200)
    assert preset("a2c", "Pendulum-v1", PENDULUM)["stagger"]
    assert "stagger" not in preset("a2c", "Pendulum-v1", env)
