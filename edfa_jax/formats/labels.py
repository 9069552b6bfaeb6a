"""The columns that describe a row of a table: its unit, settings, losses and origin."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd

from edfa_jax.data.measurements import SETTINGS
from edfa_jax.errors import InputError, warn
from edfa_jax.formats.rows import TableRows

LABELS = (*SETTINGS, "tilt_db", "unit", "profile", "origin", "after", "gain_as_read")
LOSSES = ("input_loss_db", "output_loss_db")
"""Between the amplifier's ports and the instruments. They are added back to the readings."""
TOTAL = "total_out_dbm"
ELEMENT_SETTING = re.compile(r".+\.[a-z][a-z_]*_(dbm?|mw|ma|km)")
"""A column that sets an element of a link, such as `amp2.gain_db`."""

_NEAR_ELEMENT_SETTING = re.compile(
    r"(?!set|target|input|output|gain)(.+?)[._]+(gain|tilt|loss)(_db)?"
)
"""A column that was probably meant as one, such as `amp2_gain`."""
_RARE = (*LOSSES, "gain_as_read")
"""An unknown column is taken for one of these only if it speaks of a loss, a tap or a reading.
`output_dbm` is close in spelling, but is some other column."""
_SYNONYMS = {
    "unit": r"(amp(lifier)?|edfa|device|dut|module|serial|sn|s/n)(_?(id|name|no|nr|number))?\.?",
    "tilt_db": r".*tilt.*|(gain_)?slope(_db)?",
    "after": r"(element|monitor|location|position|point|node|where)(_(id|name))?",
}
"""Other names that people give these columns. Left unused, such a column would pool rows that
differ."""
_LEAST_PUMP = 5.0
"""A fraction below this is taken for watts, amperes, or a number with a point between thousands. A
judgment: no amplifier runs on so few mW or mA."""
_MAX_LOSS_DB = 100.0
"""A judgment: a larger number is no tap's loss in dB."""
_WORDS = {  # For each column of words: how yes is spelled, how no is, and the advice.
    "origin": (
        r"(sim|synth|predict|model|generat).*",
        r"(meas|exp|real|lab|bench|field).*|",
        "Write `measured` or `simulated`.",
    ),
    "gain_as_read": (r"y(es)?|true|x|1(\.0)?", r"no?|false|0(\.0)?|", "Write `yes` or `no`."),
}


def read_labels(block: TableRows, default_unit: str) -> dict:
    """The columns that describe each row, as arguments of `Measurements.from_arrays`."""
    named = block.texts("unit").any()
    return {
        **_read_settings(block),
        "tilt_db": block.finite("tilt_db", 0.0),
        "unit": _read_names(block, "unit", required=True) if named else default_unit,
        "named": named,
        "profile": _read_names(block, "profile"),
        "after": _read_names(block, "after"),
        "simulated": read_simulated(block),
        "gain_as_read": _read_words(block, "gain_as_read"),
        "source": block.sources,
    }


def read_simulated(block: TableRows) -> np.ndarray:
    """Which rows say in their `origin` that they were simulated."""
    return _read_words(block, "origin")


def read_loss_db(block: TableRows, column: str) -> np.ndarray:
    """One of `LOSSES`. An empty cell is no loss."""
    loss_db = block.finite(column, np.nan)
    block.refuse(np.abs(loss_db) > _MAX_LOSS_DB, [column], "Expected a loss in dB.")
    return np.nan_to_num(loss_db)


def _read_words(block: TableRows, column: str) -> np.ndarray:
    """Which rows say yes, in one of the columns of `_WORDS`."""
    *spellings, advice = _WORDS[column]
    codes, words = pd.factorize(block.texts(column))
    yes, no = (
        np.array([bool(re.fullmatch(spelling, word.lower())) for word in words], bool)[codes]
        for spelling in spellings
    )
    block.refuse(~yes & ~no, [column], advice)
    return yes


