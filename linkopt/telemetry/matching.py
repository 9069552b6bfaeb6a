"""Matching the records of wide tables, one row per spectrum, to a link's channels and elements."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import screen
from edfa_jax.errors import Diagnostic, InputError, located, suggest
from linkopt.cascade.link import Link
from linkopt.spec.curves import Table, sample
from linkopt.spec.sections import Channels
from linkopt.telemetry.mapping import IGNORE, TelemetryMap
from linkopt.telemetry.places import channel_indices, find_element, monitored_element, renamed
from linkopt.telemetry.readings import SettingColumn
from linkopt.telemetry.tracks import LAUNCH, Log, Place, Track, check_size


class Matched(NamedTuple):
    """The sound records of wide tables.

    Attributes:
        link: The link, on the channels that were launched.
        log: The records and their readings. A record that states its launch is in the launch's
            track.
        settings: For each column of settings, each record's offset from the link's own value.
        profile: Each record's `profile`.
    """

    link: Link
    log: Log
    settings: dict[SettingColumn, np.ndarray]
    profile: np.ndarray


def match(
    link: Link,
    data: Measurements,
    system: str | None,
    names: TelemetryMap,
    found: list[Diagnostic],
    lends_launch: bool,
) -> Matched:
    """Screen the measurements, and find the channels, monitor and settings of each record.

    Args:
        link: The link as its file states it.
        data: The measurements.
        system: The unit to use, where the records are of several links.
        names: The map.
        found: The diagnostics so far, which this adds to.
        lends_launch: Whether other readings have no launch of their own. A record that holds
            nothing but a launch is then of use.

    Raises:
        InputError: If the records are too many, are all unsound, or do not suit the link.
    """
    data = _one_system(data, system)
    if ignored := [name for name in set(data.after) if renamed(link, names, name) == IGNORE]:
        data = data[~np.isin(data.after, ignored)]
    check_size(len(data), 0, 1)
    keep = data.input_stated & ~data.has_reading & lends_launch
    if not keep.all():
        screening = screen(data[~keep] if keep.any() else data)
        keep[~keep] = screening.kept
        found += screening.diagnostics
        if not keep.any():
            reasons = " ".join(screening.describe())
            raise InputError(f"there is no usable record to calibrate on. {reasons}")
        data = data if keep.all() else data[keep]
    link = _on_launched_channels(link, data, found)
    log = Log(
        data.source, data.time, data.simulated, np.ones(len(data), bool), _tracks(link, data, names)
    )
    return Matched(link, log, dict(_setting_columns(link, data)), data.profile)


def _on_launched_channels(link: Link, data: Measurements, found: list[Diagnostic]) -> Link:
    """The link, moved to the channels that the records launch if it lacks any of them."""
    launched_thz = data.frequency_thz[data.lit[data.input_stated].any(0)]
    columns = channel_indices(link, launched_thz)
    if (columns >= 0).all() and np.diff(columns).all():
        return link
    offset_thz = abs(launched_thz[:, None] - link.frequency_thz).min(1)
    message = (
        f"the measurements have channels that the link lacks, such as "
        f"{launched_thz[offset_thz.argmax()]:.4f} THz. The fit ran on the measured "
        "channels, and was carried over to the link's."
    )
    found.append(Diagnostic("other_channels", message))
    with located(f"{data.source[0]}: on the measured channels"):
        return _on_grid(link, launched_thz)


def _tracks(link: Link, data: Measurements, names: TelemetryMap) -> dict[Place, Track]:
    """The readings of each quantity at each place, on the link's channels."""
    after, first, own = np.unique(data.after.astype(str), return_index=True, return_inverse=True)
    places = zip(after, data.source[first], strict=True)
    element = np.array([monitored_element(link, names, *place) for place in places], int)[own]
    fields = {"channel_dbm": data.output_dbm, "total_out_dbm": data.total_out_dbm[:, None]}
    fields |= {names.counter(key).quantity: values for key, values in data.ratios.items()}
    fields.pop(IGNORE, None)
    read = {key: ~np.isnan(values).all(1) for key, values in fields.items()}
    check_size(len(data), sum(map(np.count_nonzero, read.values())), len(link.frequency_thz))

    tracks = {}
    for quantity, values in fields.items():
        far_end = np.full_like(element, len(link.elements) - 1)
        where = far_end if quantity in ("ber", "q_db") else element
        for position in np.unique(where[read[quantity]]).tolist():
            place = Place(position, quantity)
            rows = np.flatnonzero(read[quantity] & (where == position))
            on_link = _on_link(link, data, values, rows) if place.per_channel else values[rows]
            tracks[place] = Track(rows, on_link.astype(np.float32, copy=False))
    if len(rows := np.flatnonzero(data.input_stated)):
        launch_dbm = _on_link(link, data, np.where(data.lit, data.input_dbm, np.nan), rows)
        tracks[LAUNCH] = Track(rows, np.where(np.isnan(launch_dbm), -np.inf, launch_dbm))
    return tracks


