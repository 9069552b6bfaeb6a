"""Each line as a link of its own, whose lit channels are the lightpaths that it carries."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int

from edfa_jax.errors import located
from edfa_jax.progress import counted
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier
from linkopt.network.records import Lightpath, NetworkLine
from linkopt.network.routes import Routing, receiver_of
from linkopt.physics.amplification import C_BAND_THZ
from linkopt.spec.curves import sample
from linkopt.spec.modulation import GAUSSIAN
from linkopt.spec.records import StrictRecord
from linkopt.spec.sections import TOUCHING_GHZ, Channels, Receiver, Robust

Part = TypeVar("Part", bound=StrictRecord)

_LOAD_KEYS = ("dark_thz", "idle_thz", "fixed_thz", "added_thz")
"""The keys of a launch that name channels."""


class LoadedLines(NamedTuple):
    """The lines under their load. Those that carry no lightpath are left out.

    A slot is one channel of one line. All lines' slots are laid end to end, in the lines' order.

    Attributes:
        plans: By each line's index, its link with a channel for each of its lightpaths. In all
            else it is as the user stated it.
        links: The same links under their load: with their free slots dark or idle, and with the
            formats and the dispersion that the lightpaths bring.
        slots: The slot of each hop. It is -1 past the end of a route.
        starts: By each line's index, its first slot.
    """

    plans: dict[int, Link]
    links: dict[int, Link]
    slots: Int[np.ndarray, "lightpaths hops"]
    starts: dict[int, int]

    def of_slots(self, read: Any) -> np.ndarray:
        """One value for each slot.

        Args:
            read: A function that gives a link's value for each of its channels.
        """
        return np.concatenate([read(link) for link in self.links.values()])

    def of_hops(self, read: Any) -> np.ndarray:
        """One value for each hop, (lightpaths, hops). It is 0 past the end of a route.

        Args:
            read: As in `of_slots`.
        """
        return np.append(self.of_slots(read), 0)[self.slots]

    def within(self, line: int) -> slice:
        """The slots of one line.

        Args:
            line: The line's index.
        """
        return slice(self.starts[line], self.starts[line] + len(self.plans[line].frequency_thz))


def load_lines(
    lines: Sequence[NetworkLine],
    lightpaths: Sequence[Lightpath],
    routing: Routing,
    receiver: Receiver | None,
    robust: Robust | None,
) -> LoadedLines:
    """Put the lightpaths on their lines.

    Raises:
        InputError: If a line cannot carry one, as when it lies outside a model's band.
    """
    used = np.unique(routing.lines[routing.valid]).tolist()
    slots, plans, starts, start = np.full_like(routing.lines, -1), {}, {}, 0
    for index in counted("Lines", used, len(used)):
        path, hop = routing.hops_on(index)
        ends = (lightpaths[each].name for each in path[[0, -1]])
        with located(
            "line `{}`, with lightpaths from `{}` to `{}`".format(lines[index].name, *ends)
        ):
            plan = plans[index] = with_slots(lines[index].link, routing, path)
        slots[path, hop] = start + slots_of(plan, routing, path)
        starts[index], start = start, start + len(plan.frequency_thz)
    loaded = LoadedLines(plans, plans, slots, starts)
    earlier_ps_nm = loaded.of_hops(_earlier_ps_nm)
    added_ps_nm = loaded.of_hops(lambda link: link.impairments.dispersion_ps_nm) - earlier_ps_nm
    gathered_ps_nm = earlier_ps_nm[:, :1] + added_ps_nm.cumsum(1) - added_ps_nm
    fixed, links = np.array([each.fixed for each in lightpaths]), {}
    for index, plan in plans.items():
        path, hop = routing.hops_on(index)
        carried = slots[path, hop] - starts[index]
        formats = np.full(len(plan.frequency_thz), GAUSSIAN, object)
        formats[carried] = [routing.formats[each] for each in path]
        dispersion_ps_nm = np.zeros(len(formats))
        dispersion_ps_nm[carried] = gathered_ps_nm[path, hop].round(3)
        with located(f"line `{lines[index].name}`"):
            links[index] = plan.replace(
                channels=plan.channels.replace(
                    modulation=tuple(formats), accumulated_dispersion_ps_nm=dispersion_ps_nm
                ),
                launch=plan.launch.replace(**_load(lines[index], plan, carried, fixed[path])),
                receiver=receiver_of(plan, receiver).replace(modes=()),
                robust=robust or plan.robust,
            )
    return loaded._replace(links=links)


def _earlier_ps_nm(link: Link) -> np.ndarray:
    """The dispersion that each channel has gathered before a link."""
    return sample(link.channels.accumulated_dispersion_ps_nm, link.frequency_thz)


def _load(line: NetworkLine, plan: Link, carried: np.ndarray, fixed: np.ndarray) -> dict[str, Any]:
    """The keys of a line's launch, given the channels that are lightpaths and which are fixed."""
    is_free, held = np.ones(len(plan.frequency_thz), bool), plan.fixed.copy()
    is_free[carried] = False
    held[carried] |= fixed
    idle = is_free & ase_slots(line, plan)
    masks = is_free & ~idle, idle, held & ~is_free, is_free & False
    listed = (tuple(plan.frequency_thz[mask].tolist()) for mask in masks)
    return dict(zip(_LOAD_KEYS, listed, strict=True)) | {"power_dbm": plan.launch_dbm}


