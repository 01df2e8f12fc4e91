"""The algorithms by name. A name gives a class its flags, and lets its saved runs load."""

import re

from rlkit.algorithms.a3c import A3C
from rlkit.algorithms.base import Algorithm
from rlkit.algorithms.bc import BC
from rlkit.algorithms.cpo import CPO
from rlkit.algorithms.crossq import CrossQ
from rlkit.algorithms.dqn import DQN
from rlkit.algorithms.iql import IQL
from rlkit.algorithms.lagrangian_ppo import LagrangianPPO
from rlkit.algorithms.ppo import PPO
from rlkit.algorithms.pqn import PQN
from rlkit.algorithms.replay_a3c import ReplayA3C
from rlkit.algorithms.sac import SAC
from rlkit.algorithms.td3 import TD3
from rlkit.algorithms.td3_bc import TD3BC
from rlkit.algorithms.trpo import TRPO
from rlkit.descriptions.values import CUSTOM
from rlkit.errors import InputError, suggest

# Where a class has two names, the first is that of its asynchronous runs.
ALGORITHMS: dict[str, type[Algorithm]] = {
    "trpo": TRPO,
    "a3c": A3C,
    "a2c": A3C,
    "ppo": PPO,
    "replay-a3c": ReplayA3C,
    "sac": SAC,
    "crossq": CrossQ,
    "td3": TD3,
    "dqn": DQN,
    "pqn": PQN,
    "cpo": CPO,
    "lagrangian-ppo": LagrangianPPO,
    "iql": IQL,
    "td3-bc": TD3BC,
    "bc": BC,
}
# What a name says beyond its class: "a3c" is "a2c" with asynchronous workers.
NAMED_OPTIONS = {"a3c": {"workers": 4, "asynchronous": True}}


def registered_name(name: str) -> str:
    """The key of `ALGORITHMS` that `name` spells, such as "lagrangian-ppo" for "LagrangianPPO"."""
    if name in ALGORITHMS:
        return name
    keys = {_letters(key): key for key in ALGORITHMS}
    if _letters(name) not in keys:
        raise InputError(f"unknown algorithm {name!r:.200}{suggest(name, ALGORITHMS)}")
    return keys[_letters(name)]


def _letters(name: str) -> str:
    return re.sub("[-_+]", "", str(name).lower())


def algorithm_named(name: str) -> type[Algorithm]:
    """The class that a name stands for."""
    return ALGORITHMS[registered_name(name)]


def name_of(algo: Algorithm, asynchronous: bool) -> str:
    """The name that a run of `algo` is saved under; `CUSTOM` for a class of the user's."""
    names = [name for name, kind in ALGORITHMS.items() if kind is type(algo)] or [CUSTOM]
    return names[0 if asynchronous else -1]
