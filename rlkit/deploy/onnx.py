"""The policy as an ONNX graph, which is checked before it is written."""

import contextlib
import copy
import functools
import logging
import operator
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces
from jax import Array
from jax.extend import core

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.deploy.noise import Noise
from rlkit.deploy.policy import policy_space, policy_step, zero_carry
from rlkit.descriptions.spaces import map_space, space_leaves
from rlkit.distributions import Distribution
from rlkit.envs.boundary import stored_dtype
from rlkit.errors import InputError, import_extra
from rlkit.hyperparameters import check_count, check_flag
from rlkit.networks import Model
from rlkit.networks.actions import is_bounded
from rlkit.networks.observations import MASK
from rlkit.storage.files import replacing

OPSET = 20  # the latest that onnxruntime 1.17 loads

_OLDEST_OPSET = 13
_TOLERANCE = 1e-4  # of an output's range
_CHECKED_STEPS = 4


def export_onnx(
    algo: Algorithm,
    state: LearnerState,
    path: str | os.PathLike[str],
    *,
    deterministic: bool = True,
    opset: int = OPSET,
) -> Path:
    """Write the policy with its normaliser, mask and action mapping, and return the path.

    The inputs are `observation`, or `observation.KEY` for each part, and `carry.0`, ..., which
    start at zero. The outputs are `action`, `next_carry.0`, ... and `valid`, which is false where
    `Policy` would raise. Each has a free batch axis.

    Args:
        algo: The algorithm.
        state: Its learner state.
        path: A `.onnx` file, which is replaced.
        deterministic: Take the distribution's mode, or else explore as in training. The graph then
            has one more input, `noise`, for independent standard normal numbers.
        opset: The version of ONNX's operators. The default loads in onnxruntime 1.17 and later.

    Raises:
        InputError: If `path` is no `.onnx` file, a layer cannot be converted, or onnxruntime gives
            other actions.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx":  # it is replaced, so a slip must not hit a run's own files
        raise InputError(f"the file's name must end in .onnx, got {str(path)!r}")
    deterministic = check_flag("deterministic", deterministic)
    newest = import_extra("onnx", "onnx").defs.onnx_opset_version()
    opset = check_count("opset", opset, _OLDEST_OPSET, at_most=newest)
    state = jax.device_get(state.for_acting())
    inputs = _example_inputs(algo.model)
    outputs = {"action": stored_dtype(algo.model.action_space)}
    outputs |= {f"next_{name}": x.dtype for name, x in inputs.items() if name.startswith("carry.")}
    outputs["valid"] = np.dtype(bool)
    metadata = {} if deterministic else {"noise_period": str(algo.noise_period)}
    # onnxruntime multiplies in float32, where an accelerator's default is TF32 or bfloat16.
    with jax.default_matmul_precision("highest"):
        if not deterministic:
            counter = Noise()
            _trace(functools.partial(_step, algo, state, noise=counter), inputs)
            inputs["noise"] = np.zeros(max(counter.used, 1), np.float32)
        program = _trace(functools.partial(_step, algo, state), inputs)
        batched = jax.vmap(core.jaxpr_as_fun(program))
        try:
            content = _converted(batched, inputs, outputs, opset, metadata)
            session = _session(content)
        except InputError:
            raise
        except Exception as error:  # the converter and the runtime each fail in many ways
            raise InputError(
                f"{_culprit(program.jaxpr, error)} cannot be converted to ONNX at opset={opset}; "
                f"a later one has more operators: {error}"
            ) from error
        _check(session, jax.jit(batched), algo, state, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)
    return path


def _example_inputs(model: Model) -> dict[str, np.ndarray]:
    """Zeros for each part of the observation and of the carry, with no batch axis."""
    parts = list(space_leaves(policy_space(model)))
    names = [".".join(map(str, ("observation", *path))) for path, _ in parts]
    if len(set(names)) < len(names):
        raise InputError(f"two parts of the observation would share an input's name: {names}")
    zeros = [np.zeros(space.shape, stored_dtype(space)) for _, space in parts]
    carry = {f"carry.{index}": x for index, x in enumerate(zero_carry(model))}
    return dict(zip(names, zeros, strict=True)) | carry


def _step(
    algo: Algorithm, state: LearnerState, inputs: dict[str, Array], noise: Noise | None = None
) -> list[Array]:
    """The graph's outputs for its inputs, all with no batch axis."""
    if "noise" in inputs:
        noise = Noise(inputs["noise"])

    def choose(policy: Distribution) -> Array:
        if noise is None:
            return policy.mode()
        return noise.sample(lambda key: algo.explore(state, policy, key)[0])

    parts = (x[None] for name, x in inputs.items() if name.startswith("observation"))
    observation = map_space(lambda _: next(parts), policy_space(algo.model))
    carry = [x[None] for name, x in inputs.items() if name.startswith("carry.")]
    decision = policy_step(algo, state, observation, carry, choose)
    return [x[0] for x in jax.tree.leaves(decision)]


