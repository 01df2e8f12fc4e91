"""The ring buffer, and what only ReplayA3C does."""

import re

import jax
import numpy as np
import pytest

import rlkit
from rlkit.algorithms import ReplayBuffer
from tests.algorithms import cases
from tests.algorithms.cases import KEY, flat
from tests.training import miniature

add = jax.jit(ReplayBuffer.add)
sample = jax.jit(ReplayBuffer.sample, static_argnums=2)


def items(numbers):
    return {"number": numbers, "pair": np.stack([numbers, -numbers], -1).astype(np.float32)}


def empty(capacity):
    return ReplayBuffer.create(items(np.int32(0)), capacity)


def test_the_ring_holds_the_newest_items_that_the_mask_kept():
    rng, buffer, kept = np.random.default_rng(0), empty(5), []
    for index, share in enumerate([0, 0.3, 0.3, 0.5, 1, 0.3, 0, 0.9, 0.5, 0.2]):
        numbers, mask = np.arange(8, dtype=np.int32) + 8 * index + 1, rng.random(8) < share
        buffer = jax.device_get(add(buffer, items(numbers), mask))
        kept += numbers[mask].tolist()
        assert buffer.size == min(len(kept), 5)
        assert sorted(buffer.items["number"][: buffer.size]) == kept[-5:]
        assert (buffer.items["pair"][:, 1] == -buffer.items["number"]).all()


@pytest.mark.parametrize(("count", "held"), [(0, [0]), (3, [1, 2, 3]), (8, [4, 5, 6, 7, 8])])
def test_samples_are_uniform_over_the_filled_rows(count, held):
    buffer = add(empty(5), items(np.arange(1, 9, dtype=np.int32)), np.arange(8) < count)
    drawn = jax.device_get(sample(buffer, KEY, 10_000))
    numbers, counts = np.unique(drawn["number"], return_counts=True)
    assert numbers.tolist() == held and (drawn["pair"][:, 0] == drawn["number"]).all()
    np.testing.assert_allclose(counts / 10_000, 1 / len(held), atol=0.02)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_a_staged_buffer_reads_as_if_written_and_writes_only_if_told(share):
    rng, buffer = np.random.default_rng(0), empty(5)
    draw = jax.jit(lambda staged: staged.sample(KEY, 200))
    for index in range(6):
        numbers, mask = np.arange(8, dtype=np.int32) + 8 * index + 1, rng.random(8) < share
        staged, after = buffer.stage(items(numbers), mask), add(buffer, items(numbers), mask)
        cases.assert_same_bits((draw(staged), staged.size), (sample(after, KEY, 200), after.size))
        cases.assert_same_bits(staged.write(False), buffer)
        buffer = after


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 2])
def test_the_compiled_loop_never_copies_the_buffer(runs):
    algo = miniature.algorithm("ReplayA3C").replace(capacity=100_003)
    miniature.sweep({}, algo, updates=1, seeds=runs, members_per_batch=runs)
    programs = (x.hlo_modules()[0].to_string() for x in jax.devices()[0].client.live_executables())
    loops = [text for text in programs if "100003" in text and " scatter(" in text]
    assert loops and not any(
        re.search(r"100003[\d,]*\]\S* (copy|select)\(", text) for text in loops
    )


def test_an_example_may_hold_plain_numbers():
    buffer = ReplayBuffer.create({"reward": 0.0, "done": False}, 2)
    buffer = add(buffer, {"reward": np.array([0.5]), "done": np.array([True])})
    assert jax.tree.map(lambda x: x.tolist(), buffer.items) == {"reward": [0.5, 0], "done": [1, 0]}


def test_bad_items_are_refused():
    with pytest.raises(ValueError, match="capacity"):
        empty(0)
    with pytest.raises(ValueError, match=r"items must have shape \(4, 2\)"):
        add(empty(5), {"number": np.arange(4), "pair": np.zeros((4, 1))})
    with pytest.raises(ValueError, match="mask"):
        add(empty(5), items(np.arange(4)), np.ones((4, 1), bool))


@pytest.mark.parametrize(("kind", "target"), [("plain", 0.5), ("full", 5)])
def test_absorbing_terminals_value_an_ending_as_its_reward_for_ever(kind, target):
    algo = cases.algorithm("ReplayA3C", kind)
    assert algo.absorbing_terminals == (kind == "full") and algo.gamma == 0.9
    algo = algo.replace(scale_rewards=False)
    algo = algo.replace(learning_rate=0, **{"value_learning_rate": 0} if kind == "full" else {})
    state = algo.init(KEY)
    state = state.replace(params=jax.tree.map(np.zeros_like, state.params))
    data = cases.trajectory(kind, columns=["x" * 7] * 3)
    data = data.replace(reward=np.full_like(data.reward, 0.5), running_return=np.zeros(3, "f"))
    _, info = algo.update(state, data, KEY)
    assert info.value_loss / info.importance_weight == pytest.approx(target**2, rel=1e-4)


def test_it_learns_from_its_buffer_when_nothing_is_new():
    algo, state = cases.trained("ReplayA3C")
    after, info = algo.update(state, cases.trajectory(columns=["f" * 7] * 3), KEY)
    assert after.buffer.size == state.buffer.size == 18 and info.value_loss > 0
    assert not np.array_equal(flat(after.params), flat(state.params))


def test_settings_that_it_cannot_use_are_refused():
    model = rlkit.actor_critic(cases.NUMBERS, cases.CONTROLS, network="gru", hidden=(4,))
    with pytest.raises(ValueError, match="cannot train a recurrent model"):
        rlkit.ReplayA3C(model)
    with pytest.raises(ValueError, match="gamma must be below 1 with absorbing_terminals"):
        rlkit.ReplayA3C(cases.plain_model(), gamma=1, absorbing_terminals=True)


def test_the_faults_of_the_original_are_off_by_default():
    algo = rlkit.ReplayA3C(cases.plain_model())
    assert algo.importance_weighting and not algo.absorbing_terminals
