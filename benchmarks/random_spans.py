"""Random spans over all that the fiber physics is meant for, and their errors by brute force."""

import numpy as np

from benchmarks.brute_force import BruteSpan
from edfa_jax.units import to_db, to_linear
from linkopt import Channels, Fiber, Launch, Link, LumpedLoss, Pump, Table
from linkopt.cascade.propagation import propagate_given

FIBERS = {
    "standard": (0.2, 16.7, 0.058, 83),
    "large-area": (0.16, 20.5, 0.06, 150),
    "NZDSF": (0.22, 4.4, 0.045, 55),
}
"""Loss, dispersion, its slope, and effective area."""
_RATES_GBD = ([32], [64], [140], [32, 64, 96, 140])


def fiber_of(kind, length_km, **others):
    keys = ("loss_db_per_km", "dispersion_ps_nm_km", "dispersion_slope_ps_nm2_km")
    values = dict(zip((*keys, "effective_area_um2"), FIBERS[kind], strict=True))
    return Fiber(length_km=length_km, **values | others)


def random_plan(random, wide, count):
    """`count` channels in tight groups with gaps between, over the C band or over C and L."""
    rates = _RATES_GBD[random.integers(len(_RATES_GBD))]
    room_thz = 9.8 if wide else 4.7
    baud_gbd = random.choice(rates, count)
    while baud_gbd.sum() * 1.2e-3 > room_thz:
        baud_gbd[baud_gbd.argmax()] = 32
    slot_thz = baud_gbd * random.uniform(1.05, min(1.6, room_thz * 1e3 / baud_gbd.sum())) / 1e3
    gap_thz = np.zeros(count)
    gap_thz[random.choice(np.arange(1, count), 4, replace=False)] = random.dirichlet(np.ones(4))
    top_thz = 196.1 - room_thz + np.cumsum(slot_thz + gap_thz * (room_thz - slot_thz.sum()))
    return Channels(frequency_thz=(top_thz - slot_thz / 2).round(6), baud_gbd=baud_gbd)


def random_span(random, *, wide, pumps=0, sections=1, count=40):
    """5 to 200 km, with an uneven launch of up to 25 dBm and up to 1.2 W of pumps."""
    length_km = 5 * 40 ** np.sqrt(random.random())
    kinds = random.choice(list(FIBERS), sections if random.random() < 0.4 else 1)
    shape = np.array([1.08, 0.97, 1.02, 1.4]) if wide else np.ones(4)
    fibers = []
    for index, share in enumerate(random.dirichlet(np.full(sections, 2))):
        kind = kinds[index % len(kinds)]
        loss = Table(frequency_thz=[185, 191, 196, 215], value=FIBERS[kind][0] * shape)
        connectors = {
            "input_loss_db": random.uniform(0, 0.5),
            "output_loss_db": random.uniform(0, 1),
        }
        fibers.append(fiber_of(kind, share * length_km, loss_db_per_km=loss, **connectors))
    forward = random.choice([0, 0, 0.4, 1])
    total_mw = random.uniform(400, 1200) * (1 - 0.5 * forward)
    for share in random.dirichlet(np.full(pumps, 3)) if pumps else ():
        end, direction = (0, "forward") if random.random() < forward else (-1, "backward")
        pump = Pump(
            frequency_thz=random.uniform(199, 212), power_mw=share * total_mw, direction=direction
        )
        fibers[end] = fibers[end].replace(pumps=[*fibers[end].pumps, pump])
    plan = random_plan(random, wide, count)
    launch_dbm = to_db(np.array(plan.baud_gbd)) + random.uniform(-3, 3, count)
    total_dbm = random.uniform(16, 23) + 2 * wide - 8 * forward * bool(pumps)
    launch_dbm += total_dbm - to_db(to_linear(launch_dbm).sum())
    return Link(plan, fibers, Launch(power_dbm=launch_dbm))


def steep_span(random):
    """Up to 400 km in up to three fibers, with losses of up to 4 dB along them. Pumps of the first
    or the second order enter at two places, with up to 1.6 W each."""
    fibers = []
    for length_km in 20 * 20 ** random.random() * random.dirichlet([1] * random.integers(1, 4)):
        lumps = [
            LumpedLoss(position_km=length_km * random.beta(0.5, 0.5), loss_db=random.uniform(0, 4))
            for _ in range(random.integers(2))
        ]
        kind = random.choice(list(FIBERS))
        losses = {"lumped_losses": lumps, "pump_loss_db_per_km": 1.25 * FIBERS[kind][0]}
        fibers.append(fiber_of(kind, length_km, **losses))
    for seed_thz in (204, 207):
        mw, direction = random.uniform(300, 1600), random.choice(["forward", *["backward"] * 2])
        waves = {seed_thz: mw / 2}
        if random.random() < 0.5:
            waves = {seed_thz: 100 ** random.random(), seed_thz + 13.2: mw}
        pumps = [Pump(frequency_thz=f, power_mw=p, direction=direction) for f, p in waves.items()]
        place = random.integers(len(fibers))
        fibers[place] = fibers[place].replace(pumps=[*fibers[place].pumps, *pumps])
    return Link(random_plan(random, False, 24), fibers, Launch(total_dbm=random.uniform(0, 15)))


def split_result(spectrum, launch_dbm):
    """One span's gain in dB, the share that became interference, and its ASE in mW."""
    ratio = to_linear(-np.asarray(spectrum.snr_nli_db, float))
    share = ratio / (1 + ratio)
    ase_mw = to_linear(np.asarray(spectrum.signal_dbm - spectrum.osnr_db, float))
    return spectrum.signal_dbm - launch_dbm - to_db(1 - share), share, ase_mw


def errors_db(link, victims=3, **fineness):
    """The worst errors of a link of one span: in the signal, in interference, and in pump noise.

    Interference is judged on the weakest channel and on `victims` evenly spread ones.
    """
    launch_dbm = link.launch_dbm
    brute = BruteSpan(link.elements, link.frequency_thz, link.baud_gbd, **fineness)
    brute.solve(to_linear(launch_dbm))
    gain_db, share, ase_mw = split_result(propagate_given(link).received, launch_dbm)
    judged = [launch_dbm.argmin(), *np.linspace(0, len(launch_dbm) - 1, victims).astype(int)]
    return (
        abs(gain_db - brute.gain_db).max(),
        max(abs(to_db(share[index] / brute.interference(index))) for index in judged),
        abs(to_db(ase_mw / brute.ase_mw())).max() if brute.pumps else 0.0,
    )
