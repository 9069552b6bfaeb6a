"""Running a comparison: all its fits, on several cores, and then its links."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.comparison.cascade import Line, Stage
from edfa_jax.comparison.design import TESTS, Fold, Job, jobs, lay_out
from edfa_jax.comparison.result import Comparison, LinkCosts
from edfa_jax.comparison.splitting import split_records
from edfa_jax.comparison.trials import Outcome, Trainer
from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import InputError, InputWarning, check_range
from edfa_jax.models import registry
from edfa_jax.models.architecture import Progress
from edfa_jax.threads import one_thread, usable_cores
from edfa_jax.workflows import training

FOLDS = 4
"""Each model then learns from 75% of the loadings, next to the paper's 76%."""
SPANS = 3
MAX_SPANS = 50
MAX_THREADS = 8
_UNITS_IN_MEMORY = 256
_READINGS_IN_MEMORY = 20_000_000
"""Fits that run side by side hold no more units and readings than these between them."""


def compare(
    data: Measurements,
    *,
    architectures: Sequence[str] | None = None,
    folds: int | ArrayLike = FOLDS,
    test: Measurements | None = None,
    spans: int = SPANS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    progress: Progress = lambda done, total: None,
) -> Comparison:
    """Run each of `TESTS` that the units allow, on every registered architecture or those named.

    `folds` is a count, or each record's fold. With `test`, the models learn from all of `data` and
    are scored on it instead. `spans` is the length of the links, or 0 for none. `options` are
    those of `train`, by architecture.
    """
    names = _checked(architectures, options or {}, seed)
    check_range("the number of spans", spans, 0, MAX_SPANS)
    split = split_records(data, test, folds, seed)
    sound = split.screening.sound
    data = replace(sound.channels(sound.lit.any(0)), noise_figure_db=None)
    training.check_unit_count(len(data.units))
    layout = lay_out(data, split.fold)
    notes = (*split.notes, *_unscored(data, layout))
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=2)

    trainer = Trainer(data, training.measured_band_thz(data), Line.of(data), seed, options or {})
    knows_units = {name: registry.find(name).knows_units for name in names}
    todo = [job for name in names for fold in layout for job in jobs(fold, name, knows_units[name])]
    steps = len(todo) + bool(spans)
    outcomes = _run_all(trainer, todo, lambda done, _: progress(done, steps))
    trials = tuple(trial for outcome in outcomes for trial in outcome.trials)
    result = Comparison(
        trials, data, split.loading, split.fold, split.words, None, split.screening, seed, notes
    )
    if spans:
        reference = next((n for n, _ in result.ranking if knows_units[n]), registry.DEFAULT)
        done = list(zip(todo, outcomes, strict=True))
        result = replace(result, link=_link_costs(trainer, layout, done, reference, spans))
    progress(steps, steps)
    return result


def _checked(
    architectures: Sequence[str] | None, options: Mapping[str, Mapping[str, Any]], seed: int
) -> list[str]:
    given = [architectures] if isinstance(architectures, str) else architectures
    names = list(dict.fromkeys(given or registry.names()))
    training.check_options(seed, *names)
    for name, own in options.items():
        registry.find(name).with_options(**own)
    return names


def _unscored(data: Measurements, layout: list[Fold]) -> list[str]:
    """A note on the units that cannot be scored. If that is all of them, a refusal."""
    lost = sorted(set(data.units).difference(*(fold.scored for fold in layout)))
    note = f"{', '.join(lost)}: not scored, for lack of records on both sides of the split."
    if not layout:
        raise InputError(f"{note} Measure more loadings, and check the `unit` column.")
    return [note] if lost else []


def _run_all(trainer: Trainer, todo: list[Job], progress: Progress) -> list[Outcome]:
    """Each fit has its own seed and one BLAS thread, so the results do not depend on the order."""
    data = trainer.data
    room = min(_UNITS_IN_MEMORY // len(data.units), _READINGS_IN_MEMORY // data.lit.size)
    pool = ThreadPoolExecutor(max(min(usable_cores(), MAX_THREADS, room), 1))
    progress(0, len(todo))
    with one_thread():
        try:
            futures = [pool.submit(trainer.run, job) for job in todo]
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                progress(done, len(todo))
        finally:
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def _link_costs(
    trainer: Trainer,
    layout: list[Fold],
    done: list[tuple[Job, Outcome]],
    reference: str,
    spans: int,
) -> LinkCosts | None:
    """Flatten chains of each fold's units on its models, and try each launch on `reference`."""
    line, rng = trainer.line, np.random.default_rng(trainer.seed)
    chains = {fold.number: line.chains(fold.scored, spans, rng) for fold in layout}
    every = [chain for own in chains.values() for chain in own]
    if not every or len(line.frequency_thz) < 2:
        return None
    stages: dict[tuple[str, str, int], dict[str, Stage]] = defaultdict(dict)
    for job, outcome in done:
        stages[job.architecture, job.kind, job.fold.number] |= outcome.stages
    launches: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for (name, kind, number), own in stages.items():
        for chain in (chain for chain in chains[number] if own.keys() >= set(chain)):
            choices = {kind: [own[unit] for unit in chain]}
            if kind == "intra" and len(set(chain)) > 1 and line.in_one_mode(chain):
                choices["inter"] = [own[chain[0]]] * spans
            for test, modeled in choices.items():
                launches[name][test].append((chain, *line.flatten(chain, modeled)))

    model = trainer.fit(reference, trainer.data)
    truth = {unit: Stage.of(model, unit, line.frequency_thz) for unit in set().union(*every)}
    table = {
        name: {test: line.cost(tests[test], truth) for test in TESTS if test in tests}
        for name, tests in launches.items()
    }
    flat = line.cost([(chain, 0.0, np.zeros(len(line.frequency_thz))) for chain in every], truth)
    return LinkCosts(spans, reference, flat, table)
