"""`linkopt example`, `evaluate` and `optimize`."""

from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import linkopt
from edfa_jax.terminal import JsonFlag, note, print_json, print_table
from linkopt.reporting import wording

if TYPE_CHECKING:
    from linkopt import Link, Optimum, Result

ObjectiveName = Literal["min-gsnr", "capacity", "flat", "equal-osnr"]
OutputFolder = Annotated[
    Path | None,
    Parameter(name=["--output", "-o"], help="A folder for the launch, the result and a report."),
]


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
    result = linkopt.evaluate(_load(link, output, optimizing=False))
    if not json:
        print_table(*wording.channel_table(result))
        print()
        print_table(*wording.summary_table(result))
        print(*wording.uncertainty(result), sep="\n")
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
    line = _load(link, output, optimizing=True)
    if percentile is not None:
        line = line.replace(robust=line.robust.replace(percentile=percentile))
    result = linkopt.optimize(line, objective, robust=not nominal)
    if percentile is not None and result.robust is None:
        result.warnings.append("nothing was drawn for this link, so `--percentile` had no effect.")
    if not json:
        _print_optimum(result)
    _finish(result, output, json)
    return 0 if result.converged else 1


def _load(path: Path, output: Path | None, *, optimizing: bool) -> "Link":
    link = linkopt.load(path)
    if output is not None:
        from linkopt.formats.result_folder import check_folder

        check_folder(link, output, optimizing=optimizing)
    return link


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
    print(wording.search(result), end="\n\n")
    print_table(*wording.summary_table(result))
    if result.settings:
        print()
        print_table(*wording.settings_table(result))
    print(f"\nLaunch per channel: {wording.span(result.launch_dbm)} dBm.")
    for sentence in wording.uncertainty(result):
        print(sentence)
    print("Limits that bind:" if result.binding else "No limit binds.")
    for text in result.binding:
        print(f"  - {text}")
