"""The loss of fiber where the link does not state it."""

import numpy as np
import pytest

import linkopt
from linkopt import Channels, Fiber, Launch, Link, Physics, Pump, Table

PUMP_THZ = 206.75  # 1450 nm


def pumped(conventions=None, **keys):
    fiber = Fiber(length_km=100, pumps=[Pump(frequency_thz=PUMP_THZ, power_mw=300)], **keys)
    channels = Channels(frequency_thz=[192.0, 193.4, 195.0])
    return Link(channels, [fiber], Launch(power_dbm=-30), Physics(conventions=conventions))


def pump_loss_db_per_km(link):
    pump_mw = linkopt.evaluate(link).pumped_spans[0]["along"]["pumps_mw"][0]
    return 10 * np.log10(pump_mw[-1] / pump_mw[0]) / 100


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, 0.25),
        ({"loss_db_per_km": 0.16}, 0.2),
        ({"loss_db_per_km": [0.2, 0.2, 0.205]}, 0.251),
        (
            {"loss_db_per_km": Table(frequency_thz=[191, 193.4, 195], value=[0.2, 0.2, 0.205])},
            0.251,
        ),
        ({"loss_db_per_km": Table(frequency_thz=[191, 210], value=[0.21, 0.21])}, 0.21),
        ({"pump_loss_db_per_km": 0.22}, 0.22),
        ({"conventions": "gnpy"}, 0.2),
    ],
)
def test_a_pump_loses_what_is_stated_or_else_what_real_fiber_does(keys, expected):
    assert pump_loss_db_per_km(pumped(**keys)) == pytest.approx(expected, abs=0.002)


def test_gnpys_level_loss_is_named():
    assert "pump_loss_db_per_km" in " ".join(linkopt.evaluate(pumped("gnpy")).warnings)


def test_a_link_that_states_changed_losses_keeps_its_pumps_loss():
    link = pumped()
    changed = {"fiber": {"loss_db_per_km": np.array([[0.21, 0.2, 0.22]])}}
    stated = link.with_parameters(changed).propagate().signal_dbm
    np.testing.assert_allclose(stated, link.propagate(parameters=changed).signal_dbm, atol=0.002)


def test_standard_fiber_loses_more_in_the_s_and_o_bands_unless_its_loss_is_stated():
    def loss_db(**keys):
        channels = Channels(frequency_thz=[193.4, 202.6, 228.8])  # 1550, 1480 and 1310 nm
        physics = Physics(raman=False, nonlinear=False)
        link = Link(channels, [Fiber(length_km=100, **keys)], physics=physics)
        return -link.propagate(0.0).signal_dbm

    np.testing.assert_allclose(loss_db(), [20, 22.3, 35], rtol=0.02)
    np.testing.assert_allclose(loss_db(loss_db_per_km=0.2), 20, atol=1e-3)
