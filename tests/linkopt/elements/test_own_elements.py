"""Users' own elements, and subclasses of ours."""

from functools import cached_property

import jax.numpy as jnp
import numpy as np
import pydantic
import pytest

import linkopt
from edfa_jax import InputError
from edfa_jax.units import to_db, total_dbm
from linkopt import Amplifier, Element, Fiber, Filter, Launch, Limit, Link, evaluate, optimize

RAMP = np.linspace(-1, 1, 24)


class Tap(Element):
    loss_db: linkopt.PerChannelValue = 1.0
    most_dbm: float | None = None
    optimize_loss_db: tuple[float, float] | None = None

    def transmit(self, light):
        return light.attenuated(self.loss_db), {"tapped_dbm": to_db(light.total_mw.sum())}

    def limits(self, context):
        if self.most_dbm is not None:
            yield Limit("tapped_dbm", 1, self.most_dbm, f"{context.label}: the tap's rating")


def spans(middle):
    return [Fiber(length_km=80), middle, Amplifier(gain_db=17, noise_figure_db=5)] * 2


def test_an_own_element_acts_as_the_built_in_one_does(plan, tmp_path):
    own, known = (Link(plan, spans(kind(loss_db=1 + RAMP))) for kind in (Tap, Filter))
    assert evaluate(own).along.gsnr_db == pytest.approx(evaluate(known).along.gsnr_db, abs=1e-4)
    linkopt.save(own, tmp_path / "link.toml")
    assert linkopt.load(tmp_path / "link.toml") == own


def test_its_variables_move_and_its_limits_hold(plan):
    tap = Tap(most_dbm=8, optimize_loss_db=(0.5, 3))
    best = optimize(Link(plan, [tap, Amplifier(gain_db=1, noise_figure_db=5)]))
    assert total_dbm(best.launch_dbm) == pytest.approx(8, abs=0.002)
    assert best.link.elements[0].loss_db == pytest.approx([0.5] * 24, abs=0.01)
    assert "element 1 (tap): the tap's rating" in best.binding


def test_a_changed_constant_is_never_served_from_old_code(plan):
    loss_db = np.ones(24)

    class Global(Element):
        def transmit(self, light):
            return light.attenuated(jnp.asarray(loss_db))

    assert Link(plan, [Global()]).propagate().signal_dbm == pytest.approx(-1, abs=1e-4)
    loss_db[:] = 2
    assert Link(plan, [Global()]).propagate().signal_dbm == pytest.approx(-2, abs=1e-4)


def test_a_subclass_of_fiber_is_a_fiber(plan, tmp_path):
    class Leaf(Fiber):
        type = "leaf"
        dispersion_ps_nm_km: float = 4.2

    class Thin(Fiber):
        effective_area_um2: float = 60.0

    own = Link(plan, [Fiber(length_km=50), Leaf(length_km=20), Thin(length_km=10)], Launch())
    fibers = [
        Fiber(length_km=20, dispersion_ps_nm_km=4.2),
        Fiber(length_km=10, effective_area_um2=60),
    ]
    known = evaluate(own.replace(elements=[own.elements[0], *fibers]))
    linkopt.save(own, tmp_path / "link.toml")
    for link in (own, linkopt.load(tmp_path / "link.toml")):
        assert evaluate(link).gsnr_db == pytest.approx(known.gsnr_db, abs=1e-4)
        assert evaluate(link).signal_dbm == pytest.approx(-16, abs=0.5)


class Derived(Element):
    first_db: float
    second_db: pydantic.PositiveFloat | None = None
    third_db: linkopt.PerChannelValue | None = None
    _first_db: float = 0.0
    _table = np.zeros(3)

    def model_post_init(self, context):
        self._first_db = self.first_db

    @cached_property
    def sum_db(self):
        return self._first_db + self.second_db

    def transmit(self, light):
        return light.attenuated(self.sum_db + self.third_db + self._table[0])


def test_derived_and_optional_numbers_are_each_elements_own(plan):
    elements = [Derived(first_db=db, second_db=1, third_db=RAMP) for db in (1, 5)]
    assert elements[0].sum_db == 2
    link = Link(plan, elements)
    assert link.propagate().signal_dbm == pytest.approx(-8 - 2 * RAMP, abs=1e-4)
    changed = {"derived": {"first_db": 2, "second_db": 3, "third_db": 0}}
    assert link.propagate(parameters=changed).signal_dbm == pytest.approx(-10, abs=1e-4)


def test_changed_numbers_are_stated_as_given_however_small(plan):
    link = Link(plan, [Fiber(length_km=90.1), Tap(loss_db=2e-6)])
    fiber, tap = link.with_parameters(
        {"fiber": {"length_km": 0.01}, "tap": {"loss_db": 3e-6}}
    ).elements
    assert (fiber.length_km, tap.loss_db) == (0.01, 3e-6)


class Named(Element):
    def transmit(self, light):
        return light.attenuated({"short": 1, "long": 5}[self.name])


class Stale(Element):
    loss_db: float = 3.0
    _gain: float = 1.0

    @pydantic.model_validator(mode="after")
    def _derive(self):
        self._gain = 10 ** (-self.loss_db / 10)
        return self

    def transmit(self, light):
        return light.scaled(self._gain)


class Counted(Tap):
    ways: int = 2
    optimize_ways: tuple[float, float] = (1, 4)


class Attenuator(Tap):
    pass


class Inert(Element):
    loss_db: float = 3.0


class Forgetful(Element):
    def transmit(self, light):
        return light.signal_mw


class Branching(Element):
    loss_db: float = 3.0

    def transmit(self, light):
        return light.attenuated(self.loss_db) if self.loss_db > 0 else light


class Overriding(Fiber):
    def transmit(self, light):
        return light


@pytest.mark.parametrize(
    ("element", "cause"),
    [
        (Inert(), "element 2 .*`Inert` has no `transmit"),
        (Element(), "element 2 .* has no `transmit"),
        (Forgetful(), "element 2 .* takes a `Light` and gives one"),
        (Branching(), "element 2 .* `jax.numpy`"),
        (Overriding(length_km=1), "element 2 .* does not call the `transmit`"),
        (Named(name="long"), "element 2 .* cannot read `name`"),
        (Stale(), "element 2 .* `_gain` is a stored value"),
        (Counted(), "element 2 .* `optimize_ways` can move only"),
        (Attenuator(), "element 2 .* already use the name `attenuator`"),
        (lambda light: light, "element 2 is a function"),
    ],
)
def test_what_is_no_usable_element_is_refused(plan, element, cause):
    with pytest.raises(InputError, match=cause):
        Link(plan, [Fiber(length_km=1), element]).propagate()


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (Fiber, {"length_km": None}),
        (Fiber, {"length_km": 1, "loss_db_per_km": None}),
        (Amplifier, {"gain_db": 18, "tilt_db": None}),
        (Filter, {"loss_db": None}),
        (linkopt.Channels, {"frequency_thz": [193], "baud_gbd": None}),
        (linkopt.Robust, {"aging_db": None}),
    ],
)
def test_none_is_refused_where_a_number_is_needed(kind, values):
    with pytest.raises(InputError, match=f"`{list(values)[-1]}` is None"):
        kind(**values)
