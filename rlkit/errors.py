"""The errors that rlkit raises, and the wording that they share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

__all__ = [
    "CheckpointError",
    "MissingExtraError",
    "NonFiniteError",
    "ResumeWarning",
    "TrainingError",
    "WorkerError",
]


class TrainingError(RuntimeError):
    """A failure in mid-run. `run` is the run up to its last good update, where there is one."""

    run: Any = None

    @property
    def state(self) -> Any:
        """The last good learner state."""
        return None if self.run is None else self.run.state


class NonFiniteError(TrainingError):
    """An update met NaN or infinity in `quantity`, in the rollout that ended at `step`."""

    def __init__(self, quantity: str, step: int) -> None:
        super().__init__(quantity, step)
        self.quantity, self.step = quantity, step

    def __str__(self) -> str:
        return (
            f"non-finite {self.quantity} in the update at step {self.step}; "
            "that update was refused and the last good state is kept"
        )


class WorkerError(TrainingError):
    """A worker process raised an exception or died."""


class CheckpointError(ValueError):
    """A saved file is damaged, is from a newer format, or does not fit the model."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


class ResumeWarning(UserWarning):
    """A run was opened or resumed, but not exactly where it stopped."""


def suggest(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: near names, or else a short list of all."""
    names = {other.lower(): other for other in sorted(known)}
    near = difflib.get_close_matches(str(name).lower(), names, n=3)
    if near:
        return "; did you mean " + " or ".join(repr(names[other]) for other in near) + "?"
    return f"; choose from {', '.join(names.values())}" if 0 < len(names) <= 30 else ""


def missing_extra(what: str, extra: str) -> MissingExtraError:
    """The error for a feature whose extra is not installed."""
    return MissingExtraError(
        f"{what} is not installed. It comes with the extra rlkit-jax[{extra}]: "
        f'in your clone of rlkit, run pip install ".[{extra}]"'
    )


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(module.partition(".")[0], extra) from error
