"""What the optimizer may move: the launch, and the settings that state a range for it.

Solvers see them as one vector, called a point. Tied settings of several elements are one variable.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.optimize import brentq

from edfa_jax.errors import InputError, located
from edfa_jax.units import total_dbm
from linkopt.cascade.link import Link
from linkopt.cascade.parameters import Address, ParameterVector
from linkopt.elements.limits import Variable, channel_scale, conflict
from linkopt.physics.arrays import Array, PerChannel, to_device
from linkopt.search.solvers.program import FEASIBLE_DB, Point
from linkopt.search.steps import snapped
from linkopt.spec.curves import sample

FLOOR_DBM, CEILING_DBM = -60.0, 25.0
"""A channel's launch stays between these where the link states no limits. Both lie beyond any
transmitter's range, so reaching one shows that nothing else limits the level."""
MAX_VARIABLES = 20_000
"""The most variables of a search: 200 equalizers of 100 channels. Chosen because such a search
already takes about a minute and 1 GB."""
SAME_DB = 0.005
"""Values nearer than this count as equal, such as two scores, or a value and its limit. It is half
of the last digit that results print."""
_EXACT_DB = 1e-5
"""What single precision resolves of a power in dBm."""


class PointMap(NamedTuple):
    """Turns a point into the forward model's offsets and launch. It is a pytree."""

    launch: Int[Array, " channels"]
    """The index in the point of each channel's launch."""
    source: Int[Array, " offsets"]
    """The index in the point of each setting's value. Tied settings share one."""
    given: Float[Array, " offsets"]
    """The values that the link states for those settings. Offsets are counted from them."""

    def __call__(self, point: Float[Array, " variables"]) -> tuple[Array, PerChannel]:
        """The change of each setting from its given value, and the launch in dBm."""
        return point[self.source] - self.given, point[: len(self.launch)]


class FreeSetting(NamedTuple):
    """A setting that may move, and the elements that it belongs to: several, if they are tied."""

    variable: Variable
    positions: list[int]


