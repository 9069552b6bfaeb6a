"""Small links that share one channel plan, and so share compiled code."""

import pytest

from linkopt import Amplifier, Channels, Fiber, Launch, Link, repeat


@pytest.fixture
def plan():
    return Channels(first_thz=191.4, spacing_ghz=200, count=24)


@pytest.fixture
def chain(plan):
    """Build equal spans of 18 dB. Keywords go to the amplifiers."""

    def build(spans=5, launch=None, length_km=90, units=(), **settings):
        amplifier = Amplifier(**{"gain_db": 18, "noise_figure_db": 5} | settings)
        elements = repeat([Fiber(length_km=length_km), amplifier], count=spans, units=units)
        return Link(plan, elements, Launch(**launch or {}))

    return build


@pytest.fixture
def lumentum():
    """Keywords for `chain` that give it measured amplifiers."""
    return {"model": "lumentum-roadm20", "units": ("rdm1-co1-preamp", "rdm2-co1-preamp")}
