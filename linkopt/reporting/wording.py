"""A result in words and table cells, as the terminal and the report both show it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from linkopt.evaluation.results import Result
    from linkopt.search.optimization import Optimum

Cells = tuple[list[str], list[list[str]]]
"""A header and its rows."""

COLUMNS = {
    "min_gsnr_db": "worst GSNR, dB",
    "min_margin_db": "worst margin, dB",
    "ripple_db": "ripple, dB",
    "shape_error_db": "shape error, dB",
    "osnr_spread_db": "OSNR spread, dB",
    "capacity_tbps": "capacity, Tb/s",
    "total_launch_dbm": "total launch, dBm",
}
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


def figure(value: float) -> str:
    """Two decimals, or a dash for the ratio to a noise that is absent."""
    return f"{value:z.2f}" if abs(value) < float("inf") else "-"


def span(values: Any) -> str:
    """The lowest and highest of an array, or the one figure that they share."""
    return " to ".join(dict.fromkeys(map(figure, (values.min(), values.max()))))


def search(result: "Optimum") -> str:
    """The objective, and how the search ended."""
    status = "converged" if result.converged else "did not converge"
    return f"{result.objective}: {status} in {result.iterations} iterations."


def uncertainty(result: "Result") -> list[str]:
    """Sentences on the error bars and on the search over draws, where there are any."""
    sentences = []
    if result.intervals:
        gsnr, ripple = (span(result.intervals[key]) for key in ("min_gsnr_db", "ripple_db"))
        sentences.append(
            f"Given the models' uncertainty (90%): worst GSNR {gsnr} dB, ripple {ripple} dB."
        )
    if robust := getattr(result, "robust", None):
        share = robust["percentile"]
        sentences.append(
            f"Over fresh draws, the objective's "
            f"{'mean' if share is None else f'percentile {share:g}'} is {robust['score']:.2f} dB, "
            f"against {robust['baselines']['nominal']:.2f} dB at the best launch for the expected "
            "link."
        )
    return sentences


def channel_table(result: "Result") -> Cells:
    """One row per channel."""
    columns = zip(
        result.frequency_thz, *(getattr(result, key) for key in _PER_CHANNEL), strict=True
    )
    rows = [[f"{thz:.4f}", *map(figure, values)] for thz, *values in columns]
    return ["THz", *_PER_CHANNEL.values()], rows


def summary_table(result: "Result") -> Cells:
    """One row per baseline, and one for the result."""
    summaries = {
        BASELINES[name] + ("" if baseline.meets_limits else " (breaks a limit)"): baseline.summary
        for name, baseline in getattr(result, "baselines", {}).items()
    }
    summaries["optimized" if summaries else "given"] = result.summary
    keys = [key for key in COLUMNS if key in result.summary]
    rows = [[name, *(figure(summary[key]) for key in keys)] for name, summary in summaries.items()]
    return ["launch", *(COLUMNS[key] for key in keys)], rows


def settings_table(result: "Optimum") -> Cells:
    """One row per setting that was free to move."""
    return ["setting", "given", "optimized"], [
        [f"{found['label']}: {found['key']}", span(found["given"]), span(found["value"])]
        for found in result.settings
    ]
