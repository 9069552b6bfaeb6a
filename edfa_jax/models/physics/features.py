"""The features of the physics model: the numbers, computed from a drive, that its terms multiply.

`terms` lists the terms by the same names. The functions are pure, and take NumPy or JAX arrays.

The constants here are part of the saved format, so changing one needs a migration. Unless one says
otherwise, they are judgments: they give a feature a plausible form and a size near 1, and the fit
then finds its weight.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import erf

from edfa_jax.models.base import Drive
from edfa_jax.models.physics.terms import TYPICAL_NOISE_FIGURE_DB
from edfa_jax.models.pump import PumpLaw
from edfa_jax.units import namespace, photon_noise_mw, to_db, to_linear

ASE_BINS = 8
"""The amplifier's own ASE loads the control loop. It rides in this many extra channels."""
HOLE_WIDTHS_THZ = (0.12, 0.4, 1.0)
"""The standard deviations of three Gaussian spectral holes, which mix to give any width between."""
MOMENTS = 8
"""The load's broad shape is described by this many cosine moments."""
SUMMARY_SIZE = MOMENTS + 5
"""The length of `DriveFeatures.summary`."""
GAIN_STEP_DB, INPUT_STEP_DB = 5.0, 10.0
"""The units of the features `gain` and `input`."""
KNEE_DB = 0.15
"""How sharply the gain gives way at the pump's limit."""
NO_LIMIT_DBM = 200.0
"""The saturation power of an amplifier that was not seen to saturate."""
_MARGIN = 4
"""How many nodes of the coarse view of the load lie beyond each edge of the band."""
_PUMP_WEIGHT = 2.0
"""A dB of pump beyond those measured adds as much uncertainty as this many dB of gain."""


class Reference(NamedTuple):
    """The center and the extent of the training data, about which the features are taken.

    The first four fields are means: of the gain, the total input, the tilt and a lit channel's
    input.
    """

    gain_db: Any
    input_dbm: Any
    tilt_db: Any
    channel_dbm: Any
    gain_low_db: Any
    gain_high_db: Any
    input_low_dbm: Any
    input_high_dbm: Any
    tilt_low_db: Any
    tilt_high_db: Any
    saturation_dbm: Any


class FeatureGrid(NamedTuple):
    """A channel plan followed by the ASE bins, with what can be computed once for it."""

    position: Any
    """-1 at the band's low edge, 1 at its high edge."""
    ase_mw: Any
    """The ASE of the whole band, referred to the input."""
    sensors: Any
    """Maps channel powers to the narrowest hole, to moments, and to a coarse view of the load."""
    wide_holes: Any
    """Maps that view to the other holes."""

    @staticmethod
    def positions(frequency_thz: np.ndarray, band_thz: tuple[float, float]) -> np.ndarray:
        """The place in the band, from -1 to 1, of each channel and then of each ASE bin."""
        channels = 2 * (frequency_thz - band_thz[0]) / (band_thz[1] - band_thz[0]) - 1
        return np.append(channels, np.linspace(-1, 1, 2 * ASE_BINS + 1)[1::2])

    @classmethod
    def of(cls, frequency_thz: np.ndarray, band_thz: tuple[float, float]) -> "FeatureGrid":
        """The grid of some channels in a model's band."""
        low_thz, high_thz = band_thz
        span_thz, center_thz = high_thz - low_thz, (low_thz + high_thz) / 2
        position = cls.positions(frequency_thz, band_thz)
        all_thz = center_thz + position * span_thz / 2

        def flat(width_thz: float) -> np.ndarray:
            reach_thz = np.sqrt(2) * width_thz
            inside = erf((high_thz - all_thz) / reach_thz) + erf((all_thz - low_thz) / reach_thz)
            return inside * reach_thz * np.sqrt(np.pi) / (2 * span_thz)

        # A wide Gaussian is the convolution of two narrower ones. Few nodes give that to 1e-4.
        narrow_thz, *wide_thz = HOLE_WIDTHS_THZ
        step_thz = min(wide_thz) / np.sqrt(2)
        node_thz = low_thz + step_thz * np.arange(-_MARGIN, span_thz / step_thz + _MARGIN + 1)
        wide_holes = []
        for width_thz in wide_thz:
            rest_thz = np.sqrt(width_thz**2 - step_thz**2)
            near = _gaussian_kernel(node_thz, all_thz, rest_thz) * width_thz / rest_thz - flat(
                width_thz
            )
            wide_holes.append(3 * near / np.sqrt(2 * np.pi))
        angle = np.pi * (position[:-ASE_BINS] + 1) / 2
        sensors = [
            3 * (_gaussian_kernel(frequency_thz, all_thz, narrow_thz) - flat(narrow_thz)),
            2 * np.cos(np.outer(angle, np.arange(1, MOMENTS + 1))),
            _gaussian_kernel(frequency_thz, node_thz, step_thz),
        ]
        ase_mw = photon_noise_mw(center_thz, 1e3 * span_thz) * to_linear(TYPICAL_NOISE_FIGURE_DB)
        return cls(position, np.asarray(ase_mw), np.hstack(sensors), np.hstack(wide_holes))


