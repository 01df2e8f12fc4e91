"""Tuned settings per task, by the names of the command line's flags."""

from typing import Any

from rlkit.errors import suggest

__all__ = ["preset"]

_GENERAL: dict[str, dict[str, Any]] = {
    "trpo": {},
    "ppo": {},
    "a2c": {},
    "a3c": {"workers": 4, "asynchronous": True},
    "replay-a3c": {"value_network": "shared", "activation": "relu"},
}


def preset(algorithm: str, env_id: str) -> dict[str, Any]:
    """The settings for `algorithm` on a task; general ones if the task has none of its own."""
    if algorithm not in _GENERAL:
        raise ValueError(f"unknown algorithm {algorithm!r}{suggest(algorithm, _GENERAL)}")
    return {"steps": 200_000, **_GENERAL[algorithm]}
