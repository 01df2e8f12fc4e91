import jax
import numpy as np
import pytest

import rlkit
from rlkit.training.sweeps import grid as grids
from rlkit.training.sweeps.specs import SpecMaker
from tests.training.miniature import ENV, algorithm, sweep

OPTIONS = {"steps": 1, "num_envs": 4, "rollout_length": 16}


def test_the_last_key_varies_fastest():
    configs, seeds = grids.expand_grid({"a": [1, 2], "b": ("x", "y")}, 3)
    assert [tuple(config.values()) for config in configs] == [
        (1, "x"),
        (1, "y"),
        (2, "x"),
        (2, "y"),
    ]
    assert seeds == [0, 1, 2]


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, jax.numpy.array, iter, lambda _: range(7, 1, -5)]
)
def test_axes_and_seeds_may_be_any_ordered_collection(form):
    configs, seeds = grids.expand_grid({"a": form([7, 2])}, form([7, 2]))
    assert (configs, seeds) == ([{"a": 7}, {"a": 2}], [7, 2])
    assert {type(x) for x in (*seeds, configs[0]["a"])} == {int}


def test_a_list_of_configurations_is_kept_and_no_axis_means_the_defaults():
    assert grids.expand_grid([{"a": 1}, {}, {"b": 2}], [4]) == ([{"a": 1}, {}, {"b": 2}], [4])
    assert grids.expand_grid({}, np.array(2)) == ([{}], [0, 1])


def test_each_kind_of_key_reaches_its_owner():
    config = {"gamma": 0.5, "env.gravity": 3, "model.hidden": [5, 3], "num_envs": 2}
    again = config | {"model.hidden": np.array([5, 3]), "rollout_length": 3}
    first, second, plain = SpecMaker(algorithm(), ENV, OPTIONS).specs([config, again, {}])
    assert (first.algo.gamma, first.algo.learning_rate) == (0.5, 0.01)
    assert first.env == ENV.replace(gravity=3.0)
    assert first.algo.model.recipe == algorithm().model.recipe | {"hidden": (5, 3)}
    assert first.algo.model == second.algo.model
    assert [(x.options.num_envs, x.options.length) for x in (first, second)] == [(2, 16), (2, 3)]
    assert (plain.algo, plain.env) == (algorithm(), ENV)


def test_the_model_follows_an_option_that_changes_the_spaces():
    env = rlkit.envs.make("rlkit:Catch", size=4)
    algo = rlkit.A3C(rlkit.actor_critic(env.observation_space, env.action_space, hidden=(3,)))
    variants = SpecMaker(algo, env, OPTIONS).specs([{"env.size": 4}, {"env.size": 5}])
    assert [v.algo.model.observation_space.shape for v in variants] == [(4, 4, 1), (5, 5, 1)]


def test_thousands_of_float_configurations_trace_no_more_than_a_few():
    calls = []

    def features(observation):
        calls.append(1)  # every trace of the model passes here
        return observation

    def traces(count):
        grid = {"gamma": np.linspace(0.5, 1, count), "env.gravity": np.linspace(1, 9, count)}
        calls.clear()
        with pytest.raises(ValueError, match="must be a folder"):  # the last of the checks
            sweep(grid | {"model.features": [lambda x: features(x)]}, out=__file__)
        return len(calls)

    assert 0 < traces(2) >= traces(45)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"gama": [0.9]}, {}, "unknown grid key 'gama'; did you mean 'gamma'"),
        ({"hidden": [(8,)]}, {}, "did you mean 'model.hidden'"),
        ({"gravity": [9]}, {}, "did you mean 'env.gravity'"),
        ({"model.hiden": [(8,)]}, {}, "did you mean '.*hidden'"),
        ({"env.gravty": [9]}, {}, "did you mean '.*gravity'"),
        ({3: [1]}, {}, "unknown grid key 3"),
        ({"gamma": []}, {}, "gamma is empty"),
        ({"gamma": 0.9}, {}, "gamma must be a list"),
        ({"gamma": np.array(0.9)}, {}, "gamma must be a list"),
        ({"optimizer": "adam"}, {}, "optimizer must be a list"),
        ({"gamma": {0.9, 0.8}}, {}, "gamma must be a list"),
        ({"gamma": [0.9, 99]}, {}, "gamma=99: .* at most 1"),
        ({"gamma": [0.9, float("nan")]}, {}, "gamma must be finite"),
        ({"gamma": [[0.9, 0.8]]}, {}, "gamma must be one number"),
        ({"env.gravity": [9, [1, 2]]}, {}, r"env.gravity=\(1, 2\)"),
        ({"env.masspole": [0.1, -1]}, {}, "masspole must be above 0"),
        ({"model.hidden": [(8,), (0,)]}, {}, "hidden must be at least 1"),
        ({"rollout_length": [8, 0]}, {}, "rollout_length must be at least 1"),
        ({"num_envs": [8, 2.5]}, {}, "num_envs must be a whole number"),
        ([{"gamma": 0.9}, {"lamda": 1}], {}, "did you mean 'lam'"),
        ([], {}, "grid is empty"),
        ("gamma", {}, "a dict of lists or a list of dicts"),
        ({"gamma": range(10**12)}, {}, "1,000,000,000,000 runs"),
        ({}, {"seeds": range(10**12)}, "1,000,000,000,000 runs"),
        ({}, {"seeds": 10**30}, "runs, and the limit is 1,000,000"),
        ({}, {"seeds": 0}, "seeds must be at least 1"),
        ({}, {"seeds": []}, "seeds is empty"),
        ({}, {"seeds": [1, 1]}, "seeds must differ"),
        ({}, {"seeds": [0, -1]}, "seed must be at least 0"),
        ({}, {"seed": 1}, "did you mean 'seeds'"),
        ({}, {"steps": 0}, "steps must be at least 1"),
        ({}, {"threads": 0}, "threads must be at least 1"),
        ({}, {"members_per_batch": 0}, "members_per_batch must be at least 1"),
        ({}, {"memory_limit": 1000}, "raise memory_limit"),
        (
            {},
            {"memory_limit": 10**6, "members_per_batch": 99, "seeds": 99},
            "lower members_per_batch",
        ),
        ({}, {"callback": 3}, "callback must be a function"),
        ({}, {"evaluate_every": 0}, "evaluate_every must be at least 1"),
    ],
)
def test_bad_input_is_refused_before_anything_compiles(grid, options, message, compilations):
    algo = algorithm()
    with compilations() as built, pytest.raises((ValueError, TypeError), match=message):
        sweep(grid, algo=algo, **options)
    assert not built
