"""An algorithm's name takes the task's preset, and a name may stand for the user's own code."""

import numpy as np
import pytest

import rlkit
from rlkit import presets
from rlkit.cli import main
from rlkit.errors import InputError
from rlkit.training.resolving import resolve
from tests.own_task import Battery
from tests.training.miniature import ENV, SHAPE, UPDATE, algorithm, assert_same_run, sweep, train

QUIET = {"progress": False}
# With these the name "a2c" stands for `algorithm()`, and shares its programs.
AS_MINIATURE = {"hidden": (8,), "head_scale": 1.0, "schedule": "constant"}
SHORT = "--steps 64 --num-envs 4 --rollout-length 16 --hidden 8 --no-progress"


def command(line):
    return main(line.split())


@pytest.mark.parametrize("kind", [rlkit.TRPO, rlkit.PPO, rlkit.A3C, rlkit.ReplayA3C])
def test_for_env_sorts_settings_between_the_model_and_the_algorithm(kind):
    algo = kind.for_env(Battery(unit=True), hidden=(5,), gamma=0.5)
    assert type(algo) is kind and algo.gamma == 0.5 and algo.model.recipe["hidden"] == (5,)
    with pytest.raises(TypeError, match=r"'gama'.*'gamma'"):
        kind.for_env(ENV, gama=0.5)


def test_the_defaults_suit_the_spaces():
    wide, image = (rlkit.PPO.for_env(env).model for env in (Battery(), "rlkit:Catch"))
    assert wide.env_action(np.float32([[0.5]])) == 4500
    assert (wide.recipe["network"], image.recipe["network"]) == ("mlp", "cnn")


def test_an_algorithm_has_its_own_shape_and_takes_no_preset():
    options = resolve(algorithm(), ENV, {}).checked().options
    assert (options.num_envs, options.workers, options.asynchronous) == (16, 1, False)
    options = resolve(algorithm(), "Acrobot-v1", {}).options
    assert (options.steps, options.num_envs) == (500_000, 16)
    with pytest.raises(TypeError, match="only with its name"):
        train(gamma=0.5)


def test_a_name_trains_as_the_command_does_and_resumes_under_a_newer_preset(tmp_path, monkeypatch):
    def named(updates, **options):
        return train(updates, "a2c", **options)

    monkeypatch.setattr(presets, "preset", lambda *_: AS_MINIATURE | {"gamma": 0.5})
    task = "CartPole-v1 --env-option max_episode_steps=20"
    assert command(f"train a2c {task} {SHORT} --out {tmp_path} --no-plot --episodes 0") == 0
    assert_same_run(rlkit.load(tmp_path), named(1))
    assert rlkit.load(tmp_path).algo.gamma == 0.5
    whole = named(2)
    monkeypatch.setattr(presets, "preset", lambda *_: {"optimizer": "sgd"})
    assert_same_run(named(2, out=tmp_path, resume=True), whole)


@pytest.mark.slow
def test_a_schedule_spans_the_run_whatever_its_presets_steps():
    def span(updates, **options):
        options |= {"steps": updates * UPDATE, "callback": lambda run: True}
        options |= {"hidden": (8,), "head_scale": 1.0}
        return rlkit.train("a2c", ENV, **SHAPE, **QUIET, **options).algo.schedule_updates

    preset = {"steps": 100 * UPDATE, "schedule": "linear"}
    assert [span(n, preset=preset) for n in (1, 100, 200)] == [1, 100, 200]
    assert span(7, schedule="linear") == 7


@pytest.mark.slow
def test_the_shell_trains_resumes_and_evaluates_ones_own_class_in_a_wrapper(tmp_path, capsys):
    own = "tests.own_task:Battery --wrapper tests.own_task:Shorter"
    assert command(f"train a2c {own} {SHORT} --signal wear --out {tmp_path} --no-plot") == 0
    history = rlkit.training.load_history(tmp_path)
    assert history["episode_length"] == 6 and history["episode_wear"] == 6
    capsys.readouterr()
    for line in (f"evaluate {tmp_path}", f"evaluate {tmp_path} --env tests.own_task:Battery"):
        assert command(line) == 2  # a file is not trusted with code
        assert "tests.own_task" in capsys.readouterr().err
    assert command(f"train --config {tmp_path}/settings.toml a2c tests.own_task:Battery") == 2
    assert "--wrapper" in capsys.readouterr().err
    assert command(f"resume {tmp_path} --steps 128 --env {own} --no-plot") == 0
    assert rlkit.training.load_history(tmp_path)["episode_length"].tolist() == [6, 6]
    assert command(f"evaluate {tmp_path} --env {own}") == 0


@pytest.mark.slow
def test_a_function_may_give_either_kind_of_environment(tmp_path):
    run = train(1, "a2c", "tests.own_task:short_battery", hidden=(8,), signals=["wear"])
    assert run.history["episode_length"] == 3
    name = "tests.own_task:compiled_pole"
    grid = {"env.gravity": [9.8, 20.0]}
    np.testing.assert_array_equal(
        *(sweep(grid, env=env).history["episode_return"] for env in (name, ENV))
    )
    train(1, env=name, out=tmp_path)
    assert_same_run(rlkit.resume(tmp_path, steps=3 * UPDATE, env=name, **QUIET), train())


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("no_such_module:Env", "'no_such_module' cannot be imported"),
        ("tests.own_task:Batery", "did you mean 'Battery'"),
        ("tests.own_task:np", "must be a class or a function"),
        ("./tasks.py:Battery", "names a file"),
        ("CartPole-v1 --wrapper builtins:id", "id must return a gymnasium.Env"),
        ("CartPole-v1 --wrapper builtins:len", 'has no len()")'),
        ("CartPole-v1 --wrapper Shorter", "a wrapper must be"),
        ("tests.own_task:Battery --wrapper tests.own_task:Shortr", "did you mean 'Shorter'"),
        ("tests.own_task:Shorter", "missing a required argument: 'env'"),
        ("tests.own_task:Battery --wrapper gymnasium.wrappers:TimeLimit", "name a function"),
        ("CartPole-v1 --freeze torsoo", "'torso'"),
        ("CartPole-v1 --start-from nowhere", "nowhere"),
    ],
)
def test_a_wrong_name_is_refused_before_anything_is_written(
    names, cause, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert command(f"train a2c {names}") != 0
    assert cause in capsys.readouterr().err and not list(tmp_path.rglob("*.*"))


def test_stop_at_ends_a_run_at_the_first_evaluation_that_reaches_it(tmp_path):
    scores = train(6, evaluate_every=UPDATE).history["evaluation_return"]
    target, options = float(scores[:5].max()), {"evaluate_every": UPDATE, "out": tmp_path}
    for resume in (False, True):
        run = train(6, stop_at=target, resume=resume, **options)
        assert run.stopped == "stop_at" and len(run.history["step"]) == scores[:5].argmax() + 1


def test_without_evaluations_stop_at_goes_by_the_last_training_episodes():
    early, never = (train(50, stop_at=target) for target in (5, 21))
    assert early.stopped == "stop_at" and len(early.history["step"]) < 50
    assert never.stopped is None
    with pytest.raises(InputError, match="stop_at"):
        train(stop_at=float("nan"))


def test_a_schedule_without_a_span_keeps_the_rate_outside_a_run():
    assert algorithm().replace(schedule="linear").learning_rate_at(10**6) == 0.01
