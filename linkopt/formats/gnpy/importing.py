"""A path through a GNPy network as a link, checked against GNPy."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from edfa_jax.errors import located
from edfa_jax.files.output import PathLike
from linkopt.cascade.link import Link
from linkopt.formats.gnpy.agreement import compare
from linkopt.formats.gnpy.design import ANALYTIC, Design, Transmission, design
from linkopt.formats.gnpy.elements import to_link
from linkopt.formats.gnpy.files import read_files, warn
from linkopt.formats.gnpy.replaced import Replaced, describe, replaced_values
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

    `equipment` is the library, or the library followed by extra ones; it defaults to GNPy's own.
    The link has the accurate physics, or with `conventions="gnpy"` what GNPy itself computes.
    Warnings name each stated value that the design replaces, and any difference from GNPy.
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
    physics, topology = Physics(conventions=conventions), designed.files.topology.path
    sent = designed.transmit(designed.route(source, destination, via))
    with located(str(topology)):
        link = to_link(sent)
        ours = link.propagate()
        miss_db, difference = compare(ours, designed, sent)
        link = link if conventions else link.replace(physics=physics)
    replaced = replaced_values(designed, sent)
    notes = [*designed.notes(sent.path), *describe(replaced), *_left_out(designed, sent)]
    if conventions and (method := designed.settings["nli_params"]["method"]) != ANALYTIC:
        notes.append(
            f"GNPy's conventions here mean `{ANALYTIC}`. The `{method}` that the simulation "
            "settings name is nearer to the accurate physics, which is the default."
        )
    for note in filter(None, [*notes, difference]):
        warn(f"{topology}: {note}")
    return Imported(link, replaced, miss_db, ours)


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
