"""What an element can add to the result of `evaluate`: warnings, and rows of tables."""

from typing import Any, NamedTuple

from edfa_jax.errors import Diagnostic


class TableRow(NamedTuple):
    """An element's row in one of a result's tables.

    Attributes:
        table: The table's name, such as `amplifiers`.
        fields: The row's values by column. The result adds the element's number and label.
    """

    table: str
    fields: dict[str, Any]


Finding = Diagnostic | TableRow
"""Anything that `Element.review` may yield."""
