"""Finding taps and large losses, before the main fit.

A Gaussian prior would spread one large loss over many elements. So each term that may be a fault
has two priors, a narrow and a wide one (a spike-and-slab prior). This module chooses between them
by the evidence of each monitor's total power, in a linear model of the line.
"""

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from edfa_jax.units import to_linear, total_dbm
from linkopt.calibration.priors import FAULT_DB, TAPS
from linkopt.calibration.problem import Coefficients, LineProblem
from linkopt.telemetry.readings import Readings

_LEVEL_NOISE_DB = 0.1
"""The assumed noise of a total power. Chosen, since nothing has been fitted yet to estimate it."""
_LEAST_IMPROVEMENT = 0.01
"""The search stops when the log evidence rises by less. Chosen small: it only prevents cycling."""


def admit_faults(problem: LineProblem, readings: Readings) -> tuple[LineProblem, Coefficients]:
    """Widen the priors of the terms in which the monitors' total powers show a fault.

    Returns:
        The problem with those priors, and weights that match the powers, to start the fit from.
    """
    start = np.zeros(len(problem.prior.group))
    powers = np.array([monitor.reads_power for monitor in problem.telemetry.monitors])
    readings = readings.pick(powers[readings.monitor])
    if not readings.size:
        return problem, start
    residual_db, jacobian = _total_powers(problem, readings)
    scale = _fault_scales(problem, jacobian, residual_db)
    jacobian *= scale
    start = jacobian.T @ np.linalg.solve(_covariance(jacobian), residual_db)
    terms = [
        term._replace(groups=term.groups * factor, shrinks=False)
        if (factor := scale[part][0]) > 1
        else term
        for term, part in problem.term_slices()
    ]
    return problem.with_terms(terms), start


def _total_powers(
    problem: LineProblem, readings: Readings
) -> tuple[Float[np.ndarray, " monitors"], Float[np.ndarray, "monitors size"]]:
    """Each monitor's median residual of total power under the uncorrected link, and its Jacobian.

    The Jacobian is with respect to weights whose prior is standard normal.
    """
    zero = np.zeros(len(problem.prior.group))
    seen, predicted_db = ~np.isnan(readings.value_db), problem.predict(zero, readings)
    residual_db = total_dbm(np.nan_to_num(readings.value_db), seen) - total_dbm(predicted_db, seen)
    own = [np.flatnonzero(readings.monitor == index) for index in np.unique(readings.monitor)]
    rows = np.array([at[residual_db[at].argsort()[len(at) // 2]] for at in own])
    shares = seen[rows] * to_linear(predicted_db[rows])
    jacobian = problem.vjp(zero, readings, rows, shares / shares.sum(1, keepdims=True))
    return residual_db[rows], jacobian * problem.prior.default.shared


def _covariance(jacobian: Float[np.ndarray, "monitors size"]) -> np.ndarray:
    """The covariance of the total powers' residuals, from the prior and the noise."""
    return jacobian @ jacobian.T + _LEVEL_NOISE_DB**2 * np.eye(len(jacobian))


def _fault_scales(
    problem: LineProblem, jacobian: np.ndarray, residual_db: np.ndarray
) -> Float[np.ndarray, " size"]:
    """A factor on each weight's prior: its term's `fault_scale` if that is a fault, or else 1.

    A greedy search picks the faults. It starts once with none, and once with a tap at every monitor
    that is far off, and keeps the more probable result.
    """
    candidates = [(term, part) for term, part in problem.term_slices() if term.fault_scale > 1]
    added = [
        (term.fault_scale**2 - 1) * jacobian[:, part] @ jacobian[:, part].T
        for term, part in candidates
    ]
    faultless = _covariance(jacobian)

    def cost(covariance: np.ndarray, chosen: frozenset[int]) -> float:
        """The negative log posterior probability of a set of faults, less a constant."""
        root = np.linalg.cholesky(covariance)
        misfit = np.square(solve_triangular(root, residual_db, lower=True)).sum() / 2
        log_odds = sum(candidates[index][0].fault_log_odds for index in chosen)
        return misfit + np.log(root.diagonal()).sum() + log_odds

    def descend(chosen: frozenset[int]) -> tuple[float, frozenset[int]]:
        """Add or drop one fault at a time while the cost falls. Gives the cost and the faults."""
        while True:
            now = faultless + sum(added[index] for index in chosen)
            costs = [
                cost(now - own if index in chosen else now + own, chosen ^ {index})
                for index, own in enumerate(added)
            ]
            if min(costs, default=np.inf) > (present := cost(now, chosen)) - _LEAST_IMPROVEMENT:
                return present, chosen
            chosen ^= {int(np.argmin(costs))}

    far_off = abs(residual_db) > FAULT_DB
    taps = frozenset(
        index
        for index, (term, part) in enumerate(candidates)
        if term.target == TAPS and jacobian[far_off, part].any()
    )
    _, faults = min(map(descend, {frozenset(), taps}), key=lambda found: found[0])
    scale = np.ones(jacobian.shape[1])
    for term, part in (candidates[index] for index in faults):
        scale[part] = term.fault_scale
    return scale