def _gaussian_kernel(rows_thz: np.ndarray, columns_thz: np.ndarray, width_thz: float) -> np.ndarray:
    """A Gaussian of the distance between each pair of frequencies, with its far tails cut to 0."""
    near = np.exp(-((np.subtract.outer(rows_thz, columns_thz) / width_thz) ** 2) / 2)
    return np.where(near > 1e-9, near, 0)


class DriveFeatures(NamedTuple):
    """A drive as the model sees it. Arrays end in the grid's axis, or in an axis of length 1."""

    features: dict[str, Any]
    summary: Any
    """The input of the MLP remainder."""
    share: Any
    """Each channel's share of the power that the control loop senses."""
    start_db: Any
    """The gain before any learned term."""
    target_db: Any
    """The total gain that the loop aims at, before any learned term."""


def droop_db(demand_dbm: Any, saturation_dbm: Any) -> Any:
    """The gain lost as the output asked for nears or passes the pump's limit: a softplus of the
    excess."""
    excess = (demand_dbm - saturation_dbm) / KNEE_DB
    return KNEE_DB * namespace(excess).logaddexp(excess, 0.0)


def beyond_db(reference: Reference, gain_db: Any, input_dbm: Any, tilt_db: Any) -> Any:
    """How far a drive lies outside the reference's ranges, summed. A dB of input counts half."""
    return (
        _outside(gain_db, reference.gain_low_db, reference.gain_high_db)
        + _outside(input_dbm, reference.input_low_dbm, reference.input_high_dbm) / 2
        + _outside(tilt_db, reference.tilt_low_db, reference.tilt_high_db)
    )


def _outside(value: Any, low: Any, high: Any) -> Any:
    """How far a value lies below `low` or above `high`."""
    distance = low - value
    xp = namespace(distance)
    return xp.maximum(xp.maximum(distance, value - high), 0.0)


def drive_features(
    grid: FeatureGrid, reference: Reference, drive: Drive, pump: PumpLaw | None = None
) -> DriveFeatures:
    """The features of the amplifier's own terms, and where its control loop starts from.

    Args:
        grid: The channels.
        reference: The center and the extent of the training data.
        drive: The input and the settings.
        pump: The law of constant pump, if the model has one.
    """
    input_mw = drive.input_mw
    xp = namespace(grid.position)
    batch, size = input_mw.shape[:-1], grid.position.shape[0]
    setting_db, tilt_db, at_power, at_pump = (
        xp.broadcast_to(x, batch)[..., None] for x in drive.settings
    )
    at_gain = xp.where(at_power | at_pump, 0.0, 1.0)
    total_mw = input_mw.sum(-1, keepdims=True) + 1e-12
    input_dbm = to_db(total_mw)
    droop = at_gain * droop_db(input_dbm + setting_db, reference.saturation_dbm)
    gain_db = xp.where(at_power, setting_db - input_dbm, setting_db)

    # A constant-gain loop senses the ASE too, and a power setting counts only the channels. A
    # pump holds up the inversion itself, which the bins stand for.
    noise = grid.ase_mw / (total_mw + grid.ase_mw)
    ase = idle = at_gain * noise
    if pump is not None:
        gain_db = xp.where(at_pump, pump.gain_db(total_mw, setting_db), gain_db)
        idle = xp.where(at_pump, pump.idle_share(total_mw, setting_db, gain_db), ase)
    bins = xp.broadcast_to((idle + 1e-12 / total_mw) / ASE_BINS, (*batch, ASE_BINS))
    share = xp.concatenate([input_mw / total_mw * (1 - idle), bins], axis=-1)
    output_mw = total_mw * to_linear(gain_db - droop)

    # Spectral holes deepen with the output, and level off past about 10 mW.
    sensed = input_mw @ grid.sensors / (total_mw + grid.ase_mw)
    narrow, moments, coarse = xp.split(sensed, [size, size + MOMENTS], -1)
    holes = [narrow, *xp.split(coarse @ grid.wide_holes, len(HOLE_WIDTHS_THZ) - 1, -1)]
    saturated = 1 - xp.exp(-droop / KNEE_DB)
    burning = output_mw / (output_mw + 10)

    # The settings and the powers, relative to the training data and scaled to a size near 1.
    gain = (gain_db - reference.gain_db) / GAIN_STEP_DB
    tilt = tilt_db - reference.tilt_db
    level = (input_dbm - reference.input_dbm) / INPUT_STEP_DB
    output = xp.tanh((output_mw / to_linear(reference.input_dbm + reference.gain_db) - 1) / 2)

    beyond = beyond_db(reference, gain_db, input_dbm, tilt_db)
    features = {
        "ripple": xp.ones_like(gain),
        "gain": gain,
        "gain_at_power": (1 - at_gain) * gain,
        "starved": droop,
        "tilt": tilt,
        "input": level,
        "output": output,
        "gain_squared": gain**2 / (1 + gain**2 / 9),
        **{f"hole_{k}": hole * burning for k, hole in enumerate(holes)},
        "weak_hole": holes[1],
        **{f"moment_{k}": moments[..., k : k + 1] for k in range(MOMENTS)},
        "beyond": beyond,
        "tap": at_gain,
        "tap_gain": at_gain * gain,
        "tap_tilt": at_gain * tilt,
        "tap_input": at_gain * level,
        "tap_beyond": at_gain * beyond,
        "ase": ase,
        "ase_only": ase / (10 - 9 * ase),
        "ase_gain": ase * gain,
        "ase_tilt": ase * tilt,
        "saturated": saturated,
        "knee": saturated * (1 - saturated),
        "droop": droop,
        "setpoint": 1.0 * at_power,
        "setpoint_ase": at_power * noise,
        "offset": at_gain,
    }
    if pump is not None:
        misses = {"": 1.0, "_gain": gain, "_input": level, "_gain_input": gain * level}
        # Another pump may give a gain that was measured, and the balance still be untried there.
        untried = beyond + _PUMP_WEIGHT * _outside(setting_db, pump.low_db, pump.high_db)
        misses |= {"_gain_squared": features["gain_squared"], "_beyond": untried}
        features |= {f"pump{name}": at_pump * value for name, value in misses.items()}
    # At constant gain an attenuator helps. In the other modes the inversion makes all of the gain.
    start_db = xp.where(at_gain, gain_db, reference.gain_db)
    return DriveFeatures(
        features=features,
        summary=xp.concatenate([moments, gain, tilt, 2 * level, output, at_gain], axis=-1),
        share=share,
        start_db=start_db - tilt_db * xp.broadcast_to(grid.position, share.shape) / 2,
        target_db=gain_db - droop,
    )


