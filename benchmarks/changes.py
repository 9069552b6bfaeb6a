"""Plans of changes in service, made on learned models and replayed on the bench's own amplifiers.

    python -m benchmarks.changes [bands] [channels] [gains] [networks] [--seed N] [--count N]

Every figure is simulated.
"""

import time
from dataclasses import replace
from typing import Literal

import numpy as np
from cyclopts import run

import linkopt
from benchmarks.true_results import trained
from edfa_jax import InputError
from edfa_jax.terminal import print_table
from linkopt import Amplifier, Channels, Fiber, Launch, Lightpath, Link, Network, NetworkLine
from linkopt.changes.limits import StepLimits
from linkopt.changes.ordering import equal_fractions
from linkopt.changes.planning import Planner, transition_of
from linkopt.network.in_service import NetworkInService

UNITS, MOST_STEPS = 6, 400
C_THZ, L_THZ = 191.4 + 0.15 * np.arange(31), 186.4 + 0.15 * np.arange(27)


def spans(rng, model, count, with_l_band=False):
    """Unequal spans, each with a learned amplifier that makes up for it, and an ideal L band's."""
    elements = []
    for unit in rng.permutation(model.info.units)[:count].tolist():
        length_km = round(rng.uniform(80, 100))
        gain = {"gain_db": length_km / 5, "noise_figure_db": 5, "max_output_dbm": 23}
        band = {"band_thz": (191.2, 196.2)} if with_l_band else {}
        elements += [Fiber(length_km=length_km), Amplifier(model=model, unit=unit, **gain, **band)]
        elements += [Amplifier(band_thz=(186.2, 190.6), **gain)] * with_l_band
    return elements


def mistuned(rng, elements, sigma_db):
    """The elements with random errors in their gains and tilts."""
    return [
        each.replace(
            gain_db=round(each.gain_db + sigma_db * rng.normal(), 1),
            tilt_db=round(sigma_db * rng.normal(), 1),
        )
        if each.type == "amplifier"
        else each
        for each in elements
    ]


def optimized(link):
    return linkopt.optimize(linkopt.free_settings(link, "gains", "tilts")).link


def bands(rng, model, limit_db):
    """The L band is lit beside a live C band, with new gains and tilts."""
    channels = Channels(frequency_thz=np.r_[L_THZ, C_THZ].round(6), baud_gbd=128)
    limits = {"min_dbm": rng.uniform(-1, 2), "max_dbm": 6, "live_change_db": limit_db}
    launch = Launch(power_dbm=rng.uniform(2, 4), fixed_thz=C_THZ.round(6), **limits)
    link = Link(channels, spans(rng, model, rng.choice([4, 6]), with_l_band=True), launch)
    return link.with_load(link.loading.fixed), optimized(link)


def channels(rng, model, limit_db):
    """Between a quarter and two thirds of the channels are added, in one block or anywhere."""
    order = rng.permutation(31) if rng.random() < 0.3 else np.roll(np.arange(31), rng.integers(31))
    added = order < rng.integers(8, 21)
    limits = {"min_dbm": 0, "max_dbm": 6, "live_change_db": limit_db}
    launch = Launch(power_dbm=rng.uniform(2, 4), added_thz=C_THZ[added].round(6), **limits)
    plan = Channels(frequency_thz=C_THZ.round(6), baud_gbd=128)
    link = Link(plan, spans(rng, model, rng.choice([4, 6])), launch)
    return link.with_load(~added), optimized(link)


def gains(rng, model, limit_db):
    """A line whose gains and tilts are off by about 1 dB is retuned under traffic."""
    elements = mistuned(rng, spans(rng, model, rng.choice([4, 6])), 1.0)
    launch = Launch(power_dbm=rng.uniform(0, 3), max_dbm=6, live_change_db=limit_db)
    link = Link(Channels(frequency_thz=C_THZ.round(6), baud_gbd=128), elements, launch)
    return link, optimized(link)


