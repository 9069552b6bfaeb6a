"""The prior: the ways in which an installed line may differ from its link file, and by how much.

Each way is a `Term`, such as "every span has the same extra loss". A term's weights are standard
normal, so the factor in front of its groups is its prior standard deviation, in dB for a loss.
Those factors were chosen as plausible for installed plant, not measured. They are only starting
values, which the solver revises from the readings. docs/field-loop.md lists them.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.models.physics import field
from linkopt.calibration.amplifiers import AmplifierGroup, erbium_prior_directions, is_amplifier
from linkopt.calibration.monitors import NOISE_BANDWIDTH
from linkopt.cascade.link import Link
from linkopt.telemetry.readings import Quantity, Telemetry

LOSS, INPUT_LOSS, NOISE_FIGURE = "extra_loss_db", "input_loss_db", "noise_figure_ripple_db"
"""The parameters for a loss at an element's end, a loss at its start, and added noise figure."""
TAPS = "taps"
"""The target of terms that lower one monitor's readings, as a tap does, and leave the line."""
FACTOR_BOUNDS = {"raman_strength": (0.001, 9.99), "pump_efficiency": (0.05, 9.99)}
"""The parameters that are factors, with their bounds in a fit. Chosen to lie just inside the 0 to
10 that a link file accepts."""

FAULT_DB, _TAP_DB = 3.0, 15.0
"""The prior standard deviations of a fault in a span and of a tap, once one has been admitted.

Chosen: a bad connector or bend loses a few dB, and taps of 10% to 1% lose 10 to 20 dB.
"""
_FAULT_LOG_ODDS, _TAP_LOG_ODDS = 2.0, 2.5
"""The prior log-odds against a fault and against a tap. Chosen so that both are uncommon, and a
fault is preferred where either would explain the readings."""
_NOISE_BANDWIDTH_DB = 12.0
"""The prior standard deviation of the monitors' noise bandwidth. Chosen wide, so that the readings
decide: 0.1 nm is already 9 dB less than a slot of 100 GHz."""
_MONITOR_LEVEL_DB, _MONITOR_SHAPE_DB, _MONITOR_CHANNEL_DB = 0.05, 0.1, 0.05
"""The prior standard deviations of a monitor's own level, smooth shape and gain per channel. Chosen
small, so that the line is blamed before a monitor is."""
NEGLIGIBLE_DB = 1e-3
"""The prior standard deviation of a weight that is to stay at 0. The solver cannot take 0."""
_WEAK_ANCHOR = 0.5
"""The `Term.anchor` of shapes whose size the readings should decide. Chosen below 1, so that a
single well-determined weight outweighs it."""
_SHAPE_THZ, _RIPPLE_THZ, _DETAIL_THZ = 1.0, 0.25, 0.05
"""The widths of smooth features, of an amplifier's ripple, and of the finest features that are
fitted. Chosen as a ladder from a quarter of the C band down to one 50 GHz channel."""
_LEVEL_GROUPS, _SHAPE_GROUPS, _MAX_SHAPE_GROUPS = 48, 4, 10
"""Neighboring elements share a correction, in this many groups: for a flat loss, for a shape, and
for a shape where monitors tell more groups apart. Chosen to bound the weights of a long line."""


class Term(NamedTuple):
    """One kind of correction, `groups.T @ weights @ shapes`, whose weights are standard normal.

    Attributes:
        target: What it corrects: a key of a `Correction`, or `TAPS`.
        groups: How strongly each group's weights act on each member of the target. The members are
            the link's elements, a model's make and units, or the monitors.
        shapes: The basis functions. If they have an axis over the members, there is one group.
        max_growth: The largest factor by which the readings may widen its prior.
        shrinks: Whether the readings may also narrow its prior.
        fault_scale: If above 1, the term may be a fault, whose prior is this many times wider.
        fault_log_odds: The prior log-odds against that fault.
        anchor: The prior's default width counts as this many well-determined weights.
        since: The time index of the first reading that it applies to.
        taken_from: Another target, which loses whatever this one gains.
    """

    target: Hashable
    groups: Float[np.ndarray, "groups members"]
    shapes: Float[np.ndarray, "shapes *members width"]
    max_growth: float = 2.0
    shrinks: bool = True
    fault_scale: float = 0.0
    fault_log_odds: float = _FAULT_LOG_ODDS
    anchor: float = 4.0
    since: int = 0
    taken_from: str | None = None

    @property
    def size(self) -> int:
        """The number of its weights."""
        return len(self.groups) * len(self.shapes)


def is_element_parameter(target: Hashable) -> bool:
    """Whether a target belongs to the link's elements, and not to a model or to the monitors."""
    return isinstance(target, str) and target not in (TAPS, NOISE_BANDWIDTH)


