"""`edfa simulate`: a table of measurements from the simulated bench."""

from typing import Literal

from edfa_jax import terminal


def simulate(
    *,
    output: terminal.Output,
    units: int = 3,
    spectra: int = 200,
    channels: int = 95,
    flattened: bool = False,
    two_stage: bool = False,
    mode: Literal["gain", "power", "pump"] | None = None,
    partial: float = 0.0,
    noise_db: float = 0.05,
    spread: float = 1.0,
    noise_figure: bool = True,
    seed: int = 0,
    json: terminal.JsonFlag = False,
) -> None:
    """Write a table of simulated measurements.

    Parameters
    ----------
    output
        The CSV table to write.
    units
        How many amplifiers of the make to measure.
    spectra
        How many spectra to measure on each.
    channels
        How many channels to spread from 191.35 to 196.05 THz.
    flattened
        Give the amplifiers a gain-flattening filter.
    two_stage
        Give them that filter, and two stages with a pump each, as most line amplifiers have.
    mode
        Constant gain, output power or pump. The default is gain with a filter, power without.
    partial
        The share of spectra, from 0 to 1, that have dark channels.
    noise_db
        The standard deviation of each reading.
    spread
        Scales the differences between units.
    noise_figure
        Write the noise figures too.
    seed
        Picks the units, the inputs and the noise.
    """
    from dataclasses import replace

    import edfa_jax

    bench = edfa_jax.Bench(
        units, flattened=flattened, two_stage=two_stage, channels=channels, spread=spread, seed=seed
    )
    data = edfa_jax.simulate(
        bench, spectra, mode=mode, partial=partial, noise_db=noise_db, seed=seed
    )
    if not noise_figure:
        data = replace(data, noise_figure_db=None)
    edfa_jax.write_measurements(data, output)
    text = f"Wrote {len(data)} simulated spectra of {units} unit(s) to {output}."
    terminal.report(
        json, text, output=str(output), records=len(data), units=data.units, simulated=True
    )
