"""Error bars, and launches for links that are not fully known."""

import jax
import numpy as np
import pytest

from edfa_jax import InputError
from linkopt import Robust, evaluate, optimize, sample_link
from linkopt.search.robust import rank_weights


def spread_db(link):
    low, high = evaluate(link).intervals["signal_dbm"]
    return (high - low).mean()


def test_errors_of_one_unit_add_coherently_and_unknown_units_add_more(chain):
    one = {"model": "lumentum-roadm20", "units": ["rdm3-co1-preamp"]}
    single_db, repeated_db = spread_db(chain(1, **one)), spread_db(chain(4, **one))
    assert repeated_db == pytest.approx(4 * single_db, rel=0.15)
    assert spread_db(chain(1, model="lumentum-roadm20")) > single_db
    assert evaluate(chain()).intervals is None


def test_aging_and_loading_are_drawn_as_stated(chain):
    link = chain(4, {"fixed_thz": [193]}).replace(robust=Robust(aging_db=1, min_load=0.25))
    spectra = sample_link(link, -20, count=128)
    assert spectra.lit[:, link.fixed].all()
    assert 0.25 <= spectra.lit.mean(1).min() < 0.4
    assert spectra.lit.mean(1).max() > 0.9
    assert spectra.signal_dbm[spectra.lit].mean() == pytest.approx(-22, abs=0.2)


def test_robust_launch_holds_up_on_fresh_units(chain):
    link = chain(4, model="lumentum-roadm20").replace(robust=Robust(percentile=5))
    result = optimize(link)
    assert result.converged

    def low_db(launch_dbm):
        worst_db = sample_link(link, launch_dbm, count=512, seed=99).gsnr_db.min(1)
        return np.percentile(worst_db, 5)

    nominal = optimize(link, robust=False)
    assert nominal.robust is None
    assert low_db(result.launch_dbm) >= low_db(nominal.launch_dbm)
    assert result.robust["score"] == pytest.approx(low_db(result.launch_dbm), abs=0.15)
    assert result.robust["score"] >= max(result.robust["baselines"].values())


def test_aging_spans_call_for_more_power(chain):
    link = chain(4)
    aged = optimize(link.replace(robust=Robust(aging_db=2, draws=32)))
    assert aged.converged
    assert aged.launch_dbm.mean() > optimize(link).launch_dbm.mean() + 0.5


def test_rank_weights_give_the_percentile():
    assert rank_weights(1000, 10, 200) @ np.linspace(0, 1, 1000) == pytest.approx(0.1, abs=0.005)


@pytest.fixture
def uncertain(chain):
    """Unknown units, aging and part loads. Each test gets a new link, with nothing cached."""
    return chain(1, model="lumentum-roadm20").replace(robust=Robust(aging_db=1, min_load=0.5))


def test_a_batch_of_launches_and_a_traced_seed_are_refused(chain):
    with pytest.raises(InputError, match="vmap"):
        sample_link(chain(), np.zeros((2, 24)))
    with pytest.raises(InputError, match="`seed`"):
        jax.vmap(lambda seed: sample_link(chain(), seed=seed))(np.arange(2))


def test_draws_under_jit_and_vmap_equal_plain_ones(uncertain):
    def drawn(launch_dbm):
        return sample_link(uncertain, launch_dbm, count=8, seed=3)

    launches_dbm = np.array([np.linspace(-2, 0, 24), np.where(np.arange(24) == 5, np.nan, 1)])
    # The traced call comes first, so that it would leave tracers in the link's caches if it could.
    batch = jax.jit(jax.vmap(drawn))(launches_dbm)
    assert batch.gsnr_db.shape == (2, 8, 24) and not batch.lit[1, :, 5].any()
    assert batch.signal_dbm[0].std(0).min() > 0.05
    for traced, plain in zip(batch, drawn(launches_dbm[0]), strict=True):
        np.testing.assert_allclose(traced[0], plain, atol=1e-3)


def test_the_gradient_of_draws_matches_a_finite_difference(uncertain):
    def mean_gsnr_db(level_dbm):
        return sample_link(uncertain, level_dbm, count=8, seed=3).gsnr_db.mean()

    slope = jax.grad(mean_gsnr_db)(-3.0)
    assert slope > 0.3
    assert slope == pytest.approx((mean_gsnr_db(-2.9) - mean_gsnr_db(-3.1)) / 0.2, abs=2e-3)
