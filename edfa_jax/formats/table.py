"""The measurement table: one row per spectrum, with `in_` and `out_` columns per channel."""

import difflib
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import SAME_CHANNEL_THZ, SETTINGS, Measurements
from edfa_jax.data.misorder import MISORDER_ADVICE, misorder
from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files.kinds import TRACE_COLUMN
from edfa_jax.formats import times
from edfa_jax.formats.sheet import Block
from edfa_jax.units import nm_to_thz

MAX_CHANNELS = 4000
OFF_DBM = -90.0
"""Inputs at or below this, such as -99 or -999, are an instrument's way to say "dark"."""

CHANNEL = re.compile(r"(in|out|nf|osnr|gsnr|std)_?(\d+(?:\.\d*)?)_?(thz|ghz|nm)?(?:_dbm?)?")
LABELS = (*SETTINGS, "tilt_db", "unit", "profile", "origin", "after", "gain_as_read")
LOSSES = ("input_loss_db", "output_loss_db")
"""Between the amplifier's ports and the instruments. They are added back to the readings."""
EXTRAS = {"nf": "noise_figure_db", "osnr": "osnr_db", "gsnr": "gsnr_db"}
"""Readings that any of the channels may have: each column's prefix, and its field."""
_TOTAL = "total_out_dbm"
_RARE = (*LOSSES, "gain_as_read")
"""A stranger is taken for one of these only if it says so: `output_dbm` is some other column."""
_MAX_LOSS_DB = 100.0
_WORDS = {  # For each column of words: how yes is spelled, how no is, and the advice.
    "origin": (
        r"(sim|synth|predict|model|generat).*",
        r"(meas|exp|real|lab|bench|field).*|",
        "Write `measured` or `simulated`.",
    ),
    "gain_as_read": (r"y(es)?|true|x|1(\.0)?", r"no?|false|0(\.0)?|", "Write `yes` or `no`."),
}
_ELEMENT_SETTING = re.compile(r".+\.[a-z][a-z_]*_(dbm?|mw|ma|km)")
_NEAR_ELEMENT_SETTING = re.compile(r"(.+?)[._]+(gain|tilt|loss)(_db)?")


def is_channel(column: str) -> bool:
    """Whether a column belongs to a channel."""
    return CHANNEL.fullmatch(column) is not None


