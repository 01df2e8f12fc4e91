import dataclasses
from typing import Annotated, Optional

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rlkit.hyperparameters import Configurable, describe_settings, setting, traced_settings


class Base(Configurable):
    rate: float = setting(0.5, above=0, at_most=1)
    steps: int = setting(3, at_least=1, below=10)


class Settings(Base):
    limit: "float | None" = None
    shuffle: bool = True
    mode: str = setting("fast", choices=("fast", "exact"))

    def check(self):
        if self.mode == "exact" and self.shuffle:
            raise ValueError("exact cannot shuffle")


def test_floats_are_leaves_and_the_rest_is_static():
    assert jax.tree.leaves(Settings(limit=2)) == [0.5, 2.0]
    assert jax.tree.structure(Settings(rate=1)) == jax.tree.structure(Settings())
    assert jax.tree.structure(Settings(steps=4)) != jax.tree.structure(Settings())
    assert jax.tree.map(lambda x: x / 2, Settings(limit=2, steps=4)) == Settings(
        rate=0.25, limit=1, steps=4
    )


def test_settings_are_described_by_their_types():
    class Named(Settings):
        names: tuple[str, ...] = ()
        widths: tuple[int, ...] = ()
        share: float = setting(0.5, static=True)

    kinds = [rule.kind for rule in describe_settings(Named).values()]
    assert kinds == ["float", "int", "float", "bool", "str", "names", "other", "float"]
    assert traced_settings(Named) == ("rate", "limit")


def test_check_can_put_a_field_into_its_normal_form():
    class Named(Base):
        names: tuple[str, ...] = ()

        def check(self):
            self.assign(names=tuple(sorted(self.names)))

    assert Named(names=["b", "a"]) == Named().replace(names=("a", "b"))


def test_no_kind_of_number_compiles_again(compilations):
    product = jax.jit(lambda s: s.rate * s.steps)
    rates = [1, np.float64(0.25), jnp.float32(0.125), np.array(1)]
    product(Settings())
    with compilations() as names:
        results = [product(Settings(rate=rate, steps=3.0)) for rate in rates]
    assert results == [3, 0.75, 0.375, 3] and not names


def test_tracers_arrays_and_placeholders_pass():
    rates = np.float32([0.25, 1])
    assert jax.vmap(lambda r: Settings().replace(rate=r).rate * 2)(rates).tolist() == [0.5, 2]
    assert jax.vmap(lambda s: s.rate * s.steps)(Settings(rate=[0.25, 1])).tolist() == [0.75, 3]
    assert jax.eval_shape(lambda s: s, Settings()).rate.shape == ()


def test_replace_leaves_the_original_frozen():
    original = Settings(steps=5)
    assert original.replace(rate=1) == Settings(steps=5, rate=1) and original.rate == 0.5
    with pytest.raises(dataclasses.FrozenInstanceError):
        original.rate = 1


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"rate": 99}, ValueError, "rate must be above 0 and at most 1, got 99"),
        ({"rate": 0}, ValueError, "rate must be above 0"),
        ({"rate": np.array([0.5, 2])}, ValueError, "rate must be above 0"),
        ({"rate": "0.5"}, TypeError, "rate must be a number"),
        ({"rate": True}, TypeError, "rate must be a number"),
        ({"rate": None}, TypeError, "rate must be a number"),
        ({"limit": np.nan}, ValueError, "limit must be finite"),
        ({"limit": 1e39}, ValueError, "limit must be finite"),
        ({"steps": 10}, ValueError, "steps must be at least 1 and below 10"),
        ({"steps": 2.5}, ValueError, "steps must be a whole number"),
        ({"steps": True}, TypeError, "steps must be a whole number"),
        ({"shuffle": "no"}, TypeError, "shuffle must be True or False"),
        ({"mode": "exakt"}, ValueError, "did you mean 'exact'"),
        ({"mode": print}, ValueError, "unknown mode"),
        ({"mode": "exact"}, ValueError, "cannot shuffle"),
        ({"rat": 1}, TypeError, "no setting 'rat'; did you mean 'rate'"),
    ],
)
def test_bad_values_are_named(values, error, message):
    for build in (Settings, Settings().replace):
        with pytest.raises(error, match=message):
            build(**values)


def test_every_way_to_declare_a_float_is_traced_and_keeps_its_bounds():
    class Spelled(Base):
        first: None | float = 1.0  # noqa: RUF036
        second: Annotated[float, "metres"] = setting(2.0, at_most=5)
        third: "Optional[Annotated[float, 'seconds']]" = 3.0  # noqa: UP045
        rate: float = 0.25
        steps = 5

    assert jax.tree.leaves(Spelled()) == [0.25, 1, 2, 3] and Spelled().steps == 5
    for name, value in {"rate": 7, "second": 7, "steps": 10, "first": "1", "third": np.nan}.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            Spelled(**{name: value})
    assert (Base().rate, Base().steps) == (0.5, 3)


def test_a_count_cannot_be_traced_and_a_bound_cannot_be_misspelt():
    with pytest.raises(TypeError, match=r"steps.*before tracing"):
        jax.eval_shape(lambda n: Settings(steps=n), 3)
    with pytest.raises(TypeError, match="at_least"):
        setting(1, atleast=0)


def test_a_number_of_low_precision_is_a_number():
    assert Base(rate=jnp.bfloat16(0.5)).rate == 0.5
