"""The Manakov equation by split-step Fourier, for a few channels of Gaussian symbols."""

import numpy as np
from scipy import fft

from benchmarks.brute_force import NEPER
from benchmarks.gnpy_line import gnpy_fiber

_SYMBOLS = 4096
_SAMPLES_PER_SYMBOL = 16
_STEPS = 150


def noise_shares(fiber, frequency_thz, baud_gbd, launch_mw, spans, seed):
    """After each span, each channel's noise over its signal: by the density in the middle quarter
    of its band, and behind a matched filter. The gain between spans is flat and noiseless."""
    size, center_hz = _SYMBOLS * _SAMPLES_PER_SYMBOL, frequency_thz.mean() * 1e12
    line_hz = baud_gbd * 1e9 / _SYMBOLS
    lines = np.rint((frequency_thz * 1e12 - center_hz) / line_hz).astype(int)[:, None]
    lines = lines + np.arange(_SYMBOLS) - _SYMBOLS // 2
    sent = np.random.default_rng(seed).normal(size=(2, *lines.shape, 2)) @ [1, 1j]
    sent *= np.sqrt(launch_mw / 2e3 / (abs(sent) ** 2).sum(2, keepdims=True))
    spectrum = np.zeros((2, size), np.complex64)
    spectrum[:, lines] = sent

    peer, alpha = gnpy_fiber(fiber), fiber.loss_db_per_km * NEPER / 1e3
    turn_per_m = peer.beta2(center_hz) / 2 * (2 * np.pi * fft.fftfreq(size) * size * line_hz) ** 2
    length_m, gamma = fiber.length_km * 1e3, 8 / 9 * float(peer.gamma(center_hz))
    edges = -2 / alpha * np.log1p(np.linspace(0, 1, _STEPS + 1) * np.expm1(-alpha * length_m / 2))
    reaches = -np.diff(np.exp(-alpha * edges)) / alpha
    hops = np.diff(np.r_[0, (edges[1:] + edges[:-1]) / 2, length_m])
    for span in range(1, spans + 1):
        for hop, reach in zip(hops, [*reaches, 0], strict=True):
            field = fft.ifft(spectrum * _rotation(turn_per_m * hop), norm="forward")
            field *= _rotation(gamma * reach * (field.real**2 + field.imag**2).sum(0))
            spectrum = fft.fft(field, norm="forward")
        received = (spectrum * np.exp(-1j * turn_per_m * length_m * span))[:, lines]
        kept = sent * (received * sent.conj()).sum(2, keepdims=True) / (launch_mw / 2e3)
        noise = (abs(received - kept) ** 2).sum(0) / (abs(kept) ** 2).sum(0).mean(1, keepdims=True)
        yield noise[:, _SYMBOLS * 3 // 8 : _SYMBOLS * 5 // 8].mean(1), noise.mean(1)


def _rotation(phase):
    phase = phase.astype(np.float32)
    return np.cos(phase) + np.complex64(1j) * np.sin(phase)
