"""Rollouts of environments that run on the host."""

import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs import HostEnv
from rlkit.pytrees import take
from rlkit.training.drivers.acting import Actor, actor, with_zeros
from rlkit.training.drivers.rollout import Runner, assemble, stack, step_fields
from rlkit.training.episodes import Totals
from rlkit.training.options import Rollouts


class RolloutInputs(NamedTuple):
    """What a rollout is made with. The algorithm's floats may change from one to the next."""

    floats: list[Any]
    state: LearnerState
    key_data: np.ndarray


class Collected(NamedTuple):
    """A rollout's trajectory or its gradient, with its totals.

    Attributes:
        reported: The keys of `info` seen so far.
        is_unseeded: The environments have drawn from a global generator.
    """

    content: Any
    totals: Totals
    reported: frozenset[str]
    is_unseeded: bool


class Collector:
    """A pool of environments with its runner state: one worker's share of a run."""

    def __init__(
        self, algo: Algorithm, env: HostEnv, share: np.ndarray, rollouts: Rollouts, seed: int
    ) -> None:
        self._algo: Any = algo
        self._env = env
        self._share = share
        self._rollouts = rollouts
        self._is_unseeded = False
        self._open(seed)

    def _open(self, seed: int) -> None:
        self._pool = self._env.open(len(self._share), seed)
        self._pool.signals = self._rollouts.signals

    def start(self, snapshot: dict[str, Any] | None) -> bool:
        """Resume from a `snapshot`. False if it begins fresh episodes instead."""
        if snapshot and self._pool.restore(snapshot["pool"]):
            self._runner = snapshot["runner"]
            return True
        before = _global_generators()
        observation = self._pool.reset()
        self._is_unseeded |= before != _global_generators()
        self._runner = start_runner(self._algo, observation, self._rollouts, self._share)
        return False

    def suspend(self) -> None:
        """Close the environments until `resume`."""
        self._suspended = self.snapshot()
        self.close()

    def resume(self, seed: int) -> None:
        """Build the environments again, and go on with their episodes if they can be restored."""
        self._open(seed)
        if not self.start(self._suspended):
            # Frequent exclusive evaluations would keep some staggered ones waiting for ever.
            no_delay = jax.tree.map(np.zeros_like, self._runner.delay)
            self._runner = self._runner._replace(delay=no_delay)

    def collect(self, inputs: RolloutInputs) -> Collected:
        """One rollout's trajectory."""
        self._algo = algo = jax.tree.unflatten(jax.tree.structure(self._algo), inputs.floats)
        act = actor(algo, with_zeros(inputs.state), inputs.key_data)
        start = self._runner
        generators = _global_generators()
        rows = step_fields(*stack(self._steps(act), self._rollouts.length))
        self._is_unseeded |= generators != _global_generators()
        self._runner, trajectory, totals = assemble(rows, start, self._runner, algo)
        trajectory, totals = jax.device_get((trajectory, totals))
        return Collected(trajectory, totals, self._pool.reported, self._is_unseeded)

    def _steps(self, act: Actor) -> Iterator[tuple[Any, ...]]:
        """Take a rollout's steps, and yield the arguments of `step_fields` for each.

        Whatever can wait is left out of this loop, so the runner moves only at its end.
        """
        runner = self._runner
        observation, first, carry = runner.observation, runner.first, runner.carry
        longest_delay = 0 if runner.delay is None else int(runner.delay.max())
        noise_period = self._algo.noise_period
        for index in range(self._rollouts.length):
            chosen = act((carry, observation, first, index // noise_period))
            if index < longest_delay:
                self._pool.hold(runner.delay > index)
            step = self._pool.step(chosen.env_action)
            yield observation, first, chosen.action, chosen.log_prob, step
            observation, first, carry = step.observation, step.first, chosen.carry
        self._runner = runner._replace(observation=observation, first=first, carry=carry)

    def gradient(self, inputs: RolloutInputs) -> Collected:
        """One rollout's gradient, at the weights that collected it."""
        collected = self.collect(inputs)
        gradient = self._algo.gradient(inputs.state, collected.content)
        return collected._replace(content=jax.device_get(gradient))

    def snapshot(self) -> dict[str, Any] | None:
        """What `start` needs; None if the environments cannot be restored."""
        pool = self._pool.snapshot()
        return None if pool is None else {"pool": pool, "runner": jax.device_get(self._runner)}

    def outlives_episodes(self) -> bool:
        """Whether the environments hold state that a snapshot lacks."""
        return self._pool.outlives_episodes()

    def close(self) -> None:
        self._pool.close()


def start_runner(
    algo: Algorithm, observation: Any, rollouts: Rollouts, share: np.ndarray
) -> Runner:
    """The runner state of the environments whose numbers are `share`, at their start."""
    delay = take(rollouts.delays, share.repeat(rollouts.agents))
    return Runner.start(algo, observation, rollouts.signals, delay)


def _global_generators() -> Any:
    """The states of NumPy's and Python's, which no seed of a run reaches."""
    state: Any = np.random.get_state(legacy=False)["state"]  # type: ignore[call-overload]
    return [np.asarray(x).tobytes() for x in state.values()], random.getstate()
