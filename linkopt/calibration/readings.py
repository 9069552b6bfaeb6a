"""Measurements of a whole link, checked and matched to its channels and elements."""

from typing import NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import screen
from edfa_jax.errors import InputError, located, suggest
from linkopt.cascade.link import Link
from linkopt.elements import Element
from linkopt.spec.parts import Table, sample
from linkopt.spec.sections import Channels

_SAME_SLOT_THZ = 0.004
"""Covers channels that were named by a wavelength to 0.05 nm."""


class Readings(NamedTuple):
    """Spectra on a link's channels. Each field has one row per record."""

    launch_dbm: np.ndarray
    lit: np.ndarray
    total_dbm: np.ndarray
    """NaN where nothing was read."""
    element: np.ndarray
    """The index of the element after which it was read."""
    launch: np.ndarray
    """Records of one profile or launch share this number, and stay on one side of a split."""
    source: np.ndarray

    def pick(self, rows: np.ndarray) -> "Readings":
        """Some of the records."""
        return Readings(*(field[rows] for field in self))


def match(link: Link, data: Measurements, system: str | None) -> tuple[Link, Readings, list[str]]:
    """The link on channels that suit the sound records, those records, and notes for the user."""
    screening = screen(_one_system(data, system))
    data, notes = screening.sound, screening.describe()
    if not len(data):
        raise InputError(f"there is no sound record to calibrate on. {' '.join(notes)}")
    used = data.lit.any(0)
    measured_thz = data.frequency_thz[used]
    columns = abs(measured_thz[:, None] - link.frequency_thz).argmin(1)
    offset_thz = abs(link.frequency_thz[columns] - measured_thz)
    if offset_thz.max() > _SAME_SLOT_THZ or not np.diff(columns).all():
        notes.append(
            f"the measurements have channels that the link lacks, such as "
            f"{measured_thz[offset_thz.argmax()]:.4f} THz. The fit ran on the measured channels, "
            "and its smooth part was carried over to the link's."
        )
        with located(f"{data.source[0]}: on the measured channels"):
            link, columns = _on_grid(link, measured_thz), np.arange(len(measured_thz))

    def spread(values: np.ndarray, blank: float) -> np.ndarray:
        spectra = np.full((len(data), len(link.frequency_thz)), blank)
        spectra[:, columns] = values[:, used]
        return spectra

    launches = [p or dbm.tobytes() for p, dbm in zip(data.profile, data.input_dbm, strict=True)]
    numbers = {launch: number for number, launch in enumerate(dict.fromkeys(launches))}
    readings = Readings(
        launch_dbm=spread(data.input_dbm, 0.0),
        lit=spread(data.lit, False),
        total_dbm=spread(data.output_dbm, np.nan),
        element=np.array([_find(link, *at) for at in zip(data.after, data.source, strict=True)]),
        launch=np.array([numbers[launch] for launch in launches]),
        source=data.source,
    )
    return link, readings, notes


def _one_system(data: Measurements, system: str | None) -> Measurements:
    if system is not None:
        if system not in data.units:
            raise InputError(
                f"no record is of the system `{system}`. {suggest(system, data.units)}"
            )
        data = data[data.unit == system]
    for source in data.source[~np.isnan(data.setting_db)]:
        raise InputError(
            f"{source}: this record has an amplifier's setting, so it is not of a whole link. "
            "Remove `gain_db` and `output_power_dbm`, or give it to `edfa train`."
        )
    if len(systems := sorted(set(data.unit[data.named]))) > 1:
        raise InputError(
            f"{data.source[0]} and after: the records are of several links: {', '.join(systems)}. "
            "Pick one with `--system`."
        )
    return data


def _find(link: Link, after: str, source: str) -> int:
    """The element that a name, a unit or a number from 1 stands for. Blank is the last one."""
    count = len(link.elements)
    if not after:
        return count - 1
    for key in ("name", "unit"):
        names = [str(getattr(element, key, None) or "").lower() for element in link.elements]
        if names.count(after.lower()) > 1:
            raise InputError(f"{source}: several elements are `{after}`. Give its number instead.")
        if after.lower() in names:
            return names.index(after.lower())
    numbers = [str(index + 1) for index in range(count)]
    if after.removesuffix(".0") in numbers:
        return numbers.index(after.removesuffix(".0"))
    known = {element.name for element in link.elements} - {""}
    raise InputError(
        f"{source}: `after` is `{after}`, which is no element of the link. Give an element's name, "
        f"or its number from 1 to {count}. {suggest(after, known) if known else ''}"
    )


def _on_grid(link: Link, frequency_thz: np.ndarray) -> Link:
    def moved(curve: object) -> np.ndarray:
        if isinstance(curve, Table):
            return sample(curve, frequency_thz)
        return np.interp(frequency_thz, link.frequency_thz, np.asarray(curve))

    def resampled(element: Element) -> Element:
        tables = {k: v for k, v in element if isinstance(v, Table) and v.frequency_thz}
        return element.replace(**{k: moved(v) for k, v in (element.per_channel() | tables).items()})

    baud_gbd = np.minimum(moved(link.baud_gbd), np.diff(frequency_thz).min(initial=1) * 1000)
    return Link(
        channels=Channels(frequency_thz=tuple(frequency_thz), baud_gbd=tuple(baud_gbd)),
        elements=[resampled(element) for element in link.elements],
        physics=link.physics,
    )
