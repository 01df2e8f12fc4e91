"""One `gymnasium.Env` of the user's, where only its spaces and its task are wanted."""

from typing import Any

import gymnasium

from rlkit import envs, presets


class _Borrowed(gymnasium.Wrapper):
    """It stays its owner's to close."""

    def close(self) -> None:
        pass


def described(env: Any) -> Any:
    """`env` in a form that `envs.make` takes, which may reset an instance to look for its mask."""
    return envs.make(lambda: _Borrowed(env)) if isinstance(env, gymnasium.Env) else env


def preset_of(algorithm: str, env: Any) -> dict[str, Any] | None:
    """The preset for the id that an instance was made from; None for anything else."""
    if not isinstance(env, gymnasium.Env) or env.spec is None:
        return None
    return presets.preset(algorithm, env.spec.id)
