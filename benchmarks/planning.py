"""From an optimum to settings: large searches, modes, live channels and steps.

Every figure is a model's prediction, or simulated.
"""

import time
from itertools import product
from typing import Literal
from unittest.mock import patch

import jax
import numpy as np
from cyclopts import run

import edfa_jax
import linkopt
from benchmarks.links import OBJECTIVES, score_db
from benchmarks.random_links import equalized_line, operator_link, uneven_link
from edfa_jax.terminal import print_table
from linkopt import Amplifier, Channels, Fiber, Launch, Link, Physics, Receiver, repeat
from linkopt.search import solvers
from linkopt.search.solvers import augmented_lagrangian, slsqp

HEADER = ("test", "figure")


def scaling(seed):
    """Lines with an equalizer after every span, warm."""
    rows, seconds = [], []
    for spans in (11, 104):
        link = equalized_line(np.random.default_rng(seed), spans, every=1)
        linkopt.optimize(link)
        start = time.process_time()
        result = linkopt.optimize(link)
        seconds.append(time.process_time() - start)
        variables = len(link.launch_dbm) + sum(np.size(one["value"]) for one in result.settings)
        figure = f"{seconds[-1]:.2f} s, {result.iterations} steps, converged: {result.converged}"
        rows.append((f"{variables} variables", figure))
    return HEADER, [*rows, ("Ratio of the times", f"{seconds[1] / seconds[0]:.1f}")]


def random_links(seed, count):
    for index in range(count):
        random = np.random.default_rng([seed, index])
        yield operator_link(random, int(random.integers(1, 41))), OBJECTIVES[index % 4]


def agreement(seed, count=200):
    """Random links on each solver. A conflict scores 0, and a failure to converge NaN.

    Both take their gradients from the Jacobian's program, which links of other lengths share.
    """

    def score(link, objective, solver):
        try:
            with patch.object(solvers, "_solver", lambda x: solver if len(x) > 2 else slsqp):
                result = linkopt.optimize(link, objective)
            return score_db(result) if result.converged else np.nan
        except edfa_jax.InputError as error:
            return 0 if "conflict" in str(error) else np.nan

    jobs = sorted(
        random_links(seed, count), key=lambda job: job[0].forward_model(padded=True).shape
    )
    scores = np.array([[score(*job, one) for one in (slsqp, augmented_lagrangian)] for job in jobs])
    return HEADER, [
        (f"Of {count} links, unsolved by SLSQP and by multipliers", np.isnan(scores).sum(0)),
        ("In conflict", (scores == 0).sum(0)),
        ("Largest difference", f"{np.nanmax(np.ptp(scores, axis=1)):.4f} dB"),
    ]


def steps(seed, count=30):
    """What steps of 0.1 dB on the launch and on every setting cost."""
    costs_db, random = [], np.random.default_rng(seed)
    for index in range(count):
        spans = int(random.integers(5, 9))
        link = equalized_line(random, spans, 4) if index % 3 else uneven_link(random, spans, 95)
        total_dbm = random.uniform(13, 21) if index % 2 else None
        link = linkopt.set_all(link, max_output_dbm=max(random.uniform(16, 20), total_dbm or 0) + 1)
        link = link.replace(launch=Launch(total_dbm=total_dbm))
        smooth, stepped = map(linkopt.optimize, (link, linkopt.with_steps(link, 0.1)))
        costs_db.append(score_db(smooth) - score_db(stepped))
    figure = f"{np.median(costs_db):.3f} and {max(costs_db):.3f} dB"
    return HEADER, [(f"Median and largest cost on {count} links", figure)]


def with_modes(link, random):
    """Three modes 1 to 3 dB apart, of which the middle one is just within reach or just beyond."""
    middle_db = linkopt.optimize(link).summary["min_gsnr_db"] + random.uniform(-1, 1.5)
    needs_db = middle_db + np.array([-random.uniform(1, 3), 0, random.uniform(1, 3)])
    rates_gbps = np.array([200, 300, 400])
    modes = [
        linkopt.Mode(rate_gbps=rate, required_gsnr_db=need)
        for rate, need in zip(rates_gbps, needs_db, strict=True)
    ]
    return link.replace(receiver=Receiver(modes=modes)), needs_db, rates_gbps


