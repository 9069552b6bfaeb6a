"""`edfa inspect`: what measurement files hold, and which records are suspect."""

from pathlib import Path

from edfa_jax import terminal

_COUNTS = ("records", "sound", "profiles", "repeats")
_RANGES = {
    "lit_channels": "lit channels",
    "input_dbm": "total in, dBm",
    "output_dbm": "total out, dBm",
    "gain_db": "gain, dB",
    "tilt_db": "tilt, dB",
    "output_power_dbm": "set output, dBm",
    "pump_mw": "pump, mW",
    "pump_ma": "pump, mA",
}


def inspect(files: list[Path], /, *, json: terminal.JsonFlag = False) -> None:
    """Show the units, ranges, repeats and suspect records in measurement files.

    Parameters
    ----------
    files
        Tables (CSV or xlsx), COSMOS JSON, DTU CSV, or folders of them.
    """
    from edfa_jax.data.screening import screen
    from edfa_jax.display import span
    from edfa_jax.formats.reading import read_measurements
    from edfa_jax.workflows.inventory import take_inventory

    data = read_measurements(files)
    screening = screen(data)
    inventory = take_inventory(data, screening)
    if json:
        return terminal.print_json(inventory)
    low_thz, high_thz = inventory["band_thz"]
    simulated = f" ({inventory['simulated']} simulated)" if inventory["simulated"] else ""
    print(
        f"{len(data)} records{simulated}, {len(screening.sound)} usable; {inventory['channels']} "
        f"channels from {low_thz:.3f} to {high_thz:.3f} THz\n"
    )
    units = inventory["units"]
    ranges = [name for name in _RANGES if any(unit[name] for unit in units.values())]
    terminal.print_table(
        ["unit", *_COUNTS, *(_RANGES[name] for name in ranges)],
        [
            [name, *(unit[count] for count in _COUNTS), *(span(unit[r] or []) for r in ranges)]
            for name, unit in units.items()
        ],
    )
    print("", *screening.describe() or ["No record is suspect."], sep="\n")
