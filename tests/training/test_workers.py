"""Real worker processes."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import psutil
import pytest

import rlkit
from rlkit.runtime.workers import Worker
from tests.training.miniature import (
    Scripted,
    assert_close,
    assert_same,
    assert_same_run,
    cartpole,
    small_model,
    train,
)
from tests.training.test_off_policy import case

pytestmark = pytest.mark.slow


def workers():
    children = psutil.Process().children()
    return [child for child in children if "popen_loky" in " ".join(child.cmdline())]


@pytest.fixture(autouse=True)
def no_process_is_left():
    yield
    assert workers() == []


def a3c():
    return rlkit.A3C(small_model(head_scale=0.01), learning_rate=0.02)


def is_first(claim):
    """True in the one process that asks first."""
    with contextlib.suppress(FileExistsError), open(claim, "x") as file:
        file.write(str(os.getpid()))
    return claim.read_text() == str(os.getpid())


def test_one_asynchronous_worker_equals_the_synchronous_run(tmp_path):
    options = {"algo": a3c(), "env": cartpole("gymnasium:")}
    synchronous, run = train(4, **options), train(4, asynchronous=True, out=tmp_path, **options)
    assert_close((run.state, run.history), (synchronous.state, synchronous.history), 1e-5)
    assert not run.history["staleness"].any()
    with pytest.warns(rlkit.ResumeWarning, match="fresh episodes"):
        assert train(5, asynchronous=True, out=tmp_path, resume=True, **options).state.updates == 5


def test_a_stuck_worker_holds_nobody_up_and_keeps_the_weights_that_it_began_with(
    tmp_path, monkeypatch
):
    claim, released, applied = tmp_path / "claim", tmp_path / "released", []

    def stall(step):
        while step == 8 and is_first(claim) and not released.exists():
            time.sleep(0.01)

    def apply(algo, state, gradient):
        applied.append((int(state.updates), int(gradient.updates), gradient.losses["entropy"]))
        return rlkit.a3c_apply(algo, state, gradient)

    def callback(run):
        if len(applied) == 40:
            released.touch()
        return sum(began == 0 for _, began, _ in applied) == 2

    monkeypatch.setattr(rlkit.A3C, "apply", apply)
    options = {"workers": 2, "asynchronous": True, "callback": callback}
    run = train(10**5, a3c(), lambda: Scripted(stall), **options)
    arrived, began, entropy = map(np.array, zip(*applied, strict=True))
    np.testing.assert_array_equal(arrived, np.arange(2 * len(run.history["step"])))
    np.testing.assert_array_equal(
        run.history["staleness"], (arrived - began).reshape(-1, 2).mean(1)
    )
    assert run.history["staleness"].mean() > 0
    assert arrived[began == 0].max() >= 40
    # The other has long left the uniform policy, which the late gradient still has.
    np.testing.assert_allclose(entropy[began == 0], np.log(2), atol=0.01)
    assert entropy[began.argmax()] < 0.6


def test_two_workers_repeat_and_resume_exactly_with_a_replay_buffer(tmp_path):
    options = {"algo": case()["algo"], "env": cartpole("gymnasium:"), "workers": 2}
    whole = train(4, **options)
    train(2, out=tmp_path, **options)
    assert_same_run(train(4, out=tmp_path, resume=True, **options), whole)
    with np.load(tmp_path / "checkpoints/000000000004.npz") as saved:
        generators = [saved[f"driver/{i}/pool/generator_now"] for i in range(2)]
    assert len(np.unique(np.concatenate(generators), axis=0)) == 4


def test_an_exception_reaches_the_caller_with_its_traceback_while_another_worker_hangs(tmp_path):
    class Unpicklable(Exception):
        def __init__(self, part, reason):
            super().__init__(f"the {part} {reason}")

    def break_the_arm(step):
        if step == 20:
            if not is_first(tmp_path / "claim"):
                raise Unpicklable("arm", "fell off")
            time.sleep(1000)

    message = r"(?s)worker . raised .*Unpicklable: the arm fell off.*in break_the_arm"
    with pytest.raises(rlkit.WorkerError, match=message) as caught:
        train(9, env=lambda: Scripted(break_the_arm), workers=2)
    assert caught.value.state.updates == 1


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_killed_worker_ends_the_run_with_the_last_good_state(asynchronous, tmp_path):
    def kill(run):
        if len(run.history["step"]) == 2:
            workers()[0].kill()

    options = {"workers": 1 if asynchronous else 2, "asynchronous": asynchronous}
    with pytest.raises(rlkit.WorkerError, match=r"worker . died") as caught:
        train(10**4, a3c(), Scripted, out=tmp_path, callback=kill, **options)
    assert caught.value.state.updates == len(caught.value.run.history["step"]) >= 2
    assert_same(rlkit.load(tmp_path).state, caught.value.state)


def test_a_worker_takes_its_parents_settings_of_jax():
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("raise"):
        worker = Worker(0)
    try:
        names = "jax_default_matmul_precision", "jax_numpy_rank_promotion"
        seen = worker.run(lambda: [getattr(jax.config, name) for name in names])
        assert worker.result(seen) == ["highest", "raise"]
    finally:
        worker.kill()


def test_a_worker_uses_the_cpu_and_keeps_its_object_however_much_memory_it_takes():
    worker = Worker(0)
    try:
        worker.result(worker.hold(list))
        assert worker.result(worker.run(os.getenv, "JAX_PLATFORMS")) == "cpu"

        def grow():
            sys.ballast = np.ones(400_000_000, np.uint8)
            time.sleep(1.1)  # loky looks for leaks once a second

        worker.result(worker.run(grow))
        assert worker.result(worker.call("__len__")) == 0
    finally:
        worker.kill()


SCRIPT = """
import gymnasium, rlkit
from gymnasium.envs.classic_control import CartPoleEnv
from tests.training.miniature import train

