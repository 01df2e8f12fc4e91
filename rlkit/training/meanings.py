"""Checks that a policy's numbers stand for the same agents, columns and words on another task."""

from collections.abc import Mapping
from typing import Any

from rlkit.envs.host import agents_of
from rlkit.errors import InputError
from rlkit.logs import Dataset


def check_meanings(trained_on: Mapping[str, Any], env: Any) -> None:
    """Raise if a policy's numbers stand for other things in `env` than in the described task."""
    logs = trained_on.get("logs")
    if isinstance(env, Dataset):
        _check_same_columns(logs, env.description)
    elif logs:
        check_words_are_ordered(logs)
    before = trained_on.get("agents", [])
    now = list(agents_of(env))
    if before != now and set(before) == set(now):
        raise InputError(
            f"the policy knows each agent by its place in {before}, but this game's "
            f"possible_agents are {now}: list them in the same order"
        )


def check_same_logs(trained_on: Mapping[str, Any], env: Any) -> None:
    """Raise if a run on logs would resume on others."""
    before = trained_on.get("logs")
    if before and isinstance(env, Dataset) and before["digest"] != env.description["digest"]:
        raise InputError(
            "cannot resume: these logs are not those that the run learnt from, as their digest "
            "shows. Pass the same ones, or begin a new run with start_from"
        )


def check_words_are_ordered(logs: Mapping[str, Any]) -> None:
    """Raise if the described logs do not say which action of an environment each word is."""
    for name, words in logs["words"].items():
        if name not in (logs["columns"]["words"] or ()):
            raise InputError(
                f"the logs do not say which of the environment's actions {words} are: read the "
                "table with words, in the order of those actions"
            )


def _check_same_columns(learnt: Mapping[str, Any] | None, given: Mapping[str, Any]) -> None:
    """Raise if two descriptions of logs put their names, or their words, in other places."""
    if not (learnt and "columns" in learnt and "columns" in given):
        for logs in filter(None, (learnt, given)):
            check_words_are_ordered(logs)
        return
    for role in ("observations", "actions"):
        before, now = learnt["columns"][role], given["columns"][role]
        places = {name.casefold(): place for place, name in enumerate(before)}
        if any(places.get(name.casefold(), place) != place for place, name in enumerate(now)):
            raise InputError(f"the policy's {role} are {before}, in that order, and here {now}")
    if list(learnt["words"].values()) != list(given["words"].values()):
        raise InputError(
            f"the policy's actions are {learnt['words']}, and here they are {given['words']}: "
            "read the table with the policy's, as words"
        )