class Variables:
    """The vector that solvers see: the launch of every channel, then each setting that may move.

    Attributes:
        given: The point that the link states.
        lower: Each variable's least value, on its steps.
        upper: Each variable's greatest value, on its steps.
        scale: The change of each that costs about half a dB near an optimum.
        step: What each must be a whole multiple of in the end, or 0.
        free: Whether each can move at all.
        is_launch: Whether each is a channel's launch.
        per_channel: Whether each acts on one channel alone.
        vector: The link's numbers that these variables move.
        point_map: From a point to those numbers' offsets and the launch.
    """

    def __init__(self, link: Link) -> None:
        self.link = link
        with located(link.where()):
            self._settings = _settings(link)
            self._blocks = [_launch(link), *(setting.variable for setting in self._settings)]
            self.given, self.scale, self.step = map(self._joined, ("given", "scale", "step"))
            self._stated_box = self._joined("lower"), self._joined("upper")
            sizes = [block.given.size for block in self._blocks]
            self._indices = np.split(np.arange(len(self.given)), np.cumsum(sizes)[:-1])
            self.step[self._stated_box[0] == self._stated_box[1]] = 0
            self.lower, self.upper = self._bounds_on_steps()
        if len(self.given) > MAX_VARIABLES:
            raise InputError(
                f"{link.where()}: at most {MAX_VARIABLES:,} values may be optimized at once, not "
                f"{len(self.given):,}. Optimize fewer equalizers."
            )
        self.free = self.lower < self.upper
        self.is_launch = np.arange(len(self.given)) < sizes[0]
        curves = [_is_curve(link, setting) for setting in self._settings]
        self.per_channel = np.repeat([True, *curves], sizes)

        ids, moved = list(link.contexts_by_id), self._by_element()
        addresses = [Address(ids[position], key) for position, key, _ in moved]
        self.vector = ParameterVector(link.contexts_by_id, addresses)
        source = np.concatenate([np.zeros(0, int), *(own.ravel() for *_, own in moved)])
        self.point_map = to_device(PointMap(self._indices[0], source, self.vector.given))

    @property
    def stated(self) -> Point:
        """The given point, moved into the variables' limits and to any stated total."""
        return self.at_total(self.link.launch.total_dbm)

    def at_total(self, total: float | None) -> Point:
        """The given point within its bounds, with its launch shifted to any `total` dBm."""
        point, lit = np.clip(self.given, self.lower, self.upper), self.link.loading.lit
        if total is None:
            return point

        def shifted(shift_db: float) -> Point:
            return np.clip(point + shift_db * self.is_launch, self.lower, self.upper)

        def excess_db(shift_db: float) -> float:
            return float(total_dbm(shifted(shift_db)[self.is_launch][lit])) - total

        # Channels that are held, or at a limit, leave their share of the shift to the others.
        plain_db = -excess_db(0)
        if abs(excess_db(plain_db)) < _EXACT_DB:
            return shifted(plain_db)
        far_db = np.copysign(CEILING_DBM - FLOOR_DBM, plain_db)
        reachable = excess_db(far_db) * plain_db > 0
        return shifted(brentq(excess_db, 0, far_db) if reachable else far_db)

    def within(self, point: Point) -> bool:
        """Whether every variable is within its limits."""
        lower, upper = self._stated_box
        return bool(((point > lower - 1e-9) & (point < upper + 1e-9)).all())

    def changes(self, point: Point, given: Link) -> list[dict[str, Any]]:
        """Each setting that may move, with its value in the `given` link and at a point."""
        return [
            {
                "element": position + 1,
                "label": given.label(position),
                "key": key,
                "given": given.elements[position].settings(given.contexts[position])[key][()],
                "value": point[own],
            }
            for position, key, own in self._by_element()
        ]

    def link_at(self, point: Point) -> Link:
        """The link with the launch and the settings of a point."""
        link, elements = self.link, list(self.link.elements)
        if (point != self.given)[~self.is_launch].any():
            for position, key, own in self._by_element():
                elements[position] = elements[position].with_values({key: point[own]})
            link = link.replace(elements=elements)
        return link.with_launch(point[self.is_launch])

    def reached(self, point: Point, among: Bool[np.ndarray, " variables"]) -> list[str]:
        """In words, the bounds that a point has reached, of the variables marked in `among`."""
        texts = []
        ends = [(abs(point - end) < SAME_DB) & among for end in (self.lower, self.upper)]
        for block, indices in zip(self._blocks, self._indices, strict=True):
            for end, text in zip(ends, block.texts, strict=True):
                if (at := end[indices]).any():
                    per_channel = 1 < len(at) == len(self.link.frequency_thz)
                    texts.append(text + (_on_channels(self.link, at) if per_channel else ""))
        return texts

    def held(self) -> list[str]:
        """In words, the lit channels whose launch cannot move. The list has at most one text."""
        held = ~self.free[self.is_launch] & self.link.loading.lit
        return [f"launch held fixed{_on_channels(self.link, held)}"] if held.any() else []

    def _joined(self, field: str) -> Point:
        """One field of every `Variable`, with a value for each entry of a point."""
        values = [np.full(one.given.size, getattr(one, field), float) for one in self._blocks]
        return np.concatenate(values)

    def _bounds_on_steps(self) -> tuple[Point, Point]:
        """The bounds, moved inward to the nearest steps."""
        lower = snapped(self._stated_box[0], self.step, np.ceil)
        upper = snapped(self._stated_box[1], self.step, np.floor)
        for block, indices in zip(self._blocks, self._indices, strict=True):
            if (lower > upper)[indices].any():
                low, high = block.texts
                raise conflict(f"no step of {block.step:g} lies between {low} and {high}")
        return lower, upper

    def _by_element(self) -> list[tuple[int, str, np.ndarray]]:
        """For each setting of each element: its position, its key and its indices in a point."""
        found = [
            (position, variable.key, own.reshape(variable.given.shape))
            for (variable, positions), own in zip(self._settings, self._indices[1:], strict=True)
            for position in positions
        ]
        return sorted(found, key=lambda row: row[0])


