"""The commands that read and write GNPy's files."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import edfa_jax
import linkopt
from edfa_jax.errors import InputError, warn
from edfa_jax.terminal import Flag, JsonFlag, Output, OutputFile, report
from linkopt.cli.links import Model, Units, with_model_option
from linkopt.cli.networks import LineName, load_line

Equipment = Annotated[
    tuple[Path, ...],
    Parameter(
        name=["--equipment", "-e"],
        negative="",
        help="The equipment library; repeat it for extra ones. The default is GNPy's own.",
    ),
]
Configs = Annotated[
    tuple[Path, ...],
    Parameter(negative="", help="An amplifier configuration that does not lie beside the library."),
]
SimParams = Annotated[Path | None, Parameter(help="GNPy's simulation settings.")]
NoInsertion = Annotated[
    Flag, Parameter(help="Do not let the design add amplifiers or split fibers.")
]
DesignPower = Annotated[
    float | None,
    Parameter(help="The design's reference power per channel, in place of the library's."),
]
Conventions = Annotated[
    Literal["gnpy"] | None,
    Parameter(
        help="Compute as GNPy does: its analytic interference, and Raman scattering only if the "
        "simulation settings ask for it. The default is the accurate physics."
    ),
]


def import_gnpy(
    topology: Path,
    source: str | None = None,
    destination: str | None = None,
    /,
    *,
    output: OutputFile,
    equipment: Equipment = (),
    config: Configs = (),
    spectrum: Path | None = None,
    sim_params: SimParams = None,
    via: Annotated[tuple[str, ...], Parameter(negative="")] = (),
    no_insert_edfas: NoInsertion = False,
    power_dbm: DesignPower = None,
    conventions: Conventions = None,
    transceiver: str | None = None,
    mode: str | None = None,
    spacing_ghz: float | None = None,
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
    spectrum
        GNPy's spectrum file. The default is the library's reference load.
    via
        An element that the path must cross; repeat it for more.
    transceiver
        The library's transceiver type whose modes the link gets. The default is the type that the
        topology states, or else every type.
    mode
        The one mode that the link gets, or a part of its name. Without --spectrum, the channels
        are those that GNPy's planner sends for it.
    spacing_ghz
        The spacing of that mode's channels. The default is the library's reference spacing, or the
        mode's `min_spacing` if that is wider.
    """
    import numpy as np

    from edfa_jax.files.output import refuse_overwrite
    from linkopt.formats.gnpy.design import design
    from linkopt.formats.gnpy.files import read_files
    from linkopt.formats.gnpy.importing import import_path

    files = read_files(topology, equipment, config, spectrum, sim_params)
    refuse_overwrite([output], files.paths)
    designed = design(files, insert_amplifiers=not no_insert_edfas, power_dbm=power_dbm)
    link, replaced, difference_db, theirs = import_path(
        designed, source, destination, via, conventions, transceiver, mode, spacing_ghz
    )
    gsnr_db, physics = _own_physics(link, theirs.gsnr_db)
    linkopt.save(link, output)
    spans_km = [part.distance_km for part in link.elements if isinstance(part, linkopt.Fiber)]
    channels, library = len(link.frequency_thz), equipment[0] if equipment else "GNPy's default"
    launch: Any = link.launch
    lines = [
        f"Wrote {output}: {len(spans_km)} span(s), {sum(spans_km):.0f} km, {channels} channels.",
        f"Equipment: {library}. Transmitters may be set from {np.min(launch.min_dbm):g} to "
        f"{np.max(launch.max_dbm):g} dBm.",
        _describe_modes(link.receiver),
        f"Under GNPy's conventions: worst GSNR {theirs.gsnr_db.min():.2f} dB, and every channel "
        f"within {difference_db:.2f} dB of GNPy.",
        physics,
    ]
    report(
        json,
        "\n".join(lines),
        output=str(output),
        spans=len(spans_km),
        length_km=sum(spans_km),
        channels=channels,
        elements=[part.name for part in link.elements],
        modes=[each.title for each in link.receiver.modes],
        replaced=[value._asdict() for value in replaced],
        gnpy_difference_db=difference_db,
        gsnr_db=gsnr_db,
        gnpy_conventions_gsnr_db=theirs.gsnr_db,
    )


def _describe_modes(receiver: "linkopt.Receiver") -> str:
    """A sentence that lists an imported link's modes, or says how to get some."""
    if not receiver.modes:
        return "Modes: none, since the library lacks one for some channel. See --transceiver."
    listed = "; ".join(mode.title for mode in receiver.modes)
    return f"Modes, with a system margin of {receiver.margin_db:g} dB: {listed}."


def _own_physics(link: "linkopt.Link", gnpy_db: Any) -> tuple[Any, str]:
    """An imported link's GSNR under its own physics, and a sentence comparing it with GNPy's."""
    import numpy as np

    if link.physics.conventions:
        return gnpy_db, f"Raman scattering is {'on' if link.physics.raman else 'off'}, as in GNPy."
    try:
        gsnr_db = link.propagate().gsnr_db
    except InputError as error:
        warn("physics_refused", str(error))
        return None, (
            "The default, accurate fiber model is not valid for this line. Import with "
            "--conventions gnpy."
        )
    shift_db = np.nan_to_num(gsnr_db - gnpy_db)
    return gsnr_db, (
        f"With the accurate physics, as written: worst GSNR {gsnr_db.min():.2f} dB; "
        f"channels differ by {shift_db.min():+.2f} to {shift_db.max():+.2f} dB."
    )


