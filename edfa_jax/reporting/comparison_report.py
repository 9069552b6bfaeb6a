"""The files of a comparison: its figures for print, its numbers, and a page that shows both."""

import math
import re
from collections.abc import Iterator

from matplotlib.figure import Figure

from edfa_jax import plots
from edfa_jax.comparison import Comparison
from edfa_jax.files.output import spreadsheet_text, to_csv, to_json
from edfa_jax.progress import counted
from edfa_jax.reporting import comparison_wording as wording
from edfa_jax.reporting import page
from edfa_jax.reporting.drawing import to_png, to_vector
from edfa_jax.reporting.page import PageTable, Picture, Section

_CAPTIONS = {
    "spectrum": "One held-out spectrum with each model's prediction, and their errors.",
    "mse_by_gain": "MSE against gain, in 1 dB bins. The tests are drawn side by side in each.",
    "mse_by_frequency": "MSE against frequency.",
    "matrix": "MSE of each model on each unit.",
}
_WIDTH_IN = 7.1
"""Two columns of a journal, so that the type is printed at its size."""
_PANEL_IN = 2.4


def comparison_files(comparison: Comparison, provenance: dict[str, str]) -> dict[str, str | bytes]:
    """The contents of a result folder, by file name."""
    files: dict[str, str | bytes] = {
        "result.json": to_json(comparison.to_dict()),
        "results.csv": to_csv(_csv_rows(comparison)),
    }
    pngs = {}
    count = 1 + len(_CAPTIONS) * len(comparison.architectures)
    for name, figure in counted("Drawing", _figures(comparison), count):
        stem = re.sub(r"[^\w-]", "_", name)
        files[f"{stem}.png"] = pngs[name] = to_png(figure)
        figure.set_layout_engine(None)  # The first drawing settled it.
        files[f"{stem}.svg"] = to_vector(figure, "svg")
        files[f"{stem}.pdf"] = to_vector(figure, "pdf")
    return files | {"report.html": _html(comparison, pngs, provenance)}


def _figures(comparison: Comparison) -> Iterator[tuple[str, Figure]]:
    """Draw each figure in turn, and give it with the stem of its files' names."""

    def blank(height_in: float, width_in: float = _WIDTH_IN) -> Figure:
        figure = Figure(figsize=(width_in, height_in), layout="constrained")
        figure.suptitle(f"{comparison.test_data.origin} data", x=0.99, ha="right", size="small")
        return figure

    figure = blank(1.2 + 0.25 * sum(map(len, comparison.table.values())))
    plots.plot_summary(comparison, figure.subplots())
    yield "summary", figure
    groups = plots.setting_groups(comparison)
    units = min(len(comparison.test_data.units), plots.MATRIX_UNITS)
    for name in comparison.architectures:
        above, below = (figure := blank(2 * _PANEL_IN)).subplots(2, sharex=True)
        plots.plot_example(comparison, name, above).label_outer()
        plots.plot_example_error(comparison, name, below)
        yield f"{name}_spectrum", figure
        figure = blank(0.4 + _PANEL_IN * len(groups) ** 0.8)
        panels = figure.subplots(len(groups), sharex=True, sharey=True, squeeze=False)[:, 0]
        for group, axes in zip(groups, panels, strict=True):
            plots.plot_mse_by_gain(comparison, name, axes, group).label_outer()
        yield f"{name}_mse_by_gain", figure
        plots.plot_mse_by_frequency(comparison, name, (figure := blank(0.4 + _PANEL_IN)).subplots())
        yield f"{name}_mse_by_frequency", figure
        figure = blank(3 + 0.22 * units, max(_WIDTH_IN, 2.5 + 0.42 * units))
        plots.plot_matrix(comparison, name, figure.subplots())
        yield f"{name}_matrix", figure


def _html(comparison: Comparison, pngs: dict[str, bytes], provenance: dict[str, str]) -> str:
    """The page of a comparison, given its figures by name."""
    sections = [
        Section(heading, [PageTable(*rows)] if caption == heading else [caption, PageTable(*rows)])
        for heading, (caption, rows) in wording.tables(comparison).items()
    ]
    summary = Picture(pngs["summary"], "The MSE of each choice, with its interval.")
    sections[0] = sections[0]._replace(blocks=[*sections[0].blocks, summary])
    for name in comparison.architectures:
        pictures = [Picture(pngs[f"{name}_{key}"], caption) for key, caption in _CAPTIONS.items()]
        matrix = PageTable(*wording.matrix_table(comparison, name))
        sections.append(Section(f"The {name} architecture", pictures))
        sections.append(Section(f"MSE of the {name} models on each unit, dB²", [matrix], True))
    return page.render(
        "Per-device against joint models",
        wording.verdict(comparison),
        sections,
        provenance | {"Split": comparison.split},
        warnings=[*comparison.screening.describe(), *comparison.warnings],
    )


def _csv_rows(comparison: Comparison) -> Iterator[list[str]]:
    """The header and the rows of `results.csv`."""
    rows = comparison.rows()
    yield list(rows[0])
    for architecture, test, *numbers in (row.values() for row in rows):
        cells = ("" if math.isnan(number) else f"{number:.6g}" for number in numbers)
        yield [spreadsheet_text(architecture), test, *cells]
