"""A short line with receivers, and the counters that its devices report."""

import numpy as np
import pandas as pd

import linkopt
from benchmarks import telemetry
from linkopt import Amplifier, Channels, Fiber, Link, Receiver

SPANS = [
    element
    for site in "abc"
    for element in (
        Fiber(length_km=90, name=f"to {site}"),
        Amplifier(gain_db=18, noise_figure_db=5, name=site),
    )
]
SMALL = Link(
    Channels(frequency_thz=[193.0, 193.1, 193.2, 193.3], baud_gbd=64, modulation="16qam"),
    SPANS,
    receiver=Receiver(transceiver_snr_db=20),
)


def counters(lines, seed=0):
    """A long table of each amplifier's ports and of the BER, with one poll of each line in turn."""
    rng, rows = np.random.default_rng(seed), []
    offsets_db, results = rng.normal(0, 0.2, (3, 2)), {x: linkopt.evaluate(x) for x in set(lines)}
    for poll, line in enumerate(lines):
        time, result = telemetry.START + np.timedelta64(15 * poll, "m"), results[line]
        for name, ports, own_db in zip("abc", result.amplifiers, offsets_db, strict=True):
            for key, db in zip(("input_dbm", "output_dbm"), own_db, strict=True):
                rows.append(
                    (time, name, key, None, round(ports[key] + db + rng.normal(0, 0.04), 1))
                )
        for thz, rate in zip(line.frequency_thz, result.ber, strict=True):
            rows.append((time, "receiver", "ber", thz, rate * rng.lognormal(0, 0.03)))
    return pd.DataFrame(rows, columns=["time", "element", "quantity", "frequency_thz", "value"])


def with_loss(**losses_db):
    return SMALL.replace(
        elements=[x.replace(extra_loss_db=losses_db.get(x.name[3:], 0)) for x in SPANS]
    )
