import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rlkit
from rlkit.training.drivers.compiled_rollout import rollout, start_envs
from rlkit.training.keys import start_keys, update_keys
from rlkit.training.options import Rollouts
from tests.strict import strict_mode
from tests.training.miniature import (
    ENV,
    SHAPE,
    algorithm,
    assert_close,
    assert_same_run,
    distance,
    train,
)

FOUR_WORKERS = {"workers": 4, "asynchronous": True}
EVERY_KIND = [
    ("TRPO", "lstm", {}),
    ("PPO", "mlp", {}),
    ("ReplayA3C", "mlp", {}),
    ("A3C", "gru", FOUR_WORKERS),
]


def scan(algo, env, key, **options):
    return rlkit.train_scan(algo, env, key, **{"updates": 3} | SHAPE | options)


def assert_scan_equals_run(scanned, run):
    state, history = scanned[0], dict(scanned[1])
    history["step"] = np.cumsum(history.pop("transitions"))
    assert_close((state, history), (run.state, run.history))


@pytest.mark.slow
def test_train_scan_equals_train_and_neither_transfers_implicitly():
    key = jax.random.key(5)
    with jax.transfer_guard("disallow"):
        scanned, run = scan(algorithm(), ENV, key), train(seed=5)
    assert_scan_equals_run(scanned, run)
    assert run.history["episodes"].sum() > 0


def test_saving_and_resuming_transfer_nothing_implicitly(tmp_path):
    with jax.transfer_guard("disallow"):
        first = train(1, out=tmp_path / "run")
        resumed = train(out=tmp_path / "run", resume=True)
        first.save(tmp_path / "copy")
        with pytest.warns(rlkit.ResumeWarning, match="fresh episodes"):
            train(out=tmp_path / "copy", resume=True)
    assert_same_run(resumed, train())


@pytest.mark.slow
def test_the_users_jit_and_vmap_over_keys_and_floats():
    def one_run(key, rate, gravity):
        return scan(algorithm().replace(learning_rate=rate), ENV.replace(gravity=gravity), key)

    cases = [(3, 0.01, 9.8), (4, 0.03, 30.0)]
    seeds, rates, gravities = map(jnp.array, zip(*cases, strict=True))
    keys = jax.vmap(jax.random.PRNGKey)(seeds)  # the older kind of key draws the same numbers
    results = jax.device_get(jax.jit(jax.vmap(one_run))(keys, rates, gravities))
    for i, (seed, rate, gravity) in enumerate(cases):
        algo, env = algorithm().replace(learning_rate=rate), ENV.replace(gravity=gravity)
        own = jax.tree.map(lambda x, i=i: x[i], results)
        assert_scan_equals_run(own, train(algo=algo, env=env, seed=seed))


def test_an_algorithm_with_an_array_of_floats_can_be_mapped():
    algos = jax.tree.map(lambda x: np.full(5, x), algorithm())
    over_algos = jax.vmap(functools.partial(scan, env=ENV, key=jax.random.key(0)))
    assert jax.eval_shape(over_algos, algos)[1]["entropy"].shape == (5, 3)
    with pytest.raises(ValueError, match="must be one number"):
        scan(algos, ENV, jax.random.key(0))


@pytest.mark.slow
def test_train_scan_skips_updates_that_are_not_finite():
    state, history = scan(algorithm().replace(value_coef=3e38), ENV, jax.random.key(5))
    assert not history["finite"].any()
    assert state.updates == 0
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(state))


def test_more_updates_than_a_chunk_holds_equal_single_steps():
    whole = train(700)
    assert len(whole.history["step"]) == whole.state.updates == 700
    assert_same_run(whole, train(700, callback=lambda run: None))


def test_a_callback_may_keep_every_state():
    states = []
    train(callback=lambda run: states.append(run.state))
    assert [int(state.updates) for state in states] == [1, 2, 3]


@pytest.mark.slow
def test_four_workers_equal_a_plain_loop_in_which_each_keeps_its_weights():
    algo, key, plan = (
        algorithm(),
        jax.random.key(0),
        Rollouts(num_envs=4, rollout_length=16, workers=4, asynchronous=True),
    )

    @jax.jit
    def work(weights, actors, key):
        actors, trajectory, _ = rollout(algo, ENV, weights, actors, key, plan)
        return actors, algo.gradient(weights, trajectory)

    def plain_loop(stale):
        weights_key, episodes_key = start_keys(key)
        state = algo.init(weights_key)
        actors = jax.device_get(jax.jit(lambda: start_envs(algo, ENV, episodes_key, plan))())
        shares = [jax.tree.map(lambda x, i=i: x[i : i + 1], actors) for i in range(4)]
        held = [state] * 4
        for index in range(3):
            for i, rollout_key in enumerate(update_keys(key, index, 4)[1]):
                shares[i], gradient = work(held[i] if stale else state, shares[i], rollout_key)
                held[i] = state = algo.apply(state, gradient)[0]
        return state

    run = train(algo=algo, **FOUR_WORKERS)
    assert_close(run.state, plain_loop(stale=True))
    assert distance(run.state.params, plain_loop(stale=False).params) > 1e-3
    assert run.state.updates == 12
    np.testing.assert_array_equal(run.history["staleness"], [(0 + 1 + 2 + 3) / 4, 3, 3])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "network", "options"), EVERY_KIND)
def test_train_scan_lowers_for_accelerators_without_callbacks(name, network, options):
    run = jax.jit(lambda key: scan(algorithm(name, network), ENV, key, **options)[1])
    exported = jax.export.export(run, platforms=["cuda", "tpu"])(jax.random.key(0))
    assert exported.platforms == ("cuda", "tpu")
    text = exported.mlir_module()
    assert "stablehlo.while" in text
    assert not re.search(r"custom_call @\S*callback|stablehlo\.(infeed|outfeed|send|recv)", text)
    assert ("HIGHEST" in text) >= (name == "TRPO")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "network", "options"), EVERY_KIND)
def test_train_scan_traces_in_strict_mode_and_stays_in_float32(name, network, options):
    with strict_mode():
        run = functools.partial(scan, algorithm(name, network), ENV, **options)
        state, _ = jax.eval_shape(jax.jit(jax.vmap(run)), jax.random.key(0)[None])
    assert {x.dtype for x in jax.tree.leaves(state.params)} == {np.dtype(np.float32)}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"env": "gymnasium:CartPole-v1"}, ValueError, "needs a compiled environment"),
        ({"key": 0}, TypeError, r"jax.random.key\(seed\)"),
        ({"key": np.zeros((3, 2), np.uint32)}, TypeError, "vmap"),
        ({"updates": 0}, ValueError, "updates must be at least 1"),
        ({"num_envs": 10**12}, ValueError, "iB .* lower num_envs"),
        ({"workers": 3, "asynchronous": True}, ValueError, "nearest that works is 3 or 6"),
        ({"algo": 7}, TypeError, "must be an algorithm"),
    ],
)
def test_bad_arguments_are_refused_before_compiling(changes, error, message, compilations):
    arguments = {"algo": algorithm(), "env": ENV, "key": jax.random.key(0)} | changes
    with compilations() as built, pytest.raises(error, match=message):
        scan(**arguments)
    assert not built
