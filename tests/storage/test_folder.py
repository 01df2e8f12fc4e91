import csv
import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from rlkit import CheckpointError, ResumeWarning, storage


def save(folder, *updates):
    for update in updates:
        folder.save(update, {"x": np.array(update)}, {})


def files(folder):
    return sorted(path.name for path in (folder.path / "checkpoints").iterdir())


@pytest.fixture
def folder(tmp_path):
    folder = storage.RunFolder(tmp_path)
    save(folder, 1, 9, 10)
    return folder


def test_the_two_newest_checkpoints_are_kept(folder):
    assert files(folder) == ["000000000009.npz", "000000000010.npz"]
    assert storage.RunFolder(folder.path).load()[0]["x"] == 10


def test_a_damaged_checkpoint_is_named_and_never_takes_the_good_ones_place(folder):
    folder.checkpoints()[-1].write_bytes(b"PK")
    reopened = storage.RunFolder(folder.path)
    with pytest.warns(ResumeWarning, match=r"0010\.npz is cut or corrupt.*using 0+9\.npz"):
        assert reopened.load()[0]["x"] == 9
    save(reopened, 11)
    assert files(folder) == ["000000000009.npz", "000000000011.npz"]


def test_with_every_checkpoint_damaged_each_is_named(folder):
    for path in folder.checkpoints():
        path.write_bytes(b"")
    with pytest.raises(CheckpointError, match=r"0010\.npz.*0009\.npz"):
        folder.load()


def test_a_full_disk_loses_no_checkpoint(folder, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for update in (10, 11):
        with pytest.raises(OSError, match=rf"No space.*00{update}\.npz"):
            folder.save(update, {"x": np.array(-1)}, {})
    assert files(folder) == ["000000000009.npz", "000000000010.npz"]
    assert folder.load()[0]["x"] == 10


def test_what_a_killed_writer_left_is_ignored_and_then_removed(folder):
    (folder.path / "checkpoints" / ".000000000011.npz.partial").write_bytes(b"PK")
    assert folder.load()[0]["x"] == 10
    save(folder, 12)
    assert files(folder) == ["000000000010.npz", "000000000012.npz"]


@pytest.mark.slow
def test_a_second_process_cannot_write_until_the_first_has_died(tmp_path):
    script = (
        "import sys; from rlkit.storage import RunFolder\n"
        "with RunFolder(sys.argv[1]).lock(): print(flush=True); input()"
    )
    command, pipe = [sys.executable, "-c", script, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as first:
        first.stdout.readline()
        with pytest.raises(ValueError, match="another process"), storage.RunFolder(tmp_path).lock():
            pass
        first.kill()
    with storage.RunFolder(tmp_path).lock():
        pass


def test_names_stay_text_in_the_csv_and_numbers_keep_every_bit(tmp_path):
    names = ["=1+1", "@a", " -b", 'c,"d"\ne', "größe"]
    third = np.array([-1 / 3, np.nan], np.float32)
    history = {"step": np.array([1, 2**40]), **dict.fromkeys(names, third)}
    log = storage.MetricsLog(tmp_path, {name: x[:1] for name, x in history.items()})
    log.append(history)
    with open(tmp_path / "metrics.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["step", "'=1+1", "'@a", "' -b", 'c,"d"\ne', "größe"]
    assert [row[0] for row in rows] == ["1", str(2**40)]
    np.testing.assert_array_equal(np.array([row[1] for row in rows], np.float32), third)
