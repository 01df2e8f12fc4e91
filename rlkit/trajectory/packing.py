"""The one packer: ragged episodes into time-major arrays, with padding steps."""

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
    grain = max(8, 1 << max(steps.bit_length() - 3, 0))
    return -(-steps // grain) * grain


def pack(envs: Sequence[Sequence[Episode | Mapping[str, Any]]]) -> dict[str, Any]:
    """Lay each environment's episodes end to end. Returns a `Trajectory`'s arrays by name."""
    if not envs or not all(envs):
        raise ValueError("episodes must hold at least one episode for each environment")
    checked = [[_checked(episode) for episode in episodes] for episodes in envs]
    signals = {name for episodes in checked for episode in episodes for name in episode.signals}
    expected = _step_shapes(checked[0][0])
    for shapes in (_step_shapes(episode) for episodes in checked for episode in episodes):
        if shapes != expected:
            raise ValueError(
                f"all observations, and all actions, must have one shape: {shapes} and {expected}"
            )
    laid = [_lay_out(episodes, signals) for episodes in checked]
    rows = padded_length(max(len(env["first"]) for env in laid) - 1) + 1

    def stack(name: str, fill: Any = 0) -> Any:
        def padded(x: np.ndarray) -> np.ndarray:
            return np.concatenate([x, np.full((rows - len(x), *x.shape[1:]), fill, x.dtype)])

        return jax.tree.map(
            lambda *xs: np.stack([padded(x) for x in xs], axis=1), *(env[name] for env in laid)
        )

    steps = jax.tree.map(lambda x: x[:-1], {name: stack(name) for name in STEP_FIELDS})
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
        signals={name: np.asarray(x, np.float32) for name, x in episode.signals.items()},
    )
    if episode.reward.ndim != 1 or not episode.reward.size:
        raise ValueError(f"an episode's reward must be [n] with n > 0, got {episode.reward.shape}")
    steps = len(episode.reward)
    if ended.shape not in ((1,), (steps,)) or ended[:-1].any():
        raise ValueError(
            "an episode's terminated must be one flag, or one a step and true only at its last step"
        )
    episode = episode._replace(terminated=(np.arange(steps) == steps - 1) & ended[-1])
    for name, rows in {"observation": steps + 1, **dict.fromkeys(STEP_FIELDS, steps)}.items():
        for leaf in jax.tree.leaves(getattr(episode, name)):
            if leaf.shape[:1] != (rows,):
                raise ValueError(
                    f"an episode of {steps} steps needs {rows} rows of {name}, got {leaf.shape}"
                )
    return episode


def _lay_out(episodes: list[Episode], signals: set[str]) -> dict[str, Any]:
    """One row per observation. A terminal observation is never read, so it gives way."""
    parts = []
    for index, episode in enumerate(episodes):
        part = {name: getattr(episode, name) for name in STEP_FIELDS}
        part["signals"] = dict.fromkeys(signals, np.zeros_like(episode.reward)) | part["signals"]
        part = jax.tree.map(lambda x: np.concatenate([x, np.zeros_like(x[:1])]), part)
        part["observation"] = episode.observation
        part["first"] = np.append(bool(episode.first) or index > 0, episode.terminated)
        if episode.terminated[-1] and index + 1 < len(episodes):
            part = jax.tree.map(lambda x: x[:-1], part)
        parts.append(part)
    return jax.tree.map(lambda *xs: np.concatenate(xs), *parts)
