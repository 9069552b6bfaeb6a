"""Normal equations of the linearized model.

The Jacobian is never formed: its factors (see `Sensitivity`) make the work per record about a
hundred times smaller.
"""

import numpy as np

from edfa_jax.models.physics.fitting.noise import Residuals
from edfa_jax.models.physics.loop import Sensitivity
from edfa_jax.models.physics.terms import Layout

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
    plain, answers = _project(spectra, on_grid), spectra[1:] @ response
    projected = np.empty((layout.size, len(spectra), len(weight)))
    for index, (part, feature) in enumerate(zip(layout.slices, features, strict=True)):
        if feature.shape[1] == 1:
            own = plain[layout.column[part]] * feature[:, 0]
        else:
            own = _project(spectra * feature, functions[:, part])
        own[:, 0] *= sensed[:, index]
        projected[part, 0] = own[:, 0]
        projected[part, 1:] = direct[index] * own[:, 1:] - answers * own[:, :1]
    loop, through = projected[:, 0], projected[:, 1:]

    # The direct part couples two terms only where they act on the same channel.
    terms, scale = np.flatnonzero(direct).tolist(), np.sqrt(precision)
    by_channel = np.empty((len(terms), len(on_grid), len(weight)))
    for row, index in enumerate(terms):
        np.multiply(features[index].T, scale.T, out=by_channel[row])
    overlap = np.zeros((len(direct), len(direct), len(on_grid)))
    products = by_channel.transpose(1, 0, 2) @ by_channel.transpose(1, 2, 0)
    overlap[np.ix_(terms, terms)] = products.transpose(1, 2, 0)
    matrix, functions = np.zeros((layout.size,) * 2), functions.T.copy()
    for index in terms:
        part = layout.slices[index]
        later = slice(part.start, None)
        block = functions[part] @ (overlap[index, layout.term[later]] * functions[later]).T
        matrix[part, later], matrix[later, part] = block, block.T

    cross = (through[:, 0] + precision @ response**2 / 2 * loop) @ loop.T
    absorbed = through[:, 2:].reshape(layout.size, -1)
    matrix -= cross + cross.T + absorbed @ absorbed.T
    return np.column_stack([matrix, through[:, 1].sum(1) + matrix @ coefficients])


def _project(spectra: np.ndarray, functions: np.ndarray) -> np.ndarray:
    """(spectra, records, channels) onto (channels, functions), with the functions first."""
    return (functions.T @ spectra.reshape(-1, len(functions)).T).reshape(-1, *spectra.shape[:2])
