"""The prior: the ordinary ways in which an installed line differs from its link file.

Each way is a `Term`, such as "every span has the same extra loss". A term's weights are standard
normal, so the factor in front of its groups is its prior standard deviation, in dB for a loss.
Those factors were chosen as plausible for installed plant, not measured. They are only starting
values, which the solver revises from the readings. docs/field-loop.md lists them. Large and rare
departures, such as faults and taps, are in `causes`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from edfa_jax.models.physics import field
from linkopt.calibration.amplifiers import AmplifierGroup, erbium_prior_directions
from linkopt.calibration.monitors import LAUNCH, NOISE_BANDWIDTH, RECEIVER
from linkopt.calibration.terms import (
    INPUT_LOSS,
    INTERFERENCE,
    LAUNCH_NOISE,
    LEVEL_GROUPS,
    LOSS,
    MAX_SHAPE_GROUPS,
    NOISE_FIGURE,
    NOISE_SLOPE,
    SCALAR,
    TAPS,
    LinkStructure,
    Term,
)
from linkopt.spec.curves import sample
from linkopt.telemetry.readings import Monitor, Quantity, Telemetry

_IDEAL_RECEIVER_SNR_DB, _MEASURED_RECEIVER_SNR_DB = 22.0, 30.0
"""The SNR that is expected of a transceiver whose link states none: where a BER was read by the
ideal formula, and elsewhere. Chosen: coherent transceivers reach 18 to 25 dB, and a back-to-back
curve already holds most of that noise."""
_MONITOR_SHAPE_DB, _MONITOR_CHANNEL_DB = 0.1, 0.05
"""The prior standard deviations of a monitor's own smooth gain, and of its gain per channel. Chosen
small, so that the line is blamed before a monitor is."""
WEAK_ANCHOR = 0.5
"""The `Term.anchor` of shapes whose size the readings should decide. Chosen below 1, so that a
single well-determined weight outweighs it."""
_RIPPLE_THZ, _DETAIL_THZ = 0.25, 0.05
"""The widths of an amplifier's ripple, and of the finest features that are fitted. Chosen as a
ladder from the smooth features down to one 50 GHz channel."""


def prior_terms(
    line: LinkStructure, telemetry: Telemetry, amplifiers: Sequence[AmplifierGroup]
) -> list[Term]:
    """The terms that every fit starts with. None corrects a setting, which the operator knows."""
    terms = [*_passive_loss_terms(line), *_gain_error_terms(line, telemetry), *_detail_terms(line)]
    terms += _raman_terms(line)
    terms += [term for group in amplifiers for term in _model_terms(line, group)]
    if not reads_power(telemetry):
        terms = [_leveled(term, line) for term in terms]
    terms += [*_noise_terms(line, telemetry), *_launch_terms(line, telemetry)]
    terms += [*_transceiver_terms(line, telemetry), *_monitor_terms(line, telemetry)]
    return [term for term in terms if term.groups.any() and term.shapes.any()]


def reads_power(telemetry: Telemetry) -> bool:
    """Whether any monitor reads a power."""
    return telemetry.reads(Quantity.SPECTRUM, Quantity.TOTAL)


def reads_receiver(telemetry: Telemetry) -> bool:
    """Whether a GSNR was read at the far end, where the transceivers' noise counts."""
    far_end = len(telemetry.link.elements) - 1, Quantity.GSNR
    return any(monitor[:2] == far_end for monitor in telemetry.monitors)


def typical_transceiver_snr_db(*, ideal_receiver: bool) -> float:
    """The SNR of a transceiver of which nothing is stated, by how its BER was read."""
    return _IDEAL_RECEIVER_SNR_DB if ideal_receiver else _MEASURED_RECEIVER_SNR_DB


def expected_transceiver_snr_db(telemetry: Telemetry) -> Float[np.ndarray, " channels"]:
    """The transceivers' SNR that a fit starts from: the link's own, or else a typical one."""
    typical_db = typical_transceiver_snr_db(ideal_receiver=telemetry.ideal_receiver)
    stated_db = telemetry.link.receiver.transceiver_snr_db
    return sample(typical_db if stated_db is None else stated_db, telemetry.link.frequency_thz)


def _leveled(term: Term, line: LinkStructure) -> Term:
    """A term that moves powers, for a line on which none is read.

    Such a line is taken to have been leveled, with gains that make up for its real losses. Its
    powers then depart from the plan only as far as those of half a span might, and its extra losses
    show as noise figure. Readings that need more, as at several launches, widen the prior again.
    """
    share = 0.5 / max(line.fiber.sum(), 1)
    return term._replace(
        groups=share * term.groups, max_growth=term.max_growth / share, shrinks=False, anchor=1
    )


