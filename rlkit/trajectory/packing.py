"""Packing episodes of different lengths into time-major arrays, with padding steps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit.pytrees import take


class Episode(NamedTuple):
    """One episode of `n` steps, or a part of one.

    Attributes:
        observation: A pytree of `[n + 1, ...]` or a list of `n + 1`, the final one included.
        action: Raw samples, `[n, ...]`.
        log_prob: Of those samples under the policy that acted, `[n]`.
        reward: `[n]`.
        terminated: Whether the last step ended the task. If not, it bootstraps.
        first: Whether `observation[0]` begins the episode, so that carries reset.
        signals: Name -> `[n]`. A name that only other episodes have counts 0 here.
    """

    observation: Any
    action: Any
    log_prob: Any
    reward: Any
    terminated: Any = False
    first: bool = True
    signals: Mapping[str, Any] = {}


# What a step holds. Packing, and the drivers' rollouts, carry whatever `Episode` lists.
STEP_FIELDS = tuple(name for name in Episode._fields if name not in ("observation", "first"))


def padded_length(steps: int) -> int:
    """The next of four lengths per doubling (..., 128, 160, 192, 224, 256, ...), at least 8."""
    quarter = 2 ** max(steps.bit_length() - 3, 0)  # of the power of two at or below `steps`
    spacing = max(quarter, 8)
    return math.ceil(steps / spacing) * spacing


def pack(envs: Sequence[Sequence[Episode | Mapping[str, Any]]]) -> dict[str, Any]:
    """Lay each environment's episodes end to end. Returns a `Trajectory`'s arrays by name."""
    if not envs or not all(envs):
        raise ValueError("episodes must hold at least one episode for each environment")
    checked = [[_checked(episode) for episode in episodes] for episodes in envs]
    signals = {name for episodes in checked for episode in episodes for name in episode.signals}
    try:
        columns = [_lay_out(episodes, signals) for episodes in checked]
        observation, continues, steps = jax.tree.map(_side_by_side, *columns)
    except ValueError as error:
        raise ValueError(f"all observations, and all actions, need one shape: {error}") from error
    return {"observation": observation, "first": ~continues, **take(steps, np.s_[:-1])}


def _side_by_side(*columns: np.ndarray) -> np.ndarray:
    """Arrays with a row for each observation as one, `[T + 1, B, ...]`."""
    steps = padded_length(max(map(len, columns)) - 1)
    return np.stack([_padded(column, steps + 1) for column in columns], axis=1)


def _padded(x: np.ndarray, rows: int) -> np.ndarray:
    return np.concatenate([x, np.zeros((rows - len(x), *x.shape[1:]), x.dtype)])


def _is_list(x: Any) -> bool:
    return isinstance(x, list)


def _as_arrays(x: Any) -> Any:
    """`x` as an array; a list of dicts or tuples as a dict or tuple of arrays."""
    if _is_list(x) and x and isinstance(x[0], dict | tuple):
        return jax.tree.map(lambda *steps: np.stack(steps), *x, is_leaf=_is_list)
    return np.asarray(x)


def _checked(given: Episode | Mapping[str, Any]) -> Episode:
    """The episode with arrays in its fields, and with a flag of `terminated` for each step."""
    episode = Episode(**given) if isinstance(given, Mapping) else Episode(*given)
    reward = np.asarray(episode.reward, np.float32)
    if reward.ndim != 1 or not reward.size:
        raise ValueError(f"an episode's reward must be [n] with n > 0, got {reward.shape}")
    steps = len(reward)
    ended = np.ravel(episode.terminated).astype(bool)
    if len(ended) not in (1, steps) or ended[:-1].any():
        raise ValueError(
            "an episode's terminated must be one flag, or one a step and true only at its last step"
        )
    episode = episode._replace(
        observation=jax.tree.map(_as_arrays, episode.observation, is_leaf=_is_list),
        action=jax.tree.map(_as_arrays, episode.action, is_leaf=_is_list),
        log_prob=np.asarray(episode.log_prob, np.float32),
        reward=reward,
        terminated=(np.arange(steps) == steps - 1) & ended[-1],
        signals={name: np.asarray(x, np.float32) for name, x in episode.signals.items()},
    )
    for name in ("observation", *STEP_FIELDS):
        rows = steps + 1 if name == "observation" else steps
        for leaf in jax.tree.leaves(getattr(episode, name)):
            if leaf.shape[:1] != (rows,):
                raise ValueError(
                    f"an episode of {steps} steps needs {rows} rows of {name}, got {leaf.shape}"
                )
    return episode


def _lay_out(episodes: list[Episode], signals: set[str]) -> Any:
    """Join one environment's episodes into arrays with a row for each observation.

    Returns:
        The observations; the opposite of `first`, so that padding is `first`; and the steps.
    """
    parts = []
    for index, episode in enumerate(episodes):
        steps = {name: getattr(episode, name) for name in STEP_FIELDS}
        steps["signals"] = dict.fromkeys(signals, np.zeros_like(episode.reward)) | steps["signals"]
        steps = jax.tree.map(lambda x: _padded(x, len(x) + 1), steps)
        begins = bool(episode.first) or index > 0
        part = episode.observation, ~np.append(begins, episode.terminated), steps
        # A terminal observation is never read, so the next episode's first takes its row.
        if episode.terminated[-1] and index + 1 < len(episodes):
            part = take(part, np.s_[:-1])
        parts.append(part)
    return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)
