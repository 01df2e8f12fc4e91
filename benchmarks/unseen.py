"""The defaults on tasks that played no part in choosing them, each trained once with seed 0.

Usage: python -m benchmarks.unseen ALGORITHM... Install gym-invmgmt, dm_control and shimmy first.
Each result is saved as it comes, and one that is saved is not measured again.
"""

import functools
import json
import math
import sys
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import rlkit
from benchmarks.results import RESULTS

PATH = RESULTS / "unseen.jsonl"
STEPS = {"trpo": 500_000, "ppo": 500_000, "sac": 50_000}
DEMAND = 20
SERVICE_FACTOR = 1.645  # the normal quantile of a service level of 95%
FIRST_TEST_SEED = 10_000
Policy = Callable[[Any], Any]


def supply_chain(scenario: str, demand: str) -> gymnasium.Env:
    from gym_invmgmt import CoreEnv

    return CoreEnv(scenario, {"type": demand, "base_mu": DEMAND})


def control(task: str) -> gymnasium.Env:
    from dm_control import suite
    from shimmy import DmControlCompatibilityV0

    return DmControlCompatibilityV0(suite.load(*task.split()))


SUPPLY_CHAINS = {
    f"{scenario}, {demand} demand": functools.partial(supply_chain, scenario, demand)
    for scenario, demand in [
        ("serial", "stationary"),
        ("serial", "seasonal"),
        ("network", "stationary"),
    ]
}
CONTROL = {
    task: functools.partial(control, task)
    for task in ("cartpole swingup", "ball_in_cup catch", "cheetah run")
}


def reorder_rule(env: Any) -> Policy:
    """The textbook (s, S) rule at each node of a supply chain, which reads the simulator's books.

    s covers the demand over the node's longest lead time. S adds the economic order quantity, for
    an order that costs as much as holding ten units for a period.
    """
    network = env.network

    def orders(_: Any) -> np.ndarray:
        action = np.zeros(env.action_space.shape)
        for node in network.main_nodes:
            links = [link for link in network.reorder_links if link[1] == node]
            places = [network.reorder_map[link] for link in links]
            covered = DEMAND * max(network.lead_times[link] for link in links)
            low = covered + SERVICE_FACTOR * math.sqrt(covered)
            high = low + math.sqrt(2 * DEMAND * 10)
            position = env.inventory[env.period, network.node_map[node]]
            position += env.pipeline[env.period, places].sum()
            if any(link[0] == node for link in network.retail_links) and env.period:
                position -= env.standing_backlog[env.period - 1].sum()
            if position < low:
                action[places] = (high - position) / len(places)
        return action

    return orders


def mean_return(env: gymnasium.Env, policy: Policy, episodes: int) -> float:
    total = 0.0
    for episode in range(episodes):
        observation, _ = env.reset(seed=FIRST_TEST_SEED + episode)
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total += float(reward)
            is_over = terminated or truncated
    return total / episodes


def score(player: str, task: str) -> float:
    """The mean return of an algorithm's final policy, of the "rule" or of "random" actions."""
    build = (SUPPLY_CHAINS | CONTROL)[task]
    env = build()
    episodes = 100 if task in SUPPLY_CHAINS else 20
    if player == "rule":
        return mean_return(env, reorder_rule(env), episodes)
    if player == "random":
        env.action_space.seed(0)
        return mean_return(env, lambda _: env.action_space.sample(), episodes)
    run = rlkit.train(player, build, steps=STEPS[player], progress=False)
    return mean_return(env, run.policy(), episodes)


def saved() -> dict[tuple[str, str], float]:
    """The scores by player and task."""
    rows = map(json.loads, PATH.read_text().splitlines() if PATH.exists() else [])
    return {(row["player"], row["task"]): row["score"] for row in rows}


def main(algorithms: list[str]) -> None:
    for task in SUPPLY_CHAINS | CONTROL:
        references = ["random", "rule"] if task in SUPPLY_CHAINS else ["random"]
        for player in references + algorithms:
            if (player, task) in saved():
                continue
            row = {"player": player, "task": task, "score": round(score(player, task), 1)}
            with PATH.open("a") as file:
                print(json.dumps(row), file=file)
            print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
