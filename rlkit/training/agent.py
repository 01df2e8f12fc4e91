"""A stateful shell over the pure functions, for those who own the loop."""

import collections
import contextlib
import dataclasses
import operator
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlkit import storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.envs.boundary import Observations, as_numbers
from rlkit.envs.host import Step, action_caster
from rlkit.errors import CheckpointError, InputError, InputTypeError
from rlkit.hyperparameters import check_count
from rlkit.networks.description import describe_networks, described_settings
from rlkit.pytrees import take
from rlkit.runtime.interrupts import uninterrupted
from rlkit.storage.algorithms import scaling_of
from rlkit.storage.checkpoints import read_agent
from rlkit.training.borrowing import algorithm_for
from rlkit.training.drivers.acting import Choice, actor
from rlkit.training.drivers.donation import in_place
from rlkit.training.drivers.rollout import Runner, StepFields, assemble, stack
from rlkit.training.fit import acting_space, check_learns_online
from rlkit.training.keys import seed_key, start_keys, update_keys
from rlkit.training.metrics import OUTCOME, info_fields, nonfinite_error
from rlkit.training.options import OPTIONS, check_seed
from rlkit.training.run import PathLike
from rlkit.trajectory import Trajectory


@dataclasses.dataclass
class _Episodes:
    """The running episodes of training, or of one evaluation.

    Attributes:
        runner: None before their first step.
        chosen: A step that `observe` has yet to finish.
    """

    deterministic: bool = False
    runner: Runner | None = None
    chosen: Choice | None = None


