"""Keeping live channels where they are while others are added."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from linkopt.cascade.link import Link
from linkopt.evaluation.loads import before_adding, is_pinned
from linkopt.evaluation.results import Result
from linkopt.evaluation.review import observe

DEFAULT_LIMIT_DB = 0.5
_RESERVE = (0.1, 0.8)
"""The least and the most of the limit that goes to the models' errors."""

PerChannel = Float[np.ndarray, " channels"]


class Hold(NamedTuple):
    """The limits on the live channels at the receiver."""

    live: Bool[np.ndarray, " channels"]
    limit_db: float
    lowest_dbm: PerChannel
    highest_dbm: PerChannel
    lowest_gsnr_db: PerChannel

    @classmethod
    def of(cls, link: Link) -> Self | None:
        launch, loading = link.launch, link.loading
        if is_pinned(link) or (before := before_adding(link)) is None:
            return None
        limit_db, was = launch.live_change_db or DEFAULT_LIMIT_DB, observe(before).received
        signal_dbm, gsnr_db = np.array([was.signal_dbm, was.gsnr_db], float)
        lowest_dbm, highest_dbm = signal_dbm - limit_db, signal_dbm + limit_db
        return cls(loading.live, limit_db, lowest_dbm, highest_dbm, gsnr_db - limit_db)

    def with_reserve(self, result: Result) -> Self:
        """Tighter limits, which leave room for the models' errors in the changes of a result."""
        assert result.intervals and result.load_change
        signal_db, gsnr_db = (
            np.nan_to_num(abs(result.intervals[key] - result.load_change[key]))
            for key in ("signal_change_db", "gsnr_change_db")
        )
        (below, above), (lower, _) = np.clip(
            [signal_db, gsnr_db], *self.limit_db * np.array(_RESERVE)
        )
        return self._replace(
            lowest_dbm=self.lowest_dbm + below,
            highest_dbm=self.highest_dbm - above,
            lowest_gsnr_db=self.lowest_gsnr_db + lower,
        )


def unheld_notes(result: Result) -> list[str]:
    """A warning where live channels that were not held have moved far."""
    change = result.load_change
    if not change or max(change["largest_move_db"], change["largest_loss_db"]) <= DEFAULT_LIMIT_DB:
        return []
    return [
        f"if the channels in `fixed_thz` are the only ones lit now, this launch moves them by up "
        f"to {change['largest_move_db']:.2f} dB and costs them up to "
        f"{change['largest_loss_db']:.2f} dB of GSNR. State `live_change_db` to limit that."
    ]
