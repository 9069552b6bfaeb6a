"""The twin of a link in which every amplifier is a named unit of a model that can be learned."""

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
from edfa_jax.units import total_dbm
from linkopt.calibration.monitors import Change
from linkopt.calibration.readings import Survey
from linkopt.cascade.link import Link
from linkopt.elements.amplifier.element import IDEAL_KEYS
from linkopt.elements.block import ElementContext, Numbers
from linkopt.physics.amplification import tilt_ramp
from linkopt.physics.grid import Band

_TRUSTED_DB = 6.0
"""A model learned in a line answers for total powers this far beyond those that it saw there."""
_POINTS = 200


class Learner(NamedTuple):
    """A model, and the amplifiers that stand for it."""

    model: LoopModel
    units: dict[int, str]
    """By the element's place."""
    was_ideal: bool


def amplifies(numbers: Numbers) -> bool:
    """Whether these are an amplifier's numbers."""
    return "noise_figure_ripple_db" in numbers


def find_learners(
    link: Link, survey: Survey, totals_dbm: Float[np.ndarray, "launches elements+1"]
) -> Iterator[Learner]:
    """One for the ideal amplifiers of each band, and one for each make that can be learned.

    `totals_dbm` is the power at the start and after every element, for the extreme launches.
    """
    groups: dict[Any, list[ElementContext]] = {}
    for context in survey.link.contexts:
        if amplifies(context.element.numbers(context)) and isinstance(
            context.make, LoopModel | None
        ):
            edges_thz = [
                context.element.noise_band_thz(x.frequency_thz, None) for x in (link, survey.link)
            ]
            band_thz = float(np.min(edges_thz)), float(np.max(edges_thz))
            groups.setdefault(context.make or band_thz, []).append(context)
    for key, contexts in groups.items():
        if isinstance(key, LoopModel):
            yield _measured(key, contexts)
        else:
            yield _ideal(key, contexts, survey, totals_dbm)


def with_models(link: Link, learners: Sequence[Learner]) -> Link:
    """The link whose amplifiers are the learners' units."""
    elements: list[Any] = list(link.elements)
    for learner in learners:
        for place, unit in learner.units.items():
            stated = {k: v for k, v in elements[place].stated().items() if k not in IDEAL_KEYS}
            elements[place] = type(elements[place])(
                **stated | {"model": learner.model, "unit": unit}
            )
    return link.replace(elements=elements)


def learned(
    learner: Learner, change: Change, errors: Change, scatter_db: np.ndarray, survey: Survey
) -> Learner:
    """The learner after a fit. A new model takes the line's scatter for that of its readings."""
    model, data = learner.model, survey.data
    known = {}
    if learner.was_ideal:
        own_db = np.interp(model.info.frequency_thz, survey.link.frequency_thz, scatter_db[0])
        known = {"gain.channel_db": own_db, "gain.record_db": scatter_db[1:, -1]}
    history = [*model.info.provenance.get("calibrated", []), {"records": len(data)}]
    described = {
        "provenance": model.info.provenance | {"calibrated": history},
        "simulated": model.info.simulated or bool(data.simulated.any()),
    }
    moved = field.updated_model(model, change[model], errors[model], known)
    return learner._replace(model=replace(moved, info=model.info.model_copy(update=described)))


