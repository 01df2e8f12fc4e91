"""Training on environments that run on the host: in this process, or in workers."""

import concurrent.futures
import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from rlkit import storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs import HostEnv
from rlkit.errors import WorkerError
from rlkit.training.collector import Collector, stack
from rlkit.training.compiler import outer_jit
from rlkit.training.devices import Placement, constrain
from rlkit.training.ledger import Totals, history_row, round_info
from rlkit.training.plan import Plan, host_seed, seed_key, start_keys, update_keys
from rlkit.training.workers import Worker, results
from rlkit.trajectory import Trajectory

_CLOSING_SECONDS = 2
_PER_ENVIRONMENT = ("carry", "running_return")  # the fields of a trajectory with no time axis


@outer_jit
def _init(algo: Algorithm, key: Array) -> LearnerState:
    return algo.init(start_keys(key)[0])


@functools.partial(jax.jit, static_argnames="workers")
def _rollout_keys(key: Array, index: Any, workers: int) -> Array:
    return jax.random.key_data(update_keys(key, index, workers)[1])


@outer_jit
def _update(
    algo: Algorithm,
    key: Array,
    index: Any,
    state: LearnerState,
    trajectory: Trajectory,
    totals: Totals,
) -> tuple[LearnerState, dict[str, Array]]:
    state, info = algo.update(state, trajectory, update_keys(key, index, 1)[0])
    return constrain((state, history_row(totals, info, {})), split=False)


_round_row = jax.jit(lambda totals, infos: history_row(totals, round_info(infos), {}))


class HostDriver:
    """Collects whole rollouts from each worker in step, and updates on all of them."""

    def __init__(
        self, algo: Algorithm, env: HostEnv, seed: int, plan: Plan, place: Placement
    ) -> None:
        self._algo, self._env, self._seed, self._plan, self._place = algo, env, seed, plan, place
        self._key = seed_key(seed)
        self._fixed = place.replicate(jax.device_put((algo, self._key)))
        self._workers: list[Worker] = []
        self._collector: Collector | None = None
        # On several machines each has its own workers, and they are numbered across all.
        self._all_workers = plan.workers * place.processes
        self._ours = slice(plan.workers * place.process, plan.workers * (place.process + 1))

    def start(self) -> LearnerState:
        """Begin the run, and return its first state."""
        opening = self._open(0)
        state = _init(self._algo, self._key)  # compiles while the workers start
        results(opening)
        self._each("reset")
        return state

    def restore(self, state: LearnerState, arrays: Mapping[str, np.ndarray], index: int) -> bool:
        """Go on at update `index`. False if that has to be from fresh episodes."""
        results(self._open(index))
        parts = [storage.subtree(arrays, f"driver/{i}") for i in range(self._plan.workers)]
        return all(self._each("restore", parts))

    def advance(self, state: LearnerState, index: int, count: int) -> tuple[LearnerState, Any]:
        """Make update `index`; return the state and its row."""
        weights = jax.device_get(state.for_acting()) if self._workers else state
        parts = self._each("collect", [weights] * self._plan.workers, self._keys(index))
        parts = [part for theirs in self._place.from_all_processes(parts) for part in theirs]
        trajectory = self._joined([trajectory for trajectory, _ in parts])
        state, totals, number = self._place.replicate(
            (state, stack([totals for _, totals in parts]), np.uint32(index))
        )
        with self._place.context():
            state, row = _update(*self._fixed, number, state, trajectory, totals)
        state, row = self._place.local((state, row))
        return state, {name: x[None] for name, x in jax.device_get(row).items()}

    def snapshot(self) -> dict[str, np.ndarray]:
        """What `restore` needs."""
        if self._place.processes > 1:
            return {}
        return storage.flatten(self._each("snapshot"), "driver")

    def close(self) -> None:
        """Close the environments and end the workers."""
        if self._collector:
            self._collector.close()
        with contextlib.ExitStack() as killing:
            closing = []
            for worker in self._workers:
                killing.callback(worker.kill)
                with contextlib.suppress(WorkerError):  # it is dead already
                    closing.append(worker.call("close"))
            concurrent.futures.wait(closing, timeout=_CLOSING_SECONDS)

    def _open(self, index: int) -> list[tuple[Worker, concurrent.futures.Future]]:
        plan, seed = self._plan, host_seed(0, self._seed, index)
        shares = np.array_split(np.arange(plan.num_envs), self._all_workers)[self._ours]
        arguments = [
            (self._algo, self._env, len(share), plan.rollout_length, seed + int(share[0]))
            for share in shares
        ]
        if plan.workers == 1 and not plan.asynchronous:
            self._collector = Collector(*arguments[0])
            return []
        self._workers = [Worker(number) for number in range(plan.workers)]
        return [(w, w.hold(Collector, *a)) for w, a in zip(self._workers, arguments, strict=True)]

    def _each(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Call every collector, each with its own entry of the arguments."""
        if self._collector:
            return [getattr(self._collector, method)(*(x[0] for x in arguments))]
        return results(
            (w, w.call(method, *(x[w.number] for x in arguments))) for w in self._workers
        )

    def _keys(self, index: int) -> Any:
        return np.asarray(_rollout_keys(self._key, np.uint32(index), self._all_workers))[self._ours]

    def _joined(self, parts: list[Trajectory]) -> Trajectory:
        """The workers' trajectories side by side, on the devices."""
        fields = {}
        for name in vars(parts[0]):
            axis = 0 if name in _PER_ENVIRONMENT else 1
            whole = jax.tree.map(
                lambda *x, axis=axis: np.concatenate(x, axis) if x[1:] else x[0],
                *(getattr(part, name) for part in parts),
            )
            fields[name] = self._place.split(whole, axis) if self._place.mesh else whole
        return Trajectory(**fields)


class AsynchronousDriver(HostDriver):
    """Applies each worker's gradient as it arrives, and sends that worker the new weights."""

    _pending: dict[concurrent.futures.Future, Worker] | None = None

    def advance(self, state: LearnerState, index: int, count: int) -> tuple[LearnerState, Any]:
        """Apply the next `workers` gradients, whoever sends them."""
        if self._pending is None:
            self._pending, self._rollouts = {}, [index] * len(self._workers)
            for worker in self._workers:
                self._send(worker, state)
        arrivals = []
        for _ in self._workers:
            done = concurrent.futures.wait(self._pending, return_when="FIRST_COMPLETED").done
            future = next(future for future in self._pending if future in done)  # the oldest
            worker = self._pending.pop(future)
            gradient, totals = worker.result(future)
            state, info = self._algo.apply(state, gradient)  # type: ignore[attr-defined]
            self._send(worker, state)
            arrivals.append((totals, info))
        return state, stack([_round_row(*stack(arrivals))])

    def snapshot(self) -> dict[str, np.ndarray]:
        """Nothing: the workers are in mid-rollout, and their order would not repeat anyway."""
        return {}

    def _send(self, worker: Worker, state: LearnerState) -> None:
        assert self._pending is not None
        key = self._keys(self._rollouts[worker.number])[worker.number]
        self._rollouts[worker.number] += 1
        self._pending[worker.call("gradient", jax.device_get(state.for_acting()), key)] = worker
