"""Measurements of a whole link, checked and matched to its channels and elements."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import screen
from edfa_jax.errors import InputError, located, suggest
from edfa_jax.formats.sheet import column_name
from linkopt.cascade.link import Link
from linkopt.spec.curves import Table, sample
from linkopt.spec.sections import Channels

MAX_RECORDS = 400_000
MAX_VALUES = 20_000_000
MAX_ELEMENT_CHANNELS = 50_000
_FEWEST_BINS = 100
"""Noise takes up to so many, however few the channels."""
"""Rows of `Readings` times the link's channels. A fit takes about 100 bytes for each."""
_SAME_SLOT_THZ = 0.004
"""Covers channels that were named by a wavelength to 0.05 nm."""


class Quantity(IntEnum):
    SPECTRUM, TOTAL, OSNR, GSNR = range(4)


class Monitor(NamedTuple):
    """What is read, and after which element."""

    element: int
    quantity: Quantity

    @property
    def reads_power(self) -> bool:
        return self.quantity in (Quantity.SPECTRUM, Quantity.TOTAL)

    def label(self, link: Link) -> str:
        what = ("spectrum", "total power", "OSNR", "GSNR")[self.quantity]
        far = self.element == len(link.elements) - 1
        return f"the {what} " + ("at the far end" if far else f"after {link.label(self.element)}")


class Setting(NamedTuple):
    """A number of an element that the table states row by row."""

    element: int
    key: str
    within: tuple[int, ...]
    """Its place within that number, where that is a list such as the pumps' powers."""


class Readings(NamedTuple):
    """Each field has a row for each quantity of each record, in the order of time."""

    launch_dbm: Float[np.ndarray, "rows channels"]
    lit: Bool[np.ndarray, "rows channels"]
    value_db: Float[np.ndarray, "rows channels"]
    """NaN where nothing was read. A total power stands in the first column."""
    monitor: Int[np.ndarray, " rows"]
    """An index into `Survey.monitors`."""
    settings: Float[np.ndarray, "rows settings"]
    """How far each of `Survey.settings` lay from the link's own value."""
    launch: Int[np.ndarray, " rows"]
    """Rows of one profile or launch share this number, and stay on one side of a split."""
    moment: Int[np.ndarray, " rows"]
    """The rank of its time or, with no times, of its record."""
    record: Int[np.ndarray, " rows"]
    """An index into `Survey.data`."""

    @classmethod
    def unread(cls, launch_dbm: np.ndarray, monitor: np.ndarray) -> "Readings":
        """Rows to predict, at the link's own settings. NaN is a dark channel."""
        lit, zeros = ~np.isnan(launch_dbm), np.zeros_like(monitor)
        spectra = np.nan_to_num(launch_dbm), lit, np.full(lit.shape, np.nan)
        return cls(*spectra, monitor, np.zeros((len(lit), 0)), zeros, zeros, zeros)

    @classmethod
    def joined(cls, parts: Sequence["Readings"]) -> "Readings":
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.record)

    @property
    def fullest(self) -> int:
        """The first row with the most lit channels."""
        return int(self.lit.sum(1).argmax())

    def pick(self, rows: np.ndarray | slice) -> "Readings":
        return Readings(*(field[rows] for field in self))


class Survey(NamedTuple):
    """The sound records, and a version of the link on their channels."""

    link: Link
    data: Measurements
    readings: Readings
    monitors: list[Monitor]
    """In the order in which light passes them."""
    settings: list[Setting]
    notes: list[str]

    @property
    def timed(self) -> bool:
        return not np.isnat(self.data.time).any()

    def reads(self, *quantities: Quantity) -> bool:
        return any(monitor.quantity in quantities for monitor in self.monitors)


def match(link: Link, data: Measurements, system: str | None) -> Survey:
    """Screen the records of one system, and find what each of them read."""
    if len(data := _one_system(data, system)) > MAX_RECORDS:
        raise InputError(f"there are over {MAX_RECORDS:,} records. Calibrate on the latest ones.")
    if len(link.elements) * max(len(link.frequency_thz), _FEWEST_BINS) > MAX_ELEMENT_CHANNELS:
        raise InputError(
            f"{link.where()}: elements times channels, counted as at least {_FEWEST_BINS}, may be "
            f"at most {MAX_ELEMENT_CHANNELS:,} in a calibration. Calibrate the line in parts."
        )
    screening = screen(data)
    data, notes = screening.sound, screening.describe()
    if not len(data):
        raise InputError(f"there is no sound record to calibrate on. {' '.join(notes)}")
    data = data.channels(data.lit.any(0))
    columns = abs(data.frequency_thz[:, None] - link.frequency_thz).argmin(1)
    offset_thz = abs(link.frequency_thz[columns] - data.frequency_thz)
    if offset_thz.max() > _SAME_SLOT_THZ or not np.diff(columns).all():
        notes.append(
            f"the measurements have channels that the link lacks, such as "
            f"{data.frequency_thz[offset_thz.argmax()]:.4f} THz. The fit ran on the measured "
            "channels, and was carried over to the link's."
        )
        with located(f"{data.source[0]}: on the measured channels"):
            link, columns = _on_grid(link, data.frequency_thz), np.arange(len(columns))
    stated = list(_settings(link, data))
    settings_db = np.array([offsets for _, offsets in stated]).reshape(-1, len(data)).T
    readings, monitors = _readings(link, data, columns, settings_db)
    return Survey(link, data, readings, monitors, [setting for setting, _ in stated], notes)


