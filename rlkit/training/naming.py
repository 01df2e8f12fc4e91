"""From an algorithm's name to the algorithm and the run's shape, by the task's preset."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rlkit import envs, presets
from rlkit.algorithms import Algorithm
from rlkit.algorithms.registry import NAMED_OPTIONS, algorithm_named
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_count
from rlkit.networks.description import describe_spaces
from rlkit.training.options import Options, make_env
from rlkit.training.saving import record as records
from rlkit.training.warm import Source

# The options that presets may set.
SHAPE = ("steps", "num_envs", "rollout_length", "workers", "asynchronous", "stagger")


class Setup(NamedTuple):
    """What to train.

    Attributes:
        shape: Those of `SHAPE` that were given, or that the preset or the algorithm has.
    """

    algo: Algorithm
    env: Any
    shape: dict[str, Any]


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
        return Setup(algo, env, _shape(type(algo), env, {}, shape, sizes, devices))
    kind, env = algorithm_named(algo), envs.make(env)
    if source:  # its model's settings may make no sense for other spaces
        source.check_traits(describe_spaces(env))
    if saved is None and preset is None:
        preset = presets.preset(algo, envs.describe(env)["id"] or "", env)
    if saved is None:
        taken = source.model_settings if source else {}
        base = {**NAMED_OPTIONS.get(algo, {}), **(preset or {}), **taken}
    else:
        base, devices = dict(saved), None
    suggested = {name: base.pop(name) for name in SHAPE if name in base}
    shape = _shape(kind, env, suggested, shape, sizes, devices)
    return Setup(kind.for_env(env, **base | settings), env, shape)


def _shape(
    kind: type[Algorithm],
    env: Any,
    suggested: dict[str, Any],
    given: dict[str, Any],
    sizes: Collection[Any],
    devices: int | None,
) -> dict[str, Any]:
    """The `given` options, over the `suggested` ones and the algorithm's, which adapt to them."""
    own = {"steps": kind.default_steps, "num_envs": kind.default_num_envs} | suggested
    if fixed_size := isinstance(env, envs.HostEnv) and env.num_envs:
        own["num_envs"] = fixed_size
    if "workers" in own and "workers" not in given:  # they give way to few environments
        counts = [check_count("num_envs", n) for n in sizes or [(own | given)["num_envs"]]]
        must_divide = envs.is_compiled(env) and (own | given).get("asynchronous")
        fitting = range(min(own["workers"], *counts), 0, -1)
        own["workers"] = next(
            n for n in fitting if not (must_divide and any(x % n for x in counts))
        )
    if devices and not fixed_size:  # the environments grow to go round
        least = max(own["num_envs"], check_count("workers", given.get("workers", 1)))
        own["num_envs"] = -(-least // devices) * devices
    return own | given


def options_for(setup: Setup, **others: Any) -> Options:
    """The run's options, before they are `fitted`."""
    return Options(**setup.shape | others)


def for_run(algo: Algorithm, options: Options, saved: records.Record | None = None) -> Algorithm:
    """`algo` for the length of a run, whose options are `fitted`.

    A `saved` run that goes no further than it was meant to keeps the settings that it had.
    """
    if saved and options.steps <= saved["training"]["steps"]:
        settings = saved["hyperparameters"]
        if all(getattr(algo, name, None) == settings.get(name) for name in records.BY_LENGTH):
            return algo
    steps = options.updates * options.plan.steps_per_update
    gradients_per_round = options.workers if options.asynchronous else 1
    return algo.for_run(steps, options.updates * gradients_per_round)


def saved_settings(algo: Any, record: records.Record | None) -> dict[str, Any] | None:
    """What replaces the preset when the run in `record` is resumed under the name `algo`."""
    if record is None or not isinstance(algo, str):
        return None
    built = records.build_algorithm(record, "the saved run")
    if type(built) is not algorithm_named(algo):
        raise InputError(
            f"cannot resume: the saved algorithm is {record['algorithm']}, and here it is {algo}"
        )
    shape = {name: record["training"][name] for name in SHAPE}
    return shape | record["hyperparameters"] | (built.model.recipe or {})
