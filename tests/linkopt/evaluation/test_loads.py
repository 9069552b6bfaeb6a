"""Dark channels, changes of load, and the figures to expect."""

import numpy as np
import pytest

from edfa_jax import InputError
from linkopt import evaluate, report_html

LIT = np.arange(24) >= 20


def test_dropping_channels_reports_how_far_the_survivors_move(chain, lumentum):
    link = chain(launch={"total_dbm": 5}, **lumentum)
    result, full, few = evaluate(link, lit=LIT), link.propagate(), link.propagate(lit=LIT)
    change_db = result.load_change["signal_change_db"]
    assert np.isnan([result.gsnr_db[~LIT], change_db[~LIT]]).all()
    assert change_db[LIT] == pytest.approx(
        np.subtract(few.signal_dbm, full.signal_dbm)[LIT], abs=1e-4
    )
    low_db, high_db = result.intervals["signal_change_db"][:, LIT]
    assert (low_db < change_db[LIT]).all()
    assert (change_db[LIT] < high_db).all()
    assert result.summary["min_gsnr_db"] == pytest.approx(float(few.gsnr_db[LIT].min()), abs=1e-4)
    assert evaluate(link, np.where(LIT, link.launch_dbm, np.nan)).summary == result.summary
    assert "lit before move by up to" in report_html(result)


def test_a_light_load_is_checked_against_the_measured_range(chain, lumentum):
    link = chain(launch={"power_dbm": -30}, **lumentum)
    alone = evaluate(link, lit=np.arange(24) == 5)
    assert alone.excursions[0]["value"] == pytest.approx(-48, abs=0.01)
    assert "below the measured range" in alone.warnings[0]


def test_the_figure_to_expect_lies_in_its_interval_and_below_the_exact_models(chain):
    result = evaluate(chain(model="lumentum-roadm20"))
    low_db, high_db = result.intervals["ripple_db"]
    assert low_db < result.expected["ripple_db"] < high_db
    assert result.expected["ripple_db"] > result.summary["ripple_db"]
    assert evaluate(chain()).expected is None


@pytest.mark.parametrize(
    ("launch", "named"),
    [
        ({"dark_thz": [193.1]}, "`dark_thz` names 193.1 THz"),
        ({"dark_thz": [193], "added_thz": [193]}, "both `dark_thz` and `added_thz`"),
    ],
)
def test_a_load_that_cannot_be_is_refused(chain, launch, named):
    with pytest.raises(InputError, match=named):
        chain(launch=launch)
