"""An evaluation as an HTML page that can be sent to a colleague."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edfa_jax import plots
from edfa_jax.models.base import Info
from edfa_jax.reporting import page, wording
from edfa_jax.reporting.page import Picture, Section, Table
from edfa_jax.workflows.evaluation import Evaluation


def evaluation_html(evaluation: Evaluation, info: Info, provenance: dict[str, str]) -> str:
    pictures = [
        Picture(_png(plots.plot_gain, evaluation), "The fullest record, with 90% intervals."),
        Picture(_png(plots.plot_error, evaluation), "The error per channel, over all records."),
    ]
    sections = [
        Section("Against simple baselines", [Table(*wording.score_table(evaluation)), *pictures]),
        Section("Per unit", [Table(*wording.unit_table(evaluation))]),
        Section("The model", wording.model_lines(info)),
    ]
    return page.render(
        "Gain model evaluation",
        wording.evaluation_verdict(evaluation),
        sections,
        provenance | ({"Credit": info.provenance["credit"]} if "credit" in info.provenance else {}),
        headlines={"MAE": f"{evaluation.mae_db:.3f} dB", "Maximum": f"{evaluation.max_db:.2f} dB"},
        warnings=[*evaluation.screening.describe(), *evaluation.warnings],
    )


def _png(draw: Callable[[Evaluation, Axes], Axes], evaluation: Evaluation) -> bytes:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    draw(evaluation, figure.subplots())
    return page.to_png(figure)
