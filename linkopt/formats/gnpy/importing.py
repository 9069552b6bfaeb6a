"""A path through a GNPy network as a link, checked against GNPy."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from edfa_jax.errors import located
from edfa_jax.files.output import PathLike
from linkopt.cascade.link import Link
from linkopt.formats.gnpy.agreement import compare
from linkopt.formats.gnpy.design import ANALYTIC, Design, Transmission, design
from linkopt.formats.gnpy.elements import assumes_pump_loss, to_link, with_real_equipment
from linkopt.formats.gnpy.files import read_files, warn
from linkopt.formats.gnpy.replaced import Replaced, describe, replaced_values
from linkopt.formats.gnpy.roadms import overlooked_noise
from linkopt.physics.light import Spectrum
from linkopt.spec.sections import Physics

Conventions = Literal["gnpy"] | None


class Imported(NamedTuple):
    """A link, and how it stands to the files that it came from."""

    link: Link
    replaced: list[Replaced]
    gnpy_difference_db: float
    """How far signal or GSNR lie from GNPy's, under GNPy's conventions."""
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
        power_dbm: The design's reference power per channel, in place of the library's.
        conventions: With "gnpy", the link computes what GNPy does. The default is the accurate
            physics.

    Returns:
        The link. Its launch is limited to the transmitters' range, widened to hold the stated one.

    Raises:
        InputError: If GNPy cannot use a file, or no such path exists.
    """
    files = read_files(topology, equipment, configs, spectrum, sim_params)
    designed = design(files, insert_amplifiers=insert_amplifiers, power_dbm=power_dbm)
    return import_path(designed, source, destination, via, conventions).link


def import_path(
    designed: Design,
    source: str | None,
    destination: str | None,
    via: Sequence[str],
    conventions: Conventions,
) -> Imported:
    """One path of a designed network."""
    Physics(conventions=conventions)  # Refuses any other name.
    topology = designed.files.topology.path
    sent = designed.transmit(designed.route(source, destination, via))
    with located(str(topology)):
        link = to_link(sent, designed.library)
        ours = link.propagate()
        miss_db, difference = compare(ours, designed, sent)
        link = link if conventions else with_real_equipment(link, sent)
    replaced = replaced_values(designed, sent)
    notes = [*designed.notes(sent.path), *describe(replaced), *_left_out(designed, sent)]
    notes += _favorable_assumptions(sent, conventions)
    if conventions and (method := designed.settings["nli_params"]["method"]) != ANALYTIC:
        notes.append(
            f"GNPy's conventions here mean `{ANALYTIC}`. The `{method}` that the simulation "
            "settings name is nearer to the accurate physics, which is the default."
        )
    for note in filter(None, [*notes, difference]):
        warn(f"{topology}: {note}")
    return Imported(link, replaced, miss_db, ours)


def _favorable_assumptions(sent: Transmission, conventions: Conventions) -> list[str]:
    """Where GNPy is too hopeful about the equipment, and whether the link follows it."""
    notes = []
    for kind, uid in overlooked_noise(sent.path, sent.spectrum.frequency):
        ours = (
            "So does this link, under GNPy's conventions" if conventions else "The link counts it"
        )
        notes.append(
            f"GNPy leaves out the noise of the {kind} path of `{uid}`, since other elements lie "
            f"between that ROADM and the transceiver. {ours}."
        )
    if fibers := [f"`{node.uid}`" for node in sent.path if assumes_pump_loss(node)]:
        ours = (
            "So does this link" if conventions else "In the link, they follow silica's loss curve"
        )
        notes.append(
            f"GNPy gives the pumps of {', '.join(fibers)} the signals' `loss_coef`, though real "
            f"fiber loses more at their frequencies. {ours}. To settle it, state `loss_coef` by "
            "frequency."
        )
    return notes


def _left_out(designed: Design, sent: Transmission) -> list[str]:
    notes, offered = [], designed.offered_channels
    if lost := offered - sent.spectrum.number_of_channels:
        notes.append(
            f"{lost} of the {offered} channels lie outside the band of an amplifier on this path. "
            "They are left out, as they are in GNPy."
        )
    low_db, high_db, step_db = designed.library["SI"]["default"].power_range_db
    if designed.power_mode and step_db and round((high_db - low_db) / step_db):
        notes.append(
            "the library's `power_range_db` asks for a sweep. This link is designed for the "
            "reference power alone; --power-dbm chooses another."
        )
    return notes
