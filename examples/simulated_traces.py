"""Write simulated analyzer traces and their manifest, to try docs/instruments.md without a lab.

Run: python examples/simulated_traces.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np

import edfa_jax
from edfa_jax.units import photon_noise_mw, thz_to_nm, to_db, to_linear

RESOLUTION_NM = 0.05
PLAN_THZ = 192 + 0.1 * np.arange(40)
AXIS_THZ = np.arange(191.8, 196.1, 0.002)


def save_trace(path, power_dbm, noise_mw_per_ghz):
    """Channels 32 GHz wide over a noise floor, as wavelength and level."""
    shape = np.exp(-(((AXIS_THZ[:, None] - PLAN_THZ) / 0.016) ** 4))
    density = shape / (2 * shape.sum(0)) @ to_linear(power_dbm) + noise_mw_per_ghz
    nm = thz_to_nm(AXIS_THZ)
    level_dbm = to_db(density * RESOLUTION_NM * 1000 * AXIS_THZ / nm)
    header = f"Simulated. Resolution {RESOLUTION_NM} nm\nWavelength (nm),Level (dBm)"
    np.savetxt(path, np.c_[nm, level_dbm], "%.4f", ",", header=header)


def main(folder):
    folder.mkdir(parents=True)
    data = edfa_jax.simulate(edfa_jax.Bench(1, flattened=True), 16, frequency_thz=PLAN_THZ)
    rows = ["input,output,unit,gain_db,tilt_db,origin"]
    for row in range(len(data)):
        input_dbm, output_dbm = data.input_dbm[row], data.output_dbm[row]
        gain_db = np.interp(AXIS_THZ, PLAN_THZ, output_dbm - input_dbm)
        figure_db = np.interp(AXIS_THZ, PLAN_THZ, data.noise_figure_db[row])
        ase_mw_per_ghz = photon_noise_mw(AXIS_THZ, 1) * to_linear(figure_db)
        save_trace(folder / f"in{row}.csv", input_dbm, 1e-8)
        save_trace(
            folder / f"out{row}.csv", output_dbm, (1e-8 + ase_mw_per_ghz) * to_linear(gain_db)
        )
        settings = f"{data.gain_db[row]:g},{data.tilt_db[row]:g}"
        rows.append(f"in{row}.csv,out{row}.csv,amp-1,{settings},simulated")
    (folder / "manifest.csv").write_text("\n".join(rows) + "\n")
    save_trace(folder / "source.csv", 8 + np.sin(np.arange(len(PLAN_THZ)) / 6), 1e-8)
    print(f"Wrote {len(data)} simulated pairs of traces, manifest.csv and source.csv in {folder}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "lab"))
