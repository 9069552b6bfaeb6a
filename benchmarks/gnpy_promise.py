"""Whether an optimized link's GSNR holds in GNPy's generalized Gaussian-noise model.

Usage: python benchmarks/gnpy_promise.py LINK.toml [METHOD] [CHANNELS]

GNPy integrates the interference of a few channels only: the worst, and some spread over the band.
"""

import json
import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
from gnpy.core.parameters import SimParams
from gnpy.tools import json_io
from gnpy.tools.worker_utils import designed_network, transmission_simulation

import linkopt

STEPS = {"order": 4, "solver_spatial_resolution": 500, "result_spatial_resolution": 1000}


def gnpy_gsnr_db(link, method, channels):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        linkopt.export_gnpy_network(link, folder)
        configs = sorted(folder.glob("amplifier-*.json"))
        library = json_io.load_equipments_and_configs(folder / "equipment.json", [], configs)
        network = json_io.load_network(folder / "network.json", library)
        carriers = json_io.load_initial_spectrum(folder / "spectrum.json")
        raman = json.loads((folder / "sim_params.json").read_text())["raman_params"]
    design = designed_network(library, network, "source", "destination", initial_spectrum=carriers)
    raman |= {key: min(raman[key], value) for key, value in STEPS.items()}
    interference = {"method": method, "computed_channels": (channels + 1).tolist()}
    SimParams.set_params({"raman_params": raman, "nli_params": interference})
    return transmission_simulation(library, *design)[0][-1].snr[channels]


def main(path, method="ggn_spectrally_separated", count=4):
    logging.getLogger("gnpy").setLevel(logging.ERROR)
    link = linkopt.load(path)
    ours_db = np.asarray(link.propagate().gsnr_db)
    channels = np.union1d(
        np.linspace(0, len(ours_db) - 1, int(count)).astype(int), ours_db.argmin()
    )
    theirs_db = gnpy_gsnr_db(link, method, channels)
    for row in zip(link.frequency_thz[channels], ours_db[channels], theirs_db, strict=True):
        print("{:.2f} THz: promised {:.2f} dB, GNPy {:.2f} dB".format(*row))
    print(f"Worst: promised {ours_db.min():.2f} dB, GNPy {theirs_db.min():.2f} dB")


if __name__ == "__main__":
    main(*sys.argv[1:])
