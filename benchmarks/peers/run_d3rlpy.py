"""d3rlpy's IQL at rlkit's sizes. Usage: run_d3rlpy.py LOGS.npz STEPS SEED OUT.npz|-

It prints the gradient steps per second, and saves the policy's weights.
 Its other settings are those of its own MuJoCo script.
"""

import contextlib
import sys
import time

import d3rlpy
import numpy as np
from d3rlpy import preprocessing
from d3rlpy.optimizers import AdamFactory, CosineAnnealingLRFactory

WARM_UP = 50


def main(path: str, steps: int, seed: int, out: str) -> float:
    d3rlpy.seed(seed)
    data = d3rlpy.dataset.MDPDataset(**np.load(path))
    torso = d3rlpy.models.VectorEncoderFactory([128, 128])
    iql = d3rlpy.algos.IQLConfig(
        batch_size=256,
        actor_encoder_factory=torso,
        critic_encoder_factory=torso,
        value_encoder_factory=torso,
        actor_optim_factory=AdamFactory(lr_scheduler_factory=CosineAnnealingLRFactory(steps)),
        observation_scaler=preprocessing.StandardObservationScaler(),
        reward_scaler=preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
    ).create(device="cpu:0")
    times = []
    iql.fit(
        data,
        n_steps=steps,
        n_steps_per_epoch=steps,
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=False,
        callback=lambda *_: times.append(time.perf_counter()),
    )
    if out != "-":
        weights = {name: x.numpy() for name, x in iql.impl.policy.state_dict().items()}
        scaler = iql.observation_scaler
        np.savez(out, mean=scaler.mean, std=scaler.std + scaler.eps, **weights)
    return (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        rate = main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
    print(rate)
