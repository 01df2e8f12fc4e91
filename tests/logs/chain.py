"""Logs with known values: each of four steps pays a steady part, less the action's error."""

import numpy as np
import pandas as pd
from gymnasium import spaces

import rlkit

LENGTH, STEADY = 4, 500.0
POWER = spaces.Box(-10, 10, (1,))
COLUMNS = {"observations": ("hour", "wanted"), "actions": "power", "reward": "pay"}
COLUMNS |= {"episode": "day", "time": "hour", "terminated": "end"}
SMALL = {"hidden": (16, 16), "batch_size": 32, "rollout_length": 10, "progress": False}


def frame(days=300, noise=4.0, bias=0.0, seed=0):
    """The best power is the wanted one, which lies in [-5, 5]."""
    generator = np.random.default_rng(seed)
    day, hour = np.divmod(np.arange(days * LENGTH), LENGTH)
    wanted = generator.uniform(-5, 5, len(day))
    power = np.clip(generator.normal(wanted + bias, noise), -10, 10)
    steps = {"day": day, "hour": hour, "wanted": wanted, "power": power}
    return pd.DataFrame(steps | {"pay": STEADY - np.abs(power - wanted), "end": hour == LENGTH - 1})


def dataset(table=None, **changes):
    table = frame() if table is None else table
    return rlkit.Dataset.from_table(table, **COLUMNS | {"action_space": POWER} | changes)


def true_return(run):
    table = frame(seed=1)
    errors = np.abs(np.ravel(run.policy()(table)) - table.wanted)
    return LENGTH * (STEADY - errors.mean())
