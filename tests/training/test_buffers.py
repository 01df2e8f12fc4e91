"""Only resuming reads a replay buffer, and a failure costs no more than the buffer."""

import gc
import tracemalloc
import zipfile

import jax
import numpy as np
import psutil
import pytest

import rlkit
from rlkit import storage
from rlkit.storage import buffers, checkpoints
from tests.training.miniature import (
    ENV,
    UPDATE,
    Scripted,
    assert_same,
    assert_same_run,
    sweep,
    train,
)
from tests.training.test_off_policy import case


@pytest.fixture
def opened(monkeypatch):
    """The names of the buffers' arrays that are opened in any zip."""
    names, real = [], zipfile.ZipFile.open

    def spy(self, name, mode="r", *rest, **more):
        if mode == "r" and "buffer" in str(name):
            names.append(name)
        return real(self, name, mode, *rest, **more)

    monkeypatch.setattr(zipfile.ZipFile, "open", spy)
    return names


def test_looking_at_saved_work_reads_no_buffer(opened, tmp_path):
    first = sweep({}, **case(), out=tmp_path)
    folder = tmp_path / "members/0-0"
    loaded = rlkit.load(folder)
    for run in (loaded, first.run(0), rlkit.load_sweep(tmp_path).run(0)):
        assert "DQN" in repr(run) and run.policy()(np.zeros(4)) in (0, 1)
    rlkit.training.plot_saved([folder, tmp_path])
    rlkit.training.read_source(folder)
    rlkit.training.read_source(loaded)
    sweep({}, **case(), out=tmp_path, resume=True)
    assert not opened
    rlkit.resume(folder, steps=6 * UPDATE, checkpoint_every=UPDATE, progress=False)
    assert opened and not (folder / "checkpoints/000000000003.npz").exists()
    assert_same_run(loaded, train(**case()))  # its buffer comes from the file that is gone


@pytest.mark.parametrize("filled", [70_000, 100_000])
def test_a_large_buffer_reaches_the_device_without_a_copy_on_the_host(
    filled, tmp_path, monkeypatch
):
    monkeypatch.setattr(buffers, "_BLOCK_BYTES", 2**19)
    empty = rlkit.algorithms.ReplayBuffer.create(np.zeros(50, np.float32), 100_000)
    ring = empty.add(np.random.default_rng(0).random((filled, 50), np.float32))
    state = rlkit.algorithms.LearnerState(None, None, None, None, None, ring)
    arrays = storage.flatten(buffers.trimmed(state, keep=True), "state")
    storage.write_archive(tmp_path / "a.npz", arrays, {})
    tracemalloc.start()
    read = buffers.read_buffer(jax.eval_shape(lambda: ring), storage.Archive(tmp_path / "a.npz"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_same(read, ring)
    assert peak < ring.items.nbytes / 4


def test_many_loaded_runs_keep_few_files_open(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_MOST_OPEN", 0)
    whole = train(**case(), out=tmp_path)
    early, late = rlkit.load(tmp_path), rlkit.load(tmp_path)
    assert not any(str(tmp_path) in file.path for file in psutil.Process().open_files())
    assert_same_run(early, whole)
    rlkit.resume(tmp_path, steps=6 * UPDATE, checkpoint_every=UPDATE, progress=False)
    with pytest.raises(rlkit.CheckpointError, match="load it again"):
        _ = late.state


def test_damage_in_a_buffer_makes_resuming_take_the_checkpoint_before(tmp_path):
    train(2, **case(), out=tmp_path, checkpoint_every=UPDATE)
    path = storage.RunFolder(tmp_path).checkpoints()[-1]
    frames = storage.read_archive(path)[0]["state/buffer/items/frame"].tobytes()
    path.write_bytes(path.read_bytes().replace(frames, frames[:-1] + bytes([frames[-1] ^ 1])))
    with pytest.raises(rlkit.CheckpointError, match="cut or corrupt"):
        _ = rlkit.load(tmp_path).state
    with pytest.warns(rlkit.ResumeWarning, match=r"using 0+1\.npz"):
        assert_same_run(train(**case(), out=tmp_path, resume=True), train(**case()))


def fail_at(updates):
    if updates == 2:
        raise ZeroDivisionError("in the compiled step")


class Failing(rlkit.DQN):
    def update(self, state, trajectory, key):
        jax.experimental.io_callback(fail_at, None, state.updates)
        return super().update(state, trajectory, key)


@pytest.mark.slow
@pytest.mark.parametrize("env", [ENV, Scripted], ids=["compiled", "host"])
def test_an_error_inside_the_compiled_step_loses_no_weights(env, tmp_path):
    healthy = case()["algo"]
    algo = Failing(**rlkit.hyperparameters.settings_of(healthy))
    before = train(2, algo=healthy, env=env).state
    for name, every in (("a", None), ("b", UPDATE)):
        options = {"out": tmp_path / name, "checkpoint_every": every, "callback": lambda run: None}
        with pytest.raises(Exception, match="in the compiled step"):
            train(algo=algo, env=env, **options)
        saved = rlkit.load(tmp_path / name, algo)
        assert_same(saved.state.params, before.params)
        assert "in the compiled step" in saved.failure
    assert_same(saved.state.buffer, before.buffer)  # a checkpoint of that update had it


def test_a_save_that_fails_after_an_error_is_reported_with_it(tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage.RunFolder, "save", full)
    with pytest.raises(ZeroDivisionError, match=r"could not be saved either.*No space"):
        train(out=tmp_path, callback=lambda run: 1 / 0)


@pytest.mark.parametrize("size", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_failed_runs_of_a_sweep_keep_no_buffer(size, tmp_path):
    def buffers_alive():
        gc.collect()
        return sum(case()["algo"].capacity in x.shape for x in jax.live_arrays())

    def fragile(run):
        return run.settings["training"]["seed"] and run.state and 1 / 0

    def count(message, *_, **__):  # the sweep warns while it still holds its errors
        assert "3 of the sweep's 4 runs failed" in str(message)
        counts.append(buffers_alive())

    counts = [buffers_alive()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", count)
        sweep({}, **case(), seeds=4, members_per_batch=size, out=tmp_path, callback=fragile)
    assert counts[1:] == counts[:1]
