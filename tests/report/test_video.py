import subprocess
import tracemalloc

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image, ImageSequence

from rlkit.report import video, write_video


def greys(count, shape=(31, 45, 3)):
    return (np.full(shape, 40 * index % 256, np.uint8) for index in range(count))


def test_a_gif_holds_every_frame_and_replaces_nothing(tmp_path):
    (tmp_path / "a:b.gif").write_text("mine")
    paths = [write_video(greys(5), tmp_path / "a:b.gif", 10) for _ in range(2)]
    assert [path.name for path in paths] == ["a:b-1.gif", "a:b-2.gif"]
    assert (tmp_path / "a:b.gif").read_text() == "mine"
    with Image.open(paths[0]) as film:
        assert film.size == (45, 31) and film.info["duration"] == 100
        seen = [frame.convert("L").getpixel((3, 3)) for frame in ImageSequence.Iterator(film)]
    np.testing.assert_allclose(seen, [0, 40, 80, 120, 160], atol=2)


def test_an_mp4_with_odd_sides_is_streamed(tmp_path):
    write_video(greys(1), tmp_path / "first.mp4", 30)
    tracemalloc.start()
    path = write_video(greys(300, (101, 101, 3)), tmp_path / "a.mp4", 30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * 101 * 101 * 3
    command = [
        imageio_ffmpeg.get_ffmpeg_exe(),
        "-i",
        path,
        "-f",
        "rawvideo",
        "-pix_fmt",
        "gray",
        "-",
    ]
    raw = subprocess.run(command, capture_output=True, check=True).stdout
    seen = np.frombuffer(raw, np.uint8).reshape(300, 102, 102)[:, 50, 50]
    np.testing.assert_allclose(seen, np.arange(300) * 40 % 256, atol=8)


@pytest.mark.parametrize(
    ("frames", "name", "fps", "message"),
    [
        ([], "a.gif", 10, "at least one frame"),
        ([np.zeros((4, 4, 3))], "a.gif", 10, "frame 0 is float64"),
        ([*greys(2), *greys(1, (4, 4, 3))], "a.mp4", 10, "frame 2"),
        (list(greys(1)), "a.avi", 10, "must end in .mp4 or .gif"),
        (list(greys(1)), "a.gif", 0, "fps must"),
    ],
)
def test_bad_input_leaves_no_file(tmp_path, frames, name, fps, message):
    with pytest.raises(ValueError, match=message):
        write_video(frames, tmp_path / name, fps)
    assert not list(tmp_path.iterdir())


def test_a_failing_encoder_is_reported(tmp_path, monkeypatch):
    monkeypatch.setitem(video._ENCODINGS, ".mp4", "-c:v nosuch")
    with pytest.raises(OSError, match=r"(?s)could not write.*nosuch"):
        write_video(greys(500), tmp_path / "a.mp4", 10)
    assert not list(tmp_path.iterdir())
