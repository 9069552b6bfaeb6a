"""What the commands read and print for a network."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import linkopt
from edfa_jax.errors import InputError, suggest
from edfa_jax.terminal import print_json, print_table, show_diagnostics

LineName = Annotated[str | None, Parameter(help="In a network file, the line to write.")]
_SHOWN_ROWS = 40
"""The terminal shows this many rows of a table, about a screenful. The files have them all."""
_LIMITING_LINES = 5


def load_line(path: Path, name: str | None, output: Path) -> Any:
    """The link of a link file, or one line of a network file under its load."""
    from edfa_jax.files.output import refuse_overwrite

    loaded = linkopt.load(path)
    if not hasattr(loaded, "lightpaths"):
        if name is not None:
            raise InputError(f"{path}: `--line` needs a network file.")
        return loaded
    refuse_overwrite([output], loaded.files)
    links = loaded.links
    if name not in links and (name is not None or len(links) > 1):
        raise InputError(
            f"{path}: this command writes one line of a network. Name a line that carries a "
            f"lightpath with --line. {suggest(name or '', links)}"
        )
    return links[name or next(iter(links))]


def print_network(result: Any) -> None:
    """Print the verdict, the summary, the lightpaths, the limiting lines and any search's end."""
    from linkopt.reporting import network_wording, wording

    print(*network_wording.verdict(result), sep="\n", end="\n\n")
    print_table(*wording.summary_table(result))
    print()
    print_table(*network_wording.lightpath_table(result, _SHOWN_ROWS))
    if (count := len(result.lightpaths)) > _SHOWN_ROWS:
        print(f"These are the worst {_SHOWN_ROWS} of {count} lightpaths. --json and -o give all.")
    print()
    print_table(*network_wording.limiting_table(result, _LIMITING_LINES))
    if not hasattr(result, "binding"):
        return
    print(f"\n{wording.search_status(result)}")
    if result.settings:
        print(f"{len(result.settings)} setting(s) were free to move; --json and -o list them.")
    print("Limits that bind:" if result.binding else "No limit binds.")
    for text in result.binding[:_SHOWN_ROWS]:
        print(f"  - {text}")
    if len(result.binding) > _SHOWN_ROWS:
        print(f"  and {len(result.binding) - _SHOWN_ROWS} more.")


def finish_calibration(result: Any, output: Path, page: Path | None, json: bool) -> int:
    """Write a calibrated network and any report of it, print the fit, and give the exit status."""
    from edfa_jax.files.output import write_file
    from linkopt.reporting import network_report, network_wording

    linkopt.save(result.network, output)
    if page is not None:
        write_file(page, network_report.network_html(linkopt.evaluate_network(result.network)))
    written = [str(path) for path in (output, page) if path is not None]
    show_diagnostics(result.diagnostics)
    if json:
        print_json(result.to_dict() | {"output": str(output), "files": written})
    else:
        if result.corrections:
            print_table(*network_wording.corrections_table(result, _SHOWN_ROWS))
            print()
        print_table(*network_wording.errors_table(result))
        print(f"\nWrote {', '.join(written)}.")
    return 0 if result.converged else 1
