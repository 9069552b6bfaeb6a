"""Normal equations of the linearized model.

The Jacobian is never formed: its factors (see `Sensitivity`) make the work per record about a
hundred times smaller.
"""

import numpy as np
from jaxtyping import Float

from edfa_jax.inference.noise import Weights
from edfa_jax.inference.posterior import NormalEquations
from edfa_jax.models.physics.loop import Sensitivity
from edfa_jax.models.physics.terms import TermLayout


def normal_equations(
    layout: TermLayout,
    on_grid: Float[np.ndarray, "channels functions"],
    coefficients: Float[np.ndarray, " size"],
    sensitivity: Sensitivity,
    weights: Weights,
) -> NormalEquations:
    """Linearize about `coefficients`, with each record's offset and slope integrated out."""
    precision, dynamic_tilt = weights.precision, sensitivity.dynamic_tilt
    spectra = np.stack(
        [
            sensitivity.feedback,
            precision * dynamic_tilt,
            weights.weighted_residuals,
            *weights.shared,
        ]
    )
    projected = _onto_coefficients(layout, on_grid, sensitivity, spectra)
    loop, through = projected[:, 0], projected[:, 1:]
    absorbed = through[:, 2:].reshape(layout.size, -1)
    half = _direct_half(layout, on_grid, sensitivity, precision)
    half -= (through[:, 0] + precision @ dynamic_tilt**2 / 2 * loop) @ loop.T
    normal = np.empty((layout.size, layout.size + 1))
    matrix = np.add(half, half.T, out=normal[:, :-1])
    matrix -= np.matmul(absorbed, absorbed.T, out=half)
    normal[:, -1] = through[:, 1].sum(1) + matrix @ coefficients
    return normal


def _onto_coefficients(
    layout: TermLayout,
    on_grid: Float[np.ndarray, "channels functions"],
    sensitivity: Sensitivity,
    spectra: Float[np.ndarray, "spectra records channels"],
) -> Float[np.ndarray, "size spectra records"]:
    """Multiply spectra by the transposed Jacobian, record by record.

    The first spectrum is the loop's feedback, and is projected only as the loop senses each term.
    """
    features, direct, sensed, dynamic_tilt, _ = sensitivity
    plain, answers = _project(spectra, on_grid), spectra[1:] @ dynamic_tilt
    projected = np.empty((layout.size, *spectra.shape[:2]))
    for part, columns, feature in zip(layout.slices, layout.columns, features, strict=True):
        if feature.shape[1] == 1:
            np.multiply(plain[columns], feature[:, 0], out=projected[part])
        else:
            projected[part] = _project(spectra * feature, on_grid[:, columns])
    projected[:, 0] *= sensed.T[layout.term]
    projected[~direct[layout.term], 1:] = 0
    for index, answer in enumerate(answers, 1):
        projected[:, index] -= answer * projected[:, 0]
    return projected


def _direct_half(
    layout: TermLayout,
    on_grid: Float[np.ndarray, "channels functions"],
    sensitivity: Sensitivity,
    precision: Float[np.ndarray, "records channels"],
) -> Float[np.ndarray, "size size"]:
    """Half of the normal matrix without the control loop. Adding its transpose gives the whole.

    Two terms then couple only on the same channel. Each is paired with the terms that have fewer
    coefficients, because those are the cheaper ones to weight.
    """
    features, scale = sensitivity.features, np.sqrt(precision).T.copy()
    terms = [index for index in np.flatnonzero(sensitivity.direct) if features[index].any()]
    sizes = np.bincount(layout.term)
    terms.sort(key=lambda index: -sizes[index])
    by_channel = np.empty((len(terms), *scale.shape))
    for row, index in enumerate(terms):
        np.multiply(features[index].T, scale, out=by_channel[row])
    overlap = by_channel.transpose(1, 0, 2) @ by_channel.transpose(1, 2, 0)
    overlap = overlap.transpose(1, 2, 0) * (1 - np.eye(len(terms)) / 2)[..., None]
    order = np.concatenate([np.arange(layout.size)[layout.slices[index]] for index in terms])
    functions, half = on_grid.T[layout.column[order]], np.zeros((layout.size,) * 2)
    for row, index in enumerate(terms):
        weighted = np.repeat(overlap[row, row:], sizes[terms[row:]], axis=0)
        later = slice(-len(weighted), None)
        weighted *= functions[later]
        half[order[later], layout.slices[index]] = weighted @ on_grid[:, layout.columns[index]]
    return half


def _project(spectra: np.ndarray, functions: np.ndarray) -> np.ndarray:
    """(spectra, records, channels) onto (channels, functions), with the functions first."""
    return (functions.T @ spectra.reshape(-1, len(functions)).T).reshape(-1, *spectra.shape[:2])
