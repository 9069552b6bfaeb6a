"""Calibration from the logs that operators have, judged on the true line or on later readings.

python -m benchmarks.telemetry SHARED [steady] [sweeps] [cases] [faults] [production]

SHARED is the folder of public data (data/README.md). `steady` and `sweeps` are simulated.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import linkopt
from benchmarks import field_logs
from edfa_jax import Measurements
from linkopt import Amplifier, Channels, Fiber, Launch, Link, Receiver
from linkopt.physics import ber

START = np.datetime64("2026-03-01T00:00", "ms")


def planned(rng, spans, channels=24, **sections):
    """A line of unlike spans whose gains make up for them."""
    elements = []
    for number, km in enumerate(rng.uniform(60, 110, spans).round(), 1):
        elements += [
            Fiber(length_km=km, name=f"span{number}"),
            Amplifier(gain_db=0.2 * km, noise_figure_db=5.5, name=f"amp{number}"),
        ]
    plan = Channels(
        first_thz=191.5,
        spacing_ghz=4200 / channels,
        count=channels,
        baud_gbd=64,
        modulation="16qam",
    )
    return Link(plan, elements, Launch(power_dbm=round(rng.uniform(0, 4), 1)), **sections)


def as_installed(link, rng, interference_db=0.0):
    """The line with other losses, connectors and noise figures than its plan has."""
    loss_db, figure_db = rng.normal(0, (0.4, 0.7))
    elements = [
        x.replace(
            input_loss_db=rng.uniform(0, 0.3),
            output_loss_db=loss_db + rng.normal(0, 0.6),
            raman_strength=rng.uniform(0.8, 1.3),
            extra_interference_db=interference_db,
        )
        if x.distance_km
        else x.replace(
            noise_figure_db=5.5 + figure_db + rng.normal(0, 0.4), tilt_db=rng.normal(0, 0.2)
        )
        for x in link.elements
    ]
    return link.replace(elements=elements)


def steady_log(truth, count, rng):
    """Readings of the launch and of the far end, every 15 minutes, by two noisy monitors."""
    noise_db, shape = rng.uniform(0.03, 0.15), (count, len(truth.frequency_thz))
    spectra_dbm = [
        true_dbm
        + rng.normal(0, 0.03, shape[1])
        + rng.normal(0, 0.03, (count, 1))
        + rng.normal(0, noise_db, shape)
        for true_dbm in (truth.launch_dbm, np.asarray(truth.propagate().total_dbm))
    ]
    moments = START + np.arange(count) * np.timedelta64(15, "m")
    return Measurements.from_arrays(
        truth.frequency_thz, *np.round(spectra_dbm, 1), time=moments, simulated=True
    )


def steady(_, lines=50, counts=(1, 10, 100, 3000)):
    """Random steady lines, calibrated on the first readings of one log."""
    errors_db, inside, settled, events = [], [], 0, 0
    for seed in range(1000, 1000 + lines):
        rng = np.random.default_rng(seed)
        truth = as_installed(link := planned(rng, rng.choice([2, 5, 9])), rng)
        log, true_db = steady_log(truth, max(counts), rng), np.asarray(truth.propagate().gsnr_db)
        for count in counts:
            result = linkopt.calibrate(link, log[:count])
            seen = linkopt.evaluate(result.link)
            low_db, high_db = seen.intervals["gsnr_db"]
            errors_db.append(np.sqrt(np.mean((seen.gsnr_db - true_db) ** 2)))
            inside.append(np.mean((low_db < true_db) & (true_db < high_db)))
            settled, events = settled + result.converged, events + len(result.events)
    errors_db, inside = (np.reshape(x, (lines, -1)) for x in (errors_db, inside))
    growth_db = (errors_db - np.minimum.accumulate(errors_db, axis=1)).max(1)
    print(
        f"{lines} lines, from {counts} readings: GSNR is {errors_db.mean(0).round(3)} dB RMS off, "
        f"and inside {inside.mean(0).round(3)} of its intervals. The error grows by at most "
        f"{growth_db.max():.3f} dB, and by over 0.05 dB on {(growth_db > 0.05).sum()} lines. "
        f"{settled} of {errors_db.size} settled, with {events} false events."
    )


def sweep_error_db(seed, spans=None, channels=24):
    """The RMS error of Q at launch powers between and beyond the three that were read."""
    rng = np.random.default_rng(seed)
    link = planned(rng, spans or rng.choice([5, 9]), channels)
    truth = as_installed(link, rng, rng.choice([-2.0, 2.0]))
    snr_db = rng.uniform(18, 24) + rng.normal(0, 0.5, channels)
    truth = truth.replace(receiver=Receiver(transceiver_snr_db=tuple(snr_db)))
    offset_db = rng.normal(0, 0.3, channels)

    def q_db(line, launch_dbm):
        return ber.format_q_db(line.propagate(launch_dbm).gsnr_db, "16qam")

    read_dbm, unseen_dbm = (np.outer(x, np.ones(channels)) for x in ([0, 3, 6], [-1, 1.5, 4.5, 7]))
    read_db = q_db(truth, read_dbm + offset_db) + rng.normal(0, 0.03, read_dbm.shape)
    columns = [f"{kind}_{thz:g}" for kind in ("in", "q") for thz in link.frequency_thz]
    result = linkopt.calibrate(link, pd.DataFrame(np.hstack([read_dbm, read_db]), columns=columns))
    miss_db = q_db(result.link, unseen_dbm) - q_db(truth, unseen_dbm + offset_db)
    return np.sqrt(np.mean(miss_db**2))


def sweeps(_, lines=20):
    """Lines with 2 dB of error in their interference, and unknown transceivers."""
    errors_db = np.array([sweep_error_db(seed) for seed in range(1000, 1000 + lines)])
    print(
        f"Q at unseen launches: {np.sqrt(np.mean(errors_db**2)):.3f} dB RMS, "
        f"worst line {errors_db.max():.3f}"
    )


def cases(shared):
    """A simulated day of one line with 2.5 dB more loss in its third span, in three forms."""
    folder = shared / "cases/telemetry"
    link, path, names = field_logs.counters(shared)
    true_db = linkopt.load(folder / "true.toml").propagate().gsnr_db
    rows = pd.read_csv(path).query("counter == 'PRE-FEC-BER-AVG'")
    read_db = ber.snr_db_at(rows.groupby("frequency_thz").value.mean(), "16qam")
    print(f"The BER lies {np.mean(read_db - true_db[::4]):+.3f} dB from the true link's GSNR.")
    for name, options in (("steady_day.csv", {}), (path.name, {"map": names})):
        result = linkopt.calibrate(link, folder / name, **options)
        miss_db = result.link.propagate().gsnr_db - true_db
        print(
            f"{name}: span losses {result.loss_db[::2].mean(1).round(2)} dB; GSNR off by "
            f"{miss_db.min():+.3f} to {miss_db.max():+.3f} dB",
            *result.warnings,
        )
    result = linkopt.calibrate(link, folder / "worse_transceivers.csv")
    figures_db = [row["noise_figure_ripple_db"] for row in result.corrections[1::2]]
    print(f"worse transceivers: {result.transceivers}; noise figures {np.round(figures_db, 2)}")


def found_faults(result, path):
    """How many of Sant'Anna's faults have an event in its WSS, and how many lie elsewhere."""
    rows = pd.read_csv(path).query("ID == 'Ampli1'").sort_values("Timestamp")
    begins = rows.Timestamp[rows.Failure.fillna(0).diff() > 0].to_numpy()
    large = [x for x in result.events if x["elements"] == ["wss"] and x["loss_db"] > 5 and x["end"]]
    starts = np.array([x["start"] for x in large], "datetime64[s]").astype(int)
    found = (abs(begins[:, None] - starts).min(1) < 15).sum()
    return found, len(begins), sum(x["elements"] != ["wss"] for x in result.events)


def faults(shared):
    """Sant'Anna's measured log of eight hours."""
    (link, path, names), began = field_logs.santanna(shared), time.process_time()
    result = linkopt.calibrate(link, path, map=names)
    seconds = time.process_time() - began
    print(
        "{} of {} faults in the WSS, and {} events elsewhere".format(*found_faults(result, path)),
        f"among {len(result.events)}; added losses {result.loss_db[::2, 0].round(2)} dB;",
        f"{seconds:.0f} s",
    )


def next_day_errors_db(shared, group, side, day):
    """The RMS error of a day's hourly Q: by calibration on all before, and by the day before."""
    link, path, names = field_logs.alibaba(shared, group, side)
    rows = pd.read_csv(path).dropna(subset="value")
    hours = (pd.to_datetime(rows.time) - pd.to_datetime(rows.time).max()) / pd.Timedelta(
        "1h"
    ) + 24 * day
    result = linkopt.calibrate(link, rows[hours <= 0], map=names)
    own = rows.assign(hour=hours).query(
        "och_group == @group and side == @side and stats_type == 'avg'"
    )
    q_db = own.pivot(index="hour", columns="center_frequency", values="value").apply(ber.q_db)
    last_db, next_db = q_db.loc[-23:0].to_numpy(), q_db.loc[1:24].to_numpy()
    guesses_db = linkopt.evaluate(result.link).q_db, last_db.mean(0), last_db
    return [np.sqrt(np.mean((guess_db - next_db) ** 2)) for guess_db in guesses_db]


def production(shared):
    """Alibaba's measured BER: the steps in each path, and forecasts of its last three days."""
    errors_db = []
    for group, side in ((group, side) for group in (1, 2, 3, 4) for side in "AZ"):
        link, path, names = field_logs.alibaba(shared, group, side)
        changes = linkopt.calibrate(link, path, map=names).changes
        errors_db += [next_day_errors_db(shared, group, side, day) for day in (1, 2, 3)]
        steps = [(row["time"][5:13], round(row["loss_db"], 2)) for row in changes]
        print(group, side, np.mean(errors_db[-3:], axis=0).round(3), steps, flush=True)
    print(
        "The next day's Q is off by {:.3f} dB RMS. The last day's mean is off by {:.3f}, and its "
        "hours by {:.3f}.".format(*np.sqrt(np.mean(np.square(errors_db), axis=0)))
    )


if __name__ == "__main__":
    parts = {each.__name__: each for each in (steady, sweeps, cases, faults, production)}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
