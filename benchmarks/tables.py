"""Write the tables of the manual and the README from benchmarks/results.

Usage: python -m benchmarks.tables. It replaces what stands between `<!-- table: NAME -->` and
`<!-- end -->` with what the function NAME returns. A case that lacks a seed is left out.
"""

import itertools
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import limits, real_tasks, tables_of_logs, unseen
from benchmarks.cases import GROUPS, ON_POLICY, SOLVED, Case, saved
from benchmarks.cases import rows as lines_of
from benchmarks.real_units import saved_gaps
from benchmarks.results import RESULTS, ROOT
from benchmarks.speed import ROWS
from benchmarks.time_to_policy import RACES, SEEDS

PAGES = ROOT / "README.md", ROOT / "docs/benchmarks.md"
NAMES = {"crossq": "CrossQ", "replay-a3c": "ReplayA3C", "lagrangian-ppo": "Lagrangian PPO"}
PEERS = {"rlkit": "rlkit", "sb3": "sb3-contrib", "sbx": "SBX", "rltools": "RLtools"}
Results = list[dict[str, Any]]


def read(name: str) -> dict[str, Any]:
    content = json.loads((RESULTS / f"{name}.json").read_text())
    return {key: value for key, value in content.items() if key != "machine"}


def table(header: str, rows: Iterable[Sequence[Any]]) -> str:
    names = header.split(" | ")
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (names, *rows)]
    return "\n".join([lines[0], "|---" * len(names) + "|", *lines[1:]])


def rate(x: float) -> str:
    return f"{float(f'{x:.3g}'):,.0f}"


def score(x: float) -> str:
    return f"{x:.{0 if abs(x) >= 100 else 1 if abs(x) > 1 else 2}f}"


def steps(x: int) -> str:
    return f"{x / 1e6:.3g}M" if x >= 1e6 else f"{x / 1e3:.0f}k"


def marked(text: str, is_met: bool) -> str:
    return text if is_met else f"*{text}*"


def spread(ratios: Sequence[float]) -> str:
    return f"{np.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def column(results: Results, name: str = "score") -> list[float]:
    return [result[name] for result in results]


def measured(group: str) -> list[tuple[Case, Results]]:
    return [(case, x) for case in GROUPS[group] if len(x := saved(group, case)) == case.seeds]


def mean_score(results: Results, name: str = "score") -> str:
    return score(np.mean(column(results, name)))


def pair(case: Case) -> tuple[str, str]:
    algorithm, task = case.command.split(maxsplit=1)
    if not case.has_preset:  # its only flag is the length, which has a column
        task = task.split()[0]
    return NAMES.get(algorithm, algorithm.upper()), f"`{task}`"


def speed() -> str:
    """The rows beside peers. Those beside the last release only guard against getting slower."""
    measured = read("speed")
    rows = []
    for name, *_ in itertools.chain(*ROWS.values()):
        if not name.endswith("the release"):
            row = measured[name]
            rates = rate(row["rlkit"]["rate"]), rate(row["other"]["rate"])
            rows.append([*name.split("; "), *rates, spread(row["ratios"])])
    alone = measured["TRPO, Pong"]
    rows.append([f"TRPO, Pong, in {alone['peak_mb']:,.0f} MB", "", rate(alone["rate"]), "", ""])
    return table("Workload | Beside | Rate | Its rate | Ratio", rows)


def start() -> str:
    rows = (read("speed")[name] for name, *_ in ROWS["command"])
    cold, again = (row["rlkit"]["seconds"] for row in rows)
    return f"It takes {cold:.1f} seconds with an empty cache, and {again:.1f} the second time."


def races() -> Iterator[tuple[Any, dict[str, list[dict[str, Any]]]]]:
    """Each race that has every seed of every side, with the runs by side."""
    runs = tables_of_logs.grouped(lines_of("time_to_policy"), "race", "side")
    for race in RACES:
        sides = {side: runs.get((race.name, side), []) for side in ("rlkit", *race.peers)}
        if all(len(own) == len(SEEDS) for own in sides.values()):
            yield race, sides


