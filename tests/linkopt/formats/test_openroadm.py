"""Reading Open ROADM's catalog. All but one test use a made-up mode in the catalog's form."""

import json

import pytest

import linkopt
from edfa_jax import InputError
from edfa_jax.errors import InputWarning

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")

LINK = """# A comment that stays.
[channels]
frequency_thz = [193.0, 193.1]
baud_gbd = 60

[launch]
power_dbm = -2

[receiver]
{}

[[element]]
type = "attenuator"
loss_db = 15
pdl_db = 1
"""
FROM_CATALOG = 'catalog = "modes.json"\ncatalog_modes = ["Test-300G"]'


def penalty(kind, boundary, value):
    return {"parameter-and-unit": kind, "up-to-boundary": boundary, "penalty-value": value}


ENTRY = {
    "openroadm-operational-mode-id": "Test-300G",
    "baud-rate": "60.0",
    "line-rate": "380.0",
    "payload-rate-identity": "types:R300G-otsi",
    "modulation-format": "dp-qam8",
    "prefec-ber-threshold": "0.015",
    "min-TX-osnr": "38.0",
    "TX-OOB-osnr": [{"min-OOB-osnr-multi-channel-value": value} for value in ("42.0", "35.0")],
    "output-power-range": [
        {"min-output-power": "-7.0", "max-output-power": "1.0"},
        {"min-output-power": "-4.0", "max-output-power": "2.0"},
    ],
    "min-RX-osnr-tolerance": "20.0",
    "min-input-power-at-RX-osnr": "-15.0",
    "max-input-power": "2.0",
    "max-roll-off": "0.15",
    "penalties": [
        penalty("CD-ps/nm", "9000", "0.4"),
        penalty("CD-ps/nm", "3000", "0"),
        penalty("PDL-dB", "2", "1.2"),
        penalty("PMD-ps", "25", "0.3"),
        penalty("power-dBm", "-19", "2"),
        penalty("cross-talk-total-power-dB", "14", "0.25"),
    ],
}


def catalog(folder, *entries):
    modes = {"xponder-pluggable-openroadm-operational-mode": list(entries or [ENTRY])}
    (folder / "modes.json").write_text(json.dumps({"info": {"xponders-pluggables": modes}}))
    return folder / "modes.json"


def link_file(folder, receiver=FROM_CATALOG):
    catalog(folder)
    (folder / "link.toml").write_text(LINK.format(receiver))
    return folder / "link.toml"


def test_a_mode_is_read_whole_and_other_penalties_are_named(tmp_path):
    with pytest.warns(InputWarning, match="cross-talk-total-power-dB") as caught:
        (mode,) = linkopt.read_openroadm_modes(catalog(tmp_path), ["test-300g"])
    assert [each.message.diagnostic.code for each in caught] == ["penalty_not_modeled"]
    assert mode == linkopt.Mode(
        name="Test-300G",
        rate_gbps=300,
        baud_gbd=60,
        modulation="8qam",
        roll_off=0.15,
        required_osnr_db=20,
        max_ber=0.015,
        tx_osnr_db=38,
        tx_out_of_band_osnr_db=35,
        min_launch_dbm=-4,
        max_launch_dbm=1,
        min_power_dbm=-19,
        max_power_dbm=2,
        dispersion_penalty={"at": (3000, 9000), "penalty_db": (0, 0.4)},
        pmd_penalty={"at": (25,), "penalty_db": (0.3,)},
        pdl_penalty={"at": (2,), "penalty_db": (1.2,)},
        power_penalty={"at": (-19, -15), "penalty_db": (2, 0)},
    )


