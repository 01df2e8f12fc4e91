"""CPO and Lagrangian PPO, one update at a time."""

import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

import rlkit
from rlkit.algorithms import CostEstimate, NonFinite, prepare_batch
from rlkit.optim import ConstraintCase
from rlkit.training.episodes import EpisodeStatistics, count_episodes
from rlkit.trajectory import EndedEpisodes
from tests.algorithms import cases
from tests.algorithms.cases import COLUMNS, KEY, assert_close, assert_same_bits, flat

PARENTS = {"CPO": "TRPO", "LagrangianPPO": "PPO"}
both = pytest.mark.parametrize("name", PARENTS)


@functools.cache
def algorithm(name):
    parent = cases.algorithm(PARENTS[name]).replace(standardize_advantages=True)
    return getattr(rlkit, name)(**vars(parent), cost_limit=2.0, cost_lam=0.7)


@functools.cache
def start(name):
    return algorithm(name).init(KEY)


def trajectory(name, seed=0, scale=1.0, columns=COLUMNS):
    """Steps of the algorithm's first policy, with a cost that grows with the first action."""
    data, algo = cases.trajectory(seed=seed, columns=columns), algorithm(name)
    chosen, _ = cases.play(algo, start(name), (), data.observation, data.first)
    cost = np.float32(scale) * np.exp(np.asarray(chosen.action)[..., 0] / 2)
    cost = np.where(data.valid, cost, np.nan)
    return data.replace(action=chosen.action, log_prob=chosen.log_prob, signals={"cost": cost})


def with_episode(data, cost, count=1):
    """Each environment ends so many episodes of 10 steps, the last at the rollout's end."""
    ones = np.full(3, 3 * count)
    return data.replace(ended=EndedEpisodes(ones, 10.0 * ones, {"cost": np.float32(cost) * ones}))


def test_a_trajectory_made_by_hand_counts_the_episodes_that_it_holds_whole():
    data = trajectory("CPO")
    ended, cost = data.ended_episodes(), data.signals["cost"]
    assert (ended.count.tolist(), ended.length.tolist()) == ([1, 1, 2], [2, 2, 7])
    expected = [cost[3:5, 0].sum(), cost[1:3, 1].sum(), cost[:, 2].sum()]
    np.testing.assert_allclose(ended.signals["cost"], expected, 1e-6)


def test_cost_advantages_are_gae_centred_and_in_the_units_of_the_cost():
    algo, state, data = algorithm("CPO"), start("CPO"), trajectory("CPO", scale=7)
    batch, estimate = jax.jit(
        lambda: algo.prepare_costs(state, prepare_batch(algo, state, data, lam=0.8))
    )()
    cost, valid = data.signals["cost"], np.asarray(data.valid)
    unit, w = np.nanmax(cost), np.asarray(state.params["cost_value"]["w"])
    value = unit * (np.clip(data.observation, -5, 5) @ w[:-1] + w[-1])[..., 0]
    advantage = np.zeros((len(cost) + 1, 3))
    for t, i in reversed(np.argwhere(valid).tolist()):
        future = 0.9 * (value[t + 1, i] + 0.7 * advantage[t + 1, i]) * ~data.terminated[t, i]
        advantage[t, i] = cost[t, i] + future - value[t, i]
    advantage = advantage[:-1][valid]
    assert_close(estimate.unit, unit)
    assert_close(batch.extra["cost_advantage"][valid], advantage - advantage.mean())
    assert_close(batch.extra["cost_target"][valid], (advantage + value[:-1][valid]) / unit)


def test_cpo_spends_the_slack_of_an_episode_over_its_length():
    """The first-order change of the episode's cost, from a finite difference, is the slack."""
    algo, state = algorithm("CPO").replace(max_kl=1e-4), start("CPO")
    data = trajectory("CPO")
    batch, _ = algo.prepare_costs(state, prepare_batch(algo, state, data, lam=0.8))

    def change(excess, gain=1.0):
        new, info = algo.replace(excess_gain=gain).update(
            state, with_episode(data, 2 + excess), KEY
        )
        policy = algo.predict(state.replace(params=new.params), (), data.observation, data.first)
        ratio = np.exp(policy.distribution[:-1].log_prob(data.action) - data.log_prob)
        rise = 10 * np.mean((ratio * batch.extra["cost_advantage"])[data.valid])
        return float(rise / info.step_size), info

    most, info = change(100.0)
    assert most < 0 and info.constraint_case == ConstraintCase.RECOVERY
    rise, info = change(-0.9 * most)
    assert info.constraint_case == ConstraintCase.VIOLATED
    assert rise == pytest.approx(0.9 * most, rel=0.02)
    assert change(-0.3 * most, gain=3.0)[0] == pytest.approx(0.9 * most, rel=0.02)
    assert change(0.01 * most, gain=3.0)[0] == pytest.approx(change(0.03 * most)[0], rel=1e-3)


