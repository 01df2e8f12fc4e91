"""The machines that a sweep trains on, and how many runs they can take at once."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from rlkit import envs
from rlkit.errors import InputError
from rlkit.hyperparameters import LIMITS, Configurable, describe_settings, setting
from rlkit.runtime.devices import resolve_devices
from rlkit.runtime.ram import check_ram, total_ram
from rlkit.runtime.workers import usable_cores
from rlkit.training.needs import working_ram
from rlkit.training.spec import RunSpec


class Machines(Configurable):
    """The arguments of `sweep` that say where its runs train. No folder keeps them."""

    members_per_batch: int | None = setting(
        default=None, at_least=1, help="runs in one vmap; none for one on a CPU, else what fits"
    )
    memory_limit: int | None = setting(
        default=None, at_least=1, help="bytes of RAM for the batches in flight, such as 2e9"
    )
    threads: int | None = setting(
        default=None,
        at_least=1,
        at_most=LIMITS["workers"],
        help="batches in flight; none for one per accelerator or CPU core",
    )
    processes: int = setting(
        default=1, at_least=1, at_most=LIMITS["workers"], help="workers that train whole runs"
    )
    devices: Any = None
    executor: Any = None

    @classmethod
    def taken_from(cls, arguments: dict[str, Any]) -> "Machines":
        """Remove these from a call's arguments. `processes` comes from the runs' `workers`."""
        return cls(**{name: arguments.pop(name) for name in MACHINE_ARGUMENTS & arguments.keys()})

    def check_all_used(self, specs: Sequence[RunSpec]) -> None:
        """Refuse the machines that a sweep of these runs would not use."""
        if self.executor is not None:
            is_given = {
                "workers": self.processes > 1,
                "devices": self.devices is not None,
                "threads": self.threads is not None,
            }
            _refuse_any(is_given, "the executor decides where the runs train")
        if not any(envs.is_compiled(spec.env) for spec in specs):
            is_given = {
                "members_per_batch": self.members_per_batch not in (None, 1),
                "threads": self.threads not in (None, 1),
            }
            _refuse_any(is_given, "a host environment's runs train one by one, or in workers")

    def thread_devices(self, has_callback: bool) -> list[Any]:
        """A device for each thread. With a callback a CPU has only the calling thread."""
        devices = self._chosen_devices()
        count = len(devices)
        if devices[0].platform == "cpu" and not has_callback:
            count = max(count, usable_cores())
        return _in_turn(devices, self.threads or count)

    def process_devices(self) -> list[Any]:
        """A device for each process that trains whole runs."""
        devices = self._chosen_devices()
        if devices[0].platform == "tpu":
            raise InputError(
                'processes cannot share a TPU: set workers to 1, or devices=jax.devices("cpu")'
            )
        return _in_turn(devices, self.processes)

    def batch_size(self, spec: RunSpec, count: int, devices: list[Any]) -> tuple[int, int]:
        """For `count` runs like `spec`: the runs in a batch, and how many batches fit at once."""
        each = working_ram(spec)
        room = self.memory_limit or total_ram(devices) // 2
        size = self.members_per_batch
        if size is None:
            # On a CPU, threads are faster than a wide vmap.
            widest = 1 if devices[0].platform == "cpu" else max(room // each // len(devices), 1)
            share = math.ceil(count / len(devices))
            size = math.ceil(share / math.ceil(share / widest))  # even batches, with little padding
        size = min(size, count)
        if self.memory_limit or size > 1:  # the estimate is too generous to refuse a lone run
            cure = "members_per_batch" if size > 1 else "num_envs or rollout_length"
            needs = {f"{cure}, or raise memory_limit": each * size}
            check_ram(needs, self.memory_limit or total_ram(devices[:1]), "one batch")
        return size, max(room // (each * size), 1)

    def _chosen_devices(self) -> list[Any]:
        devices = resolve_devices(self.devices) or jax.local_devices()
        if any(device.process_index != jax.process_index() for device in devices):
            raise InputError(
                "a sweep uses one machine's devices; give each machine seeds of its own"
            )
        return devices


MACHINE_ARGUMENTS = describe_settings(Machines).keys() - {"processes"}


def _refuse_any(is_given: dict[str, bool], reason: str) -> None:
    for name in is_given:
        if is_given[name]:
            raise InputError(f"{name} would have no effect: {reason}")


def _in_turn(devices: list[Any], count: int) -> list[Any]:
    return [devices[index % len(devices)] for index in range(count)]
