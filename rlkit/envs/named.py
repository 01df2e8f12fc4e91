"""The user's own code by name: `module:Class`, `module:function`, and wrappers."""

import importlib
import inspect
import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import gymnasium
import jax

from rlkit.envs.compiled import Fixed, SuiteEnv, as_compiled
from rlkit.envs.options import EnvOptions, check_arguments
from rlkit.errors import InputError, InputTypeError, missing_extra, suggest

Wrapper = Callable[[gymnasium.Env], gymnasium.Env]
_PREFIXES = ["rlkit", "gymnasium", "envpool", "gymnax", "playground"]


def import_module(module: str, name: str) -> ModuleType:
    """Import the module that the id `name` begins with."""
    if "/" in module or "\\" in module or (module.endswith(".py") and os.path.isfile(module)):
        raise InputError(
            f"{name!r} names a file: name its module as `import` would, such as tasks:Battery for "
            "tasks.py in the current folder"
        )
    try:
        return importlib.import_module(module)
    except Exception as error:  # a module's own code can fail in any way
        hint = suggest(module, _PREFIXES)
        is_absent = isinstance(error, ModuleNotFoundError) and module.startswith(str(error.name))
        if is_absent and getattr(error, "name", None) in ("mpe2", "pettingzoo"):
            raise missing_extra(module.partition(".")[0], "multi-agent") from error
        is_misspelt = is_absent and hint.endswith("?")
        raise InputError(
            f"unknown environment or wrapper {name!r}: the module {module!r} cannot be imported "
            f"({type(error).__name__}: {error}){hint if is_misspelt else ''}"
        ) from error


def find_code(name: str) -> Callable[..., Any] | None:
    """The class or function that `module:name` names; None for what may be a Gymnasium id."""
    prefix, _, path = name.rpartition(":")
    module = import_module(prefix, name)
    found: Any = module
    for part in path.split("."):
        found = getattr(found, part, None)
    if callable(found):
        return found
    if not path.isidentifier() or any(spec.name == path for spec in gymnasium.registry.values()):
        return None
    if found is not None:
        raise InputError(f"{name!r} must be a class or a function, got a {type(found).__name__}")
    known = [key for key, x in vars(module).items() if callable(x) and not key.startswith("_")]
    raise InputError(
        f"unknown environment or wrapper {name!r}: {getattr(module, '__file__', None) or prefix} "
        f"has no {path!r}{suggest(path, known)}"
    )


def find_wrappers(given: Any) -> list[Wrapper]:
    """The option `wrappers` as functions of an environment, the innermost first."""
    if isinstance(given, list | tuple):
        return [wrapper for part in given for wrapper in find_wrappers(part)]
    wrapper = find_code(given) if isinstance(given, str) and ":" in given else given
    if not callable(wrapper):
        raise InputError(
            f"a wrapper must be a class or a function, or name one as module:Class, got {given!r}"
        )
    return [wrapper]


def wrapped(env: Any, wrappers: Sequence[Wrapper]) -> Any:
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
        env = wrapper(env)
        if not isinstance(env, gymnasium.Env):
            raise InputTypeError(
                f"the wrapper {name} must return a gymnasium.Env, got {type(env).__name__}"
            )
    return env


@jax.tree_util.register_pytree_node_class
class NamedEnv(SuiteEnv):
    """A compiled environment that remembers the name and the options that it was made from."""

    def __init__(self, name: str, options: EnvOptions, inner: Any) -> None:
        self.id = name
        self.options = options
        self._inner = inner

    def tree_flatten(self) -> tuple[tuple[Any], Fixed]:
        return (self._inner,), _Origin(self.options, content=self.id)

    @classmethod
    def tree_unflatten(cls, origin: Any, children: Any) -> "NamedEnv":
        return cls(origin.content, origin.value, *children)

    def replace(self, **changes: Any) -> "NamedEnv":
        code: Any = find_code(self.id)
        check_arguments(self.id, code, changes, {})
        options = {**self.options, **changes}
        return NamedEnv(self.id, options, as_compiled(code(**options), {}))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)


class _Origin(Fixed):
    """Options that compare by their environment's name, so that other floats compile nothing."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Origin, (self.value, self.content)
