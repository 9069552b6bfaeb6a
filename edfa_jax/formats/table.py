"""The measurement table: one row per spectrum, with `in_` and `out_` columns per channel."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from edfa_jax.data.measurements import SAME_CHANNEL_THZ, Measurements
from edfa_jax.data.misorder import MISORDER_ADVICE, misorder
from edfa_jax.errors import InputError, warn
from edfa_jax.formats.labels import (
    ELEMENT_SETTING,
    LABELS,
    LOSSES,
    TOTAL,
    check_columns,
    link_columns,
    read_labels,
    read_loss_db,
)
from edfa_jax.formats.rows import TableRows
from edfa_jax.formats.times.columns import is_time_column
from edfa_jax.units import is_optical, nm_to_thz

MAX_CHANNELS = 4000
"""A judgment: it covers the C and L bands in 3 GHz bins, and `benchmarks/limits.py` trains on as
many."""
TRACE_COLUMN = "input_file"
"""The column in which `edfa traces` names each row's input trace. It is not read."""
OFF_DBM = -90.0
"""Inputs at or below this, such as -99 or -999, are an instrument's way to say "dark"."""

CHANNEL = re.compile(
    r"(in|out|nf|osnr|gsnr|std|(?:ber|q)(?=_?\d{3}))_?(\d+(?:\.\d*)?)_?(thz|ghz|nm)?(?:_dbm?)?"
)
"""A channel's column: its kind, its frequency or wavelength, and any unit. "Q1" is none."""
EXTRAS = {"nf": "noise_figure_db", "osnr": "osnr_db", "gsnr": "gsnr_db", "ber": "ber", "q": "q_db"}
"""Readings that any of the channels may have: each column's prefix, and its field."""
_ABOVE_ASE_DBM = -33.0
"""Channels that enter above this leave an amplifier well above its ASE. A judgment: in weaker
records, a dark channel's ASE may pass for a lit output."""
_LIT_WITHIN_DB = 3.0
"""An output this close to the mean of the lit ones is taken as lit. A judgment: ASE lies lower."""


def is_channel(column: str) -> bool:
    """Whether a column belongs to a channel."""
    return CHANNEL.fullmatch(column) is not None


def is_predicted(block: TableRows) -> bool:
    """Whether a table has standard deviations, as `edfa predict` writes them."""
    return any(column.startswith("std") and is_channel(column) for column in block.frame)


