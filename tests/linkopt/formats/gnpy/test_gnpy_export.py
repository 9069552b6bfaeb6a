"""Launches and settings sent back to GNPy, judged by GNPy's own command."""

import json

import numpy as np
import pytest

import edfa_jax
import linkopt
from edfa_jax import InputError
from linkopt import Amplifier, Channels, Equalizer, Fiber, Filter, Link, Receiver, Table

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")

ENDS = ("trx Brest_KLA", "trx Rennes_STA")


@pytest.fixture
def mesh(kit):
    return kit.examples / "meshTopologyExampleV2.json"


def moved(link, gains_db=(-1, 1), targets_db=(0, 0)):
    """The link with other gains, tilts, targets and launch."""
    rng, count = np.random.default_rng(0), len(link.frequency_thz)

    def move(part):
        if isinstance(part, Amplifier):
            return part.replace(gain_db=part.gain_db + rng.uniform(*gains_db), tilt_db=rng.normal())
        if isinstance(part, Equalizer):
            return part.replace(target_dbm=np.add(part.target_dbm, rng.uniform(*targets_db, count)))
        return part

    launch_dbm = link.launch_dbm + rng.uniform(-4, -2, count)
    return link.replace(elements=map(move, link.elements)).with_launch(launch_dbm)


def assert_kept(kit, link, *arguments, **options):
    out = kit.folder / "out"
    done = linkopt.export_gnpy_network(link, out, *arguments, keep_settings=True, **options)
    kit.assert_same(kit.as_in_gnpy(link).propagate(), kit.run(*done.command[1:]))
    assert done.gnpy_difference_db < 0.02
    return done


def test_gnpy_reproduces_an_uneven_launch(kit, mesh):
    link = kit.imported(mesh, *ENDS, spectrum=kit.examples / "initial_spectrum2.json")
    link = link.with_launch(moved(link).launch_dbm)
    linkopt.export_gnpy_spectrum(link, kit.folder / "launch.json")
    kit.assert_same(link.propagate(), kit.run(mesh, *ENDS, spectrum=kit.folder / "launch.json"))


def test_slot_widths_survive_the_way_there_and_back(kit):
    roadm = kit.roadm(target_out_mWperSlotWidth=3e-4)
    network = kit.network(roadm, kit.edfa(), kit.fiber(), kit.edfa(), roadm)
    spectrum = kit.spectrum((191.8, 2, 125, 32), (194, 3, 37.5, 32))
    linkopt.save(kit.imported(network, spectrum=spectrum), kit.folder / "link.toml")
    link = linkopt.load(kit.folder / "link.toml")
    linkopt.export_gnpy_spectrum(link, kit.folder / "launch.json")
    assert link.slot_ghz.tolist() == [125] * 2 + [37.5] * 3
    kit.assert_same(link.propagate(), kit.run(network, spectrum=kit.folder / "launch.json"))
    kit.assert_same(link.propagate(), kit.run(network, spectrum=spectrum))
    assert_kept(kit, link)


def test_settings_hold_in_power_mode_too(kit, mesh):
    link = moved(kit.imported(mesh, *ENDS))
    assert_kept(kit, link, mesh)
    network, spectrum = (kit.folder / "out" / f"{name}.json" for name in ("network", "spectrum"))
    kit.assert_same(link.propagate(), kit.run(network, *ENDS, spectrum=spectrum))


@pytest.mark.parametrize(
    ("change", "via"),
    [({"gains_db": (2, 5)}, []), ({"targets_db": (-2, 1)}, []), ({}, ["roadm Vannes_KBE"])],
    ids=["gains that the reference load would saturate", "a target per channel", "a detour"],
)
def test_settings_are_kept_with_and_without_the_users_network(change, via, kit, mesh):
    link = moved(kit.imported(mesh, *ENDS, via=via), **change)
    if change:
        assert_kept(kit, link)
    done = assert_kept(kit, link, mesh)
    if "targets_db" in change:  # Other paths through the same ROADMs stay as they were.
        elsewhere = ("trx Lannion_CAS", "trx Lorient_KMA")
        theirs = kit.run(done.command[1], *elsewhere, equipment=kit.folder / "out/equipment.json")
        kit.assert_same(theirs, kit.run(mesh, *elsewhere), 0.011)


