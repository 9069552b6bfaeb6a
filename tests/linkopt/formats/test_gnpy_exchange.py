"""Links imported from GNPy, and files exported to it, judged by GNPy's own workflow."""

import json
from functools import cache
from pathlib import Path

import gnpy
import numpy as np
import pytest
from gnpy.core.parameters import SimParams
from gnpy.tools import json_io
from gnpy.tools.worker_utils import designed_network, transmission_simulation

import edfa_jax
import linkopt
from edfa_jax import InputError

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")

EXAMPLES = Path(gnpy.__file__).parent / "example-data"
LINE = (EXAMPLES / "edfa_example_network.json", "Site_A", "Site_B")
MESH = (EXAMPLES / "meshTopologyExampleV2.json", "trx Brest_KLA", "trx Rennes_STA")
CONUS = (EXAMPLES / "CORONET_CONUS_Topology.json", "trx Seattle", "trx Miami")
SWEDEN = (EXAMPLES / "Sweden_OpenROADMv5_example_network.json", "trx_Stockholm", "trx_Malmö")
MULTIBAND = (EXAMPLES / "multiband_example_network.json", "trx Site_A", "trx Site_D")
CASES = {
    "line": (LINE, {}),
    "mesh": (MESH, {}),
    "conus": (CONUS, {}),
    "mixed rates": (MESH, {"spectrum": EXAMPLES / "initial_spectrum2.json"}),
    "openroadm": (SWEDEN, {"equipment": EXAMPLES / "eqpt_config_openroadm_ver5.json"}),
    "multiband": (
        MULTIBAND,
        {
            "equipment": EXAMPLES / "eqpt_config_multiband.json",
            "spectrum": EXAMPLES / "multiband_spectrum.json",
        },
    ),
}


def run_gnpy(topology, source, destination, equipment=None, spectrum=None, extra=((), ()), **sim):
    """The receiver and the received spectrum, by the steps of gnpy-transmission-example."""
    SimParams.set_params(sim)
    library = json_io.load_equipments_and_configs(equipment, *extra)
    library["SI"]["default"].power_range_db = [0, 0, 1]
    document = json_io.load_json(topology)
    document.pop("metadata", None)  # GNPy's schema rejects this key of the CORONET example.
    network = json_io.network_from_json(json_io.yang_to_legacy(document), library)
    carriers = spectrum and json_io.load_initial_spectrum(spectrum)
    design = designed_network(library, network, source, destination, initial_spectrum=carriers)
    path, _, _, received = transmission_simulation(library, *design)
    SimParams.set_params({})
    return path[-1], received


@cache
def imported(case):
    route, options = CASES[case]
    return linkopt.import_gnpy(*route, **options)


def edited_line(tmp_path, fiber=None, amplifier=None):
    network = json.loads(LINE[0].read_text())
    for element in network["elements"]:
        if element["type"] == "Fiber":
            element["params"] |= fiber or {}
        if element["type"] == "Edfa":
            element |= amplifier or {}
    (tmp_path / "line.json").write_text(json.dumps(network))
    return tmp_path / "line.json", *LINE[1:]


@pytest.mark.parametrize("case", CASES)
def test_an_imported_path_matches_gnpy_after_saving(case, tmp_path):
    receiver, received = run_gnpy(*CASES[case][0], **CASES[case][1])
    linkopt.save(imported(case), tmp_path / "link.toml")
    result = linkopt.evaluate(linkopt.load(tmp_path / "link.toml"))
    assert result.frequency_thz == pytest.approx(received.frequency / 1e12)
    assert result.gsnr_db == pytest.approx(receiver.snr, abs=0.02)
    assert result.osnr_db == pytest.approx(receiver.osnr_ase, abs=0.02)
    assert result.signal_dbm == pytest.approx(10 * np.log10(received.signal * 1e3), abs=0.02)


@pytest.mark.parametrize("case", ["line", "mesh", "mixed rates"])
def test_gnpy_reproduces_an_optimized_launch(case, tmp_path):
    best = linkopt.optimize(imported(case))
    linkopt.export_gnpy_spectrum(best.link, tmp_path / "launch.json")
    receiver, _ = run_gnpy(*CASES[case][0], spectrum=tmp_path / "launch.json")
    assert receiver.snr == pytest.approx(best.gsnr_db, abs=0.02)
    assert best.gsnr_db.min() > best.baselines["given"].gsnr_db.min() + 0.02


