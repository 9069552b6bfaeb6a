"""A result in words and table cells, as the terminal and the report both show it."""

from collections import Counter
from typing import TYPE_CHECKING, Any, cast

from edfa_jax.reporting import Rows

if TYPE_CHECKING:
    from linkopt.evaluation.results import Result
    from linkopt.search.optimum import Optimum

BASELINES = {
    "given": "given",
    "flat": "best flat",
    "level_and_tilt": "best level and tilt",
    "nominal": "best for the expected link",
}
_PER_CHANNEL = {
    "launch_dbm": "launch, dBm",
    "signal_dbm": "signal, dBm",
    "osnr_db": "OSNR, dB",
    "snr_nli_db": "NLI SNR, dB",
    "gsnr_db": "GSNR, dB",
}
_CHANGES = {"signal_change_db": "signal change, dB", "gsnr_change_db": "GSNR change, dB"}
_RAMAN = {
    "on_off_gain_db": "on-off gain, dB",
    "effective_noise_figure_db": "effective noise figure, dB",
}


def columns() -> dict[str, str]:
    """The label of each figure that a summary may hold."""
    from linkopt.objectives.built_in import FIGURES  # `--help` does without JAX.

    return FIGURES | {"total_launch_dbm": "total launch, dBm"}


def quantity(key: str, value: float) -> str:
    """A figure of a summary, with its unit."""
    return f"{figure(value)} {columns()[key].partition(', ')[2]}"


def name_of(key: str) -> str:
    """A figure's name, without its unit."""
    return columns()[key].partition(",")[0]


def judged(result: "Result") -> str:
    """The key of the figure that a result is judged by."""
    from linkopt.objectives.built_in import OBJECTIVES

    objective = OBJECTIVES.get(getattr(result, "objective", ""))
    keys = [key for key in (objective.figures if objective else ()) if key in result.summary]
    return keys[-1] if keys else "min_gsnr_db"


def expectation(result: "Result") -> list[str]:
    """What to expect of a link whose models are uncertain. It goes before any other figure."""
    if not (result.expected and result.intervals):
        return []
    keys = dict.fromkeys((judged(result), "min_gsnr_db", "ripple_db", "throughput_tbps"))
    figures = [
        f"{name_of(key)} {quantity(key, result.expected[key])} ({span(result.intervals[key])})"
        for key in keys
        if key in result.expected
    ]
    return [
        f"Expect, with 90% intervals from the models' uncertainty: {', '.join(figures)}. "
        "The tables take the models as exact.",
        *doubted_gain(result),
    ]


def doubted_gain(result: "Result") -> list[str]:
    """Says so if the spread that a search took out is no more than the models' errors may leave."""
    from linkopt.objectives.base import Goal
    from linkopt.objectives.built_in import OBJECTIVES

    objective, key = OBJECTIVES.get(getattr(result, "objective", "")), judged(result)
    if not (objective and objective.goal is Goal.LEVEL and key in (result.intervals or {})):
        return []
    given = cast("Optimum", result).baselines["given"]
    within = result.summary[key] < given.summary[key] <= (result.intervals or {})[key][1]
    if not (given.meets_limits and within):
        return []
    return [
        f"The given launch's {name_of(key)} of {quantity(key, given.summary[key])} is within "
        "those errors, so it may truly be the better one. If it was tuned on the line, keep it, or "
        "run `linkopt calibrate` first."
    ]


def figure(value: float) -> str:
    """Two decimals, or a dash for a dark channel or for the ratio to a noise that is absent."""
    return f"{value:z.2f}" if abs(value) < float("inf") else "-"


def span(values: Any) -> str:
    """The lowest and highest of an array, or the one figure that they share."""
    return " to ".join(dict.fromkeys(map(figure, (values.min(), values.max()))))


def search(result: "Optimum") -> str:
    """The objective, and how the search ended."""
    status = "converged" if result.converged else "did not converge"
    return f"{result.objective}: {status} in {result.iterations} iterations."


def remarks(result: "Result") -> list[str]:
    """Sentences on the modes, pumps, a change of load and the search over draws, if any."""
    sentences = []
    if values := getattr(result, "objective_value", None):
        sentences.append(
            f"Your objective is {values['optimized']:.6g}, against {values['given']:.6g} as given."
        )
    if counts := Counter(filter(None, result.modes.get("mode", ()))):
        sentences.append(f"Modes: {', '.join(f'{n} at {mode}' for mode, n in counts.items())}.")
    if pumped := result.pumped_spans:
        gain, noise = (_over_lit(result, pumped, key) for key in _RAMAN)
        sentences.append(
            f"{len(pumped)} pumped span(s): on-off gain {gain} dB, effective noise figure "
            f"{noise} dB."
        )
    if change := result.load_change:
        sentences.append(
            f"The {change['survivors']} channel(s) that were lit before move by up to "
            f"{change['largest_move_db']:.2f} dB, and lose up to {change['largest_loss_db']:.2f} "
            "dB of GSNR."
        )
    if robust := getattr(result, "robust", None):
        share, scores = robust["percentile"], (robust["score"], robust["baselines"]["nominal"])
        ours, nominal = (f"{score:.2f} {robust['unit']}".strip() for score in scores)
        sentences.append(
            f"Over fresh draws, the objective's "
            f"{'mean' if share is None else f'percentile {share:g}'} is {ours}, "
            f"against {nominal} at the best launch for the expected link."
        )
    return sentences


def channel_table(result: "Result") -> Rows:
    """One row per channel."""
    numbers = {label: getattr(result, key) for key, label in _PER_CHANNEL.items()}
    if change := result.load_change:
        numbers |= {label: change[key] for key, label in _CHANGES.items()}
    if result.modes:
        numbers["margin, dB"] = result.modes["margin_db"]
    cells = {"THz": [f"{thz:.4f}" for thz in result.frequency_thz]}
    cells |= {label: list(map(figure, values)) for label, values in numbers.items()}
    if result.modes:
        cells["mode"] = [mode or "-" for mode in result.modes["mode"]]
    return list(cells), [list(row) for row in zip(*cells.values(), strict=True)]


def pumps_table(result: "Result") -> Rows:
    """One row per pumped span."""
    return ["span that ends with", "pumps", *_RAMAN.values()], [
        [
            found["label"],
            ", ".join(
                "{power_mw:.0f} mW {direction} at {frequency_thz:g} THz".format(**pump)
                for pump in found["pumps"]
            ),
            *(_over_lit(result, [found], key) for key in _RAMAN),
        ]
        for found in result.pumped_spans
    ]


def _over_lit(result: "Result", rows: list[dict[str, Any]], key: str) -> str:
    import numpy as np  # `--help` does without it.

    return span(np.array([row[key][result.link.loading.lit] for row in rows]))


def summary_table(result: "Result") -> Rows:
    """One row per baseline, and one for the result."""
    summaries = {
        BASELINES[name] + ("" if baseline.meets_limits else " (breaks a limit)"): baseline.summary
        for name, baseline in getattr(result, "baselines", {}).items()
    }
    summaries["optimized" if summaries else "given"] = result.summary
    labels = columns()
    keys = [key for key in labels if key in result.summary]
    rows = [[name, *(figure(summary[key]) for key in keys)] for name, summary in summaries.items()]
    return ["launch", *(labels[key] for key in keys)], rows


def settings_table(result: "Optimum") -> Rows:
    """One row per setting that was free to move."""
    return ["setting", "given", "optimized"], [
        [f"{found['label']}: {found['key']}", span(found["given"]), span(found["value"])]
        for found in result.settings
    ]
