"""How the temporary memory of `trpo_update` grows with the batch, as the compiler allots it.

    python benchmarks/blocked_memory.py

Nothing is run: the update is compiled for a batch of each size, whole and with the default block
size. Advantages, targets and shuffles take one number a row each and must grow with the batch. To
set them apart, the same update is compiled for a model with one input and no hidden layer, whose
memory is all of that kind.
"""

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

    def array(steps: int, *shape: int, dtype: type = jnp.float32) -> jax.ShapeDtypeStruct:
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
        "numbers a row": rlkit.TRPO(bare),
    }
    sizes = {name: [temporary_bytes(trpo, rows) for rows in ROWS] for name, trpo in cases.items()}
    pairs = zip(sizes["default blocks"], sizes["numbers a row"], strict=True)
    sizes["default blocks, beyond those"] = [blocked - per_row for blocked, per_row in pairs]
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}; MiB at {ROWS} rows")
    for name, (small, large) in sizes.items():
        print(f"{name:30}{small / MIB:9.1f}{large / MIB:9.1f}{large / small - 1:+9.0%}")


if __name__ == "__main__":
    main()