def with_ties_met(link: Link) -> Link:
    """The link with each group of tied settings at its mean, or itself if they agree already."""
    if not any(element.tie for element in link.elements):
        return link
    elements = list(link.elements)
    with located(link.where()):
        for variable, positions in _settings(link):
            for position in positions:
                own = elements[position].settings(link.contexts[position])[variable.key]
                if not np.allclose(own, variable.given, rtol=0, atol=1e-9):
                    values = {variable.key: variable.given}
                    elements[position] = elements[position].with_values(values)
    return link if elements == list(link.elements) else link.replace(elements=elements)


def _settings(link: Link) -> list[FreeSetting]:
    """The settings that the elements let move. Those with the same tie and key become one."""
    groups: dict[tuple[str | int, str], list[tuple[int, Variable]]] = {}
    for context in link.contexts:
        for variable in context.element.variables(context):
            owner = context.element.tie or context.position
            groups.setdefault((owner, variable.key), []).append((context.position, variable))
    settings = []
    for group in groups.values():
        positions, variables = zip(*group, strict=True)
        _check_tied_ranges(link, variables[0].key, positions)
        setting = FreeSetting(_tied(variables, [*map(link.label, positions)]), list(positions))
        settings.append(_for_traffic(link, setting) if _is_curve(link, setting) else setting)
    return settings


def _check_tied_ranges(link: Link, key: str, moving: Sequence[int]) -> None:
    """Raise if an element is tied to those whose setting `key` moves, but has no range for it."""
    tie = link.elements[moving[0]].tie
    for context in link.contexts if tie else ():
        element = context.element
        stays = element.tie == tie and context.position not in moving
        if stays and key in element.settings(context) and not vars(element).get(f"optimize_{key}"):
            raise InputError(
                f"{context.label} has no `optimize_` range for `{key}`, but is tied to "
                f"{link.label(moving[0])}, which has one. Give it a range, or remove its `tie`."
            )


def _tied(variables: Sequence[Variable], labels: Sequence[str]) -> Variable:
    """One variable for several tied ones: at their mean, and within the limits of them all."""
    first = variables[0]
    if len(variables) == 1:
        return first
    lowest = max(variables, key=lambda variable: np.max(variable.lower))
    highest = min(variables, key=lambda variable: np.min(variable.upper))
    for other, label in zip(variables, labels, strict=True):
        if other.given.shape != first.given.shape:
            raise InputError(
                f"tied elements need as many values of `{first.key}`, but {labels[0]} has "
                f"{first.given.size} and {label} has {other.given.size}."
            )
        if other.step != first.step:
            steps = [f"a step of {x.step:g}" if x.step else "no step" for x in (first, other)]
            raise InputError(
                f"tied elements need the same step of `{first.key}`, but {labels[0]} has "
                f"{steps[0]} and {label} has {steps[1]}."
            )
    lower = np.max([np.asarray(variable.lower) for variable in variables], axis=0)
    upper = np.min([np.asarray(variable.upper) for variable in variables], axis=0)
    if np.any(lower > upper):
        raise conflict(f"{lowest.texts[0]}, and it is tied to {highest.texts[1]}")
    return first._replace(
        given=np.asarray(np.mean([variable.given for variable in variables], axis=0).round(9)),
        lower=lower,
        upper=upper,
        scale=first.scale / np.sqrt(len(variables)),  # The costs of all the copies add up.
        texts=(lowest.texts[0], highest.texts[1]),
    )


def _is_curve(link: Link, setting: FreeSetting) -> bool:
    """Whether a setting has a value for each channel."""
    return link.elements[setting.positions[0]].is_curve(setting.variable.key)


def _for_traffic(link: Link, setting: FreeSetting) -> FreeSetting:
    """A setting with a value per channel, held as given on the dark and the idle channels."""
    variable, counted = setting.variable, link.loading.counted
    lower, upper = (np.where(counted, x, variable.given) for x in (variable.lower, variable.upper))
    return setting._replace(variable=variable._replace(lower=lower, upper=upper))


