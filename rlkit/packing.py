"""The one packer: ragged episodes into time-major columns, padded with fillers."""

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
    """

    observation: Any
    action: Any
    log_prob: Any
    reward: Any
    terminated: Any = False
    first: bool = True


def padded_length(steps: int) -> int:
    """The next of four lengths per doubling (..., 128, 160, 192, 224, 256, ...), at least 8."""
    grain = max(8, 1 << max(steps.bit_length() - 3, 0))
    return -(-steps // grain) * grain


def pack(columns: Sequence[Sequence[Episode | Mapping[str, Any]]]) -> dict[str, Any]:
    """Lay each column's episodes end to end, and return the arrays of a `Trajectory` by name."""
    if not columns or not all(columns):
        raise ValueError("episodes must hold at least one episode for each column")
    checked = [[_checked(episode) for episode in column] for column in columns]
    expected = _step_shapes(checked[0][0])
    for shapes in (_step_shapes(episode) for column in checked for episode in column):
        if shapes != expected:
            raise ValueError(
                f"all observations, and all actions, must have one shape: {shapes} and {expected}"
            )
    laid = [_lay_out(column) for column in checked]
    rows = padded_length(max(len(column["first"]) for column in laid) - 1) + 1

    def stack(name: str, fill: Any = 0) -> Any:
        def padded(x: np.ndarray) -> np.ndarray:
            return np.concatenate([x, np.full((rows - len(x), *x.shape[1:]), fill, x.dtype)])

        return jax.tree.map(
            lambda *xs: np.stack([padded(x) for x in xs], axis=1), *(c[name] for c in laid)
        )

    steps = {name: stack(name)[:-1] for name in ("action", "log_prob", "reward", "terminated")}
    return {"observation": stack("observation"), "first": stack("first", True), **steps}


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
    episode = Episode(**given) if isinstance(given, Mapping) else Episode(*given)
    ended = np.atleast_1d(np.asarray(episode.terminated, bool))
    episode = episode._replace(
        observation=_as_arrays(episode.observation),
        action=np.asarray(episode.action),
        log_prob=np.asarray(episode.log_prob, np.float32),
        reward=np.asarray(episode.reward, np.float32),
    )
    if episode.reward.ndim != 1 or not episode.reward.size:
        raise ValueError(f"an episode's reward must be [n] with n > 0, got {episode.reward.shape}")
    steps = len(episode.reward)
    for name, rows in (("observation", steps + 1), ("action", steps), ("log_prob", steps)):
        for leaf in jax.tree.leaves(getattr(episode, name)):
            if leaf.shape[:1] != (rows,):
                raise ValueError(
                    f"an episode of {steps} steps needs {rows} rows of {name}, got {leaf.shape}"
                )
    if ended.shape not in ((1,), (steps,)) or ended[:-1].any():
        raise ValueError(
            "an episode's terminated must be one flag, or one a step and true only at its last step"
        )
    return episode._replace(terminated=ended[-1])


def _lay_out(episodes: list[Episode]) -> dict[str, Any]:
    """One row per observation. A terminal observation is never read, so it gives way."""
    parts = []
    for index, episode in enumerate(episodes):
        steps = len(episode.reward)
        row = np.arange(steps + 1)
        part = {
            name: np.concatenate([x, np.zeros_like(x[:1])])
            for name, x in zip(("action", "log_prob", "reward"), episode[1:4], strict=True)
        }
        part["observation"] = episode.observation
        part["first"] = (row == 0) & (episode.first or index > 0)
        part["first"][-1] = episode.terminated
        part["terminated"] = (row == steps - 1) & episode.terminated
        if episode.terminated and index + 1 < len(episodes):
            part = jax.tree.map(lambda x: x[:-1], part)
        parts.append(part)
    return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)
