"""Running a comparison: all its fits, on several cores, and then its links."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edfa_jax.comparison.chains import ChainAmplifier, ChainSetup
from edfa_jax.comparison.design import TESTS, Fold, TrainingJob, jobs, lay_out
from edfa_jax.comparison.result import Comparison, LinkCosts
from edfa_jax.comparison.splitting import split_records
from edfa_jax.comparison.trials import ScoredModel, Trainer
from edfa_jax.data.measurements import Measurements
from edfa_jax.errors import Diagnostic, InputError, check_range, warn
from edfa_jax.models import registry
from edfa_jax.models.coverage import measured_band_thz
from edfa_jax.models.physics.fitting.run import sample_records
from edfa_jax.progress import Progress, Task, task
from edfa_jax.threads import one_thread, usable_cores
from edfa_jax.workflows import training

FOLDS = 4
"""Each model then learns from 75% of the loadings, next to the paper's 76%."""
SPANS = 3
"""A judgment: enough amplifiers for errors to add up, and as many as a small bench has units."""
MAX_SPANS = 50
"""A judgment, which bounds the time that the chains take."""
MAX_UNITS = 64
MAX_READINGS = 20_000_000
"""The limit on records times channels. With `MAX_UNITS`, it keeps a comparison under 4 GB, which
`benchmarks/limits.py` checks."""
MAX_THREADS = 8
"""A judgment: the fits hold Python's lock for a part of their time, so more would gain little."""
_MEMORY_BYTES = 3 * 10**9
"""Fits that run side by side may hold this much between them, out of those 4 GB."""
_UNIT_BYTES, _SAMPLED_BYTES, _READING_BYTES = 8 * 10**6, 500, 80
"""Estimates of what one fit holds for each unit, for each reading of its sample, and for each of
the other readings."""


