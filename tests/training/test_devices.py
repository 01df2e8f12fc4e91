"""The device count is fixed when JAX starts, so these checks run in processes of their own."""

import contextlib
import functools
import math
import re
import socket
import warnings

import jax
import loky
import numpy as np
import pytest

import rlkit
from rlkit.runtime.devices import Placement, resolve_devices
from rlkit.training.drivers.compiled import MAX_CHUNK
from tests.training.miniature import (
    Scripted,
    algorithm,
    assert_close,
    assert_close_run,
    sweep,
    tally,
    train,
)
from tests.training.test_constraints import case as constrained
from tests.training.test_off_policy import case

GYMNASIUM = "gymnasium:CartPole-v1"
PATIENCE = 600  # seconds, so that a deadlock fails


def prepare_process():
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", rlkit.LimitWarning)  # as most short runs give
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = 2**60  # compiled programs are no leak


@contextlib.contextmanager
def process(devices):
    variables = {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    executor = loky.ProcessPoolExecutor(1, env=variables, initializer=prepare_process)
    try:
        yield executor
    finally:
        executor.shutdown(kill_workers=True)


@pytest.fixture(scope="module")
def with_four_devices():
    with process(4) as executor:
        yield lambda check, *arguments: executor.submit(check, *arguments).result(PATIENCE)


def loops():
    """The text of each training loop that is compiled by now, as one device runs it."""
    modules = (x.hlo_modules()[0] for x in jax.devices()[0].client.live_executables())
    return {module.to_string() for module in modules if f"f32[{MAX_CHUNK}]" in module.to_string()}


def layer_sizes(program):
    """How many numbers each activation of the networks takes."""
    shapes = re.findall(r"= f32\[([\d,]+)\]\S* tanh\(", program)
    return {math.prod(map(int, shape.split(","))) for shape in shapes}


def four_share_the_work(name, network):
    algo, before = algorithm(name, network), loops()
    options = {"num_envs": 8, "rollout_length": 8}  # a minibatch has four sequences
    with jax.transfer_guard("disallow"):
        four = train(2, algo=algo, devices=4, **options)
    assert_close_run(four, train(2, algo=algo, **options))
    assert four.state.updates == 2
    assert np.all(four.history.get("step_size", 1) > 0)
    trained = (program for program in loops() - before if layer_sizes(program))
    alone, shared = sorted(trained, key=lambda program: "all-reduce" in program)
    assert {4 * size for size in layer_sizes(shared)} >= layer_sizes(alone)
    assert 4 * max(layer_sizes(shared)) <= 1.1 * max(layer_sizes(alone))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "network"), [("TRPO", "mlp"), ("PPO", "gru")])
def test_four_devices_share_the_work_and_equal_one(with_four_devices, name, network):
    with_four_devices(four_share_the_work, name, network)


# Other tests train each of these on one device, so only the program for four is new.
OTHER_RUNS = {
    "asynchronous": lambda: {"workers": 4, "asynchronous": True},
    "host": lambda: {"env": GYMNASIUM},
    "ReplayA3C": lambda: {"algo": algorithm("ReplayA3C")},
    "DQN": case,
    "LagrangianPPO": constrained,
}


def train_on_four(kind):
    with jax.transfer_guard("allow" if kind == "host" else "disallow"):
        run = train(**OTHER_RUNS[kind](), devices=4)
    return jax.device_get((run.state, run.history))


@pytest.mark.slow
@pytest.mark.parametrize("kind", OTHER_RUNS)
def test_every_other_kind_of_run_on_four_devices_equals_one(with_four_devices, kind):
    state, history = with_four_devices(train_on_four, kind)
    alone = train(**OTHER_RUNS[kind]())
    assert_close((state, history), (alone.state, alone.history), 2e-3 if "PPO" in kind else 1e-4)
    assert history["value_loss"][-1] > 0 and history["episodes"].sum() > 0


def resume_elsewhere(folder):
    whole = train(algo=tally())
    for before, after in ((4, None), (None, 4)):
        out = folder / str(before)
        train(1, tally(), devices=before, out=out)
        resumed = train(algo=tally(), devices=after, out=out, resume=True)
        assert_close_run(resumed, whole)
    assert_close(rlkit.load(out, tally()).state, resumed.state, 0)


@pytest.mark.slow
def test_a_checkpoint_resumes_on_another_number_of_devices(with_four_devices, tmp_path):
    with_four_devices(resume_elsewhere, tmp_path)


