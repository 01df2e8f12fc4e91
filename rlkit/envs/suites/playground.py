"""MuJoCo Playground's tasks as compiled environments."""

import copy
import functools
import json
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from gymnasium import spaces
from jax import Array
from mujoco_playground import dm_control_suite, registry
from mujoco_playground._src.mjx_env import MENAGERIE_PATH

from rlkit.envs.compiled import SuiteEnv, as_compiled, strongly_typed
from rlkit.envs.options import EnvOptions, cast_options
from rlkit.errors import InputError, suggest
from rlkit.hyperparameters import check_count, check_flag


def tasks() -> list[str]:
    """The tasks that load without a download."""
    return list(registry.ALL_ENVS if MENAGERIE_PATH.exists() else dm_control_suite.ALL_ENVS)


class PlaygroundState(NamedTuple):
    """The task's own state, and the number of its steps in this episode."""

    simulation: Any
    time: Array
    model: Any = None  # the arrays of the model that `randomize` drew for this episode


class PlaygroundEnv(SuiteEnv):
    """The unwrapped task: Playground's wrappers reuse one start and lose the final observation."""

    def __init__(self, task: str, options: EnvOptions) -> None:
        self.task = task
        self.id = f"playground:{task}"
        self.options = options
        config = registry.get_default_config(task)
        overrides = {"impl": "jax", **options}
        self._randomizer = None
        if check_flag("randomize", overrides.pop("randomize", False)):
            self._randomizer = registry.get_domain_randomizer(task)
            if self._randomizer is None:
                raise InputError(f"Playground has no domain randomiser for {task}")
        settings = config.to_dict() | overrides
        self._limit = check_count("episode_length", settings["episode_length"])
        self._repeat = check_count("action_repeat", settings["action_repeat"])
        with jax.ensure_compile_time_eval():  # The model outlives any trace that builds it.
            self._env = registry.load(task, config, overrides)
        self.render_fps = 1 / (self._env.dt * self._repeat)
        example = jax.eval_shape(lambda: self.reset(jax.random.key(0))[1])
        boxes = jax.tree.map(lambda x: spaces.Box(-np.inf, np.inf, x.shape, np.float32), example)
        self.observation_space = spaces.Dict(boxes) if isinstance(boxes, dict) else boxes
        self.action_space = spaces.Box(-1, 1, (self._env.action_size,), np.float32)

    def replace(self, **changes: Any) -> "PlaygroundEnv":
        return _build(self.task, {**self.options, **changes})

    def reset(self, key: Array) -> tuple[PlaygroundState, Any]:
        # The task keeps this key in its state, where a plain array is easier to select and save.
        data = jax.random.key_data(key)
        drawn = None
        if self._randomizer:
            data, other = jax.random.split(data)
            model, axes = self._randomizer(self._env.mjx_model, other[None])
            structure: Any = jax.tree.structure(model)
            axes = structure.flatten_up_to(axes)
            pairs = zip(jax.tree.leaves(model), axes, strict=True)
            drawn = [None if axis is None else x[0] for x, axis in pairs]
        with jax.default_matmul_precision("highest"):  # as Playground asks
            simulation = strongly_typed(self._with(drawn).reset(data))
        return PlaygroundState(simulation, jnp.zeros((), jnp.int32), drawn), simulation.obs

    def _with(self, drawn: Any) -> Any:
        """The task with an episode's model, which is how Playground's own wrapper sets one."""
        if drawn is None:
            return self._env
        leaves, structure = jax.tree.flatten(self._env.mjx_model)
        leaves = [old if new is None else new for old, new in zip(leaves, drawn, strict=True)]
        env = copy.copy(self._env)
        env._mjx_model = jax.tree.unflatten(structure, leaves)  # noqa: SLF001  It has no setter.
        return env

    def step(self, state: PlaygroundState, action: Array, key: Array) -> tuple[Any, ...]:
        def repeat(simulation: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
            with jax.default_matmul_precision("highest"):
                simulation = strongly_typed(self._with(state.model).step(simulation, action))
            return simulation, (simulation.reward, simulation.done > 0)

        # The scan also hands the task fresh dicts, which it writes to in place.
        simulation, (rewards, done) = jax.lax.scan(repeat, state.simulation, length=self._repeat)
        is_after_end = jnp.cumsum(done) - done > 0
        reward = jnp.where(is_after_end, 0, rewards).sum(dtype=jnp.float32)
        state = PlaygroundState(simulation, state.time + self._repeat, state.model)
        logged = {name: x for name, x in simulation.metrics.items() if jnp.ndim(x) == 0}
        return state, simulation.obs, reward, done.any(), state.time >= self._limit, logged

    def render(self, state: PlaygroundState) -> np.ndarray:
        """A picture of `state`, uint8 `[H, W, 3]`."""
        return self._env.render([state.simulation])[0]


@functools.lru_cache(maxsize=16)
def _load(task: str, options: str) -> PlaygroundEnv:
    """One object per task and options, so that a second `make` compiles nothing."""
    return PlaygroundEnv(task, json.loads(options))


def _build(task: str, options: EnvOptions) -> PlaygroundEnv:
    config = registry.get_default_config(task).to_dict()
    defaults = flatten_dict(config, sep=".") | {"randomize": False}
    options = cast_options(f"playground:{task}", defaults, options)
    text = json.dumps(options, sort_keys=True, default=lambda x: np.asarray(x).tolist())
    return _load(task, text)


def make(task: str, /, **options: Any) -> Any:
    """The task `playground:task`. `options` override its config, with dots for nested names.

    `randomize=True` draws a model for each episode with the task's domain randomiser.
    """
    if task not in registry.ALL_ENVS:
        raise InputError(
            f"unknown Playground environment {task!r}{suggest(task, registry.ALL_ENVS)}"
        )
    if task not in tasks():
        raise InputError(
            f"playground:{task} needs the MuJoCo Menagerie models, and rlkit downloads nothing; "
            f"fetch them once by calling mujoco_playground.registry.load({task!r})"
        )
    return as_compiled(_build(task, options), {})
