"""The simulator against 18 measured gain and ASE spectra of an erbium fiber.

    python -m benchmarks.erbium [FOLDER]         the comparison
    python -m benchmarks.erbium [FOLDER] --fit   the coefficients in edfa_jax/simulator/erbium.py

The measurements were published by Jose Krause Perin (github.com/jkperin/optical-comm).
"""

import argparse
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from edfa_jax.simulator import erbium, giles
from edfa_jax.units import NEPER_PER_DB, nm_to_thz, photon_noise_mw, to_db, to_linear

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "erbium"
# What the experiment's author adds to the raw readings, for the couplers around the fiber.
INPUT_DB, PUMP_DB, GAIN_DB, ASE_DB = 2.30, -0.15, 0.35, 2.65
FITTED = ("length_m", "pump_loss_db", "input_loss_db", "output_loss_db")


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def fit_spectra(folder=FOLDER):
    """Fit five Gaussian lines and McCumber's relation. Gives both, and the RMS error in dB/m."""
    table = pd.read_csv(folder / "corning_new_signal.csv").to_numpy()
    table = table[nm_to_thz(table[:, 0]) <= erbium.BAND_THZ[1]]

    def residual(x):
        fitted = erbium.spectra_db_per_m(nm_to_thz(table[:, 0]), x[2:].reshape(-1, 3), x[:2])
        return np.ravel(fitted - table[:, 1:].T)

    lines = [[0.5, 192.2, 0.6], [1, 194, 0.8], [2, 195.9, 0.5], [1, 196.6, 0.6], [4, 197.5, 4]]
    fit = least_squares(residual, np.append([195.6, 6.1], lines), bounds=(0, np.inf))
    return fit.x[2:].reshape(-1, 3), fit.x[:2], rms(fit.fun)


def compare_with_experiment(folder=FOLDER, lowest_loss_db=0.0):
    """Fit the fiber's length and its end losses to the gain. The ASE is not fitted."""
    table = pd.read_csv(folder / "experiment_2018-04-06_raw.csv")
    table = table.sort_values(["nominal_pin_dBm", "pump_mW_raw", "wavelength_nm"])
    _, pump_mw, nm, input_dbm, gain_db, ase_dbm = table.to_numpy().T.reshape(6, 18, -1)
    frequency_thz = nm_to_thz(nm.mean(0))
    beams = giles.Beams.on(frequency_thz)
    ones = np.ones_like(beams.frequency_thz)

    @jax.jit
    def predict(x):
        length_m, pump_loss_db, input_loss_db, output_loss_db = x

        def one(input_dbm, pump_mw):
            # A target out of reach leaves the pump at its limit.
            control = giles.PumpControl(1e4, ones, pump_mw * to_linear(PUMP_DB - pump_loss_db))
            input_mw = to_linear(input_dbm + INPUT_DB - input_loss_db)
            fiber = giles.solve(beams, length_m, 0 * ones, input_mw, control)
            ase_mw = fiber.noise_photons * photon_noise_mw(frequency_thz, 12.5)
            return (
                fiber.log_gain / NEPER_PER_DB - input_loss_db - output_loss_db - GAIN_DB,
                to_db(ase_mw) - output_loss_db - ASE_DB,
            )

        return jax.vmap(one)(input_dbm, pump_mw[:, 0])

    slopes = jax.jit(jax.jacfwd(lambda x: predict(x)[0].ravel()))
    fit = least_squares(
        lambda x: np.ravel(predict(x)[0] - gain_db),
        [8, 1, 0.2, 0.2],
        slopes,
        bounds=(lowest_loss_db, np.inf),
    )
    ase_error_db = predict(fit.x)[1] - ase_dbm
    return {
        "gain_rms_db": rms(fit.fun),
        "gain_rms_lowest_input_db": rms(fit.fun[: fit.fun.size // 3]),
        "gain_rms_other_inputs_db": rms(fit.fun[fit.fun.size // 3 :]),
        "ase_rms_db": rms(ase_error_db),
        "ase_bias_db": float(ase_error_db.mean()),
        **dict(zip(FITTED, fit.x.tolist(), strict=True)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER)
    parser.add_argument("--fit", action="store_true")
    arguments = parser.parse_args()
    if arguments.fit:
        lines, mccumber_thz, error = fit_spectra(arguments.folder)
        print(f"LINES = {lines.round(4).tolist()}\nMCCUMBER_THZ = {mccumber_thz.round(4).tolist()}")
        print(f"RMS error: {error:.3f} dB/m")
        return
    print("Simulator against 18 measured spectra (target: gain_rms_db at most 0.5)")
    print(f"{'':26}{'losses >= 0':>12}{'any sign':>12}")
    free = compare_with_experiment(arguments.folder, -np.inf)
    for name, value in compare_with_experiment(arguments.folder).items():
        print(f"{name:26}{value:12.2f}{free[name]:12.2f}")


if __name__ == "__main__":
    main()
