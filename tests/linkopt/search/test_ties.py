"""Tied settings, against SciPy's search over links that state the common value in every copy."""

import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar

import linkopt
from edfa_jax import InputError
from linkopt import Amplifier, Equalizer, Fiber, Launch, Link, optimize, repeat, set_all, tie
from linkopt.search.variables import Variables

SAME_DB = 0.01
"""What the least change may give up."""


def values_of(link, key):
    return np.array([getattr(each, key) for each in link.elements if hasattr(each, key)])


def cable(plan, launch):
    """Thirty spans whose repeaters share one tilt. Raman scattering tilts each span a little."""
    repeater = Amplifier(gain_db=12, noise_figure_db=4.5, optimize_tilt_db=(-1, 1))
    return Link(plan, repeat([Fiber(length_km=60), repeater], count=30, tied=True), launch)


@pytest.mark.parametrize("launch_moves", [False, True])
def test_a_cable_with_one_tilt_matches_a_scalar_search(plan, launch_moves):
    link = cable(plan, Launch(power_dbm=0, fixed_thz=None if launch_moves else plan.grid_thz()))

    def loss_db(tilt_db):
        stated = set_all(link, tilt_db=tilt_db, optimize_tilt_db=None)
        return -float((optimize(stated) if launch_moves else stated.propagate()).gsnr_db.min())

    truth = minimize_scalar(loss_db, bounds=(-1, 1), options={"xatol": 1e-3})
    result = optimize(link)
    assert result.converged
    assert truth.fun < loss_db(0.0) - 3 * SAME_DB
    assert result.gsnr_db.min() == pytest.approx(-truth.fun, abs=SAME_DB)
    (tilt_db,) = set(values_of(result.link, "tilt_db"))
    assert [row["value"] for row in result.settings] == [tilt_db] * 30
    assert -loss_db(tilt_db) == pytest.approx(result.gsnr_db.min(), abs=0.002)


def test_a_loop_with_one_equalizer_matches_a_search_over_its_attenuations(plan):
    lit, grid_thz = np.arange(24) % 5 == 0, plan.grid_thz()
    ripple_db = 0.6 * np.sin(np.arange(24))
    amplifier = Amplifier(gain_db=20, noise_figure_db=5, gain_ripple_db=ripple_db)
    equalizer = Equalizer(attenuation_db=2, optimize_attenuation_db=(0, 5))
    elements = repeat([Fiber(length_km=90), amplifier, equalizer], count=6, tied=True)
    launch = Launch(power_dbm=1, dark_thz=grid_thz[~lit], fixed_thz=grid_thz[lit])
    link = Link(plan, elements, launch)

    def above_floor_db(unknowns):
        attenuation_db = np.full(24, 2.0)
        attenuation_db[lit] = unknowns[1:]
        gsnr_db = set_all(link, attenuation_db=attenuation_db).propagate().gsnr_db
        return np.asarray(gsnr_db, float)[lit] - unknowns[0]

    truth = minimize(
        lambda unknowns: -unknowns[0],
        [10, *2 + ripple_db[lit]],
        method="SLSQP",
        bounds=[(0, 40)] + [(0, 5)] * lit.sum(),
        constraints={"type": "ineq", "fun": above_floor_db},
        options={"eps": 2e-3, "ftol": 1e-4},
    )
    result = optimize(link)
    assert truth.success
    assert result.converged
    assert -truth.fun > result.baselines["given"].summary["min_gsnr_db"] + 0.1
    assert result.summary["min_gsnr_db"] == pytest.approx(-truth.fun, abs=SAME_DB)
    assert not np.ptp(values_of(result.link, "attenuation_db"), axis=0).any()


@pytest.fixture
def named(chain):
    """Three spans, whose amplifiers a, b and c differ in their tilts and in the tilts' ranges."""
    elements = list(chain(3).elements)
    for index, name, tilt_db, lowest_db in ((1, "a", 1, -2), (3, "b", 2, -2), (5, "c", 0.4, 0.3)):
        changes = {"name": name, "tilt_db": tilt_db, "optimize_tilt_db": (lowest_db, 2)}
        elements[index] = elements[index].replace(**changes)
    return chain(3).replace(elements=elements)


def test_named_elements_share_a_value_within_all_their_ranges(named):
    link = tie(named, "a", "c")
    result = optimize(link)
    a_db, b_db, c_db = values_of(result.link, "tilt_db")
    assert a_db == c_db == pytest.approx(0.3)
    assert abs(b_db - a_db) > 0.1
    assert [row["given"] for row in result.settings] == [1, 2, 0.4]
    given = linkopt.evaluate(named)
    assert result.baselines["given"].gsnr_db == pytest.approx(given.gsnr_db)
    assert not result.baselines["given"].meets_limits


def test_a_second_tie_joins_the_first(named):
    link = tie(tie(named, "a", "b"), ["b", "c"])
    assert Variables(link).free.sum() == 24 + 1


def test_ties_that_cannot_hold_are_refused(named):
    with pytest.raises(InputError, match="no element is named `d`"):
        tie(named, "a", "d")
    elements = list(named.elements)
    elements[1] = elements[1].replace(tilt_db=0, optimize_tilt_db=(-1, 0))
    with pytest.raises(InputError, match="tied to"):
        optimize(tie(named.replace(elements=elements), "a", "c"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"tilt_step_db": 0.3}, "step of 0.3 and .* no step"), ({"optimize_tilt_db": None}, "range")],
)
def test_tied_elements_that_cannot_move_together_are_refused(named, change, cause):
    elements = list(named.elements)
    elements[1] = elements[1].replace(**change)
    with pytest.raises(InputError, match=cause):
        optimize(tie(named.replace(elements=elements), "a", "c"))


def test_a_tied_repeat_in_a_file_stays_tied_when_saved(tmp_path):
    (tmp_path / "cable.toml").write_text(
        """
        channels = { first_thz = 191.4, spacing_ghz = 200, count = 24 }
        [[element]]
        type = "repeat"
        count = 3
        tied = true
        element = [
          { type = "fiber", length_km = 90 },
          { type = "amplifier", gain_db = 18, noise_figure_db = 5, tilt_db = 1 },
        ]
        """
    )
    linkopt.save(linkopt.load(tmp_path / "cable.toml"), tmp_path / "again.toml")
    link = linkopt.free_settings(linkopt.load(tmp_path / "again.toml"), "gains", "tilts")
    assert Variables(link).free.sum() == 24 + 2