def _read_names(block: TableRows, column: str, required: bool = False) -> np.ndarray:
    """Text with its accents composed, whichever way the system stored them."""
    codes, names = pd.factorize(block.texts(column, required))
    return np.array([unicodedata.normalize("NFC", name) for name in names], object)[codes]


def _read_settings(block: TableRows) -> dict[str, np.ndarray]:
    """Each row's one setting. A pump logged beside a set gain or output is only a reading."""
    settings, given = {}, np.zeros(len(block.frame), bool)
    for column in (stated := [column for column in SETTINGS if column in block]):
        pump = column.startswith("pump")
        if pump and given.all():
            message = f"{block.name}: `{column}` is not used, as every row has another setting."
            warn("unused_columns", message)
            continue
        values = block.numbers([column])[:, 0]
        own = np.isfinite(values) & ~(given & pump)
        block.refuse(
            own & given, [column], "Give each row either gain_db or output_power_dbm, not both."
        )
        settings[column], given = np.where(own, values, np.nan), given | own
        if pump:
            tiny = (np.abs(settings[column]) < _LEAST_PUMP) & (settings[column] % 1 != 0)
            block.refuse(tiny, [column], "Give it in mW or mA, with no mark between thousands.")
    if any(block.frame[column].notna().any() for column in stated):
        block.refuse(~given, stated, f"Give each row one of {', '.join(SETTINGS)}.")
    return settings


def link_columns(block: TableRows, columns: Sequence[str]) -> list[str]:
    """The total power and the elements' settings, which only a whole link's table has."""
    if any(column in block and block.frame[column].notna().any() for column in SETTINGS):
        return []
    found = [c for c in columns if c == TOTAL or ELEMENT_SETTING.fullmatch(c)]
    for column in (c for c in columns if c not in (*found, *LABELS, *LOSSES)):
        if near := _NEAR_ELEMENT_SETTING.fullmatch(column):
            raise _unknown(block, column, f"{near[1]}.{near[2]}_db")
        if re.match(r"total_?(out|power|dbm)", column) and TOTAL not in block:
            raise _unknown(block, column, TOTAL)
    return found


def check_columns(block: TableRows, columns: Sequence[str], known: Sequence[str]) -> None:
    """Refuse a column that looks like a misspelt one, and warn that other unknown ones are
    unused."""
    unknown = [c for c in columns if c not in known and not c.startswith("unnamed:")]
    has_setting = any(setting in block for setting in SETTINGS)
    missing = [
        k for k in known if k not in block and not (has_setting and k in (*SETTINGS, "after"))
    ]
    for column in unknown:
        if re.match(r"(in|out|nf|osnr|gsnr)(put)?_?\d|(ber|q)_?\d{3}", column):
            raise InputError(
                f"{block.name}: cannot read the column `{column}`. Name channels like "
                "`in_191.35` and `out_191.35`, in THz, GHz or nm, and give their powers in dBm."
            )
        if meant := _meant(column, missing, varies=block.frame[column].nunique() > 1):
            raise _unknown(block, column, meant)
    if unknown:
        message = f"{block.name}: these columns are not used: {', '.join(unknown[:10])}."
        warn("unused_columns", message)


def _meant(column: str, missing: list[str], varies: bool) -> str | None:
    """The missing column that an unknown one may stand for, if any."""
    likely = [k for k in missing if k not in _RARE or re.search("los|read|tap", column)]
    related = [k for k in likely if k.split("_")[0] == column.split("_")[0]]
    related += [k for k in likely if varies and re.fullmatch(_SYNONYMS.get(k, ""), column)]
    close = difflib.get_close_matches(column, likely, n=1, cutoff=0.72)
    return next(iter(close or difflib.get_close_matches(column, related, n=1, cutoff=0)), None)


def _unknown(block: TableRows, column: str, meant: str) -> InputError:
    """The error for a column that looks like a misspelling of `meant`."""
    return InputError(
        f"{block.name}: unknown column `{column}`. Did you mean `{meant}`? If not, remove it."
    )
