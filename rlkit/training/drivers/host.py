"""Training on environments that run on the host: in this process, or in workers."""

import concurrent.futures
import contextlib
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs.boundary import empty_observations
from rlkit.errors import WorkerError
from rlkit.runtime.devices import Placement, constrain
from rlkit.runtime.interrupts import interruptible
from rlkit.runtime.workers import Worker, results
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.acting import without_unread
from rlkit.training.drivers.base import Saved, Task, is_donated, with_empty_buffer
from rlkit.training.drivers.host_rollout import Collector, Delivery, Order, start_runner
from rlkit.training.drivers.rollout import stack
from rlkit.training.episodes import Totals
from rlkit.training.keys import host_seed, seed_key, start_keys, update_keys
from rlkit.training.metrics import Rows, history_row, round_info
from rlkit.training.options import Plan, check_signals
from rlkit.trajectory import Trajectory

_CLOSING_SECONDS = 2
_SIGNAL_STEPS = 10_000  # after which a signal must have been reported, even if no episode has ended
# A trajectory's fields that have no time axis.
_PER_ENVIRONMENT = ("carry", "running_return", "ended", "elapsed")


@outer_jit
def _init(algo: Algorithm, key: Array) -> LearnerState:
    return algo.init(start_keys(key)[0])


@functools.partial(jax.jit, static_argnames="workers")
def _rollout_keys(key: Array, index: Any, workers: int) -> Array:
    return jax.random.key_data(update_keys(key, index, workers)[1])


@functools.partial(outer_jit, donate_argnames="buffer")
def _update(
    algo: Algorithm,
    key: Array,
    index: Any,
    state: LearnerState,
    buffer: Any,
    trajectory: Trajectory,
    totals: Totals,
) -> tuple[LearnerState, dict[str, Array]]:
    rate, key = algo.learning_rate_at(state.updates), update_keys(key, index, 1)[0]
    state, info = algo.update(state.replace(buffer=buffer), trajectory, key)
    return constrain((state, history_row(algo, totals, info, rate)), split=False)


@jax.jit
def _round_row(algo: Algorithm, updates: Array, totals: Totals, infos: Any) -> dict[str, Array]:
    return history_row(algo, totals, round_info(infos, totals), algo.learning_rate_at(updates))


