"""The fiber physics of one span against brute force and GNPy's GGN. All is simulated."""

import timeit
from contextlib import suppress
from functools import partial

import numpy as np
from cyclopts import App
from gnpy.core.info import create_arbitrary_spectral_information
from gnpy.core.parameters import SimParams
from gnpy.core.science_utils import NliSolver
from scipy.optimize import minimize

import linkopt
from benchmarks.brute_force import BruteSpan
from benchmarks.gnpy_line import gnpy_fiber
from benchmarks.random_spans import errors_db, fiber_of, random_span, split_result, steep_span
from benchmarks.timing import Row, print_rows
from benchmarks.whole_integral import noise_share
from edfa_jax.errors import InputError
from edfa_jax.terminal import print_table
from edfa_jax.units import to_db, to_linear
from linkopt import Amplifier, Channels, Fiber, Launch, Link, Physics, Pump

app = App(help=__doc__)
C_AND_L = Channels(
    frequency_thz=np.r_[186.2 + 0.075 * np.arange(61), 191.35 + 0.075 * np.arange(64)], baud_gbd=64
)
PUMPS = [
    Pump(frequency_thz=thz, power_mw=mw, optimize_power_mw=(0, 400))
    for thz, mw in {199.5: 100, 202: 90, 205: 120, 207.5: 160, 210: 230}.items()
]


def _print_worst(rows):
    header = ("spans", "count", "signal, dB", "interference, dB", "pump noise, dB")
    cells = [
        (name, str(len(found)), *(f"{x:.3f}" for x in np.max(found, 0))) for name, found in rows
    ]
    print_table(header, cells)


@app.command
def brute_force(seed: int = 0, count: int = 8):
    """The worst errors over random spans of each sort."""
    random = np.random.default_rng(seed)
    sorts = {
        "C": {"wide": False},
        "C+L": {"wide": True},
        "C+L, 3 sections": {"wide": True, "sections": 3},
        "C, 2 pumps": {"wide": False, "pumps": 2},
        "C+L, 5 pumps, 2 sections": {"wide": True, "pumps": 5, "sections": 2},
    }
    _print_worst(
        (name, [errors_db(random_span(random, **sort)) for _ in range(count)])
        for name, sort in sorts.items()
    )


@app.command
def steep(seed: int = 0, count: int = 40):
    """The worst errors under strong pumps, of the spans that `evaluate` does not refuse."""
    random, found = np.random.default_rng(seed), []
    for link in (steep_span(random) for _ in range(count)):
        with suppress(InputError, RuntimeError):  # Nor does brute force always settle.
            linkopt.evaluate(link)
            found.append(errors_db(link, steps=1200))
    _print_worst([("steep", found)])


def _through_gnpy(link, raman, **interference):
    SimParams.set_params({"raman_params": {"flag": True, **raman}, "nli_params": interference})
    light = create_arbitrary_spectral_information(
        link.frequency_thz * 1e12,
        pch=to_linear(link.launch_dbm) / 1e3,
        baud_rate=link.baud_gbd * 1e9,
        slot_width=link.baud_gbd * 1.02e9,
        roll_off=1e-3,
        tx_osnr=None,
    )
    return gnpy_fiber(link.elements[0])(light)


