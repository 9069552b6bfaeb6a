"""Learned units as GNPy amplifier types."""

import json

import gnpy.core.info
import numpy as np
import pytest
from gnpy.tools import json_io

import edfa_jax
import linkopt

pytestmark = pytest.mark.filterwarnings("ignore::edfa_jax.errors.InputWarning")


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


def test_the_command_names_the_type_and_keeps_to_measured_gains(tmp_path, command):
    export = ("linkopt", "export-gnpy-amplifier", "lumentum-roadm20", "-o", tmp_path / "amp.json")
    assert json.loads(command(*export, "--json")[1])["type_variety"] == "amp"
    assert command(*export, "--gain-db", 30)[0] == 2
