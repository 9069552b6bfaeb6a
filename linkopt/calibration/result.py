"""What a calibration gives."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.models.base import GainModel
from linkopt.cascade.link import Link

Error = dict[str, float]
"""`mae_db`, `rms_db` and `max_db`."""


class Comparison(NamedTuple):
    """One monitor's readings, and the link's misses before, after and held out. NaN is unread."""

    label: str
    unit: str
    frequency_thz: Float[np.ndarray, " channels"]
    read_db: Float[np.ndarray, "rows channels"]
    before_db: Float[np.ndarray, "rows channels"]
    after_db: Float[np.ndarray, "rows channels"]
    held_out_db: Float[np.ndarray, "checked channels"]


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """A calibrated link, and how well it and the original predict the measurements.

    Every interval is one of 90%, as its lower and upper end.
    """

    link: Link
    """The line as it is now. It holds the models that were learned, and the fit's posterior."""
    models: list[GainModel]
    loss_db: Float[np.ndarray, "elements channels"]
    """What was added to each element's `extra_loss_db` and `input_loss_db`."""
    corrections: list[dict[str, Any]]
    """Per element: the mean added loss with its interval, its peak-to-peak over the channels, and
    any other number that was fitted."""
    before: Error
    """The original link's, over all sound readings."""
    after: Error
    held_out: Error | None
    """On launches that a fit did not see. It takes at least two different launches."""
    monitors: list[dict[str, Any]]
    """Per monitor: those three errors, and the tap and the gain that were kept out of the link."""
    changes: list[dict[str, Any]]
    left_out: list[str]
    """The records that were taken for broken."""
    next_launch_dbm: Float[np.ndarray, " channels"]
    """The launch whose reading would tell most. NaN is a dark channel."""
    noise_db: float
    """The scatter that no correction explains."""
    records: int
    fitted_records: int
    origin: str
    """Whether the readings were measured or simulated."""
    converged: bool
    warnings: list[str]
    comparisons: list[Comparison]
    gain_change_db: Float[np.ndarray, "2 elements channels"]
    """How each element's gain has changed at the fullest launch read, and the deviation of that."""

    def to_dict(self) -> dict[str, Any]:
        """The fields of the JSON result."""
        bulky = ("link", "models", "loss_db", "comparisons", "gain_change_db")
        fields = {key: value for key, value in vars(self).items() if key not in bulky}
        return fields | {"frequency_thz": self.link.frequency_thz}

    def __repr__(self) -> str:
        return f"Calibration({self.before['rms_db']:.3f} to {self.after['rms_db']:.3f} dB RMS)"


def error(miss_db: np.ndarray) -> Error | None:
    """None where nothing was read."""
    size_db = abs(miss_db[~np.isnan(miss_db)])
    if not size_db.size:
        return None
    figures = size_db.mean(), np.sqrt(np.mean(size_db**2)), size_db.max()
    return dict(zip(("mae_db", "rms_db", "max_db"), map(float, figures), strict=True))
