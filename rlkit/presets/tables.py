"""What known tasks do better than the defaults, by the names of the command line's flags."""

from typing import Any

from rlkit.algorithms.registry import ALGORITHMS

Table = dict[str, dict[str, Any]]


def _both(**settings: Any) -> Table:
    return {"a2c": settings, "a3c": settings}


_GREEDY = {"entropy_coef": 0.0}
# With the mean cost subtracted, the car learns to stand still before it has found the goal.
_UNCENTRED = {"normalize_values": False}
_PUSHING = {**_GREEDY, **_UNCENTRED, "lam": 0.9, "learning_rate": 3e-4, "value_learning_rate": 2e-3}
_LONG_REPLAY = {"steps": 1_000_000, "value_learning_rate": 3e-3}
# For episodes of 200 steps and a padding step.
_STAGGERED = {
    **_GREEDY,
    "steps": 1_500_000,
    "stagger": 201,
    "rollout_length": 32,
    "standardize_advantages": True,
}
_CLIMBING = {**_STAGGERED, "steps": 2_000_000, "entropy_coef": 2e-4, "value_learning_rate": 5e-3}

CLASSIC_CONTROL: dict[str, Table] = {
    "Pendulum-v1": {
        "a2c": {
            **_STAGGERED,
            "steps": 1_000_000,
            "activation": "relu",
            "gamma": 0.95,
            "lam": 0.8,
            "learning_rate": 1e-3,
            "value_learning_rate": 3e-3,
        },
        "a3c": {
            **_STAGGERED,
            "activation": "relu",
            "gamma": 0.947,
            "lam": 0.844,
            "learning_rate": 2.9e-4,
            "value_learning_rate": 9.4e-4,
        },
        "replay-a3c": {**_LONG_REPLAY, "gamma": 0.95, "entropy_coef": 0.001},
    },
    "Acrobot-v1": {
        **_both(**_GREEDY, lam=0.95),
        "replay-a3c": {**_LONG_REPLAY, "entropy_coef": 0.001, "stagger": 100},
    },
    "MountainCar-v0": {
        "dqn": {"n_step": 8},
        "trpo": {"steps": 500_000, **_GREEDY},
        "ppo": {"steps": 1_000_000},
        "a2c": {
            **_CLIMBING,
            "num_envs": 8,
            "rollout_length": 64,
            "gamma": 0.99,
            "lam": 0.98,
            "learning_rate": 3e-3,
        },
        "a3c": {**_CLIMBING, "num_envs": 64, "gamma": 0.997, "lam": 0.96, "learning_rate": 1.5e-3},
        "replay-a3c": {
            "steps": 2_000_000,
            "stagger": 201,
            "estimate_q": True,
            "gamma": 0.987,
            "entropy_coef": 5e-4,
            "learning_rate": 1e-4,
            "value_learning_rate": 1e-3,
            "max_grad_norm": 0.1,
            "max_importance_weight": 5.0,
        },
    },
    "MountainCarContinuous-v0": {
        "trpo": {**_GREEDY, "steps": 100_000, "head": "state_dependent_noise", "noise_period": 128},
        "ppo": {"steps": 500_000, **_GREEDY, **_UNCENTRED},
        "a2c": _PUSHING,
        "a3c": {**_PUSHING, "clip_observations": True},
        "replay-a3c": {"entropy_coef": 0.001, **_UNCENTRED},
    },
}

_MILLION = {"steps": 1_000_000}
LUNAR_LANDER: Table = {"trpo": _MILLION, "ppo": _MILLION}

MUJOCO: Table = {
    "trpo": _MILLION,
    "ppo": _MILLION,
    **_both(**_MILLION, **_GREEDY, lam=0.95),
    "cpo": {
        "rollout_length": 256,
        "damping": 0.1,
        "cg_iterations": 15,
        "value_epochs": 5,
        "fisher_fraction": 0.25,
        "value_minibatch_size": 256,
    },
    "lagrangian-ppo": {"learning_rate": 3e-4, "clip": 0.2, "epochs": 10, "minibatches": 32},
}
MUJOCO_TASKS = (
    "Ant",
    "HalfCheetah",
    "Hopper",
    "Humanoid",
    "HumanoidStandup",
    "InvertedDoublePendulum",
    "InvertedPendulum",
    "Pusher",
    "Reacher",
    "Walker2d",
)
# A stroke pays only long after it began.
SWIMMER: Table = {
    "trpo": {
        **_GREEDY,
        "stagger": 1000,
        "gamma": 0.9999,
        "lam": 0.97,
        "max_kl": 0.02,
        "final_max_kl": 0.003,
        "damping": 0.1,
        "cg_iterations": 15,
        "fisher_fraction": 0.25,
        "value_epochs": 20,
        "head": "state_dependent_noise",
        "noise_period": 8,
    }
}

