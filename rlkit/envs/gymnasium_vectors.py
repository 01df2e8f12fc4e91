"""Where Gymnasium's vector environments lose a value, and how it is kept."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import RecordEpisodeStatistics

from rlkit.envs.boundary import Info, reset_env, step_single
from rlkit.envs.layers import layers_of
from rlkit.errors import InputError


def autoreset_mode(env: Any) -> AutoresetMode:
    """How `env` resets an instance whose episode has ended."""
    # The attribute comes first: vector environments of one task may share one metadata dict.
    mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
    return AutoresetMode(mode or AutoresetMode.NEXT_STEP)


def is_same_step(env: Any) -> bool:
    """Whether `env` resets an instance in the step that ends its episode."""
    return autoreset_mode(env) == AutoresetMode.SAME_STEP


@contextlib.contextmanager
def instances_of(core: Any) -> Iterator[list[gymnasium.Env]]:
    """A vector environment's instances. For those in other processes, a twin of the first."""
    if isinstance(core, AsyncVectorEnv):
        with contextlib.closing(core.env_fns[0]()) as twin:
            yield [twin]
    else:
        yield core.envs if isinstance(core, SyncVectorEnv) else []


def call_instances(core: Any, method: str, asked: np.ndarray) -> list[Any]:
    """Call a method of the `asked` instances of a vector environment. The others give None.

    Gymnasium's own `call` asks every instance.
    """
    results = [None] * core.num_envs
    successes = [True] * core.num_envs
    for index in np.flatnonzero(asked):
        if isinstance(core, SyncVectorEnv):
            results[index] = core.envs[index].get_wrapper_attr(method)()
        else:
            core.parent_pipes[index].send(("_call", (method, (), {})))
            results[index], successes[index] = core.parent_pipes[index].recv()
    if not all(successes):
        core._raise_if_errors(successes)  # noqa: SLF001  It fetches a worker's error.
    return results


def check_keeps_final_step(twin: gymnasium.Env, action: Any) -> None:
    """Raise if a reset overwrites the last step, which a same-step worker sends only afterwards.

    `twin` has just been reset, and may take `action`.
    """
    observation, *_, info = step_single(twin, action)
    numbers = [name for name, value in info.items() if isinstance(value, float | int | np.ndarray)]
    before = copy.deepcopy((observation, [info[name] for name in numbers]))
    reset_env(twin, seed=1)
    after = observation, [info.get(name) for name in numbers]
    if data_equivalence(before, before) and not data_equivalence(before, after, exact=True):
        raise InputError(
            "this environment's reset overwrites the observation or the info that its step "
            "returned, so a same-step AsyncVectorEnv loses the end of each episode: return "
            "copies, or pass autoreset_mode='NextStep'"
        )


@contextlib.contextmanager
def exact_info(core: Any) -> Iterator[None]:
    """While this is open, a vector environment gathers its instances' `info` without loss.

    Gymnasium gives a key the dtype of the first instance that reports it, so a cost of 0 there
    would round the others' costs. It also resets an instance before it copies its final
    observation. Both happen in `_add_info`, for which there is no public hook.
    """
    if not hasattr(type(core), "_add_info"):
        yield
        return
    core._add_info = functools.partial(_add_info, core)  # noqa: SLF001
    try:
        yield
    finally:
        del core._add_info  # noqa: SLF001


def _add_info(core: Any, batch: dict[str, Any], info: Info, index: int) -> Any:
    """Add one instance's `info` to the batch, after widening the dtypes that would round it."""
    if "final_obs" in info:
        info = {**info, "final_obs": copy.deepcopy(info["final_obs"])}
    for name, value in info.items():
        held = batch.get(name)
        if isinstance(held, np.ndarray) and held.dtype != object:
            given = np.asarray(value).dtype
            if given.kind in "biuf":
                batch[name] = held.astype(np.promote_types(held.dtype, given), copy=False)
    return type(core)._add_info(core, batch, info, index)  # noqa: SLF001


@contextlib.contextmanager
def counts_restarted(env: Any, ended: np.ndarray) -> Iterator[None]:
    """Around the reset of the `ended` instances: vector recorders restart those counts alone.

    A masked reset would zero every count, since the inner environment takes the mask away. And in
    same-step mode Gymnasium 1.3 would take an episode's first step for a padding step.
    """
    recorders = [layer for layer in layers_of(env) if isinstance(layer, RecordEpisodeStatistics)]
    counts = [(x, x.episode_returns, x.episode_lengths) for x in recorders]
    yield
    for recorder, returns, lengths in counts:
        recorder.episode_returns = np.where(ended, 0, returns)
        recorder.episode_lengths = np.where(ended, 0, lengths)
        recorder.prev_dones = np.zeros_like(ended)
