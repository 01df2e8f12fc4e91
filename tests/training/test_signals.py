"""Signals, from every source to every place that shows them."""

import csv
import functools

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import rlkit
from rlkit.errors import InputError
from tests.training.miniature import UPDATE, assert_same_run, small_model, sweep, tally, train

SIGNALS = ("cost", "is_success")
SEEN = []


class Host(gymnasium.Env):
    """Four steps that cost 1, nothing, 3 and 4. Every other episode succeeds; the rest time out."""

    observation_space, action_space = spaces.Box(-9, 9, (4,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.succeeds = 0, self.np_random.random() < 0.5
        return self.observe(), {"cost": 100.0}  # a reset's info is no step's

    def observe(self):
        return np.float32([self.time, self.succeeds, 0, 0])

    def step(self, action):
        self.time += 1
        ended, info = self.time == 4, {"note": "text"}
        info |= {} if self.time == 2 else {"cost": float(self.time)}
        info |= {"is_success": np.bool_(self.succeeds)} if ended else {}
        success = ended and self.succeeds
        return self.observe(), float(success), success, ended and not success, info


class Compiled:
    observation_space, action_space = Host.observation_space, Host.action_space

    def reset(self, key):
        state = jnp.array([0.0, jax.random.bernoulli(key), 0, 0])
        return state, state

    def step(self, state, action, key):
        state = state.at[0].add(1)
        ended, success = state[0] == 4, (state[0] == 4) & (state[1] > 0)
        logs = {"cost": jnp.where(state[0] == 2, 0, state[0]), "is_success": success}
        return state, state, jnp.float32(success), success, ended & ~success, logs


class Needy(rlkit.Algorithm):
    """Learns nothing, and shows each trajectory."""

    required_signals = ("cost",)

    def update(self, state, trajectory, key):
        jax.debug.callback(lambda x: SEEN.append(jax.device_get(x)), trajectory)
        return state, {}


SOURCES = {"compiled": Compiled, "host": lambda: Host} | {
    mode.value: functools.partial(SyncVectorEnv, [Host] * 4, autoreset_mode=mode)
    for mode in AutoresetMode
}


def assert_costs_follow_the_observations(trajectory):
    time, valid = trajectory.observation[:-1, :, 0] + 1, np.asarray(trajectory.valid)
    assert valid.any()
    np.testing.assert_array_equal(trajectory.signals["cost"][valid], (time * (time != 2))[valid])


def assert_history_has_the_signals(history):
    assert (history["episode_cost"] == 8).all() and (history["final_cost"] == 4).all()
    assert 0 < history["episode_return"].mean() < 1
    for name in ("episode_is_success", "final_is_success"):
        np.testing.assert_array_equal(history[name], history["episode_return"])


@pytest.mark.parametrize("source", SOURCES)
def test_signals_reach_the_trajectory_the_history_and_play(source):
    SEEN.clear()
    run = train(2, Needy(small_model()), SOURCES[source](), signals="is_success")
    jax.effects_barrier()
    assert len(SEEN) == 2
    for trajectory in SEEN:
        assert_costs_follow_the_observations(trajectory)
    assert_history_has_the_signals(run.history)
    played = run.play(episodes=30, signals=["is_success"])
    assert list(played)[:2] == ["return", "length"] and set(played["return"]) == {0, 1}
    assert [set(played[name]) for name in ("length", "episode_cost", "final_cost")] == [
        {4},
        {8},
        {4},
    ]
    np.testing.assert_array_equal(played["final_is_success"], played["return"])
    np.testing.assert_array_equal(run.evaluate(episodes=30), played["return"], strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("env", [Compiled(), Host], ids=["compiled", "host"])
def test_signals_are_saved_logged_and_resumed_in_mid_episode(env, tmp_path):
    options = {"algo": Needy(small_model()), "env": env, "signals": SIGNALS}
    train(1, out=tmp_path, **options)
    run = train(3, out=tmp_path, resume=True, **options)
    assert_same_run(run, train(3, **options))
    with open(tmp_path / "metrics.csv", newline="") as file:
        assert [float(row["episode_cost"]) for row in csv.DictReader(file)] == [8] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"algo": tally(), "env": Compiled(), "seeds": 2, "members_per_batch": 2},
        {"env": Host, "workers": 2, "asynchronous": True},
    ],
    ids=["vmap", "workers"],
)
def test_signals_pass_through_sweeps_and_workers(options):
    result = sweep({}, signals=SIGNALS, **options)
    assert_history_has_the_signals(result.history)
    assert (result.scores("episode_cost") == 8).all()