def sweep_over_devices():
    used, options = set(), {"algo": tally(), "seeds": 4, "devices": jax.devices()[2:]}
    result = sweep({}, callback=lambda run: used.update(run.state.updates.devices()), **options)
    assert used == set(jax.devices()[2:])
    for seed in range(4):
        assert_close_run(result.run(0, seed), train(algo=tally(), seed=seed))


@pytest.mark.slow
def test_a_sweep_spreads_its_runs_over_the_devices(with_four_devices):
    with_four_devices(sweep_over_devices)


def host_run_on_the_last_device():
    last = jax.devices()[-1]

    def where(step):
        used.update(jax.numpy.zeros(1).devices())

    used, env = set(), rlkit.envs.make(lambda: Scripted(where))
    used.clear()
    run = train(algo=tally(), env=env, devices=[last], evaluate_every=64)
    assert used == run.state.updates.devices() == {last}


@pytest.mark.slow
def test_a_host_run_acts_and_evaluates_with_its_own_device_as_the_default(with_four_devices):
    with_four_devices(host_run_on_the_last_device)


def refusals():
    with pytest.raises(ValueError, match=r"4 devices do not divide.* 8 or 12"):
        train(num_envs=10, devices="all")
    with pytest.raises(ValueError, match="leave devices out"):
        train(env=GYMNASIUM, devices=4, workers=2, asynchronous=True)


@pytest.mark.slow
def test_what_devices_cannot_share_is_refused(with_four_devices):
    with_four_devices(refusals)


def machine(number, port, folder):
    """One of two processes. Returns its runs, and the checkpoints that it wrote."""
    # Gloo would listen on the address of this host's name, and JAX has no setting for that.
    from jaxlib import _jax

    collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    _jax.make_gloo_tcp_collectives = collectives
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, number, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    with pytest.raises(ValueError, match="JAX_ENABLE_COMPILATION_CACHE=0"):
        Placement(jax.devices())
    jax.config.update("jax_enable_compilation_cache", False)
    save, written = rlkit.storage.RunFolder.save, []

    def spy(self, update, *arguments):
        written.append(update)
        save(self, update, *arguments)

    rlkit.storage.RunFolder.save = spy
    theirs = [device for device in jax.devices() if device.process_index != number]
    with pytest.raises(ValueError, match="a device of every process"):
        train(devices=theirs)
    with pytest.raises(ValueError, match="one machine's devices"):
        sweep({}, devices="all")
    # One process asks to stop, and both must.
    options = {"algo": tally(), "devices": "all", "out": folder}
    assert train(**options, callback=lambda run: number == 1).stopped == "callback"
    runs = train(**options, resume=True), train(3, tally(), GYMNASIUM, devices="all")
    results = jax.device_get([(run.state, run.history) for run in runs])
    jax.distributed.shutdown()
    return results, written


@pytest.mark.slow
def test_two_processes_equal_one_and_the_first_writes_the_files(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with process(2) as first, process(2) as second:
        futures = [x.submit(machine, i, port, tmp_path) for i, x in enumerate((first, second))]
        alone = train(3, tally()), train(3, tally(), GYMNASIUM, workers=2)
        for future in loky.as_completed(futures, PATIENCE):
            future.result()
    (ours, written), (theirs, not_written) = (future.result() for future in futures)
    assert (written, not_written) == ([1, 3], [])
    assert_close(ours, theirs, 0)
    assert_close(ours, [(run.state, run.history) for run in alone])
    assert_close_run(rlkit.load(tmp_path, tally()), alone[0])


def test_devices_may_be_given_in_any_usual_form():
    first = jax.devices()[0]
    forms = [1, 1.0, np.int64(1), first, [first], np.array([[first]])]
    for form in [*forms, jax.sharding.Mesh([first], "any")]:
        assert resolve_devices(form) == [first]
    assert resolve_devices("all") == jax.devices()


@pytest.mark.parametrize(
    ("devices", "error", "message"),
    [
        (0, ValueError, "at least 1"),
        (10_000, ValueError, "JAX_NUM_CPU_DEVICES"),
        ("every", TypeError, 'a count, "all" or JAX devices'),
        ([], TypeError, 'a count, "all" or JAX devices'),
        ([0, 1], TypeError, 'a count, "all" or JAX devices'),
        (True, TypeError, "whole number"),
    ],
)
def test_bad_devices_are_refused(devices, error, message):
    with pytest.raises(error, match=message):
        train(devices=devices)


def test_a_device_named_twice_is_refused():
    with pytest.raises(ValueError, match="twice"):
        train(devices=jax.devices()[:1] * 2)