@dataclass(frozen=True)
class Layout:
    """Which columns hold each channel. The mappings go from a column to its channel's index."""

    frequency_thz: np.ndarray
    inputs: dict[str, int]
    outputs: dict[str, int]
    extras: dict[str, dict[str, int]]
    """The columns of noise figures, OSNR and GSNR, by their field."""
    labels: list[str]
    """The other columns of numbers and names that are read."""
    predicted: bool
    """Whether the outputs stand beside standard deviations, as `edfa predict` writes them."""

    @classmethod
    def of(cls, block: Block, outputs: bool) -> Self:
        """Read the header of a table."""
        matches = [match for column in block.frame if (match := CHANNEL.fullmatch(column))]
        apart = (*times.COLUMNS, TRACE_COLUMN)
        others = [c for c in block.frame if not is_channel(c) and c not in apart]
        of_link = _link_columns(block, others)
        check_columns(block, [c for c in others if c not in of_link], (*LABELS, *LOSSES))
        inputs = [match for match in matches if match[1] == "in"]
        if not inputs:
            raise InputError(f"{block.name}: there is no input column, such as `in_191.35`.")
        if len(inputs) > MAX_CHANNELS:
            raise InputError(f"{block.name}: a table may hold at most {MAX_CHANNELS} channels.")
        grid_thz = _frequencies(inputs, block.name)

        def columns(kind: str) -> dict[str, int]:
            found: dict[int, str] = {}
            chosen = [m for m in matches if m[1] == kind and (outputs or kind == "in")]
            for match, thz in zip(chosen, _frequencies(chosen, block.name), strict=True):
                index = int(np.argmax(np.abs(grid_thz - thz) < SAME_CHANNEL_THZ))
                if abs(grid_thz[index] - thz) >= SAME_CHANNEL_THZ:
                    raise InputError(f"{block.name}: `{match[0]}` has no `in_` column to match.")
                if found.setdefault(index, match[0]) != match[0]:
                    raise InputError(
                        f"{block.name}: `{found[index]}` and `{match[0]}` name the same channel."
                    )
            return {column: index for index, column in found.items()}

        predicted = outputs and any(match[1] == "std" for match in matches)
        if predicted:
            message = "its `std_` columns mark the outputs as a model's predictions, not readings."
            warnings.warn(f"{block.name}: {message}", InputWarning, stacklevel=2)
        extras = {field: columns(kind) for kind, field in EXTRAS.items()}
        labels = [*LABELS, *LOSSES, *(column for column in of_link if outputs or column != _TOTAL)]
        layout = cls(grid_thz, columns("in"), columns("out"), extras, labels, predicted)
        unmatched = set(layout.inputs.values()) - set(layout.outputs.values())
        if layout.outputs and unmatched:
            column = inputs[min(unmatched)][0]
            raise InputError(f"{block.name}: `{column}` has no `out_` column to match.")
        return layout

    def read(self, block: Block, default_unit: str) -> Measurements:
        """The records in a block of rows."""
        inputs = block.numbers(list(self.inputs))
        lit = inputs > OFF_DBM
        outputs = self._readings(block, self.outputs)
        self._check_short_rows(block, lit, outputs)
        if outputs is not None:
            advice = "Give the power in dBm, or leave the cell empty."
            lost = np.isneginf(inputs) & (outputs > OFF_DBM)
            block.refuse(lost, list(self.inputs), f"The channel has an output. {advice}")
            lost = (lit & np.isneginf(outputs))[:, list(self.outputs.values())]
            block.refuse(lost, list(self.outputs), f"The channel is lit. {advice}")
        elif np.isneginf(inputs).any():
            row = block.sources[np.isneginf(inputs).any(axis=1).argmax()]
            message = f"{row}: inputs such as NaN or n/a are taken as dark channels."
            warnings.warn(message, InputWarning, stacklevel=2)
        input_loss_db, output_loss_db = (read_loss_db(block, column) for column in LOSSES)
        inputs = np.where(lit, inputs + input_loss_db[:, None], np.nan)
        if outputs is not None:
            order = np.argsort(self.frequency_thz)
            if fault := misorder(
                *(s[:, order] for s in (inputs, np.where(outputs > OFF_DBM, outputs, np.nan)))
            ):
                raise InputError(f"{block.name}: {fault}. {MISORDER_ADVICE}")
            outputs += output_loss_db[:, None]
        fields = read_labels(block, default_unit)
        fields["simulated"] = np.logical_or(fields["simulated"], self.predicted)
        for field, columns in self.extras.items():
            if (values := self._readings(block, columns)) is not None:
                fields[field] = np.where(np.isneginf(values), np.nan, values)
        if _TOTAL in self.labels:
            total_dbm = block.numbers([_TOTAL])[:, 0]
            fields[_TOTAL] = np.where(total_dbm > OFF_DBM, total_dbm + output_loss_db, np.nan)
        settings = filter(_ELEMENT_SETTING.fullmatch, self.labels)
        fields["element_settings"] = {column: block.finite(column, np.nan) for column in settings}
        return Measurements.from_arrays(self.frequency_thz, inputs, outputs, **fields)

    def _readings(self, block: Block, columns: dict[str, int]) -> np.ndarray | None:
        if not columns:
            return None
        values = np.full((len(block.frame), len(self.frequency_thz)), np.nan)
        values[:, list(columns.values())] = block.numbers(list(columns))
        return values

    def _check_short_rows(self, block: Block, lit: np.ndarray, outputs: np.ndarray | None) -> None:
        """A row may stop early only where the rest of it is known to be empty."""
        short: np.ndarray = block.absent([*self.inputs, *LABELS]).sum(axis=1) > 0
        for columns in (self.outputs, self.extras["noise_figure_db"]):
            short |= (block.absent(list(columns)) & lit[:, list(columns.values())]).any(axis=1)
        if outputs is not None:
            shifted = (lit != (outputs > OFF_DBM)).any(axis=1)
            short |= shifted & block.absent(list(self.outputs)).any(axis=1)
        block.refuse_short(short)


def read_labels(block: Block, default_unit: str) -> dict:
    """The columns that describe each row, as arguments of `Measurements.from_arrays`."""
    named = block.texts("unit").any()
    return {
        **_read_settings(block),
        "tilt_db": block.finite("tilt_db", 0.0),
        "unit": block.texts("unit", required=True) if named else default_unit,
        "named": named,
        "profile": block.texts("profile"),
        "after": block.texts("after"),
        "simulated": _read_words(block, "origin"),
        "gain_as_read": _read_words(block, "gain_as_read"),
        "source": block.sources,
    }


def read_loss_db(block: Block, column: str) -> np.ndarray:
    """One of `LOSSES`. An empty cell is no loss."""
    loss_db = block.finite(column, np.nan)
    block.refuse(np.abs(loss_db) > _MAX_LOSS_DB, [column], "Expected a loss in dB.")
    return np.nan_to_num(loss_db)


def _read_words(block: Block, column: str) -> np.ndarray:
    """Where a column of `_WORDS` says yes."""
    *spellings, advice = _WORDS[column]
    codes, words = pd.factorize(block.texts(column))
    yes, no = (
        np.array([bool(re.fullmatch(spelling, word.lower())) for word in words], bool)[codes]
        for spelling in spellings
    )
    block.refuse(~yes & ~no, [column], advice)
    return yes


