"""The part of each mode's margin that its data sheet and the line's impairments decide."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.units import to_linear
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.elements.impairments import Impairments
from linkopt.physics.arrays import PerChannel
from linkopt.physics.ber import BackToBack
from linkopt.physics.filtering import filtering_penalty_db
from linkopt.spec.curves import sample
from linkopt.spec.transceiver import Mode, Penalty, to_01nm_db

_ROUNDING = 1e-9
"""An impairment may pass its limit by this share, so that one stated to equal it is within it."""
_FAINT_NOISE = 1e-20


class Budget(NamedTuple):
    """What one mode requires on each channel, line by line.

    Attributes:
        fits: Whether the channel has the mode's symbol rate.
        required_db: The GSNR that it requires back to back, in the signal's bandwidth.
        own_noise: Its transmitter's noise over the signal, less any `transceiver_osnr_db` that
            this replaces. So it may be negative.
        penalties_db: By "dispersion", "pmd", "pdl" and "filtering", what that adds to the
            requirement. It is infinite where the mode fails.
    """

    fits: Bool[np.ndarray, " channels"]
    required_db: PerChannel
    own_noise: PerChannel
    penalties_db: dict[str, PerChannel]

    @property
    def tolerates(self) -> Bool[np.ndarray, " channels"]:
        """Whether the mode fits the channel, and every penalty is finite."""
        return self.fits & np.isfinite(sum(self.penalties_db.values()))


def budgets(link: Link) -> list[Budget]:
    """The budget of each of a link's modes."""
    if not link.receiver.modes:
        return []
    stated_db = link.receiver.transceiver_osnr_db
    counted_db = sample(np.inf if stated_db is None else stated_db, link.frequency_thz)
    gathered = link.baud_gbd, link.impairments, _noise_shares(link), counted_db
    return [mode_budget(mode, *gathered) for mode in link.receiver.modes]


def ber_curve(mode: Mode) -> BackToBack | None:
    """A mode's measured curve of BER against OSNR, if it states one."""
    curve = mode.back_to_back
    return BackToBack(np.array(curve.osnr_db), np.array(curve.ber)) if curve else None


def mode_budget(
    mode: Mode,
    baud_gbd: np.ndarray,
    line: Impairments,
    noise_shares: np.ndarray,
    counted_db: np.ndarray,
) -> Budget:
    """The budget of one mode.

    Args:
        mode: The mode.
        baud_gbd: Each channel's symbol rate.
        line: What each channel has gathered on its way.
        noise_shares: Where among the filters the noise enters.
        counted_db: The `transceiver_osnr_db` that the GSNR holds already. It may be infinite.
    """
    wider_db = to_01nm_db(baud_gbd)
    if mode.required_gsnr_db is not None:
        required_db = np.full(len(baud_gbd), mode.required_gsnr_db)
    elif curve := ber_curve(mode):
        required_db = curve.osnr_db_at(np.array(mode.max_ber)) - wider_db
    else:
        required_db = mode.required_osnr_db - wider_db
    stated_db = [x for x in (mode.tx_osnr_db, mode.tx_out_of_band_osnr_db) if x is not None]
    own_noise = to_linear(-np.array(stated_db)).sum() * to_linear(wider_db)
    if mode.tx_osnr_db is not None:
        own_noise -= to_linear(wider_db - counted_db)
    penalties_db = {
        "dispersion": _penalty_db(
            line.dispersion_ps_nm, mode.max_dispersion_ps_nm, mode.dispersion_penalty
        ),
        "pmd": _penalty_db(line.pmd_ps, mode.max_pmd_ps, mode.pmd_penalty),
        "pdl": _penalty_db(line.pdl_db, mode.max_pdl_db, mode.pdl_penalty),
        "filtering": filtering_penalty_db(
            line.passbands, noise_shares, baud_gbd, mode.roll_off, required_db
        ),
    }
    return Budget(mode.fits(baud_gbd), required_db, own_noise, penalties_db)


def _penalty_db(value: PerChannel, limit: float | None, table: Penalty | None) -> PerChannel:
    """The penalty for an impairment. It is infinite beyond the limit, and beyond the table."""
    value = value * (1 - _ROUNDING)
    penalty_db = np.where(abs(value) > (np.inf if limit is None else limit), np.inf, 0.0)
    if table is None:
        return penalty_db
    at, table_db = table.points()
    value = abs(value) if at[0] >= 0 else value
    if at[0] > 0:
        at, table_db = np.r_[0, at], np.r_[0, table_db]
    return penalty_db + np.interp(value, at, table_db, left=np.inf, right=np.inf)


def _noise_shares(link: Link) -> Float[np.ndarray, "stretches channels"]:
    """The share of the noise that enters before the first filter, between each two, and after all.

    It is that of the link's own launch. The receiver's noise enters last.
    """
    filters = [
        context.position
        for context in link.contexts
        for _ in context.element.impairments(context).passbands
    ]
    if not filters:
        return np.ones((1, len(link.frequency_thz)))
    seen = propagate_given(link)
    gsnr_db = np.vstack([seen.along.gsnr_db[filters], seen.received.gsnr_db])
    return shares_between(to_linear(-gsnr_db.astype(float)))


def shares_between(noise: np.ndarray) -> Float[np.ndarray, "stretches channels"]:
    """The share of the noise that each stretch adds, from the noise over the signal at its end."""
    added = np.diff(noise, axis=0, prepend=0).clip(0)
    added[-1] += _FAINT_NOISE
    return added / added.sum(0)
