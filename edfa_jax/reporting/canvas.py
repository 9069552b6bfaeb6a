"""The look that all figures share."""

from matplotlib.axes import Axes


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
