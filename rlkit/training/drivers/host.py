"""Training on environments that run on the host: in this process, or in workers."""

import concurrent.futures
import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs.boundary import empty_observations
from rlkit.errors import WorkerError
from rlkit.pytrees import take
from rlkit.runtime.devices import WHOLE, Placement, constrain
from rlkit.runtime.interrupts import interruptible
from rlkit.runtime.workers import Worker, results
from rlkit.training.drivers.acting import without_unread
from rlkit.training.drivers.base import Driver, Saved
from rlkit.training.drivers.donation import in_place
from rlkit.training.drivers.host_rollout import Collected, Collector, RolloutInputs, start_runner
from rlkit.training.drivers.rollout import stack
from rlkit.training.episodes import Totals
from rlkit.training.fit import check_signals
from rlkit.training.keys import host_seed, update_keys
from rlkit.training.metrics import Columns, history_row, round_info
from rlkit.training.spec import RunSpec
from rlkit.trajectory import Trajectory

_CLOSING_SECONDS = 2
_SIGNAL_STEPS = 10_000  # after which a signal must have been reported, even if no episode has ended
# A trajectory's fields that have no time axis.
_PER_ENVIRONMENT = ("carry", "running_return", "ended", "elapsed")


@functools.partial(jax.jit, static_argnames="workers")
def _rollout_keys(key: Array, index: Any, workers: int) -> Array:
    return jax.random.key_data(update_keys(key, index, workers)[1])


@in_place
def _update(
    state: LearnerState,
    algo: Algorithm,
    key: Array,
    logs: Mapping[str, Any],
    index: Any,
    trajectory: Trajectory,
    totals: Totals,
) -> tuple[LearnerState, dict[str, Array]]:
    rate = algo.learning_rate_at(state.updates)
    key, _ = update_keys(key, index, 1)
    state, info = algo.update(state, trajectory, key, **logs)
    return constrain((state, history_row(algo, totals, info, rate)), WHOLE)


@jax.jit
def _round_row(algo: Algorithm, updates: Array, totals: Totals, infos: Any) -> dict[str, Array]:
    return history_row(algo, totals, round_info(infos, totals), algo.learning_rate_at(updates))


