"""Training on a compiled environment: rollouts and updates inside one compiled loop."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.runtime.devices import Placement, constrain
from rlkit.runtime.interrupts import interruptible
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.base import Saved, Task, is_donated, with_empty_buffer
from rlkit.training.drivers.batching import over_runs, stack_runs, take_run
from rlkit.training.drivers.compiled_rollout import Envs, rollout, start_envs
from rlkit.training.keys import seed_key, start_keys, update_keys
from rlkit.training.metrics import Rows, history_row, round_info
from rlkit.training.options import Plan

MAX_CHUNK = 256  # updates between two looks from the host


class Actors(NamedTuple):
    """The acting side of a run: its environments, and each asynchronous worker's weights."""

    envs: Envs
    workers: LearnerState | None


def _worker_weights(state: LearnerState, plan: Plan) -> LearnerState | None:
    weights = state.for_acting() if plan.asynchronous else None
    return jax.tree.map(lambda x: jnp.stack([x] * plan.workers), weights)


def _start_actors(algo: Algorithm, env: Any, state: LearnerState, key: Array, plan: Plan) -> Actors:
    return Actors(start_envs(algo, env, key, plan), _worker_weights(state, plan))


def start(algo: Algorithm, env: Any, key: Array, plan: Plan) -> tuple[LearnerState, Actors]:
    """A run before its first update."""
    weights_key, episodes_key = start_keys(key)
    state = algo.init(weights_key)
    return state, _start_actors(algo, env, state, episodes_key, plan)


@functools.partial(jax.jit, static_argnames="plan")
def iterate(
    algo: Any, env: Any, key: Array, state: LearnerState, actors: Actors, index: Array, plan: Plan
) -> tuple[LearnerState, Actors, dict[str, Array]]:
    """One rollout and one update, or one round of asynchronous gradients."""
    update_key, rollout_keys = update_keys(key, index, plan.workers)
    rate = algo.learning_rate_at(state.updates)
    if not plan.asynchronous:
        envs, trajectory, totals = rollout(algo, env, state, actors.envs, rollout_keys[0], plan)
        state, info = algo.update(state, trajectory, update_key)
        return state, Actors(envs, None), history_row(algo, totals, info, rate)

    def work(weights: Any, envs: Envs, key: Array) -> tuple[Any, ...]:
        envs, trajectory, totals = rollout(algo, env, weights, envs, key, plan)
        return envs, algo.gradient(weights, trajectory), totals

    def arrive(state: LearnerState, gradient: Any) -> tuple[LearnerState, Any]:
        state, info = algo.apply(state, gradient)
        return state, (state.for_acting(), info)

    # Each worker continues from the weights that its own gradient produced, so by the time its
    # next one arrives the other workers have each applied theirs.
    shares = jax.tree.map(lambda x: x.reshape(plan.workers, -1, *x.shape[1:]), actors.envs)
    shares, gradients, totals = jax.vmap(work)(actors.workers, shares, rollout_keys)
    state, (workers, infos) = jax.lax.scan(arrive, state, gradients)
    envs = jax.tree.map(lambda x: x.reshape(plan.num_envs, *x.shape[2:]), shares)
    return state, Actors(envs, workers), history_row(algo, totals, round_info(infos, totals), rate)


@functools.partial(outer_jit, static_argnames="plan")
def _start_runs(algo: Algorithm, env: Any, key: Array, plan: Plan) -> Any:
    return over_runs(functools.partial(start, plan=plan), key)(algo, env, key)


@functools.partial(jax.jit, static_argnames="plan")
def _restart(
    algo: Algorithm, env: Any, state: LearnerState, key: Array, index: Array, plan: Plan
) -> Actors:
    """Fresh episodes at update `index`, from a key that no update draws."""
    return _start_actors(algo, env, state, jax.random.fold_in(key, ~index), plan)


# Nothing else is donated: a callback may keep the state, and an interrupted run saves the old one.
@functools.partial(outer_jit, static_argnames="plan", donate_argnames="buffer")
def advance_runs(
    fixed: tuple[Algorithm, Any, Array],
    state: LearnerState,
    buffer: Any,
    actors: Actors,
    span: tuple[Array, Array, Array],
    plan: Plan,
) -> tuple[LearnerState, Actors, dict[str, Array], Array]:
    """Advance every run, until an update of an active one is not finite.

    `span` holds each run's first update, whether it is active, and the number of updates, at most
    `MAX_CHUNK`. They are data, so any number of steps shares one compilation, and where a run is
    split into chunks changes no bit of it. The loop is outside the `vmap`: inside, it would copy
    every buffer at every update.

    Returns:
        The state, the actors, rows `[MAX_CHUNK]`, and how many of them are filled.
    """
    (index, active, count), state = span, state.replace(buffer=buffer)
    each = functools.partial(over_runs(functools.partial(iterate, plan=plan), fixed[2]), *fixed)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, actors, rows, done, _ = loop
        state, actors, row = each(state, actors, index + done)
        rows = jax.tree.map(lambda column, x: column.at[done].set(x), rows, row)
        return state, actors, rows, done + 1, jnp.all(~active | row.get("finite", True))

    row = jax.eval_shape(each, state, actors, index)[2]
    rows = jax.tree.map(lambda x: jnp.zeros((MAX_CHUNK, *x.shape), x.dtype), row)
    loop = state, actors, rows, jnp.uint32(0), jnp.bool_(True)
    state, actors, rows, done, _ = jax.lax.while_loop(lambda x: (x[3] < count) & x[4], step, loop)
    state, workers, rows, done = constrain((state, actors.workers, rows, done), split=False)
    return state, Actors(constrain(actors.envs, split=True), workers), rows, done