# The published recipes clip the game's own points to [-1, 1].
_FRAMES = {"hidden": (512,), "scale_rewards": False, "reward_clip": 1.0, "steps": 10_000_000}
_SHARED = {"value_network": "shared"}
ATARI: Table = {
    "trpo": {
        **_FRAMES,
        "max_kl": 0.001,
        "learning_rate": 1e-4,
        "value_epochs": 3,
        "value_minibatch_size": 64,
    },
    "ppo": {
        **_FRAMES,
        **_SHARED,
        "learning_rate": 2.5e-4,
        "clip": 0.1,
        "epochs": 4,
        "minibatches": 4,
    },
    **_both(**_FRAMES, **_SHARED, learning_rate=7e-4, optimizer="rmsprop_tf", rollout_length=5),
    "replay-a3c": {**_FRAMES, **_SHARED, "value_learning_rate": 3e-4},
    "dqn": {
        **_FRAMES,
        "learning_rate": 1e-4,
        "max_grad_norm": 10.0,
        "huber_threshold": 1.0,
        "batch_size": 32,
        "learning_starts": 20_000,
        "target_period": 250,
        "exploration_steps": 1_000_000,
        "final_epsilon": 0.01,
        "schedule": "constant",
    },
    "pqn": {
        **_FRAMES,
        "num_envs": 128,
        "learning_rate": 2.5e-4,
        "max_grad_norm": 10.0,
        "epochs": 2,
        "minibatches": 32,
        "exploration_steps": 1_000_000,
        "final_epsilon": 0.001,
    },
}
MINATAR_SIZES = {"hidden": (128,), "steps": 5_000_000}
MINATAR: Table = {
    # With the CNN it stalled at a return of 18.
    "ppo": {
        "network": "mlp",
        "hidden": (64, 64),
        "num_envs": 64,
        "learning_rate": 5e-3,
        "entropy_coef": 0.03,
        "epochs": 4,
    },
    "dqn": {"learning_rate": 2.5e-4, "batch_size": 32, "exploration_steps": 100_000},
    "pqn": {
        "num_envs": 128,
        "learning_rate": 1.5e-3,
        "max_grad_norm": 10.0,
        "epochs": 2,
        "minibatches": 32,
        "exploration_steps": 500_000,
    },
}

# The algorithms with a replay buffer take no recurrent network.
_RECURRENT = ("trpo", "ppo", "a2c", "a3c", "pqn")
_LSTM = {"steps": 1_000_000, "network": "lstm", "hidden": (32, 32), "sequence_length": 16}
# The cost swings from one policy to the next, so these aim well below the limit.
_SAFE_CPO = {
    "num_envs": 8,
    "rollout_length": 500,
    "max_kl": 0.03,
    "final_max_kl": 0.001,
    "excess_gain": 10.0,
    "cost_margin": 0.4,
}
# Larger gains trap Hopper in a safe fall, before it has learnt to hop.
_SAFE_PPO = {
    "num_envs": 4,
    "rollout_length": 1001,
    "proportional_gain": 0.6,
    "integral_gain": 0.02,
    "derivative_gain": 0.1,
    "error_smoothing": 0.5,
    "cost_margin": 0.45,
}
OURS: dict[str, Table] = {
    "rlkit:CartPoleNoVelocity": dict.fromkeys(_RECURRENT, _LSTM),
    "rlkit:Recall": {name: {"network": "gru", "hidden": (32,)} for name in _RECURRENT},
    "rlkit:SafeHopper": {"cpo": _SAFE_CPO, "lagrangian-ppo": _SAFE_PPO | {"gamma": 0.995}},
    "rlkit:SafeHalfCheetah": {
        "cpo": {
            **_SAFE_CPO,
            "steps": 2_000_000,
            "num_envs": 16,
            "rollout_length": 256,
            "stagger": 1000,
            "initial_log_std": -1.0,
            "max_kl": 0.04,
            "damping": 0.03,
            "excess_gain": 5.0,
            "cost_margin": 0.35,
        },
        "lagrangian-ppo": _SAFE_PPO | {"initial_log_std": -1.0},
    },
    "rlkit:Catch": {name: {"hidden": (64,), "steps": 100_000} for name in ALGORITHMS},
}
