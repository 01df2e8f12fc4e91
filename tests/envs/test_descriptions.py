"""A description tells tasks apart, is the same for the same task, and holds no secret."""

import dataclasses
import functools
import itertools
import json
import os
import tempfile
import traceback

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
from rlkit.storage.record import check_same, describe_env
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


def test_ordinary_options_are_no_secrets():
    options = {"max_tokens": 4096, "obs_key": "image", "secret": (1, 2), "use_auth": True}
    options |= {"low_pass": 0.25, "url": "http://127.0.0.1:80/a?day=1", "api_key": None}
    assert envs.redacted(options) == options


def test_a_compiled_tasks_secret_is_not_shown():
    @dataclasses.dataclass
    class Feed:
        api_key: str
        observation_space = action_space = gymnasium.spaces.Discrete(2)
        reset = step = None

    env = envs.make(Feed(SECRET))
    assert SECRET not in repr([env, describe_env(env)])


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
