"""Plant classic RL faults in a copy of the package, one at a time, and see that a test fails.

Usage: python -m benchmarks.faults [TEXT]. It plants the faults whose name holds TEXT, and exits
with 1 if one survives. Run `make test` first: a test that fails anyway proves nothing here.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.results import ROOT

UPDATES, PREPARATION = "algorithms/test_updates.py", "algorithms/test_preparation.py"
ROLLOUTS, CONSTRAINTS = "training/test_rollouts.py", "algorithms/test_constraints.py"
BUFFER, OFF_POLICY = "replay/test_trajectories.py", "algorithms/test_off_policy.py"

# name: (source file, right code, wrong code, the tests that should notice)
FAULTS = {
    "a flipped sign in A3C": (
        "algorithms/a3c.py",
        "-steps.mean(log_prob",
        "steps.mean(log_prob",
        UPDATES,
    ),
    "an entropy penalty in TRPO": (
        "algorithms/trpo.py",
        "+ self.entropy_coef",
        "- self.entropy_coef",
        UPDATES,
    ),
    "the optimistic side of PPO's clip": (
        "algorithms/ppo.py",
        "jnp.minimum(ratio",
        "jnp.maximum(ratio",
        UPDATES,
    ),
    "a bootstrap through a termination": (
        "returns.py",
        "jnp.where(terminated, 0, next_values)",
        "next_values",
        "test_returns.py",
    ),
    "no bootstrap at a time limit": (
        "algorithms/common/advantages.py",
        "endings = trajectory.terminated,",
        "endings = trajectory.terminated | trajectory.truncated,",
        PREPARATION,
    ),
    "advantages that cross a time limit": (
        "returns.py",
        "terminated | truncated, beyond",
        "terminated, beyond",
        "test_returns.py",
    ),
    "a carry that is not reset": (
        "networks/containers.py",
        "reset_carry(carry, is_first, initial)",
        "carry",
        "networks/test_containers.py",
    ),
    "the carry from after the rollout": (
        "training/drivers/rollout.py",
        '"carry": start.carry',
        '"carry": end.carry',
        ROLLOUTS,
    ),
    "the KL's arguments swapped": ("optim/fisher.py", "old.kl(new)", "new.kl(old)", "optim"),
    "a step without the factor 2": ("optim/trust_region.py", "2 * max_kl", "max_kl", "optim"),
    "a line search that ignores the objective": (
        "optim/backtracking.py",
        "improvement < 0",
        "improvement < -jnp.inf",
        "optim/test_backtracking.py",
    ),
    "a missing stop-gradient": (
        "algorithms/replay_a3c.py",
        "jax.lax.stop_gradient((target,",
        "tuple((target,",
        UPDATES,
    ),
    "one action key for a compiled rollout": (
        "training/drivers/compiled_rollout.py",
        "as_keys(drawn.act_key)",
        "as_keys(draws.act_key[0])",
        ROLLOUTS,
    ),
    "one action key for a hosted rollout": (
        "training/drivers/acting.py",
        "wrap_key_data(key), draw)",
        "wrap_key_data(key), 0)",
        ROLLOUTS,
    ),
    "one key for every update": ("training/keys.py", "key, index + 1)", "key, 1)", ROLLOUTS),
    "one shuffle for every epoch": (
        "algorithms/common/chunks.py",
        "jax.random.bits(key, numbers.shape,",
        "jax.random.bits(key, (1, self.count),",
        "algorithms/test_descent.py",
    ),
    "a padding step counted as a step": (
        "training/drivers/rollout.py",
        "valid = trajectory.valid",
        "valid = trajectory.valid | True",
        ROLLOUTS,
    ),
    "a padding step counted in the loss": (
        "algorithms/common/batch.py",
        "masked_mean(x, self.valid)",
        "masked_mean(x, self.valid | True)",
        UPDATES,
    ),
    "final observations in the normaliser": (
        "algorithms/common/advantages.py",
        "observation, chunks.read_mask(acted, block))",
        "observation, chunks.read_mask(used, block))",
        PREPARATION,
    ),
    "a normaliser that moves before the update": (
        "networks/observations.py",
        "map_normalizers(Normalizer.completed_by,",
        "map_normalizers(Normalizer.merge,",
        UPDATES,
    ),
    "the clipped action stored": (
        "training/drivers/rollout.py",
        "chosen.action, chosen.log_prob",
        "chosen.env_action, chosen.log_prob",
        ROLLOUTS,
    ),
    "advantages as the critic's target": (
        "algorithms/common/advantages.py",
        "advantage, advantage + value[:-1]",
        "advantage, advantage",
        PREPARATION,
    ),
    "replay: a bootstrap through a termination": (
        "replay/windows.py",
        "window.terminated.any(0)",
        "False",
        OFF_POLICY,
    ),
    "replay: gamma to n_step after fewer steps": (
        "replay/windows.py",
        "gamma**length",
        "gamma ** len(valid)",
        OFF_POLICY,
    ),
    "replay: a fraction of a gradient step rounded away": (
        "algorithms/common/off_policy.py",
        '"credit": credit - count',
        '"credit": credit * 0',
        OFF_POLICY,
    ),
    "replay: a window that runs into the next row's environment": (
        "replay/trajectories.py",
        "jnp.maximum(buffer.read(rows).ahead, 0)",
        "(buffer.read(rows).ahead > 0)",
        BUFFER,
    ),
    "replay: a final observation drawn as a step": (
        "replay/trajectories.py",
        "buffer.read(rows).has_step & is_whole",
        "is_whole",
        BUFFER,
    ),
    "replay: a new episode joined to the last row": (
        "replay/trajectories.py",
        " & ~trajectory.first[0]",
        "",
        BUFFER,
    ),
    "replay: a stack with a frame that was written over": (
        "replay/trajectories.py",
        "age < buffer.size",
        "age >= 0",
        BUFFER,
    ),
    "replay: one target noise for every row": (
        "algorithms/td3.py",
        "normal(key, action.shape,",
        "normal(key, (1, 1, action.shape[-1]),",
        OFF_POLICY,
    ),
    "constraints: a step away from the constraint's plane": (
        "optim/constrained.py",
        "to_plane = -depth",
        "to_plane = depth",
        "optim/test_constrained.py",
    ),
    "constraints: an episode's excess taken for a step's": (
        "algorithms/cpo.py",
        " / estimate.length",
        "",
        CONSTRAINTS,
    ),
    "constraints: an estimate that waits for an episode's end": (
        "algorithms/common/cost_estimate.py",
        " + episode_length.mean * rise",
        "",
        CONSTRAINTS,
    ),
    "constraints: cost advantages in the critic's unit": (
        "algorithms/common/costs.py",
        "estimate.unit * (advantage",
        "(advantage",
        CONSTRAINTS,
    ),
}


def catcher(copy: Path, source: str, right: str, wrong: str, tests: str) -> str | None:
    """The first test that fails with the fault in place."""
    path = copy / "rlkit" / source
    original = path.read_text()
    if original.count(right) != 1:
        raise ValueError(f"{source} must hold {right!r} once: update this fault")
    path.write_text(original.replace(right, wrong))
    command = [sys.executable, "-B", "-m", "pytest", "-qx", "--tb=no", f"tests/{tests}"]
    environment = {"JAX_COMPILATION_CACHE_DIR": str(ROOT / ".jax_cache"), **os.environ}
    done = subprocess.run(command, cwd=copy, env=environment, capture_output=True, text=True)
    path.write_text(original)
    if done.returncode == 0:
        return None
    if not (failed := re.search(r"^FAILED (\S+)", done.stdout, re.MULTILINE)):
        raise RuntimeError(f"the tests did not run:\n{done.stdout}{done.stderr}")
    return failed[1]


def main(only: str = "") -> int:
    survivors = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for part in ("rlkit", "tests"):
            shutil.copytree(ROOT / part, copy / part, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        for name in (name for name in FAULTS if only in name):
            test = catcher(copy, *FAULTS[name])
            survivors += test is None
            print(f"{name}: {test or 'SURVIVED'}", flush=True)
    return int(survivors > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
