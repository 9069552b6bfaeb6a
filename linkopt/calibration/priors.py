"""The ways in which an installed line may differ from its link file, and by about how much."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from edfa_jax.models.physics import field
from linkopt.calibration.amplifiers import Learner, amplifies, erbium_freedoms
from linkopt.calibration.monitors import APERTURE
from linkopt.calibration.readings import Quantity, Survey
from linkopt.cascade.link import Link

LOSS, AT_START, NOISE_FIGURE = "extra_loss_db", "input_loss_db", "noise_figure_ripple_db"
TAPS = "taps"
"""The target of terms that act on monitors alone. Its members are the monitors."""
FACTORS = {"raman_strength": (0.001, 9.99), "pump_efficiency": (0.05, 9.99)}
"""The numbers that are factors, and the bounds within which they are fitted."""
FAULT_DB = 3.0
TAP_DB = 15.0
_APERTURE_DB = 12.0
_RARER = 2.5
"""The log-odds against a tap, which are higher than those against a span's fault."""
_OPEN = 0.5
"""The anchor of shapes whose size the readings should decide nearly alone."""
_SHAPE_THZ, _RIPPLE_THZ, _DETAIL_THZ = 1.0, 0.25, 0.05
_MONITOR_DB, _MONITOR_SHAPE_DB, _MONITOR_CHANNEL_DB = 0.05, 0.1, 0.05
NEGLIGIBLE_DB = 1e-3
_LEVELS, _SECTIONS, _MOST_SECTIONS = 48, 4, 10
"""Elements are corrected in groups: in level, in shape, and in shape where monitors part them."""


class Term(NamedTuple):
    """One kind of correction, `who.T @ weights @ shapes`, whose weights are about 1."""

    target: Hashable
    """A key of a `Change`, or `TAPS`."""
    who: Float[np.ndarray, "groups members"]
    shapes: Float[np.ndarray, "shapes *members width"]
    """With an axis over the members, there is one group."""
    growth: float = 2.0
    """The most by which the readings may widen its prior."""
    shrinks: bool = True
    fault: float = 0.0
    """If not 0, the scale that its weights take where the monitors' levels call for it."""
    odds: float = 2.0
    """The log-odds against that."""
    anchor: float = 4.0
    """Its prior scale counts as this many well-determined weights."""
    since: int = 0
    """The first moment at which it holds."""
    instead: str | None = None
    """A target that loses what this one gains."""

    @property
    def size(self) -> int:
        return len(self.who) * len(self.shapes)


def of_elements(target: Hashable) -> bool:
    """Whether a target is a number of the link's elements, and not a model's or a monitor's."""
    return isinstance(target, str) and target not in (TAPS, APERTURE)


class Parts:
    """A link's elements by their role, and shapes over its bins."""

    def __init__(self, link: Link, survey: Survey) -> None:
        self.link = link
        self.fiber = np.array([element.distance_km > 0 for element in link.elements])
        self.numbers = [context.element.numbers(context) for context in link.contexts]
        self.amplifier = np.array([amplifies(own) for own in self.numbers])
        self.last = np.arange(len(self.fiber)) == len(self.fiber) - 1
        places = np.unique([monitor.element for monitor in survey.monitors])
        self.stretch = places.searchsorted(np.arange(len(self.fiber)))
        """Elements with no monitor between them share this number."""
        self._band_thz = link.frequency_thz[0], link.frequency_thz[-1]
        self._frequency_thz = link.grid.frequency_thz.clip(*self._band_thz)
        self.level = np.ones((1, len(self._frequency_thz)))
        self.slope = self._frequency_thz[None] - np.mean(self._band_thz)
        self.slope /= max(np.ptp(self._band_thz) / 2, 2)
        channel_thz = link.frequency_thz
        served = [np.isin(channel_thz, own.channels_thz(channel_thz)) for own in link.elements]
        self.served = np.array(served)
        """The channels on which each element acts."""
        self.banded = np.array([not own.all() for own in served])
        self.band = self.served[:, abs(self._frequency_thz[:, None] - channel_thz).argmin(1)]
        """The same for the bins."""

    def having(self, key: str) -> np.ndarray:
        """The elements in which a number is not 0."""
        return np.array([np.any(own.get(key, 0)) for own in self.numbers])

    def each(self, members: np.ndarray, count: int = _SECTIONS) -> np.ndarray:
        """Groups of neighbors, scaled so that each sums as its members would on their own."""
        rank = members.cumsum() - 1
        section = rank * count // max(members.sum(), count) + self.stretch
        if len(np.unique(section[members])) > (most := max(count, _MOST_SECTIONS)):
            section = rank * most // members.sum()
        groups = (section == np.unique(section[members])[:, None]) & members
        return groups / np.sqrt(groups.sum(1, keepdims=True))

    def bumps(self, width_thz: float = _SHAPE_THZ) -> np.ndarray:
        """Gaussian bumps whose sum, with standard normal weights, has about unit variance."""
        low_thz, high_thz = self._band_thz
        center_thz = np.arange(low_thz - width_thz, high_thz + 2 * width_thz, width_thz)[:, None]
        bumps = np.exp(-0.5 * ((self._frequency_thz - center_thz) / width_thz) ** 2) / np.pi**0.25
        return bumps[bumps.max(1) > 0.1]


