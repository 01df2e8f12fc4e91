"""Save small runs with the installed rlkit, for every later release to open.

Usage: python -m tests.saved_runs.save_fixtures. Run it once, at a release. Beside each run,
`expected.json` holds the actions that it gives and what further updates make of it.
"""

import json
import operator
import shutil
import signal
import tempfile
from pathlib import Path

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

import rlkit
from benchmarks.partial_tasks import BitFlipping
from rlkit import storage
from tests.games import Market
from tests.structured import Plant

SHAPE = {"num_envs": 4, "rollout_length": 16, "progress": False}
UPDATE, SAVED_UPDATES = 64, 4
GRID = {"learning_rate": [0.01, 0.03]}
SEARCHED = rlkit.envs.make("CartPole-v1", max_episode_steps=20)
CATCH = rlkit.envs.make("rlkit:Catch", size=4)
# With wide bounds, the plant would make rounding errors grow from step to step.
NARROW = spaces.Dict(mode=spaces.Discrete(3, start=1), power=spaces.Box(-0.3, 0.7, (2,)))
SPACE = {"learning_rate": (0.001, 0.1, "log")}
SEARCH = {**SHAPE, "trials": 2, "seeds": 1, "test_seeds": 1, "rungs": 2, "reduction": 2}


def model(env, **options):
    options = {"hidden": (8,), "head_scale": 1.0, **options}
    return rlkit.actor_critic(env.observation_space, env.action_space, **options)


def logs():
    """Random actions in a made-up task, whose reward is the first observation times the action."""
    rng = np.random.default_rng(0)
    observations, sent = rng.normal(size=(8, 11, 3)), rng.uniform(-2, 2, (8, 10, 1))
    episodes = [
        {"observations": x, "actions": action, "rewards": x[:-1, 0] * action[:, 0]}
        for x, action in zip(observations, sent, strict=True)
    ]
    return rlkit.Dataset.from_episodes(episodes)


def cases():
    """Name -> the algorithm, the environment and the options of `train`."""
    cartpole = rlkit.envs.make("CartPole-v1", max_episode_steps=20)
    pendulum = rlkit.envs.make("gymnasium:Pendulum-v1", max_episode_steps=25)
    lstm = model(cartpole, network="lstm", value_network="shared")
    thrust, small = rlkit.envs.make("rlkit:Thrust"), {"hidden": (8,)}
    replay = {**small, "capacity": 200, "batch_size": 8, "learning_starts": 64, "n_step": 2}
    noisy = model(pendulum, head="state_dependent_noise")
    sparing = {**replay, "replay_ratio": 0.1}
    memory = {**sparing, "network": "gru", "sequence_length": 4, "burn_in": 2}
    plant = rlkit.envs.make(Plant, actions=NARROW)
    market, bits = map(rlkit.envs.make, (Market, BitFlipping(bits=4)))
    data, on_logs = logs(), {"num_envs": 1, "rollout_length": UPDATE}
    return {
        "gymnasium": (
            rlkit.TRPO(model(pendulum), scale_rewards=True, damping=0.1, cg_iterations=3),
            pendulum,
            {"evaluate_every": 2 * UPDATE, "evaluate_episodes": 2},
        ),
        "lstm": (rlkit.PPO(lstm, schedule="linear", schedule_updates=8), cartpole, {}),
        "cnn": (rlkit.A3C(model(CATCH, network="cnn", channels=(2,))), CATCH, {}),
        "replay-a3c": (rlkit.ReplayA3C(model(cartpole), capacity=100, batch_size=8), cartpole, {}),
        "asynchronous-a3c": (
            rlkit.A3C(model(cartpole)),
            cartpole,
            {"workers": 2, "asynchronous": True},
        ),
        "staggered": (rlkit.A3C(noisy, noise_period=4), pendulum, {"stagger": 26}),
        "sac": (rlkit.SAC.for_env(pendulum, **replay, replay_ratio=0.1), pendulum, {}),
        "td3": (rlkit.TD3.for_env(pendulum, **replay, replay_ratio=0.1), pendulum, {}),
        "dqn": (rlkit.DQN.for_env(cartpole, **replay, head="dueling"), cartpole, {}),
        "pqn": (rlkit.PQN.for_env(cartpole, **small, network="gru"), cartpole, {}),
        "cpo": (
            rlkit.CPO.for_env(thrust, **small, cost_limit=10.0, damping=0.1, cg_iterations=3),
            thrust,
            {},
        ),
        "lagrangian-ppo": (
            rlkit.LagrangianPPO.for_env(thrust, **small, cost_limit=10.0),
            thrust,
            {},
        ),
        "crossq": (rlkit.CrossQ.for_env(pendulum, **sparing, value_dropout=0.1), pendulum, {}),
        "sequences": (rlkit.DQN.for_env(cartpole, **memory), cartpole, {}),
        "hindsight": (rlkit.DQN.for_env(bits, **sparing), bits, {}),
        "structured": (rlkit.PPO.for_env(plant, **small, epochs=1), plant, {}),
        "game": (rlkit.PPO.for_env(market, **small, epochs=1), market, {"num_envs": 1}),
        "iql": (rlkit.IQL.for_env(data, **small, batch_size=8), data, on_logs),
        "td3-bc": (rlkit.TD3BC.for_env(data, **small, batch_size=8), data, on_logs),
        "bc": (rlkit.BC.for_env(data, **small, batch_size=8), data, on_logs),
    }


