"""The terms of the physics model, and their priors.

Each term is a feature of the amplifier's drive (see `features`) times a learned curve over
frequency. A curve is a sum of sines, grouped in tiers from flat to channel-by-channel. Each tier of
each term has two prior scales: one for the make, one for a unit's departure from it.

The scales below are judgments of each effect's size in dB. Training starts from them and lets the
data revise them, so they matter most where there are few records. `benchmarks/accuracy.py` shows
what a change does on the public measurements.

The terms and the features define the saved format, so changing either needs a migration.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from edfa_jax.models.base import Array

TIER_EDGES = (0, 1, 4, 10, 24, 58, 130)
"""Tiers: a constant; a slope and bow; then detail down to about 30%, 11%, 4% and 2% of the band."""
_MARGIN = 1.25
"""The sines' nodes lie this far out, so that curves are free at the band's edges."""

Place = Literal["shape", "target", "output", "monitor"]
"""Where a term acts: inside the control loop, on its target, after it, or only on readings."""


class CurveTerm(NamedTuple):
    """One feature times a curve over frequency, with the prior scales of that curve."""

    name: str
    place: Place
    make_db: Sequence[float]
    """Prior scale per tier. Leading tiers with 0 are left out."""
    unit_db: Sequence[float] = ()
    """The same for a unit's departure from its make."""


def basis(position: np.ndarray) -> np.ndarray:
    """Basis functions at positions from -1 to 1, scaled so that each tier has a variance near 1."""
    order = np.arange(1, TIER_EDGES[-1] - 1)
    sines = np.sin(np.pi * np.outer(position + _MARGIN, order) / (2 * _MARGIN))
    weight = np.maximum(order, 2) ** -0.5
    for tier in np.split(weight, np.array(TIER_EDGES[2:-1]) - 2):
        tier /= np.sqrt((tier**2).sum() / 2)
    return np.column_stack([np.ones_like(position), 1.2 * position, sines * weight])


class TermLayout:
    """How a list of terms maps onto one vector of coefficients."""

    def __init__(self, *terms: CurveTerm) -> None:
        self.names = tuple(term.name for term in terms)
        self.place = np.array([term.place for term in terms])
        self.level = [len(term.make_db) == 1 for term in terms]
        """Whether a term's curve is one number for all frequencies."""
        tiers = [
            (index, tier, make_db, term.unit_db[tier] if tier < len(term.unit_db) else 0.0)
            for index, term in enumerate(terms)
            for tier, make_db in enumerate(term.make_db)
            if make_db
        ]
        term, tier, make_db, unit_db = map(np.array, zip(*tiers, strict=True))
        columns = [np.arange(TIER_EDGES[t], TIER_EDGES[t + 1]) for t in tier]
        # Per coefficient: its group (one tier of one term), term, basis column and prior scales.
        self.group = np.repeat(np.arange(len(tiers)), list(map(len, columns)))
        self.term = term[self.group]
        self.column = np.concatenate(columns)
        self.make_db, self.unit_db = make_db[self.group], unit_db[self.group]
        self.size = len(self.group)
        self.own = np.flatnonzero(self.unit_db)
        """The coefficients in which units differ."""
        self.slices = [slice(*np.searchsorted(self.term, [k, k + 1])) for k in range(len(terms))]
        self.columns = [slice(self.column[s][0], self.column[s][-1] + 1) for s in self.slices]
        """Each term's functions in the `basis`."""
        self.amplifier_count = int((self.place != "monitor").sum())
        """How many terms describe the amplifier itself. They come first."""

    def curves(
        self,
        coefficients: Float[Array, "*batch size"],
        on_grid: Float[np.ndarray, "channels functions"],
        count: int | None = None,
    ) -> Float[Array, "*batch terms channels"]:
        """The first `count` terms' curves, from the `basis` on a grid."""
        if not isinstance(coefficients, np.ndarray):  # Traced: one product compiles faster.
            table = jnp.zeros((*coefficients.shape[:-1], len(self.names), on_grid.shape[1]))
            table = table.at[..., self.term, self.column].set(coefficients, unique_indices=True)
            return jnp.matmul(table[..., :count, :], on_grid.T, precision="highest")
        flat = coefficients.reshape(-1, self.size)
        parts = self.slices[:count]
        curves = np.empty((len(flat), len(parts), len(on_grid)), coefficients.dtype)
        for index, part in enumerate(parts):
            curves[:, index] = flat[:, part] @ on_grid[:, self.columns[index]].T
        return curves.reshape(*coefficients.shape[:-1], *curves.shape[1:])

    def combine(
        self, make: Float[Array, "*#batch size"], departure: Float[Array, "*batch own"]
    ) -> Float[Array, "*batch size"]:
        """A unit's coefficients, from its make's and its own departure from them."""
        if not isinstance(departure, np.ndarray):
            traced = jnp.broadcast_to(make, (*departure.shape[:-1], self.size))
            return traced.at[..., self.own].add(departure, unique_indices=True)
        total = np.broadcast_to(make, (*departure.shape[:-1], self.size)).astype(departure.dtype)
        total[..., self.own] += departure
        return total