def _trace(step: Callable[[dict[str, Array]], Any], inputs: dict[str, np.ndarray]) -> Any:
    """The program of one example, whose arguments are in the order of `inputs`.

    It is batched afterwards, so no layer meets a symbolic size, nor the converter's own versions
    of jax.numpy. Without jit, the scan over one step is unrolled.
    """

    def positional(*arrays: Array) -> Any:
        return step(dict(zip(inputs, arrays, strict=True)))

    with jax.disable_jit():
        return jax.make_jaxpr(positional)(*inputs.values())


def _converted(
    batched: Callable[..., Any],
    inputs: dict[str, np.ndarray],
    outputs: dict[str, Any],
    opset: int,
    metadata: dict[str, str],
) -> bytes:
    """The content of the file."""
    onnx = import_extra("onnx", "onnx")
    converter = import_extra("jax2onnx", "onnx")
    shapes = [
        jax.ShapeDtypeStruct(("batch", *x.shape), jax.dtypes.canonicalize_dtype(x.dtype))
        for x in inputs.values()
    ]
    with _quiet("onnx_ir"):
        model = _pruned(converter.to_onnx(batched, shapes, model_name="policy", opset=opset))
    _name_ends(onnx, model.graph, {name: x.dtype for name, x in inputs.items()}, outputs)
    # The converter writes a recent version of the format, which alone makes old runtimes refuse.
    model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def _pruned(model: Any) -> Any:
    """The model without unused constants, of which onnxruntime warns whenever it loads the file."""
    ir = import_extra("onnx_ir", "onnx")
    passes = import_extra("onnx_ir.passes.common", "onnx")
    for _ in range(2):  # a loop that is removed still counts as a use, until the model is reread
        editable = ir.from_proto(model)
        passes.LiftSubgraphInitializersToMainGraphPass()(editable)
        passes.RemoveUnusedNodesPass()(editable)
        model = ir.to_proto(editable)
    return model


def _session(content: bytes) -> Any:
    runtime = import_extra("onnxruntime", "onnx")
    return runtime.InferenceSession(content, providers=["CPUExecutionProvider"])


@contextlib.contextmanager
def _quiet(name: str) -> Iterator[None]:
    """Hide a library's logged warnings, which no user can act on. The graph is checked anyway."""
    logger = logging.getLogger(name)
    level = logger.level
    stand_in = logging.NullHandler()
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
            tensor = end.type.tensor_type
            kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            if wanted is inputs:
                graph.node.insert(
                    0, onnx.helper.make_node("Cast", [name], [end.name], to=tensor.elem_type)
                )
            else:
                graph.node.append(onnx.helper.make_node("Cast", [end.name], [name], to=kind))
            end.name = name
            tensor.elem_type = kind
            tensor.shape.dim[0].dim_param = "batch"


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
    reference: Callable[..., Any],
    algo: Algorithm,
    state: LearnerState,
    inputs: dict[str, np.ndarray],
) -> None:
    """Play a few steps at two batch sizes, in onnxruntime and in JAX."""
    rng = np.random.default_rng(0)
    names = [output.name for output in session.get_outputs()]
    for size in (1, 7):
        given = {name: np.zeros((size, *x.shape), x.dtype) for name, x in inputs.items()}
        for _ in range(_CHECKED_STEPS):
            observation = _typical_observation(algo, state, size, rng)
            given.update(zip(inputs, observation, strict=False))  # its parts come first
            if "noise" in given:
                given["noise"] = rng.standard_normal(given["noise"].shape, np.float32)
            results = session.run(None, given)
            expected = jax.device_get(reference(*given.values()))
            for name, got, wanted in zip(names, results, expected, strict=True):
                if not _agree(got, wanted, algo.model.action_space if name == "action" else None):
                    raise InputError(
                        f"nothing was exported: onnxruntime gives the {name} {got!r:.200}, "
                        f"and rlkit {wanted!r:.200}"
                    )
                if name.startswith("next_"):
                    given[name.removeprefix("next_")] = got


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
        shape = (size, *space.shape)
        seen = None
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
