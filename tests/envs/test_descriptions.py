"""A description tells tasks apart, is the same for the same task, and holds no secret."""

import collections
import dataclasses
import functools
import itertools
import json
import os
import subprocess
import tempfile
import traceback
import types
import uuid

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import TimeLimit

import rlkit
from rlkit import envs
from rlkit.cli import main
from rlkit.cli.values import option_table
from rlkit.errors import InputError
from rlkit.storage.record import describe_env
from rlkit.training.identity import check_same
from tests.training.miniature import UPDATE, Scripted, sweep, train


class Paid(Scripted):
    def __init__(self, wage=1, prices=None, savings=0.0, log_dir=None):
        super().__init__(lambda step: {"reward": wage})
        self._wage = wage
        self.prices = prices
        self.savings = savings
        self.log_dir = log_dir
        self.process = os.getpid(), np.random.default_rng().random()

    def step(self, action):
        self.savings += self._wage
        return super().step(action)


class WellPaid(Paid):
    pass


def day_shift():
    return Paid()


def night_shift():
    return Paid()


def anything(**options):
    return Paid()


def resumes(saved, given):
    descriptions = [{"env": describe_env(envs.make(env))} for env in (saved, given)]
    try:
        check_same(*json.loads(json.dumps(descriptions)), "the run")
    except InputError:
        return False
    return True


@pytest.mark.parametrize(
    "tasks",
    [
        [Paid, WellPaid, functools.partial(Paid, wage=5), functools.partial(Paid, 6)],
        [
            lambda: Paid(),
            lambda: Paid(5),
            lambda: TimeLimit(Paid(), 3),
            lambda: TimeLimit(Paid(), 4),
        ],
        [lambda: Paid(prices=np.ones(3)), lambda: Paid(prices=np.zeros(3))],
        [lambda: Paid(prices={"peak": 1}), lambda: Paid(prices={"peak": 2})],
        [functools.partial(Paid, prices=f"/data/{year}.csv") for year in (2020, 2021)],
        [Paid, *(functools.partial(Paid, prices=x) for x in (5, [], [5], {}, {"a": 1}, lambda: 1))],
        [lambda: Paid(), lambda: Paid(prices=5), lambda: Paid(prices=lambda: 1)],
        *(
            [functools.partial(anything, **{name: value}) for value in ("east", "west")]
            for name in ("goal_dir", "wind_dir", "data_dir", "level_seed", "home_port")
        ),
        [day_shift, night_shift],
        [anything, functools.partial(anything, wage=5), functools.partial(anything, wage=6)],
        [lambda: lake(), lambda: lake(is_slippery=False)],
        [SyncVectorEnv([Paid, other]) for other in (Paid, WellPaid, lambda: Paid(5))],
    ],
)
def test_the_users_own_tasks_are_told_apart(tasks):
    for saved, given in itertools.product(tasks, tasks):
        assert resumes(saved, given) == (saved is given)


def test_the_same_task_is_never_refused(tmp_path):
    def elsewhere():
        return Paid(5.0, log_dir=tempfile.mkdtemp(dir=tmp_path))

    for saved, given in itertools.permutations([functools.partial(Paid, 5), elsewhere], 2):
        assert resumes(saved, given)
    assert resumes(elsewhere, elsewhere)
    assert resumes(lambda: Paid(prices="/here/2020.csv"), lambda: Paid(prices="/there/2020.csv"))
    fresh = describe_env(envs.make(SyncVectorEnv([lambda: Paid(5)])))
    used = SyncVectorEnv([lambda: Paid(5)])
    used.reset()
    used.step(np.zeros(1, int))
    assert used.envs[0].savings == 5
    assert describe_env(envs.make(used)) == fresh
    used.set_attr("_wage", 7)  # as a curriculum does
    assert describe_env(envs.make(used)) == fresh


class Improvising(Scripted):
    def __init__(self, goal=None, name=None, start=None, side=0, label="run", size=1):
        super().__init__()
        self.goal = np.random.uniform(size=2) if goal is None else goal
        self.name = name or uuid.uuid4().hex
        if start is None:
            start = np.random.uniform()
        self.start = start
        self.side, self.label = side, f"{label}-{uuid.uuid4()}"
        self.size = float(size)


class Lucky(Paid):
    def __init__(self):
        super().__init__(np.random.uniform())


@pytest.mark.parametrize("task", [Improvising, Lucky])
def test_what_a_constructor_draws_does_not_refuse_the_same_call(task):
    assert resumes(task, task)
    assert resumes(lambda: task(), lambda: task())
    assert resumes(SyncVectorEnv([task] * 2), SyncVectorEnv([task] * 2))


def test_a_task_that_draws_is_still_told_by_its_arguments():
    assert not resumes(Improvising, functools.partial(Improvising, goal=(0, 1)))
    assert not resumes(Improvising, lambda: Improvising(size=2))


