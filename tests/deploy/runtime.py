"""Plays a graph in the Python that `make deploy` names, with an old onnxruntime and no JAX."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np

RUNTIME = os.environ.get("RLKIT_RUNTIME_PYTHON")


def named(observation):
    """The parts of an observation under the names of the graph's inputs."""
    return {
        f"observation.{jax.tree_util.keystr(key, simple=True)}".rstrip("."): x
        for key, x in jax.tree.leaves_with_path(observation)
    }


def play(path, inputs):
    """The outputs `[T, B, ...]` for inputs `[T, B, ...]`. The runtime must print no warning."""
    given = path.with_name("in.npz")
    result = path.with_name("out.npz")
    np.savez(given, **inputs)
    command = [RUNTIME or sys.executable, Path(__file__).with_name("play_onnx.py")]
    done = subprocess.run([*command, path, given, result], capture_output=True, text=True)
    assert done.returncode == 0 and "graph.cc" not in done.stderr, done.stderr
    with np.load(result) as played:
        assert played["has_jax"] == (RUNTIME is None)
        return dict(played)
