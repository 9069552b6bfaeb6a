"""The Manakov equation by split-step Fourier, as the judge of nonlinear interference.

It sends symbols in rectangular spectra through a link of fibers, gratings, fixed losses and ideal
flat amplifiers, and reads them behind a matched filter. It shares no code with `linkopt.physics`:
the fibers' constants come from GNPy, and a pumped fiber's power profile from `brute_force`.
"""

import numpy as np
from scipy import fft
from scipy.constants import c, h
from scipy.integrate import cumulative_trapezoid

from benchmarks.brute_force import BruteSpan
from benchmarks.gnpy_line import gnpy_fiber
from benchmarks.whole_integral import NEPER
from linkopt.spec.curves import sample

_STAR = np.r_[
    2**0.5 * np.exp(0.25j * np.pi) * 1j ** np.arange(4), (1 + 3**0.5) * 1j ** np.arange(4)
]
_BLOCKS = 8
"""A fiber is crossed in so many stretches, each with steps of one length."""


def symbols(name, count, random):
    """Symbols of unit power. Each amplitude has its exact share, which steadies the result."""
    if name == "gaussian":
        power = -np.log((np.arange(count) + 0.5) / count)
        points = np.sqrt(power) * np.exp(2j * np.pi * random.random(count))
    elif name == "8qam":
        points = np.resize(_STAR, count)
    else:
        side = {"qpsk": 2, "16qam": 4, "64qam": 8}[name]
        levels = np.arange(side) - (side - 1) / 2
        points = np.resize(levels[:, None] + 1j * levels, count)
    return random.permutation(points) / np.sqrt(np.mean(abs(points) ** 2))


