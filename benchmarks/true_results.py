"""What an optimized launch delivers on the hardware, with the simulated bench as the hardware.

    python -m benchmarks.true_results [launches] [loop] [intervals] [plan] [--seed N]

Models are trained on noisy spectra, launches are optimized on the models, and the bench's own
amplifiers judge them. Every figure is simulated.
"""

import argparse
import warnings
from functools import cache

import numpy as np

import edfa_jax
import linkopt
from edfa_jax import Bench, Measurements
from edfa_jax.errors import InputWarning
from edfa_jax.terminal import print_table
from linkopt import Amplifier, Channels, Fiber, Launch, Link

SPECTRA, NOISE_DB, MONITOR_NOISE_DB = 100, 0.05, 0.03
KINDS = {False: "unflattened", True: "flattened"}
LINES = ((3, False), (10, True))
"""The number of spans, and whether their amplifiers are flattened."""


@cache
def trained(units, flattened, seed, channels=95):
    """A bench, and the fleet model of its units."""
    bench = Bench(units, flattened=flattened, channels=channels, seed=seed)
    return bench, edfa_jax.train(edfa_jax.simulate(bench, SPECTRA, noise_db=NOISE_DB, seed=seed))


def line(bench, units, length_km=None, gain_db=18.0):
    """One span per unit: 90 km at constant gain if flattened, else 100 km at 17 dBm."""
    setting = {"gain_db": gain_db} if bench.flattened else {"output_power_dbm": 17.0}
    lengths_km = np.broadcast_to(length_km or (90 if bench.flattened else 100), len(units))
    elements = []
    for unit, length in zip(units, lengths_km, strict=True):
        elements += [Fiber(length_km=length), Amplifier(model=bench, unit=unit, **setting)]
    channels = Channels(frequency_thz=bench.info.frequency_thz)
    return Link(channels, elements, Launch(power_dbm=17 - 10 * np.log10(len(channels.grid_thz()))))


def modeled(link, model):
    """The same link as its operator knows it."""
    elements = [e.replace(model=model) if e.type == "amplifier" else e for e in link.elements]
    return link.replace(elements=elements)


def true_figures(truth, launch_dbm):
    """Ripple and worst GSNR."""
    received = truth.propagate(launch_dbm)
    return {
        "ripple_db": float(np.ptp(received.signal_dbm)),
        "min_gsnr_db": float(received.gsnr_db.min()),
    }


def judge(spans, flattened, objective, seed=0, channels=95):
    """The objective's figure: at the given launch, as predicted, in truth, and at the best."""
    bench, model = trained(spans, flattened, seed, channels)
    truth = line(bench, bench.info.units)
    key = "ripple_db" if objective == "flat" else "min_gsnr_db"
    ours, best = (linkopt.optimize(link, objective) for link in (modeled(truth, model), truth))
    return {
        "given": true_figures(truth, None)[key],
        "predicted": ours.summary[key],
        "true": true_figures(truth, ours.launch_dbm)[key],
        "best": best.summary[key],
        "converged": ours.converged and best.converged,
    }


def with_losses(link, loss_db):
    """The link with more loss after its elements, given as (elements, channels)."""
    pairs = zip(link.elements, loss_db, strict=True)
    return link.replace(elements=[part.replace(extra_loss_db=db) for part, db in pairs])


def field_loop(spans, flattened, seed=0, channels=95, rounds=3):
    """True ripple with the first launch, and after each round of measure, calibrate, optimize."""
    bench, model = trained(spans, flattened, seed, channels)
    rng = np.random.default_rng([seed, spans])
    # The gains are set half a dB above the stated loss, as an operator would set them.
    stated = line(bench, bench.info.units, gain_db=18.5)
    position = np.linspace(-1, 1, channels)
    hidden_db = np.zeros((2 * spans, channels))
    for row in hidden_db[::2]:
        row += rng.uniform(0.7, 1.3) + rng.normal(0.1, 0.2) * position
        row += 0.2 * np.sin(rng.uniform(2, 8) * position + rng.uniform(0, 2 * np.pi))
    truth, link = with_losses(stated, hidden_db), modeled(stated, model)

    launch_dbm, records = linkopt.optimize(link, "flat").launch_dbm, []
    ripples_db = [true_figures(truth, launch_dbm)["ripple_db"]]
    for _ in range(rounds):
        read_dbm = truth.propagate(launch_dbm).total_dbm + rng.normal(0, MONITOR_NOISE_DB, channels)
        records.append(Measurements.from_arrays(link.frequency_thz, launch_dbm, read_dbm))
        launch_dbm = linkopt.optimize(linkopt.calibrate(link, records).link, "flat").launch_dbm
        ripples_db.append(true_figures(truth, launch_dbm)["ripple_db"])
    return ripples_db


