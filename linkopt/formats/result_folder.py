"""The folder that `linkopt evaluate -o` and `linkopt optimize -o` write: tables, JSON, a report."""

from pathlib import Path

from edfa_jax.files import guard
from edfa_jax.files.output import PathLike, refuse_overwrite, to_json, write_folder
from edfa_jax.files.record import OutputRecord
from linkopt.cascade.dispatch import or_network
from linkopt.cascade.link import Link
from linkopt.evaluation.results import Result
from linkopt.formats.link_file import OPTIMIZED_FILE, RESULT_FILE, to_toml
from linkopt.reporting.csv_files import along_csv, launch_csv, settings_csv
from linkopt.reporting.report import report_html, spectra_png
from linkopt.search.optimum import Optimum

_SHEETS = {"launch.csv": launch_csv, "settings.csv": settings_csv, "along.csv": along_csv}


@or_network("linkopt.formats.network_folder:check_network_folder")
def check_folder(link: Link, folder: PathLike, *, optimizing: bool) -> None:
    """Raise, before any work, if the result would replace an input or someone else's file."""
    check_names([*_SHEETS, "spectra.png"], link.files, folder, optimizing)


def check_names(names: list[str], inputs: list[Path], folder: PathLike, optimizing: bool) -> None:
    """`check_folder` for a result with these files, besides those that every result has."""
    names = [*names, RESULT_FILE, "report.html", *[OPTIMIZED_FILE] * optimizing]
    refuse_overwrite([Path(folder, name) for name in names], inputs)
    guard.check_folder(OutputRecord(Path(folder)), command_name(optimizing), names)


def command_name(optimizing: bool) -> str:
    """The name of the command that is recorded as the writer of a result folder."""
    return "linkopt optimize" if optimizing else "linkopt evaluate"


@or_network("linkopt.formats.network_folder:write_network_result")
def write_result(result: Result, folder: PathLike) -> list[Path]:
    """Write a result's files in place of the same command's earlier ones, and list them."""
    folder = Path(folder)
    files: dict[str, str | bytes] = {
        **{name: sheet(result) for name, sheet in _SHEETS.items()},
        RESULT_FILE: to_json(result.to_dict()) + "\n",
        "spectra.png": (along_png := spectra_png(result)),
        "report.html": report_html(result, along_png),
    }
    if isinstance(result, Optimum):
        files[OPTIMIZED_FILE] = to_toml(result.link, folder)
    write_folder(folder, files, result.link.files, command_name(isinstance(result, Optimum)))
    return [folder / name for name in files]
