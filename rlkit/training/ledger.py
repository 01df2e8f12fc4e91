"""The accounts of running episodes, and the row of history that they give."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array


class Ledger(NamedTuple):
    """Each environment's episode so far, `[B]`."""

    episode_return: Array
    episode_length: Array
    running_return: Array

    @classmethod
    def create(cls, num_envs: int, zeros: Any = jnp.zeros) -> "Ledger":
        return cls(*(zeros(num_envs, jnp.float32) for _ in cls._fields))


class Totals(NamedTuple):
    """Sums over a rollout's real steps and over the episodes that ended in it."""

    transitions: Array
    episodes: Array
    episode_return: Array
    episode_length: Array


@jax.jit
def tally(
    ledger: Ledger, reward: Array, valid: Array, ended: Array, gamma: Any
) -> tuple[Ledger, Totals]:
    """Enter a rollout, `[T, B]`, with its raw rewards."""
    discount = jnp.array([1, 1, gamma], jnp.float32)[:, None]

    def enter(sums: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        sums = discount * sums + row[0]
        return jnp.where(row[1][None], 0, sums), sums[:2]

    reward = jnp.where(valid, reward, 0).astype(jnp.float32)
    entries = jnp.stack([reward, valid.astype(jnp.float32), reward], axis=1)
    sums, so_far = jax.lax.scan(enter, jnp.stack(ledger), (entries, ended))
    finished = jnp.where(ended[:, None], so_far, 0).sum((0, 2))
    counts = (x.sum(dtype=jnp.int32) for x in (valid, ended))
    return Ledger(*sums), Totals(*counts, *finished)


def history_row(totals: Totals, info: Any, logs: Mapping[str, Array]) -> dict[str, Array]:
    """One update's row, from the totals `[workers]` and the update's info."""
    transitions, episodes, returns, lengths = (x.sum(dtype=x.dtype) for x in totals)
    fields = info if isinstance(info, Mapping) else info._asdict()
    for name, value in fields.items():
        if jnp.ndim(value):
            raise ValueError(f"an update's info must hold scalars, but {name} is {value.shape}")
    row = {"transitions": transitions, "episodes": episodes}
    row["episode_return"] = jnp.where(episodes > 0, returns / jnp.maximum(episodes, 1), jnp.nan)
    row["episode_length"] = jnp.where(episodes > 0, lengths / jnp.maximum(episodes, 1), jnp.nan)
    for prefix, source in (("info_", fields), ("env_", logs)):
        for name, value in source.items():
            taken = name in row or name in ("step", "evaluation_return", "finite", "nonfinite")
            own = source is fields and name in ("finite", "nonfinite")
            row[prefix + name if taken and not own else name] = jnp.asarray(value)
    return row


def round_info(infos: Any) -> dict[str, Array]:
    """The infos `[workers]` of an asynchronous round as one: means, and the worst outcome."""
    merge = {"finite": jnp.all, "nonfinite": jnp.max}
    fields = infos if isinstance(infos, Mapping) else infos._asdict()
    return {name: merge.get(name, jnp.mean)(x) for name, x in fields.items()}
