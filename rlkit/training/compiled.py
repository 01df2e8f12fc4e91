"""Training on a compiled environment: rollouts and updates inside one compiled loop."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import envs, storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.hyperparameters import check_count
from rlkit.training.compiler import outer_jit
from rlkit.training.devices import Placement, constrain
from rlkit.training.ledger import history_row, round_info
from rlkit.training.memory import check_memory, run_memory, total_memory
from rlkit.training.plan import Plan, make_plan, seed_key, start_keys, update_keys
from rlkit.training.rollout import Actors, rollout, start_actors

MAX_CHUNK = 256  # updates between two looks from the host


class Field(NamedTuple):
    """The driver's side of a run: the environments, and each asynchronous worker's weights."""

    actors: Actors
    copies: LearnerState | None


def _start_field(algo: Algorithm, env: Any, state: LearnerState, key: Array, plan: Plan) -> Field:
    copies = None
    if plan.asynchronous:
        copies = jax.tree.map(lambda x: jnp.stack([x] * plan.workers), state.for_acting())
    return Field(start_actors(algo, env, key, plan.num_envs), copies)


def start(algo: Algorithm, env: Any, key: Array, plan: Plan) -> tuple[LearnerState, Field]:
    """A run before its first update."""
    weights_key, episodes_key = start_keys(key)
    state = algo.init(weights_key)
    return state, _start_field(algo, env, state, episodes_key, plan)


@functools.partial(jax.jit, static_argnames="plan")
def _iterate(
    algo: Algorithm,
    env: Any,
    key: Array,
    state: LearnerState,
    field: Field,
    index: Array,
    plan: Plan,
) -> tuple[LearnerState, Field, dict[str, Array]]:
    """One rollout and one update, or one round of asynchronous gradients."""
    update_key, rollout_keys = update_keys(key, index, plan.workers)
    collect = functools.partial(rollout, algo, env, length=plan.rollout_length)
    if not plan.asynchronous:
        actors, trajectory, totals, logs = collect(state, field.actors, rollout_keys[0])
        state, info = algo.update(state, trajectory, update_key)
        return state, Field(actors, None), history_row(totals, info, logs)

    def work(copy: Any, actors: Actors, key: Array) -> tuple[Any, ...]:
        actors, trajectory, totals, logs = collect(copy, actors, key)
        return actors, algo.gradient(copy, trajectory), totals, logs  # type: ignore[attr-defined]

    def arrive(state: LearnerState, gradient: Any) -> tuple[LearnerState, Any]:
        state, info = algo.apply(state, gradient)  # type: ignore[attr-defined]
        return state, (state.for_acting(), info)

    # Each worker goes on from the weights that its own gradient produced, so by the time its
    # next one arrives the other workers have each applied theirs.
    shares = jax.tree.map(lambda x: x.reshape(plan.workers, -1, *x.shape[1:]), field.actors)
    shares, gradients, totals, logs = jax.vmap(work)(field.copies, shares, rollout_keys)
    state, (copies, infos) = jax.lax.scan(arrive, state, gradients)
    actors = jax.tree.map(lambda x: x.reshape(plan.num_envs, *x.shape[2:]), shares)
    row = history_row(totals, round_info(infos), jax.tree.map(jnp.mean, logs))
    return state, Field(actors, copies), row


def train_scan(
    algo: Algorithm,
    env: Any,
    key: Array,
    *,
    updates: int,
    num_envs: int = 16,
    rollout_length: int | None = None,
    workers: int = 1,
    asynchronous: bool = False,
) -> tuple[LearnerState, dict[str, Array]]:
    """Train on a compiled environment as one pure function, to `jit` and `vmap` as you like.

    It draws the same random numbers as `train(seed=s)` when `key` is `jax.random.key(s)`. An
    update that is not finite is skipped, and shows in `history["finite"]`.

    Returns:
        The final state, and the history: name -> `[updates]`, with the "transitions" of each
        update in place of "step".
    """
    env = envs.make(env)
    if not envs.is_compiled(env):
        raise ValueError(f"train_scan needs a compiled environment, got {env}; use rlkit.train")
    plan = make_plan(algo, env, num_envs, rollout_length, workers, asynchronous)
    updates = check_count("updates", updates)
    _check_key(key)
    needs = run_memory(algo, plan, updates)
    needs["updates"] = needs.pop("steps")
    check_memory(needs, total_memory(), "this run")
    return _scan(*jax.device_put((algo, env)), key, updates, plan)


def _check_key(key: Any) -> None:
    if not isinstance(key, jax.Array | np.ndarray):
        raise TypeError(f"key must be a random key, such as jax.random.key(seed), got {key!r}")
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    if key.ndim != (0 if is_typed else 1):
        raise TypeError(
            f"key must be one key, such as jax.random.key(seed), got {key.dtype} of shape "
            f"{key.shape}; for several, vmap train_scan"
        )


@functools.partial(jax.jit, static_argnames=("updates", "plan"))
def _scan(algo: Algorithm, env: Any, key: Array, updates: int, plan: Plan) -> tuple[Any, Any]:
    def step(current: tuple[LearnerState, Field], index: Array) -> tuple[Any, Any]:
        state, field, row = _iterate(algo, env, key, *current, index, plan)
        return (state, field), row

    indices = jnp.arange(updates, dtype=jnp.uint32)
    (state, _), history = jax.lax.scan(step, start(algo, env, key, plan), indices)
    return state, history


def advance(
    algo: Algorithm,
    env: Any,
    key: Array,
    state: LearnerState,
    field: Field,
    span: Array,
    plan: Plan,
) -> tuple[LearnerState, Field, dict[str, Array], Array]:
    """Run the updates `span[0]` to `span[1]`, at most `MAX_CHUNK`, up to the first bad one.

    The span is data, so any number of steps shares one compilation, and where a run is cut into
    chunks changes no bit of it.

    Returns:
        The state, the field, rows `[MAX_CHUNK]`, and how many of them are filled.
    """
    iterate = functools.partial(_iterate, algo, env, key, plan=plan)

    def step(loop: tuple[Any, ...]) -> tuple[Any, ...]:
        state, field, rows, done, _ = loop
        state, field, row = iterate(state, field, span[0] + done)
        rows = jax.tree.map(lambda column, x: column.at[done].set(x), rows, row)
        return state, field, rows, done + 1, row.get("finite", jnp.bool_(True))

    row = jax.eval_shape(iterate, state, field, span[0])[2]
    rows = jax.tree.map(lambda x: jnp.zeros(MAX_CHUNK, x.dtype), row)
    loop = state, field, rows, jnp.uint32(0), jnp.bool_(True)
    return jax.lax.while_loop(lambda x: (span[0] + x[3] < span[1]) & x[4], step, loop)[:4]


_start_one_run = outer_jit(start, static_argnames="plan")


@functools.partial(outer_jit, static_argnames="plan", donate_argnames="field")
def _advance_one_run(
    algo: Algorithm,
    env: Any,
    key: Array,
    state: LearnerState,
    field: Field,
    span: Array,
    plan: Plan,
) -> Any:
    # The state is not donated: a callback, or an interrupted run, may still hold it.
    state, (actors, copies), *rest = advance(algo, env, key, state, field, span, plan)
    state, copies, rest = constrain((state, copies, rest), split=False)
    return state, Field(constrain(actors, split=True), copies), *rest


@functools.partial(jax.jit, static_argnames="plan")
def _restart(
    algo: Algorithm, env: Any, state: LearnerState, key: Array, index: Array, plan: Plan
) -> Field:
    """Fresh episodes at update `index`, from a key that no update draws."""
    return _start_field(algo, env, state, jax.random.fold_in(key, ~index), plan)


class CompiledDriver:
    """Holds a compiled run between chunks."""

    _field: Field

    def __init__(self, algo: Algorithm, env: Any, seed: int, plan: Plan, place: Placement) -> None:
        self._plan, self._place = plan, place
        self._local = *jax.device_put((algo, env)), seed_key(seed)
        self._fixed = place.replicate(self._local)

    def start(self) -> LearnerState:
        """Begin the run, and return its first state."""
        state, field = _start_one_run(*self._local, self._plan)
        self._put(field)
        return state

    def restore(self, state: LearnerState, arrays: Mapping[str, np.ndarray], index: int) -> bool:
        """Go on at update `index`. False if that has to be from fresh episodes."""
        algo, env, key = self._local
        arguments = algo, env, state, key, jax.device_put(np.uint32(index)), self._plan
        if exact := bool(storage.subtree(arrays, "driver")):
            self._put(storage.restore(_restart.eval_shape(*arguments), arrays, "driver"))
        else:
            self._put(_restart(*arguments))
        return exact

    def advance(self, state: LearnerState, index: int, count: int) -> tuple[LearnerState, Any]:
        """Make up to `count` updates from update `index` on; return the state and their rows."""
        span = np.array([index, index + min(count, MAX_CHUNK)], np.uint32)
        state, span = self._place.replicate((state, span))
        with self._place.context():
            state, self._field, rows, done = _advance_one_run(
                *self._fixed, state, self._field, span, self._plan
            )
        rows, done = jax.device_get(self._place.local((rows, done)))
        return self._place.local(state), {name: column[:done] for name, column in rows.items()}

    def snapshot(self) -> dict[str, np.ndarray]:
        """What `restore` needs."""
        return storage.flatten(self._place.gather(self._field), "driver")

    def close(self) -> None:
        """There is nothing to release."""

    def _put(self, field: Field) -> None:
        self._field = Field(self._place.split(field.actors), self._place.replicate(field.copies))
