import os
import subprocess
import sys

import pytest

import rlkit

PROGRAM = """
import sys, jax, rlkit
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append(event.endswith("cache_hits")))
jax.jit(lambda x: x + 1)(1)  # JAX has now looked for a cache, and found none
print(rlkit.enable_compilation_cache(sys.argv[1]))
jax.jit(lambda x: x * 3)(1)
print(sum(hits))
"""


@pytest.mark.slow
def test_a_second_process_finds_what_the_first_compiled(tmp_path):
    variables = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    command = [sys.executable, "-c", PROGRAM, tmp_path / "cache"]
    printed = [subprocess.check_output(command, env=variables, text=True) for _ in range(2)]
    assert printed == [f"{tmp_path / 'cache'}\n{hits}\n" for hits in (0, 1)]


def test_a_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"file/cache.*not writable"):
        rlkit.enable_compilation_cache(tmp_path / "file" / "cache")
    assert not os.environ
