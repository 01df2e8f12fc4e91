"""Training on a compiled environment: rollouts and updates inside one compiled loop."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.pytrees import take
from rlkit.runtime.devices import SPLIT, WHOLE, constrain
from rlkit.runtime.interrupts import interruptible
from rlkit.runtime.xla import outer_jit
from rlkit.training.drivers.base import Driver, Saved
from rlkit.training.drivers.batching import over_runs, put_run, stack_runs, take_run
from rlkit.training.drivers.compiled_rollout import Envs, rollout, start_envs
from rlkit.training.drivers.donation import in_place
from rlkit.training.keys import seed_key, start_keys, update_keys
from rlkit.training.metrics import Columns, history_row, round_info
from rlkit.training.options import Rollouts
from rlkit.training.spec import RunSpec

MAX_CHUNK = 256  # updates between two looks from the host


class Actors(NamedTuple):
    """The acting side of a run: its environments, and each asynchronous worker's weights."""

    envs: Envs
    workers: LearnerState | None


def _worker_weights(state: LearnerState, rollouts: Rollouts) -> LearnerState | None:
    weights = state.for_acting() if rollouts.asynchronous else None
    return jax.tree.map(lambda x: jnp.stack([x] * rollouts.workers), weights)


def _start_actors(
    algo: Algorithm, env: Any, state: LearnerState, key: Array, rollouts: Rollouts
) -> Actors:
    return Actors(start_envs(algo, env, key, rollouts), _worker_weights(state, rollouts))


def start(algo: Algorithm, env: Any, key: Array, rollouts: Rollouts) -> tuple[LearnerState, Actors]:
    """A run before its first update."""
    weights_key, episodes_key = start_keys(key)
    state = algo.init(weights_key)
    return state, _start_actors(algo, env, state, episodes_key, rollouts)


@functools.partial(jax.jit, static_argnames="rollouts")
def iterate(
    algo: Any,
    env: Any,
    key: Array,
    state: LearnerState,
    actors: Actors,
    index: Array,
    rollouts: Rollouts,
    **logs: Any,
) -> tuple[LearnerState, Actors, dict[str, Array]]:
    """One rollout and one update, which gets any `logs`; or one round of asynchronous gradients."""
    update_key, rollout_keys = update_keys(key, index, rollouts.workers)
    rate = algo.learning_rate_at(state.updates)
    if not rollouts.asynchronous:
        envs, trajectory, totals = rollout(algo, env, state, actors.envs, rollout_keys[0], rollouts)
        state, info = algo.update(state, trajectory, update_key, **logs)
        return state, Actors(envs, None), history_row(algo, totals, info, rate)

    def work(weights: Any, envs: Envs, key: Array) -> tuple[Any, ...]:
        envs, trajectory, totals = rollout(algo, env, weights, envs, key, rollouts)
        return envs, algo.gradient(weights, trajectory), totals

    def arrive(state: LearnerState, gradient: Any) -> tuple[LearnerState, Any]:
        state, info = algo.apply(state, gradient)
        return state, (state.for_acting(), info)

    # Each worker continues from the weights that its own gradient produced, so by the time its
    # next one arrives the other workers have each applied theirs.
    shares = jax.tree.map(lambda x: x.reshape(rollouts.workers, -1, *x.shape[1:]), actors.envs)
    shares, gradients, totals = jax.vmap(work)(actors.workers, shares, rollout_keys)
    state, (workers, infos) = jax.lax.scan(arrive, state, gradients)
    envs = jax.tree.map(lambda x: x.reshape(rollouts.num_envs, *x.shape[2:]), shares)
    return state, Actors(envs, workers), history_row(algo, totals, round_info(infos, totals), rate)


@functools.partial(outer_jit, static_argnames="rollouts")
def _start_runs(algo: Algorithm, env: Any, key: Array, rollouts: Rollouts) -> Any:
    return over_runs(functools.partial(start, rollouts=rollouts), key)(algo, env, key)


@functools.partial(jax.jit, static_argnames="rollouts")
def _restart(
    algo: Algorithm, env: Any, state: LearnerState, key: Array, index: Array, rollouts: Rollouts
) -> Actors:
    """Fresh episodes at update `index`, from a key that no update draws."""
    return _start_actors(algo, env, state, jax.random.fold_in(key, ~index), rollouts)


class _Chunk(NamedTuple):
    """The runs after `done` updates of one call, with those updates' rows."""

    state: LearnerState
    actors: Actors
    rows: dict[str, Array]
    done: Array
    is_finite: Array


