"""From a sweep's arguments to its variants: each algorithm on each task, as `train` sets it up."""

import collections
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rlkit import envs
from rlkit.algorithms import Algorithm
from rlkit.errors import InputError
from rlkit.storage.sweep import SweepRecord
from rlkit.training.naming import for_run, options_for, saved_settings, set_up
from rlkit.training.sweeps.grid import PAIR, Variant, build_variants, rebuilt, spaces_of
from rlkit.training.sweeps.labels import Labels
from rlkit.training.warm import Source


class Request(NamedTuple):
    """What holds for every configuration that does not say otherwise.

    Attributes:
        given: The run's shape, and for a name its settings.
        options: The other fields of `Options`.
        known: The caller's own arguments, to suggest in place of an unknown one.
    """

    algo: Algorithm | str
    env: Any
    given: Mapping[str, Any]
    options: Mapping[str, Any]
    known: Collection[str] = ()
    preset: Mapping[str, Any] | None = None
    source: Source | None = None

    def variants(
        self, configs: list[dict[str, Any]], saved: SweepRecord | None = None
    ) -> tuple[list[Variant], int]:
        """A variant for each configuration, and how many processes may train whole runs."""
        groups = collections.defaultdict(list)
        for index, config in enumerate(configs):
            groups[tuple(x if isinstance(x, str) else id(x) for x in map(config.get, PAIR))].append(
                index
            )
        variants, workers = dict[int, Variant](), 1
        for group in groups.values():
            pair = {name: x for name, x in configs[group[0]].items() if name in PAIR}
            try:
                built, count = self._of_pair(pair, *_share(configs, saved, group))
            except (ValueError, TypeError) as error:
                if not pair:
                    raise
                raise InputError(f"for {Labels([pair]).text(0)}: {error}") from error
            variants, workers = variants | dict(zip(group, built, strict=True)), max(workers, count)
        return [variants[index] for index in range(len(configs))], workers

    def _of_pair(
        self, pair: dict[str, Any], configs: list[dict[str, Any]], saved: SweepRecord | None
    ) -> tuple[list[Variant], int]:
        algo, env = pair.get("algorithm", self.algo), pair.get("env", self.env)
        env = envs.make(env) if "env" in pair else env
        can_refit = "env" in pair and isinstance(algo, Algorithm) and algo.model.recipe
        if can_refit and spaces_of(env) != spaces_of(algo.model):
            algo = algo.replace(model=rebuilt(algo, algo.model, env, {}))
        sizes = [config["num_envs"] for config in configs if "num_envs" in config]
        kept = _shared_settings(algo, saved)
        setup = set_up(algo, env, self.given, self.known, self.preset, self.source, kept, sizes)
        shared = options_for(setup, self.options, saved.runs[0]["training"] if saved else None)
        each = shared.replace(workers=shared.workers if shared.asynchronous else 1)
        variants = build_variants(setup.algo, setup.env, configs, each)
        for index, (own, _, fitted) in enumerate(variants):
            record = saved.runs[index] if saved and len(saved.runs) == len(variants) else None
            if record:
                span = record["hyperparameters"].get("schedule_updates")
                own = own.replace(schedule_updates=span) if own.schedule_updates is None else own
            variants[index] = variants[index]._replace(algo=for_run(own, fitted, record))
        return variants, 1 if shared.asynchronous else shared.workers


def _share(
    configs: list[dict[str, Any]], saved: SweepRecord | None, group: list[int]
) -> tuple[list[dict[str, Any]], SweepRecord | None]:
    """One pair's configurations, without the pair, and its part of a saved sweep."""
    own = [{k: x for k, x in configs[i].items() if k not in PAIR} for i in group]
    if saved is None or len(group) == len(configs):
        return own, saved
    if len(saved.runs) != len(configs):  # another sweep, which opening the folder refuses
        return own, None
    parts = ([part[i] for i in group] for part in (saved.configs, saved.runs))
    return own, SweepRecord(saved.seeds, *parts)


def _shared_settings(algo: Any, saved: SweepRecord | None) -> dict[str, Any] | None:
    """The settings of a saved sweep's runs, each from a run whose configuration does not set it."""
    if saved is None:
        return None
    settings = saved_settings(algo, saved.runs[0]) or {}
    for key in saved.configs[0]:
        other = next(
            (run for run, x in zip(saved.runs, saved.configs, strict=True) if key not in x), None
        )
        if other and (name := key.removeprefix("model.")) in settings:
            settings[name] = (saved_settings(algo, other) or {})[name]
    if len({run["training"]["rollout_length"] for run in saved.runs}) > 1:
        del settings["rollout_length"]  # it follows from the grid, or from num_envs
    return settings | {"schedule_updates": None}  # each run's own comes later
