"""What a notebook shows."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import edfa_jax
from edfa_jax.display import html_table
from tests.edfa_jax import toy

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")
UNITS = ("<b>$^$a", "_b")
"""Names that HTML, mathtext and legends would each take for something else."""


def test_all_text_in_a_table_is_escaped():
    table = html_table("<i>", ["<b>"], [["<script>"]])
    assert not any(tag in table for tag in ("<i>", "<b>", "<script>"))
    assert "&lt;script&gt;" in table


def test_a_long_table_is_cut_and_says_so():
    assert "more" not in html_table("", ["n"], [[n] for n in range(12)])
    table = html_table("", ["n"], [[n] for n in range(1012)])
    assert "<td>11</td>" in table
    assert "<td>12</td>" not in table
    assert "1,000 more rows" in table


def test_numbers_are_short_and_missing_ones_are_empty():
    table = html_table("", list("abcd"), [[np.float32(191.35), 1234567, np.nan, None]])
    assert "<td>191.35</td><td>1234567</td><td></td><td></td>" in table


@pytest.fixture(scope="module")
def shown():
    data = toy.measure(24, units=UNITS, grid_thz=toy.GRID_THZ[::4])
    model = edfa_jax.train(data)
    return {
        "measurements": data,
        "model": model,
        "prediction": edfa_jax.predict(model, data),
        "evaluation": edfa_jax.evaluate(model, data),
        "comparison": edfa_jax.compare(data, architectures=["physics"], folds=2, spans=0),
        "curve": edfa_jax.learning_curve(data),
        "plan": edfa_jax.plan(toy.GRID_THZ, 3),
        "bench": edfa_jax.Bench(2, channels=12),
    }


@pytest.mark.parametrize(
    "name",
    ["measurements", "model", "prediction", "evaluation", "comparison", "curve", "plan", "bench"],
)
def test_a_result_shows_a_table_converts_to_a_frame_and_plots(shown, name):
    result = shown[name]
    page = result._repr_html_()
    assert "<td>" in page
    assert "<b>" not in page
    assert len(repr(result)) < 100
    assert len(result.to_dataframe())
    axes = Figure().subplots()
    assert result.plot(axes) is axes
    assert any(np.isfinite(line.get_ydata().astype(float)).any() for line in axes.lines)
    axes.figure.draw_without_rendering()


def test_a_plot_makes_its_own_axes_and_names_every_unit(shown):
    axes = shown["model"].plot()
    assert len(axes.get_legend().get_texts()) == len(UNITS)
    pyplot.close(axes.figure)


def test_frames_hold_the_figures_of_their_results(shown):
    model, evaluation, comparison = shown["model"], shown["evaluation"], shown["comparison"]
    ranges = model.to_dataframe().set_index("unit").loc["_b"]
    assert (ranges.min_gain_db, ranges.max_gain_db) == model.info.coverage["_b"].ranges[
        "gain"
    ].gain_db
    errors = evaluation.to_dataframe().set_index(["predictor", "unit"]).mae_db
    assert errors["model", ""] == evaluation.mae_db
    assert errors["model", "_b"] == evaluation.units["_b"].mae_db
    joint = comparison.to_dataframe().set_index("test").loc["joint"]
    assert joint.mse_db2_low < joint.mse_db2 == comparison.table["physics"]["joint"].mse_db2
    assert shown["curve"].to_dataframe().records.tolist() == shown["curve"].records
    std_db = shown["prediction"].to_dataframe().filter(like="std_")
    np.testing.assert_array_equal(std_db, shown["prediction"].std_db)


def test_a_frame_of_measurements_reads_back_whole():
    data = toy.measure(12, units=UNITS, power_share=0.5)
    data = replace(data, time=np.datetime64("2026-03-01", "ms") + np.arange(12) * 3_600_000)
    again = edfa_jax.read_measurements(data.to_dataframe())
    for field in ("input_dbm", "output_dbm", "setting_db", "tilt_db", "unit", "simulated", "time"):
        np.testing.assert_array_equal(getattr(again, field), getattr(data, field))


def test_no_records_still_show(shown):
    nothing = shown["measurements"][:0]
    assert "0 records" in nothing._repr_html_()
    assert nothing.to_dataframe().empty
    assert not nothing.plot(Figure().subplots()).lines


@pytest.mark.parametrize("architecture", ["fleet", "mlp", "paper"])
def test_every_architecture_plots_a_gain_in_its_range(architecture, request):
    axes = request.getfixturevalue(architecture).plot(Figure().subplots())
    assert all(16 < np.mean(line.get_ydata()) < 22 for line in axes.lines)


def test_showing_a_model_imports_neither_pandas_nor_matplotlib():
    code = (
        "import sys, edfa_jax; edfa_jax.load('keopsys-booster')._repr_html_()\n"
        "edfa_jax.Measurements.from_arrays([193], [0])._repr_html_()\n"
        "print({'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
