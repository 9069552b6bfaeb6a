"""Amplifiers learned in an installed line rather than on a bench: their start, and their prior.

A line's readings are few, so a calibration moves a model only along the directions listed here.
Unless one says otherwise, the prior scales are judgments of how much amplifiers differ. A
calibration revises them from its readings.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.models.info import Info
from edfa_jax.models.physics.features import ASE_BINS, GAIN_STEP_DB, FeatureGrid, Reference
from edfa_jax.models.physics.model import LoopModel, PhysicsModel
from edfa_jax.models.physics.terms import GAIN, TIER_EDGES, basis

Coefficients = Float[np.ndarray, "*batch size"]
"""In the layout of `GAIN`."""
Stacked = Float[np.ndarray, "*batch rows size"]
"""A row for the make, and then one for each unit's departure from it."""

PEAK_THZ, PEAK_WIDTH_THZ = 196.0, 0.6
"""Erbium's gain peak near 1530 nm, where spectral holes burn deepest."""
_HOLES = {
    "hole_0": (-0.1, -1.6),
    "hole_1": (-0.06, -0.05),
    "weak_hole": (-0.1, -0.05),
    "input": (0, 0.4),
    "output": (0, 0.15),
    "moment_0": (0, -0.15),
    "moment_1": (0, 0.2),
    "moment_2": (0, -0.15),
    "moment_3": (0, 0.1),
}
"""Hole burning as one pattern, whose strength is learned: per term, dB across the band and dB
more at the peak. Rounded from fits to the line of Huawei Research France (docs/field-loop.md)."""
_NEAR_PEAK_DB = {"hole_0": 0.25, "hole_1": 0.05, "hole_2": 0.05, "weak_hole": 0.2, "tap": 0.2}
_NEAR_PEAK_DB |= {"input": 0.1, "output": 0.1} | {f"moment_{order}": 0.05 for order in range(4)}
"""How far each term may depart from that pattern around the peak."""
_MAKE_DB: dict[str, list[float]] = {
    "ripple": [0, 0.5, 0.15, 0.05, 0.02],
    "inversion": [0, 0.12, 0.05, 0.01],
    "gain": [0, 0.3, 0.1, 0.03],
    "gain_at_power": [3],
    "tilt": [0, 0.1, 0.03],
    "input": [0, 0.1, 0.03, 0.01],
    "output": [0, 0.1, 0.03],
    "hole_0": [0.03, 0.02],
    "hole_1": [0.05, 0.03],
    "hole_2": [0.05, 0.03],
    "weak_hole": [0.05, 0.03],
    **{f"moment_{order}": [0, 0.02] for order in range(4)},
    "beyond": [0, 0.03],
    "tap": [0.15, 0.3, 0.13, 0.07],
    "tap_gain": [0.1],
    "tap_tilt": [0.05],
    "tap_input": [0.05],
    "ase": [3, 0.3],
    "ase_strength": [0.4],
}
"""Prior scales per tier, as in `terms`."""
_UNIT_DB: dict[str, list[float]] = {
    "ripple": [0, 0.2, 0.05],
    "inversion": [0, 0.03],
    "hole_1": [0.02],
    "tap": [0.15, 0.15],
    "ase": [0.3],
}
"""The same for a unit's departure from its make."""
UNFLATTENED = 30.0
"""How many times more ripple an amplifier may show than the prior, which has a filter in mind."""
_GROWTH, _UNIT_GROWTH = 4.0, 2.0
"""How many times the readings may widen the other priors of a make, and those of a unit."""
_MEASURED_SHARE = 0.3
"""A make known from a bench may move by this share of what an unknown one may."""
_ERBIUM_GAIN_DB = 20.0
"""A typical gain of the erbium fiber, by which its ripple is turned into a dynamic gain tilt."""
_SAMPLES = 200
"""The points across the band at which curves are fitted: more than the basis has functions."""
_RIDGE = 1e-3
"""It keeps that fit well posed where the curves cover only a part of the band."""


