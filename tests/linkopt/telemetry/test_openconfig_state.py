"""OpenConfig state, in RFC 7951 JSON and in gnmic's formats."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from edfa_jax.errors import InputError
from linkopt import Amplifier, Channels, Link
from linkopt.physics.ber import ber
from linkopt.telemetry.reading import read_telemetry
from linkopt.telemetry.readings import Quantity
from tests.linkopt.telemetry.small_line import START, THZ, codes, line, rows_of, seconds

AMPLIFIER = "openconfig-optical-amplifier:optical-amplifier/amplifiers/amplifier[name={}]/state"
SLOT = (
    "openconfig-channel-monitor:channel-monitors/channel-monitor[name={}]/channels/"
    "channel[lower-frequency={}][upper-frequency={}]/state/power"
)
OPTICAL = (
    "openconfig-platform:components/component[name={}]/openconfig-terminal-device:optical-channel"
)
LOGICAL = "openconfig-terminal-device:terminal-device/logical-channels/channel[index={}]"
ASSIGNED = LOGICAL + "/logical-channel-assignments/assignment[index=1]/state"
STEP = re.compile(r"([^/\[]+)((?:\[[^\]]*\])*)")
LINK = line()


def slot(name, thz, width_ghz):
    return SLOT.format(name, *(round(thz * 1e6 + side * width_ghz * 500) for side in (-1, 1)))


LEAVES = {
    AMPLIFIER.format("amp1") + "/input-power-total/instant": "-23.50",
    AMPLIFIER.format("amp1") + "/input-power-total/avg": "-23.25",
    AMPLIFIER.format("amp1") + "/input-power-c-band/avg": "-23.30",
    AMPLIFIER.format("amp1") + "/input-power-l-band/avg": "-60.00",
    AMPLIFIER.format("amp1") + "/actual-gain/instant": "20.00",
    AMPLIFIER.format("amp2") + "/output-power-c-band/instant": -3,
    AMPLIFIER.format("amp2") + "/output-power-l-band/instant": -40,
    AMPLIFIER.format("west") + "/output-power-total/instant": 9,
    **{slot("amp2", thz, 75): str(-8 - at) for at, thz in enumerate(THZ)},
    OPTICAL.format("OCH-1/1") + "/state/osnr/instant": "26.02",
    OPTICAL.format("OCH-1/1") + "/state/pre-fec-ber/avg": f"{ber(17, '16qam'):.18f}",
    OPTICAL.format("OCH-1/1") + "/state/esnr/avg": "12.0",
    OPTICAL.format("OCH-1/1") + "/state/frequency": "193000000",
    OPTICAL.format("OCH-1/2") + "/config/frequency": "193200000",
    LOGICAL.format(10) + "/otn/state/pre-fec-ber/avg": "0.001",
    LOGICAL.format(20) + "/otn/state/pre-fec-ber/instant": ber(18, "16qam").item(),
    LOGICAL.format(21) + "/ethernet/state/pre-fec-ber/instant": 1e-12,
    ASSIGNED.format(10) + "/optical-channel": "OCH-1/1",
    ASSIGNED.format(20) + "/optical-channel": "OCH-1/2",
    ASSIGNED.format(21) + "/logical-channel": 20,
}


def steps(path):
    """The names along a path, each with its keys."""
    return [(x[1], dict(re.findall(r"\[(.*?)=(.*?)\]", x[2]))) for x in STEP.finditer(path)]


def nested(leaves):
    tree = {}
    for path, value in leaves.items():
        node, (*parents, (leaf, _)) = tree, steps(path)
        for name, keys in parents:
            node = node.setdefault(name, [] if keys else {})
            if keys:
                own = [entry for entry in node if keys.items() <= entry.items()]
                node += [] if own else [dict(keys)]
                node = own[0] if own else node[-1]
        node[leaf] = value
    return tree


def event(path, value, ns, source="10.0.0.1:57400"):
    tags = {f"{name}_{key}": x for name, keys in steps(path) for key, x in keys.items()}
    plain = "".join(f"/{name}" for name, _ in steps(path))
    tags |= {"source": source, "subscription-name": "pm"}
    return [{"name": "pm", "timestamp": ns, "tags": tags, "values": {plain: value}}]


def update(path, value, ns):
    prefix, _, rest = path.rpartition("]/")
    updates = [{"Path": rest, "values": {rest: value}}]
    return {"source": "a:6030", "timestamp": ns, "prefix": prefix + "]", "updates": updates}


def written(path, *documents):
    path.write_text("\n".join(json.dumps(document, indent=1) for document in documents))
    return path


@pytest.mark.parametrize("form", [nested, event, update])
def test_all_three_forms_give_the_same_readings(tmp_path, form):
    documents = [nested(LEAVES)] * 2
    if form is not nested:
        polls = (START.value + minutes * 60 * 10**9 for minutes in (0, 15))
        documents = [form(*leaf, ns) for ns in polls for leaf in LEAVES.items()]
        documents.append({"sync-response": True})
    read = read_telemetry(LINK, written(tmp_path / "state.json", *documents))
    assert [monitor[:3] for monitor in read.monitors] == [
        *[(1, Quantity.TOTAL, "input"), (3, Quantity.TOTAL, "output")],
        *[(3, quantity, "") for quantity in (Quantity.SPECTRUM, Quantity.OSNR, Quantity.GSNR)],
    ]
    nan = np.nan
    poll = [[-23.25, nan, nan], [-3, nan, nan], [-8, -9, -10], [20, nan, nan], [17, nan, 18]]
    by_monitor = read.readings.value_db[read.readings.monitor.argsort()]
    assert_allclose(by_monitor, np.repeat(poll, 2, axis=0), atol=1e-3)
    assert read.readings.time_index.tolist() == [0] * 5 + [1] * 5
    assert form is nested or seconds(read, rows_of(read, 1)) == [0, 900]
    assert codes(read) == ["unread_devices"]
    assert "/west`" in read.diagnostics[0].message


def test_devices_are_matched_by_their_files_sources_and_stated_names(tmp_path):
    def state(**powers):
        paths = (AMPLIFIER.format(name) + "/input-power-total/instant" for name in powers)
        return dict(zip(paths, powers.values(), strict=True))

    stated = LINK.elements[1].replace(device="paris", component="EAST")
    link = LINK.replace(elements=[LINK.elements[0], stated, *LINK.elements[2:]])
    written(tmp_path / "paris.json", nested(state(EAST=-21, WEST=-5)))
    written(tmp_path / "amp2_2026-03-01.json", nested(state(EAST=-22)))
    read = read_telemetry(link, tmp_path)
    assert read.readings.value_db[read.readings.monitor.argsort(), 0].tolist() == [-21, -22]
    events = [event(*leaf, START.value, "lyon:830") for leaf in state(A=-1, B=-2).items()]
    names = {"devices": {"lyon/B": "amp1", "*": "ignore"}}
    read = read_telemetry(link, written(tmp_path / "events.txt", *events), map=names)
    assert (read.readings.value_db[0, 0], codes(read)) == (-2, [])


def test_names_are_those_of_the_export_and_the_near_end_is_not_read(tmp_path):
    unnamed = [element.replace(name="") for element in LINK.elements]
    link = LINK.replace(elements=unnamed, launch=LINK.launch.replace(device="near"))
    amplifier = {AMPLIFIER.format("amplifier-2") + "/input-power-total/instant": -23}
    written(tmp_path / "amplifier-2.json", nested(amplifier))
    for device, esnr in (("near", 11), ("far-shelf", 17)):
        leaves = {"frequency": 193100000, "esnr/instant": esnr}
        state = {f"{OPTICAL.format('OCH')}/state/{leaf}": x for leaf, x in leaves.items()}
        written(tmp_path / f"{device}.json", nested(state))
    read = read_telemetry(link, tmp_path)
    assert rows_of(read, 3, Quantity.TOTAL).value_db[0, 0] == -23
    assert rows_of(read, 3, Quantity.GSNR).value_db[:, 1].tolist() == [17]
    assert codes(read) == ["unread_devices"]


def test_numbered_files_are_snapshots_in_turn(tmp_path):
    for number in (1, 2):
        leaves = {AMPLIFIER.format("amp1") + "/input-power-total/instant": -number}
        written(tmp_path / f"dump-{number}.json", {"data": nested(leaves)})
    readings = read_telemetry(LINK, tmp_path).readings
    assert (readings.value_db[:, 0].tolist(), readings.time_index.tolist()) == ([-1, -2], [0, 1])


def test_each_band_of_one_component_goes_to_its_amplifier(tmp_path):
    both = {"gain_db": 9, "noise_figure_db": 5, "device": "ila", "component": "AMP"}
    amplifiers = [Amplifier(band_thz=band, **both) for band in ((191, 197), (185, 190.9))]
    link = Link(Channels(frequency_thz=[188.0, 193.0]), amplifiers)
    powers = {"total": 5, "c-band": 1, "l-band": 3}
    leaves = {f"{AMPLIFIER.format('AMP')}/input-power-{k}/avg": x for k, x in powers.items()}
    read = read_telemetry(link, written(tmp_path / "ila.json", nested(leaves)))
    assert [rows_of(read, element).value_db[0, 0] for element in (0, 1)] == [1, 3]


def test_a_monitors_slices_are_summed_over_each_slot(tmp_path):
    centers_thz = 192.95625 + 0.0125 * np.arange(16)
    leaves = {slot("amp2", thz, 12.5): -20 if thz < 193.05 else -60 for thz in centers_thz}
    read = read_telemetry(LINK, written(tmp_path / "ocm.json", nested(leaves)))
    assert_allclose(read.readings.value_db, [[-20 + 10 * np.log10(8), np.nan, np.nan]], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(nested(LEAVES))[:-9], "cut short or damaged"),
        (json.dumps(nested(LEAVES)).replace("lower-frequency", "low"), "message 1: .*keys"),
        (json.dumps(nested(LEAVES)).replace('"-23.25"', '"low"'), "is not a number"),
        ('{"interfaces": {}}', "no measurements recognized.*OpenConfig"),
    ],
    ids=range(4),
)
def test_a_faulty_file_is_refused_by_cause(tmp_path, text, message):
    (tmp_path / "state.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_telemetry(LINK, tmp_path / "state.json")