class Simulation:
    """One link, in a window of time that repeats. Symbol rates must be whole GBd."""

    def __init__(self, link, window_ns):
        self.link, baud_hz = link, link.baud_gbd * 1e9
        self.line_hz, frequency_hz = 1e9 / window_ns, link.frequency_thz * 1e12
        low_hz, high_hz = frequency_hz[0] - baud_hz[0] / 2, frequency_hz[-1] + baud_hz[-1] / 2
        self.center_hz, self.width_hz = (low_hz + high_hz) / 2, high_hz - low_hz
        size = fft.next_fast_len(int(2.02 * self.width_hz / self.line_hz))
        self.offset_hz = fft.fftfreq(size) * size * self.line_hz
        counts = np.rint(baud_hz / self.line_hz).astype(int)
        self.lines = [
            round((center - self.center_hz) / self.line_hz) + np.arange(count) - count // 2
            for center, count in zip(frequency_hz, counts, strict=True)
        ]
        borders_hz = (frequency_hz + baud_hz / 2)[:-1] / 2 + (frequency_hz - baud_hz / 2)[1:] / 2
        self.nearest = (borders_hz - self.center_hz).searchsorted(self.offset_hz)

    def work(self):
        """Steps times samples, to which the time of one run is proportional."""
        fibers = [element for element in self.link.elements if element.type == "fiber"]
        return len(self.offset_hz) * sum(sum(self._steps(fiber)) for fiber in fibers)

    def noise_shares(self, seed, amplifier_noise=False):
        """Each channel's noise over its signal, after the receiver's mean gain and phase."""
        link, random = self.link, np.random.default_rng(seed)
        names = np.broadcast_to(link.channels.modulation or "gaussian", len(self.lines))
        spectrum = np.zeros((2, len(self.offset_hz)), np.complex64)
        for lines, name, power_dbm in zip(self.lines, names, link.launch_dbm, strict=True):
            sent = [symbols(name, len(lines), random) for _ in range(2)]
            spectrum[:, lines] = (
                fft.fft(sent, norm="forward") * (10 ** (power_dbm / 10) / 2e3) ** 0.5
            )
        gathered = sample(link.channels.accumulated_dispersion_ps_nm, link.frequency_thz)
        for lines, ps_nm, thz in zip(self.lines, gathered, link.frequency_thz, strict=True):
            omega = 2 * np.pi * (lines - lines.mean()) * self.line_hz
            spectrum[:, lines] *= _rotation(_beta2_s2(ps_nm, thz * 1e12) / 2 * omega**2)
        sent, turn = spectrum.copy(), 0.0
        for element in link.elements:
            if element.type == "fiber":
                spectrum, added = self._cross_fiber(spectrum, element)
            else:
                spectrum, added = self._cross_lump(spectrum, element, amplifier_noise and random)
            turn += added
        received = spectrum * _rotation(-turn)
        return np.array([_noise_share(sent[:, own], received[:, own]) for own in self.lines])

    def _cross_lump(self, spectrum, element, random):
        """The spectrum after an element of no length, and the phase that it adds."""
        if element.type == "amplifier":
            if random:
                power_w = h * self.center_hz * self.line_hz * 10 ** (element.noise_figure_db / 10)
                noise = random.normal(0, (power_w / 4) ** 0.5, (*spectrum.shape, 2)) @ [1, 1j]
                spectrum = spectrum + noise.astype(np.complex64)
            return spectrum * 10 ** (element.gain_db / 20), 0.0
        spectrum = spectrum * self._amplitude(-sample(element.loss_db, self.link.frequency_thz))
        if element.type != "grating":
            return spectrum, 0.0
        turn = self._turn(lambda hz: 0 * hz + _beta2_s2(element.dispersion_ps_nm, c / 1550e-9))
        return spectrum * _rotation(turn), turn

    def _cross_fiber(self, spectrum, fiber):
        """The spectrum after a fiber, and the phase that its dispersion adds."""
        peer, block_m = gnpy_fiber(fiber), fiber.length_km * 1e3 / _BLOCKS
        turn_per_m, gamma = self._turn(peer.beta2), 8 / 9 * float(peer.gamma(self.center_hz))
        level_db = self._profile(spectrum, fiber)
        for block, steps in enumerate(self._steps(fiber)):
            step_m = block_m / steps
            half, whole = (_rotation(turn_per_m * step_m * share) for share in (0.5, 1))
            levels_db = level_db(block * block_m + step_m * np.r_[0, 0.5:steps, steps])
            for index, change_db in enumerate(np.diff(levels_db, axis=0)):
                spectrum = spectrum * (whole if 0 < index < steps else half)
                spectrum *= self._amplitude(change_db)
                if index < steps:
                    field = fft.ifft(spectrum, norm="forward", overwrite_x=True)
                    power_w = (field.real**2 + field.imag**2).sum(0)
                    phase = np.float32(gamma * step_m) * power_w
                    field *= np.cos(phase) + np.complex64(1j) * np.sin(phase)
                    spectrum = fft.fft(field, norm="forward", overwrite_x=True)
        return spectrum, turn_per_m * block_m * _BLOCKS

    def _profile(self, spectrum, fiber):
        """A function from distances in m to the gain in dB up to there, by channel if pumped."""
        if not fiber.pumps:
            return lambda distance_m: -fiber.loss_db_per_km * distance_m / 1e3
        power_mw = [1e3 * (abs(spectrum[:, lines]) ** 2).sum() for lines in self.lines]
        span = BruteSpan([fiber], self.link.frequency_thz, self.link.baud_gbd).solve(power_mw)
        edges_m, gains_db = np.r_[0, span.length.cumsum()], np.log(span.passing.T) / NEPER
        return lambda distance_m: np.transpose(
            [np.interp(distance_m, edges_m, x) for x in gains_db]
        )

    def _steps(self, fiber):
        """Steps in each block. No mixing gathers a whole turn of phase within one, since it would
        then seem phase-matched, except where the power is too low to matter."""
        edges_hz = self.center_hz + np.array([-0.5, 0.5]) * self.width_hz
        mismatch_per_m = np.pi**2 * self.width_hz**2 * abs(gnpy_fiber(fiber).beta2(edges_hz)).max()
        start_km = fiber.length_km * np.arange(_BLOCKS) / _BLOCKS
        weak = (fiber.loss_db_per_km * start_km > 14) & (not fiber.pumps)
        turns = mismatch_per_m * fiber.length_km * 1e3 / _BLOCKS / (2 * np.pi)
        return np.maximum(np.ceil(turns * np.where(weak, 1, 1.6)), 6).astype(int)

    def _turn(self, beta2):
        """The phase at each line, from its second derivative by the angular frequency."""
        omega = 2 * np.pi * fft.fftshift(self.offset_hz)
        turn = beta2(self.center_hz + omega / (2 * np.pi)) * np.ones_like(omega)
        for _ in range(2):
            turn = cumulative_trapezoid(turn, omega, initial=0)
            turn -= turn[len(turn) // 2]
        return fft.ifftshift(turn)

    def _amplitude(self, gain_db):
        """The factor on the field, for one gain or for one per channel."""
        factor = (10 ** (np.asarray(gain_db) / 20)).astype(np.float32)
        return factor[self.nearest] if factor.ndim else factor


def _beta2_s2(dispersion_ps_nm, frequency_hz):
    return -dispersion_ps_nm * 1e-3 * c / (2 * np.pi * frequency_hz**2)


def _noise_share(sent, received):
    sent, received = sent.astype(complex), received.astype(complex)
    gain = (received * sent.conj()).sum(1, keepdims=True) / (abs(sent) ** 2).sum(1, keepdims=True)
    return (abs(received - gain * sent) ** 2).sum() / (abs(gain * sent) ** 2).sum()


def _rotation(phase):
    return np.exp(1j * np.asarray(phase)).astype(np.complex64)
