"""The folder that `linkopt evaluate -o` and `linkopt optimize -o` write for a network."""

from pathlib import Path

from edfa_jax.files.output import PathLike, to_json, write_folder
from linkopt.formats.link_file import OPTIMIZED_FILE, RESULT_FILE
from linkopt.formats.network_file import network_toml
from linkopt.formats.result_folder import check_names, command_name
from linkopt.network.network import Network
from linkopt.network.optimization import NetworkOptimum
from linkopt.network.results import NetworkResult
from linkopt.reporting import network_report

_SHEETS = {
    "lightpaths.csv": network_report.lightpaths_csv,
    "launch.csv": network_report.launches_csv,
    "settings.csv": network_report.network_settings_csv,
}


def check_network_folder(network: Network, folder: PathLike, *, optimizing: bool) -> None:
    """Raise, before any work, if the result would replace an input or someone else's file."""
    check_names(list(_SHEETS), network.files, folder, optimizing)


def write_network_result(result: NetworkResult, folder: PathLike) -> list[Path]:
    """Write a result's files in place of the same command's earlier ones, and list them."""
    folder, optimized = Path(folder), isinstance(result, NetworkOptimum)
    files = {name: sheet(result) for name, sheet in _SHEETS.items()}
    files[RESULT_FILE] = to_json(result.to_dict()) + "\n"
    files["report.html"] = network_report.network_html(result)
    if optimized:
        files[OPTIMIZED_FILE] = network_toml(result.network, folder)
    write_folder(folder, files, result.network.files, command_name(optimized))
    return [folder / name for name in files]
