"""Defaults that have changed since a run was saved. The call that began it still takes it up."""

from typing import Any

from rlkit.algorithms import Algorithm
from rlkit.networks.builder import PRIVILEGED
from rlkit.training.saving.record import Record


def with_saved_defaults(algo: Algorithm, record: Record | None) -> Algorithm:
    """`algo`, with its model built as the saved one was, where it took a newer default."""
    model, recipe = algo.model, algo.model.recipe
    if not recipe or not record or not isinstance(saved := record["model"], dict):
        return algo
    kept: dict[str, Any] = {}
    inputs = set(saved.get("policy_inputs") or ())
    if PRIVILEGED in inputs and inputs - {PRIVILEGED} == set(recipe["policy_inputs"] or ()):
        kept |= {name: saved[name] for name in ("policy_inputs", "value_inputs")}
    if saved.get("stacked_channels_first") is False and "stacked_channels_first" not in recipe:
        kept["stacked_channels_first"] = False
    if not kept:
        return algo
    return algo.replace(
        model=algo.build_model(model.observation_space, model.action_space, **recipe | kept)
    )
