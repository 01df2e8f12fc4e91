"""ONNX, Minari and MLflow, which `make deploy` installs."""

import logging
import re
import shlex
from pathlib import Path

import flax.linen as nn
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit.cli import main
from rlkit.deploy import export_onnx
from rlkit.errors import InputError
from tests.deploy.runtime import named, play
from tests.test_docs import DEPLOYING, GUIDE, blocks, run_ddpg, run_examples, save_files
from tests.training.miniature import train

pytestmark = pytest.mark.suite

FAR, WIDE = spaces.Box(1790, 1810, (3,)), spaces.Box(-3000, 7000, (2,))
MASKED = spaces.Dict(
    {"z": FAR, "action_mask": spaces.MultiBinary(4), "a": spaces.Discrete(3)},
)
CASES = {
    "mlp": (FAR, WIDE, {"scale_actions": True}),
    "squashed": (spaces.Tuple([FAR, FAR]), WIDE, {"head": "squashed"}),
    "lstm": (FAR, WIDE, {"network": "lstm", "scale_actions": True}),
    "gru": (FAR, spaces.MultiDiscrete([3, 2]), {"network": "gru", "value_network": "shared"}),
    "cnn": (spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Box(-1, 1, (2,)), {"network": "cnn"}),
    "masked": (spaces.Dict(list(MASKED.items())[::-1]), spaces.Discrete(4, start=5), {}),
    "own": (FAR, WIDE, {"network": nn.Sequential([nn.Dense(8), nn.GroupNorm(2)])}),
    "SAC": (FAR, WIDE, {}),
    "TD3": (FAR, WIDE, {}),
    "DQN": (MASKED, spaces.Discrete(4), {"head": "dueling"}),
    "PQN": (FAR, spaces.Discrete(4), {"network": "gru"}),
}


JAX_MODULES = jnp, jax.lax, jax.nn, jax.random
FUNCTIONS = [{k: x for k, x in vars(module).items() if callable(x)} for module in JAX_MODULES]


def test_exporting_leaves_jaxs_functions_as_they_were(tmp_path):
    algo = rlkit.PPO.for_env("CartPole-v1")
    export_onnx(algo, algo.init(jax.random.key(0)), tmp_path / "policy.onnx")
    for module, functions in zip(JAX_MODULES, FUNCTIONS, strict=True):
        assert [name for name, x in functions.items() if getattr(module, name) is not x] == []


def stack(*parts):
    return np.stack(parts)


def observations(space, steps, size):
    space.seed(0)
    rows = [[space.sample() for _ in range(size)] for _ in range(steps)]
    batch = jax.tree.map(stack, *(jax.tree.map(stack, *row) for row in rows))
    if isinstance(batch, dict):
        batch["action_mask"][..., 2] = 1
    return batch


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_alone_gives_rlkits_actions(case, tmp_path, caplog):
    seen, action_space, options = CASES[case]
    kind = getattr(rlkit, case) if case.isupper() else rlkit.A3C
    algo = kind(kind.build_model(seen, action_space, hidden=(16,), head_scale=1.0, **options))
    state = algo.init(jax.random.key(0))
    fitted = algo.model.encoder.observe(
        state.normalizer, observations(seen, 20, 2), np.ones((20, 2), bool)
    )
    path = export_onnx(algo, state := state.replace(normalizer=fitted), tmp_path / "policy.onnx")
    assert not [x for x in caplog.records if x.levelname == "WARNING"]
    for size in (1, 7):
        batch, carry, expected = observations(seen, 50, size), algo.initial_carry(size), []
        for index in range(50):
            now, first = jax.tree.map(lambda x, i=index: x[i], batch), np.full(size, index == 0)
            step = algo.act(state, carry, now, first, jax.random.key(0), True)
            carry, expected = step.carry, [*expected, step.env_action]
        played = play(path, named(batch))
        got = played["action"]
        assert played["valid"].all() and got.dtype == action_space.dtype
        span = np.ptp([getattr(action_space, end, 0) for end in ("low", "high")])
        np.testing.assert_allclose(got, expected, 0, 1e-5 * span)
        assert len(np.unique(got)) > 1


def test_the_manuals_ddpg_is_exported(tmp_path):
    run = run_ddpg()
    path = export_onnx(run.algo, run.state, tmp_path / "policy.onnx")
    batch = observations(run.env.observation_space, 1, 7)
    step = run.algo.act(run.state, (), batch[0], np.ones(7, bool), jax.random.key(0), True)
    np.testing.assert_allclose(play(path, named(batch))["action"][0], step.env_action, atol=1e-4)