def _readings(
    link: Link, data: Measurements, columns: np.ndarray, settings: np.ndarray
) -> tuple[Readings, list[Monitor]]:
    def spread(values: np.ndarray, blank: float, columns: Any = columns) -> np.ndarray:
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
        spread(values[quantity][rows], np.nan, [0] if quantity is Quantity.TOTAL else columns)
        for quantity, rows in read.items()
    ]
    quantities = np.repeat(list(read), list(map(len, read.values())))

    names, first, after = np.unique(data.after.astype(str), return_index=True, return_inverse=True)
    element = np.array(list(map(_find, [link] * len(names), names, data.source[first])))[after]
    pairs = np.column_stack([element[record], quantities])
    points, monitor = np.unique(pairs, axis=0, return_inverse=True)
    launches = [p or dbm.tobytes() for p, dbm in zip(data.profile, data.input_dbm, strict=True)]
    numbers = {launch: number for number, launch in enumerate(dict.fromkeys(launches))}
    readings = Readings(
        launch_dbm=spread(data.input_dbm, 0.0)[record],
        lit=spread(data.lit, False)[record],
        value_db=np.concatenate(value_db),
        monitor=monitor.ravel(),
        settings=settings[record],
        launch=np.array([numbers[launch] for launch in launches])[record],
        moment=_moments(data)[record],
        record=record,
    )
    monitors = [Monitor(place, Quantity(quantity)) for place, quantity in points.tolist()]
    return readings.pick(np.lexsort((record, readings.moment))), monitors


def _values(data: Measurements) -> dict[Quantity, Float[np.ndarray, "records width"]]:
    """What was read of each quantity that the records have."""
    total_dbm = data.total_out_dbm[:, None].astype(np.float32)
    fields = zip(Quantity, (data.output_dbm, total_dbm, data.osnr_db, data.gsnr_db), strict=True)
    return {quantity: values for quantity, values in fields if values is not None}


def _moments(data: Measurements) -> np.ndarray:
    blank = np.isnat(data.time)
    if blank.all():
        return np.arange(len(data))
    if blank.any():
        raise InputError(
            f"{data.source[blank.argmax()]}: this record has no `time`, but others have. Give "
            "every record its time, or none."
        )
    return np.unique(data.time, return_inverse=True)[1]


def _settings(link: Link, data: Measurements) -> Iterator[tuple[Setting, np.ndarray]]:
    """Each column such as `amp2.gain_db`, as offsets from what the link states."""
    for column, values in data.element_settings.items():
        if np.isnan(values).all():
            continue
        source = data.source[np.isnan(values).argmin()]
        name, _, key = column.rpartition(".")
        owner, _, pump = name.partition(".pumps_")
        context = link.contexts[_find(link, owner, source, f"the column `{column}` names")]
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
        yield Setting(context.position, key, index), np.nan_to_num(values - own.mean())


def _one_system(data: Measurements, system: str | None) -> Measurements:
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


def _find(link: Link, after: str, source: str, subject: str = "`after` is") -> int:
    """The element that a name, a unit or a number from 1 stands for. Blank is the last one."""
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
    def moved(curve: object) -> np.ndarray:
        if isinstance(curve, Table):
            return sample(curve, frequency_thz)
        return np.interp(frequency_thz, link.frequency_thz, np.asarray(curve))

    def resampled(part: Any) -> Any:
        tables = {k: v for k, v in part if isinstance(v, Table) and v.frequency_thz}
        return part.replace(**{k: moved(v) for k, v in (part.per_channel() | tables).items()})

    baud_gbd = np.minimum(moved(link.baud_gbd), np.diff(frequency_thz).min(initial=1) * 1000)
    return Link(
        channels=Channels(frequency_thz=tuple(frequency_thz), baud_gbd=tuple(baud_gbd)),
        elements=[resampled(element) for element in link.elements],
        physics=link.physics,
        receiver=resampled(link.receiver),
    )
