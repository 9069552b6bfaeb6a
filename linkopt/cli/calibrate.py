"""`linkopt calibrate`."""

from pathlib import Path

import linkopt
from edfa_jax.terminal import JsonFlag, Output, note, print_json, print_table


def calibrate(
    link: Path,
    /,
    *files: Path,
    output: Output,
    system: str | None = None,
    json: JsonFlag = False,
) -> int:
    """Fit a link to measurements of the installed line, and write it as a new link file.

    Parameters
    ----------
    link
        The link file. It is left as it is.
    files
        Tables with the launch as `in_` columns and a channel monitor's readings as `out_` columns.
    output
        The calibrated link file to write.
    system
        The link to use, where a table holds several.
    """
    from edfa_jax.files.output import refuse_overwrite
    from edfa_jax.formats.reading import list_files

    line = linkopt.load(link)
    refuse_overwrite([output], [*line.files, *list_files(files)])
    result = linkopt.calibrate(line, *files, system=system)
    linkopt.save(result.link, output)
    for warning in result.warnings:
        note(f"warning: {warning}")
    if json:
        print_json(result.to_dict() | {"output": str(output)})
    else:
        print_table(
            ("correction", "added loss, dB", "peak to peak, dB"),
            (
                (found["label"], f"{found['loss_db']:z.2f}", f"{found['shape_db']:.2f}")
                for found in result.corrections
            ),
        )
        errors = {"before": result.before, "after": result.after, "held out": result.held_out}
        print()
        print_table(
            ("error", "RMS, dB", "max, dB"),
            ((k, f"{v['rms_db']:.3f}", f"{v['max_db']:.3f}") for k, v in errors.items() if v),
        )
        print(f"\nFitted {result.fitted_records} of {result.records} record(s). Wrote {output}.")
        if result.held_out is None:
            print("A second, different launch would give a held-out error.")
    return 0 if result.converged else 1
