"""The model commands, as a user runs them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import edfa_jax
from tests.edfa_jax import toy


@pytest.fixture
def folder(tmp_path, monkeypatch, fleet):
    monkeypatch.chdir(tmp_path)
    fleet.save("fleet.safetensors")
    edfa_jax.write_measurements(toy.measure(12, 1, units=("c", "a")), "bench.csv")
    return tmp_path


def test_predict_keeps_every_row_and_never_reads_outputs(folder, command):
    table = pd.read_csv("bench.csv")
    outputs, inputs = (table.filter(like=side).columns for side in ("out_", "in_19"))
    table.loc[3, [*inputs, *outputs]] = np.nan
    table.assign(**dict.fromkeys(outputs, "junk")).to_csv("asked.csv", index=False)
    assert command("edfa", "predict", "fleet.safetensors", "asked.csv", "-o", "out.csv")[0] == 0
    answer = pd.read_csv("out.csv")
    assert list(answer.unit) == list(table.unit)
    np.testing.assert_allclose(answer[outputs], table[outputs], atol=0.2)
    assert (answer.filter(like="std_").isna().values == table[inputs].isna().values).all()


def test_a_lone_unit_answers_for_a_file_of_another_name(folder, command):
    for name, seed in (("monday", 0), ("tuesday", 1)):
        edfa_jax.write_measurements(toy.measure(30, seed), "t.csv")
        pd.read_csv("t.csv").drop(columns="unit").to_csv(f"{name}.csv", index=False)
    command("edfa", "train", "monday.csv", "-o", "m.safetensors")
    _, output, errors = command("edfa", "evaluate", "m.safetensors", "tuesday.csv", "--json")
    assert "no unit" not in errors
    assert 0.85 < json.loads(output)["coverage_90"] < 0.95


@pytest.mark.filterwarnings("ignore:.*predictions, not readings")
def test_evaluate_reports_what_the_predictions_show(folder, command):
    command("edfa", "predict", "fleet.safetensors", "bench.csv", "-o", "out.csv")
    data = edfa_jax.read_measurements("bench.csv")
    error_db = np.abs(edfa_jax.read_measurements("out.csv").output_dbm - data.output_dbm)
    result = json.loads(command("edfa", "evaluate", "fleet.safetensors", "bench.csv", "--json")[1])
    figures = [result[key] for key in ("mae_db", "mse_db2", "p95_db", "max_db")]
    sizes = error_db[data.lit]
    assert figures == pytest.approx(
        [sizes.mean(), (sizes**2).mean(), np.percentile(sizes, 95), sizes.max()], rel=0.01
    )
    flat_db = np.nanmean(np.abs(data.output_dbm - data.input_dbm - data.gain_db[:, None]))
    assert result["baselines"]["flat_gain"]["mae_db"] == pytest.approx(flat_db, rel=1e-3)
    assert (list(result["units"]), result["data"]) == (["a", "c"], "simulated")


def test_training_with_no_output_named_spares_an_earlier_model(folder, command):
    (folder / "model.safetensors").write_text("precious")
    result = json.loads(command("edfa", "train", "bench.csv", "--json")[1])
    assert (result["output"], result["records"]) == ("model-2.safetensors", 12)
    assert (folder / "model.safetensors").read_text() == "precious"


@pytest.mark.parametrize(
    "line",
    [
        "train bench.csv -o bench.csv",
        "predict fleet.safetensors bench.csv -o ./bench.csv",
        "adapt fleet.safetensors bench.csv -o fleet.safetensors",
    ],
)
def test_no_command_overwrites_its_input(folder, command, line):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    status, _, errors = command("edfa", *line.split())
    assert (status, "also an input" in errors) == (2, True)
    assert before == {path: path.read_bytes() for path in folder.iterdir()}


def test_a_table_with_no_setting_is_refused(folder, command):
    pd.read_csv("bench.csv").drop(columns=["gain_db", "tilt_db"]).to_csv("bare.csv", index=False)
    status, _, errors = command("edfa", "train", "bare.csv")
    assert status == 2
    assert "bare.csv, row 2: the record has no setting" in errors


def test_adapt_adds_a_unit_that_models_then_lists(folder, command):
    edfa_jax.write_measurements(toy.measure(1, units=["d"]), "new.csv")
    assert "Added d" in command("edfa", "adapt", "fleet.safetensors", "new.csv", "-o", "m")[1]
    assert json.loads(command("edfa", "models", "m", "--json")[1])["m"]["units"] == [*"abcd"]
    assert "lumentum-roadm20" in command("edfa", "models")[1]


def test_pages_and_tables_keep_a_units_name_as_text(folder, command, monkeypatch):
    monkeypatch.setattr("edfa_jax.models.paper.fitting.STEP_LIMITS", (500, 500))
    names = np.resize(np.array(["<script>$\\x$", "=1+1"], object), 24)
    edfa_jax.write_measurements(replace(toy.measure(24), unit=names), "odd.csv")
    line = "compare odd.csv --architecture paper --folds 2 --spans 0 -o both --json"
    result = json.loads(command("edfa", *line.split())[1])
    assert set(result["results"]["paper"]) == {"intra", "inter", "joint", "adapted"}
    assert (folder / "both/paper_mse_by_gain.png").read_bytes().startswith(b"\x89PNG")
    command("edfa", "evaluate", "fleet.safetensors", "odd.csv", "-o", "one")
    for page in ("both", "one"):
        html = (folder / page / "report.html").read_text()
        assert "&lt;script&gt;" in html
        assert "<script" not in html
    command("edfa", "predict", "fleet.safetensors", "odd.csv", "-o", "out.csv")
    assert pd.read_csv("out.csv").unit[1] == "'=1+1"
