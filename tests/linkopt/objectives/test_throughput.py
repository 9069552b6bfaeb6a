"""Transceiver modes, and the search for the most throughput."""

from itertools import product

import numpy as np
import pytest

from edfa_jax import InputError
from linkopt import Mode, Receiver, evaluate, load, optimize, save, with_steps

MODES = [
    {"name": "200G", "rate_gbps": 200, "required_gsnr_db": 19.5},
    {"name": "300G", "rate_gbps": 300, "required_gsnr_db": 22.2},
    {"name": "poor", "rate_gbps": 250, "required_gsnr_db": 22.5},
]


def test_each_channel_carries_the_best_mode_that_it_has_the_margin_for(chain, tmp_path):
    save(chain(3).replace(receiver=Receiver(modes=MODES, margin_db=0.5)), tmp_path / "link.toml")
    result = evaluate(load(tmp_path / "link.toml"), np.linspace(-8, 4, 24))
    rate_gbps = np.select([result.gsnr_db >= 22.7, result.gsnr_db >= 20], [300, 200])
    assert set(rate_gbps) == {0, 200, 300}
    found = result.to_dict()
    assert found["mode"] == [f"{rate}G" if rate else None for rate in rate_gbps]
    assert found["margin_db"] == pytest.approx(
        result.gsnr_db - np.where(rate_gbps > 200, 22.2, 19.5)
    )
    assert result.summary["throughput_tbps"] == pytest.approx(rate_gbps.sum() / 1e3)
    assert "carry none of the `modes`" in result.warnings[0]


def test_a_mode_with_a_symbol_rate_is_for_those_channels_alone(chain, plan):
    modes = [Mode(rate_gbps=100 * gbd / 32, required_gsnr_db=9, baud_gbd=gbd) for gbd in (32, 64)]
    link = chain().replace(channels=plan.replace(baud_gbd=[32, 64] * 12))
    found = evaluate(link.replace(receiver=Receiver(modes=modes))).modes
    assert found["mode"] == ["100G", "200G"] * 12


def test_throughput_beats_the_other_objectives_and_its_baselines(chain):
    link = chain(launch={"total_dbm": 13}).replace(receiver=Receiver(modes=MODES))
    result = optimize(link, "throughput")
    others = [optimize(link, name) for name in ("min-gsnr", "capacity")]
    best_other = max(
        one.summary["throughput_tbps"] for one in (*others, *result.baselines.values())
    )
    assert result.converged
    assert result.summary["throughput_tbps"] > best_other
    assert result.modes["margin_db"].min() >= 0
    stepped = optimize(with_steps(link, 0.1), "throughput").summary["throughput_tbps"]
    assert stepped >= result.summary["throughput_tbps"] - 0.101


def test_throughput_equals_trying_every_assignment(chain, plan):
    needs_db = (19.5, 21.5)
    modes = [Mode(rate_gbps=100 * (2 + n), required_gsnr_db=db) for n, db in enumerate(needs_db)]
    link = chain(launch={"total_dbm": 3.5, "dark_thz": plan.grid_thz()[4:]})
    carried = []
    for levels in product((0, 1), repeat=4):
        wanted = Receiver(required_gsnr_db=np.resize(np.take(needs_db, levels), 24))
        if optimize(link.replace(receiver=wanted)).summary["min_margin_db"] >= 0:
            carried.append(0.8 + 0.1 * sum(levels))
    assert 0.8 < max(carried) < 1.2
    result = optimize(link.replace(receiver=Receiver(modes=modes)), "throughput")
    assert result.summary["throughput_tbps"] == pytest.approx(max(carried))


def test_missing_or_mistyped_modes_are_named(chain):
    with pytest.raises(InputError, match=r"under \[receiver\]"):
        optimize(chain(), "throughput")
    with pytest.raises(InputError, match=r"entry 2: unknown key `rate`"):
        Receiver(modes=[MODES[0], {"rate": 400, "required_gsnr_db": 17}])


def test_where_not_all_channels_can_be_served_most_are(chain):
    link = chain(launch={"total_dbm": 5})
    need_db = optimize(link).summary["min_gsnr_db"] + 0.5
    modes = [Mode(rate_gbps=200 + 100 * n, required_gsnr_db=need_db + 2 * n) for n in range(2)]
    result = optimize(link.replace(receiver=Receiver(modes=modes)), "throughput")
    served = int(24 / 10**0.05)  # They share the power of the rest.
    assert result.summary["throughput_tbps"] >= 0.2 * served


def test_coarse_steps_leave_throughput_ahead_of_the_other_objectives(chain):
    modes = [Mode(rate_gbps=100, required_gsnr_db=19), Mode(rate_gbps=200, required_gsnr_db=22.1)]
    link = with_steps(chain().replace(receiver=Receiver(modes=modes)), 1)
    best, *others = (
        optimize(link, name).summary["throughput_tbps"]
        for name in ("throughput", "min-gsnr", "capacity")
    )
    assert best >= max(others)
