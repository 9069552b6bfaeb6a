"""What was measured of each unit, beside what was measured of its fleet."""

import warnings
from dataclasses import replace

import numpy as np
import pytest

import edfa_jax
from edfa_jax import InputError, Measurements
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the measured")


def test_a_unit_answers_only_in_the_band_of_its_kind():
    low_thz = toy.GRID_THZ[::4] - 5
    parts = [
        toy.measure(8, grid_thz=toy.GRID_THZ[::4]),
        toy.measure(8, grid_thz=toy.GRID_THZ[:24:4], units=("b",)),
        replace(toy.measure(8, grid_thz=toy.GRID_THZ[::4], units=("l",)), frequency_thz=low_thz),
    ]
    model = edfa_jax.train(Measurements.concatenate(parts))
    with pytest.raises(InputError, match=r"186\.\d+ THz, lie outside `a`'s measured band of 191"):
        edfa_jax.predict(model, replace(parts[0], frequency_thz=low_thz))
    with warns("outside_unit_range", "use b at"):
        edfa_jax.predict(model, replace(parts[0], unit=parts[1].unit))


def test_a_unit_that_leans_on_its_fleet_says_so_until_it_is_measured_there():
    data = toy.measure(80, units=("a", "b"))
    high = (data.unit == "b") & (data.gain_db > 18)
    model = edfa_jax.train(data[~high])
    with warns("outside_unit_range", "use b at"):
        edfa_jax.predict(model, data[high])
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*only other units")
        edfa_jax.predict(model, data[~high])
        edfa_jax.predict(edfa_jax.adapt(model, data[high]), data)


def test_a_unit_borrows_a_control_mode_only_from_units_like_it():
    data = toy.measure(24, units=("a", "b"), grid_thz=toy.GRID_THZ[::4])

    def trained(slope_db):
        of_b = data.unit == "b"
        output_dbm = data.output_dbm + of_b[:, None] * slope_db * np.linspace(-1, 1, 12, dtype="f")
        power_dbm = np.where(of_b, data.total_input_dbm + data.gain_db, np.nan)
        gain_db = np.where(of_b, np.nan, data.gain_db)
        changes = {"output_dbm": output_dbm, "gain_db": gain_db, "output_power_dbm": power_dbm}
        return edfa_jax.train(replace(data, **changes))

    with warns("outside_unit_range"):
        error_db = edfa_jax.predict(trained(0), data).output_dbm - data.output_dbm
    assert np.nanmean(np.abs(error_db[data.unit == "b"])) < 0.3
    with pytest.raises(InputError, match="`b` was never measured at constant gain"):
        edfa_jax.predict(trained(2), data)


def test_training_says_when_flat_gain_does_as_well(monkeypatch):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (200, 200))
    with warns("no_better_than_flat"):
        model = edfa_jax.train(toy.measure(9), architecture="paper")
    assert "flat gain" in model.info.provenance["cautions"][0]
    assert "cautions" not in edfa_jax.train(toy.measure(9)).info.provenance
