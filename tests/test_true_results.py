"""Quick versions of benchmarks/true_results.py, on three spans and 24 channels."""

import runpy
import sys
from pathlib import Path

import numpy as np

import linkopt
from benchmarks import networks, true_results

CHANNELS = 24


def test_a_flat_launch_is_flat_on_the_true_amplifiers():
    figures = true_results.judge(3, False, "flat", channels=CHANNELS)
    assert figures["converged"] and figures["given"] > 10 and figures["true"] <= 0.2


def test_the_true_worst_gsnr_is_near_the_best_that_the_amplifiers_allow():
    figures = true_results.judge(3, False, "min-gsnr", channels=CHANNELS)
    assert -0.005 < figures["best"] - figures["true"] <= 0.1
    assert figures["true"] > figures["given"] + 0.5


def test_a_network_keeps_its_promised_worst_margin_on_the_true_amplifiers():
    bench, model = true_results.trained(3, True, 0, CHANNELS)
    truth = networks.bench_mesh(np.random.default_rng(0), bench, 3, 60, spans=(1, 1))
    best = linkopt.optimize(truth.edited(lambda link: true_results.modeled(link, model)))
    true_db = linkopt.evaluate(truth, np.nan_to_num(best.network.launch_dbm)).margin_db.min()
    assert abs(best.margin_db.min() - true_db) <= 0.2
    assert true_db > linkopt.evaluate(truth).margin_db.min() + 0.2


def test_the_field_loop_removes_the_ripple_of_unstated_losses():
    ripples_db = true_results.field_loop(3, False, channels=CHANNELS)
    assert ripples_db[0] > 1 and ripples_db[1] < 0.25 and ripples_db[3] <= 0.12


def test_link_intervals_are_not_too_narrow():
    # Three fleets are too few to tell 90% from 100%. The benchmark checks that side.
    inside = true_results.coverage(3, False, range(3), links=4, channels=CHANNELS, measured=5)
    assert inside > 0.75


def test_eight_planned_spectra_beat_eight_random_ones():
    errors_db = [true_results.plan_against_random(False, seed, CHANNELS) for seed in range(6)]
    planned_db, random_db = np.mean(errors_db, 0)
    assert planned_db < random_db


def test_the_example_shows_what_ignoring_the_units_costs(monkeypatch, capsys):
    script = Path(__file__).parents[1] / "examples" / "compare_on_link.py"
    options = f"--spans=3 --spectra=30 --channels={CHANNELS} --unflattened --ripple-only".split()
    monkeypatch.setattr(sys, "argv", ["", *options])
    runpy.run_path(str(script))
    rows = capsys.readouterr().out.splitlines()[2:]
    true_ripple_db = {row[:28].strip(): float(row[28:].split()[1]) for row in rows}
    assert true_ripple_db["fleet model"] < true_ripple_db["one unit's model for all"]
    assert true_ripple_db["fleet model"] < true_ripple_db["paper's network, joint"]