class LinkStructure:
    """What terms are built from: masks over a link's elements, and shapes over its frequency bins.

    Attributes:
        numbers: Each element's parameters, by their keys.
        fiber, amplifier, last: Masks of the fibers, the amplifiers and the last element.
        section: Each element's section of the line. The monitors divide the line into sections.
        level, slope: The flat shape and the linear one, each (1, bins).
        served: The channels on which each element acts, (elements, channels).
        band: The same for the bins, (elements, bins).
        banded: A mask of the elements that act on only some channels, as in a C+L line.
    """

    def __init__(self, link: Link, telemetry: Telemetry) -> None:
        self.link = link
        self.numbers = [context.element.numbers(context) for context in link.contexts]
        self.fiber = np.array([element.distance_km > 0 for element in link.elements])
        self.amplifier = np.array([is_amplifier(own) for own in self.numbers])
        self.last = np.arange(len(self.fiber)) == len(self.fiber) - 1
        monitored = np.unique([monitor.element for monitor in telemetry.monitors])
        self.section = monitored.searchsorted(np.arange(len(self.fiber)))
        self._band_thz = link.frequency_thz[0], link.frequency_thz[-1]
        self._frequency_thz = link.grid.frequency_thz.clip(*self._band_thz)
        self.level = np.ones((1, len(self._frequency_thz)))
        self.slope = self._frequency_thz[None] - np.mean(self._band_thz)
        self.slope /= max(np.ptp(self._band_thz) / 2, 2)
        channel_thz = link.frequency_thz
        served = [np.isin(channel_thz, own.channels_thz(channel_thz)) for own in link.elements]
        self.served = np.array(served)
        self.band = self.served[:, abs(self._frequency_thz[:, None] - channel_thz).argmin(1)]
        self.banded = np.array([not own.all() for own in served])

    def having(self, key: str) -> Bool[np.ndarray, " elements"]:
        """A mask of the elements in which a parameter is present and not 0."""
        return np.array([np.any(own.get(key, 0)) for own in self.numbers])

    @property
    def channel_selective(self) -> Bool[np.ndarray, " elements"]:
        """A mask of the equalizers and filters, which can treat each channel differently."""
        return np.array(
            [
                "insertion_loss_db" in own or np.ptp(own.get("loss_db", 0)) > 0
                for own in self.numbers
            ]
        )

    def grouped(
        self, members: Bool[np.ndarray, " elements"], count: int = _SHAPE_GROUPS
    ) -> Float[np.ndarray, "groups elements"]:
        """Split some elements into about `count` groups of neighbors, also at the monitors.

        Each group is scaled so that its total has the variance of independent members.
        """
        rank = members.cumsum() - 1
        number = rank * count // max(members.sum(), count) + self.section
        if len(np.unique(number[members])) > (most := max(count, _MAX_SHAPE_GROUPS)):
            number = rank * most // members.sum()
        groups = (number == np.unique(number[members])[:, None]) & members
        return groups / np.sqrt(groups.sum(1, keepdims=True))

    def bumps(self, width_thz: float = _SHAPE_THZ) -> Float[np.ndarray, "shapes bins"]:
        """Gaussian bumps whose sum, with standard normal weights, has about unit variance."""
        low_thz, high_thz = self._band_thz
        center_thz = np.arange(low_thz - width_thz, high_thz + 2 * width_thz, width_thz)[:, None]
        bumps = np.exp(-0.5 * ((self._frequency_thz - center_thz) / width_thz) ** 2) / np.pi**0.25
        return bumps[bumps.max(1) > 0.1]


def prior_terms(
    line: LinkStructure, telemetry: Telemetry, amplifiers: Sequence[AmplifierGroup]
) -> list[Term]:
    """The terms that every fit starts with. None corrects a setting, which the operator knows."""
    terms = [*_passive_loss_terms(line), *_gain_error_terms(line, telemetry), *_detail_terms(line)]
    terms += [*_raman_terms(line), *_noise_terms(line, telemetry), *_tap_terms(line, telemetry)]
    terms += [term for group in amplifiers for term in _model_terms(line, group)]
    return [term for term in terms if term.groups.any() and term.shapes.any()]