def draw(space, rng):
    """Observations for five steps of three environments."""
    if isinstance(space, spaces.Dict):
        return {key: draw(part, rng) for key, part in space.items()}
    shape = (5, 3, *space.shape)
    if np.issubdtype(space.dtype, np.floating):
        return rng.normal(0, 0.3, shape).round(3).astype(space.dtype)
    if space == CATCH.observation_space:  # rounding decides the value of an impossible picture
        _, pictures = jax.vmap(CATCH.reset)(jax.random.split(jax.random.key(0), 15))
        return np.reshape(pictures, shape)
    return rng.integers(2, size=shape).astype(space.dtype)


def actions(algo, state, recorded=None):
    """What the policy does on drawn observations, or on those of an earlier call's result."""

    def as_recorded(path, like):
        return np.array(recorded["observation" + jax.tree_util.keystr(path)], like.dtype)

    drawn = draw(algo.model.observation_space, np.random.default_rng(0))
    if recorded:
        drawn = jax.tree.map_with_path(as_recorded, drawn)
    carry, steps = algo.initial_carry(3), []
    for index in range(5):
        observation = jax.tree.map(operator.itemgetter(index), drawn)
        first = np.full(3, index == 0)
        step = algo.act(state, carry, observation, first, jax.random.key(0), deterministic=True)
        carry = step.carry
        steps.append(step)
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *steps)
    outputs = {name: getattr(stacked, name) for name in ("env_action", "log_prob", "value")}
    return {
        name + jax.tree_util.keystr(path): part.tolist()
        for name, tree in {"observation": drawn, **outputs}.items()
        for path, part in jax.tree.leaves_with_path(tree)
    }


def outcome(run):
    history = {name: column.tolist() for name, column in run.history.items()}
    return {"history": history, "actions": actions(run.algo, run.state)}


def save_run(folder, algo, env, options):
    options = {**SHAPE, **options, "seed": 3}
    run = rlkit.train(algo, env, steps=SAVED_UPDATES * UPDATE, out=folder, **options)
    expected = {"saved": outcome(run)}
    if run.best_state is not None:
        expected["best"] = actions(algo, run.best_state)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "run"))
        return expected | {"resumed": outcome(resume(copy, algo, env, options))}


def resume(folder, algo, env, options):
    """Train on for one update through `train`, and for another through `resume`."""
    options = {**SHAPE, **options, "seed": 3, "out": folder, "resume": True}
    rlkit.train(algo, env, steps=(SAVED_UPDATES + 1) * UPDATE, **options)
    own = {} if rlkit.load(folder).settings["env"].get("id") else {"env": env}
    return rlkit.resume(folder, steps=(SAVED_UPDATES + 2) * UPDATE, progress=False, **own)


def save_sweep(folder):
    """Its four runs are finished, interrupted, saved by a shorter sweep, and not begun."""
    env = rlkit.envs.make("CartPole-v1", max_episode_steps=20)
    algo, options = rlkit.A3C(model(env)), {**SHAPE, "seeds": [5, 6], "threads": 1}

    def interrupt(run):
        if run.settings["training"]["seed"] == 6 and len(run.history["step"]) == 3:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    rlkit.sweep(algo, env, GRID, steps=2 * UPDATE, out=folder, **options)
    options |= {"steps": SAVED_UPDATES * UPDATE, "resume": True}
    rlkit.sweep(algo, env, GRID, out=folder, callback=interrupt, **options)
    shutil.rmtree(folder / "members" / "1-1")
    saved = {path.name: outcome(rlkit.load(path)) for path in sorted(folder.glob("members/*"))}
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "sweep"))
        whole = rlkit.sweep(algo, env, GRID, out=copy, **options)
        resumed = {f"{i}-{j}": outcome(whole.run(i, j)) for i, j in np.ndindex(2, 2)}
    return {"saved": saved, "resumed": resumed}


def search(folder):
    algo = rlkit.A3C(model(SEARCHED))
    result = rlkit.tune(algo, SEARCHED, SPACE, steps=SAVED_UPDATES * UPDATE, out=folder, **SEARCH)
    return {"best": result.best, "test_scores": result.test_scores.tolist()}


def drive(agent, steps):
    """Train an agent on Gymnasium's CartPole, and return the actions that it sent."""
    env, sent = gymnasium.make("CartPole-v1", max_episode_steps=20), []
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        sent.append(int(agent.act(observation)))
        observation, reward, terminated, truncated, _ = env.step(sent[-1])
        agent.observe(observation, reward, terminated, truncated)
        if terminated or truncated:
            observation, _ = env.reset()
    return sent


def new_agent():
    algo = rlkit.A3C(model(gymnasium.make("CartPole-v1")), learning_rate=0.01)
    return rlkit.Agent(algo, seed=3, rollout_length=16)


def save_agent(folder):
    agent, loaded = new_agent(), new_agent()
    drive(agent, 64)
    agent.save(folder)
    loaded.load(folder)
    sent = drive(loaded, 32)
    return {
        "saved": {"steps": agent.steps, "actions": actions(agent.algo, agent.state)},
        "resumed": {"sent": sent, "actions": actions(loaded.algo, loaded.state)},
    }


def main():
    def path(name):
        return Path(__file__).with_name(f"format-{storage.FORMAT}-{name}")

    expected = {name: save_run(path(name), *case) for name, case in cases().items()}
    expected |= {"sweep": save_sweep(path("sweep")), "agent": save_agent(path("agent"))}
    expected |= {"search": search(path("search"))}
    for name, content in expected.items():
        (path(name) / "expected.json").write_text(json.dumps(content) + "\n")
        for lock in list(path(name).rglob(".lock")):
            lock.unlink()


if __name__ == "__main__":
    main()
