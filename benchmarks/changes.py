"""Plans of changes in service, made on learned models and replayed on the bench's own amplifiers.

    python -m benchmarks.changes [bands] [channels] [gains] [networks] [--seed N] [--count N]

Every figure is simulated.
"""

import time
from typing import Literal

import numpy as np
from cyclopts import run

import linkopt
from benchmarks.true_results import trained
from edfa_jax import InputError
from edfa_jax.terminal import print_table
from linkopt import Amplifier, Channels, Fiber, Launch, Link
from linkopt.changes.limits import StepLimits
from linkopt.changes.ordering import equal_fractions
from linkopt.changes.planning import Planner, transition_of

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
    elements = [
        each.replace(gain_db=round(each.gain_db + rng.normal(), 1), tilt_db=round(rng.normal(), 1))
        if each.type == "amplifier"
        else each
        for each in spans(rng, model, rng.choice([4, 6]))
    ]
    launch = Launch(power_dbm=rng.uniform(0, 3), max_dbm=6, live_change_db=limit_db)
    link = Link(Channels(frequency_thz=C_THZ.round(6), baud_gbd=128), elements, launch)
    return link, optimized(link)


def on_bench(link, bench):
    """What the true line delivers."""
    true = [e.replace(model=bench) if getattr(e, "model", None) else e for e in link.elements]
    return link.replace(elements=true).propagate()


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
    seconds, first, worst_db = time.process_time() - began, on_bench(before, bench), 0.0
    for step in plan.steps:
        seen = on_bench(step.line, bench)
        moves_db = abs(seen.signal_dbm - first.signal_dbm), first.gsnr_db - seen.gsnr_db
        worst_db = max(worst_db, np.array(moves_db)[:, plan.live].max())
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


KINDS = {kind.__name__: kind for kind in (bands, channels, gains)}
HEADER = ("change", "seed", "limit, dB", "devices", "steps", "equal fractions")
HEADER += ("true worst, dB", "past the limit, dB", "CPU, s")


def main(*kinds: Literal["bands", "channels", "gains", "networks"], seed: int = 0, count: int = 8):
    """Print a row for each of `count` changes of the named kinds, or of all."""
    for kind in kinds or KINDS:
        print_table(HEADER, [trial(kind, each) for each in range(seed, seed + count)])
        print(flush=True)


if __name__ == "__main__":
    run(main)
