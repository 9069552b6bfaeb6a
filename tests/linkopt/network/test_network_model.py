"""A network against a link with equalizers, closed forms and finite differences."""

import jax
import numpy as np
import pytest

import linkopt
from edfa_jax.errors import InputError
from linkopt import Equalizer, Lightpath, Network, NetworkLine, Node


def test_one_route_is_the_link_with_equalizers(build):
    plan = linkopt.Channels(first_thz=193, spacing_ghz=50, count=3, modulation="qpsk")
    links = [build.line(*km, power_dbm=-14).replace(channels=plan) for km in ((90, 80), (60,))]
    network = Network(
        [NetworkLine("A", "B", links[0]), NetworkLine("B", "C", links[1])],
        [Lightpath(name=f"{f}", route=["A", "B", "C"], frequency_thz=f) for f in plan.grid_thz()],
        [Node(name="B", pdl_db=0.4)],
    )
    elements = [*links[0].elements, Equalizer(target_dbm=-14, pdl_db=0.4), *links[1].elements]
    ours, truth = linkopt.evaluate(network), linkopt.evaluate(links[0].replace(elements=elements))
    for key in ("gsnr_db", "snr_nli_db", "signal_dbm"):
        np.testing.assert_allclose(getattr(ours, key), getattr(truth, key), atol=0.02)
    for key in ("dispersion_ps_nm", "pmd_ps", "pdl_db", "latency_ms"):
        np.testing.assert_allclose([x[key] for x in ours.lightpaths], getattr(truth, key), 1e-5)


def test_noise_adds_along_a_route(ring):
    result = linkopt.evaluate(ring)
    noise = np.nansum(10 ** (-result.line_gsnr_db / 10), axis=1)
    # The noise that a ROADM passes on, and interference that adds in field, cost a little more.
    excess_db = -10 * np.log10(noise) - result.gsnr_db
    assert ((excess_db[:3] > 0.02) & (excess_db[:3] < 0.2)).all()
    assert excess_db[3] == pytest.approx(0, abs=2e-3)
    np.testing.assert_allclose(result.margin_db, result.gsnr_db - [15, 13, 14, 17], atol=1e-5)
    assert result.lightpaths[0]["limiting_line"] == "A-B"
    assert not result.warnings


def test_a_roadm_never_amplifies(build):
    result = linkopt.evaluate(build(loss_db=21.0))
    # Each line has 18 dB of net gain, so a slot leaves the next ROADM 3 dB below its target.
    np.testing.assert_allclose(result.launch_dbm[:3], [[-18, -21]] * 3, atol=0.1)
    assert [each.code for each in result.diagnostics] == ["target_not_reached"]
    at_those = linkopt.evaluate(build(loss_db=10.0), np.nan_to_num(result.launch_dbm))
    np.testing.assert_allclose(result.gsnr_db, at_those.gsnr_db, atol=2e-3)


def test_propagate_is_pure_and_has_the_gradient_of_finite_differences(build):
    network = build(loss_db=19.0)  # Some targets are then out of reach.
    launch_dbm = network.launch_dbm + np.random.default_rng(0).uniform(-2, 2, (4, 2))
    truth = linkopt.evaluate(network, np.nan_to_num(launch_dbm))
    assert (truth.launch_dbm < launch_dbm - 0.1).any()
    value, slopes = jax.value_and_grad(lambda dbm: network(dbm).margin_db.sum())(launch_dbm)
    assert value == pytest.approx(truth.margin_db.sum(), abs=5e-3)
    for index in np.ndindex(4, 2):
        step = np.zeros((4, 2))
        step[index] = 0.02
        up, down = (
            linkopt.evaluate(network, np.nan_to_num(launch_dbm + x)).margin_db.sum()
            for x in (step, -step)
        )
        assert slopes[index] == pytest.approx((up - down) / 0.04, abs=0.02)


def test_a_cut_loses_its_lightpaths_and_spares_the_others(ring):
    result = linkopt.evaluate(ring, cut=["B-C"])
    assert np.isnan(result.margin_db).tolist() == [True, True, False, False]
    assert np.isfinite(result.launch_dbm[0]).tolist() == [True, False]  # Lit up to the cut.
    assert result.load_change["survivors"] == result.load_change["at_once"]["survivors"] == 2
    assert (result.load_change["gsnr_change_db"][2:] >= 0).all()


def test_at_once_a_roadm_passes_on_what_the_line_before_it_does(build):
    """The first line holds its total output, so a survivor takes the power of those dropped."""
    network = build()
    link = network.lines[0].link
    held = linkopt.Amplifier(output_power_dbm=5, noise_figure_db=5)
    network = network.with_links({"A-B": link.replace(elements=[*link.elements[:-1], held])})
    change = linkopt.evaluate(network, drop=["ab", "cb"]).load_change
    assert 3 < change["at_once"]["signal_change_db"][0] < 10 * np.log10(3)
    assert abs(change["signal_change_db"][0]) < 0.05


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"frequency_thz": 193.04}, "`ac` .* and `new` .* clash on the line `A-B`"),
        ({"route": ["B", "A"]}, "`new`: its route is broken: no line leads from `B` to `A`"),
        ({"route": ["A", "D"]}, "`new`: no line starts or ends at `D`"),
        ({"route": list("ABCAB")}, "`new`: it takes the line `A-B` twice"),
        ({"name": "ac"}, "2 lightpaths are called `ac`"),
        ({"mode": "400G"}, "there is no mode `400G`"),
        ({"slot_ghz": 25}, "32 GBd in a slot of 25 GHz"),
    ],
)
def test_what_cannot_be_is_refused_by_name(ring, changes, words):
    new = Lightpath(**{"name": "new", "route": ["A", "B"], "frequency_thz": 194.0} | changes)
    with pytest.raises(InputError, match=words):
        ring.replace(lightpaths=[*ring.lightpaths, new])


def test_a_network_past_a_size_limit_is_refused(ring, build):
    with pytest.raises(InputError, match="from 1 to 1,000 lines, not 1,002"):
        ring.replace(lines=ring.lines * 334)
    wide = linkopt.Channels(first_thz=186, spacing_ghz=5, count=2000, baud_gbd=4, slot_ghz=5)
    link = build.line(*[80] * 20).replace(channels=wide)
    with pytest.raises(InputError, match="Split the network"):
        ring.edited(lambda _: link)


def test_a_lines_receiver_holds_for_the_keys_that_the_networks_leaves_out(ring):
    noisy = ring.edited(lambda link: link.replace(receiver=linkopt.Receiver(transceiver_snr_db=20)))
    both = noisy.replace(receiver=linkopt.Receiver(margin_db=1))
    expected_db = -10 * np.log10(10 ** (-np.asarray(ring.propagate().gsnr_db) / 10) + 0.01)
    np.testing.assert_allclose(both.propagate().gsnr_db, expected_db, atol=0.01)
