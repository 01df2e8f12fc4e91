"""Running a sweep's members: vmapped batches on threads, or one `train` each."""

import collections
import concurrent.futures
import contextlib
import functools
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit import storage
from rlkit.errors import NonFiniteError
from rlkit.training import compiled
from rlkit.training.compiler import outer_jit
from rlkit.training.grid import Variant
from rlkit.training.history import History
from rlkit.training.loop import train
from rlkit.training.plan import Plan, seed_key
from rlkit.training.run import Run
from rlkit.training.signals import StopRequest
from rlkit.training.supervisor import next_chunk
from rlkit.training.workers import Worker

# A `with` block changes these of JAX's settings for its own thread alone.
_THREAD_SETTINGS = (
    "check_tracer_leaks",
    "debug_key_reuse",
    "default_matmul_precision",
    "default_prng_impl",
    "enable_x64",
    "numpy_dtype_promotion",
    "numpy_rank_promotion",
    "threefry_partitionable",
    "transfer_guard_device_to_device",
    "transfer_guard_device_to_host",
    "transfer_guard_host_to_device",
)


class Member(NamedTuple):
    """One configuration with one seed. `record` describes it, and `options` go to `train`."""

    place: tuple[int, int]
    variant: Variant
    seed: int
    record: dict[str, Any]
    out: Any
    options: dict[str, Any]


class Finished(NamedTuple):
    """A member's run, and its driver's snapshot if the run is yet to be saved."""

    member: Member
    run: Run
    snapshot: dict[str, np.ndarray] | None = None


@functools.partial(outer_jit, static_argnames="plan")
def _start(algos: Any, envs: Any, keys: Any, plan: Plan) -> Any:
    return jax.vmap(functools.partial(compiled.start, plan=plan))(algos, envs, keys)


@functools.partial(outer_jit, static_argnames="plan", donate_argnums=(3, 4))
def _advance(
    algos: Any, envs: Any, keys: Any, states: Any, fields: Any, spans: Any, plan: Plan
) -> Any:
    advance = functools.partial(compiled.advance, plan=plan)
    return jax.vmap(advance)(algos, envs, keys, states, fields, spans)


def group_members(members: list[Member]) -> list[list[Member]]:
    """The members that differ only in floats and seeds, and so share a compilation."""
    groups = collections.defaultdict(list)
    for member in members:
        groups[member.variant.group].append(member)
    return list(groups.values())


def run_batch(
    members: list[Member], size: int, device: Any, halt: threading.Event
) -> list[Finished]:
    """Train members of one group as one vmapped batch, padded to `size` with idle copies."""
    plan = members[0].variant.plan
    updates = plan.updates_for(members[0].record["training"]["steps"])
    padded = members + members[-1:] * (size - len(members))
    stacked = jax.tree.map(_stack, *(member.variant[:2] for member in padded))
    fixed = jax.device_put((*stacked, seed_key([member.seed for member in padded])), device)
    states, fields = _start(*fixed, plan)
    histories = [History() for _ in members]
    failures: list[NonFiniteError | None] = [None] * len(members)
    index, chunk = 0, 1
    while index < updates and not all(failures):
        if halt.is_set():
            return []
        end, began = min(index + min(chunk, compiled.MAX_CHUNK), updates), time.monotonic()
        spans = np.zeros((size, 2), np.uint32)  # an empty span leaves a member as it is
        spans[np.flatnonzero([failure is None for failure in failures])] = index, end
        states, fields, *rest = _advance(
            *fixed, states, fields, jax.device_put(spans, device), plan
        )
        rows, done = jax.device_get(rest)
        for i, history in enumerate(histories):
            failures[i] = failures[i] or history.extend(
                {k: x[i, : done[i]] for k, x in rows.items()}
            )
        index, chunk = end, next_chunk(end - index, time.monotonic() - began)
    states, finished = jax.device_get(states), []
    arrays = storage.flatten(fields, "driver") if members[0].out else {}
    for i, (member, failure) in enumerate(zip(members, failures, strict=True)):
        state = jax.tree.map(lambda x, i=i: np.array(x[i]), states)
        columns = {name: column.copy() for name, column in histories[i].columns.items()}
        run = Run(*member.variant[:2], state, columns, member.record, member.out)
        if failure:
            run.stopped, run.failure = "diverged", str(failure)
        snapshot = {} if failure else {name: x[i, ...] for name, x in arrays.items()}
        finished.append(Finished(member, run, snapshot if member.out else None))
    return finished


