"""Figures of a network's result: its map, its margins, and each line's spectrum."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from edfa_jax.reporting.drawing import literal, prepare
from linkopt.network.network import Network
from linkopt.network.results import NetworkResult
from linkopt.reporting.network_wording import limiting_lines

_BLUE, _GRAY = "#0b6aa8", "#7a8591"
_MOST_NAMES = 100
"""More names than this would hide a map."""
_APART = 0.008
"""The two directions between two nodes are drawn this share of the map apart."""
_LAYOUT_STEPS = 100
"""Of stress majorization, which hardly moves a node after about 50."""


def plot_map(result: NetworkResult, axes: Axes | None = None) -> Axes:
    """Draw each line in the color of its worst margin, and thick if it limits the network's."""
    network, axes = result.network, prepare(axes, "", "")
    places, shares = _places(network), limiting_lines(result)
    margins_db = np.array([row["min_margin_db"] for row in result.lines], float)
    finite = margins_db[np.isfinite(margins_db)]
    least_db = finite.min() if len(finite) else 0
    scale = Normalize(least_db, finite.max(initial=least_db + 1))  # Never magnify rounding.
    colors = ScalarMappable(
        scale, colormaps["viridis"].with_extremes(under="#b3261e", bad="#d5dae0")
    )
    size = np.ptp(list(places.values()), axis=0).max()
    margins_db = np.nan_to_num(margins_db, nan=np.nan, posinf=1e3, neginf=-1e3)
    for line, margin_db in zip(network.lines, margins_db, strict=True):
        ends = np.array([places[line.start], places[line.end]])
        x, y = ends[1] - ends[0]
        ends = ends + _APART * size * np.array([y, -x]) / (np.hypot(x, y) or 1)
        width = 4 if line.name in shares else 1.5
        axes.plot(*ends.T, color=colors.to_rgba(margin_db), linewidth=width, solid_capstyle="butt")
    axes.plot(*np.transpose(list(places.values())), "o", color="#222", markersize=4)
    halo = [withStroke(linewidth=3, foreground="white")]
    for name, (x, y) in places.items() if len(places) <= _MOST_NAMES else ():
        points = 9 if len(places) < _MOST_NAMES / 4 else 6
        axes.annotate(
            literal(name),
            (x, y),
            (4, 9),
            textcoords="offset points",
            fontsize=points,
            path_effects=halo,
        )
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    axes.figure.colorbar(colors, ax=axes, label="Worst margin on the line, dB", shrink=0.7)
    return axes


def _places(network: Network) -> dict[str, np.ndarray]:
    """Where each node is drawn: as all nodes state, or else as far apart as lines are long."""
    names = list(dict.fromkeys(name for line in network.lines for name in (line.start, line.end)))
    stated = {node.name: (node.longitude, node.latitude) for node in network.nodes}
    places = np.array([stated.get(name, (None, None)) for name in names], float)
    if not np.isnan(places).any() and len(np.unique(places, axis=0)) == len(names):
        return dict(zip(names, places * [np.cos(np.radians(places[:, 1].mean())), 1], strict=True))
    number = {name: index for index, name in enumerate(names)}
    lengths_km = {
        (number[line.start], number[line.end]): 1 + sum(x.distance_km for x in line.link.elements)
        for line in network.lines
    }
    graph = coo_array(
        (list(lengths_km.values()), np.transpose(list(lengths_km))), (len(names),) * 2
    )
    apart_km = shortest_path(graph.tocsr(), directed=False)
    apart_km = np.nan_to_num(apart_km, posinf=1.2 * apart_km[np.isfinite(apart_km)].max())
    # Classical scaling gives the start, which the Guttman transform then improves.
    centering = np.eye(len(names)) - 1 / len(names)
    values, vectors = np.linalg.eigh(-centering @ apart_km**2 @ centering / 2)
    places = (vectors * np.sqrt(values.clip(1e-3 * values.max())))[:, [-1, -2]]
    for _ in range(_LAYOUT_STEPS):
        ratio = apart_km / np.linalg.norm(places[:, None] - places, axis=2).clip(1e-9)
        places = (ratio.sum(1)[:, None] * places - ratio @ places) / len(names)
    return dict(zip(names, places, strict=True))


def plot_margins(result: NetworkResult, axes: Axes | None = None) -> Axes:
    """Draw each lightpath's margin from the worst to the best, beside any given one."""
    axes = prepare(axes, "Lightpaths, from the worst to the best", "Margin, dB")
    given = getattr(result, "baselines", {}).get("given")
    order = (given or result).margin_db.argsort()
    numbers = np.arange(1, len(order) + 1)
    if given:
        axes.plot(numbers, given.margin_db[order], "o", color=_GRAY, markersize=3, label="given")
    label = "optimized" if given else None
    axes.plot(numbers, result.margin_db[order], "o", color=_BLUE, markersize=3, label=label)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    if given:
        axes.legend(frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1))
    return axes


def spectra_figure(result: NetworkResult, lines: list[int]) -> Figure:
    """The launch of some lines, each in a strip of its own, as one image.

    A national network has hundreds of lines, for which axes of their own would take a minute.
    """
    network, routing = result.network, result.network.arrays.routing
    half_thz = routing.slot_ghz / 2e3
    edges_thz = (routing.frequency_thz - half_thz).min(), (routing.frequency_thz + half_thz).max()
    frequency_thz = np.linspace(*edges_thz, 1600)
    image = np.full((len(lines), len(frequency_thz)), np.nan)
    for row, line in zip(image, lines, strict=True):
        for path, hop in zip(*routing.hops_on(line), strict=True):
            inside = abs(frequency_thz - routing.frequency_thz[path]) < routing.baud_gbd[path] / 2e3
            row[inside] = result.launch_dbm[path, hop]
    figure = Figure((9, 1 + 0.16 * max(len(lines), 8)), layout="constrained")
    axes = prepare(figure.subplots(), "Frequency, THz", "")
    extent = (*edges_thz, len(lines) - 0.5, -0.5)
    shown = axes.imshow(image, aspect="auto", extent=extent, interpolation="nearest")
    axes.set_yticks(
        range(len(lines)), [literal(network.lines[x].name[:45]) for x in lines], fontsize=7
    )
    axes.grid(False)
    figure.colorbar(shown, label="Launch, dBm", aspect=40)
    return figure
