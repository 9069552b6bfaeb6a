"""Interference from the true power profile, judged by brute force and by closed forms."""

import jax
import numpy as np
import pytest

import linkopt
from benchmarks.random_spans import errors_db, fiber_of, random_span
from linkopt import Amplifier, Attenuator, Channels, Fiber, Launch, Link, LumpedLoss, Physics
from linkopt.elements.fiber import method
from linkopt.elements.fiber.effects.base import EFFECTS, Effect

PLAN = Channels(first_thz=192, spacing_ghz=75, count=24, baud_gbd=64)
LAUNCH = Launch(power_dbm=5 + 2 * np.sin(np.arange(24)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("wide", "sections"), [(False, 1), (True, 3)])
def test_random_span_agrees_with_brute_force(wide, sections, seed):
    link = random_span(np.random.default_rng(seed), wide=wide, sections=sections, count=24)
    signal_db, interference_db, _ = errors_db(link, victims=2)
    assert signal_db < 0.02
    assert interference_db < 0.1


def test_a_compensating_fiber_and_an_attenuator_are_part_of_the_span():
    compensating = Fiber(length_km=6, dispersion_ps_nm_km=-100, effective_area_um2=20)
    link = Link(PLAN, [Fiber(length_km=30), Attenuator(loss_db=1), compensating], LAUNCH)
    assert max(errors_db(link, victims=2)) < 0.1


@pytest.mark.parametrize("kind", ["standard", "NZDSF"])
def test_a_span_is_the_same_in_any_number_of_sections(kind):
    def fibers(*lengths_km):
        return [fiber_of(kind, length_km) for length_km in lengths_km]

    splice = LumpedLoss(position_km=20, loss_db=1.5)
    whole = linkopt.evaluate(Link(PLAN, [fiber_of(kind, 80, lumped_losses=[splice])], LAUNCH))
    cut = [*fibers(0.001, 4.999, 15), Attenuator(loss_db=1.5), *fibers(0, 30, 30)]
    parts = linkopt.evaluate(Link(PLAN, cut, LAUNCH))
    assert parts.signal_dbm == pytest.approx(whole.signal_dbm, abs=0.002)
    assert parts.gsnr_db == pytest.approx(whole.gsnr_db, abs=0.002)
    assert -np.diff(parts.along.total_dbm, axis=0)[2] == pytest.approx(1.5, abs=1e-4)
    assert (np.diff(parts.along.snr_nli_db, axis=0) < 1e-4).all()


def test_three_bands_at_high_power_are_the_same_in_sections():
    plan = Channels(first_thz=186.2, spacing_ghz=750, count=24, baud_gbd=140)
    whole, parts = (
        Link(plan, [Fiber(length_km=80 / n)] * n, Launch(total_dbm=26)).propagate() for n in (1, 5)
    )
    assert np.array(parts.signal_dbm) == pytest.approx(np.array(whole.signal_dbm), abs=0.01)


def test_a_patch_cord_mixes_without_dispersion():
    """With no walk-off, a lone channel loses 32/81 of its nonlinear phase squared."""
    plan = Channels(frequency_thz=[193.414489], baud_gbd=32)
    cord = Fiber(length_km=0.5, dispersion_ps_nm_km=0, loss_db_per_km=0.01)
    phase = 2 * np.pi * 2.6e-20 / (1550e-9 * 83e-12) * 500 * 0.01
    snr_db = Link(plan, [cord]).propagate(10).snr_nli_db
    assert snr_db == pytest.approx(-10 * np.log10(32 / 81 * phase**2), abs=0.02)


@pytest.mark.parametrize("lengths_km", [(0, 40), (20, 40), (60, 20)])
def test_a_span_with_its_zero_among_the_channels_agrees_with_brute_force(lengths_km):
    shifted = {"dispersion_ps_nm_km": 0.2, "dispersion_slope_ps_nm2_km": 0.07}
    fibers = [Fiber(length_km=lengths_km[0]), Fiber(length_km=lengths_km[1], **shifted)]
    link = Link(PLAN, fibers[lengths_km[0] == 0 :], LAUNCH).with_launch(
        np.array(LAUNCH.power_dbm) - 20
    )
    assert errors_db(link, victims=3)[1] < (0.6 if lengths_km[0] else 0.1)


def test_a_new_effect_is_one_class(request):
    class Bend(Effect):
        passing: np.ndarray

        @classmethod
        def prepare(cls, design):
            return cls(passing=0.5 ** (design.sections.length_km.cumsum()[:, None] / 80))

        def act(self, state):
            return state._replace(gain=state.gain * state.by_cell(self.passing))

    request.addfinalizer(lambda: EFFECTS.remove(Bend))
    link = Link(PLAN, [Fiber(length_km=80)], physics=Physics(raman=False, nonlinear=False))
    assert abs(link.propagate().signal_dbm + 19.0103).max() < 1e-3


def test_a_pad_behind_a_short_fiber_agrees_with_brute_force():
    for lead_km, loss_db in ((0.03, 25), (0.3, 15)):
        elements = [Fiber(length_km=lead_km), Attenuator(loss_db=loss_db), Fiber(length_km=200)]
        assert errors_db(Link(PLAN, elements, LAUNCH), victims=1)[1] < 0.15  # Most of it is mixing.


@pytest.mark.parametrize("conventions", [None, "gnpy"])
def test_matrices_too_large_to_keep_give_the_same(monkeypatch, conventions):
    def received():
        elements = [fiber_of("NZDSF", 50), Amplifier(gain_db=11), Fiber(length_km=70)]
        return Link(PLAN, elements, LAUNCH, Physics(conventions=conventions)).propagate().gsnr_db

    kept = received()
    monkeypatch.setattr(method, "_MOST_KEPT_COUPLINGS", 0)
    assert abs(received() - kept).max() < 1e-3


def test_gradients_in_the_sections_match_links_built_anew():
    elements = [Fiber(length_km=20), Attenuator(loss_db=1), fiber_of("NZDSF", 40)]
    link = Link(PLAN, [*elements, Amplifier(gain_db=14), Fiber(length_km=70)], LAUNCH)
    lit, given = np.arange(24) % 5 > 0, link.parameters["fiber"]
    steps = {"length_km": 0.5, "effective_area_um2": 1.0, "output_loss_db": 0.1}

    def worst_db(values):
        return link.propagate(lit=lit, parameters={"fiber": values}).snr_nli_db[1]

    slopes = jax.jit(jax.grad(worst_db))({key: given[key] for key in steps})
    for key, step in steps.items():
        low, high = (
            link.with_parameters({"fiber": {key: given[key] + side * step}}).propagate(lit=lit)
            for side in (-1, 1)
        )
        change_db = float(high.snr_nli_db[1] - low.snr_nli_db[1]) / 2
        assert float(slopes[key].sum()) * step == pytest.approx(change_db, rel=0.03, abs=2e-4), key


def test_a_fiber_of_no_length_has_the_gradient_of_its_span():
    link = Link(PLAN, [Fiber(length_km=0), Fiber(length_km=60)], LAUNCH)

    def snr_db(length_km):
        return link.propagate(parameters={"fiber": {"length_km": length_km}}).snr_nli_db[0]

    first, second = jax.jit(jax.jacfwd(snr_db))(np.array([0.0, 60.0]))
    assert first == pytest.approx(float(second), abs=1e-3)
