"""Settings that the optimizer moves stay within what their device can be set to."""

import pytest

from edfa_jax import InputError
from linkopt import Amplifier, Channels, Equalizer, Link


def limits(element):
    (context,) = Link(Channels(frequency_thz=[193, 194]), [element]).contexts
    return {item.key: (item.lower, item.upper) for item in element.variables(context)}


def test_a_range_bounds_a_freed_setting_and_frees_none():
    amplifier = Amplifier(gain_db=20, gain_range_db=(15, 26), tilt_range_db=(-1, 1))
    assert limits(amplifier) == {}
    assert limits(amplifier.replace(optimize_gain_db=(17, 40))) == {"gain_db": (17, 26)}


def test_a_stated_value_widens_the_range():
    ranges = {"attenuation_range_db": (1, 15), "optimize_attenuation_db": (0, 30)}
    assert limits(Equalizer(attenuation_db=[3, 18], **ranges)) == {"attenuation_db": (1, 18)}


def test_a_wish_that_the_device_cannot_meet_is_a_conflict():
    with pytest.raises(InputError, match=r"at least 28, against at most 26, the most that the dev"):
        limits(Amplifier(gain_db=20, gain_range_db=(15, 26), optimize_gain_db=(28, 30)))
