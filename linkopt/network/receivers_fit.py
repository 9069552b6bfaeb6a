"""The lightpaths' GSNR as a problem for the Bayesian least squares of `edfa_jax.inference`.

A receiver sees only the sum of its lines' noise. So each line has a few corrections that change
that noise, and the network has the same for all its lines in common.
"""

from collections.abc import Collection, Iterator
from functools import cached_property, partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from edfa_jax.inference.noise import Misfit, Noise, Residuals
from edfa_jax.inference.posterior import NormalEquations
from edfa_jax.inference.prior import Prior
from edfa_jax.units import to_db, to_linear
from linkopt.calibration.amplifiers import is_amplifier
from linkopt.calibration.terms import INTERFERENCE, LOSS, NOISE_FIGURE
from linkopt.cascade.link import Link
from linkopt.cascade.parameters import Address, ParameterVector
from linkopt.cascade.programs import run
from linkopt.network.arrays import NetworkForward
from linkopt.network.lines import stack_lines
from linkopt.network.model import RoadmState, gather, level
from linkopt.network.network import Network
from linkopt.physics.arrays import Array, to_device

Weights = Float[np.ndarray, " size"]
"""In dB: the transceivers' noise, then each common correction, then each line's own ones."""


class LineCorrection(NamedTuple):
    """One way in which a line may differ from its link, as in `calibration.priors`.

    Attributes:
        key: The number that it changes in each amplifier, or in each fiber.
        degree: That of its Legendre polynomial over the network's band.
        common_db: The prior standard deviation of what all lines share.
        own_db: That of what each line has besides. With 0, lines do not differ.
    """

    key: str
    degree: int
    common_db: float
    own_db: float


CORRECTIONS = (
    LineCorrection(LOSS, 0, 0.3, 0.4),
    LineCorrection(NOISE_FIGURE, 0, 1.5, 1.0),
    LineCorrection(NOISE_FIGURE, 1, 0.5, 0.15),
    LineCorrection(INTERFERENCE, 0, 1.5, 0.5),
    *(LineCorrection(NOISE_FIGURE, degree, 0.2, 0) for degree in (2, 3, 4)),
)
"""The widths were chosen as plausible for installed plant. The solver revises them."""
_RECEIVER_DB = 4.0
"""The prior standard deviation of the transceivers' noise. It is a judgment."""
_MOST_GROWTH = 4.0
"""The readings may widen a prior by this factor. They may not narrow a common one."""
TYPICAL_SCATTER_DB, _PRIOR_READINGS = 0.1, 3
"""The prior guess at how far a receiver lies from the fit, and how many readings it counts as."""
_NO_DRIFT_READINGS = 1e6
"""A fit has one record, so an offset common to all readings is the network's own. So many imagined
records without one hold it at 0."""
_STEP_DB = 0.05
"""Of a finite difference: far above what single precision resolves, and still linear."""


