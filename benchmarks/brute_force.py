"""A span by brute force, as the judge of the fiber physics in tests and benchmarks.

It shares no code with `linkopt.physics`: the fiber's constants come from GNPy, the power profile
from small steps in double precision, and the interference from the integral as it is written.
"""

from typing import NamedTuple

import numpy as np
from scipy.constants import h, k

from benchmarks.gnpy_line import gnpy_fiber
from linkopt import Attenuator, Channels, Link
from linkopt.spec.curves import sample

NEPER = np.log(10) / 10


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
        """The share of a channel that becomes noise: self- and cross-channel, at its center."""
        edges = self._thinned(thin)
        owner, length = self.owner[edges[0]], np.add.reduceat(self.length, edges[0])
        share = 0
        for other in np.flatnonzero(self.power[0, : self.channels]):
            product, area = self._region(victim, other)
            beta2 = (self.beta2[owner, victim] + self.beta2[owner, other]) / 2
            first, last = (self.power[edge, other] * self.gamma[owner, victim] for edge in edges)
            turn = 4j * np.pi**2 * product[:, None] * beta2 * length
            exponent = turn + np.log(last / first)
            phase = np.exp(np.cumsum(turn, 1) - turn)
            field = (first * length * phase * np.expm1(exponent) / exponent).sum(1)
            weight = 16 / 27 if other == victim else 32 / 27
            share += weight * (area @ abs(field) ** 2) / self.baud[other] ** 2
        return share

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
        """Quadrature over f1 in the interferer and f2 in the victim, with f1 + f2 - f in the
        interferer. Gives (f1 - f)(f2 - f) and the area of each point."""
        offset, half = self.frequency[other] - self.frequency[victim], self.baud[other] / 2
        near = abs(offset) < 8 * half
        # The integrand is sharp where f1 meets f, and where the interferer's band cuts f2 short.
        t, dt = _crowded(24 if other == victim else 8 if near else 3, 2)
        corner = np.clip(half - self.baud[victim] / 2, -half / 2, half) if offset else 0
        cuts = (
            [(corner, -half), (half, corner)]
            if offset
            else [(0, -half), (0, half / 2), (half, half / 2)]
        )
        x = np.concatenate([sharp + (far - sharp) * t for sharp, far in cuts])
        dx = np.concatenate([abs(far - sharp) * dt for sharp, far in cuts])
        reach = np.minimum(self.baud[victim] / 2, half - x)
        t, dt = _crowded(64, 3)
        # The points with f2 below the center mirror these in the interferer's band.
        product = np.outer((offset + x) * reach, t), np.outer((offset - x) * reach, t)
        return np.ravel(product), np.tile(np.outer(dx * reach, dt).ravel(), 2)


def _crowded(count, power):
    nodes, weights = np.polynomial.legendre.leggauss(count)
    nodes = (nodes + 1) / 2
    return nodes**power, weights / 2 * power * nodes ** (power - 1)


def _log_mean(first, last):
    """The mean of an exponential, from its ends. Simpson's rule is exact enough."""
    return (first + last + 4 * np.sqrt(first * last)) / 6
