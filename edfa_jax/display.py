"""The short tables that a notebook shows for models, measurements and results.

This module needs neither pandas nor matplotlib, so that any layer can use it.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from numbers import Integral, Real
from typing import Any, TypeAlias

Axes: TypeAlias = Any
"""Matplotlib's axes, for the annotations of layers that must not import it."""

MAX_ROWS = 12
"""A judgment: enough rows to see a pattern, and few enough to leave the next cell in view."""


def html_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """An HTML table for a `_repr_html_` method. All text is escaped.

    Args:
        caption: A line that says what the table shows.
        header: The name of each column.
        rows: The cells of each row. A float is shown to six significant digits, so round it
            first for fewer. None and NaN are left empty, and anything else is shown with `str`.

    Returns:
        The table, cut to `MAX_ROWS` rows with a note of how many more there are.
    """
    lines = ["<table>", f"<caption>{escape(caption)}</caption>"]
    lines.append(f"<thead>{_row('th', header)}</thead>")
    lines += ["<tbody>", *(_row("td", row) for row in rows[:MAX_ROWS]), "</tbody>"]
    if (more := len(rows) - MAX_ROWS) > 0:
        note = f"{more:,} more {'row' if more == 1 else 'rows'}"
        lines.append(f'<tfoot><tr><td colspan="{len(header)}">{note}</td></tr></tfoot>')
    return "\n".join([*lines, "</table>"])


def rows_table(caption: str, rows: Sequence[Mapping[str, object]], decimals: int = 4) -> str:
    """An `html_table` of rows that map column names to cells, as a DataFrame takes them.

    Args:
        caption: A line that says what the table shows.
        rows: They all have the same columns.
        decimals: Floats are rounded to this many.
    """
    cells = [
        [round(cell, decimals) if isinstance(cell, float) else cell for cell in row.values()]
        for row in rows
    ]
    return html_table(caption, list(rows[0]) if rows else [], cells)


def span(extent: Iterable[float]) -> str:
    """The two ends of a range to one decimal, or the one figure that they share."""
    return " to ".join(dict.fromkeys(f"{round(end, 1) + 0:g}" for end in extent))


def _row(tag: str, cells: Sequence[object]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(_text(cell))}</{tag}>" for cell in cells) + "</tr>"


def _text(cell: object) -> str:
    """A cell as plain text."""
    if isinstance(cell, Real) and not isinstance(cell, Integral):
        return "" if math.isnan(cell) else f"{float(cell):g}"
    return "" if cell is None else str(cell)