@both
def test_a_limit_that_never_binds_gives_the_parents_update(name):
    algo, data = algorithm(name).replace(cost_limit=1e6), trajectory(name)
    parent = cases.algorithm(PARENTS[name]).replace(standardize_advantages=True)
    weights = {network: start(name).params[network] for network in ("policy", "value")}
    expected, _ = parent.update(parent.init(KEY).replace(params=weights), data, KEY)
    new, _ = algo.update(start(name), data, KEY)
    assert_close({network: new.params[network] for network in weights}, expected.params)
    assert np.abs(flat(new.params["cost_value"]) - flat(start(name).params["cost_value"])).min() > 0


@both
def test_costs_and_a_limit_a_hundred_times_larger_give_the_same_weights(name):
    def trained(scale, limit):
        algo, state = algorithm(name).replace(cost_limit=limit), start(name)
        for seed in range(3):
            state, _ = algo.update(state, trajectory(name, seed, scale), KEY)
        return state.params

    assert_close(trained(100, 200), trained(1, 2))
    assert np.abs(flat(trained(1, 200)["policy"]) - flat(trained(1, 2)["policy"])).max() > 0.01


@both
def test_the_estimate_stays_while_no_episode_ends(name):
    """Steps of an unknown age say nothing, and an excess is corrected only once."""
    algo, data = algorithm(name), trajectory(name, columns=["......."] * 3)
    data = data.replace(first=np.zeros_like(data.first))
    state, first = algo.update(start(name), with_episode(data, 9), KEY)
    _, second = algo.update(state, with_episode(data, 0, count=0), KEY)
    assert first.cost_estimate == second.cost_estimate == 9
    if name == "LagrangianPPO":
        assert first.multiplier == second.multiplier > 0
    else:
        assert first.constraint_case == ConstraintCase.RECOVERY
        assert second.constraint_case == ConstraintCase.SATISFIED


def estimates(costs, lengths, rollout_length):
    """The estimate after each rollout of `costs`, `[T, B]`. Each column has one episode length."""
    ended = (np.arange(len(costs))[:, None] + 1) % np.array(lengths) == 0
    first = np.vstack([np.ones_like(ended[:1]), ended])
    so_far = EpisodeStatistics.create(len(lengths), ["cost"], np.zeros)
    update = jax.jit(CostEstimate.update, static_argnames="signal")
    seen = [CostEstimate.create()]
    for begin in range(0, len(costs), rollout_length):
        rows = slice(begin, begin + rollout_length)
        signals = {"cost": np.float32(costs[rows])}
        zeros = np.zeros_like(signals["cost"])
        data = rlkit.Trajectory(
            None, first[begin : rows.stop + 1], zeros, zeros, zeros, ended[rows], signals=signals
        )
        data = data.replace(elapsed=so_far.episode_length)
        so_far, whole, _ = count_episodes(so_far, zeros, signals, data.valid, ended[rows], None, 1)
        seen.append(update(seen[-1], data.replace(ended=whole), signal="cost"))
    return seen[1:]


def test_a_cheaper_policy_shows_in_the_estimate_long_before_an_episode_ends():
    costs = np.ones((160, 2))
    costs[104:] = 0.25
    seen = estimates(costs, [96, 96], 8)
    assert_close([x.cost for x in seen[11:]], [96, 96] + [24] * 7)
    assert seen[-1].coverage == pytest.approx(8 / 96, rel=0.15)


