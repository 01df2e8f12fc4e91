"""Rollouts of environments that run on the host."""

import random
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs import HostEnv, Step
from rlkit.training.drivers.acting import Actor, actor, with_zeros
from rlkit.training.drivers.rollout import Runner, StepFields, assemble, stack
from rlkit.training.episodes import Totals
from rlkit.training.options import Rollouts

# The fields of a step that come from before it, or from the policy.
_ACTED = ("observation", "first", "action", "log_prob")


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
        self._has_started = False
        self.open(seed)

    def open(self, seed: int) -> None:
        """Build the environments, at first or after `close`."""
        self._pool = self._env.open(len(self._share), seed)
        self._pool.signals = self._rollouts.signals

    def start(self, saved: tuple[Mapping[str, np.ndarray], Runner] | None) -> bool:
        """Resume from the two parts of a snapshot. False if it begins fresh episodes instead."""
        is_restart = self._has_started
        self._has_started = True
        if saved and self._pool.restore(saved[0]):
            self._runner = saved[1]
            return True
        before = _global_generators()
        observation = self._pool.reset()
        self._is_unseeded |= before != _global_generators()
        self._runner = start_runner(self._algo, observation, self._rollouts, self._share)
        if is_restart:  # or frequent exclusive evaluations would keep some waiting for ever
            self._runner = self._runner._replace(
                delay=jax.tree.map(np.zeros_like, self._runner.delay)
            )
        return False

    def collect(self, inputs: RolloutInputs) -> Collected:
        """One rollout's trajectory."""
        self._algo = jax.tree.unflatten(jax.tree.structure(self._algo), inputs.floats)
        generators = _global_generators()
        steps, end = self._play(actor(self._algo, with_zeros(inputs.state), inputs.key_data))
        self._is_unseeded |= generators != _global_generators()
        unreported = dict.fromkeys(self._pool.signals, np.zeros_like(steps["reward"]))
        steps["signals"] = unreported | steps["signals"]
        self._runner, trajectory, totals = assemble(steps, self._runner, end, self._algo.gamma)
        trajectory, totals = jax.device_get((trajectory, totals))
        return Collected(trajectory, totals, self._pool.reported, self._is_unseeded)

    def _play(self, act: Actor) -> tuple[StepFields, Runner]:
        """The steps of one rollout, and the runner after them."""
        pool, runner = self._pool, self._runner
        observation, first, carry = runner.observation, runner.first, runner.carry
        longest_delay = 0 if runner.delay is None else int(runner.delay.max())
        noise_period = self._algo.noise_period
        taken = []
        for index in range(self._rollouts.length):  # whatever can wait is left out of this loop
            chosen = act((carry, observation, first, index // noise_period))
            if index < longest_delay:
                pool.hold(runner.delay > index)
            step = pool.step(chosen.env_action)
            taken.append((observation, first, chosen.action, chosen.log_prob, step))
            observation, first, carry = step.observation, step.first, chosen.carry
        *acted, results = zip(*taken, strict=True)
        outcomes = {
            name: stack(values)
            for name, values in zip(Step._fields, zip(*results, strict=True), strict=True)
            if name not in _ACTED
        }
        steps = outcomes | dict(zip(_ACTED, map(stack, acted), strict=True))
        return steps, runner._replace(observation=observation, first=first, carry=carry)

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
    delay = jax.tree.map(lambda x: x[share], rollouts.delays)
    return Runner.start(algo, observation, rollouts.signals, delay)


def _global_generators() -> Any:
    """The states of NumPy's and Python's, which no seed of a run reaches."""
    state: Any = np.random.get_state(legacy=False)["state"]  # type: ignore[call-overload]
    return [np.asarray(x).tobytes() for x in state.values()], random.getstate()
