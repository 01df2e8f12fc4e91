"""`sweep`: every configuration with every seed."""

import collections
import contextlib
import inspect
import os
from collections.abc import Generator, Sequence
from typing import Any

import jax

from rlkit import envs, report, storage
from rlkit.algorithms import Algorithm
from rlkit.errors import CheckpointError, suggest
from rlkit.hyperparameters import check_count, check_flag
from rlkit.training import members as running
from rlkit.training import records
from rlkit.training.devices import Devices, resolve_devices
from rlkit.training.grid import Grid, Variant, build_variants, expand
from rlkit.training.members import Finished, Member
from rlkit.training.memory import (
    check_memory,
    host_memory,
    run_memory,
    total_memory,
    working_memory,
)
from rlkit.training.plan import check_fit, make_plan
from rlkit.training.run import PathLike, Run, read_checkpoint, write_run
from rlkit.training.signals import StopRequest
from rlkit.training.sweep_result import Sweep

_FOR_GOOD = ("diverged", "callback")  # reasons to stop that resuming does not undo
_CPU_BATCH = 1
# These of `train` act between updates, so with any of them the members cannot share a `vmap`.
_BETWEEN_UPDATES = ("callback", "checkpoint_every", "evaluate_every", "tensorboard")
_PASSED_ON = (*_BETWEEN_UPDATES, "evaluate_episodes", "evaluate_env")


def sweep(
    algo: Algorithm,
    env: Any,
    grid: Grid,
    *,
    seeds: int | Sequence[int],
    steps: int,
    num_envs: int = 16,
    rollout_length: int | None = None,
    workers: int = 1,
    asynchronous: bool = False,
    devices: Devices = None,
    out: PathLike | None = None,
    resume: bool = True,
    progress: bool = True,
    members_per_batch: int | None = None,
    memory_limit: float | None = None,
    threads: int | None = None,
    **options: Any,
) -> Sweep:
    """Train every configuration with every seed. Ctrl-C returns the members that finished.

    On a compiled environment, members that differ only in floats and seeds share a compilation
    and are vmapped. A member that diverges is marked and changes no other.

    Args:
        algo: The settings that the grid does not name.
        env: Anything that `rlkit.envs.make` takes.
        grid: Name -> values, for every combination; or a list of configurations. A name is a
            field of `algo`, `model.hidden` and the like, `env.gravity` and the like, `num_envs`
            or `rollout_length`.
        seeds: A count, for 0 to n - 1, or a list.
        steps: For each member.
        num_envs: As in `train`.
        rollout_length: As in `train`.
        workers: Processes that each train whole members of an environment on the host. With
            `asynchronous`, as in `train`.
        asynchronous: As in `train`.
        devices: To spread the members over; by default all of this machine's.
        out: A folder, with an ordinary run in `members/` for each member.
        resume: If `out` holds this same sweep, go on and repeat no finished member. `steps`
            may have grown.
        progress: Show a bar.
        members_per_batch: Members in one `vmap`. By default few on a CPU, and what fits elsewhere.
        memory_limit: Bytes for the batches in flight; by default half of the devices' memory.
        threads: Batches in flight; by default one per CPU core or per accelerator.
        **options: `callback`, `evaluate_every` and the other options of `train`, for each member.
            With these the members run one after another.
    """
    for name in options.keys() - _PASSED_ON:
        known = [*inspect.signature(sweep).parameters, *_PASSED_ON]
        raise TypeError(f"sweep has no argument {name!r}{suggest(name, known)}")
    env = envs.make(env)
    check_fit(algo, env)
    steps, workers = check_count("steps", steps), check_count("workers", workers)
    resume = check_flag("resume", resume)
    report.check_progress(progress)
    configs, seeds = expand(grid, seeds)
    shape = {"num_envs": num_envs, "rollout_length": rollout_length, "asynchronous": asynchronous}
    variants = build_variants(
        algo, env, configs, {**shape, "workers": workers if asynchronous else 1}
    )
    in_workers = workers > 1 and not asynchronous and not envs.is_compiled(env)
    if in_workers and env.num_envs is not None:
        make_plan(algo, env, num_envs, rollout_length, workers, False)  # raises, and says why
    chosen = resolve_devices(devices)
    lanes = _lanes(chosen, threads)
    given = {"members_per_batch": members_per_batch, "memory_limit": memory_limit}
    limits = {name: check_count(name, n) for name, n in given.items() if n is not None}
    _check_results_fit(variants, len(seeds), steps)
    folder = None if out is None else storage.RunFolder(out, "sweep.json")
    members = _members(variants, seeds, steps, folder, options)
    sizes = None
    if envs.is_compiled(env) and all(_is_off(options.get(name)) for name in _BETWEEN_UPDATES):
        sizes, lanes = _batch_sizes(members, lanes, **limits)

    def run_all(fresh: list[Member], begun: list[Member]) -> Generator[Finished]:
        if sizes:  # a batch starts from nothing, so those with a checkpoint go on alone
            yield from running.run_batches(_batches(fresh, sizes), lanes, stop)
            yield from running.run_one_by_one(begun, chosen, stop)
        elif in_workers:
            yield from running.run_in_workers(begun + fresh, workers, stop)
        else:
            yield from running.run_one_by_one(begun + fresh, None if asynchronous else chosen, stop)

    runs: dict[tuple[int, int], Run] = {}
    fresh, begun = members, list[Member]()
    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(StopRequest())
        if folder:
            stack.enter_context(folder.lock())
            _open(folder, members, configs, seeds, resume)
            fresh, begun, runs = _take_stock(members)
        bar = stack.enter_context(
            report.Progress(len(members), initial=len(runs), mode=bool(progress), unit="run")
        )
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        for member, run, snapshot in stack.enter_context(contextlib.closing(run_all(fresh, begun))):
            if snapshot is not None:
                _save(run, member, snapshot)
            runs[member.place] = run
            bar.update(len(runs))
    table = [[runs.get((i, j)) for j in range(len(seeds))] for i in range(len(configs))]
    return Sweep(configs, seeds, table, folder.path if folder else None)


