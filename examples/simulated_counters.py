"""Write two days of a simulated line's counters, as a management system would export them.

    python examples/simulated_counters.py planned.toml counters.csv

The link file is the plan in docs/tutorials/counters.md. The line that is simulated differs from it:
its spans lose more, its transceivers have noise, and its third span gets a fault on the second day.
"""

import sys

import numpy as np
import pandas as pd

import linkopt

EXTRA_LOSS_DB = {"span1": 0.4, "span2": 1.1, "span3": 0.3, "span4": 0.6}
FAULT_DB, FAULT_TIME = 2.5, pd.Timestamp("2026-03-02 14:00")
TRANSCEIVER_SNR_DB = 20

plan = linkopt.load(sys.argv[1])
amplifiers = [element.name for element in plan.elements if element.type == "amplifier"]
random = np.random.default_rng(0)


def installed(fault_db):
    """What the real line gives, with this much further loss in its third span."""
    loss_db = EXTRA_LOSS_DB | {"span3": EXTRA_LOSS_DB["span3"] + fault_db}
    elements = [each.replace(extra_loss_db=loss_db.get(each.name, 0)) for each in plan.elements]
    receiver = plan.receiver.replace(transceiver_snr_db=TRANSCEIVER_SNR_DB)
    return linkopt.evaluate(plan.replace(elements=elements, receiver=receiver))


healthy, faulty = installed(0), installed(FAULT_DB)
rows = []
for time in pd.date_range("2026-03-01", periods=48, freq="h"):
    line = faulty if time >= FAULT_TIME else healthy
    for name, powers in zip(amplifiers, line.amplifiers, strict=True):
        for counter, key in (("OPT-IN", "input_dbm"), ("OPT-OUT", "output_dbm")):
            read_dbm = round(powers[key] + random.normal(0, 0.05), 1)
            rows.append((time, f"ILA-{name[-1]}", counter, "", read_dbm))
        rows.append((time, f"ILA-{name[-1]}", "CASE-TEMP", "", round(random.normal(41, 1), 1)))
    for number, (thz, ber) in enumerate(zip(plan.frequency_thz, line.ber, strict=True), 1):
        read_ber = f"{ber * random.lognormal(0, 0.03):.2e}"
        rows.append((time, f"TRX-{number}", "PRE-FEC-BER", f"{thz:.2f}", read_ber))

columns = ["Collection Time", "NE", "Counter", "Frequency", "Value"]
pd.DataFrame(rows, columns=columns).to_csv(sys.argv[2], index=False)
print(f"Wrote {len(rows)} simulated readings to {sys.argv[2]}.")
print(f"The true worst margin is now {faulty.summary['min_margin_db']:.2f} dB.")
