"""Stable-Baselines3's defaults on one task in real units. It prints the share of the gap closed.

Usage: python -m benchmarks.peers.sb3_real_tasks ALGORITHM TASK SEED, in the peer's environment.
"""

import sys

import sb3_contrib
import stable_baselines3
import torch

from benchmarks import real_tasks


def main(algorithm: str, name: str, seed: str) -> None:
    torch.set_num_threads(1)
    task = getattr(real_tasks, name)
    library = sb3_contrib if algorithm == "trpo" else stable_baselines3
    model = getattr(library, algorithm.upper())("MlpPolicy", task(), seed=int(seed))
    model.learn(real_tasks.STEPS[algorithm])
    print(real_tasks.gap_closed(task, lambda x: model.predict(x, deterministic=True)[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
