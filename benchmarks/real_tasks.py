"""Small tasks as users write them, in awkward real units. Each has a rule-based controller.

They import nothing of rlkit, so that a peer can train on them in an environment of its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

Policy = Callable[[np.ndarray], Any]


def box(low: list[float], high: list[float]) -> spaces.Box:
    return spaces.Box(np.float32(low), np.float32(high))


class Task(gymnasium.Env):
    """An episode of `length` steps. A task writes `begin`, `advance`, `observe` and `rule`.

    Attributes:
        kind: What makes it awkward.
        terminates: The last step ends the task. Otherwise a time limit cuts it.
    """

    kind: str
    length: int
    terminates = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time = 0
        self.is_done = False
        self.begin()
        return np.float32(self.observe()), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self.advance(np.asarray(action).item())
        self.time += 1
        is_over = self.time == self.length
        terminated = self.is_done or (is_over and self.terminates)
        return np.float32(self.observe()), float(reward), terminated, is_over and not terminated, {}

    def begin(self) -> None:
        raise NotImplementedError

    def advance(self, action: float) -> float:
        raise NotImplementedError

    def observe(self) -> list[float]:
        raise NotImplementedError

    def rule(self, observation: np.ndarray) -> Any:
        raise NotImplementedError


class Battery(Task):
    """A workshop pays a standing charge, and the spot price for 10 kW. Its battery holds 40 kWh."""

    kind = "A bill of about 5,000 cents a step"
    length = 24
    observation_space = box([0, 0, 0], [24, 60, 40_000])  # hour, cents a kWh, stored Wh
    action_space = box([-10_000], [10_000])  # W into the battery

    def begin(self) -> None:
        self.stored = 0.0
        self.price = self.draw_price(0)

    def draw_price(self, hour: int) -> float:
        return 25 - 8 * np.sin(2 * np.pi * hour / 12) + self.np_random.normal(0, 2)

    def advance(self, action: float) -> float:
        charged = np.clip(action, -self.stored, 40_000 - self.stored)
        self.stored += charged
        bill = 4750 + self.price * (10 + charged / 1000)
        self.price = self.draw_price(self.time + 1)
        return -bill

    def observe(self) -> list[float]:
        return [self.time, self.price, self.stored]

    def rule(self, observation: np.ndarray) -> Any:
        """Charge when power is cheap, sell when it is dear, and end the day empty."""
        hour, price, _ = observation
        if price > 29 or hour >= 20:
            return [-10_000]
        return [10_000 if price < 21 else 0]


class Heating(Task):
    """A boiler's heat reaches the room two steps later. Comfort is 294 K, and costs are euros."""

    kind = "A delay; kelvins and watts"
    length = 48
    terminates = False
    observation_space = box([250, 250, 0, 0], [330, 300, 12_000, 12_000])  # room, outside, pipe
    action_space = box([0], [12_000])

    def begin(self) -> None:
        self.room = self.np_random.uniform(290, 298)
        self.outside = self.np_random.uniform(268, 286)
        self.pipe = [0.0, 0.0]

    @staticmethod
    def warmed(room: float, outside: float, watts: float) -> float:
        return room + 0.1 * (outside - room) + watts / 3000

    def advance(self, action: float) -> float:
        self.room = self.warmed(self.room, self.outside, self.pipe[0])
        self.room += self.np_random.normal(0, 0.1)
        self.pipe = [self.pipe[1], action]
        return -0.02 * abs(self.room - 294) - 1e-6 * action

    def observe(self) -> list[float]:
        return [self.room, self.outside, *self.pipe]

    def rule(self, observation: np.ndarray) -> Any:
        """Send the heat that brings the room to 294 K when it arrives."""
        room, outside, *pipe = observation
        for watts in (*pipe, 0):
            room = self.warmed(room, outside, watts)
        return [np.clip(3000 * (294 - room), 0, 12_000)]