GAIN = TermLayout(
    # The gain spectrum at the reference drive, and the log of its response to inversion.
    CurveTerm("ripple", "shape", [0, 1.5, 0.5, 0.15, 0.04], [0, 0.15, 0.07, 0.04, 0.02]),
    CurveTerm("inversion", "shape", [0, 0.2, 0.06, 0.02], [0, 0.02, 0.01]),
    # The settings and the total input.
    CurveTerm("gain", "shape", [3, 0.5, 0.15, 0.05], [0, 0.05, 0.03, 0.03]),
    CurveTerm("gain_at_power", "shape", [3]),
    CurveTerm("starved", "shape", [0.3, 0.05]),
    CurveTerm("tilt", "shape", [0, 0.15, 0.05, 0.03], [0, 0.03, 0.03, 0.03]),
    CurveTerm("input", "shape", [0, 0.05, 0.03, 0.01], [0, 0.02, 0.01]),
    CurveTerm("output", "shape", [0, 0.05, 0.03], [0, 0.01]),
    CurveTerm("gain_squared", "shape", [0, 0.05, 0.03, 0.01]),
    # Spectral hole burning at three widths, and the broad shape of the load. Flat spectra show
    # none of it, so these scales are then all the uncertainty. They span both real makes.
    CurveTerm("hole_0", "shape", [0.03, 0.05, 0.05], [0.005]),
    CurveTerm("hole_1", "shape", [0.25, 0.2, 0.03], [0.01]),
    CurveTerm("hole_2", "shape", [0.05, 0.05, 0.03], [0.01]),
    CurveTerm("weak_hole", "shape", [0.1, 0.05, 0.05], [0.01]),
    *(CurveTerm(f"moment_{order}", "shape", [0, 0.03, 0.02]) for order in range(4)),
    # Zero on every training record, so it keeps its prior: the error beyond the measured range.
    CurveTerm("beyond", "shape", [0, 0.03, 0.02]),
    # What a constant-gain loop really holds: tap response, ASE compensation and the pump's limit.
    CurveTerm("tap", "target", [0.3, 0.1, 0.05, 0.03], [0.2, 0.05, 0.03]),
    CurveTerm("tap_gain", "target", [0.1], [0.1]),
    CurveTerm("tap_tilt", "target", [0.05, 0.05], [0.05]),
    CurveTerm("tap_input", "target", [0.05], [0.03]),
    CurveTerm("tap_beyond", "target", [0.03]),
    CurveTerm("ase", "target", [1, 0.3, 0.1], [1, 0.1]),
    CurveTerm("ase_only", "target", [0.3], [0.3]),
    CurveTerm("ase_gain", "target", [0.3], [0.3]),
    CurveTerm("ase_tilt", "target", [0.3], [0.3]),
    CurveTerm("ase_strength", "target", [0.4]),
    CurveTerm("saturated", "target", [0.2], [0.2]),
    CurveTerm("knee", "target", [0.3]),
    CurveTerm("droop", "target", [0.1], [0.02]),
    # At constant power: how far the channels' sum lies from the setpoint, which may count ASE.
    CurveTerm("setpoint", "target", [1], [0.2]),
    CurveTerm("setpoint_ase", "target", [0.3]),
    # At constant pump: what the balance of power misses.
    CurveTerm("pump", "target", [0.2, 0.05], [0.4]),
    CurveTerm("pump_gain", "target", [0.1], [0.1]),
    CurveTerm("pump_input", "target", [0.2], [0.1]),
    CurveTerm("pump_gain_input", "target", [0.1]),
    CurveTerm("pump_gain_squared", "target", [0.05]),
    CurveTerm("pump_beyond", "target", [0.16]),
    # Loss that the loop cannot see, such as a connector's.
    CurveTerm("offset", "output", [0.2], [0.15]),
    # The instruments: calibration per channel, floors, linearity, crosstalk and reading noise.
    CurveTerm("calibration", "monitor", [0, 0, 0, 0, 0, 0.02], [0, 0, 0, 0, 0, 0.02]),
    CurveTerm("floor", "monitor", [2, 0.5, 0.2], [1, 0.2]),
    CurveTerm("floor_gain", "monitor", [0.5], [0.5]),
    CurveTerm("floor_tilt", "monitor", [0.5], [0.5]),
    CurveTerm("soft_floor", "monitor", [0.03, 0.02, 0.02, 0.02, 0.03, 0.05], [0.02]),
    CurveTerm("level", "monitor", [0.01, 0.007], [0.007]),
    *(CurveTerm(f"meter_{order}", "monitor", [0.003, 0.005]) for order in range(6)),
    CurveTerm("dark_below", "monitor", [0.03, 0.02], [0.02]),
    CurveTerm("dark_above", "monitor", [0.03, 0.02], [0.02]),
    CurveTerm("step_below", "monitor", [0.1, 0.05, 0.03], [0.03]),
    CurveTerm("step_above", "monitor", [0.1, 0.05, 0.03], [0.03]),
    CurveTerm("jitter", "monitor", [0.1, 0.05], [0.03]),
    CurveTerm("flat_jitter", "monitor", [0.1], [0.03]),
)
"""The terms of the gain. `features` computes the feature of each."""

