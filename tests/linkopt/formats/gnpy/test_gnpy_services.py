"""What an export does to a network's other services, judged by GNPy's own planner."""

import json
from itertools import pairwise, permutations

import numpy as np
import pytest
from gnpy.core.elements import Transceiver
from gnpy.tools import json_io
from gnpy.tools.worker_utils import designed_network, planning

import linkopt
from edfa_jax.errors import InputWarning
from linkopt import Amplifier

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")

MODES = [("mode 1", 50e9), ("mode 1", 100e9), ("mode 2", 75e9)]


def planned(topology, equipment):
    """The receiver of a service between every two transceivers, in each mode."""
    library = json_io.load_equipments_and_configs(equipment, [], [])
    network = designed_network(library, json_io.load_network(topology, library))[0]
    uids = [node.uid for node in network if isinstance(node, Transceiver)]
    found = {}
    for mode, spacing_hz in MODES:
        wanted = {"trx_type": "Voyager", "trx_mode": mode, "spacing": spacing_hz}
        requests = [
            {"request-id": number, "source": start, "destination": end, "bidirectional": False}
            | {"path-constraints": {"te-bandwidth": wanted | {"path_bandwidth": 1e11}}}
            for number, (start, end) in enumerate(permutations(uids, 2))
        ]
        for path in filter(None, planning(network, library, {"path-request": requests})[1]):
            found[path[0].uid, path[-1].uid, mode, spacing_hz] = path[-1]
    return found


def exported(kit, link, topology, library=None, **options):
    """The export's result, and the change in GSNR of each service's channels."""
    library, out = library or kit.examples / "eqpt_config.json", kit.folder / "out"
    done = linkopt.export_gnpy_network(link, out, topology, equipment=library, **options)
    before, after = (
        planned(topology, library),
        planned(out / "network.json", out / "equipment.json"),
    )
    return done, {key: after[key].snr - before[key].snr for key in before}


def worst_db(changes_db):
    return min(change_db.min() for change_db in changes_db.values())


def changed(link, launch_db=0, gains_db=None):
    """The link with its launch, and the gains of amplifiers by name, moved by this much."""
    moves_db = gains_db or {}
    parts = [
        part.replace(gain_db=part.gain_db + moves_db[part.name]) if part.name in moves_db else part
        for part in link.elements
    ]
    return link.replace(elements=parts).with_launch(link.launch_dbm + launch_db)


def star(kit, **special):
    """Sites A, C and D, each joined both ways to B. `special` replaces elements by their `uid`."""
    elements, chains = {}, []
    for site in "ABCD":
        elements |= {site: {"type": "Transceiver"}, f"roadm_{site}": kit.roadm()}
        chains.append([site, f"roadm_{site}", site])
    for way in ("AB", "BA", "CB", "BC", "DB", "BD"):
        line = {f"booster_{way}": kit.edfa(), f"fiber_{way}": kit.fiber(80)}
        line[f"preamp_{way}"] = kit.edfa()
        elements |= line
        chains.append([f"roadm_{way[0]}", *line, f"roadm_{way[1]}"])
    steps = [step for chain in chains for step in pairwise(chain)]
    content = {
        "elements": [{"uid": uid} | part for uid, part in (elements | special).items()],
        "connections": [{"from_node": start, "to_node": end} for start, end in steps],
    }
    return kit.write("network.json", content)


def test_an_optimized_path_of_the_mesh_gains_and_no_service_loses(kit):
    mesh, ends = kit.examples / "meshTopologyExampleV2.json", ("trx Brest_KLA", "trx Rennes_STA")
    given = linkopt.import_gnpy(mesh, *ends)
    best = linkopt.optimize(linkopt.free_settings(given)).link
    done, changes_db = exported(kit, best, mesh)
    assert len(changes_db) == 20 * len(MODES)
    assert 0.1 > done.service_loss_db > -worst_db(changes_db) - 0.001
    assert changes_db[(*ends, *MODES[0])].mean() > 0.7
    assert best.launch_dbm.max() < 1.001
    assert done.gsnr_db.min() > done.link_gsnr_db.min() - 0.1
    assert kit.run(*done.command[1:]).gsnr_db == pytest.approx(done.gsnr_db, abs=0.01)
    out = kit.folder / "out"
    after = kit.run(out / "network.json", *ends, equipment=out / "equipment.json")
    both_db = [kit.run(mesh, *ends).gsnr_db.min(), after.gsnr_db.min()]
    assert done.planner_gsnr_db == pytest.approx(both_db, abs=0.01)


