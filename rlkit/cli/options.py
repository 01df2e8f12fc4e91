"""Every setting of the commands that train. Defaults come from the code that takes them."""

import inspect
from typing import Any

from rlkit import train, tune
from rlkit.algorithms import ALGORITHMS
from rlkit.hyperparameters import LIMITS, Setting, describe_settings
from rlkit.networks import ModelSettings
from rlkit.training import OPTIONS, Machines

Table = dict[str, Setting]


def _arguments(function: Any, **described: tuple[str, str]) -> Table:
    """Some of a function's arguments, each from its kind and its help."""
    parameters = inspect.signature(function).parameters
    defaults = {name: parameters[name].default for name in described}
    return {name: Setting(*described[name], x, optional=x is None) for name, x in defaults.items()}


_MACHINES = describe_settings(Machines)

SHARED = {name: setting for name, setting in OPTIONS.items() if name != "seed"} | {
    # The preset or the algorithm gives these two.
    "steps": OPTIONS["steps"]._replace(default=None),
    "num_envs": OPTIONS["num_envs"]._replace(default=None),
    "start_from": Setting("path", "folder of a run whose weights to begin with", optional=True),
    **_arguments(
        train,
        devices=("devices", 'number of devices, or "all"'),
        out=("path", "folder to save to; by default a new one under runs/"),
        resume=("bool", "resume what --out already holds"),
    ),
}
SEED = {"seed": OPTIONS["seed"]}
MACHINES = {name: _MACHINES[name] for name in ("members_per_batch", "memory_limit", "threads")} | {
    "scheduler": Setting(
        "name", "address of a Dask scheduler whose workers train the runs", optional=True
    )
}
_GRID = Setting("axes", "an axis, such as max_kl=0.003,0.01")
_SPACE = Setting(
    "axes", "a range, such as max_kl=0.001:0.1:log or lam=0.8:1, or a choice, such as epochs=2,4"
)
_SEEDS = Setting("seeds", "number of seeds, or a list such as 1,2,3", 4)
_SEARCH = _arguments(
    tune,
    trials=("int", "configurations to try"),
    seeds=("seeds", "number of seeds for each trial, or a list"),
    test_seeds=("seeds", "number of fresh seeds for the winner, or a list"),
    rungs=("int", "stages of successive halving; 1 trains every trial in full"),
    reduction=("int", "one in so many trials reaches the next stage"),
    sampler_seed=("int", "seed of the proposals"),
)
OUTPUT = {
    "progress": Setting("bool", "show progress on standard error", True),
    "plot": Setting("bool", "draw the learning curve at the end, if Matplotlib is there", True),
}
FINAL = {
    "episodes": Setting(
        "int",
        "episodes of the final evaluation; 0 for none",
        20,
        bounds={"at_least": 0, "at_most": LIMITS["episodes"]},
    )
}
OWN = {
    "train": SEED | FINAL,
    "sweep": {"grid": _GRID, "seeds": _SEEDS} | MACHINES,
    "tune": {"space": _SPACE} | _SEARCH | MACHINES,
}
AXES = {"sweep": "grid", "tune": "space"}  # the flag, and the config's table
CONFIG = {"config": Setting("path", "settings in TOML, ALGORITHM and ENV too")}
TABLES = {
    "env_options": Setting("options", "an argument of the environment"),
    "network_options": Setting("options", "an argument of the network, such as depth=2"),
}
COLUMNS = {
    "observations": Setting("names", "columns that the policy reads, with commas between"),
    "actions": Setting("names", "columns that it chooses"),
    "reward": Setting("path", "column of the rewards"),
    "episode": Setting("path", "column that says which rows belong together"),
    "time": Setting("path", "column that orders the rows of an episode"),
    "terminated": Setting("path", "column that marks the steps which ended the task"),
    "words": Setting("names", "words of the actions from 0 up; by default in alphabetical order"),
    "decimal": Setting("path", "decimal mark, where the numbers could have either"),
    "encoding": Setting("path", "of a file that is in none of UTF-8, UTF-16 and Windows-1252"),
}
LOGS = COLUMNS | {
    "demonstrations": Setting("path", "a table that gives half of each minibatch, beside ENV"),
    "evaluate_env": Setting("name", "environment of the periodic evaluations, if not ENV"),
}
WRAPPERS = {"wrappers": Setting("names", "a Gymnasium wrapper as module:Class, innermost first")}
SAVED_ENV = WRAPPERS | {
    "env": Setting("name", "the saved module:Name, to trust it, or another environment"),
    "env_options": TABLES["env_options"],
}
MODEL = _arguments(
    ModelSettings,
    network=("name", "torso of the policy: mlp, lstm, gru, cnn or cnn_lstm"),
    value_network=("name", "torso of the critic: copy, shared or a network's name"),
    hidden=("ints", "layer widths"),
    activation=("name", "activation function, such as tanh or relu"),
    head=(
        "name",
        "head of the policy: mellowmax, squashed, state_dependent_std, state_dependent_noise, "
        "squashed_state_dependent_std, or for DQN and PQN dueling; none for the usual one",
    ),
    head_scale=("float", "initial scale of the policy's last layer"),
    initial_log_std=(
        "float",
        "initial log standard deviation of a Gaussian head; none to go by the action's size, or "
        "to keep that of --start-from",
    ),
    normalize_observations=("bool", "standardise observations by running statistics"),
    clip_observations=("bool", "standardise as VecNormalize does, which depends on the units"),
    estimate_q=("bool", "fit a value per discrete action"),
    policy_inputs=(
        "names",
        "keys of the observation that the policy reads; none for all but privileged_state",
    ),
    value_inputs=("names", "keys of the observation that the critic reads; none for all"),
    critics=("int", "number of critics that take the action; none for the algorithm's own"),
    scale_actions=("bool", "map the policy's [-1, 1] onto the bounds of the actions"),
)


def hyperparameters(algorithm: str) -> Table:
    """An algorithm's settings but its model. A default that is a function goes by its name."""
    settings = describe_settings(ALGORITHMS[algorithm])
    del settings["model"]
    return {
        name: setting._replace(default=getattr(setting.default, "__name__", setting.default))
        for name, setting in settings.items()
    }


def axis_kinds() -> dict[str, str]:
    """The kind of what an axis may vary, besides an option of the environment or of a network."""
    known = {f"model.{name}": setting for name, setting in MODEL.items()} | SHARED
    for algorithm in ALGORITHMS:
        known |= hyperparameters(algorithm)
    kinds = {name: setting.kind for name, setting in known.items()}
    return kinds | {"algorithm": "name", "env": "name"}


def defaults(table: Table) -> dict[str, Any]:
    """The defaults of the settings that have one."""
    return {name: setting.default for name, setting in table.items() if setting.default is not None}
