"""Logs of whole lines as management systems export them, each with its link and its map."""

import numpy as np
import pandas as pd

import linkopt
from benchmarks.receiver import measured_curves

TRANSCEIVERS = {"ot1": (69.0, 200), "ot2": (91.6, 300)}
"""The symbol rate in GBd and the data rate in Gb/s of Alibaba's transceivers."""


def santanna(shared):
    """Return the link, file and map of Sant'Anna's measured log of one QPSK channel."""
    link = linkopt.load(shared / "cases/telemetry/one_channel_plan.toml")
    link = link.replace(channels=link.channels.replace(modulation="qpsk"))
    names = linkopt.TelemetryMap(
        devices={f"Ampli{number}": f"amp{number}" for number in (1, 2, 3, 4)}
        | {"SPO2/18/11": "receiver", "SPO1/18/11": "ignore"},
        counters={
            "InputPower": "input_dbm",
            "OutputPower": "output_dbm",
            "OSNR": "osnr_01nm_db",
            "BER": "ber",
            "Failure": "ignore",
        },
    )
    return link, shared / "data/santanna/SoftFailure_dataset.csv", names


def counters(shared):
    """Return the link, file and map of a simulated day of 15-minute counters."""
    names = linkopt.TelemetryMap(
        modulation="16qam",
        devices={"ocmA": "launch", "ocmZ": "receiver", "trxZ-*": "receiver"},
        counters={
            "OPT-IN-AVG": "input_dbm",
            "OPT-OUT-AVG": "output_dbm",
            "CH-PWR-AVG": "channel_dbm",
            "PRE-FEC-BER-AVG": "ber",
        },
    )
    folder = shared / "cases/telemetry"
    return linkopt.load(folder / "plan.toml"), folder / "counters.csv", names


def alibaba(shared, group, side):
    """Return a guessed link, the file and the map of one path of Alibaba's measured BER.

    No topology is published. The link has the group's channels, and one mode with the back-to-back
    curve of their transceivers. `group` is 1 to 4, and `side` is "A" or "Z".
    """
    path = shared / "data/alibaba/performance_elec.csv"
    rows = pd.read_csv(path).query("och_group == @group and side == @side")
    (kind,) = rows.pn.unique()
    curve, (baud_gbd, rate_gbps) = measured_curves(shared)[kind], TRANSCEIVERS[kind]
    mode = linkopt.Mode(
        name=kind,
        rate_gbps=rate_gbps,
        back_to_back=linkopt.BerCurve(osnr_db=curve.osnr_db, ber=curve.ber),
        max_ber=curve.ber.max(),
    )
    frequency_thz = np.unique(rows.center_frequency) / 1e6
    link = linkopt.load(shared / "cases/telemetry/production.toml").replace(
        channels=linkopt.Channels(frequency_thz=frequency_thz, baud_gbd=baud_gbd),
        receiver=linkopt.Receiver(modes=[mode]),
    )
    names = linkopt.TelemetryMap(
        where={"och_group": group, "side": side},
        devices={"T*": "receiver"},
        counters={"preFecBer": "ber"},
    )
    return link, path, names
