"""The commands for a line in service: `linkopt plan-change` and `export-openconfig`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import linkopt
from edfa_jax.errors import located
from edfa_jax.terminal import JsonFlag, note, print_json, print_table, report, show_diagnostics
from edfa_jax.threads import interruptible


def plan_change(
    before: Path,
    after: Path,
    /,
    *,
    live_change_db: float | None = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    json: JsonFlag = False,
) -> None:
    """Order a change into steps, each on one device, that keep the live channels within limits.

    Parameters
    ----------
    before
        The link file or the network file, with the settings that are in service.
    after
        The same with its new settings and channels, such as optimized.toml.
    live_change_db
        How far a live channel may move, or lose GSNR. Left out: the files' least, or 0.5.
    output
        A folder for each step's file, the work order, the readings to expect and a figure.
    """
    from linkopt.reporting.change_wording import plan_headline, steps_table

    ends = linkopt.load(before), linkopt.load(after)
    with located(f"from {before} to {after}"):
        plan = interruptible(lambda: linkopt.plan_change(*ends, live_change_db=live_change_db))
    if not json:
        print(plan_headline(plan))
        if plan.steps:
            print()
            print_table(*steps_table(plan))
    show_diagnostics(plan.diagnostics)
    if output is not None:
        linkopt.save_plan(plan, output)
        note(f"Wrote {len(plan.steps)} step(s), settings.csv, readings.csv and more in {output}.")
    if json:
        print_json(plan.to_dict())


def export_openconfig(
    link: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    tilt_sign: int | None = None,
    json: JsonFlag = False,
) -> None:
    """Write each device's configuration as OpenConfig JSON, ready for a gNMI Set.

    Parameters
    ----------
    link
        A link or network file, or an optimum's folder. A plan's folder gives a file for each step.
    output
        The folder to write.
    tilt_sign
        For amplifiers that state no `tilt_sign`: 1 if a positive tilt favors low frequencies on
        the device, and -1 if it favors high ones.
    """
    from linkopt.formats.link_file import OPTIMIZED_FILE
    from linkopt.formats.plan_folder import load_states

    link = link / OPTIMIZED_FILE if (link / OPTIMIZED_FILE).is_file() else link
    source = load_states(link) if link.is_dir() else linkopt.load(link)
    written, diagnostics = linkopt.export_openconfig(source, output, tilt_sign=tilt_sign)
    show_diagnostics(diagnostics)
    report(
        json,
        f"Wrote {len(written)} configuration(s) in {output}.",
        output=str(output),
        files=[{"file": each.file, "device": each.device, "step": each.step} for each in written],
        warnings=[each.message for each in diagnostics],
    )
