"""Learned noise figures, on simulated two-stage amplifiers: alone, and eight in a row."""

import argparse
import itertools
import warnings

import numpy as np

import edfa_jax
import linkopt

SPECTRA = 60
AMPLIFIERS = 8


def line(make, frequency_thz, gain_db, output_dbm):
    """Amplifiers behind losses that equal their gain, under a flat launch."""
    span = [linkopt.Attenuator(loss_db=gain_db), linkopt.Amplifier(model=make, gain_db=gain_db)]
    return linkopt.Link(
        linkopt.Channels(frequency_thz=frequency_thz),
        linkopt.repeat(span, count=AMPLIFIERS),
        linkopt.Launch(total_dbm=output_dbm),
    )


def corners(bench, model, data):
    """At the record nearest each corner of gain and output: OSNR errors, and which lie inside."""
    settings = np.column_stack([data.gain_db, data.gain_db + data.total_input_dbm])
    scaled = (settings - settings.min(0)) / np.ptp(settings, axis=0)
    errors_db, inside = [], []
    for place in itertools.product((0, 1), repeat=2):
        corner = settings[np.linalg.norm(scaled - place, axis=1).argmin()].tolist()
        true_db = line(bench, model.info.frequency_thz, *corner).propagate().osnr_db
        result = linkopt.evaluate(line(model, model.info.frequency_thz, *corner))
        low_db, high_db = result.intervals["osnr_db"]
        errors_db.append(result.osnr_db - true_db)
        inside.append((low_db <= true_db) & (true_db <= high_db))
    return np.array(errors_db), np.array(inside)


def trial(seed, architecture):
    bench = edfa_jax.Bench(1, two_stage=True, channels=48, seed=seed)
    data = edfa_jax.simulate(bench, SPECTRA, seed=seed)
    model = edfa_jax.train(data, architecture=architecture)
    truth = edfa_jax.simulate(bench, 200, noise_db=0, seed=seed + 1000)
    true_mae_db = edfa_jax.evaluate(model, truth).noise_figure.mae_db
    return model.info.noise_figure_held_out["mae_db"], true_mae_db, *corners(bench, model, data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 120), metavar=("FIRST", "END"))
    parser.add_argument("--architecture", default="physics")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    trials = [trial(seed, options.architecture) for seed in range(*options.seeds)]
    held_out_db, true_db, errors_db, inside = map(np.array, zip(*trials, strict=True))
    print(f"Noise figure MAE: {held_out_db.mean():.3f} dB on held-out readings,", end=" ")
    print(f"{true_db.mean():.3f} dB against the truth")
    names = itertools.product(("low gain", "high gain"), ("low output", "high output"))
    for index, name in enumerate(names):
        size_db = np.abs(errors_db[:, index])
        print(
            f"OSNR at {', '.join(name)}: MAE {size_db.mean():.3f} dB, worst channel "
            f"{np.median(size_db.max(1)):.3f} dB (median), {inside[:, index].mean():.0%} inside"
        )
    print(f"All corners: MAE {np.abs(errors_db).mean():.3f} dB, {inside.mean():.0%} inside")


if __name__ == "__main__":
    main()