def _passive_loss_terms(line: LinkStructure) -> Iterator[Term]:
    """The level, slope and shape of loss: common to all fibers, and of each passive element."""
    all_fibers, passive = line.fiber[None], ~line.amplifier
    yield Term(LOSS, 0.7 * all_fibers, line.level, max_growth=1, shrinks=False)
    each = line.grouped(passive, max(LEVEL_GROUPS, line.section[-1] + 1))
    yield Term(LOSS, 0.7 * each, line.level, max_growth=1)
    yield Term(LOSS, 0.5 * all_fibers, line.slope, max_growth=4)
    yield Term(LOSS, 0.3 * line.grouped(passive), line.slope)
    yield Term(LOSS, 0.15 * all_fibers, line.bumps(), max_growth=3, anchor=1)
    yield Term(LOSS, 0.15 * line.grouped(passive), line.bumps(), anchor=1)


def _gain_error_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """The amplifiers' errors of gain that do not depend on the load, written as losses."""
    amplifier, ripple = line.amplifier, line.bumps(_RIPPLE_THZ)
    yield Term(LOSS, 0.1 * line.grouped(amplifier, LEVEL_GROUPS), line.level)
    for band in np.unique(line.band[line.banded], axis=0):
        own = line.grouped((line.band == band).all(1), LEVEL_GROUPS)
        yield Term(LOSS, 0.3 * own, line.level * band, max_growth=8, anchor=WEAK_ANCHOR)
    yield Term(LOSS, 0.03 * amplifier[None], ripple, max_growth=6, anchor=WEAK_ANCHOR)
    if line.section[-1] and telemetry.reads(Quantity.SPECTRUM):
        by_section = line.grouped(amplifier, 1)
        yield Term(LOSS, 0.03 * by_section, ripple, max_growth=6, anchor=WEAK_ANCHOR)


def _detail_terms(line: LinkStructure) -> Iterator[Term]:
    """Losses of the line as a whole: one before the receiver, and features as fine as a channel."""
    yield Term(LOSS, 0.2 * line.last[None], line.level)
    amplifier, channel_thz = line.amplifier, line.link.frequency_thz
    shares = amplifier / amplifier.sum() if amplifier.any() else line.last
    detail = line.bumps(max(1.5 * np.ptp(channel_thz) / len(channel_thz), _DETAIL_THZ))
    yield Term(LOSS, 0.1 * shares[None], detail, max_growth=4, anchor=WEAK_ANCHOR)
    if (selective := line.channel_selective).any():
        channels = line.link.grid.on_bins(np.eye(len(channel_thz)))
        groups = 0.1 * selective[None] / selective.sum()
        yield Term(LOSS, groups, channels, max_growth=4, anchor=WEAK_ANCHOR)


def _raman_terms(line: LinkStructure) -> Iterator[Term]:
    """The Raman strength and the pumps' efficiency: common to all fibers, and each fiber's own."""
    if line.link.physics.raman:
        fibers = line.having("raman_strength")
        yield Term("raman_strength", 0.6 * fibers[None], SCALAR, max_growth=4)
        yield Term("raman_strength", 0.2 * line.grouped(fibers, MAX_SHAPE_GROUPS), SCALAR)
    pumped = line.having("pump_power_mw")
    yield Term("pump_efficiency", 0.1 * pumped[None], SCALAR)
    yield Term("pump_efficiency", 0.1 * line.grouped(pumped, MAX_SHAPE_GROUPS), SCALAR)


def _noise_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """The noise figures, how they follow the input, and the strength of the interference."""
    amplifier, wider = line.amplifier, 1 if reads_power(telemetry) else 2.5
    # These two are fitted even to powers alone. The power of a weak channel includes much noise,
    # which would otherwise be blamed on the spans.
    yield Term(NOISE_FIGURE, 0.7 * wider * amplifier[None], line.level, shrinks=False)
    yield Term(NOISE_FIGURE, 0.3 * wider * amplifier[None], line.bumps())
    if telemetry.reads(Quantity.OSNR, Quantity.GSNR):
        each = line.grouped(amplifier, LEVEL_GROUPS)
        yield Term(NOISE_FIGURE, 0.5 * each, line.level, shrinks=False)
        for groups in (amplifier[None], line.grouped(amplifier, MAX_SHAPE_GROUPS)):
            yield Term(NOISE_SLOPE, 0.05 * groups, SCALAR, max_growth=6, anchor=1)
    if telemetry.reads(Quantity.GSNR) and line.link.physics.nonlinear:
        fibers = np.array([INTERFERENCE in own for own in line.numbers])
        yield Term(INTERFERENCE, 2.0 * fibers[None], SCALAR, max_growth=1, shrinks=False)


