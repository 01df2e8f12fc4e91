"""`tune` with no space and no preset on Swimmer, which needs a far longer horizon than the default.

Usage: python -m benchmarks.discount_search. It exits with 1 unless the winner's mean on fresh seeds
reaches TARGET, with no more steps in all than ten runs have.
"""

import sys

import rlkit
from benchmarks.results import ROOT, save

STEPS, TARGET = 1_000_000, 300


def main() -> int:
    tuned = rlkit.tune(
        "trpo",
        "Swimmer-v5",
        preset={},
        steps=STEPS,
        trials=18,
        seeds=1,
        test_seeds=3,
        out=ROOT / "runs/benchmarks/discount-search",
        resume=True,
        progress=False,
    )
    print(tuned)
    scores = tuned.test_scores
    runs = tuned.steps_used / STEPS + len(scores)
    result = {"best": tuned.best, "scores": scores.round(1).tolist(), "runs": round(runs, 2)}
    save("discount_search", result)
    return int(scores.mean() < TARGET or runs > 10)


if __name__ == "__main__":
    sys.exit(main())
