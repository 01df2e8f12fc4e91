"""From a call's arguments to a `RunSpec`.

There are two kinds of argument. An *option* is a field of `Options`, such as `steps`. A *setting*
belongs to the algorithm or its model, such as `gamma`, and is taken only with an algorithm's name.

Each comes from the last of these that has it: the defaults, the task's preset, the model of a warm
start's source, the saved run that is resumed, and the arguments. What the first four say is called
implied here, and what the last says is given.
"""

import json
import math
import os
from collections.abc import Collection, Mapping
from typing import Any

from rlkit import envs, presets, storage
from rlkit.algorithms import ALGORITHMS, Algorithm, LearnerState, registered_name
from rlkit.algorithms.registry import NAMED_OPTIONS
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import CUSTOM, check_count
from rlkit.networks.builder import MODEL_SETTINGS, check_all_read
from rlkit.networks.description import describe_spaces, described_settings
from rlkit.storage.checkpoints import require_checkpoint
from rlkit.storage.rebuilding import build_env, check_model_size
from rlkit.storage.record import Record
from rlkit.training.fit import check_algorithm, is_vector
from rlkit.training.identity import read_run_record
from rlkit.training.meanings import check_same_logs
from rlkit.training.options import OPTIONS, Options
from rlkit.training.run import Run
from rlkit.training.spec import RunSpec
from rlkit.training.warm import Source

Settings = dict[str, Any]

INPUTS = ("start_from", "evaluate_env", "demonstrations")  # the arguments that are no plain data
# For these None stands for an argument that was left out.
_NONE_IS_ABSENT = ("steps", "num_envs", "workers", "asynchronous", "stagger", "rollout_length")


def resolve(
    algo: Algorithm | str,
    env: Any,
    arguments: Mapping[str, Any],
    saved: Record | None = None,
    *,
    devices: int | None = None,
    own_arguments: Collection[str] = (),
) -> RunSpec:
    """The run that a call describes. See `RunSpec` for the two steps that make it ready to train.

    Args:
        algo: An algorithm, which stays as it is, or a name such as "trpo".
        env: Anything that `rlkit.envs.make` takes.
        arguments: Options and the `INPUTS`; with a name, `preset` and settings too.
        saved: The record of the run that is resumed.
        devices: How many share the environments. The default `num_envs` becomes a multiple of it.
        own_arguments: The names of the caller's own, to suggest in place of a misspelt one.
    """
    given = without_absent(arguments)
    source = read_source(given.pop("start_from", None))
    evaluate_env = given.pop("evaluate_env", None)
    demonstrations = given.pop("demonstrations", None)
    given_options, settings = _options_and_settings(given)
    # An instance that is given twice stays one, so that `RunSpec.checked` sees that it is shared.
    is_one_instance = evaluate_env is env and not isinstance(env, str) and not callable(env)
    env = envs.make(env)
    if saved:
        check_same_logs(saved["env"], env)

    if isinstance(algo, str):
        algo, implied_options = _named_algorithm(algo, env, settings, source, saved)
    else:
        _refuse_settings(check_algorithm(algo), settings, own_arguments)
        implied_options = saved["training"] if saved else {}
    # A resumed run keeps its number of environments, on any devices.
    options = _merged_options(algo, env, implied_options, given_options, None if saved else devices)

    if saved and options.evaluate_every:
        evaluate_env = _saved_evaluate_env(saved, evaluate_env)
    if evaluate_env is not None:
        evaluate_env = env if is_one_instance else envs.make(evaluate_env)
    return RunSpec(algo, env, options, evaluate_env, source, demonstrations)


def without_absent(arguments: Mapping[str, Any]) -> Settings:
    """`arguments`, less those whose None says that they are not given."""
    return {
        name: x for name, x in arguments.items() if x is not None or name not in _NONE_IS_ABSENT
    }


def read_source(start_from: Any) -> Source | None:
    """The weights of a `Run`, a run's folder or a `LearnerState`, which is only read."""
    if start_from is None or isinstance(start_from, Source):
        return start_from
    if isinstance(start_from, str | os.PathLike):
        folder = storage.RunFolder(start_from)
        record = read_run_record(folder)
        return Source.of(require_checkpoint(folder, record).arrays, record, folder.path)
    if isinstance(start_from, Run):
        arrays = storage.flatten(start_from.state_without_buffer.for_acting(), "state")
        return Source.of(arrays, start_from.settings, start_from.directory)
    if isinstance(start_from, LearnerState):
        arrays = storage.flatten(start_from.for_acting(), "state")
        return Source.of(arrays, json.loads(start_from.description), None)
    raise InputTypeError(
        f"start_from must be a Run, its folder or a LearnerState, got {start_from!r:.200}"
    )


