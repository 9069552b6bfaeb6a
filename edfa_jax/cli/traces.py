"""`edfa traces`: a table of measurements from spectrum analyzer traces."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from edfa_jax import terminal
from edfa_jax.errors import warn

_INSTEAD = "in place of what the files state."
Resolution = Annotated[float | None, Parameter(help=f"The resolution bandwidth, {_INSTEAD}")]
Air = Annotated[
    bool | None,
    Parameter(negative="--vacuum", help=f"Whether wavelengths are in air or in vacuum, {_INSTEAD}"),
]
LevelUnit = Annotated[
    str | None, Parameter(help=f"The unit of the levels, such as mW or dBm/nm, {_INSTEAD}")
]


def traces(
    manifest: Path,
    /,
    *,
    output: terminal.Output,
    first_thz: float | None = None,
    spacing_ghz: float | None = None,
    count: Annotated[int | None, Parameter(name=["--count", "--channels"])] = None,
    resolution_nm: Resolution = None,
    air: Air = None,
    level_unit: LevelUnit = None,
    range_db: float = 30.0,
    json: terminal.JsonFlag = False,
) -> None:
    """Turn spectrum analyzer traces into a measurement table.

    Parameters
    ----------
    manifest
        A table with a row per measurement: `input` and `output` name trace files, and `gain_db`
        or `output_power_dbm` gives the setting.
    output
        The measurement table to write.
    first_thz
        The lowest channel of the plan. Without it, the plan is found from the input traces.
    spacing_ghz
        The channel spacing.
    count
        The number of channels.
    range_db
        A channel this far below the strongest is dark.
    """
    import numpy as np

    from edfa_jax.data.screening import screen
    from edfa_jax.files.output import refuse_overwrite
    from edfa_jax.formats.manifest import read_traces, trace_files
    from edfa_jax.formats.table import TRACE_COLUMN
    from edfa_jax.formats.writer import write_measurements

    refuse_overwrite([output], [manifest, *trace_files(manifest)])
    data = read_traces(
        manifest,
        first_thz=first_thz,
        spacing_ghz=spacing_ghz,
        count=count,
        resolution_nm=resolution_nm,
        air=air,
        level_unit=level_unit,
        range_db=range_db,
    )
    names = [path.name for path in trace_files(manifest, ["input"])]
    write_measurements(data, output, notes={TRACE_COLUMN: names})
    lit, grid_thz = data.lit.sum(axis=1), data.frequency_thz
    figures = 0 if data.noise_figure_db is None else np.isfinite(data.noise_figure_db).sum()
    for finding in screen(data).left_out if data.measured.any() else ():
        warn("records_left_out", f"training will leave out {finding.describe()}")
    if json:
        summary = {"frequency_thz": grid_thz, "lit_channels": lit, "noise_figures": figures}
        return terminal.print_json({"output": str(output), "records": len(data), **summary})
    print(
        f"Wrote {len(data)} record(s) to {output}: {len(grid_thz)} channels from "
        f"{grid_thz[0]:.3f} to {grid_thz[-1]:.3f} THz, {lit.min()} to {lit.max()} of them lit.\n"
        f"The gaps gave a noise figure for {figures} of the {lit.sum()} lit readings."
    )
