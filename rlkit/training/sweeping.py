"""`sweep`: every configuration with every seed."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import psutil

from rlkit import envs, report, storage
from rlkit.algorithms import Algorithm
from rlkit.errors import CheckpointError
from rlkit.hyperparameters import check_count
from rlkit.training import members as running
from rlkit.training import records
from rlkit.training.devices import Devices, resolve_devices
from rlkit.training.grid import Grid, Variant, build_variants, expand
from rlkit.training.members import Finished, Member
from rlkit.training.memory import check_memory, run_memory, total_memory, working_memory
from rlkit.training.plan import check_fit
from rlkit.training.run import PathLike, Run, read_checkpoint, write_checkpoint, write_settings
from rlkit.training.signals import StopRequest
from rlkit.training.sweep_result import Sweep

_CPU_BATCH = 1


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
    batch_size: int | None = None,
    memory_limit: float | None = None,
    threads: int | None = None,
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
        resume: If `out` holds this same sweep, go on and repeat no finished member.
        progress: Show a bar.
        batch_size: Members in one `vmap`. By default few on a CPU, and what fits elsewhere.
        memory_limit: Bytes for the batches in flight; by default half of the devices' memory.
        threads: Batches in flight; by default one per CPU core or per accelerator.
    """
    env = envs.make(env)
    check_fit(algo, env)
    steps, workers = check_count("steps", steps), check_count("workers", workers)
    report.check_progress(progress)
    configs, seeds = expand(grid, seeds)
    shape = {"num_envs": num_envs, "rollout_length": rollout_length, "asynchronous": asynchronous}
    variants = build_variants(
        algo, env, configs, {**shape, "workers": workers if asynchronous else 1}
    )
    chosen = resolve_devices(devices)
    lanes = _lanes(chosen, threads)
    limit = (
        total_memory(lanes) // 2
        if memory_limit is None
        else check_count("memory_limit", memory_limit)
    )
    batch_size = batch_size if batch_size is None else check_count("batch_size", batch_size)
    _check_results_fit(variants, len(seeds), steps)
    folder = None if out is None else storage.RunFolder(out, "sweep.json")
    members = _members(variants, seeds, steps, folder)
    runs: list[list[Run | None]] = [[None] * len(seeds) for _ in configs]
    if envs.is_compiled(env):
        sizes = _batch_sizes(members, lanes, limit, batch_size)

    with contextlib.ExitStack() as stack:
        stop = stack.enter_context(StopRequest())
        if folder:
            stack.enter_context(folder.lock())
            _open(folder, members, configs, seeds, resume)
            for member in members:
                runs[member.place[0]][member.place[1]] = _finished_run(member)
        waiting = [member for member in members if runs[member.place[0]][member.place[1]] is None]
        if envs.is_compiled(env):
            source = running.run_batches(_batches(waiting, sizes), lanes, stop)
        elif workers > 1 and not asynchronous:
            source = running.run_in_workers(waiting, workers, stop)
        else:
            source = _one_by_one(waiting, None if asynchronous else chosen)
        done = len(members) - len(waiting)
        bar = stack.enter_context(
            report.Progress(len(members), initial=done, mode=bool(progress), unit="run")
        )
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        for member, run, field in stack.enter_context(contextlib.closing(source)):  # type: ignore[type-var]
            if folder and envs.is_compiled(env):
                _save(run, member, field)
            runs[member.place[0]][member.place[1]], done = run, done + 1
            bar.update(done)
    return Sweep(configs, seeds, runs, folder.path if folder else None)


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
    for algo, _, plan in variants:
        needs = run_memory(algo, plan, plan.updates_for(steps))
        check_memory(needs, total_memory(), "one member of this sweep")
        total["steps"] += seeds * needs.pop("steps")
        total["the grid or seeds"] += seeds * (needs["capacity"] + needs["hidden"]) // 2
    check_memory(total, psutil.virtual_memory().total, "keeping this sweep's results")


def _members(variants: list[Variant], seeds: list[int], steps: int, folder: Any) -> list[Member]:
    members = []
    for i, variant in enumerate(variants):
        record = records.describe_run(*variant[:2], {"steps": steps, **variant.plan._asdict()})
        for j, seed in enumerate(seeds):
            own = {**record, "training": {**record["training"], "seed": seed}}
            out = folder and folder.path / "members" / f"{i}-{j}"
            members.append(Member((i, j), variant, seed, own, out))
    return members


def _batch_sizes(
    members: list[Member], lanes: list[Any], limit: int, wanted: int | None
) -> dict[tuple[int, int], int]:
    """Each member's batch size. It goes by the whole sweep, so a resumed one computes alike."""
    sizes = {}
    for group in running.group_members(members):
        each = working_memory(*group[0].variant)
        if wanted is None:
            check_memory(
                {"num_envs or rollout_length, or raise memory_limit": each}, limit, "one member"
            )
            del lanes[limit // each :]
            most = min(
                limit // each // len(lanes),
                _CPU_BATCH if lanes[0].platform == "cpu" else len(group),
            )
            rounds = -(-len(group) // (most * len(lanes)))
            size = -(-len(group) // (rounds * len(lanes)))
        else:
            size = min(wanted, len(group))
            check_memory({"batch_size": each * size}, total_memory(lanes), "one batch")
        sizes |= {member.place: size for member in group}
    return sizes


def _batches(waiting: list[Member], sizes: dict[Any, int]) -> list[tuple[list[Member], int]]:
    batches = []
    for group in running.group_members(waiting):
        size = sizes[group[0].place]
        batches += [(group[start : start + size], size) for start in range(0, len(group), size)]
    return batches


def _one_by_one(members: list[Member], devices: list[Any] | None) -> Iterator[Finished]:
    for index, member in enumerate(members):
        run = running.train_member(member, devices and [devices[index % len(devices)]])
        if run.stopped == "interrupted":
            return
        yield Finished(member, run)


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
        records.check_same({name: saved.get(name) for name in content}, content, str(folder.path))
    else:
        folder.check_unused()
        folder.write_record(content)


def _finished_run(member: Member) -> Run | None:
    """A member's saved run, if it reached its end or diverged."""
    try:
        found = read_checkpoint(storage.RunFolder(member.out), *member.variant[:2], member.record)
    except CheckpointError as error:
        raise CheckpointError(f"{error}. Delete {member.out} to run that member again") from error
    if found is None:
        return None
    run, updates = found[0], member.variant.plan.updates_for(member.record["training"]["steps"])
    run.state = jax.device_get(run.state)
    return run if run.stopped == "diverged" or len(run.history["step"]) >= updates else None


def _save(run: Run, member: Member, field: Any) -> None:
    folder = storage.RunFolder(member.out)
    with folder.lock():
        write_settings(folder, member.record)
        storage.MetricsLog(folder.path, run.history).close()
        write_checkpoint(folder, run, storage.flatten(field, "driver"))
