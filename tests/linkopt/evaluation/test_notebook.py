"""Links and results in a notebook: their tables, DataFrames and plots."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from linkopt import Channels, Fiber, Link, Receiver, evaluate

MARKUP = "<b>east</b> & west"


@pytest.fixture
def link(chain):
    """Five spans with a dark channel, and markup in every text that a user gives."""
    mode = {"name": MARKUP, "rate_gbps": 100, "required_gsnr_db": 8}
    plain = chain(launch={"dark_thz": [191.4]}, name=MARKUP, tie=MARKUP)
    return plain.replace(receiver=Receiver(modes=[mode]), source=MARKUP)


def test_a_link_shows_its_elements_with_the_users_text_escaped(link, chain):
    page = link._repr_html_()
    assert "<b>" not in page and page.count("&lt;b&gt;east&lt;/b&gt; &amp; west") == 10
    assert "10 elements and 450 km" in page and "<th>gain_db</th>" in page
    assert "188 more rows" in chain(100)._repr_html_()


def test_a_links_frame_has_a_row_for_each_element(link):
    frame = link.to_dataframe()
    assert frame["element"].tolist() == list(range(1, 11))
    assert frame["distance_km"].tolist()[:4] == [90, 90, 180, 180]
    assert frame["name"].tolist()[:2] == ["", MARKUP]
    np.testing.assert_array_equal(frame["gain_db"][:2], [np.nan, 18])


def test_a_result_shows_its_summary_and_has_a_row_for_each_channel(link):
    result = evaluate(link)
    page, frame = result._repr_html_(), result.to_dataframe()
    assert f"<td>{result.summary['min_gsnr_db']:.2f}</td>" in page and "<b>" not in page
    np.testing.assert_array_equal(frame["gsnr_db"], result.gsnr_db)
    assert np.isnan(frame["launch_dbm"][0]) and frame["mode"].tolist()[1:] == [MARKUP] * 23


def test_a_link_plots_its_power_and_a_result_its_gsnr(link):
    result, (upper, lower) = evaluate(link), Figure().subplots(2)
    assert link.plot(upper) is upper and result.plot(lower) is lower
    assert max(np.nanmax(line.get_xdata()) for line in upper.lines) == pytest.approx(450)
    drawn_db = np.concatenate([line.get_ydata() for line in lower.lines])
    assert np.isin(result.gsnr_db[1:], drawn_db).all()


def test_a_result_with_no_noise_plots_its_signal():
    link = Link(Channels(frequency_thz=[193.0]), [Fiber(length_km=50)])
    result = evaluate(link.replace(physics=link.physics.replace(nonlinear=False)))
    axes = result.plot(Figure().subplots())
    assert result.signal_dbm[0] in np.concatenate([line.get_ydata() for line in axes.lines])
    assert "<table>" in result._repr_html_()
