"""A run to train, with what this call does around it and no record keeps."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.storage.record import Record
from rlkit.training.run import PathLike, Run
from rlkit.training.spec import RunSpec


class Job(NamedTuple):
    """What the loop is given.

    Attributes:
        spec: The run, `fitted`.
        record: What `spec.describe()` gave in the caller's process. A worker's copies of the user's
            functions might be described otherwise.
        out: Its folder, if it is saved.
        resume: Start from the newest checkpoint there, if there is one.
        callback: Called with the run after every update.
        is_segment: The run pauses at a checkpoint, from which a later job resumes it.
    """

    spec: RunSpec
    record: Record
    out: PathLike | None = None
    resume: bool = False
    callback: Callable[[Run], Any] | None = None
    is_segment: bool = False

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
