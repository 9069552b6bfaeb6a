"""Normal equations of the linearized model.

The Jacobian is never formed: its factors (see `Sensitivity`) make the work per record about a
hundred times smaller.
"""

import numpy as np

from edfa_jax.fitting.noise import Residuals
from edfa_jax.models.loop import Sensitivity
from edfa_jax.models.terms import Layout

Normal = np.ndarray
"""(size, size + 1): a matrix and a vector side by side, so that sets of records add and subtract.
At the best fit, `matrix @ coefficients = vector`."""


def normal_equations(
    layout: Layout,
    on_grid: np.ndarray,
    coefficients: np.ndarray,
    sensitivity: Sensitivity,
    residuals: Residuals,
    weight: np.ndarray,
) -> Normal:
    """Linearize about `coefficients`, with each record's offset and slope integrated out."""
    features, direct, sensed, response, pull = sensitivity
    precision = residuals.robust_precision()
    root = np.linalg.cholesky(residuals.shared_covariance(precision) / weight[:, None, None])
    precision *= weight[:, None]
    shared = precision * np.einsum("nij,ic->jnc", root, residuals.shapes)
    shared_db = (shared * residuals.total_db).sum(-1)
    pushes = precision * residuals.total_db - (shared * shared_db[..., None]).sum(0)

    # Project five spectra per record onto every coefficient's function.
    functions = on_grid[:, layout.column]
    spectra = np.stack([pull, precision * response, pushes, *shared])
    projected = np.empty((len(spectra), len(weight), layout.size))
    for index, part in enumerate(layout.slices):
        weighted = (spectra * features[:, index]).reshape(-1, len(on_grid))
        projected[..., part] = (weighted @ functions[:, part]).reshape(*spectra.shape[:2], -1)
    loop = projected[0] * sensed[:, layout.term]
    through = projected[1:] * direct[layout.term] - (spectra[1:] @ response)[..., None] * loop

    # The direct part couples two terms only where they act on the same channel.
    functions = functions * direct[layout.term]
    by_channel = np.multiply(
        features.transpose(2, 0, 1), np.sqrt(precision).T[..., None], order="C"
    )
    overlap = by_channel.transpose(0, 2, 1) @ by_channel
    matrix = np.concatenate(
        [
            functions[:, part].T @ (overlap[:, index, layout.term] * functions)
            for index, part in enumerate(layout.slices)
        ]
    )
    cross = (through[0] + (precision @ response**2)[:, None] / 2 * loop).T @ loop
    absorbed = through[2:].reshape(-1, layout.size)
    matrix -= cross + cross.T + absorbed.T @ absorbed
    return np.column_stack([matrix, through[1].sum(0) + matrix @ coefficients])
