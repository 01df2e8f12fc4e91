"""From an algorithm's name to the algorithm and the run's shape, by the task's preset."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rlkit import envs, presets
from rlkit.algorithms import Algorithm
from rlkit.algorithms.registry import algorithm_named
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_count
from rlkit.training.options import Options, make_env
from rlkit.training.saving import record as records
from rlkit.training.warm import Source

# The options that presets may set.
SHAPE = ("steps", "num_envs", "rollout_length", "workers", "asynchronous", "stagger")


class Setup(NamedTuple):
    """What to train.

    Attributes:
        shape: Those of `SHAPE` that were given, or that the preset has.
        least_steps: A schedule without `schedule_updates` spans at least these.
    """

    algo: Algorithm
    env: Any
    shape: dict[str, Any]
    least_steps: int = 0


def set_up(
    algo: Algorithm | str,
    env: Any,
    given: Mapping[str, Any],
    known: Collection[str] = (),
    preset: Mapping[str, Any] | None = None,
    source: Source | None = None,
    saved: Mapping[str, Any] | None = None,
    sizes: Collection[Any] = (),
    devices: int | None = None,
) -> Setup:
    """Build the algorithm that a name stands for. An algorithm itself stays as it is.

    Args:
        algo: An algorithm, or a name such as "trpo".
        env: Anything that `rlkit.envs.make` takes.
        given: Those of `SHAPE`, where None is not given; and for a name, any other setting.
        known: The caller's own arguments, to suggest in place of an unknown one.
        preset: In place of the task's.
        source: A warm start, whose model's settings come over the preset.
        saved: The settings of the run that is resumed, which replace both.
        sizes: The values of `num_envs` in a sweep's grid.
        devices: How many share the environments of a single run, as its workers do.
    """
    shape = {name: given[name] for name in SHAPE if given.get(name) is not None}
    settings = {name: value for name, value in given.items() if name not in SHAPE}
    if not isinstance(algo, str):
        env = make_env(algo, env)
        for name in [*settings, *["preset"] * (preset is not None)]:
            raise InputTypeError(
                f"there is no argument {name!r} here{suggest(name, {*known} - {name})}"
                + " A setting of the algorithm is taken only with its name" * hasattr(algo, name)
            )
        return Setup(algo, env, shape)
    kind, env = algorithm_named(algo), envs.make(env)
    if source:  # its model's settings may make no sense for other spaces
        source.check_traits(records.describe_spaces(env))
    if saved is None and preset is None:
        preset = presets.preset(algo, envs.describe(env)["id"] or "", env)
    base = dict(saved or {**(preset or {}), **(source.model_settings if source else {})})
    own = {name: base.pop(name) for name in SHAPE if name in base}
    if "workers" in own and "workers" not in shape:  # the preset's give way to few environments
        counts = [check_count("num_envs", n) for n in sizes or [(own | shape).get("num_envs", 16)]]
        must_divide = envs.is_compiled(env) and (own | shape).get("asynchronous")
        fitting = range(min(own["workers"], *counts), 0, -1)
        own["workers"] = next(
            n for n in fitting if not (must_divide and any(x % n for x in counts))
        )
    if devices and "num_envs" in own and saved is None:  # the preset's grow to go round
        least = max(own["num_envs"], check_count("workers", shape.get("workers", 1)))
        own["num_envs"] = -(-least // devices) * devices
    built = kind.for_env(env, **base | settings)
    least_steps = own.get("steps", 0) if "schedule" not in settings else 0
    return Setup(built, env, own | shape, least_steps)


def options_for(setup: Setup, **others: Any) -> Options:
    """The run's options, before they are `fitted`."""
    if "steps" not in setup.shape:
        raise InputTypeError("steps is needed, unless the algorithm is a name, whose preset has it")
    return Options(**setup.shape | others)


def with_span(algo: Algorithm, options: Options, least_steps: int = 0) -> Algorithm:
    """`algo`, with the run's length for a schedule that has no `schedule_updates`."""
    if algo.schedule == "constant" or algo.schedule_updates is not None:
        return algo
    rounds = options.plan.updates_for(max(options.steps, least_steps))
    return algo.replace(schedule_updates=rounds * (options.workers if options.asynchronous else 1))


def saved_settings(algo: Any, record: records.Record | None, steps: Any) -> dict[str, Any] | None:
    """What replaces the preset when the run in `record` is resumed under the name `algo`."""
    if record is None or not isinstance(algo, str):
        return None
    built = records.build_algorithm(record, "the saved run")
    if type(built) is not algorithm_named(algo):
        raise InputError(
            f"cannot resume: the saved algorithm is {record['algorithm']}, and here it is {algo}"
        )
    options, settings = Options(**record["training"]), dict(record["hyperparameters"])
    spanned = with_span(built.replace(schedule_updates=None), options).schedule_updates or 0
    if (
        steps is not None
        and check_count("steps", steps) > options.steps
        and (built.schedule_updates or 0) >= spanned
    ):
        longer = with_span(built.replace(schedule_updates=None), options.replace(steps=steps))
        settings["schedule_updates"] = built.schedule_updates and max(
            built.schedule_updates, longer.schedule_updates or 0
        )
    return (
        {name: record["training"][name] for name in SHAPE} | settings | (built.model.recipe or {})
    )
