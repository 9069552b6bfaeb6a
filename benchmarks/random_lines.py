"""Seeded random lines of a few channels, which split-step can simulate."""

import numpy as np

from benchmarks.random_spans import fiber_of
from benchmarks.split_step import Simulation
from edfa_jax.units import to_db
from linkopt import Amplifier, Channels, Fiber, Filter, Grating, Launch, Link, Physics, Pump

SORTS = ("standard", "NZDSF", "mixed", "module", "grating", "shifted", "pumped")
_FORMATS = ("gaussian", "16qam", "qpsk")
_MOST_SYMBOLS = 60_000
"""Of one channel and polarization, in all runs together."""


def random_line(seed, sort, most_work=1e9):
    """A line, and how to simulate it: the window in ns, and the number of runs.

    It has 1 to 20 unlike spans of 10 to 120 km, and 1 to 9 channels of 32 to 96 GBd at uneven
    powers. Lines are drawn until the simulation of one takes at most `most_work`.
    """
    random = np.random.default_rng([seed, SORTS.index(sort)])
    while True:
        link = _line(random, sort)
        window_ns = _window_ns(link)
        if (work := Simulation(link, window_ns).work()) < most_work:
            wanted = np.ceil(_MOST_SYMBOLS / (window_ns * link.baud_gbd.min()))
            return link, window_ns, int(min(most_work // work, wanted))


def _window_ns(link):
    """Long enough for 8,000 symbols, and for no two channels to meet twice around it."""
    ps_nm = [
        abs(each.dispersion_ps_nm_km) * each.length_km for each in link.elements if each.distance_km
    ]
    return int(max(1.3 * 8e-3 * sum(ps_nm) * (np.ptp(link.frequency_thz) + 0.1), 256))


def _line(random, sort):
    count, spans = random.integers(1, 10), int(21 ** random.random())
    baud_gbd = random.choice([32, 32, 48, 64, 96], count if random.random() < 0.6 else 1)
    baud_gbd = np.resize(baud_gbd, count)
    slot_thz = baud_gbd * random.uniform(1.1, 1.7) / 1e3
    offset_thz = slot_thz.cumsum() - slot_thz / 2 - slot_thz.sum() / 2
    formats = random.choice(_FORMATS, count if random.random() < 0.5 else 1)
    plan = Channels(
        frequency_thz=(193.4 + offset_thz).round(3),
        baud_gbd=baud_gbd,
        modulation=np.resize(formats, count),
    )
    residual, longest_km = random.uniform(-0.05, 0.3), random.choice([40, 120, 120])
    elements = []
    for _ in range(spans):
        elements += random_span_of(random, sort, random.uniform(10, longest_km), residual)
        if random.random() < 0.25:
            elements += [Filter(loss_db=random.uniform(0, 3, count)), _noiseless(1.5)]
    launch_dbm = to_db(baud_gbd / 32) - 7 - to_db(spans) / 1.5 + random.uniform(-2, 2, count)
    physics = Physics(raman=sort == "pumped")
    launch_dbm += 4 * physics.raman  # The pumps' noise, which split-step lacks, then hardly counts.
    return Link(plan, elements, Launch(power_dbm=launch_dbm), physics)


def random_span_of(random, sort, length_km, residual):
    """A fiber, any compensation, and about the gain that makes up for them."""
    kind = random.choice(["standard", "NZDSF", "large-area"]) if sort == "mixed" else "standard"
    fiber = fiber_of("NZDSF" if sort == "NZDSF" else kind, length_km)
    gain_db = length_km * fiber.loss_db_per_km + random.uniform(-0.7, 0.7)
    undone_ps_nm = -(1 - residual) * length_km * fiber.dispersion_ps_nm_km
    if sort == "shifted":
        zero = {"dispersion_ps_nm_km": random.uniform(-0.1, 0.1), "effective_area_um2": 50}
        fiber = fiber.replace(dispersion_slope_ps_nm2_km=0.07, **zero)
    if sort == "pumped":
        direction = random.choice(["backward", "backward", "forward"])
        pump = Pump(frequency_thz=206.5, power_mw=3 * length_km, direction=direction)
        fiber = fiber.replace(pumps=[pump])
        on_off_db = 0.0315 * pump.power_mw * -np.expm1(-0.0575 * length_km)
        return [fiber, _noiseless(max(gain_db - on_off_db, 0))]
    if sort == "grating":
        grating = Grating(dispersion_ps_nm=undone_ps_nm, loss_db=3)
        return [fiber, grating, _noiseless(gain_db + 3)]
    if sort == "module":
        module = Fiber(
            length_km=undone_ps_nm / -100,
            loss_db_per_km=0.5,
            dispersion_ps_nm_km=-100,
            dispersion_slope_ps_nm2_km=-0.2,
            effective_area_um2=20,
        )
        after = _noiseless(0.5 * module.length_km + 3)
        return [fiber, _noiseless(max(gain_db - 3, 0)), module, after]
    return [fiber, _noiseless(gain_db)]


def _noiseless(gain_db):
    return Amplifier(gain_db=gain_db, noise_figure_ripple_db=-100)