class HostDriver:
    """One run, which collects whole rollouts from each worker in step and updates on them all."""

    _state: LearnerState

    def __init__(self, tasks: Sequence[Task], plan: Plan, place: Placement) -> None:
        (self._task,), self._plan, self._place = tasks, plan, place
        self._key = seed_key(self._task.seed)
        self._workers: list[Worker] = []
        self._collector: Collector | None = None
        # On several machines each has its own workers, and they are numbered across all.
        self._all_workers = plan.workers * place.processes
        ours = slice(plan.workers * place.process, plan.workers * (place.process + 1))
        self._ours, self._shares = (
            ours,
            np.array_split(np.arange(plan.num_envs), self._all_workers)[ours],
        )
        self._in_step = True  # the environments are where the last update left them
        self._unchecked, self._unseeded = plan.signals, False
        self.has_lost_buffers = False
        self._reported: set[str] = set()

    def start(self, saved: Sequence[Saved | None]) -> list[bool]:
        (one,) = saved
        if one and self._is_time_to_check(len(one.history["step"]), one.history.get("episodes", 0)):
            self._unchecked = ()
        with interruptible():
            opening = self._open(len(one.history["step"]) if one else 0)
            # This compiles while the workers start.
            self.replace(0, self._task, one.state if one else _init(self._task.algo, self._key))
            results(opening)
            parts = [one and self._part(one, number) for number in range(self._plan.workers)]
            return [all(self._each("start", parts)) or one is None]

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Rows]:
        place, self._in_step = self._place, False
        with interruptible():
            ours = self._each("collect", self._orders(updates[0]))
        self._inspect(ours, updates[0])
        parts = [x for theirs in place.from_all_processes([x[:2] for x in ours]) for x in theirs]
        trajectory = self._joined([trajectory for trajectory, _ in parts])
        totals, index = place.replicate((stack([x for _, x in parts]), np.uint32(updates[0])))
        state, buffer = self._state.replace(buffer=None), self._state.buffer
        try:
            with place.context():
                state, row = _update(*self._fixed, index, state, buffer, trajectory, totals)
            row = jax.device_get(place.local(row))  # only now does an error in the update show
        except BaseException:
            if is_donated(buffer):
                self._state = with_empty_buffer(self._state)
                self.has_lost_buffers = True
            raise
        self._state = state
        self._in_step = True
        return {0: {name: x[None] for name, x in row.items()}}

    def state(self, slot: int, buffer: bool = True) -> LearnerState:
        return self._place.local(self._state)

    def replace(self, slot: int, task: Task, state: LearnerState | None) -> None:
        self._task = task
        self._fixed = self._place.replicate(jax.device_put((task.algo, self._key)))
        if state is not None:
            self._state = self._place.replicate(state)

    def snapshot(self, slot: int) -> Any:
        with contextlib.suppress(WorkerError):
            if self._in_step and self._place.processes == 1:
                return self._each("snapshot")
        return None

    def outlives_episodes(self) -> bool:
        with contextlib.suppress(WorkerError):
            return any(self._each("outlives_episodes"))
        return False

    @contextlib.contextmanager
    def suspended(self, update: int) -> Iterator[None]:
        snapshots = self._each("snapshot")
        was_in_step, self._in_step = self._in_step, False
        self._each("close")
        yield
        self._each("open", self._seeds(update))
        self._each("start", [x and (x["pool"], x["runner"]) for x in snapshots])
        self._in_step = was_in_step

    def close(self) -> None:
        with contextlib.ExitStack() as killing:
            closing = []
            for worker in self._workers:
                killing.callback(worker.kill)
                with contextlib.suppress(WorkerError):  # it is dead already
                    closing.append(worker.call("close"))
            concurrent.futures.wait(closing, timeout=_CLOSING_SECONDS)
        if self._collector:
            with contextlib.suppress(KeyboardInterrupt), interruptible():
                self._collector.close()

    def _seeds(self, index: int) -> list[int]:
        """Of each worker's first instance, for environments that are opened at update `index`."""
        return [host_seed(0, self._task.seed, index) + int(share[0]) for share in self._shares]

    def _open(self, index: int) -> list[tuple[Worker, concurrent.futures.Future]]:
        algo, env, plan = self._task.algo, self._task.env, self._plan
        shares = zip(self._shares, self._seeds(index), strict=True)
        arguments = [(algo, env, share, plan, seed) for share, seed in shares]
        if plan.workers == 1 and not plan.asynchronous:
            self._collector = Collector(*arguments[0])
            return []
        self._workers = [Worker(number) for number in range(plan.workers)]
        return [(w, w.hold(Collector, *a)) for w, a in zip(self._workers, arguments, strict=True)]

    def _part(self, saved: Saved, number: int) -> Any:
        """One worker's part of a snapshot, if it has one."""
        if not (pool := saved.snapshot(f"{number}/pool")):
            return None
        algo, env = self._task.algo, self._task.env
        observation = empty_observations(env.observation_space, len(self._shares[number]))
        template = start_runner(algo, observation, self._plan, self._shares[number])
        return pool, saved.fill(template, f"{number}/runner")

    def _each(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Call every collector, each with its own entry of the arguments."""
        if self._collector:
            return [getattr(self._collector, method)(*(x[0] for x in arguments))]
        return results(
            (w, w.call(method, *(x[w.number] for x in arguments))) for w in self._workers
        )

    def _orders(self, index: int, state: LearnerState | None = None) -> list[Order]:
        """For each of this process's workers, its rollout number `index`."""
        weights = (state or self.state(0)).for_acting()
        if self._workers and not self._plan.asynchronous:  # which compute no gradient
            weights = without_unread(self._task.algo, weights)
        if self._workers:
            weights = jax.device_get(weights)
        keys = np.asarray(_rollout_keys(self._key, np.uint32(index), self._all_workers))
        return [Order(jax.tree.leaves(self._task.algo), weights, key) for key in keys[self._ours]]

    def _inspect(self, deliveries: Sequence[Delivery], index: int) -> None:
        """Check what the environments did in the rollout for update `index`."""
        if not self._unseeded and any(delivery.unseeded for delivery in deliveries):
            self._unseeded = True
            warnings.warn(
                "the environment draws from the global np.random or random, so a seed does not "
                "repeat the run: draw from self.np_random",
                stacklevel=2,
            )
        self._reported.update(*(delivery.reported for delivery in deliveries))
        episodes = [delivery.totals.episodes for delivery in deliveries]
        if self._unchecked and self._is_time_to_check(index + 1, episodes):
            check_signals(self._unchecked, self._reported)
            self._unchecked = ()

    def _is_time_to_check(self, updates: int, episodes: Any) -> bool:
        """Whether every signal should have been seen: some appear only at an episode's end."""
        patience = -(-_SIGNAL_STEPS // self._plan.rollout_length)
        return bool(np.any(episodes)) or updates >= min(patience, self._task.updates)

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

    _pending: dict[concurrent.futures.Future, Worker]

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Rows]:
        """Apply the next `workers` gradients, whoever sends them."""
        algo: Any = self._task.algo
        state, deliveries, infos = self._state, [], []
        if self._in_step:  # from now on the workers are always in mid-rollout
            self._in_step, self._pending, self._rollouts = (
                False,
                {},
                [updates[0]] * len(self._workers),
            )
            for worker in self._workers:
                self._send(worker, state)
        for _ in self._workers:
            with interruptible():
                done = concurrent.futures.wait(self._pending, return_when="FIRST_COMPLETED").done
            future = next(future for future in self._pending if future in done)  # the oldest
            worker = self._pending.pop(future)
            deliveries.append(worker.result(future))
            state, info = algo.apply(state, deliveries[-1].content)
            self._send(worker, state)
            infos.append(info)
        self._inspect(deliveries, updates[0])
        totals = stack([delivery.totals for delivery in deliveries])
        self._state, row = state, _round_row(algo, self._state.updates, totals, stack(infos))
        return {0: stack([row])}

    def _send(self, worker: Worker, state: LearnerState) -> None:
        order = self._orders(self._rollouts[worker.number], state)[worker.number]
        self._rollouts[worker.number] += 1
        self._pending[worker.call("gradient", order)] = worker
