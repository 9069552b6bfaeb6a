"""A BER or a Q-factor is read as the GSNR at which `evaluate` gives it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import erfc

import edfa_jax
from edfa_jax.errors import InputError
from linkopt import Launch, Receiver
from linkopt.cascade.propagation import propagate_given
from linkopt.evaluation.margins import error_rates
from linkopt.telemetry.reading import read_telemetry
from tests.linkopt.telemetry.small_line import THZ, codes, line, long, sweep

CURVE = {"osnr_db": [14, 18, 22, 26, 30], "ber": [4e-2, 5e-3, 2e-4, 8e-6, 1e-6]}
BY_CURVE = {"name": "curve", "rate_gbps": 200, "back_to_back": CURVE, "max_ber": 2e-2}
BY_LIMIT = {"name": "limit", "rate_gbps": 400, "required_osnr_db": 20, "max_ber": 1.25e-2}
PENALTIES = {
    "tx_osnr_db": 34,
    "dispersion_penalty": {"at": [0, 10_000], "penalty_db": [0, 2]},
    "power_penalty": {"at": [-20, 0], "penalty_db": [3, 0]},
}


def table(prefix, values):
    return pd.DataFrame({f"{prefix}_{thz}": [x] for thz, x in zip(THZ, values, strict=True)})


@pytest.mark.parametrize(
    ("modulation", "mode", "ideal"),
    [
        (["8qam", "16qam", "64qam"], None, True),
        ("16qam", {"rate_gbps": 400, "required_gsnr_db": 12} | PENALTIES, True),
        (None, BY_LIMIT | {"modulation": "16qam"} | PENALTIES, False),
        (None, BY_CURVE | PENALTIES, False),
    ],
)
def test_the_round_trip_through_evaluate(modulation, mode, ideal):
    receiver = Receiver(modes=[mode] if mode else [], transceiver_osnr_db=30)
    link = line(modulation, receiver=receiver, launch=Launch(power_dbm=[-9, -7, -5]))
    received = propagate_given(link).received
    ber, q_db = error_rates(link, received)
    for source in (table("ber", ber), table("q", q_db), long(*sweep(0, "", "ber", ber))):
        read = read_telemetry(link, source)
        assert_allclose(read.readings.value_db[0], received.gsnr_db, atol=1e-4)
        assert read.ideal_receiver == ideal


def test_qpsk_follows_its_closed_form():
    snr_db = np.array([6.0, 9.8, 15.0])
    source = table("ber", erfc(np.sqrt(10 ** (snr_db / 10) / 2)) / 2)
    read = read_telemetry(line(None), source, map={"modulation": "QPSK"})
    assert_allclose(read.readings.value_db[0], snr_db, atol=1e-4)
    with pytest.raises(InputError, match=r"193 THz cannot be read without its modulation"):
        read_telemetry(line(None), source)


def test_modes_that_disagree_must_be_told_apart():
    link = line(receiver=Receiver(modes=[BY_CURVE, BY_LIMIT]))
    source = long((0, "a", "ber", 193.0, 5e-3), (0, "b", "ber", 193.1, 1.25e-2))
    with pytest.raises(InputError, match=r'modes curve, limit.*`mode = "curve"`'):
        read_telemetry(link, source)
    devices = {"a": "receiver", "b": {"element": "receiver", "mode": "limit"}}
    read = read_telemetry(link, source, map={"mode": "curve", "devices": devices})
    assert_allclose(read.readings.value_db[0, :2] + 10 * np.log10(4), [18, 20], atol=1e-4)
    other_rate = line(receiver=Receiver(modes=[BY_CURVE, BY_LIMIT | {"baud_gbd": 64}]))
    assert read_telemetry(other_rate, source).readings.size == 1


def test_a_receiver_counts_once_and_a_bound_not_at_all():
    link = line(receiver=Receiver(modes=[BY_CURVE]))
    source = long(
        *sweep(0, "", "ber", [5e-3, 0, None]),
        *sweep(900, "", "ber", [1e-9, 0, None]),
        *(row for at in (2, 902) for row in sweep(at, "", "gsnr_db", [7, 8, 9])),
        *sweep(1, "", "q_db", [5, None, None]),
        *sweep(0, "", "osnr_db", [20, 20, 20]),
    )
    read = read_telemetry(link, source)
    gsnr_db = read.readings.value_db[read.readings.monitor == 1]
    by_ber = [18 - 10 * np.log10(4), np.nan, np.nan]
    assert_allclose(gsnr_db, [by_ber, [np.nan, 8, 9], [np.nan, 8, 9]], atol=1e-4)
    assert (len(read.monitors), codes(read)) == (2, ["only_bounds"])


def test_a_ber_is_written_and_read_back(tmp_path):
    data = edfa_jax.Measurements.from_arrays(THZ, [[0, 0, 0]], ber=[[1.23e-9, np.nan, 0.02]])
    edfa_jax.write_measurements(data, tmp_path / "ber.csv")
    assert_allclose(edfa_jax.read_measurements(tmp_path / "ber.csv").ber, data.ber, rtol=1e-6)
