"""The commands that read and write GNPy's files."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import edfa_jax
import linkopt
from edfa_jax.terminal import Flag, JsonFlag, OutputFile, report

Paths = Annotated[tuple[Path, ...], Parameter(negative="")]


def import_gnpy(
    topology: Path,
    source: str | None = None,
    destination: str | None = None,
    /,
    *,
    output: OutputFile,
    equipment: Annotated[Paths, Parameter(name=["--equipment", "-e"])] = (),
    config: Paths = (),
    spectrum: Path | None = None,
    sim_params: Path | None = None,
    via: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    no_insert_edfas: Flag = False,
    json: JsonFlag = False,
) -> None:
    """Write the path between two transceivers of a GNPy network as a link file.

    Parameters
    ----------
    topology
        GNPy's network file.
    source
        The first transceiver, or a part of its name. A network with only two needs neither.
    destination
        The last transceiver.
    equipment
        The equipment library; repeat it for extra ones. The default is GNPy's own.
    config
        An amplifier configuration that does not lie beside the library.
    spectrum
        GNPy's spectrum file. The default is the library's reference load.
    sim_params
        GNPy's simulation settings. Without them Raman scattering is off, as in GNPy.
    via
        An element that the path must cross; repeat it for more.
    no_insert_edfas
        Do not let the design add amplifiers or split fibers.
    """
    from edfa_jax.files.output import refuse_overwrite
    from linkopt.formats.gnpy_network import library_files

    inputs = [topology, *equipment, *config, *library_files(equipment), spectrum, sim_params]
    refuse_overwrite([output], filter(None, inputs))
    link = linkopt.import_gnpy(
        topology,
        source,
        destination,
        equipment=equipment,
        configs=config,
        spectrum=spectrum,
        sim_params=sim_params,
        via=via,
        insert_amplifiers=not no_insert_edfas,
    )
    linkopt.save(link, output)
    spans_km = [part.length_km for part in link.elements if isinstance(part, linkopt.Fiber)]
    channels, library = len(link.frequency_thz), equipment[0] if equipment else "GNPy's default"
    report(
        json,
        f"Wrote {output}: {len(spans_km)} span(s), {sum(spans_km):.0f} km, {channels} channels.\n"
        f"Equipment: {library}. Raman scattering is {'on' if link.physics.raman else 'off'}.",
        output=str(output),
        spans=len(spans_km),
        length_km=sum(spans_km),
        channels=channels,
        elements=[part.name for part in link.elements],
    )


def export_gnpy(link: Path, /, *, output: OutputFile, json: JsonFlag = False) -> None:
    """Write a link's launch as a GNPy spectrum file.

    Parameters
    ----------
    link
        The link file. For an optimized launch: optimized.toml, from `linkopt optimize -o`.
    """
    line = linkopt.load(link)
    linkopt.export_gnpy_spectrum(line, output)
    text = f"Wrote the launch of {link} to {output}. Give it to GNPy with --spectrum."
    report(json, text, output=str(output), launch_dbm=line.launch_dbm)


def export_gnpy_amplifier(
    model: str,
    /,
    *,
    output: OutputFile,
    unit: str | None = None,
    gain_db: float | None = None,
    input_dbm: float | None = None,
    noise_figure_db: float | None = None,
    json: JsonFlag = False,
) -> None:
    """Write a learned unit as a GNPy advanced amplifier configuration.

    Parameters
    ----------
    model
        A model file, or a bundled name.
    unit
        The unit. Left out, it is the only one, or the typical one of the make.
    gain_db
        The gain at which the ripple is taken. The default is the middle of the measured range.
    input_dbm
        The total input at which the ripple is taken. The default is near the highest measured.
    noise_figure_db
        The noise figure, in place of a learned one.
    """
    from edfa_jax.files.output import refuse_overwrite
    from edfa_jax.models.storage import locate
    from linkopt.formats.gnpy_export import amplifier_files

    refuse_overwrite(amplifier_files(output), [locate(model)])
    point = {"gain_db": gain_db, "input_dbm": input_dbm, "noise_figure_db": noise_figure_db}
    done = linkopt.export_gnpy_amplifier(edfa_jax.load(model), output, unit, **point)
    report(
        json,
        f"Wrote the amplifier type `{done.type_variety}`. Give GNPy "
        f"--extra-equipment {done.equipment} --extra-config {done.config}\n"
        f"It equals the model at a gain_target of {done.gain_target_db:.2f} dB, with a flat, full "
        f"load of {done.input_dbm:.1f} dBm in total.",
        **done._asdict() | {"config": str(done.config), "equipment": str(done.equipment)},
    )
