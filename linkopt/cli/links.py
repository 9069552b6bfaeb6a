"""`linkopt example`, `evaluate` and `optimize`."""

from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import linkopt
from edfa_jax.terminal import JsonFlag, note, print_json, print_table

if TYPE_CHECKING:
    from linkopt import Optimum, Result

ObjectiveName = Literal["min-gsnr", "capacity", "flat", "equal-osnr"]
OutputFolder = Annotated[
    Path | None,
    Parameter(name=["--output", "-o"], help="A folder for the launch, the result and a report."),
]

_COLUMNS = {
    "min_gsnr_db": "worst GSNR, dB",
    "min_margin_db": "worst margin, dB",
    "ripple_db": "ripple, dB",
    "shape_error_db": "shape error, dB",
    "osnr_spread_db": "OSNR spread, dB",
    "capacity_tbps": "capacity, Tb/s",
    "total_launch_dbm": "total launch, dBm",
}
_BASELINES = {
    "given": "given",
    "flat": "best flat",
    "level_and_tilt": "best level and tilt",
    "nominal": "best for the expected link",
}


def example() -> None:
    """Print a commented link file that runs as it is."""
    print(files("linkopt").joinpath("example.toml").read_text("utf-8"), end="")


def evaluate(link: Path, /, *, output: OutputFolder = None, json: JsonFlag = False) -> None:
    """Send a link's launch, and report what arrives.

    Parameters
    ----------
    link
        The link file.
    """
    result = linkopt.evaluate(linkopt.load(link))
    if not json:
        names = ("launch_dbm", "signal_dbm", "osnr_db", "snr_nli_db", "gsnr_db")
        columns = [map(_figure, getattr(result, name)) for name in names]
        print_table(
            ("THz", "launch, dBm", "signal, dBm", "OSNR, dB", "NLI SNR, dB", "GSNR, dB"),
            zip((f"{thz:.4f}" for thz in result.frequency_thz), *columns, strict=True),
        )
        print()
        _print_summaries(result, {"given": result.summary})
        _print_intervals(result)
    _finish(result, output, json)


def optimize(
    link: Path,
    /,
    *,
    objective: ObjectiveName = "min-gsnr",
    percentile: float | None = None,
    nominal: Annotated[bool, Parameter(negative="")] = False,
    output: OutputFolder = None,
    json: JsonFlag = False,
) -> int:
    """Find the best launch powers, and the best of the settings that the link file lets move.

    Parameters
    ----------
    link
        The link file.
    objective
        The worst GSNR or margin, the total capacity, a flat received spectrum, or equal OSNR.
    percentile
        With unknown units, aging or partial loads: optimize this percentile, not the mean.
    nominal
        Optimize the expected link alone, without drawing units, aging or loads.
    """
    line = linkopt.load(link)
    if percentile is not None:
        line = line.replace(robust=line.robust.replace(percentile=percentile))
    result = linkopt.optimize(line, objective, robust=not nominal)
    if percentile is not None and result.robust is None:
        result.warnings.append("nothing was drawn for this link, so `--percentile` had no effect.")
    if not json:
        _print_optimum(result)
    _finish(result, output, json)
    return 0 if result.converged else 1


def _finish(result: "Result", output: Path | None, json: bool) -> None:
    for warning in result.warnings:
        note(f"warning: {warning}")
    if output is not None:
        from linkopt.formats.result_folder import write_result

        written = write_result(result, output)
        note(f"Wrote {', '.join(path.name for path in written)} in {output}.")
    if json:
        print_json(result.to_dict())


def _print_optimum(result: "Optimum") -> None:
    status = "converged" if result.converged else "did not converge"
    print(f"{result.objective}: {status} in {result.iterations} iterations.\n")
    summaries = {
        _BASELINES[name] + ("" if baseline.meets_limits else " (breaks a limit)"): baseline.summary
        for name, baseline in result.baselines.items()
    }
    _print_summaries(result, summaries | {"optimized": result.summary})
    launch_dbm = result.launch_dbm
    print(f"\nThe launch runs from {launch_dbm.min():z.2f} to {launch_dbm.max():z.2f} dBm.")
    _print_intervals(result)
    if result.robust:
        percentile = result.robust["percentile"]
        print(
            f"Over fresh draws, the objective's "
            f"{'mean' if percentile is None else f'percentile {percentile:g}'} is "
            f"{result.robust['score']:.2f} dB, against {result.robust['baselines']['nominal']:.2f}"
            " dB at the best launch for the expected link."
        )
    if result.settings:
        print()
        print_table(
            ("setting", "given", "optimized"),
            (
                (f"{found['label']}: {found['key']}", _span(found["given"]), _span(found["value"]))
                for found in result.settings
            ),
        )
    print("\nLimits that bind:" if result.binding else "No limit binds.")
    for text in result.binding:
        print(f"  - {text}")


def _print_summaries(result: "Result", summaries: dict[str, dict[str, float]]) -> None:
    keys = [key for key in _COLUMNS if key in result.summary]
    print_table(
        ("launch", *(_COLUMNS[key] for key in keys)),
        ((name, *(_figure(summary[key]) for key in keys)) for name, summary in summaries.items()),
    )


def _print_intervals(result: "Result") -> None:
    if result.intervals:
        gsnr, ripple = (_span(result.intervals[key]) for key in ("min_gsnr_db", "ripple_db"))
        print(f"Given the models' uncertainty (90%): worst GSNR {gsnr} dB, ripple {ripple} dB.")


def _span(values: Any) -> str:
    return " to ".join(dict.fromkeys(map(_figure, (values.min(), values.max()))))


def _figure(value: float) -> str:
    return f"{value:z.2f}" if abs(value) < float("inf") else "-"
