"""The keys that calibration fits, against closed forms."""

import numpy as np
import pytest

from edfa_jax import InputError
from linkopt import Amplifier, Channels, Fiber, Link

PLAN = Channels(frequency_thz=[193.0, 193.1])


def test_extra_interference_is_that_of_a_larger_nonlinear_coefficient():
    def snr_db(**second):
        fiber = Fiber(length_km=40, effective_area_um2=80, gamma_per_w_km=1.3)
        span = [fiber.replace(**second)] * 2 + [Amplifier(gain_db=16, noise_figure_db=5)]
        return Link(PLAN, span * 2).propagate(3).snr_nli_db

    larger_db = snr_db(gamma_per_w_km=1.3 * 10**0.1)
    np.testing.assert_allclose(snr_db(extra_interference_db=2), larger_db, atol=0.005)


def test_a_noise_figure_follows_its_slope():
    plain = Amplifier(gain_db=18, noise_figure_db=5)
    sloped = plain.replace(noise_figure_slope=0.2, noise_figure_input_dbm=-17)
    launch_dbm = np.array([[-20.0], [-15.0], [0.0]]) - 10 * np.log10(2) + 3
    before, after = (Link(PLAN, [x]).propagate(launch_dbm).osnr_db for x in (plain, sloped))
    np.testing.assert_allclose((before - after)[:, 0], [0, 1, 2.4], atol=0.001)
    with pytest.raises(InputError, match="state both"):
        plain.replace(noise_figure_slope=0.2)
