from types import SimpleNamespace

import jax  # noqa: F401  (once it is imported, `main` leaves this process's settings alone)
import pytest

from rlkit.cli import main


@pytest.fixture
def rlkit(capsys, tmp_path, monkeypatch):
    """Runs a command in this process, in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RLKIT_TRACEBACK", raising=False)

    def run(line, *more, status=0):
        code = main([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return run
