"""Margins of real transceivers, against sums worked by hand and searches by SciPy."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erfc

import linkopt
from edfa_jax.errors import InputError
from edfa_jax.units import to_db, to_linear
from linkopt import Attenuator, Channels, Equalizer, Fiber, Grating, Link, Mode, Receiver, evaluate
from linkopt.physics.filtering import Passband, filtering_penalty_db

WIDER_DB = to_db(32 / 12.5)
ZR = {"name": "ZR", "rate_gbps": 400, "required_osnr_db": 26}


def with_modes(link, *modes, **receiver):
    return link.replace(receiver=Receiver(modes=modes, **receiver))


def test_impairments_add_up_along_the_line():
    elements = [
        Fiber(length_km=100, dispersion_slope_ps_nm2_km=0.06),
        Attenuator(loss_db=0, pmd_ps=2, pdl_db=[0.3, 0.6]),
        Grating(dispersion_ps_nm=-1000, pdl_db=0.4),
    ]
    plan = Channels(frequency_thz=[193.414489, 195.0], accumulated_dispersion_ps_nm=[0, 50])
    result = evaluate(Link(plan, elements))
    offset_nm = 299792.458 / 195 - 1550
    assert result.dispersion_ps_nm == pytest.approx([670, 720 + 6 * offset_nm], abs=0.01)
    assert result.pmd_ps == pytest.approx([5**0.5] * 2)
    assert result.pdl_db == pytest.approx([0.5, 0.52**0.5])
    assert result.latency_ms == pytest.approx([0.4897] * 2, abs=1e-4)
    assert result.gsnr_01nm_db == pytest.approx(result.gsnr_db + WIDER_DB)


def test_an_amplifiers_pdl_counts_only_in_its_band():
    bands = [
        linkopt.Amplifier(gain_db=9, band_thz=thz, pdl_db=0.3) for thz in ((186, 190), (191, 196))
    ]
    assert Link(Channels(frequency_thz=[188, 193]), bands).impairments.pdl_db == pytest.approx(
        [0.3] * 2
    )


def test_a_modes_transmitter_noise_replaces_the_links(chain):
    alone, both = (
        evaluate(with_modes(chain(), ZR | {"tx_osnr_db": 36}, **stated)).modes["margin_db"]
        for stated in ({}, {"transceiver_osnr_db": 30})
    )
    assert both == pytest.approx(alone, abs=1e-3)


def test_the_budget_leads_from_the_gsnr_to_the_margin(chain):
    mode = ZR | {
        "required_osnr_db": 20,
        "tx_osnr_db": 35,
        "tx_out_of_band_osnr_db": 38,
        "dispersion_penalty": {"at": [10_000], "penalty_db": [1]},
        "pmd_penalty": {"at": [1, 5], "penalty_db": [0, 2]},
        "power_penalty": {"at": [5, -5], "penalty_db": [0, 1]},
    }
    result = evaluate(with_modes(chain(), mode))
    noise = to_linear(-result.gsnr_01nm_db) + to_linear(-35) + to_linear(-38)
    penalty_db = 0.7515 + (0.1 * 450**0.5 - 1) / 2 + (5 - result.signal_dbm) / 10
    assert result.modes["margin_db"] == pytest.approx(-to_db(noise) - penalty_db - 20, abs=1e-3)
    lines_db = sum(values for key, values in result.modes["budget"].items() if key != "mode")
    assert result.modes["margin_db"] == pytest.approx(result.gsnr_db - lines_db, abs=1e-6)
    assert result.summary["min_margin_db"] == pytest.approx(result.modes["margin_db"].min())


@pytest.mark.parametrize(
    ("stated", "limit"),
    [
        ({"required_osnr_db": 40}, "noise"),
        ({"max_dispersion_ps_nm": 2400}, "dispersion"),
        ({"dispersion_penalty": {"at": [-9000, 7000], "penalty_db": [0, 0]}}, "dispersion"),
        ({"max_pmd_ps": 2}, "pmd"),
        ({"pmd_penalty": {"at": [3], "penalty_db": [20]}}, "pmd"),
        ({"min_power_dbm": 5}, "received power"),
        ({"max_power_dbm": -5}, "received power"),
        ({"max_launch_dbm": -1}, "launch power"),
        ({"baud_gbd": 64}, "symbol rate"),
    ],
)
def test_a_channel_with_no_mode_names_the_cause(chain, stated, limit):
    fast, slow = ZR | {"required_osnr_db": 20} | stated, {"rate_gbps": 100, "required_gsnr_db": 9}
    alone = evaluate(with_modes(chain(), fast))
    assert (set(alone.modes["mode"]), set(alone.modes["limit"])) == ({None}, {limit})
    assert [each.code for each in alone.diagnostics] == ["no_mode"]
    assert alone.summary["throughput_tbps"] == 0
    both = evaluate(with_modes(chain(), fast, slow)).modes
    assert set(both["mode"]) == {"100G"}
    assert set(both["limit"]) == {"noise" if limit == "symbol rate" else limit}


@pytest.mark.parametrize(("name", "cause"), [("far", "4008 ps/nm"), ("dark", "-39.0 dBm")])
def test_400zr_fails_when_too_far_or_too_dark(shared, name, cause):
    link = linkopt.load(shared / "cases" / "links" / f"zr_too_{name}.toml")
    result = evaluate(with_modes(link, ZR | {"max_dispersion_ps_nm": 2400, "min_power_dbm": -12}))
    assert not any(result.modes["mode"])
    assert cause in result.warnings[-1]


def test_the_ber_follows_theory_or_the_modes_own_figures(chain):
    link = chain(10)
    assert np.isnan(evaluate(link).ber).all()
    ideal = evaluate(link.replace(channels=link.channels.replace(modulation="qpsk")), -12)
    assert ideal.ber == pytest.approx(erfc(np.sqrt(to_linear(ideal.gsnr_db) / 2)) / 2, rel=1e-3)
    assert ideal.q_db == pytest.approx(ideal.gsnr_db, abs=1e-3)

    osnr_db = float(ideal.gsnr_01nm_db[0])
    curve = {"osnr_db": [osnr_db - 2, osnr_db, osnr_db + 3], "ber": [0.03, 0.01, 0.001]}
    for stated in ({"required_osnr_db": osnr_db}, {"back_to_back": curve}):
        mode = {"rate_gbps": 100, "modulation": "qpsk", "max_ber": 0.01, **stated}
        result = evaluate(with_modes(link, mode), -12)
        assert (result.ber[0], result.modes["margin_db"][0]) == pytest.approx((0.01, 0), abs=1e-4)


def test_a_roadms_crosstalk_is_noise_and_its_passband_a_penalty(chain):
    link = chain(1)

    def through(**roadm):
        elements = [*link.elements, Equalizer(**roadm)] * 3
        return evaluate(with_modes(link.replace(elements=elements), ZR | {"required_osnr_db": 18}))

    plain, real = through(), through(crosstalk_db=-30, passband_ghz=33)
    added = to_linear(-real.gsnr_db) - to_linear(-plain.gsnr_db)
    assert added == pytest.approx(np.full(24, 3e-3), rel=1e-3)
    passbands, even = [Passband(*np.array([[33.0], [10], [0]]))] * 3, np.array([[1, 1, 1, 0]]).T / 3
    expected_db = filtering_penalty_db(passbands, even, 32, 0.1, 18 - WIDER_DB)[0]
    assert expected_db > 0.1
    assert real.modes["budget"]["filtering_db"] == pytest.approx(np.full(24, expected_db), abs=0.05)
    assert not plain.modes["budget"]["filtering_db"].any()


def test_the_optimizer_maximizes_the_margin_with_its_penalties(chain):
    mode = ZR | {"tx_osnr_db": 33, "power_penalty": {"at": [-20, 10], "penalty_db": [15, 0]}}
    link = with_modes(chain(), mode)
    best, by_gsnr = linkopt.optimize(link), linkopt.optimize(chain())
    assert best.converged
    assert (
        best.summary["min_margin_db"]
        > evaluate(link, by_gsnr.launch_dbm).summary["min_margin_db"] + 0.1
    )
    steps_db = np.random.default_rng(0).normal(0, 0.1, (8, 24)) + np.linspace(-0.2, 0.2, 8)[:, None]
    for step_db in steps_db:
        nearby = evaluate(link, best.launch_dbm + step_db)
        assert nearby.summary["min_margin_db"] < best.summary["min_margin_db"]


@pytest.mark.parametrize("objective", ["min-gsnr", "throughput"])
@pytest.mark.parametrize(("key", "field"), [("power", "signal_dbm"), ("launch", "launch_dbm")])
def test_receivers_and_transmitters_stay_within_their_powers(chain, objective, key, field):
    mode = ZR | {"required_osnr_db": 20, f"min_{key}_dbm": -6, f"max_{key}_dbm": -4}
    best = linkopt.optimize(with_modes(chain(), mode), objective)
    assert getattr(best, field).max() == pytest.approx(-4, abs=1e-3)
    assert set(best.modes["mode"]) == {"ZR"}
    assert best.baselines["given"].summary["throughput_tbps"] == 0


def test_uncertain_powers_are_kept_clear_of_the_windows_edge(chain, lumentum):
    link = with_modes(chain(2, **lumentum), ZR | {"required_osnr_db": 20, "max_power_dbm": -3})
    best = linkopt.optimize(link)
    assert best.link.receiver == link.receiver
    assert -3.5 < best.intervals["signal_dbm"][1].max() < -3
    assert np.isfinite(best.expected["min_margin_db"])


def test_a_window_that_cannot_be_reached_is_a_conflict(chain):
    link = with_modes(chain(), ZR | {"min_power_dbm": 3, "max_launch_dbm": 0})
    with pytest.raises(InputError, match=r"(?s)conflict.*at least 3 dBm.*transmitters send"):
        linkopt.optimize(link)


def test_throughput_keeps_each_modes_own_window(chain):
    slow = {"rate_gbps": 100, "required_gsnr_db": 9}
    fast = {"rate_gbps": 200, "required_gsnr_db": 15, "max_power_dbm": -4}
    best = linkopt.optimize(with_modes(chain(), slow, fast), "throughput")
    assert set(best.modes["mode"]) == {"200G"}


def test_a_mode_that_works_gives_the_margin_and_is_kept(chain):
    slow = {"rate_gbps": 100, "required_gsnr_db": 9, "max_power_dbm": -8}
    link = with_modes(
        chain(launch={"min_dbm": -3}), slow, {"rate_gbps": 200, "required_gsnr_db": 15}
    )
    given, best = evaluate(link), linkopt.optimize(link)
    assert given.summary["min_margin_db"] == pytest.approx(given.gsnr_db.min() - 15)
    assert best.summary["min_margin_db"] > given.summary["min_margin_db"]


@pytest.mark.parametrize("objective", ["min-gsnr", "throughput"])
@pytest.mark.parametrize("receiver", [{}, {"transceiver_snr_db": 30}])
def test_a_back_to_back_is_brought_into_its_window(plan, objective, receiver):
    link = with_modes(Link(plan, []), ZR | {"tx_osnr_db": 34, "max_power_dbm": -2}, **receiver)
    assert linkopt.optimize(link, objective).summary["throughput_tbps"] == pytest.approx(9.6)


def test_a_report_opens_with_the_channels_that_have_no_mode(chain):
    link = with_modes(chain(), ZR | {"required_osnr_db": 20}, margin_db=10)
    html = linkopt.report_html(evaluate(link))
    assert html.index("carry none of the") < html.index("The worst margin is")
    assert "Every channel has" not in html


def test_each_channel_interferes_with_the_format_of_its_mode(chain):
    modes = [
        {"name": "qpsk", "rate_gbps": 100, "required_gsnr_db": 9, "modulation": "qpsk"},
        {"name": "64qam", "rate_gbps": 300, "required_gsnr_db": 28.5, "modulation": "64qam"},
    ]
    link = with_modes(chain(2), *modes).with_launch(np.linspace(-4, 2, 24))
    link = with_modes(
        link, modes[0], modes[1] | {"required_gsnr_db": np.median(evaluate(link).gsnr_db)}
    )
    results = (
        evaluate(link),
        linkopt.optimize(link.replace(launch=link.launch.replace(total_dbm=11)), "throughput"),
    )
    for result in results:
        assert set(result.modes["mode"]) == {"qpsk", "64qam"}
        assert result.modulation == result.modes["mode"]
        assert result.link.channels == link.channels
        stated = result.link.replace(channels=link.channels.replace(modulation=result.modulation))
        assert result.gsnr_db == pytest.approx(np.array(stated.propagate().gsnr_db), abs=1e-3)
    assert (results[0].gsnr_db > link.propagate().gsnr_db).all()


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({}, "state one of"),
        ({"required_osnr_db": 20, "required_gsnr_db": 15}, "state one of"),
        ({"back_to_back": {"osnr_db": [10, 20], "ber": [0.1, 0.01]}}, "needs a `max_ber`"),
        ({"back_to_back": {"osnr_db": [10, 20], "ber": [0.01, 0.1]}}, "must fall"),
        ({"required_osnr_db": 20, "min_power_dbm": 0, "max_power_dbm": -9}, "max_power_dbm"),
        (
            {"required_osnr_db": 20, "pmd_penalty": {"at": [1, 2], "penalty_db": [1]}},
            "one for each",
        ),
    ],
)
def test_a_bad_mode_is_refused_by_cause(stated, cause):
    with pytest.raises(InputError, match=cause):
        Mode(rate_gbps=100, **stated)


def test_the_manuals_example_is_optimized_saved_and_reported(command, tmp_path):
    page = (Path(__file__).parents[3] / "docs" / "transceivers.md").read_text(encoding="utf-8")
    (tmp_path / "zr.toml").write_text(re.search(r"(?s)```toml\n(.*?)```", page)[1])
    status, text, _ = command("linkopt", "optimize", tmp_path / "zr.toml", "-o", tmp_path / "out")
    assert (status, "dispersion penalty" in text) == (0, True)
    status, text, _ = command("linkopt", "evaluate", tmp_path / "out" / "optimized.toml", "--json")
    found = json.loads(text)
    assert set(found["mode"]) == {"400ZR"}
    assert max(found["ber"]) < 0.0125
    assert found["budget"]["dispersion_db"][0] == pytest.approx(0.5 * 136 / 1200, abs=1e-5)