def test_a_layer_that_cannot_be_converted_is_named_and_nothing_is_written(tmp_path):
    class Outside(nn.Module):
        @nn.compact
        def __call__(self, x):
            like = jax.ShapeDtypeStruct(x.shape, jnp.float32)
            return jax.pure_callback(np.tanh, like, nn.Dense(3)(x), vmap_method="expand_dims")

    algo = rlkit.A3C(rlkit.actor_critic(FAR, WIDE, network=Outside(), scale_actions=True))
    with pytest.raises(InputError, match=r"pure_callback in the layer .*cannot be converted"):
        export_onnx(algo, algo.init(jax.random.key(0)), tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())


def test_other_actions_are_noticed_however_narrow_the_bounds(tmp_path, monkeypatch):
    import onnxruntime

    run = onnxruntime.InferenceSession.run

    def shifted(*arguments):
        action, valid = run(*arguments)
        return action + 1e-5, valid

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", shifted)
    algo = rlkit.A3C(rlkit.actor_critic(FAR, spaces.Box(0, 1e-4, (2,)), scale_actions=True))
    with pytest.raises(InputError, match="nothing was exported"):
        export_onnx(algo, algo.init(jax.random.key(0)), tmp_path / "policy.onnx")


def test_an_export_leaves_logging_unconfigured(tmp_path, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    algo = rlkit.A3C.for_env("CartPole-v1", hidden=(4,))
    export_onnx(algo, algo.init(jax.random.key(0)), tmp_path / "policy.onnx")
    assert not logging.root.handlers


def test_an_export_replaces_no_file_of_another_kind(tmp_path):
    before = (record := train(out=tmp_path).directory / "run.json").read_bytes()
    assert main(["export", str(tmp_path), "--out", str(record)]) == 2
    assert record.read_bytes() == before


def test_the_command_exports_a_saved_run(tmp_path):
    import onnxruntime

    run, path = train(out=tmp_path / "run"), tmp_path / "policy.onnx"
    assert main(["export", str(run.directory), "--out", str(path)]) == 0
    given = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(path).run(["action"], {"observation": given})
    assert actions.tolist() == list(map(run.policy(), given))


@pytest.mark.filterwarnings(
    "ignore::UserWarning:minari",
    "ignore::ResourceWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)
def test_a_minari_dataset_is_cloned(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env = minari.DataCollector(gymnasium.make("CartPole-v1"))
    for seed in range(10):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            observation, _, *endings, _ = env.step(int(observation @ [0.1, 0.5, 3, 1] > 0))
            ended = any(endings)
    env.create_dataset("pole/expert-v0")
    dataset = minari.load_dataset("pole/expert-v0")
    algo = rlkit.PPO.for_env("CartPole-v1")
    assert rlkit.evaluate(algo, rlkit.clone(algo, dataset), "CartPole-v1").mean() >= 475
    dqn, key = rlkit.DQN.for_env("CartPole-v1", replay_ratio=0.01), jax.random.key(0)
    state, info = dqn.update(dqn.init(key), rlkit.Trajectory.from_episodes(dataset), key)
    assert info.finite and state.extra["transitions"] == dataset.total_steps


def test_the_guides_battery_exports_from_sac_with_its_score(tmp_path, monkeypatch):
    import onnxruntime

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("cents.py").write_text(blocks(GUIDE)[0])
    assert main(shlex.split("train sac cents:Battery --steps 4000 --hidden 64,64 --out run")) == 0
    assert main(shlex.split("export run --out policy.onnx")) == 0
    session, env = onnxruntime.InferenceSession("policy.onnx"), __import__("cents").Battery()
    total = 0
    for seed in range(20):
        observation, _ = env.reset(seed=seed)
        for _ in range(24):
            batch = {f"observation.{key}": x[None] for key, x in observation.items()}
            observation, reward, *_ = env.step(session.run(None, batch)[0][0])
            total += reward
    in_training = rlkit.load("run").history["episode_return"][-5:].mean()
    assert total / 20 > max(in_training, 110_000)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")
def test_the_guide_runs_from_the_first_command_to_the_exported_policy(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    save_files(GUIDE)
    text = GUIDE.read_text()
    commands = [line.split() for line in re.findall(r"```sh\nrlkit (.*)", text)]
    assert len(commands) == 4 and [main(words) for words in commands] == [0] * len(commands)
    made = run_examples(GUIDE, DEPLOYING)
    assert made["run"].stopped == "stop_at" and made["cloned"].mean() > 110_000
    np.testing.assert_allclose(made["deployed"][0], made["action"], atol=0.1)
    logged = mlflow.MlflowClient().get_metric_history(made["tracked"].info.run_id, "entropy")
    assert [x.value for x in logged] == made["logged"].history["entropy"].tolist()
