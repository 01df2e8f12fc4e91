import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import rlkit
from rlkit import presets
from rlkit.cli import options
from rlkit.cli.building import build
from rlkit.cli.settings import read_settings
from rlkit.training.job import Job
from rlkit.training.resolving import resolve

CLEAN = """algorithm = "trpo"
env = "CartPole-v1"
steps = 1000000
max_kl = 0.02
hidden = [8, 4]

[env_options]
force_mag = 5
"""


def read(line, command="train"):
    return read_settings(command, line.split())


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    preset = {"steps": 1000, "gamma": 0.5, "lam": 0.5, "workers": 4}
    monkeypatch.setattr(presets, "preset", lambda *_: preset)
    return tmp_path / "c.toml"


def test_flags_override_the_file_and_the_file_the_preset(config):
    config.write_text(f"gamma = 0.7\nreward_clip = 1\ntensorboard = true\n{CLEAN}gravity = 1")
    flags = "--max_kl 0.3 --reward-clip none --no-tensorboard --env-option gravity=2"
    (spec,) = specs_of(f"--config c.toml {flags}")
    algo = spec.algo
    assert (algo.max_kl, algo.gamma, algo.lam, algo.damping) == (0.3, 0.7, 0.5, 0.03)
    assert algo.reward_clip is None and spec.options.tensorboard is False
    assert (spec.env.force_mag, spec.env.gravity) == (5, 2)


@pytest.mark.parametrize(
    ("flags", "name", "value"),
    [
        ("--hidden 8 4", "hidden", (8, 4)),
        ("--hidden 8,4", "hidden", (8, 4)),
        ("--steps=1e6", "steps", 10**6),
        ("--initial-log-std -5e-1", "initial_log_std", -0.5),
        ("--network-option channels=(4,8)", "network_options", {"channels": [4, 8]}),
        ("--env-option map-name=4x4", "env_options", {"map_name": "4x4"}),
        ("--env-option a=False --env-option b=[SF,FG]", "env_options", {"a": 0, "b": ["SF", "FG"]}),
    ],
)
def test_the_forms_of_flags(flags, name, value):
    assert read(f"trpo --seed 1 CartPole-v1 {flags}").values[name] == value


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        CLEAN.replace(" ", "\xa0").encode(),
        CLEAN.replace("max_kl", "max-kl").replace("env_o", "env-o").replace("e_m", "e-m").encode(),
        CLEAN.replace("1000000", "1e6").replace("0.02", '"0.02"').encode(),
    ],
    ids=["windows", "cr", "utf-16", "no-break", "hyphens", "numbers"],
)
def test_a_config_reads_like_a_clean_one(config, content):
    config.write_text(CLEAN)
    expected = read("--config c.toml")
    config.write_bytes(content)
    assert read("--config c.toml") == expected
    assert type(read("--config c.toml").values["steps"]) is int


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gama = 1", "'gama' in c.toml is an unknown setting; did you mean 'gamma'"),
        ("max-kl = 1", "max_kl is set twice"),
        ("clip = 1", "setting of ppo and lagrangian-ppo, not of `train trpo`"),
        ("seed = 1.5", "'seed' in c.toml must be a whole number"),
        ("seed = true", "'seed' in c.toml must be a whole number"),
        ("gamma = nan", "'gamma' in c.toml must be finite"),
        ("gamma = 0,9", "c.toml is not valid TOML.*line 1, column 10"),
        ("grid = {gamma = [1]}", "rlkit sweep"),
        ("network_options = 3", "must be a table"),
        ('network = "<custom>"', "your own code"),
        pytest.param("a = " + "[" * 5000, "c.toml", id="deep"),
        pytest.param("a." * 10**5 + "a = 1", "more than 32 parts", id="dotted"),
        pytest.param('"a b" . ' * 10**4 + "a = 1", "more than 32 parts", id="quoted"),
        pytest.param("#" * 2**20, "no config needs", id="long"),
    ],
)
def test_a_bad_config_names_its_fault(config, line, message):
    config.write_text(f"{line}\n{CLEAN}")
    with pytest.raises(ValueError, match=message):
        read("--config c.toml")


