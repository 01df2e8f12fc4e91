"""`clone`: behaviour cloning with another algorithm's model, as a start for that algorithm."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rlkit.algorithms import BC, Algorithm, LearnerState, Sample
from rlkit.algorithms.registry import algorithm_named
from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputTypeError
from rlkit.hyperparameters import check_count, describe_settings
from rlkit.logs import Dataset
from rlkit.logs.episodes import lacks_masks, listed
from rlkit.networks import Model
from rlkit.networks.masks import MASK
from rlkit.networks.unread import without_unread_weights
from rlkit.pytrees import Params
from rlkit.training.api import train
from rlkit.training.borrowing import algorithm_for
from rlkit.training.meanings import check_words_are_ordered
from rlkit.training.options import OPTIONS
from rlkit.training.run import Run
from rlkit.training.warm import Beginning, Inheritance

_GRADIENT_STEPS = 10_000  # that the default number of epochs comes to, within these:
_FEWEST_EPOCHS = 5
_MOST_EPOCHS = 1_000
_READING_SETTINGS = ("model", "sequence_length", "block_size", "freeze")  # all that a clone obeys


def clone(  # noqa: PLR0913 (the manual shows these arguments)
    algo: Algorithm | str,
    episodes: Dataset | Iterable[Any],
    *,
    env: Any = None,
    epochs: int | None = None,
    learning_rate: float = 3e-3,
    batch_size: int = 256,
    held_out: float = 0.1,
    seed: int = 0,
    progress: bool = True,
    callback: Callable[[dict[str, float]], Any] | None = None,
    **settings: Any,
) -> LearnerState:
    """Fit the normaliser and the policy to demonstrations by `BC`. The result is a `start_from`.

    The policy's mode is the demonstrated action, and it keeps enough noise to go on learning.

    Args:
        algo: Gives the model. A name needs `env`, for the spaces and the preset.
        episodes: A `Dataset`, or what `Dataset.from_episodes` takes. They need no rewards.
        env: For a name: what `rlkit.envs.make` takes, or one `gymnasium.Env`, which is left open.
            An algorithm's model must fit it.
        epochs: Passes over the demonstrations; by default about 10,000 gradient steps.
        learning_rate: Of Adam, at the start of a cosine decay.
        batch_size: Steps in a minibatch.
        held_out: The share of the steps that is not learnt from, if that is at least 20. The
            result has the weights of the epoch that does best on those, or else the last epoch's.
        seed: Decides the weights and the minibatches.
        progress: Show a bar.
        callback: Gets "epoch", "loss" and "held_out_loss" after each epoch. The loss is the mean
            of -log p(action), or the squared error of a policy without a density.
        **settings: With a name, arguments of `actor_critic`, and the algorithm's `freeze`,
            `sequence_length` and `block_size`.
    """
    learner = _learner(algo, env, settings)
    model = learner.model
    if callback is not None and not callable(callback):
        raise InputTypeError(f"callback must be a function, got {callback!r:.200}")
    data, has_made_up_masks = _dataset(episodes, model)
    kind = _BlindToMasks if has_made_up_masks else BC
    reading = {name: getattr(learner, name) for name in _READING_SETTINGS}
    bc = kind(learning_rate=learning_rate, batch_size=batch_size, held_out=held_out, **reading)

    per_epoch = math.ceil(data.lengths.sum() / bc.batch_size)
    if epochs is None:
        epochs = int(np.clip(_GRADIENT_STEPS // per_epoch, _FEWEST_EPOCHS, _MOST_EPOCHS))
    steps = per_epoch * check_count("epochs", epochs, at_most=LIMITS["iterations"])

    def report(run: Run) -> None:
        losses = {name: float(run.history[name][-1]) for name in ("loss", "held_out_loss")}
        if callback:
            callback({"epoch": len(run.history["step"]), **losses})

    options: Any = {"steps": steps, "rollout_length": per_epoch, "seed": seed}
    run = train(bc, data, progress=progress, callback=report, **options)
    if run.stopped == "interrupted":
        raise KeyboardInterrupt
    params = _ignoring_mask(model, run.state) if has_made_up_masks else run.state.params
    policy = {name: params[name] for name in model.policy_networks}
    taken = Inheritance(policy, run.state.normalizer, extra={}, has_new_critic=True)
    return Beginning.of(learner, taken, seed).state


def _learner(algo: Algorithm | str, env: Any, settings: dict[str, Any]) -> Algorithm:
    if isinstance(algo, str):
        if env is None:
            raise InputTypeError("clone needs env with an algorithm's name, for the spaces")
        of_training = {*OPTIONS, *describe_settings(algorithm_named(algo))} - {*_READING_SETTINGS}
        unused = sorted(of_training & settings.keys())
        if unused:
            raise InputTypeError(f"{unused[0]} has no effect on a clone: give it to train")
    elif settings:
        raise InputTypeError(f"clone takes {min(settings)!r} only with an algorithm's name")
    return algorithm_for(algo, env, settings)


def _dataset(episodes: Dataset | Iterable[Any], model: Model) -> tuple[Dataset, bool]:
    """The demonstrations, and whether the model has a mask that some episode does not give."""
    if isinstance(episodes, Dataset):
        check_words_are_ordered(episodes.description)
        return episodes, False
    episodes = listed(episodes)
    data = Dataset.of_spaces(episodes, model.observation_space, model.action_space)
    return data, any(lacks_masks(episode, model.observation_space) for episode in episodes)


class _BlindToMasks(BC):
    """Its networks read zeros in place of the masks, which were made up."""

    def loss(self, params: Params, state: LearnerState, sample: Sample) -> tuple[Array, Array]:
        def blind(x: Any) -> Any:
            if x is None or not (isinstance(x.inputs, dict) and MASK in x.inputs):
                return x
            zeros = jax.tree.map(jnp.zeros_like, x.inputs[MASK])
            return x._replace(inputs=x.inputs | {MASK: zeros}, past=blind(x.past))

        return super().loss(params, state, sample._replace(observation=blind(sample.observation)))


def _ignoring_mask(model: Model, state: LearnerState) -> Params:
    """The weights, changed so that real masks act as the zeros that the networks learnt with."""
    unread = model.encoder.unmeasured(state.normalizer)
    if not (isinstance(unread, dict) and MASK in unread):
        return state.params
    whole_mask = jax.tree.map(lambda _: True, unread[MASK])
    return without_unread_weights(model, state.params, unread | {MASK: whole_mask})
