"""A task whose action has every kind of part, and which raises for any that it does not allow."""

import gymnasium
import numpy as np
from gymnasium import spaces

ACTIONS = spaces.Dict(
    [
        ("valve", spaces.Discrete(3, start=1)),
        ("dosing", spaces.Tuple([spaces.Box(-3000, 7000, (2,)), spaces.MultiDiscrete([2, 3])])),
        ("alarm", spaces.MultiBinary(2)),
    ]
)
BOXES = spaces.Dict(
    [("z", spaces.Box(10, 20, ())), ("a", spaces.Tuple([spaces.Box(-3, -1, (1, 2))]))]
)


class Plant(gymnasium.Env):
    """Its state follows every part of the action. `masks` says where it reports what is banned."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, masks=None, actions=ACTIONS):
        self.masks = masks
        self.action_space = actions
        if masks == "method":
            self.action_masks = self.mask
        if masks == "observation":
            dosing = spaces.Dict({1: spaces.MultiBinary(5)})
            flags = spaces.Dict(valve=spaces.MultiBinary(3), dosing=dosing)
            self.observation_space = spaces.Dict(x=Plant.observation_space, action_mask=flags)

    def mask(self):
        valve = np.arange(3) != self.time % 3
        return {"valve": valve, "dosing": (None, np.int8([1, 1, 0, 1, 0]))}

    def results(self):
        if self.masks == "observation":
            return {"x": self.x, "action_mask": self.mask()}, {}
        return self.x, {"action_mask": self.mask()} if self.masks == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.x = np.float32(self.np_random.normal(size=2))
        return self.results()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self.masks:
            assert self.mask()["valve"][action["valve"] - 1] and action["dosing"][1][1] == 1
        self.time += 1
        total = np.sin(spaces.flatten(self.action_space, action).cumsum()).sum()
        self.x = np.float32([total, self.np_random.normal()])
        observation, info = self.results()
        return observation, total, False, self.time == 7, info


def episode(env, policy):
    """One episode as a user records it."""
    observation, info = env.reset(seed=0)
    steps = {"observations": [observation], "infos": [info], "actions": [], "rewards": []}
    for _ in range(7):
        steps["actions"].append(policy(observation))
        observation, reward, _, _, info = env.step(steps["actions"][-1])
        steps["observations"].append(observation)
        steps["infos"].append(info)
        steps["rewards"].append(reward)
    return steps | {"terminations": [False] * 7}
