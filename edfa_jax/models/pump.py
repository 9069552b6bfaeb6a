"""The total gain of an amplifier at constant pump, from a balance of power.

The pump that is absorbed goes to the signal, to the ASE, and to holding the inversion up against
decay. Ever less is absorbed as the gain nears that of full inversion. With `G` the total gain
(after the analytic model of Saleh, Jopson, Evankow and Aspell, 1990):

    (input + ase)·G - input + decay·ln G + threshold = efficiency·pump·(1 - (G / top)^bleaching)

Every architecture starts from this gain, and learns what it misses.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.data.measurements import Measurements
from edfa_jax.units import NEPER_PER_DB, namespace, to_db, to_linear

_NEWTON_STEPS = 6
"""A fixed count keeps the gain smooth and traceable. Its size is a judgment: the steps converge
quadratically."""
_PUMP_MISFIT_DB = 0.1
"""How closely the balance is expected to follow a record's total gain. This and the typical values
below are judgments. They are the centers of weak priors, which a few pump settings outweigh."""
_TYPICAL_ASE_MW = 0.002
_TYPICAL_HEADROOM_DB = 15.0
_TYPICAL_BLEACHING = 0.5
_TYPICAL_DECAY_SHARE = 0.05
"""Of the output, per neper of gain."""


class PumpLaw(NamedTuple):
    """The numbers of the balance of power in an amplifier at constant pump.

    Attributes:
        efficiency: The mW of output per mW, or per mA, of pump.
        threshold_mw: The output that is lost before there is any gain.
        decay_mw: What one more neper of gain costs, even with no input.
        ase_mw: The ASE, referred to the input.
        top_gain_db: The gain at full inversion.
        bleaching: The exponent with which the unabsorbed pump grows toward that gain.
        low_db: 10 log10 of the least pump that it was fitted to.
        high_db: The same for the most.
    """

    efficiency: float
    threshold_mw: float
    decay_mw: float
    ase_mw: float
    top_gain_db: float
    bleaching: float
    low_db: float = -100.0
    high_db: float = 100.0

    def gain_db(
        self, input_mw: Float[Any, " *batch"], pump_db: Float[Any, " *batch"]
    ) -> Float[Any, " *batch"]:
        """The total gain that meets the balance, for NumPy or JAX arrays.

        Args:
            input_mw: The total input.
            pump_db: 10 log10 of the pump's mW or mA.
        """
        xp = namespace(input_mw)
        pump_mw = self.efficiency * to_linear(pump_db)
        supply_mw = pump_mw - self.threshold_mw + input_mw
        # The balance is convex in the gain, so Newton's steps come down safely from above it.
        most_db = to_db(xp.maximum(supply_mw / (input_mw + self.ase_mw), 1))
        gain_db = xp.minimum(most_db, self.top_gain_db)
        for _ in range(_NEWTON_STEPS):
            output_mw, unused_mw = self._flows_mw(input_mw, pump_mw, gain_db)
            excess_mw = output_mw + unused_mw + self.decay_mw * gain_db * NEPER_PER_DB - supply_mw
            slope_mw = output_mw + self.bleaching * unused_mw + self.decay_mw
            gain_db = gain_db - excess_mw / slope_mw / NEPER_PER_DB
        return gain_db

    def idle_share(
        self,
        input_mw: Float[Any, " *batch"],
        pump_db: Float[Any, " *batch"],
        gain_db: Float[Any, " *batch"],
    ) -> Float[Any, " *batch"]:
        """How far the inversion is set by the pump alone (1) rather than by the channels (0).

        Args:
            input_mw: The total input.
            pump_db: 10 log10 of the pump's mW or mA.
            gain_db: The total gain there.
        """
        pump_mw = self.efficiency * to_linear(pump_db)
        output_mw, unused_mw = self._flows_mw(input_mw, pump_mw, gain_db)
        slope_mw = output_mw + self.bleaching * unused_mw + self.decay_mw
        return 1 - input_mw * to_linear(gain_db) / slope_mw

    def _flows_mw(self, input_mw: Any, pump_mw: Any, gain_db: Any) -> tuple[Any, Any]:
        """The output, and the pump that passes unabsorbed."""
        unused = to_linear(self.bleaching * (gain_db - self.top_gain_db))
        return (input_mw + self.ase_mw) * to_linear(gain_db), pump_mw * unused


def fit_pump_law(data: Measurements) -> PumpLaw:
    """Fit the balance to the total gain of records at constant pump, by robust least squares.

    Weak priors hold the numbers that a single pump setting cannot determine.
    """
    from scipy.optimize import least_squares  # slow to import

    pumps_db = data.setting_db.min(), data.setting_db.max()
    data = data.thinned()
    input_mw, gain_db = to_linear(data.total_input_dbm.astype(float)), data.total_gain_db
    output_mw = input_mw * to_linear(gain_db)
    typical_mw = np.median(output_mw)
    efficiency = np.quantile(output_mw / data.pump, 0.9)
    fitted = len(PumpLaw._fields) - len(PumpLaw._field_defaults)

    def law(point: np.ndarray) -> PumpLaw:
        factors = np.exp(2 * point.clip(-5, 5))
        numbers = (
            efficiency * factors[0],
            typical_mw * point[1] / 4,
            _TYPICAL_DECAY_SHARE * typical_mw * factors[2],
            _TYPICAL_ASE_MW * factors[3],
            gain_db.max() + _TYPICAL_HEADROOM_DB * np.sqrt(factors[4]),
            _TYPICAL_BLEACHING * np.sqrt(factors[5]),
        )
        return PumpLaw(*map(float, numbers + pumps_db))

    def misfit(point: np.ndarray) -> np.ndarray:
        error_db = law(point).gain_db(input_mw, data.setting_db) - gain_db
        return np.append(error_db / _PUMP_MISFIT_DB, point)

    return law(least_squares(misfit, np.zeros(fitted), loss="soft_l1").x)
