"""Comparisons cover the data, give honest intervals and name only real winners."""

import json
from dataclasses import replace

import numpy as np
import pytest
from flax import struct

import edfa_jax
from edfa_jax import InputError, Measurements, plots
from edfa_jax.comparison.design import jobs, lay_out
from edfa_jax.comparison.statistics import RecordMean, mean_interval, ratio_interval
from edfa_jax.data.scores import fit_ripple_db
from edfa_jax.models import registry
from edfa_jax.models.architecture import Architecture
from edfa_jax.models.base import Estimate, GainModel
from edfa_jax.splits import balanced_folds, loadings
from tests.edfa_jax import toy
from tests.edfa_jax.diagnostics import warns

GRID_THZ = np.linspace(192, 195, 16)
POSITION = np.linspace(-0.5, 0.5, 16)


@struct.dataclass
class RippleResponse:
    def gain_db(self, terms, drive):
        return drive.setting_db + terms


class RippleModel(GainModel):
    """The setting plus each unit's mean ripple: fitted in no time, and known in closed form."""

    weight_names = ()

    def response(self, frequency_thz):
        return RippleResponse()

    def terms(self, frequency_thz, units):
        on_plan = [np.interp(frequency_thz, self.info.frequency_thz, self.arrays[u]) for u in units]
        return np.array(on_plan, np.float32)

    def draw_terms(self, frequency_thz, units, sampler):
        raise NotImplementedError

    def estimate(self, data, unit):
        return Estimate(data.nominal_gain_db[:, None] + self.arrays[unit], None)


class Ripple(Architecture):
    def fit(self, data, info, seed, task):
        return RippleModel(info, {u: fit_ripple_db(data[r]) for u, r in data.by_unit().items()})

    def adapt(self, model, data, info, seed):
        return RippleModel(info, model.arrays | self.fit(data, info, seed, None).arrays)

    def open(self, info, arrays):
        return RippleModel(info, arrays)


@pytest.fixture(autouse=True)
def ripple(monkeypatch):
    monkeypatch.setattr(registry, "_added", {"ripple": Ripple()})


def tilted(tilts_db, count=40, seed=0):
    """Units that differ only by a tilt, read with 0.05 dB of noise."""
    random, unit = np.random.default_rng(seed), np.repeat(np.arange(len(tilts_db)), count)
    input_dbm = random.normal(-20, 2, (len(unit), 16))
    gain_db = (
        18 + np.array(tilts_db)[unit, None] * POSITION + random.normal(0, 0.05, input_dbm.shape)
    )
    names = [f"u{number:02}" for number in unit]
    return Measurements.from_arrays(
        GRID_THZ, input_dbm, input_dbm + gain_db, gain_db=18, unit=names
    )


def compare(data, **options):
    return edfa_jax.compare(data, architectures=["ripple"], **options)


def test_figures_and_link_costs_meet_their_closed_forms():
    result = compare(tilted([-1, 0, 1]))
    spread_db2 = POSITION.var() * np.var([-1, 0, 1])
    truth = {
        "intra": 0,
        "fleet": 0,
        "joint": spread_db2,
        "inter": 3 * spread_db2,
        "adapted": 0.0025,
    }
    for test, extra_db2 in truth.items():
        assert result.table["ripple"][test].mse_db2 == pytest.approx(0.0025 + extra_db2, rel=0.15)
    assert result.scored.all()
    assert result.difference(("ripple", "joint"), ("ripple", "intra")).better == ("ripple", "intra")
    assert (result.winner, len(result.leaders)) == (None, 2)  # Here `fleet` is `intra`.
    costs = compare(tilted([1, 2]), spans=4).link
    assert costs.flat_launch.ripple_db == pytest.approx(6, abs=0.1)
    assert costs.table["ripple"]["inter"].ripple_db == pytest.approx(2, abs=0.1)
    assert costs.table["ripple"]["intra"].ripple_db < 0.15


def test_a_winner_is_named_only_where_there_is_one(monkeypatch):
    monkeypatch.setattr(Ripple, "knows_units", False)
    assert compare(tilted([0, 0.3]), spans=0).winner == ("ripple", "intra")
    assert not any(compare(tilted([0, 0], seed=seed), spans=0).winner for seed in range(10))


def test_intervals_hold_the_truth_though_readings_of_a_loading_go_together():
    random, loading = np.random.default_rng(0), np.repeat(np.arange(40), 10)
    held = np.zeros(2)
    for _ in range(200):
        a, b = (
            RecordMean(random.gamma(2, 0.5, 40)[loading] * random.gamma(2, 0.5, 400), np.ones(400))
            for _ in range(2)
        )
        clusters = (loading, loading % 4)
        held += [
            x.low < 1 < x.high for x in (mean_interval(a, clusters), ratio_interval(a, b, clusters))
        ]
    assert (held >= 190).all()
    assert mean_interval(a, clusters).high < 2 * a.value


