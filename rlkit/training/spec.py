"""The one description of a run."""

import dataclasses
import math
import traceback
from collections.abc import Hashable
from typing import Any, Self

import jax

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.algorithms.registry import name_of
from rlkit.envs.host import agents_of
from rlkit.errors import InputError
from rlkit.hyperparameters import settings_of
from rlkit.logs import Dataset
from rlkit.networks.description import describe_model
from rlkit.replay import Logs
from rlkit.storage.record import Record, describe_env, plain_settings
from rlkit.training import fit
from rlkit.training.fit_logs import check_demonstrations, check_logs
from rlkit.training.identity import FOLLOWING_LENGTH
from rlkit.training.meanings import check_meanings, check_words_are_ordered
from rlkit.training.options import Options, options_of
from rlkit.training.warm import Source, inherit

_STEPS_ON_LOGS = 250  # gradient steps in one update, and so in one row of the history


@dataclasses.dataclass(frozen=True, eq=False)
class RunSpec:
    """Everything that decides a run's result.

    Three steps make one that is ready to train. `resolve` gathers the arguments, `checked` fills in
    the options that the algorithm decides and checks the whole, and `with_schedule` stretches the
    algorithm's schedule over the run. Checking is slow, so a sweep does it once for all its floats.

    Attributes:
        algo: The algorithm, with its model.
        env: The environment that it trains on.
        options: The run's length, seed, rollouts, evaluations and saving.
        evaluate_env: Where the periodic evaluations are made; None for `env`.
        source: The weights that it starts from; None for fresh ones.
        demonstrations: Logs that give half of each minibatch, beside the environment.
    """

    algo: Algorithm
    env: Any
    options: Options
    evaluate_env: Any = None
    source: Source | None = None
    demonstrations: Dataset | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "algo", self.algo.for_task(self.env))

    def replace(self, **changes: Any) -> Self:
        """A copy with other fields."""
        return dataclasses.replace(self, **changes)

    def with_options(self, **changes: Any) -> Self:
        """A copy with other options."""
        return self.replace(options=self.options.replace(**changes))

    def checked(self) -> Self:
        """This run with its `agents`, `rollout_length`, `signals` and `workers` settled.

        It raises unless all its parts suit each other.
        """
        algo, env, options = self.algo, self.env, self.options
        options = options.replace(agents=len(agents_of(env)) or 1)
        usual_length = algo.default_rollout_length(options.rows)
        if isinstance(env, Dataset):
            usual_length = math.ceil(min(options.steps, _STEPS_ON_LOGS) / options.rows)
        options = options.replace(
            rollout_length=options.rollout_length or usual_length,
            signals=(*options.signals, *algo.required_signals),
        )
        if isinstance(env, Dataset):
            check_logs(algo, env, options)
        else:
            fit.check_fit(algo, env)
            fit.check_rollouts(algo, env, options)
        if self.demonstrations is not None:
            check_demonstrations(algo, env, self.demonstrations)
        self._check_evaluations()
        if self.source:
            check_meanings(self.source.record.get("env", {}), env)
            inherit(self.source, algo)  # raises if its weights do not fit
        if envs.is_compiled(env) and not options.asynchronous:
            options = options.replace(workers=1)  # one program already steps every environment
        return self.replace(options=options)

    def with_schedule(self, saved: Record | None = None) -> Self:
        """This run with an algorithm whose schedule spans it.

        A `saved` run that is resumed, no longer and with the same schedule, stays as it was.
        """
        options = self.options
        if saved and options.steps <= saved["training"]["steps"]:
            before = saved["hyperparameters"]
            if all(getattr(self.algo, name, None) == before.get(name) for name in FOLLOWING_LENGTH):
                return self
        steps = options.updates * options.steps_per_update
        # Each asynchronous worker's gradient moves the schedule on.
        gradients_per_update = options.workers if options.asynchronous else 1
        return self.replace(algo=self.algo.for_run(steps, options.updates * gradients_per_update))

    def describe(self) -> Record:
        """The run as plain data: the content of `run.json`."""
        settings = settings_of(self.algo)
        del settings["model"]
        record: Record = {
            "algorithm": name_of(self.algo, self.options.asynchronous),
            "hyperparameters": plain_settings(settings),
            **describe_model(self.algo.model),
            "env": describe_env(self.env),
            "training": plain_settings(options_of(self.options)),
        }
        if self.options.evaluate_every:
            other = self.evaluate_env
            record["evaluate_env"] = None if other is None else describe_env(other)
        if self.demonstrations is not None:
            record["demonstrations"] = self.demonstrations.description["digest"]
        if self.source:
            networks = sorted(inherit(self.source, self.algo).params)
            record["started_from"] = self.source.describe() | {"networks": networks}
        return record

    @property
    def logs(self) -> dict[str, Logs]:
        """The keyword argument that gives an update the demonstrations, if there are any."""
        return {} if self.demonstrations is None else {"logs": self.demonstrations.logs}

    @property
    def program_key(self) -> Hashable:
        """What is equal for runs that differ only in floats, and so share compiled programs."""
        return _structure(self.algo), _structure(self.env), self.options

    def _check_evaluations(self) -> None:
        options = self.options
        if self.evaluate_env is not None:
            if not options.evaluate_every:
                raise InputError("evaluate_env needs evaluate_every, the steps between evaluations")
            fit.check_fit(self.algo, self.evaluate_env, acting=True)
            if isinstance(self.env, Dataset):
                check_words_are_ordered(self.env.description)
            fit.check_compiled(self.evaluate_env, self.algo.signal_limits)
        judge = self.env if self.evaluate_env is None else self.evaluate_env
        if options.evaluate_every and isinstance(judge, Dataset):
            raise InputError("logs cannot be played, so evaluate_every needs an evaluate_env")
        is_shared = self.evaluate_env is None or self.evaluate_env is self.env
        while_training = options.evaluate_every and not options.evaluate_exclusive
        if while_training and is_shared and fit.is_vector(self.env):
            raise InputError(
                "evaluating on your vector environment would end its training episodes; "
                "pass another as evaluate_env"
            )


def error_text(error: BaseException, *specs: RunSpec) -> str:
    """An error and its traceback as text, without the secrets of these runs' environments."""
    text = "".join(traceback.format_exception(error))
    for spec in specs:
        text = envs.hide_secrets(text, spec.env, spec.evaluate_env)
    return text


def _structure(tree: Any) -> Hashable:
    """All of an algorithm or an environment but the values of its floats."""
    if isinstance(tree, envs.HostEnv):
        return tree
    leaves, structure = jax.tree.flatten(tree)
    return structure, tuple(getattr(leaf, "shape", ()) for leaf in leaves)
