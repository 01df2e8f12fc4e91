"""The policy as an ONNX graph, which is checked before it is written."""

import collections
import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium.vector.utils import batch_space
from jax import Array
from jax.extend import core

from rlkit.algorithms import Algorithm, LearnerState
from rlkit.deploy.noise import Noise
from rlkit.deploy.policy import policy_space, policy_step, zero_carry
from rlkit.descriptions.spaces import choice_sizes, map_space, part_at, sorted_leaves, space_leaves
from rlkit.distributions import Distribution
from rlkit.envs.boundary import stored_dtype
from rlkit.errors import InputError, MissingExtraError, import_extra
from rlkit.hyperparameters import check_count, check_flag
from rlkit.networks import Model
from rlkit.networks.actions import is_bounded, leaves_of
from rlkit.networks.masks import MASK
from rlkit.pytrees import take
from rlkit.storage.files import replacing

OPSET = 20  # the latest that onnxruntime 1.17 loads

_OLDEST_OPSET = 13
_TOLERANCE = 1e-4  # of an output's range
_ROUNDING = 2**-21  # of its size: four roundings in float32
_CHECKED_STEPS = 4


def export_onnx(
    algo: Algorithm,
    state: LearnerState,
    path: str | os.PathLike[str],
    *,
    deterministic: bool = True,
    opset: int = OPSET,
    metadata: Mapping[str, Any] | None = None,
) -> Path:
    """Write the policy with its normaliser, mask and action mapping, and return the path.

    The inputs are `observation`, or `observation.KEY` for each part, and `carry.0`, ..., which
    start at zero. The outputs are `action`, or `action.KEY` for each part, `next_carry.0`, ... and
    `valid`, which is false where `Policy` would raise. Each has a free batch axis.

    Args:
        algo: The algorithm.
        state: Its learner state.
        path: A `.onnx` file, which is replaced.
        deterministic: Take the distribution's mode, or else explore as in training. The graph then
            has one more input, `noise`, for independent standard normal numbers.
        opset: The version of ONNX's operators. The default loads in onnxruntime 1.17 and later.
        metadata: For the file's own, each value as JSON.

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
    runtime = import_extra("onnxruntime", "onnx")
    state = jax.device_get(state.for_acting())
    inputs = _example_inputs(algo.model)
    # onnxruntime multiplies in float32, where an accelerator's default is TF32 or bfloat16.
    with jax.default_matmul_precision("highest"):
        if not deterministic:
            counter = Noise()
            _trace(algo, state, inputs, counter)
            inputs["noise"] = np.zeros(max(counter.used, 1), np.float32)
        program = _trace(algo, state, inputs)
        batched = jax.vmap(core.jaxpr_as_fun(program))
        try:
            content = _converted(batched, algo, inputs, opset, dict(metadata or {}))
            session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
        except MissingExtraError:
            raise
        except Exception as error:  # the converter and the runtime each fail in many ways
            culprit = next(_named_operations(program.jaxpr, str(error)), "the policy")
            raise InputError(
                f"{culprit} cannot be converted to ONNX at opset={opset}; a later one has more "
                f"operators: {error}"
            ) from error
        _check(session, jax.jit(batched), algo.model, state, inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(content)
    return path


def _example_inputs(model: Model) -> dict[str, np.ndarray]:
    """Zeros for each part of the observation and of the carry, with no batch axis."""
    zeros = _zeros("observation", space_leaves(policy_space(model)))
    carry = {f"carry.{index}": x for index, x in enumerate(zero_carry(model))}
    return collections.OrderedDict(zeros) | carry  # JAX sorts a dict


def _zeros(whole: str, leaves: Iterable[tuple[Any, Any]]) -> dict[str, np.ndarray]:
    """Zeros for each part of an observation or an action, by its name in the graph."""
    parts = {}
    for path, space in leaves:
        name = ".".join(map(str, (whole, *path)))
        if name in parts:
            raise InputError(f"two parts of the {whole} would share the name {name!r} in the graph")
        parts[name] = np.zeros(space.shape, stored_dtype(space))
    return parts


def _trace(
    algo: Algorithm, state: LearnerState, inputs: dict[str, Any], counter: Noise | None = None
) -> core.ClosedJaxpr:
    """The program of one example, from the graph's inputs to its outputs, with no batch axis.

    It is batched afterwards, so no layer meets a symbolic size, nor the converter's own versions
    of jax.numpy. Without jit, the scan over one step is unrolled.
    """

    def step(inputs: dict[str, Array]) -> Any:
        noise = Noise(inputs["noise"]) if "noise" in inputs else counter

        def choose(policy: Distribution) -> Array:
            if noise is None:
                return policy.mode()
            return noise.sample(lambda key: algo.explore(state, policy, key)[0])

        parts = (x[None] for x in inputs.values())  # those of the observation come first
        observation = map_space(lambda _: next(parts), policy_space(algo.model))
        carry = [x[None] for name, x in inputs.items() if name.startswith("carry.")]
        return take(policy_step(algo, state, observation, carry, choose), 0)

    with jax.disable_jit():
        return jax.make_jaxpr(step)(inputs)


def _converted(
    batched: Callable[..., Any],
    algo: Algorithm,
    inputs: dict[str, Any],
    opset: int,
    metadata: dict[str, Any],
) -> bytes:
    """Convert the batched program to ONNX, and return the content of the file."""
    helper = import_extra("onnx.helper", "onnx")
    shapes = [
        jax.ShapeDtypeStruct(("batch", *x.shape), jax.dtypes.canonicalize_dtype(x.dtype))
        for x in inputs.values()
    ]
    with _without_side_effects():
        converter = import_extra("jax2onnx", "onnx")
        model = _pruned(converter.to_onnx(batched, shapes, model_name="policy", opset=opset))
    carry = {f"next_{name}": x for name, x in inputs.items() if name.startswith("carry.")}
    actions = _zeros("action", sorted_leaves(algo.model.action_space))
    _name_ends(helper, model.graph, inputs, {**actions, **carry, "valid": np.True_})
    # The converter writes a recent version of the format, which alone makes old runtimes refuse.
    model.ir_version = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
    if "noise" in inputs:
        metadata["noise_period"] = algo.noise_period
    helper.set_model_props(model, {name: json.dumps(value) for name, value in metadata.items()})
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


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    """Keep the converter from changing the user's process, and from warning in vain."""
    cumsum = jax.numpy.cumsum  # which jax2onnx replaces for good by one with other parameters
    logger = logging.getLogger("onnx_ir")
    level = logger.level
    logger.setLevel(logging.ERROR)  # no user can act on its warnings, and the graph is checked
    # Without a handler, the converter's logging.info would configure the user's root logger.
    stand_in = logging.NullHandler()
    logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        jax.numpy.cumsum = cumsum
        logger.setLevel(level)
        logging.root.removeHandler(stand_in)


