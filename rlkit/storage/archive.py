"""The checkpoint file: an uncompressed `.npz` of plain arrays, with a JSON header.

Zip's checksums find a cut or corrupt file, and nothing is allocated on a header's word alone.
"""

import contextlib
import json
import math
import os
import weakref
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from rlkit.errors import CheckpointError
from rlkit.storage.files import replacing

Arrays = dict[str, np.ndarray]

FORMAT = 3
_HEADER = "header.json"


class DamagedError(CheckpointError):
    """The file is cut or corrupt, so an older one may serve."""


@contextlib.contextmanager
def damage_named(path: Path) -> Iterator[None]:
    """Turn whatever a file's odd content raises into a `DamagedError` that names the file."""
    try:
        yield
    except (CheckpointError, MemoryError):
        raise
    except Exception as error:  # zipfile, NumPy's parser and odd JSON fail in a dozen ways
        raise DamagedError(f"{path} is cut or corrupt: {type(error).__name__}: {error}") from error


def check_format(content: Mapping[str, Any], path: Path) -> None:
    """Inside `damage_named`: raise unless this release reads the format that `content` names."""
    version = content.get("format")
    if not isinstance(version, int) or version < 1:
        raise ValueError("it names no format version")
    if version > FORMAT:
        raise CheckpointError(
            f"{path} has the newer format {version}; this rlkit reads up to {FORMAT}: upgrade it"
        )


def write_archive(path: Path, arrays: Arrays, header: Mapping[str, Any]) -> None:
    """Replace `path` atomically with named arrays and a JSON header.

    The header's "comment" goes in the zip's own, so that equal runs have equal members.
    """
    # `.npy` has no name for bfloat16 and its kin, so they go as bits with the name beside them.
    exotic = {name: str(x.dtype) for name, x in arrays.items() if x.dtype.isbuiltin == 2}
    # Zip's own list of members has no checksum, so damage to it could hide some.
    header = {**header, "format": FORMAT, "arrays": list(arrays), "dtypes": exotic}
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = header.pop("comment", "").encode()
        archive.writestr(_HEADER, json.dumps(header))
        for name, x in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                bits = x.view(f"u{x.itemsize}") if name in exotic else x
                np.lib.format.write_array(member, bits, version=(2, 0), allow_pickle=False)


class Layout(NamedTuple):
    """How an array is stored."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_fortran: bool


class Archive:
    """A file that `write_archive` wrote, whose arrays are read as they are asked for.

    Until `close` it keeps the file open, so they can still be read after the file was deleted.

    Attributes:
        header: The JSON header.
        names: Of the arrays.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        file = path.open("rb")
        self.close = weakref.finalize(self, file.close)
        with damage_named(path):
            self._zip = zipfile.ZipFile(file)
            _check_sizes(self._zip, os.fstat(file.fileno()).st_size)
            self.header = json.loads(self._zip.read(_HEADER))
            check_format(self.header, path)
            self.header["comment"] = self._zip.comment.decode(errors="replace")
            self.names = list(dict.fromkeys(map(str, self.header["arrays"])))

    def reopened(self) -> "Archive":
        """This archive, opened again if it was closed. Its file must still hold the same."""
        if self.close.alive:
            return self
        again = Archive(self._path) if self._path.exists() else None
        if again is None or again.header != self.header:
            raise CheckpointError(f"{self._path} was replaced since it was opened: load it again")
        return again

    def layout(self, name: str) -> Layout:
        """The shape and dtype of an array, without reading it."""
        with self._opened(name) as (_, layout):
            return layout

    def read(self, name: str) -> np.ndarray:
        """One whole array."""
        with self._opened(name) as (member, layout):
            return _read_array(member, layout)

    def blocks(self, name: str, rows: int) -> Iterator[np.ndarray]:
        """An array in blocks of so many rows."""
        with self._opened(name) as (member, layout):
            length, *row_shape = layout.shape
            rows = max(length, 1) if layout.is_fortran else rows  # its rows are interleaved
            for start in range(0, length, rows):
                shape = (min(rows, length - start), *row_shape)
                yield _read_array(member, layout._replace(shape=shape))

    @contextlib.contextmanager
    def _opened(self, name: str) -> Iterator[tuple[IO[bytes], Layout]]:
        with damage_named(self._path), self._zip.open(f"{name}.npy") as member:
            np.lib.format.read_magic(member)
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(member)
            if dtype.kind not in "biufc":
                raise ValueError(f"{name} has the dtype {dtype}, which is not a number")
            if name in self.header["dtypes"]:
                dtype = jnp.dtype(self.header["dtypes"][name])
                if dtype.isbuiltin != 2:
                    raise ValueError(f"{name} has the dtype {self.header['dtypes'][name]}")
            claimed = math.prod(shape) * dtype.itemsize
            held = self._zip.getinfo(f"{name}.npy").file_size - member.tell()
            if claimed != held:
                raise ValueError(
                    f"{name} claims shape {shape}, {claimed:,} bytes, but has {held:,}"
                )
            yield member, Layout(shape, dtype, is_fortran)


def read_archive(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """All the arrays and the header of a file that `write_archive` wrote."""
    with contextlib.closing(Archive(path)) as archive:
        return {name: archive.read(name) for name in archive.names}, archive.header


def _check_sizes(archive: zipfile.ZipFile, size: int) -> None:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members")
    claimed = sum(max(member.file_size, member.compress_size) for member in members)
    if claimed > size:
        raise ValueError(f"it claims {claimed:,} bytes but has {size:,}")


def _read_array(member: IO[bytes], layout: Layout) -> np.ndarray:
    data = member.read(math.prod(layout.shape) * layout.dtype.itemsize)
    flat = np.frombuffer(data, layout.dtype)
    return flat.reshape(layout.shape, order="F" if layout.is_fortran else "C").copy()
