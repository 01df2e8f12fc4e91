import dataclasses
from typing import Any, NamedTuple

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium import spaces

from rlkit import envs


def observation_space(self):
    return spaces.Box(-np.inf, np.inf, (self.size,), np.float32)


def reset(self, key):
    return (), jnp.full(self.size, self.gravity, jnp.float32)


def step(self, state, action, key):
    return *self.reset(key), 0.0, False, False


def with_protocol(cls):
    cls.observation_space, cls.reset, cls.step = property(observation_space), reset, step
    if not hasattr(cls, "action_space"):
        cls.action_space = spaces.Discrete(2)
    return cls


@with_protocol
class Plain:
    def __init__(self):
        self.gravity, self.size, self.table = 1.0, 2, np.arange(3)


@with_protocol
@dataclasses.dataclass
class Record:
    gravity: float = 1.0
    size: int = 2


@with_protocol
class Named(NamedTuple):
    gravity: float = 1.0
    size: int = 2


@with_protocol
class Struct(struct.PyTreeNode):
    gravity: float = 1.0
    size: int = 2
    action_space: Any = struct.field(default_factory=lambda: spaces.Discrete(2))
    table: Any = struct.field(pytree_node=False, default_factory=lambda: np.arange(3))


def observe_counting(traces):
    def observe(env):
        traces.append(env)
        return env.reset(jax.random.key(0))[1]

    return jax.jit(observe)


@pytest.mark.parametrize("kind", [Plain, Record, Named, Struct])
def test_equal_environments_compile_once(kind):
    observe = observe_counting(traces := [])
    env = envs.make(kind())
    assert envs.make(env) is env and envs.is_compiled(env) and env.size == 2
    for other in (env, envs.make(kind()), envs.make(kind)):
        assert observe(other).tolist() == [1, 1]
    assert len(traces) == 1
    assert observe(cloudpickle.loads(cloudpickle.dumps(env))).tolist() == [1, 1]


@pytest.mark.parametrize(("kind", "compilations"), [(Record, 3), (Named, 2), (Struct, 2)])
def test_options_change_a_copy_and_floats_of_a_pytree_compile_nothing(kind, compilations):
    observe = observe_counting(traces := [])
    env = envs.make(kind())
    changed = envs.make(env, gravity=9)
    assert observe(changed).tolist() == [9, 9] and observe(env).tolist() == [1, 1]
    wider = envs.make(changed, size=3)
    assert observe(wider).tolist() == [9, 9, 9] and wider.observation_space.shape == (3,)
    assert len(traces) == compilations
    with pytest.raises(TypeError, match="did you mean 'gravity'"):
        envs.make(env, gravty=1)


def test_a_changed_plain_object_is_not_run_with_stale_code():
    observe, plain = observe_counting([]), Plain()
    before = envs.make(plain)
    observe(before)
    plain.gravity = 5.0
    assert observe(envs.make(plain)).tolist() == [5, 5] and before.gravity == 1
    with pytest.raises(TypeError, match="make it a dataclass"):
        envs.make(plain, gravity=2.0)


def test_built_ins_share_a_compilation_and_sweep_by_vmap():
    observe = observe_counting(traces := [])
    for options in ({}, {}, {"gravity": 9}):
        observe(envs.make("CartPole-v1", **options))
    assert len(traces) == 1

    def spin(gravity):
        env, key = envs.make("Pendulum-v1", gravity=gravity), jax.random.key(0)
        state = env.reset(key)[0]._replace(physics=jnp.array([np.pi / 2, 0]))
        return env.step(state, jnp.zeros(1), key)[1][2]

    gravities = np.array([2.0, 10.0])
    np.testing.assert_allclose(jax.jit(jax.vmap(spin))(gravities), 0.075 * gravities, rtol=1e-6)


def test_an_incomplete_protocol_is_named():
    class Methods(Plain):
        def action_space(self):
            return spaces.Discrete(2)

    with pytest.raises(TypeError, match="action_space is a method"):
        envs.make(Methods())
    with pytest.raises(TypeError, match="lacks observation_space and action_space"):
        envs.make(type("Half", (), {"reset": reset, "step": step})())
