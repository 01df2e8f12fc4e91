"""Rollouts of environments that run on the host."""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs import HostEnv, Step
from rlkit.training.drivers.acting import Choice, actor, with_zeros
from rlkit.training.drivers.rollout import Runner, assemble, stack
from rlkit.training.episodes import Totals
from rlkit.training.options import Plan


class Order(NamedTuple):
    """What a rollout is made with. The algorithm's floats may change from one to the next."""

    floats: list[Any]
    state: LearnerState
    key_data: np.ndarray


class Delivery(NamedTuple):
    """A rollout's trajectory or its gradient, with its totals.

    Attributes:
        reported: The keys of `info` seen so far.
        unseeded: The environments have drawn from a global generator.
    """

    content: Any
    totals: Totals
    reported: frozenset[str]
    unseeded: bool


class Collector:
    """A pool of environments with its runner state: one worker's share of a run."""

    def __init__(
        self, algo: Algorithm, env: HostEnv, share: np.ndarray, plan: Plan, seed: int
    ) -> None:
        self._algo: Any = algo
        self._env, self._share, self._plan, self._unseeded = env, share, plan, False
        self._has_started = False
        self.open(seed)

    def open(self, seed: int) -> None:
        """Build the environments, at first or after `close`."""
        self._pool = self._env.open(len(self._share), seed)
        self._pool.signals = self._plan.signals

    def start(self, saved: tuple[Mapping[str, np.ndarray], Runner] | None) -> bool:
        """Resume from the two parts of a snapshot. False if it begins fresh episodes instead."""
        is_restart, self._has_started = self._has_started, True
        if saved and self._pool.restore(saved[0]):
            self._runner = saved[1]
            return True
        before = _global_generators()
        observation = self._pool.reset()
        self._unseeded |= before != _global_generators()
        self._runner = start_runner(self._algo, observation, self._plan, self._share)
        if is_restart:  # or frequent exclusive evaluations would keep some waiting for ever
            self._runner = self._runner._replace(
                delay=jax.tree.map(np.zeros_like, self._runner.delay)
            )
        return False

    def collect(self, order: Order) -> Delivery:
        """One rollout's trajectory."""
        self._algo = algo = jax.tree.unflatten(jax.tree.structure(self._algo), order.floats)
        act = actor(algo, with_zeros(order.state), order.key_data)
        pool, runner = self._pool, self._runner
        (observation, first, carry, _, delay), taken, before = runner, [], _global_generators()
        longest_delay = 0 if delay is None else int(delay.max())
        for index in range(self._plan.rollout_length):  # whatever can wait is left out of this
            chosen = act((carry, observation, first, index // algo.noise_period))
            if index < longest_delay:
                pool.hold(delay > index)
            step = pool.step(chosen.env_action)
            taken.append((observation, first, *chosen[:-1], *step[1:]))
            observation, first, carry = step.observation, step.first, chosen.carry
        self._unseeded |= before != _global_generators()
        seen, firsts, *fields = map(stack, zip(*taken, strict=True))
        chosen, step = Choice._make([*fields[:3], None]), Step(None, *fields[3:])
        steps = runner._replace(observation=seen, first=firsts).take(chosen, step)[1]
        runner = runner._replace(observation=observation, first=first, carry=carry)
        steps["signals"] = (
            dict.fromkeys(pool.signals, np.zeros_like(steps["reward"])) | steps["signals"]
        )
        self._runner, trajectory, totals = assemble(steps, self._runner, runner, algo.gamma)
        return Delivery._make(
            [*jax.device_get((trajectory, totals)), pool.reported, self._unseeded]
        )

    def gradient(self, order: Order) -> Delivery:
        """One rollout's gradient, at the weights that collected it."""
        delivery = self.collect(order)
        gradient = self._algo.gradient(order.state, delivery.content)
        return delivery._replace(content=jax.device_get(gradient))

    def snapshot(self) -> dict[str, Any] | None:
        """What `start` needs; None if the environments cannot be restored."""
        pool = self._pool.snapshot()
        return None if pool is None else {"pool": pool, "runner": jax.device_get(self._runner)}

    def outlives_episodes(self) -> bool:
        """Whether the environments hold state that a snapshot lacks."""
        return self._pool.outlives_episodes()

    def close(self) -> None:
        self._pool.close()


def start_runner(algo: Algorithm, observation: Any, plan: Plan, share: np.ndarray) -> Runner:
    """The runner state of the environments whose numbers are `share`, at their start."""
    delay = jax.tree.map(lambda x: x[share], plan.delays)
    return Runner.start(algo, observation, plan.signals, delay)


def _global_generators() -> Any:
    """The states of NumPy's and Python's, which no seed of a run reaches."""
    state: Any = np.random.get_state(legacy=False)["state"]  # type: ignore[call-overload]
    return [np.asarray(x).tobytes() for x in state.values()], random.getstate()
