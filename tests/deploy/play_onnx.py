"""Plays an exported policy on saved inputs `[T, B, ...]`. It needs only NumPy and onnxruntime."""

import importlib.util
import sys

import numpy as np
import onnxruntime

graph, given, result = sys.argv[1:]
session = onnxruntime.InferenceSession(graph)
inputs = dict(np.load(given))
steps, size = next(iter(inputs.values())).shape[:2]
carries = [x for x in session.get_inputs() if x.name.startswith("carry.")]
carry = {x.name: np.zeros((size, *x.shape[1:]), np.float32) for x in carries}
played = {x.name: [] for x in session.get_outputs() if not x.name.startswith("next_carry.")}
for step in range(steps):
    now = {name: x[step] for name, x in inputs.items()} | carry
    results = session.run([*played, *(f"next_{name}" for name in carry)], now)
    carry = dict(zip(carry, results[len(played) :], strict=True))
    for column, value in zip(played.values(), results, strict=False):
        column.append(value)
np.savez(result, **played, has_jax=importlib.util.find_spec("jax") is not None)
