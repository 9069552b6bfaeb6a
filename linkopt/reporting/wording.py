"""The sentences and tables that describe a result of `evaluate` or `optimize`.

The terminal, the HTML report and a notebook all show these. A "figure" here is one number of a
result's summary, such as `min_gsnr_db`. A baseline is a simpler launch that an optimum is compared
with.
"""

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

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
"""The label of each baseline. The next three hold the headings of columns."""
_PER_CHANNEL = {
    "launch_dbm": "launch, dBm",
    "signal_dbm": "signal, dBm",
    "osnr_db": "OSNR, dB",
    "snr_nli_db": "NLI SNR, dB",
    "gsnr_db": "GSNR, dB",
    "osnr_01nm_db": "OSNR in 0.1 nm, dB",
    "gsnr_01nm_db": "GSNR in 0.1 nm, dB",
}
BANDWIDTHS = "Signal-to-noise ratios are in the signal's bandwidth, unless they say 0.1 nm."
_BUDGET = {
    "transmitter_db": "transmitter noise",
    "dispersion_db": "dispersion penalty",
    "pmd_db": "PMD penalty",
    "pdl_db": "PDL penalty",
    "filtering_db": "filtering penalty",
    "power_db": "received power penalty",
    "required_gsnr_db": "required GSNR",
}
_CHANGES = {"signal_change_db": "signal change, dB", "gsnr_change_db": "GSNR change, dB"}
_RAMAN = {
    "on_off_gain_db": "on-off gain, dB",
    "effective_noise_figure_db": "effective noise figure, dB",
}


def figure_labels() -> dict[str, str]:
    """The label of each figure that a summary may hold."""
    from linkopt.objectives.built_in import FIGURES  # `--help` does without JAX.

    return FIGURES | {"total_launch_dbm": "total launch, dBm"}


def with_unit(key: str, value: float) -> str:
    """A figure of a summary with its unit, such as "18.20 dB"."""
    return f"{two_decimals(value)} {figure_labels()[key].partition(', ')[2]}"


def figure_name(key: str) -> str:
    """The name of a figure in words, such as "worst GSNR"."""
    return figure_labels()[key].partition(",")[0]


def two_decimals(value: float) -> str:
    """A number to two decimals, or a dash if it is not finite, as on a dark channel."""
    return f"{value:z.2f}" if abs(value) < float("inf") else "-"


def range_text(values: Any) -> str:
    """The lowest and highest value of an array, as "1.00 to 2.50", or one number if they agree."""
    return " to ".join(dict.fromkeys(map(two_decimals, (values.min(), values.max()))))


def search_status(result: "Optimum") -> str:
    """A sentence that names the objective, and says whether the search converged."""
    status = "converged" if result.converged else "did not converge"
    return f"{result.objective}: {status} in {result.iterations} iterations."