def _options_and_settings(values: Mapping[str, Any]) -> tuple[Settings, Settings]:
    options = {name: x for name, x in values.items() if name in OPTIONS}
    return options, {name: x for name, x in values.items() if name not in OPTIONS}


def _named_algorithm(
    name: str, env: Any, settings: Settings, source: Source | None, saved: Record | None
) -> tuple[Algorithm, Settings]:
    """The algorithm that a name stands for, and the options that are implied with it."""
    name = registered_name(name)
    preset = settings.pop("preset", None)
    beside_model = settings.keys() & MODEL_SETTINGS
    if settings.get("model") is not None and beside_model:
        raise InputError(f"{min(beside_model)} would have no effect: the whole model is given")
    inherited = {}
    if source:
        source.check_traits(describe_spaces(env))  # its model's settings may not suit other spaces
        inherited = source.model_settings

    if saved:
        # The saved run replaces the task's preset. The settings of a preset that is given count as
        # given, so that resuming is refused if they disagree with the saved ones.
        kept = {key: x for key, x in (preset or {}).items() if key not in OPTIONS | inherited}
        implied = _saved_settings(name, saved, given=settings | kept) | kept
    else:
        if preset is None:
            preset = presets.preset(name, envs.describe(env)["id"] or "", env)
        implied = {**NAMED_OPTIONS.get(name, {}), **preset, **inherited}
    implied_options, implied_settings = _options_and_settings(implied)
    algo = ALGORITHMS[name].from_settings(env, implied_settings | settings)
    if not saved:
        check_all_read(algo.model, settings)
    return algo, implied_options


def _saved_settings(name: str, saved: Record, given: Collection[str]) -> Settings:
    """All of a saved run's settings, but for the user's own code, which must be given again."""
    if ALGORITHMS.get(saved["algorithm"]) is not ALGORITHMS[name]:
        raise InputError(
            f"cannot resume: the saved algorithm is {saved['algorithm']}, and here it is {name}"
        )
    model = saved["model"] if isinstance(saved["model"], dict) else {"model": CUSTOM}
    settings = saved["hyperparameters"] | model
    missing = [key for key, x in settings.items() if x == CUSTOM and key not in given]
    if missing and "model" not in given:
        raise InputError(
            f"cannot resume: the saved {missing[0]} was your own code, so pass it again"
        )
    check_model_size(saved)
    hyperparameters = {key: x for key, x in saved["hyperparameters"].items() if x != CUSTOM}
    return saved["training"] | hyperparameters | described_settings(saved)


def _refuse_settings(algo: Algorithm, settings: Settings, own_arguments: Collection[str]) -> None:
    """Raise if there are any, since an algorithm that is already built takes none."""
    names = [name for name, value in settings.items() if name != "preset" or value is not None]
    if not names:
        return
    others = {*own_arguments, *OPTIONS, *INPUTS}
    message = f"there is no argument {names[0]!r} here{suggest(names[0], others)}"
    if hasattr(algo, names[0]):
        message += " A setting of the algorithm is taken only with its name"
    raise InputTypeError(message)


def _merged_options(
    algo: Algorithm, env: Any, implied: Settings, given: Settings, devices: int | None
) -> Options:
    """The `given` options over the `implied` ones, over the algorithm's defaults.

    What is given stays as it is. A `num_envs` or `workers` that is not given adapts to the rest.
    """
    defaults: Settings = {"steps": algo.default_steps, "num_envs": algo.default_num_envs, **implied}
    if is_vector(env):
        defaults["num_envs"] = env.num_envs
    if "workers" in implied and "workers" not in given:
        defaults["workers"] = _fitting_workers(Options(**defaults | given), env)
    if devices and not is_vector(env):
        least = max(defaults["num_envs"], check_count("workers", given.get("workers", 1)))
        defaults["num_envs"] = math.ceil(least / devices) * devices
    options = Options(**defaults | given)
    usual_episodes = implied.get("evaluate_episodes", Options.evaluate_episodes)
    if options.evaluate_episodes != usual_episodes and not options.evaluate_every:
        raise InputError("evaluate_episodes needs evaluate_every, the steps between evaluations")
    return options


def _fitting_workers(options: Options, env: Any) -> int:
    """As many of the workers as the environments can be shared among."""
    workers = min(options.workers, options.num_envs)
    must_divide = options.asynchronous and envs.is_compiled(env)
    while must_divide and options.num_envs % workers:
        workers -= 1
    return workers


def _saved_evaluate_env(saved: Record, given: Any) -> Any:
    """The environment of a resumed run's evaluations, if it is not the one that is trained on."""
    description = saved.get("evaluate_env")
    if not description or not isinstance(given, str | None):
        return given
    try:
        return build_env(description, given)
    except InputError as error:
        raise InputError(
            f"for its evaluations, {error.reason}: pass evaluate_env again, in Python"
        ) from error
