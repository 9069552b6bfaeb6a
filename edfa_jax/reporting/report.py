"""A model's training or evaluation as an HTML page that can be sent to a colleague."""

from collections.abc import Callable
from typing import TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edfa_jax import plots
from edfa_jax.models.base import GainModel, Info
from edfa_jax.reporting import page, wording
from edfa_jax.reporting.drawing import to_png
from edfa_jax.reporting.page import PageTable, Picture, Section
from edfa_jax.workflows.evaluation import Evaluation
from edfa_jax.workflows.learning_curve import LearningCurve

Shown = TypeVar("Shown")


def training_html(model: GainModel, curve: LearningCurve | None, provenance: dict[str, str]) -> str:
    """The page of a trained model. `curve` is None where no loading could be held out."""
    info, held_out, descent = model.info, [], []
    if curve:
        scored = f"on {len(curve.held_out)} records whose loadings were held out"
        held_out = [
            Picture(
                _png(plots.plot_learning_curve, curve),
                f"Models trained on ever more records, scored {scored}. The errors include the "
                "noise of the readings. Where a curve still falls, more spectra would help.",
            ),
            Picture(
                _png(plots.plot_held_out_error, curve),
                f"The model that learned from {curve.records[-1]} records, {scored}.",
            ),
        ]
    if info.descent:
        descent = [Picture(_png(plots.plot_descent, model), "The gain's error during training.")]
    errors = {"Gain": info.held_out, "Noise figure": info.noise_figure_held_out}
    origin = "simulated" if info.simulated else "measured"
    return page.render(
        "Gain model training",
        f"The model learned from {sum(info.provenance['records'].values())} {origin} records.",
        [
            Section("The model", wording.model_lines(info)),
            Section("Held-out errors", held_out),
            Section("The network's training", descent),
        ],
        provenance,
        headlines={f"{k}, held-out MAE": f"{x['mae_db']:.3f} dB" for k, x in errors.items() if x},
        warnings=info.provenance.get("cautions", []),
    )


def evaluation_html(evaluation: Evaluation, info: Info, provenance: dict[str, str]) -> str:
    """The page of an evaluation. `provenance` names the files that it was made from."""
    pictures = [
        Picture(_png(plots.plot_gain, evaluation), "The fullest record, with 90% intervals."),
        Picture(_png(plots.plot_error, evaluation), "The error per channel, over all records."),
    ]
    sections = [
        Section(
            "Against simple baselines", [PageTable(*wording.score_table(evaluation)), *pictures]
        ),
        Section("Per unit", [PageTable(*wording.unit_table(evaluation))]),
        Section("The model", wording.model_lines(info)),
    ]
    headlines = {"MAE": f"{evaluation.mae_db:.3f} dB", "Maximum": f"{evaluation.max_db:.2f} dB"}
    if evaluation.noise_figure:
        headlines["Noise figure, MAE"] = f"{evaluation.noise_figure.mae_db:.3f} dB"
    return page.render(
        "Gain model evaluation",
        wording.evaluation_verdict(evaluation),
        sections,
        provenance | ({"Credit": info.provenance["credit"]} if "credit" in info.provenance else {}),
        headlines=headlines,
        warnings=[*evaluation.screening.describe(), *evaluation.warnings],
    )


def _png(draw: Callable[[Shown, Axes], Axes], shown: Shown) -> bytes:
    """Draw something with a function of `plots`, at the width of a page."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    draw(shown, figure.subplots())
    return to_png(figure)
