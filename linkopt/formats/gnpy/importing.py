"""`import_gnpy`: a path through a GNPy network as a link, checked against GNPy's own result."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from edfa_jax.errors import Diagnostic, InputError, located, warn
from edfa_jax.files.output import PathLike
from linkopt.cascade.link import Link
from linkopt.formats.gnpy.design import (
    ANALYTIC,
    DesignedNetwork,
    Transmission,
    compare_with_gnpy,
    design,
)
from linkopt.formats.gnpy.files import read_files
from linkopt.formats.gnpy.path_to_link import assumes_pump_loss, to_link, with_real_equipment
from linkopt.formats.gnpy.replaced import ReplacedValue, describe, replaced_values
from linkopt.formats.gnpy.roadms import misread_pmd, overlooked_noise
from linkopt.formats.gnpy.transceivers import LibraryMode, offered_modes, sending, to_modes
from linkopt.physics.light import Spectrum
from linkopt.spec.sections import Physics

Conventions = Literal["gnpy"] | None


class ImportedLink(NamedTuple):
    """A link, and how it compares with the files that it came from.

    Attributes:
        link: The link.
        replaced: The stated values that GNPy does not use as stated.
        gnpy_difference_db: How far signal or GSNR lie from GNPy's, under GNPy's conventions.
        under_conventions: What the link delivers under GNPy's conventions.
    """

    link: Link
    replaced: list[ReplacedValue]
    gnpy_difference_db: float
    under_conventions: Spectrum


def import_gnpy(
    topology: PathLike,
    source: str | None = None,
    destination: str | None = None,
    *,
    equipment: PathLike | Sequence[PathLike] = (),
    configs: Sequence[PathLike] = (),
    spectrum: PathLike | None = None,
    sim_params: PathLike | None = None,
    via: Sequence[str] = (),
    insert_amplifiers: bool = True,
    power_dbm: float | None = None,
    conventions: Conventions = None,
    transceiver: str | None = None,
    mode: str | None = None,
    spacing_ghz: float | None = None,
) -> Link:
    """The link between two transceivers, after GNPy's automatic design.

    Warnings name each stated value that the design replaces, and any difference from GNPy.

    Args:
        topology: GNPy's network file.
        source: The first transceiver, or a part of its name. A network with only two needs none.
        destination: The last transceiver.
        equipment: The library, or the library followed by extra ones. The default is GNPy's own.
        configs: Amplifier configurations that do not lie beside a library.
        spectrum: GNPy's spectrum file. The default is the library's reference load.
        sim_params: GNPy's simulation settings.
        via: Elements that the path must cross, in this order.
        insert_amplifiers: Whether the design may add amplifiers and split fibers.
        power_dbm: The design's reference power per channel in dBm, in place of the library's.
        conventions: With "gnpy", the link computes what GNPy does. The default is the accurate
            physics.
        transceiver: The library's transceiver type whose modes the link gets, or a part of its
            name. The default is the type that the topology states for the path's ends, or else
            every type. Only the modes that suit the channels are taken.
        mode: The one mode that the link gets, or a part of its name. Without a `spectrum`, the
            channels are then those that GNPy's planner sends for a service of this mode.
        spacing_ghz: The spacing of those channels. The default is the library's reference spacing,
            or the mode's `min_spacing` if that is wider.

    Returns:
        The link. Its launch is limited to the transmitters' range, widened to hold the stated one.

    Raises:
        InputError: If GNPy cannot use a file, no such path exists, or the `transceiver` or `mode`
            is not in the library or suits no channel.
    """
    files = read_files(topology, equipment, configs, spectrum, sim_params)
    designed = design(files, insert_amplifiers=insert_amplifiers, power_dbm=power_dbm)
    return import_path(
        designed, source, destination, via, conventions, transceiver, mode, spacing_ghz
    ).link


def import_path(
    designed: DesignedNetwork,
    source: str | None,
    destination: str | None,
    via: Sequence[str],
    conventions: Conventions,
    transceiver: str | None = None,
    mode: str | None = None,
    spacing_ghz: float | None = None,
) -> ImportedLink:
    """Import one path of a designed network, with its warnings. See `import_gnpy`."""
    Physics(conventions=conventions)  # Refuses any other name.
    path = designed.route(source, destination, via)
    offered = offered_modes(designed, path, transceiver, mode)
    if mode is not None and designed.files.spectrum is None:
        designed = sending(designed, offered[0], spacing_ghz)
    elif spacing_ghz is not None:
        raise InputError(
            "--spacing-ghz applies to the channels of one transceiver mode. Give --mode with it, "
            "and no --spectrum."
        )
    named = transceiver is not None or mode is not None
    imported, found = convert_path(designed, path, offered, conventions, named=named)
    for diagnostic in found + setting_diagnostics(designed, conventions):
        warn(diagnostic.code, f"{designed.files.topology.path}: {diagnostic.message}")
    return imported


def convert_path(
    designed: DesignedNetwork,
    path: list[Any],
    offered: list[LibraryMode],
    conventions: Conventions,
    *,
    named: bool = False,
) -> tuple[ImportedLink, list[Diagnostic]]:
    """The link of a path, and its warnings. `named` says that the user asked for these modes."""
    sent = designed.transmit(path)
    with located(str(designed.files.topology.path)):
        link = to_link(sent, offered)
        ours = link.propagate()
        difference_db, difference = compare_with_gnpy(ours, designed, sent)
        link = link if conventions else with_real_equipment(link, sent)
        modes, about_modes = to_modes(offered, sent.spectrum, named=named)
        if modes:
            link = link.replace(receiver=link.receiver.replace(modes=modes))
    replaced = replaced_values(designed, sent)
    found = [Diagnostic("gnpy_log", note) for note in designed.notes(sent.path)]
    found += [Diagnostic("gnpy_value_replaced", note) for note in describe(replaced)]
    found += _left_out(designed, sent) + _favorable_assumptions(sent, conventions) + about_modes
    if roadms := [f"`{uid}`" for uid in misread_pmd(sent.path, sent.spectrum.frequency)]:
        message = (
            f"GNPy takes the `roadm-pmd` of {', '.join(roadms)} for seconds, and so fails any mode "
            "with a PMD penalty. The link takes it in ps, as GNPy's schema says."
        )
        found.append(Diagnostic("gnpy_roadm_pmd", message))
    if difference:
        found.append(Diagnostic("differs_from_gnpy", difference))
    return ImportedLink(link, replaced, difference_db, ours), found


def setting_diagnostics(designed: DesignedNetwork, conventions: Conventions) -> list[Diagnostic]:
    """Diagnostics for what the files ask for and no import does: a sweep, or another NLI model."""
    notes = []
    low_db, high_db, step_db = designed.library["SI"]["default"].power_range_db
    if designed.power_mode and step_db and round((high_db - low_db) / step_db):
        message = (
            "the library's `power_range_db` asks for a sweep. This link is designed for the "
            "reference power alone; --power-dbm chooses another."
        )
        notes.append(Diagnostic("gnpy_sweep_ignored", message))
    if conventions and (method := designed.settings["nli_params"]["method"]) != ANALYTIC:
        message = (
            f"GNPy's conventions here mean `{ANALYTIC}`. The `{method}` that the simulation "
            "settings name is nearer to the accurate physics, which is the default."
        )
        notes.append(Diagnostic("gnpy_nli_method", message))
    return notes


def _favorable_assumptions(sent: Transmission, conventions: Conventions) -> list[Diagnostic]:
    """Diagnostics for where GNPy is too hopeful about the equipment, and what the link does."""
    notes = []
    for kind, uid in overlooked_noise(sent.path, sent.spectrum.frequency):
        ours = (
            "This link leaves it out too, since it follows GNPy's conventions"
            if conventions
            else "The imported link includes that noise"
        )
        message = (
            f"GNPy leaves out the noise of the {kind} path of `{uid}`, since other elements lie "
            f"between that ROADM and the transceiver. {ours}."
        )
        notes.append(Diagnostic("gnpy_add_drop_noise", message))
    if fibers := [f"`{node.uid}`" for node in sent.path if assumes_pump_loss(node)]:
        ours = (
            "So does this link" if conventions else "In the link, they follow silica's loss curve"
        )
        message = (
            f"GNPy gives the pumps of {', '.join(fibers)} the signals' `loss_coef`, though real "
            f"fiber loses more at their frequencies. {ours}. To make the two agree, state "
            "`loss_coef` by frequency."
        )
        notes.append(Diagnostic("gnpy_pump_loss", message))
    return notes


def _left_out(designed: DesignedNetwork, sent: Transmission) -> list[Diagnostic]:
    """A diagnostic if the link lacks some of the channels that the files ask for."""
    offered = designed.offered_channels
    if not (lost := offered - sent.spectrum.number_of_channels):
        return []
    message = (
        f"{lost} of the {offered} channels lie outside the band of an amplifier on this path. "
        "They are left out, as they are in GNPy."
    )
    return [Diagnostic("channels_left_out", message)]
