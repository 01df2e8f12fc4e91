"""The user's own code by name: `module:Class`, `module:function`, and wrappers."""

import functools
import importlib
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import jax

from rlkit.envs.compiled import Fixed, SuiteEnv, as_compiled
from rlkit.envs.flags import check_flag_arguments
from rlkit.errors import InputError, InputTypeError, suggest


def import_module(module: str, name: str) -> Any:
    """The module that `name` begins with."""
    if "/" in module or "\\" in module or _is_file(module):
        raise InputError(
            f"{name!r} names a file: name its module as `import` would, such as tasks:Battery for "
            "tasks.py in the current folder"
        )
    try:
        return importlib.import_module(module)
    except Exception as error:  # a module's own code can fail in any way
        is_absent = isinstance(error, ModuleNotFoundError) and module.startswith(str(error.name))
        hint = (
            suggest(module, ["rlkit", "gymnasium", "envpool", "gymnax", "playground"]) * is_absent
        )
        raise InputError(
            f"unknown environment or wrapper {name!r}: the module {module!r} cannot be imported "
            f"({type(error).__name__}: {error}){hint if hint.endswith('?') else ''}"
        ) from error


def _is_file(module: str) -> bool:
    return module.endswith(".py") and os.path.isfile(module)


def find_code(name: str) -> Callable[..., Any] | None:
    """The class or function that `module:name` names; None for what may be a Gymnasium id."""
    prefix, _, path = name.rpartition(":")
    module = import_module(prefix, name)
    found = functools.reduce(lambda x, part: getattr(x, part, None), path.split("."), module)
    if callable(found):
        return found
    if not path.isidentifier() or any(x.name == path for x in gymnasium.registry.values()):
        return None
    if found is not None:
        raise InputError(f"{name!r} must be a class or a function, got a {type(found).__name__}")
    known = [key for key, x in vars(module).items() if callable(x) and not key.startswith("_")]
    raise InputError(
        f"unknown environment or wrapper {name!r}: {getattr(module, '__file__', None) or prefix} "
        f"has no {path!r}{suggest(path, known)}"
    )


def find_wrappers(given: Any) -> list[Callable[[Any], Any]]:
    """The option `wrappers` as functions of an environment, the innermost first."""
    found: list[Any] = []
    for wrapper in given if isinstance(given, list | tuple) else [given]:
        found.append(find_code(wrapper) if isinstance(wrapper, str) and ":" in wrapper else wrapper)
        if not callable(found[-1]):
            raise InputError(
                f"a wrapper must be a class or a function, or name one as module:Class, "
                f"got {wrapper!r}"
            )
    return found


def wrapped(env: Any, wrappers: Sequence[Callable[[Any], Any]]) -> Any:
    """One Gymnasium environment inside its wrappers."""
    for wrapper in wrappers:
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"wrappers need one Gymnasium environment, got {type(env).__name__}")
        name = getattr(wrapper, "__name__", wrapper)
        try:
            inspect.signature(wrapper).bind(env)
        except TypeError as error:
            raise InputTypeError(
                f"the wrapper {name} cannot be called with an environment alone ({error}): "
                "name a function that passes its other arguments"
            ) from error
        if not isinstance(env := wrapper(env), gymnasium.Env):
            raise InputTypeError(
                f"the wrapper {name} must return a gymnasium.Env, got {type(env).__name__}"
            )
    return env


@jax.tree_util.register_pytree_node_class
class NamedEnv(SuiteEnv):
    """A compiled environment that remembers the name and the options that it was made from."""

    def __init__(self, origin: Fixed, inner: Any) -> None:
        self._origin, self._inner = origin, inner

    @classmethod
    def create(cls, name: str, options: Mapping[str, Any], inner: Any) -> "NamedEnv":
        return cls(_Origin((name, dict(options)), name), inner)

    def tree_flatten(self) -> tuple[tuple[Any], Fixed]:
        return (self._inner,), self._origin

    @classmethod
    def tree_unflatten(cls, origin: Fixed, children: Any) -> "NamedEnv":
        return cls(origin, *children)

    @property
    def id(self) -> str:
        return self._origin.value[0]

    @property
    def options(self) -> dict[str, Any]:
        return self._origin.value[1]

    def replace(self, **changes: Any) -> "NamedEnv":
        options, code = self.options | changes, find_code(self.id)
        assert code is not None
        check_flag_arguments(code, changes)
        return self.create(self.id, options, as_compiled(code(**options), {}))

    def step(self, state: Any, action: Any, key: Any) -> tuple[Any, ...]:
        return self._inner.step(state, action, key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)


class _Origin(Fixed):
    """It compares by the name alone, so that other floats among the options compile nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Origin, (self.value, self.content)
