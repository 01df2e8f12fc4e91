import contextlib
import re

import cloudpickle
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import rlkit
from rlkit import envs
from tests.envs.tasks import check_trains, random_actions, require

# Playground imports Brax, which imports JAXopt.
pytestmark = [pytest.mark.suite, pytest.mark.filterwarnings("ignore:JAXopt is no longer")]

FRAMES = spaces.Box(0, 255, (84, 84, 4), np.uint8)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_envpool_steps_as_itself_with_padding_steps_marked():
    envpool = require("envpool")
    env = envs.make("envpool:CartPole-v1", max_episode_steps=15)
    env = cloudpickle.loads(cloudpickle.dumps(envs.from_description(envs.describe(env))))
    theirs = envpool.make_gymnasium("CartPole-v1", num_envs=3, seed=4, max_episode_steps=15)
    endings = np.zeros(2)
    with env.open(3, 4) as pool:
        np.testing.assert_array_equal(pool.reset(), theirs.reset()[0])
        for actions in random_actions(env, 100, 3):
            step, (*expected, info) = pool.step(actions), theirs.step(actions)
            np.testing.assert_equal(list(step[:4]), expected)
            np.testing.assert_array_equal(step.first, info["elapsed_step"] == 0)
            endings += step.terminated.sum(), step.truncated.sum()
    assert pool.pauses and endings.all()
    assert envs.check(theirs, steps=30) is None


def test_envpool_names_mistakes():
    require("envpool")
    with pytest.raises(ValueError, match="did you mean 'Pong-v5'"):
        envs.make("envpool:Pongg-v5")
    with pytest.raises(TypeError, match="did you mean 'frame_skip'"):
        envs.make("envpool:Pong-v5", frameskip=2)
    with pytest.raises(TypeError, match="rlkit sets it"):
        envs.make("envpool:Pong-v5", num_envs=2)


@pytest.mark.parametrize(
    ("name", "package"), [("ALE/Pong-v5", "ale_py"), ("envpool:Pong-v5", "envpool")]
)
def test_atari_stacks_four_frames_in_the_last_axis(name, package):
    require(package)
    env = envs.make(name, max_episode_steps=30)
    assert env.observation_space == FRAMES and envs.describe(env)["id"] == name
    with env.open(1, 0, render=True) as pool:
        assert FRAMES.contains(pool.reset()[0])
        steps = [pool.step(actions) for actions in random_actions(env, 31, 1)]
        assert pool.render().shape == (210, 160, 3) and pool.snapshot() is None
    before, after = steps[27].observation, steps[28].observation
    assert after.dtype == np.uint8 and (before != after).any()
    np.testing.assert_array_equal(before[..., 1:], after[..., :-1])
    assert steps[29].truncated.all() and steps[30].first.all()


def test_atari_rewards_are_not_clipped():
    require("ale_py")
    env = envs.make("ALE/SpaceInvaders-v5")
    with env.open(1, 0) as pool:
        pool.reset()
        assert max(pool.step(actions).reward[0] for actions in random_actions(env, 200, 1)) >= 5


def test_lunar_lander_is_restored_exactly():
    require("Box2D")
    env = envs.make("LunarLander-v3")
    actions = random_actions(env, 500, 2)
    with env.open(2, 0) as pool, env.open(2, 0) as other:
        pool.reset()
        assert sum(pool.step(batch).first.sum() for batch in actions[:250]) > 2
        assert other.restore(pool.snapshot())
        for batch in actions[250:]:
            np.testing.assert_equal(other.step(batch), pool.step(batch))


def test_playground_starts_afresh_and_is_cut_with_its_final_observation():
    registry = require("mujoco_playground").registry
    env = envs.make("playground:CartpoleBalance", episode_length=4, action_repeat=2)
    assert jax.tree.structure(envs.from_description(envs.describe(env))) == jax.tree.structure(env)
    assert envs.check_structure(env) is None
    theirs = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    keys, action = jax.random.split(jax.random.key(0), 2), jnp.ones(1)

    def ours(env, key):
        def advance(state, _):
            state, *outcome = env.step(state, action, key)
            return state, outcome[:4]

        return jax.lax.scan(advance, env.reset(key)[0], length=2)[1]

    def direct(key):
        def advance(state, _):
            state = theirs.step(state, action)
            return state, (state.obs, state.reward)

        return jax.lax.scan(advance, theirs.reset(key), length=4)[1]

    sent = cloudpickle.loads(cloudpickle.dumps(env))
    observation, reward, terminated, truncated = jax.jit(jax.vmap(ours, (None, 0)))(sent, keys)
    expected_observation, expected_reward = jax.device_get(jax.jit(jax.vmap(direct))(keys))
    np.testing.assert_allclose(observation, expected_observation[:, 1::2], atol=1e-5)
    np.testing.assert_allclose(reward, expected_reward.reshape(2, 2, 2).sum(-1), rtol=1e-5)
    assert truncated.tolist() == [[False, True]] * 2 and not terminated.any()
    assert not np.allclose(observation[0], observation[1])


