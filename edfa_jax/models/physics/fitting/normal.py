"""Normal equations of the linearized model.

The Jacobian is never formed: its factors (see `Sensitivity`) make the work per record about a
hundred times smaller.
"""

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.noise import Weights
from edfa_jax.inference.posterior import Normal
from edfa_jax.models.physics.loop import Sensitivity
from edfa_jax.models.physics.terms import Layout


def normal_equations(
    layout: Layout,
    on_grid: Float[np.ndarray, "channels functions"],
    coefficients: Float[np.ndarray, " size"],
    sensitivity: Sensitivity,
    weights: Weights,
) -> Normal:
    """Linearize about `coefficients`, with each record's offset and slope integrated out."""
    precision, response = weights.precision, sensitivity.response
    spectra = np.stack([sensitivity.pull, precision * response, weights.pushes, *weights.shared])
    projected = _onto_coefficients(layout, on_grid, sensitivity, spectra)
    loop, through = projected[:, 0], projected[:, 1:]
    cross = (through[:, 0] + precision @ response**2 / 2 * loop) @ loop.T
    absorbed = through[:, 2:].reshape(layout.size, -1)
    matrix = _direct_part(layout, on_grid, sensitivity, precision)
    matrix -= cross + cross.T + absorbed @ absorbed.T
    return np.column_stack([matrix, through[:, 1].sum(1) + matrix @ coefficients])


def _onto_coefficients(
    layout: Layout,
    on_grid: Float[np.ndarray, "channels functions"],
    sensitivity: Sensitivity,
    spectra: Float[np.ndarray, "spectra records channels"],
) -> Float[np.ndarray, "size spectra records"]:
    """The first spectrum as the control loop senses it, and the rest through the Jacobian."""
    features, direct, sensed, response, _ = sensitivity
    functions = on_grid[:, layout.column]
    plain, answers = _project(spectra, on_grid), spectra[1:] @ response
    projected = np.empty((layout.size, *spectra.shape[:2]))
    for index, (part, feature) in enumerate(zip(layout.slices, features, strict=True)):
        if feature.shape[1] == 1:
            own = plain[layout.column[part]] * feature[:, 0]
        else:
            own = _project(spectra * feature, functions[:, part])
        own[:, 0] *= sensed[:, index]
        projected[part, 0] = own[:, 0]
        projected[part, 1:] = direct[index] * own[:, 1:] - answers * own[:, :1]
    return projected


def _direct_part(
    layout: Layout,
    on_grid: Float[np.ndarray, "channels functions"],
    sensitivity: Sensitivity,
    precision: Float[np.ndarray, "records channels"],
) -> Float[np.ndarray, "size size"]:
    """The matrix without the loop's answer. Two terms couple only on the same channel."""
    features, direct = sensitivity.features, sensitivity.direct
    terms, scale = np.flatnonzero(direct).tolist(), np.sqrt(precision)
    by_channel = np.empty((len(terms), len(on_grid), len(precision)))
    for row, index in enumerate(terms):
        np.multiply(features[index].T, scale.T, out=by_channel[row])
    overlap = np.zeros((len(direct), len(direct), len(on_grid)))
    products = by_channel.transpose(1, 0, 2) @ by_channel.transpose(1, 2, 0)
    overlap[np.ix_(terms, terms)] = products.transpose(1, 2, 0)
    matrix, functions = np.zeros((layout.size,) * 2), on_grid[:, layout.column].T.copy()
    for index in terms:
        part = layout.slices[index]
        later = slice(part.start, None)
        block = functions[part] @ (overlap[index, layout.term[later]] * functions[later]).T
        matrix[part, later], matrix[later, part] = block, block.T
    return matrix


def _project(spectra: np.ndarray, functions: np.ndarray) -> np.ndarray:
    """(spectra, records, channels) onto (channels, functions), with the functions first."""
    return (functions.T @ spectra.reshape(-1, len(functions)).T).reshape(-1, *spectra.shape[:2])
