"""Sweeps on executors. The Dask cluster is a real one, on 127.0.0.1."""

import concurrent.futures
import multiprocessing
import os
import signal
import socket
import time
import warnings

import cloudpickle
import distributed
import gymnasium
import pytest

import rlkit
from rlkit.errors import InputError, WorkerError
from rlkit.runtime.relay import recording_warnings
from rlkit.training import run_files
from rlkit.training.sweeps import executors, segments
from tests.training.miniature import UPDATE, Scripted, assert_same_run, sweep, train
from tests.training.test_off_policy import case
from tests.training.test_tuning import result as local_search
from tests.training.test_tuning import tune

GRID = {"learning_rate": [0.01, 0.03], "gamma": [0.9, 0.99]}


class Flaky(concurrent.futures.ThreadPoolExecutor):
    """Loses the calls with the given numbers, and keeps the folders that its batches name."""

    def __init__(self, *lost):
        super().__init__(1)
        self.lost, self.sent = lost, []

    def submit(self, function, parcel, *rest):
        self.sent.append(cloudpickle.loads(parcel).files)
        if len(self.sent) in self.lost:
            return super().submit(lambda: 1 / 0)
        return super().submit(function, parcel, *rest)


def assert_same_sweep(got, expected):
    assert got.finished.all()
    for index in range(len(expected.configs)):
        assert_same_run(got.run(index, -1), expected.run(index, -1))


def test_files_travel_with_their_batch_and_a_lost_one_is_run_again(tmp_path):
    places = []
    sweep(GRID, updates=2, out=tmp_path, executor=Flaky(2, 5))
    executor, options = Flaky(), {"steps": 3 * UPDATE, "progress": False}
    longer = rlkit.resume(tmp_path, executor=executor, callback=places.append, **options)
    assert all("checkpoints/000000000002.npz" in files[0] for files in executor.sent)
    assert not places  # the callback ran as a copy, as it would elsewhere
    assert_same_sweep(longer, sweep(GRID))
    assert_same_sweep(rlkit.load_sweep(tmp_path), longer)
    assert longer.run(1).directory == tmp_path / "members" / "1-0"


def test_a_worker_never_opens_the_sweeps_folder(tmp_path):
    def check(run):
        assert not run.directory.is_relative_to(tmp_path)

    assert sweep({}, out=tmp_path, executor=Flaky(), callback=check).finished.all()


def test_a_batch_that_is_lost_three_times_fails_alone():
    with pytest.warns(UserWarning, match="the executor raised ZeroDivisionError"):
        result = sweep({"gamma": [0.9, 0.99]}, executor=Flaky(1, 3, 4))
    assert result.failed.tolist() == [[True], [False]]
    with pytest.raises(WorkerError, match="no such luck"):
        sweep({}, executor=Flaky(), callback=lambda run: {}["no such luck"])


@pytest.fixture
def short_segments(monkeypatch):
    """By the clock, each ends after its first updates."""
    monkeypatch.setattr(run_files, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(run_files, "SAVING_SHARE", float("inf"))
    monkeypatch.setattr(segments, "STARTING_SHARE", float("inf"))


def test_segments_need_no_folder_and_carry_the_buffer_and_the_callbacks_memory(short_segments):
    def count(run):
        seen.append(None)
        run.log(calls=len(seen))

    seen, executor = [], Flaky(2)
    run = sweep({}, **case(), save_buffer=False, executor=executor, callback=count).run(0)
    assert len(executor.sent) == 4 and run.history.pop("calls").tolist() == [1, 2, 3]
    assert_same_run(run, train(**case()))


class Clean(Scripted):
    def reset(self, **arguments):
        self.steps = 0
        return super().reset(**arguments)


class PaidByTheDay(Clean):
    day = 0

    def reset(self, **arguments):
        self.day += 1
        return super().reset(**arguments)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.day), *rest


def test_a_run_whose_state_outlives_its_episodes_is_never_paused(short_segments, monkeypatch):
    monkeypatch.setattr(segments, "INEXACT_SECONDS", 0)
    executor = Flaky()
    result = sweep({}, env=PaidByTheDay, executor=executor)
    assert len(executor.sent) == 1
    assert_same_run(result.run(0), train(env=PaidByTheDay))


def test_a_run_that_a_pause_would_change_is_not_paused_soon(short_segments):
    def vector():
        return gymnasium.vector.SyncVectorEnv([Scripted] * 4)

    for env, count in ((Clean, 3), (vector(), 1)):
        executor = Flaky()
        result = sweep({}, env=env, executor=executor)
        assert len(executor.sent) == count
        assert_same_run(result.run(0), train(env=env if env is Clean else vector()))


def test_a_segment_that_is_slow_to_start_lasts_longer(short_segments, monkeypatch):
    monkeypatch.setattr(segments, "STARTING_SHARE", 1e-9)
    executor = Flaky()
    assert sweep({}, executor=executor).finished.all() and len(executor.sent) == 1


