"""A network's result as one HTML page, and as CSV tables."""

from itertools import chain
from pathlib import Path

from matplotlib.figure import Figure

from edfa_jax.files.output import to_csv
from edfa_jax.reporting import page
from edfa_jax.reporting.drawing import to_png
from edfa_jax.reporting.page import PageTable, Picture, Section
from linkopt import plots
from linkopt.cascade.work_order import work_order
from linkopt.network.in_service import network_in_service
from linkopt.network.optimization import NetworkOptimum
from linkopt.network.results import NetworkResult
from linkopt.network.work_order import network_settings, settings_in_service
from linkopt.reporting import network_plots, network_wording, wording
from linkopt.reporting.csv_files import row_cells, work_order_csv

_LIMITING_LINES = 12
"""The page lists so many of the lines that limit the worst margin."""
_LINES_PER_FIGURE = 100
"""The spectra of more lines are cut into several figures, each about two pages high."""
_COLUMNS = ("signal_dbm", "osnr_db", "snr_nli_db", "gsnr_db", "margin_db")


def network_html(result: NetworkResult, along_png: None = None) -> str:
    """`linkopt.report_html` for a network's result."""
    network, optimized = result.network, isinstance(result, NetworkOptimum)
    figure = Figure((9, 5.5), layout="constrained")
    network_plots.plot_map(result, figure.subplots())
    caption = (
        "Each line is drawn to the right of its direction of travel. Thick lines carry the worst "
        "lightpaths."
    )
    canvas, (axes,) = plots.panels(1, 3)
    network_plots.plot_margins(result, axes)
    used = list(network.arrays.loaded.links)
    spectra = [
        Picture(
            to_png(network_plots.spectra_figure(result, used[first : first + _LINES_PER_FIGURE])),
            "What each ROADM launches in each lightpath's slot, signal and noise together.",
        )
        for first in range(0, len(used), _LINES_PER_FIGURE)
    ]
    sections = [
        Section("Map", [Picture(to_png(figure), caption)]),
        Section(
            "Margins before and after" if optimized else "Margins",
            [
                PageTable(*wording.summary_table(result)),  # type: ignore[arg-type]
                Picture(
                    to_png(canvas),
                    "Each lightpath's GSNR, minus its penalties and the GSNR that it requires.",
                ),
            ],
        ),
        Section(
            "The lines that limit the margins",
            [PageTable(*network_wording.limiting_table(result, _LIMITING_LINES))],
        ),
        Section("Each line's spectrum", spectra),
        Section("Limits and settings", _search(result), folded=True),
        Section("Every line", [PageTable(*network_wording.line_table(result))], folded=True),
        Section(
            "Every lightpath", [PageTable(*network_wording.lightpath_table(result))], folded=True
        ),
    ]
    action = "Optimized network" if optimized else "Network"
    details = {"Network": f"{len(network.lines)} line(s), {len(network.lightpaths)} lightpath(s)"}
    details |= {"Search": wording.search_status(result)} if optimized else {}  # type: ignore[arg-type]
    simulated = ["The amplifier models come from simulated data."] * result.simulated_models
    return page.render(
        f"{action}: {Path(network.source).name}" if network.source else action,
        " ".join([*network_wording.verdict(result), *simulated]),
        sections,
        details,
        headlines={
            (name := wording.figure_name(key))[0].upper() + name[1:]: wording.with_unit(key, value)
            for key, value in result.summary.items()
        },
        warnings=result.warnings,
    )


def _search(result: NetworkResult) -> list[str | PageTable]:
    """The limits that bind, and the settings that were free."""
    if not isinstance(result, NetworkOptimum):
        return []
    binding = PageTable(["Limits that bind"], [[text] for text in result.binding])
    settings = [PageTable(*wording.settings_table(result))] * bool(result.settings)  # type: ignore[arg-type]
    return [binding if result.binding else "No limit binds.", *settings]


def lightpaths_csv(result: NetworkResult) -> str:
    """The text of lightpaths.csv: what each one receives, and its margin."""
    labels = ("name", "frequency_thz", "mode", "limiting_line")
    rows = (row_cells(row, labels, _COLUMNS) for row in result.lightpaths)
    return to_csv(chain([[*labels, *_COLUMNS]], rows))


def launches_csv(result: NetworkResult) -> str:
    """The text of launch.csv: each lightpath's target and launch on each of its lines."""
    labels, powers = ("lightpath", "line", "frequency_thz"), ("target_dbm", "launch_dbm")
    hops = (
        {**row, "lightpath": row["name"], "line": line} | {key: row[key][hop] for key in powers}
        for row in result.lightpaths
        for hop, line in enumerate(row["lines"])
    )
    return to_csv(chain([[*labels, *powers]], (row_cells(hop, labels, powers) for hop in hops)))


def network_settings_csv(result: NetworkResult) -> str:
    """The text of settings.csv: each value that an operator sets, in service and in the result."""
    before = network_in_service(result.network)
    if before.network is result.network:
        before = before._replace(network=getattr(result, "given_network", result.network))
    rows = work_order(settings_in_service(before), network_settings(result.network))
    return work_order_csv(rows, ["line"])