class Turbine(Task):
    """A turbine earns 2,000 a step, and up to 40 more if its pitch suits the wind."""

    kind = "A large steady revenue, and no clock"
    length = 30
    observation_space = box([3], [25])  # m/s
    action_space = box([0.0], [0.05])  # radians

    def begin(self) -> None:
        self.wind = self.np_random.uniform(5, 20)

    def advance(self, action: float) -> float:
        error = (action - self.wind / 400) / 0.025
        self.wind = self.np_random.uniform(5, 20)
        return 2000 + 40 * max(1 - error**2, 0)

    def observe(self) -> list[float]:
        return [self.wind]

    def rule(self, observation: np.ndarray) -> Any:
        """Set the best pitch."""
        return [observation[0] / 400]


class Dosing(Task):
    """A pump keeps chlorine at 2e-6 mol/L in a tank. The pressure gauge is stuck."""

    kind = "Numbers of 1e-6 and rewards of 1e-12; a sensor that never moves"
    length = 40
    terminates = False
    observation_space = box([0, 0, 0], [1e-5, 0.01, 2e5])  # mol/L, m^3/s through the tank, Pa
    action_space = box([0], [3e-8])  # m^3/s from the pump

    def begin(self) -> None:
        self.chlorine = self.np_random.uniform(0, 4e-6)
        self.flow = self.np_random.uniform(0.001, 0.005)

    def advance(self, action: float) -> float:
        self.chlorine += 50 * action - 100 * self.flow * self.chlorine
        self.flow = np.clip(self.flow + self.np_random.normal(0, 5e-4), 0.001, 0.005)
        return -((self.chlorine - 2e-6) ** 2)

    def observe(self) -> list[float]:
        return [self.chlorine, self.flow, 101_325]

    def rule(self, observation: np.ndarray) -> Any:
        """Add what will be missing."""
        chlorine, flow, _ = observation
        return [np.clip((2e-6 - chlorine * (1 - 100 * flow)) / 50, 0, 3e-8)]


class Filling(Task):
    """A valve fills a drum to its order in six steps. The customer pays less for any error."""

    kind = "A reward only at the end"
    length = 6
    observation_space = box([0, 0, 0], [6, 0.3, 0.3])  # step, m^3 filled, m^3 ordered
    action_space = box([0], [40])  # litres

    def begin(self) -> None:
        self.filled = 0.0
        self.order = self.np_random.uniform(0.04, 0.2)

    def advance(self, action: float) -> float:
        self.filled += action / 1000 * self.np_random.uniform(0.9, 1.1)
        is_last = self.time == self.length - 1
        return 9000 - 60_000 * abs(self.filled - self.order) if is_last else 0

    def observe(self) -> list[float]:
        return [self.time, self.filled, self.order]

    def rule(self, observation: np.ndarray) -> Any:
        """Spread what is missing over the steps that remain."""
        step, filled, order = observation
        return [np.clip(1000 * (order - filled) / (6 - step), 0, 40)]


class Maintenance(Task):
    """A press earns 800 a shift. A service takes a shift, and a worn bearing may cost 30,000."""

    kind = "A rare large loss"
    length = 50
    terminates = False
    observation_space = box([0], [1e-3])  # metres of wear
    action_space = spaces.Discrete(2)  # run, service

    def begin(self) -> None:
        self.wear = self.np_random.uniform(0, 2e-4)

    def advance(self, action: float) -> float:
        luck = self.np_random.random()
        growth = self.np_random.uniform(1e-5, 5e-5)
        breaks = self.wear > 1.5e-4 and luck < 0.1
        if action == 1 or breaks:
            self.wear = 0.0
            return -1000 if action == 1 else -30_000
        self.wear = min(self.wear + growth, 1e-3)
        return 800

    def observe(self) -> list[float]:
        return [self.wear]

    def rule(self, observation: np.ndarray) -> Any:
        """Service the bearing once it can break."""
        return int(observation[0] > 1.5e-4)


