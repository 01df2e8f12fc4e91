"""An estimate of a run's RAM from shapes alone, to refuse at once what cannot fit."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.algorithms.common.chunks import block_rows
from rlkit.errors import InputError
from rlkit.training.options import Plan

HISTORY_BYTES_PER_UPDATE = 80
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_UNITS = ("KiB", "MiB", "GiB", "TiB")


def _size(tree: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


def host_ram() -> int:
    """The bytes of this machine, or fewer if a container, a control group or Slurm says so."""
    limits, slurm = [psutil.virtual_memory().total], os.environ
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such file, or it says "max"
            limits.append(int(file.read_text()))
    with contextlib.suppress(KeyError, ValueError):
        megabytes = slurm.get("SLURM_MEM_PER_NODE") or int(slurm["SLURM_MEM_PER_CPU"]) * int(
            slurm["SLURM_CPUS_ON_NODE"]
        )
        limits.append(int(megabytes) * 2**20)
    return min(limit for limit in limits if limit > 0)  # Slurm's 0 is no limit


def _limit_files() -> Iterator[Path]:
    """Those of this process's control groups, version 2 or 1, and of every group above them."""
    groups = ["/"]
    with contextlib.suppress(OSError):
        groups += re.findall(
            r"^\d+:(?:[^:]*memory[^:]*)?:(.*)$", _OWN_GROUPS.read_text(), re.MULTILINE
        )
    for group in (Path(name.strip("/")) for name in groups):
        for folder in (group, *group.parents):
            yield _GROUPS / folder / "memory.max"
            yield _GROUPS / "memory" / folder / "memory.limit_in_bytes"


def total_ram(devices: list[Any] | None = None) -> int:
    """The bytes of the accelerators in use, or else of this machine."""
    return sum(map(_accelerator_ram, _local(devices))) or host_ram()


def ram_per_copy(devices: list[Any] | None = None) -> int:
    """The most bytes that a run may need, since each of its devices holds a whole copy."""
    ours = _local(devices)
    limits = [_accelerator_ram(device) for device in ours]
    return min(limits) or host_ram() // len(ours)


def _local(devices: list[Any] | None) -> set[Any]:
    ours = {device for device in devices or () if device.process_index == jax.process_index()}
    return ours or set(jax.local_devices()[:1])


def _accelerator_ram(device: Any) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 0)


def state_shapes(algo: Algorithm) -> LearnerState:
    """The shapes and dtypes of the algorithm's learner state."""
    return _init.eval_shape(algo)


@jax.jit
def _init(algo: Algorithm) -> LearnerState:
    return algo.init(jax.random.key(0))


def least_ram(algo: Algorithm, plan: Plan, updates: int) -> dict[str, int]:
    """Bytes that one run needs at the least, by the settings that decide them."""
    state = state_shapes(algo)
    row = _size(algo.model.encoder.example()) + 4 * math.prod(algo.model.action_shape) + 64
    return {
        "num_envs or rollout_length": 2 * row * plan.num_envs * (plan.rollout_length + 1),
        "hidden": 2 * _size(state.replace(buffer=None)),
        "capacity": _size(state.buffer),  # it is written in place
        "steps": HISTORY_BYTES_PER_UPDATE * updates,
    }


def working_ram(algo: Algorithm, env: Any, plan: Plan) -> int:
    """A generous estimate of the bytes that one compiled run takes while it trains."""
    kernels = [x for x in jax.tree.leaves(state_shapes(algo).params) if x.ndim > 1]
    units = algo.model.encoder.size + sum(x.shape[-1] for x in kernels)
    rows = min(plan.steps_per_update, block_rows(algo))
    instance = _size(jax.eval_shape(lambda: env.reset(jax.random.key(0))))
    stored = sum(least_ram(algo, plan, 0).values()) + 4 * plan.num_envs * instance
    return 2 * stored + 6 * 4 * units * rows  # about six floats a unit a row, with derivatives


def check_ram(needs: dict[str, int], limit: int, what: str) -> None:
    """Raise, with the size and the setting to change, if `needs` add up to more than `limit`."""
    if (total := sum(needs.values())) > limit:
        raise InputError(
            f"{what} needs at least {_readable(total)} of RAM, and the limit is "
            f"{_readable(limit)}: lower {max(needs, key=lambda name: needs[name])}"
        )


def _readable(size: int) -> str:
    power = min(max((size.bit_length() - 1) // 10, 1), len(_UNITS))
    return f"{size / 1024**power:,.1f} {_UNITS[power - 1]}"
