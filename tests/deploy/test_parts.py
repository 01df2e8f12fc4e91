"""Exported policies with parts, with state, and of games. `make deploy` runs these."""

import jax
import numpy as np
import pytest

import rlkit
from rlkit.deploy import Policy, export_onnx
from tests.deploy.runtime import play
from tests.deploy.test_graph import learner
from tests.stateful import LinenTorso, NNXTorso
from tests.structured import ACTIONS, BOXES, Plant

pytestmark = pytest.mark.suite

RNG = np.random.default_rng(0)


def by_name(whole, tree):
    return {
        f"{whole}.{jax.tree_util.keystr(key, simple=True, separator='.')}": np.asarray(x)
        for key, x in jax.tree.leaves_with_path(tree)
    }


def masked_steps(steps, size):
    env = rlkit.envs.make(lambda: Plant("info"))
    with env.open(size, 0) as pool:
        first = pool.reset()
    seen = jax.tree.map(lambda x: np.stack([x] * steps), first)
    seen["observation"] = RNG.normal(size=(steps, size, 2)).astype(np.float32)
    return env.observation_space, seen


def test_each_part_is_an_output_that_equals_the_policys(tmp_path):
    space, seen = masked_steps(4, 6)
    algo, state = learner(space, ACTIONS, options={"network": "gru"})
    path = export_onnx(algo, state, tmp_path / "policy.onnx")
    played = play(path, by_name("observation", seen))
    policy = Policy(algo, state)
    for time in range(4):
        expected = by_name("action", policy(jax.tree.map(lambda x, t=time: x[t], seen)))
        assert [*expected] == ["action.alarm", "action.dosing.0", "action.dosing.1", "action.valve"]
        for name, wanted in expected.items():
            np.testing.assert_allclose(played[name][time], wanted, rtol=1e-4, atol=0.05)


def test_a_sampling_graph_draws_the_parts_apart_and_obeys_their_masks(tmp_path):
    import onnxruntime

    space, seen = masked_steps(1, 1)
    seen = jax.tree.map(lambda x: x.repeat(4000, 1), seen)
    algo, state = learner(space, ACTIONS)
    path = export_onnx(algo, state, tmp_path / "policy.onnx", deterministic=False)
    width = onnxruntime.InferenceSession(path).get_inputs()[-1].shape[1]
    noise = RNG.standard_normal((1, 4000, width), np.float32)
    played = play(path, by_name("observation", seen) | {"noise": noise})
    valve = played["action.valve"][0]
    assert set(valve) == {2, 3} and (played["action.dosing.1"][..., 1] == 1).all()
    assert abs(np.corrcoef(valve, played["action.dosing.1"][0, :, 0])[0, 1]) < 0.06


def test_nested_boxes_keep_their_shapes(tmp_path):
    algo, state = learner(Plant.observation_space, BOXES, "SAC")
    seen = RNG.normal(size=(1, 5, 2)).astype(np.float32)
    played = play(export_onnx(algo, state, tmp_path / "policy.onnx"), {"observation": seen})
    for name, wanted in by_name("action", Policy(algo, state)(seen[0])).items():
        np.testing.assert_allclose(played[name][0], wanted, rtol=1e-4, strict=True)


def test_a_games_graph_takes_a_row_for_each_agent_and_no_state(tmp_path):
    env = rlkit.envs.make("mpe2.simple_spread_v4:parallel_env", continuous_actions=True)
    run = rlkit.train("a2c", env, steps=480, hidden=8, head_scale=1.0, progress=False)
    seen = RNG.normal(size=(1, 3, 18)).astype(np.float32)
    inputs = {"observation.observation": seen, "observation.agent": np.arange(3)[None]}
    played = play(run.export(tmp_path / "policy.onnx"), inputs)
    assert played["valid"].all()  # though four of its numbers never varied
    expected = run.policy()({f"agent_{row}": x for row, x in enumerate(seen[0])})
    np.testing.assert_allclose(played["action"][0], list(expected.values()), atol=1e-5)


@pytest.mark.parametrize("torso", [LinenTorso(), rlkit.networks.from_nnx(NNXTorso)])
def test_a_graph_has_the_running_statistics_and_no_dropout(torso, tmp_path):
    options = {"learning_starts": 64, "batch_size": 16, "head_scale": 1.0, "progress": False}
    run = rlkit.train("dqn", "CartPole-v1", network=torso, steps=1000, **options)
    seen = RNG.normal(size=(1, 200, 4)).astype(np.float32) / 10
    played = play(run.export(tmp_path / "policy.onnx"), {"observation": seen})
    expected = run.policy()(seen[0])
    assert (played["action"][0] == expected).all() and 0 < expected.mean() < 1
