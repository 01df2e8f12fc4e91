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
played = {"action": [], "valid": []}
for step in range(steps):
    now = {name: x[step] for name, x in inputs.items()} | carry
    action, valid, *after = session.run([*played, *(f"next_{name}" for name in carry)], now)
    carry = dict(zip(carry, after, strict=True))
    played["action"].append(action)
    played["valid"].append(valid)
np.savez(result, **played, has_jax=importlib.util.find_spec("jax") is not None)