def test_each_band_keeps_its_own_settings(kit):
    network = kit.examples / "multiband_example_network.json"
    library = kit.examples / "eqpt_config_multiband.json"
    spectrum = kit.examples / "multiband_spectrum.json"
    link = moved(kit.imported(network, "Site_A", "Site_D", equipment=library, spectrum=spectrum))
    assert_kept(kit, link)
    assert_kept(kit, link, network, equipment=library)


def test_a_designed_network_keeps_what_its_fibers_state(kit):
    fiber = kit.fiber(260, dispersion=4e-6, lumped_losses=[{"position": 9, "loss": 0.7}])
    roadm = kit.roadm(per_degree_pch_out_db={"Fiber 2": -17})
    network, library = kit.network(roadm, fiber, kit.roadm()), kit.library(span={"EOL": 1})
    content = json.loads(network.read_text())
    content["elements"].append({"uid": "spare", "type": "Edfa"})
    network.write_text(json.dumps(content, sort_keys=True))
    assert_kept(kit, moved(kit.imported(network, equipment=library)), network, equipment=library)


def test_any_link_becomes_a_network(kit):
    loss = Table(frequency_thz=(191, 196), value=(0.2, 0.23))
    parts = [
        Equalizer(attenuation_db=[1, 2, 3, 0, 1]),
        Equalizer(target_dbm=-2),
        Fiber(length_km=50, loss_db_per_km=loss, extra_loss_db=[-1, 0, 1, 0, 0.5]),
        Amplifier(model=edfa_jax.Bench(), unit="sim-1", gain_db=18),
        Fiber(length_km=160, input_loss_db=[1, 0, 1, 2, 0], dispersion_slope_ps_nm2_km=0.06),
        Amplifier(output_power_dbm=5, tilt_db=2, input_loss_db=0.5),
        Amplifier(output_channel_dbm=-1),
        Amplifier(gain_db=-3),
        Filter(loss_db=loss),
        Amplifier(gain_db=25, max_output_dbm=15),
    ]
    channels = Channels(
        frequency_thz=[192, 192.0733, 193, 194.5, 195], baud_gbd=[32, 64] * 2 + [90]
    )
    receiver = Receiver(add_drop_osnr_db=30, transceiver_snr_db=25)
    link = Link(channels, parts, receiver=receiver)
    done = linkopt.export_gnpy_network(link, kit.folder / "out")
    theirs, ours = kit.run(*done.command[1:]), kit.as_in_gnpy(link).propagate()
    assert theirs.gsnr_db == pytest.approx(np.asarray(ours.gsnr_db), abs=0.02)
    assert theirs.signal_dbm == pytest.approx(np.asarray(ours.signal_dbm), abs=0.02)


def test_dark_channels_are_left_out(kit):
    network = kit.network(kit.roadm(), kit.edfa(), kit.fiber(), kit.edfa(), kit.roadm())
    link = kit.imported(network, spectrum=kit.spectrum((193.4, 5, 75, 60)))
    link = link.replace(launch=link.launch.replace(dark_thz=[193.4, 193.55]))
    expected = pytest.approx(np.asarray(link.propagate().gsnr_db)[[1, 3, 4]], abs=0.02)
    linkopt.export_gnpy_spectrum(link, kit.folder / "launch.json")
    assert kit.run(network, spectrum=kit.folder / "launch.json").gsnr_db == expected
    for topology in (None, network):
        assert linkopt.export_gnpy_network(link, kit.folder / "out", topology).gsnr_db == expected


def test_a_link_from_another_network_is_refused(kit, mesh):
    link = kit.imported(kit.network(kit.fiber(), kit.edfa()))
    with pytest.raises(InputError, match=r"Fiber 1.*has no element of this name"):
        linkopt.export_gnpy_network(link, kit.folder / "out", mesh)
    assert not (kit.folder / "out").exists()


def test_the_printed_worst_gsnr_leaves_out_idle_channels(chain, plan, tmp_path, command):
    power_dbm = np.where(plan.grid_thz().round(3) == 194, -9.0, 0)
    link = chain(2, {"power_dbm": power_dbm, "dark_thz": [193], "idle_thz": [194]})
    link = link.replace(physics=linkopt.Physics(conventions="gnpy"))
    linkopt.save(link, tmp_path / "link.toml")
    _, text, _ = command(
        "linkopt", "export-gnpy-network", tmp_path / "link.toml", "-o", tmp_path / "out"
    )
    printed_db = float(text.split("worst GSNR of ")[1].split()[0])
    assert printed_db == pytest.approx(linkopt.evaluate(link).summary["min_gsnr_db"], abs=0.05)