@pytest.mark.parametrize("source", ["compiled", "host", "NextStep"])
def test_a_signal_that_is_never_reported_is_named_with_the_keys_seen(source, tmp_path):
    class Greedy(Needy):
        required_signals = ("costs",)

    with pytest.raises(InputError, match=r"'risk'.*\['cost', 'is_success'"):
        train(2, Needy(small_model()), SOURCES[source](), signals=["risk"])
    for _ in range(2):  # resuming does not get round it
        with pytest.raises(InputError, match=r"'costs'.*'cost'"):
            train(2, Greedy(small_model()), SOURCES[source](), out=tmp_path, resume=True)


@pytest.mark.parametrize("source", ["host", "NextStep"])
def test_a_signal_that_is_no_number_is_named(source):
    with pytest.raises(InputError, match=r"signal 'note' must be one number.*text"):
        train(1, env=SOURCES[source](), signals=["note"])


def test_a_name_of_the_users_that_is_taken_gets_a_prefix():
    class Clashing(Compiled):
        def step(self, state, action, key):
            *rest, _ = super().step(state, action, key)
            return *rest, {
                "wear": jnp.float32(2),
                "final_wear": jnp.float32(5),
                "length": jnp.float32(2),
            }

    class Chatty(rlkit.Algorithm):
        def update(self, state, trajectory, key):
            return state, {"learning_rate": 7.0}

    history = train(1, Chatty(small_model()), Clashing(), signals=["wear", "length"]).history
    expected = {"episode_wear": 8, "wear": 2, "final_wear": 2, "env_final_wear": 5}
    expected |= {"learning_rate": 1e-3, "info_learning_rate": 7}
    expected |= {"episode_length": 4, "signal_episode_length": 2 * 4}
    assert {name: history[name][0] for name in expected} == pytest.approx(expected)


def test_a_score_weighs_a_signals_rows_by_their_episodes():
    history = {"episodes": np.array([1, 3] * 10), "episode_cost": np.array([0.0, 4.0] * 10)}
    assert rlkit.report.final_score(history, "episode_cost") == 2  # a column of the user's own
    assert rlkit.report.final_score(history | {"final_cost": 0}, "episode_cost") == 3


@pytest.mark.parametrize("names", [("cost",), ()])
def test_an_agent_passes_its_signals_on(names):
    SEEN.clear()
    agent, env = rlkit.Agent(Needy(small_model()), rollout_length=UPDATE), Host()

    def play():
        observation, _ = env.reset(seed=0)
        for _ in range(UPDATE):
            observation, *outcome, info = env.step(agent.act(observation))
            agent.observe(observation, *outcome, signals={k: info[k] for k in names if k in info})
            observation = env.reset()[0] if any(outcome[1:]) else observation

    if not names:
        with pytest.raises(InputError, match="has not been given the signal 'cost'"):
            play()
        return
    play()
    jax.effects_barrier()
    assert_costs_follow_the_observations(*SEEN)


def test_ragged_episodes_pack_their_signals_and_a_missing_one_counts_0():
    def episode(steps, **signals):
        return rlkit.Episode(
            np.zeros((steps + 1, 4)), [0] * steps, [0] * steps, [1] * steps, signals=signals
        )

    data = rlkit.Trajectory.from_episodes([episode(2, cost=[1, 2]), episode(3)])
    assert data.signals["cost"][:3].T.tolist() == [[1, 2, 0], [0, 0, 0]]
    assert rlkit.Trajectory.from_episodes([episode(2)]).signals == {}
    with pytest.raises(ValueError, match="2 rows of signals"):
        rlkit.Trajectory.from_episodes([episode(2, cost=[1])])
    with pytest.raises(ValueError, match=r"signals\['cost'\] must have shape"):
        data.replace(signals={"cost": np.zeros(3)}).check()
