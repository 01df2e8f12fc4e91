"""The path of the guide, in figures: wide actions, fine-tuning, cloning, and a policy's latency.

Usage: python -m benchmarks.own_task [PART ...]. Cloning needs the extra `mujoco`.
"""

import functools
import sys
import timeit
from typing import Any

import gymnasium
import jax
import numpy as np

import rlkit
from benchmarks.results import save

QUIET: dict[str, Any] = {"progress": False}


def wide() -> dict[str, Any]:
    """TRPO on one task, with actions in watts and in [-1, 1]. The best return is 24."""
    tasks = {
        name: rlkit.envs.make("tests.own_task:Battery", unit=name == "unit")
        for name in ("watts", "unit")
    }
    return {
        name: rlkit.train("trpo", env, **QUIET).evaluate().mean() for name, env in tasks.items()
    }


def fine_tuning() -> dict[str, Any]:
    """Steps until an evaluation at gravity 12 is within 10 of the last one from scratch."""
    heavier, rows = rlkit.envs.make("Pendulum-v1", gravity=12.0), {}
    for seed in range(3):
        train = functools.partial(rlkit.train, "trpo", seed=seed, **QUIET)
        options: dict[str, Any] = {"evaluate_every": 1, "evaluate_episodes": 50}
        scratch = train(heavier, **options).history
        tuned = train(heavier, start_from=train("Pendulum-v1"), **options).history
        goal = scratch["evaluation_return"][-1] - 10
        rows[f"seed {seed}"] = {"goal": goal} | {
            name: min(x["step"][x["evaluation_return"] >= goal], default=None)
            for name, x in (("scratch", scratch), ("tuned", tuned))
        }
    return rows


def cloning() -> dict[str, Any]:
    """A clone of 50 episodes of a Hopper policy that TRPO trained for 300,000 steps."""
    run, env = rlkit.train("trpo", "Hopper-v5", steps=300_000, **QUIET), gymnasium.make("Hopper-v5")
    policy, episodes = run.policy(), []
    for seed in range(50):
        seen, actions, endings = [env.reset(seed=seed)[0]], [], [False]
        while not any(endings):
            actions.append(policy(seen[-1]))
            observation, _, *endings, _ = env.step(actions[-1])
            seen.append(observation)
        episodes.append({"observations": seen, "actions": actions})
    state = rlkit.clone(run.algo, episodes, **QUIET)
    return {
        "expert": run.evaluate().mean(),
        "clone": rlkit.evaluate(run.algo, state, "Hopper-v5").mean(),
    }


def latency() -> dict[str, Any]:
    """Microseconds for one action on the host, by the policy and by `algo.act`."""
    rounds = [microseconds() for _ in range(9)]
    return {name: [x[name] for x in rounds] for name in rounds[0]}


def microseconds() -> dict[str, float]:
    """The best of five spans of 1,000 calls."""
    env, key = rlkit.envs.make("Pendulum-v1"), jax.random.key(0)
    algo = rlkit.TRPO(rlkit.actor_critic(env.observation_space, env.action_space))
    run = rlkit.train(algo, env, steps=1, **QUIET)
    x = np.ones(3, np.float32)
    arguments = run.state, algo.initial_carry(1), x[None], np.zeros(1, bool), key, True
    calls = {
        "act": lambda: np.asarray(algo.act(*arguments).env_action),
        "policy": functools.partial(run.policy(), x),
    }
    return {name: 1e3 * min(timeit.repeat(call, number=1_000)) for name, call in calls.items()}


def main(*names: str) -> None:
    for part in (wide, fine_tuning, cloning, latency):
        if part.__name__ in names or not names:
            figures = jax.tree.map(lambda x: round(float(x), 2), part())
            print(part.__name__, figures, flush=True)
            save(f"own_task_{part.__name__}", figures)


if __name__ == "__main__":
    main(*sys.argv[1:])
