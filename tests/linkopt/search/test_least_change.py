"""Among optima that are equally good, the one nearest the given settings is handed out."""

import numpy as np
import pytest

from edfa_jax.units import to_db, to_linear
from linkopt import Mode, Receiver, free_settings, optimize

SCORES_DB = {
    "min-gsnr": lambda result: result.gsnr_db.min(),
    "capacity": lambda result: to_db(1 + to_linear(result.gsnr_db)).mean(),
    "flat": lambda result: -np.ptp(result.signal_dbm),
}


def changes_db(result):
    return np.array([row["value"] - row["given"] for row in result.settings])


@pytest.fixture
def anywhere(monkeypatch):
    """`optimize` with the settings left wherever the solver stops."""

    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr("linkopt.search.optimization.nearest_to_given", lambda _, best: best)
            return optimize(*arguments)

    return run


@pytest.mark.parametrize("objective", SCORES_DB)
def test_five_like_spans_stay_near_their_settings_at_no_cost(chain, anywhere, objective):
    link = free_settings(chain())
    nearest, best = optimize(link, objective), anywhere(link, objective)
    assert nearest.converged
    assert SCORES_DB[objective](nearest) > SCORES_DB[objective](best) - 0.01
    assert changes_db(best).any()
    assert abs(changes_db(nearest)).max() < 0.02
    # The launch is then about the best one for the given settings.
    held = optimize(chain(), objective)
    assert SCORES_DB[objective](nearest) == pytest.approx(SCORES_DB[objective](held), abs=0.005)


def test_a_change_that_gains_is_made_and_one_that_does_not_is_left(chain, anywhere):
    """The spans lose 18 dB. No fiber follows the last amplifier, so its settings do not matter."""
    link = free_settings(chain(gain_db=16))
    nearest, best = optimize(link), anywhere(link)
    assert best.gsnr_db.min() - 0.01 < nearest.gsnr_db.min() < best.gsnr_db.min()
    assert np.linalg.norm(changes_db(nearest)) < 0.97 * np.linalg.norm(changes_db(best))
    *inline_db, last_db = changes_db(nearest).reshape(5, 2)
    assert [gain_db for gain_db, _ in inline_db] == pytest.approx([2] * 4, abs=0.4)
    assert not last_db.any()


def test_no_channel_loses_its_mode_to_a_smaller_change(chain, anywhere):
    modes = [Mode(rate_gbps=400 + step, required_gsnr_db=22 + step / 2) for step in range(2)]
    link = free_settings(chain(gain_db=17)).replace(receiver=Receiver(modes=modes))
    nearest, best = optimize(link, "throughput"), anywhere(link, "throughput")
    assert nearest.summary["throughput_tbps"] == best.summary["throughput_tbps"]
    assert np.linalg.norm(changes_db(nearest)) < np.linalg.norm(changes_db(best))
