"""The commands that fit a link file to the readings of its monitors, and draft their map."""

from pathlib import Path

import linkopt
from edfa_jax.terminal import (
    JsonFlag,
    Output,
    OutputFile,
    print_json,
    print_table,
    show_diagnostics,
)
from edfa_jax.terminal import report as print_report
from linkopt.cli.networks import finish_calibration


def draft_map(link: Path, /, *files: Path, output: OutputFile, json: JsonFlag = False) -> None:
    """Draft the map file by which `calibrate` reads a management system's export.

    Parameters
    ----------
    link
        The link file.
    files
        The export: tables of counters, or OpenConfig JSON.
    output
        The map file to write. Check it before you give it to `calibrate --map`.
    """
    from edfa_jax.files.output import refuse_overwrite, write_file
    from edfa_jax.formats.reading import list_files
    from linkopt.telemetry.drafting import SETTLE

    line = linkopt.load(link)
    refuse_overwrite([output], [*line.files, *list_files(files)])
    write_file(output, text := linkopt.draft_map(line, *files))
    unsettled = [row for row in text.splitlines() if f"# {SETTLE}:" in row]
    summary = f"Wrote {output}. {len(unsettled)} line(s) say {SETTLE}, and need your decision."
    print_report(json, "\n".join([summary, *unsettled]), output=str(output), settle=unsettled)


def calibrate(
    link: Path,
    /,
    *files: Path,
    output: Output,
    map: Path | None = None,
    system: str | None = None,
    taps: bool = True,
    report: bool = True,
    json: JsonFlag = False,
) -> int:
    """Learn an installed line from its monitors, and write it as a new link file.

    Parameters
    ----------
    link
        The link file or the network file. It is left as it is.
    files
        What the line's monitors read, as tables or as OpenConfig JSON.
    output
        The calibrated link file to write. Its models, posterior and report go beside it.
    map
        A map file, for other names in the files and for what is known of a monitor.
    system
        The link to use, where a table holds several.
    taps
        Whether a monitor may sit behind a tap, or be off in level.
    report
        Whether to write the report.
    """
    from edfa_jax.files.guard import check_file
    from edfa_jax.files.output import refuse_overwrite, write_file
    from edfa_jax.formats.reading import list_files
    from linkopt.reporting import calibration as tables

    line, page = linkopt.load(link), output.with_suffix(".report.html")
    refuse_overwrite([output, page], [*line.files, *list_files(files), *filter(None, [map])])
    if report:
        check_file(page, "linkopt calibrate")
    result = linkopt.calibrate(line, *files, system=system, map=map, taps=taps)
    if hasattr(line, "lightpaths"):
        return finish_calibration(result, output, page if report else None, json)
    if report:
        write_file(page, linkopt.calibration_html(result))
    saved = linkopt.save_edited(result.link, output)
    beside = [output.with_name(path.name) for path in saved.files if path not in line.files]
    beside.sort(key=lambda path: path.suffix)  # By name, their checksums would set the order.
    written = [str(path) for path in (output, *beside, *[page] * report)]
    show_diagnostics(result.diagnostics)
    if json:
        print_json(result.to_dict() | {"output": str(output), "files": written})
    else:
        print_table(*tables.corrections_table(result))
        print()
        if result.events:
            print_table(*tables.events_table(result, tables.PRINTED_EVENTS))
            print()
        print_table(*tables.errors_table(result))
        print(
            f"\nFitted {result.fitted_records} of {result.records} record(s).",
            *tables.transceivers_text(result),
            sep="\n",
        )
        if result.held_out is None:
            print(
                "To test the calibration on readings that it has not seen, add readings at a "
                "second, different launch."
            )
        print(tables.next_launch_text(result), f"Wrote {', '.join(written)}.", sep="\n")
    return 0 if result.converged else 1