def slowness(run: dict[str, Any]) -> tuple[bool, float]:
    """Runs go by their time, with those that never reached the return last."""
    return not run["reached"], run["seconds"]


def median_run(runs: list[dict[str, Any]]) -> dict[str, Any]:
    return sorted(runs, key=slowness)[len(runs) // 2]


def duration(run: dict[str, Any]) -> str:
    return f"{run['seconds']:.0f} s" if run["reached"] else f"not in {run['seconds']:.0f} s"


def time_to_policy() -> str:
    rows = []
    for race, sides in races():
        for side, runs in sides.items():
            times = duration(median_run(runs)), ", ".join(map(duration, runs))
            counts = ", ".join(steps(run["steps"]) for run in runs)
            rows.append([race.name, race.target, PEERS[side], *times, counts])
    return table("Task | Return | Library | Median | Seeds | Steps", rows)


def fastest() -> Iterator[list[str]]:
    for race, sides in races():
        medians = {side: median_run(runs) for side, runs in sides.items()}
        peer = min(race.peers, key=lambda side: slowness(medians[side]))
        theirs = f"{duration(medians[peer])}, {PEERS[peer]}"
        yield [f"{race.name}, to a return of {race.target}", duration(medians["rlkit"]), theirs]


def processors() -> str:
    machines = (json.loads(path.read_text())["machine"] for path in RESULTS.glob("*.json"))
    names = sorted({machine["processor"] for machine in machines})
    return f"The timings were taken on {' and '.join(names)} processors."


def growth() -> str:
    sizes = {name: x for name, x in read("growth").items() if isinstance(x, dict)}
    rows = ([name, rate(x["milliseconds_per_update"]), x["peak_mb"]] for name, x in sizes.items())
    return table("Size | Milliseconds per update | Peak RAM, MB", rows)


def updates() -> str:
    pairs = {
        f"ReplayA3C, a large buffer against a small: {k}": x for k, x in read("replay").items()
    }
    pairs |= read("hindsight")
    pairs["CPO against TRPO"] = read("constraints")
    rows = (
        [name, " against ".join(f"{t:.1f}" for t in x["milliseconds"][::-1]), spread(x["ratios"])]
        for name, x in pairs.items()
    )
    return table("An update with its rollout | Milliseconds | Ratio", rows)


def saving() -> str:
    x = read("saving")
    return (
        f"With a buffer of {x['buffer_mb']} MB, {len(x['saves'])} checkpoints took "
        f"{x['share']:.1%} of the run's {x['seconds']} seconds."
    )


def scores(group: str) -> str:
    rows = []
    for case, results in measured(group):
        names = ["score", *["cost"] * ("cost" in results[0])]
        row = [*pair(case), steps(results[0]["steps"])]
        for name in names:
            row += [mean_score(results, name), ", ".join(map(score, column(results, name)))]
        rows.append(row)
    costs = " | Mean cost | Seeds" * (group == "constraints")
    return table(f"Algorithm | Task | Steps | Mean | Seeds{costs}", rows)


def final_costs() -> str:
    def cells(algorithm: str, task: str) -> list[str]:
        results = limits.saved(algorithm, task)
        costs = (marked(f"{x['share_of_limit']:.1%}", limits.is_near(x)) for x in results)
        return [", ".join(costs), ", ".join(map(score, column(results)))]

    rows = (
        [f"`{task}`", f"{limit:g}", *cells("CPO", task), *cells("LagrangianPPO", task)]
        for task, (_, limit) in limits.TASKS.items()
    )
    return table("Task | Limit | CPO's cost | Return | Lagrangian PPO's cost | Return", rows)


def real_units() -> str:
    def cell(algorithm: str, task: type[real_tasks.Task]) -> str:
        if algorithm not in real_tasks.algorithms_for(task):
            return ""
        own, peer = (list(saved_gaps(side, algorithm, task).values()) for side in ("rlkit", "sb3"))
        return f"{np.mean(own):.0%} ({min(own):.0%}); {np.mean(peer):.0%}"

    names = [f"{name.upper()}, {steps(count)}" for name, count in real_tasks.STEPS.items()]
    rows = (
        [task.__name__, task.kind, *(cell(name, task) for name in real_tasks.STEPS)]
        for task in real_tasks.TASKS
    )
    return table(" | ".join(["Task", "What is awkward", *names]), rows)


def classic() -> str:
    cells = {
        case.command: f"{mean_score(results)} "
        f"({score(min(column(results)))}), {steps(results[0]['steps'])}"
        for case, results in measured("classic")
    }
    rows = (
        [f"{task[:-3]} ({solved})", *(cells.get(f"{name} {task}", "") for name in ON_POLICY)]
        for task, solved in SOLVED.items()
    )
    names = (NAMES.get(name, name.upper()) for name in ON_POLICY)
    return table(" | ".join(["Task (solved at)", *names]), rows)


def suites() -> str:
    rows = (
        [*pair(case), score(x["untrained"]), mean_score([x]), x["memory_mb"]]
        for case, (x,) in measured("suites")
    )
    return table("Algorithm | Task | Untrained | Trained | Peak RAM, MB", rows)


def tuning() -> str:
    rows = (
        [
            task,
            f"{x['share_of_steps']:.2f}",
            score(x["tuned"]),
            f"{score(x['full'])} ({' to '.join(map(score, x['full_interval']))})",
            score(x["median_trial"]),
        ]
        for task, x in read("tuning").items()
    )
    winners = "Winner of `tune` | Winner of the full search, with its 95% t interval"
    return table(f"Task | Share of the steps | {winners} | Median trial", rows)


def discount_search() -> str:
    x = read("discount_search")
    settings = ", ".join(f"`{name}={value:.3g}`" for name, value in x["best"].items())
    seeds = ", ".join(map(score, x["scores"]))
    text = (
        f"It chose {settings}, which score {score(np.mean(x['scores']))} on three fresh seeds "
        f"({seeds}). The search and those three runs took {x['runs']:.1f} million steps."
    )
    return textwrap.fill(text, 120)


def unseen_tasks() -> str:
    returns = unseen.saved()
    players = "random", "rule", "trpo", "ppo"
    rows = (
        [task, *(rate(returns[x, task]) if (x, task) in returns else "" for x in players)]
        for task in unseen.SUPPLY_CHAINS | unseen.CONTROL
    )
    return table("Task | Random actions | The (s, S) rule | TRPO | PPO", rows)


def structured() -> str:
    rows = (
        [
            algorithm.upper(),
            version,
            ", ".join(f"{gap:.0%}" for gap in x["gaps"]),
            ", ".join(map(score, x["costs"])),
        ]
        for algorithm, versions in read("structured").items()
        for version, x in versions.items()
    )
    return table("Algorithm | Action | Share of the gap closed | Wear, kWh a day", rows)


def games() -> str:
    critics: dict[str, list[float]] = {}
    for row in sorted(lines_of("games"), key=lambda row: (row["critic"], row["seed"])):
        critics.setdefault(row["critic"], []).append(row["score"])
    rows = (
        [critic, score(np.mean(seeds)), ", ".join(map(score, seeds))]
        for critic, seeds in critics.items()
    )
    return table("Critic | Mean | Seeds", rows)


def game_time() -> str:
    x = read("game_time")
    labels = {"stepping": "Acting and stepping", "with_updates": "With PPO's updates"}
    rows = (
        [label, f"{np.median(x[name]):.0f}", spread(np.divide(x[name], x["game"]).tolist())]
        for name, label in labels.items()
    )
    return table(f"rlkit's part | µs | Ratio to mpe2's {np.median(x['game']):.0f} µs", rows)


def offline_rules() -> str:
    return table(*tables_of_logs.rules())


def offline_mujoco() -> str:
    return table(*tables_of_logs.mujoco())


def offline_online() -> str:
    return table(*tables_of_logs.online())


def estimates() -> str:
    return table(*tables_of_logs.estimates())


def offline_speed() -> str:
    x = read("offline_speed")
    own, peer = (rate(np.median(x[side])) for side in ("rlkit", "d3rlpy"))
    ratio = spread(np.divide(x["rlkit"], x["d3rlpy"]).tolist())
    return f"IQL makes {own} gradient steps a second, and d3rlpy's {peer}. The ratio is {ratio}."


def reading() -> str:
    rows = (
        [x["format"], f"{x['rows']:,}", x["file_mb"], f"{x['seconds']:.1f}", x["ram_mb"]]
        for x in read("reading")["readings"]
    )
    return table("Format | Rows | File, MB | Seconds | Peak RAM added, MB", rows)


def own_task() -> str:
    wide, tuned, cloned, acting = (
        read(f"own_task_{name}") for name in ("wide", "fine_tuning", "cloning", "latency")
    )
    warm, cold = ("; ".join(rate(x[k]) for x in tuned.values()) for k in ("tuned", "scratch"))
    rows = [
        ["Wide actions", score(wide["watts"]), f"{score(wide['unit'])} with actions in [-1, 1]"],
        ["Fine-tuning", f"{warm} steps", f"{cold} from scratch"],
        ["Cloning", score(cloned["clone"]), f"{score(cloned['expert'])} of the expert"],
        [
            "Acting",
            f"{np.median(acting['policy']):.0f} µs",
            f"{np.median(acting['act']):.0f} µs of `algo.act`",
        ],
    ]
    return table("Step | Result | Against", rows)


def endurance() -> str:
    runs = read("endurance")
    resident = runs.pop("50 million steps")["resident_mb"]
    rows = [[f"A sweep of TRPO, {name}", f"{x['peak_mb']} at the peak"] for name, x in runs.items()]
    long = ["A2C, 50 million steps", f"{resident[0]} after a tenth, {resident[-1]} at the end"]
    return table("On CartPole | RAM, MB", [*rows, long])


def headlines() -> str:
    speeds = read("speed")
    chosen = (
        "TRPO, compiled CartPole; sb3-contrib",
        "TRPO, Hopper, two workers; sb3-contrib",
        "A sweep of 16 PPO runs; Rejax",
        "Small SAC, Pendulum; RLtools",
        "DQN, compiled CartPole; SBX",
    )
    rows = (
        [workload, rate(speeds[name]["rlkit"]["rate"]), f"{speeds[name]['ratio']:.1f}x {peer}"]
        for name in chosen
        for workload, peer in [name.split("; ")]
    )
    means: dict[str, dict[str, str]] = {}
    for case, results in measured("mujoco"):
        label = f"{pair(case)[0]}, {steps(results[0]['steps'])} steps"
        task = case.command.split()[1]
        means.setdefault(label, {})[task] = mean_score(results)
    tasks = list(dict.fromkeys(task for own in means.values() for task in own))
    returns = ([label, *(own.get(task, "") for task in tasks)] for label, own in means.items())
    return "\n\n".join(
        [
            table(
                "From a cold command | rlkit's defaults | The fastest peer that we raced", fastest()
            ),
            table("Workload | Steps per second | Against", rows),
            table(" | ".join(["Defaults, means of three seeds", *tasks]), returns),
        ]
    )


def filled(page: Path) -> str:
    """The page with today's results."""

    def fill(found: re.Match[str]) -> str:
        name = found[1]
        content = globals()[name]() if name in globals() else scores(name)
        return f"<!-- table: {name} -->\n\n{content}\n\n<!-- end -->"

    text = page.read_text(encoding="utf-8")
    return re.sub(r"<!-- table: (\S+) -->.*?<!-- end -->", fill, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page), encoding="utf-8")