def _is_off(option: Any) -> bool:
    return option is None or option is False


def _lanes(devices: list[Any] | None, threads: int | None) -> list[Any]:
    """A device for each thread."""
    devices = devices or jax.local_devices()
    if any(device not in jax.local_devices() for device in devices):
        raise ValueError("a sweep uses one machine's devices; give each machine seeds of its own")
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        threads = max(len(devices), (cores or 1) * (devices[0].platform == "cpu"))
    return [devices[i % len(devices)] for i in range(check_count("threads", threads))]


def _check_results_fit(variants: list[Variant], seeds: int, steps: int) -> None:
    total = {"the grid or seeds": 0, "steps": 0}
    counts = collections.Counter(variant.group for variant in variants)
    for algo, _, plan, group in {variant.group: variant for variant in variants}.values():
        needs, count = run_memory(algo, plan, plan.updates_for(steps)), counts[group] * seeds
        total["steps"] += count * needs.pop("steps")
        total["the grid or seeds"] += count * (needs["capacity"] + needs["hidden"]) // 2
        check_memory(needs, total_memory(), "one member of this sweep")
    check_memory(total, host_memory(), "keeping this sweep's results")


def _members(
    variants: list[Variant], seeds: list[int], steps: int, folder: Any, options: dict[str, Any]
) -> list[Member]:
    members = []
    for i, variant in enumerate(variants):
        record = records.describe_run(*variant[:2], {"steps": steps, **variant.plan._asdict()})
        for j, seed in enumerate(seeds):
            own = {**record, "training": {**record["training"], "seed": seed}}
            out = folder and folder.path / "members" / f"{i}-{j}"
            members.append(Member((i, j), variant, seed, own, out, options))
    return members


def _batch_sizes(
    members: list[Member], lanes: list[Any], members_per_batch: int = 0, memory_limit: int = 0
) -> tuple[dict[int, int], list[Any]]:
    """Each group's batch size, and the lanes that fit in memory.

    The sizes go by the whole sweep, so that a resumed one computes alike.
    """
    limit, sizes = memory_limit or total_memory(lanes) // 2, {}
    for group in running.group_members(members):
        algo, env, plan, number = group[0].variant
        each, size = working_memory(algo, env, plan), min(members_per_batch, len(group))
        if not size:
            most = _CPU_BATCH if lanes[0].platform == "cpu" else len(group)
            most = max(min(most, limit // each // len(lanes)), 1)
            rounds = -(-len(group) // (most * len(lanes)))
            size = -(-len(group) // (rounds * len(lanes)))  # even batches, with little padding
        if memory_limit or size > 1:  # the estimate is too generous to refuse a lone run unasked
            setting = "members_per_batch" if size > 1 else "num_envs or rollout_length"
            needs = {f"{setting}, or raise memory_limit": each * size}
            check_memory(needs, memory_limit or total_memory(lanes), "one batch")
        sizes[number], lanes = size, lanes[: max(limit // (each * size), 1)]
    return sizes, lanes


def _batches(waiting: list[Member], sizes: dict[int, int]) -> list[tuple[list[Member], int]]:
    batches = []
    for group in running.group_members(waiting):
        size = sizes[group[0].variant.group]
        batches += [(group[start : start + size], size) for start in range(0, len(group), size)]
    return batches


def _open(
    folder: storage.RunFolder, members: list[Member], configs: Any, seeds: list[int], resume: bool
) -> None:
    firsts = [member.record for member in members if member.place[1] == 0]
    content = {
        "seeds": seeds,
        "steps": firsts[0]["training"]["steps"],
        "configs": [{k: records.plain(v) for k, v in config.items()} for config in configs],
        "runs": {str(i): records.identity(record) for i, record in enumerate(firsts)},
    }
    if resume and folder.record_path.exists():
        saved = folder.read_record()
        if isinstance(saved.get("steps"), int):
            saved["steps"] = max(saved["steps"], content["steps"])
        records.check_same({name: saved.get(name) for name in content}, content, str(folder.path))
    else:
        folder.check_unused()
    folder.write_record(content)


def _take_stock(members: list[Member]) -> tuple[list[Member], list[Member], dict[Any, Run]]:
    """The members with no checkpoint, those under way, and the runs of those that have ended."""
    fresh, begun, ended = [], [], {}
    for member in members:
        algo, env, plan, _ = member.variant
        try:
            found = read_checkpoint(storage.RunFolder(member.out), algo, env, member.record)
        except CheckpointError as error:
            raise CheckpointError(f"{error}. Delete {member.out} to run it again") from error
        updates = plan.updates_for(member.record["training"]["steps"])
        if found is None:
            fresh.append(member)
        elif len((run := found[0]).history["step"]) >= updates or run.stopped in _FOR_GOOD:
            run.state, run.best_state = jax.device_get((run.state, run.best_state))
            ended[member.place] = run
        else:
            begun.append(member)
    return fresh, begun, ended


def _save(run: Run, member: Member, snapshot: dict[str, Any]) -> None:
    folder = storage.RunFolder(member.out)
    with folder.lock():
        write_run(folder, run, snapshot)
