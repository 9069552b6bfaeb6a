"""Pumps, lumped losses and Raman gain, there and back."""

import numpy as np
import pytest

import linkopt
from edfa_jax.errors import InputWarning
from linkopt import Amplifier, Channels, Fiber, Link

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")

STEPS = {"solver_spatial_resolution": 25, "result_spatial_resolution": 200, "order": 4}
GAIN = {"reference_frequency": 205e12, "frequency_offset": [0, 6e12, 13e12, 18e12]}
GAIN["g0"] = [0, 2e-4, 5e-4, 0]


@pytest.fixture
def spectrum(kit):
    return kit.spectrum((191.5, 3, 75, 60, {"tx_power_dbm": 3}), (195.5, 2, 75, 60))


def pumped(kit):
    lumps = [{"position": 45, "loss": 0.8}, {"position": 5, "loss": 0.4}]
    fiber = kit.fiber(50, con_in=1, con_out=0.3, lumped_losses=lumps, raman_coefficient=GAIN)
    pumps = [
        {"power": 0.1, "frequency": 202e12, "propagation_direction": "coprop"},
        {"power": 0.2, "frequency": 205e12, "propagation_direction": "counterprop"},
    ]
    fiber |= {"type": "RamanFiber", "operational": {"temperature": 280, "raman_pumps": pumps}}
    return kit.network(fiber, kit.edfa("std_low_gain", gain_target=9, delta_p=0))


def test_a_pumped_fiber_goes_there_and_back(kit, spectrum):
    network, library = pumped(kit), kit.library(span={"EOL": 0.5, "power_mode": False})
    settings = kit.write("sim.json", {"raman_params": {"flag": True, **STEPS}})
    options = {"equipment": library, "spectrum": spectrum}
    with pytest.warns(match="raman_pumps power 0.1 by 0.117"):
        link = kit.imported(network, **options)  # Pumps switch Raman scattering on.
    kit.assert_same(link.propagate(), kit.run(network, sim_params=settings, **options), 0.02)

    fiber, amplifier = link.elements
    weaker = fiber.replace(pumps=[pump.replace(power_mw=90) for pump in fiber.pumps])
    link = link.replace(elements=[weaker, amplifier])
    done = linkopt.export_gnpy_network(link, kit.folder / "out", network, equipment=library)
    assert done.gsnr_db == pytest.approx(np.asarray(link.propagate().gsnr_db), abs=0.02)
    assert done.gnpy_difference_db < 0.02


def test_pumps_have_the_signals_loss_only_under_gnpys_conventions(kit, spectrum):
    network = pumped(kit)
    assert kit.imported(network, spectrum=spectrum).elements[0].pump_loss_db_per_km == 0.22
    with pytest.warns(InputWarning) as caught:
        link = linkopt.import_gnpy(network, spectrum=spectrum)
    assert "gnpy_pump_loss" in [warning.message.diagnostic.code for warning in caught]
    assert link.elements[0].pump_loss_db_per_km is None


def test_what_calibration_finds_in_a_fiber_is_exported(kit):
    lumps = [{"position_km": km, "loss_db": 0.5} for km in (0, 20, 20, 40)]
    found = {"raman_strength": 1.3, "pump_efficiency": 0.8, "pump_loss_db_per_km": 0.3}
    pumps = [{"frequency_thz": 205, "power_mw": 250}]
    fiber = Fiber(length_km=40, output_loss_db=1, lumped_losses=lumps, pumps=pumps, **found)
    link = Link(Channels(frequency_thz=[192, 193, 195]), [fiber, Amplifier(gain_db=8)])
    done = linkopt.export_gnpy_network(link, kit.folder / "out")
    kit.assert_same(kit.as_in_gnpy(link).propagate(), kit.run(*done.command[1:]), 0.02)


def test_lumped_losses_keep_their_places(kit):
    lumps = [{"position": 2, "loss": 3}]
    network = kit.network(kit.fiber(lumped_losses=lumps, raman_coefficient=GAIN), kit.edfa())
    spectrum = kit.spectrum((191.5, 3, 75, 60, {"tx_power_dbm": 12}), (195.5, 2, 75, 60))
    options = {
        "spectrum": spectrum,
        "sim_params": kit.write("s.json", {"raman_params": {"flag": True}}),
    }
    kit.assert_same(kit.imported(network, **options).propagate(), kit.run(network, **options))


def test_an_imported_wide_band_holds_in_gnpys_generalized_model(kit):
    bands = [{"type_variety": f"std_medium_gain_{band}"} for band in "CL"]
    amplifier = {"type": "Multiband_amplifier", "type_variety": "std_medium_gain_multiband"}
    network = kit.network(kit.fiber(90), amplifier | {"amplifiers": bands})
    strong = {"tx_power_dbm": 8}
    spectrum = kit.spectrum((186.8, 4, 150, 128, strong), (195, 4, 150, 128, strong))
    library = kit.examples / "eqpt_config_multiband.json"
    link = linkopt.import_gnpy(network, equipment=library, spectrum=spectrum)
    command = linkopt.export_gnpy_network(link, kit.folder / "out").command[1:]
    raman = {"flag": True, "solver_spatial_resolution": 1000, "result_spatial_resolution": 1000}
    method = {"method": "ggn_approx", "computed_channels": [1, 8]}
    settings = kit.write("sim.json", {"raman_params": raman, "nli_params": method})
    theirs, ours = kit.run(*command, sim_params=settings), link.propagate()
    assert np.asarray(ours.gsnr_db)[[0, 7]] == pytest.approx(theirs.gsnr_db[[0, 7]], abs=0.1)
    assert np.asarray(ours.signal_dbm)[[0, 7]] == pytest.approx(theirs.signal_dbm[[0, 7]], abs=0.05)


def test_a_fiber_of_low_dispersion_imports_with_the_accurate_physics(kit, command):
    network = kit.network(kit.fiber(dispersion=1e-7), kit.edfa())
    status, text, _ = command("linkopt", "import-gnpy", network, "-o", kit.folder / "a.toml")
    assert (status, "With the accurate physics" in text) == (0, True)
