import numpy as np
import pytest

from rlkit import presets
from rlkit.algorithms import ALGORITHMS
from rlkit.algorithms.base import OPTIMIZERS
from rlkit.cli import options
from rlkit.presets import CLASSIC_CONTROL, preset

TASKS = [*CLASSIC_CONTROL, "Hopper-v5", "Walker2d-v5", "HalfCheetah-v5", "Swimmer-v5", "Ant-v5"]
TASKS += ["ALE/Pong-v5", "gymnax:Breakout-MinAtar", "playground:CartpoleBalance", "Other-v0"]
TASKS += ["LunarLander-v3", "rlkit:Thrust", "rlkit:SafeHopper", "rlkit:SafeHalfCheetah"]
TASKS += ["rlkit:CartPoleNoVelocity", "rlkit:Recall", "rlkit:Catch"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_names_only_settings_that_exist(algorithm):
    known = options.SHARED | options.MODEL | options.hyperparameters(algorithm)
    for task in TASKS:
        assert set(preset(algorithm, task)) - set(known) == set(), task


def test_a_task_is_recognised_in_any_suite():
    assert preset("dqn", "gymnasium:MountainCar-v0") == preset("dqn", "MountainCar-v0") != {}
    assert preset("trpo", "envpool:Swimmer-v5")["gamma"] == 0.9999
    assert preset("ppo", "envpool:Pong-v5") == preset("ppo", "ALE/Pong-v5")
    assert preset("ppo", "ALE/Pong-v5")["reward_clip"] == 1
    assert (
        preset("trpo", "Humanoid-v5") == preset("trpo", "Pusher-v5") != preset("trpo", "Other-v0")
    )


def test_an_unknown_algorithm_suggests_the_near_one():
    with pytest.raises(ValueError, match="did you mean 'trpo'"):
        preset("trp", "CartPole-v1")


@pytest.mark.parametrize("algorithm", ["a2c", "a3c"])
def test_the_atari_presets_step_as_baselines_rmsprop_does(algorithm):
    optimizer = OPTIMIZERS[presets.preset(algorithm, "ALE/Pong-v5")["optimizer"]](7e-4)
    gradient = np.float32([0.01, 3])
    step, _ = optimizer.update(gradient, optimizer.init(gradient))
    np.testing.assert_allclose(
        step, -7e-4 * gradient / np.sqrt(0.99 + 0.01 * gradient**2 + 1e-5), rtol=1e-5
    )
