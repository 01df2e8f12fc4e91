"""Warm starts: a new run that begins with the weights of another."""

import functools
import hashlib
from typing import Any, NamedTuple

import jax
import numpy as np

from rlkit import storage
from rlkit.algorithms import Algorithm, LearnerState
from rlkit.algorithms.base import state_shapes
from rlkit.descriptions.spaces import build_space
from rlkit.errors import CheckpointError, InputError
from rlkit.hyperparameters import describe_settings
from rlkit.networks import Model
from rlkit.networks.actions import boxes_of
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.networks.description import PARTS, describe_model, inherited_settings
from rlkit.networks.unread import without_unread_weights
from rlkit.storage import record as records
from rlkit.storage.checkpoints import Arrays
from rlkit.training.critics_wait import after_wait
from rlkit.training.fit import outline_of_space
from rlkit.training.keys import seed_key, start_keys
from rlkit.training.metrics import History

_IDENTIFYING = ("state/params", "state/normalizer", "state/return_normalizer")
_TAKEN = (*_IDENTIFYING, "state/updates", "state/extra")
_LONGEST_WAIT = 0.75  # of a run
_USUAL_HEADS = ("softmax", "bernoulli", "gaussian")
# With another of these, weights of the same shapes would make another policy.
_MEANING = (
    "activation",
    "head",
    "features",
    "policy_inputs",
    "normalize_observations",
    "clip_observations",
    "scale_actions",
)


class Source(NamedTuple):
    """What a run starts from.

    Attributes:
        arrays: Its weights and statistics, by their names in a checkpoint.
        record: The description of its model, and a run's "hyperparameters" and "env".
        directory: Of that run, if it has one.
    """

    arrays: Arrays
    record: dict[str, Any]
    directory: str | None

    @classmethod
    def of(cls, arrays: Arrays, record: dict[str, Any], directory: Any) -> "Source":
        """From all of a checkpoint's arrays, and a run's record or a state's description."""
        taken = {name: x for name, x in arrays.items() if name.startswith(_TAKEN)}
        parts = {
            name: record[name] for name in (*PARTS, "hyperparameters", "env") if name in record
        }
        return cls(taken, parts, str(directory) if directory else None)

    @property
    def model_settings(self) -> dict[str, Any]:
        """The arguments of `actor_critic` that it was built with, as far as they are data."""
        return inherited_settings(self.record)

    @property
    def action_space(self) -> Any:
        """That of the run; None for a learner state, which does not say."""
        description = self.record.get("action_space")
        return description and build_space(description)

    def check_traits(self, record: dict[str, Any]) -> None:
        """Raise if these weights would mean something else in the model that `record` describes."""
        ours = _traits(record)
        for name, theirs in _traits(self.record).items():
            if name in ours and name != "value_inputs" and theirs != ours[name]:
                raise InputError(
                    f"cannot start from that run: its {name} is {theirs!r:.300}, "
                    f"and here it is {ours[name]!r:.300}"
                )

    def describe(self) -> dict[str, Any]:
        """Where a run came from, for its record."""
        digest = hashlib.sha256()
        for name in sorted(self.arrays):
            if name.startswith(_IDENTIFYING):
                digest.update(name.encode() + self.arrays[name].tobytes())
        return {"directory": self.directory, "weights": digest.hexdigest()[:16]}


class Inheritance(NamedTuple):
    """What a new run takes from its source: what the weights depend on.

    The statistics of the rewards belong to the old task, so the run measures them anew.

    Attributes:
        params: The weights of the networks that fit.
        normalizer: Of the observations.
        extra: The algorithm's `kept_extra`, as far as the source has them.
        has_new_critic: No trained critic is among the weights.
    """

    params: dict[str, Any]
    normalizer: Any
    extra: dict[str, Any]
    has_new_critic: bool


def inherit(source: Source, algo: Algorithm) -> Inheritance:
    """What `algo` takes from `source`. The policy must fit."""
    model = algo.model
    shapes = state_shapes(algo)
    description = describe_model(model)
    source.check_traits(description)
    critics = set(model.critic_networks)
    unfit = set() if _critic_fits(source, algo, description) else critics
    found = {
        name: _take(source, like, f"params/{name}", is_needed=name in model.policy_networks)
        for name, like in shapes.params.items()
        if name not in unfit
    }
    params = {name: weights for name, weights in found.items() if weights is not None}
    params["policy"] = _with_given_deviation(params["policy"], source, model)
    normalizer = _take(source, shapes.normalizer, "normalizer", is_needed=True)
    is_trained = bool(source.arrays.get("state/updates", 1))
    if not is_trained or not critics <= params.keys():  # a temperature is in its critic's units
        return Inheritance(params, normalizer, extra={}, has_new_critic=True)
    kept = {
        name: _take(source, shapes.extra[name], f"extra/{name}")
        for name, setting in algo.kept_extra.items()
        if not (setting and _is_changed(setting, source, algo))
    }
    extra = {name: value for name, value in kept.items() if value is not None}
    if not extra.get("transitions", 1):  # it learnt from logs, so it has no exploring to go on with
        del extra["transitions"]
    return Inheritance(params, normalizer, extra, has_new_critic=False)


