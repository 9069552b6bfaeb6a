"""`Measurements`, the one type that holds measured spectra and their settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.display import Axes, html_table, span
from edfa_jax.errors import InputError
from edfa_jax.progress import counted
from edfa_jax.units import to_db, total_dbm

if TYPE_CHECKING:
    import pandas as pd

DARK_DBM = -100.0
"""What `input_dbm` holds for a dark channel: finite, and too weak to count in any sum."""
CHUNK_RECORDS = 256
"""Work on many records takes this many at a time. A judgment: enough to hide Python's overhead, and
few enough to stay in the processor's cache."""
MAX_RECORDS = 1_000_000
MAX_READINGS = 40_000_000
"""The limit on records times channels. With `MAX_RECORDS`, it keeps a command under 4 GB, which
`benchmarks/limits.py` checks."""
SAME_CHANNEL_THZ = 0.001
"""Channels of two files that lie closer than this are one channel. A judgment: it absorbs a
header's rounding, and is well under the 6.25 GHz step of the ITU's flexible grid."""

TIME_TYPE = "datetime64[ms]"
SETTINGS = ("gain_db", "output_power_dbm", "pump_mw", "pump_ma")
"""The fields, and columns, that can set an amplifier. A record has one of them at most."""

RATIOS = ("osnr_db", "gsnr_db", "ber", "q_db")
"""What may be read of each channel of a link, besides its power."""
_OPTIONAL = ("noise_figure_db", *RATIOS)
"""The spectra that may be None."""
_BLANK = {"input_dbm": DARK_DBM, "lit": False} | dict.fromkeys(("output_dbm", *_OPTIONAL), np.nan)
"""Each field that has an axis over the channels, and what it holds for a dark one."""