@pytest.mark.parametrize(
    "variety", ["high_detail_model_example", "std_fixed_gain", "medium+low_gain"]
)
def test_noise_models_ripple_tilt_and_raman_carry_over(variety, tmp_path):
    loss = {"frequency": [190e12, 193e12, 197e12], "value": [0.21, 0.19, 0.22]}
    operational = {"gain_target": 22, "delta_p": 3, "tilt_target": -1.5, "out_voa": 1, "in_voa": 2}
    route = edited_line(
        tmp_path,
        {"loss_coef": loss, "ref_wavelength": 1.53e-6, "att_in": 1},
        {"type_variety": variety, "operational": operational},
    )
    sim = {"raman_params": {"flag": True, "solver_spatial_resolution": 1000}}
    (tmp_path / "sim.json").write_text(json.dumps(sim))
    link = linkopt.import_gnpy(*route, sim_params=tmp_path / "sim.json")
    assert not SimParams().raman_params.flag
    receiver, received = run_gnpy(*route, **sim)
    result = linkopt.evaluate(link)
    assert result.gsnr_db == pytest.approx(receiver.snr, abs=0.02)
    assert result.signal_dbm == pytest.approx(10 * np.log10(received.signal * 1e3), abs=0.02)


@pytest.mark.parametrize(
    ("model", "unit"),
    [("lumentum-roadm20", "rdm1-co1-preamp"), ("keopsys-booster", None), ("simulated", "sim-2")],
)
def test_gnpy_gives_an_exported_unit_its_learned_gain(model, unit, tmp_path):
    make = edfa_jax.Bench() if model == "simulated" else edfa_jax.load(model)
    done = linkopt.export_gnpy_amplifier(make, tmp_path / "amp.json", unit, gain_db=18)
    library = json_io.load_equipments_and_configs(None, [done.equipment], [done.config])
    operational = {"gain_target": done.gain_target_db, "tilt_target": 0, "out_voa": 0}
    element = {"uid": "a", "type": "Edfa", "type_variety": done.type_variety}
    network = {"elements": [element | {"operational": operational}], "connections": []}
    (edfa,) = json_io.network_from_json(network, library)
    frequency_thz = np.array(make.info.frequency_thz)
    power_dbm = done.input_dbm - 10 * np.log10(len(frequency_thz))
    received = edfa(
        gnpy.core.info.create_arbitrary_spectral_information(
            frequency_thz * 1e12, 10 ** (power_dbm / 10 - 3), 32e9, slot_width=50e9, tx_osnr=100
        )
    )
    setting = (
        {"gain_db": 18} if "gain" in make.info.ranges else {"output_power_dbm": done.input_dbm + 18}
    )
    amplifier = linkopt.Amplifier(model=make, unit=unit, **setting)
    ours = linkopt.Link(linkopt.Channels(frequency_thz=frequency_thz), [amplifier])(power_dbm)
    miss_db = 10 * np.log10(received.signal * 1e3) - ours.signal_dbm
    assert np.sqrt(np.mean(miss_db**2)) < 0.03
    osnr_db = 10 * np.log10(received.signal / received.ase)
    assert osnr_db == pytest.approx(np.asarray(ours.osnr_db), abs=0.05)


def test_what_is_not_modeled_is_refused_by_name():
    with pytest.raises(InputError, match=r"Span1.*Raman pumps"):
        linkopt.import_gnpy(EXAMPLES / "raman_edfa_example_network.json")
    with pytest.raises(InputError, match="ggn_spectrally_separated"):
        linkopt.import_gnpy(*LINE, sim_params=EXAMPLES / "sim_params.json")


def test_a_path_can_be_steered_and_its_ends_abbreviated():
    link = linkopt.import_gnpy(MESH[0], "brest", "rennes", via=["roadm Vannes_KBE"])
    assert "roadm Vannes_KBE" in [element.name for element in link.elements]
    with pytest.raises(InputError, match="trx Brest_KLA"):
        linkopt.import_gnpy(MESH[0], "trx Brets_KLA", "rennes")


@pytest.mark.parametrize("text", ["", "{", "[]", '{"elements": [{}]}', "null", "\0"])
def test_a_damaged_topology_is_named(text, tmp_path, command):
    (tmp_path / "net.json").write_text(text)
    status, _, error = command(
        "linkopt", "import-gnpy", tmp_path / "net.json", "-o", tmp_path / "a"
    )
    assert (status, "net.json" in error, (tmp_path / "a").exists()) == (2, True, False)


def test_the_commands_chain_and_spare_their_inputs(tmp_path, command):
    topology, link = edited_line(tmp_path)[0], tmp_path / "link.toml"
    assert command("linkopt", "import-gnpy", topology, "-o", topology)[0] == 2
    status, text, _ = command("linkopt", "import-gnpy", topology, "-o", link, "--json")
    assert (status, json.loads(text)["length_km"]) == (0, 80)
    assert command("linkopt", "export-gnpy", link, "-o", link)[0] == 2
    assert command("linkopt", "export-gnpy", link, "-o", tmp_path / "launch.json")[0] == 0
    assert len(json_io.load_initial_spectrum(tmp_path / "launch.json")) == 76
    export = ("linkopt", "export-gnpy-amplifier", "lumentum-roadm20", "-o", tmp_path / "amp.json")
    assert json.loads(command(*export, "--json")[1])["type_variety"] == "amp"
    assert command(*export, "--gain-db", 30)[0] == 2
