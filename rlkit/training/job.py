"""What the training loop is given: a run, with its folder and its callback."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.storage.record import Record
from rlkit.training.run import PathLike, Run
from rlkit.training.spec import RunSpec


class Job(NamedTuple):
    """A run to train, and the arguments of the call that do not decide its result.

    Only a sweep sets the attributes after `callback`.

    Attributes:
        spec: The run, ready to train.
        record: What `spec.describe()` gave in the caller's process. A worker's copies of the user's
            functions might be described otherwise.
        out: Its folder, if it is saved.
        resume: Start from the newest checkpoint there, if there is one.
        callback: Called with the run after every update.
        place: The indices of its configuration and its seed in the sweep.
        batch_size: How many runs its driver holds under one `vmap`.
        slot: Which of those it is.
        should_pause: Called with its `Tracker` after every update. If it returns True, the run is
            saved with its replay buffer and ends as "interrupted", for a later job to resume.
    """

    spec: RunSpec
    record: Record
    out: PathLike | None = None
    resume: bool = False
    callback: Callable[[Run], Any] | None = None
    place: tuple[int, int] = (0, 0)
    batch_size: int = 1
    slot: int = 0
    should_pause: Callable[[Any], bool] | None = None

    def check(self) -> None:
        """Raise unless this job has the folder and the packages that it needs."""
        options = self.spec.options
        writing = {
            "resume": self.resume,
            "tensorboard": options.tensorboard,
            "checkpoint_every": options.checkpoint_every,
        }
        for name, is_wanted in writing.items():
            if is_wanted and self.out is None:
                raise InputError(f"{name} needs out, the run's folder")
        if options.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        if self.callback is not None and not callable(self.callback):
            raise InputTypeError(f"callback must be a function of the run, got {self.callback!r}")
