"""PPO's defaults on mpe2's simple_spread, and rlkit's share of the time of a game's step.

Usage: python -m benchmarks.games central|local SEED..., or python -m benchmarks.games time.
Each score is saved as it comes, and one that is saved is not measured again.
"""

import functools
import sys
import time
from typing import Any

import numpy as np
from mpe2 import simple_spread_v4

import rlkit
from benchmarks.learning import curve
from benchmarks.results import remembered, save

GAME_STEPS = 1_000_000
AGENTS = 3
CRITICS: dict[str, Any] = {"central": {}, "local": {"value_inputs": ("observation", "agent")}}
GAME_STEPS_IN_UPDATE = 688  # 43 steps of 16 games
TIMED_UPDATES = 20
ROUNDS = 5


def score(critic: str, seed: int) -> dict[str, Any]:
    env = rlkit.envs.make("mpe2.simple_spread_v4:parallel_env", continuous_actions=True)
    steps = AGENTS * GAME_STEPS
    run = rlkit.train("ppo", env, steps=steps, seed=seed, progress=False, **CRITICS[critic])
    mean = round(float(run.evaluate(episodes=500, seed=seed).mean()), 2)
    return {"score": mean, "curve": curve(run.history, 10)}


class TimedGame:
    """Builds games, and notes when each call of their own code began and ended."""

    def __init__(self) -> None:
        self.calls: list[tuple[float, float]] = []

    def __call__(self) -> Any:
        game = simple_spread_v4.parallel_env(continuous_actions=True)
        for name in ("reset", "step", "state"):
            setattr(game, name, self._timed(getattr(game, name)))
        return game

    def _timed(self, method: Any) -> Any:
        def timed(*arguments: Any, **named: Any) -> Any:
            began = time.perf_counter()
            result = method(*arguments, **named)
            self.calls.append((began, time.perf_counter()))
            return result

        return timed


def shares() -> None:
    """Time rollouts and whole updates, after the first two have compiled everything."""
    game = TimedGame()
    marks = []

    def mark(run: rlkit.Run) -> None:
        finished = time.perf_counter()
        began, ended = np.transpose(game.calls)
        own = (ended - began).sum()
        marks.append((own, ended[-1] - began[0] - own, finished - began[0] - own))
        game.calls.clear()

    steps = GAME_STEPS_IN_UPDATE * AGENTS * (ROUNDS * TIMED_UPDATES + 2)
    rlkit.train("ppo", game, steps=steps, callback=mark, progress=False)
    rounds = np.reshape(marks[2:], (ROUNDS, TIMED_UPDATES, 3)).mean(1)
    microseconds = (1e6 * rounds / GAME_STEPS_IN_UPDATE).round()
    result = dict(zip(("game", "stepping", "with_updates"), microseconds.T.tolist(), strict=True))
    print(result)
    save("game_time", result)


if __name__ == "__main__":
    if sys.argv[1] == "time":
        shares()
    for seed in sys.argv[2:]:
        key: dict[str, Any] = {"critic": sys.argv[1], "seed": int(seed)}
        remembered("games", key, functools.partial(score, **key))
