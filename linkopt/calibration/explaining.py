"""A line's readings in the linear model of `causes`: as they stand, and as they change."""

from collections.abc import Iterable, Sequence

import numpy as np

from edfa_jax.units import to_linear, total_dbm
from linkopt.calibration.causes import Causes, Explanation, changing_causes, standing_causes
from linkopt.calibration.history import TimeSeries
from linkopt.calibration.monitors import Correction
from linkopt.calibration.problem import Coefficients, LineProblem
from linkopt.calibration.terms import LOSS, NOISE_FIGURE, TAPS, Term
from linkopt.telemetry.readings import Quantity, Readings

_LEVEL_NOISE_DB = 0.1
"""The assumed noise of a monitor's level. Chosen, since nothing has been fitted yet to tell it."""
_OWN_SHARE, _POWER_SHARE, _TILT_SHARE = 0.3, 0.03, 0.4
"""The error of the linear model, as a share of a ratio's own change, and for a power and a tilt as
a share of the largest change of level. Chosen from losses of up to 10 dB, on which ratios bend
most, and from bends in a fiber, which lose more at low frequencies."""


def explain_standing(problem: LineProblem, readings: Readings, *, taps: bool) -> Explanation:
    """Explain each monitor's level in one state of the line, by ordinary terms and by faults.

    The level of a spectrum is its total power. That is what amplifiers hold, whereas the mean in dB
    falls as their ripple grows.
    """
    zero, seen = np.zeros(len(problem.prior.group)), ~np.isnan(readings.value_db)
    is_power = np.array([x.reads_power for x in problem.telemetry.monitors])[readings.monitor]
    predicted_db = np.where(seen, problem.predict(zero, readings), np.nan)
    totals_dbm = [total_dbm(np.nan_to_num(x), seen) for x in (readings.value_db, predicted_db)]
    mean_db = np.nanmean(readings.value_db - predicted_db, axis=1)
    level_db = np.where(is_power, np.subtract(*totals_dbm), mean_db)
    own = [np.flatnonzero(readings.monitor == index) for index in np.unique(readings.monitor)]
    rows = np.array([at[level_db[at].argsort()[len(at) // 2]] for at in own])
    # A total follows each channel by its share of the power, and a mean follows all alike.
    shares = np.nan_to_num(to_linear(predicted_db * is_power[:, None]))[rows]
    gradients = _gradients(problem, zero, readings.pick(rows), shares / shares.sum(1)[:, None])
    variance_db2 = _LEVEL_NOISE_DB**2 + (_OWN_SHARE * level_db * ~is_power)[rows] ** 2
    causes = _allowed(standing_causes(problem.line, problem.telemetry), taps)
    return Explanation(causes, gradients, level_db[rows], variance_db2, problem.terms)


class ChangeModel:
    """How each possible cause of a change would move the series of a line's history.

    Args:
        problem: The line.
        weights: Those at which it is linearized.
        series: The series.
        state: The state of the line at which it is linearized.
        taps: Whether a monitor may be to blame.

    Attributes:
        probes: For each series, the row of its monitor that has the most channels.
        cotangents: The weights of that row's channels that give the series, (series, channels).
        is_ratio, is_tilt: Masks over the series.
    """

    def __init__(
        self,
        problem: LineProblem,
        weights: Coefficients,
        series: Sequence[TimeSeries],
        state: int,
        *,
        taps: bool,
    ) -> None:
        telemetry, self._problem = problem.telemetry, problem
        seen = ~np.isnan(telemetry.readings.value_db)
        rows = np.array([one.rows[seen[one.rows].sum(1).argmax()] for one in series])
        self.probes = telemetry.readings.pick(rows)._replace(time_index=np.full(len(rows), state))
        self.is_tilt = np.array([one.is_tilt for one in series])
        self.is_ratio = np.array(
            [not telemetry.monitors[one.monitor].reads_power for one in series]
        )
        count = seen[rows].sum(1, keepdims=True)
        side = np.where(seen[rows].cumsum(1) > count // 2, 2, -2)
        self.cotangents = seen[rows] * np.where(self.is_tilt[:, None], side, 1) / count
        self._weights = weights
        self._gradients = _gradients(problem, weights, self.probes, self.cotangents)
        self._causes = _allowed(changing_causes(problem.line, telemetry), taps)

    def explain(self, change_db: np.ndarray, variance_db2: np.ndarray) -> Explanation:
        """Explain a change of each series, whose variance is infinite where it is unknown."""
        change_db = np.where(np.isfinite(variance_db2), change_db, 0)
        largest_db = abs(change_db[~self.is_tilt]).max()
        error_db = np.where(self.is_tilt, _TILT_SHARE, _POWER_SHARE) * largest_db
        variance_db2 = variance_db2 + error_db**2 + (_OWN_SHARE * change_db * self.is_ratio) ** 2
        causes = [kind._replace(std_db=max(kind.std_db, largest_db)) for kind in self._causes]
        return Explanation(causes, self._gradients, change_db, variance_db2, at_least_one=True)

    def nonlinear_db(self, state: int) -> np.ndarray:
        """What the series read in a fitted state, less what the linear model gives for its terms.

        It holds what ASE and the limits of ROADMs and amplifiers add to a large change.
        """
        probes = self.probes._replace(time_index=np.full(self.probes.size, state))
        read_db = np.nansum(self._problem.predict(self._weights, probes) * self.cotangents, 1)
        return read_db - sum(
            term.pull_back(self._gradients) @ self._weights[part]
            for term, part in self._problem.term_slices()
            if term.state == state
        )

    def shape_terms(self, terms: Sequence[Term]) -> list[Term]:
        """Terms by which a change with these causes may differ from channel to channel."""
        line, telemetry, found = self._problem.line, self._problem.telemetry, []
        losses = sum(term.groups.sum(0) for term in terms if term.target == LOSS)
        if np.any(losses) and telemetry.reads(Quantity.SPECTRUM):
            shares = np.array([losses / np.sum(losses)])
            found.append(Term(LOSS, 0.3 * shares, line.slope, max_growth=10))
            found.append(Term(LOSS, 0.1 * shares, line.bumps(), max_growth=10))
        if self.is_ratio.any():
            read = self.cotangents[self.is_ratio].any(0)
            channels = line.link.grid.on_bins(np.eye(len(read))[read])
            groups = 0.2 * line.amplifier[None]
            found.append(Term(NOISE_FIGURE, groups, channels, max_growth=10, shrinks=False))
        return [term for term in found if term.groups.any() and term.shapes.any()]


def _allowed(causes: Iterable[Causes], taps: bool) -> list[Causes]:
    """The causes, without those in a monitor unless `taps`."""
    return [kind for kind in causes if taps or kind.term.target != TAPS]


def _gradients(
    problem: LineProblem, weights: Coefficients, readings: Readings, cotangents: np.ndarray
) -> Correction:
    """The gradient of one weighted sum of each row's channels, by every target."""
    parts = [
        part
        for *_, part in problem.gradients(weights, readings, np.arange(readings.size), cotangents)
    ]
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
