"""Where a run's arrays live: on one device, on several, or on several machines.

Environments are split over the devices and everything else is replicated. The update is the same
`jit` program either way, so its sums and means are global.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from rlkit.errors import InputError, InputTypeError
from rlkit.hyperparameters import check_count
from rlkit.pytrees import take

MESH_AXIS = "environments"
WHOLE = jax.P()  # on each device
SPLIT = jax.P(MESH_AXIS)  # along the first axis

Devices = int | str | Sequence[Any] | Mesh | None


def resolve_devices(devices: Devices) -> list[Any] | None:
    """`devices` as a list: from a count, "all", a mesh, or one or more of JAX's devices."""
    if devices is None:
        return None
    if isinstance(devices, str) and devices == "all":
        return jax.devices()
    if isinstance(devices, Mesh):
        devices = list(devices.devices.flat)
    if isinstance(devices, np.ndarray | jax.Device):
        devices = list(np.ravel(devices))
    if isinstance(devices, Sequence):
        if not all(isinstance(d, jax.Device) for d in devices) or not devices:
            raise InputTypeError(f'devices must be a count, "all" or JAX devices, got {devices!r}')
        if len(set(devices)) < len(devices):
            raise InputError(f"devices names a device twice: {devices}")
        return list(devices)
    count = check_count("devices", devices)
    if count > jax.device_count():
        raise InputError(
            f"devices is {count}, but JAX sees {jax.device_count()}; on a CPU, set "
            "JAX_NUM_CPU_DEVICES before JAX starts"
        )
    return jax.devices()[:count]


def constrain(tree: Any, spec: jax.P) -> Any:
    """Inside `jit`: lay arrays out over a run's devices. On one device it does nothing."""
    if MESH_AXIS not in jax.sharding.get_abstract_mesh().auto_axes:
        return tree
    return jax.lax.with_sharding_constraint(tree, spec)


def spread(x: jax.Array) -> jax.Array:
    """Inside `jit`: give each device its share of the second axis of `[T, B, ...]`."""
    return constrain(x, jax.P(None, MESH_AXIS))


class Placement:
    """Moves arrays between the host and a run's devices. Every transfer is explicit."""

    def __init__(self, devices: list[Any] | None) -> None:
        devices = devices or []
        self.count = len(devices) or 1
        # Explicit axes, the default, would refuse the gathers that minibatches need.
        self.mesh = (
            Mesh(np.array(devices), (MESH_AXIS,), (AxisType.Auto,)) if self.count > 1 else None
        )
        ours = [device for device in devices if device.process_index == jax.process_index()]
        # With no choice to make, arrays stay uncommitted, so `train` and sweeps share programs.
        self._first = ours[0] if ours and devices != jax.devices() else None
        self.processes = len({device.process_index for device in devices}) or 1
        if ours != devices and self.processes < jax.process_count():
            raise InputError("devices must include a device of every process, or of this one alone")
        self.process = jax.process_index() if self.processes > 1 else 0
        settings = jax.config.values
        cached = settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]
        if cached and self.processes > 1 and jax.default_backend() == "cpu":
            raise InputError(
                "CPU processes can deadlock when only one finds a program in JAX's persistent "
                "cache: set JAX_ENABLE_COMPILATION_CACHE=0"
            )

    def as_default(self) -> contextlib.AbstractContextManager[Any]:
        """Under this, what is not shared, such as acting and evaluating, is on the first device."""
        return jax.default_device(self._first) if self._first else contextlib.nullcontext()

    def context(self) -> contextlib.AbstractContextManager[Any]:
        """Under this, compiled functions share their work among the devices."""
        return jax.set_mesh(self.mesh) if self.mesh else contextlib.nullcontext()

    def here(self, tree: Any) -> Any:
        """On one device of this process."""
        return jax.device_put(tree, None if self.mesh else self._first)

    def replicate(self, tree: Any) -> Any:
        """A whole copy on each device."""
        return self._put(tree, WHOLE)

    def split(self, tree: Any, axis: int = 0) -> Any:
        """A share of `axis` on each device."""
        return self._put(tree, jax.P(*[None] * axis, MESH_AXIS))

    def local(self, tree: Any) -> Any:
        """This process's copy of replicated arrays."""
        return jax.tree.map(_local_copy, tree) if self.mesh else tree

    def gather(self, tree: Any) -> Any:
        """A whole local copy of split arrays. Every process must call it."""
        if not self.mesh:
            return tree
        return self.local(jax.jit(_same, out_shardings=NamedSharding(self.mesh, WHOLE))(tree))

    def from_all_processes(self, tree: Any) -> list[Any]:
        """Each process's `tree` of NumPy arrays. Every process must call it."""
        if self.processes == 1:
            return [tree]
        from jax.experimental import multihost_utils

        stacked = multihost_utils.process_allgather(tree)
        return [take(stacked, i) for i in range(self.processes)]

    def highest_of_all_processes(self, values: Sequence[int]) -> Sequence[Any]:
        """The largest that any process has of each number or flag. Every process must call it."""
        if self.processes == 1:
            return values
        return np.max(self.from_all_processes(np.array(values, np.int32)), 0).tolist()

    def _put(self, tree: Any, spec: jax.P) -> Any:
        if not self.mesh:
            return self.here(tree)
        sharding = NamedSharding(self.mesh, spec)
        if self.processes == 1:
            return jax.device_put(tree, sharding)

        def assemble(x: Any) -> Any:
            return jax.make_array_from_callback(np.shape(x), sharding, lambda index: x[index])

        return jax.tree.map(assemble, tree)


def _local_copy(x: Any) -> Any:
    return x.addressable_data(0) if isinstance(x, jax.Array) else x


def _same(tree: Any) -> Any:
    return tree
