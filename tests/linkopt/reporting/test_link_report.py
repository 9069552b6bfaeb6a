"""The figures and the page of a link's result."""

import numpy as np
from matplotlib.figure import Figure

import linkopt
from linkopt import Amplifier, Attenuator, Channels, Fiber, Launch, Link, Receiver, plots

SPAN = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]
CHANNELS = Channels(frequency_thz=[191.4, 191.5, 191.6, 195.0, 195.1, 195.2])


def test_plots_draw_the_result_on_the_axes_given_and_cross_no_gap():
    result = linkopt.evaluate(Link(CHANNELS, SPAN * 3))
    gsnr, power, spectra = Figure().subplots(3)
    assert plots.plot_gsnr(result, gsnr) is gsnr
    np.testing.assert_array_equal(gsnr.lines[0].get_ydata(), np.insert(result.gsnr_db, 3, np.nan))
    distance_km = plots.plot_power(result, power).lines[0].get_xdata()
    np.testing.assert_array_equal(distance_km, [0, 80, 80, 160, 160, 240, 240])
    curves = plots.plot_spectra(result, spectra).collections[0]
    np.testing.assert_array_equal(curves.get_array(), [80, 160, 240])


def test_the_required_gsnr_is_in_view_however_level_the_gsnr_is():
    link = Link(CHANNELS, SPAN * 3, receiver=Receiver(required_gsnr_db=10))
    result = linkopt.evaluate(link)
    low, high = plots.plot_gsnr(result, Figure().subplots()).get_ylim()
    assert np.ptp(result.gsnr_db) < 0.9
    assert low < 10 < result.gsnr_db.max() < high


def test_the_page_gives_the_verdict_first_and_keeps_names_as_text(command, tmp_path):
    named = SPAN[1].replace(name="<script>$\\x$", optimize_gain_db=[15, 15.5])
    link = Link(CHANNELS, [*SPAN, SPAN[0], named, *SPAN], Launch(max_dbm=-3))
    linkopt.save(
        link.replace(receiver=Receiver(required_gsnr_db=40)), path := tmp_path / "a&b.toml"
    )
    assert command("linkopt", "optimize", path, "-o", tmp_path)[0] == 0
    html = (tmp_path / "report.html").read_text()
    margin_db = linkopt.evaluate(linkopt.load(tmp_path / "optimized.toml")).summary["min_margin_db"]
    assert html.index(f"worst margin is {margin_db:.2f} dB") < html.index("<img")
    assert "Not every channel" in html and "launch at <code>max_dbm</code>" in html
    assert "<script" not in html and "&lt;script&gt;" in html and "a&amp;b.toml" in html
    assert str(tmp_path) not in html
    assert (tmp_path / "spectra.png").read_bytes().startswith(b"\x89PNG")


def test_one_channel_with_no_noise_and_no_fiber_still_has_a_page():
    link = Link(Channels(frequency_thz=[193.1]), [Attenuator(loss_db=3)])
    html = linkopt.report_html(linkopt.evaluate(link))
    assert "ripple is 0.00 dB" in html and "-3.00" in html and "inf dB" not in html
