"""One run to train: everything that the loop needs to know of it."""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.envs.check_compiled import logged_names
from rlkit.errors import InputError, InputTypeError, import_extra
from rlkit.storage import record as records
from rlkit.training.options import Options, check_fit, check_signals
from rlkit.training.run import PathLike, Run
from rlkit.training.warm import Inheritance, Source, inherit


class Job(NamedTuple):
    """One run to train. Its options are `fitted`, and `record` describes it.

    Attributes:
        is_segment: The run pauses at a checkpoint, from which a later job resumes it.
    """

    algo: Algorithm
    env: Any
    options: Options
    record: records.Record
    out: PathLike | None = None
    resume: bool = False
    callback: Callable[[Run], Any] | None = None
    evaluate_env: Any = None
    warm: Inheritance | None = None
    is_segment: bool = False

    @classmethod
    def create(
        cls, algo: Algorithm, env: Any, options: Options, source: Source | None, evaluate_env: Any
    ) -> "Job":
        """With its record, and with what it takes from the `source` of a warm start."""
        record, warm = records.describe_run(algo, env, options, evaluate_env), None
        if source:
            warm = inherit(source, algo)
            record["started_from"] = {**source.describe(), "networks": sorted(warm.params)}
        return cls(algo, env, options, record, evaluate_env=evaluate_env, warm=warm)

    def check(self) -> None:
        """Raise for what `Options.fitted` cannot see."""
        algo, options = self.algo, self.options
        writing = {
            "resume": self.resume,
            "tensorboard": options.tensorboard,
            "checkpoint_every": options.checkpoint_every,
        }
        for name, wanted in writing.items():
            if wanted and self.out is None:
                raise InputError(f"{name} needs out, the run's folder")
        if options.tensorboard:
            import_extra("tensorboardX", "tensorboard")
        if self.callback is not None and not callable(self.callback):
            raise InputTypeError(f"callback must be a function of the run, got {self.callback!r}")
        if self.evaluate_env is not None:
            if not options.evaluate_every:
                raise InputError("evaluate_env needs evaluate_every, the steps between evaluations")
            check_fit(algo, self.evaluate_env, acting=True)
            envs.check_structure(self.evaluate_env)
            if envs.is_compiled(self.evaluate_env):
                check_signals(algo.signal_limits, logged_names(self.evaluate_env))
        is_vector = isinstance(self.env, envs.HostEnv) and self.env.num_envs is not None
        if (
            options.evaluate_every
            and is_vector
            and not options.evaluate_exclusive
            and (self.evaluate_env or self.env) is self.env
        ):
            raise InputError(
                "evaluating on your vector environment would end its training episodes; "
                "pass another as evaluate_env"
            )


def error_text(error: BaseException, *jobs: Job) -> str:
    """An error and its traceback as text, without the secrets of the jobs' environments."""
    text = "".join(traceback.format_exception(error))
    for job in jobs:
        text = envs.hide_secrets(text, job.env, job.evaluate_env)
    return text
