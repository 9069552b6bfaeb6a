"""A span by brute force, as the judge of the fiber physics in tests and benchmarks.

It shares no code with `linkopt.physics`: the fiber's constants come from GNPy, the power profile
from small steps in double precision, and the interference from the integral as it is written.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.constants import h, k

from benchmarks.gnpy_line import gnpy_fiber
from benchmarks.whole_integral import NEPER, is_mixing, mixing_points
from linkopt import Attenuator, Channels, Link
from linkopt.spec.curves import sample


class Cell(NamedTuple):
    """A step along the span: a short piece of fiber, or a lumped loss. Units are SI."""

    length: float
    loss: np.ndarray
    fiber: int


class BruteSpan:
    """Fibers and attenuators in a row, with channels and then pumps as its waves."""

    def __init__(self, elements, frequency_thz, baud_gbd, steps=320):
        self.fibers = [element for element in elements if element.type == "fiber"]
        self.pumps = [pump for fiber in self.fibers for pump in fiber.pumps]
        self.frequency, self.baud = frequency_thz * 1e12, baud_gbd * 1e9
        self.channels = len(frequency_thz)
        self.wave_thz = np.r_[frequency_thz, [pump.frequency_thz for pump in self.pumps]]
        self.backward = np.array(
            [False] * self.channels + [pump.direction == "backward" for pump in self.pumps]
        )
        peers = [gnpy_fiber(fiber) for fiber in self.fibers]
        self.raman = [
            peer.cr(self.wave_thz * 1e12).reshape(len(self.wave_thz), -1) * fiber.raman_strength
            for peer, fiber in zip(peers, self.fibers, strict=True)
        ]
        self.beta2 = np.array([peer.beta2(self.frequency) for peer in peers])
        self.gamma = np.array([peer.gamma(self.frequency) for peer in peers])
        channels = Channels(frequency_thz=frequency_thz, baud_gbd=baud_gbd)
        self.context = Link(channels, [Attenuator(loss_db=0)]).contexts[0]
        step_km = sum(fiber.length_km for fiber in self.fibers) / steps
        self.cells, self.origin = [], [0] * self.channels
        for element in elements:
            if element.type == "fiber":
                self._add_fiber(element, step_km)
            else:
                self._add_loss(element.loss_db)
        self.length = np.array([cell.length for cell in self.cells])
        self.loss = np.array([cell.loss for cell in self.cells])
        self.owner = np.array([cell.fiber for cell in self.cells])

    def _add_loss(self, loss_db):
        self.cells.append(Cell(0.0, sample(loss_db, self.wave_thz) * NEPER, 0))

    def _add_fiber(self, fiber, step_km):
        index = len({cell.fiber for cell in self.cells if cell.length})
        loss = fiber.loss_curve(self.context)
        loss = np.resize(loss, len(self.wave_thz)) if isinstance(loss, tuple) else loss
        loss = sample(loss, self.wave_thz) * NEPER
        at_pumps = fiber.loss_at_pumps(self.wave_thz[self.channels :], self.context)
        loss[self.channels :] = (fiber.pump_loss_db_per_km or at_pumps) * NEPER
        start, done_km = len(self.cells), 0
        self._add_loss(fiber.input_loss_db)
        stops = sorted((lump.position_km, lump.loss_db) for lump in fiber.lumped_losses)
        for stop_km, loss_db in [*stops, (fiber.length_km, fiber.output_loss_db)]:
            count = max(int(np.ceil((stop_km - done_km) / step_km)), 8)
            piece_km = (stop_km - done_km) / count
            self.cells += [Cell(piece_km * 1e3, loss * piece_km, index)] * count
            self._add_loss(loss_db)
            done_km = stop_km
        self.origin += [
            len(self.cells) if p.direction == "backward" else start for p in fiber.pumps
        ]

    def solve(self, launch_mw, pump_mw=None):
        """Each wave's power in W at the edges of the cells, by damped trapezoid sweeps."""
        if pump_mw is None:
            pump_mw = [p.power_mw * f.pump_efficiency for f in self.fibers for p in f.pumps]
        given = np.r_[launch_mw, pump_mw] * 1e-3
        sign, waves = np.where(self.backward, -1, 1), np.arange(len(given))
        reached = sign * (np.arange(len(self.cells) + 1)[:, None] - self.origin) >= 0
        inside = reached[1:] & reached[:-1]

        def from_origin(change):
            total = np.cumsum(np.r_[change[:1] * 0, change], 0)
            return sign * (total - total[self.origin, waves])

        level, damping, last = from_origin(-self.loss), 0.5, np.inf
        for _ in range(5000):
            power = given * reached * np.exp(np.minimum(level, 30))
            mean = _log_mean(power[:-1], power[1:]) * inside * self.length[:, None]
            change = -self.loss
            for index, raman in enumerate(self.raman):
                change[self.owner == index] += mean[self.owner == index] @ raman.T
            error = (from_origin(change) - level) * reached
            size = abs(error).max()
            if size < 1e-7:
                self.power, self.passing = power, np.exp(level[:, : self.channels])
                return self
            damping = max(damping * 0.8, 0.03) if size > last else min(damping * 1.02, 0.7)
            level, last = level + error * min(damping, 0.5 / size), size
        raise RuntimeError("The reference did not settle.")

    @property
    def gain_db(self):
        return 10 * np.log10(self.passing[-1])

    def ase_mw(self):
        """The pumps' spontaneous noise at the output, in each channel's bandwidth."""
        offset = self.wave_thz[self.channels :] * 1e12 - self.frequency[:, None]
        photons = np.zeros(self.channels)
        for index, (fiber, raman) in enumerate(zip(self.fibers, self.raman, strict=True)):
            phonons = 1 / np.expm1(h * abs(offset) / (k * fiber.temperature_k))
            emission = abs(raman[: self.channels, self.channels :]) * (phonons + (offset > 0))
            density = self.power[:, self.channels :] @ emission.T / self.passing
            photons += (self.length * (self.owner == index)) @ _log_mean(density[:-1], density[1:])
        return 2e3 * h * self.frequency * self.baud * photons * self.passing[-1]

    def interference(self, victim, thin=5):
        """The share of a Gaussian channel that becomes noise, behind a matched filter."""
        return self.pair_interference(victim, thin) + self._mixing(victim, thin)

    def pair_interference(self, victim, thin=5):
        """The self- and cross-channel part of that."""
        share = 0
        for other in np.flatnonzero(self.power[0, : self.channels]):
            product, volume = self._region(victim, other)
            beta2 = (self.beta2[:, victim] + self.beta2[:, other]) / 2
            field = self._field(victim, product, beta2[None], self.power[None, :, other], thin)
            share += 32 / 27 * (volume @ abs(field) ** 2) / self.baud[other] ** 2
        return share / self.baud[victim]

    def _mixing(self, victim, thin):
        """The share that three different waves mix into a channel, by quasi-random sampling."""
        sources, product, middle, area = mixing_points(self.frequency, self.baud, victim, 16)
        mixing = is_mixing(sources, victim)
        sources, product, middle, area = (x[..., mixing] for x in (sources, product, middle, area))
        beta2 = np.transpose([np.interp(middle, self.frequency, row) for row in self.beta2])
        power = np.sqrt(self.power.T[sources].prod(0) / self.power[:, victim])
        field = self._field(victim, product, beta2, power, thin)
        return 16 / 27 * self.baud[victim] * (area / self.baud[sources].prod(0)) @ abs(field) ** 2

    def _field(self, victim, product, beta2, power, thin):
        """The integral along the span at each point, from each point's dispersion in each fiber and
        its power at each edge."""
        edges = self._thinned(thin)
        owner, length = self.owner[edges[0]], np.add.reduceat(self.length, edges[0])
        first, last = (power[:, edge] * self.gamma[owner, victim] for edge in edges)
        turn = 4j * np.pi**2 * product[:, None] * beta2[:, owner] * length
        exponent = turn + np.log(last / first)
        phase = np.exp(np.cumsum(turn, 1) - turn)
        return (first * length * phase * np.expm1(exponent) / exponent).sum(1)

    def _thinned(self, thin):
        """The first and last edges of runs of up to `thin` cells of fiber."""
        first, last = [], []
        for index in np.flatnonzero(self.length):
            if last and last[-1] == index and index - first[-1] < thin:
                last[-1] += 1
            else:
                first.append(index)
                last.append(index + 1)
        return np.array(first), np.array(last)

    def _region(self, victim, other):
        """Quadrature over f in the victim, f + x and f + x + y in the interferer, and f + y in the
        victim, with x and y above 0. Gives x·y and the volume of each point and its mirror in y."""
        offset = abs(self.frequency[other] - self.frequency[victim])
        narrow, wide = sorted(self.baud[[victim, other]])
        gap = offset - (narrow + wide) / 2
        t, dt = _crowded(16 if gap < 3 * wide else 3, 2 if gap < wide else 1)
        cuts = pairwise(np.maximum(gap + np.array([0, narrow, wide, narrow + wide]), 0))
        x, dx = np.hstack([(a + (b - a) * t, (b - a) * dt) for a, b in cuts if b > a])
        overlap = np.minimum((narrow + wide) / 2 - abs(x - offset), narrow)
        t, dt = _crowded(64, 3)
        return np.outer(x * overlap, t).ravel(), 2 * np.outer(dx * overlap**2, (1 - t) * dt).ravel()


def _crowded(count, power):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    nodes = (nodes + 1) / 2
    return nodes**power, weights / 2 * power * nodes ** (power - 1)


def _log_mean(first, last):
    """The mean of an exponential, from its ends. Simpson's rule is exact enough."""
    return (first + last + 4 * np.sqrt(first * last)) / 6