class CompiledDriver:
    """Advances a batch of runs under one `vmap`."""

    def __init__(self, tasks: Sequence[Task], plan: Plan, place: Placement) -> None:
        self._tasks, self._size, self._plan, self._place = list(tasks), len(tasks), plan, place
        self._key = seed_key(stack_runs([task.seed for task in tasks]))
        self._fixed: Any = None
        self._replaced: dict[int, LearnerState] = {}
        self.has_lost_buffers = False

    def start(self, saved: Sequence[Saved | None]) -> list[bool]:
        if not all(saved):
            runs = self._fresh_runs()
        if any(saved):
            parts = [
                self._resumed(task, one) if one else take_run(runs, slot, self._size)
                for slot, (task, one) in enumerate(zip(self._tasks, saved, strict=True))
            ]
            runs = stack_runs(parts)
        state, (envs, workers) = runs
        self._state, workers = self._place.replicate((state, workers))
        self._actors = Actors(self._place.split(envs), workers)
        return [one is None or bool(one.snapshot()) for one in saved]

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Rows]:
        place, slots = self._place, range(self._size)
        self._fixed = self._fixed or place.replicate(self._inputs())
        if self._replaced:
            self._state = place.replicate(stack_runs([self.state(slot) for slot in slots]))
            if self._plan.asynchronous:  # their workers start from the new weights too
                workers = [self.snapshot(slot).workers for slot in slots]
                self._actors = self._actors._replace(workers=place.replicate(stack_runs(workers)))
            self._replaced = {}
        spans = [(np.uint32(updates.get(slot, 0)), np.bool_(slot in updates)) for slot in slots]
        span = place.replicate((*stack_runs(spans), np.uint32(min(count, MAX_CHUNK))))
        state, buffer = self._state.replace(buffer=None), self._state.buffer
        try:
            with place.context(), interruptible(buffer is None):
                result = advance_runs(self._fixed, state, buffer, self._actors, span, self._plan)
                rows, done = jax.device_get(place.local(result[2:]))
        except BaseException:
            if is_donated(buffer):
                self._state = with_empty_buffer(self._state)
                self.has_lost_buffers = True
            raise
        self._state, self._actors = result[:2]
        rows = {name: x[:done].reshape(done, self._size) for name, x in rows.items()}
        return {slot: {name: x[:, slot] for name, x in rows.items()} for slot in updates}

    def state(self, slot: int, buffer: bool = True) -> LearnerState:
        if slot in self._replaced:
            return self._replaced[slot]
        state = self._state if buffer else self._state.replace(buffer=None)
        return take_run(self._place.local(state), slot, self._size)

    def replace(self, slot: int, task: Task, state: LearnerState | None) -> None:
        self._tasks[slot], self._fixed = task, None
        if state is not None:
            self._replaced[slot] = state

    def snapshot(self, slot: int) -> Actors:
        actors = take_run(self._place.gather(self._actors), slot, self._size)
        if slot in self._replaced:
            return actors._replace(workers=_worker_weights(self._replaced[slot], self._plan))
        return actors

    def outlives_episodes(self) -> bool:
        return False

    def suspended(self, update: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def close(self) -> None:
        pass

    def _inputs(self) -> tuple[Algorithm, Any, Array]:
        algo, env = jax.device_put(stack_runs([task[:2] for task in self._tasks]))
        return algo, env, self._key

    def _fresh_runs(self) -> tuple[LearnerState, Actors]:
        inputs, plan = self._place.here(self._inputs()), self._plan
        if not self._place.mesh:  # under which the update is traced anew
            with _start_runs.compiling(*inputs, plan) as runs:
                each = over_runs(functools.partial(iterate, plan=plan), self._key)
                jax.eval_shape(each, *inputs, *runs, np.zeros(self._key.shape, np.uint32))
        return _start_runs(*inputs, plan)

    def _resumed(self, task: Task, saved: Saved) -> tuple[LearnerState, Actors]:
        algo, env, index = jax.device_put((*task[:2], np.uint32(len(saved.history["step"]))))
        arguments = algo, env, saved.state, seed_key(task.seed), index, self._plan
        if saved.snapshot():
            return saved.state, saved.fill(_restart.eval_shape(*arguments))
        return saved.state, _restart(*arguments)
