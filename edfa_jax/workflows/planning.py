"""Which few spectra and settings are worth measuring on a new amplifier.

No measurement exists yet, so the plan rests on what all erbium amplifiers share: a channel's gain
is nearly linear in a few features of the settings and of where the power sits in the band. Records
are picked to minimize the variance that such a linear model has left, averaged over random
operating points (a Bayesian I-optimal design).
"""

from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError, check_range
from edfa_jax.models.base import ControlMode
from edfa_jax.units import to_linear, total_dbm

MAX_SPECTRA = 100
MAX_CHANNELS = 1000
"""This and `MAX_SPECTRA` are judgments: beyond what is measured by hand, and quick to plan."""
_SHAPES = 6
"""Input shapes are sums of this many cosines. A judgment: the gain follows mainly broad shapes."""
_ROUNDS = 4
"""How often each place in the plan is filled anew. A judgment: more rounds cost only time."""
_NOISE_DB = 0.05
"""The noise that a reading is assumed to have, which is the simulated bench's default."""


def plan(
    frequency_thz: ArrayLike,
    spectra: int = 8,
    *,
    mode: ControlMode = "gain",
    gain_db: tuple[float, float] = (15.0, 22.0),
    output_dbm: tuple[float, float] = (12.0, 20.0),
    tilt_db: tuple[float, float] = (0.0, 0.0),
    depth_db: float = 10.0,
    unit: str = "amplifier",
) -> Measurements:
    """Propose the few spectra and settings that teach a model most about a new amplifier.

    Args:
        frequency_thz: From 2 to 1,000 channels. All of them are lit in every record.
        spectra: How many records there is time to measure, up to 100.
        mode: "gain" or "power": whether the amplifier holds its gain or its total output.
        gain_db: The lowest and the highest gain at which it will work.
        output_dbm: The lowest and the highest total output.
        tilt_db: The lowest and the highest tilt setting.
        depth_db: How far a spectrum's weakest channel may lie below its strongest, up to 30.
        unit: The amplifier's name in the records.

    Returns:
        Records with inputs and settings but no outputs, in the order of their settings.

    Raises:
        InputError: If an argument is out of range.

    Example:
        >>> plan([192.0, 193.0, 194.0, 195.0], spectra=4, gain_db=(18, 18)).gain_db.tolist()
        [18.0, 18.0, 18.0, 18.0]
    """
    grid_thz = np.sort(np.array(frequency_thz, float, ndmin=1))
    check_range("spectra", spectra, 1, MAX_SPECTRA)
    check_range("the number of channels", len(np.unique(grid_thz)), 2, MAX_CHANNELS)
    check_range("the first frequency in THz", grid_thz[0], 150, 250)
    check_range("the last frequency in THz", grid_thz[-1], 150, 250)
    check_range("depth_db", depth_db, 0, 30)
    ranges = np.sort([gain_db, output_dbm, tilt_db])
    for name, limits in zip(("gain_db", "output_dbm", "tilt_db"), ranges, strict=True):
        for value in limits:
            check_range(name, value, -60, 60)
    if mode not in ("gain", "power"):
        raise InputError(f"mode is `{mode}`. Choose from: gain, power.")

    rng = np.random.default_rng(0)
    position = (grid_thz - grid_thz[0]) / np.ptp(grid_thz)
    waves = np.cos(np.pi * np.outer(np.arange(1, _SHAPES + 1), position))
    free = np.ptp(ranges, axis=1) > 0

    def shapes_db(count: int) -> np.ndarray:
        """Smooth random shapes, 1 dB deep."""
        shapes = rng.standard_normal((count, _SHAPES)) / np.arange(1, _SHAPES + 1) @ waves
        return shapes / np.ptp(shapes, axis=1, keepdims=True)

    # Settings run from -1 to 1 over their range. Candidates take the ends and the middle.
    corners = np.unique(np.array(list(product((-1, 0, 1), repeat=3))) * free, axis=0)
    shapes = depth_db * np.concatenate([np.zeros_like(waves[:1]), shapes_db(200)])
    settings = np.repeat(corners, len(shapes), axis=0)
    shapes = np.tile(shapes, (len(corners), 1))
    in_use = _features(
        rng.uniform(-1, 1, (500, 3)) * free,
        shapes_db(500) * rng.uniform(0, depth_db, (500, 1)),
        waves,
    )
    picked = _pick(_features(settings, shapes, waves), in_use, spectra)

    gain, output, tilt = (ranges.mean(1) + settings[picked] * np.ptp(ranges, axis=1) / 2).T
    return Measurements.from_arrays(
        grid_thz,
        (shapes[picked] + (output - gain - total_dbm(shapes[picked]))[:, None]).round(2),
        gain_db=gain if mode == "gain" else np.nan,
        output_power_dbm=output if mode == "power" else np.nan,
        tilt_db=tilt,
        unit=unit,
        profile=[f"spectrum-{index + 1:02}" for index in range(spectra)],
    )


def _features(settings: np.ndarray, shapes_db: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """What the gain depends on, each scaled by a judgment of how many dB it can move a channel."""
    gain, output, tilt = settings.T
    slope, *bumps = waves @ to_linear(shapes_db - total_dbm(shapes_db)[:, None]).T
    inversion = [np.full_like(gain, 3.0), gain, tilt, slope]
    curvature = [gain**2, tilt**2, slope**2, gain * slope, gain * tilt, gain * output, output**2]
    return np.stack([*inversion, *np.multiply(0.3, [output, *bumps]), *np.divide(curvature, 20)], 1)


def _pick(candidates: np.ndarray, in_use: np.ndarray, count: int) -> list[int]:
    """Choose `count` candidates that leave the least variance at the operating points `in_use`.

    This is an exchange algorithm. It drops the oldest pick, and adds the candidate that then
    removes the most variance, for several rounds. Both arrays hold a row of features per record.
    """
    weight = in_use.T @ in_use
    picked: list[int] = []
    for _ in range(_ROUNDS * count):
        picked = picked[1:] if len(picked) == count else picked
        others = candidates[picked] / _NOISE_DB
        reach = candidates @ np.linalg.inv(np.eye(len(weight)) + others.T @ others)
        removed = (reach @ weight * reach).sum(1) / (_NOISE_DB**2 + (reach * candidates).sum(1))
        removed[picked] = -1
        picked.append(int(removed.argmax()))
    return sorted(picked)