def monitor_features(
    frequency_thz: np.ndarray, reference: Reference, input_mw: np.ndarray, load: DriveFeatures
) -> dict[str, np.ndarray]:
    """The features of the instruments' terms, for (records, channels) of input.

    They describe the channel monitor's floor, its nonlinearity in level, crosstalk from adjacent
    channels, and the noise of an input reading, which shows in the gain with the opposite sign.
    """
    lit = input_mw > 0
    level_db = np.where(lit, to_db(input_mw + 1e-30) - reference.channel_dbm, 0)
    offset_thz = np.subtract.outer(frequency_thz, frequency_thz)
    near = np.exp(-np.minimum((offset_thz / 0.35) ** 2, 30))
    local_db = level_db @ near / (lit @ near + 1e-9)
    mean_db = level_db.sum(1, keepdims=True) / (lit.sum(1, keepdims=True) + 1e-9)

    adjacent = np.diff(frequency_thz) < 0.065
    touching = lit[:, 1:] & lit[:, :-1] & adjacent
    step_db = touching * 2 * np.tanh(np.diff(level_db) / 2)
    below, above = ((0, 0), (1, 0)), ((0, 0), (0, 1))
    floor = 3e-5 / (input_mw + 3e-5)
    channels = {
        "floor": floor,
        "floor_gain": floor * load.features["gain"],
        "floor_tilt": floor * load.features["tilt"],
        "soft_floor": 1 / (1 + 5 * to_linear(level_db)) - 1 / 6,
        "level": level_db / 10,
        "dark_below": np.pad(adjacent & ~touching, below),
        "dark_above": np.pad(adjacent & ~touching, above),
        "step_below": np.pad(-step_db, below),
        "step_above": np.pad(step_db, above),
        "jitter": 0.5 * np.tanh((local_db - level_db) / 0.5),
        "flat_jitter": 0.3 * np.tanh((mean_db - level_db) / 0.3),
    }
    # The total-power meter's linearity: ripples 20, 10 and 7 dB long.
    phase = np.pi * load.features["input"]
    waves = [wave(order * phase) for order in (1, 2, 3) for wave in (np.sin, np.cos)]
    return {
        "calibration": load.features["ripple"],
        **{name: np.pad(value, ((0, 0), (0, ASE_BINS))) for name, value in channels.items()},
        **{f"meter_{order}": wave for order, wave in enumerate(waves)},
    }
