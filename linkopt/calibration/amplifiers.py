"""Making a link's amplifiers learnable.

A calibration learns gain by correcting the coefficients of an amplifier model. So before the fit,
every amplifier becomes a named unit of a model. Amplifiers that have a model keep it. Ideal ones
get a new physics model, one for each band, which starts out with their stated gain.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.models.info import ControlMode, Info, Ranges
from edfa_jax.models.physics import field
from edfa_jax.models.physics.features import NO_LIMIT_DBM, Reference
from edfa_jax.models.physics.loop import TYPICAL_TILT
from edfa_jax.models.physics.model import LoopModel
from edfa_jax.simulator import erbium
from edfa_jax.units import to_db, total_dbm
from linkopt.calibration.monitors import Correction
from linkopt.cascade.link import Link
from linkopt.elements.amplifier.element import IDEAL_KEYS
from linkopt.elements.block import ElementContext, Numbers
from linkopt.physics.amplification import tilt_ramp
from linkopt.physics.grid import Band
from linkopt.telemetry.readings import Quantity, Telemetry

_EXTRAPOLATION_DB = 6.0
"""A model learned in a line may be used this far beyond the total powers that it saw there.

Chosen to leave the optimizer room, since a line in service is read at nearly one power.
"""
_POINTS = 200
"""Erbium's spectra are sampled at this many points. Chosen to exceed the size of the basis."""


class AmplifierGroup(NamedTuple):
    """A model, and the amplifiers of the link that are its units."""

    model: LoopModel
    units: dict[int, str]
    """The name of each amplifier's unit, by the element's index."""
    was_ideal: bool
    """Whether the link stated these amplifiers with no model."""


def is_amplifier(numbers: Numbers) -> bool:
    """Whether an element with these parameters is an amplifier."""
    return "noise_figure_ripple_db" in numbers


def group_amplifiers(
    link: Link, telemetry: Telemetry, totals_dbm: Float[np.ndarray, "launches elements+1"]
) -> Iterator[AmplifierGroup]:
    """Yield a group for the ideal amplifiers of each band, and for each model that can be learned.

    `totals_dbm` is the total power at the launch and after every element, for the weakest, the
    median and the strongest launch that was read. Ideal amplifiers stay so unless a monitor reads
    a spectrum of several channels, since nothing else shows how their gain is shaped.
    """
    has_spectra = telemetry.reads(Quantity.SPECTRUM) and len(telemetry.link.frequency_thz) > 1
    by_model: dict[Any, list[ElementContext]] = {}
    for context in telemetry.link.contexts:
        if is_amplifier(context.element.numbers(context)) and isinstance(
            context.make, LoopModel | None
        ):
            edges_thz = [
                context.element.noise_band_thz(x.frequency_thz, None)
                for x in (link, telemetry.link)
            ]
            band_thz = float(np.min(edges_thz)), float(np.max(edges_thz))
            by_model.setdefault(context.make or band_thz, []).append(context)
    for key, contexts in by_model.items():
        if isinstance(key, LoopModel):
            yield _group_with_model(key, contexts)
        elif has_spectra:
            yield _group_of_ideal(key, contexts, telemetry, totals_dbm)


def with_models(link: Link, groups: Sequence[AmplifierGroup]) -> Link:
    """The link in which each group's amplifiers use that group's model and units."""
    elements: list[Any] = list(link.elements)
    for group in groups:
        for index, unit in group.units.items():
            stated = {k: v for k, v in elements[index].stated().items() if k not in IDEAL_KEYS}
            elements[index] = type(elements[index])(**stated | {"model": group.model, "unit": unit})
    return link.replace(elements=elements)


