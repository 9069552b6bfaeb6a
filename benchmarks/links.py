"""How well links are modeled and optimized. Every figure is a model's prediction, or simulated."""

from typing import Literal

import numpy as np
from cyclopts import run

import edfa_jax
import linkopt
from benchmarks.gnpy_line import ACCURATE, GnpyLine
from benchmarks.random_links import PREAMPS, ideal_line, operator_link
from edfa_jax.terminal import print_table
from linkopt import Amplifier, Channels, Fiber, Launch, Link, Robust, repeat

PLAN = Channels(first_thz=191.35, spacing_ghz=50, count=95)
OBJECTIVES = ("min-gsnr", "capacity", "flat", "equal-osnr")
HEADER = ("test", "figure", "target")


def agreement(seed):
    """Random lines of up to 20 spans against GNPy, and our max-min launch as GNPy judges it."""
    random, rows = np.random.default_rng(seed), []
    for band in ("C", "L", "C+L"):
        errors_db = []
        for spans in (1, 3, 6, 10, 15, 20):
            link = ideal_line(random, band, spans=spans)
            theirs, ours = GnpyLine(link, **ACCURATE).propagate(link.launch_dbm), link.propagate()
            errors_db.append(abs(np.array([ours.signal_dbm, ours.gsnr_db]) - theirs).max())
        rows.append((f"Signal and GSNR against GNPy, {band}", f"{max(errors_db):.4f} dB", "0.02"))
    shortfalls_db = []
    for spans, total_dbm in ((2, None), (5, 17), (8, None)):
        link = ideal_line(random, spans=spans).replace(launch=Launch(total_dbm=total_dbm))
        launches = (
            GnpyLine(link).maximize_worst_gsnr(ftol=1e-2),
            linkopt.optimize(link).launch_dbm,
        )
        judge = GnpyLine(link, **ACCURATE)
        theirs, ours = (judge.propagate(launch_dbm)[1].min() for launch_dbm in launches)
        shortfalls_db.append(theirs - ours)
    rows.append(("Max-min, behind SLSQP around GNPy by", f"{max(shortfalls_db):.4f} dB", "0.02"))
    return HEADER, rows


def score_db(result):
    """The objective's value. Capacity is taken as the mean of 1 + GSNR in dB."""
    summary = result.summary
    return {
        "min-gsnr": summary.get("min_margin_db", summary["min_gsnr_db"]),
        "capacity": 10 * np.log10(1 + 10 ** (result.gsnr_db / 10)).mean(),
        "flat": -summary["ripple_db"],
        "equal-osnr": -summary["osnr_spread_db"],
    }[result.objective]


def convergence(seed, count=200):
    """Random links of 1 to 40 spans. Every ninth is solved from ten random starts too."""
    conflicts, failed, spreads_db = 0, [], []
    for index in range(count):
        random = np.random.default_rng([seed, index])
        link = operator_link(random, int(random.integers(1, 41)))
        objective = OBJECTIVES[index % len(OBJECTIVES)]
        try:
            failed += [] if linkopt.optimize(link, objective).converged else [index]
        except edfa_jax.InputError as error:
            conflicts += "conflict" in str(error)
            failed += [] if "conflict" in str(error) else [index]
            continue
        if index % 9 == 0:
            starts = link.launch_dbm + random.uniform(-4, 4, (10, len(link.launch_dbm)))
            results = (linkopt.optimize(link, objective, start_dbm=start) for start in starts)
            spreads_db.append(np.ptp([score_db(result) for result in results]))
    return HEADER, [
        (f"Of {count} random links: converged", count - conflicts - len(failed), ""),
        ("named their conflicting limits", conflicts, ""),
        (f"did neither {failed or ''}", len(failed), 0),
        (f"Ten random starts on {len(spreads_db)} links", f"{max(spreads_db):.4f} dB", "0.02"),
    ]


def gains(_seed):
    """What each objective reaches, beside the three baselines."""
    preamp = Amplifier(model="lumentum-roadm20", gain_db=18, tilt_db=-0.5, noise_figure_db=5)
    booster = Amplifier(model="keopsys-booster", output_power_dbm=15, noise_figure_db=5)
    links = {
        f"Lumentum, {spans} spans": Link(
            PLAN,
            repeat([Fiber(length_km=91), preamp], count=spans, units=PREAMPS[:spans]),
            Launch(power_dbm=-1),
        )
        for spans in (5, 10, 20)
    }
    elements = repeat([Fiber(length_km=100), booster], count=3)
    links["Unflattened, 3 spans"] = Link(PLAN, elements, Launch(total_dbm=15))
    keys = {"min-gsnr": "min_gsnr_db", "capacity": "capacity_tbps", "flat": "ripple_db"}
    rows = []
    for name, link in links.items():
        for objective, key in keys.items():
            result = linkopt.optimize(link, objective)
            figures = [one.summary[key] for one in (*result.baselines.values(), result)]
            rows.append((name, key, *(f"{figure:.2f}" for figure in figures)))
    return ("link", "figure", "given", "best flat", "best level and tilt", "optimized"), rows


def low_gsnr_db(link, launch_dbm, seed):
    """The 5th percentile of the worst GSNR, over draws that no search has seen."""
    spectra = linkopt.sample_link(link, launch_dbm, count=1024, seed=seed + 1000)
    return np.percentile(spectra.gsnr_db.min(1), 5)


def robustness(seed):
    """Links that name only a make, judged on fresh units from the model or from the bench."""
    bench = edfa_jax.Bench(units=8, flattened=True, seed=seed)
    learned = edfa_jax.train(edfa_jax.simulate(bench, spectra=100, noise_db=0.05, seed=seed))
    makes = {
        "Lumentum": {"model": "lumentum-roadm20"},
        "simulated": {"model": learned, "bench": bench},
    }

    def line(model, spans):
        elements = repeat([Fiber(length_km=90), Amplifier(model=model, gain_db=18)], count=spans)
        return Link(PLAN, elements, Launch(power_dbm=-2), robust=Robust(percentile=5, seed=seed))

    rows = []
    for name, judges in makes.items():
        for spans in (3, 10, 20):
            result = linkopt.optimize(line(judges["model"], spans))
            launches = (result.baselines["nominal"].launch_dbm, result.launch_dbm)
            for judge, model in judges.items():
                low_db = [low_gsnr_db(line(model, spans), launch, seed) for launch in launches]
                rows.append((name, spans, judge, *(f"{value:.2f}" for value in low_db)))
    return ("make", "spans", "fresh units from", "nominal launch, dB", "robust launch, dB"), rows


PARTS = {part.__name__: part for part in (agreement, convergence, gains, robustness)}


def main(*parts: Literal["agreement", "convergence", "gains", "robustness"], seed: int = 0):
    """Print the figures of the named parts, or of all."""
    for name in parts or PARTS:
        print_table(*PARTS[name](seed))
        print(flush=True)


if __name__ == "__main__":
    run(main)