def can_carry_more(link, needs_db, rates_gbps, carried_gbps):
    """Try every assignment that adds one step of rate, with no use of the optimizer.

    Scaling each power by its shortfall finds the least powers that meet the needs, if any do.
    """
    levels = np.array(list(product(range(4), repeat=len(link.launch_dbm))))
    extra_gbps = np.append(0, rates_gbps)[levels].sum(1) - carried_gbps
    levels = levels[(extra_gbps > 1) & (extra_gbps < rates_gbps[0] + 1)]
    wanted_db, launch_dbm = np.append(-20, needs_db)[levels], np.full(levels.shape, -40.0)
    for _ in range(200):
        size = 1 << len(wanted_db).bit_length()  # Few shapes compile.
        gsnr_db = link.propagate(np.resize(launch_dbm, (size, levels.shape[1]))).gsnr_db
        short_db = wanted_db - np.asarray(gsnr_db)[: len(wanted_db)]
        if (short_db.max(1, initial=-1) < 1e-4).any():
            return True
        hopeful = (launch_dbm + short_db).max(1, initial=0) < link.launch.max_dbm
        wanted_db, launch_dbm = wanted_db[hopeful], (launch_dbm + short_db)[hopeful]
    return False


def throughput(seed, count=50):
    """Against the other objectives and smoothed staircases; on 8 channels, every assignment."""
    edges_db, width_db, rises_gbps = np.zeros(3), np.ones(1), np.array([200, 100, 100])

    def staircase(spectrum):
        return jax.nn.sigmoid((spectrum.gsnr_db[:, None] - edges_db) / width_db) @ rises_gbps

    def total(spectrum):
        return staircase(spectrum).sum()

    def carried_gbps(link, objective):
        return 1e3 * linkopt.optimize(link, objective).summary["throughput_tbps"]

    gains, exact = [], []
    for index in range(count):
        random = np.random.default_rng([seed, index])
        link = uneven_link(random, int(random.integers(2, 13)), channels=48)
        link, edges_db[:], _ = with_modes(link, random)
        others = [carried_gbps(link, "min-gsnr"), carried_gbps(link, "capacity")]
        for width_db[0] in (0.5, 0.2, 0.05):
            others.append(carried_gbps(link, total))
        gains.append(carried_gbps(link, "throughput") / max(others) - 1)

        plan = Channels(first_thz=193, spacing_ghz=random.choice([37.5, 50]), count=8)
        launch, physics = Launch(max_dbm=random.uniform(0, 6)), Physics(conventions="gnpy")
        small = Link(plan, link.elements[:4] * 2, launch, physics)
        small, needs_db, rates_gbps = with_modes(small, random)
        exact.append(
            not can_carry_more(small, needs_db, rates_gbps, carried_gbps(small, "throughput"))
        )
    spread = " / ".join(f"{gain:+.1%}" for gain in np.percentile(gains, (0, 50, 100)))
    return HEADER, [
        (f"{count} links, over the best rival: least / median / most", spread),
        ("8 channels: no assignment carries more", f"{sum(exact)} of {count}"),
    ]


def live(seed):
    """Eight channels are added to 40, planned on a learned make and judged on its bench."""
    bench = edfa_jax.Bench(units=4, flattened=True, seed=seed)
    learned = edfa_jax.train(edfa_jax.simulate(bench, spectra=100, noise_db=0.05, seed=seed))
    plan, rows = Channels(first_thz=191.35, spacing_ghz=100, count=48), []
    places = {"low": slice(8), "high": slice(40, None), "spread": slice(None, None, 6)}
    for spans, (place, added) in product((5, 12), places.items()):
        old = np.ones(48, bool)
        old[added] = False
        span = [Fiber(length_km=90), Amplifier(model=learned, gain_db=18)]
        elements = repeat(span, count=spans, units=learned.info.units)
        for limit_db in (0.5, 0.2):
            launch = Launch(power_dbm=0, fixed_thz=plan.grid_thz()[old], live_change_db=limit_db)
            result = linkopt.optimize(Link(plan, elements, launch))
            true = linkopt.with_model(result.link, bench, learned.info.units)
            changes = (result.load_change, linkopt.evaluate(true).load_change)
            figures = [
                f"{one[f'largest_{of}_db']:.2f}" for one in changes for of in ("move", "loss")
            ]
            rows.append((spans, place, limit_db, *figures))
    return ("spans", "added", "limit", "planned move", "loss", "true move", "loss"), rows


PARTS = {part.__name__: part for part in (scaling, agreement, steps, throughput, live)}


def main(*parts: Literal["scaling", "agreement", "steps", "throughput", "live"], seed: int = 0):
    """Print the figures of the named parts, or of all."""
    for name in parts or PARTS:
        print_table(*PARTS[name](seed))
        print(flush=True)


if __name__ == "__main__":
    run(main)