def networks(rng, model, limit_db):
    """In a ring of two-span lines, a third of the lightpaths are added, with new gains and tilts.

    The lines' gains start off by about 0.5 dB, and ASE fills the free slots of every other ring.
    """
    nodes, plan, lines = "ABC", Channels(frequency_thz=C_THZ.round(6), baud_gbd=128), []
    fills = bool(rng.integers(2))
    for start, end in zip(nodes, np.roll(list(nodes), -1).tolist(), strict=True):
        launch = Launch(power_dbm=rng.uniform(2, 4), min_dbm=0, max_dbm=6)
        link = Link(plan, mistuned(rng, spans(rng, model, 2), 0.5), launch)
        lines.append(NetworkLine(start, end, link, ase_fill=fills))
    # In each slot, one lightpath crosses two lines and another takes the third.
    routes = [(thz, (nodes * 2)[slot % 3 :][:4]) for slot, thz in enumerate(plan.grid_thz())]
    signals = [(thz, list(part)) for thz, route in routes for part in (route[:3], route[2:])]
    added = rng.permutation(len(signals)) < len(signals) // 3
    lightpaths = [
        Lightpath(
            name=str(n),
            route=route,
            frequency_thz=thz,
            baud_gbd=128,
            slot_ghz=150,
            added=bool(added[n]),
        )
        for n, (thz, route) in enumerate(signals)
    ]
    network = Network(lines, lightpaths, live_change_db=limit_db)
    before = network.replace(lightpaths=[each for each in lightpaths if not each.added])
    return before, linkopt.optimize(linkopt.free_settings(network, "gains", "tilts")).network


def on_bench(line, after, bench, live):
    """The signal and the GSNR that the true link or network gives its live channels."""
    if isinstance(line, Network):
        # With all lightpaths listed, and only some of them on, every step shares its programs.
        true = [replace(x, link=with_true_amplifiers(x.link, bench)) for x in line.lines]
        on = np.isin([x.name for x in after.lightpaths], [x.name for x in line.lightpaths])
        seen = NetworkInService(after.replace(lines=true), on).received()
    else:
        seen = with_true_amplifiers(line, bench).propagate()
    return np.array([seen.signal_dbm, seen.gsnr_db])[:, live]


def with_true_amplifiers(link, bench):
    """The link with the bench in place of its model."""
    true = [e.replace(model=bench) if getattr(e, "model", None) else e for e in link.elements]
    return link.replace(elements=true)


def steps_of_equal_fractions(before, after, limit_db):
    """The steps of the fewest equal rounds that keep the limit, with the models taken as exact."""
    transition = transition_of(before, after)[0]
    transition.is_uncertain = False
    planner = Planner(transition, StepLimits(transition, limit_db))
    route = equal_fractions(planner.slack, planner.moves.levels, planner.moves.groups, MOST_STEPS)
    return len(route.states) if route else f"over {MOST_STEPS}"


def trial(kind, seed):
    """One random change, as a row of the table."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    bench, model = trained(UNITS, True, seed % 2)
    limit_db = rng.choice([0.3, 0.5, 0.5, 1.0]).item()
    before, after = KINDS[kind](rng, model, limit_db)
    began = time.process_time()
    try:
        plan = linkopt.plan_change(before, after, live_change_db=limit_db)
    except InputError as error:
        return kind, seed, limit_db, str(error), *"------"
    seconds, worst_db = time.process_time() - began, 0.0
    first = on_bench(before, after, bench, plan.live)
    for step in plan.steps:
        signal_db, gsnr_db = on_bench(step.line, after, bench, plan.live) - first
        worst_db = max(worst_db, abs(signal_db).max(), -gsnr_db.min())
    counts = (
        plan.summary["devices"],
        len(plan.steps),
        steps_of_equal_fractions(before, after, limit_db),
    )
    return (
        kind,
        seed,
        limit_db,
        *counts,
        f"{worst_db:.3f}",
        f"{worst_db - limit_db:+.3f}",
        f"{seconds:.1f}",
    )


KINDS = {kind.__name__: kind for kind in (bands, channels, gains, networks)}
COUNTS = {"bands": 7, "channels": 8, "gains": 8, "networks": 7}
HEADER = ("change", "seed", "limit, dB", "devices", "steps", "equal fractions")
HEADER += ("true worst, dB", "past the limit, dB", "CPU, s")


def main(*kinds: Literal["bands", "channels", "gains", "networks"], seed: int = 0, count: int = 0):
    """Print a row for each of `count` changes of the named kinds. The default is 30 in all."""
    for kind in kinds or KINDS:
        print_table(
            HEADER, [trial(kind, each) for each in range(seed, seed + (count or COUNTS[kind]))]
        )
        print(flush=True)


if __name__ == "__main__":
    run(main)