@pytest.mark.parametrize("length", [20, 96, 250])
def test_a_dear_stretch_of_an_episode_is_not_taken_for_a_dearer_policy(length):
    age = np.arange(3 * length // 8 * 8) % length
    cost = np.where(age == length - 1, 50.0, age < length // 4)
    seen = estimates(np.stack([cost, cost], 1), [length, length], 8)
    after_an_episode = [x.cost for x in seen[length // 8 + 1 :]]
    np.testing.assert_allclose(after_an_episode, 50 + length // 4, 1e-5)


def test_episodes_of_two_lengths_are_averaged_though_they_end_in_different_rollouts():
    seen = estimates(np.ones((56, 2)), [20, 36], 8)
    assert_close([seen[4].cost, seen[4].length], [28, 28])


def test_before_any_episode_ends_the_estimate_is_the_rollouts_cost():
    data = trajectory("CPO", columns=["......."] * 3)
    _, info = algorithm("CPO").update(start("CPO"), data, KEY)
    assert_close(info.cost_estimate, data.signals["cost"].sum() / 3)


def test_the_multiplier_follows_the_pid_rule():
    gains = {"proportional_gain": 0.7, "integral_gain": 0.3, "derivative_gain": 2.0}
    algo = algorithm("LagrangianPPO").replace(
        **gains, error_smoothing=0.25, cost_margin=0.1, max_multiplier=5
    )
    state, data, integral, error, seen = start("LagrangianPPO"), trajectory("CPO"), 0, 0, []
    for cost in (0, 3, 5, 2, 40, 1, 0, 0):
        state, info = algo.update(state, with_episode(data, cost), KEY)
        raw = (cost - 1.8) / 2
        before, error = error, 0.25 * error + 0.75 * raw
        if cost != 40:  # there the proportional term is at the cap alone
            integral = np.clip(integral + 0.3 * raw * (1 + integral), 0, 5)
        seen.append(np.clip(0.7 * error + integral + 2 * max(error - before, 0), 0, 5))
        assert_close(info.multiplier, seen[-1])
    assert (min(seen), max(seen)) == (0, 5)


def test_a_rollout_in_a_cheap_stretch_of_a_long_episode_moves_the_policy_less():
    algo, seen = algorithm("LagrangianPPO"), estimates(np.ones((104, 2)), [96, 96], 8)[-1]
    data = trajectory("CPO")
    for cost, share in ((0, seen.coverage), (0.5, (1 + seen.coverage) / 2), (3, 1)):
        steps = data.replace(signals={"cost": np.full(data.reward.shape, cost, np.float32)})
        assert_close(algo.step_share(steps, seen), share)
        assert algo.step_share(steps, seen._replace(coverage=np.float32(1))) == 1


def test_a_limit_of_zero_counts_the_error_in_the_critics_unit():
    algo, state = algorithm("LagrangianPPO").replace(cost_limit=0), start("LagrangianPPO")
    for unit in (0.0, 4.0):
        estimate = CostEstimate.create()._replace(
            cost=np.float32(1.5 * unit), unit=np.float32(unit)
        )
        assert algo.control(state, estimate).integral == pytest.approx(
            algo.integral_gain * 1.5 * bool(unit)
        )


@both
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_cost_that_is_not_finite_skips_the_update(name, bad):
    data = trajectory(name)
    data.signals["cost"][0, 0] = bad
    state, info = algorithm(name).update(start(name), data, KEY)
    assert info.nonfinite == NonFinite.SIGNAL
    assert_same_bits(state, start(name))


@both
def test_a_task_without_costs_yet_learns(name):
    state, info = algorithm(name).update(start(name), trajectory(name, scale=0), KEY)
    assert info.finite and info.cost_estimate == 0
    assert np.abs(flat(state.params["policy"]) - flat(start(name).params["policy"])).max() > 0


def test_the_cost_critics_unit_forgets_an_outlier():
    estimate, units = start("CPO").extra["cost"], []
    for scale in [0, 1, 1000, 0, *[1] * 20]:
        estimate = estimate.update(trajectory("CPO", scale=scale), "cost")
        units.append(float(estimate.unit))
    assert units[0] == 0 and units[1] == pytest.approx(np.nanmax(trajectory("CPO").signals["cost"]))
    assert units[3] == units[2] < 5 * units[1] and units[-1] < 1.02 * units[1]


def test_a_cost_critic_of_ones_own_is_checked_and_may_read_the_torso():
    def build(outputs):
        networks = {"cost_value": rlkit.Network(nn.Dense(outputs), torso=True)}
        return rlkit.CPO(
            rlkit.actor_critic(cases.NUMBERS, cases.CONTROLS, scale_actions=True, networks=networks)
        )

    algo = build(1)
    state, _ = jax.eval_shape(algo.update, algo.init(KEY), trajectory("CPO"), KEY)
    assert state.params["cost_value"]["kernel"].shape == (64, 1)
    with pytest.raises(ValueError, match=r"cost_value network.*must return an array of shape"):
        build(2)


def test_bad_settings_name_their_cause():
    with pytest.raises(ValueError, match="CPO cannot use a shared torso"):
        rlkit.CPO.for_env("rlkit:Thrust", value_network="shared")
    with pytest.raises(ValueError, match="omit estimate_q"):
        rlkit.LagrangianPPO(cases.masked_model())
    for name in ("", "length"):
        with pytest.raises(ValueError, match="cost_signal"):
            algorithm("CPO").replace(cost_signal=name)
    with pytest.raises(ValueError, match=r"needs trajectory.signals\['cost'\]"):
        algorithm("CPO").update(start("CPO"), cases.trajectory(), KEY)
