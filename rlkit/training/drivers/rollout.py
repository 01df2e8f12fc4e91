"""From the steps of a rollout to its trajectory, for every driver and for `Agent`."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlkit.algorithms import Algorithm
from rlkit.envs import Step
from rlkit.masking import masked_mean
from rlkit.networks import Model
from rlkit.networks.actions import is_on_bound
from rlkit.pytrees import take
from rlkit.training.episodes import EpisodeStatistics, Totals, count_episodes, with_games
from rlkit.trajectory import Trajectory
from rlkit.trajectory.packing import STEP_FIELDS, Episode, pack

StepFields = dict[str, Any]  # one step of `B` environments; with a first axis of time, a rollout

_flatten = jax.tree_util.default_registry.flatten  # without `jax.tree`'s layers of Python


class Runner(NamedTuple):
    """The runner state: what each environment carries from one step to the next, `[B, ...]`.

    With staggered starts, `delay` is the padding steps that remain before the first episode.
    """

    observation: Any
    first: Any
    carry: Any
    episodes: EpisodeStatistics
    delay: Any = None

    @classmethod
    def start(
        cls, algo: Algorithm, observation: Any, signals: Iterable[str], delay: Any = None
    ) -> "Runner":
        """At the first observation of an episode."""
        leaf = jax.tree.leaves(observation)[0]
        arrays = arrays_like(leaf)
        width = len(leaf)
        episodes = EpisodeStatistics.create(width, signals, arrays.zeros)
        first = arrays.ones(width, bool)
        return cls(observation, first, algo.initial_carry(width), episodes, delay)

    def take(self, chosen: Any, step: Step) -> tuple["Runner", StepFields]:
        """The runner after the `chosen` action led to `step`, and that step's row."""
        row = step_fields(self.observation, self.first, chosen.action, chosen.log_prob, step)
        return Runner(step.observation, step.first, chosen.carry, self.episodes, self.delay), row


def step_fields(observation: Any, first: Any, action: Any, log_prob: Any, step: Step) -> StepFields:
    """The fields of a `step`, with the observation before it and the action that was taken."""
    before = {"observation": observation, "first": first, "action": action, "log_prob": log_prob}
    return step._asdict() | before


def stack(trees: Iterable[Any], length: int) -> Any:
    """Stack `length` pytrees of one structure on the host, copying each as it comes."""
    columns: list[np.ndarray] = []
    for index, tree in enumerate(trees):
        leaves, structure = _flatten(tree)
        if not columns:
            columns = [np.empty_like(x, shape=(length, *np.shape(x))) for x in leaves]
        for column, leaf in zip(columns, leaves, strict=True):
            column[index] = leaf
    return structure.unflatten(columns)


def assemble(
    rows: StepFields, start: Runner, end: Runner, algo: Algorithm
) -> tuple[Runner, Trajectory, Totals]:
    """The rollout from `start` to `end`: the next runner, the trajectory and its totals.

    Rows with a `final_observation` are all real steps, and get their padding steps here.
    """
    before = {
        "carry": start.carry,
        "running_return": start.episodes.running_return,
        "elapsed": start.episodes.episode_length,
    }
    if rows["final_observation"] is None:
        observation, first = jax.tree.map(
            lambda x, last: arrays_like(x).concatenate([x, last[None]]),
            (rows["observation"], rows["first"]),
            (end.observation, end.first),
        )
        steps = {name: rows[name] for name in STEP_FIELDS}
        trajectory = Trajectory(observation, first, **steps, **before)
        valid = trajectory.valid
    else:
        envs = (take(rows, np.s_[:, i]) for i in range(len(end.first)))
        trajectory = Trajectory(**pack([_episodes(env) for env in envs]), **before)
        valid = np.ones_like(rows["first"])
    ended = rows["terminated"] | rows["truncated"]
    episodes, finished, totals = count_episodes(
        start.episodes,
        rows["reward"],
        rows["signals"],
        valid,
        ended,
        rows["recorded_return"],
        algo.gamma,
    )
    if rows["games"]:
        totals = with_games(totals, rows["games"])
    if algo.model.is_continuous:
        share = _share_on_bounds(algo.model, rows["action"], valid)
        totals = totals._replace(logs={"actions_on_bounds": share})
    delay = jax.tree.map(lambda x: (x - len(ended)).clip(0), start.delay)
    return end._replace(episodes=episodes, delay=delay), trajectory.replace(ended=finished), totals


@functools.partial(jax.jit, static_argnums=0)
def _share_on_bounds(model: Model, raw: Any, valid: Any) -> jax.Array:
    """The share of the valid steps' action components that are within 1% of their range's end."""
    action = model.env_action(raw.reshape(valid.size, -1))
    flags = is_on_bound(model.action_space, action).reshape(*valid.shape, -1)
    return masked_mean(flags.mean(-1, dtype=jnp.float32), valid)


def _episodes(rows: StepFields) -> list[Episode]:
    """One environment's real steps, `[T, ...]`, split where episodes end."""
    ends = np.flatnonzero((rows["terminated"] | rows["truncated"])[:-1]) + 1
    episodes = []
    for start, end in zip([0, *ends], [*ends, len(rows["first"])], strict=True):
        part = take(rows, slice(start, end))
        observation = jax.tree.map(
            lambda x, final: np.concatenate([x, final[-1:]]),
            part["observation"],
            part["final_observation"],
        )
        steps = {name: part[name] for name in STEP_FIELDS}
        episodes.append(Episode(observation, first=part["first"][0], **steps))
    return episodes


def arrays_like(x: Any) -> Any:
    """The module that makes arrays of the kind of `x`: JAX's or NumPy's."""
    return jnp if isinstance(x, jax.Array) else np
