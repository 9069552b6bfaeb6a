"""`calibrate`: from a link and its monitors' readings to the link as it is installed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from edfa_jax.errors import InputError
from edfa_jax.progress import Progress, Task, task
from edfa_jax.threads import one_thread
from edfa_jax.units import total_dbm
from linkopt.calibration.amplifiers import (
    AmplifierGroup,
    group_amplifiers,
    is_amplifier,
    with_models,
)
from linkopt.calibration.checks import check_plausible
from linkopt.calibration.cross_validation import cross_validate
from linkopt.calibration.finishing import finished
from linkopt.calibration.launches import LaunchScatter, same_launches
from linkopt.calibration.loss_position import locate_losses
from linkopt.calibration.monitors import MonitorModel
from linkopt.calibration.priors import expected_transceiver_snr_db, prior_terms, reads_receiver
from linkopt.calibration.problem import LineProblem
from linkopt.calibration.procedure import ComparedLog, drop_needless_models, fit_all_rows, fit_line
from linkopt.calibration.result import Calibration
from linkopt.calibration.terms import (
    INPUT_LOSS,
    LOSS,
    NOISE_FIGURE,
    NOISE_SLOPE,
    TAPS,
    LinkStructure,
    is_element_parameter,
)
from linkopt.cascade.dispatch import or_network
from linkopt.cascade.link import Link
from linkopt.spec.sections import Calibrated
from linkopt.telemetry.mapping import MapLike
from linkopt.telemetry.reading import read_telemetry
from linkopt.telemetry.readings import Monitor, Quantity, Readings, Telemetry

_MAX_RESIDUAL_DB = 100.0
"""A reading this far from the link's prediction is not of this link. Chosen to exceed any tap or
fault, and to catch the placeholders that instruments write for a dark channel."""
_EXPECTED_PASSES = 16
"""A guess at the passes over the readings that a fit takes. It only scales the progress shown."""


@or_network("linkopt.network.calibration:calibrate_network")
def calibrate(
    link: Link,
    *measurements: Any,
    system: str | None = None,
    map: MapLike = None,
    taps: bool = True,
    progress: Progress | None = None,
) -> Calibration:
    """Learn an installed line from its monitors: its losses, its fibers and its amplifiers.

    The fit is Bayesian least squares through the link's forward model. Corrections that the
    readings do not call for shrink away, by MacKay's evidence rule (Neural Computation 4, 1992).
    Repeated readings count once, and the link describes the line in its latest state.
    Settings such as `gain_db` stay as stated. docs/field-loop.md describes the method.

    Args:
        link: The line as planned. Give the original link, with all measurements so far. A
            `Network` is learned from its lightpaths' BER too, and gives a `NetworkCalibration`.
        *measurements: Files, folders, DataFrames or `Measurements`, in any of the forms that
            docs/telemetry.md describes. They may hold launches, spectra, total powers, OSNR, GSNR,
            BER or Q, read at the far end or along the line.
        system: The link to use, by its `unit`, where the measurements hold several.
        map: A map file or a `TelemetryMap`, for other names and for what is known of a monitor.
        taps: Whether a monitor may sit behind a tap, or be off in level. If not, every monitor is
            taken to read the line's own level.
        progress: Called with the number of passes over the readings so far, and an estimate of
            their total.

    Returns:
        A `Calibration`. Its `link` is the corrected link, which `evaluate` and `optimize` take. A
        fit that does not settle is returned too, with `converged` false.

    Raises:
        InputError: If the measurements cannot be read, hold no sound record, are not of this link,
            or exceed the size limits. Also if a monitor's tap and a loss in the line both fit them
            and call for different launches; the message asks for the tap.
        Error: If the fit needs values that no working line has.

    Example:
        A span that should lose 10 dB is read to lose 11:

        >>> from edfa_jax import Measurements
        >>> from linkopt import Channels, Fiber, Link, calibrate
        >>> link = Link(Channels(frequency_thz=[193.0, 193.1]), [Fiber(length_km=50)])
        >>> read = Measurements.from_arrays(link.frequency_thz, [[0, 0]], [[-11, -11]])
        >>> result = calibrate(link, read)
        >>> round(result.corrections[0]["loss_db"], 1)
        1.0
    """
    if not link.elements:
        raise InputError(f"{link.where()}: this link has no elements to calibrate. Add them.")
    telemetry = read_telemetry(link, *measurements, system=system, map=map)
    with task("Passes over the readings", listener=progress) as passes, one_thread():
        passes.update(0, _EXPECTED_PASSES)
        return fit_telemetry(link, telemetry, taps, passes)


def fit_telemetry(link: Link, telemetry: Telemetry, taps: bool, passes: Task) -> Calibration:
    """The steps of a calibration, in order."""
    telemetry = _without_stated_taps(telemetry)
    rng, readings = np.random.default_rng(0), telemetry.readings
    stated = MonitorModel(_link_to_fit(telemetry), telemetry)
    stated_db = stated.predict({}, readings)
    _check_same_link(telemetry, stated_db)
    totals_dbm = _totals_along_dbm(stated, readings)
    amplifiers = list(group_amplifiers(link, telemetry, totals_dbm))
    log = ComparedLog(stated, readings.value_db - stated_db, same_launches(readings), taps)
    learnable = with_models(_with_noise_slopes(stated.link, telemetry, totals_dbm[1]), amplifiers)

    state = fit_line(_problem(learnable, telemetry, amplifiers, log), log, passes)
    state, positions = locate_losses(state, rng)
    state, amplifiers = drop_needless_models(state, amplifiers, stated)
    check_plausible(state.problem, state.fit)
    validation = cross_validate(state, rng)
    link = _with_noise_slopes(link, telemetry, totals_dbm[1])
    return finished(link, fit_all_rows(state), log, amplifiers, validation, positions, rng)


def _without_stated_taps(telemetry: Telemetry) -> Telemetry:
    """The readings with the loss of each tap that the user states added back."""
    readings = telemetry.readings
    taps_db = np.array([monitor.tap_db or 0 for monitor in telemetry.monitors], "f")
    value_db = readings.value_db + taps_db[readings.monitor, None]
    return telemetry._replace(readings=readings._replace(value_db=value_db))


def _link_to_fit(telemetry: Telemetry) -> Link:
    """The link without any earlier posterior, with its transceivers' noise if that was read.

    Interference moves no power out of a channel, so it is left out unless a ratio was read.
    """
    link = telemetry.link
    if reads_receiver(telemetry):
        snr_db = tuple(expected_transceiver_snr_db(telemetry))
        link = link.replace(receiver=link.receiver.replace(transceiver_snr_db=snr_db))
    needed = link.physics.nonlinear and telemetry.reads(Quantity.OSNR, Quantity.GSNR)
    return link.replace(physics=link.physics.replace(nonlinear=needed), calibration=Calibrated())


def _with_noise_slopes(link: Link, telemetry: Telemetry, totals_dbm: np.ndarray) -> Link:
    """The link with a noise figure slope of 0 to fit in each amplifier, if a ratio was read.

    `totals_dbm` holds the usual total power before each element, about which the slope turns.
    """
    if not telemetry.reads(Quantity.OSNR, Quantity.GSNR):
        return link
    elements: list[Any] = list(link.elements)
    for at, context in enumerate(link.contexts):
        numbers = context.element.numbers(context)
        if is_amplifier(numbers) and NOISE_SLOPE not in numbers:
            input_dbm = round(float(totals_dbm[at] - numbers[INPUT_LOSS].mean()), 1)
            elements[at] = elements[at].replace(
                noise_figure_slope=0.0, noise_figure_input_dbm=input_dbm
            )
    return link.replace(elements=elements)


def _check_same_link(telemetry: Telemetry, stated_db: np.ndarray) -> None:
    """Raise if half of a monitor's readings lie impossibly far from the link's predictions.

    Fewer such readings are left to the search for outliers.
    """
    readings = telemetry.readings
    read = ~np.isnan(readings.value_db)
    wild = read & ~(abs(readings.value_db - stated_db) < _MAX_RESIDUAL_DB)
    for index in np.unique(readings.monitor[wild.any(1)]):
        rows = readings.monitor == index
        if wild[rows].mean(where=read[rows]) >= 0.5 or not np.isfinite(stated_db[wild]).all():
            source = telemetry.source[readings.record[rows & wild.any(1)][0]]
            raise InputError(
                f"{source}: the link misses this reading by over {_MAX_RESIDUAL_DB:g} dB. Leave "
                "dark channels empty, and check that the record is of this link."
            )


def _totals_along_dbm(
    stated: MonitorModel, readings: Readings
) -> Float[np.ndarray, "3 elements+1"]:
    """The total power along the stated line, at the weakest, the median and the strongest launch.

    The first column is the launch itself, and the others follow each element.
    """
    order = total_dbm(readings.launch_dbm, readings.lit).argsort()
    extreme = readings.pick(order[[0, len(order) // 2, -1]])
    size = len(stated.link.elements)
    along = stated.with_monitors([Monitor(index, Quantity.TOTAL) for index in range(size)])
    everywhere = extreme.pick(np.arange(3).repeat(size))._replace(
        monitor=np.arange(3 * size) % size
    )
    totals_dbm = along.predict({}, everywhere)[:, 0].reshape(3, size)
    return np.column_stack([total_dbm(extreme.launch_dbm, extreme.lit), totals_dbm])


def _problem(
    link: Link, telemetry: Telemetry, amplifiers: Sequence[AmplifierGroup], log: ComparedLog
) -> LineProblem:
    """The least-squares problem that a fit starts from, in which all amplifiers can be learned."""
    line = LinkStructure(link, telemetry)
    terms = prior_terms(line, telemetry, amplifiers)
    terms = [term for term in terms if log.taps or term.target != TAPS]
    keys = [str(term.target) for term in terms if is_element_parameter(term.target)]
    keys += [LOSS, NOISE_FIGURE, INPUT_LOSS]  # Faults, steps and positions may need these later.
    model = MonitorModel(link, telemetry, keys, [group.model for group in amplifiers])
    distinct = telemetry.readings.pick(np.unique(log.launch))
    return LineProblem(
        model, line, telemetry, terms, LaunchScatter.of(distinct.launch_dbm, distinct.lit)
    )
