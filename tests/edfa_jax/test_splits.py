"""No loading stands on both sides of a split."""

from dataclasses import replace

import numpy as np
import pytest

from edfa_jax import Measurements
from edfa_jax.splits import folds, loadings
from tests.edfa_jax import toy


@pytest.mark.parametrize("seed", range(5))
def test_remeasurements_stay_together_at_any_level(seed):
    data, random = toy.measure(40, seed), np.random.default_rng(seed)
    again = replace(data, input_dbm=data.input_dbm + random.normal(2, 0.04, data.lit.shape))
    both = Measurements.concatenate([data, again])
    fold = folds(both, 5, seed)
    assert (fold[:40] == fold[40:]).all()
    assert np.bincount(fold).tolist() == [16] * 5


def test_a_stated_profile_holds_different_shapes_together():
    data = replace(toy.measure(5), profile=np.array(["x", "y", "x", "", ""], object))
    number = loadings(data)
    assert number[0] == number[2]
    assert len(set(number)) == 4
