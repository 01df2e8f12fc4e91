"""Tells the author of an environment what is wrong with it."""

from typing import Any

import gymnasium

from rlkit.envs import check_compiled, check_host
from rlkit.envs.host import HostEnv
from rlkit.envs.problems import Problems
from rlkit.envs.registry import make
from rlkit.hyperparameters import check_count


def check(env: Any, *, steps: int = 1000, seed: int = 0) -> None:
    """Play `env` with random actions, and raise one error that lists every problem found.

    It looks at shapes, dtypes, values outside the space or not finite, a state whose structure
    changes, code that `jit` cannot trace, and a reset that ignores its seed.

    Args:
        env: Anything that `make` takes, or one `gymnasium.Env`.
        steps: How many steps to play, over as many episodes as that takes.
        seed: Of the resets and the actions.

    Raises:
        ValueError: If there is any problem.
    """
    steps = check_count("steps", steps)
    seed = check_count("seed", seed, at_least=0)
    problems = Problems(strict=True)
    if isinstance(env, gymnasium.vector.VectorEnv) or not isinstance(env, gymnasium.Env):
        env = make(env)
    if isinstance(env, gymnasium.Env):
        if problems.check_spaces(env):
            check_host.play_single(env, steps, seed, problems)
    elif isinstance(env, HostEnv):
        check_host.play(env, steps, seed, problems)
    elif problems.check_spaces(env) and check_compiled.trace(env, problems):
        check_compiled.play(env, steps, seed, problems)
    problems.report()


def check_structure(env: Any) -> None:
    """The part of `check` that compiles and runs nothing. A host environment always passes.

    It allows what a driver can cast without loss, such as an integer reward or a weak type.

    Raises:
        ValueError: If a compiled environment's shapes, dtypes or state cannot be trained on.
    """
    env = make(env)
    problems = Problems(strict=False)
    if not isinstance(env, HostEnv) and problems.check_spaces(env):
        check_compiled.trace(env, problems)
    problems.report()
