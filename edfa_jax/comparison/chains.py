"""What a choice of model costs on a link: flatten the far end with it, and see what is left.

The link is a chain of measured units. Flat losses bring each one's total input back to a level at
which it was measured. There is no fiber physics and no ASE, which every choice would share.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from edfa_jax.compilation import Compiled
from edfa_jax.data.measurements import Measurements
from edfa_jax.models.base import Drive, Make, Response, Terms
from edfa_jax.units import to_linear

CHAINS_PER_FOLD = 4
"""A judgment: more chains steady the mean ripple, and each costs a flattening for every model."""
_FLATTENING_STEPS = 6
"""A judgment: the gain depends only weakly on the input's shape, so a few steps converge."""
_WIDEST_SHAPE_DB = 40.0
"""Shapes are clipped to this depth, so that a poor model cannot drive a channel to nothing."""

Shape = Float[np.ndarray, " channels"]
"""A spectrum in dB, at any level."""


class ChainAmplifier(NamedTuple):
    """One unit as a link would use it, without the terms of the instruments."""

    response: Response
    terms: Terms

    @classmethod
    def of(cls, make: Make, unit: str | None, frequency_thz: np.ndarray) -> "ChainAmplifier":
        """One unit of a make, on some channels."""
        terms = jax.tree.map(lambda leaf: leaf[0], make.terms(frequency_thz, [unit]))
        return jax.device_put(cls(make.response(frequency_thz), terms))


class LinkCost(NamedTuple):
    """The peak-to-peak ripple at the far end of chains that were flattened on one choice of model.

    Attributes:
        predicted_ripple_db: What that model expects to be left, as a mean over the chains.
        ripple_db: What is left according to the reference model, as a mean over the chains.
        least_db: The same in the best chain.
        most_db: The same in the worst chain.
    """

    predicted_ripple_db: float
    ripple_db: float
    least_db: float
    most_db: float


class ChainSetup(NamedTuple):
    """The channels of the fullest record, and a typical drive for each unit that can carry them."""

    frequency_thz: np.ndarray
    drives: dict[str, Drive]

    @classmethod
    def of(cls, data: Measurements) -> "ChainSetup":
        """Take the channels and the drives from measurements.

        A unit's drive is the one nearest the median, among its records with the most lit channels.
        """
        lit, drives = data.measured[data.fullest], {}
        for unit, rows in data.by_unit().items():
            own = data[rows]
            read_thz = own.frequency_thz[own.measured.any(0)]
            spanned = (data.frequency_thz >= read_thz[0]) & (data.frequency_thz <= read_thz[-1])
            if spanned[lit].mean() > 0.5:
                counts = own.lit.sum(1)
                full = own[counts == counts.max()]
                settings = np.c_[full.total_input_dbm, full.setting_db, full.tilt_db]
                typical = np.abs(settings - np.median(settings, 0)).sum(1).argmin()
                drive = Drive.of(full[typical])
                drives[unit] = jax.tree.map(lambda leaf: np.asarray(leaf)[0], drive)
        return cls(data.frequency_thz[lit], drives)

    def chains(self, units: Sequence[str], spans: int, rng: np.random.Generator) -> list[list[str]]:
        """Some chains of these units, in which none stands twice while another is left."""
        units = [unit for unit in units if unit in self.drives]
        orders = (rng.permutation(len(units)) for _ in range(CHAINS_PER_FOLD if units else 0))
        return [[units[index] for index in np.resize(order, spans)] for order in orders]

    def in_one_mode(self, chain: Sequence[str]) -> bool:
        """Whether a chain's units share a control mode, so that one's model can answer for all."""
        drives = (self.drives[unit] for unit in chain)
        return len({(bool(own.constant_power), bool(own.constant_pump)) for own in drives}) == 1

    def far_end_db(
        self, chain: Sequence[str], stages: Sequence[ChainAmplifier], launch_db: Shape
    ) -> Shape:
        """The spectrum's shape after a chain. Each unit gets its typical input and settings."""
        shape_db = launch_db
        for unit, stage in zip(chain, stages, strict=True):
            drive, shares = self.drives[unit], to_linear(_bounded(shape_db))
            input_mw = (shares * drive.input_mw.sum() / shares.sum()).astype(np.float32)
            gain_db = _gain_db(stage, drive._replace(input_mw=input_mw), work=0)
            shape_db = shape_db + np.asarray(gain_db)
        return shape_db

    def flatten(
        self, chain: Sequence[str], stages: Sequence[ChainAmplifier]
    ) -> tuple[float, Shape]:
        """Find the launch that gives a flat far end, by taking the predicted ripple off it in
        steps.

        Returns:
            The least ripple that was predicted, in dB, and the launch that gave it.
        """
        launch_db, tried = np.zeros(len(self.frequency_thz)), []
        for _ in range(_FLATTENING_STEPS):
            far_end_db = self.far_end_db(chain, stages, launch_db)
            tried.append((float(np.ptp(far_end_db)), launch_db))
            launch_db = _bounded(launch_db - far_end_db)
        return min(tried, key=lambda pair: pair[0])

    def cost(
        self,
        launches: Sequence[tuple[Sequence[str], float, Shape]],
        reference: dict[str, ChainAmplifier],
    ) -> LinkCost:
        """The cost of some chains, each with its predicted ripple and its launch."""
        ripples_db = [
            np.ptp(self.far_end_db(chain, [reference[unit] for unit in chain], launch_db))
            for chain, _, launch_db in launches
        ]
        predicted_db = np.mean([ripple_db for _, ripple_db, _ in launches])
        figures = predicted_db, np.mean(ripples_db), min(ripples_db), max(ripples_db)
        return LinkCost(*map(float, figures))


def _bounded(shape_db: Shape) -> Shape:
    """A shape relative to its peak, and no deeper than `_WIDEST_SHAPE_DB`."""
    return np.maximum(shape_db - shape_db.max(), -_WIDEST_SHAPE_DB)


@Compiled
def _gain_db(stage: ChainAmplifier, drive: Drive) -> jax.Array:
    return stage.response.gain_db(stage.terms, drive)
