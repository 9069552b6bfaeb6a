"""Models and evaluations in words and tables, for the terminal and for pages."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from edfa_jax.data.scores import Score
from edfa_jax.display import span
from edfa_jax.models.info import OUTDATED_NOISE_FIGURE
from edfa_jax.reporting import Rows

if TYPE_CHECKING:
    from edfa_jax.models.base import Info
    from edfa_jax.workflows.evaluation import Evaluation

_NOTABLE_OFFSET_DB = 0.1
"""A smaller setpoint offset is not mentioned. A judgment: it is within a power meter's error."""
_SCORES = ["MAE, dB", "MSE, dB²", "95th percentile, dB", "maximum, dB"]


def model_lines(info: "Info") -> list[str]:
    """What a model covers, and how well it did on records held out of its training."""
    if not info.makes:
        return _make_lines(info, info.units)
    lines = [f"It holds {len(info.makes)} makes."]
    for index, make in enumerate(info.makes):
        lines += _make_lines(make, [unit for unit in info.units if info.make_index[unit] == index])
    return lines


def _make_lines(info: "Info", units: Sequence[str]) -> list[str]:
    """What `model_lines` says of one make and its units."""
    low_thz, high_thz = info.band_thz
    lines = [
        f"{info.architecture.capitalize()} model of {len(units)} unit(s), from {low_thz:.3f} "
        f"to {high_thz:.3f} THz{', with noise figures' * info.has_noise_figure}.",
        f"Units: {', '.join(units)}.",
    ]
    for mode, ranges in info.ranges.items():
        pump = f"`{info.pump_setting}` {span(ranges.pump)}, " if ranges.pump else ""
        lines.append(
            f"At constant {mode}: {pump}total input {span(ranges.input_dbm)} dBm, total output "
            f"{span(ranges.output_dbm)} dBm, gain {span(ranges.gain_db)} dB, tilt "
            f"{span(ranges.tilt_db)} dB."
        )
    if info.noise_figure_ranges:
        lines.append(f"The noise figure was read at {info.noise_figure_ranges}.")
    if lacking := [unit for unit in units if info.lacks_noise_figure(unit)]:
        lines.append(f"No noise figure was read on {', '.join(lacking)}.")
    if info.noise_figure_is_outdated:
        lines.append(f"The model {OUTDATED_NOISE_FIGURE}")
    for unit, own in info.coverage.items():
        if abs(offset_db := own.setpoint_offset_db or 0) >= _NOTABLE_OFFSET_DB:
            lines.append(
                f"The power setpoint of {unit} lies {abs(offset_db):.2f} dB "
                f"{'above' if offset_db > 0 else 'below'} the sum of its channels. The model "
                "includes that offset."
            )
    if info.saturation_dbm is not None:
        lines.append(f"It saturates at {info.saturation_dbm:.1f} dBm.")
    lines += [f"Caution, {caution}" for caution in info.provenance.get("cautions", [])]
    if not info.held_out:
        return [
            *lines,
            "No held-out error: all records have the same input shape, so none could be kept back "
            "to test on.",
        ]
    origin = "simulated" if info.simulated else "measured"
    lines.append(f"On held-out loadings ({origin} data): {_in_words(info.held_out)}.")
    if info.noise_figure_held_out:
        lines.append(
            f"The noise figure on the same records: {_in_words(info.noise_figure_held_out)}."
        )
    return lines


def _in_words(errors: dict[str, float]) -> str:
    """The fields of a `Score` as a phrase, such as "MAE 0.0500 dB, MSE 0.0040 dB²"."""
    return ", ".join(
        f"{name.partition(',')[0]} {cell} {name.partition(', ')[2]}"
        for name, cell in zip(_SCORES, _cells(Score(**errors)), strict=True)
    )


def evaluation_verdict(evaluation: "Evaluation") -> str:
    """An evaluation's main figures, in two or three sentences."""
    data = evaluation.screening.sound
    share = evaluation.training_share
    seen = f", {max(share, 0.01):.0%} of them training data," if share else ""
    figure = evaluation.noise_figure
    noise = f" Its noise figure is off by {figure.mae_db:.3f} dB on average." if figure else ""
    return (
        f"On {len(data)} {data.origin} records{seen} the model is off by "
        f"{evaluation.mae_db:.3f} dB on average, against "
        f"{evaluation.baselines['fixed_ripple'].mae_db:.3f} dB for a fixed ripple. "
        f"Its 90% intervals hold {evaluation.coverage_90:.0%} of the readings.{noise}"
    )


def score_table(evaluation: "Evaluation") -> Rows:
    """The model's errors beside those of the baselines."""
    scores = {"model": evaluation.score}
    scores |= {name.replace("_", " "): score for name, score in evaluation.baselines.items()}
    if evaluation.noise_figure:
        scores["model, noise figure"] = evaluation.noise_figure
    return ["predictor", *_SCORES], [[name, *_cells(score)] for name, score in scores.items()]


def unit_table(evaluation: "Evaluation") -> Rows:
    """The model's errors on each unit."""
    return ["unit", *_SCORES], [[name, *_cells(score)] for name, score in evaluation.units.items()]


def _cells(figures: Iterable[float]) -> list[str]:
    """Figures as the cells of a table, to four decimals."""
    return [f"{figure:.4f}" for figure in figures]