def _launch_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """How far the true launch lies from the stated one, and the noise in its readings."""
    channels = np.eye(len(line.link.frequency_thz))
    level_db, channel_db = (0.1, 0.03) if telemetry.launch_stated else (0.5, 0.3)
    if telemetry.reads(Quantity.GSNR):  # Launches that come with a BER are mostly set, not read.
        channel_db = max(channel_db, 0.2)
    if telemetry.launch_accuracy_db is not None:
        level_db = telemetry.launch_accuracy_db
    if line.launch_key:
        yield Term(LAUNCH, level_db * SCALAR, channels.sum(0)[None], max_growth=1, shrinks=False)
        yield Term(LAUNCH, channel_db * SCALAR, channels, 1 / channel_db, anchor=WEAK_ANCHOR)
    if telemetry.launch_stated:
        yield Term(LAUNCH_NOISE, 0.005 * SCALAR, SCALAR, max_growth=10, shrinks=False, anchor=1)


def _transceiver_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """The transceivers' noise in dB: of all, of each type, and of each unit."""
    if not reads_receiver(telemetry):
        return
    link = line.link
    kinds = list(zip(link.baud_gbd.tolist(), link.formats, strict=True))
    types = np.array([[own == kind for own in kinds] for kind in dict.fromkeys(kinds)], float)
    yield Term(RECEIVER, 5.0 * SCALAR, types.sum(0)[None], max_growth=1, shrinks=False)
    yield Term(RECEIVER, 1.5 * SCALAR, types * (len(types) > 1), shrinks=False)
    yield Term(RECEIVER, 1.0 * SCALAR, np.eye(len(kinds)), max_growth=4, anchor=WEAK_ANCHOR)


def _monitor_terms(line: LinkStructure, telemetry: Telemetry) -> Iterator[Term]:
    """Each monitor's fixed error, and the bandwidth in which the spectra were read."""
    monitors, reference = telemetry.monitors, reference_monitor(telemetry)

    def offsets(scales_db: Sequence[float]) -> np.ndarray:
        """The groups that give each monitor an offset of its own, unless its scale is 0."""
        return np.diag(scales_db)[np.flatnonzero(scales_db)]

    known_db = [_known_accuracy_db(monitor) for monitor in monitors]
    yield Term(TAPS, offsets(known_db), SCALAR, max_growth=1, shrinks=False)
    unknown_db = [
        0.05 * (monitor.reads_power and monitor.accuracy_db is None and not monitor.port)
        for monitor in monitors
    ]
    if reference is not None:
        unknown_db[reference] = 0
    yield Term(TAPS, offsets(unknown_db), SCALAR, max_growth=10, anchor=1)
    if telemetry.reads(Quantity.SPECTRUM):  # 0.1 nm is 9 dB less than a slot of 100 GHz.
        yield Term(NOISE_BANDWIDTH, 0.3 * SCALAR, SCALAR, 30, shrinks=False, anchor=WEAK_ANCHOR)


def _known_accuracy_db(monitor: Monitor) -> float:
    """The fixed error that the user states of a monitor, or that its kind is known to have.

    An amplifier's port monitors and a receiver's estimate of OSNR are good to a few tenths of a dB.
    """
    if monitor.accuracy_db is not None:
        return monitor.accuracy_db
    return 0.3 if monitor.port or monitor.quantity is Quantity.OSNR else 0.0


def reference_monitor(telemetry: Telemetry) -> int | None:
    """The index of the monitor whose level the calibrated link is to predict, if there is one.

    It is the last one that reads a power and is no amplifier's own; a spectrum if it has one.
    """
    candidates = [
        (monitor.element, monitor.quantity is Quantity.SPECTRUM, index)
        for index, monitor in enumerate(telemetry.monitors)
        if monitor.reads_power and not monitor.port
    ]
    return max(candidates)[-1] if candidates else None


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
        yield term._replace(anchor=WEAK_ANCHOR) if growth == field.UNFLATTENED else term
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


def loss_position_terms(
    line: LinkStructure, loss_db: Float[np.ndarray, "losses elements"], state: int | None
) -> list[Term]:
    """Terms that move added losses from their fibers' ends to their starts.

    The first moves all of them alike, as connectors would. The second moves each on its own.
    """
    return [
        Term(INPUT_LOSS, 0.7 * groups, line.level, 1, shrinks=False, state=state, taken_from=LOSS)
        for groups in (loss_db.sum(0)[None], loss_db)
    ]
