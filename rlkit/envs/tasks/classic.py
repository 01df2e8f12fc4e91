"""JAX ports of Gymnasium's five classic control tasks."""

import math
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from rlkit.envs.compiled import CompiledEnv
from rlkit.errors import import_extra
from rlkit.hyperparameters import setting

# The parts of the next physical state, the reward, and whether the task has ended.
Motion = tuple[list[Array], Array | float, Array | bool]


class State(NamedTuple):
    """`physics` is float32 and laid out as Gymnasium's `env.state`; `time` counts steps."""

    physics: Array
    time: Array


class ClassicControl(CompiledEnv):
    """What the ports share: a vector of physical state, a time limit and Gymnasium's drawing."""

    max_episode_steps: int = setting(default=200, at_least=1, below=2**31)

    render_fps = 30
    gymnasium_id = ""  # of the original, which draws the pictures

    def start(self, key: Array) -> Array:
        """The physical state that an episode begins in."""
        raise NotImplementedError

    def move(self, physics: Array, action: Array) -> Motion:
        """What `action` leads to from the physical state."""
        raise NotImplementedError

    def observe(self, physics: Array) -> Array:
        """What the agent sees of the physical state."""
        return physics

    def reset(self, key: Array) -> tuple[State, Array]:
        physics = self.start(key)
        return State(physics, jnp.zeros((), jnp.int32)), self.observe(physics)

    def step(self, state: State, action: Array, key: Array) -> tuple[Any, ...]:
        parts, reward, terminated = self.move(state.physics, jnp.asarray(action, jnp.float32))
        state = State(jnp.stack(parts, dtype=jnp.float32), state.time + 1)
        reward = jnp.asarray(reward, jnp.float32)
        terminated = jnp.asarray(terminated)
        truncated = state.time >= self.max_episode_steps
        return state, self.observe(state.physics), reward, terminated, truncated

    def render(self, state: State) -> np.ndarray:
        """A picture of `state`, uint8 `[H, W, 3]`."""
        import_extra("pygame", "video")
        # It holds only a surface. Closing it would restart pygame for every frame.
        env: Any = gymnasium.make(self.gymnasium_id, render_mode="rgb_array").unwrapped
        env.state = np.asarray(state.physics, np.float64)
        env.length = float(getattr(self, "length", 0))  # of the pole, which CartPole draws
        env.last_u = None  # the torque, which Pendulum would draw
        return np.array(env.render(), np.uint8)


def _symmetric_box(*high: float) -> spaces.Box:
    bound = np.array(high, np.float32)
    return spaces.Box(-bound, bound, dtype=np.float32)


def _wrap(angle: Array) -> Array:
    """The same angle in [-pi, pi]. One that is already there keeps every bit."""
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


_TRACK_END = 2.4
_FALLEN = math.radians(12)


class CartPole(ClassicControl):
    """Balance a pole on a cart (Barto, Sutton and Anderson, 1983). Every step pays 1."""

    gravity: float = 9.8
    masscart: float = setting(default=1.0, above=0)
    masspole: float = setting(default=0.1, above=0)
    length: float = setting(default=0.5, above=0, help="Half the pole's length")
    force_mag: float = 10.0
    tau: float = setting(default=0.02, above=0, help="Seconds per step")
    max_episode_steps: int = setting(default=500, at_least=1, below=2**31)

    render_fps = 50
    gymnasium_id = "CartPole-v1"

    observation_space = _symmetric_box(2 * _TRACK_END, np.inf, 2 * _FALLEN, np.inf)
    action_space = spaces.Discrete(2)

    def start(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), jnp.float32, -0.05, 0.05)

    def move(self, physics: Array, action: Array) -> Motion:
        position, velocity, angle, spin = physics
        sin = jnp.sin(angle)
        cos = jnp.cos(angle)
        mass = self.masscart + self.masspole
        share = self.masspole / mass
        push = (2 * action - 1) * (self.force_mag / mass) + share * self.length * spin**2 * sin
        turning = (self.gravity * sin - cos * push) / (self.length * (4 / 3 - share * cos**2))
        acceleration = push - share * self.length * turning * cos
        position = position + self.tau * velocity
        angle = angle + self.tau * spin
        fallen = (jnp.abs(position) > _TRACK_END) | (jnp.abs(angle) > _FALLEN)
        velocity = velocity + self.tau * acceleration
        spin = spin + self.tau * turning
        return [position, velocity, angle, spin], 1.0, fallen


class CartPoleNoVelocity(CartPole):
    """CartPole that shows only the position and the angle, so that a policy needs recurrence."""

    observation_space = _symmetric_box(2 * _TRACK_END, 2 * _FALLEN)

    def observe(self, physics: Array) -> Array:
        return physics[::2]


class Pendulum(ClassicControl):
    """Swing a pendulum up and hold it, with a torque too weak to lift it directly."""

    gravity: float = 10.0
    mass: float = setting(default=1.0, above=0)
    length: float = setting(default=1.0, above=0)
    dt: float = setting(default=0.05, above=0, help="Seconds per step")

    gymnasium_id = "Pendulum-v1"

    observation_space = _symmetric_box(1, 1, 8)
    action_space = _symmetric_box(2)

    def start(self, key: Array) -> Array:
        return jax.random.uniform(key, (2,), jnp.float32, -1, 1) * np.array([np.pi, 1], np.float32)

    def move(self, physics: Array, action: Array) -> Motion:
        # Wrapping keeps float32 precise however many turns the pendulum makes.
        angle = _wrap(physics[0])
        spin = physics[1]
        torque = jnp.clip(action.reshape(()), -2, 2)
        cost = angle**2 + 0.1 * spin**2 + 0.001 * torque**2
        falling = 1.5 * self.gravity / self.length * jnp.sin(angle)
        turning = falling + 3 / (self.mass * self.length**2) * torque
        spin = jnp.clip(spin + turning * self.dt, -8, 8)
        return [angle + spin * self.dt, spin], -cost, False

    def observe(self, physics: Array) -> Array:
        return jnp.stack([jnp.cos(physics[0]), jnp.sin(physics[0]), physics[1]])


