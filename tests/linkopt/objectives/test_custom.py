"""A user's own function as the objective."""

import jax.numpy as jnp
import numpy as np
import pytest

from edfa_jax import InputError
from linkopt import Robust, optimize, sample_link

WANTED_DB = np.zeros(8)


def margin_db(spectrum):
    return spectrum.gsnr_db[:8] - WANTED_DB


def test_an_array_that_changed_in_place_gives_a_new_launch(chain):
    for tilt_db in (1, 0):
        WANTED_DB[:] = np.linspace(-tilt_db, tilt_db, 8)
        result = optimize(chain(launch={"total_dbm": 5}), margin_db)
        assert result.converged
        assert np.ptp(margin_db(result)) < 0.01


def test_neither_a_constant_nor_an_idle_entry_moves_the_optimum(chain):
    link, constant = chain(), np.zeros(1)

    def raised(spectrum):
        return spectrum.gsnr_db + constant, 1e9, 1000 * (30 - spectrum.signal_dbm[0])

    best_db = optimize(link).gsnr_db.min()
    for constant[0] in (0, 1e3, -1e4):
        result = optimize(link, raised)
        assert result.converged
        assert result.gsnr_db.min() == pytest.approx(best_db, abs=0.003)
    constant[0] = -1e7
    with pytest.raises(InputError, match="Take the constant out"):
        optimize(link, raised)


def test_channels_that_are_dark_by_chance_do_not_score_zero(chain):
    result = optimize(chain(2).replace(robust=Robust(min_load=0.3, draws=16)), margin_db)
    spectra = sample_link(result.link, count=16)
    worst_db = np.where(spectra.lit, spectra.gsnr_db, np.inf)[:, :8].min(1)
    assert result.robust["score"] == pytest.approx(worst_db.mean(), abs=0.2)


@pytest.mark.parametrize(
    "function",
    [
        lambda spectrum: jnp.where(spectrum.gsnr_db > 22, 400, 200).sum(),
        lambda spectrum: np.asarray(spectrum.gsnr_db),
    ],
)
def test_a_function_with_no_gradient_is_refused(chain, function):
    with pytest.raises(InputError, match="no gradient"):
        optimize(chain(), function)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda spectrum: None, "no number"),
        (lambda spectrum: (spectrum.gsnr_db[:0], spectrum.osnr_db[1000:]), "no number"),
        (lambda spectrum: spectrum.gsnr_db[spectrum.lit], "mask"),
    ],
)
def test_a_function_that_gives_no_entries_is_refused(chain, function, cause):
    with pytest.raises(InputError, match=cause):
        optimize(chain(), function)
