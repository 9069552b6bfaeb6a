"""`edfa plan`: the spectra worth measuring, as a table and as WaveShaper profiles."""

from typing import Annotated, Literal

from cyclopts import Parameter

from edfa_jax import terminal
from edfa_jax.errors import check_range

RangeOption = Annotated[
    str | None,
    Parameter(
        name="--range",
        help="The WaveShaper's range: its ends in THz, as in 191.1:196.46. "
        "The default is that of the C-band instrument, 191.25:196.275.",
    ),
]


def plan(
    *,
    output: terminal.Output,
    spectra: int = 8,
    mode: Literal["gain", "power"] = "gain",
    gain_db: tuple[float, float] = (15.0, 22.0),
    output_dbm: tuple[float, float] = (12.0, 20.0),
    tilt_db: tuple[float, float] = (0.0, 0.0),
    depth_db: float = 10.0,
    first_thz: float = 191.35,
    spacing_ghz: float = 50.0,
    channels: int = 95,
    unit: str = "amplifier",
    range_thz: RangeOption = None,
    json: terminal.JsonFlag = False,
) -> None:
    """Propose the few spectra and settings worth measuring on a new amplifier.

    Parameters
    ----------
    output
        The folder for plan.csv and one WaveShaper profile per spectrum.
    spectra
        How many spectra there is time to measure.
    mode
        Whether the amplifier holds its gain or its output power.
    gain_db
        The lowest and highest gain at which it will work.
    output_dbm
        The lowest and highest total output.
    tilt_db
        The lowest and highest tilt setting.
    depth_db
        How far a spectrum's weakest channel may lie below its strongest.
    first_thz
        The first channel.
    spacing_ghz
        The channel spacing.
    channels
        The number of channels.
    unit
        The amplifier's name in the table.
    """
    import numpy as np

    from edfa_jax.files.output import write_folder
    from edfa_jax.formats.waveshaper import WaveShaper
    from edfa_jax.formats.writer import table_lines
    from edfa_jax.units import slot_widths_ghz
    from edfa_jax.workflows import planning

    check_range("channels", channels, 2, planning.MAX_CHANNELS)
    records = planning.plan(
        first_thz + np.arange(channels) * spacing_ghz / 1000,
        spectra,
        mode=mode,
        gain_db=gain_db,
        output_dbm=output_dbm,
        tilt_db=tilt_db,
        depth_db=depth_db,
        unit=unit,
    )
    grid_thz, table = records.frequency_thz, output / "plan.csv"
    shaper, slot_ghz = WaveShaper.holding(grid_thz, stated=range_thz), slot_widths_ghz(grid_thz)
    files = {
        f"{name}.wsp": shaper.profile(grid_thz, np.nanmax(input_dbm) - input_dbm, slot_ghz)
        for name, input_dbm in zip(records.profile, records.input_dbm, strict=True)
    }
    write_folder(output, {**files, table.name: b"".join(table_lines(records))})

    header = ["file", "total_input_dbm", "gain_db" if mode == "gain" else "output_power_dbm"]
    header.append("tilt_db")
    numbers = np.stack([records.total_input_dbm, records.setting_db, records.tilt_db], 1).round(1)
    rows = [[name, *row] for name, row in zip(files, (numbers + 0.0).tolist(), strict=True)]
    if json:
        steps = [dict(zip(header, row, strict=True)) for row in rows]
        terminal.print_json({"table": str(table), "spectra": steps})
    else:
        terminal.print_table(header, rows)
        print(f"\nWrote {table}. Load each profile, set the total input, and record both spectra.")
