"""Where a calibration stops: to ask for a fact that it needs, and to fail if it cannot be right."""

from collections.abc import Sequence

import numpy as np

from edfa_jax.errors import Error, InputError
from edfa_jax.inference.solver import Fit
from linkopt.calibration.causes import Doubt
from linkopt.calibration.monitors import LAUNCH, NOISE_BANDWIDTH, RECEIVER
from linkopt.calibration.problem import LineProblem
from linkopt.calibration.terms import (
    INPUT_LOSS,
    INTERFERENCE,
    LAUNCH_NOISE,
    LOSS,
    NOISE_FIGURE,
    NOISE_SLOPE,
    TAPS,
)
from linkopt.telemetry.readings import Monitor, Quantity

_OPEN_PROBABILITY = 0.1
"""An explanation this probable is still open. It is what a 90% interval leaves out."""
_OTHER_LAUNCH_DB = 0.3
"""Two explanations call for different launches if their optima lie this far apart. Chosen: near an
optimum, less would cost under 0.02 dB."""
_LEAST_TAP_DB = 6.0
"""No monitor tap takes more than a quarter of the light."""
_RULED_OUT_SIGMAS = 5.0
"""A prior rules out what lies this many of its widest standard deviations away. Among a thousand
weights, chance does that once in 2,000 fits."""
_RULED_OUT_NOISE_DB = 1.5
"""No monitor's readings scatter by this much. Chosen as 30 times the typical noise."""
_NAMES = {
    LOSS: "losses or gains",
    INPUT_LOSS: "losses",
    NOISE_FIGURE: "noise figures",
    NOISE_SLOPE: "changes of noise figure with the load",
    INTERFERENCE: "an interference",
    RECEIVER: "a noise of the transceivers",
    LAUNCH: "offsets of the launch",
    LAUNCH_NOISE: "a noise in the launch's readings",
    TAPS: "errors of the monitors",
    NOISE_BANDWIDTH: "a resolution of the monitors",
    "raman_strength": "a Raman gain",
    "pump_efficiency": "pump powers",
}
_ADVICE = (
    "No link was written. Check that the link file describes this line, with the settings that it "
    "had, and that the readings have the right units and places."
)


def ask_about_taps(problem: LineProblem, loss_db: np.ndarray, doubts: Sequence[Doubt]) -> None:
    """Raise an `InputError` if a tap and a loss are both open, and would need other launches.

    `loss_db` is each element's added loss under the likelier explanation.
    """
    telemetry = problem.telemetry
    far_end = problem.model.with_monitors([Monitor(len(loss_db) - 1, Quantity.OSNR)])
    row = telemetry.readings.pick(np.array([telemetry.readings.fullest]))._replace(
        monitor=np.zeros(1, int)
    )
    for doubt in doubts:
        if doubt.probability < _OPEN_PROBABILITY or doubt.size_db < _LEAST_TAP_DB:
            continue
        one, other = (
            far_end.predict({LOSS: db}, row)[row.lit] for db in (loss_db, loss_db + doubt.loss_db)
        )
        with np.errstate(invalid="ignore"):  # The best launch goes with the cube root of the ASE.
            apart_db = abs(np.mean(one - other)) / 3
        if apart_db > _OTHER_LAUNCH_DB:
            label = " and ".join(
                telemetry.monitors[at].label(telemetry.link) for at in doubt.monitors
            )
            raise InputError(
                f"{telemetry.source[0]} and after: {label} reads about {doubt.size_db:.0f} dB low. "
                "That may be a tap before the monitor or a loss in the line, and the readings "
                f"cannot tell which. The best launch would differ by {apart_db:.1f} dB. Is there a "
                "tap? State that monitor's `tap_db` under [[monitor]] in a map file (`--map`), as "
                "0 if it has none. If no monitor has one, `--no-taps` says so."
            )


def check_plausible(problem: LineProblem, fit: Fit) -> None:
    """Raise an `Error` if a fit needs values that its priors rule out."""
    where = problem.telemetry.link.where()
    if (noise_db := np.median(fit.noise.channel_db, axis=1).max()) > _RULED_OUT_NOISE_DB:
        raise Error(
            f"{where}: the calibration failed, since even the best correction misses the readings "
            f"by {noise_db:.1f} dB. {_ADVICE}"
        )
    for term, part in problem.term_slices():
        if abs(fit.best.shared[part]).max() > _RULED_OUT_SIGMAS * term.max_growth:
            what = _NAMES.get(str(term.target), "amplifier gains")
            raise Error(
                f"{where}: the calibration failed, since it would need {what} that no working line "
                f"has. {_ADVICE}"
            )
    correction, link = problem.correction(fit.best.shared), problem.line.link
    added_db = link.grid.on_channels(correction[LOSS] + correction.get(INPUT_LOSS, 0)).mean(-1)
    for index in np.flatnonzero(problem.line.fiber).tolist():
        own = problem.line.numbers[index]
        stated_db = own["length_km"] * own["loss_db_per_km"] + own[LOSS]
        stated_db = np.mean(stated_db + own[INPUT_LOSS] + own["output_loss_db"])
        if stated_db + added_db[index] < -_RULED_OUT_NOISE_DB and "pump_power_mw" not in own:
            raise Error(
                f"{where}: the calibration failed, since {link.label(index)} would have to amplify "
                f"by {-stated_db - added_db[index]:.1f} dB. {_ADVICE}"
            )