class ReceiversProblem:
    """A network's GSNRs as a function of its corrections. It is a `LeastSquaresProblem`.

    Args:
        network: The network before these corrections.
        roadms: Its ROADMs, as they were while the receivers were read.
        read: Which lightpaths were read.
        monitored: The names of the lines whose losses are known from their monitors.
        receiver_noise: Each transceiver's noise over the signal, before the fit.
    """

    def __init__(
        self,
        network: Network,
        roadms: RoadmState,
        read: np.ndarray,
        monitored: Collection[str],
        receiver_noise: np.ndarray,
    ) -> None:
        arrays, routing = network.arrays, network.arrays.routing
        self.network, self.roadms, self.monitored = network, roadms, monitored
        self.receiver_noise = receiver_noise
        low_thz, high_thz = routing.frequency_thz.min(), routing.frequency_thz.max()
        self._middle_thz, self._reach_thz = (
            (low_thz + high_thz) / 2,
            max((high_thz - low_thz) / 2, 2),
        )
        self._own = np.zeros((len(network.lines), len(CORRECTIONS)), bool)
        self._own[routing.lines[routing.valid & read[:, None]]] = [
            x.own_db > 0 for x in CORRECTIONS
        ]
        self._along = {index: self.directions(index, x.link) for index, x in arrays.padded.items()}
        moving = {index: list(vector.indices) for index, (vector, _) in self._along.items()}
        self._model = arrays.model._replace(lines=stack_lines(arrays.padded, (), moving)[0])

    @cached_property
    def prior(self) -> Prior:
        """The prior on the weights. The lines' own corrections of one kind share a width."""
        kind, count = np.nonzero(self._own)[1], 1 + len(CORRECTIONS)
        widths_db = [_RECEIVER_DB, *(x.common_db for x in CORRECTIONS)]
        widths_db += [CORRECTIONS[each].own_db for each in kind]
        prior = Prior.plain(np.r_[np.arange(count), count + kind], np.array(widths_db))
        is_common = 1.0 * (prior.group < count)
        return prior._replace(anchor=2.0, least=is_common, most=_MOST_GROWTH ** (1 - is_common))

    def directions(self, index: int, link: Link) -> tuple[ParameterVector, np.ndarray]:
        """The numbers of a line that may change, and their offsets for 1 dB of each correction."""
        contexts = link.contexts_by_id
        members = {
            each.key: [
                name
                for name, context in contexts.items()
                if (
                    is_amplifier(context.element.numbers(context))
                    if each.key == NOISE_FIGURE
                    else context.element.distance_km > 0
                )
            ]
            for each in CORRECTIONS
        }
        if self.network.lines[index].name in self.monitored:
            members[LOSS] = []
        addresses = (Address(name, key) for key, names in members.items() for name in names)
        vector = ParameterVector(contexts, addresses)
        position = ((link.frequency_thz - self._middle_thz) / self._reach_thz).clip(-1, 1)
        rows = np.zeros((len(CORRECTIONS), vector.size))
        for row, each in zip(rows, CORRECTIONS, strict=True):
            shape = np.polynomial.Legendre.basis(each.degree)(position) if each.degree else 1
            for address, place in vector.indices.items():
                if address.key == each.key:
                    row[place] = shape
        return vector, rows

    def by_line(self, weights: Weights) -> Float[np.ndarray, "*batch lines corrections"]:
        """Each line's corrections: the common ones and its own together."""
        common, own = np.split(weights[..., 1:], [len(CORRECTIONS)], -1)
        found = np.repeat(common[..., None, :], len(self._own), -2)
        found[..., self._own] += own
        return found

    def gsnr_db(self, weights: Weights) -> Float[np.ndarray, " lightpaths"]:
        """What the receivers would read."""
        return -to_db(self._noise(weights, self._run(self.by_line(weights), self.roadms)[0]))

    def jacobian(self, weights: Weights) -> Float[np.ndarray, "lightpaths size"]:
        """The derivatives of `gsnr_db`, with each ROADM's launch held as it is.

        The lines are then independent, so one step of a correction on all lines at once shows what
        it does on each.
        """
        by_line, routing = self.by_line(weights), self.network.arrays.routing
        noise, by_hop, sent_dbm = self._run(by_line, self.roadms)
        held = self.roadms._replace(target_dbm=sent_dbm, loss_db=self.roadms.loss_db - 100)
        steps = _STEP_DB * np.eye(len(CORRECTIONS))
        changes = np.stack([self._run(by_line + step, held)[1] - by_hop for step in steps], -1)
        changes = np.diff(changes, axis=1, prepend=0) * routing.valid[..., None] / _STEP_DB
        columns = np.cumsum(self._own).reshape(self._own.shape) - 1
        own = np.zeros((len(noise), self._own.sum()))
        at = np.nonzero(self._own[routing.lines] & routing.valid[..., None])
        own[at[0], columns[routing.lines][at]] = changes[at]
        per_db = np.log(10) / 10
        of_receiver = per_db * self.receiver_noise * to_linear(weights[0])
        slopes = np.column_stack([of_receiver, changes.sum(1), own])
        return -slopes / (per_db * self._noise(weights, noise)[:, None])

    def normal(self, read_db: np.ndarray, coefficients: Weights, noise: Noise) -> NormalEquations:
        """The normal equations, linearized about `coefficients`."""
        weights = self._residuals(read_db, coefficients, noise).weights(np.ones(1))
        return weights.normal(self.jacobian(coefficients)[None], coefficients)

    def misfits(self, read_db: np.ndarray, coefficients: Weights, noise: Noise) -> Iterator[Misfit]:
        """The cost, and the sums that the readings' scatter is estimated from."""
        count = np.full(len(read_db), _PRIOR_READINGS / len(read_db))
        drifts = np.zeros(2), np.full(2, _NO_DRIFT_READINGS)
        yield Misfit(0.0, count * TYPICAL_SCATTER_DB**2, count, *drifts)
        yield self._residuals(read_db, coefficients, noise).misfit(np.ones(1))

    def _residuals(self, read_db: np.ndarray, coefficients: Weights, noise: Noise) -> Residuals:
        """All lightpaths' residuals, as one record."""
        residual_db = read_db - self.gsnr_db(coefficients)
        return Residuals(residual_db[None], np.zeros(len(read_db)), noise)

    def _noise(self, weights: Weights, as_stated: np.ndarray) -> np.ndarray:
        """The noise over the signal, with the fitted transceivers in place of the stated ones."""
        stated = np.asarray(self._model.routes.electrical)
        return (as_stated - stated).clip(0) + self.receiver_noise * to_linear(weights[0])

    def _run(self, by_line: np.ndarray, roadms: RoadmState) -> list[np.ndarray]:
        """What `_noise_along` gives under each line's corrections."""
        offsets = np.concatenate([by_line[index] @ x for index, (_, x) in self._along.items()])
        arguments = self._model, *to_device((offsets, roadms))
        found = run(_noise_along, *arguments, work=self.network.arrays.work)
        return [np.asarray(each, float) for each in jax.device_get(found)]


def _noise_along(model: NetworkForward, offsets: Array, roadms: RoadmState) -> tuple[Array, ...]:
    """The noise over the signal at each receiver and after each hop, and each slot's launch."""
    found = level(partial(model.lines.send, offsets), model.routes, roadms, roadms.target_dbm)
    received, by_hop = gather(model.routes, model.cross, roadms, found.sent_dbm, found.transfer)
    return to_linear(-received.gsnr_db), by_hop, found.sent_dbm