def _on_link(link: Link, data: Measurements, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Some records' values in their columns of the link, with NaN in the other columns."""
    values, columns = values[rows], channel_indices(link, data.frequency_thz)
    spectra = np.full((len(rows), len(link.frequency_thz)), np.nan, np.float32)
    for index in np.flatnonzero(~np.isnan(values).all(0)):
        if columns[index] < 0:
            raise InputError(
                f"{data.source[rows[np.isnan(values[:, index]).argmin()]]}: the link has no "
                f"channel at {data.frequency_thz[index]:.4f} THz, and the table gives no launch. "
                "Add the channel to the link, or remove its columns."
            )
        spectra[:, columns[index]] = np.fmax(spectra[:, columns[index]], values[:, index])
    return spectra


def _setting_columns(link: Link, data: Measurements) -> Iterator[tuple[SettingColumn, np.ndarray]]:
    """Check each column such as `amp2.gain_db`, and give its offsets from the link's value."""
    for column, values in data.element_settings.items():
        if np.isnan(values).all():
            continue
        source = data.source[np.isnan(values).argmin()]
        name, _, key = column.rpartition(".")
        owner, _, pump = name.partition(".pumps_")
        position = find_element(link, owner, source, f"the column `{column}` names")
        context = link.contexts[position]
        key, index = (f"pump_{key}", (int(pump.strip("_") or 0),)) if pump else (key, ())
        numbers = context.element.numbers(context)
        if key not in numbers or (index and index[0] >= len(numbers[key])):
            raise InputError(
                f"{source}: the column `{column}` is not a setting of {context.label}. "
                f"{suggest(key, numbers)}"
            )
        own = np.asarray(numbers[key])[index]
        if np.ptp(own):
            raise InputError(
                f"{source}: `{key}` of {context.label} differs by channel in the link, so the one "
                f"number in `{column}` cannot replace it. Remove the column."
            )
        for value in (np.nanmin(values), np.nanmax(values)):
            offset = np.zeros_like(numbers[key])
            offset[index] = value - own.mean()
            with located(f"{data.source[values == value][0]}, `{column}`"):
                context.element.shifted(context, {key: offset})
        yield SettingColumn(context.position, key, index), np.nan_to_num(values - own.mean())


def _one_system(data: Measurements, system: str | None) -> Measurements:
    """The records of the system that was asked for. Raises unless they are of one whole link."""
    if system is not None:
        if system not in data.units:
            raise InputError(
                f"no record is of the system `{system}`. {suggest(system, data.units)}"
            )
        data = data[data.unit == system]
    for source in data.source[~np.isnan(data.setting_db)]:
        raise InputError(
            f"{source}: this record has an amplifier's setting, so it is not of a whole link. "
            "Remove `gain_db` and `output_power_dbm`, or give it to `edfa train`."
        )
    if len(systems := sorted(set(data.unit[data.named]))) > 1:
        raise InputError(
            f"{data.source[0]} and after: the records are of several links: {', '.join(systems)}. "
            "Pick one with `--system`."
        )
    return data


def _on_grid(link: Link, frequency_thz: np.ndarray) -> Link:
    """The link on other channels, with every value per channel interpolated onto them."""

    def moved(curve: object) -> np.ndarray:
        """A table, or values per channel of the link, at the new channels."""
        if isinstance(curve, Table):
            return sample(curve, frequency_thz)
        return np.interp(frequency_thz, link.frequency_thz, np.asarray(curve))

    def resampled(part: Any) -> Any:
        """An element or a section whose curves are given on the new channels."""
        tables = {k: v for k, v in part if isinstance(v, Table) and v.frequency_thz}
        return part.replace(**{k: moved(v) for k, v in (part.per_channel() | tables).items()})

    baud_gbd = np.minimum(moved(link.baud_gbd), np.diff(frequency_thz).min(initial=1) * 1000)
    nearest = abs(frequency_thz[:, None] - link.frequency_thz).argmin(1)
    modulation = link.channels.modulation
    if isinstance(modulation, tuple):
        modulation = tuple(modulation[index] for index in nearest)
    gathered_ps_nm = sample(link.channels.accumulated_dispersion_ps_nm, link.frequency_thz)
    return Link(
        channels=Channels(
            frequency_thz=tuple(frequency_thz),
            baud_gbd=tuple(baud_gbd),
            modulation=modulation,
            accumulated_dispersion_ps_nm=tuple(gathered_ps_nm[nearest]),
        ),
        elements=[resampled(element) for element in link.elements],
        physics=link.physics,
        receiver=resampled(link.receiver),
    )