def _gnpy_errors_db(link):
    length_m, victims = link.elements[0].length_km * 1e3, np.array([0, len(link.baud_gbd) // 2])
    steps = {
        "solver_spatial_resolution": length_m / 4000,
        "result_spatial_resolution": length_m / 25,
    }
    light = _through_gnpy(
        link,
        {"order": 4, **steps},
        method="ggn_spectrally_separated",
        computed_channels=list(victims + 1),
        dispersion_tolerance=0.5,
    )
    gain_db, share, ase_mw = split_result(linkopt.evaluate(link), link.launch_dbm)
    kept_w = light.signal + light.nli
    return (
        abs(gain_db + link.launch_dbm - to_db(kept_w * 1e3)).max(),
        abs(to_db(share / (light.nli / kept_w)))[victims].max(),
        abs(to_db(ase_mw / light.ase / 1e3)).max() if ase_mw.any() else 0.0,
    )


@app.command
def gnpy(seed: int = 0, count: int = 4, whole_ghz: float = 500):
    """The errors of each span against `ggn_spectrally_separated`, with 4,000 Raman steps a span.

    GNPy takes a shortcut for pairs that it deems far apart, which wide neighbors are not. Here it
    integrates all pairs within `whole_ghz` in full; 0 leaves it as it is.
    """
    if whole_ghz:
        NliSolver._frequency_offset_threshold = staticmethod(lambda *_: whole_ghz * 1e9)
    random = np.random.default_rng(seed)
    links = [random_span(random, wide=bool(index % 2), count=24) for index in range(count)]
    # GNPy's own iteration does not settle on many of the random pumped spans.
    links.insert(
        1,
        links[-1].replace(
            elements=[fiber_of("standard", 80, pumps=PUMPS, pump_loss_db_per_km=0.2)]
        ),
    )
    for link in links:
        (fiber,), errors = link.elements, _gnpy_errors_db(link)
        print(
            f"{fiber.length_km:.0f} km, {fiber.effective_area_um2:g} µm²,",
            f"{len(fiber.pumps)} pumps:",
            "signal {:.3f}, interference {:.3f}, pump noise {:.3f} dB".format(*errors),
            flush=True,
        )


@app.command
def narrow(seed: int = 0, count: int = 24):
    """The error against the whole integral, for subcarriers on random spans and loads."""
    random, errors = np.random.default_rng(seed), []
    for _ in range(count):
        baud_gbd, size = random.choice([2, 4, 8, 16]), random.choice([4, 8, 16])
        place = np.arange(size * random.integers(2, 16))
        step_thz, gap = baud_gbd * random.uniform(1.02, 1.3) / 1e3, random.uniform(0, 4)
        plan = Channels(
            frequency_thz=192.5 + step_thz * (place + place // size * gap), baud_gbd=baud_gbd
        )
        fiber = fiber_of(random.choice(["standard", "NZDSF"]), 5 * 40 ** random.random())
        launch = Launch(power_dbm=to_db(baud_gbd / 200) + random.uniform(-3, 3, len(place)))
        lit = random.random(len(place)) < random.uniform(0.1, 1)
        lit = lit[place // random.choice([1, size])]
        lit[len(lit) // 2] = True
        link = Link(plan, [fiber], launch, Physics(raman=False)).with_load(lit)
        snr_db, victims = link.propagate().snr_nli_db, random.choice(np.flatnonzero(lit), 3)
        errors += [snr_db[i] + to_db(noise_share(link, i, log2_points=20)) for i in victims]
    print(f"RMS {np.sqrt(np.mean(np.square(errors))):.3f} dB, worst {np.abs(errors).max():.3f} dB")


@app.command
def flatten():
    """The true ripple of a C+L span with five free pumps: ours, and SLSQP's around brute force."""
    held = Launch(power_dbm=-1, min_dbm=-1, max_dbm=-1)
    pumps = [pump.replace(optimize_power_mw=(50, 400)) for pump in PUMPS]
    link = Link(C_AND_L, [Fiber(length_km=80, pumps=pumps)], held, Physics(nonlinear=False))
    brute = BruteSpan(link.elements, link.frequency_thz, link.baud_gbd, steps=60)

    def gain_db(pump_mw):
        return brute.solve(to_linear(link.launch_dbm), pump_mw).gain_db

    def within(x):
        found_db = gain_db(100 * x[:5])
        return np.r_[found_db - x[5], x[6] - found_db]

    start_mw = np.array([pump.power_mw for pump in pumps])
    theirs = minimize(
        lambda x: x[6] - x[5],
        np.r_[start_mw / 100, gain_db(start_mw).min(), gain_db(start_mw).max()],
        bounds=[(0.5, 4)] * 5 + [(None, None)] * 2,
        constraints={"type": "ineq", "fun": within},
        method="SLSQP",
        options={"eps": 1e-3, "ftol": 1e-4},
    )
    ours = [pump.power_mw for pump in linkopt.optimize(link, "flat").link.elements[0].pumps]
    for name, pump_mw in (("given", start_mw), ("SciPy", 100 * theirs.x[:5]), ("ours", ours)):
        print(f"{name}: {np.ptp(gain_db(pump_mw)):.3f} dB at {np.round(pump_mw)} mW")


def _seconds(work, runs=1):
    return min(timeit.repeat(work, repeat=runs, number=1))


@app.command
def speed():
    """Against `ggn_approx` on 5 of 125 channels: one span, and max-min over ten pumped ones."""
    rows, amplifier = [], Amplifier(output_power_dbm=20, noise_figure_db=5)
    for pumps, raman, target in (
        ([], {}, 10_000),
        (PUMPS, {"solver_spatial_resolution": 50}, 6000),
    ):
        fibers = [Fiber(length_km=80 + index, pumps=pumps) for index in range(10)]
        link = Link(
            C_AND_L, [x for fiber in fibers for x in (fiber, amplifier)], Launch(power_dbm=-1)
        )
        few = {"method": "ggn_approx", "computed_number_of_channels": 5}
        gnpy_s = _seconds(partial(_through_gnpy, link, raman, **few))
        ours_s = _seconds(lambda link=link: np.asarray(link.propagate().gsnr_db), 300) / 10
        rows.append(Row.faster(f"One span of {len(pumps)} pumps", ours_s, gnpy_s, target))
    ours_s = _seconds(lambda: linkopt.optimize(link.replace()), 2)
    print_rows([*rows, Row.faster("Max-min of ten, against one pass", ours_s, 10 * gnpy_s, 10)])


if __name__ == "__main__":
    app()