def _stack(*leaves: Any) -> Any:
    if isinstance(leaves[0], jax.Array):  # it may be a random key, which NumPy cannot hold
        return jax.numpy.stack(leaves)
    return np.array(leaves, np.float32 if isinstance(leaves[0], float) else None)


def run_batches(
    batches: list[tuple[list[Member], int]], lanes: list[Any], stop: StopRequest
) -> Iterator[Finished]:
    """Run each batch on a free lane: a thread with a device. Compiled code frees the GIL."""
    free: queue.SimpleQueue = queue.SimpleQueue()
    for device in lanes:
        free.put(device)
    halt = threading.Event()
    settings = {name: getattr(jax, name).value for name in _THREAD_SETTINGS}

    def work(members: list[Member], size: int) -> list[Finished]:
        with contextlib.ExitStack() as stack:
            stack.callback(free.put, device := free.get())
            for name, value in settings.items():
                stack.enter_context(getattr(jax, name)(value))
            return [] if halt.is_set() else run_batch(members, size, device, halt)

    with concurrent.futures.ThreadPoolExecutor(len(lanes)) as threads:
        # Futures queue up as they end: waiting on them all each time would take quadratic time.
        ended: queue.SimpleQueue = queue.SimpleQueue()
        pending = len(batches)
        try:
            for batch in batches:
                threads.submit(work, *batch).add_done_callback(ended.put)
            while pending:
                if stop:  # what has finished by now is still handed over
                    halt.set()
                try:
                    future = ended.get(timeout=0.2)
                except queue.Empty:
                    continue
                pending -= 1
                yield from future.result()
        finally:
            halt.set()


def train_member(member: Member, devices: Any = None) -> Run:
    """One member as an ordinary run, which goes on from its own checkpoint if it has one."""
    options = member.record["training"] | member.options
    options |= {"out": member.out, "resume": member.out is not None}
    algo, env = member.variant[:2]
    try:
        run = train(algo, env, **options, devices=devices, progress=False)
    except NonFiniteError as error:
        run = error.run
    run.state, run.best_state = jax.device_get((run.state, run.best_state))
    return run


def run_one_by_one(
    members: list[Member], devices: list[Any] | None, stop: StopRequest
) -> Iterator[Finished]:
    """Train each member in this thread, on the devices in turn."""
    for index, member in enumerate(members):
        if stop:
            return
        run = train_member(member, devices and [devices[index % len(devices)]])
        if run.stopped == "interrupted":
            return
        yield Finished(member, run)


def _outcome(member: Member) -> dict[str, Any]:
    """What a worker sends back. The parent has the algorithm and the environment already."""
    run = train_member(member)
    return {name: value for name, value in vars(run).items() if name not in ("algo", "env")}


def run_in_workers(members: list[Member], count: int, stop: StopRequest) -> Iterator[Finished]:
    """Give each free process the next member."""
    waiting = collections.deque(members)
    workers = [Worker(number) for number in range(min(count, len(members)))]
    busy: dict[concurrent.futures.Future, tuple[Worker, Member]] = {}
    try:
        idle = list(workers)
        while (waiting or busy) and not stop:
            while waiting and idle:
                worker, member = idle.pop(), waiting.popleft()
                busy[worker.run(_outcome, member)] = worker, member
            for future in concurrent.futures.wait(busy, 0.2, "FIRST_COMPLETED").done:
                worker, member = busy.pop(future)
                idle.append(worker)
                yield Finished(member, Run(*member.variant[:2], **worker.result(future)))
    finally:
        for worker in workers:
            worker.kill()
