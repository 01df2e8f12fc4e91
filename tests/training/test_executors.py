"""Sweeps on executors. The Dask cluster is a real one, on 127.0.0.1."""

import concurrent.futures
import os
import signal
import socket

import cloudpickle
import distributed
import pytest

import rlkit
from rlkit.errors import InputError, WorkerError
from tests.training.miniature import UPDATE, assert_same_run, sweep
from tests.training.test_tuning import result as local_search
from tests.training.test_tuning import tune

GRID = {"learning_rate": [0.01, 0.03], "gamma": [0.9, 0.99]}


class Flaky(concurrent.futures.ThreadPoolExecutor):
    """Loses the calls with the given numbers, and keeps the folders that its batches name."""

    def __init__(self, *lost):
        super().__init__(1)
        self.lost, self.sent = lost, []

    def submit(self, function, parcel, *rest):
        self.sent.append(cloudpickle.loads(parcel)[1])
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


def test_what_is_no_executor_is_refused():
    with pytest.raises(InputError, match="executor must be"):
        sweep({}, executor=2)


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_a_scheduler_that_does_not_answer_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match=f"no Dask scheduler answers at '{address}'"):
            sweep({}, executor=address, out=tmp_path / "a")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_two_dask_workers_equal_a_local_sweep_though_one_is_killed(tmp_path):
    mark = tmp_path / "killed"

    def kill_once(run):
        is_half_way = run.algo.learning_rate > 0.02 and len(run.history["step"]) == 2
        if is_half_way and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    local = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
    }
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        address = cluster.scheduler_address
        result = sweep(GRID, seeds=2, executor=address, out=tmp_path / "a", callback=kill_once)
        with distributed.Client(cluster) as client:
            search = tune(executor=client.get_executor())
    assert mark.exists()
    assert_same_sweep(result, sweep(GRID, seeds=2))
    assert_same_sweep(rlkit.load_sweep(tmp_path / "a"), result)
    assert search.table().equals(local_search().table())
