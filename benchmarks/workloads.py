"""rlkit's side of the speed table. The last release runs it too.

Usage: python benchmarks/workloads.py WORKLOAD ENV STEPS [NAME=NUMBER ...]. It prints a line of
JSON after the first update. Then, for each line that it reads, it trains for STEPS more and prints
the real transitions per second.
"""

import json
import resource
import sys
import time
from typing import Any

import flax.linen as nn
import numpy as np

import rlkit

SHAPE: dict[str, Any] = {"num_envs": 16, "rollout_length": 128, "progress": False}
TRPO_WORK = {"max_kl": 0.01, "damping": 0.01, "value_epochs": 3, "value_minibatch_size": 64}
PPO_WORK = {"epochs": 4, "minibatches": 4}
SAC_WORK = {"batch_size": 256, "layer_norm": False, "learning_starts": 0}
if hasattr(rlkit.SAC, "policy_delay"):  # the release's policy has no delay
    SAC_WORK |= {"policy_delay": 1, "n_step": 1}
DQN_LAYERS = (32, 8, 4), (64, 4, 2), (64, 3, 1)


def report(**figures: float) -> bool:
    """Print them, and wait. False if nothing more is wanted."""
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit // 10**6
    print(json.dumps(figures | {"peak_mb": peak}), flush=True)
    return bool(sys.stdin.readline())


def users_torso(library: str) -> Any:
    """DQN's network, of Flax's own convolutions."""
    if library == "linen":
        convolutions = [nn.Conv(n, (k, k), s, padding="VALID") for n, k, s in DQN_LAYERS]
    else:
        from flax import nnx

        convolutions = [
            nnx.Conv(before, n, (k, k), s, padding="VALID", rngs=nnx.Rngs(0))
            for before, (n, k, s) in zip((4, 32, 64), DQN_LAYERS, strict=True)
        ]
    layers = [x for convolution in convolutions for x in (convolution, nn.relu)]
    return rlkit.networks.Sequential([*layers, rlkit.networks.MLP((512,), nn.relu)])


def standard(name: str, env: Any, **settings: Any) -> Any:
    """The algorithm of a workload, with the settings that its peers are given too."""
    settings = {"scale_rewards": False} | settings  # no peer keeps statistics of the rewards
    if name == "sac":
        return rlkit.SAC.for_env(env, normalize_observations=False, **SAC_WORK | settings)
    if name in ("dqn", "dqn-sweep"):
        return rlkit.DQN.for_env(
            env,
            hidden=(64, 64),
            layer_norm=False,
            batch_size=64,
            n_step=1,
            replay_ratio=0.25,
            learning_starts=0,
            **settings,
        )
    model: dict[str, Any] = {"network": "lstm", "hidden": (64,)} if name == "lstm-ppo" else {}
    if len(env.observation_space.shape) == 3:
        model = {"network": "cnn", "hidden": (512,), "activation": "relu"}
        if name.endswith("-ppo"):
            model = {"network": users_torso(name.removesuffix("-ppo"))}
        model["value_network"] = "copy" if name == "trpo" else "shared"
        settings = {"learning_rate": 2.5e-4, "reward_clip": 1.0} | settings
    built = rlkit.actor_critic(env.observation_space, env.action_space, **model)
    if name == "trpo":
        return rlkit.TRPO(built, **TRPO_WORK | settings)
    return rlkit.PPO(built, **PPO_WORK | settings)


def compiled(name: str, algo: Any, env: Any, steps: int, shape: dict[str, Any]) -> None:
    """Whole calls of `train` or `sweep`, after a first one that compiles."""

    def transitions(steps: int) -> int:
        if not name.endswith("sweep"):
            return int(rlkit.train(algo, env, steps=steps, **shape).history["step"][-1])
        sweep = rlkit.sweep(algo, env, {}, steps=steps, **{"seeds": 16} | shape)
        return int(sweep.history["step"][..., -1].sum())

    began = time.perf_counter()
    transitions(1)
    wanted = report(first_update_seconds=time.perf_counter() - began)
    while wanted:
        began = time.perf_counter()
        wanted = report(rate=transitions(steps) / (time.perf_counter() - began))


def hosted(algo: Any, env: Any, steps: int, shape: dict[str, Any]) -> None:
    """Spans of one run, since each call starts its workers anew."""
    began, counted = time.perf_counter(), 0
    period = max(steps // (shape["num_envs"] * shape["rollout_length"]), 1)

    def note(run: Any) -> bool:
        nonlocal began, counted
        step, seconds = run.history["step"], time.perf_counter() - began
        if (len(step) - 1) % period:
            return False
        rate = float(step[-1] - counted) / seconds
        wanted = report(rate=rate) if counted else report(first_update_seconds=seconds)
        began, counted = time.perf_counter(), step[-1]
        return not wanted

    rlkit.train(algo, env, steps=10**9, callback=note, **shape)


def simulator(env: Any, steps: int, width: int) -> None:
    """Environments under random actions, with no policy or learner."""
    actions = np.random.default_rng(0).normal(size=(steps // width, width, *env.action_space.shape))
    with env.open(width, 0) as pool:
        pool.reset()
        wanted = report()
        while wanted:
            began = time.perf_counter()
            for action in actions:
                pool.step(action)
            wanted = report(rate=len(actions) * width / (time.perf_counter() - began))


def main(name: str, task: str, steps: str, *options: str) -> None:
    settings = {key: json.loads(x) for key, x in (option.split("=") for option in options)}
    shape = SHAPE | {
        key: settings.pop(key) for key in (*SHAPE, "workers", "seeds") if key in settings
    }
    env = rlkit.envs.make(task)
    if name == "simulator":
        simulator(env, int(steps), shape["num_envs"])
    elif rlkit.envs.is_compiled(env):
        compiled(name, standard(name, env, **settings), env, int(steps), shape)
    else:
        hosted(standard(name, env, **settings), env, int(steps), shape)


if __name__ == "__main__":
    main(*sys.argv[1:])
