"""How the temporary memory of `trpo_update` grows with the batch, as the compiler allots it.

    python benchmarks/blocked_memory.py

Nothing is run: the update is compiled for a batch of each size, whole and with the default block
size. Advantages, targets and shuffles take one number a row each and must grow with the batch. To
show how fast, the same update is compiled for a model with one input and no hidden layer.
"""

from typing import Any

import jax
import jax.numpy as jnp
from gymnasium import spaces

import rlkit

WIDTH = 1000
ROWS = (100_000, 1_000_000)
MIB = 2**20


def temporary_bytes(trpo: rlkit.TRPO, rows: int) -> int:
    """What `trpo_update` needs beside its arguments and results, on a batch of `rows` steps."""
    length, key = rows // WIDTH, jax.random.key(0)

    def array(steps: int, *shape: int, dtype: Any = jnp.float32) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((steps, WIDTH, *shape), dtype)

    trajectory = rlkit.Trajectory(
        observation=array(length + 1, *trpo.model.observation_space.shape),
        first=array(length + 1, dtype=jnp.bool_),
        action=array(length, *trpo.model.action_shape),
        log_prob=array(length),
        reward=array(length),
        terminated=array(length, dtype=jnp.bool_),
        carry=(),
    )
    program = rlkit.trpo_update.lower(trpo, jax.eval_shape(trpo.init, key), trajectory, key)
    return program.compile().memory_analysis().temp_size_in_bytes


def main() -> None:
    model = rlkit.actor_critic(spaces.Box(-1, 1, (17,)), spaces.Box(-1, 1, (6,)))
    bare = rlkit.actor_critic(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)), hidden=())
    cases = {
        "whole": rlkit.TRPO(model, block_size=2 * max(ROWS)),
        "default blocks": rlkit.TRPO(model),
        "default blocks, bare model": rlkit.TRPO(bare),
    }
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    print(f"{'MiB at':28}{ROWS[0]:10,}{ROWS[1]:11,}  bytes per added row")
    for name, trpo in cases.items():
        small, large = (temporary_bytes(trpo, rows) for rows in ROWS)
        growth = (large - small) / (ROWS[1] - ROWS[0])
        print(f"{name:28}{small / MIB:10.1f}{large / MIB:11.1f}{growth:21.0f}")


if __name__ == "__main__":
    main()
