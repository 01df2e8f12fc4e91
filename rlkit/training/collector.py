"""Rollouts of environments that run on the host."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit import storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs import HostEnv
from rlkit.envs.host import stored_dtype
from rlkit.packing import Episode, pack
from rlkit.spaces import map_space
from rlkit.training.compiler import acting_device
from rlkit.training.ledger import Ledger, Totals, tally
from rlkit.trajectory import Trajectory


class Row(NamedTuple):
    """One step of a batch, `[B, ...]`. `successor` is the true next observation, if it is kept."""

    observation: Any
    first: Any
    action: Any
    log_prob: Any
    reward: Any
    terminated: Any
    truncated: Any
    successor: Any


def stack(trees: Sequence[Any]) -> Any:
    """Like pytrees as one, with a new first axis."""
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def pack_rows(rows: Row, carry: Any, ledger: Ledger) -> Trajectory:
    """Steps `[T, B, ...]` that are all real, with fillers put in after each cut episode."""

    def episodes(column: Row) -> list[Episode]:
        ends = np.flatnonzero((column.terminated | column.truncated)[:-1]) + 1
        bounds = zip([0, *ends], [*ends, len(column.first)], strict=True)
        return [episode(jax.tree.map(lambda x, a=a, b=b: x[a:b], column)) for a, b in bounds]

    def episode(part: Row) -> Episode:
        observation = jax.tree.map(
            lambda x, successor: np.concatenate([x, successor[-1:]]),
            part.observation,
            part.successor,
        )
        steps = part.action, part.log_prob, part.reward
        return Episode(observation, *steps, part.terminated[-1], part.first[0])

    columns = [jax.tree.map(lambda x, i=i: x[:, i], rows) for i in range(rows.first.shape[1])]
    arrays = pack(list(map(episodes, columns)))
    return Trajectory(**arrays, carry=carry, running_return=ledger.running_return)


def actor(algo: Algorithm, state: LearnerState, key: Any, deterministic: bool = False) -> Any:
    """A quick `(carry, observation, first, step) -> (action, env_action, log_prob, carry)`.

    A call costs microseconds for each Python-level node of its arguments, so what stays fixed
    over a rollout is flattened once. `key` may be a key's data. The results are NumPy arrays.
    """
    leaves, structure = jax.tree.flatten((algo, state.for_acting()))
    act = _flat_act(structure, deterministic)
    key = key if isinstance(key, np.ndarray) else jax.random.key_data(key)
    leaves, key = jax.device_put(jax.device_get((leaves, key)), acting_device())

    def call(carry: Any, observation: Any, first: np.ndarray, step: np.uint32) -> tuple[Any, ...]:
        *chosen, carry = act(leaves, key, _on_host(carry), observation, first, step)
        return *map(np.asarray, chosen), _on_host(carry)

    return call


def _on_host(tree: Any) -> Any:
    return jax.tree.map(np.asarray, tree)


@functools.lru_cache(maxsize=64)
def _flat_act(structure: Any, deterministic: bool) -> Callable[..., Any]:
    def act(leaves: Any, key: Array, carry: Any, observation: Any, first: Any, step: Any) -> Any:
        algo, state = structure.unflatten(leaves)
        key = jax.random.fold_in(jax.random.wrap_key_data(key), step)
        chosen = algo.act(state, carry, observation, first, key, deterministic)
        sent = chosen.env_action
        if algo.model.is_continuous and not deterministic:
            # A simulator may crash on NaN, before the update can name what caused it.
            sent = algo.model.env_action(jnp.where(jnp.isnan(chosen.action), 0, chosen.action))
        return chosen.action, sent, chosen.log_prob, chosen.carry

    return jax.jit(act)


class Collector:
    """A pool of environments with their carries and accounts: one worker's share of a run."""

    def __init__(
        self, algo: Algorithm, env: HostEnv, num_envs: int, length: int, seed: int
    ) -> None:
        self._algo, self._length, self._num_envs = algo, length, num_envs
        self._pool, self._space = env.open(num_envs, seed), env.observation_space

    def reset(self) -> None:
        """Begin an episode everywhere."""
        self._now = self._at_start(self._pool.reset())

    def _at_start(self, observation: Any) -> dict[str, Any]:
        return {
            "observation": observation,
            "first": np.ones(self._num_envs, bool),
            "carry": self._algo.initial_carry(self._num_envs),
            "ledger": Ledger.create(self._num_envs, np.zeros),
        }

    def collect(self, state: LearnerState, key_data: np.ndarray) -> tuple[Trajectory, Totals]:
        """One rollout with the weights of `state`."""
        act, pool = actor(self._algo, state, key_data), self._pool
        observation, first, start_carry, ledger = (
            self._now[name] for name in ("observation", "first", "carry", "ledger")
        )
        carry, steps = start_carry, []
        for index in np.arange(self._length, dtype=np.uint32):
            action, env_action, log_prob, carry = act(carry, observation, first, index)
            step = pool.step(env_action)
            steps.append(Row(observation, first, action, log_prob, *step[1:4], step[-1]))
            observation, first = step.observation, step.first
        rows = Row(*map(stack, zip(*steps, strict=True)))
        if pool.pauses:
            seen = jax.tree.map(
                lambda x, last: np.concatenate([x, last[None]]), rows[:2], (observation, first)
            )
            fields = *seen, *rows[2:6], start_carry, ledger.running_return
            trajectory = Trajectory(*fields)
            valid = trajectory.valid
        else:
            trajectory, valid = pack_rows(rows, start_carry, ledger), np.ones_like(rows.first)
        ended = rows.terminated | rows.truncated
        ledger, totals = tally(ledger, rows.reward, valid, ended, self._algo.gamma)
        self._now = {"observation": observation, "first": first, "carry": carry, "ledger": ledger}
        return jax.device_get((trajectory, totals))

    def gradient(self, state: LearnerState, key_data: np.ndarray) -> tuple[Any, Totals]:
        """One rollout and its gradient, both with the weights of `state`."""
        trajectory, totals = self.collect(state, key_data)
        return jax.device_get(self._algo.gradient(state, trajectory)), totals  # type: ignore[attr-defined]

    def snapshot(self) -> dict[str, np.ndarray]:
        """What `restore` needs; empty if the environments cannot be restored."""
        if (pool := self._pool.snapshot()) is None:
            return {}
        return storage.flatten(pool, "pool") | storage.flatten(self._now, "now")

    def restore(self, arrays: Mapping[str, np.ndarray]) -> bool:
        """Go on from a snapshot. False if that has to be from fresh episodes."""
        if not (arrays and self._pool.restore(storage.subtree(arrays, "pool"))):
            self.reset()
            return False
        shapes = map_space(
            lambda space: np.empty((self._num_envs, *space.shape), stored_dtype(space)), self._space
        )
        self._now = storage.restore(self._at_start(shapes), arrays, "now")
        return True

    def close(self) -> None:
        self._pool.close()
