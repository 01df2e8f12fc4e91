import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlkit import envs


def play(env, policy, steps):
    """200 episodes of `policy(first observation, observation)`, as `[200, steps]`."""

    def episode(key):
        def advance(carry, _):
            state, observation, *outcome = env.step(carry[0], policy(start[1], carry[1]), key)
            return (state, observation), (carry[1], *outcome)

        start = env.reset(key)
        return jax.lax.scan(advance, start, length=steps)[1]

    return jax.device_get(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 200)))


@pytest.mark.parametrize("delay", [0, 10])
def test_recall_shows_the_cue_once_and_pays_for_it_after_the_delay(delay):
    env = envs.make("rlkit:Recall", delay=delay)
    seen, reward, terminated, truncated = play(env, lambda first, _: 1 * (first[0] > 0), delay + 1)
    last = np.tile(np.arange(delay + 1) == delay, (200, 1))
    for array in (reward, terminated, seen[..., 1]):
        np.testing.assert_array_equal(array, last)
    assert not seen[:, 1:, 0].any() and not truncated.any()
    assert 70 < (seen[:, 0, 0] == 1).sum() < 130
    assert not play(env, lambda first, _: 1 * (first[0] < 0), delay + 1)[1].any()


def test_every_ball_can_be_caught_from_the_pixels_and_a_miss_pays_nothing():
    def follow(_, image):
        return 1 + jnp.sign(image[:-1, :, 0].max(0).argmax() - image[-1, :, 0].argmax())

    env = envs.make("rlkit:Catch")
    seen, reward, terminated, _ = play(env, follow, 7)
    assert reward[:, -1].all() and terminated[:, -1].all() and not terminated[:, :-1].any()
    columns = seen[:, 0, 0, :, 0].argmax(-1)
    assert set(columns) == set(range(8))
    np.testing.assert_array_equal(play(env, lambda *_: 1, 7)[1].sum(1), columns == 4)


@pytest.mark.parametrize("name", ["rlkit:Recall", "rlkit:Catch"])
def test_the_picture_follows_the_state(name):
    env, key = envs.make(name), jax.random.key(0)
    states = jax.jit(lambda: (state := env.reset(key)[0], env.step(state, 0, key)[0]))()
    before, after = map(env.render, states)
    assert before.dtype == np.uint8 and before.shape[2] == 3 and (before != after).any()
