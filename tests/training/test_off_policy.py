"""SAC, TD3, DQN and PQN have what the other algorithms have, and their buffers are saved."""

import functools
import re

import jax
import numpy as np
import pytest

import rlkit
from rlkit import storage
from rlkit.errors import InputError
from rlkit.training import run_files
from tests.strict import strict_mode
from tests.training.miniature import (
    ENV,
    SHAPE,
    UPDATE,
    assert_close_run,
    assert_same,
    assert_same_run,
    distance,
    sweep,
    train,
)

THRUST = rlkit.envs.make("rlkit:Thrust", duration=24, drag=0.2)
REPLAY = {"capacity": 300, "batch_size": 8, "learning_starts": 80, "replay_ratio": 0.1, "n_step": 2}
NAMES = ("SAC", "TD3", "DQN", "PQN")
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


@functools.cache
def case(name="DQN"):
    env = THRUST if name in ("SAC", "TD3") else ENV
    own = {"network": "gru", "epochs": 1, "minibatches": 2} if name == "PQN" else REPLAY
    return {
        "algo": getattr(rlkit, name).for_env(env, hidden=(8,), schedule="constant", **own),
        "env": env,
    }


def assert_lowers_and_traces_strictly(algo, env):
    """Training needs no compiling to show that every float sweeps, and that no type grows."""

    def scan(algo, key):
        return rlkit.train_scan(algo, env, key, updates=2, **SHAPE)

    floats, structure = jax.tree.flatten(algo)

    def with_floats(floats):
        return jax.tree.leaves(scan(structure.unflatten(floats), jax.random.key(0)))

    swept = jax.jit(jax.vmap(with_floats))
    pairs = [np.float32([x, x]) for x in floats]
    text = jax.export.export(swept, platforms=["cuda", "tpu"])(pairs).mlir_module()
    assert "stablehlo.while" in text and not re.search(r"custom_call @\S*callback", text)
    with strict_mode():
        state, _ = jax.eval_shape(functools.partial(scan, algo), jax.random.key(0))
    assert all(x.dtype.itemsize <= 4 for x in jax.tree.leaves(state))


def saved_rows(folder):
    return len(storage.RunFolder(folder).load()[0]["state/buffer/items/reward"])


@pytest.mark.parametrize("name", [slow("SAC"), slow("TD3"), "DQN", slow("PQN")])
def test_a_run_resumes_bit_for_bit_before_and_after_its_buffer_wraps(name, tmp_path):
    first = train(2, **case(name), out=tmp_path)
    assert_same_run(rlkit.load(tmp_path), first)
    for updates in (5, 7):
        resumed = rlkit.resume(tmp_path, steps=updates * UPDATE, progress=False)
        assert_same_run(resumed, train(updates, **case(name)))
    assert distance(first.state.params, resumed.state.params) > 0
    assert resumed.policy()(resumed.env.observation_space.sample()) in resumed.env.action_space


def test_only_the_filled_rows_are_saved(tmp_path):
    run = train(2, **case(), out=tmp_path)
    assert saved_rows(tmp_path) == run.state.buffer.size < REPLAY["capacity"]


def test_without_its_buffer_a_run_fills_it_again_before_it_learns(tmp_path):
    first = train(3, **case(), out=tmp_path, save_buffer=False)
    assert first.state.buffer.size > 0 == saved_rows(tmp_path)
    assert_same(rlkit.load(tmp_path).state.replace(buffer=None), first.state.replace(buffer=None))
    resumed = rlkit.resume(tmp_path, steps=5 * UPDATE, progress=False)
    assert (resumed.history["gradient_steps"] > 0).tolist() == [False, True, True, False, True]
    assert saved_rows(tmp_path) == 0


def test_a_slow_save_puts_off_the_next_one(tmp_path, monkeypatch):
    now, saves, save = [0.0], [], run_files.save_checkpoint

    def tick(run):
        now[0] += 100

    def slowly(folder, run, *rest, **more):
        now[0] += 7
        saves.append(len(run.history["step"]))
        save(folder, run, *rest, **more)

    monkeypatch.setattr(run_files, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(run_files, "save_checkpoint", slowly)
    train(10, **case(), out=tmp_path, callback=tick)
    assert saves == [1, 5, 9, 10]


def test_a_sweep_with_a_folder_keeps_buffers_there_and_loads_one_on_demand(tmp_path):
    grid = {"learning_rate": [1e-3, 1e-2]}
    for _ in ("trained", "found again"):
        result = sweep(grid, **case(), out=tmp_path, resume=True)
        assert not hasattr(result._members[0][0].run, "state")
        assert_same_run(result.run(0), train(**case()))
    assert_same_run(rlkit.load_sweep(tmp_path).run(1), result.run(1))


def test_buffers_that_cannot_fit_are_refused_with_the_way_out(monkeypatch):
    with pytest.raises(InputError, match=r"one rollout can take 68 rows.*raise capacity"):
        train(algo=case()["algo"].replace(capacity=67))
    monkeypatch.setattr("rlkit.runtime.ram.host_ram", lambda: 10**9)
    monkeypatch.setattr("rlkit.training.sweeps.launcher.host_ram", lambda: 10**9)
    with pytest.raises(InputError, match=r"GiB of RAM.*lower capacity"):
        train(algo=case()["algo"].replace(capacity=10**8))
    with pytest.raises(InputError, match="pass out to keep the replay buffers on disk"):
        sweep({}, algo=case()["algo"].replace(capacity=10**7), seeds=4)


@pytest.mark.slow
def test_a_vmapped_run_is_the_lone_one_though_the_others_make_fewer_gradient_steps():
    algo = case()["algo"]
    result = sweep({"replay_ratio": [0.2, 0.6]}, algo, members_per_batch=2)
    assert_close_run(result.run(1), train(algo=algo.replace(replay_ratio=0.6)))


@pytest.mark.slow
def test_an_agent_writes_its_buffer_in_place_but_never_one_that_its_user_holds(tmp_path):
    agent = rlkit.Agent(case()["algo"].replace(learning_starts=0), rollout_length=16)
    x = np.ones((4, 4), np.float32)

    def update():
        for _ in range(16):
            agent.act(x)
            info = agent.observe(x, 1.0, False)
        return info

    held = agent.state
    assert update().gradient_steps == 6
    own = agent._state.buffer.items.frame
    update()
    assert own.is_deleted() and held.buffer.size == 0 and not held.buffer.items.frame.any()
    agent.save(tmp_path)
    (other := rlkit.Agent(agent.algo)).load(tmp_path)
    assert_same(other.state, agent.state)


@pytest.mark.slow
def test_a_warm_start_takes_every_network_as_its_target_too_and_no_buffer():
    source = train(3, **case("SAC"))
    idle = source.algo.replace(replay_ratio=0)
    state = train(2, idle, source.env, start_from=source).state
    assert_same(state.params, source.state.params)
    assert_same(state.extra["target"], {x: state.params[x] for x in state.extra["target"]})
    assert state.buffer.size < 3 * UPDATE


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_training_lowers_for_accelerators_and_traces_in_strict_mode(name):
    assert_lowers_and_traces_strictly(**case(name))


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "task", "least", "settings"),
    [
        ("dqn", "rlkit:Catch", 0.9, {"steps": 20_000, "exploration_steps": 5000, "batch_size": 32}),
        ("pqn", "rlkit:Recall", 0.9, {"steps": 250_000, "exploration_steps": 30_000}),
    ],
)
def test_action_values_are_learnt_from_pictures_and_with_a_memory(name, task, least, settings):
    assert rlkit.train(name, task, progress=False, **settings).evaluate().mean() > least
