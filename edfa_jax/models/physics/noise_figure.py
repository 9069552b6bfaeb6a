"""The noise figure in the steady state: Friis's formula for two stages, and learned terms.

Most amplifiers turn their gain down with an attenuator between two stages. By Friis's formula
(Proc. IRE 32, 419, 1944) the noise factor is then

    F = F1 + F2 / (G1 · attenuator's transmission)

The attenuation grows as the gain is set lower, and the first stage's gain G1 falls as the input
saturates it. So the second part, which `SecondStage` describes, follows gain and load together.
The terms of `NOISE_FIGURE` give its shape over frequency, and learn what the formula misses.

Pure, and the same code for NumPy and JAX arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from edfa_jax.models.info import Info
from edfa_jax.models.physics.features import (
    GAIN_STEP_DB,
    INPUT_STEP_DB,
    MOMENTS,
    Reference,
    beyond_db,
)
from edfa_jax.models.physics.loop import add_terms
from edfa_jax.models.physics.terms import NOISE_FIGURE, TYPICAL_NOISE_FIGURE_DB, WAVES
from edfa_jax.units import namespace, to_db, to_linear

_WITH_SHARE = ("gain", "input", "tilt", "inversion", "hole_1", "weak_hole", "beyond")
"""The gain's features that may move the second stage's part."""


class SecondStage(NamedTuple):
    """The second stage's noise over the first one's, as a function of the drive."""

    ratio_db: Any
    """That ratio at the reference gain and tilt, with no input."""
    per_gain: Any
    """Its change in dB for each dB of gain. It is -1 where only the attenuator moves."""
    per_tilt: Any
    """Its change in dB for each dB of tilt."""
    knee_db: Any
    """The total input at which the first stage starts to saturate, above the reference input."""
    per_input: Any
    """Its change in dB for each dB of input, well past that knee."""
    per_slope: Any
    per_bow: Any
    """How far the knee falls with the load's slope and bow: some channels saturate it sooner."""
    other_modes_db: Any
    """Its change at constant power or pump, where the attenuator may be set otherwise."""

    def ratio(self, drive: dict[str, Any]) -> Any:
        """The second stage's noise over the first one's, given the gain's features of a drive."""
        return to_linear(
            self.ratio_db
            + self.per_gain * GAIN_STEP_DB * drive["gain"]
            + self.per_tilt * drive["tilt"]
            + self.per_input * to_db(self._compression(drive))
            + self.other_modes_db * (1 - drive["offset"])
        )

    def features(self, drive: dict[str, Any], read: Reference) -> dict[str, Any]:
        """The features of the noise figure's terms.

        Args:
            drive: The features of the gain's terms.
            read: The result of `noise_figure_reference`.
        """
        gain_db, input_db = GAIN_STEP_DB * drive["gain"], INPUT_STEP_DB * drive["input"]
        settings = read.gain_db + gain_db, read.input_dbm + input_db, read.tilt_db + drive["tilt"]
        drive = drive | {"beyond": beyond_db(read, *settings)}
        ratio, other_mode = self.ratio(drive), 1 - drive["offset"]
        share = ratio / (1 + ratio)
        saturated = share * (1 - 1 / self._compression(drive))
        # With the rise itself, its slopes by the numbers above: those can then be uncertain too.
        return drive | {
            "friis": to_db(1 + ratio),
            "friis_share": share,
            **{f"friis_{name}": share * drive[name] for name in _WITH_SHARE},
            "friis_knee": saturated,
            **{f"friis_moment_{k}": saturated * drive[f"moment_{k}"] for k in range(MOMENTS)},
            "friis_mode": share * other_mode,
            "friis_bend": 4 * share * (1 - share),
            "other_mode": other_mode,
            **_waves(gain_db, input_db + gain_db),
        }

    def _compression(self, drive: dict[str, Any]) -> Any:
        """The factor by which the input has lowered the first stage's gain."""
        shape_db = self.per_slope * drive["moment_0"] + self.per_bow * drive["moment_1"]
        return 1 + to_linear(INPUT_STEP_DB * drive["input"] + shape_db - self.knee_db)


def noise_figure_reference(reference: Reference, info: Info) -> Reference:
    """The gain's reference, with its ranges narrowed to those in which noise figures were read."""
    if (read := info.noise_figure_ranges) is None:
        return reference
    return reference._replace(
        gain_low_db=read.gain_db[0],
        gain_high_db=read.gain_db[1],
        input_low_dbm=read.input_dbm[0],
        input_high_dbm=read.input_dbm[1],
        tilt_low_db=read.tilt_db[0],
        tilt_high_db=read.tilt_db[1],
    )


def _waves(gain_db: Any, output_db: Any) -> dict[str, Any]:
    """Fourier features of the gain and the total output, for any smooth function of the two."""
    xp = namespace(gain_db)
    per_gain, per_output, phase = (
        np.reshape(column, (1,) * (gain_db.ndim - 1) + (-1,))
        for column in zip(*WAVES.values(), strict=True)
    )
    waves = xp.cos(per_gain * gain_db + per_output * output_db - phase)
    return dict(zip(WAVES, xp.split(waves, len(WAVES), -1), strict=True))


def noise_figure_db(features: dict[str, Any], curves: Any) -> Any:
    """The noise figure per channel, from `SecondStage.features` and one unit's curves."""
    curves = curves[(None,) * (features["gain"].ndim + 1 - curves.ndim)]
    return TYPICAL_NOISE_FIGURE_DB + add_terms(NOISE_FIGURE, "shape", features, curves)