def erbium_freedoms(band_thz: Band) -> Iterator[field.PriorDirections]:
    """Erbium's own spectra, as an amplifier's answer to inversion and as its unflattened gain.

    They tell of launches far from those read, as a levelled one is. Fibers differ, so their
    strength is learned.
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


def _names(contexts: Sequence[ElementContext], taken: Sequence[str]) -> dict[int, str]:
    """Units are named after their elements, or else after their places."""
    names, used = {}, [context.element.name for context in contexts] + list(taken)
    for context in contexts:
        name = context.element.name
        if not name or used.count(name) > 1:
            name = f"element-{context.position + 1}"
            while name in used:
                name += "+"
        names[context.position] = name
    return names


def _measured(model: LoopModel, contexts: Sequence[ElementContext]) -> Learner:
    units = {context.position: context.element.unit_of(model) for context in contexts}
    fresh = _names(
        [context for context in contexts if units[context.position] is None], model.info.units
    )
    model = field.with_new_units(model, list(fresh.values()), np.random.default_rng(0))
    return Learner(model, units | fresh, False)


def _ideal(
    band_thz: Band, contexts: Sequence[ElementContext], survey: Survey, totals_dbm: np.ndarray
) -> Learner:
    units, readings = _names(contexts, ()), survey.readings
    drives = [_drives(context, survey, totals_dbm) for context in contexts]
    modes: list[ControlMode] = [
        "power" if context.element.constant_power else "gain" for context in contexts
    ]
    ranges: dict[ControlMode, Ranges] = {}
    for mode, context, own in zip(modes, contexts, drives, strict=True):
        trusted = _trusted(context, own)
        ranges[mode] = trusted.joined(ranges.get(mode, trusted))
    info = Info(
        architecture="physics",
        frequency_thz=tuple(contexts[0].element.channels_thz(survey.link.frequency_thz).tolist()),
        band_thz=band_thz,
        units=tuple(units.values()),
        ranges=ranges,
    )
    gain, level, tilt = (
        np.concatenate([own[key] for own in drives]) for key in ("gain_db", "input_dbm", "tilt_db")
    )
    share_db = readings.launch_dbm[readings.fullest][readings.lit[readings.fullest]]
    channel_dbm = level.mean() + share_db.mean() - total_dbm(share_db)
    extents = [bound(values) for values in (gain, level, tilt) for bound in (np.min, np.max)]
    center = gain.mean(), level.mean(), tilt.mean(), channel_dbm
    reference = Reference._make([*center, *extents, NO_LIMIT_DBM])
    ripples = np.array([_stated_ripple(context, band_thz) for context in contexts])
    return Learner(field.ideal_model(info, reference, ripples), units, True)


def _drives(
    context: ElementContext, survey: Survey, totals_dbm: np.ndarray
) -> dict[str, np.ndarray]:
    """Some values of each quantity that drove an amplifier, the extreme ones among them."""
    amplifier, numbers = context.element, context.element.numbers(context)

    def stated(key: str) -> np.ndarray:
        columns = [setting[:2] == (context.position, key) for setting in survey.settings]
        offsets = np.append(survey.readings.settings[:, columns], 0)
        return numbers[key] + np.array([offsets.min(), offsets.max()])

    input_dbm = totals_dbm[:, context.position] - numbers["input_loss_db"].mean()
    setting_db = stated(amplifier.setting)[:, None]
    gain_db = setting_db - input_dbm * amplifier.constant_power
    drives = {"input_dbm": input_dbm, "gain_db": gain_db, "output_dbm": input_dbm + gain_db}
    return {key: values.ravel() for key, values in drives.items()} | {"tilt_db": stated("tilt_db")}


def _trusted(context: ElementContext, drives: dict[str, np.ndarray]) -> Ranges:
    """What was seen, with room for other launches and for all that the optimizer may try."""
    amplifier, extents = context.element, {}
    for key, values in drives.items():
        setting = "output_power_dbm" if key == "output_dbm" else key
        is_set = setting in (amplifier.setting, "tilt_db")
        values = np.append(values, getattr(amplifier, f"optimize_{setting}", None) or [])
        room_db = 0 if is_set else _TRUSTED_DB
        extents[key] = round(values.min() - room_db, 3), round(values.max() + room_db, 3)
    return Ranges(**extents)


def _stated_ripple(context: ElementContext, band_thz: Band) -> field.Coefficients:
    """An ideal amplifier's ripple, and the part of its tilt that a model counts otherwise."""
    amplifier, window = context.element, context.element.bins(context)
    frequency_thz = context.grid.frequency_thz[window]
    channel_thz = amplifier.channels_thz(context.grid.channel_thz)
    ramp = tilt_ramp(frequency_thz, channel_thz, amplifier.tilt_band_thz or amplifier.band_thz)
    ramp += frequency_thz / (band_thz[1] - band_thz[0])
    ripple_db = context.grid.sample(amplifier.gain_ripple_db)[window] + amplifier.tilt_db * ramp
    return field.fit_curves("ripple", frequency_thz, ripple_db - ripple_db.mean(), band_thz)