class PriorDirections(NamedTuple):
    """Directions in which the coefficients may move, each by about its own length.

    Attributes:
        shapes: The directions.
        per_unit: Whether each unit moves by itself, rather than the make as a whole.
        growth: The most by which readings may widen this prior.
    """

    shapes: Float[np.ndarray, "directions size"]
    per_unit: bool
    growth: float


def prior_directions(band_thz: tuple[float, float], *, measured: bool) -> Iterator[PriorDirections]:
    """How the amplifiers of a make may differ from their model, or from ideal ones."""
    share = _MEASURED_SHARE if measured else 1.0
    for name, scales_db in _MAKE_DB.items():
        growth = UNFLATTENED if name in ("ripple", "gain") else _GROWTH
        for rows in _tiers(name, scales_db):
            yield PriorDirections(share * _with_inversion(rows), False, growth)
    for name, scales_db in _UNIT_DB.items():
        yield from (
            PriorDirections(share * rows, True, _UNIT_GROWTH) for rows in _tiers(name, scales_db)
        )
    frequency_thz = np.linspace(*band_thz, _SAMPLES)
    peak = np.exp(-(((frequency_thz - PEAK_THZ) / PEAK_WIDTH_THZ) ** 2))
    holes = (
        fit_curves(name, frequency_thz, a + b * peak, band_thz) for name, (a, b) in _HOLES.items()
    )
    yield PriorDirections(share * np.sum(list(holes), axis=0)[None], False, _GROWTH)
    offset = (frequency_thz - PEAK_THZ) / PEAK_WIDTH_THZ
    for name, scale_db in _NEAR_PEAK_DB.items():
        curves_db = share * scale_db * peak * np.array([1 + 0 * offset, offset, offset**2])
        yield PriorDirections(fit_curves(name, frequency_thz, curves_db, band_thz), False, _GROWTH)


def _with_inversion(coefficients: Coefficients) -> Coefficients:
    """The directions, with the ripple's fine detail added to the dynamic gain tilt as well.

    Erbium's spectra shape both the gain and its answer to the inversion, so their bumps coincide.
    """
    bumps = (GAIN.column >= TIER_EDGES[2]) & (
        GAIN.column <= GAIN.column[_in_term("inversion")].max()
    )
    both = coefficients.copy()
    both[:, _in_term("inversion") & bumps] += (
        coefficients[:, _in_term("ripple") & bumps] / _ERBIUM_GAIN_DB
    )
    return both


def _tiers(name: str, scales_db: Sequence[float]) -> Iterator[Coefficients]:
    """For each tier of a term, one direction per coefficient, as long as the tier's scale."""
    tier = np.searchsorted(TIER_EDGES, GAIN.column, side="right") - 1
    for index, scale_db in enumerate(scales_db):
        if scale_db:
            yield scale_db * np.eye(GAIN.size)[_in_term(name) & (tier == index)]


def _in_term(name: str) -> np.ndarray:
    """Which of the gain's coefficients belong to a term."""
    return GAIN.term == GAIN.names.index(name)


def fit_curves(
    name: str,
    frequency_thz: Float[np.ndarray, " points"],
    curves: Float[np.ndarray, "*batch points"],
    band_thz: tuple[float, float],
) -> Coefficients:
    """The coefficients with which one term comes closest to some curves."""
    functions = basis(FeatureGrid.positions(frequency_thz, band_thz)[:-ASE_BINS])[
        :, GAIN.column[_in_term(name)]
    ]
    normal = functions.T @ functions + _RIDGE * np.eye(functions.shape[1])
    coefficients = np.zeros((*curves.shape[:-1], GAIN.size))
    coefficients[..., _in_term(name)] = curves @ np.linalg.solve(normal, functions.T).T
    return coefficients