def import_gnpy_network(
    topology: Path,
    services: Path,
    /,
    *,
    output: Annotated[Output, Parameter(help="The folder for network.toml and its lines.")],
    equipment: Equipment = (),
    config: Configs = (),
    spectrum: Path | None = None,
    sim_params: SimParams = None,
    no_insert_edfas: NoInsertion = False,
    power_dbm: DesignPower = None,
    conventions: Conventions = None,
    model: Model = None,
    units: Units = (),
    json: JsonFlag = False,
) -> None:
    """Write a GNPy network, with the lightpaths that GNPy's planner finds for its services.

    Parameters
    ----------
    topology
        GNPy's network file.
    services
        GNPy's file of path requests, or a workbook with a sheet of them.
    spectrum
        GNPy's spectrum file, for the channels that `ase_fill` would fill.
    """
    from edfa_jax.files.guard import check_writable
    from edfa_jax.files.output import write_folder
    from linkopt.formats.gnpy.design import design
    from linkopt.formats.gnpy.files import read_files
    from linkopt.formats.gnpy.network_import import import_services
    from linkopt.formats.network_file import NETWORK_FILE, network_files

    check_writable(output, folder=True)
    files = read_files(topology, equipment, config, spectrum, sim_params)
    designed = design(files, insert_amplifiers=not no_insert_edfas, power_dbm=power_dbm)
    network, blocked, difference_db = import_services(designed, services, conventions)
    network = with_model_option(network, model, units)
    inputs = [*files.paths, services, *network.files]
    write_folder(output, network_files(network, output), inputs)
    sizes = {name: len(getattr(network, name)) for name in ("nodes", "lines", "lightpaths")}
    report(
        json,
        f"Wrote {output / NETWORK_FILE}: {', '.join(f'{n} {name}' for name, n in sizes.items())}."
        f" GNPy's planner blocked {len(blocked)} service(s).\nUnder GNPy's conventions and a full "
        f"load, the lines differ from GNPy's own result by at most {difference_db:.3f} dB.",
        output=str(output / NETWORK_FILE),
        **sizes,
        blocked=blocked,
        gnpy_difference_db=difference_db,
    )


def export_gnpy(
    link: Path, /, *, output: OutputFile, line: LineName = None, json: JsonFlag = False
) -> None:
    """Write a link's launch as a GNPy spectrum file.

    Parameters
    ----------
    link
        The link file. For an optimized launch: optimized.toml, from `linkopt optimize -o`.
    """
    loaded = load_line(link, line, output)
    linkopt.export_gnpy_spectrum(loaded, output)
    text = f"Wrote the launch of {link} to {output}. Give it to GNPy with --spectrum."
    report(json, text, output=str(output), launch_dbm=loaded.launch_dbm)


def export_gnpy_network(
    link: Path,
    /,
    *,
    output: Annotated[Output, Parameter(help="The folder to write.")],
    topology: Path | None = None,
    equipment: Equipment = (),
    config: Configs = (),
    sim_params: SimParams = None,
    no_insert_edfas: NoInsertion = False,
    power_dbm: DesignPower = None,
    keep_settings: Flag = False,
    json: JsonFlag = False,
) -> None:
    """Write a link's launch and settings as a GNPy network that GNPy's design leaves alone.

    Parameters
    ----------
    link
        The link file or the network file. For optimized settings: optimized.toml, from
        `linkopt optimize -o`.
    topology
        The network that the link was imported from, to put the settings into. Give the import's
        other options too. Left out, the network describes the link alone.
    keep_settings
        Write the link's settings as they are. By default the topology takes only as much of them
        as costs no service over 0.1 dB. For a network, this option sets each ROADM's target to the
        mean of its line's launch, even where that costs a service more.
    """
    loaded = linkopt.load(link)
    done = linkopt.export_gnpy_network(
        loaded,
        output,
        topology,
        equipment=equipment,
        configs=config,
        sim_params=sim_params,
        insert_amplifiers=not no_insert_edfas,
        power_dbm=power_dbm,
        keep_settings=keep_settings,
    )
    if hasattr(loaded, "lightpaths"):
        return _report_lines(done, output, json)
    counted = loaded.loading.counted[loaded.loading.lit]
    lines = [
        f"Wrote {output}. GNPy finds a worst GSNR of {done.gsnr_db[counted].min():.2f} dB there. "
        f"The link has {done.link_gsnr_db[counted].min():.2f} dB under GNPy's conventions, and "
        f"every channel is within {done.gnpy_difference_db:.2f} dB of it."
    ]
    if done.planner_gsnr_db:
        before_db, after_db = done.planner_gsnr_db
        lines.append(
            "GNPy's planner reads no spectrum file. With the library's reference load, this "
            f"path's worst GSNR goes from {before_db:.2f} to {after_db:.2f} dB."
        )
    if done.service_loss_db is not None:
        lines.append(f"No other service loses over {done.service_loss_db:.2f} dB on any channel.")
    lines += ["To see the link's channels:", shlex.join(done.command)]
    report(json, "\n".join(lines), output=str(output), **done._asdict())


def _report_lines(done: Any, output: Path, json: bool) -> None:
    """Say what the export of a network wrote."""
    text = f"Wrote {output}, with the load of each of {len(done.lines)} line(s)."
    if done.command:
        text += f" To run GNPy's planner on it:\n{shlex.join(done.command)}"
    report(json, text, output=str(output), **done._asdict())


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
    from linkopt.formats.gnpy.amplifier import amplifier_files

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
