"""The optimum of a network against SciPy, and within its limits."""

import numpy as np
import pytest
from scipy.optimize import minimize

import linkopt
from edfa_jax.errors import InputError


def test_the_optimum_is_that_of_scipy_around_evaluate(ring, build):
    """With 18 dB of loss, a launch can hardly exceed the one before it. SciPy is told so."""
    valid = np.isfinite(ring.launch_dbm)

    def slack_db(values):
        launch_dbm = np.zeros(valid.shape)
        launch_dbm[valid] = values[:-1]
        margin_db = linkopt.evaluate(ring, launch_dbm).margin_db
        return np.r_[margin_db - values[-1], -np.diff(launch_dbm[:3]).ravel()]

    limit, options = {"type": "ineq", "fun": slack_db}, {"eps": 0.01, "ftol": 1e-4}
    start = np.r_[np.full(7, -16.0), 0]
    truth = minimize(lambda x: -x[-1], start, constraints=limit, method="SLSQP", options=options)
    best = linkopt.optimize(build(loss_db=18.0))
    assert best.converged
    assert best.summary["min_margin_db"] == pytest.approx(truth.x[-1], abs=0.02)
    assert any("at most what reaches" in text for text in best.binding)
    assert not best.warnings


def test_steps_and_bounds_hold(ring):
    launch = {"max_dbm": -16.3, "step_db": 0.5}
    best = linkopt.optimize(ring.edited(lambda x: x.replace(launch=x.launch.replace(**launch))))
    launch_dbm = best.launch_dbm[np.isfinite(best.launch_dbm)]
    assert (launch_dbm % 0.5 == 0).all()
    assert launch_dbm.max() == -16.5


def test_live_lightpaths_are_protected_while_one_is_added(ring):
    *live, new = ring.lightpaths
    adding = ring.replace(lightpaths=[*live, new.replace(added=True, required_gsnr_db=25)])
    best = linkopt.optimize(adding.replace(live_change_db=0.05))
    assert best.load_change["survivors"] == 3
    assert best.load_change["largest_move_db"] == pytest.approx(0.05, abs=2e-3)
    assert best.load_change["largest_loss_db"] < 0.052
    assert best.margin_db[3] > best.baselines["given"].margin_db[3] + 0.5


def test_limits_in_conflict_are_named(build):
    def narrow(link):
        return link.replace(launch=link.launch.replace(min_dbm=-18.5, max_dbm=-17.5))

    with pytest.raises(InputError, match=r"(?s)limits conflict.*at most what reaches"):
        linkopt.optimize(build(loss_db=21.0).edited(narrow))


def test_a_search_over_aging_does_better_on_aged_networks(ring):
    """Each span gains up to 2 dB, so more power pays. The judge draws its own aged networks."""
    best = linkopt.optimize(ring.replace(robust=linkopt.Robust(aging_db=2, draws=32)))
    nominal, random, gains_db = linkopt.optimize(ring), np.random.default_rng(0), []

    def aged(link):
        extra = [
            {"input_loss_db": random.uniform(0, 2)} if x.distance_km else {} for x in link.elements
        ]
        return link.replace(
            elements=[x.replace(**y) for x, y in zip(link.elements, extra, strict=True)]
        )

    for _ in range(8):
        network = ring.edited(aged)
        worst_db = [
            linkopt.evaluate(network, np.nan_to_num(x.launch_dbm)).margin_db.min()
            for x in (best, nominal)
        ]
        gains_db.append(worst_db[0] - worst_db[1])
    assert best.converged
    assert np.mean(gains_db) > 0.02
    assert best.robust["score"] > best.robust["baselines"]["nominal"] + 0.02


def test_throughput_leaves_a_lightpath_without_modes_what_it_requires(ring):
    modes = [
        linkopt.Mode(rate_gbps=gbps, baud_gbd=32, required_gsnr_db=db)
        for gbps, db in ((100, 9), (200, 17))
    ]
    *others, plain = ring.lightpaths
    lightpaths = [*(each.replace(required_gsnr_db=None) for each in others), plain]
    network = ring.replace(lightpaths=lightpaths, receiver=linkopt.Receiver(modes=modes))
    best = linkopt.optimize(network, "throughput")
    assert best.baselines["given"].margin_db[-1] > 0 and best.margin_db[-1] >= 0
    assert not best.warnings
