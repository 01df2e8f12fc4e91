"""The errors that rlkit raises, and the wording that they share."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

__all__ = [
    "CheckpointError",
    "InputError",
    "InputTypeError",
    "LimitWarning",
    "MissingExtraError",
    "NonFiniteError",
    "ResumeWarning",
    "TrainingError",
    "WorkerError",
    "suggest",
]


class InputError(ValueError):
    """A mistake in what rlkit was given, as opposed to a fault in its own code or the user's.

    Attributes:
        reason: What is wrong.
        needs: "algo", "env", "env_option", "wrapper" or "start_from", if giving that is the way
            out; else None.
        example: What to give, as text, if that is known.
    """

    def __init__(self, reason: str = "", needs: str | None = None, example: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.needs = needs
        self.example = example

    def __str__(self) -> str:
        if not self.needs:
            return str(self.reason)
        if self.needs in ("env_option", "wrapper"):
            return f"{self.reason}; pass env=rlkit.envs.make(...) with it"
        example = repr(self.example) if self.example else ""
        return f"{self.reason}; pass {self.needs}={example}"


class InputTypeError(InputError, TypeError):
    """The input is of the wrong type, or has a name that is unknown."""


class TrainingError(RuntimeError):
    """A failure in mid-run. `run` is the run up to its last good update, where there is one."""

    run: Any = None

    @property
    def state(self) -> Any:
        """The last good learner state."""
        return None if self.run is None else self.run.state


class NonFiniteError(TrainingError):
    """NaN or infinity in `quantity`: in the rollout that ended at `step`, or in an evaluation."""

    def __init__(self, quantity: str, step: int, evaluating: bool = False) -> None:
        super().__init__(quantity, step)
        self.quantity = quantity
        self.step = step
        self.evaluating = evaluating

    def __str__(self) -> str:
        if self.evaluating:
            return f"non-finite {self.quantity} at step {self.step} of an evaluation's episode"
        if self.quantity == "computed_reward":
            return (
                f"by step {self.step} the environment's step has paid other rewards than its "
                "compute_reward gives for the same goals, so relabelled rewards would be wrong: "
                "make them agree, or begin a new run with hindsight=0, and this one as start_from"
            )
        return (
            f"non-finite {self.quantity} in the update at step {self.step}; "
            "that update was skipped and the last good state is kept"
        )


class WorkerError(TrainingError):
    """A worker process raised an exception or died."""


class CheckpointError(InputError):
    """A saved file is damaged, is from a newer format, or does not fit the model."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


class LimitWarning(UserWarning):
    """The policy that a run or a sweep ends with breaks the limit on its cost."""


class ResumeWarning(UserWarning):
    """A run was opened or resumed, but not exactly where it stopped."""


# For each of rlkit's settings, what other libraries call it.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "lam": "gae_lambda lambd lambda",
    "gamma": "discount discounting",
    "rollout_length": "n_steps nsteps num_steps t_max unroll_length",
    "num_envs": "n_envs",
    "steps": "total_timesteps timesteps num_timesteps",
    "hidden": "net_arch hidden_sizes",
    "entropy_coef": "ent_coef",
    "value_coef": "vf_coef",
    "clip": "clip_range cliprange clip_eps clip_coef",
    "value_clip": "clip_range_vf",
    "epochs": "n_epochs noptepochs update_epochs num_epochs",
    "minibatches": "batch_size nminibatches num_minibatches",
    "value_minibatch_size": "batch_size nminibatches num_minibatches",
    "max_kl": "target_kl",
    "damping": "cg_damping",
    "cg_iterations": "cg_iters cg_max_steps",
    "value_epochs": "vf_iters n_critic_updates",
    "standardize_advantages": "normalize_advantage norm_adv",
    "capacity": "buffer_size",
    "noise_period": "sde_sample_freq",
    "head": "use_sde",
}
# What takes a setting that is often given to something else.
_OWNERS = {
    **dict.fromkeys(("rollout_length", "num_envs", "steps"), "train"),
    **dict.fromkeys(("learning_rate", "lam", "gamma", "entropy_coef"), "the algorithm"),
    "hidden": "actor_critic",
}
_MOST_LISTED = 30


def suggest(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: near names, or else a short list of all."""
    names = {str(other).lower(): other for other in sorted(known, key=str)}
    word = str(name).lstrip("-").replace("-", "_")
    translations = [ours for ours, theirs in _OTHER_NAMES.items() if word in theirs.split()]
    for ours in translations:
        for spelling in (ours, f"--{ours.replace('_', '-')}", f"model.{ours}"):
            if spelling in names:
                return f"; did you mean {spelling!r}?"
        if ours in _OWNERS:
            return f"; did you mean {ours!r}, an argument of {_OWNERS[ours]}?"
    near = difflib.get_close_matches(str(name).lower()[:200], names, n=3)
    if near:
        return "; did you mean " + " or ".join(repr(names[other]) for other in near) + "?"
    if 0 < len(names) <= _MOST_LISTED:
        return f"; choose from {', '.join(map(str, names.values()))}"
    return ""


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
