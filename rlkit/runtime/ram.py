"""How much RAM this machine and its devices have, and the refusal of what needs more."""

import contextlib
import itertools
import re
from pathlib import Path
from typing import Any

import jax
import psutil

from rlkit.errors import InputError

_GROUPS = Path("/sys/fs/cgroup")
_OWN_GROUPS = Path("/proc/self/cgroup")
_MEMORY_GROUP = re.compile(r"(?m)^\d+:(?:[^:]*memory[^:]*)?:(.*)$")  # a line of that file
_LIMIT_FILES = ("{}/memory.max", "memory/{}/memory.limit_in_bytes")  # of a group; versions 2 and 1
_UNITS = ("KiB", "MiB", "GiB", "TiB")


def host_ram() -> int:
    """The bytes of this machine, or fewer if a control group says so, as a container's does."""
    groups = ["/"]
    with contextlib.suppress(OSError):  # only Linux has them
        groups += _MEMORY_GROUP.findall(_OWN_GROUPS.read_text())
    limits = [psutil.virtual_memory().total]
    for group in (Path(name.strip("/")) for name in groups):
        for folder, file in itertools.product((group, *group.parents), _LIMIT_FILES):
            with contextlib.suppress(OSError, ValueError):  # no such file, or it says "max"
                limits.append(int((_GROUPS / file.format(folder)).read_text()))
    return min(limits)


def total_ram(devices: list[Any]) -> int:
    """The bytes of these accelerators, or else of this machine."""
    return sum(_accelerator_ram(devices)) or host_ram()


def ram_per_copy(devices: list[Any] | None = None) -> int:
    """The most bytes that a run may need, since each of its devices holds a whole copy."""
    limits = _accelerator_ram(devices or [])
    return min(limits) or host_ram() // len(limits)


def _accelerator_ram(devices: list[Any]) -> list[int]:
    """The bytes of each of these that is this process's, or else of its first. A CPU has 0."""
    ours = {device for device in devices if device.process_index == jax.process_index()}
    return [(x.memory_stats() or {}).get("bytes_limit", 0) for x in ours or jax.local_devices()[:1]]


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
