"""Whatever an algorithm is given takes effect or is refused: settings, parts and actions."""

import types

import jax
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.algorithms import NonFinite, check_trajectory, prepare_batch
from rlkit.errors import InputError
from rlkit.storage.migrations import migrate_record
from tests.algorithms import cases
from tests.algorithms.cases import KEY, NUMBERS, assert_close, assert_same_bits
from tests.algorithms.test_off_policy import PLAIN, SMALL, learner, minibatch, model, one_step

KILOWATTS = spaces.Box(0, 50, (1,))
OBSERVATIONS = np.random.default_rng(0).normal(size=(4, 3))
IDLE = [
    ("TRPO", {"final_max_kl": 0.001}, {"schedule": "constant"}),
    ("CPO", {"final_max_kl": 0.001}, {"schedule": "constant"}),
    ("SAC", {"target_entropy": -3.0}, {"learn_temperature": False}),
    ("ReplayA3C", {"max_importance_weight": 2.0}, {"importance_weighting": False}),
    ("ReplayA3C", {"sequence_length": 8}, {"capacity": 64}),
    ("TD3", {"sequence_length": 8}, {"capacity": 64}),
]


def charger(name, space=KILOWATTS):
    kind = getattr(rlkit, name)
    replay = SMALL if name in ("SAC", "TD3", "DQN") else {}
    return kind(kind.build_model(NUMBERS, space, hidden=4), **replay)


def by_hand(actions):
    episode = rlkit.Episode(OBSERVATIONS, actions, np.zeros(3), np.ones(3))
    return rlkit.Trajectory.from_episodes([episode])


def recorded(actions):
    """An object with the attributes of Minari's `EpisodeData`."""
    episode = types.SimpleNamespace(
        observations=OBSERVATIONS,
        actions=np.array(actions),
        rewards=np.arange(3.0),
        terminations=np.array([False, False, True]),
        truncations=np.zeros(3, bool),
        infos={},
    )
    return rlkit.Trajectory.from_episodes(iter([episode]))


@jax.jit
def code(algo, trajectory):
    return prepare_batch(algo, algo.init(KEY), trajectory, lam=0.0).experience.nonfinite


@pytest.mark.parametrize(("name", "idle", "others"), IDLE)
def test_an_idle_setting_is_refused_and_a_saved_run_drops_it(name, idle, others):
    algo = charger(name)
    with pytest.raises(InputError, match=f"{next(iter(idle))}=.* has no effect"):
        algo.replace(**idle, **others)
    saved = migrate_record({"hyperparameters": idle | others, "model": "<custom>"}, 2)
    settings = {key: saved["hyperparameters"][key] for key in idle | others}
    assert algo.replace(**settings) == algo.replace(**others)


def test_cpos_trust_region_shrinks_by_default_but_not_in_a_run_saved_before_it_did():
    cpo = charger("CPO").for_run(steps=1000, updates=4)
    assert cpo.max_kl_at(np.int32(3)) == pytest.approx(cpo.max_kl / 4)
    old = {"schedule": "linear", "max_kl": 0.01, "final_max_kl": None, "excess_gain": 1.0}
    saved = migrate_record({"hyperparameters": old, "model": "<custom>"}, 2)["hyperparameters"]
    assert cpo.replace(**saved).max_kl_at(np.int32(3)) == pytest.approx(0.01)


def test_an_agent_refuses_a_schedule_without_a_length():
    with pytest.raises(InputError, match="set schedule_updates"):
        rlkit.Agent(charger("TRPO").replace(schedule="cosine"))


class Reporting(rlkit.TD3):
    name: str = "first_reward"

    def policy_loss(self, params, state, sample):
        return super().policy_loss(params, state, sample)[0], {self.name: sample.reward[0, 0]}


@pytest.mark.slow
def test_a_part_of_td3s_policy_loss_is_a_mean_over_every_gradient_step():
    algo = Reporting(model("TD3"), **SMALL)
    trajectory = by_hand(np.zeros((3, 2))).replace(reward=np.full((8, 1), 7.0))
    _, info = algo.update(algo.init(KEY), trajectory, KEY)
    assert (info.gradient_steps, info.first_reward) == (3, 7)


def test_a_part_that_would_hide_another_is_refused():
    algo = Reporting(model("TD3"), name="value_loss", **PLAIN)
    with pytest.raises(InputError, match="named 'value_loss'"):
        one_step(algo, learner(algo, 0), minibatch(algo)[0])


def test_a_diagnostic_that_a_subclass_of_trpo_adds_joins_the_info():
    class Chatty(rlkit.TRPO):
        def diagnostics(self, state, batch, step):
            return super().diagnostics(state, batch, step) | {"gain": step.gain}

    algo = Chatty(cases.plain_model())
    assert "gain" in jax.eval_shape(algo.update, algo.init(KEY), cases.trajectory(), KEY)[1]


@pytest.mark.slow
def test_td3_rejects_an_update_on_actions_in_kilowatts():
    algo = charger("TD3")
    state, info = algo.update(algo.init(KEY), by_hand([[0.5], [3.0], [0.0]]), KEY)
    assert (info.finite, info.nonfinite) == (False, NonFinite.ACTION)
    assert_same_bits(state, algo.init(KEY))
    assert algo.update(state, by_hand([[0.5], [1.0], [-1.0]]), KEY)[1].finite


@pytest.mark.parametrize("name", ["SAC", "PPO"])
def test_a_policy_with_a_density_tells_kilowatts_from_its_own_wide_samples(name):
    assert code(charger(name), by_hand([[0.0], [35.0], [12.0]])) == NonFinite.ACTION
    assert code(charger(name), by_hand([[0.0], [3.5], [-1.2]])) == NonFinite.NONE


@pytest.mark.parametrize(("name", "squash"), [("TD3", np.asarray), ("SAC", np.tanh)])
def test_recorded_actions_are_mapped_from_the_tasks_units(name, squash):
    algo = charger(name)
    data = check_trajectory(algo, algo.init(KEY), recorded([[0.0], [37.5], [50.0]]))
    assert_close(squash(data.action[:3, 0, 0]), np.array([-1, 0.5, 1]))
    assert data.reward[data.valid].tolist() == [0, 1, 2] and data.terminated[2, 0]
    assert code(algo, recorded([[0.0], [37.5], [50.0]])) == NonFinite.NONE
    assert code(algo, recorded([[0.0], [51.0], [50.0]])) == NonFinite.ACTION


def test_recorded_choices_count_from_the_spaces_start():
    algo = charger("DQN", spaces.Discrete(3, start=5))
    data = check_trajectory(algo, algo.init(KEY), recorded([7, 5, 6]))
    assert data.action[:3, 0].tolist() == [2, 0, 1]
    assert code(algo, recorded([7, 5, 6])) == NonFinite.NONE
    assert code(algo, by_hand([7, 5, 6])) == NonFinite.ACTION


def test_an_on_policy_algorithm_refuses_recorded_episodes():
    algo = charger("PPO")
    with pytest.raises(InputError, match=r"use rlkit\.clone"):
        algo.update(algo.init(KEY), recorded([[0.0], [1.0], [2.0]]), KEY)