@dataclass(frozen=True)
class TableColumns:
    """Which columns hold each channel. The mappings go from a column to its channel's index."""

    frequency_thz: np.ndarray
    inputs: dict[str, int]
    outputs: dict[str, int]
    extras: dict[str, dict[str, int]]
    """The columns of noise figures, OSNR, GSNR, BER and Q, by their field."""
    labels: list[str]
    """The other columns of numbers and names that are read."""
    predicted: bool

    @classmethod
    def of(cls, block: TableRows, outputs: bool, link_thz: np.ndarray | None = None) -> Self:
        """Read the header of a table. Given its link's channels, the table needs no inputs."""
        matches = [match for column in block.frame if (match := CHANNEL.fullmatch(column))]
        others = [
            column
            for column in block.frame
            if not (is_channel(column) or is_time_column(column) or column == TRACE_COLUMN)
        ]
        of_link = link_columns(block, others)
        check_columns(block, [c for c in others if c not in of_link], (*LABELS, *LOSSES))
        inputs = [match for match in matches if match[1] == "in"]
        if inputs:
            grid_thz = _frequencies(inputs, block.name)
        elif link_thz is None:
            raise InputError(f"{block.name}: there is no input column, such as `in_191.35`.")
        else:
            grid_thz = np.unique(_frequencies(matches, block.name)) if matches else link_thz[:1]
        if len(grid_thz) > MAX_CHANNELS:
            raise InputError(f"{block.name}: a table may hold at most {MAX_CHANNELS} channels.")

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

        predicted = outputs and is_predicted(block)
        if predicted:
            message = "its `std_` columns mark the outputs as a model's predictions, not readings."
            warn("predicted_table", f"{block.name}: {message}")
        extras = {field: columns(kind) for kind, field in EXTRAS.items()}
        labels = [*LABELS, *LOSSES, *(column for column in of_link if outputs or column != TOTAL)]
        layout = cls(grid_thz, columns("in"), columns("out"), extras, labels, predicted)
        unmatched = set(layout.inputs.values()) - set(layout.outputs.values())
        if layout.outputs and unmatched:
            column = inputs[min(unmatched)][0]
            raise InputError(f"{block.name}: `{column}` has no `out_` column to match.")
        return layout

    def read(self, block: TableRows, default_unit: str) -> Measurements:
        """The records in a block of rows."""
        inputs, outputs = self._powers(block)
        input_loss_db, output_loss_db = (_whole_loss_db(block, column) for column in LOSSES)
        inputs = np.where(inputs > OFF_DBM, inputs + input_loss_db[:, None], np.nan)
        outputs = None if outputs is None else outputs + output_loss_db[:, None]
        fields = read_labels(block, default_unit)
        fields["input_stated"] = bool(self.inputs)
        fields["simulated"] = np.logical_or(fields["simulated"], self.predicted)
        for field, columns in self.extras.items():
            if (values := self._readings(block, columns)) is not None:
                fields[field] = np.where(np.isneginf(values), np.nan, values)
        if TOTAL in self.labels:
            total_dbm = block.numbers([TOTAL])[:, 0]
            fields[TOTAL] = np.where(total_dbm > OFF_DBM, total_dbm + output_loss_db, np.nan)
        settings = filter(ELEMENT_SETTING.fullmatch, self.labels)
        fields["element_settings"] = {column: block.finite(column, np.nan) for column in settings}
        return Measurements.from_arrays(self.frequency_thz, inputs, outputs, **fields)

    def _powers(self, block: TableRows) -> tuple[np.ndarray, np.ndarray | None]:
        """The inputs and outputs as read. With no input columns, every input is 0 dBm."""
        inputs, outputs = self._readings(block, self.inputs), self._readings(block, self.outputs)
        if inputs is None:
            block.refuse_short(block.absent(list(filter(is_channel, block.frame))).sum(axis=1) > 0)
            inputs = np.zeros((len(block.frame), len(self.frequency_thz)))
            return inputs, None if outputs is None else np.where(np.isinf(outputs), np.nan, outputs)
        self._check_short_rows(block, inputs > OFF_DBM, outputs)
        if outputs is not None:
            self._check_pairs(block, inputs, outputs)
        elif np.isneginf(inputs).any():
            row = block.sources[np.isneginf(inputs).any(axis=1).argmax()]
            message = f"{row}: inputs such as NaN or n/a are taken as dark channels."
            warn("missing_inputs", message)
        return inputs, outputs

    def _readings(self, block: TableRows, columns: dict[str, int]) -> np.ndarray | None:
        """Some columns' numbers as (rows, channels), with NaN for channels that have no column."""
        if not columns:
            return None
        values = np.full((len(block.frame), len(self.frequency_thz)), np.nan)
        values[:, list(columns.values())] = block.numbers(list(columns))
        return values

    def _check_pairs(self, block: TableRows, inputs: np.ndarray, outputs: np.ndarray) -> None:
        """Each output must stand against its own input, and no reading may be lost."""
        input_dbm, output_dbm = (np.where(x > OFF_DBM, x, np.nan) for x in (inputs, outputs))
        order, lit = np.argsort(self.frequency_thz), ~np.isnan(input_dbm)
        if fault := misorder(input_dbm[:, order], output_dbm[:, order]):
            raise InputError(f"{block.name}: {fault}. {MISORDER_ADVICE}")
        advice = "Give the power in dBm, or leave the cell empty."
        lost = np.isneginf(inputs) & ~np.isnan(output_dbm)
        block.refuse(lost, list(self.inputs), f"The channel has an output. {advice}")
        lost = (lit & np.isneginf(outputs))[:, list(self.outputs.values())]
        block.refuse(lost, list(self.outputs), f"The channel is lit. {advice}")
        block.refuse(
            _lost_inputs(input_dbm, output_dbm),
            list(self.inputs),
            "That marks a dark channel, yet its output is as strong as a lit one's. Give its "
            "input, or empty its `out_` cell too.",
        )

    def _check_short_rows(
        self, block: TableRows, lit: np.ndarray, outputs: np.ndarray | None
    ) -> None:
        """A row may stop early only where the rest of it is known to be empty."""
        short: np.ndarray = block.absent([*self.inputs, *LABELS]).sum(axis=1) > 0
        for columns in (self.outputs, self.extras["noise_figure_db"]):
            short |= (block.absent(list(columns)) & lit[:, list(columns.values())]).any(axis=1)
        if outputs is not None:
            shifted = (lit != (outputs > OFF_DBM)).any(axis=1)
            short |= shifted & block.absent(list(self.outputs)).any(axis=1)
        block.refuse_short(short)


def _lost_inputs(input_dbm: np.ndarray, output_dbm: np.ndarray) -> np.ndarray:
    """The dark channels whose output is too strong to be ASE or a monitor's floor."""
    both = ~np.isnan(input_dbm + output_dbm)
    count = np.where(both.any(axis=1), both.sum(axis=1), np.nan)
    level_in_dbm, level_out_dbm = (
        x.sum(axis=1, where=both) / count for x in (input_dbm, output_dbm)
    )
    least_dbm = np.where(level_in_dbm > _ABOVE_ASE_DBM, level_out_dbm - _LIT_WITHIN_DB, np.inf)
    return np.isnan(input_dbm) & (output_dbm > least_dbm[:, None])


def _whole_loss_db(block: TableRows, column: str) -> np.ndarray:
    """A column of losses, which must be filled in on every row or on none.

    A loss that only some rows state may be meant for all of them, or for those alone.
    """
    if column in block and block.frame[column].notna().any():
        empty = block.frame[column].isna().to_numpy()
        block.refuse(empty, [column], "Fill it in on every row, with 0 where there is no loss.")
    return read_loss_db(block, column)


def _frequencies(matches: list[re.Match[str]], name: str) -> np.ndarray:
    """The frequency that each column names. The size of the number tells THz, GHz and nm apart."""
    values = np.array([float(match[2]) for match in matches])
    thz, in_nm = values.copy(), (values >= 1000) & (values <= 2000)
    thz[values > 2000] /= 1000
    thz[in_nm] = nm_to_thz(values[in_nm])
    for match, value in zip(matches, thz, strict=True):
        if not is_optical(value):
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