def test_a_compiled_task_that_is_no_pytree_is_told_by_its_attributes():
    class Plain:
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        reset = step = None

        def __init__(self, wage):
            self.wage = wage

    assert resumes(Plain(1), Plain(1))
    assert not resumes(Plain(1), Plain(5))


def as_released(folder, env):
    """Make `run.json` say of the environment what format 2 did."""
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | {"env": env, "migrated": True}))


def test_another_class_cannot_resume_a_run_and_an_old_outline_can(tmp_path):
    run = train(1, env=envs.make(Paid, wage=2), out=tmp_path)
    assert run.settings["env"]["outline"]["class"] == "Paid"
    with pytest.raises(InputError, match="'Paid', and here it is 'WellPaid'"):
        train(2, env=envs.make(WellPaid, wage=2), out=tmp_path, resume=True)
    as_released(tmp_path, {"id": None, "options": {}, "outline": {"class": "HostEnv", "wage": "2"}})
    with pytest.raises(InputError, match="wage"):
        train(2, env=envs.make(Paid, wage=3), out=tmp_path, resume=True)
    resumed = train(2, env=envs.make(Paid, wage=2), out=tmp_path, resume=True)
    assert resumed.settings["env"] == run.settings["env"]


def test_a_sweep_on_another_task_does_not_return_the_old_scores(tmp_path):
    sweep({}, env=Paid, updates=1, out=tmp_path)
    for other in (WellPaid, functools.partial(Paid, wage=5)):
        with pytest.raises(InputError, match=r"cannot resume.*env\.outline"):
            sweep({}, env=other, updates=1, out=tmp_path, resume=True)


SECRET = "open-sesame"
URL = f"postgres://ali:{SECRET}@127.0.0.1/cave"
CAVE = f"{__name__}:Cave"


class Cave(Scripted):
    def __init__(self, api_key=None, url=None, config=None, fails=False):
        super().__init__()
        self.api_key = api_key
        self.url = url
        self.config = config
        self.fails = fails

    def step(self, action):
        if self.fails:
            raise ConnectionError(f"no answer from {self.url}")
        assert self.api_key == SECRET
        return super().step(action)


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": SECRET},
        {"url": URL},
        {"url": f"https://127.0.0.1/prices?day=1&access_token={SECRET}"},
        {"url": ("mirror", f"host=127.0.0.1 password={SECRET}")},
        {"config": {"feed": {"authToken": SECRET, "size": 3}}},
        {"config": {"auth": ("ali", SECRET)}},
        {"config": [("X-Api-Key", SECRET)]},
        {"config": {1: URL}},
        {"config": json.dumps({"size": 3, "api_key": SECRET})},
        {"config": f"sim --fast --api-key {SECRET}"},
        {"config": ["--password", SECRET, "-v"]},
    ],
)
def test_only_a_digest_is_described_or_shown(options):
    factory = functools.partial(Cave, **options)
    assert SECRET not in repr(envs.redacted({"env": factory}))
    own = [envs.make(Cave, **options), envs.make(factory), envs.make(lambda: factory())]
    named = envs.make(CAVE, **options)
    for env in (named, *own):
        assert SECRET not in repr([env, describe_env(env)])
    saved = json.loads(json.dumps(envs.describe(named)))
    (name,) = options
    with pytest.raises(InputError, match=f"option {name} holds a secret"):
        envs.from_description(saved, CAVE)
    with pytest.raises(InputError, match=f"option {name} holds a secret"):
        envs.make(CAVE, **envs.decoded(saved["options"]))
    assert envs.from_description(saved, CAVE, options).options == options
    assert envs.redacted(saved["options"]) == saved["options"]


@pytest.mark.parametrize(
    "record",
    [
        dataclasses.make_dataclass("Login", ["user", "password"], frozen=True),
        collections.namedtuple("Login", ["user", "password"]),
        types.SimpleNamespace,
    ],
)
@pytest.mark.parametrize("name", ["config", "credentials"])
def test_a_secret_field_of_a_record_is_not_shown(record, name):
    login = record(user="ali", password=SECRET)
    env = envs.make(anything, **{name: login})
    assert SECRET not in repr([env, describe_env(env), envs.hide_secrets(SECRET, env)])
    assert login.password == SECRET


def test_ordinary_options_are_no_secrets():
    options = {"max_tokens": 4096, "obs_key": "image", "secret": (1, 2), "use_auth": True}
    options |= {"low_pass": 0.25, "url": "http://127.0.0.1:80/a?day=1", "api_key": None}
    options |= {"command": "sim --auth --level 3", "json": '{"api_key": null, "obs_key": "image"}'}
    assert envs.redacted(options) == options


def test_a_compiled_tasks_secret_is_not_shown():
    @dataclasses.dataclass
    class Feed:
        api_key: str
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        reset = step = None

    env = envs.make(Feed(SECRET))
    assert SECRET not in repr([env, describe_env(env), envs.hide_secrets(SECRET, None, env)])


