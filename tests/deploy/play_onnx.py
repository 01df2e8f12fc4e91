"""Plays an exported policy on saved observations. It needs only NumPy and onnxruntime."""

import importlib.util
import sys

import numpy as np
import onnxruntime

graph, given, result = sys.argv[1:]
session, observations = onnxruntime.InferenceSession(graph), dict(np.load(given))
steps, size = next(iter(observations.values())).shape[:2]
carries = [x for x in session.get_inputs() if x.name.startswith("carry.")]
carry, actions = {x.name: np.zeros((size, *x.shape[1:]), np.float32) for x in carries}, []
for step in range(steps):
    inputs = {name: x[step] for name, x in observations.items()} | carry
    action, *after = session.run(["action", *(f"next_{name}" for name in carry)], inputs)
    carry, actions = dict(zip(carry, after, strict=True)), [*actions, action]
np.savez(result, actions=actions, has_jax=importlib.util.find_spec("jax") is not None)