def most_records(channels: int) -> int:
    """How many records may be read or simulated at once."""
    return min(MAX_RECORDS, MAX_READINGS // max(channels, 1))


@dataclass(frozen=True, eq=False)
class Measurements:
    """Immutable records of amplifier spectra, each with its settings.

    Get them from `read_measurements`, or build them with `from_arrays`. Index them like an array to
    pick records. A record of an amplifier has one of `gain_db`, `output_power_dbm`, `pump_mw` and
    `pump_ma`, and NaN for the others. A record of a whole link has none of them.

    Fields have the shape (records,) unless another is given.

    Attributes:
        frequency_thz: The channels in ascending order, (channels,).
        input_dbm: The input power, (records, channels). A dark channel holds -100 dBm.
        lit: Which channels carry light, (records, channels).
        output_dbm: The output power, (records, channels), with NaN where dark or not measured.
        noise_figure_db: The noise figure, laid out like `output_dbm`, or None.
        gain_db: The setting at constant gain.
        tilt_db: The tilt setting. A positive one favors low frequencies.
        output_power_dbm: The setting at constant output power, as a total over the channels.
        pump_mw: The setting at constant pump, as an optical power.
        pump_ma: The same as a current.
        unit: The name of the physical amplifier.
        named: Whether the unit was stated, rather than taken from the name of the file.
        profile: Records that share a profile stay on one side of a split. Empty where none was
            given.
        source: Where the record came from, for messages, such as "bench.csv, row 12".
        simulated: Whether the record was simulated or predicted, rather than measured.
        gain_as_read: Whether the user accepts a gain that misses its setting, or drifts.
        after: On a link, the element after which the output was read. Empty for the far end.
        fingerprint: A checksum of readings that are not kept, such as the noise on dark channels,
            or 0. It tells a copy from a re-measurement that agrees on every lit channel.
        time: When the record was read, or NaT. In UTC where the table gave a zone.
        total_out_dbm: On a link, a total power read at `after`, or NaN.
        osnr_db: On a link, the OSNR in the signal's bandwidth, laid out like `output_dbm`, or None.
        gsnr_db: The same for the GSNR.
        ber: The same for the receivers' pre-FEC bit error ratio.
        q_db: The same for their Q-factor.
        input_stated: False on a link whose table gives no launch. `input_dbm` is then 0.
        element_settings: On a link, columns such as `amp2.gain_db` by name. NaN leaves the link's
            own value.

    Example:
        >>> data = Measurements.from_arrays(
        ...     [193.0, 193.1], [[-20, -20], [-18, np.nan]], [[-2, -2], [0, np.nan]], gain_db=18
        ... )
        >>> data.lit.tolist()
        [[True, True], [True, False]]
        >>> data[1].total_gain_db.round().tolist()
        [18.0]
    """

    frequency_thz: np.ndarray
    input_dbm: np.ndarray
    lit: np.ndarray
    output_dbm: np.ndarray
    noise_figure_db: np.ndarray | None
    gain_db: np.ndarray
    tilt_db: np.ndarray
    output_power_dbm: np.ndarray
    pump_mw: np.ndarray
    pump_ma: np.ndarray
    unit: np.ndarray
    named: np.ndarray
    profile: np.ndarray
    source: np.ndarray
    simulated: np.ndarray
    gain_as_read: np.ndarray
    after: np.ndarray
    fingerprint: np.ndarray
    time: np.ndarray
    total_out_dbm: np.ndarray
    osnr_db: np.ndarray | None
    gsnr_db: np.ndarray | None
    ber: np.ndarray | None
    q_db: np.ndarray | None
    input_stated: np.ndarray
    element_settings: Mapping[str, np.ndarray]

    def __post_init__(self) -> None:
        for array in (*self._arrays().values(), *self.element_settings.values()):
            array.setflags(write=False)

    @classmethod
    def from_arrays(
        cls,
        frequency_thz: ArrayLike,
        input_dbm: ArrayLike,
        output_dbm: ArrayLike | None = None,
        *,
        gain_db: ArrayLike = np.nan,
        tilt_db: ArrayLike = 0.0,
        output_power_dbm: ArrayLike = np.nan,
        pump_mw: ArrayLike = np.nan,
        pump_ma: ArrayLike = np.nan,
        unit: ArrayLike = "amplifier",
        named: ArrayLike = True,
        profile: ArrayLike = "",
        lit: ArrayLike = True,
        noise_figure_db: ArrayLike | None = None,
        source: ArrayLike | None = None,
        simulated: ArrayLike = False,
        gain_as_read: ArrayLike = False,
        after: ArrayLike = "",
        fingerprint: ArrayLike = 0,
        time: Any = "NaT",
        total_out_dbm: ArrayLike = np.nan,
        osnr_db: ArrayLike | None = None,
        gsnr_db: ArrayLike | None = None,
        ber: ArrayLike | None = None,
        q_db: ArrayLike | None = None,
        input_stated: ArrayLike = True,
        element_settings: Mapping[str, ArrayLike] | None = None,
    ) -> Self:
        """Copy arrays into records.

        Spectra have the shape (records, channels), and the other arguments (records,). One value
        stands for all records. The class describes each field in full.

        Args:
            frequency_thz: The channels, (channels,), in any order. They are sorted.
            input_dbm: The input spectra. NaN is a dark channel.
            output_dbm: The output spectra, if any were read.
            gain_db: The setting at constant gain.
            tilt_db: The tilt setting.
            output_power_dbm: The setting at constant total output power.
            pump_mw: The setting at constant pump power.
            pump_ma: The setting at constant pump current.
            unit: The name of the physical amplifier.
            named: False if `unit` only stands in for a name that was not given.
            profile: A label for records that must stay on one side of a split.
            lit: A mask that marks further channels as dark where it is false.
            noise_figure_db: The noise figure's spectra, if any were read.
            source: Where each record came from. The default is "record 1" and so on.
            simulated: Whether the records were simulated.
            gain_as_read: Whether to accept a gain that misses its setting, or drifts.
            after: On a link, the element after which the output was read.
            fingerprint: A whole number that tells records with equal readings apart.
            time: When each record was read, in any form that `numpy.datetime64` takes.
            total_out_dbm: On a link, a total power that was read.
            osnr_db: On a link, spectra of the OSNR.
            gsnr_db: On a link, spectra of the GSNR.
            ber: On a link, each channel's pre-FEC bit error ratio.
            q_db: On a link, each channel's Q-factor.
            input_stated: On a link, false if `input_dbm` only stands in for the link's launch.
            element_settings: On a link, values by column name, such as `amp2.gain_db`.

        Returns:
            The records.

        Raises:
            InputError: If a shape does not fit, or two channels lie within 1 GHz.
        """
        grid_thz = np.array(frequency_thz, float, ndmin=1)
        order = np.argsort(grid_thz)
        count = len(np.atleast_2d(input_dbm))
        if not np.isfinite(grid_thz).all() or (np.diff(grid_thz[order]) < SAME_CHANNEL_THZ).any():
            raise InputError("frequency_thz must hold finite values at least 1 GHz apart.")

        def fit(name: str, value: Any, dtype: type | str, *channels: int) -> np.ndarray:
            try:
                return np.broadcast_to(np.asarray(value, dtype), (count, *channels))
            except ValueError as error:
                raise InputError(
                    f"{name} must hold values of shape {(count, *channels)}: {error}"
                ) from None

        def spectra(name: str, value: Any, dtype: type = np.float32) -> np.ndarray:
            return fit(name, value, dtype, len(order)).take(order, axis=1)

        def texts(name: str, value: Any) -> np.ndarray:
            return np.array([str(item) for item in fit(name, value, object)], object)

        inputs = spectra("input_dbm", input_dbm)
        mask = spectra("lit", lit, bool) & ~np.isnan(inputs) & ~np.isneginf(inputs)
        inputs[~mask] = DARK_DBM

        def readings(name: str, value: Any) -> np.ndarray:
            array = spectra(name, np.nan if value is None else value)
            array[~mask] = np.nan
            return array

        def optional(name: str, value: Any) -> np.ndarray | None:
            return None if value is None else readings(name, value)

        def numbers(name: str, value: Any) -> np.ndarray:
            return fit(name, value, float).copy()

        if source is None:
            source = [f"record {index + 1}" for index in range(count)]
        return cls(
            frequency_thz=grid_thz[order],
            input_dbm=inputs,
            lit=mask,
            output_dbm=readings("output_dbm", output_dbm),
            noise_figure_db=optional("noise_figure_db", noise_figure_db),
            gain_db=numbers("gain_db", gain_db),
            tilt_db=np.nan_to_num(fit("tilt_db", tilt_db, float)),
            output_power_dbm=numbers("output_power_dbm", output_power_dbm),
            pump_mw=numbers("pump_mw", pump_mw),
            pump_ma=numbers("pump_ma", pump_ma),
            unit=texts("unit", unit),
            named=(fit("unit", unit, object) != "amplifier") & fit("named", named, bool),
            profile=texts("profile", profile),
            source=texts("source", source),
            simulated=fit("simulated", simulated, bool).copy(),
            gain_as_read=fit("gain_as_read", gain_as_read, bool).copy(),
            after=texts("after", after),
            fingerprint=fit("fingerprint", fingerprint, np.int64).copy(),
            time=fit("time", time, TIME_TYPE).copy(),
            total_out_dbm=numbers("total_out_dbm", total_out_dbm),
            osnr_db=optional("osnr_db", osnr_db),
            gsnr_db=optional("gsnr_db", gsnr_db),
            ber=optional("ber", ber),
            q_db=optional("q_db", q_db),
            input_stated=fit("input_stated", input_stated, bool).copy(),
            element_settings={k: numbers(k, v) for k, v in (element_settings or {}).items()},
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join records on the union of their grids.

        Args:
            parts: One or more sets of records. A channel that a part lacks is dark there.

        Returns:
            All the records, in order.
        """
        if len(parts) == 1:
            return parts[0]
        grid_thz = np.unique(np.concatenate([part.frequency_thz for part in parts]))
        grid_thz = grid_thz[np.diff(grid_thz, prepend=0) >= SAME_CHANNEL_THZ]
        ends = np.cumsum([len(part) for part in parts])
        joined: dict[str, Any] = {"frequency_thz": grid_thz, **dict.fromkeys(_OPTIONAL)}
        joined["element_settings"] = {
            key: np.concatenate(
                [p.element_settings.get(key, np.full(len(p), np.nan)) for p in parts]
            )
            for key in dict.fromkeys(key for part in parts for key in part.element_settings)
        }
        for part, end in zip(parts, ends, strict=True):
            columns = np.searchsorted(grid_thz, part.frequency_thz, side="right") - 1
            for name, array in part._arrays().items():
                if name in _BLANK:
                    if joined.get(name) is None:
                        joined[name] = np.full((ends[-1], len(grid_thz)), _BLANK[name], array.dtype)
                    joined[name][end - len(part) : end, columns] = array
        for name in parts[0]._arrays().keys() - joined.keys():
            joined[name] = np.concatenate([getattr(part, name) for part in parts])
        return cls(**joined)

    def __len__(self) -> int:
        return len(self.unit)

    def __getitem__(self, rows: Any) -> Self:
        """The records picked by an index, a slice, a mask or an array of indices."""
        rows = [rows] if isinstance(rows, int | np.integer) else rows
        picked = {k: v[rows] for k, v in self._arrays().items() if k != "frequency_thz"}
        settings = {key: values[rows] for key, values in self.element_settings.items()}
        return replace(self, **picked, element_settings=settings)

    def thinned(self, most: int = 5000) -> Self:
        """Evenly spaced records, for an estimate that does not need them all.

        Args:
            most: No more than this many are kept. The default is ample to fit a few numbers.
        """
        return self[:: len(self) // most + 1]

    def chunks(self) -> Iterator[Self]:
        """The records in order, few enough at a time for work on them to stay in the cache."""
        starts = range(0, len(self), CHUNK_RECORDS)
        return (self[at : at + CHUNK_RECORDS] for at in counted("Blocks", starts, len(starts)))

    def channels(self, columns: Any) -> Self:
        """The same records on some of their channels.

        Args:
            columns: A slice, a mask or an array of indices over the channels.
        """
        spectra: dict[str, Any] = {
            k: v[:, columns] for k, v in self._arrays().items() if k in _BLANK
        }
        return replace(self, frequency_thz=self.frequency_thz[columns], **spectra)

    def by_unit(self) -> dict[str, np.ndarray]:
        """The indices of each unit's records."""
        rows: dict[str, list[int]] = {unit: [] for unit in self.units}
        for index, unit in enumerate(self.unit):
            rows[unit].append(index)
        return {unit: np.array(indices) for unit, indices in rows.items()}

    def __repr__(self) -> str:
        channels, units = len(self.frequency_thz), len(self.units)
        return f"Measurements({len(self)} records, {channels} channels, {units} units)"

    def _repr_html_(self) -> str:
        def extent(values: np.ndarray) -> str:
            values = values[np.isfinite(values)]
            return span([values.min(), values.max()]) if values.size else ""

        measured = self.measured
        input_dbm = np.where(self.lit.any(1), self.total_input_dbm, np.nan)
        output_dbm = np.where(measured.any(1), total_dbm(self.output_dbm, measured), np.nan)
        columns = {
            "lit channels": self.lit.sum(1),
            "total input, dBm": input_dbm,
            "total output, dBm": output_dbm,
            "total gain, dB": np.where(measured.any(1), self.total_gain_db, np.nan),
        }
        rows = [
            [unit, len(own), *(extent(values[own]) for values in columns.values())]
            for unit, own in self.by_unit().items()
        ]
        caption = f"{len(self):,} records on {len(self.frequency_thz)} channels"
        if self.simulated.any():
            caption += f", {self.origin}"
        return html_table(caption, ["unit", "records", *columns], rows)

    def to_dataframe(self) -> "pd.DataFrame":
        """The measurement table, with a row per record. `read_measurements` takes it back."""
        return resolve_name("edfa_jax.formats.writer:table_dataframe")(self)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the records' gain against frequency, or their inputs if they have no outputs.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("edfa_jax.plots:plot_measurements")(self, axes)

    @property
    def units(self) -> tuple[str, ...]:
        """The distinct unit names, sorted."""
        return tuple(sorted(set(self.unit)))

    @property
    def measured(self) -> np.ndarray:
        """Which channels are lit and have an output reading, (records, channels)."""
        return ~np.isnan(self.output_dbm)

    @property
    def constant_power(self) -> np.ndarray:
        """The records taken at constant output power rather than at constant gain."""
        return ~np.isnan(self.output_power_dbm)

    @property
    def pump(self) -> np.ndarray:
        """The pump's setting in mW, or else in mA. NaN in the other control modes."""
        return np.where(np.isnan(self.pump_mw), self.pump_ma, self.pump_mw)

    @property
    def constant_pump(self) -> np.ndarray:
        """The records taken with no control loop, at a set pump power or current."""
        return ~np.isnan(self.pump)

    @property
    def setting_db(self) -> np.ndarray:
        """Each record's setting: the gain in dB, the output in dBm, or 10 log10 of the pump."""
        looped_db = np.where(self.constant_power, self.output_power_dbm, self.gain_db)
        return np.where(self.constant_pump, to_db(self.pump.clip(1e-9)), looped_db)

    @property
    def ratios(self) -> dict[str, np.ndarray]:
        """Those of `osnr_db`, `gsnr_db`, `ber` and `q_db` that the records have, by name."""
        return {name: values for name in RATIOS if (values := getattr(self, name)) is not None}

    @property
    def has_reading(self) -> np.ndarray:
        """The records with an output: a spectrum or, on a link, a total power or a ratio."""
        other = ~np.isnan(self.total_out_dbm)
        for ratio in self.ratios.values():
            other |= ~np.isnan(ratio).all(axis=1)
        return self.measured.any(axis=1) | other & np.isnan(self.setting_db)

    @property
    def total_input_dbm(self) -> np.ndarray:
        """The summed input of each record's lit channels, (records,)."""
        return total_dbm(self.input_dbm, self.lit)

    @property
    def total_gain_db(self) -> np.ndarray:
        """Total output over total input as read, on the channels that have both."""
        measured = self.measured
        return total_dbm(self.output_dbm, measured) - total_dbm(self.input_dbm, measured)

    @property
    def nominal_gain_db(self) -> np.ndarray:
        """The total gain that each record's setting asks for. It is NaN at constant pump."""
        return np.where(
            self.constant_power, self.output_power_dbm - self.total_input_dbm, self.gain_db
        )

    @property
    def fullest(self) -> int:
        """The index of the first record with the most readings."""
        return int(self.measured.sum(1).argmax())

    @property
    def origin(self) -> str:
        """Whether the records were measured or simulated, in words."""
        if not self.simulated.any():
            return "measured"
        return "simulated" if self.simulated.all() else "measured and simulated"

    def check_settings(self) -> None:
        """Check that every record states how its amplifier was controlled.

        Raises:
            InputError: If one does not.
        """
        if (missing := np.isnan(self.setting_db)).any():
            raise InputError(
                f"{self.source[missing.argmax()]}: the record has no setting. Give `gain_db` for "
                "a constant-gain amplifier, `output_power_dbm` for a constant-output one, or "
                "`pump_mw` or `pump_ma` for one at constant pump."
            )

    def _arrays(self) -> dict[str, np.ndarray]:
        """The fields that hold an array, by name."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
