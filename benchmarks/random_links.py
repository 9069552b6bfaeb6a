"""Seeded random links, for tests and benchmarks."""

import numpy as np

from linkopt import Amplifier, Channels, Equalizer, Fiber, Launch, Link, Physics, Receiver, Table

PREAMPS = [
    f"{site}-preamp"
    for site in ("rdm1-co1", "rdm2-co1", "rdm3-co1", "rdm5-co1", "rdm6-co1", "rdm1-lg1", "rdm2-lg1")
]
AS_GNPY = Physics(conventions="gnpy")


def uneven_link(random, spans, channels=96, learned=False):
    """Each span has its own length and loss, and an amplifier that makes up for them.

    Ideal amplifiers run under GNPy's conventions, and learned ones under the default physics.
    """
    elements = []
    for span in range(spans):
        loss_db, per_km = random.uniform(18, 20), random.uniform(0.18, 0.23)
        model = {"model": "lumentum-roadm20", "unit": PREAMPS[span % len(PREAMPS)]}
        elements += [
            Fiber(length_km=loss_db / per_km, loss_db_per_km=per_km),
            Amplifier(gain_db=loss_db, noise_figure_db=5, **model if learned else {}),
        ]
    spacing_ghz = 4700 / (channels - 1)
    plan = Channels(
        first_thz=191.35, spacing_ghz=spacing_ghz, count=channels, baud_gbd=0.65 * spacing_ghz
    )
    launch = Launch(power_dbm=18 - 10 * np.log10(channels))
    return Link(plan, elements, launch, Physics() if learned else AS_GNPY)


def ideal_line(random, band="C", channels=48, spans=6):
    """A line that GNPy can run too: mixed fibers and symbol rates, gaps, and an uneven launch."""
    slots_thz = {"C": np.arange(191.35, 196.06, 0.075), "L": np.arange(186.2, 190.8, 0.075)}
    grid_thz = np.concatenate([slots_thz[name] for name in band.split("+")])
    frequency_thz = np.sort(random.choice(grid_thz, channels, replace=False))
    sloped = random.random() < 0.5
    elements = []
    for _ in range(spans):
        length_km, per_km = random.uniform(30, 110), random.uniform(0.17, 0.24)
        table = Table(frequency_thz=[186, 191, 197], value=per_km + random.uniform(-0.01, 0.01, 3))
        fiber = Fiber(
            length_km=length_km,
            loss_db_per_km=table if sloped else per_km,
            dispersion_ps_nm_km=random.choice([5.0, 16.7, 21.0]),
            dispersion_slope_ps_nm2_km=0.05 if sloped else None,
            effective_area_um2=random.uniform(60, 130),
            input_loss_db=random.uniform(0, 1),
            output_loss_db=random.uniform(0, 1),
        )
        gain_db = length_km * per_km + random.uniform(0.5, 1.5)
        elements += [fiber, Amplifier(gain_db=gain_db, noise_figure_db=random.uniform(4.5, 7))]
    plan = Channels(frequency_thz=frequency_thz, baud_gbd=random.choice([32.0, 64.0], channels))
    return Link(plan, elements, Launch(power_dbm=random.uniform(-2, 3, channels)), AS_GNPY)


def operator_link(random, spans):
    """Ideal, Lumentum, mixed or unflattened amplifiers, with limits and wishes of all kinds."""
    kind = random.choice(["ideal", "lumentum", "mixed", "unflattened"], p=[0.35, 0.35, 0.2, 0.1])
    count = random.choice([24, 94])
    plan = Channels(first_thz=191.4, spacing_ghz=50 if count == 94 else 200, count=count)
    moving, equalized = random.random(2) < 0.2
    elements = []
    for span in range(min(spans, 4) if kind == "unflattened" else spans):
        loss_db = random.uniform(18, 20)
        settings = {"gain_db": loss_db, "tilt_db": random.uniform(-1, 0)}
        if kind == "unflattened":
            settings = {"model": "keopsys-booster", "output_power_dbm": 15}
        elif kind == "lumentum" or (kind == "mixed" and random.random() < 0.5):
            settings |= {"model": "lumentum-roadm20", "unit": random.choice(PREAMPS)}
        else:
            settings |= {"max_output_dbm": random.uniform(19, 24)}
        if moving and kind != "unflattened":
            settings |= {"optimize_gain_db": (17, 21), "optimize_tilt_db": (-2, 1)}
        if equalized and span == spans // 2:
            elements.append(Equalizer(attenuation_db=0, optimize_attenuation_db=(0, 10)))
        elements += [
            Fiber(length_km=loss_db / 0.2 + random.uniform(-1, 1)),
            Amplifier(noise_figure_db=random.uniform(4.5, 6.5), **settings),
        ]
    level_dbm = random.uniform(-4, 0)
    launch = {
        "total_dbm": level_dbm + 10 * np.log10(count),
        "min_dbm": level_dbm - random.uniform(2, 15),
        "max_dbm": level_dbm + random.uniform(2, 10, count),
        "fixed_thz": random.choice(plan.grid_thz(), 3),
    }
    receiver = {"required_gsnr_db": random.uniform(8, 11, count), "transceiver_osnr_db": 38}

    def some(values, share):
        return {key: value for key, value in values.items() if random.random() < share}

    return Link(
        plan,
        elements,
        Launch(power_dbm=level_dbm, **some(launch, 0.35)),
        Physics(),
        Receiver(**some(receiver, 0.3)),
    )


def equalized_line(random, spans, every=3):
    """95 channels, free gains and tilts, and a free equalizer after every few spans."""
    free = {"optimize_gain_db": (15, 23), "optimize_tilt_db": (-2, 2), "max_output_dbm": 22}
    elements = []
    for span in range(1, spans + 1):
        loss_db = random.uniform(18, 19.5)
        amplifier = Amplifier(gain_db=loss_db, tilt_db=-0.7, noise_figure_db=5, **free)
        elements += [Fiber(length_km=loss_db / 0.2), amplifier]
        if span % every == 0 and span < spans:
            elements.append(Equalizer(attenuation_db=0, optimize_attenuation_db=(0, 10)))
    return Link(
        Channels(first_thz=191.35, spacing_ghz=50, count=95), elements, Launch(power_dbm=-1)
    )