def prior_terms(parts: Parts, survey: Survey, learners: Sequence[Learner]) -> list[Term]:
    """Every correction that is fitted from the start. Settings are what the operator types."""
    terms = [*_losses(parts, survey), *_physics(parts, survey), *_taps(parts, survey)]
    terms += [term for learner in learners for term in _amplifiers(parts, learner)]
    return [term for term in terms if term.who.any() and term.shapes.any()]


def _losses(parts: Parts, survey: Survey) -> Iterator[Term]:
    fiber, amplifier, passive = parts.fiber, parts.amplifier, ~parts.amplifier
    level, slope, shape, ripple = parts.level, parts.slope, parts.bumps(), parts.bumps(_RIPPLE_THZ)
    yield Term(LOSS, 0.7 * fiber[None], level, 1, shrinks=False)
    each = parts.each(passive, max(_LEVELS, parts.stretch[-1] + 1))
    stretch = parts.stretch[each.argmax(1)]
    for number in np.unique(stretch):
        own = 0.7 * each[stretch == number]
        fault = max(FAULT_DB / np.linalg.norm(own.sum(1)), 1)
        yield Term(LOSS, own, level, 1, shrinks=False, fault=fault)
    yield Term(LOSS, 0.5 * fiber[None], slope, 4)
    yield Term(LOSS, 0.3 * parts.each(passive), slope)
    yield Term(LOSS, 0.15 * fiber[None], shape, 3, anchor=1)
    yield Term(LOSS, 0.15 * parts.each(passive), shape, anchor=1)
    yield Term(LOSS, 0.1 * parts.each(amplifier, _LEVELS), level)
    for band in np.unique(parts.band[parts.banded], axis=0):
        own = parts.each((parts.band == band).all(1), _LEVELS)
        yield Term(LOSS, 0.3 * own, level * band, 8, anchor=_OPEN)
    yield Term(LOSS, 0.03 * amplifier[None], ripple, 6, anchor=_OPEN)
    if parts.stretch[-1] and survey.reads(Quantity.SPECTRUM):
        yield Term(LOSS, 0.03 * parts.each(amplifier, 1), ripple, 6, anchor=_OPEN)
    yield Term(LOSS, 0.2 * parts.last[None], level, fault=FAULT_DB / 0.2, odds=_RARER)
    spread = amplifier / amplifier.sum() if amplifier.any() else parts.last
    channel_thz = parts.link.frequency_thz
    detail_thz = max(1.5 * np.ptp(channel_thz) / len(channel_thz), _DETAIL_THZ)
    yield Term(LOSS, 0.1 * spread[None], parts.bumps(detail_thz), 4, anchor=_OPEN)
    if (switch := _switches(parts)).any():
        channels = parts.link.grid.on_bins(np.eye(len(channel_thz)))
        yield Term(LOSS, 0.1 * switch[None] / switch.sum(), channels, 4, anchor=_OPEN)


def _switches(parts: Parts) -> np.ndarray:
    """The elements that can treat a channel otherwise than its neighbors."""
    return np.array(
        ["insertion_loss_db" in own or np.ptp(own.get("loss_db", 0)) > 0 for own in parts.numbers]
    )


