"""The receiver's formulas, against simulated receivers and measured back-to-back curves.

    ./run python -m benchmarks.receiver [ber] [filtering] [curves] [speed]

The simulations share no code with `linkopt.physics`.
"""

import json
import re
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from scipy import fft, linalg

from linkopt.physics.ber import KNOWN_FORMATS, BackToBack, ber, q_db, snr_db_at
from linkopt.physics.filtering import Passband, filtering_penalty_db

SHARED = Path(__file__).parents[2] / "shared"
_BLOCK = 50_000
"""Errors are counted in blocks of so many symbols."""
_SAMPLES = 2
"""The samples per symbol, which hold the whole spectrum at any roll-off."""
_RECEIVER_FLOOR = 1e-9
"""Added to the diagonal of the equalizer's normal equations, so that they can be solved where the
filters have removed both signal and noise."""

SIGNALS = {
    "32 GBd QPSK in 37.5 GHz": (32, 0.15, 6.3, Passband(37.5, 10.0, 0.0)),
    "32 GBd 64QAM in 50 GHz, 3 GHz off": (32, 0.4, 18.4, Passband(50.0, 12.0, 3.0)),
    "64 GBd 16QAM in 75 GHz": (64, 0.15, 12.7, Passband(75.0, 10.0, 0.0)),
    "69 GBd QPSK in 75 GHz, 1.5 GHz off": (69, 0.05, 6.3, Passband(75.0, 10.0, -1.5)),
    "91.6 GBd 8QAM in 100 GHz": (91.6, 0.1, 10.4, Passband(100.0, 11.0, 0.0)),
}
"""The symbol rate, roll-off, required SNR in dB and each ROADM's passband, of the signals tried."""


def constellation(modulation):
    """Return the points of a format, with a mean power of 1, and the bits of each as an integer."""
    if modulation == "8qam":
        outer = 1 + 3**0.5
        points = np.array(
            [1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j, outer, 1j * outer, -outer, -1j * outer]
        )
        labels = np.array([0, 1, 3, 2, 4, 5, 7, 6])
    else:
        side = {"qpsk": 2, "16qam": 4, "64qam": 8}[modulation]
        index = np.arange(side)
        levels, gray = index - (side - 1) / 2, index ^ (index >> 1)
        points = (levels[:, None] + 1j * levels).ravel()
        labels = (gray[:, None] * side + gray).ravel()
    return points / np.sqrt(np.mean(abs(points) ** 2)), labels


def white_noise(count, random):
    """Return complex Gaussian noise with a mean power of 1."""
    return random.normal(scale=0.5**0.5, size=2 * count).view(complex)


def counted_ber(snr_db, modulation, errors, random):
    """Send random symbols and decide on the nearest point, until so many bits have been wrong."""
    points, labels = constellation(modulation)
    plane = np.array([points.real, points.imag])
    wrong = bits = 0
    while wrong < errors:
        sent = random.integers(len(points), size=_BLOCK)
        received = points[sent] + white_noise(_BLOCK, random) * 10 ** (-snr_db / 20)
        closeness = received.view(float).reshape(-1, 2) @ plane - abs(points) ** 2 / 2
        wrong += int(np.bitwise_count(labels[sent] ^ labels[closeness.argmax(1)]).sum())
        bits += _BLOCK * np.log2(len(points))
    return wrong / bits


def q_error_db(target_ber, modulation, errors, seed=0):
    """Return the formula's Q less the counted Q, at the SNR where the formula gives this BER."""
    snr_db = snr_db_at(target_ber, modulation)
    counted = counted_ber(snr_db, modulation, errors, np.random.default_rng(seed))
    return float(q_db(ber(snr_db, modulation)) - q_db(counted))


def field_response(passband, frequency_ghz):
    """Return a switch's response, by summing Gaussian spots across its rectangular aperture."""
    aperture_ghz = ((np.arange(200) + 0.5) / 200 - 0.5) * passband.width_ghz

    def collected(detuning_ghz):
        return sum(
            0.5 ** ((2 * (detuning_ghz - at) / passband.edge_ghz) ** 2) for at in aperture_ghz
        )

    return collected(frequency_ghz - passband.offset_ghz) / collected(0.0)


