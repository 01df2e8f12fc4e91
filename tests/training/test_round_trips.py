"""Whatever trains and saves also loads and acts the same; anything else is refused with a cause."""

import contextlib
import json
import tomllib

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

import rlkit
from rlkit.descriptions.spaces import build_space, describe_space
from rlkit.errors import InputError
from tests.training.miniature import UPDATE, Scripted, train

KEYS = ["a", "b", "Z", "a/b", "a.b", "größe", "two words", "0", "=1+1", "kind", "__tuple__"]
ODD_KEYS = [[3, 1], [10, 2], [1, "a"], [""], ["a\0b"], [(1, 2)], ["a" * 300]]
DTYPES = [
    np.float16,
    np.float32,
    np.float64,
    np.uint8,
    np.int8,
    np.uint16,
    np.int32,
    np.int64,
    bool,
]
OPTIONS = [
    None,
    True,
    3,
    0.1,
    np.inf,
    "text",
    (5, 9),
    [5, 9],
    [(1, 2), [3]],
    {1: "a"},
    np.float32(2),
]
OPTIONS += [{"__tuple__": [1]}, np.arange(4.0).reshape(2, 2), np.array(["SF", "FG"]), ()]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw_leaf(rng):
    shape, kind = pick(rng, [(), (1,), (3,), (2, 2), (3, 2, 1)]), rng.integers(5)
    if kind == 0:
        return spaces.Discrete(
            rng.integers(1, 4), start=pick(rng, [0, -2, 5]), dtype=pick(rng, [np.int8, np.int64])
        )
    if kind == 1:
        counts = rng.integers(1, 4, shape or (2,))
        return spaces.MultiDiscrete(counts, start=rng.integers(-2, 3, counts.shape))
    if kind == 2:
        return spaces.MultiBinary(pick(rng, [2, [2], [2, 2]]))
    dtype = np.dtype(pick(rng, DTYPES))
    bounds = {"f": [(-np.inf, np.inf), (0, np.inf), (-0.1, 0.3), (-3000, 7000)], "b": [(0, 1)]}
    low, high = pick(
        rng,
        bounds.get(
            dtype.kind,
            [(0, 1), (1, 100), (0, np.iinfo(dtype if dtype.kind in "iu" else int).max // 2)],
        ),
    )
    return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype.type)


def draw_space(rng, depth=2):
    kind = rng.integers(4) if depth else 0
    if kind == 0:
        return draw_leaf(rng)
    if kind == 1:
        return spaces.Tuple([draw_space(rng, depth - 1) for _ in range(rng.integers(3))])
    keys = (
        pick(rng, ODD_KEYS)
        if rng.random() < 0.2
        else rng.choice(KEYS, rng.integers(1, 4), False).tolist()
    )
    return spaces.Dict([(key, draw_space(rng, depth - 1)) for key in keys])


def same(a, b):
    """Equal, and of the same types throughout."""
    return repr(jax.tree.map(lambda x: x.item() if isinstance(x, np.generic) else x, a)) == repr(b)


def drawn_task(seed):
    rng = np.random.default_rng(seed)

    class Drawn(gymnasium.Env):
        observation_space, action_space = draw_space(rng), draw_leaf(rng)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.observation_space.seed(int(self.np_random.integers(99)))
            return self.observation_space.sample(), {}

        def step(self, action):
            assert self.action_space.contains(action), (self.action_space, action)
            reward = float(np.tanh(np.sum(action, dtype=float)))
            return self.observation_space.sample(), reward, self.np_random.random() < 0.3, False, {}

    return Drawn


def learner(task):
    ends = task.observation_space, task.action_space
    model = rlkit.actor_critic(*ends, hidden=(), head_scale=1.0, scale_actions=False)
    return rlkit.A3C(model, optimizer="sgd")


def assert_same_space(got, expected):
    assert got == expected
    assert not isinstance(expected, spaces.Dict) or list(got) == list(expected)


@pytest.mark.slow
def test_drawn_spaces_reach_the_policy_and_survive_json_or_are_refused():
    accepted, key = 0, jax.random.key(0)
    for seed in range(30):
        task = drawn_task(seed)
        try:
            with rlkit.envs.make(task).open(1, 0) as pool:
                algo, observation = learner(task), pool.reset()
        except InputError as error:
            causes = "keys of a Dict", "holds no numbers", "cannot hand to the policy unchanged"
            assert any(cause in str(error) for cause in causes), (seed, error)
            continue
        state = jax.eval_shape(algo.init, key)
        step = jax.eval_shape(algo.act, state, (), observation, np.ones(1, bool), key)
        assert step.env_action.shape == (1, *task.action_space.shape), seed
        for space in (task.observation_space, task.action_space):
            assert_same_space(build_space(json.loads(json.dumps(describe_space(space)))), space)
        accepted += 1
    assert 15 <= accepted < 30


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 4, 25], ids=["slashes", "reserved keys", "numbers as keys"])
def test_drawn_spaces_train_save_load_and_act_the_same(seed, tmp_path, monkeypatch):
    task = drawn_task(seed)
    monkeypatch.setitem(gymnasium.registry, "Drawn-v0", EnvSpec("Drawn-v0", task))
    options = {"num_envs": 1, "rollout_length": 4, "out": tmp_path, "progress": False}
    run = rlkit.train(learner(task), "Drawn-v0", steps=4, **options)
    loaded = rlkit.load(tmp_path)
    assert loaded.algo == run.algo
    assert_same_space(loaded.algo.model.observation_space, task.observation_space)
    assert_same_space(loaded.algo.model.action_space, task.action_space)
    played = (x.evaluate(episodes=3, num_envs=1, deterministic=False) for x in (run, loaded))
    np.testing.assert_array_equal(*played)
    with contextlib.suppress(rlkit.ResumeWarning):  # one space object serves every instance
        assert rlkit.resume(tmp_path, steps=8, progress=False).state.updates == 2


def test_keys_that_would_share_a_name_in_a_checkpoint_are_refused():
    leaf = spaces.Box(0, 1, (1,))
    with pytest.raises(InputError, match="saved as 'a/b'"):
        rlkit.actor_critic(spaces.Dict({"a/b": leaf, "a": spaces.Dict(b=leaf)}), leaf)


@pytest.mark.parametrize("option", OPTIONS, ids=lambda x: type(x).__name__)
def test_an_id_with_an_option_loads_and_resumes_with_that_option(option, tmp_path, monkeypatch):
    spec = EnvSpec("Optional-v0", lambda option: Scripted())
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    train(1, env=rlkit.envs.make(spec.id, option=option), out=tmp_path)
    loaded = rlkit.load(tmp_path)
    assert loaded.settings["env"]["id"] == spec.id
    assert same(option, loaded.env.options["option"])
    saved = tomllib.loads((tmp_path / "settings.toml").read_text())["env_options"]["option"]
    assert option is None or same(option, rlkit.envs.decoded(saved))
    assert rlkit.resume(tmp_path, steps=2 * UPDATE, progress=False).state.updates == 2
