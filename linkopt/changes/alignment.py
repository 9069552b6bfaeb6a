"""Putting the two ends of a change on the same channels and elements.

They may list other channels, and one may lack the amplifiers of a band or some Raman pumps. Once
aligned, they differ only in their launch, their load and the values that an operator sets.
"""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np

from edfa_jax.data.measurements import SAME_CHANNEL_THZ
from edfa_jax.errors import Diagnostic, InputError, located
from linkopt.cascade.link import Link
from linkopt.cascade.work_order import SAME
from linkopt.changes.device_keys import IDENTITY, NEEDS, device_keys, disagreements, unsettable
from linkopt.changes.transition import Transition
from linkopt.elements import Element, Fiber
from linkopt.elements.block import ElementContext
from linkopt.evaluation.loads import with_state
from linkopt.spec.curves import Table, sample
from linkopt.spec.records import StrictRecord
from linkopt.spec.sections import Launch

Record = TypeVar("Record", bound=StrictRecord)
Pair = tuple[ElementContext | None, ElementContext | None]
"""An element in each of two links. One of them is None where only the other link has it."""

_NOT_HARDWARE = ("name", "tie", "pumps", "extrapolate_db", "launch_reference_dbm", *IDENTITY)
_OF_OPTIMIZER = ("optimize_", "_step_", "_range_")
"""Parts of the keys that leave the light as it is."""
_OTHER_HARDWARE_DB = 0.02
"""Two descriptions of the hardware are one line if they put the live channels this near. It is
chosen as twice the last digit that results print."""


class Alignment(NamedTuple):
    """The two ends of a change, on the same channels and elements.

    Attributes:
        start, end: The links. Each has every channel that either lights, dark where it does not.
        differences: In words, each difference of their hardware that may reach a live channel.
        unmatched: The labels of the elements that only one of them had.
        diagnostics: The warnings about what they say of the devices.
    """

    start: Link
    end: Link
    differences: list[str]
    unmatched: list[str]
    diagnostics: list[Diagnostic]


def aligned(before: Link, after: Link) -> Alignment:
    """Align two links. The hardware is that of `after`, unless it lists only part of the channels.

    Raises:
        InputError: If they cannot be one line, with its channels and settings changed.
    """
    if before.physics.model_dump() != after.physics.model_dump():
        raise InputError("the two links differ in [physics]. State the same in both.")
    before, after = _as_on_devices(before), _as_on_devices(after)
    gone = index_in(before.frequency_thz[before.loading.lit], after.frequency_thz) < 0
    new = index_in(after.frequency_thz, before.frequency_thz) < 0
    base, other = (before, after) if gone.any() and not new.any() else (after, before)
    lit_thz = other.frequency_thz[other.loading.lit]
    channel_thz = np.sort(
        [*base.frequency_thz, *lit_thz[index_in(lit_thz, base.frequency_thz) < 0]]
    )
    shared = _shared_traffic_thz(before, after)
    pairs = list(_paired(base, other, shared))

    def joined(ours: Record, theirs: Record | None, own: Link = base) -> Record:
        return _joined(ours, own.frequency_thz, theirs, other.frequency_thz, channel_thz)

    def with_keys(record: Record, ours: StrictRecord, theirs: StrictRecord) -> Record:
        keys = device_keys(ours, theirs) if base is before else device_keys(theirs, ours)
        changes = {key: value for key, value in keys.items() if getattr(record, key) != value}
        return record.replace(**changes) if changes else record

    matched = [(x, y) if base is before else (y, x) for x, y in pairs if x and y]
    records: list[tuple[StrictRecord, StrictRecord, str]] = [
        (before.launch, after.launch, "[launch]"),
        (before.receiver, after.receiver, "[receiver]"),
        *((old.element, new.element, new.label) for old, new in matched),
    ]
    diagnostics = [each for record in records for each in disagreements(*record)]
    elements = [
        with_keys(
            _with_others_pumps(joined(ours.element, theirs and theirs.element), theirs),
            ours.element,
            (theirs or ours).element,
        )
        if ours
        else joined(other.elements[theirs.position if theirs else 0], None, other)
        for ours, theirs in pairs
    ]
    channels, receiver = (
        joined(base.channels, other.channels),
        joined(base.receiver, other.receiver),
    )
    if len(channel_thz) > len(base.frequency_thz):
        grid = dict.fromkeys(("first_thz", "spacing_ghz", "count"))
        channels = channels.replace(frequency_thz=channel_thz, **grid)
    if not (receiver.modes or receiver.required_gsnr_db is not None):
        stated = joined(other.receiver, None, other).stated()
        receiver = receiver.replace(**{key: stated[key] for key in NEEDS if key in stated})
    launch = with_keys(joined(base.launch, other.launch), base.launch, other.launch)
    launch = _with_others_transmitters(launch, channel_thz, other)
    sections = {"channels": channels, "receiver": receiver}
    with located("with the channels and elements of both links together"):
        frame = base.replace(elements=elements, launch=launch, source="", **sections)
    sides = [(base, [ours for ours, _ in pairs]), (other, [theirs for _, theirs in pairs])]
    start, end = (_end(frame, *side) for side in sides[:: 1 if base is before else -1])
    differences = [text for pair in matched for text in _differences(*pair)]
    unmatched = [x.label for pair in pairs if not all(pair) for x in pair if x]
    return Alignment(start, end, differences, unmatched, [*diagnostics, *unsettable(start, end)])


