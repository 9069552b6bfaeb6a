"""A profile gives the launch or the equalizer's setting, over the instrument's whole range."""

import numpy as np
import pytest

import linkopt
from edfa_jax.errors import InputError, InputWarning
from tests.edfa_jax.formats.test_traces import PLAN, PLAN_THZ, save, spectrum


def shaped_link(launch_dbm=0, **plan):
    elements, launch = [linkopt.Fiber(length_km=1)], linkopt.Launch(power_dbm=launch_dbm)
    return linkopt.Link(linkopt.Channels(**plan or PLAN), elements, launch)


@pytest.mark.parametrize("kind", ["trace", "columns", "row"])
def test_a_wsp_profile_turns_the_source_into_the_launch(kind, tmp_path):
    source_dbm, launch_dbm = np.random.default_rng(0).uniform([[0], [-10]], [[5], [0]], (2, 20))
    source = save(tmp_path / "source.csv", spectrum(source_dbm))
    if kind == "columns":
        np.savetxt(source, np.c_[PLAN_THZ, source_dbm], header="frequency_thz power_dbm")
    if kind == "row":
        header = ",".join(f"in_{thz:g}" for thz in PLAN_THZ)
        np.savetxt(source, [source_dbm], delimiter=",", header=header)
    linkopt.export_wsp(shaped_link(launch_dbm), tmp_path / "a.wsp", source)
    thz, loss_db, phase, port = np.loadtxt(tmp_path / "a.wsp", delimiter="\t").T
    assert thz == pytest.approx(191.25 + 0.001 * np.arange(5026))
    assert thz[port == 1] == pytest.approx(192.975 + 0.001 * np.arange(1000))
    assert (set(phase), set(port)) == ({0}, {0, 1})
    assert np.repeat(source_dbm - launch_dbm, 50) == pytest.approx(loss_db[port == 1], abs=0.02)


def test_a_wsp_profile_says_what_the_shaper_cannot_do(tmp_path, command):
    link = shaped_link(np.linspace(-5, 0, 20))
    with pytest.warns(InputWarning, match="3.00 dB") as caught:
        assert linkopt.export_wsp(link, tmp_path / "a.wsp", -3).attenuation_db.min() == 0
    assert "source_too_weak" in [warning.message.diagnostic.code for warning in caught]
    linkopt.save(link, tmp_path / "link.toml")
    export = ("linkopt", "export-wsp", tmp_path / "link.toml", "-o", tmp_path / "b.wsp")
    assert "calibrated 30 dB" in command(*export, "--source-dbm", 27)[2]
    assert not command(*export, "--source-dbm", 27, "--shape-only")[2]
    assert "when set above 40 dB" in command(*export, "--source-dbm", 37)[2]


def passed_thz(path):
    thz, _, _, port = np.loadtxt(path).T
    return thz, thz[port == 1]


def test_a_wsp_profile_fills_the_instruments_range_and_never_leaves_it(tmp_path):
    path = tmp_path / "a.wsp"
    for channels_thz, stated, ends_thz in [
        ([191.275, 194, 196.25], None, [191.25, 196.275]),
        ([187, 190.9], (186.5, 191.05), [186.5, 191.05]),
        ([191.15, 196.4], "191.1:196.46", [191.1, 196.46]),
    ]:
        linkopt.export_wsp(shaped_link(frequency_thz=channels_thz), path, 3, range_thz=stated)
        thz, passed = passed_thz(path)
        assert thz[[0, -1]].tolist() == ends_thz
        assert np.isin(channels_thz, passed).all()
        assert len(passed) <= 200 * len(channels_thz)
    for channels_thz, stated in [([194, 196.27], None), ([190, 194], None), ([188], None)]:
        with pytest.raises(InputError, match=r"1 channel.* not lie within"):
            linkopt.export_wsp(shaped_link(frequency_thz=channels_thz), path, 3, range_thz=stated)
    with pytest.raises(InputError, match=r"L-band .* State the instrument"):
        linkopt.export_wsp(shaped_link(frequency_thz=[188]), path, 3, range_thz="l")


def test_a_source_off_the_plan_is_refused_and_a_denser_comb_is_thinned(tmp_path):
    source, path = save(tmp_path / "source.csv", spectrum(2)), tmp_path / "a.wsp"
    for plan in ({"first_thz": 193.025}, {"first_thz": 193.02, "spacing_ghz": 100, "count": 9}):
        with pytest.raises(InputError, match="off the plan"):
            linkopt.export_wsp(shaped_link(**PLAN | plan), path, source)
    with pytest.raises(InputError, match="off the plan"):
        linkopt.export_wsp(shaped_link(frequency_thz=[193.325]), path, source)
    thinned = linkopt.export_wsp(shaped_link(frequency_thz=PLAN_THZ[::2]), path, source)
    assert thinned.attenuation_db == pytest.approx(2, abs=0.02)
    assert len(passed_thz(path)[1]) == 10 * 50


def test_the_real_comb_is_off_the_plan_and_real_noise_is_not(shared, tmp_path):
    link, folder = shaped_link(-60, **PLAN | {"count": 60}), shared / "data/instruments"
    with pytest.raises(InputError, match="off the plan"):
        linkopt.export_wsp(link, tmp_path / "a.wsp", folder / "wdm95_linear_air.csv")
    source = folder / "yokogawa_before_shaping.CSV"
    shaping = linkopt.export_wsp(link, tmp_path / "a.wsp", source, shape_only=True)
    assert shaping.attenuation_db.min() == 0


def test_any_equalizer_becomes_a_profile(tmp_path, command):
    shape_db = np.linspace(0, 4, 20)
    elements = [
        linkopt.Equalizer(name="add", insertion_loss_db=5, attenuation_db=shape_db),
        linkopt.Attenuator(loss_db=1),
        linkopt.Equalizer(insertion_loss_db=3, target_dbm=-12),
    ]
    linkopt.save(shaped_link().replace(elements=elements), tmp_path / "link.toml")
    export = ("linkopt", "export-wsp", tmp_path / "link.toml", "-o", tmp_path / "a.wsp")
    for name, expected_db in (("add", shape_db), (3, np.maximum(3 - shape_db, 0))):
        assert command(*export, "--equalizer", name)[0] == 0
        _, loss_db, _, port = np.loadtxt(tmp_path / "a.wsp").T
        assert loss_db[port == 1] == pytest.approx(np.repeat(expected_db, 50), abs=0.006)
    assert "element 1 (equalizer add), element 3" in command(*export, "--equalizer", 2)[2]


def test_a_dark_channel_is_blocked_and_needs_no_source(tmp_path):
    lit = np.arange(20) % 3 > 0
    source = save(tmp_path / "source.csv", spectrum(np.where(lit, 4, np.nan)))
    link = shaped_link().with_launch(np.where(lit, 1, np.nan))
    attenuation_db = linkopt.export_wsp(link, tmp_path / "a.wsp", source).attenuation_db
    assert attenuation_db == pytest.approx(np.where(lit, 3, np.nan), abs=0.02, nan_ok=True)
    assert np.isin(PLAN_THZ.round(3), passed_thz(tmp_path / "a.wsp")[1]).tolist() == lit.tolist()
