import functools

import jax
import psutil
import pytest

import rlkit
from rlkit.runtime import ram
from rlkit.training import needs
from rlkit.training.resolving import resolve
from tests.training.miniature import ENV, algorithm, sweep, train


def wide():
    spaces = ENV.observation_space, ENV.action_space
    return rlkit.A3C(rlkit.actor_critic(*spaces, hidden=(2**16,) * 20))


@pytest.mark.parametrize("driver", [train, lambda **options: sweep({}, **options)])
@pytest.mark.parametrize(
    ("algo", "options", "setting"),
    [
        (algorithm, {"num_envs": 10**11}, "num_envs"),
        (algorithm, {"rollout_length": 10**11}, "rollout_length"),
        (wide, {}, "hidden"),
        (lambda: algorithm("ReplayA3C").replace(capacity=10**12), {}, "capacity"),
    ],
)
def test_what_cannot_fit_is_refused_with_the_size_and_the_setting(
    driver, algo, options, setting, compilations
):
    algo = algo()
    message = rf"needs at least [\d,.]+ [GTP]iB .* limit is [\d,.]+ .iB: lower .*{setting}"
    with compilations() as built, pytest.raises(ValueError, match=message):
        driver(algo=algo, **options)
    assert not built


def test_a_sweep_whose_results_cannot_be_kept_is_refused(tmp_path):
    algo = algorithm("ReplayA3C").replace(capacity=10**6)
    with pytest.raises(ValueError, match=r"keeping this sweep's results .* capacity, or pass out"):
        sweep({}, algo=algo, seeds=500_000)
    large = rlkit.A3C(
        rlkit.actor_critic(ENV.observation_space, ENV.action_space, hidden=(2048,) * 2)
    )
    with pytest.raises(ValueError, match=r"keeping this sweep's results .* the grid or seeds"):
        sweep({}, algo=large, seeds=500_000, out=tmp_path / "sweep")
    assert not (tmp_path / "sweep").exists()


def test_the_message_gives_both_sizes_and_the_largest_need():
    ram.check_ram({"a": 1000, "b": 24}, 1024, "this")
    with pytest.raises(ValueError, match=r"3\.0 GiB of RAM, and the limit is 1\.5 MiB: lower b"):
        ram.check_ram({"a": 2**30, "b": 2**31}, 3 * 2**19, "this")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"memory.max": "4096\n"}, 4096),
        ({"memory/memory.limit_in_bytes": "4096\n"}, 4096),
        ({"memory.max": "max\n"}, None),
        ({"own": "0::/slurm/job/step\n", "slurm/job/memory.max": "4096"}, 4096),
        ({"own": "5:cpu:/x\n4:memory:/job\n", "memory/job/memory.limit_in_bytes": "4096"}, 4096),
    ],
)
def test_the_limits_of_a_container_and_of_a_job_count(files, expected, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(ram, "_GROUPS", tmp_path)
    monkeypatch.setattr(ram, "_OWN_GROUPS", tmp_path / "own")
    assert ram.host_ram() == (expected or psutil.virtual_memory().total)


@pytest.mark.slow
def test_the_two_estimates_lie_either_side_of_what_the_compiler_allots():
    algo = rlkit.A3C(rlkit.actor_critic(ENV.observation_space, ENV.action_space))
    spec, key = resolve(algo, ENV, {"num_envs": 256, "rollout_length": 64}), jax.random.key(0)
    run = functools.partial(rlkit.train_scan, updates=2, num_envs=256, rollout_length=64)
    program = jax.jit(run).lower(algo, ENV, key).compile()
    sizes = program.memory_analysis()
    allotted = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes + sizes.output_size_in_bytes
    least, most = (
        sum(needs.least_ram(spec).values()),
        needs.working_ram(spec),
    )
    assert least < allotted < most < 10 * allotted


def test_an_endless_history_is_refused_in_a_sweep_but_train_runs_until_it_is_stopped():
    with pytest.raises(ValueError, match=r"needs at least .* lower steps"):
        sweep({}, updates=10**14)
    assert train(10**14, callback=lambda run: True).stopped == "callback"