def _passive_loss_terms(line: LinkStructure) -> Iterator[Term]:
    """The level, slope and shape of loss: common to all fibers, and of each passive element."""
    all_fibers, passive = line.fiber[None], ~line.amplifier
    yield Term(LOSS, 0.7 * all_fibers, line.level, max_growth=1, shrinks=False)
    groups = line.grouped(passive, max(_LEVEL_GROUPS, line.section[-1] + 1))
    section = line.section[groups.argmax(1)]
    for number in np.unique(section):  # Each section between monitors may have a fault.
        own = 0.7 * groups[section == number]
        fault_scale = max(FAULT_DB / np.linalg.norm(own.sum(1)), 1)
        yield Term(LOSS, own, line.level, max_growth=1, shrinks=False, fault_scale=fault_scale)
    yield Term(LOSS, 0.5 * all_fibers, line.slope, max_growth=4)
    yield Term(LOSS, 0.3 * line.grouped(passive), line.slope)
    yield Term(LOSS, 0.15 * all_fibers, line.bumps(), max_growth=3, anchor=1)
    yield Term(LOSS, 0.15 * line.grouped(passive), line.bumps(), anchor=1)


def _gain_error_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """The amplifiers' errors of gain that do not depend on the load, written as losses."""
    amplifier, ripple = line.amplifier, line.bumps(_RIPPLE_THZ)
    yield Term(LOSS, 0.1 * line.grouped(amplifier, _LEVEL_GROUPS), line.level)
    for band in np.unique(line.band[line.banded], axis=0):
        own = line.grouped((line.band == band).all(1), _LEVEL_GROUPS)
        yield Term(LOSS, 0.3 * own, line.level * band, max_growth=8, anchor=_WEAK_ANCHOR)
    yield Term(LOSS, 0.03 * amplifier[None], ripple, max_growth=6, anchor=_WEAK_ANCHOR)
    if line.section[-1] and telemetry.reads(Quantity.SPECTRUM):
        by_section = line.grouped(amplifier, 1)
        yield Term(LOSS, 0.03 * by_section, ripple, max_growth=6, anchor=_WEAK_ANCHOR)


def _detail_terms(line: LinkStructure) -> Iterator[Term]:
    """Losses of the line as a whole: one before the receiver, and features as fine as a channel."""
    yield Term(
        LOSS,
        0.2 * line.last[None],
        line.level,
        fault_scale=FAULT_DB / 0.2,
        fault_log_odds=_TAP_LOG_ODDS,
    )
    amplifier, channel_thz = line.amplifier, line.link.frequency_thz
    shares = amplifier / amplifier.sum() if amplifier.any() else line.last
    detail = line.bumps(max(1.5 * np.ptp(channel_thz) / len(channel_thz), _DETAIL_THZ))
    yield Term(LOSS, 0.1 * shares[None], detail, max_growth=4, anchor=_WEAK_ANCHOR)
    if (selective := line.channel_selective).any():
        channels = line.link.grid.on_bins(np.eye(len(channel_thz)))
        groups = 0.1 * selective[None] / selective.sum()
        yield Term(LOSS, groups, channels, max_growth=4, anchor=_WEAK_ANCHOR)


def _raman_terms(line: LinkStructure) -> Iterator[Term]:
    """The Raman strength and the pumps' efficiency: common to all fibers, and each fiber's own."""
    scalar = np.ones((1, 1))
    if line.link.physics.raman:
        fibers = line.having("raman_strength")
        yield Term("raman_strength", 0.6 * fibers[None], scalar, max_growth=4)
        yield Term("raman_strength", 0.2 * line.grouped(fibers, _MAX_SHAPE_GROUPS), scalar)
    pumped = line.having("pump_power_mw")
    yield Term("pump_efficiency", 0.1 * pumped[None], scalar)
    yield Term("pump_efficiency", 0.1 * line.grouped(pumped, _MAX_SHAPE_GROUPS), scalar)


def _noise_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """The noise figures, and the loss at the fibers' starts, which sets their interference."""
    # These two are fitted even to powers alone. The power of a weak channel includes much noise,
    # which would otherwise be blamed on the spans.
    yield Term(NOISE_FIGURE, 0.7 * line.amplifier[None], line.level, shrinks=False)
    yield Term(NOISE_FIGURE, 0.3 * line.amplifier[None], line.bumps())
    if telemetry.reads(Quantity.OSNR, Quantity.GSNR):
        each = line.grouped(line.amplifier, _LEVEL_GROUPS)
        yield Term(NOISE_FIGURE, 0.5 * each, line.level, shrinks=False)
    if telemetry.reads(Quantity.GSNR) and line.link.physics.nonlinear:
        yield Term(INPUT_LOSS, 0.5 * line.fiber[None], line.level)