def check_hardware(change: Transition, differences: Sequence[str]) -> None:
    """Raise if the two ends describe hardware so unlike that the live channels show it."""
    if not differences:
        return
    seen = change.observed(np.stack([change.moves.old, change.moves.new]))
    with np.errstate(invalid="ignore"):
        gaps_db = [
            getattr(seen, key) - [getattr(change.before, key), getattr(change.after, key)]
            for key in ("signal_dbm", "gsnr_db")
        ]
    gap_db = np.nan_to_num(np.abs(gaps_db)[..., change.live]).max(initial=0)
    if gap_db > _OTHER_HARDWARE_DB:
        more = len(differences) - 3
        raise InputError(
            "the two links describe different hardware, which no step can change, and which moves "
            f"the live channels by {gap_db:.2f} dB:\n"
            + "".join(f"  - {text}\n" for text in differences[:3])
            + f"  - and {more} more\n" * (more > 0)
            + "Make the new file from the one in service, by changing settings and channels."
        )


def equipment_diagnostics(unmatched: Sequence[str]) -> Iterator[Diagnostic]:
    """Say that elements which only one end has are taken to be there throughout."""
    if unmatched:
        first, *others = unmatched
        yield Diagnostic(
            "equipment_in_place",
            f"only one of the two links has {first}{f' and {len(others)} more' * bool(others)}. "
            "The plan takes such elements to be in place, at their stated settings, from before "
            "its first step until after its last.",
        )


def index_in(frequency_thz: np.ndarray, among_thz: np.ndarray) -> np.ndarray:
    """The index of each frequency among others, or -1 where it is none of them."""
    distance_thz = abs(frequency_thz[:, None] - among_thz)
    return np.where(distance_thz.min(1) < SAME_CHANNEL_THZ, distance_thz.argmin(1), -1)


def on_channels(values: np.ndarray, link: Link, frame: Link, otherwise: Any) -> np.ndarray:
    """Values over a link's channels, on those of `frame`. The others get `otherwise`."""
    index = index_in(frame.frequency_thz, link.frequency_thz)
    return np.where(index < 0, otherwise, np.asarray(values)[index])


def _as_on_devices(link: Link) -> Link:
    """The link with no setting that follows the launch, since a real device's would not."""
    elements = tuple(each.element.as_on_device(each, link.launch_dbm) for each in link.contexts)
    return link if elements == link.elements else link.replace(elements=elements)


