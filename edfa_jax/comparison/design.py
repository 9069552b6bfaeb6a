"""Which models a comparison trains, on which records, and where it tests them."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from edfa_jax.data.measurements import Measurements

TESTS = {
    "intra": "trained on the same unit",
    "inter": "trained on another unit",
    "joint": "trained on all units, pooled with no identity",
    "fleet": "trained on all units, each with terms of its own",
    "adapted": "trained on other units, then shown one spectrum of this one",
}
"""The ways in which a model is tested. The first three are those of Da Ros, de Moura and Yankov
(arXiv 2009.05326)."""
NEVER_TESTED = -1
"""The fold of a record that is only trained on."""
DEVICE_FITS = 32
"""If a fleet would need more per-device fits than this, each unit is scored in fewer folds. A
judgment that trades the width of the intervals for time."""
MAX_PARTNERS = 32
"""A per-device model is tested on this many units at most, so that time is linear in units. The
size is a judgment: it is as many as the matrix's figure shows."""
_SMALL_FLEET = 3
"""Up to this many units, each is adapted from a model of all the others. In a larger fleet each
half is adapted from the other half, which takes two fits in place of one per unit."""
_MOST_OTHERS = 8
"""At most this many units of that half are learned. A judgment: they show the make well enough."""

Rows = Int[np.ndarray, " rows"]


class Fold(NamedTuple):
    """The records on each side of one split, by unit. Units with none on a side are left out."""

    number: int
    training: dict[str, Rows]
    test: dict[str, Rows]
    scored: tuple[str, ...]
    """The units on which every test is run, and whose records make up the figures."""


class TrainingJob(NamedTuple):
    """One model to train on the units `learns`, and to try on the units `tested`."""

    architecture: str
    fold: Fold
    kind: str
    """One of `TESTS`. An `intra` model serves the `inter` test too."""
    learns: tuple[str, ...]
    tested: tuple[str, ...]


def lay_out(data: Measurements, fold_of: Int[np.ndarray, " records"]) -> list[Fold]:
    """Divide the records by fold, and choose the units that each fold scores.

    Folds with nothing to score are left out.
    """
    by_unit = data.by_unit()
    numbers = [int(number) for number in np.unique(fold_of) if number != NEVER_TESTED]
    turns = max(DEVICE_FITS // len(by_unit), 1)
    scored: dict[int, list[str]] = {number: [] for number in numbers}
    for unit, rows in by_unit.items():
        own = set(fold_of[rows].tolist())
        open_to = [number for number in numbers if number in own and len(own) > 1]
        for number in sorted(open_to, key=lambda number: len(scored[number]))[:turns]:
            scored[number].append(unit)

    def side(chosen: np.ndarray) -> dict[str, Rows]:
        return {unit: rows[chosen[rows]] for unit, rows in by_unit.items() if chosen[rows].any()}

    return [
        Fold(number, side(fold_of != number), side(fold_of == number), tuple(units))
        for number, units in scored.items()
        if units
    ]


def jobs(fold: Fold, architecture: str, knows_units: bool) -> Iterator[TrainingJob]:
    """The models of one architecture in one fold, the longest fits first."""
    units = tuple(fold.training)
    tested = tuple(unit for unit in fold.test if unit in fold.training)
    if len(units) > 1:
        for kind in ("fleet", "joint") if knows_units else ("joint",):
            yield TrainingJob(architecture, fold, kind, units, tested)
        count = len(units) if len(units) <= _SMALL_FLEET else 2
        for group in (units[start::count] for start in range(count)):
            if newcomers := tuple(unit for unit in group if unit in fold.scored):
                others = tuple(unit for unit in units if unit not in group)
                others = others[:: math.ceil(len(others) / _MOST_OTHERS)]
                yield TrainingJob(architecture, fold, "adapted", others, newcomers)
    for unit in fold.scored:
        start = fold.scored.index(unit)
        nearest = dict.fromkeys((*fold.scored[start:], *fold.scored, *fold.test))
        yield TrainingJob(architecture, fold, "intra", (unit,), tuple(nearest)[:MAX_PARTNERS])