@pytest.mark.parametrize(
    "target", [{}, {"target_psd_out_mWperGHz": 3e-4}], ids=["power", "density"]
)
def test_the_launchs_level_reaches_the_planner_through_the_targets(target, kit):
    network = star(kit, roadm_B=kit.roadm(**target))
    link = changed(kit.imported(network, "A", "C"), 1, {"booster_AB": -1, "booster_BC": -1})
    done, changes_db = exported(kit, link, network)
    assert (done.limited, worst_db(changes_db)) == ([], pytest.approx(0, abs=0.001))
    assert changes_db[("D", "C", *MODES[0])].min() > 0.1
    assert done.gnpy_difference_db < 0.02


def test_a_target_that_another_degree_cannot_reach_stays(kit):
    weak = kit.edfa(delta_p=0, out_voa=20)
    network = star(kit, preamp_DB=weak)
    link = changed(kit.imported(network, "A", "C"), 3, {"booster_AB": -3, "booster_BC": -3})
    done, changes_db = exported(kit, link, network)
    assert set(done.limited) == {"roadm_B", "booster_BC"}
    assert worst_db(changes_db) > -0.1
    assert changes_db[("A", "C", *MODES[0])].min() > 0.2

    with pytest.warns(InputWarning) as caught:
        done, changes_db = exported(kit, link, network, keep_settings=True)
    assert "service_loses" in [warning.message.diagnostic.code for warning in caught]
    assert done.service_loss_db > -worst_db(changes_db) > 1


def test_a_preamplifier_still_feeds_the_degrees_beside_the_path(kit):
    network = star(kit, roadm_B=kit.roadm(per_degree_pch_out_db={"booster_BD": -1}))
    link = changed(kit.imported(network, "A", "C"), 0, {"preamp_AB": -2.5})
    done, changes_db = exported(kit, link, network)
    assert (done.limited, worst_db(changes_db) > -0.1) == (["preamp_AB"], True)


def test_settings_for_a_few_channels_spare_a_full_load(kit):
    network = star(kit)
    link = kit.imported(network, "A", "B", spectrum=kit.spectrum((193.4, 2, 200, 64)))
    link = changed(link, 0, {"booster_AB": 4})
    assert worst_db(exported(kit, link, network)[1]) > -0.1


def test_a_receiver_keeps_the_power_that_its_mode_needs(kit):
    content = json.loads(kit.library().read_text())
    content["Transceiver"][1]["mode"][0]["rx-channel-power-min-dbm"] = -20.5
    network, library = star(kit), kit.write("library.json", content)
    link = kit.imported(network, "B", "A", equipment=library)
    link = link.replace(
        elements=[
            part.replace(output_loss_db=22) if part.name == "preamp_BA" else part
            for part in link.elements
        ]
    )
    done = linkopt.export_gnpy_network(link, kit.folder / "out", network, equipment=library)
    assert done.limited == ["preamp_BA"]
    assert linkopt.export_gnpy_network(link, kit.folder / "out", network).limited == []


def test_equipment_that_covers_only_a_part_of_a_modes_band_is_judged_there(kit):
    loss = {"frequency": [191.3e12, 195.2e12], "value": [0.21, 0.22]}
    network = star(kit, fiber_AB=kit.fiber(80, loss_coef=loss), roadm_A=kit.roadm("narrow"))
    add = {"frequency-range": {"lower-frequency": 191.3e12, "upper-frequency": 195.5e12}}
    add |= {"roadm-pmd": 0, "roadm-pdl": 0}
    narrow = json.loads(kit.library().read_text())["Roadm"][1] | {"type_variety": "narrow"}
    narrow["roadm-path-impairments"] = [{"roadm-path-impairments-id": 0, "roadm-add-path": [add]}]
    library = kit.library(Roadm=[narrow])
    link = changed(kit.imported(network, "A", "B", equipment=library), 0, {"booster_AB": -1})
    done = linkopt.export_gnpy_network(link, kit.folder / "out", network, equipment=library)
    assert "booster_AB" in done.limited


