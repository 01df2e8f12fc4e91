"""A search space, and Optuna's proposals from it."""

import contextlib
import itertools
import math
import numbers
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.descriptions.values import fingerprint, unboxed
from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.hyperparameters import Configurable, describe_settings
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.training.options import OPTIONS
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.grid import axis_values

_REDRAWS = 10  # of a configuration that was tried, before one is drawn at random instead
# TPE reads only the scores' order. Times this, any excess over a limit is below every return.
_EXCESS_WEIGHT = -1e100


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


def count_configurations(space: Space, example: RunSpec) -> float:
    """How many differ; infinity if a range is one of floats."""

    def count(name: str, values: Range | list[Any]) -> float:
        if not isinstance(values, Range):
            return len(set(map(fingerprint, values)))
        return values.high - values.low + 1 if _is_whole(name, values, example) else math.inf

    return math.prod(count(name, values) for name, values in space.items())


def corners(space: Space) -> list[dict[str, Any]]:
    """Configurations that hold every end and every choice, to check before anything trains."""
    values = {name: list(x[:2] if isinstance(x, Range) else x) for name, x in space.items()}
    first = {name: x[0] for name, x in values.items()}
    return [first, *(first | {name: value} for name, x in values.items() for value in x[1:])]


class Proposer:
    """Asks Optuna's TPE, which draws the first half of the `trials` at random.

    Args:
        example: Says which settings are whole numbers.
        repeats: It may propose a configuration again.
    """

    def __init__(
        self, space: Space, example: RunSpec, trials: int, seed: int, repeats: bool = False
    ) -> None:
        with warnings.catch_warnings():  # its progress bar, which is not used, asks for widgets
            warnings.filterwarnings("ignore", "IProgress not found")
            self._optuna = optuna = import_extra("optuna", "tune")
        self._space = space
        self._distributions = {}
        kinds = optuna.distributions
        for name, values in space.items():
            if isinstance(values, Range):
                is_whole = _is_whole(name, values, example)
                kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
                self._distributions[name] = kind(values.low, values.high, log=values.log)
            else:  # by place, since a choice may be any object
                self._distributions[name] = kinds.CategoricalDistribution(range(len(values)))
        self._random = np.random.default_rng(seed)
        self._repeats = repeats
        self._tried: set[Hashable] = set()
        self._numbers: list[int] = []  # Optuna's for each trial, which also counts the repeats
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=-(-trials // 2))
        with self._quiet():
            self._study = optuna.create_study(direction="maximize", sampler=sampler)

    def ask(self) -> dict[str, Any]:
        """The next trial's configuration. The space must have one left that was not tried."""
        for attempt in itertools.count():
            if attempt >= _REDRAWS:
                self._study.enqueue_trial(self._untried())
            trial = self._study.ask(self._distributions)
            if self._repeats or self._mark(trial.params) not in self._tried:
                break
            with self._quiet():  # the sampler takes no notice of a failed trial
                self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
        self._tried.add(self._mark(trial.params))
        self._numbers.append(trial.number)
        return self._configuration(trial.params)

    def _configuration(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: drawn[name] if isinstance(x, Range) else x[drawn[name]]
            for name, x in self._space.items()
        }

    def _mark(self, drawn: Mapping[str, Any]) -> Hashable:
        return fingerprint(self._configuration(drawn))

    def _untried(self) -> dict[str, Any]:
        """Values drawn evenly, as Optuna holds them."""
        while True:
            drawn = {name: self._draw(name) for name in self._space}
            if self._mark(drawn) not in self._tried:
                return drawn

    def _draw(self, name: str) -> Any:
        values = self._space[name]
        if not isinstance(values, Range):
            return int(self._random.integers(len(values)))
        if isinstance(self._distributions[name], self._optuna.distributions.IntDistribution):
            return int(self._random.integers(values.low, values.high, endpoint=True))
        return float(self._random.uniform(values.low, values.high))

    def tell(self, trials: Sequence[int], scores: Sequence[float | None]) -> None:
        """A score of None counts as worse than any other."""
        pruned = self._optuna.trial.TrialState.PRUNED
        with self._quiet():
            for trial, score in zip(trials, scores, strict=True):
                result = {"state": pruned} if score is None else {"values": score}
                self._study.tell(self._numbers[trial], **result)

    @contextlib.contextmanager
    def _quiet(self) -> Iterator[None]:
        logging = self._optuna.logging
        before = logging.get_verbosity()
        logging.set_verbosity(max(before, logging.WARNING))
        try:
            yield
        finally:
            logging.set_verbosity(before)


def told_score(score: float, excess: float) -> float:
    """What the sampler hears: a trial over its cost limit is worse, the further it is over."""
    return _EXCESS_WEIGHT * excess if excess else score


def _is_whole(name: str, ends: Range, example: RunSpec) -> bool:
    """By the setting's declared kind, so that (0, 1) suits a float; else by the range's ends."""
    kinds = {f"model.{key}": type(x).__name__ for key, x in MODEL_SETTINGS.items()}
    owners = {"env.": example.env, "": example.algo}
    kinds |= {key: x.kind for key, x in OPTIONS.items()}
    for prefix, owner in owners.items():
        if isinstance(owner, Configurable):
            kinds |= {prefix + key: x.kind for key, x in describe_settings(type(owner)).items()}
    if kinds.get(name) in ("int", "float"):
        return kinds[name] == "int"
    return all(isinstance(x, numbers.Integral) for x in ends[:2])