@pytest.mark.parametrize("seed", range(3))
def test_folds_share_out_the_loads_and_split_no_loading(seed):
    data = toy.measure(48, seed)
    data = Measurements.concatenate([data, data])
    fold = balanced_folds(data, 4, seed)
    assert len(set(zip(loadings(data), fold, strict=True))) == 48
    assert np.bincount(fold).tolist() == [24] * 4
    assert np.ptp(np.bincount(fold[data.lit.all(1)])) <= 2


def test_work_grows_linearly_with_the_units():
    def work(units):
        data = tilted([0] * units, 4)
        layout = lay_out(data, balanced_folds(data, 4))
        assert sorted(unit for fold in layout for unit in fold.scored) == list(data.units)
        todo = [job for fold in layout for job in jobs(fold, "ripple", True)]
        return np.array([len(todo), sum(len(job.learns) + len(job.tested) for job in todo)])

    assert (work(96) <= 2 * work(48)).all()


def test_the_users_own_split_is_kept_and_a_leak_is_named():
    data = tilted([0, 1], 12)
    labels = np.tile(["x", "x", "y"], 8)
    assert (compare(data, folds=labels, spans=0).fold == (labels == "y")).all()
    result = compare(data[labels == "x"], test=data[labels == "y"], spans=0)
    assert list(result.test_data.source[result.scored]) == list(data.source[labels == "y"])
    with warns("loading_on_both_sides", "^1 loading"):
        compare(replace(data, profile=np.full(24, "same", object)), folds=labels, spans=0)
    with pytest.raises(InputError, match="u00, u01: not scored"):
        compare(data[:12], test=data[12:])


def test_one_loading_cannot_be_compared():
    with pytest.raises(InputError, match="same loading"):
        compare(replace(tilted([0, 1], 3), profile=np.full(6, "same", object)))


def test_a_comparison_past_its_limits_is_refused(monkeypatch):
    with pytest.raises(InputError, match=r"65 units.* at most 64"):
        compare(tilted([0] * 65, 2))
    monkeypatch.setattr("edfa_jax.comparison.running.MAX_READINGS", 16 * 12)
    with pytest.raises(InputError, match=r"channels is 256.* at most 192"):
        compare(tilted([0, 1], 4), test=tilted([0, 1], 4, seed=1))


def test_architectures_that_share_work_give_the_figures_that_they_give_alone():
    data, options = toy.measure(12), {"mlp": {"steps": 50}}
    both, alone = (
        edfa_jax.compare(data[:9], test=data[9:], architectures=names, spans=0, options=options)
        for names in (["physics", "mlp"], ["mlp"])
    )
    assert both.table["mlp"] == alone.table["mlp"] != both.table["physics"]


def test_the_physics_model_gains_from_knowing_its_units():
    data = toy.measure(60, units=("a", "b", "c"))
    result = edfa_jax.compare(data[:45], test=data[45:], architectures=["physics"])
    mse_db2 = {test: errors.mse_db2 for test, errors in result.table["physics"].items()}
    assert mse_db2["fleet"] == pytest.approx(0.03**2, rel=0.4)
    assert max(mse_db2["intra"], mse_db2["adapted"]) < mse_db2["joint"] < mse_db2["inter"]
    matrix, costs = result.matrix("physics"), result.link.table["physics"]
    assert matrix["a"]["a"] < matrix["a"]["b"] < matrix["a"]["c"]
    assert 3 * costs["fleet"].ripple_db < costs["inter"].ripple_db
    assert len(plots.plot_matrix(result, "physics").texts) == 18


def test_a_per_device_model_is_not_tried_in_another_band_or_mode():
    a, b = toy.measure(12, units=("a",)), toy.measure(12, 1, units=("b",), power_share=1)
    c = toy.measure(12, 2, units=("c",))
    c = replace(c, frequency_thz=c.frequency_thz - 5.5)
    data = edfa_jax.Measurements.concatenate([a, b, c])
    result = edfa_jax.compare(data, architectures=["ripple"], folds=2)
    assert "intra" in result.table["ripple"] and "inter" not in result.table["ripple"]
    assert "intra" in result.link.table["ripple"] and "inter" not in result.link.table["ripple"]


def test_the_command_writes_vector_figures_and_intervals(command, tmp_path):
    edfa_jax.write_measurements(tilted([0, 1], 12), tmp_path / "bench.csv")
    line = ["compare", tmp_path / "bench.csv", "--architecture", "ripple", "-o", tmp_path / "out"]
    status, text, _ = command("edfa", *line)
    assert (status, "16 of 16 channels" in text, "No clear winner" in text) == (0, True, True)
    result = json.loads((tmp_path / "out/result.json").read_text())
    low, high = result["intervals"]["ripple"]["joint"]["mse_db2"]
    assert low < result["results"]["ripple"]["joint"]["mse_db2"] < high
    assert (tmp_path / "out/ripple_matrix.pdf").read_bytes().startswith(b"%PDF")
    assert "<svg" in (tmp_path / "out/summary.svg").read_text()
