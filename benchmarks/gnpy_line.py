"""GNPy as the judge of links of fibers and ideal amplifiers, for tests and benchmarks."""

import numpy as np
from gnpy.core import elements as gnpy
from gnpy.core.info import create_arbitrary_spectral_information
from gnpy.core.parameters import SimParams
from scipy.optimize import minimize

from linkopt import Amplifier, Fiber, Link, Table
from linkopt.physics.amplification import C_BAND_THZ
from linkopt.spec.curves import sample

ACCURATE = {"order": 4, "solver_spatial_resolution": 200, "result_spatial_resolution": 200}
"""Settings at which GNPy's Raman solver has converged. Its defaults are faster."""


class GnpyLine:
    """The same line as GNPy elements, which are built once."""

    def __init__(self, link: Link, **raman_settings):
        self.link = link
        self.frequency_hz, self.baud_hz = link.frequency_thz * 1e12, link.baud_gbd * 1e9
        self.settings = {
            "raman_params": {"flag": link.physics.raman, **raman_settings},
            "nli_params": {"method": "gn_model_analytic"},
        }
        self.elements = [
            gnpy_fiber(element) if isinstance(element, Fiber) else _amplifier(element, link)
            for element in link.elements
        ]
        SimParams.set_params(self.settings)

    def propagate(self, launch_dbm):
        """The received signal in dBm, and the GSNR in dB."""
        spectrum = create_arbitrary_spectral_information(
            self.frequency_hz,
            pch=1e-3 * 10 ** (np.asarray(launch_dbm, float) / 10),
            baud_rate=self.baud_hz,
            slot_width=self.baud_hz,
            tx_osnr=None,
        )
        for element in self.elements:
            if isinstance(element, gnpy.Edfa):
                element.effective_gain = element.operational.gain_target
            spectrum = element(spectrum)
        signal_w = spectrum.signal
        return 10 * np.log10(signal_w * 1e3), 10 * np.log10(
            signal_w / (spectrum.ase + spectrum.nli)
        )

    def maximize_worst_gsnr(self, **options):
        """SLSQP on "maximize t subject to GSNR >= t", with finite differences. Gives the launch."""
        link, start_dbm = self.link, self.link.launch_dbm
        constraints = [{"type": "ineq", "fun": lambda x: self.propagate(x[:-1])[1] - x[-1]}]
        if link.launch.total_dbm is not None:
            total_dbm = link.launch.total_dbm
            constraints.append(
                {"type": "eq", "fun": lambda x: 10 * np.log10(sum(10 ** (x[:-1] / 10))) - total_dbm}
            )
        slope = np.append(np.zeros(len(start_dbm)), -100.0)
        found = minimize(
            lambda x: slope @ x,
            np.append(start_dbm, self.propagate(start_dbm)[1].min()),
            jac=lambda x: slope,
            bounds=[(link.launch.min_dbm, link.launch.max_dbm)] * len(start_dbm) + [(None, None)],
            constraints=constraints,
            method="SLSQP",
            options=options,
        )
        return found.x[:-1]


def gnpy_fiber(fiber: Fiber):
    loss = fiber.loss_db_per_km
    if isinstance(loss, Table):
        loss = {"frequency": loss.points()[0] * 1e12, "value": loss.points()[1]}
    params = {
        "length": fiber.length_km,
        "length_units": "km",
        "loss_coef": loss,
        "dispersion": fiber.dispersion_ps_nm_km * 1e-6,
        "effective_area": fiber.effective_area_um2 * 1e-12,
        "con_in": fiber.input_loss_db,
        "con_out": fiber.output_loss_db,
        "pmd_coef": 0,
    }
    if fiber.dispersion_slope_ps_nm2_km is not None:
        params["dispersion_slope"] = fiber.dispersion_slope_ps_nm2_km * 1e3
    if own := fiber.raman_gain:
        params["raman_coefficient"] = {
            "g0": np.array(own.gain_per_w_km) / 1e3,
            "frequency_offset": np.array(own.offset_thz) * 1e12,
            "reference_frequency": own.reference_thz * 1e12,
        }
    params["lumped_losses"] = [
        {"position": lump.position_km, "loss": lump.loss_db} for lump in fiber.lumped_losses
    ]
    if fiber.pumps:
        element = gnpy.RamanFiber(uid="fiber", params=params, operational=_pumping(fiber))
    else:
        element = gnpy.Fiber(uid="fiber", params=params)
    element.ref_pch_in_dbm = 0
    return element


def _pumping(fiber: Fiber):
    """GNPy takes the output connector off every pump, and wants the forward ones first."""
    forward = 10 ** ((fiber.output_loss_db - fiber.input_loss_db) / 10)
    ways = {"forward": ("coprop", forward), "backward": ("counterprop", 1)}
    pumps = [
        {
            "power": pump.power_mw * factor / 1e3,
            "frequency": pump.frequency_thz * 1e12,
            "propagation_direction": name,
        }
        for direction, (name, factor) in ways.items()
        for pump in fiber.pumps
        if pump.direction == direction
    ]
    return {"temperature": fiber.temperature_k, "raman_pumps": pumps}


def _amplifier(amplifier: Amplifier, link: Link):
    shaped = amplifier.dynamic_gain_tilt is not None
    edges_thz = link.frequency_thz[[0, -1]] + [-0.1, 0.1]
    low_thz, high_thz = (amplifier.tilt_band_thz or C_BAND_THZ) if shaped else edges_thz
    grid_thz = np.linspace(low_thz, high_thz, 98)
    band = {"f_min": low_thz * 1e12, "f_max": high_thz * 1e12}
    params = gnpy.EdfaParams.default_values | band
    params |= {
        "type_variety": "ideal",
        "type_def": "advanced_model",
        "bands": [band],
        "gain_flatmax": 60,
        "gain_min": -20,
        "p_max": 50 if amplifier.max_output_dbm is None else amplifier.max_output_dbm,
        "nf_fit_coeff": [amplifier.noise_figure_db],
        "nf_ripple": [0] * len(grid_thz),
        "gain_ripple": sample(amplifier.gain_ripple_db, grid_thz).tolist(),
        "dgt": sample(amplifier.dynamic_gain_tilt, grid_thz) if shaped else [1, 2],
    }
    operational = {
        "gain_target": amplifier.gain_db,
        "tilt_target": amplifier.tilt_db,
        "in_voa": amplifier.input_loss_db,
        "out_voa": amplifier.output_loss_db,
    }
    return gnpy.Edfa(uid="amplifier", params=params, operational=operational)
