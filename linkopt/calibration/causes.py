"""Large and rare departures from a link file, and which of them the readings point to.

A Gaussian prior would spread one large loss over many elements. So each such cause is either absent
or large, and `selection` weighs them in a linear model of the line. Each probable cause becomes a
term of the fit, as wide as its posterior. Elements that no monitor tells apart so share a loss,
with intervals that allow for all of it in any one of them.

The line and a monitor cannot share in that way, since a link that is half wrong serves nobody. The
fit takes the likelier side, and the other is kept as a `Doubt`, which widens the intervals.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from linkopt.calibration.monitors import LAUNCH, RECEIVER, Correction
from linkopt.calibration.priors import reads_receiver
from linkopt.calibration.selection import PerCause, Selection, SingleEffect
from linkopt.calibration.terms import LOSS, NOISE_FIGURE, SCALAR, TAPS, LinkStructure, Term
from linkopt.telemetry.readings import Quantity, Telemetry

_TAPS_DB, _TAP_SPREAD_DB = (11.5, 18.5), 1.7
"""Monitor taps take 10 or 5% of the light, or else 2 or 1%."""
_MADE_UP_SHARE = 0.05
"""How often a loss comes with a gain that makes up for it, set by hand or by the line's own
control. Chosen low, so that a monitor's error stays in the intervals."""
_LEAST_PROBABILITY = 0.03
"""A less probable explanation is dropped. Chosen below the 5% that an interval leaves out."""
_LEAST_SHARE = 0.05
"""So is a cause with less than this share of its likeliest rival's probability."""


class Causes(NamedTuple):
    """Causes of one kind.

    Attributes:
        term: It has one shape, and a group for each cause, whose weight is the cause's size in dB.
        probability: The prior probability of each.
        mean_db, std_db: The prior of its size, if it is present.
    """

    term: Term
    probability: PerCause | float
    mean_db: float = 0.0
    std_db: float = 4.0


class Doubt(NamedTuple):
    """The less probable of two explanations, of which one blames a monitor and one the line.

    Attributes:
        probability: That of this explanation.
        monitors: The indices of the monitors concerned.
        size_db: How much too low they would read, if they were to blame.
        blames_monitor: Whether this explanation does so. The fit took the other one.
        loss_db: What it would add to each element's loss.
    """

    probability: float
    monitors: list[int]
    size_db: float
    blames_monitor: bool
    loss_db: Float[np.ndarray, "elements bins"]


def standing_causes(line: LinkStructure, telemetry: Telemetry) -> Iterator[Causes]:
    """What may have been wrong throughout. The probabilities are judgments, not measurements."""
    elements = np.eye(len(line.fiber))
    likely = np.where(line.amplifier, 0.001, 0.05) * min(15 / len(elements), 1)
    yield Causes(Term(LOSS, elements, line.level), likely, mean_db=3.0)
    yield Causes(_made_up_losses(line), _MADE_UP_SHARE * likely.max(), mean_db=3.0)
    if line.launch_key and not telemetry.launch_stated:
        yield Causes(_launch_level(line), 0.02 if line.amplifier[0] else 0.002)

    monitors = telemetry.monitors
    unknown = np.array([monitor.reads_power and monitor.tap_db is None for monitor in monitors])
    tappable = unknown & [not monitor.port for monitor in monitors]
    # A total power beside an amplifier is nearly always read by that amplifier, behind no tap.
    beside = np.append(line.amplifier[1:], False) | line.amplifier
    own = np.array([x.quantity is Quantity.TOTAL and beside[x.element] for x in monitors])
    groups, likely = np.eye(len(monitors))[tappable], np.where(own, 0.001, 0.01)[tappable]
    if tappable.sum() > 1:
        groups, likely = np.vstack([groups, tappable]), np.append(likely, 0.005)
    for mean_db in _TAPS_DB:
        yield Causes(Term(TAPS, groups, SCALAR), likely, mean_db, _TAP_SPREAD_DB)
    may_be_off = unknown & [monitor.accuracy_db is None for monitor in monitors]
    likely = np.where(own | ~tappable, 0.0005, 0.003)[may_be_off]
    yield Causes(Term(TAPS, np.eye(len(monitors))[may_be_off], SCALAR), likely, mean_db=1.0)