def test_only_the_command_line_may_name_a_module(config):
    config.write_text(CLEAN.replace("CartPole", "my_tasks:Maze"))
    with pytest.raises(ValueError, match="names a module"):
        read("--config c.toml")
    assert read("trpo my_tasks:Maze-v1 --config c.toml").env == "my_tasks:Maze-v1"


@pytest.mark.parametrize(
    ("command", "text", "flags"),
    [
        ("train", 'wrappers = ["mine:Code"]', "--wrapper mine:Code"),
        ("sweep", '[grid]\nenv = ["X", "mine:Code"]', "--grid env=X,mine:Code"),
        ("sweep", '[grid]\nenv = "X,mine:Code"', "trpo X,mine:Code"),
        ("sweep", '[grid]\nenv.wrappers = ["mine:Code"]', "--grid env.wrappers=mine:Code"),
        ("sweep", '[[grid]]\nlam = 1\n[[grid]]\nenv = "mine:Code"', "trpo mine:Code"),
        ("tune", '[space]\nenv.wrappers = ["mine:Code"]', "--space env.wrappers=mine:Code"),
    ],
)
def test_no_table_of_a_config_may_name_a_module_by_itself(config, command, text, flags):
    config.write_text(CLEAN + text)
    for others in ("", "--wrapper other:Code" * (command != "train")):
        with pytest.raises(ValueError, match=r"mine:Code.* in c\.toml names a module"):
            read(f"--config c.toml {others}", command)
    assert "mine:Code" in str(read(f"{flags} --config c.toml", command))


def test_grids_from_the_file_and_from_flags(config):
    config.write_text(f"seed = 0\n{CLEAN}[grid]\nmodel.hidden = [[8], [4, 4]]\nmax-kl = [1]")
    found = read("--config c.toml --grid max_kl=.1,.2 --grid env.gravity=1,2.5 --seeds 7,", "sweep")
    axes = {"model.hidden": [(8,), (4, 4)], "max_kl": [0.1, 0.2], "env.gravity": [1, 2.5]}
    assert found.values["grid"] == [axes] and found.values["seeds"] == [7]
    found = read("trpo X --grid hidden=8x4,[2,2],3 --seeds 7", "sweep")
    assert found.values["grid"] == [{"model.hidden": [(8, 4), (2, 2), (3,)]}]
    assert found.values["seeds"] == 7
    config.write_text(f"{CLEAN}[[grid]]\ngamma = 1\n[[grid]]\nnum-envs = 1e1")
    assert build(read("--config c.toml", "sweep"))[1]["grid"] == [{"gamma": 1}, {"num_envs": 10}]
    _, arguments = build(read("--config c.toml --grid lam=0.5", "sweep"))
    assert arguments["grid"] == [{"gamma": 1, "lam": 0.5}, {"num_envs": 10, "lam": 0.5}]


def test_algorithms_and_tasks_vary_slowest_and_each_task_gets_the_options():
    line = "trpo,PPO CartPole-v1,Acrobot-v1 --grid lam=0,1 --env-option max_episode_steps=9"
    assert build(read(line, "sweep"))[1]["grid"] == [
        {"algorithm": algorithm, "env": env, "lam": lam, "env.max_episode_steps": 9}
        for algorithm in ("trpo", "ppo")
        for env in ("CartPole-v1", "Acrobot-v1")
        for lam in (0, 1)
    ]


def test_none_gives_the_algorithms_rollout_length_in_place_of_the_presets(monkeypatch):
    monkeypatch.setattr(presets, "preset", lambda *_: {"rollout_length": 7, "gamma": 0.5})
    (spec,) = specs_of("trpo CartPole-v1 --rollout-length none")
    (plain,) = specs_of("trpo CartPole-v1")
    assert spec.options.rollout_length != plain.options.rollout_length == 7
    assert spec.algo.gamma == 0.5
    with pytest.raises(ValueError, match="several algorithms or tasks, rollout_length"):
        build(read("trpo,ppo CartPole-v1 --rollout-length none", "sweep"))


