"""Analyzer traces of known spectra give back their powers, loading and noise figure."""

import json

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from edfa_jax import InputError, read_measurements, read_trace, read_traces

LIGHT = 299_792.458
PLAN_THZ = 193 + 0.05 * np.arange(20)
PLAN = {"first_thz": 193, "spacing_ghz": 50, "count": 20}
AXIS_THZ = np.arange(192.7, 194.25, 0.001)


def spectrum(power_dbm, width_ghz=30, noise_mw_per_ghz=1e-10, resolution_nm=0.05):
    """The mW that an analyzer with a Gaussian filter shows at each point of the axis."""
    density = np.zeros(len(AXIS_THZ)) + noise_mw_per_ghz
    for center, power in zip(PLAN_THZ, np.broadcast_to(power_dbm, 20), strict=True):
        inside = np.abs(AXIS_THZ - center + 1e-4) < width_ghz / 2000
        density[inside] += np.nan_to_num(10 ** (power / 10)) / inside.sum()
    width = resolution_nm * 1000 * AXIS_THZ**2 / LIGHT
    return gaussian_filter1d(density, width.mean() / np.sqrt(2 * np.pi)) * width


def save(path, level_mw, form="nm", resolution_nm=0.05):
    nm, dbm, plain = LIGHT / AXIS_THZ, 10 * np.log10(level_mw), f"Resolution: {resolution_nm} nm\n"
    yokogawa = f'70BCSV\n"RESLN",{resolution_nm}\n"SMPL", {len(nm)}\n'
    header, axis, level = {
        "nm": (plain, nm, dbm),
        "thz linear": (plain + "THz,mW", AXIS_THZ, level_mw),
        "watts": (plain + "Wavelength (m),Power (W)", nm * 1e-9, level_mw / 1000),
        "per nm": ("nm,dBm/nm", nm, dbm - 10 * np.log10(resolution_nm)),
        "yokogawa air": (yokogawa + '"MEASWL",0\n"[TRACE DATA]"', nm / 1.0002733, dbm),
        "yokogawa thz": (yokogawa + '"WLFREQ", 1\n"[TRACE DATA]"', AXIS_THZ[::-1], dbm[::-1]),
    }[form]
    np.savetxt(path, np.c_[axis, level], "%.9g", ",", header=header, comments="")
    return path


def manifest(tmp_path, before, after=None, extra=("", ""), **options):
    save(tmp_path / "in.csv", before, **options)
    save(tmp_path / "out.csv", before * 100 if after is None else after, **options)
    text = f"input,output,gain_db{extra[0]}\nin.csv,out.csv,20{extra[1]}\n"
    (tmp_path / "bench.csv").write_text(text)
    return tmp_path / "bench.csv"


@pytest.mark.parametrize(
    "form", ["nm", "thz linear", "watts", "per nm", "yokogawa air", "yokogawa thz"]
)
def test_every_form_integrates_to_the_channel_powers(form, tmp_path):
    power_dbm = np.linspace(-30, -15, 20)
    data = read_traces(manifest(tmp_path, spectrum(power_dbm), form=form))
    assert data.frequency_thz == pytest.approx(PLAN_THZ)
    assert data.input_dbm[0] == pytest.approx(power_dbm, abs=0.01)


@pytest.mark.parametrize("separator", [";", "\t", " "])
def test_decimal_commas_read_the_same(separator, tmp_path):
    path = save(tmp_path / "a.csv", spectrum(-20))
    path.write_text(path.read_text().replace(",", separator).replace(".", ","))
    assert read_trace(path).power_dbm(PLAN_THZ, 50) == pytest.approx(-20, abs=0.01)


@pytest.mark.parametrize(
    ("width_ghz", "noise", "resolution_nm"),
    [(30, 1e-10, 0.05), (30, 2e-6, 0.05), (2, 1e-7, 0.2), (50, 1e-8, 0.05), (50, 1e-8, 0.2)],
)
@pytest.mark.parametrize("load", [0.15, 0.5, 1])
def test_lit_channels_are_found(width_ghz, noise, resolution_nm, load, tmp_path):
    lit = np.random.default_rng(1).random(20) < load
    power_dbm = np.where(lit, -20 + 6 * np.sin(np.arange(20) / 3), np.nan)
    before = spectrum(power_dbm, width_ghz, noise, resolution_nm)
    data = read_traces(manifest(tmp_path, before, resolution_nm=resolution_nm), **PLAN)
    assert data.lit[0].tolist() == lit.tolist()


