"""A line of three channels, and short ways to write and look at its telemetry."""

import numpy as np
import pandas as pd

from linkopt import Amplifier, Channels, Fiber, Launch, Link, Physics

THZ = (193.0, 193.1, 193.2)
START = pd.Timestamp("2026-03-01 08:00")


def line(modulation="16qam", **sections):
    elements = [
        Fiber(name="span1", length_km=100),
        Amplifier(name="amp1", gain_db=20, noise_figure_db=6),
        Fiber(name="span2", length_km=100),
        Amplifier(name="amp2", gain_db=20, noise_figure_db=6),
    ]
    plan = Channels(frequency_thz=THZ, baud_gbd=50, modulation=modulation)
    quick = Physics(raman=False, nonlinear=False)
    return Link(plan, elements, Launch(power_dbm=-8), quick).replace(**sections)


def long(*rows, **more):
    """A long table from rows of seconds, element, quantity, frequency and value."""
    frame = pd.DataFrame(rows, columns=["time", "element", "quantity", "frequency_thz", "value"])
    return frame.assign(time=START + pd.to_timedelta(frame.time, "s"), **more)


def sweep(second, element, quantity, values, step_s=0):
    """Rows of the long table for each channel. None is a channel that is not read."""
    pairs = enumerate(zip(THZ, values, strict=True))
    return [(second + at * step_s, element, quantity, *x) for at, x in pairs if x[1] is not None]


def rows_of(telemetry, *monitor):
    """The readings of the monitor with this element, quantity and port."""
    (index,) = (at for at, x in enumerate(telemetry.monitors) if x[: len(monitor)] == monitor)
    return telemetry.readings.pick(telemetry.readings.monitor == index)


def seconds(telemetry, rows):
    return ((telemetry.time[rows.record] - START.to_numpy()) / np.timedelta64(1, "s")).tolist()


def codes(telemetry):
    return [diagnostic.code for diagnostic in telemetry.diagnostics]
