"""Matching measurements of a whole link to its channels and elements."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import screen
from edfa_jax.errors import Diagnostic, InputError, located, suggest
from edfa_jax.formats.sheet import column_name
from linkopt.cascade.link import Link
from linkopt.spec.curves import Table, sample
from linkopt.spec.sections import Channels
from linkopt.telemetry.readings import (
    MAX_VALUES,
    Monitor,
    Quantity,
    Readings,
    SettingColumn,
    Telemetry,
)

MAX_RECORDS = 400_000
"""The most records. This limit, the next and `MAX_VALUES` were chosen so that a fit stays under
3 GB, which benchmarks/limits.py measures."""
MAX_ELEMENT_CHANNELS = 50_000
"""The most elements times channels."""
_FEWEST_BINS = 100
"""A link counts as having at least this many channels, since its noise may take as many bins."""
_SAME_SLOT_THZ = 0.004
"""A measured channel this close to one of the link's is that channel. Chosen to cover wavelengths
that were rounded to 0.05 nm, which are off by up to 0.003 THz."""


def match(link: Link, data: Measurements, system: str | None) -> Telemetry:
    """Screen the measurements, and find the channels, monitor and settings of each record.

    Args:
        link: The link as its file states it.
        data: The measurements.
        system: The unit to use, where the records are of several links.

    Raises:
        InputError: If the records are too many, are all unsound, or do not suit the link.
    """
    if len(data := _one_system(data, system)) > MAX_RECORDS:
        raise InputError(f"there are over {MAX_RECORDS:,} records. Calibrate on the latest ones.")
    if len(link.elements) * max(len(link.frequency_thz), _FEWEST_BINS) > MAX_ELEMENT_CHANNELS:
        raise InputError(
            f"{link.where()}: elements times channels, counted as at least {_FEWEST_BINS}, may be "
            f"at most {MAX_ELEMENT_CHANNELS:,} in a calibration. Calibrate the line in parts."
        )
    screening = screen(data)
    data, diagnostics = screening.sound, list(screening.diagnostics)
    if not len(data):
        reasons = " ".join(screening.describe())
        raise InputError(f"there is no sound record to calibrate on. {reasons}")
    data = data.channels(data.lit.any(0))
    columns = abs(data.frequency_thz[:, None] - link.frequency_thz).argmin(1)
    offset_thz = abs(link.frequency_thz[columns] - data.frequency_thz)
    if offset_thz.max() > _SAME_SLOT_THZ or not np.diff(columns).all():
        message = (
            f"the measurements have channels that the link lacks, such as "
            f"{data.frequency_thz[offset_thz.argmax()]:.4f} THz. The fit ran on the measured "
            "channels, and was carried over to the link's."
        )
        diagnostics.append(Diagnostic("other_channels", message))
        with located(f"{data.source[0]}: on the measured channels"):
            link, columns = _on_grid(link, data.frequency_thz), np.arange(len(columns))
    stated = list(_setting_columns(link, data))
    settings_db = np.array([offsets for _, offsets in stated]).reshape(-1, len(data)).T
    readings, monitors = _readings(link, data, columns, settings_db)
    settings = [setting for setting, _ in stated]
    return Telemetry(
        link, readings, monitors, settings, diagnostics, data.source, data.time, data.origin
    )


def _readings(
    link: Link, data: Measurements, columns: np.ndarray, settings: np.ndarray
) -> tuple[Readings, list[Monitor]]:
    """Turn records into rows of readings, and list the monitors that they come from.

    `columns` holds the index in the link of each measured channel, and `settings` each record's
    offsets from the link's own settings.
    """

    def on_link_channels(values: np.ndarray, blank: float, columns: Any = columns) -> np.ndarray:
        """Put measured values in their columns of the link, and `blank` in the others."""
        spectra = np.full((len(values), len(link.frequency_thz)), blank, values.dtype)
        spectra[:, columns] = values
        return spectra

    values = _values(data)
    read = {quantity: np.flatnonzero(~np.isnan(db).all(1)) for quantity, db in values.items()}
    record = np.concatenate(list(read.values()))
    if len(record) > (most := MAX_VALUES // len(link.frequency_thz)):
        raise InputError(
            f"there are {len(record):,} spectra, total powers and ratios, over the limit of "
            f"{most:,} for {len(link.frequency_thz)} channels. Calibrate on the latest ones."
        )
    value_db = [
        on_link_channels(
            values[quantity][rows], np.nan, [0] if quantity is Quantity.TOTAL else columns
        )
        for quantity, rows in read.items()
    ]
    quantities = np.repeat(list(read), list(map(len, read.values())))

    names, first, after = np.unique(data.after.astype(str), return_index=True, return_inverse=True)
    element = np.array(list(map(_find_element, [link] * len(names), names, data.source[first])))[
        after
    ]
    pairs = np.column_stack([element[record], quantities])
    points, monitor = np.unique(pairs, axis=0, return_inverse=True)
    launches = [p or dbm.tobytes() for p, dbm in zip(data.profile, data.input_dbm, strict=True)]
    numbers = {launch: number for number, launch in enumerate(dict.fromkeys(launches))}
    readings = Readings(
        launch_dbm=on_link_channels(data.input_dbm, 0.0)[record],
        lit=on_link_channels(data.lit, False)[record],
        value_db=np.concatenate(value_db),
        monitor=monitor.ravel(),
        settings=settings[record],
        launch=np.array([numbers[launch] for launch in launches])[record],
        time_index=_time_indices(data)[record],
        record=record,
    )
    monitors = [Monitor(place, Quantity(quantity)) for place, quantity in points.tolist()]
    return readings.pick(np.lexsort((record, readings.time_index))), monitors


def _values(data: Measurements) -> dict[Quantity, Float[np.ndarray, "records width"]]:
    """What was read of each quantity that the records have."""
    total_dbm = data.total_out_dbm[:, None].astype(np.float32)
    fields = zip(Quantity, (data.output_dbm, total_dbm, data.osnr_db, data.gsnr_db), strict=True)
    return {quantity: values for quantity, values in fields if values is not None}


def _time_indices(data: Measurements) -> np.ndarray:
    """The rank of each record's time. With no times, the order of the records stands for it."""
    blank = np.isnat(data.time)
    if blank.all():
        return np.arange(len(data))
    if blank.any():
        raise InputError(
            f"{data.source[blank.argmax()]}: this record has no `time`, but others have. Give "
            "every record its time, or none."
        )
    return np.unique(data.time, return_inverse=True)[1]