@functools.partial(in_place, static_argnames="rollouts")
def advance_runs(
    state: LearnerState,
    fixed: tuple[Algorithm, Any, Array],
    actors: Actors,
    span: tuple[Array, Array, Array],
    rollouts: Rollouts,
    **logs: Any,
) -> tuple[LearnerState, Actors, dict[str, Array], Array]:
    """Advance every run, until an update of an active one is not finite.

    `span` holds each run's first update, whether it is active, and the number of updates, at most
    `MAX_CHUNK`. They are data, so any number of steps shares one compilation, and where a run is
    split into chunks changes no bit of it. The loop is outside the `vmap`: inside, it would copy
    every buffer at every update.

    Returns:
        The state, the actors, rows `[MAX_CHUNK]`, and how many of them are filled.
    """
    index, active, count = span
    algo, env, key = fixed
    iterate_runs = over_runs(functools.partial(iterate, rollouts=rollouts, **logs), key)

    def step(now: _Chunk) -> _Chunk:
        state, actors, row = iterate_runs(algo, env, key, now.state, now.actors, index + now.done)
        rows = jax.tree.map(lambda column, x: column.at[now.done].set(x), now.rows, row)
        return _Chunk(state, actors, rows, now.done + 1, jnp.all(~active | row.get("finite", True)))

    _, _, row = jax.eval_shape(iterate_runs, algo, env, key, state, actors, index)
    rows = jax.tree.map(lambda x: jnp.zeros((MAX_CHUNK, *x.shape), x.dtype), row)
    start = _Chunk(state, actors, rows, jnp.uint32(0), jnp.bool_(True))
    end = jax.lax.while_loop(lambda now: (now.done < count) & now.is_finite, step, start)
    state, workers, rows, done = constrain(
        (end.state, end.actors.workers, end.rows, end.done), WHOLE
    )
    return state, Actors(constrain(end.actors.envs, SPLIT), workers), rows, done


class CompiledDriver(Driver):
    """Advances a batch of runs under one `vmap`."""

    def start(self, saved: Sequence[Saved | None]) -> list[bool]:
        runs: Any = None
        if not all(saved):
            runs = _start_runs(*self._placement.here(self._inputs()), self._rollouts)
        if any(saved):
            each = [
                self._resumed(self._specs[slot], one) if one else take_run(runs, slot, self._size)
                for slot, one in enumerate(saved)
            ]
            runs = stack_runs(each)
        state, actors = runs
        self._state, workers = self._placement.replicate((state, actors.workers))
        self._actors = Actors(self._placement.split(actors.envs), workers)
        return [one is None or bool(one.snapshot()) for one in saved]

    def advance(self, updates: Mapping[int, int], count: int) -> dict[int, Columns]:
        placement = self._placement
        inputs = self._placed_inputs()
        spans = [(np.uint32(updates.get(i, 0)), np.bool_(i in updates)) for i in range(self._size)]
        span = placement.replicate((*stack_runs(spans), np.uint32(min(count, MAX_CHUNK))))
        with placement.context(), interruptible(self._state.buffer is None):
            state, actors, rows, done = advance_runs(
                self._state, inputs, self._actors, span, rollouts=self._rollouts, **self._logs
            )
            rows, done = jax.device_get(placement.local((rows, done)))
        self._state, self._actors = state, actors
        rows = jax.tree.map(lambda x: x[:done].reshape(done, self._size), rows)
        return {slot: take(rows, np.s_[:, slot]) for slot in updates}

    def replace(self, slot: int, spec: RunSpec, state: LearnerState | None) -> None:
        super().replace(slot, spec, state)
        if state is not None and self._rollouts.asynchronous:  # its workers take the weights too
            own = self._placement.replicate(_worker_weights(state, self._rollouts))
            workers = put_run(self._actors.workers, slot, self._size, own)
            self._actors = self._actors._replace(workers=workers)

    def snapshot(self, slot: int) -> Actors:
        return take_run(self._placement.gather(self._actors), slot, self._size)

    def _inputs(self) -> tuple[Algorithm, Any, Array]:
        algo, env = stack_runs([(spec.algo, spec.env) for spec in self._specs])
        return algo, env, self._key

    def _resumed(self, spec: RunSpec, saved: Saved) -> tuple[LearnerState, Actors]:
        updates = np.uint32(len(saved.history["step"]))
        algo, env, index = jax.device_put((spec.algo, spec.env, updates))
        arguments = algo, env, saved.state, seed_key(spec.options.seed), index, self._rollouts
        if saved.snapshot():
            return saved.state, saved.fill(_restart.eval_shape(*arguments))
        return saved.state, _restart(*arguments)
