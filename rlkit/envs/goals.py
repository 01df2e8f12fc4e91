"""A task's `compute_reward` and `compute_terminated`, as a function for compiled programs."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.descriptions.spaces import seeded
from rlkit.envs.boundary import reset_env
from rlkit.envs.compiled import fixed, is_compiled
from rlkit.envs.layers import method_of
from rlkit.envs.numpy_tracing import through_jax
from rlkit.errors import InputError

_KEYS = ("achieved_goal", "desired_goal")
_METHODS = ("compute_reward", "compute_terminated")
_EXAMPLES = 7

Outcomes = tuple[Any, Any]  # rewards and terminations


class _NoInfo(dict):
    """A step's `info` is not stored, and would be that of another goal."""

    def _refuse(self, name: Any, *_: Any) -> NoReturn:
        raise LookupError(f"it reads info[{name!r}], which a relabelled step does not have")

    __getitem__ = __contains__ = get = _refuse


class Goals:
    """The rewards and terminations of any goals. It runs in the program if it can be traced.

    Args:
        build: Gives the environment that has the methods. It is called when they are first needed.
        space: Of its observations.
        identity: Equal for environments whose methods give equal results.
    """

    def __init__(self, build: Callable[[], Any], space: spaces.Dict, identity: Hashable) -> None:
        self._build = build
        self._space = space
        self._identity = identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Goals) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return Goals, (self._build, self._space, self._identity)

    def __call__(self, achieved: Array, desired: Array) -> Outcomes:
        """For raw goals `[T, B, ...]`, the rewards and the terminations, `[T, B]`."""
        rows = (jax.lax.collapse(x, 0, 2) for x in (achieved, desired))
        reward, terminated = self._on_rows(*rows)
        return reward.reshape(achieved.shape[:2]), terminated.reshape(achieved.shape[:2])

    def check(self) -> None:
        """Raise if the methods fail on goals of the space."""
        self._on_rows  # noqa: B018 (choosing it tries them)

    @functools.cached_property
    def _on_rows(self) -> Callable[[Array, Array], Outcomes]:
        """The quickest way to call the methods that gives what they give for one goal at a time."""
        with jax.ensure_compile_time_eval():
            env = self._build()
            compute = functools.partial(_compute, *(method_of(env, name) for name in _METHODS))
            examples = self._examples()
            try:
                expected = _one_by_one(compute, *examples)
            except Exception as error:  # a user's method may raise anything
                raise InputError(
                    f"hindsight cannot use this environment's compute_reward or compute_terminated "
                    f"({error}): make it a function of the two goals, or pass hindsight=0"
                ) from error
            for version in (compute, through_jax(compute)):
                traced = jax.vmap(functools.partial(_traced, version))
                if _gives(traced, examples, expected):
                    return traced
            at_once = functools.partial(_at_once, compute)
            is_batched = _gives(at_once, examples, expected)
        on_host = at_once if is_batched else functools.partial(_one_by_one, compute)
        return functools.partial(self._call_back, on_host)

    def _examples(self) -> tuple[np.ndarray, np.ndarray]:
        """Random goals, of which the first three are achieved."""
        space = seeded(self._space, 0)
        achieved, desired = (
            np.stack([space[key].sample() for _ in range(_EXAMPLES)]) for key in _KEYS
        )
        desired[:3] = achieved[:3]
        return achieved, desired

    def _call_back(self, on_host: Any, achieved: Array, desired: Array) -> Outcomes:
        achieved_type, desired_type = (self._space[key].dtype for key in _KEYS)

        def on_arrays(achieved: Array, desired: Array) -> Outcomes:
            return on_host(np.array(achieved, achieved_type), np.array(desired, desired_type))

        shapes = tuple(jax.ShapeDtypeStruct(achieved.shape[:1], kind) for kind in ("float32", bool))
        return jax.pure_callback(on_arrays, shapes, achieved, desired, vmap_method="sequential")


def _compute(reward_of: Any, termination_of: Any, achieved: Any, desired: Any) -> Outcomes:
    reward = reward_of(achieved, desired, _NoInfo())
    if termination_of is None:
        return reward, np.zeros(np.shape(reward), bool)
    return reward, termination_of(achieved, desired, _NoInfo())


def _traced(compute: Any, achieved: Array, desired: Array) -> Outcomes:
    return _cast(jnp, compute(achieved, desired), ())


def _at_once(compute: Any, achieved: np.ndarray, desired: np.ndarray) -> Outcomes:
    return _cast(np, compute(achieved, desired), len(achieved))


def _one_by_one(compute: Any, achieved: np.ndarray, desired: np.ndarray) -> Outcomes:
    return _cast(np, zip(*map(compute, achieved, desired), strict=True), len(achieved))


def _cast(arrays: Any, outcomes: Any, shape: Any) -> Outcomes:
    """The rewards and the terminations as `arrays`, which is NumPy or JAX's, of one shape."""
    reward, terminated = outcomes
    reward = arrays.asarray(reward, np.float32).reshape(shape)
    return reward, arrays.asarray(terminated, bool).reshape(shape)


def _gives(f: Any, examples: Any, expected: Outcomes) -> bool:
    try:
        reward, terminated = f(*examples)
    except Exception:  # noqa: BLE001 (a user's method may raise anything)
        return False
    return np.allclose(reward, expected[0], 1e-4, 0) and np.array_equal(terminated, expected[1])


def _has_goals(env: Any) -> bool:
    space = getattr(env, "observation_space", None)
    has_keys = isinstance(space, spaces.Dict) and space.keys() >= set(_KEYS)
    return has_keys and method_of(env, "compute_reward") is not None


def goals_like(probe: Any, build: Callable[[], Any]) -> Goals | None:
    """The `Goals` of the Gymnasium environments that `build` makes, if `probe` has any."""

    def begun() -> Any:
        env = build()
        reset_env(env, seed=0)
        return env

    return Goals(begun, probe.observation_space, object()) if _has_goals(probe) else None


def goals_of(env: Any) -> Goals | None:
    """Of a result of `make`, or of one `gymnasium.Env`; None unless it has `compute_reward`."""
    if not (is_compiled(env) or isinstance(env, gymnasium.Env)):
        return getattr(env, "goals", None)
    if not _has_goals(env):
        return None
    return Goals(lambda: env, env.observation_space, fixed(env) if is_compiled(env) else env)
