"""Tables on the command line."""

import json

import pytest

from rlkit import load
from tests.logs.chain import frame

COLUMNS = "--observations hour,wanted --actions mode --reward pay --episode day --time hour"
SMALL = "--hidden 16,16 --batch-size 32 --rollout-length 10 --no-plot --out run"


@pytest.fixture(autouse=True)
def table(tmp_path):
    steps = frame().assign(mode=lambda x: (x.power > 0).map({True: "sell", False: "buy"}))
    steps.to_csv(tmp_path / "logs.csv", sep=";", decimal=",", index=False)


@pytest.mark.slow
def test_a_table_is_learnt_from_resumed_and_estimated(rlkit):
    out = rlkit(f"train bc logs.csv {COLUMNS} {SMALL} --steps 100").out
    assert "300 episodes" in out and "rlkit estimate run LOGS" in out
    assert "pass --env" in rlkit("resume run --steps 200", status=2).err
    assert "pass --env" in rlkit("evaluate run", status=2).err
    rlkit("resume run --env logs.csv --steps 200 --no-plot")
    assert load("run").history["step"][-1] == 200
    assert load("run").policy()({"hour": 0, "wanted": 5}) == "sell"
    estimate = json.loads(rlkit("estimate run logs.csv --json").out)
    assert estimate["low"] < estimate["mean"] < estimate["high"] < 2000


@pytest.mark.slow
def test_a_sweep_resumes_from_its_table(rlkit):
    rlkit(f"sweep bc logs.csv {COLUMNS} {SMALL} --steps 10 --grid learning_rate=0.01,0.1 --seeds 1")
    rlkit("resume run --env logs.csv --steps 20 --no-plot")
    assert load("run/members/1-0").history["step"][-1] == 20


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train iql logs.csv", "name its columns with --observations and --actions"),
        (f"train iql missing.csv {COLUMNS}", "missing.csv: No such file"),
        (f"train iql logs.csv {COLUMNS} --env-option a=1", "takes no options"),
        (f"train dqn CartPole-v1 --demonstrations logs.csv {COLUMNS}", "do not say which"),
    ],
)
def test_a_mistake_is_named(rlkit, line, cause):
    assert cause in rlkit(line, status=2).err