class Mine(CartPoleEnv):
    pass

def announce(run):
    if len(run.history["step"]) == 2:
        print("training", flush=True)

print("top", flush=True)
gymnasium.register("Mine-v0", Mine, max_episode_steps=20)
train(1, env="Mine-v0")  # JAX has run before the workers start
print(train(10**6, env="Mine-v0", workers=2, out="run", callback=announce).stopped)
"""
ORPHAN = """
import os, time
from rlkit.runtime.workers import Worker

worker = Worker(0)
worker.result(worker.run(os.getpid))
worker.run(time.sleep, 1000)
print("busy", flush=True)
time.sleep(1000)
"""


@contextlib.contextmanager
def script(source, folder):
    (folder / "script.py").write_text(source)
    with subprocess.Popen(
        [sys.executable, "-W", "error", "script.py"],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_script_without_a_guard_trains_its_own_class_and_id_until_ctrl_c(tmp_path):
    with script(SCRIPT, tmp_path) as process:
        assert [process.stdout.readline() for _ in range(2)] == ["top\n", "training\n"]
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        # Every descendant holds these pipes, so they close only when all have ended.
        assert process.communicate(timeout=120) == ("interrupted\n", "")
    assert process.returncode == 0
    assert rlkit.load(tmp_path / "run").state.updates >= 2


SWEEP = """
from tests.training.miniature import sweep

def announce(run):
    if len(run.history["step"]) == 2:
        print("training", flush=True)

options = {"seeds": 3, "workers": 2, "out": "a", "callback": announce}
sweep({}, env="gymnasium:CartPole-v1", updates=10**6, **options)
"""


def test_sigterm_to_a_sweep_saves_the_runs_in_its_workers(tmp_path):
    with script(SWEEP, tmp_path) as process:
        assert process.stdout.readline() and process.stdout.readline()
        process.terminate()
        assert process.communicate(timeout=120)[1] == ""
    assert process.returncode == 143 and len(list(tmp_path.glob("a/members/*"))) == 2
    for seed in range(2):
        updates = int(rlkit.load(folder := tmp_path / f"a/members/0-{seed}").state.updates) + 1
        resumed = rlkit.resume(folder, steps=64 * updates, progress=False)
        assert updates > 2
        assert_same_run(resumed, train(updates, env="gymnasium:CartPole-v1", seed=seed))


def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path):
    with script(ORPHAN, tmp_path) as process:
        assert process.stdout.readline() == "busy\n"
        assert psutil.Process(process.pid).children()
        process.kill()
        process.communicate(timeout=120)  # raises while any descendant holds the pipes