def test_gain_mode_cuts_no_gain_elsewhere(kit):
    network = star(kit, booster_DB=kit.edfa(delta_p=3, in_voa=3))
    _, changes_db = exported(kit, kit.imported(network, "A", "C"), network)
    assert max(abs(change_db).max() for change_db in changes_db.values()) < 0.001


def test_a_multiband_network_is_unchanged_by_an_unchanged_link(kit):
    network = kit.examples / "multiband_example_network.json"
    library, out = kit.examples / "eqpt_config_multiband.json", kit.folder / "out"
    link = linkopt.import_gnpy(network, "Site_A", "Site_D", equipment=library)
    done = linkopt.export_gnpy_network(link, out, network, equipment=library)
    assert (done.limited, done.service_loss_db) == ([], pytest.approx(0, abs=0.001))


def test_a_lone_line_is_written_as_it_is_and_its_planner_gets_the_launch(kit):
    network = kit.network(kit.fiber(), kit.edfa(), kit.fiber(), kit.edfa())
    link = changed(kit.imported(network), -4, {"Edfa 2": 4})
    done = linkopt.export_gnpy_network(link, kit.folder / "out", network)
    kit.assert_same(link.propagate(), kit.run(*done.command[1:]))
    assert done.planner_gsnr_db[1] == pytest.approx(done.gsnr_db.min(), abs=0.01)


def test_pumps_between_roadms_are_judged_too(kit):
    pumps = [{"power": 0.2, "frequency": 205e12, "propagation_direction": "counterprop"}]
    fiber = kit.fiber(40, con_in=0, con_out=0) | {"type": "RamanFiber"}
    fiber["operational"] = {"temperature": 280, "raman_pumps": pumps}
    amplifiers = (kit.edfa(delta_p=0), kit.edfa(delta_p=0))
    network = kit.network(kit.roadm(), amplifiers[0], fiber, amplifiers[1], kit.roadm())
    content = json.loads(kit.library(load={"f_max": 191.6e12}).read_text())
    library = kit.write("library.json", content | {"Transceiver": []})
    link = kit.imported(network, equipment=library)
    for power_mw, written_w in ((250, 0.25), (20, 0.2)):
        parts = list(link.elements)
        parts[2] = parts[2].replace(pumps=[parts[2].pumps[0].replace(power_mw=power_mw)])
        out = kit.folder / "out"
        linkopt.export_gnpy_network(link.replace(elements=parts), out, network, equipment=library)
        record = json.loads((out / "network.json").read_text())["elements"][3]
        assert record["operational"]["raman_pumps"][0]["power"] == written_w


def test_the_command_says_what_the_files_give(kit, command):
    network = star(kit)
    link = kit.imported(network, "A", "B")
    tilted = [p.replace(tilt_db=3) if isinstance(p, Amplifier) else p for p in link.elements]
    linkopt.save(link.replace(elements=tilted), kit.folder / "link.toml")
    arguments = ("linkopt", "export-gnpy-network", kit.folder / "link.toml", "--topology", network)
    status, text, notes = command(*arguments, "-o", kit.folder / "out")
    assert (status, "--keep-settings" in notes) == (0, True)
    done = json.loads(command(*arguments, "-o", kit.folder / "out", "--json")[1])
    assert "settings_limited" in [found["code"] for found in done["diagnostics"]]
    printed_db = float(text.split("worst GSNR of ")[1].split()[0])
    assert printed_db == pytest.approx(kit.run(*done["command"][1:]).gsnr_db.min(), abs=0.011)
    assert np.min(done["link_gsnr_db"]) < printed_db - 0.1
