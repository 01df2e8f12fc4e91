"""Environments: the compiled protocol, built-in tasks, and adapters for other suites."""

from rlkit.envs.compiled import CompiledEnv, is_compiled
from rlkit.envs.descriptions import describe, from_description
from rlkit.envs.host import HostEnv, Pool, Step
from rlkit.envs.registry import available, make

__all__ = [
    "CompiledEnv",
    "HostEnv",
    "Pool",
    "Step",
    "available",
    "describe",
    "from_description",
    "is_compiled",
    "make",
]
