"""A whole amplifier around the erbium fiber: end losses, filter, attenuator and control loop.

The constants are the design of a made-up amplifier, with values that are plausible for a C-band
booster or line amplifier. They describe no product.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.models.base import Drive
from edfa_jax.simulator import erbium, giles
from edfa_jax.units import NEPER_PER_DB, photon_noise_mw, to_db, to_linear

BAND_THZ = (191.25, 196.25)
LENGTH_M = 13.0
INPUT_LOSS_DB = 1.0
OUTPUT_LOSS_DB = 0.7
MAX_PUMP_MW = 1000.0
TOP_GAIN_DB = 23.0
"""The gain at which the attenuator is fully open, and for which the filter is made."""
ATTENUATION_PER_TILT = 1.15
"""Opening the attenuator lowers the inversion, which tilts the gain toward low frequencies."""
EXPECTED_ASE_MW = photon_noise_mw(193.7, 5000.0) * to_linear(5.0)
"""The input-referred ASE that the constant-gain loop allows for in its output monitor."""
FIRST_STAGE_SHARE = 0.35
"""Of the erbium fiber, in a two-stage amplifier."""
FIRST_STAGE_PUMP_MW = 120.0
_OUT_OF_REACH = 0.7
"""An output, per mW of pump, that cannot be reached: one signal photon for each 980 nm photon gives
at most 0.65."""


class UnitHardware(NamedTuple):
    """What differs between simulated amplifiers of one make.

    Attributes:
        length_m: The length of the erbium fiber.
        input_loss_db: The loss before it.
        filter_db: The fixed loss between the coils, for each beam.
    """

    length_m: Any
    input_loss_db: Any
    filter_db: Any


class SimulatedAmplifier(NamedTuple):
    """The `Response` of a simulated make, in which one pump crosses both coils.

    Attributes:
        beams: The fiber's constants on the channels.
        flattened: Whether it has a gain-flattening filter.
    """

    beams: giles.Beams
    flattened: Any

    def gain_db(self, terms: UnitHardware, drive: Drive) -> Any:
        """The gain per channel, (*batch, channels).

        Args:
            terms: One unit, from `Bench.terms`.
            drive: The input and the settings.
        """
        return self.respond(terms, drive)[0]

    def noise_figure_db(self, terms: UnitHardware, drive: Drive) -> Any:
        """The output ASE over h·f·B·G, as links count it, with no shot-noise term.

        Args:
            terms: One unit, from `Bench.terms`.
            drive: The input and the settings.
        """
        return self.respond(terms, drive)[1]

    @jax.jit
    def respond(self, unit: UnitHardware, drive: Drive) -> tuple[Any, Any]:
        """The gain and the noise figure in dB together, each (*batch, channels).

        Args:
            unit: One unit, from `Bench.terms`.
            drive: The input and the settings.
        """
        solve = jnp.vectorize(
            lambda *fields: self._solve(unit, Drive(*fields)), signature="(c),(),(),(),()->(c),(c)"
        )
        total_mw = jnp.sum(drive.input_mw, -1)
        return solve(drive.input_mw, *jnp.broadcast_arrays(total_mw, *drive.settings)[1:])

    def _solve(self, unit: UnitHardware, drive: Drive) -> tuple[Any, Any]:
        """The same for one drive: set the attenuator and the pump's target, and solve the fiber."""
        input_mw = drive.input_mw + 1e-12  # the loop needs something to read when all is dark
        total_mw = input_mw.sum()
        gain_db = drive.setting_db - jnp.where(drive.constant_power, to_db(total_mw), 0)
        # A plain booster at constant power has no attenuator, so its shape follows its gain.
        # At constant pump nothing moves it.
        attenuation_db = jnp.where(
            drive.constant_pump | drive.constant_power & jnp.logical_not(self.flattened),
            0,
            jnp.maximum(TOP_GAIN_DB - gain_db - ATTENUATION_PER_TILT * drive.tilt_db, 0),
        )
        counts_ase = jnp.where(drive.constant_power, 0.0, 1.0)
        target_mw = to_linear(gain_db + OUTPUT_LOSS_DB) * (total_mw + counts_ase * EXPECTED_ASE_MW)
        pump_mw = to_linear(drive.setting_db)
        # A constant pump is a loop at its limit, asked for more than the pump's photons can give.
        control = giles.PumpControl(
            target_mw=jnp.where(drive.constant_pump, total_mw + _OUT_OF_REACH * pump_mw, target_mw),
            monitor=jnp.append(jnp.ones_like(input_mw), jnp.full(len(giles.ASE_THZ), counts_ase)),
            max_pump_mw=jnp.where(drive.constant_pump, pump_mw, MAX_PUMP_MW),
        )
        middle_loss = (unit.filter_db + attenuation_db) * NEPER_PER_DB
        input_mw *= to_linear(-unit.input_loss_db)
        log_gain, noise_photons = self._amplify(unit.length_m, middle_loss, input_mw, control)
        inner_db = log_gain / NEPER_PER_DB - unit.input_loss_db
        return inner_db - OUTPUT_LOSS_DB, to_db(noise_photons) - inner_db

    def _amplify(
        self, length_m: Any, middle_loss: Any, input_mw: Any, control: giles.PumpControl
    ) -> tuple[Any, Any]:
        """The gain in nepers and the ASE in photons per mode, where one pump crosses both coils."""
        solution = giles.solve(self.beams, length_m, middle_loss, input_mw, control)
        return solution.log_gain, solution.noise_photons


class TwoStageAmplifier(SimulatedAmplifier):
    """Two coils with a pump each, and an isolator, the filter and the attenuator between them.

    The first pump is fixed, so the first stage's gain falls as the input rises. The second stage
    then adds more of the noise, and most of all at a low gain setting.
    """

    def _amplify(
        self, length_m: Any, middle_loss: Any, input_mw: Any, control: giles.PumpControl
    ) -> tuple[Any, Any]:
        """The gain in nepers and the ASE in photons per mode, solving one coil after the other."""
        first_m, no_loss = FIRST_STAGE_SHARE * length_m, jnp.zeros_like(middle_loss)
        fixed_pump = control._replace(
            target_mw=input_mw.sum() + _OUT_OF_REACH * FIRST_STAGE_PUMP_MW,
            max_pump_mw=FIRST_STAGE_PUMP_MW,
        )
        first = giles.solve(self.beams, first_m, no_loss, input_mw, fixed_pump)
        channel_loss, ase_loss = jnp.split(middle_loss, [len(input_mw)])
        middle_mw = input_mw * jnp.exp(first.log_gain - channel_loss)
        middle_ase_mw = first.ase_mw * jnp.exp(-ase_loss)
        second_m = length_m - first_m
        second = giles.solve(self.beams, second_m, no_loss, middle_mw, control, middle_ase_mw)
        onward = second.log_gain - channel_loss
        return first.log_gain + onward, first.noise_photons * jnp.exp(onward) + second.noise_photons


def flattening_filter_db(frequency_thz: np.ndarray) -> np.ndarray:
    """The loss that levels the nominal fiber at `TOP_GAIN_DB`, and is zero at the band's edge."""
    absorption, emission = erbium.spectra_db_per_m(np.append(frequency_thz, BAND_THZ[0]))
    inner_db = TOP_GAIN_DB + INPUT_LOSS_DB + OUTPUT_LOSS_DB
    inversion = (inner_db / LENGTH_M + absorption[-1]) / (absorption[-1] + emission[-1])
    gain_db = LENGTH_M * ((absorption + emission) * inversion - absorption)
    return np.maximum(gain_db[:-1] - inner_db, 0)