def test_the_published_catalog_is_read(shared):
    found = linkopt.read_openroadm_modes(shared / "data/openroadm/operational_modes.json")
    modes = {mode.name: mode for mode in found}
    assert len(modes) == 22
    assert all(f"-{mode.rate_gbps:g}G-" in name for name, mode in modes.items())
    mode = modes["OR-W-400G-oFEC-63.1Gbd"]
    assert (mode.required_osnr_db, mode.modulation, mode.window_dbm) == (24, "16qam", (-18, 1))
    assert modes["OR-W-100G-SC"].window_dbm == (-22, 1)
    assert modes["OR-W-600G-oFEC-124Gbd"].modulation is None  # It is shaped.


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"baud-rate": "60,0"}, "baud-rate"),
        ({"min-RX-osnr-tolerance": "NaN"}, "min-RX-osnr-tolerance"),
        ({"max-input-power": "-40"}, "max_power_dbm"),
        ({"openroadm-operational-mode-id": 3}, "openroadm-operational-mode-id"),
        ({"openroadm-operational-mode-id": "Test", "payload-rate-identity": ""}, "data rate"),
        ({"penalties": "none"}, "penalties"),
        ({"penalties": [{"parameter-and-unit": "PDL-dB"}]}, "up-to-boundary"),
        ({"penalties": [penalty("PDL-dB", 1, 1), penalty("PDL-dB", 1, 2)]}, "two penalties"),
    ],
)
def test_a_faulty_mode_is_refused_with_its_key(changes, named, tmp_path):
    with pytest.raises(InputError, match=rf"modes\.json.*{named}"):
        linkopt.read_openroadm_modes(catalog(tmp_path, ENTRY | changes))


@pytest.mark.parametrize("text", ["", "{", "[]", '{"Transceiver": []}', "[" * 10**5], ids=len)
def test_another_kind_of_file_is_refused(text, tmp_path):
    (tmp_path / "other.json").write_text(text)
    with pytest.raises(InputError, match=r"other\.json"):
        linkopt.read_openroadm_modes(tmp_path / "other.json")


@pytest.mark.parametrize(
    ("receiver", "named"),
    [
        ('catalog_modes = ["Test-300G"]', "`catalog`"),
        ('catalog = "absent.json"', "absent.json"),
        ('catalog = "modes.json"\ncatalog_modes = ["Test-400G"]', "Test-300G"),
        ('catalog = "modes.json"\ncatalog_modes = [300]', "Test-300G"),
        ('catalogue = "modes.json"', "`catalog`"),
    ],
)
def test_a_link_file_that_names_its_catalog_wrongly_is_refused(receiver, named, tmp_path):
    with pytest.raises(InputError, match=rf"link\.toml, \[receiver\].*{named}"):
        linkopt.load(link_file(tmp_path, receiver))


def test_a_link_has_the_catalogs_penalties(tmp_path):
    modes = linkopt.evaluate(linkopt.load(link_file(tmp_path))).modes
    assert modes["mode"] == ["Test-300G"] * 2
    # Both transmitter noises give 33.24 dB. PDL costs 0.6 dB, and -17 dBm costs 1 dB.
    assert modes["margin_db"] == pytest.approx(33.236 - 0.6 - 1 - 20, abs=0.002)


def test_the_modes_survive_saving_elsewhere_and_the_catalog_is_spared(tmp_path):
    own = "\nmodes = [{ rate_gbps = 100, required_osnr_db = 12 }]"
    link, folder = linkopt.load(link_file(tmp_path, FROM_CATALOG + own)), tmp_path / "elsewhere"
    assert [mode.title for mode in link.receiver.modes] == ["100G", "Test-300G"]
    linkopt.save_edited(link, folder / "edited.toml")
    assert "A comment that stays" in (folder / "edited.toml").read_text()
    assert linkopt.load(folder / "edited.toml") == link
    with pytest.raises(InputError, match="also an input"):
        linkopt.export_gnpy_spectrum(link.with_launch(-3), tmp_path / "modes.json")
    linkopt.save(link, folder / "saved.toml")
    (tmp_path / "modes.json").unlink()
    assert linkopt.load(folder / "saved.toml") == link
