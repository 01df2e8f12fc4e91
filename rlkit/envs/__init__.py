"""Environments: the compiled protocol, built-in tasks, and adapters for other suites."""

from rlkit.descriptions.values import decoded
from rlkit.envs.checks import check, check_structure
from rlkit.envs.compiled import CompiledEnv, is_compiled
from rlkit.envs.descriptions import describe, from_description, may_name_code
from rlkit.envs.goals import goals_of
from rlkit.envs.host import HostEnv, Pool, Step
from rlkit.envs.redaction import redacted
from rlkit.envs.registry import BUILT_IN, available, hide_secrets, make, names_module
from rlkit.envs.tasks.costs import CostInInfo

__all__ = [
    "BUILT_IN",
    "CompiledEnv",
    "CostInInfo",
    "HostEnv",
    "Pool",
    "Step",
    "available",
    "check",
    "check_structure",
    "decoded",
    "describe",
    "from_description",
    "goals_of",
    "hide_secrets",
    "is_compiled",
    "make",
    "may_name_code",
    "names_module",
    "redacted",
]