def _tap_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """An offset for each monitor that reads power, and one that they all share.

    The monitor at the far end is the reference. Its offset stays 0 unless it is admitted as a tap.
    """

    def tap(monitors: np.ndarray, scale_db: float, max_growth: float) -> Term:
        """An offset common to a mask of monitors, which may be admitted as a tap."""
        return Term(
            TAPS,
            scale_db * monitors[None],
            np.ones((1, 1)),
            max_growth,
            fault_scale=_TAP_DB / scale_db,
            fault_log_odds=_TAP_LOG_ODDS,
        )

    powers = np.array([monitor.reads_power for monitor in telemetry.monitors])
    at_far_end = powers & [line.last[monitor.element] for monitor in telemetry.monitors]
    reference = at_far_end.argmax() if at_far_end.any() else -1
    if powers.sum() > 1:
        yield tap(powers, NEGLIGIBLE_DB, max_growth=2)
    for index in np.flatnonzero(powers):
        scale_db = NEGLIGIBLE_DB if index == reference or powers.sum() == 1 else _MONITOR_LEVEL_DB
        yield tap(np.arange(len(powers)) == index, scale_db, max_growth=8)


def _model_terms(line: LinkStructure, amplifiers: AmplifierGroup) -> Iterator[Term]:
    """The coefficients of one amplifier model: those of its make, and those of its units."""
    model, names = amplifiers.model, amplifiers.units
    rows = np.zeros((len(line.fiber), 1 + len(model.info.units)))
    rows[list(names), [1 + model.unit_index(unit) for unit in names.values()]] = 1
    first_use = rows.any(1) & ((rows.cumsum(0) * rows).max(1) == 1)
    make, units = np.eye(1, rows.shape[1]), line.grouped(first_use) @ rows
    band_thz = model.info.band_thz
    directions = list(field.prior_directions(band_thz, measured=not amplifiers.was_ideal))
    if amplifiers.was_ideal:
        directions += erbium_prior_directions(band_thz)
    for shapes, per_unit, growth in directions:
        term = Term(model, units if per_unit else make, shapes, growth)
        yield term._replace(anchor=_WEAK_ANCHOR) if growth == field.UNFLATTENED else term
    yield Term(model, np.ones_like(make), field.posterior_directions(model), shrinks=False)


def monitor_gain_shapes(line: LinkStructure, element: int) -> tuple[np.ndarray, np.ndarray]:
    """The basis for the own gain of a channel monitor that follows an element.

    At the far end a smooth gain cannot be told from the line's, so those shapes are 0 there. So are
    the single channels, if an equalizer or filter could explain them.

    Returns:
        The shapes, (shapes, channels), and the kind of each: 0 if smooth, 1 if a single channel.
    """
    smooth = line.link.grid.on_channels(line.bumps()) * _MONITOR_SHAPE_DB
    single = np.eye(smooth.shape[1]) * _MONITOR_CHANNEL_DB
    if line.last[element]:
        smooth, single = 0 * smooth, single * (not line.channel_selective.any())
    return np.vstack([smooth, single]), np.repeat([0, 1], [len(smooth), len(single)])


def noise_bandwidth_term() -> Term:
    """The bandwidth in which the monitors read noise, which need not be the channel's slot."""
    scale_db = np.full((1, 1), _NOISE_BANDWIDTH_DB)
    return Term(NOISE_BANDWIDTH, scale_db, np.ones((1, 1)), shrinks=False)


def loss_position_terms(
    line: LinkStructure, loss_db: Float[np.ndarray, "losses elements"], since: int
) -> list[Term]:
    """Terms that move added losses from their fibers' ends to their starts.

    The first moves all of them alike, as connectors would. The second moves each on its own.
    """
    return [
        Term(INPUT_LOSS, 0.7 * groups, line.level, 1, shrinks=False, since=since, taken_from=LOSS)
        for groups in (loss_db.sum(0)[None], loss_db)
    ]


def loss_step_terms(
    line: LinkStructure, elements: np.ndarray, in_band: bool, size_db: float, since: int
) -> list[Term]:
    """The level, slope and shape of a loss that appeared at the time index `since`.

    The mask `elements` says where it may lie, and `size_db` about how large it is. With `in_band`,
    it affects only the channels that those elements act on.
    """
    band = line.band[elements].any(0) | (not in_band)
    scale_db = max(abs(size_db), 0.5) / np.sqrt(elements.sum())
    shares = elements[None] / elements.sum()
    each = scale_db * line.grouped(elements, _LEVEL_GROUPS)
    return [
        Term(LOSS, each, band * line.level, max_growth=4, shrinks=False, since=since),
        Term(LOSS, 0.3 * shares, band * line.slope, max_growth=10, since=since),
        Term(LOSS, 0.1 * shares, band * line.bumps(), max_growth=10, since=since),
    ]


def tap_step_term(telemetry: Telemetry, monitor: int, size_db: float, since: int) -> Term:
    """An offset of about `size_db` that appeared in one monitor at the time index `since`."""
    groups = abs(size_db) * (np.arange(len(telemetry.monitors)) == monitor)[None]
    return Term(TAPS, groups, np.ones((1, 1)), shrinks=False, since=since)
