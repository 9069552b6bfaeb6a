"""Exported configurations, loaded by a third party's bindings of OpenConfig's own models."""

import json
import re
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

import numpy as np
import pytest

import linkopt
from edfa_jax import InputError
from linkopt import (
    Amplifier,
    Attenuator,
    Channels,
    Equalizer,
    Fiber,
    Launch,
    Lightpath,
    Link,
    Network,
    NetworkLine,
    Pump,
)
from linkopt.formats.openconfig import export_openconfig

MODULES = {
    "optical-amplifier": "openconfig-optical-amplifier",
    "optical-attenuator": "openconfig-optical-attenuator",
    "wavelength-router": "openconfig-wavelength-router",
    "components": "openconfig-platform",
}
PLAN = Channels(
    frequency_thz=[193.1, 193.0, 193.23125], baud_gbd=[32, 32, 64], slot_ghz=[50, 50, 87.5]
)


def validated(content):
    """A file's containers by name, as the bindings hold them. They raise on any fault."""
    from pyangbind.lib.serialise import pybindJSONDecoder

    # The package's own module would import every model, which takes 15 s.
    sys.modules.setdefault("ocbindings", module_from_spec(find_spec("ocbindings")))
    found = {}
    for key, tree in content.items():
        module, name = key.split(":")
        assert module == MODULES[name]
        name = name.replace("-", "_")
        container = getattr(import_module(f"ocbindings.{name}"), name)()
        found[name] = pybindJSONDecoder.load_ietf_json(tree, None, None, obj=container)
    # The bindings take a third decimal, and numbers where RFC 7951 wants strings.
    for leaf, value in re.findall(r'"([\w-]+)": ([^{\[,}]+)', json.dumps(content)):
        if re.search("gain|power|attenuation|frequency", leaf):
            assert re.fullmatch(r'"\d+"' if "frequency" in leaf else r'"-?\d+\.\d\d"', value)
    return found


def read_back(folder):
    return {path.stem: validated(json.loads(path.read_text())) for path in folder.glob("*.json")}


def amplifier(device, name):
    return device["optical_amplifier"].amplifiers.amplifier[name].config


def targets_dbm(device):
    """A wavelength router's target powers, by the edges of their slots in MHz."""
    return {
        (each.config.lower_frequency, each.config.upper_frequency): float(each.config.target_power)
        for channel in device["wavelength_router"].media_channels.channel.values()
        for each in channel.spectrum_power_profile.distribution.values()
    }


@pytest.mark.parametrize("seed", range(3))
def test_every_file_is_valid_and_gives_back_the_settings(seed, command, tmp_path):
    rng = np.random.default_rng(seed)
    (gain_db, output_dbm, loss_db), tilt_db = rng.uniform(5, 20, 3), rng.uniform(-3, 3)
    launch_dbm, target_dbm = rng.uniform(-5, 2, (2, 3))
    elements = [
        Equalizer(device="site/a", target_dbm=target_dbm, launch_reference_dbm=-1),
        Amplifier(
            device="site/a", component="AMP-1", gain_db=gain_db, tilt_db=tilt_db, tilt_sign=-1
        ),
        Fiber(length_km=80),
        Attenuator(loss_db=0.3),
        Attenuator(name="voa", loss_db=loss_db),
        Amplifier(output_power_dbm=output_dbm),
    ]
    launch = Launch(
        power_dbm=launch_dbm, dark_thz=[193.0], device="muxponder", component=list("abc")
    )
    linkopt.save(Link(PLAN, elements, launch), tmp_path / "link.toml")
    status, _, warned = command(
        "linkopt", "export-openconfig", tmp_path / "link.toml", "-o", tmp_path / "oc"
    )
    assert (status, warned) == (0, "")
    devices = read_back(tmp_path / "oc")
    assert devices.keys() == {"muxponder", "site_a", "voa", "amplifier-2"}

    booster, preamp = (
        amplifier(devices["site_a"], "AMP-1"),
        amplifier(devices["amplifier-2"], "amplifier-2"),
    )
    assert [x.amp_mode for x in (booster, preamp)] == [
        "CONSTANT_GAIN",
        "CONSTANT_POWER",
    ]
    voa = devices["voa"]["optical_attenuator"].attenuators.attenuator["voa"].config
    read = (
        booster.target_gain,
        booster.target_gain_tilt,
        preamp.target_output_power,
        voa.attenuation,
    )
    assert list(map(float, read)) == pytest.approx(
        [gain_db, -tilt_db, output_dbm, loss_db], abs=0.005
    )
    typed_dbm = target_dbm + launch_dbm + 1
    slots = {(193075000, 193125000): typed_dbm[0], (193187500, 193275000): typed_dbm[2]}
    assert targets_dbm(devices["site_a"]) == pytest.approx(slots, abs=0.005)
    channels = {
        k: x.optical_channel.config for k, x in devices["muxponder"]["components"].component.items()
    }
    assert {k: x.frequency for k, x in channels.items()} == {"a": 193100000, "c": 193231250}
    assert [float(x.target_output_power) for x in channels.values()] == pytest.approx(
        launch_dbm[::2], abs=0.005
    )


