"""One self-contained HTML page: a verdict, sections of text, tables and figures, and provenance.

Everything given to it is plain text, and stays text in the page. A name between
backticks is set as code.
"""

import base64
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import zip_longest
from typing import NamedTuple

import jinja2


class PageTable(NamedTuple):
    """Rows under a header. Cells are shown with `str`."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Picture(NamedTuple):
    """A PNG image, and the caption that says what it shows."""

    png: bytes
    caption: str


class Section(NamedTuple):
    """Paragraphs, tables and pictures under a heading. A `folded` section opens on a click."""

    heading: str
    blocks: Sequence[str | PageTable | Picture]
    folded: bool = False


def _column_classes(table: PageTable) -> list[dict[str, str]]:
    """Each column's attributes, by which words are aligned left and numbers right."""
    columns = zip_longest(table.header, *table.rows, fillvalue="")
    has_numbers = [any(re.match(r"[-+]?\d", str(cell)) for cell in cells) for _, *cells in columns]
    return [
        {} if index and numbers else {"class": "words"} for index, numbers in enumerate(has_numbers)
    ]


def render(
    title: str,
    verdict: str,
    sections: Sequence[Section],
    provenance: Mapping[str, object],
    *,
    headlines: Mapping[str, str] | None = None,
    warnings: Sequence[str] = (),
) -> str:
    """The page. `headlines` are the few figures shown large under the verdict, by label."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("edfa_jax.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["base64"] = lambda png: base64.b64encode(png).decode()
    return pages.get_template("page.html").render(
        column_classes=_column_classes,
        title=title,
        verdict=verdict,
        headlines=headlines or {},
        warnings=warnings,
        sections=[section for section in sections if section.blocks],
        provenance={**provenance, "Made with": f"edfa-jax {version('edfa-jax')}"},
    )