def test_the_noise_figure_leaves_out_source_noise_and_tap_losses(tmp_path):
    gain_db, figure_db = np.linspace(19, 21, len(AXIS_THZ)), 5.5
    ase = 6.62607015e-34 * 1e24 * AXIS_THZ * 10 ** (figure_db / 10)
    before = spectrum(-25, noise_mw_per_ghz=1e-7)
    after = spectrum(-25, noise_mw_per_ghz=1e-7 + ase) * 10 ** (gain_db / 10)
    taps = (",input_loss_db,output_loss_db", ",10,20")
    data = read_traces(manifest(tmp_path, before / 10, after / 100, taps))
    assert data.noise_figure_db[0] == pytest.approx(figure_db, abs=0.1)
    gapless = (spectrum(-25, 50), spectrum(-25, 50, ase) * 100)
    assert np.isnan(
        read_traces(manifest(tmp_path, *gapless), **PLAN).noise_figure_db[0, 1:-1]
    ).all()


def test_what_would_be_a_guess_is_refused(tmp_path):
    with pytest.raises(InputError, match="peaks lie"):
        read_traces(manifest(tmp_path, spectrum(-20)), **PLAN | {"first_thz": 193.025})
    with pytest.raises(InputError, match="does not cover"):
        read_traces(manifest(tmp_path, spectrum(-20)), **PLAN | {"count": 40})
    with pytest.raises(InputError, match="State the plan"):
        read_traces(manifest(tmp_path, spectrum(-20, 50)))
    with pytest.raises(InputError, match="swapped"):
        read_traces(manifest(tmp_path, spectrum(0), spectrum(-20)))
    path = save(tmp_path / "a.csv", spectrum(-20))
    path.write_text(path.read_text().split("\n", 1)[1])
    with pytest.raises(InputError, match="resolution"):
        read_trace(path)
    path.write_text(
        "\n".join(save(path, spectrum(-20), "yokogawa air").read_text().split("\n")[:99])
    )
    with pytest.raises(InputError, match="cut short"):
        read_trace(path)


def test_the_95_channel_trace_yields_95_lit_channels(shared, tmp_path, command):
    path = tmp_path / "manifest.csv"
    path.write_text(f"input\n{shared / 'data/instruments/wdm95_linear_air.csv'}")
    assert command("edfa", "traces", path, "-o", path)[0] == 2
    report = json.loads(command("edfa", "traces", path, "-o", tmp_path / "out.csv", "--json")[1])
    data = read_measurements(tmp_path / "out.csv")
    assert report["lit_channels"] == [95] == [data.lit.sum()]
    assert data.frequency_thz[0] == pytest.approx(191.325, abs=0.005)


def test_a_yokogawa_trace_in_thz_shows_the_shaper_band(shared):
    trace = read_trace(shared / "data/instruments/yokogawa_after_shaping.CSV")
    below, inside, above = trace.power_dbm(np.array([190.9, 194, 196.6]), 50)
    assert inside > max(below, above) + 15


def test_a_sweep_that_cannot_show_the_powers_is_refused(tmp_path):
    with pytest.raises(InputError, match="blurs"):
        read_traces(manifest(tmp_path, spectrum(-20, resolution_nm=0.5), resolution_nm=0.5), **PLAN)
    path = save(tmp_path / "a.csv", spectrum(-20, 2, resolution_nm=0.02), resolution_nm=0.02)
    title, *rows = path.read_text().splitlines()
    for kept in (rows[::7], rows[:500] + rows[600:]):
        path.write_text("\n".join([title, *kept]))
        with pytest.raises(InputError, match="miss part"):
            read_trace(path).power_dbm(PLAN_THZ, 50)


def test_a_table_made_from_traces_may_be_made_again(tmp_path, command):
    extra = (",level_unit,input_trace", ",dBm,1")
    line = (
        "edfa",
        "traces",
        manifest(tmp_path, spectrum(-20), extra=extra),
        "-o",
        tmp_path / "t.csv",
    )
    assert command(*line)[0] == command(*line, "--resolution-nm", 0.1)[0] == 0
    assert read_measurements(tmp_path / "t.csv").input_dbm == pytest.approx(-23.01, abs=0.01)


def test_a_manifest_passes_on_its_times(tmp_path):
    data = read_traces(manifest(tmp_path, spectrum(-20), extra=(",Time", ",2026-03-01 08:00")))
    assert data.time == [np.datetime64("2026-03-01T08:00")]


def test_a_found_plan_keeps_weak_channels_at_its_ends(tmp_path):
    power_dbm = np.r_[-37, -32, np.full(17, -10), -34]
    data = read_traces(manifest(tmp_path, spectrum(power_dbm)))
    assert data.input_dbm[0] == pytest.approx(power_dbm, abs=0.1)
