"""A `HostEnv` from a look at one built environment, the *probe*: its wrappers, traits and mask."""

import contextlib
import functools
from collections.abc import Callable

import gymnasium
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, VectorEnv

from rlkit.envs import masks
from rlkit.envs.boundary import reset_env
from rlkit.envs.gymnasium_vectors import autoreset_mode, check_keeps_final_step, instances_of
from rlkit.envs.host import HostEnv, Pool
from rlkit.envs.layers import check_layers, find_recorder, layers_of, options_of
from rlkit.envs.single_pool import SinglePool
from rlkit.envs.traits import env_traits, vector_traits
from rlkit.envs.vector_pool import VectorPool
from rlkit.errors import InputError


def from_single_probe(
    probe: gymnasium.Env, build: Callable[[bool], gymnasium.Env], wants_mask: bool
) -> HostEnv:
    """The `HostEnv` whose instances come from `build(render)`, as `probe` did. It closes that."""

    def build_masked(render: bool) -> gymnasium.Env:
        return masks.MaskInObservation(build(render))

    with contextlib.closing(probe):
        layers = layers_of(probe)
        check_layers(layers)
        traits = env_traits(probe, is_fresh=True)
        space = probe.observation_space
        looks_for_mask = wants_mask and masks.may_be_masked(space, probe.action_space)
        has_mask = looks_for_mask and (
            masks.mask_method(layers) or masks.MASK in reset_env(probe, seed=0)[1]
        )
        opener = functools.partial(SinglePool, build, refuses_masks=looks_for_mask)
        if has_mask:
            space = masks.masked_space(space, probe.action_space)
            opener = functools.partial(SinglePool, build_masked)
        render_fps = probe.metadata.get("render_fps")
        return HostEnv(space, probe.action_space, opener, traits=traits, render_fps=render_fps)


def from_vector_probe(
    probe: VectorEnv, build: Callable[[], VectorEnv], wants_mask: bool, is_owned: bool
) -> HostEnv:
    """The `HostEnv` that steps what `build` returns, which is like `probe` or is `probe`.

    Args:
        is_owned: `build` returns a new vector environment each time, which is ours to close.
    """
    suite_options = options_of(probe.unwrapped)
    if suite_options.get("max_num_players", 1) > 1:
        raise InputError("this EnvPool task has several players, and rlkit trains one agent")
    is_remote = isinstance(probe.unwrapped, AsyncVectorEnv)
    with instances_of(probe) as instances:
        stacks = [layers_of(probe) + layers_of(x) for x in instances] or [layers_of(probe)]
        for layers in stacks:
            check_layers(layers)
        traits = vector_traits(probe, instances, are_fresh=is_remote or is_owned)
        has_method = masks.mask_method(stacks[0]) is not None
        if is_remote and autoreset_mode(probe) == AutoresetMode.SAME_STEP and not has_method:
            check_keeps_final_step(instances[0])
    recorder = find_recorder(stacks[0])
    space = probe.single_observation_space
    looks_for_mask = wants_mask and masks.may_be_masked(space, probe.single_action_space)
    # EnvPool and ale-py have no masks, and a reset would move EnvPool's generators on.
    has_mask = looks_for_mask and not suite_options and _reports_mask(probe, has_method)
    if has_mask:
        space = masks.masked_space(space, probe.single_action_space)

    def opener(num_envs: int, seed: int, render: bool) -> Pool:
        env = masks.VectorMaskInObservation(build(), has_method) if has_mask else build()
        return VectorPool(env, seed, is_owned, recorder, looks_for_mask and not has_mask)

    return HostEnv(
        space,
        probe.single_action_space,
        opener,
        num_envs=probe.num_envs,
        traits=traits,
        render_fps=probe.metadata.get("render_fps"),
        in_lockstep=True,
    )


def _reports_mask(probe: VectorEnv, has_method: bool) -> bool:
    """Whether a vector environment has a mask, in its `info` or from `action_masks()`."""
    if masks.MASK in reset_env(probe, seed=0)[1]:
        return True
    if has_method and autoreset_mode(probe) == AutoresetMode.SAME_STEP:
        raise InputError(
            "a same-step vector environment resets before action_masks() can be asked about the "
            "final observation: pass autoreset_mode='NextStep', or report the mask as "
            "info['action_mask']"
        )
    return has_method