def test_a_network_gives_each_roadm_and_site_a_valid_file(tmp_path):
    link = Link(PLAN, [Amplifier(name="booster", gain_db=17.123)], Launch(power_dbm=[-1, -2, -3]))
    lines = [NetworkLine("A", "B", link), NetworkLine("A", "C", link, ase_fill=True)]
    lightpaths = [
        Lightpath(name="b", route=["A", "B"], frequency_thz=193.1, transmit_dbm=1.5),
        Lightpath(name="c", route=["A", "C"], frequency_thz=193.0),
    ]
    assert not export_openconfig(Network(lines, lightpaths), tmp_path).diagnostics
    devices = read_back(tmp_path)
    assert devices.keys() == {"A", "A_transmitters", "A-B_booster", "A-C_booster"}
    assert float(amplifier(devices["A-C_booster"], "booster").target_gain) == 17.12
    channels = devices["A"]["wavelength_router"].media_channels.channel.values()
    assert {
        each.config.name: [
            float(x.config.target_power) for x in each.spectrum_power_profile.distribution.values()
        ]
        for each in channels
    } == {"A-B 193.1": [-1], "A-C 193": [-2], "A-C 193.1": [-1], "A-C 193.23125": [-3]}
    sent = {
        k: x.optical_channel.config
        for k, x in devices["A_transmitters"]["components"].component.items()
    }
    assert (sent["b"].target_output_power, sent["c"].frequency) == (1.5, 193_000_000)


@pytest.mark.parametrize(
    "slip", [{"target-gian": "1.00"}, {"amp-mode": "LOUD"}, {"target-gain": "1.005"}]
)
def test_the_validator_refuses_what_the_models_forbid(slip):
    content = export_openconfig(Link(PLAN, [Amplifier(gain_db=10)])).configurations[1].content
    next(iter(content.values()))["amplifiers"]["amplifier"][0]["config"] |= slip
    with pytest.raises((AttributeError, ValueError, AssertionError)):
        validated(content)


def test_a_tilt_is_written_only_where_its_sign_is_stated():
    flat, tilted = (Link(PLAN, [Amplifier(name="a", gain_db=10, tilt_db=x)]) for x in (0, 1))
    written, (warning,) = export_openconfig(tilted)
    assert "tilt" not in json.dumps(written[1].content) and warning.code == "tilt_sign_unknown"
    with pytest.raises(InputError, match="step 1 sets the tilt of a"):
        export_openconfig([flat, tilted])
    (step,), _ = export_openconfig([flat, tilted], tilt_sign=-1)
    assert step.file == "step-001.a.json"
    assert amplifier(validated(step.content), "a").target_gain_tilt == -1
    assert not export_openconfig([tilted, flat]).diagnostics


def test_a_setting_with_no_leaf_becomes_its_power_or_is_named(tmp_path):
    elements = [
        Equalizer(name="wss", insertion_loss_db=4, attenuation_db=[1, 2, 3]),
        Amplifier(name="a", output_channel_dbm=1),
    ]
    warnings = export_openconfig(Link(PLAN, elements), tmp_path).diagnostics
    assert [each.code for each in warnings] == ["written_as_power"]
    devices, launch_dbm = read_back(tmp_path), Link(PLAN, []).launch_dbm
    assert list(targets_dbm(devices["wss"]).values()) == pytest.approx(
        launch_dbm - [6, 5, 7], abs=0.005
    )
    assert float(amplifier(devices["a"], "a").target_output_power) == 5.77
    pumped = Fiber(length_km=80, pumps=[Pump(frequency_thz=206, power_mw=100)])
    (warning,) = export_openconfig(Link(PLAN, [pumped])).diagnostics
    assert "`pump_power_mw` of fiber-1" in warning.message


def test_steps_that_count_on_a_mode_with_no_leaf_are_refused_or_named():
    """Exported whole, the amplifier holds a total, so a third channel would take 1.8 dB."""
    full = Link(PLAN, [Amplifier(name="a", output_channel_dbm=1)])
    with pytest.raises(InputError, match="step 1 takes a from 2 to 3 channel"):
        export_openconfig([full.with_load([True, True, False]), full])
    steps = [Link(PLAN, [Amplifier(gain_db=x), Equalizer(attenuation_db=1)]) for x in (10, 11)]
    assert [each.code for each in export_openconfig(steps).diagnostics] == ["equalizer_mode"]


def test_devices_keep_their_own_files_and_components():
    named = [Amplifier(name=name, gain_db=1) for name in ("../A", "a", "東京", "a")]
    files = [each.file for each in export_openconfig(Link(PLAN, named)).configurations[1:]]
    assert files == ["A.json", "a-1.json", "device.json", "a-2.json"]
    with pytest.raises(InputError, match="elements 1 and 2 are both the component `x`"):
        export_openconfig(Link(PLAN, [Amplifier(device="d", component="x", gain_db=1)] * 2))