def test_playground_downloads_nothing(monkeypatch, tmp_path):
    registry = require("mujoco_playground").registry
    monkeypatch.setattr("rlkit.envs.suites.playground.MENAGERIE_PATH", tmp_path / "absent")
    monkeypatch.setattr(registry, "load", lambda *_: pytest.fail("loading would download"))
    with pytest.raises(ValueError, match="downloads nothing"):
        envs.make("playground:Go1JoystickFlatTerrain")
    with pytest.raises(ValueError, match="did you mean 'CartpoleBalance'"):
        envs.make("playground:CartPoleBalanse")
    with pytest.raises(TypeError, match="did you mean 'episode_length'"):
        envs.make("playground:CartpoleBalance", episode_lenght=3)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize(
    ("name", "package", "network"),
    [
        ("envpool:CartPole-v1", "envpool", "mlp"),
        ("ALE/Pong-v5", "ale_py", "cnn"),
        ("playground:CartpoleBalance", "mujoco_playground", "mlp"),
    ],
)
def test_a_suite_goes_through_train(name, package, network):
    require(package)
    check_trains(name, network=network, hidden=(8,))


def small_algorithm(env, **options):
    return rlkit.A3C(
        rlkit.actor_critic(env.observation_space, env.action_space, hidden=(8,), **options),
        schedule="constant",
    )


def minigrid():
    task = gymnasium.make("minigrid:MiniGrid-Empty-5x5-v0", max_steps=12)
    return gymnasium.wrappers.FilterObservation(task, ["image", "direction"])


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:.*DISPLAY", "ignore:.*is out of date"
)
@pytest.mark.parametrize(
    ("package", "task", "options", "is_exact"),
    [
        ("minigrid", minigrid, {}, True),
        (
            "highway_env",
            "highway_env:highway-fast-v0",
            {"config": {"duration": 4, "vehicles_count": 3}},
            True,
        ),
        ("shimmy", "shimmy:dm_control/cartpole-balance-v0", {"max_episode_steps": 12}, False),
    ],
    ids=["minigrid", "highway", "dm_control"],
)
def test_a_third_party_task_trains_evaluates_loads_and_resumes(
    package, task, options, is_exact, tmp_path
):
    require(package)
    env = envs.make(task, **options)
    algo, shape = small_algorithm(env), {"num_envs": 2, "rollout_length": 9, "progress": False}
    run = rlkit.train(algo, env, steps=36, out=tmp_path, **shape)
    loaded = rlkit.load(tmp_path, env=task)
    assert run.history["episodes"].sum() > 0
    np.testing.assert_array_equal(loaded.evaluate(episodes=2), run.evaluate(episodes=2))
    with contextlib.nullcontext() if is_exact else pytest.warns(rlkit.ResumeWarning, match="fresh"):
        resumed = rlkit.resume(tmp_path, steps=72, env=task, progress=False)
    assert resumed.state.updates == 4
    if is_exact:
        np.testing.assert_equal(resumed.history, rlkit.train(algo, env, steps=72, **shape).history)


def test_minigrids_mission_is_named():
    require("minigrid")
    with pytest.raises(TypeError, match=r"at \['mission'\].*FilterObservation"):
        envs.make("minigrid:MiniGrid-Empty-5x5-v0")


@pytest.mark.parametrize("task", ["MarlGrid-3AgentCluttered11x11-v0", "TicTacToe-v1"])
def test_a_task_with_several_players_is_refused(task):
    require("envpool")
    with pytest.raises(ValueError, match="has several players"):
        envs.make(f"envpool:{task}")


