"""Links imported from GNPy, judged by GNPy's own command."""

import json
import warnings

import numpy as np
import pytest
from gnpy.core.parameters import SimParams

import linkopt
from edfa_jax import InputError

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")

MESH = ("meshTopologyExampleV2.json", "trx Brest_KLA", "trx Rennes_STA")
EXAMPLES = {
    "line": (("edfa_example_network.json", "Site_A", "Site_B"), {}),
    "mesh": (MESH, {}),
    "conus": (("CORONET_CONUS_Topology.json", "trx Seattle", "trx Miami"), {}),
    "mixed rates": (MESH, {"spectrum": "initial_spectrum2.json"}),
    "workbook": (("meshTopologyExampleV2.xls", *MESH[1:]), {}),
    "openroadm": (
        ("Sweden_OpenROADMv5_example_network.json", "trx_Stockholm", "trx_Malmö"),
        {"equipment": "eqpt_config_openroadm_ver5.json"},
    ),
    "multiband": (
        ("multiband_example_network.json", "trx Site_A", "trx Site_D"),
        {"equipment": "eqpt_config_multiband.json", "spectrum": "multiband_spectrum.json"},
    ),
}


def notes_of(*arguments, **options):
    """The imported link, and its warnings as lines of `code: message`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        link = linkopt.import_gnpy(*arguments, **options)
    found = [note.message.diagnostic for note in caught]
    return link, "\n".join(f"{code}: {message}" for code, message, _ in found)


@pytest.mark.parametrize("case", EXAMPLES)
def test_an_example_path_matches_gnpy_after_saving(case, kit):
    (name, *ends), options = EXAMPLES[case]
    topology = judged = kit.examples / name
    options = {key: kit.examples / value for key, value in options.items()}
    if case == "conus":  # GNPy's schema rejects this key of its own example.
        network = json.loads(topology.read_text())
        judged = kit.write(name, {key: network[key] for key in ("elements", "connections")})
    linkopt.save(kit.imported(topology, *ends, **options), kit.folder / "link.toml")
    link, theirs = linkopt.load(kit.folder / "link.toml"), kit.run(judged, *ends, **options)
    assert link.frequency_thz == pytest.approx(theirs.frequency_thz)
    kit.assert_same(link.propagate(), theirs)


@pytest.mark.parametrize(
    "variety", ["high_detail_model_example", "std_fixed_gain", "medium+low_gain"]
)
def test_noise_models_ripple_tilt_and_raman_carry_over(variety, kit):
    loss = {"frequency": [197e12, 190e12, 193e12, 300e12], "value": [0.22, 0.21, 0.19, 2]}
    network = kit.network(
        kit.fiber(loss_coef=loss, ref_wavelength=1.53e-6, att_in=1, dispersion_slope=60),
        kit.edfa(variety, delta_p=3, tilt_target=-1.5, out_voa=1, in_voa=2),
    )
    raman = {"raman_params": {"flag": True, "solver_spatial_resolution": 1000}}
    settings = kit.write("sim.json", raman)
    link = kit.imported(network, sim_params=settings)
    assert not SimParams().raman_params.flag
    kit.assert_same(link.propagate(), kit.run(network, sim_params=settings))


def odd_lines(kit):
    """Lines that GNPy runs, though nobody would build them."""
    fiber, edfa, roadm = kit.fiber, kit.edfa, kit.roadm
    splice = {"type": "Fused", "params": {"loss": -1.5}}
    cords = [fiber(0), edfa(), fiber(0.02, loss_coef=150), edfa(out_voa=-1.5, in_voa=-1)]
    hollow = fiber(20, effective_area=5e-10, loss_coef=0.005)
    return {
        "odd values": [
            *cords,
            fiber(con_in=-0.5),
            splice,
            hollow,
            edfa(),
            roadm(target_pch_out_db=90),
        ],
        "back to back": [],
        "a lone channel in OpenROADM": [fiber(), edfa("openroadm_ila_low_noise")],
    }


@pytest.mark.parametrize("case", range(3))
def test_whatever_gnpy_runs_is_imported(case, kit):
    name, parts = list(odd_lines(kit).items())[case]
    network = kit.network(*parts)
    spectrum = kit.spectrum((193.4, 1 if "lone" in name else 5, 75, 60, {"tx_osnr": 37}))
    link = kit.imported(network, spectrum=spectrum)
    kit.assert_same(link.propagate(), kit.run(network, spectrum=spectrum))


def test_a_noise_figure_holds_over_the_gains_that_may_be_set(kit):
    library = kit.library(span={"power_mode": False})
    link = kit.imported(kit.network(kit.fiber(), kit.edfa(gain_target=20)), equipment=library)
    for gain_db in (12.3, 16.1, 22.4):
        moved = link.replace(elements=[link.elements[0], link.elements[1].replace(gain_db=gain_db)])
        network = kit.network(kit.fiber(), kit.edfa(gain_target=gain_db))
        kit.assert_same(moved.propagate(), kit.run(network, equipment=library), 0.012)


def test_an_openroadm_noise_figure_follows_the_lit_channels(kit):
    library = kit.library(span={"power_mode": False})
    network = kit.network(kit.fiber(), kit.edfa("openroadm_ila_standard", gain_target=15))
    link = kit.imported(network, equipment=library, spectrum=kit.spectrum((193.4, 5, 75, 60)))
    theirs = kit.run(network, equipment=library, spectrum=kit.spectrum((193.4, 1, 75, 60)))
    assert link.propagate(lit=[1, 0, 0, 0, 0]).osnr_db[0] == pytest.approx(
        theirs.osnr_db[0], abs=0.01
    )


def test_the_librarys_ranges_come_along(kit):
    roadm = kit.roadm("detailed_impairments")
    link = linkopt.import_gnpy(kit.network(roadm, kit.edfa(), kit.fiber(), kit.edfa(), roadm))
    add, booster, *_, drop = link.elements
    assert (booster.gain_range_db, booster.max_output_dbm) == ((15, 26), 23)
    assert add.target_range_dbm is None
    assert drop.target_range_dbm == (-13.5, -9.5)


def transceiver(baud_gbd, low_dbm, high_dbm):
    mode = {"format": "only", "baud_rate": baud_gbd * 1e9, "OSNR": 12, "bit_rate": 1e11}
    mode |= {"roll_off": 0.1, "tx_osnr": 40, "min_spacing": 150e9, "cost": 1}
    mode |= {"tx-channel-power-min-dbm": low_dbm, "tx-channel-power-max-dbm": high_dbm}
    band = {"min": 191.35e12, "max": 196.1e12}
    return {"type_variety": f"{baud_gbd} GBd", "frequency": band, "mode": [mode]}


@pytest.mark.parametrize(
    ("baud_gbd", "stated_dbm", "range_dbm"),
    [
        (32, 0, (-10, 1)),
        (32, 4, (-10, 4)),
        (32, -20, (-20, 1)),
        (96, -8, (-9, -6)),
        (130, 0, (-3, 2.5)),
    ],
    ids=["none stated", "a launch above", "a launch below", "the mode's", "the add port's"],
)
def test_transmitters_have_a_range_that_holds_the_launch(baud_gbd, stated_dbm, range_dbm, kit):
    library = kit.library(Transceiver=[transceiver(95, -9, -6), transceiver(130, -3, 5)])
    network = kit.network(kit.roadm("detailed_impairments"), kit.fiber(), kit.roadm())
    spectrum = kit.spectrum((193.4, 2, 150, baud_gbd, {"tx_power_dbm": stated_dbm}))
    launch = linkopt.import_gnpy(network, equipment=library, spectrum=spectrum).launch
    assert (launch.min_dbm, launch.max_dbm, launch.power_dbm) == (*range_dbm, stated_dbm)


@pytest.mark.parametrize("case", ["fiber first", "amplifier first", "fiber last", "detailed"])
def test_add_and_drop_noise_counts_wherever_the_transceivers_stand(case, kit):
    roadm = kit.roadm("detailed_impairments" if case == "detailed" else "default")
    line, tail = [roadm, kit.fiber(), roadm], kit.fiber(12)
    parts = {"amplifier first": [kit.edfa(), *line], "fiber last": [*line, tail]}
    network = kit.network(*parts.get(case, [tail, *line]))
    link, notes = notes_of(network, spectrum=kit.spectrum((193.4, 3, 50, 32)))
    assert link.receiver.add_drop_osnr_db == pytest.approx(38, abs=0.02)
    assert "gnpy_add_drop_noise: " in notes
    assert f"{'drop' if 'last' in case else 'add'} path" in notes

    done = linkopt.export_gnpy_network(link, kit.folder / "out", network)
    ours = kit.as_in_gnpy(link).propagate()
    assert kit.run(*done.command[1:]).gsnr_db == pytest.approx(np.asarray(ours.gsnr_db), abs=0.02)

    link, notes = notes_of(network, conventions="gnpy")
    kit.assert_same(link.propagate(), kit.run(network))
    assert "This link leaves it out too" in notes


def test_the_physics_is_accurate_unless_gnpys_is_asked_for(kit, command):
    network, output = kit.network(kit.fiber(), kit.edfa()), kit.folder / "link.toml"
    settings = kit.write("sim.json", {"nli_params": {"method": "ggn_spectrally_separated"}})
    arguments = ("linkopt", "import-gnpy", network, "--sim-params", settings, "-o", output)
    done = json.loads(command(*arguments, "--json")[1])
    link = linkopt.load(output)
    assert link.physics == linkopt.Physics(conventions=None)
    assert done["gsnr_db"] == pytest.approx(np.asarray(link.propagate().gsnr_db), abs=1e-3)
    assert done["gnpy_conventions_gsnr_db"] == pytest.approx(kit.run(network).gsnr_db, abs=0.01)
    assert "channels differ by" in command(*arguments)[1]
    assert "ggn_spectrally_separated" in command(*arguments, "--conventions", "gnpy")[2]
    assert linkopt.load(output).physics == linkopt.Physics(raman=False, conventions="gnpy")


def test_every_replaced_value_is_reported(kit, command):
    network = kit.network(
        kit.roadm(per_degree_pch_out_db={"Fiber 2": -17}),
        kit.fiber(20, con_out=0.3, att_in=1, gamma=0.002),
        kit.edfa(gain_target=25, delta_p=9),
        kit.fiber(240),
        kit.edfa(),
    )
    library = kit.library(span={"EOL": 1.5})
    arguments = ("import-gnpy", network, "-e", library, "-o", kit.folder / "a.toml", "--json")
    _, text, notes = command("linkopt", *arguments, "--conventions", "gnpy")
    found = {item["key"]: (item["stated"], item["used"]) for item in json.loads(text)["replaced"]}
    room_db = 23 - 10 * np.log10(76)
    assert found.pop("gain_target")[0] == 25
    assert found == {
        "per_degree_pch_out_db": (-17, -20),
        "att_in": (1, pytest.approx(10 - 20 * 0.22 - 1.8)),
        "con_out": (0.3, 1.8),
        "gamma": (0.002, pytest.approx(0.00127, abs=1e-5)),
        "delta_p": (9, pytest.approx(room_db)),
        "length": (240, 80),
    }
    assert "set `power_mode` to false" in notes
    assert "`Edfa 3` gain_target 25 by" in notes


def test_what_the_files_ask_in_vain_is_reported(kit):
    network = kit.network(kit.fiber(90), kit.edfa())
    assert notes_of(network)[1] == ""
    spectrum = kit.spectrum((195.9, 5, 75, 60, {"delta_pdb": 2}))
    library = kit.library(load={"power_range_db": [-1, 1, 1]})
    notes = notes_of(network, spectrum=spectrum, equipment=library)[1]
    for words in ("delta_pdb 2 by 0", "2 of the 5 channels"):
        assert words in notes
    for code in ("gnpy_value_replaced", "channels_left_out", "gnpy_sweep_ignored"):
        assert f"{code}: " in notes
    library = kit.library(load={"f_min": 191.275e12})
    assert "1 of the 77 channels" in notes_of(network, equipment=library)[1]


def test_the_design_power_can_be_chosen(kit):
    network, library = kit.network(kit.fiber(), kit.edfa()), kit.library(load={"power_dbm": 3})
    link = kit.imported(network, equipment=library, power_dbm=0)
    kit.assert_same(link.propagate(), kit.run(network, equipment=library, power=0))


def test_a_value_out_of_range_is_named_in_gnpys_words(kit):
    with pytest.raises(InputError, match=r"network.json: `Edfa 2`: `tilt_target`: 300"):
        linkopt.import_gnpy(kit.network(kit.fiber(), kit.edfa(tilt_target=300)))
    with pytest.raises(InputError, match=r"`Fiber 1`: `length` is over"):
        linkopt.import_gnpy(kit.network(kit.fiber(8e7), kit.edfa()))
    with pytest.raises(InputError, match=r"spectrum.json: .*`slot_width` must give 1 to"):
        linkopt.import_gnpy(kit.network(), spectrum=kit.spectrum((193, 10**9, 1e-6, 32)))


def test_a_path_can_be_steered_and_its_ends_abbreviated(kit):
    mesh = kit.examples / MESH[0]
    link = kit.imported(mesh, "brest", "rennes", via=["vannes"])
    kit.assert_same(link.propagate(), kit.run(mesh, *MESH[1:], path="vannes"))
    with pytest.raises(InputError, match="trx Brest_KLA"):
        linkopt.import_gnpy(mesh, "trx Brets_KLA", "rennes")
    with pytest.raises(InputError, match="no line leads"):
        linkopt.import_gnpy(mesh, "brest", "rennes", via=["roadm Rennes_STA", "vannes"])


def test_the_commands_chain_and_spare_their_inputs(kit, command):
    topology, link = kit.network(kit.fiber(), kit.edfa()), kit.folder / "link.toml"
    assert command("linkopt", "import-gnpy", topology, "-o", topology)[0] == 2
    status, text, _ = command("linkopt", "import-gnpy", topology, "-o", link, "--json")
    assert (status, json.loads(text)["length_km"]) == (0, 70)
    assert command("linkopt", "export-gnpy", link, "-o", link)[0] == 2
    for _ in range(2):
        assert command("linkopt", "export-gnpy", link, "-o", kit.folder / "launch.json")[0] == 0
        assert command("linkopt", "export-gnpy-network", link, "-o", kit.folder / "out")[0] == 0
    arguments = ("export-gnpy-network", link, "--topology", topology, "-o", kit.folder)
    assert command("linkopt", *arguments)[0] == 2
