"""Worker processes that each hold one object, and that never outlive their parent.

loky starts them without a fork and without running `__main__` again, and sends what a notebook
defined by cloudpickle.
"""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any

import jax

from rlkit.errors import WorkerError
from rlkit.runtime.interrupts import StopRequest, leave_signals_to_parent, relay
from rlkit.runtime.settings import current_settings, in_process

POLL_SECONDS = 0.2  # between two looks at a request to stop, while a call is under way
_SAVING_SECONDS = 30  # for a worker to save its run, once that request is urgent

# A worker must not spin threads on its siblings' cores, nor take RAM on a GPU before it needs it.
_ENVIRONMENT = {
    "JAX_NUM_CPU_DEVICES": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_held: Any = None


def _begin(lifeline: Any, settings: dict[str, Any], device_index: int) -> None:
    import loky.process_executor

    leave_signals_to_parent()
    in_process(settings)
    if device_index:
        jax.config.update("jax_default_device", jax.local_devices()[device_index])
    # loky would replace a process that has grown by 300 MB, and the held object would be lost.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize  # noqa: SLF001 (it has no setting)
    threading.Thread(target=_follow_parent, args=(lifeline,), daemon=True).start()


def _follow_parent(lifeline: Any) -> None:
    with contextlib.suppress(EOFError, OSError):
        while True:  # until the parent's end closes
            relay(lifeline.recv())
    os._exit(1)


def usable_cores() -> int:
    """How many cores this process may use, within any limit of its container or its job."""
    import loky

    return loky.cpu_count()


def as_worker_error(error: BaseException, who: str) -> WorkerError:
    """An error as text with its traceback, since the parent may fail to unpickle it."""
    details = "".join(traceback.format_exception(error))
    return WorkerError(f"{who} raised {type(error).__name__}: {error}\n{details}".rstrip())


def _reporting(number: int, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except BaseException as error:  # noqa: BLE001 (the parent raises it)
        raise as_worker_error(error, f"worker {number}") from None


def _hold(build: Callable[..., Any], *arguments: Any) -> None:
    global _held
    _held = build(*arguments)


def _call(method: str, *arguments: Any) -> Any:
    return getattr(_held, method)(*arguments)


class Worker:
    """One process. Its calls run in order, and each returns a future at once.

    Args:
        number: For its messages.
        device: The one that it computes on; by default a CPU.
    """

    def __init__(self, number: int, device: Any = None) -> None:
        import loky

        # Python lets no daemon, such as a Dask worker, start a process, lest that be orphaned.
        # These end with their parent.
        multiprocessing.current_process().daemon = False
        on_cpu = device is None or device.platform == "cpu"
        index = 0 if on_cpu else jax.local_devices().index(device)
        self.number = number
        self._lifeline = multiprocessing.Pipe(duplex=False)
        self._executor = loky.ProcessPoolExecutor(
            1,
            initializer=_begin,
            initargs=(self._lifeline[0], current_settings(), index),
            env=_ENVIRONMENT | ({"JAX_PLATFORMS": "cpu"} if on_cpu else {}),
        )

    def run(self, function: Callable[..., Any], *arguments: Any) -> Future:
        """Call a function in the process."""
        try:
            return self._executor.submit(_reporting, self.number, function, *arguments)
        except concurrent.futures.BrokenExecutor as error:
            raise self._died(error) from error

    def hold(self, build: Callable[..., Any], *arguments: Any) -> Future:
        """Build the object that `call` speaks to."""
        return self.run(_hold, build, *arguments)

    def call(self, method: str, *arguments: Any) -> Future:
        """Call a method of the held object."""
        return self.run(_call, method, *arguments)

    def run_until(self, stop: StopRequest, function: Callable[..., Any], *arguments: Any) -> Any:
        """The result of a function that trains a run, to which a request to stop is passed on."""
        future = self.run(function, *arguments)
        for is_asked in (lambda: stop, lambda: stop.urgent):
            while not (future.done() or is_asked()):
                concurrent.futures.wait([future], POLL_SECONDS)
            if not future.done():
                self._lifeline[1].send(stop.signal or signal.SIGINT)
        return self.result(future, _SAVING_SECONDS)

    def result(self, future: Future, timeout: float | None = None) -> Any:
        """The result of a call, or a `WorkerError` with the worker's message and traceback."""
        try:
            return future.result(timeout)
        except concurrent.futures.BrokenExecutor as error:
            raise self._died(error) from error
        except WorkerError as error:
            raise error from None  # its cause is the same traceback again
        except Exception as error:
            summary = f"the call to worker {self.number} failed: {type(error).__name__}: {error}"
            raise WorkerError(f"{summary}\n{error.__cause__ or ''}".rstrip()) from error

    def kill(self) -> None:
        """End the process, whatever it is doing."""
        self._executor.shutdown(wait=True, kill_workers=True)
        for end in self._lifeline:
            end.close()

    def _died(self, error: BaseException) -> WorkerError:
        return WorkerError(f"worker {self.number} died: {error}\n{error.__cause__ or ''}".rstrip())


def results(calls: Iterable[tuple[Worker, Future]]) -> list[Any]:
    """Every call's result, in order. A failure is raised without waiting for the others."""
    workers = {future: worker for worker, future in calls}
    for future in concurrent.futures.as_completed(workers):
        workers[future].result(future)
    return [future.result() for future in workers]
