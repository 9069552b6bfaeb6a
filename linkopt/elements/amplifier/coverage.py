"""What an amplifier's model was not trained on, as limits for the optimizer and as warnings.

This covers control modes, input shapes, units and tilts. `ranges.py` covers powers and settings.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.models.base import MAX_SHAPE_DISTANCE, Make
from edfa_jax.models.info import (
    OUTDATED_NOISE_FIGURE,
    UNIT_SLACK_DB,
    UNIT_SLACK_THZ,
    distance_outside,
)
from linkopt.elements.amplifier.ranges import SETTINGS, measured_ranges
from linkopt.elements.findings import TableRow
from linkopt.elements.limits import Limit

_LISTED_UNITS = 6
"""How many units a warning lists. It is chosen to keep the message to about two lines."""
_TRAIN_ANOTHER = "train a `physics` or `mlp` model"


def check_setting(make: Make, setting: str) -> None:
    """Raise `InputError` unless the model was measured with a setting such as "gain_db"."""
    known = make.info.settings
    if ("output_power_dbm" if setting == "output_channel_dbm" else setting) not in known:
        raise InputError(
            f"the model was never measured at constant {SETTINGS[setting]} set by "
            f"`{setting}`. Set `{'` or `'.join(known)}`, or train on spectra in this mode."
        )


def shape_limits(make: Make, label: str) -> Iterator[Limit]:
    """Yield the limit that keeps an amplifier's input among the shapes that its model has seen.

    Only a model that is not `structured`, such as the paper's network, needs it. `label` names the
    amplifier in messages.
    """
    if make.structured:
        return
    if not make.has_trained_shapes:
        raise InputError(
            f"{label}: its `{make.info.architecture}` model does not record the input shapes that "
            f"it was trained on, and is wrong on others. Train it again, or {_TRAIN_ANOTHER}."
        )
    text = (
        f"{label}: input spectrum within the shapes and the lit channels that its model was "
        "trained on"
    )
    yield Limit("shape_distance", 1, 1.0, f"{text} (or {_TRAIN_ANOTHER})")


def review_model(
    make: Make, unit: str | None, readings: Mapping[str, Any], tilt_is_free: bool
) -> Iterator[Diagnostic]:
    """Yield warnings of what a model cannot follow here: the unit, the tilt or the input's shape.

    `unit` is None for an unknown unit, `readings` holds the amplifier's readings and settings, and
    `tilt_is_free` says whether the optimizer may move its tilt.
    """
    info, name = make.info, f"a `{make.info.architecture}` model"
    for caution in info.provenance.get("cautions", []):
        yield Diagnostic("model_caution", f"its model was trained with a warning: {caution}")
    if len(info.units) > 1 and "unit" in make.blind_to:
        text = f"it uses {name}, which cannot tell its units apart: `unit` has no effect."
        yield Diagnostic("unit_ignored", text)
    elif unit is None:
        listed = ", ".join(info.units[:_LISTED_UNITS]) + ", ..." * (len(info.units) > _LISTED_UNITS)
        yield Diagnostic(
            "unknown_unit",
            "it names no `unit`, so it is an unknown unit and gets the average gain of the model's "
            f"units. If it was measured, name it: {listed}.",
        )
    if "tilt" in make.blind_to and (tilt_is_free or info.tilt_matters(readings["tilt_db"])):
        text = f"it uses {name}, which cannot tell tilts apart: `tilt_db` has no effect."
        yield Diagnostic("tilt_ignored", text)
    if not make.structured and not make.has_trained_shapes:
        text = f"it uses {name}, which is wrong on input shapes that it never saw."
        yield Diagnostic("unfamiliar_input", text)
    elif not make.structured and readings["shape_distance"] > MAX_SHAPE_DISTANCE:
        yield Diagnostic(
            "unfamiliar_input",
            f"its input is unlike any that {name} was trained on, so its gain falls back toward a "
            "fixed ripple: one curve, whatever the input.",
        )


def review_unit(
    make: Make, unit: str, setting: str, values: Mapping[str, Any], channel_thz: np.ndarray
) -> Iterator[Diagnostic | TableRow]:
    """Report where a unit runs as only other units of its make were measured.

    It yields a row of the table `unit_excursions` for each such power or setting in `values`, and
    one warning that also covers the control mode and the channels.
    """
    own, mode, words = make.info.covered(unit), SETTINGS[setting], []
    if mode not in own.ranges:
        make.check_mode(unit, mode)
        words.append("control mode")
    else:
        pairs = zip(
            measured_ranges(make, setting), measured_ranges(make, setting, unit), strict=True
        )
        for of_make, measured in pairs:
            value = values[measured.quantity]
            if abs(measured.excess_db(value)) - abs(of_make.excess_db(value)) > UNIT_SLACK_DB:
                words.append(measured.words)
                yield TableRow("unit_excursions", measured.fields(value))
    if distance_outside(channel_thz, own.band_thz).max() > UNIT_SLACK_THZ:
        words.append("channels")
    if words:
        yield Diagnostic(
            "extrapolated_from_fleet",
            f"it runs where only other units were measured ({', '.join(words)}), so its gain is "
            "extrapolated from theirs, with wider intervals.",
        )


def review_noise_figure(
    make: Make, unit: str | None, values: Mapping[str, Any]
) -> Iterator[Diagnostic]:
    """Where a learned noise figure rests on less than the learned gain does."""
    info = make.info
    gain_db = values.get("gain_db", values["output_dbm"] - values["input_dbm"])
    if info.noise_figure_is_outdated:
        yield Diagnostic("outdated_noise_figure", f"its model {OUTDATED_NOISE_FIGURE}")
    if info.lacks_noise_figure(unit):
        yield Diagnostic(
            "unmeasured_noise_figure",
            "its noise figure was never measured, so it gets that of the model's other units, with "
            "wider intervals. State `noise_figure_db`, or adapt the model with `nf_` columns.",
        )
    elif read := info.unread_noise_figure(unit, gain_db, values["input_dbm"], values["tilt_db"]):
        yield Diagnostic(
            "outside_noise_figure_range",
            f"its noise figure is extrapolated, with wider intervals. It was read only at {read}.",
        )