class HostDriver(Driver):
    """One run, which collects whole rollouts from each worker in step and updates on them all."""

    def __init__(self, specs: Sequence[RunSpec], placement: Placement) -> None:
        super().__init__(specs, placement)
        options = self._options
        self._workers: list[Worker] = []
        self._collector: Collector | None = None  # in place of a lone worker
        # On several machines each has its own workers, and they are numbered across all.
        self._all_workers = options.workers * placement.processes
        first = options.workers * placement.process
        self._ours = slice(first, first + options.workers)
        self._shares = np.array_split(np.arange(options.num_envs), self._all_workers)[self._ours]
        self._in_step = True  # the environments are where the last update left them
        self._reported: set[str] = set()
        self._is_unseeded = False

    def start(self, saved: Sequence[Saved | None]) -> list[bool]:
        (one,) = saved
        updates = len(one.history["step"]) if one else 0
        if one and self._is_time_to_check(updates, one.history.get("episodes", 0)):
            self._reported.update(self._options.signals)  # as they were before it was saved
        with interruptible():
            opening = self._open(updates)
            super().start(saved)  # which compiles while the workers start
            results(opening)
            parts = [one and self._part(one, number) for number in range(self._options.workers)]
            return [all(self._each("start", parts)) or one is None]

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Columns]:
        placement = self._placement
        self._in_step = False
        with interruptible():
            weights = placement.local(self._state.for_acting())
            if self._workers:
                weights = jax.device_get(without_unread(self._specs[0].algo, weights))
            ours = self._each("collect", self._rollout_inputs(updates[0], weights))
        self._inspect(ours, updates[0])
        by_process = placement.from_all_processes([(x.content, x.totals) for x in ours])
        trajectories, totals = zip(*itertools.chain(*by_process), strict=True)
        trajectory = self._joined(trajectories)
        totals, index = placement.replicate((stack(totals, len(totals)), np.uint32(updates[0])))
        inputs = self._placed_inputs()
        with placement.context():
            state, row = _update(self._state, *inputs, self._logs, index, trajectory, totals)
        row = jax.device_get(placement.local(row))  # only now does an error in the update show
        self._state = state
        self._in_step = True
        return {0: take(row, None)}

    def snapshot(self, slot: int) -> Any:
        with contextlib.suppress(WorkerError):
            if self._in_step and self._placement.processes == 1:
                return self._each("snapshot")
        return None

    def outlives_episodes(self) -> bool:
        with contextlib.suppress(WorkerError):
            return any(self._each("outlives_episodes"))
        return False

    @contextlib.contextmanager
    def suspended(self, update: int) -> Iterator[None]:
        was_in_step = self._in_step
        self._in_step = False
        self._each("suspend")
        yield
        self._each("resume", self._seeds(update))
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

    def _inputs(self) -> tuple[Algorithm, Array]:
        return self._specs[0].algo, self._key

    def _seeds(self, index: int) -> list[int]:
        """Of each worker's first instance, for environments that are opened at update `index`."""
        return [host_seed(0, self._options.seed, index) + int(share[0]) for share in self._shares]

    def _open(self, index: int) -> list[tuple[Worker, concurrent.futures.Future]]:
        """Make the collectors, and return the workers' calls that are still making theirs."""
        (spec,) = self._specs
        count = self._options.workers
        each = [
            (spec.algo, spec.env, share, self._rollouts, seed)
            for share, seed in zip(self._shares, self._seeds(index), strict=True)
        ]
        if count == 1 and not self._options.asynchronous:
            self._collector = Collector(*each[0])
            return []
        self._workers = [Worker(number) for number in range(count)]
        return [(worker, worker.hold(Collector, *each[worker.number])) for worker in self._workers]

    def _part(self, saved: Saved, number: int) -> Any:
        """One worker's part of a snapshot, if it has one."""
        pool = saved.snapshot(f"{number}/pool")
        if not pool:
            return None
        (spec,) = self._specs
        share = self._shares[number]
        rows = len(share) * self._options.agents
        observation = empty_observations(spec.env.observation_space, rows)
        template = start_runner(spec.algo, observation, self._options, share)
        return {"pool": pool, "runner": saved.fill(template, f"{number}/runner")}

    def _each(self, method: str, *arguments: Sequence[Any]) -> list[Any]:
        """Call every collector, each with its own entry of the arguments."""
        if self._collector:
            return [getattr(self._collector, method)(*(x[0] for x in arguments))]
        return results(
            (worker, worker.call(method, *(x[worker.number] for x in arguments)))
            for worker in self._workers
        )

    def _rollout_inputs(self, index: int, weights: LearnerState) -> list[RolloutInputs]:
        """For each of this process's collectors, those of its rollout number `index`."""
        keys = np.asarray(_rollout_keys(self._key, np.uint32(index), self._all_workers))
        floats = jax.tree.leaves(self._specs[0].algo)
        return [RolloutInputs(floats, weights, key) for key in keys[self._ours]]

    def _inspect(self, rollouts: Sequence[Collected], index: int) -> None:
        """Check what the environments did in the rollouts for update `index`."""
        if not self._is_unseeded and any(rollout.is_unseeded for rollout in rollouts):
            self._is_unseeded = True
            warnings.warn(
                "the environment draws from the global np.random or random, so a seed does not "
                "repeat the run: draw from self.np_random",
                stacklevel=2,
            )
        self._reported.update(*(rollout.reported for rollout in rollouts))
        episodes = [rollout.totals.episodes for rollout in rollouts]
        if self._options.signals and self._is_time_to_check(index + 1, episodes):
            check_signals(self._options.signals, self._reported)

    def _is_time_to_check(self, updates: int, episodes: Any) -> bool:
        """Whether every signal should have been seen: some appear only at an episode's end."""
        patience = math.ceil(_SIGNAL_STEPS / self._options.length)
        return bool(np.any(episodes)) or updates >= min(patience, self._options.updates)

    def _joined(self, parts: Sequence[Trajectory]) -> Trajectory:
        """The workers' trajectories side by side, on the devices."""

        def join(path: Any, *leaves: np.ndarray) -> Any:
            axis = 0 if path[0].name in _PER_ENVIRONMENT else 1
            whole = np.concatenate(leaves, axis) if len(leaves) > 1 else leaves[0]
            return self._placement.split(whole, axis) if self._placement.mesh else whole

        return jax.tree.map_with_path(join, *parts)


class AsynchronousDriver(HostDriver):
    """Applies each worker's gradient as it arrives, and sends that worker the new weights."""

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Columns]:
        """Apply the next `workers` gradients, whoever sends them."""
        if self._in_step:  # from now on the workers are always in mid-rollout
            self._in_step = False
            self._pending: dict[concurrent.futures.Future, tuple[Worker, int]] = {}
            for worker in self._workers:
                self._send(worker, updates[0], self._state)
        algo: Any = self._specs[0].algo
        state = self._state
        rollouts, outcomes = [], []
        for _ in self._workers:
            with interruptible():
                done = concurrent.futures.wait(self._pending, return_when="FIRST_COMPLETED").done
            oldest = next(future for future in self._pending if future in done)
            worker, index = self._pending.pop(oldest)
            rollout = worker.result(oldest)
            state, info = algo.apply(state, rollout.content)
            self._send(worker, index + 1, state)
            rollouts.append(rollout)
            outcomes.append((rollout.totals, info))
        self._inspect(rollouts, updates[0])
        row = _round_row(algo, self._state.updates, *stack(outcomes, len(outcomes)))
        self._state = state
        return {0: stack([row], 1)}

    def _send(self, worker: Worker, index: int, state: LearnerState) -> None:
        """Have a worker compute the gradient of its rollout number `index`."""
        inputs = self._rollout_inputs(index, jax.device_get(state.for_acting()))
        self._pending[worker.call("gradient", inputs[worker.number])] = worker, index
