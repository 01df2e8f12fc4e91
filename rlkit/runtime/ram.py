"""How much RAM this machine and its devices have, and the refusal of what needs more."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import psutil

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.errors import InputError

_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_UNITS = ("KiB", "MiB", "GiB", "TiB")


def host_ram() -> int:
    """The bytes of this machine, or fewer if a container, a control group or Slurm says so."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with contextlib.suppress(OSError, ValueError):  # no such file, or it says "max"
            limits.append(int(file.read_text()))
    with contextlib.suppress(KeyError, ValueError):
        limits.append(_slurm_megabytes() * 2**20)
    return min(limit for limit in limits if limit > 0)  # Slurm's 0 is no limit


def _slurm_megabytes() -> int:
    if "SLURM_MEM_PER_NODE" in os.environ:
        return int(os.environ["SLURM_MEM_PER_NODE"])
    return int(os.environ["SLURM_MEM_PER_CPU"]) * int(os.environ["SLURM_CPUS_ON_NODE"])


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


def check_ram(needs: dict[str, int], limit: int, what: str) -> None:
    """Raise, with the size and the setting to change, if `needs` add up to more than `limit`."""
    total = sum(needs.values())
    if total > limit:
        raise InputError(
            f"{what} needs at least {_readable(total)} of RAM, and the limit is "
            f"{_readable(limit)}: lower {max(needs, key=lambda name: needs[name])}"
        )


def _readable(size: int) -> str:
    power = min(max((size.bit_length() - 1) // 10, 1), len(_UNITS))
    return f"{size / 1024**power:,.1f} {_UNITS[power - 1]}"
