"""A `HostEnv` from a look at one built environment, the *probe*: its wrappers, traits and mask."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv

from rlkit.descriptions.spaces import seeded
from rlkit.envs import masks
from rlkit.envs.boundary import reset_env
from rlkit.envs.goals import goals_like
from rlkit.envs.gymnasium_vectors import check_keeps_final_step, instances_of, is_same_step
from rlkit.envs.host import Build, HostEnv, Pool
from rlkit.envs.layers import check_layers, find_recorder, layers_of, method_of, options_of
from rlkit.envs.single_pool import SinglePool
from rlkit.envs.traits import env_traits, vector_traits
from rlkit.envs.vector_pool import VectorPool
from rlkit.errors import InputError


def from_single_probe(probe: gymnasium.Env, build: Build, wants_mask: bool) -> HostEnv:
    """The `HostEnv` whose instances come from `build(render)`, as `probe` did. It closes that."""

    def build_masked(render: bool) -> gymnasium.Env:
        return masks.MaskInObservation(build(render), space)

    with contextlib.closing(probe):
        check_layers(layers_of(probe))
        traits = env_traits(probe, is_fresh=True)
        space: Any = probe.observation_space
        looks_for_mask = wants_mask and masks.may_be_masked(space, probe.action_space)
        opener = functools.partial(SinglePool, build, refuses_masks=looks_for_mask)
        if looks_for_mask:
            _, info = reset_env(probe, seed=0)
            method = method_of(probe, masks.MASK_METHOD)
            if method or masks.MASK in info:
                mask = masks.reported_mask(info, method)
                space = masks.masked_space(space, probe.action_space, mask)
                opener = functools.partial(SinglePool, build_masked)
        return HostEnv(
            space,
            probe.action_space,
            opener,
            traits=traits,
            render_fps=probe.metadata.get("render_fps"),
            goals=goals_like(probe, functools.partial(build, False)),
        )


def from_vector_probe(
    probe: VectorEnv, build: Callable[[], VectorEnv], wants_mask: bool, is_owned: bool
) -> HostEnv:
    """The `HostEnv` that steps what `build` returns, which is like `probe` or is `probe`.

    Args:
        is_owned: `build` returns a new vector environment each time, which is ours to close.
    """
    core: Any = probe.unwrapped
    suite_options = options_of(core)
    if suite_options.get("max_num_players", 1) > 1:
        raise InputError("this EnvPool task has several players, and rlkit trains one agent")
    is_remote = isinstance(core, AsyncVectorEnv)
    with instances_of(core) as instances:
        stacks = [layers_of(probe) + layers_of(x) for x in instances] or [layers_of(probe)]
        for layers in stacks:
            check_layers(layers)
        traits = vector_traits(probe, instances, are_fresh=is_remote or is_owned)
        goals = goals_like(instances[0], core.env_fns[0]) if instances else None
        has_method = any(method_of(layer, masks.MASK_METHOD) for layer in stacks[0])
        if is_remote and is_same_step(probe) and not has_method:
            (twin,) = instances
            _, info = reset_env(twin, seed=0)
            action = masks.allowed_action(seeded(twin.action_space, 0), info.get(masks.MASK))
            check_keeps_final_step(twin, action)
    recorder = find_recorder(stacks[0])
    space: Any = probe.single_observation_space
    looks_for_mask = wants_mask and masks.may_be_masked(space, probe.single_action_space)
    # EnvPool and ale-py have no masks, and a reset would move EnvPool's generators on.
    found = _first_masks(probe, has_method) if looks_for_mask and not suite_options else []
    if found:
        space = masks.masked_space(space, probe.single_action_space, *found)

    def opener(num_envs: int, seed: int, render: bool) -> Pool:
        env = masks.VectorMaskInObservation(build(), space, has_method) if found else build()
        return VectorPool(env, seed, is_owned, recorder, looks_for_mask and not found)

    return HostEnv(
        space,
        probe.single_action_space,
        opener,
        num_envs=probe.num_envs,
        traits=traits,
        render_fps=probe.metadata.get("render_fps"),
        in_lockstep=True,
        goals=goals,
    )


def _first_masks(probe: VectorEnv, has_method: bool) -> list[Any]:
    """Each instance's mask after a reset, from `info` or `action_masks()`; `[]` without either."""
    _, info = reset_env(probe, seed=0)
    if masks.MASK not in info and not has_method:
        return []
    if masks.MASK not in info and is_same_step(probe):
        raise InputError(
            "a same-step vector environment resets before action_masks() can be asked about the "
            "final observation: pass autoreset_mode='NextStep', or report the mask as "
            "info['action_mask']"
        )
    return list(masks.vector_masks(probe, info, np.ones(probe.num_envs, bool)))