def _solve(diagonal: tuple[Any, Any], coupling: Array, forces: tuple[Array, Array]) -> list[Array]:
    """The solution of two linear equations whose matrix is symmetric."""
    inner, outer = diagonal
    first, second = forces
    determinant = inner * outer - coupling**2
    return [
        (outer * first - coupling * second) / determinant,
        (inner * second - coupling * first) / determinant,
    ]


_SPIN_LIMITS = 4 * math.pi, 9 * math.pi


class Acrobot(ClassicControl):
    """Swing the tip of two links above a line, with a motor at the elbow (Sutton, 1996).

    Each link has length 1, moment of inertia 1, and its centre of mass in the middle.
    """

    gravity: float = 9.8
    link_mass_1: float = setting(default=1.0, above=0)
    link_mass_2: float = setting(default=1.0, above=0)
    dt: float = setting(default=0.2, above=0, help="Seconds per step")
    max_episode_steps: int = setting(default=500, at_least=1, below=2**31)

    render_fps = 15
    gymnasium_id = "Acrobot-v1"

    observation_space = _symmetric_box(1, 1, 1, 1, *_SPIN_LIMITS)
    action_space = spaces.Discrete(3)

    def start(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), jnp.float32, -0.1, 0.1)

    def _rates(self, physics: Array, torque: Array) -> Array:
        """The state's derivative: M(q) q'' = forces, solved for the symmetric 2 x 2 matrix M."""
        shoulder, elbow, shoulder_spin, elbow_spin = physics
        upper = self.link_mass_1
        lower = self.link_mass_2
        along = lower / 2 * jnp.cos(elbow)
        across = lower / 2 * jnp.sin(elbow)
        inner = upper / 4 + 1.25 * lower + 2 + 2 * along
        outer = lower / 4 + 1
        coupling = outer + along
        weight = lower / 2 * self.gravity * jnp.sin(shoulder + elbow)
        on_shoulder = (
            across * elbow_spin * (elbow_spin + 2 * shoulder_spin)
            - (upper / 2 + lower) * self.gravity * jnp.sin(shoulder)
            - weight
        )
        on_elbow = torque - across * shoulder_spin**2 - weight
        accelerations = _solve((inner, outer), coupling, (on_shoulder, on_elbow))
        return jnp.stack([shoulder_spin, elbow_spin, *accelerations])

    def move(self, physics: Array, action: Array) -> Motion:
        slopes = [self._rates(physics, action - 1)]
        for fraction in (0.5, 0.5, 1.0):  # Fourth-order Runge-Kutta
            slopes.append(self._rates(physics + fraction * self.dt * slopes[-1], action - 1))
        physics = physics + self.dt / 6 * (slopes[0] + 2 * (slopes[1] + slopes[2]) + slopes[3])
        shoulder = _wrap(physics[0])
        elbow = _wrap(physics[1])
        spins = [jnp.clip(physics[2 + i], -limit, limit) for i, limit in enumerate(_SPIN_LIMITS)]
        above = jnp.cos(shoulder) + jnp.cos(shoulder + elbow) < -1
        return [shoulder, elbow, *spins], jnp.where(above, 0.0, -1.0), above

    def observe(self, physics: Array) -> Array:
        circles = [wave(physics[joint]) for joint in (0, 1) for wave in (jnp.cos, jnp.sin)]
        return jnp.stack([*circles, physics[2], physics[3]])


class _Valley(ClassicControl):
    """A car between two hills, too weak to drive straight up (Moore, 1990)."""

    gravity: float = 0.0025
    goal_velocity: float = 0.0

    observation_space = spaces.Box(
        np.array([-1.2, -0.07], np.float32), np.array([0.6, 0.07], np.float32)
    )

    def start(self, key: Array) -> Array:
        return jnp.pad(jax.random.uniform(key, (1,), jnp.float32, -0.6, -0.4), (0, 1))

    def _roll(self, physics: Array, push: Array, goal: float) -> tuple[list[Array], Array]:
        """The next position and velocity, and whether the car has arrived."""
        position, velocity = physics
        velocity = jnp.clip(velocity + push - self.gravity * jnp.cos(3 * position), -0.07, 0.07)
        position = jnp.clip(position + velocity, -1.2, 0.6)
        velocity = jnp.where(position <= -1.2, jnp.maximum(velocity, 0), velocity)
        return [position, velocity], (position >= goal) & (velocity >= self.goal_velocity)


class MountainCar(_Valley):
    """Reach the flag by pushing left, not at all, or right. Every step costs 1."""

    force: float = 0.001

    gymnasium_id = "MountainCar-v0"

    action_space = spaces.Discrete(3)

    def move(self, physics: Array, action: Array) -> Motion:
        parts, arrived = self._roll(physics, (action - 1) * self.force, goal=0.5)
        return parts, -1.0, arrived


class MountainCarContinuous(_Valley):
    """Reach the flag for 100, paying for the square of each action before it is clipped."""

    power: float = 0.0015
    max_episode_steps: int = setting(default=999, at_least=1, below=2**31)

    gymnasium_id = "MountainCarContinuous-v0"

    action_space = _symmetric_box(1)

    def move(self, physics: Array, action: Array) -> Motion:
        throttle = action.reshape(())
        parts, arrived = self._roll(physics, jnp.clip(throttle, -1, 1) * self.power, goal=0.45)
        return parts, 100.0 * arrived - 0.1 * throttle**2, arrived
