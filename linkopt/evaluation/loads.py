"""How far the surviving channels move when others are added or dropped."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import InputError
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.evaluation.review import review
from linkopt.physics.light import Spectrum

_LEAST_LIVE_SHARE = 0.25
"""If `fixed_thz` holds a smaller share of the channels, they are read as a few fixed powers in a
new plan, and not as live traffic. It is chosen because no launch could add three times as many
channels without disturbing them.
"""


def before_adding(link: Link) -> Link | None:
    """The link as it was lit before its new channels were added, or None if it adds none."""
    if not link.loading.added.any():
        return None
    before = link.with_load(link.loading.lit_before)
    if is_pinned(link):
        try:
            review(before, propagate_given(before))
        except InputError:  # So few channels could not run alone, so they are not alone now.
            return None
    return before


def is_pinned(link: Link) -> bool:
    """Whether `fixed_thz` only holds a few channels of a new plan at their powers.

    That is so if they are few, and the launch states neither `added_thz` nor `live_change_db`. The
    optimizer then sets no limit on how far the other channels disturb them.
    """
    launch, loading = link.launch, link.loading
    few = loading.live.sum() < _LEAST_LIVE_SHARE * loading.counted.sum()
    return bool(few and not (launch.added_thz or launch.live_change_db))


def survivors(before: Link, after: Link) -> Bool[np.ndarray, " channels"]:
    """The channels that carry traffic under both loads."""
    return before.loading.counted & after.loading.counted & ~before.loading.idle


def changes_db(
    before: Spectrum, after: Spectrum, surviving: Bool[np.ndarray, " channels"]
) -> dict[str, Float[np.ndarray, "*draws channels"]]:
    """Each surviving channel's change of signal and of GSNR, after less before. Others are NaN."""
    with np.errstate(invalid="ignore"):  # With no noise, GSNR is infinite under both.
        signal_db, gsnr_db = after.signal_dbm - before.signal_dbm, after.gsnr_db - before.gsnr_db
    changes = {"signal_change_db": signal_db, "gsnr_change_db": np.nan_to_num(gsnr_db)}
    return {key: np.where(surviving, db.astype(float), np.nan) for key, db in changes.items()}


def load_change(
    before: Spectrum, after: Spectrum, surviving: Bool[np.ndarray, " channels"]
) -> dict[str, Any]:
    """A result's `load_change`: the `changes_db`, with the largest move of power and loss of
    GSNR.
    """
    changes = changes_db(before, after, surviving)
    signal_db, gsnr_db = (db[surviving] for db in changes.values())
    return changes | {
        "survivors": int(surviving.sum()),
        "largest_move_db": float(abs(signal_db).max(initial=0)),
        "largest_loss_db": float((-gsnr_db).max(initial=0)),
    }