def coverage(spans, flattened, seeds, links=6, known=True, channels=95, measured=10):
    """The share of true received powers inside the 90% intervals, over drawn fleets and links."""
    inside = []
    for seed in seeds:
        bench, model = trained(measured, flattened, seed, channels)
        # The first units of a larger bench are those that were measured.
        larger = Bench(200, flattened=flattened, channels=channels, seed=seed)
        pool = bench.info.units if known else larger.info.units[measured:]
        rng = np.random.default_rng([seed, spans])
        for _ in range(links):
            units = rng.choice(pool, spans, replace=False).tolist()
            lengths_km = (rng.uniform(-3, 3, spans) + (90 if flattened else 100)).tolist()
            truth = line(larger, units, lengths_km)
            launch_dbm = truth.launch_dbm + rng.normal(0, 1) * np.linspace(-1, 1, channels)
            link = modeled(line(larger, units if known else [None] * spans, lengths_km), model)
            low_dbm, high_dbm = linkopt.evaluate(link, launch_dbm).intervals["signal_dbm"]
            true_dbm = truth.propagate(launch_dbm).signal_dbm
            inside.append((low_dbm <= true_dbm) & (true_dbm <= high_dbm))
    return float(np.mean(inside))


def plan_against_random(flattened, seed, channels=95):
    """RMS error in dB of models from 8 planned and from 8 random spectra, on 300 fresh ones."""
    bench = Bench(1, flattened=flattened, channels=channels, seed=seed)
    mode = "gain" if flattened else "power"
    ranges = bench.info.ranges[mode].model_dump(exclude={"input_dbm", "pump"})
    planned = edfa_jax.plan(bench.info.frequency_thz, 8, mode=mode, **ranges)
    fresh = edfa_jax.simulate(bench, 300, partial=0.3, noise_db=0, seed=seed + 1000)
    errors_db = []
    for data in (
        bench.measure(planned, "sim-1", seed=seed),
        edfa_jax.simulate(bench, 8, seed=seed),
    ):
        # Some fresh spectra lie outside the range of the eight. That is part of the test.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            predicted_dbm = edfa_jax.predict(edfa_jax.train(data), fresh).output_dbm
        errors_db.append(float(np.sqrt(np.nanmean((predicted_dbm - fresh.output_dbm) ** 2))))
    return errors_db


def show(title, header, rows):
    print(f"\n{title} (simulated)")
    print_table(header, ([f"{x:.3f}" if isinstance(x, float) else x for x in row] for row in rows))
    print(flush=True)


def print_launches(seed):
    titles = {
        "flat": "Ripple, dB",
        "min-gsnr": "Worst GSNR, dB",
    }
    for objective, title in titles.items():
        rows = (
            [KINDS[flattened], spans, *judge(spans, flattened, objective, seed).values()]
            for spans, flattened in LINES
        )
        show(title, ["", "spans", "given", "predicted", "true", "bench's best", "converged"], rows)


def print_loop(seed):
    rows = (
        [KINDS[flattened], spans, draw, *field_loop(spans, flattened, draw)]
        for spans, flattened in LINES
        for draw in range(seed, seed + 5)
    )
    title = "True ripple in the field loop, dB"
    show(title, ["", "spans", "seed", "uncalibrated", "round 1", "round 2", "round 3"], rows)


def print_intervals(seed):
    seeds = range(seed, seed + 5)
    rows = (
        [
            KINDS[flattened],
            spans,
            *(coverage(spans, flattened, seeds, known=k) for k in (True, False)),
        ]
        for spans, flattened in LINES
    )
    title = "True received powers inside the 90% intervals"
    show(title, ["", "spans", "measured units", "unknown units"], rows)


def print_plan(seed):
    rows = []
    for flattened, kind in KINDS.items():
        planned, random = np.transpose(
            [plan_against_random(flattened, seed + n) for n in range(100, 120)]
        )
        wins = f"{(planned < random).sum()} of {len(random)}"
        rows.append(
            [kind, np.median(planned), np.median(random), planned.max(), random.max(), wins]
        )
    title = "RMS error from 8 spectra, dB"
    show(title, ["", "planned", "random", "worst planned", "worst random", "plan wins"], rows)


PARTS = {
    "launches": print_launches,
    "loop": print_loop,
    "intervals": print_intervals,
    "plan": print_plan,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for name in arguments.parts:
        PARTS[name](arguments.seed)


if __name__ == "__main__":
    main()
