"""Objectives and constraints that read settings and the light along the line."""

import json

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from edfa_jax import InputError
from edfa_jax.terminal import print_json
from edfa_jax.units import to_db, to_linear
from linkopt import (
    Amplifier,
    Channels,
    Constraint,
    Fiber,
    Launch,
    Link,
    Pump,
    evaluate,
    free_settings,
    optimize,
    repeat,
    set_all,
)
from linkopt.objectives import NAMES
from linkopt.objectives.built_in import OBJECTIVES


def pumped(power_mw=200.0, **launch):
    """Two spans with a backward pump each, in the shape of the manual's example."""
    fiber = Fiber(length_km=100, pumps=[Pump(frequency_thz=206, power_mw=power_mw)])
    elements = repeat([fiber, Amplifier(gain_db=13, noise_figure_db=5)], count=2, tied=True)
    return Link(Channels(first_thz=192, spacing_ghz=100, count=16), elements, Launch(**launch))


def pump_mw(received, seen):
    return seen.settings["fiber"]["pump_power_mw"].sum()


def capacity_per_watt(received, seen):
    bits = jnp.log2(1 + 10 ** (received.gsnr_db / 10)).sum()
    return bits / (20 + 0.004 * pump_mw(received, seen))


def stated_per_watt(link):
    """The same figure, from an evaluation and from what the link states."""
    total_mw = sum(fiber.pumps[0].power_mw for fiber in link.elements[::2])
    return np.log2(1 + to_linear(evaluate(link).gsnr_db)).sum() / (20 + 0.004 * total_mw)


def test_capacity_per_watt_matches_a_scalar_search_and_is_reported(capsys):
    held = {"power_dbm": -4, "fixed_thz": pumped().frequency_thz}
    link = free_settings(pumped(**held), "pumps")
    result = optimize(link, capacity_per_watt)
    truth = minimize_scalar(
        lambda mw: -stated_per_watt(pumped(mw, **held)), bounds=(0, 500), options={"xatol": 2}
    )
    assert result.converged
    assert 20 < truth.x < 480
    # At a GSNR near 25 dB, 0.01 dB is 0.04% of the capacity.
    assert stated_per_watt(result.link) == pytest.approx(-truth.fun, rel=4e-4)

    stated = {"given": stated_per_watt(link), "optimized": stated_per_watt(result.link)}
    assert stated["optimized"] > 1.002 * stated["given"]
    assert result.objective_value == pytest.approx(stated, rel=1e-5)
    print_json(result.to_dict())
    assert json.loads(capsys.readouterr().out)["objective_value"] == pytest.approx(stated, rel=1e-5)
    assert f"{stated['optimized']:g}" in result._repr_html_()


@pytest.mark.parametrize("budget_mw", [100, 300, 450])
def test_a_pump_budget_is_spent_and_kept(budget_mw):
    budget = Constraint(pump_mw, upper=budget_mw, name="pump power")
    result = optimize(free_settings(pumped(), "pumps"), constraints=[budget])
    spent_mw = sum(fiber.pumps[0].power_mw for fiber in result.link.elements[::2])
    assert result.converged
    assert 0.99 * budget_mw < spent_mw <= budget_mw * 1.00003
    best_db = optimize(pumped(budget_mw / 2)).gsnr_db.min()
    assert result.gsnr_db.min() == pytest.approx(best_db, abs=0.01)
    if budget_mw < 400:  # Above the given power, the least change stops just short of the budget.
        assert f"pump power: at most {budget_mw}" in result.binding
    assert result.baselines["given"].meets_limits == (budget_mw > 400)
    assert result.objective_value is None


def test_a_fiber_reads_its_pumps_in_mw_and_keeps_their_total():
    assert np.ravel(pumped().observe().readings["fiber"]["pump_total_mw"]).tolist() == [200, 200]
    result = optimize(set_all(free_settings(pumped(), "pumps"), max_total_pump_mw=150))
    assert result.link.elements[0].pumps[0].power_mw == pytest.approx(150, abs=0.01)


def test_freed_pumps_keep_a_stated_range_and_take_in_their_power(chain):
    pumps = [
        Pump(frequency_thz=205, power_mw=100),
        Pump(frequency_thz=206, power_mw=600),
        Pump(frequency_thz=207, power_mw=100, optimize_power_mw=(50, 150)),
    ]
    link = free_settings(chain().replace(elements=[Fiber(length_km=80, pumps=pumps)]), "pumps")
    ranges = [pump.optimize_power_mw for pump in link.elements[0].pumps]
    assert ranges == [(0, 500), (0, 600), (50, 150)]
    with pytest.raises(InputError, match="no pumps"):
        free_settings(chain(), "pumps")


SCALE = np.ones(1)
"""Changes the unit of `signal` in place, which compiles nothing."""


def signal(received):
    return SCALE * received.signal_dbm


@pytest.mark.parametrize("scale", [1e-6, 1, 1e4])
@pytest.mark.parametrize(
    ("key", "bound_dbm"), [("upper", -1), ("upper", -3), ("lower", 6), ("lower", 0.01)]
)
def test_a_constraint_is_met_as_closely_as_the_manual_says(chain, scale, key, bound_dbm):
    SCALE[:] = scale
    result = optimize(chain(), constraints=[Constraint(signal, **{key: scale * bound_dbm})])
    miss = scale * (result.signal_dbm - bound_dbm) * (1 if key == "upper" else -1)
    assert result.converged
    assert -0.01 * scale < miss.max() <= max(3e-5 * abs(scale * bound_dbm), 5e-4)
    assert miss.max() < scale * min(5e-4, 0.01 * abs(bound_dbm))


def test_a_constraint_leaves_out_a_dark_channel_but_not_a_total_that_includes_it(chain):
    def each_and_total(received):
        return received.signal_dbm, to_db(to_linear(received.signal_dbm).sum())

    floors = Constraint(each_and_total, lower=[6] * 24 + [20])
    result = optimize(chain(launch={"dark_thz": [193]}), constraints=[floors])
    assert np.nanmin(result.signal_dbm) > 6 - 1e-3
    assert to_db(np.nansum(to_linear(result.signal_dbm))) == pytest.approx(20, abs=1e-3)


def test_constraints_that_cannot_hold_or_are_malformed_are_refused(chain):
    SCALE[:] = 1
    with pytest.raises(InputError, match=r"(?s)conflict.*received: at least 6.*`max_dbm`"):
        optimize(
            chain(launch={"max_dbm": 2}), constraints=[Constraint(signal, lower=6, name="received")]
        )
    with pytest.raises(InputError, match="both signs"):
        optimize(chain(), constraints=[Constraint(signal, upper=1e-10)])
    with pytest.raises(InputError, match="24 value"):
        optimize(chain(), constraints=[Constraint(signal, upper=[1, 2])])
    with pytest.raises(InputError, match="`Constraint` needs"):
        Constraint(signal)
    with pytest.raises(InputError, match="as a list"):
        optimize(chain(), constraints=[signal])


def test_the_commands_know_every_objective():
    assert tuple(OBJECTIVES) == NAMES