def received_waveforms(passbands, shares, baud_gbd, roll_off, count, random):
    """Send QPSK symbols through the filters, and add noise before, between and after them.

    Returns:
        The symbols, the received signal and the received noise. Without filters the SNR is 1.
    """
    symbols = random.choice(constellation("qpsk")[0], count)
    impulses = np.zeros(_SAMPLES * count, complex)
    impulses[::_SAMPLES] = symbols
    frequency = fft.fftfreq(len(impulses), 1 / _SAMPLES)
    into_roll_off = np.clip((abs(frequency) - (1 - roll_off) / 2) / roll_off, 0, 1)
    signal = fft.fft(impulses) * np.cos(np.pi / 2 * into_roll_off) * _SAMPLES**0.5
    responses = {band: field_response(band, frequency * baud_gbd) for band in set(passbands)}
    noise = fft.fft(white_noise(len(impulses), random)) * shares[0] ** 0.5
    for passband, share in zip(passbands, shares[1:], strict=True):
        added = fft.fft(white_noise(len(impulses), random)) * share**0.5
        signal, noise = signal * responses[passband], noise * responses[passband] + added
    return symbols, fft.ifft(signal), fft.ifft(noise)


def tap_inputs(waveform, taps):
    """Return what each tap of an FIR filter holds at each symbol, for a waveform that repeats."""
    wrapped = np.pad(waveform, taps // 2, mode="wrap")
    return np.lib.stride_tricks.sliding_window_view(wrapped, taps)[::_SAMPLES]


def equalized_snr_db(symbols, waveform, taps):
    """Train an FIR equalizer by least squares on half the symbols, and measure it on the rest."""
    inputs, half = tap_inputs(waveform, taps), len(symbols) // 2
    training = np.ascontiguousarray(inputs[:half])
    adjoint = training.conj().T
    normal = adjoint @ training + _RECEIVER_FLOOR * half * np.eye(taps)
    weights = linalg.solve(normal, adjoint @ symbols[:half], assume_a="pos")
    output, sent = inputs[half:] @ weights, symbols[half:]
    gain = np.vdot(sent, output) / np.vdot(sent, sent)
    return -10 * np.log10(np.mean(abs(output / gain - sent) ** 2))


def simulated_penalty_db(passbands, shares, baud_gbd, roll_off, required_snr_db, count, taps=97):
    """Lower the noise until the simulated receiver has its required SNR, and return by how much.

    Nothing is subtracted for the receiver's own loss, from its finite taps and training.
    """
    random = np.random.default_rng(len(passbands))
    symbols, signal, noise = received_waveforms(
        passbands, shares, baud_gbd, roll_off, count, random
    )

    def shortfall_db(penalty_db):
        waveform = signal + noise * 10 ** (-(required_snr_db + penalty_db) / 20)
        return required_snr_db - equalized_snr_db(symbols, waveform, taps)

    # The secant method. Its first step takes the output's SNR to rise dB for dB.
    penalty_db, slope, short_db = 0.0, 1.0, shortfall_db(0.0)
    while abs(short_db) > 0.002:
        step_db, before_db = short_db / slope, short_db
        penalty_db += step_db
        short_db = shortfall_db(penalty_db)
        slope = (before_db - short_db) / step_db
    return penalty_db


def noise_shares(roadms, where):
    """Return the shares of noise that is "spread" along the line, or all enters at its "end"."""
    return np.full(roadms + 1, 1 / (roadms + 1)) if where == "spread" else np.eye(roadms + 1)[-1]


def penalty_db(signal, roadms, where):
    """Return the formula's penalty for one of `SIGNALS`."""
    *settings, passband = SIGNALS[signal]
    shares = noise_shares(roadms, where)[:, None]
    return filtering_penalty_db(roadms * [passband], shares, *settings)[0]


def penalty_error_db(signal, roadms, where, count=2**16):
    """Return the formula's penalty less the simulated receiver's, for one of `SIGNALS`."""
    *settings, passband = SIGNALS[signal]
    shares = noise_shares(roadms, where)
    simulated_db = simulated_penalty_db(roadms * [passband], shares, *settings, count)
    return penalty_db(signal, roadms, where) - simulated_db


def measured_curves(shared=SHARED):
    """Read Alibaba's back-to-back curves, by transceiver. Their line rates lack JSON's quotes."""
    text = (shared / "data/alibaba/ber-osnr.json").read_text(encoding="utf-8")
    curves = {}
    for entry in json.loads(re.sub(r":\s*(\d+G)", r': "\1"', text))["ber-margin-map"]:
        points = entry["transceiver-line-set"][0]["gosnr-map"]
        columns = ([point[key] for point in points] for key in ("gosnr", "pre-fec-ber"))
        curves[entry["id"]] = BackToBack(*map(np.array, columns))
    return curves


def curve_errors_db(curve, osnr_db, measured_ber):
    """Return the errors at measured points: in Q at their OSNR, and in OSNR at their BER."""
    in_q_db = q_db(curve.ber_at(osnr_db)) - q_db(measured_ber)
    return np.array([in_q_db, curve.osnr_db_at(measured_ber) - osnr_db])


def left_out_errors_db(curve):
    """Return `curve_errors_db` at each inner point, for the curve made without that point."""
    errors_db = [
        curve_errors_db(BackToBack(*np.delete(curve, index, axis=1)), *np.array(curve)[:, index])
        for index in np.argsort(curve.osnr_db)[1:-1]
    ]
    return np.transpose(errors_db)


def report_ber():
    targets = (4e-2, 2e-2, 1e-2, 1e-3, 1e-4)
    print("Q of the formula less Q from at least 10,000 counted errors, in dB, at BER", *targets)
    for modulation in KNOWN_FORMATS:
        errors_db = [
            q_error_db(target, modulation, max(10_000, 1e7 * target), seed)
            for seed, target in enumerate(targets)
        ]
        print(f"{modulation:6}", *(f"{error:+.3f}" for error in errors_db))


def report_filtering():
    print("Penalty (less the simulated receiver's), in dB, by number of ROADMs, up to 3.2 dB")
    for signal in SIGNALS:
        for where in ("spread", "end"):
            cells = [
                f"{roadms}: {formula_db:.2f} ({penalty_error_db(signal, roadms, where):+.2f})"
                for roadms in (1, 2, 3, 5, 8, 12, 16, 20)
                if (formula_db := penalty_db(signal, roadms, where)) < 3.2
            ]
            print(f"{signal}, {where}:", *cells, sep="  ", flush=True)


def report_curves():
    for name, curve in measured_curves().items():
        in_q_db, in_osnr_db = abs(curve_errors_db(curve, *curve)).max(1)
        print(f"{name}, {len(curve.ber)} points: Q {in_q_db:.1g} dB, OSNR {in_osnr_db:.1g} dB")
        for label, errors_db in zip(("Q", "OSNR"), abs(left_out_errors_db(curve)), strict=True):
            print(f"  {label} of each inner point left out:", *errors_db.round(2))
            print(f"    median {np.median(errors_db):.3f} dB, worst {errors_db.max():.3f} dB")


def report_speed():
    random = np.random.default_rng(0)
    passbands = [
        Passband(np.full(96, 75.0), np.full(96, 10.0), random.normal(size=96)) for _ in range(20)
    ]
    call = partial(filtering_penalty_db, passbands, np.full((21, 96), 1 / 21), 64, 0.15, 12.7)
    best_s = min(timeit.repeat(call, number=1, repeat=50))
    print(f"The penalty of 96 channels through 20 filters takes {1e3 * best_s:.1f} ms")


if __name__ == "__main__":
    reports = {
        "ber": report_ber,
        "filtering": report_filtering,
        "curves": report_curves,
        "speed": report_speed,
    }
    for name in sys.argv[1:] or reports:
        reports[name]()
