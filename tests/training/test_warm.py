"""Warm starts and frozen parts."""

import flax.linen as nn
import jax
import numpy as np
import pytest

import rlkit
from rlkit.errors import InputError
from tests.training.miniature import (
    ENV,
    UPDATE,
    Scripted,
    algorithm,
    assert_close_run,
    assert_same,
    assert_same_run,
    cartpole,
    distance,
    small_model,
    sweep,
    train,
)
from tests.training.test_off_policy import case


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train(out=tmp_path_factory.mktemp("source"), seed=5)


def still(algo):
    return algo.replace(learning_rate=0.0, freeze="normalizer")


@pytest.mark.parametrize("form", ["directory", "state", None])
def test_a_run_begins_with_the_sources_weights_and_fresh_optimizers(source, form):
    before = {path: path.read_bytes() for path in source.directory.rglob("*.*")}
    algo = algorithm().replace(learning_rate=0.0)
    run = train(1, algo=algo, start_from=getattr(source, form) if form else source)
    assert_same(run.state.params, source.state.params)
    assert run.state.updates == 1 and run.state.normalizer.count > source.state.normalizer.count
    assert run.settings["started_from"]["directory"] == (
        None if form == "state" else str(source.directory)
    )
    assert before == {path: path.read_bytes() for path in source.directory.rglob("*.*")}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"workers": 2, "asynchronous": True}, {"env": cartpole("gymnasium:")}]
)
def test_every_driver_acts_with_the_sources_weights_from_the_first_step(source, options):
    certain = source.state.replace(params=jax.tree.map(lambda x: 1000 * x, source.state.params))
    run = train(1, algo=still(algorithm()), start_from=certain, **options)
    assert run.history["entropy"][0] < 0.05
    assert_same((run.state.params, run.state.normalizer), (certain.params, certain.normalizer))


@pytest.mark.slow
def test_another_algorithm_takes_the_policy_and_a_name_takes_the_models_settings(source):
    run = train(1, "ppo", ENV.replace(gravity=12.0), start_from=source, freeze=("policy",))
    assert_same(run.state.params["policy"], source.state.params["policy"])
    assert distance(run.state.params["value"], source.state.params["value"]) > 0


def test_a_warm_run_resumes_without_its_source(source, tmp_path):
    train(1, start_from=source, out=tmp_path)
    resumed = rlkit.resume(tmp_path, steps=3 * UPDATE, progress=False)
    assert_same_run(resumed, train(start_from=source))
    with pytest.raises(InputError, match="its start_from is"):
        train(4, start_from=resumed, out=tmp_path, resume=True)


@pytest.mark.slow
def test_each_run_of_a_sweep_starts_from_it(source, tmp_path):
    sweep({"gamma": [0.99, 0.9]}, updates=1, start_from=source, out=tmp_path, members_per_batch=2)
    longer = rlkit.resume(tmp_path, steps=3 * UPDATE, progress=False, members_per_batch=2)
    assert_close_run(longer.run(0, 0), train(start_from=source))


@pytest.mark.slow
def test_other_spaces_are_named_before_the_sources_settings_meet_them():
    squashed = train(**case("SAC"))
    with pytest.raises(InputError, match="its observation_space"):
        train(algo="a2c", start_from=squashed)


@pytest.mark.parametrize(
    ("algo", "env", "cause"),
    [
        (lambda: rlkit.A3C(small_model(hidden=9)), ENV, "policy/layers_0"),
        (lambda: rlkit.A3C(small_model(activation="relu")), ENV, "activation is 'tanh'"),
        (lambda: rlkit.A3C(small_model(normalize_observations=False)), ENV, "normalize_obs"),
        (lambda: "a2c", "Acrobot-v1", "observation_space"),
    ],
)
def test_a_source_that_does_not_fit_is_refused_before_anything_is_written(
    source, algo, env, cause, tmp_path
):
    with pytest.raises(InputError, match=cause):
        train(algo=algo(), env=env, start_from=source, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["TRPO", "A3C", "ReplayA3C"])
def test_frozen_parts_keep_every_bit_and_the_rest_learns(source, name):
    settings = {"freeze": ("torso", "normalizer"), "optimizer": "adamw", "scale_rewards": False}
    algo, key, rng = (
        algorithm(name).replace(**settings),
        jax.random.key(0),
        np.random.default_rng(0),
    )
    before = algo.init(key).replace(normalizer=source.state.normalizer)
    observations, actions = rng.normal(0, 0.1, (17, 4)), rng.integers(2, size=16)
    episode = rlkit.Episode(observations, actions, np.full(16, np.log(0.5)), rng.normal(size=16))
    state, _ = algo.update(before, rlkit.Trajectory.from_episodes([episode]), key)
    new, old = state.params["policy"], before.params["policy"]
    assert_same((new["layers_0"], state.normalizer), (old["layers_0"], before.normalizer))
    assert distance(new, old) > 1e-4


@pytest.mark.slow
def test_a_name_starts_from_a_torso_of_ones_own():
    torso = nn.Dense(4)
    source = rlkit.A3C.for_env(Scripted, network=torso).init(jax.random.key(5))
    run = train(1, "a2c", Scripted, network=torso, learning_rate=0, start_from=source)
    assert_same(run.state.params, source.params)


@pytest.mark.slow
def test_a_callback_may_put_the_source_back_into_one_run_of_a_batch(source):
    def restore(run):
        if run.settings["training"]["seed"] == 0:
            run.state = source.state

    result = sweep({}, seeds=2, members_per_batch=2, start_from=source, callback=restore)
    assert_same(result.run(0, 0).state.params, source.state.params)
    assert distance(result.run(0, 1).state.params, source.state.params) > 0


@pytest.mark.slow
def test_a_temperature_is_kept_unless_it_is_given_or_its_unit_changes_and_a_short_run_learns():
    sac, env = case("SAC").values()
    source = train(3, sac, env)

    def first_temperature(algo, start_from):
        return train(2, algo, env, start_from=start_from).history["temperature"][0]

    kept = first_temperature(sac, source)
    assert kept == pytest.approx(sac.alpha(source.state)) and kept != pytest.approx(0.02)
    assert first_temperature(sac.replace(temperature=0.5), source) == pytest.approx(0.5)
    unscaled = source.state.replace(return_normalizer=None)  # as without scale_rewards
    assert first_temperature(sac, source.state) == kept
    assert first_temperature(sac, unscaled) == pytest.approx(0.02)
    longer = train(8, sac, env, start_from=source)
    assert distance(longer.state.params["policy"], source.state.params["policy"]) > 0
