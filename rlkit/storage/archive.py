"""The checkpoint file: an uncompressed `.npz` of plain arrays, with a JSON header.

Zip's checksums find a cut or corrupt file, and nothing is allocated on a header's word alone.
"""

import io
import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

from rlkit.errors import CheckpointError
from rlkit.files import replacing

FORMAT = 3
_HEADER = "header.json"


class DamagedError(CheckpointError):
    """The file is cut or corrupt, so an older one may serve."""


def check_format(content: Mapping[str, Any], path: Path) -> None:
    """Raise unless this release reads the format that `content` names."""
    version = content.get("format")
    if not isinstance(version, int) or version < 1:
        raise DamagedError(f"{path} is damaged: it names no format version")
    if version > FORMAT:
        raise CheckpointError(
            f"{path} has the newer format {version}; this rlkit reads up to {FORMAT}: upgrade it"
        )


def write_archive(path: Path, arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> None:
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


def read_archive(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The arrays and the header of a file that `write_archive` wrote."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_sizes(archive, path.stat().st_size)
                header = json.loads(archive.read(_HEADER))
                check_format(header, path)
                header["comment"] = archive.comment.decode(errors="replace")
                names = dict.fromkeys(header["arrays"])
                arrays = {name: _parse(name, archive.read(f"{name}.npy")) for name in names}
            for name, dtype in header["dtypes"].items():
                if jnp.dtype(dtype).isbuiltin != 2:
                    raise ValueError(f"{name} has the dtype {dtype}")
                arrays[name] = arrays[name].view(dtype)
        except CheckpointError:
            raise
        except Exception as error:  # zipfile and NumPy's parser fail in a dozen ways
            raise DamagedError(f"{path} is cut or corrupt: {error}") from error
    return arrays, header


def _check_sizes(archive: zipfile.ZipFile, size: int) -> None:
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it has compressed members")
    if (claimed := sum(max(m.file_size, m.compress_size) for m in members)) > size:
        raise ValueError(f"it claims {claimed:,} bytes but has {size:,}")


def _parse(name: str, data: bytes) -> np.ndarray:
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_2_0(stream)
    if dtype.kind not in "biufc":
        raise ValueError(f"{name} has the dtype {dtype}, which is not a number")
    claimed, held = math.prod(shape) * dtype.itemsize, len(data) - stream.tell()
    if claimed != held:
        raise ValueError(f"{name} claims shape {shape}, {claimed:,} bytes, but has {held:,}")
    flat = np.frombuffer(data, dtype, offset=stream.tell())
    return flat.reshape(shape, order="F" if fortran else "C").copy()