def with_fitted_model(
    group: AmplifierGroup,
    correction: Correction,
    draws: Correction,
    scatter_db: np.ndarray,
    telemetry: Telemetry,
) -> AmplifierGroup:
    """The group with its model corrected by a fit.

    Args:
        group: The group before the fit.
        correction: The fitted correction.
        draws: Posterior draws of the correction's error, which become the model's uncertainty.
        scatter_db: The unexplained scatter at the far end, (3, channels). A model that was made for
            ideal amplifiers takes this as the noise of its measurements.
        telemetry: The readings, which are noted in the model's provenance.
    """
    model = group.model
    known = {}
    if group.was_ideal:
        own_db = np.interp(model.info.frequency_thz, telemetry.link.frequency_thz, scatter_db[0])
        known = {"gain.channel_db": own_db, "gain.record_db": scatter_db[1:, -1]}
    history = [*model.info.provenance.get("calibrated", []), {"records": len(telemetry.source)}]
    described = {
        "provenance": model.info.provenance | {"calibrated": history},
        "simulated": model.info.simulated or "simulated" in telemetry.origin,
    }
    moved = field.updated_model(model, correction[model], draws[model], known)
    return group._replace(model=replace(moved, info=model.info.model_copy(update=described)))


def erbium_prior_directions(band_thz: Band) -> Iterator[field.PriorDirections]:
    """Shapes that erbium's own spectra suggest for an amplifier that was stated as ideal.

    They are the response of its gain to the inversion, and its gain without a flattening filter.
    They let the fit predict launches far from those read. Erbium fibers differ, so the size of each
    shape is learned. A band that erbium does not cover gets none.
    """
    if not erbium.BAND_THZ[0] <= band_thz[0] < band_thz[1] <= erbium.BAND_THZ[1]:
        return
    position = np.linspace(-1, 1, _POINTS)
    frequency_thz = np.linspace(*band_thz, _POINTS)
    absorption, gain = erbium.spectra_db_per_m(frequency_thz)
    swing, absorption = (x / x.mean() for x in (absorption + gain, absorption))
    response = np.log(swing) - np.log(swing).mean() - TYPICAL_TILT * position
    for name, curves, growth in (
        ("inversion", [response], 2.0),
        ("ripple", [swing - 1, absorption - swing], field.UNFLATTENED),
    ):
        shapes = field.fit_curves(name, frequency_thz, np.array(curves), band_thz)
        yield field.PriorDirections(shapes, False, growth)


def _unit_names(contexts: Sequence[ElementContext], taken: Sequence[str]) -> dict[int, str]:
    """A distinct unit name for each amplifier: its own name, or else one from its number."""
    names, used = {}, [context.element.name for context in contexts] + list(taken)
    for context in contexts:
        name = context.element.name
        if not name or used.count(name) > 1:
            name = f"element-{context.position + 1}"
            while name in used:
                name += "+"
        names[context.position] = name
    return names


def _group_with_model(model: LoopModel, contexts: Sequence[ElementContext]) -> AmplifierGroup:
    """The group of amplifiers that share a model. Those that name no unit each get a new one."""
    units = {context.position: context.element.unit_of(model) for context in contexts}
    fresh = _unit_names(
        [context for context in contexts if units[context.position] is None], model.info.units
    )
    model = field.with_new_units(model, list(fresh.values()), np.random.default_rng(0))
    return AmplifierGroup(model, units | fresh, False)