def _name_ends(helper: Any, graph: Any, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
    """Give the graph's ends the names and dtypes of these examples, which JAX may have narrowed."""
    for ends, wanted in ((graph.input, inputs), (graph.output, outputs)):
        for end, (name, example) in zip(ends, wanted.items(), strict=True):
            tensor = end.type.tensor_type
            kind = helper.np_dtype_to_tensor_dtype(example.dtype)
            if wanted is inputs:
                cast = helper.make_node("Cast", [name], [end.name], to=tensor.elem_type)
                graph.node.insert(0, cast)
            else:
                graph.node.append(helper.make_node("Cast", [end.name], [name], to=kind))
            end.name = name
            tensor.elem_type = kind
            tensor.shape.dim[0].dim_param = "batch"


def _named_operations(jaxpr: core.Jaxpr, message: str, scope: str = "") -> Iterator[str]:
    """Each operation of a program, at any depth, that an error's message quotes, with its layer."""
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        layer = f"{scope}/{equation.source_info.name_stack}".strip("/")
        if re.search(rf"['\"`]{re.escape(name)}['\"`]", message):
            yield f"the operation {name} in the layer {layer or '?'}"
        for inner in core.jaxprs_in_params(equation.params):
            yield from _named_operations(inner, message, layer)


def _check(
    session: Any,
    reference: Callable[..., Any],
    model: Model,
    state: LearnerState,
    inputs: dict[str, np.ndarray],
) -> None:
    """Raise unless onnxruntime and JAX agree over a few steps, at two batch sizes."""
    rng = np.random.default_rng(0)
    names = [output.name for output in session.get_outputs()]
    parts = dict(zip(names, leaves_of(model.action_space), strict=False))  # actions come first
    for size in (1, 7):
        given = {name: np.zeros((size, *x.shape), x.dtype) for name, x in inputs.items()}
        for _ in range(_CHECKED_STEPS):
            observation = _typical_observation(model, state, size, rng)
            given.update(zip(inputs, observation, strict=False))  # its parts come first
            if "noise" in given:
                given["noise"] = rng.standard_normal(given["noise"].shape, np.float32)
            results = session.run(None, given)
            expected = jax.device_get(reference(*given.values()))
            for name, got, wanted in zip(names, results, expected, strict=True):
                if not _agree(got, wanted, parts.get(name)):
                    raise InputError(
                        f"nothing was exported: onnxruntime gives the {name} {got!r:.200}, "
                        f"and rlkit {wanted!r:.200}"
                    )
                if name.startswith("next_"):
                    given[name.removeprefix("next_")] = got


def _agree(got: np.ndarray, expected: np.ndarray, space: Any) -> bool:
    """Whether choices are equal, and numbers close for their bounds or else for their size."""
    scale = np.abs(expected).max(initial=1) if expected.dtype.kind == "f" else 0
    if space is not None and is_bounded(space):
        scale = space.high.astype(float) - space.low
    return got.shape == expected.shape and np.allclose(got, expected, _ROUNDING, _TOLERANCE * scale)


def _typical_observation(
    model: Model, state: LearnerState, size: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Each part of a random batch of observations that lie near those of training."""
    for path, space in space_leaves(policy_space(model)):
        shape = (size, *space.shape)
        seen = None if model.encoder.features else part_at(state.normalizer, path)
        if path[:1] == (MASK,):
            x = rng.random(shape) < 0.7
            counts = choice_sizes(part_at(model.action_space, path[1:]))
            x.reshape(size, -1)[:, np.cumsum(counts) - 1] = True  # some choice must be allowed
        elif seen is not None and seen.mean.shape == space.shape:  # an image has one mean
            x = seen.mean + np.sqrt(seen.var) * rng.normal(size=shape)
            x = x.clip(space.low, space.high)
        else:
            batch = batch_space(space, size)
            batch.seed(int(rng.integers(2**31)))
            x = batch.sample()
        yield x.astype(stored_dtype(space))