_WAVE_PERIODS_DB = (
    (32, 0),
    (16, 0),
    (10, 0),
    (7, 0),
    (4.5, 0),
    (0, 40),
    (0, 20),
    (28, 40),
    (28, -40),
)
"""Each wave's period along the gain and along the total output, or 0 where it is level. The
longest are wider than any amplifier's range, so that no two settings look alike."""
WAVES = {
    f"wave_{index}_{name}": (*(2 * np.pi / period if period else 0.0 for period in periods), phase)
    for index, periods in enumerate(_WAVE_PERIODS_DB)
    for name, phase in (("cos", 0.0), ("sin", np.pi / 2))
}
"""By term: radians per dB of gain and per dB of output, and the phase."""

NOISE_FIGURE = TermLayout(
    CurveTerm("ripple", "shape", [3, 1, 0.3, 0.1, 0.03], [0.2, 0.1, 0.03, 0.02]),
    CurveTerm("inversion", "shape", [0.2, 0.1, 0.03, 0.01], [0.01, 0.01]),
    CurveTerm("gain", "shape", [1, 0.3, 0.1, 0.03], [0.05, 0.02]),
    CurveTerm("gain_squared", "shape", [0.3, 0.1, 0.03], [0.02]),
    CurveTerm("tilt", "shape", [0.1, 0.1, 0.03], [0.02]),
    CurveTerm("input", "shape", [0.3, 0.1, 0.03], [0.05]),
    CurveTerm("output", "shape", [0.3, 0.1, 0.03], [0.05]),
    CurveTerm("hole_1", "shape", [0.05, 0.05]),
    *(CurveTerm(f"moment_{order}", "shape", [0.05, 0.03]) for order in range(2)),
    # The second stage's part in Friis's formula, and how that may differ from the fitted one.
    CurveTerm("friis", "shape", [1, 0.3, 0.1, 0.03], [0.05, 0.03, 0.02]),
    CurveTerm("friis_share", "shape", [1, 0.5, 0.2, 0.05], [0.2, 0.05]),
    CurveTerm("friis_gain", "shape", [1, 0.3, 0.1], [0.1]),
    CurveTerm("friis_input", "shape", [1, 0.5, 0.2, 0.05], [0.1]),
    CurveTerm("friis_tilt", "shape", [0.3, 0.1, 0.03]),
    CurveTerm("friis_knee", "shape", [1, 0.5, 0.1]),
    CurveTerm("friis_mode", "shape", [1, 0.5, 0.2]),
    CurveTerm("friis_bend", "shape", [0.1, 0.1, 0.05]),
    CurveTerm("friis_inversion", "shape", [0.3, 0.1]),
    *(CurveTerm(f"friis_{hole}", "shape", [0.2, 0.1, 0.05]) for hole in ("hole_1", "weak_hole")),
    *(CurveTerm(f"friis_moment_{order}", "shape", [0.5, 0.1]) for order in range(2)),
    *(CurveTerm(f"friis_moment_{order}", "shape", [0.1]) for order in range(2, 8)),
    CurveTerm("other_mode", "shape", [0.5, 0.2, 0.1], [0.05]),
    CurveTerm("starved", "shape", [0.2, 0.1]),
    *(CurveTerm(name, "shape", [0.04, 0.01]) for name in WAVES),
    # Zero on every training record, so they keep their priors: the error beyond what was measured.
    CurveTerm("beyond", "shape", [0.25, 0.03]),
    CurveTerm("friis_beyond", "shape", [0.3, 0.1]),
)
"""The noise figure's departure from `TYPICAL_NOISE_FIGURE_DB`. `noise_figure` has its features."""

TYPICAL_NOISE_FIGURE_DB = 6.0
"""The noise figure that the terms depart from. A judgment: it is usual for an EDFA."""
