"""From a sweep's configurations to a `RunSpec` each, resolved as `train` would resolve it."""

import itertools
from collections.abc import Collection, Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

from rlkit import envs, report
from rlkit.algorithms import Algorithm
from rlkit.algorithms.registry import algorithm_named
from rlkit.descriptions.values import fingerprint
from rlkit.errors import InputError, InputTypeError, suggest
from rlkit.hyperparameters import Configurable, Setting, describe_settings
from rlkit.networks.builder import MODEL_SETTINGS, check_all_read
from rlkit.storage.record import Record
from rlkit.training.fit import check_algorithm
from rlkit.training.options import OPTIONS
from rlkit.training.resolving import INPUTS, read_source, resolve
from rlkit.training.spec import RunSpec
from rlkit.training.sweeps.grid import Config, settings_under
from rlkit.training.sweeps.machines import MACHINE_ARGUMENTS

PAIR = ("algorithm", "env")  # the keys that replace the first two arguments
OPTION_KEYS = ("num_envs", "rollout_length", "stagger")  # the options that a grid may vary


class SpecMaker:
    """Resolves configurations against what holds for all of them.

    Args:
        algo: For a configuration without the key "algorithm".
        env: For one without "env".
        arguments: As `resolve` takes them.
        known: The caller's own arguments, to suggest in place of an unknown one.

    Attributes:
        processes: How many may train whole runs at once: the `workers` of runs that are not
            asynchronous, which then have none of their own.
    """

    def __init__(
        self, algo: Any, env: Any, arguments: Mapping[str, Any], known: Collection[str] = ()
    ) -> None:
        refuse_seed(arguments)
        self._defaults = {"algorithm": algo, "env": env}
        self._arguments = {**arguments, "start_from": read_source(arguments.get("start_from"))}
        self._known = [*known, *MACHINE_ARGUMENTS]
        # Making an environment, building a model and checking them is slow. So it is done once for
        # all the configurations that differ only in floats.
        self._envs: dict[Hashable, Any] = {}
        self._templates: dict[Hashable, RunSpec] = {}
        self.processes = 1
        evaluate_env = arguments.get("evaluate_env")
        if not (isinstance(evaluate_env, str | None) or callable(evaluate_env)):
            self._arguments["evaluate_env"] = self._made(evaluate_env)  # it may be `env` itself

    def specs(self, configs: Sequence[Config], saved: Sequence[Record] = ()) -> list[RunSpec]:
        """A run for each configuration, with seed 0. `saved` has those of a sweep that resumes."""
        # With another number of them it is another sweep, which opening its folder refuses.
        records = saved if len(saved) == len(configs) else ()
        specs = []
        for config, record in itertools.zip_longest(configs, records):
            try:
                specs.append(self._spec(config, record))
            except (ValueError, TypeError) as error:
                if not config:
                    raise
                kind = InputTypeError if isinstance(error, TypeError) else InputError
                raise kind(f"for {report.Labels([config]).text(0)}: {error}") from error
        return specs

    def _spec(self, config: Config, saved: Record | None) -> RunSpec:
        algo = config.get("algorithm", self._defaults["algorithm"])
        env = self._made(config.get("env", self._defaults["env"]))
        declared = declared_keys(algo, env)
        _check_keys(config, [*declared, *PAIR])
        traced = [key for key, rule in declared.items() if rule.kind == "float" and not rule.static]
        floats = {key: config[key] for key in traced if isinstance(config.get(key), Real)}

        key = fingerprint(config | dict.fromkeys(floats, float))
        if key not in self._templates:
            self._templates[key] = self._template(algo, env, config, saved)
        template = self._templates[key]
        algo = template.algo.replace(**_plain_keys(floats))
        env = envs.make(template.env, **settings_under("env.", floats))
        return template.replace(algo=algo, env=env).with_schedule(saved)

    def _made(self, env: Any) -> Any:
        key = env if isinstance(env, str) else id(env)
        if key not in self._envs:
            self._envs[key] = envs.make(env)
        return self._envs[key]

    def _template(self, algo: Any, base_env: Any, config: Config, saved: Record | None) -> RunSpec:
        """The run of a configuration, before its schedule is fitted to its length."""
        env = envs.make(base_env, **settings_under("env.", config))
        arguments = self._arguments | {key: config[key] for key in OPTION_KEYS if key in config}
        fields = {key: x for key, x in _plain_keys(config).items() if key not in PAIR + OPTION_KEYS}
        model_settings = settings_under("model.", config)
        is_named = isinstance(algo, str)
        model = fields.get("model", arguments.get("model") if is_named else algo.model)
        if model is None:
            fields |= model_settings
        else:
            has_own_task = "env" in config or _spaces(env) != _spaces(base_env)
            fields["model"] = _rebuilt(algo, model, env, model_settings, has_own_task)
        if is_named:
            arguments |= fields
        else:
            algo = algo.replace(**fields)

        spec = resolve(algo, env, arguments, saved, own_arguments=self._known)
        if not spec.options.asynchronous:
            self.processes = max(self.processes, spec.options.workers)
            spec = spec.with_options(workers=1)
        return spec.checked()


def algorithm_class(algo: Any) -> type[Algorithm]:
    """The class of an algorithm, or the one that a name stands for."""
    return algorithm_named(algo) if isinstance(algo, str) else type(check_algorithm(algo))


def declared_keys(algo: Any, env: Any) -> dict[str, Setting]:
    """The keys of a grid that the algorithm, the options and the environment declare."""
    keys = describe_settings(algorithm_class(algo)) | {name: OPTIONS[name] for name in OPTION_KEYS}
    if isinstance(env, Configurable):
        keys |= {f"env.{name}": x for name, x in describe_settings(type(env)).items()}
    return keys


def _plain_keys(config: Config) -> Config:
    """The part of a configuration that is neither the model's nor the environment's."""
    return {key: x for key, x in config.items() if not str(key).startswith(("model.", "env."))}


def refuse_seed(arguments: Mapping[str, Any]) -> None:
    """Of a run's options, this one is not for a sweep."""
    if "seed" in arguments:
        raise InputTypeError("a sweep has no argument 'seed'; did you mean 'seeds'?")


def _check_keys(config: Config, known: list[str]) -> None:
    unknown = [key for key in _plain_keys(config) if key not in known]
    not_the_models = {*known, *OPTIONS, *INPUTS, "preset"}
    unknown += [f"model.{name}" for name in not_the_models if f"model.{name}" in config]
    if unknown:
        known += [f"model.{name}" for name in MODEL_SETTINGS]
        raise InputError(f"unknown grid key {unknown[0]!r}{suggest(unknown[0], known)}")


def _rebuilt(algo: Any, model: Any, env: Any, model_settings: Config, has_own_task: bool) -> Any:
    """A model that the user built, with a configuration's settings and its task's spaces."""
    recipe = getattr(model, "recipe", None)
    if model_settings and recipe is None:
        raise InputError(
            f"model.{next(iter(model_settings))} cannot be changed on a model of your own "
            'networks; sweep over whole models with the key "model"'
        )
    if recipe and (model_settings or (has_own_task and _spaces(env) != _spaces(model))):
        model = algorithm_class(algo).build_model(*_spaces(env), **recipe | model_settings)
        check_all_read(model, model_settings)
    return model


def _spaces(owner: Any) -> tuple[Any, Any]:
    """Of an environment or a model."""
    return owner.observation_space, owner.action_space
