"""Seeded links of the kinds that are in the ground: metro, legacy, unrepeatered and cable."""

import numpy as np

from benchmarks.random_spans import fiber_of
from linkopt import Amplifier, Attenuator, Channels, Fiber, Grating, Launch, Link, Pump

_SHIFTED = {"dispersion_ps_nm_km": 0, "dispersion_slope_ps_nm2_km": 0.07, "effective_area_um2": 50}


def _plan(random, formats):
    spacing_ghz, baud_gbd = [(100, 32), (50, 32), (75, 64), (150, 130)][random.integers(4)]
    return Channels(
        first_thz=191.5,
        spacing_ghz=spacing_ghz,
        count=int(random.choice([0.25, 1]) * 4400 / spacing_ghz),
        baud_gbd=baud_gbd,
        modulation=str(random.choice(formats)),
    )


def _amplifier(gain_db):
    return Amplifier(gain_db=gain_db, noise_figure_db=5.5)


def metro(random):
    """Short spans, padded up to their amplifiers' gain."""
    elements, kind = [], random.choice(["standard", "NZDSF"])
    for length_km in random.uniform(2, 40, random.integers(2, 9)):
        fiber = fiber_of(kind, length_km)
        elements += [
            fiber,
            Attenuator(loss_db=14 - length_km * fiber.loss_db_per_km),
            _amplifier(14),
        ]
    return Link(_plan(random, ["16qam", "64qam"]), elements, Launch(power_dbm=0))


def legacy(random):
    """Spans that are compensated by fiber or by gratings, or are of dispersion-shifted fiber."""
    elements, sort = [], random.choice(["module", "grating", "shifted"])
    for length_km in random.uniform(50, 100, random.integers(3, 13)):
        fiber = Fiber(
            length_km=length_km, loss_db_per_km=0.22, **_SHIFTED if sort == "shifted" else {}
        )
        undone_ps_nm, loss_db = random.uniform(0.85, 1.02) * 16.7 * length_km, 0.22 * length_km
        if sort == "module":
            glass = {"dispersion_ps_nm_km": -100, "gamma_per_w_km": 5.3, "loss_db_per_km": 0.5}
            module = Fiber(length_km=undone_ps_nm / 100, **glass)
            elements += [
                fiber,
                _amplifier(loss_db - 5),
                module,
                _amplifier(5 + module.length_km / 2),
            ]
        elif sort == "grating":
            elements += [
                fiber,
                Grating(dispersion_ps_nm=-undone_ps_nm, loss_db=3),
                _amplifier(loss_db + 3),
            ]
        else:
            elements += [fiber, _amplifier(loss_db)]
    launch = Launch(power_dbm=-6 if sort == "shifted" else -1)
    return Link(_plan(random, ["qpsk", "gaussian"]), elements, launch)


def unrepeatered(random):
    """One long span under strong backward pumps."""
    pumps = [
        Pump(frequency_thz=thz, power_mw=random.uniform(300, 700), optimize_power_mw=(0, 900))
        for thz in (206, 209)
    ]
    fiber = fiber_of("large-area", random.uniform(200, 330), pumps=pumps)
    return Link(_plan(random, ["qpsk", "8qam"]), [fiber, _amplifier(20)], Launch(total_dbm=21))


def cable(random, spans=None):
    """Like spans between repeaters at constant output power."""
    span = [
        fiber_of("large-area", random.uniform(55, 80)),
        Amplifier(output_power_dbm=17, noise_figure_db=4.6, tilt_db=-0.3),
    ]
    elements = span * (spans or random.integers(30, 121))
    return Link(_plan(random, ["qpsk", "16qam"]), elements, Launch(total_dbm=17))


def ordinary_links(seed, count):
    """`count` links of each kind, with the kind's name."""
    random = np.random.default_rng(seed)
    for kind in (metro, legacy, unrepeatered, cable):
        yield from ((kind.__name__, kind(random)) for _ in range(count))
