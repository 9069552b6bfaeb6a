"""What all figures share: their look, and how they become files."""

import io
from typing import Literal

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure


def prepare(axes: Axes | None, x_label: str, y_label: str) -> Axes:
    """Label and style the axes given, or those of a new pyplot figure."""
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(layout="constrained")[1]
    axes.set(xlabel=x_label, ylabel=y_label)
    if axes.get_xscale() == axes.get_yscale() == "linear":
        axes.ticklabel_format(useOffset=False)
    axes.grid(color="#e3e7ec")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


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