def _is_changed(setting: str, source: Source, algo: Algorithm) -> bool:
    """Whether a setting is neither at its default nor as the source began."""
    default = describe_settings(type(algo))[setting].default
    before = source.record.get("hyperparameters", {}).get(setting, default)
    return getattr(algo, setting) not in (default, before)


def _critic_fits(source: Source, algo: Algorithm, description: dict[str, Any]) -> bool:
    """Whether the source's critic reads the same inputs, and counts in scaled rewards alike."""
    ours = _traits(description).get("value_inputs")
    reads_alike = _traits(source.record).get("value_inputs", ours) == ours
    was_scaled = bool(storage.subtree(source.arrays, "state/return_normalizer"))
    return reads_alike and was_scaled == algo.scale_rewards


def _with_given_deviation(policy: Any, source: Source, model: Model) -> Any:
    """The policy's weights, with an `initial_log_std` that is given and is not the source's."""
    log_std = (model.recipe or {}).get("initial_log_std")
    if log_std in (None, source.model_settings.get("initial_log_std")):
        return policy

    def replaced(path: Any, weights: np.ndarray) -> np.ndarray:
        is_deviation = jax.tree_util.keystr(path[-1:], simple=True) == "log_std"
        return np.full_like(weights, log_std) if is_deviation else weights

    return jax.tree.map_with_path(replaced, policy)


class Beginning(NamedTuple):
    """A warm start as a driver takes it: a run that is saved before its first update."""

    state: LearnerState
    history: Arrays

    @classmethod
    def of(
        cls, algo: Any, taken: Inheritance, seed: int, steps: float = np.inf, logs: Any = None
    ) -> "Beginning":
        """What is not `taken` comes from the seed. Few `steps` shorten the critic's time.

        With the `logs` of demonstrations, the critic spends that time on them, before the run.
        """
        key, _ = start_keys(seed_key(seed))
        fresh = algo.init(key)
        unread = algo.model.encoder.unmeasured(taken.normalizer)
        params = without_unread_weights(algo.model, fresh.params | taken.params, unread)
        state = fresh.replace(params=params, normalizer=taken.normalizer)
        state = _warm_start(algo, state.replace(buffer=None), taken.has_new_critic, taken.extra)
        if state.start is not None:
            start = np.maximum(np.asarray(state.start.steps), np.float32(-_LONGEST_WAIT * steps))
            state = state.replace(start=state.start._replace(steps=jax.device_put(start)))
        if logs is not None:
            state = after_wait(algo, state, logs, key)
        return cls(state.replace(buffer=fresh.buffer), History().columns)

    def snapshot(self, part: str = "") -> Arrays:
        return {}

    def fill(self, template: Any, part: str = "") -> Any:
        raise LookupError("a warm start begins with fresh episodes")


@functools.partial(jax.jit, static_argnames="has_new_critic")
def _warm_start(
    algo: Algorithm, state: LearnerState, has_new_critic: bool, kept: dict[str, Any]
) -> LearnerState:
    return algo.warm_start(state, has_new_critic, kept)


def _take(source: Source, like: Any, name: str, is_needed: bool = False) -> Any:
    try:
        return storage.restore(like, source.arrays, f"state/{name}")
    except CheckpointError as error:
        if is_needed:
            raise InputError(
                f"cannot start from that policy: {error.reason.partition(': ')[2]}"
            ) from error
        return None


def _traits(record: dict[str, Any]) -> dict[str, Any]:
    """What decides the meaning of a model's weights, as far as a record tells."""
    traits: dict[str, Any] = {
        name: outline_of_space(record[name], is_read=name == "observation_space")
        for name in ("observation_space", "action_space")
        if name in record
    }
    if isinstance(model := record.get("model"), dict):
        model = records.plain_settings(MODEL_SETTINGS) | {"stacked_channels_first": True} | model
        model["head"] = None if model["head"] in _USUAL_HEADS else model["head"]
        traits |= {
            name: model[name] for name in (*_MEANING, "stacked_channels_first", "value_inputs")
        }
    traits |= record.get("scaling", {})
    if "action_space" in record and not boxes_of(build_space(record["action_space"])):
        traits.pop("scale_actions", None)
    return traits
