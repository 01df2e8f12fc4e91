"""An algorithm for a caller that never steps the environment, which may then be one instance."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import gymnasium

from rlkit import envs, presets
from rlkit.algorithms import Algorithm
from rlkit.training.fit import check_algorithm, check_fit
from rlkit.training.resolving import resolve


class _Borrowed(gymnasium.Wrapper):
    """It stays its owner's to close."""

    def close(self) -> None:
        pass


def algorithm_for(algo: Algorithm | str, env: Any, settings: Mapping[str, Any]) -> Algorithm:
    """The algorithm that a name stands for on `env`, or `algo` itself once it is seen to fit."""
    if env is None:
        return check_algorithm(algo)
    arguments = dict(settings)
    if isinstance(env, gymnasium.Env):
        instance = env
        if isinstance(algo, str) and instance.spec:
            arguments["preset"] = presets.preset(algo, instance.spec.id)
        env = envs.make(lambda: _Borrowed(instance))  # which may reset it, to look for a mask
        env = dataclasses.replace(env, goals=envs.goals_of(instance))  # which do not reset it
    spec = resolve(algo, env, arguments)
    check_fit(spec.algo, spec.env)
    return spec.algo