def _setting_columns(link: Link, data: Measurements) -> Iterator[tuple[SettingColumn, np.ndarray]]:
    """Check each column such as `amp2.gain_db`, and give its offsets from the link's value."""
    for column, values in data.element_settings.items():
        if np.isnan(values).all():
            continue
        source = data.source[np.isnan(values).argmin()]
        name, _, key = column.rpartition(".")
        owner, _, pump = name.partition(".pumps_")
        context = link.contexts[_find_element(link, owner, source, f"the column `{column}` names")]
        key, index = (f"pump_{key}", (int(pump.strip("_") or 0),)) if pump else (key, ())
        numbers = context.element.numbers(context)
        if key not in numbers or (index and index[0] >= len(numbers[key])):
            raise InputError(
                f"{source}: the column `{column}` is no setting of {context.label}. "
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


def _find_element(link: Link, after: str, source: str, subject: str = "`after` is") -> int:
    """The index of the element that a name, a unit or a number from 1 stands for.

    Blank text stands for the last element. `source` and `subject` begin the error message.
    """
    count = len(link.elements)
    if not after:
        return count - 1
    for key in ("name", "unit"):
        names = [column_name(getattr(element, key, None) or "") for element in link.elements]
        if names.count(column_name(after)) > 1:
            raise InputError(f"{source}: several elements are `{after}`. Give its number instead.")
        if column_name(after) in names:
            return names.index(column_name(after))
    numbers = [str(index + 1) for index in range(count)]
    if after.removesuffix(".0") in numbers:
        return numbers.index(after.removesuffix(".0"))
    known = {element.name for element in link.elements} - {""}
    raise InputError(
        f"{source}: {subject} `{after}`, which is no element of the link. Give an element's name, "
        f"or its number from 1 to {count}. {suggest(after, known) if known else ''}"
    )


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
