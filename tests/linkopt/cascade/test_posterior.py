"""A calibration's remaining errors: from an earlier release, and after the link is edited.

`released/` holds a link that release 0.4.0 calibrated on three simulated readings at its far end,
and the values that this release gave for it, with the 90% intervals of 32,768 draws.
"""

from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

import linkopt
from edfa_jax import InputError
from linkopt import Attenuator, Fiber, evaluate, sample_link

RELEASED = Path(__file__).parent / "released"
PAD = Attenuator(loss_db=2)


@pytest.fixture(scope="module")
def released():
    return linkopt.load(RELEASED / "calibrated-0.4.0.toml")


@pytest.fixture(scope="module")
def current(released, tmp_path_factory):
    """The same link as it is saved today, with each element's identity in its posterior."""
    posterior = replace(released.posterior, ids=tuple(released.contexts_by_id))
    link = released.replace(calibration=released.calibration.replace(posterior=posterior))
    linkopt.save(link, path := tmp_path_factory.mktemp("calibrated") / "link.toml")
    return linkopt.load(path)


def test_a_link_calibrated_by_an_earlier_release_keeps_its_intervals(released):
    then = np.genfromtxt(RELEASED / "calibrated-0.4.0.csv", delimiter=",", names=True)
    now = evaluate(released).to_dataframe()
    assert now["signal_dbm"].to_numpy() == pytest.approx(then["signal_dbm"], abs=1e-3)
    for best in ("signal_dbm", "gsnr_db"):
        low, high = best.replace("_", "_low_"), best.replace("_", "_high_")
        # Today's 512 draws place an end within 3% of the width, as one standard deviation.
        tolerance_db = 0.1 * (then[high] - then[low]).mean()
        for end in (low, high):
            reach_db = (now[end] - now[best]).to_numpy()
            assert reach_db == pytest.approx(then[end] - then[best], abs=tolerance_db)


@pytest.mark.parametrize("saved", ["released", "current"])
def test_the_errors_stay_with_their_elements_when_another_is_inserted(saved, request):
    link = request.getfixturevalue(saved)
    padded = link.replace(elements=[PAD, *link.elements])
    before, after = sample_link(link, 0), sample_link(padded, 2)
    assert before.gsnr_db.std(0).min() > 0.05
    assert after.signal_dbm == pytest.approx(before.signal_dbm, abs=2e-3)
    assert after.gsnr_db == pytest.approx(before.gsnr_db, abs=2e-3)


def test_a_new_fiber_needs_a_name_to_be_told_from_the_calibrated_ones(current):
    named = current.replace(elements=[Fiber(length_km=1, name="patch"), *current.elements])
    uncertain = named.posterior.vector(named.contexts_by_id).indices
    assert {address.element for address in uncertain} == set(current.contexts_by_id)
    with pytest.raises(InputError, match="other elements"):
        sample_link(current.replace(elements=[Fiber(length_km=1), *current.elements]))


def test_draws_of_a_calibrated_link_have_a_gradient(released):
    def received_dbm(launch_dbm):
        return sample_link(released, launch_dbm, count=8).signal_dbm.mean()

    assert jax.grad(received_dbm)(0.0) == pytest.approx(1, abs=0.02)