def ideal_model(info: Info, reference: Reference, ripples: Coefficients) -> PhysicsModel:
    """A model of amplifiers that are flat but for each unit's stated ripple, with no
    uncertainty."""
    shapes = PhysicsModel(info, {}).shapes()
    arrays = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    arrays["reference"][:], arrays["gain.widening"][:] = reference, 1
    # The loop would otherwise make a constant power's gain by inversion, which tilts it.
    arrays["gain.make"][_in_term("gain_at_power")] = GAIN_STEP_DB
    arrays["gain.units"][:] = ripples[:, GAIN.own]
    arrays["gain.unit_scale"][:] = (GAIN.unit_db * (GAIN.term < GAIN.amplifier_count))[GAIN.own]
    return PhysicsModel(info, arrays)


def with_new_units(model: LoopModel, names: Sequence[str], rng: np.random.Generator) -> LoopModel:
    """The model with more units, each as uncertain as any unit of the make."""
    arrays = model.arrays_for(len(model.info.units) + len(names))
    for key in (key for key in arrays if key.endswith(".unit_draws")):
        new = arrays[key][len(model.info.units) :]
        new[:] = arrays[key.replace("_draws", "_scale")] * rng.standard_normal(new.shape)
    info = model.info.model_copy(update={"units": (*model.info.units, *names)})
    return replace(model, info=info, arrays=arrays)


def posterior_directions(model: LoopModel) -> Float[np.ndarray, "draws rows size"]:
    """The model's own posterior, as directions whose weights are standard normal."""
    make, units = model.arrays["gain.make_draws"], model.arrays["gain.unit_draws"]
    stacked = np.zeros((len(make), 1 + len(units), GAIN.size), np.float32)
    stacked[:, 0], stacked[:, 1:, GAIN.own] = make, units.swapaxes(0, 1)
    return stacked * model.arrays["gain.widening"][0] / np.sqrt(len(make), dtype=np.float32)


def updated_model(
    model: LoopModel, change: Stacked, errors: Stacked, known: Mapping[str, np.ndarray]
) -> LoopModel:
    """The model after a change, with draws of that change's error in place of its own draws.

    `known` holds any other arrays that are to be replaced.
    """
    arrays = model.arrays | dict(known)
    widening = arrays["gain.widening"]
    arrays |= {
        "gain.make": (arrays["gain.make"] + change[0]).astype(np.float32),
        "gain.units": (arrays["gain.units"] + change[1:, GAIN.own]).astype(np.float32),
        "gain.make_draws": (errors[:, 0] / widening[0]).astype(np.float16),
        "gain.unit_draws": (errors[:, 1:, GAIN.own] / widening[0])
        .astype(np.float16)
        .swapaxes(0, 1),
    }
    return replace(model, arrays=arrays)


class CurveBasis:
    """Turns coefficients into the curves of `Make.terms` at some frequencies, and back."""

    def __init__(self, model: LoopModel, frequency_thz: np.ndarray) -> None:
        self._functions = basis(FeatureGrid.positions(frequency_thz, model.info.band_thz)).astype(
            "f"
        )

    def curves(self, coefficients: Coefficients) -> Float[np.ndarray, "*batch terms points"]:
        """The curves of the amplifier's own terms."""
        return GAIN.curves(coefficients.astype("f"), self._functions, GAIN.amplifier_count)

    def pull_back(self, gradients: Float[np.ndarray, "*batch terms points"]) -> Coefficients:
        """A gradient with respect to the curves as one with respect to the coefficients."""
        flat = gradients.reshape(-1, *gradients.shape[-2:])
        pulled = np.zeros((len(flat), GAIN.size), gradients.dtype)
        for index, part in enumerate(GAIN.slices[: GAIN.amplifier_count]):
            pulled[:, part] = flat[:, index] @ self._functions[:, GAIN.columns[index]]
        return pulled.reshape(*gradients.shape[:-2], GAIN.size)