def test_a_vmapped_batch_goes_on_in_segments_without_the_runs_that_have_ended(tmp_path):
    options = {"seeds": 4, "members_per_batch": 4}
    options["callback"] = lambda run: run.settings["training"]["seed"] == 0
    executor = Flaky()
    result = sweep({}, executor=executor, out=tmp_path, checkpoint_every=UPDATE, **options)
    assert [list(files) for files in executor.sent] == [[0, 1, 2, 3], [1, 2, 3], [1, 2, 3]]
    local = sweep({}, **options)
    for seed in range(4):
        assert_same_run(result.run(0, seed), local.run(0, seed))


def test_the_threads_of_a_worker_share_a_recording_that_loses_no_warning():
    class Foreign(RuntimeWarning):
        pass

    first, second = recording_warnings(), recording_warnings()
    with warnings.catch_warnings(action="always"):
        shown_before = warnings._showwarnmsg_impl
        early, late = first.__enter__(), second.__enter__()
        warnings.warn("one", Foreign, stacklevel=1)
        first.__exit__(None, None, None)  # out of order, as threads may end
        warnings.warn("two", stacklevel=1)
        second.__exit__(None, None, None)
        assert warnings._showwarnmsg_impl == shown_before
    assert (early, late) == ([("one", RuntimeWarning)], [("two", UserWarning)])


def test_ctrl_c_saves_the_run_on_a_thread_pool_and_frees_the_thread(tmp_path):
    def interrupt(run):
        if len(run.history["step"]) == 2:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)  # for the main thread to hear it

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        result = sweep({}, updates=1000, seeds=2, executor=pool, out=tmp_path, callback=interrupt)
    assert result.unfinished.all()
    assert_same_run(rlkit.load(tmp_path / "members/0-0"), train(2))


def test_a_pool_that_forks_is_refused(tmp_path):
    pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(InputError, match=r"forks its workers.*spawn"):
        sweep({}, executor=pool, out=tmp_path / "a")
    assert not list(tmp_path.iterdir())


def test_what_is_no_executor_is_refused():
    with pytest.raises(InputError, match="executor must be"):
        sweep({}, executor=2)


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "_CONNECTING_SECONDS", 0.5)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Dask scheduler answers at '{address}'"):
            sweep({}, executor=address, out=tmp_path / "a")
    assert not list(tmp_path.iterdir())


@pytest.fixture(scope="module")
def cluster():
    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)
        with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **local) as started:
            yield started


def on_dask(test):
    ignored = "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
    return pytest.mark.slow(pytest.mark.filterwarnings(*ignored)(test))


@on_dask
@pytest.mark.parametrize("victim", ["worker", "sweep"])
def test_a_killed_worker_or_ctrl_c_costs_a_dask_sweep_at_most_one_segment(
    victim, cluster, tmp_path
):
    log, mark, parent = tmp_path / "log", tmp_path / "struck", os.getpid()

    def strike_once(run):
        update = len(run.history["step"])
        if run.algo.learning_rate < 0.02:
            return
        with open(log, "a") as file:
            print(update, file=file)
        if update == 6 and not mark.exists():
            mark.touch()
            if victim == "worker":
                os.kill(os.getpid(), signal.SIGKILL)
            os.kill(parent, signal.SIGINT)
            time.sleep(2)  # so that this segment is the one under way

    grid = {"learning_rate": [0.01, 0.03]}
    options = {"updates": 10, "checkpoint_every": 2 * UPDATE, "callback": strike_once}
    options |= {"executor": cluster.scheduler_address, "out": tmp_path / "a"}
    result = sweep(grid, **options)
    if victim == "sweep":
        assert result.unfinished[1].all()
        result = sweep(grid, **options, resume=True)
    made = list(map(int, log.read_text().split()))
    assert made == [1, 2, 3, 4, 5, 6, 5, 6, 7, 8, 9, 10]
    assert_same_sweep(result, sweep(grid, updates=10))
    assert_same_sweep(rlkit.load_sweep(tmp_path / "a"), result)


@on_dask
def test_a_search_on_dask_equals_a_local_one(cluster):
    with distributed.Client(cluster) as client:
        search = tune(executor=client.get_executor())
    assert search.table().equals(local_search().table())


@on_dask
def test_a_dask_worker_starts_workers_of_its_own_and_passes_its_warnings_on(cluster):
    options = {"env": "gymnasium:CartPole-v1", "asynchronous": True, "updates": 1}
    options["callback"] = lambda run: warnings.warn("mind the gap", stacklevel=1)
    with pytest.warns(UserWarning, match="mind the gap"):
        result = sweep({}, executor=cluster.scheduler_address, **options)
    assert result.run(0).state.updates == 1
