"""The deterministic policy as an ONNX graph, which is checked before it is written."""

import contextlib
import copy
import functools
import logging
import operator
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jax.extend import core

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.deploy.policy import policy_space, policy_step, zero_carry
from rlkit.envs.boundary import stored_dtype
from rlkit.errors import InputError, import_extra
from rlkit.files import replacing
from rlkit.networks.actions import is_bounded
from rlkit.networks.observations import MASK
from rlkit.spaces import map_space, space_leaves

_TOLERANCE = 1e-4  # of an output's range
_CHECKED_STEPS = 4


def export_onnx(algo: Algorithm, state: LearnerState, path: str | os.PathLike[str]) -> Path:
    """Write the policy with its normaliser, mask and action mapping, and return the path.

    The inputs are `observation`, or `observation.KEY` for each part, and `carry.0`, ..., which
    start at zero. The outputs are `action` and `next_carry.0`, ... Each has a free batch axis.

    Raises:
        InputError: If `path` is no `.onnx` file, a layer cannot be converted, or onnxruntime gives
            other actions.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx":  # it is replaced, so a slip must not hit a run's own files
        raise InputError(f"the file's name must end in .onnx, got {str(path)!r}")
    converter, onnx, runtime = (
        import_extra(x, "onnx") for x in ("jax2onnx", "onnx", "onnxruntime")
    )
    model, state = algo.model, jax.device_get(state.for_acting())
    parts, carry = list(space_leaves(space := policy_space(model))), zero_carry(model)
    names = [".".join(map(str, ("observation", *path))) for path, _ in parts]
    if len(set(names)) < len(names):
        raise InputError(f"two parts of the observation would share an input's name: {names}")
    inputs = dict(zip(names, (np.zeros(x.shape, stored_dtype(x)) for _, x in parts), strict=True))
    inputs |= {f"carry.{index}": x for index, x in enumerate(carry)}
    outputs = {"action": stored_dtype(model.action_space)}
    outputs |= {f"next_carry.{index}": x.dtype for index, x in enumerate(carry)}

    def step(*arrays: Any) -> Any:
        given = iter(arrays)
        action, after = policy_step(
            algo, state, map_space(lambda _: next(given), space), list(given), None
        )
        return action, *after

    # One example is traced and then batched, so no layer meets a symbolic size, nor the
    # converter's own versions of jax.numpy. Without jit, the scan over one step is unrolled.
    with jax.disable_jit():
        program = jax.make_jaxpr(step)(*inputs.values())
    batched = jax.vmap(core.jaxpr_as_fun(program))
    shapes = [jax.ShapeDtypeStruct(("batch", *x.shape), x.dtype) for x in program.in_avals]  # type: ignore[union-attr]
    try:
        with _quiet("onnx_ir"):
            graph = converter.to_onnx(batched, shapes, model_name="policy")
        _name_ends(onnx, graph.graph, {name: x.dtype for name, x in inputs.items()}, outputs)
        content = graph.SerializeToString()
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # the converter and the runtime each fail in many ways
        raise InputError(
            f"{_culprit(program.jaxpr, error)} cannot be converted to ONNX: {error}"
        ) from error
    _check(session, jax.jit(batched), algo, state, list(inputs), carry)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)
    return path


@contextlib.contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Hide a library's logged warnings, which no user can act on. The graph is checked anyway."""
    logger = logging.getLogger(name)
    level, stand_in = logger.level, logging.NullHandler()
    logger.setLevel(logging.ERROR)
    # Without a handler, the converter's logging.info would configure the user's root logger.
    logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logger.setLevel(level)
        logging.root.removeHandler(stand_in)


def _name_ends(onnx: Any, graph: Any, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
    """Give the inputs and outputs their names, and their spaces' dtypes, which JAX may narrow."""
    for ends, wanted in ((graph.input, inputs), (graph.output, outputs)):
        for end, (name, dtype) in zip(ends, wanted.items(), strict=True):
            tensor, kind = (
                end.type.tensor_type,
                onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)),
            )
            if wanted is inputs:
                graph.node.insert(
                    0, onnx.helper.make_node("Cast", [name], [end.name], to=tensor.elem_type)
                )
            else:
                graph.node.append(onnx.helper.make_node("Cast", [end.name], [name], to=kind))
            end.name, tensor.elem_type, tensor.shape.dim[0].dim_param = name, kind, "batch"


def _culprit(jaxpr: Any, error: Exception) -> str:
    """The layer whose operation the error names."""
    for equation, scope in _equations(jaxpr, ""):
        if re.search(rf"['\"`]{re.escape(equation.primitive.name)}['\"`]", str(error)):
            return f"the operation {equation.primitive.name} in the layer {scope.strip('/') or '?'}"
    return "the policy"


def _equations(jaxpr: Any, scope: str) -> Iterator[tuple[Any, str]]:
    for equation in jaxpr.eqns:
        own = f"{scope}/{equation.source_info.name_stack}".rstrip("/")
        yield equation, own
        for inner in core.jaxprs_in_params(equation.params):
            yield from _equations(inner, own)


def _check(
    session: Any,
    reference: Any,
    algo: Algorithm,
    state: LearnerState,
    names: list[str],
    carry: list[Any],
) -> None:
    """Play a few steps at two batch sizes, in onnxruntime and in JAX."""
    rng = np.random.default_rng(0)
    for size in (1, 7):
        carries = [np.zeros((size, *x.shape), x.dtype) for x in carry]
        for _ in range(_CHECKED_STEPS):
            arrays = [*_typical_observation(algo, state, size, rng), *carries]
            got, expected = (
                session.run(None, dict(zip(names, arrays, strict=True))),
                reference(*arrays),
            )
            for index, (a, b) in enumerate(zip(got, map(np.asarray, expected), strict=True)):
                if not _agree(a, b, None if index else algo.model.action_space):
                    what = f"next_carry.{index - 1}" if index else "action"
                    raise InputError(
                        f"nothing was exported: onnxruntime gives the {what} {a!r:.200}, "
                        f"and rlkit {b!r:.200}"
                    )
            carries = got[1:]


def _agree(got: np.ndarray, expected: np.ndarray, space: Any) -> bool:
    """Choices must be equal. Numbers go by their bounds, or without any by their size."""
    if is_bounded(space):
        scale = space.high.astype(float) - space.low
    elif expected.dtype.kind == "f":
        scale = max(np.abs(expected).max(initial=0), 1)
    else:
        scale = 0
    rounding = 4 * np.finfo(np.float32).eps * (expected.dtype.kind == "f")
    return got.shape == expected.shape and np.allclose(got, expected, rounding, _TOLERANCE * scale)


def _typical_observation(
    algo: Algorithm, state: LearnerState, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Each part of a batch, near what training saw."""
    model = algo.model
    for path, space in space_leaves(policy_space(model)):
        shape, seen = (size, *space.shape), None
        if not model.encoder.features:
            seen = functools.reduce(operator.getitem, path, state.normalizer)
        if path == (MASK,):
            x = rng.random(shape) < 0.7
            counts = np.ravel(getattr(model.action_space, "nvec", x[0].size))
            x.reshape(size, -1)[:, np.cumsum(counts) - 1] = True  # some choice must be allowed
        elif seen is not None and seen.mean.shape == space.shape:  # an image has one mean
            x = seen.mean + np.sqrt(seen.var) * rng.normal(size=shape)
            x = x.clip(space.low, space.high)
        else:
            (own := spaces.Tuple([copy.deepcopy(space)] * size)).seed(int(rng.integers(2**31)))
            x = np.array(own.sample())
        yield x.astype(stored_dtype(space))
