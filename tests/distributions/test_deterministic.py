import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rlkit.distributions import Deterministic, clip_actions
from tests.strict import strict_mode


def test_every_draw_is_the_value():
    p = Deterministic([[1.0, 2.0], [3.0, 4.0]])
    assert p.batch_shape == (2,)
    assert p[1].sample(jax.random.key(0)).tolist() == p[1].mode().tolist() == [3, 4]


def test_what_needs_a_density_is_refused():
    p = Deterministic([1.0])
    assert not p.has_density
    calls = [
        (p.log_prob, 1.0),
        (p.prob, 1.0),
        (p.sample_and_log_prob, None),
        (p.kl, p),
        (p.entropy,),
    ]
    for method, *arguments in calls:
        with pytest.raises(TypeError, match="Deterministic distribution has no"):
            method(*arguments)


def test_clipping_is_by_entry_and_keeps_the_dtype():
    actions = np.float32([[-3, -3], [0.5, 3]])
    with strict_mode():
        clipped = jax.jit(clip_actions)(actions, np.array([-1, -np.inf]), 2.0)
    assert_array_equal(clipped, np.float32([[-1, -3], [0.5, 2]]), strict=True)


def test_bad_bounds_are_named():
    with pytest.raises(ValueError, match="low must be at most high"):
        clip_actions([0.0], 1.0, -1.0)
    with pytest.raises(ValueError, match="shape"):
        clip_actions(np.zeros((3, 1)), np.zeros(3), 1.0)