def test_a_password_of_digits_stays_text():
    assert option_table("", ["password=0123", "size=0123"]) == {"password": "0123", "size": 123}


def test_an_error_does_not_quote_a_secret():
    def picky(api_key):
        raise TypeError("Gymnasium adds the options to this message")

    spec = gymnasium.envs.registration.EnvSpec("Picky-v0", picky)
    with pytest.raises(TypeError, match="api_key': '<secret") as caught:
        envs.make(spec, api_key=SECRET)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    with pytest.raises(InputError, match="url holds a secret"):
        envs.from_description({"id": "FrozenLake-v1", "options": {"url": URL}})


def files_with_the_secret(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert any(path.suffix == ".npz" for path in files)
    return [path.name for path in files if SECRET.encode() in path.read_bytes()]


def test_a_run_saves_no_secret_and_resumes_with_the_right_one(tmp_path, capsys):
    options = {"api_key": SECRET, "url": URL}
    run = train(1, env=envs.make(CAVE, **options), out=tmp_path, tensorboard=True)
    assert not files_with_the_secret(tmp_path)
    with pytest.raises(InputError, match="api_key holds a secret"):
        rlkit.resume(tmp_path, env=CAVE)
    assert main(["train", "a3c", CAVE, "--config", str(tmp_path / "settings.toml")]) == 2
    assert "pass --env-option api_key=..." in capsys.readouterr().err

    as_released(tmp_path, {"id": CAVE, "options": options})
    assert rlkit.load(tmp_path).settings["env"] == run.settings["env"]
    with pytest.raises(InputError, match=r"its env.options.api_key is '<secret"):
        rlkit.resume(tmp_path, env=CAVE, env_options=options | {"api_key": "open-barley"})
    resumed = rlkit.resume(
        tmp_path, steps=2 * UPDATE, env=CAVE, env_options=options, progress=False
    )
    assert resumed.state.updates == 2
    assert not files_with_the_secret(tmp_path)


def test_a_sweep_saves_no_secret(tmp_path):
    sweep({}, env=envs.make(CAVE, api_key=SECRET), updates=1, out=tmp_path)
    assert not files_with_the_secret(tmp_path)


def test_the_failure_that_a_checkpoint_keeps_quotes_no_secret(tmp_path):
    with pytest.raises(ConnectionError, match="no answer from <secret"):
        train(1, env=functools.partial(Cave, url=URL, fails=True), out=tmp_path)
    assert "no answer from <secret" in rlkit.load(tmp_path).failure
    assert not files_with_the_secret(tmp_path)


class Coy(Exception):
    def __str__(self):
        return f"{SECRET} was refused"


def with_note(key):
    error = ValueError("refused")
    error.add_note(f"the key was {key}")
    return error


def failing(api_key, error):
    def fail(step):
        raise error(api_key)

    return Scripted(fail)


@pytest.mark.parametrize(
    "error",
    [
        lambda key: subprocess.CalledProcessError(1, ["sim", "--key", key]),
        lambda key: ExceptionGroup("both failed", [OSError(key), with_note(key)]),
        with_note,
    ],
)
def test_the_parts_of_an_error_quote_no_secret(error):
    with envs.make(failing, api_key=SECRET, error=error).open(1, 0) as pool:
        pool.reset()
        with pytest.raises(type(error(""))) as caught:
            pool.step(np.zeros(1, int))
    text = "".join(traceback.format_exception(caught.value))
    assert "<secret" in text and SECRET not in text


def test_an_error_that_cannot_be_cleaned_is_kept_without_its_secret(tmp_path):
    def task(api_key, fails=False):
        return failing(api_key, Coy) if fails else Scripted()

    env = envs.make(task, api_key=SECRET)
    with pytest.warns(UserWarning, match="<secret .*> was refused") as caught:
        result = sweep({"env.fails": [False, True]}, env=env, updates=1, out=tmp_path)
    assert SECRET not in str(caught[0].message) + repr(result.errors)
    assert not files_with_the_secret(tmp_path)


def lake(**options):
    return gymnasium.make("FrozenLake-v1", **options)


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("FrozenLake-v1", option_table("", ["is_slippery=no"])),
        ("FrozenLake-v1", {"is_slippery": "false"}),
        ("FrozenLake-v1", {"is_slippery": "flase"}),
        (lake, {"is_slippery": "off"}),
        (Cave, {"config": {"is_dark": "False"}}),
    ],
)
def test_text_for_a_flag_is_refused(env, options):
    with pytest.raises(InputError, match=r"would count as True.*=false"):
        envs.make(env, **options)


def test_a_word_like_no_is_text_where_text_is_expected():
    def country(code="se", heating: str | None = None, config=None):
        return Scripted()

    options = {"code": "no", "heating": "off", "config": {"heating": "off"}}
    assert envs.make(country, **options).options == options