@pytest.mark.filterwarnings("ignore:.*is out of date")
@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("Pong-v4", {}, (84, 84, 4)),
        ("ALE/Backgammon-v5", {}, (84, 84, 4)),
        ("ALE/Pong-v5", {"obs_type": "ram"}, (128,)),
        ("ALE/Pong-v5", {"obs_type": "rgb"}, (84, 84, 12)),
    ],
)
def test_the_ids_and_options_that_ale_documents_work(name, options, shape):
    require("ale_py")
    env = envs.make(name, **options)
    assert rlkit.presets.preset("ppo", name)["reward_clip"] == 1
    assert rlkit.PPO.for_env(env).model.recipe["network"] == ("cnn" if shape[1:] else "mlp")
    with env.open(1, 0) as pool:
        pool.reset()
        seen = [pool.step(actions).observation[0] for actions in random_actions(env, 30, 1)]
    assert seen[-1].shape == shape and (seen[0] != seen[-1]).any()
    assert shape[-1] != 12 or (seen[-1][..., 0] != seen[-1][..., 2]).any()


def test_envpool_observes_pixels():
    require("envpool")
    env = envs.make("envpool:CheetahRun-v1", from_pixels=True)
    assert env.observation_space == spaces.Box(0, 255, (84, 84, 3), np.uint8)


def test_a_game_that_waits_for_fire_does_not_stall():
    require("ale_py")
    with envs.make("ALE/Breakout-v5").open(1, 0) as pool:
        pool.reset()
        assert any(pool.step(np.zeros(1, int)).terminated[0] for _ in range(1000))


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({}, "reward_clipping=False to gymnasium.make_vec"),
        ({"reward_clipping": False, "life_loss_info": True}, "life_loss_info=False"),
        ({"reward_clipping": False, "episodic_life": True}, "episodic_life=False"),
    ],
)
def test_ales_vector_environment_must_give_the_games_score(options, cure):
    require("ale_py")
    with pytest.raises(ValueError, match=cure):
        envs.make(gymnasium.make_vec("ALE/SpaceInvaders-v5", **options))
    assert envs.make(gymnasium.make_vec("ALE/SpaceInvaders-v5", reward_clipping=False)).num_envs


def test_preprocessing_that_ends_an_episode_with_each_life_is_refused():
    require("ale_py")

    def game():
        emulator = gymnasium.make("ALE/Breakout-v5", frameskip=1)
        return gymnasium.wrappers.AtariPreprocessing(emulator, terminal_on_life_loss=True)

    with pytest.raises(ValueError, match="terminal_on_life_loss=False"):
        envs.make(game)


@pytest.mark.parametrize("option", ["reward_clip", "episodic_life"])
def test_envpool_must_give_the_games_score(option):
    require("envpool")
    with pytest.raises(ValueError, match=f"{option}=False"):
        envs.make("envpool:SpaceInvaders-v5", **{option: True})
    with pytest.raises(TypeError, match="would count as True"):
        envs.make("envpool:SpaceInvaders-v5", **{option: "no"})


def test_envpools_info_holds_signals():
    require("envpool")
    env = envs.make("envpool:CartPole-v1")
    history = rlkit.train(
        small_algorithm(env), env, steps=1024, signals="elapsed_step", progress=False
    ).history
    np.testing.assert_array_equal(history["final_elapsed_step"], history["episode_length"])


def test_playground_randomises_each_episode_and_steps_at_the_highest_precision(monkeypatch):
    def heavier(model, keys):
        masses = jax.vmap(
            lambda key: model.body_mass * jax.random.uniform(key, minval=1, maxval=9)
        )(keys)
        axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": masses}), axes

    registry = require("mujoco_playground").registry
    with pytest.raises(ValueError, match="no domain randomiser"):
        envs.make("playground:CartpoleBalance", randomize=True)
    monkeypatch.setattr(registry, "get_domain_randomizer", lambda task: heavier)
    env = envs.make("playground:CartpoleBalance", randomize=True)

    def push(env, key):
        state = env.reset(key)[0]
        _, observation, *_, logs = env.step(state, jnp.ones(1), key)
        return jax.tree.leaves(state.model)[0].sum(), observation[3] - state.simulation.obs[3], logs

    program = jax.jit(jax.vmap(push, (None, 0))).lower(
        env, keys := jax.random.split(jax.random.key(0), 4)
    )
    products = re.findall(r"dot_general.*", program.as_text())
    assert products and all("HIGHEST" in line for line in products)
    mass, gained_speed, logs = program.compile()(env, keys)
    assert np.argsort(mass).tolist() == np.argsort(-gained_speed).tolist() and logs