class Inventory(Task):
    """A shop orders up to three pallets of 500 kg, which arrive two days later. Money is yen."""

    kind = "A delay; profits of 100,000"
    length = 40
    terminates = False
    # kg: the mean demand of a day, the stock, and what is on the way
    observation_space = box([0, 0, 0, 0], [1500, 6000, 1500, 1500])
    action_space = spaces.Discrete(4)

    def begin(self) -> None:
        self.demand = self.np_random.uniform(150, 1100)
        self.stock = self.np_random.uniform(0, 2000)
        self.coming = [0.0, 0.0]

    def advance(self, action: float) -> float:
        self.stock = min(self.stock + self.coming[0], 6000)
        self.coming = [self.coming[1], 500 * action]
        sold = min(self.stock, self.demand * self.np_random.uniform(0.5, 1.5))
        self.stock -= sold
        return 400 * sold - 150 * self.coming[1] - 40 * self.stock

    def observe(self) -> list[float]:
        return [self.demand, self.stock, *self.coming]

    def rule(self, observation: np.ndarray) -> Any:
        """Order up to the demand of three and a half days."""
        demand, *held = observation
        return int(np.clip(round((3.5 * demand - sum(held)) / 500), 0, 3))


class Alarm(Task):
    """A line's alarm has level 1 or 2, each 1% of the time, and each needs its own response."""

    kind = "Rare readings; a sensor that never moves"
    length = 100
    terminates = False
    observation_space = box([0, 0, 0], [2, 3000, 400])  # level, rpm, volts
    action_space = spaces.Discrete(3)  # carry on, slow down, stop

    def begin(self) -> None:
        luck = self.np_random.random()
        self.level = int(luck < 0.02) + int(luck < 0.01)
        self.speed = self.np_random.normal(1450, 20)

    def advance(self, action: float) -> float:
        lost_output = (0, 0.002, 0.004)[int(action)]
        damage = 0.3 if self.level and action != self.level else 0
        self.begin()
        return 0.01 - lost_output - damage

    def observe(self) -> list[float]:
        return [self.level, self.speed, 230]

    def rule(self, observation: np.ndarray) -> Any:
        """Respond to the level."""
        return int(observation[0])


class Selling(Task):
    """A used van gets an offer a day, in cents. Whatever is unsold on the tenth day is scrapped."""

    kind = "A reward only at the end, which the policy chooses"
    length = 10
    observation_space = box([0, 0], [10, 2e6])  # day, offer
    action_space = spaces.Discrete(2)  # wait, sell

    def begin(self) -> None:
        self.offer = self.np_random.uniform(4e5, 1.2e6)

    def advance(self, action: float) -> float:
        self.is_done = action == 1
        if self.is_done:
            return self.offer
        self.begin()
        return 0

    def observe(self) -> list[float]:
        return [self.time, self.offer]

    def rule(self, observation: np.ndarray) -> Any:
        """Take an offer above 10,000 dollars, and on the last day any."""
        day, offer = observation
        return int(offer > 1e6 or day == 9)


TASKS = Battery, Heating, Turbine, Dosing, Filling, Maintenance, Inventory, Alarm, Selling
STEPS = {"ppo": 200_000, "trpo": 200_000, "sac": 10_000, "td3": 10_000, "dqn": 50_000}


def algorithms_for(task: type[Task]) -> tuple[str, ...]:
    """The names of those that take the task's actions."""
    is_discrete = isinstance(task.action_space, spaces.Discrete)
    return ("ppo", "trpo", "dqn") if is_discrete else ("ppo", "trpo", "sac", "td3")


def mean_return(task: type[Task], policy: Policy, steps: int) -> float:
    """Over the same episodes for every policy: as many as have `steps` at their full length."""
    env = task()
    episodes = steps // task.length
    total = 0.0
    for episode in range(episodes):
        observation, _ = env.reset(seed=1_000_000 + episode)
        is_over = False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total += reward
            is_over = terminated or truncated
    return total / episodes


@functools.cache
def references(task: type[Task], steps: int) -> tuple[float, float]:
    """The mean returns of a uniformly random policy and of the controller."""
    task.action_space.seed(0)
    random = mean_return(task, lambda _: task.action_space.sample(), steps)
    return random, mean_return(task, task().rule, steps)


def gap_closed(task: type[Task], policy: Policy, steps: int = 20_000) -> float:
    """0 for a policy as good as a random one, and 1 for one as good as the controller."""
    random, rule = references(task, steps)
    return (mean_return(task, policy, steps) - random) / (rule - random)
