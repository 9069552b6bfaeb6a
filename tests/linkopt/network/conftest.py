"""One small ring, which nearly all tests of networks share, and so share its compiled code."""

import pytest

from linkopt import Amplifier, Channels, Fiber, Launch, Lightpath, Link, Network, NetworkLine, Node

PLAN = Channels(first_thz=193.0, spacing_ghz=100, count=4, slot_ghz=100)


def line_link(*lengths_km, **launch):
    """A booster, and spans whose amplifiers make up for their loss."""
    elements = [Amplifier(gain_db=18, noise_figure_db=5.5)]
    for km in lengths_km:
        elements += [Fiber(length_km=km), Amplifier(gain_db=0.2 * km, noise_figure_db=5)]
    return Link(PLAN, elements, Launch(**{"power_dbm": -18} | launch))


def ring_of(loss_db=10.0, **changes):
    """Three nodes in a ring, with a lightpath from each that goes two thirds of the way round."""
    routes = {"ac": "ABC", "ba": "BCA", "cb": "CAB", "ab": "AB"}
    stated = {
        "lines": [
            NetworkLine("A", "B", line_link(100, 110)),
            NetworkLine("B", "C", line_link(120)),
            NetworkLine("C", "A", line_link(70, 90)),
        ],
        "lightpaths": [
            Lightpath(name=name, route=list(route), frequency_thz=thz, required_gsnr_db=db)
            for (name, route), thz, db in zip(
                routes.items(), PLAN.grid_thz(), (15, 13, 14, 17), strict=True
            )
        ],
        "nodes": [Node(name=name, loss_db=loss_db) for name in "ABC"],
    }
    return Network(**stated | changes)


@pytest.fixture(scope="session")
def ring():
    return ring_of()


@pytest.fixture
def build():
    """`ring_of`, and `line_link` as its attribute `line`."""
    ring_of.line = line_link
    return ring_of
