"""Packing episodes of different lengths into time-major arrays, with padding steps."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

__all__ = ["Episode", "pack", "padded_length"]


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
    every_episode = [episode for episodes in checked for episode in episodes]
    expected = _step_shapes(every_episode[0])
    for episode in every_episode:
        shapes = _step_shapes(episode)
        if shapes != expected:
            raise ValueError(
                f"all observations, and all actions, must have one shape: {shapes} and {expected}"
            )
    signals = {name for episode in every_episode for name in episode.signals}
    columns = [_lay_out(episodes, signals) for episodes in checked]
    longest = max(len(column["first"]) for column in columns)
    rows = padded_length(longest - 1) + 1  # there is one observation more than there are steps

    def stack(name: str, fill: int = 0) -> Any:
        """One field of all environments, `[rows, B, ...]`."""

        def stack_leaves(*leaves: np.ndarray) -> np.ndarray:
            return np.stack([_padded(leaf, rows, fill) for leaf in leaves], axis=1)

        return jax.tree.map(stack_leaves, *(column[name] for column in columns))

    steps = _without_last_row({name: stack(name) for name in STEP_FIELDS})
    return {"observation": stack("observation"), "first": stack("first", fill=True), **steps}


def _padded(x: np.ndarray, rows: int, fill: int = 0) -> np.ndarray:
    return np.concatenate([x, np.full((rows - len(x), *x.shape[1:]), fill, x.dtype)])


def _without_last_row(tree: Any) -> Any:
    return jax.tree.map(lambda x: x[:-1], tree)


def _as_arrays(tree: Any) -> Any:
    """`tree` with each list as an array; a list of dicts or tuples as a dict or tuple of arrays."""

    def is_list(x: Any) -> bool:
        return isinstance(x, list)

    def convert(x: Any) -> Any:
        if is_list(x) and x and isinstance(x[0], dict | tuple):
            return jax.tree.map(lambda *steps: np.stack(steps), *x, is_leaf=is_list)
        return np.asarray(x)

    return jax.tree.map(convert, tree, is_leaf=is_list)


def _step_shapes(episode: Episode) -> Any:
    return jax.tree.map(lambda x: list(x.shape[1:]), (episode.observation, episode.action))


def _checked(given: Episode | Mapping[str, Any]) -> Episode:
    """The episode with arrays in its fields, and with a flag of `terminated` for each step."""
    episode = Episode(**given) if isinstance(given, Mapping) else Episode(*given)
    ended = np.atleast_1d(np.asarray(episode.terminated, bool))
    episode = episode._replace(
        observation=_as_arrays(episode.observation),
        action=np.asarray(episode.action),
        log_prob=np.asarray(episode.log_prob, np.float32),
        reward=np.asarray(episode.reward, np.float32),
        signals={name: np.asarray(x, np.float32) for name, x in episode.signals.items()},
    )
    if episode.reward.ndim != 1 or not episode.reward.size:
        raise ValueError(f"an episode's reward must be [n] with n > 0, got {episode.reward.shape}")
    steps = len(episode.reward)
    if ended.shape not in ((1,), (steps,)) or ended[:-1].any():
        raise ValueError(
            "an episode's terminated must be one flag, or one a step and true only at its last step"
        )
    is_last = np.arange(steps) == steps - 1
    episode = episode._replace(terminated=is_last & ended[-1])
    for name in ("observation", *STEP_FIELDS):
        rows = steps + 1 if name == "observation" else steps
        for leaf in jax.tree.leaves(getattr(episode, name)):
            if leaf.shape[:1] != (rows,):
                raise ValueError(
                    f"an episode of {steps} steps needs {rows} rows of {name}, got {leaf.shape}"
                )
    return episode


def _lay_out(episodes: list[Episode], signals: set[str]) -> dict[str, Any]:
    """Join one environment's episodes into arrays with a row for each observation."""
    parts = []
    for index, episode in enumerate(episodes):
        part = {name: getattr(episode, name) for name in STEP_FIELDS}
        part["signals"] = dict.fromkeys(signals, np.zeros_like(episode.reward)) | part["signals"]
        part = jax.tree.map(lambda x: _padded(x, len(x) + 1), part)
        part["observation"] = episode.observation
        begins = bool(episode.first) or index > 0
        part["first"] = np.append(begins, episode.terminated)
        # A terminal observation is never read, so the next episode's first takes its row.
        if episode.terminated[-1] and index + 1 < len(episodes):
            part = _without_last_row(part)
        parts.append(part)
    return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)
