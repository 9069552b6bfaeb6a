"""One self-contained HTML page: a verdict, sections of text, tables and figures, and provenance.

Everything given to it is plain text, and stays text in the page.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Literal, NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure


class Table(NamedTuple):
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
    blocks: Sequence[str | Table | Picture]
    folded: bool = False


def to_png(figure: Figure) -> bytes:
    """Draw a figure. The same figure gives the same bytes."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def to_vector(figure: Figure, form: Literal["svg", "pdf"]) -> bytes:
    """Draw a figure with no date in it, and with the embedded fonts that publishers ask for."""
    buffer = io.BytesIO()
    undated = {"Date" if form == "svg" else "CreationDate": None}
    with matplotlib.rc_context({"svg.hashsalt": "edfa-jax", "pdf.fonttype": 42}):
        figure.savefig(buffer, format=form, metadata=undated)
    return buffer.getvalue()


def literal(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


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
        title=title,
        verdict=verdict,
        headlines=headlines or {},
        warnings=warnings,
        sections=[section for section in sections if section.blocks],
        provenance={**provenance, "Made with": f"edfa-jax {version('edfa-jax')}"},
    )
