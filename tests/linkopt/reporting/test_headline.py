"""A result leads with one figure, and compares it with the given launch's on the same footing."""

import json

import numpy as np
import pytest

import linkopt
from linkopt import Receiver
from linkopt.reporting import headline


def test_an_uncertain_optimum_is_compared_over_the_same_draws(chain, lumentum):
    link = chain(launch={"power_dbm": 1}, **lumentum)
    link = link.replace(receiver=Receiver(required_gsnr_db=15))
    best = linkopt.optimize(link)
    compared = best.comparison["min_margin_db"]
    assert compared["optimized"] == best.expected["min_margin_db"] != best.summary["min_margin_db"]
    assert compared["given"] == linkopt.evaluate(link).expected["min_margin_db"]
    before, after = (
        linkopt.sample_link(each, count=512, seed=link.robust.seed, conditions=False).gsnr_db.min(1)
        for each in (link, best.link)
    )
    ends_db = np.percentile(after - before, (5, 95))
    assert compared["change_interval"] == pytest.approx(ends_db, abs=0.002)

    text, (label,) = headline.headline(best), headline.exact_label(best)
    assert all(f"{compared[name]:.2f} dB" in text for name in ("given", "optimized", "change"))
    exact = f">{best.summary['min_margin_db']:.2f}<"
    for page in (best._repr_html_(), linkopt.report_html(best)):
        assert page.index(text) < page.index(label) < page.index(exact)


def test_a_link_with_no_uncertainty_has_one_footing(chain, command, tmp_path):
    linkopt.save(chain(), path := tmp_path / "link.toml")
    printed = command("linkopt", "optimize", path, "--objective", "flat", "-o", tmp_path)[1]
    result = json.loads((tmp_path / "result.json").read_text())
    given_db = result["baselines"]["given"]["summary"]["ripple_db"]
    ripple_db = result["summary"]["ripple_db"]
    assert result["comparison"]["ripple_db"] == {
        "given": given_db,
        "optimized": ripple_db,
        "change": pytest.approx(ripple_db - given_db, abs=1e-4),
        "change_interval": None,
    }
    assert f"{ripple_db:.2f} dB, against {given_db:.2f} dB" in printed.splitlines()[0]
    assert "exact" not in printed and "expect" not in printed


def test_an_evaluation_leads_with_the_figure_to_expect(chain, lumentum, command, tmp_path):
    linkopt.save(link := chain(**lumentum), path := tmp_path / "link.toml")
    first, result = command("linkopt", "evaluate", path)[1].splitlines()[0], linkopt.evaluate(link)
    assert f"{result.expected['min_gsnr_db']:.2f} dB" in first and first.count("dB") == 1
