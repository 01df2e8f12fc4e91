"""From an algorithm's name to the algorithm and the run's shape, by the task's preset."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rlkit import envs, presets
from rlkit.algorithms import Algorithm
from rlkit.algorithms.registry import NAMED_OPTIONS, algorithm_named, registered_name
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import check_count
from rlkit.networks.builder import check_all_read
from rlkit.networks.description import describe_spaces
from rlkit.storage import record as records
from rlkit.training.options import DEFAULT, Options, make_env, signal_names
from rlkit.training.warm import Source

# The options that presets may set.
SHAPE = ("steps", "num_envs", "rollout_length", "workers", "asynchronous", "stagger")
# The other options of each run of a sweep.
CONDUCT = (
    "signals",
    "checkpoint_every",
    "evaluate_every",
    "evaluate_episodes",
    "evaluate_exclusive",
    "stop_at",
    "save_buffer",
    "tensorboard",
)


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
        kept = {name: value for name, value in (saved or {}).items() if name in SHAPE}
        return Setup(
            algo, env, _shape(type(algo), env, kept, shape, sizes, None if saved else devices)
        )
    algo = registered_name(algo)
    kind = algorithm_named(algo)
    env = envs.make(env)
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
    built = kind.from_settings(env, base | settings)
    check_all_read(built.model, {k: x for k, x in settings.items() if k not in (saved or {})})
    return Setup(built, env, shape)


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


def options_for(
    setup: Setup, given: Mapping[str, Any], saved: Mapping[str, Any] | None = None
) -> Options:
    """The run's options, before they are `fitted`. The `saved` ones hold unless they are given."""
    given = {name: value for name, value in given.items() if value is not DEFAULT}
    kept = {name: value for name, value in (saved or {}).items() if name in ("seed", *CONDUCT)}
    chosen = setup.shape | kept | given
    chosen["signals"] = signal_names(chosen.get("signals", ()))
    options = Options(**chosen)
    unchanged = kept.get("evaluate_episodes", Options.evaluate_episodes)
    if options.evaluate_episodes != unchanged and not options.evaluate_every:
        raise InputError("evaluate_episodes needs evaluate_every, the steps between evaluations")
    return options


def saved_evaluate_env(record: records.Record | None, given: Any) -> Any:
    """The environment of a resumed run's evaluations, if it is not the one that is trained on."""
    description = record and record.get("evaluate_env")
    if not description or not isinstance(given, str | None):
        return given
    try:
        return records.build_env(description, given)
    except InputError as error:
        raise InputError(
            f"for its evaluations, {error.reason}: pass evaluate_env again, in Python"
        ) from error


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
    """What replaces the preset and the defaults when `algo` resumes the run in `record`."""
    if record is None:
        return None
    shape = {name: record["training"][name] for name in SHAPE}
    if not isinstance(algo, str):
        return shape
    built = records.build_algorithm(record, "the saved run")
    if type(built) is not algorithm_named(algo):
        raise InputError(
            f"cannot resume: the saved algorithm is {record['algorithm']}, and here it is {algo}"
        )
    return shape | record["hyperparameters"] | (built.model.recipe or {})
