"""Modes, PMD and PDL between GNPy and a link. benchmarks/gnpy_margins.py has more paths."""

import json
import warnings

import numpy as np
import pytest

import linkopt
from benchmarks import gnpy_margins
from edfa_jax import InputError
from linkopt.formats.gnpy.design import design
from linkopt.formats.gnpy.files import read_files

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")

FEW = {"f_min": 193.0e12, "f_max": 193.2e12}


def mode(name="fast", **changes):
    values = {"format": name, "baud_rate": 32e9, "OSNR": 14, "bit_rate": 200e9, "roll_off": 0.15}
    return values | {"tx_osnr": 30, "min_spacing": 50e9, "cost": 1} | changes


def library_with(kit, *modes, **added):
    kind = {"type_variety": "own", "frequency": {"min": 193.0e12, "max": 193.2e12}, "mode": modes}
    return kit.library(load=FEW, Transceiver=[kind], **added)


def mesh(kit):
    return kit.network(kit.roadm(), kit.fiber(), kit.roadm())


def with_codes(*arguments, **options):
    """An imported link, and the codes of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        link = linkopt.import_gnpy(*arguments, **options)
    return link, {note.message.diagnostic.code for note in caught}


def titles(link):
    return [each.title for each in link.receiver.modes]


def assert_as_the_planner(service):
    found = gnpy_margins.compare(service)
    assert max(found.dispersion_percent, found.pmd_percent, found.pdl_percent) < 0.3
    assert found.margin_db < 0.02
    assert found.link_passes == found.planner_passes
    return found


@pytest.mark.parametrize(("index", "passes"), [(4, True), (3, False)])
def test_a_swedish_path_has_the_planners_margin_and_verdict(index, passes):
    assert assert_as_the_planner(gnpy_margins.SWEDISH[index]).link_passes == passes


@pytest.mark.parametrize(("least_dbm", "limit"), [(-19, "noise"), (-17, "received power")])
def test_offsets_and_power_limits_act_as_under_the_planner(least_dbm, limit, kit):
    limits = {"tx-channel-power-max-dbm": -3, "rx-channel-power-min-dbm": least_dbm}
    limits |= {"tx-channel-power-min-dbm": -9, "rx-channel-power-max-dbm": 0}
    library = library_with(kit, mode(equalization_offset_db=2, **limits))
    topology, ends = (
        kit.examples / "meshTopologyExampleV2.json",
        ("trx Lorient_KMA", "trx Vannes_KBE"),
    )
    service = gnpy_margins.Service(topology, library, ends, "own", "fast", 50)
    assert assert_as_the_planner(service).limit == limit


def test_transmitter_noise_counts_once(kit):
    files = {"topology": mesh(kit), "equipment": library_with(kit, mode())}
    usual, own = kit.imported(**files, transceiver="own"), kit.imported(**files, mode="fast")
    assert (usual.receiver.transceiver_osnr_db, own.receiver.transceiver_osnr_db) == (40, 30)
    margins_db = [linkopt.evaluate(link).modes["margin_db"] for link in (usual, own)]
    assert margins_db[0] == pytest.approx(margins_db[1], abs=0.001)


def test_an_import_takes_the_modes_that_suit_its_channels(kit):
    wide, faulty = mode("wide", min_spacing=75e9), mode("faulty", OSNR=90)
    library = library_with(kit, mode("DP-16QAM", other_name=["alias"]), wide, faulty)
    link, codes = with_codes(mesh(kit), equipment=library)
    assert titles(link) == ["vendorA_trx-type1: mode 1", "Voyager: mode 1", "own: DP-16QAM"]
    assert (link.receiver.margin_db, link.receiver.modes[-1].modulation) == (2, "16qam")
    assert "gnpy_mode_left_out" in codes
    assert titles(kit.imported(mesh(kit), equipment=library, transceiver="voy")) == ["mode 1"]
    network = json.loads(mesh(kit).read_text())
    network["elements"][-1]["type_variety"] = "Voyager"
    assert titles(kit.imported(kit.write("typed.json", network), equipment=library)) == ["mode 1"]


@pytest.mark.parametrize("other", [(193.2, 2, 100, 90), (191.3, 1, 50, 32)], ids=["rate", "band"])
def test_channels_that_no_mode_suits_are_imported_quietly(other, kit):
    spectrum = kit.spectrum((193.0, 2, 50, 32), other)
    link, codes = with_codes(mesh(kit), spectrum=spectrum)
    assert (titles(link), codes) == ([], set())


def test_what_the_planner_would_do_otherwise_is_reported(kit):
    library = library_with(kit, mode(equalization_offset_db=2))
    assert "gnpy_mode_offset" in with_codes(mesh(kit), equipment=library)[1]
    assert "gnpy_mode_offset" not in with_codes(mesh(kit), equipment=library, mode="fast")[1]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"transceiver": "absent"}, "Voyager"),
        ({"mode": "mode 1"}, "Voyager: mode 1"),
        ({"transceiver": "own"}, "64 GBd"),
        ({"mode": "fast", "spacing_ghz": 50}, "75"),
        ({"spacing_ghz": 75}, "--mode"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(options, named, kit):
    library = library_with(kit, mode(baud_rate=64e9, min_spacing=75e9))
    with pytest.raises(InputError, match=named):
        kit.imported(mesh(kit), equipment=library, **options)


def test_a_roadms_pmd_and_pdl_follow_path_and_frequency(kit):
    def band(low, high, pmd, pdl):
        edges = {"lower-frequency": low * 1e12, "upper-frequency": high * 1e12}
        return {"frequency-range": edges, "roadm-pmd": pmd, "roadm-pdl": pdl}

    bands = [band(191, 193.12, 2, 0.3), band(193.12, 197, 1, 0.6)]
    roadm = {"type_variety": "own", "target_pch_out_db": -20, "add_drop_osnr": 38}
    roadm |= {"pmd": 3e-12, "pdl": 1.5}
    roadm["restrictions"] = {"preamp_variety_list": [], "booster_variety_list": []}
    roadm["roadm-path-impairments"] = [{"roadm-path-impairments-id": 0, "roadm-add-path": bands}]
    network = kit.network(kit.roadm("own"), kit.fiber(), kit.roadm("own"))
    link, codes = with_codes(network, equipment=library_with(kit, mode(), Roadm=[roadm]))
    add, drop, low = link.elements[0], link.elements[-1], link.frequency_thz < 193.12
    assert add.pmd_ps == tuple(np.where(low, 2, 1))
    assert add.pdl_db == tuple(np.where(low, 0.3, 0.6))
    assert (drop.pmd_ps, drop.pdl_db) == (3, 1.5)
    assert "gnpy_roadm_pmd" in codes


def received_in_gnpy(topology, *ends, **files):
    designed = design(read_files(topology, **files))
    return designed.transmit(designed.route(*ends or (None, None), ())).crossed[-1]


def assert_same_impairments(link, receiver):
    ours = link.impairments
    assert ours.dispersion_ps_nm == pytest.approx(receiver.chromatic_dispersion, rel=0.003)
    assert ours.pmd_ps == pytest.approx(receiver.pmd, rel=0.003)
    assert ours.pdl_db == pytest.approx(receiver.pdl, rel=0.003)
    assert ours.latency_ms == pytest.approx(receiver.latency, rel=0.003)


def test_each_band_meets_only_its_own_amplifiers(kit):
    library = json.loads((kit.examples / "eqpt_config_multiband.json").read_text())
    for entry in library["Edfa"]:
        if entry["type_def"] != "multi_band":
            entry |= {"pmd": 2e-12, "pdl": 0.3 if entry["type_variety"].endswith("_L") else 0.5}
    path = (kit.examples / "multiband_example_network.json", "trx Site_A", "trx Site_D")
    files = {"equipment": kit.write("library.json", library)}
    files["spectrum"] = kit.examples / "multiband_spectrum.json"
    assert_same_impairments(kit.imported(*path, **files), received_in_gnpy(*path, **files))


def test_a_fibers_own_dispersion_and_pmd_carry_over(kit):
    params = {"dispersion_slope": 60, "pmd_coef": 5e-15}
    network, library = kit.network(kit.fiber(**params), kit.edfa()), kit.library(load=FEW)
    link = kit.imported(network, equipment=library)
    assert_same_impairments(link, received_in_gnpy(network, equipment=library))


def test_an_exported_link_has_its_pmd_and_pdl_in_gnpy(kit):
    own = {"pmd_ps": 2, "pdl_db": 0.5}
    elements = [
        linkopt.Equalizer(target_dbm=-3, **own),
        linkopt.Fiber(length_km=60, pmd_ps_sqrt_km=0.3, **own),
        linkopt.Amplifier(gain_db=14, **own),
        linkopt.Attenuator(loss_db=2, **own),
    ]
    channels = linkopt.Channels(first_thz=193.0, spacing_ghz=50, count=4)
    link = linkopt.Link(channels, elements, receiver=linkopt.Receiver(margin_db=1.5))
    assert linkopt.export_gnpy_network(link, kit.folder).gnpy_difference_db < 0.02
    files = {name: kit.folder / f"{name}.json" for name in ("equipment", "spectrum")}
    receiver = received_in_gnpy(kit.folder / "network.json", **files)
    assert_same_impairments(link, receiver)
    assert receiver.params.system_margin == 1.5
