"""The speed table: rlkit by turns with its peers and with its last release.

Usage: python -m benchmarks.speed [GROUP ...] [--rounds N]. Run nothing else meanwhile. It exits
with 1 if a median ratio misses its target.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.results import RESULTS, save
from benchmarks.turns import Side, variables

Figures = dict[str, list[dict[str, float]]]  # by a side's name, one for each round
AS_FAST = 0.95
MOST_RAM = 1.1  # as a multiple of the release's peak

ONE = "num_envs=1 rollout_length=2048"
REPLAY = "num_envs=1 rollout_length=64"
SMALL = "hidden=[64,64] batch_size=100"
PONG = "1024 num_envs=8"
# By group: each side's command. Those joined by " & " run at once, and their rates add up.
SIDES = {
    "trpo": {
        "compiled": "rlkit trpo CartPole-v1 102400",
        "compiled, release": "release trpo CartPole-v1 102400",
        "gymnasium": "rlkit trpo gymnasium:CartPole-v1 20480",
        "gymnasium, release": "release trpo gymnasium:CartPole-v1 20480",
        "one": f"rlkit trpo gymnasium:CartPole-v1 4096 {ONE}",
        "one, release": f"release trpo gymnasium:CartPole-v1 4096 {ONE}",
        "sb3": "sb3 trpo CartPole-v1 6144",
    },
    "hopper": {
        "two": "rlkit trpo Hopper-v5 10240 workers=2",
        "release": "release trpo Hopper-v5 10240 workers=2",
        "one": "rlkit trpo Hopper-v5 6144",
        "envpool": "rlkit trpo envpool:Hopper-v5 10240",
        "simulators": " & ".join(["rlkit simulator Hopper-v5 5120 num_envs=8"] * 2),
        "sb3": "sb3 trpo Hopper-v5 4096",
    },
    "ppo": {
        "ppo": "rlkit ppo CartPole-v1 153600",
        "release": "release ppo CartPole-v1 153600",
        "rejax": "rejax ppo 153600 1",
        "sweep": "rlkit sweep CartPole-v1 51200",
        "sweep, release": "release sweep CartPole-v1 51200",
        "sweep, rejax": "rejax ppo 51200 16",
    },
    "lstm": {
        "lstm": "rlkit lstm-ppo CartPole-v1 20480",
        "release": "release lstm-ppo CartPole-v1 20480",
        "sb3": "sb3 lstm-ppo CartPole-v1 2048",
    },
    "pong": {
        "ppo": f"rlkit ppo ALE/Pong-v5 {PONG}",
        "sb3": "sb3 ppo ALE/Pong-v5 1024",
        "envpool": f"rlkit ppo envpool:Pong-v5 {PONG}",
        "linen": f"rlkit linen-ppo envpool:Pong-v5 {PONG}",
        "nnx": f"rlkit nnx-ppo envpool:Pong-v5 {PONG}",
    },
    "pong-trpo": {"trpo": f"rlkit trpo ALE/Pong-v5 {PONG}"},
    "sac": {
        "sac": f"rlkit sac HalfCheetah-v5 512 {REPLAY}",
        "release": f"release sac HalfCheetah-v5 512 {REPLAY}",
        "sbx": "sbx sac HalfCheetah-v5 512",
        "small": f"rlkit sac gymnasium:Pendulum-v1 4096 {REPLAY} {SMALL}",
        "rltools": "rltools sac Pendulum-v1 4096",
    },
    "dqn": {
        "compiled": f"rlkit dqn CartPole-v1 25600 {REPLAY} double=false",
        "release": f"release dqn CartPole-v1 25600 {REPLAY} double=false",
        "gymnasium": f"rlkit dqn gymnasium:CartPole-v1 5120 {REPLAY} double=false",
        "sbx": "sbx dqn CartPole-v1 2560",
        "sweep": "rlkit dqn-sweep CartPole-v1 12800 num_envs=4 rollout_length=16",
        "rejax": "rejax dqn 12800 16",
    },
}
# By group: a row's name, its two sides, and the least ratio of their speeds.
ROWS: dict[str, list[tuple[str, str, str, float]]] = {
    "trpo": [
        ("TRPO, compiled CartPole; sb3-contrib", "compiled", "sb3", 21),
        ("TRPO, compiled CartPole; the release", "compiled", "compiled, release", AS_FAST),
        ("TRPO, 16 Gymnasium CartPoles; sb3-contrib", "gymnasium", "sb3", 5.5),
        ("TRPO, 16 Gymnasium CartPoles; the release", "gymnasium", "gymnasium, release", AS_FAST),
        ("TRPO, one Gymnasium CartPole; the release", "one", "one, release", 1.4),
    ],
    "hopper": [
        ("TRPO, Hopper, two workers; sb3-contrib", "two", "sb3", 2.2),
        ("TRPO, Hopper, two workers; the release", "two", "release", AS_FAST),
        ("TRPO, Hopper, two workers; one process", "two", "one", 1.4),
        ("TRPO, Hopper, two workers; two bare simulators", "two", "simulators", 0),
        ("TRPO, envpool:Hopper-v5; two workers", "envpool", "two", 0),
    ],
    "ppo": [
        ("PPO, compiled CartPole; Rejax", "ppo", "rejax", 1.35),
        ("PPO, compiled CartPole; the release", "ppo", "release", AS_FAST),
        ("A sweep of 16 PPO runs; Rejax", "sweep", "sweep, rejax", 1.35),
        ("A sweep of 16 PPO runs; the release", "sweep", "sweep, release", AS_FAST),
    ],
    "lstm": [
        ("LSTM PPO; sb3-contrib", "lstm", "sb3", 12),
        ("LSTM PPO; the release", "lstm", "release", AS_FAST),
    ],
    "pong": [
        ("PPO, Pong; Stable-Baselines3", "ppo", "sb3", 1.3),
        ("PPO, envpool:Pong-v5; Stable-Baselines3 on ale-py", "envpool", "sb3", 0),
        ("PPO, envpool:Pong-v5, nn.Conv; rlkit's Conv", "linen", "envpool", 0.8),
        ("PPO, envpool:Pong-v5, nnx.Conv; rlkit's Conv", "nnx", "envpool", 0.8),
    ],
    "pong-trpo": [],
    "sac": [
        ("SAC, HalfCheetah; SBX", "sac", "sbx", 1.4),
        ("SAC, HalfCheetah; the release", "sac", "release", AS_FAST),
        ("Small SAC, Pendulum; RLtools", "small", "rltools", 1),
    ],
    "dqn": [
        ("DQN, compiled CartPole; SBX", "compiled", "sbx", 5),
        ("DQN, compiled CartPole; the release", "compiled", "release", AS_FAST),
        ("DQN, Gymnasium's CartPole; SBX", "gymnasium", "sbx", 0),
        ("A sweep of 16 DQN runs; Rejax", "sweep", "rejax", 1),
    ],
    "command": [
        ("The whole command, cold; the release", "rlkit, cold", "release, cold", 1.3),
        ("The whole command, again; the release", "rlkit, again", "release, again", AS_FAST),
    ],
}
NAMES = {"TRPO, Pong", *(name for rows in ROWS.values() for name, *_ in rows)}
TRPO_ON_PONG_MB = 4_000


def by_turns(commands: dict[str, str], rounds: int) -> Figures:
    with contextlib.ExitStack() as stack:
        sides = {
            name: [stack.enter_context(contextlib.closing(Side(x))) for x in command.split(" & ")]
            for name, command in commands.items()
        }
        figures: Figures = {name: [] for name in sides}
        for name, group in [*sides.items()] * rounds:
            for side in group:
                side.begin()
            results = [side.finish() for side in group]
            total = {"rate": sum(result["rate"] for result in results)}
            figures[name].append(group[0].first | results[0] | total)
        return figures


def command(rounds: int) -> Figures:
    """From the shell to the last line: it also saves, evaluates and draws the curve."""
    figures: Figures = {}
    for side in ["rlkit", "release"] * rounds:
        with tempfile.TemporaryDirectory() as folder:
            for name in ("cold", "again"):
                arguments = [sys.executable, "-m", "rlkit", "train", "trpo", "CartPole-v1"]
                cache, began = str(Path(folder, "cache")), time.perf_counter()
                environment = variables(side, JAX_COMPILATION_CACHE_DIR=cache)
                subprocess.run(
                    arguments, cwd=folder, env=environment, capture_output=True, check=True
                )
                seconds = {"seconds": time.perf_counter() - began}
                figures.setdefault(f"{side}, {name}", []).append(seconds)
    return figures


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {name: round(statistics.median(x[name] for x in rounds), 1) for name in rounds[0]}


def summary(ours: list[dict[str, float]], theirs: list[dict[str, float]]) -> dict[str, Any]:
    pairs = zip(ours, theirs, strict=True)
    ratios = [
        a["rate"] / b["rate"] if "rate" in a else b["seconds"] / a["seconds"] for a, b in pairs
    ]
    return {
        "ratio": round(statistics.median(ratios), 2),
        "ratios": [round(x, 2) for x in ratios],
        "rlkit": medians(ours),
        "other": medians(theirs),
    }


def ram_ratio(name: str, row: dict[str, Any]) -> float:
    """Peak RAM as a multiple of the release's; 0 for a row that does not compare the two."""
    if not name.endswith("the release") or "peak_mb" not in row["rlkit"]:
        return 0
    return row["rlkit"]["peak_mb"] / row["other"]["peak_mb"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--rounds", type=int, default=5)
    given, path, missed = parser.parse_args(), RESULTS / "speed.json", False
    for group in given.groups or ROWS:
        rounds = given.rounds
        figures = command(rounds) if group == "command" else by_turns(SIDES[group], rounds)
        table = {}
        for name, ours, theirs, target in ROWS[group]:
            table[name] = row = summary(figures[ours], figures[theirs]) | {"target": target}
            is_missed = row["ratio"] < target or ram_ratio(name, row) > MOST_RAM
            missed |= is_missed
            print(f"{name}: {row}", "MISSED" * is_missed, flush=True)
        if group == "pong-trpo":
            table["TRPO, Pong"] = row = medians(figures["trpo"])
            missed |= row["peak_mb"] > TRPO_ON_PONG_MB
            print(f"TRPO, Pong: {row}", "MISSED" * (row["peak_mb"] > TRPO_ON_PONG_MB), flush=True)
        before = json.loads(path.read_text()) if path.exists() else {}
        save("speed", {name: row for name, row in before.items() if name in NAMES} | table)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
