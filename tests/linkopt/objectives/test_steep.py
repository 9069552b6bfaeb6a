"""Objectives and constraints that span many orders of magnitude, as a bit error ratio does."""

import re

import jax
import numpy as np
import pytest
from scipy.special import erfcinv

from edfa_jax import InputError
from edfa_jax.units import to_db, to_linear
from linkopt import Constraint, optimize


def ber(received):
    return jax.scipy.special.erfc((to_linear(received.gsnr_db) / 4) ** 0.5) / 2


def gsnr_db_at(ratio):
    return to_db(4 * erfcinv(2 * ratio) ** 2)


def least_ber(received):
    return -ber(received)


def least_power(received):
    return -received.signal_dbm.mean()


@pytest.mark.parametrize("launch_dbm", [-25, -10, 10])
def test_the_least_error_ratio_is_at_the_best_gsnr_from_any_launch(chain, launch_dbm):
    truth, result = optimize(chain()), optimize(chain(launch={"power_dbm": launch_dbm}), least_ber)
    assert result.converged
    assert result.gsnr_db.min() == pytest.approx(truth.gsnr_db.min(), abs=0.005)
    flat_db = truth.baselines["flat"].gsnr_db.min()
    assert result.baselines["flat"].gsnr_db.min() == pytest.approx(flat_db, abs=0.01)
    assert "total_held" not in [each.code for each in result.diagnostics]


@pytest.mark.parametrize("launch_dbm", [-25, 0])
@pytest.mark.parametrize("bound", [1e-2, 1e-10])
def test_a_small_bound_is_met_for_its_size_from_any_launch(chain, launch_dbm, bound):
    link = chain(launch={"power_dbm": launch_dbm})
    result = optimize(link, least_power, constraints=[Constraint(ber, upper=bound)])
    assert result.converged
    assert 0.98 * bound < np.max(ber(result)) < 1.002 * bound
    assert result.gsnr_db == pytest.approx(gsnr_db_at(bound), abs=0.05)


def test_a_bound_out_of_reach_is_refused_with_the_best_value(chain):
    link, limit = chain(launch={"power_dbm": -15}), Constraint(ber, upper=1e-35)
    with pytest.raises(InputError, match="conflict") as caught:
        optimize(link, least_power, constraints=[limit])
    best = float(re.search(r"reached is (\S+)\)", str(caught.value))[1])
    assert gsnr_db_at(best) == pytest.approx(optimize(chain()).gsnr_db.min(), abs=0.005)
    assert not re.search("dB|amplifier", str(caught.value))