def _on_channels(link: Link, channels: Bool[np.ndarray, " channels"]) -> str:
    """Some channels in words, to end a sentence with."""
    frequency_thz = link.frequency_thz[channels]
    if len(frequency_thz) == 1:
        return f", on the channel at {frequency_thz[0]:g} THz"
    low_thz, high_thz = frequency_thz[[0, -1]]
    return f", on {channels.sum()} channels between {low_thz:g} and {high_thz:g} THz"


def _launch(link: Link) -> Variable:
    """The launch as a variable. Raises `InputError` if its own limits conflict."""
    launch, given, loading = link.launch, link.launch_dbm, link.loading
    lower, upper = (
        np.full(len(given), default) if curve is None else sample(curve, link.frequency_thz)
        for curve, default in ((launch.min_dbm, -np.inf), (launch.max_dbm, np.inf))
    )
    least, most = transmitter_range_dbm(link, loading.counted & ~loading.held)
    is_set = [(own >= other).all() for own, other in ((lower, least), (most, upper))]
    lower, upper = np.maximum(lower, least), np.minimum(upper, most)
    lower = np.where(np.isinf(lower), np.minimum(np.minimum(upper, given), FLOOR_DBM), lower)
    upper = np.where(np.isinf(upper), np.maximum(np.maximum(lower, given), CEILING_DBM), upper)
    if (lower > upper).any():
        cause = (
            "`min_dbm` is above `max_dbm`"
            if all(is_set)
            else "`min_dbm` or `max_dbm` is outside the modes' range"
        )
        raise conflict(f"{cause}{_on_channels(link, lower > upper)}")
    outside = loading.fixed & loading.lit & ((given < lower) | (given > upper))
    if outside.any():
        where = _on_channels(link, outside)
        raise conflict(f"`fixed_thz` holds `power_dbm` outside `min_dbm` and `max_dbm`{where}")
    stay = loading.held | ~loading.lit
    lower[stay] = upper[stay] = given[stay]
    _check_total(link, lower[loading.lit], upper[loading.lit])
    texts = (
        f"launch at the floor of {FLOOR_DBM:g} dBm"
        if launch.min_dbm is None
        else "launch at `min_dbm`",
        f"launch at the ceiling of {CEILING_DBM:g} dBm"
        if launch.max_dbm is None
        else "launch at `max_dbm`",
    )
    low_text, high_text = (
        text if stated else f"launch at the {end} that the modes' transmitters send"
        for text, stated, end in zip(texts, is_set, ("least", "most"), strict=True)
    )
    texts = low_text, high_text
    scale = channel_scale(int(loading.counted.sum()))
    return Variable("power_dbm", given, lower, upper, scale, texts, launch.step_db or 0.0)


def transmitter_range_dbm(link: Link, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most that any mode which fits can send, on the channels in `moves`."""
    modes = link.receiver.modes
    fits = np.reshape([mode.fits(link.baud_gbd) & moves for mode in modes], (-1, len(moves))) > 0
    low_dbm, high_dbm = np.reshape([mode.launch_dbm for mode in modes], (-1, 2)).T[..., None]
    least = np.where(fits, low_dbm, np.inf).min(0, initial=np.inf)
    most = np.where(fits, high_dbm, -np.inf).max(0, initial=-np.inf)
    return np.where(fits.any(0), least, -np.inf), np.where(fits.any(0), most, np.inf)


def _check_total(link: Link, lower_dbm: np.ndarray, upper_dbm: np.ndarray) -> None:
    """Raise unless the lit channels can reach the stated total within their limits."""
    total = link.launch.total_dbm
    held = " and the channels in `fixed_thz` or `idle_thz`" if link.loading.held.any() else ""
    for side, key, limit in ((-1, "min_dbm", lower_dbm), (1, "max_dbm", upper_dbm)):
        if total is not None and side * (total - total_dbm(limit)) > FEASIBLE_DB:
            raise conflict(
                f"`total_dbm` is {total:g}, but with `{key}`{held} the total is at "
                f"{'most' if side > 0 else 'least'} {total_dbm(limit):.2f} dBm"
            )