@pytest.mark.parametrize(("word", "value"), [("yes", True), ("On", True), ("off", False)])
def test_a_config_may_spell_a_flag_as_a_word(config, word, value):
    config.write_text(f'tensorboard = "{word}"\n{CLEAN}')
    assert read("--config c.toml").values["tensorboard"] is value


def specs_of(line, command="train"):
    """A run for each configuration that a command would train."""
    settings, specs = read(line, command), []
    env, arguments = build(settings)

    def collect(job):
        specs.append(job.spec)
        if len(specs) == len(arguments.get("grid", [{}])):
            raise InterruptedError

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError):
        patch.setattr(Job, "check", collect)
        own = {"seeds": 1} if command == "sweep" else {}
        getattr(rlkit, command)(settings.algorithm, env, **arguments | own)
    return specs


def test_a_schedule_spans_the_applied_updates():
    def spans(flags, command="train"):
        line = "a3c CartPole-v1 --no-asynchronous --num-envs 8 --rollout-length 10"
        return [spec.algo.schedule_updates for spec in specs_of(f"{line} {flags}", command)]

    assert spans("") == [13] and spans("--asynchronous") == [52]
    assert spans("--schedule-updates 5") == [13] and spans("--schedule-updates 20") == [20]
    assert spans("--grid num_envs=4,10", "sweep") == [25, 10]


@pytest.mark.parametrize(("flags", "workers"), [("2", 2), ("6", 3), ("8 --workers 8", 8)])
def test_only_the_presets_workers_give_way_to_few_environments(flags, workers):
    (spec,) = specs_of(f"a3c CartPole-v1 --asynchronous --num-envs {flags}")
    assert spec.options.workers == workers


@pytest.mark.parametrize(
    ("flags", "command", "num_envs"),
    [("--workers 3", "train", 8), ("--workers 12", "train", 12), ("--workers 12", "sweep", 8)],
)
def test_the_presets_environments_grow_to_fit_a_runs_workers(flags, command, num_envs, monkeypatch):
    monkeypatch.setattr(presets, "preset", lambda *_: {"steps": 1000, "num_envs": 8})
    grid = "--grid lam=0.9" * (command == "sweep")
    (spec,) = specs_of(f"trpo gymnasium:Pendulum-v1 {flags} {grid}", command)
    assert spec.options.num_envs == num_envs


def test_the_presets_environments_grow_to_fit_the_devices():
    for flags, num_envs in (({}, 9), ({"num_envs": 4}, 4)):
        spec = resolve("trpo", "Pendulum-v1", flags | {"preset": {"num_envs": 8}}, devices=3)
        assert spec.options.num_envs == num_envs


NAMES = st.sampled_from(
    [
        *options.SHARED,
        *options.MODEL,
        *options.OWN["sweep"],
        "gamma",
        "env_options",
        "env",
        "model",
    ]
) | st.text(max_size=3)
SCALARS = st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.dates()
VALUES = st.recursive(
    SCALARS, lambda x: st.lists(x, max_size=2) | st.dictionaries(NAMES, x, max_size=2), max_leaves=4
)
DOCUMENTS = st.dictionaries(NAMES, VALUES, max_size=2).map(
    lambda table: tomli_w.dumps({"algorithm": "trpo", "env": "X", **table}).encode()
)
DAMAGED = st.tuples(st.integers(0, len(CLEAN)), st.binary(max_size=4)).map(
    lambda cut: CLEAN.encode()[: cut[0]] + cut[1] + CLEAN.encode()[cut[0] + 1 :]
)


def test_any_config_gives_settings_or_a_message(config):
    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(DOCUMENTS | DAMAGED, st.sampled_from(["train", "sweep"]))
    def check(content, command):
        config.write_bytes(content)
        try:
            values = read("--config c.toml", command).values
        except ValueError as error:
            assert any(word in str(error) for word in ("c.toml", "algorithm", "env", "missing"))
        else:
            assert type(values.get("steps", 1)) is int
            assert type(values.get("gamma", 1.0)) is float

    check()
