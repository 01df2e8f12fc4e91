"""A search space, and Optuna's proposals from it."""

import contextlib
import math
import numbers
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.hyperparameters import Configurable, describe_settings
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.training.options import Options
from rlkit.training.sweeps.grid import Variant, axis_values
from rlkit.values import unboxed


class Range(NamedTuple):
    """Numbers from `low` to `high`, drawn evenly or evenly in their logarithm."""

    low: Any
    high: Any
    log: bool


Space = dict[str, Range | list[Any]]


def check_space(space: Any) -> Space:
    """A tuple as a `Range`, and any other sequence as a list of choices."""
    if not isinstance(space, Mapping) or not space:
        raise InputTypeError(f"space must map names to ranges or lists of choices, got {space!r}")
    return {
        name: _range(name, x) if isinstance(x, tuple) else list(axis_values(name, x, "space"))
        for name, x in space.items()
    }


def _range(name: str, given: tuple[Any, ...]) -> Range:
    ends = [unboxed(x) for x in given[:2]]
    are_numbers = all(isinstance(x, numbers.Real) and not isinstance(x, bool) for x in ends)
    if len(ends) < 2 or not are_numbers or given[2:] not in ((), ("log",)):
        raise InputError(
            f'the range of {name} must be (low, high) or (low, high, "log"), got {given!r}; '
            "a choice is a list"
        )
    low, high = ends
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"the range of {name} must be finite, got {given!r}")
    if low >= high:
        fault = "empty" if low == high else "reversed"
        raise InputError(f"the range of {name} is {fault}: {low} is not below {high}")
    if given[2:] and low <= 0:
        raise InputError(f"the logarithmic range of {name} must stay above 0, got {given!r}")
    return Range(low, high, bool(given[2:]))


def corners(space: Space) -> list[dict[str, Any]]:
    """Configurations that hold every end and every choice, to check before anything trains."""
    values = {name: list(x[:2] if isinstance(x, Range) else x) for name, x in space.items()}
    first = {name: x[0] for name, x in values.items()}
    return [first, *(first | {name: value} for name, x in values.items() for value in x[1:])]


class Proposer:
    """Asks Optuna's TPE, which draws the first half of the `trials` at random.

    Args:
        example: Says which settings are whole numbers.
    """

    def __init__(self, space: Space, example: Variant, trials: int, seed: int) -> None:
        with warnings.catch_warnings():  # its progress bar, which is not used, asks for widgets
            warnings.filterwarnings("ignore", "IProgress not found")
            self._optuna = optuna = import_extra("optuna", "tune")
        self._space, self._distributions = space, {}
        for name, x in space.items():
            kinds = optuna.distributions
            if isinstance(x, Range):
                kind = kinds.IntDistribution if _is_whole(name, x, example) else None
                self._distributions[name] = (kind or kinds.FloatDistribution)(*x[:2], log=x.log)
            else:  # by place, since a choice may be any object
                self._distributions[name] = kinds.CategoricalDistribution(range(len(x)))
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=-(-trials // 2))
        with self._quiet():
            self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self) -> dict[str, Any]:
        """The next trial's configuration."""
        drawn = self._study.ask(self._distributions).params
        return {
            name: drawn[name] if isinstance(x, Range) else x[drawn[name]]
            for name, x in self._space.items()
        }

    def tell(self, trials: Sequence[int], scores: Sequence[float | None]) -> None:
        """A score of None counts as worse than any other."""
        pruned = self._optuna.trial.TrialState.PRUNED
        with self._quiet():
            for trial, score in zip(trials, scores, strict=True):
                result = {"state": pruned} if score is None else {"values": score}
                self._study.tell(trial, **result)

    @contextlib.contextmanager
    def _quiet(self) -> Iterator[None]:
        logging = self._optuna.logging
        before = logging.get_verbosity()
        logging.set_verbosity(max(before, logging.WARNING))
        try:
            yield
        finally:
            logging.set_verbosity(before)


def _is_whole(name: str, ends: Range, example: Variant) -> bool:
    """By the setting's declared kind, so that (0, 1) suits a float; else by the range's ends."""
    kinds = {f"model.{key}": type(x).__name__ for key, x in MODEL_SETTINGS.items()}
    owners = {"env.": example.env, "": example.algo}
    kinds |= {key: x.kind for key, x in describe_settings(Options).items()}
    for prefix, owner in owners.items():
        if isinstance(owner, Configurable):
            kinds |= {prefix + key: x.kind for key, x in describe_settings(type(owner)).items()}
    if kinds.get(name) in ("int", "float"):
        return kinds[name] == "int"
    return all(isinstance(x, numbers.Integral) for x in ends[:2])
