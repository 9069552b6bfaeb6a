"""Evaluations and comparisons as HTML pages that can be sent to a colleague."""

from collections.abc import Callable
from typing import Any

from matplotlib.figure import Figure

from edfa_jax import plots
from edfa_jax.comparison import TESTS, Comparison
from edfa_jax.models.base import Info
from edfa_jax.reporting import page, wording
from edfa_jax.reporting.page import Picture, Section, Table
from edfa_jax.workflows.evaluation import Evaluation

FIGURES = {
    "spectrum": (plots.plot_example, "One held-out spectrum, with each model's prediction."),
    "mse_by_gain": (plots.plot_mse_by_gain, "MSE against gain, in 1 dB bins."),
    "mse_by_frequency": (plots.plot_mse_by_frequency, "MSE against frequency."),
    "matrix": (plots.plot_matrix, "MSE of each model on each unit."),
}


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


def comparison_figures(comparison: Comparison) -> dict[tuple[str, str], bytes]:
    """PNG images by architecture and by name in `FIGURES`."""
    heights_in = {"matrix": min(3 + 0.2 * len(comparison.test_data.units), 12)}
    return {
        (architecture, name): _png(
            draw, comparison, architecture, height_in=heights_in.get(name, 3.2)
        )
        for architecture in comparison.architectures
        for name, (draw, _) in FIGURES.items()
    }


def comparison_html(
    comparison: Comparison, figures: dict[tuple[str, str], bytes], provenance: dict[str, str]
) -> str:
    tests = Table(["test", "the model was"], list(TESTS.items()))
    sections = [Section("Held-out error", [Table(*wording.comparison_table(comparison)), tests])]
    for name in comparison.architectures:
        pictures = [Picture(figures[name, key], caption) for key, (_, caption) in FIGURES.items()]
        matrix = Table(*wording.matrix_table(comparison, name))
        sections.append(Section(f"The {name} architecture", pictures))
        sections.append(Section(f"MSE of the {name} models on each unit, dB²", [matrix], True))
    return page.render(
        "Per-device against joint models",
        wording.comparison_verdict(comparison),
        sections,
        provenance | {"Split": f"76/24 by loading, seed {comparison.seed}"},
        warnings=comparison.screening.describe(),
    )


def _png(draw: Callable[..., Any], *arguments: Any, height_in: float = 3.2) -> bytes:
    figure = Figure(figsize=(9, height_in), layout="constrained")
    draw(*arguments, figure.subplots())
    return page.to_png(figure)
