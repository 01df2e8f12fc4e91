"""A PettingZoo game whose agents join, leave and come back."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Market(ParallelEnv):
    """Traders come and go by chance, and a clock closes it. It raises for a wrong action.

    Args:
        log: A list that gets, for each step, a dict of what happened to each agent that acted.
        masks: Where it says that one action is banned.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    possible_agents = ("zoe", "abe", "max")

    def __init__(self, log=None, masks=None):
        self.log = [] if log is None else log
        self.masks = masks
        self.render_mode = None

    def observation_space(self, agent):
        space = spaces.Box(-np.inf, np.inf, (2,))
        if self.masks == "observation":
            return spaces.Dict(observation=space, action_mask=spaces.Box(0, 1, (3,), np.int8))
        return space

    def action_space(self, agent):
        return spaces.Discrete(3)

    def state(self):
        return np.float32([self.time])

    def render(self):
        return np.full((16, 16, 3), 30 * self.time, np.uint8)

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.time = 0
        self.seen = {}
        self.agents = list(self.possible_agents[: self.rng.integers(1, 4)])
        return self.observe(self.agents, 0)

    def observe(self, agents, price):
        self.seen = {agent: np.float32([price, self.rng.normal()]) for agent in agents}
        mask = np.int8(np.arange(3) != self.time % 3)
        observations = self.seen | {"common": "no agent"}
        if self.masks == "observation":
            observations = {x: {"observation": self.seen[x], "action_mask": mask} for x in agents}
        extra = {"action_mask": mask} if self.masks == "info" else {}
        return observations, {agent: {"cost": self.time, **extra} for agent in agents}

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        assert not self.masks or self.time % 3 not in actions.values()
        before, state = self.seen, self.state()
        self.time += 1
        is_closed = self.time == 6
        terminated = {agent: self.rng.random() < 0.25 for agent in actions}
        truncated = {agent: is_closed or self.rng.random() < 0.1 for agent in actions}
        absent = [agent for agent in self.possible_agents if agent not in actions]
        joining = [agent for agent in absent if self.rng.random() < 0.3 and not is_closed]
        self.agents = [x for x in actions if not (terminated[x] or truncated[x])] + joining
        observations, infos = self.observe([*actions, *joining], sum(actions.values()))
        rewards = {agent: action + self.rng.random() for agent, action in actions.items()}
        moves = {
            agent: {
                "before": (before[agent], state),
                "after": (self.seen[agent], self.state()),
                "reward": rewards[agent],
                "cost": self.time,
                "terminated": terminated[agent],
                "truncated": truncated[agent],
            }
            for agent in actions
        }
        self.log.append({"moves": moves, "is_over": not self.agents})
        unmoved = dict.fromkeys(joining, False)
        return observations, unmoved | rewards, unmoved | terminated, unmoved | truncated, infos


def episode_means(log):
    """For each finished episode of a `Market`'s log: means over those who took part, by a loop."""
    results, sums, length, stays, acting = [], {}, 0, 0, set()
    for step in log:
        length += 1
        stays += len(step["moves"].keys() - acting)
        acting = step["moves"].keys()
        for agent, move in step["moves"].items():
            earned, paid, _ = sums.get(agent, (0, 0, 0))
            sums[agent] = earned + move["reward"], paid + move["cost"], move["cost"]
        if step["is_over"]:
            results.append(
                [*np.sum(list(sums.values()), 0) / [len(sums), stays, len(sums)], length]
            )
            sums, length, stays, acting = {}, 0, 0, set()
    names = "return", "episode_cost", "final_cost", "length"
    return dict(zip(names, np.transpose(results), strict=True))
