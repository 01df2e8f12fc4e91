"""A search space, and Optuna's proposals from it."""

import itertools
import logging
import math
import numbers
import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rlkit.algorithms import Algorithm
from rlkit.descriptions.values import fingerprint, unboxed
from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.hyperparameters import check_number
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.grid import axis_values
from rlkit.training.sweeps.specs import algorithm_class, declared_keys

_REDRAWS = 10  # of a configuration that was tried, before one is drawn at random instead
# TPE reads only the scores' order. Times this, any excess over a limit is below every return.
_EXCESS_WEIGHT = -1e100


class Range(NamedTuple):
    """Numbers from `low` to `high`, drawn evenly or evenly in their logarithm."""

    low: Any
    high: Any
    log: bool


Space = dict[str, Range | list[Any]]


def own_space(algo: Algorithm | str, given: Collection[str]) -> dict[str, Any]:
    """An algorithm's `search_space`, without the settings that the user has `given`."""
    usual = algorithm_class(algo).search_space
    space = {name: values for name, values in usual.items() if name not in given}
    if not space:
        raise InputError(f"there is nothing to tune, since {list(usual)} are given")
    return space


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
    check_number(f"the range of {name}", ends)
    low, high = ends
    if low >= high:
        raise InputError(f"the range of {name} is empty or reversed: {low} is not below {high}")
    if given[2:] and low <= 0:
        raise InputError(f"the logarithmic range of {name} must stay above 0, got {given!r}")
    return Range(low, high, bool(given[2:]))


def corners(space: Space) -> list[dict[str, Any]]:
    """Configurations that hold every end and every choice, to check before anything trains."""
    values = {name: list(x[:2] if isinstance(x, Range) else x) for name, x in space.items()}
    first = {name: x[0] for name, x in values.items()}
    return [first, *(first | {name: value} for name, x in values.items() for value in x[1:])]


class Proposer:
    """Asks Optuna's TPE, which draws the first half of the trials at random.

    Args:
        space: What it draws from.
        example: Says which settings are whole numbers.
        trials: The most that it will be asked for.
        seed: Of its draws.
        repeats: It may propose a configuration again.

    Attributes:
        trials: How many it can be asked for: fewer, if the space runs out of configurations.
    """

    def __init__(
        self, space: Space, example: RunSpec, trials: int, seed: int, repeats: bool = False
    ) -> None:
        with warnings.catch_warnings():  # its progress bar, which is not used, asks for widgets
            warnings.filterwarnings("ignore", "IProgress not found")
            optuna = import_extra("optuna", "tune")
        self._space = space
        self._repeats = repeats
        self._states = optuna.trial.TrialState
        self._tried: set[Hashable] = set()
        self._numbers: list[int] = []  # Optuna's for each trial, which also counts the repeats
        self._distributions = {}
        self._random = np.random.default_rng(seed)
        self._spans = {}  # of each choice and whole number, since floats never repeat
        kinds = optuna.distributions
        count: float = 1  # of the configurations
        for name, values in space.items():
            if not isinstance(values, Range):  # a choice goes by index, since it may be any object
                self._distributions[name] = kinds.CategoricalDistribution(range(len(values)))
                self._spans[name] = 0, len(values)
                count *= len(set(map(fingerprint, values)))
            elif _is_whole(name, values, example):
                self._distributions[name] = kinds.IntDistribution(*values)
                self._spans[name] = values.low, values.high + 1
                count *= values.high - values.low + 1
            else:
                self._distributions[name] = kinds.FloatDistribution(*values)
                count = math.inf
        self.trials = trials if repeats else int(min(trials, count))
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=math.ceil(self.trials / 2))
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(logging.WARNING)  # it would announce the study
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        optuna.logging.set_verbosity(verbosity)

    def ask(self) -> dict[str, Any]:
        """The next trial's configuration."""
        for attempt in itertools.count():
            if attempt >= _REDRAWS:
                drawn = {name: int(self._random.integers(*x)) for name, x in self._spans.items()}
                self._study.enqueue_trial(drawn)
            trial = self._study.ask(self._distributions)
            params = trial.params
            config = {
                name: params[name] if isinstance(x, Range) else x[params[name]]
                for name, x in self._space.items()
            }
            if self._repeats or fingerprint(config) not in self._tried:
                break
            self._study.tell(trial, state=self._states.FAIL)  # of which TPE takes no notice
        self._tried.add(fingerprint(config))
        self._numbers.append(trial.number)
        return config

    def tell(self, trials: Sequence[int], scores: Sequence[float | None]) -> None:
        """A score of None counts as worse than any other."""
        for trial, score in zip(trials, scores, strict=True):
            state = self._states.PRUNED if score is None else None
            self._study.tell(self._numbers[trial], score, state)


def told_score(score: float, excess: float) -> float:
    """What the sampler hears: a trial over its cost limit is worse, the further it is over."""
    return _EXCESS_WEIGHT * excess if excess else score


def _is_whole(name: str, ends: Range, example: RunSpec) -> bool:
    """By the setting's declared kind, so that (0, 1) suits a float; else by the range's ends."""
    rules = declared_keys(example.algo, example.env)
    model_default = MODEL_SETTINGS.get(name.removeprefix("model."))
    kind = rules[name].kind if name in rules else type(model_default).__name__
    if kind in ("int", "float"):
        return kind == "int"
    return all(isinstance(x, numbers.Integral) for x in ends[:2])