def remarks(result: "Result") -> list[str]:
    """Sentences on the modulation, a custom objective, modes, pumps, loads and robustness."""
    sentences, link = [BANDWIDTHS], result.link
    has_fiber = any(element.distance_km for element in link.elements)
    if has_fiber and link.physics.nonlinear and not link.physics.whole_band:
        sentences.append("As in GNPy, interference is that of Gaussian symbols.")
    elif has_fiber and link.physics.nonlinear and not _states_modulation(link):
        sentences.append(
            "No `modulation` is stated, so interference is that of Gaussian symbols. "
            "QPSK and QAM cause less."
        )
    if has_fiber:
        cd = range_text(result.dispersion_ps_nm[link.loading.lit].round()).replace(".00", "")
        line = (result.pmd_ps, result.pdl_db, result.latency_ms)
        pmd, pdl, latency = (range_text(values[link.loading.lit]) for values in line)
        sentences.append(
            f"The line has {cd} ps/nm of dispersion, {pmd} ps of PMD, {pdl} dB of PDL and "
            f"{latency} ms of latency."
        )
    if values := getattr(result, "objective_value", None):
        sentences.append(
            f"Your objective is {values['optimized']:.6g}, against {values['given']:.6g} as given."
        )
    if counts := Counter(filter(None, result.modes.get("mode", ()))):
        sentences.append(f"Modes: {', '.join(f'{n} at {mode}' for mode, n in counts.items())}.")
    if pumped := result.pumped_spans:
        gain, noise = (_range_over_lit(result, pumped, key) for key in _RAMAN)
        sentences.append(
            f"{len(pumped)} pumped span(s): on-off gain {gain} dB, effective noise figure "
            f"{noise} dB."
        )
    if change := result.load_change:
        sentences.append(
            f"The {change['survivors']} channel(s) that were lit before move by up to "
            f"{change['largest_move_db']:.2f} dB, and lose up to {change['largest_loss_db']:.2f} "
            "dB of GSNR."
            + " Those changes are relative to the settings under [in_service]."
            * bool(result.link.in_service.stated())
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


def _states_modulation(link: Any) -> bool:
    """Whether a link's channels or any of its modes state a format."""
    return any(part.modulation for part in (link.channels, *link.receiver.modes))


def channel_table(result: "Result") -> Rows:
    """A table of each channel's launch, received signal and signal-to-noise ratios."""
    numbers = {label: getattr(result, key) for key, label in _PER_CHANNEL.items()}
    if any(map(math.isfinite, result.q_db)):
        numbers["Q, dB"] = result.q_db
    if change := result.load_change:
        numbers |= {label: change[key] for key, label in _CHANGES.items()}
    if result.modes:
        numbers["margin, dB"] = result.modes["margin_db"]
    cells = {"THz": [f"{thz:.4f}" for thz in result.frequency_thz]}
    cells |= {label: list(map(two_decimals, values)) for label, values in numbers.items()}
    if "Q, dB" in cells:
        cells["BER"] = [f"{ber:.1e}" if math.isfinite(ber) else "-" for ber in result.ber]
    if result.modes:
        cells["mode"] = [mode or "-" for mode in result.modes["mode"]]
        cells["limit"] = [limit or "-" for limit in result.modes["limit"]]
    return list(cells), [list(row) for row in zip(*cells.values(), strict=True)]


def budget_table(result: "Result") -> Rows:
    """A table that leads from GSNR to margin, for the channel with the least margin to its mode."""
    import numpy as np  # `--help` does without it.

    worst, budget = int(np.nanargmin(result.modes["margin_db"])), result.modes["budget"]
    lines = {"GSNR in the signal's bandwidth": result.gsnr_db[worst]}
    lines |= {label: -budget[key][worst] for key, label in _BUDGET.items()}
    lines["margin"] = result.modes["margin_db"][worst]
    header = [f"{budget['mode'][worst]} at {result.frequency_thz[worst]:g} THz", "dB"]
    return header, [[x, "fails" if db == -np.inf else two_decimals(db)] for x, db in lines.items()]


def pumps_table(result: "Result") -> Rows:
    """A table of each Raman-pumped span's pumps, on-off gain and effective noise figure."""
    return ["span that ends with", "pumps", *_RAMAN.values()], [
        [
            row["label"],
            ", ".join(
                "{power_mw:.0f} mW {direction} at {frequency_thz:g} THz".format(**pump)
                for pump in row["pumps"]
            ),
            *(_range_over_lit(result, [row], key) for key in _RAMAN),
        ]
        for row in result.pumped_spans
    ]


def _range_over_lit(result: "Result", rows: list[dict[str, Any]], key: str) -> str:
    """The range of a value per channel, over the lit channels of some pumped spans."""
    import numpy as np  # `--help` does without it.

    return range_text(np.array([row[key][result.link.loading.lit] for row in rows]))


def summary_table(result: "Result") -> Rows:
    """A table of the summary's figures, with a row for each baseline and one for the result."""
    summaries = {
        BASELINES[name] + ("" if baseline.meets_limits else " (breaks a limit)"): baseline.summary
        for name, baseline in getattr(result, "baselines", {}).items()
    }
    summaries["optimized" if summaries else "given"] = result.summary
    labels = figure_labels()
    keys = [key for key in labels if key in result.summary]
    rows = [
        [name, *(two_decimals(summary[key]) for key in keys)] for name, summary in summaries.items()
    ]
    return ["launch", *(labels[key] for key in keys)], rows


def settings_table(result: "Optimum") -> Rows:
    """A table of the settings that the optimizer was free to move, as given and as optimized."""
    return ["setting", "given", "optimized"], [
        [f"{row['label']}: {row['key']}", range_text(row["given"]), range_text(row["value"])]
        for row in result.settings
    ]
