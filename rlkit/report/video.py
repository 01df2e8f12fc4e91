"""Frames to a video file, one at a time."""

import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from rlkit.errors import InputError, import_extra

_ENCODINGS = {
    # Players want yuv420p, which wants even sides.
    ".mp4": "-vf pad=ceil(iw/2)*2:ceil(ih/2)*2 -c:v libx264 -pix_fmt yuv420p -f mp4",
    # One palette for the whole video would hold every frame in RAM.
    # Viewers slow a GIF down if its frames are under a fiftieth of a second apart.
    ".gif": "-fpsmax 50 -vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1 "
    "-f gif",
}


def write_video(frames: Iterable[np.ndarray], path: str | os.PathLike[str], fps: float) -> Path:
    """Encode frames as they come, and return the file's path. A failure leaves no file.

    Args:
        frames: uint8 `[H, W, 3]` each, all of one size.
        path: Ends in `.mp4` or `.gif`. If it exists, the first free one of `name-1.gif`,
            `name-2.gif` and so on is written.
        fps: Frames per second.
    """
    # Imported here, so that plotting a history needs no JAX.
    from rlkit.hyperparameters import check_number
    from rlkit.storage.files import free_name

    path = Path(path).expanduser()
    if path.suffix.lower() not in _ENCODINGS:
        raise InputError(f"a video's name must end in {' or '.join(_ENCODINGS)}, got {path}")
    fps = check_number("fps", fps, at_least=0.1, at_most=1000)
    program = import_extra("imageio_ffmpeg", "video").get_ffmpeg_exe()
    checked = _checked(frames)
    first = next(checked, None)
    if first is None:
        raise InputError("a video needs at least one frame")
    height, width, _ = first.shape
    path = free_name(path)
    command = [
        *(program, "-y", "-loglevel", "error", "-f", "rawvideo", "-pix_fmt", "rgb24"),
        *("-s", f"{width}x{height}", "-r", str(fps), "-i", "pipe:0"),
        *_ENCODINGS[path.suffix.lower()].split(),
        f"file:{path}",  # or FFmpeg would read a colon in the name as a protocol
    ]
    try:
        _encode(command, itertools.chain([first], checked), path)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return path


def _checked(frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    shape = None
    for index, frame in enumerate(map(np.asarray, frames)):
        if shape is None:
            shape = (*frame.shape[:2], 3)
        if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape != shape or not frame.size:
            raise InputError(
                f"frames must be uint8 [H, W, 3] and of one size, but frame {index} is "
                f"{frame.dtype} {list(frame.shape)}"
            )
        yield frame


def _encode(command: list[str], frames: Iterator[np.ndarray], path: Path) -> None:
    # imageio's own writer ignores FFmpeg's exit status, and forks in a way that JAX warns of.
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)
        assert process.stdin is not None
        try:
            for frame in frames:
                try:
                    process.stdin.write(frame.tobytes())
                except OSError:  # it has ended, and its log says why
                    break
        finally:
            process.communicate()  # closes its input, and waits
        if process.returncode:
            log.seek(0)
            reason = log.read(500).decode(errors="replace").strip()
            raise OSError(f"FFmpeg could not write {path}: {reason or process.returncode}")