def compare(
    data: Measurements,
    *,
    architectures: Sequence[str] | None = None,
    folds: int | ArrayLike = FOLDS,
    test: Measurements | None = None,
    spans: int = SPANS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Comparison:
    """Compare per-device models with joint, fleet and adapted ones, on held-out loadings.

    Every architecture goes through each test that the units allow. The model is trained on the same
    unit ("intra"), on another unit ("inter"), on all units pooled ("joint"), on all units with
    terms of their own ("fleet"), or on other units and one spectrum of this one ("adapted").

    Args:
        data: Measurements of up to 64 units of one make.
        architectures: The names of those to train. The default is all, registered ones included.
        folds: A number of folds, or a label for each record that gives its fold.
        test: Your own test records. The models then learn from all of `data`.
        spans: The number of amplifiers in the chains on which each model flattens a launch, or 0
            for none.
        options: The options of `train` by architecture, such as `{"mlp": {"width": 32}}`.
        seed: Assigns the folds, and starts the training.
        progress: Called with the models trained so far, and the number in all.

    Returns:
        The errors with their intervals, and the winner if there is a clear one.

    Raises:
        InputError: If no loading can be held out, or the measurements pass a size limit.

    Example:
        >>> import edfa_jax
        >>> data = edfa_jax.simulate(edfa_jax.Bench(units=2, channels=12), spectra=10)
        >>> train, test = data[::2], data[1::2]
        >>> result = edfa_jax.compare(train, test=test, architectures=["physics"], spans=0)
        >>> list(result.table["physics"])
        ['intra', 'inter', 'joint', 'fleet', 'adapted']
    """
    names = _checked(architectures, options or {}, seed)
    check_range("the number of spans", spans, 0, MAX_SPANS)
    _check_size([data] if test is None else [data, test])
    split = split_records(data, test, folds, seed)
    sound = split.screening.sound
    data = sound.channels(sound.lit.any(0))
    layout = lay_out(data, split.fold)
    diagnostics = (*split.diagnostics, *_unscored(data, layout))
    for diagnostic in diagnostics:
        warn(diagnostic.code, diagnostic.message)

    trainer = Trainer(data, measured_band_thz(data), ChainSetup.of(data), seed, options or {})
    knows_units = {name: registry.find(name).knows_units for name in names}
    todo = [job for name in names for fold in layout for job in jobs(fold, name, knows_units[name])]
    with task("Training", len(todo) + bool(spans), progress) as work:
        scored = _run_all(trainer, todo, work)
        result = Comparison(
            trials=tuple(trial for model in scored for trial in model.trials),
            test_data=data,
            loading=split.loading,
            fold=split.fold,
            split=split.words,
            link=None,
            screening=split.screening,
            seed=seed,
            diagnostics=diagnostics,
        )
        if spans:
            ranked = (name for name, _ in result.ranking if knows_units[name])
            reference, done = next(ranked, registry.DEFAULT), list(zip(todo, scored, strict=True))
            result = replace(result, link=_link_costs(trainer, layout, done, reference, spans))
        work.update(work.total, work.total)
    return result


def _checked(
    architectures: Sequence[str] | None, options: Mapping[str, Mapping[str, Any]], seed: int
) -> list[str]:
    """The names of the architectures to compare, once they and their options are checked."""
    given = [architectures] if isinstance(architectures, str) else architectures
    names = list(dict.fromkeys(given or registry.names()))
    training.check_options(seed, *names)
    for name, own in options.items():
        registry.find(name).with_options(**own)
    return names


def _check_size(parts: Sequence[Measurements]) -> None:
    """Raise if the records together hold too many units or readings."""
    if (units := len(set().union(*(part.units for part in parts)))) > MAX_UNITS:
        raise InputError(
            f"there are {units} units, and a comparison takes at most {MAX_UNITS}. Compare a "
            "sample of them. Records with no `unit` column take their file's name: give files of "
            "one amplifier the same `unit`."
        )
    if (readings := sum(part.lit.size for part in parts)) > MAX_READINGS:
        raise InputError(
            f"the number of records times the number of channels is {readings:,}, and a comparison "
            f"takes at most {MAX_READINGS:,}. Compare a sample of the records."
        )


def _unscored(data: Measurements, layout: list[Fold]) -> list[Diagnostic]:
    """A diagnostic on the units that cannot be scored. It raises if that is all of them."""
    lost = sorted(set(data.units).difference(*(fold.scored for fold in layout)))
    note = (
        f"{', '.join(lost)}: not scored, because the training set or the test set has no record of "
        "it."
    )
    if not layout:
        raise InputError(f"{note} Measure more loadings, and check the `unit` column.")
    return [Diagnostic("unit_not_scored", note)] if lost else []


def _threads(data: Measurements) -> int:
    """How many fits may run at once, within the cores and the memory."""
    sampled = min(len(data), sample_records(data)) * len(data.frequency_thz)
    each = _UNIT_BYTES * len(data.units) + _SAMPLED_BYTES * sampled + _READING_BYTES * data.lit.size
    return max(min(usable_cores(), MAX_THREADS, _MEMORY_BYTES // each), 1)


def _run_all(trainer: Trainer, todo: list[TrainingJob], work: Task) -> list[ScoredModel]:
    """Train and score every job, on several threads.

    Each fit has its own seed and one BLAS thread, so the results do not depend on their order.
    """
    pool = ThreadPoolExecutor(_threads(trainer.data))
    alike: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for index, job in enumerate(todo):
        alike[job.fold.number, job.kind, job.learns, job.tested].append(index)
    outcomes: dict[int, ScoredModel] = {}
    work.update(0, work.total)
    with one_thread():
        try:
            futures = {
                pool.submit(trainer.run, [todo[index] for index in group]): group
                for group in alike.values()
            }
            for future in as_completed(futures):
                outcomes |= zip(futures[future], future.result(), strict=True)
                work.update(len(outcomes), work.total)
        finally:
            pool.shutdown(cancel_futures=True)
    return [outcomes[index] for index in range(len(todo))]


def _link_costs(
    trainer: Trainer,
    layout: list[Fold],
    done: list[tuple[TrainingJob, ScoredModel]],
    reference: str,
    spans: int,
) -> LinkCosts | None:
    """Flatten chains of each fold's units on its models, and try each launch on `reference`."""
    line, rng = trainer.line, np.random.default_rng(trainer.seed)
    chains = {fold.number: line.chains(fold.scored, spans, rng) for fold in layout}
    every = [chain for own in chains.values() for chain in own]
    if not every or len(line.frequency_thz) < 2:
        return None
    stages: dict[tuple[str, str, int], dict[str, ChainAmplifier]] = defaultdict(dict)
    for job, outcome in done:
        stages[job.architecture, job.kind, job.fold.number] |= outcome.stages
    launches: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for (name, kind, number), own in stages.items():
        for chain, times in Counter(map(tuple, chains[number])).items():
            if not own.keys() >= set(chain):
                continue
            choices = {kind: [own[unit] for unit in chain]}
            if kind == "intra" and len(set(chain)) > 1 and line.in_one_mode(chain):
                choices["inter"] = [own[chain[0]]] * spans
            for test, modeled in choices.items():
                launches[name][test] += [(chain, *line.flatten(chain, modeled))] * times

    model = trainer.fit(reference, replace(trainer.data, noise_figure_db=None))
    truth = {
        unit: ChainAmplifier.of(model, unit, line.frequency_thz) for unit in set().union(*every)
    }
    table = {
        name: {test: line.cost(tests[test], truth) for test in TESTS if test in tests}
        for name, tests in launches.items()
    }
    flat = line.cost([(chain, 0.0, np.zeros(len(line.frequency_thz))) for chain in every], truth)
    return LinkCosts(spans, reference, flat, table)
