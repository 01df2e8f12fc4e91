"""What a GPU needs, as far as lowering and a CPU can show it."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlkit.algorithms.base import state_shapes
from rlkit.algorithms.common import repetition
from rlkit.replay import Replay, trajectories
from rlkit.runtime import ram, xla
from rlkit.training.drivers import acting
from tests.training.miniature import ENV, assert_same
from tests.training.test_off_policy import case


@pytest.mark.parametrize("share", [0.9, 0.02, 0.002])
def test_searching_for_steps_at_once_finds_the_rows_that_searching_in_turn_does(share):
    def candidates(attempt):
        rows = jax.random.randint(jax.random.fold_in(jax.random.key(0), attempt), (64,), 0, 1000)
        return rows, rows < 1000 * share

    rows, found = trajectories.search_at_once(candidates)
    expected, expected_found = trajectories.search_in_turn(candidates, 64)
    assert found.any()
    assert_same((rows[found], found), (expected[found], expected_found))


@pytest.mark.parametrize("count", [0, 7, 8, 21])
def test_a_loop_in_blocks_makes_each_round_once_and_in_order(count):
    def advance(index, loop):
        return loop[0].at[loop[1]].set(index), loop[1] + 1

    rounds, made = repetition.loop_in_blocks(jnp.int32(count), advance, (jnp.full(24, -1), 0))
    assert made == count and rounds[:count].tolist() == list(range(count))


def test_on_a_gpu_drawing_a_minibatch_has_no_loop_to_wait_for():
    buffer = state_shapes(case()["algo"]).buffer
    replay = Replay(ENV.observation_space)
    draw = jax.jit(lambda buffer, key: replay.sample(buffer, key, 8, 2))
    traced = draw.trace(buffer, jax.random.key(0))
    assert "stablehlo.while" in traced.lower(lowering_platforms=("cpu",)).as_text()
    assert "stablehlo.while" not in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_a_worker_is_sent_only_the_weights_that_acting_reads(name):
    algo = case(name)["algo"]
    state = algo.init(jax.random.key(0)).for_acting()
    sent = acting.without_unread(algo, state)
    critics = {name: x for name, x in sent.params.items() if name != "policy"}
    left_out = jax.tree.leaves((sent.extra["target"], critics))
    assert left_out and all(isinstance(x, jax.ShapeDtypeStruct) for x in left_out)
    assert_same(sent.params["policy"], state.params["policy"])
    assert_same(sent.extra["transitions"], state.extra["transitions"])


def test_programs_for_a_gpu_are_compiled_to_repeat(monkeypatch):
    options = []

    def jit(function, compiler_options=None):
        return lambda: options.append(compiler_options)

    monkeypatch.setattr(xla, "current_platform", lambda: "gpu")
    with monkeypatch.context() as patch:
        patch.setattr(jax, "jit", jit)
        xla.outer_jit(np.sum)()
        xla.small_jit(np.sum)()
    assert [x["xla_gpu_deterministic_ops"] for x in options] == [True, True]
    assert jax.jit(jnp.negative, compiler_options=options[0])(1) == -1  # XLA knows the option


def test_a_run_must_fit_each_of_its_devices():
    class Card:
        process_index = 0

        def __init__(self, size):
            self.memory_stats = lambda: size and {"bytes_limit": size}

    assert ram.ram_per_copy([Card(80), Card(40)]) == 40
    assert ram.ram_per_copy([Card(None), Card(None)]) == ram.host_ram() // 2


SHARING = """
import contextlib, os, sys
if sys.argv[1] == "command":
    from rlkit.cli.process import prepare_process
    prepare_process(renders=False)
else:
    from rlkit.training.sweeps.segments import train_segment
    with contextlib.suppress(EOFError):
        train_segment(b"", "a sweep elsewhere", "a call")
from jax._src import xla_bridge
print(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], xla_bridge.backends_are_initialized())
"""


@pytest.mark.slow
@pytest.mark.parametrize("process", ["command", "worker"])
def test_a_command_and_an_executors_worker_leave_room_on_a_gpu(process, monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    printed = subprocess.check_output([sys.executable, "-c", SHARING, process], text=True)
    assert printed.split() == ["false", "False"]