def _group_of_ideal(
    band_thz: Band, contexts: Sequence[ElementContext], telemetry: Telemetry, totals_dbm: np.ndarray
) -> AmplifierGroup:
    """The group of one band's ideal amplifiers, with a new model that has their stated gains."""
    units, readings = _unit_names(contexts, ()), telemetry.readings
    points = [_operating_points(context, telemetry, totals_dbm) for context in contexts]
    modes: list[ControlMode] = [
        "power" if context.element.constant_power else "gain" for context in contexts
    ]
    ranges: dict[ControlMode, Ranges] = {}
    for mode, context, own in zip(modes, contexts, points, strict=True):
        allowed = _allowed_ranges(context, own)
        ranges[mode] = allowed.joined(ranges.get(mode, allowed))
    info = Info(
        architecture="physics",
        frequency_thz=tuple(
            contexts[0].element.channels_thz(telemetry.link.frequency_thz).tolist()
        ),
        band_thz=band_thz,
        units=tuple(units.values()),
        ranges=ranges,
    )
    gain, level, tilt = (
        np.concatenate([own[key] for own in points]) for key in ("gain_db", "input_dbm", "tilt_db")
    )
    share_db = readings.launch_dbm[readings.fullest][readings.lit[readings.fullest]]
    channel_dbm = level.mean() + share_db.mean() - total_dbm(share_db)
    extents = [bound(values) for values in (gain, level, tilt) for bound in (np.min, np.max)]
    center = gain.mean(), level.mean(), tilt.mean(), channel_dbm
    reference = Reference._make([*center, *extents, NO_LIMIT_DBM])
    ripples = np.array([_stated_ripple(context, band_thz) for context in contexts])
    return AmplifierGroup(field.ideal_model(info, reference, ripples), units, True)


def _operating_points(
    context: ElementContext, telemetry: Telemetry, totals_dbm: np.ndarray
) -> dict[str, np.ndarray]:
    """Values of an amplifier's input, gain, output and tilt that span those during the readings."""
    amplifier, numbers = context.element, context.element.numbers(context)

    def stated(key: str) -> np.ndarray:
        """The least and the greatest value of a setting, over the link and the readings."""
        columns = [setting[:2] == (context.position, key) for setting in telemetry.settings]
        offsets = np.append(telemetry.readings.settings[:, columns], 0)
        return numbers[key] + np.array([offsets.min(), offsets.max()])

    input_dbm = totals_dbm[:, context.position] - numbers["input_loss_db"].mean()
    setting_db = stated(amplifier.setting)[:, None]
    if amplifier.output_channel_dbm is not None:
        channel_thz = context.grid.channel_thz
        in_band = np.isin(channel_thz, amplifier.channels_thz(channel_thz))
        counts = telemetry.readings.lit[:, in_band].sum(1).clip(1)
        setting_db = setting_db + to_db(np.percentile(counts, (0, 50, 100)))
    gain_db = setting_db - input_dbm * amplifier.constant_power
    points = {"input_dbm": input_dbm, "gain_db": gain_db, "output_dbm": input_dbm + gain_db}
    return {key: values.ravel() for key, values in points.items()} | {"tilt_db": stated("tilt_db")}


def _allowed_ranges(context: ElementContext, points: dict[str, np.ndarray]) -> Ranges:
    """The ranges in which an amplifier's new model may be used.

    They cover the operating points and the optimizer's bounds. Quantities that follow from the
    launch, and are not set, get a margin for other launches.
    """
    amplifier, extents = context.element, {}
    for key, values in points.items():
        setting = "output_power_dbm" if key == "output_dbm" else key
        is_set = setting in (amplifier.setting, "tilt_db")
        values = np.append(values, getattr(amplifier, f"optimize_{setting}", None) or [])
        room_db = 0 if is_set else _EXTRAPOLATION_DB
        extents[key] = round(values.min() - room_db, 3), round(values.max() + room_db, 3)
    return Ranges(**extents)


def _stated_ripple(context: ElementContext, band_thz: Band) -> field.Coefficients:
    """An ideal amplifier's `gain_ripple_db` as a model's coefficients.

    The two define tilt over different bands, so the difference in tilt is included.
    """
    amplifier, window = context.element, context.element.bins(context)
    frequency_thz = context.grid.frequency_thz[window]
    channel_thz = amplifier.channels_thz(context.grid.channel_thz)
    ramp = tilt_ramp(frequency_thz, channel_thz, amplifier.tilt_band_thz or amplifier.band_thz)
    ramp += frequency_thz / (band_thz[1] - band_thz[0])
    ripple_db = context.grid.sample(amplifier.gain_ripple_db)[window] + amplifier.tilt_db * ramp
    return field.fit_curves("ripple", frequency_thz, ripple_db - ripple_db.mean(), band_thz)