def _shared_traffic_thz(before: Link, after: Link) -> np.ndarray:
    """The channels with traffic at both ends. Raises if one that both light is not the same."""
    lit = before.loading.lit & on_channels(after.loading.lit, after, before, False)
    baud_gbd = on_channels(after.baud_gbd, after, before, before.baud_gbd)
    for index in np.flatnonzero(~np.isclose(baud_gbd, before.baud_gbd) & before.loading.lit):
        raise InputError(
            f"the channel at {before.frequency_thz[index]:g} THz has {before.baud_gbd[index]:g} "
            f"GBd before and {baud_gbd[index]:g} after. Plan two changes: drop it, then add it."
        )
    counted = before.loading.counted & on_channels(after.loading.counted, after, before, False)
    return before.frequency_thz[lit & counted]


def _paired(base: Link, other: Link, live_thz: np.ndarray) -> Iterator[Pair]:
    """The elements of two links side by side. One may lack those that serve another band."""
    (our_line, our_sides), (their_line, their_sides) = (_split(x, live_thz) for x in (base, other))
    for ours, theirs in zip_longest(our_line, their_line):
        if not (ours and theirs and ours.element.type == theirs.element.type):
            has = [
                f"{link.source or name} has {context.label if context else 'no more elements'}"
                for name, link, context in (("one link", base, ours), ("the other", other, theirs))
            ]
            raise InputError(
                f"{has[0]} at the position where {has[1]}. A plan changes settings and channels, "
                "and cannot put an element into the live channels' path or take one out. State it "
                "in both links."
            )
    for index, (our_side, their_side) in enumerate(zip(our_sides, their_sides, strict=True)):
        left = list(their_side)
        for ours in our_side:
            own_thz = ours.element.channels_thz(other.frequency_thz)
            alike = [x for x in left if len(x.element.channels_thz(own_thz))]
            yield ours, left.pop(left.index(alike[0])) if alike else None
        yield from ((None, theirs) for theirs in left)
        yield from zip(our_line[index : index + 1], their_line[index : index + 1], strict=True)


def _split(
    link: Link, live_thz: np.ndarray
) -> tuple[list[ElementContext], list[list[ElementContext]]]:
    """The elements in the live channels' path, and the others before, between and after those."""
    line: list[ElementContext] = []
    sides: list[list[ElementContext]] = [[]]
    for context in link.contexts:
        if getattr(context.element, "band_thz", None) and not len(
            context.element.channels_thz(live_thz)
        ):
            sides[-1].append(context)
        else:
            line.append(context)
            sides.append([])
    return line, sides


def _joined(
    ours: Record,
    our_thz: np.ndarray,
    theirs: Record | None,
    their_thz: np.ndarray,
    all_thz: np.ndarray,
) -> Record:
    """A record on more channels. They take the other record's values, or else the nearest."""
    extra, their_index = index_in(all_thz, our_thz) < 0, index_in(all_thz, their_thz)
    if np.array_equal(all_thz, our_thz):
        return ours
    nearest, changes = abs(all_thz[:, None] - our_thz).argmin(1), {}
    for key in filter(ours.is_curve, ours.stated().keys() - {"frequency_thz"}):
        value, their_value = getattr(ours, key), getattr(theirs, key, None)
        over_other_axis = isinstance(value, Table) and not value.frequency_thz
        plain = not isinstance(value, tuple | Table) and their_value in (None, value)
        if not (over_other_axis or plain):
            values = _listed(value, our_thz)[nearest]
            if their_value is not None:
                values[extra] = _listed(their_value, their_thz)[their_index[extra]]
            changes[key] = tuple(values)
    return ours.replace(**changes) if changes else ours


def _listed(value: Any, frequency_thz: np.ndarray) -> np.ndarray:
    """A per-channel key's value on each channel, as objects, since it may be a word."""
    if isinstance(value, Table):
        return sample(value, frequency_thz).astype(object)
    values = np.empty(len(frequency_thz), object)
    values[:] = value if isinstance(value, tuple) else [value] * len(values)
    return values


