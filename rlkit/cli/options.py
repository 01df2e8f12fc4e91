"""Every setting of `train` and `sweep`. Defaults come from the code that takes them."""

import dataclasses
import inspect
from typing import Any

from rlkit.cli.parsing import Option
from rlkit.hyperparameters import kind_of
from rlkit.networks.builder import MODEL_SETTINGS
from rlkit.training import sweep, train
from rlkit.training.records import ALGORITHMS, plain


def _defaults(function: Any, **options: Option) -> dict[str, Option]:
    parameters = inspect.signature(function).parameters
    defaults = {name: parameters[name].default for name in options}
    return {
        name: option._replace(default=defaults[name], optional=defaults[name] is None)
        for name, option in options.items()
    }


SHARED = {
    "steps": Option("int", "environment steps, such as 1e6"),
    **_defaults(
        train,
        num_envs=Option("int", "environments, over all workers and devices"),
        rollout_length=Option("int", "steps of each per update; none for the algorithm's own"),
        workers=Option("int", "processes for an environment on the host"),
        asynchronous=Option("bool", "apply each worker's gradient as it arrives"),
        devices=Option("devices", 'a count, or "all"'),
        out=Option("path", "the folder to save to; by default a new one under runs/"),
    ),
}
RUN = _defaults(
    train,
    seed=Option("int", "decides the weights, the episodes and the actions"),
    resume=Option("bool", "go on if --out already holds this run"),
    checkpoint_every=Option("int", "in steps; none for once a minute"),
    evaluate_every=Option("int", "in steps; this also keeps the best policy"),
    evaluate_episodes=Option("int", "in each of those evaluations"),
    tensorboard=Option("bool", "also log to TensorBoard"),
)
SWEEP = {
    "seeds": Option("seeds", "a count, or a list such as 1,2,3", 4),
    **_defaults(
        sweep,
        resume=Option("bool", "go on if --out already holds this sweep"),
        memory_limit=Option("int", "bytes for the batches in flight, such as 2e9"),
        threads=Option("int", "batches in flight"),
    ),
    "members_per_batch": Option("int", "members in one vmap", optional=True),
}
OUTPUT = {
    "progress": Option("bool", "show progress on standard error", True),
    "plot": Option("bool", "draw the learning curve at the end, if Matplotlib is there", True),
}
FINAL = {"episodes": Option("int", "in the evaluation at the end; 0 for none", 20)}

_MODEL_HELP = {
    "network": "mlp, lstm, gru, cnn or cnn_lstm",
    "value_network": "the critic's: copy, shared or a network's name",
    "hidden": "layer widths",
    "activation": "such as tanh or relu",
    "head": "mellowmax, squashed or state_dependent_std; none for the action space's own",
    "head_scale": "the gain of the policy's last layer at initialisation",
    "initial_log_std": "where a Gaussian head's log deviation starts",
    "normalize_observations": "standardise by running statistics",
    "estimate_q": "fit a value per discrete action",
}
_KINDS: dict[type, str] = {bool: "bool", int: "int", float: "float", tuple: "ints"}
MODEL = {
    name: Option(_KINDS.get(type(x), "name"), _MODEL_HELP.get(name, ""), x, optional=x is None)
    for name, x in MODEL_SETTINGS.items()
    if name != "features"  # a function, which no flag can hold
}


def hyperparameters(algorithm: str) -> dict[str, Option]:
    """An option for each field of an algorithm."""
    options = {}
    for field in dataclasses.fields(ALGORITHMS[algorithm]):  # type: ignore[arg-type]
        kind, optional = kind_of(field)
        text, choices = field.metadata.get("help", ""), field.metadata.get("choices")
        options[field.name] = Option(
            kind if kind in ("float", "int", "bool") else "name",
            f"{text}: {', '.join(choices)}" if choices else text,
            plain(field.default),
            optional,
        )
    del options["model"]
    return options
