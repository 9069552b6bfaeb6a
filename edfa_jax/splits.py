"""Splitting records into folds for cross-validation.

A loading is one input spectrum, at whatever level and however often it was measured. All records of
a loading go into one fold, or a model would be tested on spectra that it has learned.
"""

import math

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from edfa_jax.data.measurements import Measurements

SAME_SHAPE_DB = 0.15
"""Spectra whose segments agree to about this are one loading. A judgment: above the scatter between
repeats of a measurement, and below the difference between shapes that were meant to differ."""
_SEGMENTS = 8
"""Shapes are compared by their mean level in this many parts of the band. A judgment: more would
tell finer shapes apart, but average less of the noise."""
_DEALS = 32
"""How many random assignments `balanced_folds` chooses among. A judgment: more cost only time."""


def loadings(data: Measurements) -> np.ndarray:
    """Number the distinct loadings, and give each record its number.

    A loading is a stated profile. Records with none share one if they light the same channels
    with the same shape, at whatever level: so re-measurements stay together.
    """
    number = np.unique(data.profile.astype(str), return_inverse=True)[1]
    unnamed = data.profile == ""
    if unnamed.any():
        number[unnamed] = number.max() + 1 + _shapes(data.input_dbm[unnamed], data.lit[unnamed])
    return np.unique(number, return_inverse=True)[1]


def folds(data: Measurements, count: int = 5, seed: int = 0) -> np.ndarray:
    """Assign the records to folds at random, keeping those of one loading together.

    A loading is a stated `profile`, or else the same lit channels with the same shape at any level.

    Args:
        data: The records.
        count: The number of folds. There are fewer if there are fewer loadings.
        seed: The same seed gives the same folds.

    Returns:
        Each record's fold, from 0 to `count - 1`, of shape (records,).

    Example:
        >>> import edfa_jax
        >>> data = edfa_jax.plan([192.0, 193.0, 194.0], spectra=8)
        >>> held_out = edfa_jax.folds(data, count=4) == 0
        >>> len(data[~held_out]), len(data[held_out])
        (6, 2)
    """
    number = loadings(data)
    return np.random.default_rng(seed).permutation(number.max() + 1)[number] % count


def balanced_folds(data: Measurements, count: int, seed: int = 0) -> np.ndarray:
    """Like `folds`, but each fold gets its share of every unit, load and part of the band.

    The loadings are sorted by those, and each run of `count` is spread over all folds. Of several
    such assignments, it takes the one with the fewest channels that are lit in one fold alone,
    where a model would be tested on them without having seen them.
    """
    number, rng = loadings(data), np.random.default_rng(seed)
    first = np.unique(number, return_index=True)[1]
    lit, count = data.lit[first], min(count, len(first))
    center_thz = lit @ data.frequency_thz / np.maximum(lit.sum(1), 1)
    load = np.rint(2 * np.log2(np.maximum(lit.sum(1), 1)))
    order = np.lexsort((rng.random(len(first)), center_thz, load, data.unit[first].astype(str)))
    runs = np.tile(np.arange(count), (math.ceil(len(first) / count), 1))

    def deal() -> np.ndarray:
        return rng.permuted(runs, axis=1).ravel()[np.argsort(order)]

    def unseen(fold: np.ndarray) -> int:
        return int(np.sum(sum(lit[fold == own].any(0) for own in range(count)) == 1))

    return min((deal() for _ in range(_DEALS)), key=unseen)[number]


def _shapes(input_dbm: np.ndarray, lit: np.ndarray) -> np.ndarray:
    """Give the same label to spectra that light the same channels with nearly the same shape.

    Each shape is rounded to a cell of a grid with steps of `SAME_SHAPE_DB`. Neighboring cells are
    then joined, so that the rounding does not part two repeats.
    """
    mask = np.unique(np.packbits(lit, axis=1), axis=0, return_inverse=True)[1].ravel()
    starts = np.unique(np.linspace(0, lit.shape[1], _SEGMENTS, endpoint=False).astype(int))
    sums_db = np.add.reduceat(input_dbm * lit, starts, axis=1)
    counts = np.add.reduceat(lit, starts, axis=1, dtype=int)
    mean_db = sums_db.sum(1, keepdims=True) / np.maximum(counts.sum(1, keepdims=True), 1)
    shape = (sums_db - mean_db * counts) / np.maximum(counts, 4) / SAME_SHAPE_DB
    cells, cell = np.unique(np.column_stack([2 * mask, shape.round()]), axis=0, return_inverse=True)
    distance, near = KDTree(cells).query(cells, k=8, p=np.inf, distance_upper_bound=1.5)
    rows, columns = np.nonzero(np.isfinite(distance))
    graph = coo_array((np.ones(len(rows)), (rows, near[rows, columns])), (len(cells),) * 2)
    return connected_components(graph, directed=False)[1][cell.ravel()]