def ase_slots(line: NetworkLine, plan: Link) -> np.ndarray:
    """Which channels of a line's link are filled with ASE while no lightpath takes them."""
    return plan.loading.idle | (line.ase_fill & plan.loading.lit)


def slots_of(plan: Link, routing: Routing, paths: np.ndarray) -> np.ndarray:
    """The channel of each of some lightpaths, in a link that has their slots."""
    return _nearest(plan.frequency_thz, routing.frequency_thz[paths])


def _nearest(frequency_thz: np.ndarray, wanted_thz: np.ndarray) -> np.ndarray:
    """The index of the channel nearest to each wanted frequency."""
    return abs(wanted_thz[:, None] - frequency_thz).argmin(1)


def with_slots(link: Link, routing: Routing, paths: np.ndarray) -> Link:
    """A link with some lightpaths as channels, in place of those of its own that they overlap."""
    own = np.array([link.frequency_thz, link.baud_gbd, link.slot_ghz])
    new = np.array([routing.frequency_thz, routing.baud_gbd, routing.slot_ghz])[:, paths]
    apart_ghz = 1e3 * abs(own[0, :, None] - new[0])
    overlapped = (apart_ghz < (own[2, :, None] + new[2]) / 2 - TOUCHING_GHZ).any(1)
    if np.array_equal(own[:, overlapped].round(6), new.round(6)):
        return link
    plan = np.hstack([own[:, ~overlapped], new])
    frequency_thz, baud_gbd, slot_ghz = plan[:, plan[0].argsort()]

    def resampled(part: Part) -> Part:
        values = {key: on_plan(each) for key, each in part.per_channel().items()}
        return part.replace(**values) if values else part

    def on_plan(values: tuple[Any, ...]) -> Any:
        if not isinstance(values[0], str):
            return np.interp(frequency_thz, own[0], values)
        return [dict(zip(own[0], values, strict=True)).get(thz, "") for thz in frequency_thz]

    modulation, launch = link.channels.modulation, link.launch
    if isinstance(modulation, tuple):
        modulation = tuple(modulation[each] for each in _nearest(own[0], frequency_thz))
    channels = Channels(
        frequency_thz=frequency_thz,
        baud_gbd=baud_gbd,
        slot_ghz=slot_ghz,
        modulation=modulation,
        accumulated_dispersion_ps_nm=np.interp(frequency_thz, own[0], _earlier_ps_nm(link)),
    )
    kept = {
        key: tuple(
            thz for thz in getattr(launch, key) or () if min(abs(thz - frequency_thz)) < 1e-6
        )
        for key in _LOAD_KEYS
    }
    if launch.power_dbm is None:
        launch = launch.replace(power_dbm=link.launch_dbm)
    return link.replace(
        channels=channels,
        elements=[resampled(_with_own_tilt(element, own[0])) for element in link.elements],
        launch=resampled(launch).replace(**kept),
        receiver=resampled(link.receiver),
    )


def _with_own_tilt(element: Any, channel_thz: np.ndarray) -> Any:
    """An element whose tilt does not depend on the channels, as outside the C band it would."""
    in_c_band = C_BAND_THZ[0] <= channel_thz[0] and channel_thz[-1] <= C_BAND_THZ[1]
    if in_c_band or len(channel_thz) == 1 or not isinstance(element, Amplifier):
        return element
    if element.model or element.tilt_band_thz or element.band_thz:
        return element
    return element.replace(tilt_band_thz=channel_thz[[0, -1]])