def _with_others_pumps(element: Element, other: ElementContext | None) -> Element:
    """An element with the pumps that only its counterpart states."""
    if other is None or not isinstance(element, Fiber):
        return element
    known = _pump_powers_mw(element)
    more = [x for x in other.element.pumps if (x.frequency_thz, x.direction) not in known]
    return element.replace(pumps=(*element.pumps, *more)) if more else element


def _with_others_transmitters(launch: Launch, channel_thz: np.ndarray, other: Link) -> Launch:
    """A launch with the transmitters' names that only the other link states."""
    if not other.launch.component:
        return launch
    theirs = np.array([*other.launch.component, ""])[index_in(channel_thz, other.frequency_thz)]
    pairs = list(zip(launch.component or [""] * len(theirs), theirs.tolist(), strict=True))
    for thz, names in zip(channel_thz, pairs, strict=True):
        if all(names) and names[0] != names[1]:
            raise InputError(
                f"[launch]: the `component` at {thz:g} THz is `{names[0]}` in one file and "
                f"`{names[1]}` in the other. State the same in both."
            )
    return launch.replace(component=tuple(ours or name for ours, name in pairs))


def _pump_powers_mw(fiber: Fiber) -> dict[tuple[float, str], list[float]]:
    """A fiber's pump powers by frequency and direction, which two polarizations may share."""
    found: dict[tuple[float, str], list[float]] = {}
    for pump in fiber.pumps:
        found.setdefault((pump.frequency_thz, pump.direction), []).append(pump.power_mw)
    return found


def _end(frame: Link, link: Link, contexts: Sequence[ElementContext | None]) -> Link:
    """The common channels and elements, with the launch, the load and the settings of one end."""
    elements = []
    for common, own in zip(frame.contexts, contexts, strict=True):
        held = common.element.adjustable(common)
        values = held if own is None else _values_on(common, own, link, frame)
        changes = {k: v for k, v in values.items() if np.any(abs(v - held[k]) > SAME)}
        elements.append(common.element.with_values(changes) if changes else common.element)
    launch_dbm = on_channels(link.launch_dbm, link, frame, frame.launch_dbm)
    lit, idle = (
        on_channels(mask, link, frame, False)
        for mask in (link.loading.lit, link.loading.lit & ~link.loading.counted)
    )
    return with_state(frame, launch_dbm, lit, idle, elements=elements)


def _values_on(
    common: ElementContext, own: ElementContext, link: Link, frame: Link
) -> dict[str, np.ndarray]:
    """An element's adjustable values, on the common channels and pumps. A missing pump is off."""
    held, values = common.element.adjustable(common), own.element.adjustable(own)
    if isinstance(common.element, Fiber) and common.element.pumps:
        powers = _pump_powers_mw(own.element)
        found = (powers.get((x.frequency_thz, x.direction)) for x in common.element.pumps)
        return {key: np.array([each.pop(0) if each else 0.0 for each in found]) for key in held}
    for key in values.keys() - held.keys():
        raise InputError(
            f"{link.where(own.label)}: it is set by `{key}` here, and by "
            f"`{min(held.keys() - values.keys(), default='nothing')}` in the other link. Switch "
            "the device's mode at its present operating point, and plan from that line."
        )
    return {
        key: on_channels(value, link, frame, held[key]) if np.ndim(value) else value
        for key, value in values.items()
    }


def _differences(before: ElementContext, after: ElementContext) -> Iterator[str]:
    """In words, the keys in which an element differs although no operator sets them."""
    old, new = before.element, after.element
    skipped = {*_NOT_HARDWARE, *old.adjustable(before), *new.adjustable(after)}
    for key, value in old:
        other = getattr(new, key, None)
        resized = isinstance(value, tuple) and isinstance(other, tuple) and len(value) != len(other)
        if key in skipped or any(part in key for part in _OF_OPTIMIZER) or value == other:
            continue
        if not (resized and old.is_curve(key)):
            plain = all(isinstance(each, float) for each in (value, other))
            yield f"{after.label}: `{key}`" + (
                f" is {value:g} before and {other:g} after" if plain else " differs"
            )
