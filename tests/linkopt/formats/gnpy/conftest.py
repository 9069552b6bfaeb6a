"""Small GNPy networks, and GNPy's own command as the judge."""

import contextlib
import io
import json
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import gnpy
import numpy as np
import pytest
from gnpy.core.parameters import SimParams
from gnpy.tools.cli_examples import transmission_main_example

import linkopt

EXAMPLES = Path(gnpy.__file__).parent / "example-data"


def run_gnpy(*arguments, **options):
    """The table of channels that `gnpy-transmission-example` prints, to 0.01 dB."""
    for key, value in options.items():
        arguments += (f"--{key.replace('_', '-')}", value)
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
        try:
            transmission_main_example([*map(str, arguments), "--show-channels"])
        finally:
            SimParams.set_params({})
    rows = printed.getvalue().split("GSNR (signal bw, dB)\n")[-1].split("\n\n")[0].splitlines()
    columns = np.array([row.split() for row in rows], float).T
    return SimpleNamespace(
        frequency_thz=columns[1], signal_dbm=columns[2], osnr_db=columns[3], gsnr_db=columns[5]
    )


class Kit:
    """Writes GNPy's files into a folder."""

    examples = EXAMPLES
    run = staticmethod(run_gnpy)

    def __init__(self, folder):
        self.folder = folder

    @staticmethod
    def imported(*arguments, **options):
        """A link under GNPy's conventions."""
        return linkopt.import_gnpy(*arguments, conventions="gnpy", **options)

    @staticmethod
    def as_in_gnpy(link):
        return link.replace(physics=link.physics.replace(conventions="gnpy"))

    def write(self, name, content):
        (self.folder / name).write_text(json.dumps(content))
        return self.folder / name

    def network(self, *parts):
        """A line of these elements, between the transceivers `west` and `east`."""
        ends = [{"uid": uid, "type": "Transceiver"} for uid in ("west", "east")]
        inner = [{"uid": f"{part['type']} {number}"} | part for number, part in enumerate(parts, 1)]
        elements = [ends[0], *inner, ends[1]]
        steps = pairwise(element["uid"] for element in elements)
        connections = [{"from_node": start, "to_node": end} for start, end in steps]
        return self.write("network.json", {"elements": elements, "connections": connections})

    def library(self, span=(), load=(), **added):
        """GNPy's example library with changes to `Span` and `SI`, and with more types."""
        library = json.loads((EXAMPLES / "eqpt_config.json").read_text())
        library["Span"][0].update(span)
        library["SI"][0].update(load)
        for kind, entries in added.items():
            library[kind] += entries
        return self.write("library.json", library)

    def spectrum(self, *parts):
        """Each part is (first THz, channels, slot GHz, GBd) and perhaps further keys."""
        partitions = [
            {"f_min": round(thz * 1e12), "f_max": round(thz * 1e12 + (count - 1) * slot * 1e9)}
            | {"slot_width": slot * 1e9, "baud_rate": gbd * 1e9, "roll_off": 0.1, **dict(*more)}
            for thz, count, slot, gbd, *more in parts
        ]
        return self.write("spectrum.json", {"spectrum": partitions})

    @staticmethod
    def fiber(length=70, **params):
        params = {"length": length, "length_units": "km", "loss_coef": 0.22} | params
        return {"type": "Fiber", "type_variety": "SSMF", "params": params}

    @staticmethod
    def edfa(variety="std_medium_gain", **operational):
        return {"type": "Edfa", "type_variety": variety, "operational": operational}

    @staticmethod
    def roadm(variety="default", **params):
        return {"type": "Roadm", "type_variety": variety, "params": params}

    @staticmethod
    def assert_same(ours, theirs, tolerance_db=0.02):
        for key in ("signal_dbm", "osnr_db", "gsnr_db"):
            expected = pytest.approx(getattr(theirs, key), abs=tolerance_db)
            assert np.asarray(getattr(ours, key)) == expected, key


@pytest.fixture
def kit(tmp_path):
    return Kit(tmp_path)
