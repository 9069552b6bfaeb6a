"""A gain that the models' errors could undo is named."""

from types import SimpleNamespace

import numpy as np
import pytest

from linkopt.reporting.headline import insignificant_gain


@pytest.mark.parametrize(
    ("objective", "given_db", "doubted"),
    [("flat", 0.76, True), ("flat", 11.8, False), ("min-gsnr", 0.76, False)],
)
def test_a_given_ripple_within_the_models_errors_is_named(objective, given_db, doubted):
    result = SimpleNamespace(
        objective=objective,
        summary={"ripple_db": 0.0},
        expected={"ripple_db": 0.6},
        intervals={"ripple_db": np.array([0.28, 1.15])},
        baselines={"given": SimpleNamespace(summary={"ripple_db": given_db}, meets_limits=True)},
    )
    assert bool(insignificant_gain(result)) == doubted