def changing_causes(line: LinkStructure, telemetry: Telemetry) -> Iterator[Causes]:
    """What may cause a step in time. The probabilities are judgments, not measurements."""
    elements, share = np.eye(len(line.fiber)), 0.05 / max((~line.amplifier).sum(), 1)
    yield Causes(Term(LOSS, elements, line.level), share * np.where(line.amplifier, 0.03, 1))
    yield Causes(_made_up_losses(line), _MADE_UP_SHARE * share)
    if telemetry.reads(Quantity.SPECTRUM):
        yield Causes(Term(LOSS, elements[line.fiber], line.slope), 0.03 * share, std_db=1.0)
    for band in np.unique(line.band[line.banded], axis=0):
        own = line.banded & (line.band == band).all(1)
        yield Causes(Term(LOSS, elements[own], line.level * band), 0.3 * share)
    if line.launch_key and line.amplifier[0]:
        yield Causes(_launch_level(line), share)
    if telemetry.reads(Quantity.OSNR, Quantity.GSNR):
        yield Causes(Term(NOISE_FIGURE, elements[line.amplifier], line.level), 0.1 * share)
    if reads_receiver(telemetry):
        yield Causes(_launch_level(line)._replace(target=RECEIVER), 0.005)
    # The one monitor of a line is doubted more than one of many, whose neighbors vouch for it.
    may_drift = [
        monitor.accuracy_db is None and monitor.quantity is not Quantity.GSNR
        for monitor in telemetry.monitors
    ]
    groups = np.eye(len(may_drift))[may_drift]
    yield Causes(Term(TAPS, groups, SCALAR), 0.008 / len(may_drift) ** 2)


def _made_up_losses(line: LinkStructure) -> Term:
    """A loss before each amplifier, and as much more gain in it. Only its input power shows it."""
    elements = np.eye(len(line.fiber))
    pairs = (elements[:-1] - elements[1:])[~line.amplifier[:-1] & line.amplifier[1:]]
    return Term(LOSS, pairs, line.level)


def _launch_level(line: LinkStructure) -> Term:
    """A change of the launch, alike in all channels."""
    return Term(LAUNCH, SCALAR, np.ones((1, len(line.link.frequency_thz))))


