import ast
import inspect

import jax
import numpy as np
import pytest

import rlkit
from rlkit.algorithms.common.chunks import Chunks
from rlkit.normalization import Normalizer
from rlkit.optim import Refusal
from tests.algorithms import cases
from tests.algorithms.cases import KEY, assert_close, assert_same_bits, flat
from tests.algorithms.oracle import Oracle


def test_the_line_search_backtracks_and_refuses_as_numpy_does():
    sizes, data = set(), cases.trajectory()
    for max_kl in (0.001, 0.1, 1, 3, 10, 30, 1000):
        trpo = cases.algorithm("TRPO").replace(max_kl=max_kl)
        before = trpo.init(KEY)
        oracle = Oracle(trpo, before)
        state, info = rlkit.trpo_update(trpo, before, data, KEY)
        expected = oracle.update(data, KEY)
        assert (info.step_size, info.backtracks) == (expected["step_size"], expected["backtracks"])
        assert info.kl == pytest.approx(expected["kl"], rel=1e-3) and info.kl <= max_kl
        assert_close(state.params, oracle.params)
        assert info.finite and (info.refusal == Refusal.ACCEPTED) == (info.step_size > 0)
        sizes.add(float(info.step_size))
    assert {0, 1} < sizes
    assert_same_bits(state.params["policy"], before.params["policy"])


@pytest.mark.slow
def test_vmap_over_max_kl_equals_a_loop():
    (trpo, state), data = cases.trained("TRPO"), cases.trajectory()
    bounds = np.array([0.001, 0.03, 1000], np.float32)

    def update(max_kl):
        return rlkit.trpo_update(trpo.replace(max_kl=max_kl), state, data, KEY)

    together = jax.device_get(jax.vmap(update)(bounds))
    for index, max_kl in enumerate(bounds):
        assert_close(jax.tree.map(lambda x, i=index: x[i], together), update(max_kl))
    assert len(set(together[1].kl)) == 3


def test_equal_advantages_give_no_step():
    trpo = cases.algorithm("TRPO", "full").replace(gamma=0, entropy_coef=0)
    state = trpo.init(KEY)
    state = state.replace(params={**state.params, "value": {"w": np.zeros((4, 3), np.float32)}})
    data = cases.trajectory("full")
    after, info = trpo.update(state, data.replace(reward=np.full_like(data.reward, 0.1)), KEY)
    assert info.finite and info.step_size == 0 and info.refusal == Refusal.NO_DIRECTION
    assert_same_bits(after.params["policy"], state.params["policy"])
    assert flat(after.params["value"]).any()


@pytest.mark.slow
def test_blocks_give_the_same_update():
    (trpo, state), data = cases.trained("TRPO", "full"), cases.trajectory("full")
    blocked = trpo.replace(block_size=4).update(state, cases.spoil_padding(data), KEY)
    assert blocked[1].step_size > 0
    assert_close(blocked, trpo.update(state, data, KEY))


def test_the_update_has_no_branch():
    tree = ast.parse(inspect.getsource(rlkit.trpo_update))
    assert not [node for node in ast.walk(tree) if isinstance(node, ast.If | ast.IfExp | ast.Match)]


def test_a_shared_torso_is_refused_with_the_reason():
    with pytest.raises(ValueError, match=r"shared torso.*trust region"):
        rlkit.TRPO(cases.masked_model())


@pytest.mark.parametrize(("share", "size"), [(0.2, 20), (1e-9, 1)])
def test_a_fisher_sample_is_fresh_and_without_repeats(share, size):
    cut = Chunks(rows=40, width=10, length=4)
    draws = jax.vmap(lambda key: cut.sample(key, share))(jax.random.split(KEY, 4000))
    assert {len(set(draw)) for draw in draws.tolist()} == {size}
    assert np.bincount(np.ravel(draws)) == pytest.approx(40 * size, abs=4 * (40 * size) ** 0.5)
    assert cut.sample(KEY, 1.0) is None


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_fisher_fraction_changes_the_step_by_its_key_and_keeps_the_whole_batchs_bound(network):
    model = rlkit.actor_critic(cases.NUMBERS, cases.CONTROLS, network=network, hidden=(4,))
    trpo = rlkit.TRPO(model, fisher_fraction=0.34, damping=0.1, scale_rewards=False)
    state, data = trpo.init(KEY), cases.trajectory().replace(carry=None)
    state = state.replace(normalizer=jax.jit(Normalizer.update)(state.normalizer, data.observation))

    def policy(state_of_weights):
        weights = state.replace(params=state_of_weights.params)
        return trpo.predict(weights, trpo.initial_carry(3), data.observation, data.first)[0][:-1]

    divergence = jax.jit(lambda after: policy(state).kl(policy(after)))
    steps = set()
    for seed in range(12):
        after, info = trpo.update(state, data, jax.random.key(seed))
        kl = np.asarray(divergence(after))[data.valid].mean()
        assert 0 < info.kl <= trpo.max_kl and info.kl == pytest.approx(kl, rel=1e-2)
        steps.add(flat(after.params["policy"]).tobytes())
    assert len(steps) == (3 if network == "gru" else 12)  # one whole sequence of the three


def test_fisher_fraction_decides_a_shape_so_it_is_no_leaf():
    trpo = cases.algorithm("TRPO")
    assert jax.tree.structure(trpo.replace(fisher_fraction=0.5)) != jax.tree.structure(trpo)
    with pytest.raises(TypeError, match="fisher_fraction must be one number, fixed before tracing"):
        jax.vmap(lambda x: trpo.replace(fisher_fraction=x).gamma)(np.ones(2))
    with pytest.raises(ValueError, match="fisher_fraction must be above 0"):
        trpo.replace(fisher_fraction=0)


def test_final_max_kl_shrinks_the_trust_region_with_the_schedule():
    trpo, data = cases.algorithm("TRPO").replace(max_kl=0.01), cases.trajectory()
    shrinking = trpo.replace(final_max_kl=0.002, schedule="linear", schedule_updates=4)
    for updates, max_kl in ((0, 0.01), (3, 0.004), (9, 0.002)):
        state = trpo.init(KEY).replace(updates=np.int32(updates))
        got, info = shrinking.update(state, data, KEY)
        expected, _ = trpo.replace(max_kl=max_kl).update(state, data, KEY)
        assert_close(got.params["policy"], expected.params["policy"])
        assert max_kl / 5 < info.kl <= max_kl
    assert shrinking.replace(max_kl=0.001).max_kl_at(np.int32(3)) == pytest.approx(0.001)