def time_cells(block: Block) -> np.ndarray:
    """Each row's time as text. A date may stand in a column of its own."""
    date, *moments = (block.texts(column) for column in times.COLUMNS)
    moment = next((cells for cells in moments if cells.any()), moments[0])
    if not date.any():
        return moment
    days = (re.sub(r"[ T]00:00:00$", "", day) for day in date)
    joined = [
        f"{day} {clock}".strip() if times.lacks_date(clock) else clock
        for day, clock in zip(days, moment, strict=True)
    ]
    return np.array(joined, object)


def _read_settings(block: Block) -> dict[str, np.ndarray]:
    """Each row's one setting. A pump logged beside a set gain or output is only a reading."""
    settings = {column: block.finite(column, np.nan) for column in SETTINGS[:2]}
    given = np.isfinite(list(settings.values())).sum(axis=0)
    advice = "Give each row either gain_db or output_power_dbm, not both."
    block.refuse(given == 2, ["output_power_dbm"], advice)
    for column in (column for column in SETTINGS[2:] if column in block):
        if given.all():
            message = f"{block.name}: `{column}` is not used, as every row has another setting."
            warnings.warn(message, InputWarning, stacklevel=2)
            continue
        settings[column] = np.where(given, np.nan, block.finite(column, np.nan))
        given += np.isfinite(settings[column])
    stated = [column for column in SETTINGS if column in block]
    block.refuse((given == 0) & given.any(), stated, f"Give each row one of {', '.join(SETTINGS)}.")
    return settings


def _link_columns(block: Block, columns: Sequence[str]) -> list[str]:
    """The total power and the elements' settings, which only a whole link's table has."""
    if any(column in block and block.frame[column].notna().any() for column in SETTINGS):
        return []
    found = [c for c in columns if c == _TOTAL or _ELEMENT_SETTING.fullmatch(c)]
    for column in (c for c in columns if c not in found and c not in (*LABELS, *LOSSES)):
        meant = (
            _TOTAL if re.match(r"total_?(out|power|dbm)", column) and _TOTAL not in block else ""
        )
        if near := _NEAR_ELEMENT_SETTING.fullmatch(column):
            plain = near[1] in ("set", "target", "input", "output", "gain")
            meant = "" if plain else f"{near[1]}.{near[2]}_db"
        if meant:
            raise InputError(f"{block.name}: unknown column `{column}`. Did you mean `{meant}`?")
    return found


def check_columns(block: Block, columns: Sequence[str], known: Sequence[str]) -> None:
    """Refuse a column that looks like a misspelt one. Say that the other strangers are unused."""
    strangers = [c for c in columns if c not in known and not c.startswith("unnamed:")]
    settled = any(setting in block for setting in SETTINGS)
    missing = [k for k in known if k not in block and not (settled and k in SETTINGS)]
    for column in strangers:
        if re.match(r"(in|out|nf|osnr|gsnr)(put)?_?\d", column):
            raise InputError(
                f"{block.name}: cannot read the column `{column}`. Name channels like "
                "`in_191.35` and `out_191.35`, in THz, GHz or nm, and give their powers in dBm."
            )
        likely = [k for k in missing if k not in _RARE or re.search("los|read|tap", column)]
        close = difflib.get_close_matches(column, likely, n=1, cutoff=0.72)
        stem = column.split("_")[0]
        close = close or [k for k in likely if k.split("_")[0] == stem]
        if close:
            raise InputError(f"{block.name}: unknown column `{column}`. Did you mean `{close[0]}`?")
    if strangers:
        message = f"{block.name}: these columns are not used: {', '.join(strangers[:10])}."
        warnings.warn(message, InputWarning, stacklevel=2)


def _frequencies(matches: list[re.Match[str]], name: str) -> np.ndarray:
    """The frequency that each column names. The size of the number tells THz, GHz and nm apart."""
    values = np.array([float(match[2]) for match in matches])
    thz, in_nm = values.copy(), (values >= 1000) & (values <= 2000)
    thz[values > 2000] /= 1000
    thz[in_nm] = nm_to_thz(values[in_nm])
    for match, value in zip(matches, thz, strict=True):
        if not 149 < value < 300:
            raise InputError(
                f"{name}: `{match[0]}` does not name an optical channel. Give its frequency "
                "or wavelength, as in `in_191.35`, `in_191350` or `in_1566.72`."
            )
    if in_nm.any():
        # Wavelengths are rounded. Where all round to a standard grid, that grid was meant.
        decimals = max(len(match[2].partition(".")[2]) for match in matches)
        slack_thz = (0.51 * 10.0**-decimals * thz / values)[in_nm]
        for step_thz in (0.05, 0.025, 0.0125, 0.00625):
            snapped = np.round(thz[in_nm] / step_thz) * step_thz
            if (np.abs(snapped - thz[in_nm]) <= np.minimum(slack_thz, step_thz / 4)).all():
                thz[in_nm] = snapped
                break
    return thz.round(6)