class Agent:
    """Call `act`, step your environment, call `observe`; it updates when a rollout is full.

    It takes one environment's observation or a batch, and answers in kind.

    Args:
        algo: Any algorithm; or with `env` a name, for that task's preset.
        seed: Decides the weights and the actions.
        rollout_length: Steps of each environment per update; None for the algorithm's default.
        window: How many updates `statistics` averages.
        env: What `rlkit.envs.make` takes, or one `gymnasium.Env`. A name needs it, and an
            algorithm's model must fit it. The agent never steps it.

    Attributes:
        steps: The transitions observed in training.
    """

    def __init__(
        self,
        algo: Algorithm | str,
        *,
        seed: int = 0,
        rollout_length: int | None = None,
        window: int = 100,
        env: Any = None,
    ) -> None:
        self.algo = algorithm_for(algo, env, {})
        check_learns_online(self.algo)
        if not isinstance(algo, str):
            _check_schedule(self.algo)
        self.steps = 0
        self._length = OPTIONS["rollout_length"].check("rollout_length", rollout_length)
        self._key = seed_key(check_seed(seed))
        self.state = self.algo.init(start_keys(self._key)[0])
        self._infos: collections.deque = collections.deque(maxlen=check_count("window", window))
        self._training = _Episodes()
        self._evaluation: _Episodes | None = None
        # Of `act`: training and evaluation each have a count, so that neither moves the other.
        self._calls = [0, 0]
        self._rows: list[StepFields] = []
        self._signals: set[str] = set()  # every name that `observe` has been given
        self._observations = Observations(self.algo.model.observation_space)
        self._actor_made_of: tuple[Any, ...] = (None,)

    @property
    def state(self) -> LearnerState:
        """The learner state."""
        self._is_lent = True
        return self._state

    @state.setter
    def state(self, state: LearnerState) -> None:
        self._state = state
        self._is_lent = True  # its user may hold it, so no update may write over its buffer

    def act(self, observation: Any) -> Any:
        """The action to send. After an ending, pass the observation that the reset gave."""
        observation, single = self._batched(observation)
        width = len(jax.tree.leaves(observation)[0])
        now = self._evaluation or self._training
        is_evaluating = now is self._evaluation
        runner = now.runner or Runner.start(self.algo, observation, self.algo.required_signals)
        if len(runner.first) != width:
            raise ValueError(f"the agent has {len(runner.first)} environments, got {width}")
        if now.chosen and not is_evaluating:
            raise RuntimeError("act was called twice: call observe after each step")
        if now.chosen:  # an evaluation need not call `observe`
            runner = runner._replace(first=np.zeros(width, bool), carry=now.chosen.carry)

        # The actor holds a copy of the weights, so it is kept until they change.
        made_of = self.algo, self._state, now
        if not all(map(operator.is_, made_of, self._actor_made_of)):
            key = update_keys(self._key, 0, 2)[1][int(is_evaluating)]
            self._actor = actor(self.algo, self._state, key, now.deterministic)
            self._actor_made_of = made_of
        call = self._calls[is_evaluating] % 2**31
        self._calls[is_evaluating] += 1
        steps_into_noise = (call if is_evaluating else len(self._rows)) % self.algo.noise_period
        now.chosen = self._actor((runner.carry, observation, runner.first, call - steps_into_noise))
        now.runner = runner._replace(observation=observation)
        env_action = action_caster(self.algo.model.action_space, width)(now.chosen.env_action)
        return take(env_action, 0) if single else env_action

    def observe(
        self,
        observation: Any,
        reward: Any,
        terminated: Any,
        truncated: Any = False,
        signals: Mapping[str, Any] | None = None,
    ) -> Any:
        """Finish a step with its own next observation: the final one, at an ending.

        `signals` are numbers by name, like `reward`. A name that a step lacks counts 0.

        Returns:
            The update's info if this step filled a rollout, and otherwise None.

        Raises:
            NonFiniteError: If that update was not finite. The state is unchanged.
        """
        now = self._evaluation or self._training
        before = now.runner
        if not (before and now.chosen):
            raise RuntimeError("observe was called without act")
        width = len(before.first)
        successor = self._batched(observation, width)[0]
        reward = _per_environment("reward", reward, width, np.float32)
        terminated = _per_environment("terminated", terminated, width, bool)
        truncated = _per_environment("truncated", truncated, width, bool)
        signals = {
            name: _per_environment(f"the signal {name!r}", value, width, np.float32)
            for name, value in (signals or {}).items()
        }
        step = Step(
            successor, reward, terminated, truncated, terminated | truncated, successor, signals
        )
        now.runner, row = before.take(now.chosen, step)
        now.chosen = None
        if self._evaluation:
            return None
        if not self._rows:
            self._start = before
        self._signals.update(signals)
        self._rows.append(row)
        self.steps += width
        if len(self._rows) < (self._length or self.algo.default_rollout_length(width)):
            return None
        return self._update(now.runner)

    @contextlib.contextmanager
    def eval_mode(self, deterministic: bool | None = None) -> Iterator["Agent"]:
        """Inside this the agent learns nothing, and has episodes and carries of its own.

        By default it takes each distribution's mode, unless the algorithm has a cost limit.
        """
        before = self._evaluation
        self._evaluation = _Episodes(self.algo.takes_mode(deterministic))
        try:
            yield self
        finally:
            self._evaluation = before

    def statistics(self) -> dict[str, float]:
        """The mean of each field of the info over the last `window` updates, leaving out NaN."""
        names = self._infos[0] if self._infos else ()
        columns = {name: np.array([info[name] for info in self._infos], float) for name in names}
        known = {name: x[~np.isnan(x)] for name, x in columns.items() if name not in OUTCOME}
        return {name: float(x.mean()) if len(x) else np.nan for name, x in known.items()}

    def save(self, directory: PathLike) -> None:
        """Write `agent.npz` in `directory`: the learner, without a rollout in progress."""
        path = Path(directory, "agent.npz").expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        with uninterrupted():
            arrays = storage.flatten(self._saved(), "agent")
            header = {"scaling": scaling_of(self.algo), "activation": _activation(self.algo)}
            storage.write_archive(path, arrays, header)

    def load(self, directory: PathLike) -> None:
        """Take the learner that `save` wrote. The next `act` begins new episodes."""
        path = Path(directory, "agent.npz").expanduser()
        if not path.is_file():
            raise CheckpointError(f"{directory} holds no agent: it has no {path.name}")
        with contextlib.closing(storage.Archive(path)) as archive:
            activation = archive.header.get("activation")
        own = _activation(self.algo)
        if activation and own and activation != own:  # the weights' shapes would not show it
            raise CheckpointError(
                f"the agent was saved with another model: build it with activation={activation!r}"
            )
        self.algo, saved = read_agent(path, self.algo, self._saved())
        self.state = jax.device_put(saved["state"])
        self._key = saved["key"]
        self.steps, self._calls[0] = saved["counts"].tolist()
        self._training = _Episodes()
        if self._evaluation:
            self._evaluation = _Episodes(self._evaluation.deterministic)
        self._rows = []
        self._infos.clear()

    def _saved(self) -> dict[str, Any]:
        counts = np.array([self.steps, self._calls[0]], np.int64)
        return {"state": self._state, "key": self._key, "counts": counts}

    def _update(self, end: Runner) -> Any:
        rows = self._rows
        self._rows = []
        missing = sorted(set(self.algo.required_signals) - self._signals)
        if missing:
            raise InputError(
                f"observe has not been given the signal {missing[0]!r} in a whole rollout, only "
                f"{sorted(self._signals)}: pass it in signals, as 0 where a step has none"
            )
        zeros = dict.fromkeys(self._signals, np.zeros_like(rows[0]["reward"]))
        steps = stack((row | {"signals": zeros | row["signals"]} for row in rows), len(rows))
        runner, trajectory, _ = assemble(steps, self._start, end, self.algo)
        # The update reports a reward that is not finite, and later ones must not meet it again.
        finite = jax.tree.map(
            lambda x: np.where(np.isfinite(x), x, 0), jax.device_get(runner.episodes)
        )
        self._training.runner = runner._replace(episodes=finite)
        key = update_keys(self._key, np.uint32(self._calls[0] % 2**31), 1)[0]
        state = self._state
        if state.buffer is None:
            self._state, info = self.algo.update(state, trajectory, key)
        else:
            if self._is_lent:
                state = state.replace(buffer=jax.tree.map(jnp.array, state.buffer))
            with uninterrupted():
                self._state, info = _update(state, self.algo, trajectory, key)
            self._is_lent = False
        info = jax.device_get(info)
        if error := nonfinite_error(info_fields(info), self.steps):
            raise error
        self._infos.append(info_fields(info))
        return info

    def _batched(self, observation: Any, width: int | None = None) -> tuple[Any, bool]:
        """A copy of the observation with a batch axis, and whether it came without one."""
        model = self.algo.model
        space = acting_space(model, observation) if self._evaluation else model.observation_space
        reader = self._observations if space is model.observation_space else Observations(space)
        size = reader.size_of(observation)
        if size is not None:
            return reader.copy(observation, width or size or 1), False
        if width not in (None, 1):
            raise InputError(f"the agent has {width} environments, and got one observation")
        reader.begin(1)
        reader.put(0, observation)
        return reader.finish(), True


def _activation(algo: Algorithm) -> str | None:
    """The name of the model's activation; None for code of the user's."""
    return described_settings(describe_networks(algo.model)).get("activation")


def _check_schedule(algo: Algorithm) -> None:
    """An agent's run has no known length, so a schedule that was asked for needs its own."""
    if algo.schedule_updates is None and algo.has_chosen_schedule:
        raise InputError(
            "an agent cannot know how long it will learn, so its schedule would never begin: "
            "set schedule_updates"
        )


@in_place
def _update(state: LearnerState, algo: Algorithm, trajectory: Trajectory, key: jax.Array) -> Any:
    return algo.update(state, trajectory, key)


def _per_environment(name: str, value: Any, width: int, dtype: Any) -> np.ndarray:
    """One value may stand for every environment."""
    if np.asarray(value).dtype.kind not in "biuf":
        raise InputTypeError(
            f"{name} must be a number or a flag for each environment, got {value!r}"
        )
    return as_numbers(name, value if np.ndim(value) else [value] * width, width, dtype)