class Explanation:
    """Which causes explain some residuals.

    Args:
        causes: The candidates.
        gradients: Those of the residuals' predictions, by every target.
        residual_db: What is to be explained.
        variance_db2: The variance of each residual's own error.
        ordinary: Terms that explain a part of them in any case.
        at_least_one: Whether something is known to have happened.

    Attributes:
        effects: What has happened, as `Selection.effects` gives it.
        of_monitor: A mask of the causes that lie in a monitor.
    """

    def __init__(
        self,
        causes: Sequence[Causes],
        gradients: Correction,
        residual_db: np.ndarray,
        variance_db2: np.ndarray,
        ordinary: Sequence[Term] = (),
        *,
        at_least_one: bool = False,
    ) -> None:
        self.causes = [kind for kind in causes if kind.term.size and kind.term.shapes.any()]
        self._gradients, self._ordinary = gradients, list(ordinary)
        self._weight = variance_db2**-0.5  # It is 0 where nothing was read.
        self._residual = residual_db * self._weight
        slopes = self._jacobian([kind.term for kind in self.causes])
        weighted = np.linalg.solve(self._covariance(self._jacobian(self._ordinary)), slopes).T
        probability, mean_db, std_db = (
            self.per_cause([x[at] for x in self.causes]) for at in (1, 2, 3)
        )
        selection = Selection(
            weighted @ slopes, weighted @ self._residual, np.log(probability), mean_db, std_db
        )
        self.of_monitor = self.per_cause([kind.term.target == TAPS for kind in self.causes])
        self.effects = selection.effects(at_least_one=at_least_one, first=~self.of_monitor)

    def per_cause(self, values: Sequence[Any]) -> np.ndarray:
        """One value for each cause, from one or more for each kind."""
        pairs = zip(values, self.causes, strict=True)
        return np.concatenate([np.broadcast_to(value, kind.term.size) for value, kind in pairs])

    def blames_monitor(self, effect: SingleEffect) -> bool:
        """Whether an effect more probably lies in a monitor than not."""
        return bool(effect.probability[self.of_monitor].sum() > 0.5)

    def terms(self, other_side: SingleEffect | None = None) -> list[Term]:
        """The terms for the probable causes. One effect may be put on its less probable side."""
        squares_db2 = np.zeros(len(self.of_monitor))
        for effect in self.effects:
            in_monitor = self.blames_monitor(effect) != (effect is other_side)
            on_monitors = effect.probability[self.of_monitor].sum()
            side = max(on_monitors if in_monitor else 1 - on_monitors, 1e-12)
            probability = effect.probability * (self.of_monitor == in_monitor) / side
            if probability.sum() > 0.5:
                probability *= probability > _LEAST_SHARE * probability.max()
                squares_db2 += probability * (effect.size_db**2 + effect.variance_db2)
        ends = np.cumsum([kind.term.size for kind in self.causes])
        return [
            kind.term._replace(
                groups=(np.sqrt(own)[:, None] * kind.term.groups)[own > 0], shrinks=False
            )
            for kind, own in zip(self.causes, np.split(squares_db2, ends[:-1]), strict=True)
            if own.any()
        ]

    def weights(self, terms: Sequence[Term]) -> list[np.ndarray]:
        """The linear model's best weights for each of the ordinary terms, and then of `terms`."""
        slopes = self._jacobian(terms := [*self._ordinary, *terms])
        weights = slopes.T @ np.linalg.solve(self._covariance(slopes), self._residual)
        return np.split(weights, np.cumsum([term.size for term in terms]))[:-1]

    def loss_db(self, other_side: SingleEffect | None = None) -> Float[np.ndarray, "elements bins"]:
        """Each element's added loss in the linear model. `other_side` is as in `terms`."""
        terms = self.terms(other_side)
        pairs = zip([*self._ordinary, *terms], self.weights(terms), strict=True)
        losses_db = (term.effect(weights) for term, weights in pairs if term.target == LOSS)
        return sum(losses_db, np.zeros(self._gradients[LOSS].shape[1:]))

    def doubts(self) -> Iterator[Doubt]:
        """For each effect that may lie in the line or in a monitor, its less probable side."""
        groups = [row for kind in self.causes for row in kind.term.groups]
        for effect in self.effects:
            on_monitors = effect.probability * self.of_monitor
            probability = min(on_monitors.sum(), 1 - on_monitors.sum())
            if probability > _LEAST_PROBABILITY:
                likeliest = on_monitors.argmax()
                yield Doubt(
                    probability=float(probability),
                    monitors=np.flatnonzero(groups[likeliest]).tolist(),
                    size_db=float(effect.size_db[likeliest]),
                    blames_monitor=not self.blames_monitor(effect),
                    loss_db=self.loss_db(effect) - self.loss_db(),
                )

    def _jacobian(self, terms: Sequence[Term]) -> Float[np.ndarray, "residuals size"]:
        """How the residuals, each over its error, follow the weights of some terms."""
        parts = [term.pull_back(self._gradients) for term in terms]
        return np.hstack([np.zeros((len(self._weight), 0)), *parts]) * self._weight[:, None]

    def _covariance(self, slopes: np.ndarray) -> np.ndarray:
        """That of the residuals, each over its error, given the `_jacobian` of what moves them."""
        return slopes @ slopes.T + np.eye(len(slopes))
