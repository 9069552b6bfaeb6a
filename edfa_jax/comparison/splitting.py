"""The records of a comparison and their folds: dealt at random, or as the user gives them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from edfa_jax.comparison.design import NEVER_TESTED
from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import Screening, screen
from edfa_jax.data.unit_names import name_units
from edfa_jax.errors import Diagnostic, InputError, check_range
from edfa_jax.splits import balanced_folds, loadings
from edfa_jax.workflows.training import usable

MAX_FOLDS = 20
"""A judgment: each fold costs a set of fits, and more would hardly narrow the intervals."""


class Split(NamedTuple):
    """The records of a comparison, with each sound one's loading and fold, and the split in
    words."""

    screening: Screening
    loading: Int[np.ndarray, " records"]
    fold: Int[np.ndarray, " records"]
    words: str

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """A diagnostic if a loading stands on both sides, which only the user's split allows."""
        pairs = np.unique(np.c_[self.loading, self.fold], axis=0)
        if count := np.count_nonzero(np.bincount(pairs[:, 0]) > 1):
            note = (
                "are in both the training and the test records, so the errors are lower than they "
                "would be on new loadings."
            )
            return [Diagnostic("loading_on_both_sides", f"{count} loading(s) {note}")]
        return []


def split_records(
    data: Measurements, test: Measurements | None, folds: int | ArrayLike, seed: int
) -> Split:
    """Screen the records, and give each sound one its fold."""
    if test is not None:
        return _fixed(data, test)
    screening = usable(data)
    loading = loadings(screening.sound)
    if not isinstance(folds, int | np.integer):
        if np.shape(folds) != (len(data),):
            raise InputError(
                f"`folds` needs a count, or one label for each of {len(data)} records."
            )
        fold = np.unique(np.asarray(folds)[screening.kept], return_inverse=True)[1]
        check_range("the number of folds", fold.max() + 1, 2, MAX_FOLDS)
        return Split(screening, loading, fold, f"{fold.max() + 1} given folds")
    check_range("the number of folds", int(folds), 2, MAX_FOLDS)
    if not loading.any():
        raise InputError(
            "all records have the same loading (pattern of input powers), so none can be held out. "
            "Measure at least two input shapes, or give the records different `profile` values."
        )
    fold = balanced_folds(screening.sound, int(folds), seed)
    return Split(screening, loading, fold, f"{fold.max() + 1} folds by loading, seed {seed}")


def _fixed(data: Measurements, test: Measurements) -> Split:
    """The user's own split: train on all of `data`, and score on `test`."""
    screen(data).check()
    if len(data.units) == 1:
        test = name_units(test, data.units, None)
    screening = usable(Measurements.concatenate([data, test]), learning=False)
    fold = np.repeat([NEVER_TESTED, 0], [len(data), len(test)])[screening.kept]
    return Split(screening, loadings(screening.sound), fold, "the given test records")
