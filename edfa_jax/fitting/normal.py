"""Normal equations of a linearized model, under a noise model that suits measured spectra.

A reading's error is its own noise, with heavy tails, plus an offset and a slope that its whole
record shares. The Jacobian is never formed: its factors (see `Sensitivity`) make the work per
record about a hundred times smaller.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from edfa_jax.models.loop import Sensitivity
from edfa_jax.models.terms import SLOPE_SCALE, Layout

HUBER = 2.5
"""Beyond this many standard deviations a reading pulls no harder."""
_LEAST_DB = 0.003


class Noise(NamedTuple):
    channel_db: np.ndarray
    """The standard deviation of one reading, per channel."""
    record_db: np.ndarray
    """Those of a record's offset, and of its slope from the center of the band to an edge."""


@dataclass
class Normal:
    """Sums over records: `matrix @ coefficients = vector` at the best fit, and the misfit."""

    matrix: np.ndarray
    vector: np.ndarray
    squares_db2: np.ndarray
    readings: np.ndarray
    record_db2: np.ndarray
    records: int

    def __add__(self, other: Self) -> "Normal":
        return Normal(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __sub__(self, other: Self) -> "Normal":
        return Normal(
            *(a - b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def noise(self, determined: float) -> Noise:
        """The noise that the misfit shows, where the fit has used up `determined` readings."""
        total = self.readings.sum()
        mean_db2 = self.squares_db2.sum() / total
        channel_db2 = (self.squares_db2 + 20 * mean_db2) / (self.readings + 20)
        channel_db2 /= 1 - min(determined / total, 0.8)
        record_db2 = (self.record_db2 + mean_db2) / (self.records + 1)
        return Noise(*(np.sqrt(x + _LEAST_DB**2) for x in (channel_db2, record_db2)))


def normal_equations(
    layout: Layout,
    on_grid: np.ndarray,
    coefficients: np.ndarray,
    sensitivity: Sensitivity,
    residual_db: np.ndarray,
    weight: np.ndarray,
    noise: Noise,
) -> Normal:
    """Linearize about `coefficients`. `residual_db` is NaN where there is no reading."""
    features, direct, sensed, response, pull = sensitivity
    seen = ~np.isnan(residual_db)
    residual_db = np.where(seen, residual_db, 0)
    precision = seen / noise.channel_db**2
    shared = np.stack([on_grid[:, 0], on_grid[:, 1] / SLOPE_SCALE])

    def shared_covariance(precision: np.ndarray) -> np.ndarray:
        overlap = (precision @ (shared[:, None] * shared).reshape(4, -1).T).reshape(-1, 2, 2)
        return np.linalg.inv(overlap + np.diag(noise.record_db**-2))

    covariance = shared_covariance(precision)
    effects_db = np.einsum("nij,nj->ni", covariance, (precision * residual_db) @ shared.T)
    own_db = seen * (residual_db - effects_db @ shared)
    record_db2 = (effects_db**2 + np.diagonal(covariance, axis1=1, axis2=2)).sum(0)
    leverage = precision * (covariance.reshape(-1, 4) @ (shared[:, None] * shared).reshape(4, -1))
    squares_db2 = np.minimum(own_db**2, 2 * HUBER * noise.channel_db * np.abs(own_db)).sum(0)
    precision = precision / np.maximum(np.abs(own_db) / (HUBER * noise.channel_db), 1)
    factor = np.linalg.cholesky(shared_covariance(precision) / weight[:, None, None])
    precision *= weight[:, None]

    # Project five spectra per record onto every coefficient's function.
    functions = on_grid[:, layout.column]
    spectra = [
        pull,
        precision * response,
        precision * residual_db,
        *(precision * s for s in shared),
    ]
    stacked = np.stack(spectra)
    projected = np.empty((len(stacked), len(weight), layout.size))
    for index, part in enumerate(layout.slices):
        weighted = (stacked * features[:, index]).reshape(-1, len(on_grid))
        block = weighted @ functions[:, part]
        projected[..., part] = block.reshape(len(stacked), len(weight), -1)
    loop = projected[0] * sensed[:, layout.term]
    functions = functions * direct[layout.term]
    through = projected[1:] * direct[layout.term] - (stacked[1:] @ response)[..., None] * loop

    by_channel = (features.transpose(2, 0, 1) * np.sqrt(precision).T[..., None]).copy()
    overlap = by_channel.transpose(0, 2, 1) @ by_channel
    matrix = np.concatenate(
        [
            functions[:, part].T @ (overlap[:, index, layout.term] * functions)
            for index, part in enumerate(layout.slices)
        ]
    )
    cross = (through[0] + (precision @ response**2)[:, None] / 2 * loop).T @ loop
    absorbed = np.einsum("inp,nij->njp", through[2:], factor).reshape(-1, layout.size)
    absorbed_db = np.einsum("ni,nij->nj", (precision * residual_db) @ shared.T, factor).ravel()
    matrix -= cross + cross.T + absorbed.T @ absorbed
    vector = through[1].sum(0) - absorbed_db @ absorbed + matrix @ coefficients
    return Normal(matrix, vector, squares_db2, (seen - leverage).sum(0), record_db2, len(weight))