def _physics(parts: Parts, survey: Survey) -> Iterator[Term]:
    one = np.ones((1, 1))
    scales = {"raman_strength": (0.6, 0.2, 4)} if parts.link.physics.raman else {}
    scales["pump_efficiency"] = 0.1, 0.1, 2
    for key, (common, own, growth) in scales.items():
        members = parts.having("pump_power_mw" if key == "pump_efficiency" else key)
        yield Term(key, common * members[None], one, growth)
        yield Term(key, own * parts.each(members, _MOST_SECTIONS), one)
    # Weak channels show the noise too, and would otherwise blame it on the spans.
    key, amplifier = NOISE_FIGURE, parts.amplifier
    yield Term(key, 0.7 * amplifier[None], parts.level, shrinks=False)
    yield Term(key, 0.3 * amplifier[None], parts.bumps())
    if survey.reads(Quantity.OSNR, Quantity.GSNR):
        yield Term(key, 0.5 * parts.each(amplifier, _LEVELS), parts.level, shrinks=False)
    if survey.reads(Quantity.GSNR) and parts.link.physics.nonlinear:
        yield Term(AT_START, 0.5 * parts.fiber[None], parts.level)


def _taps(parts: Parts, survey: Survey) -> Iterator[Term]:
    """The far end's spectrum is the reference, unless it lies too far off for any line."""
    powers = np.array([monitor.reads_power for monitor in survey.monitors])
    one, ends = np.ones((1, 1)), [parts.last[monitor.element] for monitor in survey.monitors]
    reference = (powers & ends).argmax() if (powers & ends).any() else -1
    if powers.sum() > 1:
        yield Term(
            TAPS, NEGLIGIBLE_DB * powers[None], one, fault=TAP_DB / NEGLIGIBLE_DB, odds=_RARER
        )
    for index in np.flatnonzero(powers):
        scale_db = NEGLIGIBLE_DB if index == reference or powers.sum() == 1 else _MONITOR_DB
        who = scale_db * (np.arange(len(powers)) == index)[None]
        yield Term(TAPS, who, one, 8, fault=TAP_DB / scale_db, odds=_RARER)


def monitor_shapes(parts: Parts, element: int) -> tuple[np.ndarray, np.ndarray]:
    """A channel monitor's own gain, (shapes, channels), and the group of each shape.

    At the far end a smooth gain cannot be told from the line's, and counts as that.
    """
    smooth = parts.link.grid.on_channels(parts.bumps()) * _MONITOR_SHAPE_DB
    jagged = np.eye(smooth.shape[1]) * _MONITOR_CHANNEL_DB
    if parts.last[element]:
        smooth, jagged = 0 * smooth, jagged * (not _switches(parts).any())
    return np.vstack([smooth, jagged]), np.repeat([0, 1], [len(smooth), len(jagged)])


def _amplifiers(parts: Parts, learner: Learner) -> Iterator[Term]:
    model = learner.model
    rows = np.zeros((len(parts.fiber), 1 + len(model.info.units)))
    rows[list(learner.units), [1 + model.unit_index(unit) for unit in learner.units.values()]] = 1
    first = rows.any(1) & ((rows.cumsum(0) * rows).max(1) == 1)
    make, units = np.eye(1, rows.shape[1]), parts.each(first) @ rows
    freedoms = list(field.prior_directions(model.info.band_thz, measured=not learner.was_ideal))
    if learner.was_ideal:
        freedoms += erbium_freedoms(model.info.band_thz)
    for shapes, per_unit, growth in freedoms:
        term = Term(model, units if per_unit else make, shapes, growth)
        yield term._replace(anchor=_OPEN) if growth == field.UNFLATTENED else term
    yield Term(model, np.ones_like(make), field.posterior_directions(model), shrinks=False)


def aperture_term() -> Term:
    """A monitor reads the noise in its own resolution, which need not be the channel's slot."""
    return Term(APERTURE, np.full((1, 1), _APERTURE_DB), np.ones((1, 1)), shrinks=False)


def place_terms(
    parts: Parts, loss_db: Float[np.ndarray, "losses elements"], since: int
) -> list[Term]:
    """Losses move to their fibers' starts: all alike, as connectors would, and each on its own."""
    return [
        Term(AT_START, 0.7 * who, parts.level, 1, False, since=since, instead=LOSS)
        for who in (loss_db.sum(0)[None], loss_db)
    ]


def change_terms(
    parts: Parts, suspects: np.ndarray, in_band: bool, size_db: float, since: int
) -> list[Term]:
    """A step in the loss of one or other of some elements, for all channels or for their own."""
    band = parts.band[suspects].any(0) | (not in_band)
    scale_db = max(abs(size_db), 0.5) / np.sqrt(suspects.sum())
    spread = suspects[None] / suspects.sum()
    each = scale_db * parts.each(suspects, _LEVELS)
    return [
        Term(LOSS, each, band * parts.level, 4, False, since=since),
        Term(LOSS, 0.3 * spread, band * parts.slope, 10, since=since),
        Term(LOSS, 0.1 * spread, band * parts.bumps(), 10, since=since),
    ]
