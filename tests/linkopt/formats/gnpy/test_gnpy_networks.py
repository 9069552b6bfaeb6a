"""Whole networks from GNPy and back, with GNPy's own elements and commands as the judges."""

import json

import numpy as np
import pytest
from gnpy.tools.cli_examples import path_requests_run

import linkopt
from benchmarks import gnpy_networks as files
from edfa_jax.errors import InputError, InputWarning


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    """A ring's topology and services, and the network of them under GNPy's conventions."""
    folder, (narrow, wide) = tmp_path_factory.mktemp("ring"), files.SIGNALS
    topology = files.ring_topology(np.random.default_rng(0), 5, spans=(1, 1))
    requests = [files.service(n, f"trx {n}", f"trx {(n + 2) % 5}", narrow, 2) for n in range(5)]
    requests += [files.service("wide", "trx 0", "trx 1", wide, both_ways=True)]
    requests += [files.service("too much", "trx 1", "trx 2", narrow, 200)]
    paths = [
        files.write_json(folder / name, content)
        for name, content in (("ring.json", topology), ("asked.json", {"path-request": requests}))
    ]
    with pytest.warns(InputWarning, match=r"`too much` \(NO_SPECTRUM\)"):
        return *paths, linkopt.import_gnpy_network(*paths, conventions="gnpy")


def uneven(network):
    offsets_db = np.random.default_rng(1).uniform(-3, 5, network.launch_dbm.shape)
    return network.with_launch((network.launch_dbm + offsets_db).round(2))


def planned(topology, services, output, *options):
    """By each service's name, the center and the width of its slots in steps of the grid."""
    path_requests_run([str(each) for each in (topology, services, "-o", output, *options)])
    found = json.loads(output.read_text())
    slots = {}
    for answer in found.get("gnpy-path-computation:responses", found)["response"]:
        for step in answer.get("path-properties", {}).get("path-route-objects", ()):
            for slot in step["path-route-object"].get("label-hop", ()):
                slots[answer["response-id"]] = slot["N"], slot["M"]
    return slots


def test_the_lightpaths_lie_where_the_planner_puts_them(ring, tmp_path):
    *paths, network = ring
    by_name = {each.name: each for each in network.lightpaths}
    slots = planned(*paths, tmp_path / "planned.json")
    assert len(by_name) == 12
    for number in range(5):
        center_thz = 193.1 + slots[str(number)][0] * 0.00625
        pair_thz = [by_name[f"{number} #{part}"].frequency_thz for part in (1, 2)]
        assert pair_thz == pytest.approx([center_thz - 0.025, center_thz + 0.025], abs=1e-9)
    assert by_name["wide back"].route == by_name["wide"].route[::-1] == ("roadm 1", "roadm 0")
    assert by_name["wide"].slot_ghz == 12.5 * slots["wide"][1]


def test_a_ring_gives_what_gnpys_elements_do_under_the_shared_load(ring):
    topology, _, network = ring
    result = linkopt.evaluate(network := uneven(network))
    assert [each.code for each in result.diagnostics] == ["target_not_reached"]
    gsnr_db, signal_dbm = files.under_shared_load(topology, network, sweeps=4)
    np.testing.assert_allclose(result.gsnr_db, gsnr_db, atol=0.01)
    np.testing.assert_allclose(result.signal_dbm, signal_dbm, atol=0.01)


def test_an_export_gives_gnpy_each_lines_load_settings_and_services(ring, kit, tmp_path):
    topology, _, network = ring
    name, back = "roadm 0-roadm 1", tmp_path / "back"
    network = linkopt.set_all(uneven(network), tilt_db=-1.0)
    done = linkopt.export_gnpy_network(network, back, topology)
    assert not done.blocked
    files_back = back / "network.json", "trx 0", "trx 1"
    theirs = kit.run(*files_back, equipment=back / "equipment.json", spectrum=done.lines[name])
    result = linkopt.evaluate(network)
    wide = next(row for row in result.lightpaths if row["name"] == "wide")
    at = abs(theirs.frequency_thz - wide["frequency_thz"]).argmin()
    assert theirs.gsnr_db[at] == pytest.approx(wide["gsnr_db"], abs=0.05)

    again = linkopt.import_gnpy_network(
        back / "network.json", back / "services.json", equipment=back / "equipment.json"
    )
    assert sorted((x.route, x.frequency_thz, x.mode) for x in again.lightpaths) == sorted(
        (x.route, x.frequency_thz, x.mode) for x in network.lightpaths
    )
    for ours, returned in zip(
        network.links[name].elements, again.links[name].elements, strict=True
    ):
        assert ours.stated().get("gain_db") == returned.stated().get("gain_db")
        assert ours.stated().get("tilt_db") == returned.stated().get("tilt_db")


def test_an_exported_launch_costs_the_planners_services_nothing_unless_asked(ring, tmp_path):
    topology, _, network = ring
    weak = network.with_launch(network.launch_dbm - 2)
    assert linkopt.export_gnpy_network(weak, tmp_path / "a", topology).service_loss_db < 0.01
    with pytest.warns(InputWarning, match="less GSNR than with the old settings"):
        kept = linkopt.export_gnpy_network(weak, tmp_path / "b", topology, keep_settings=True)
    assert 0.5 < kept.service_loss_db < 2


def test_the_command_writes_a_network_with_learned_amplifiers(ring, command, tmp_path):
    topology, services, network = ring
    options = "-o", tmp_path / "out", "--model", "lumentum-roadm20", "--json"
    status, text, _ = command("linkopt", "import-gnpy-network", topology, services, *options)
    assert (status, json.loads(text)["blocked"]) == (0, {"too much": "NO_SPECTRUM"})
    loaded = linkopt.load(tmp_path / "out" / "network.toml")
    assert (loaded.lightpaths, loaded.nodes) == (network.lightpaths, network.nodes)
    assert all(line.link.makes[0] for line in loaded.lines)

    arguments = "linkopt", "export-gnpy", tmp_path / "out" / "network.toml", "-o", tmp_path / "x"
    assert "--line" in command(*arguments)[2]
    assert command(*arguments, "--line", "roadm 1-roadm 0")[0] == 0
    assert len(json.loads((tmp_path / "x").read_text())["spectrum"]) == 1


def test_files_that_do_not_belong_together_are_named(ring, kit, tmp_path):
    topology, services, network = ring
    with pytest.raises(InputError, match=r"ring.json: this is not a file of services"):
        linkopt.import_gnpy_network(topology, topology)
    other = kit.examples / "meshTopologyExampleV2.json"
    with pytest.raises(InputError, match=r"asked.json: .*trx 0"):
        linkopt.import_gnpy_network(other, services)
    with pytest.raises(InputError, match=r"line `roadm 0-roadm 1`: .* has no line"):
        linkopt.export_gnpy_network(network, tmp_path / "back", other)
