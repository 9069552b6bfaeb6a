"""The `linkopt export-wsp` command, which writes a WaveShaper profile."""

from pathlib import Path

import linkopt
from edfa_jax.cli.plan import RangeOption
from edfa_jax.cli.traces import Air, LevelUnit, Resolution
from edfa_jax.errors import InputError
from edfa_jax.terminal import Flag, JsonFlag, OutputFile, report
from linkopt.cli.networks import LineName, load_line


def export_wsp(
    link: Path,
    /,
    *,
    output: OutputFile,
    source: Path | None = None,
    source_dbm: float | None = None,
    equalizer: str | None = None,
    line: LineName = None,
    shape_only: Flag = False,
    range_thz: RangeOption = None,
    resolution_nm: Resolution = None,
    air: Air = None,
    level_unit: LevelUnit = None,
    trace: str | None = None,
    json: JsonFlag = False,
) -> None:
    """Write a link's launch, or one of its equalizers, as a WaveShaper profile (.wsp).

    Parameters
    ----------
    link
        The link file. For an optimized launch: optimized.toml, from `linkopt optimize -o`.
    source
        A trace or table of what reaches the link with the WaveShaper at 0 dB.
    source_dbm
        In its place: the power per channel of a flat source.
    equalizer
        In place of a source: the equalizer to write, by its name or its element number.
    shape_only
        Give the launch's shape at the least loss, and leave its level to an amplifier.
    trace
        Which trace, where the file holds several.
    """
    import numpy as np

    if source is not None and source_dbm is not None:
        raise InputError("give the source's spectrum with either --source or --source-dbm.")
    loaded = load_line(link, line, output)
    shaping = linkopt.export_wsp(
        loaded,
        output,
        source or source_dbm,
        equalizer=equalizer,
        shape_only=shape_only,
        range_thz=range_thz,
        resolution_nm=resolution_nm,
        air=air,
        level_unit=level_unit,
        trace=trace,
    )
    loss_db, gain_db = shaping
    what = "the launch" if equalizer is None else f"equalizer {equalizer}"
    report(
        json,
        f"Wrote {what} of {link} to {output}: attenuation from {np.nanmin(loss_db):.2f} to "
        f"{np.nanmax(loss_db):.2f} dB."
        + (f" It needs a flat gain of {gain_db:.2f} dB after it." if gain_db else ""),
        output=str(output),
        frequency_thz=loaded.frequency_thz,
        **shaping._asdict(),
    )
