"""Every number of a link as a pytree, and links in a row."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import linkopt
from edfa_jax import InputError
from linkopt import Amplifier, Attenuator, Channels, Equalizer, Fiber, Link, Table, evaluate

PLAN = Channels(frequency_thz=[191.9, 192, 192.1, 194, 195.5, 195.55], baud_gbd=[64] * 3 + [32] * 3)
MIXED = Link(
    PLAN,
    [
        Amplifier(gain_db=3, tilt_db=1, noise_figure_db=Table(gain_db=[0, 20], value=[8, 5])),
        Fiber(length_km=70, dispersion_slope_ps_nm2_km=0.06),
        Attenuator(loss_db=Table(frequency_thz=[191, 197], value=[1, 2])),
        Fiber(length_km=15),
        Amplifier(model="lumentum-roadm20", unit="rdm1-co1-preamp", gain_db=18),
        Equalizer(target_dbm=1.5, insertion_loss_db=0.4),
        Fiber(length_km=60, effective_area_um2=110),
        Amplifier(output_power_dbm=9, noise_figure_db=6),
    ],
)


def nudged(parameters, seed):
    """Every number up by a little, each channel by its own share."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda x: x + random.uniform(0, 0.01, x.shape) * (0.1 + abs(x)), parameters)


@pytest.fixture(scope="module")
def quality():
    def mean_gsnr_db(parameters):
        return MIXED.propagate(parameters=parameters).gsnr_db.mean()

    return jax.jit(jax.value_and_grad(mean_gsnr_db))


@pytest.mark.parametrize(
    ("group", "key", "step"),
    [
        ("fiber", "length_km", 0.5),
        ("fiber", "loss_db_per_km", 0.002),
        ("fiber", "effective_area_um2", 1),
        ("fiber", "dispersion_ps_nm_km", 0.3),
        ("amplifier", "gain_db", 0.05),
        ("amplifier", "noise_figure_db", 0.1),
        ("attenuator", "loss_db", 0.1),
        ("models", "lumentum-roadm20", 0.005),
    ],
)
def test_gradients_match_finite_differences_under_jit(quality, group, key, step):
    given, random = MIXED.parameters, np.random.default_rng(0)
    way = jax.tree.map(lambda x: step * random.uniform(0, 1, x.shape), given[group][key])

    def moved(sign):
        value = jax.tree.map(lambda x, dx: x + sign * dx.astype("f"), given[group][key], way)
        return float(quality(given | {group: given[group] | {key: value}})[0])

    slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, quality(given)[1][group][key], way)))
    assert abs(slope) > 1e-4
    assert slope == pytest.approx((moved(1) - moved(-1)) / 2, rel=0.02, abs=2e-5)


def test_a_link_can_state_and_save_the_parameters_that_it_ran_on(tmp_path):
    changed = nudged(MIXED.parameters | {"models": {}}, 1)
    linkopt.save(MIXED.with_parameters(changed), tmp_path / "link.toml")
    stated = evaluate(linkopt.load(tmp_path / "link.toml"))
    ran = jax.device_get(MIXED.spectra(parameters=changed))
    assert abs(ran.signal_dbm - MIXED.spectra().signal_dbm).max() > 0.05
    assert stated.along.signal_dbm == pytest.approx(ran.signal_dbm, abs=1e-3)
    assert stated.along.gsnr_db == pytest.approx(ran.gsnr_db, abs=1e-3)
    assert MIXED.with_parameters(MIXED.parameters) == MIXED


def test_changed_weights_become_the_links_model():
    changed = nudged({"models": MIXED.parameters["models"]}, 2)
    ran = np.asarray(MIXED.propagate(parameters=changed).signal_dbm)
    assert abs(ran - MIXED.propagate().signal_dbm).max() > 1e-3
    assert MIXED.with_parameters(changed).propagate().signal_dbm == pytest.approx(ran, abs=1e-4)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"fibre": {}}, "Did you mean `fiber`"),
        ({"fiber": {"lenght_km": 1}}, "Did you mean `length_km`"),
        ({"fiber": {"length_km": [1, 2]}}, "a row for each fiber"),
        ({"fiber": {"loss_db_per_km": [1, 2, 3]}}, "a row for each fiber"),
        ({"models": {"lumentum-roadm20": {"x": 1}}}, "no weights `x`"),
        ({"fiber": {"length_km": -5}}, "element 2 .*length_km"),
    ],
)
def test_wrong_parameters_are_named(parameters, cause):
    with pytest.raises(InputError, match=cause):
        MIXED.with_parameters(parameters)


@pytest.mark.parametrize("cut", [1, 5])
def test_two_links_in_a_row_equal_the_joined_link(cut):
    joined = MIXED.replace(receiver=linkopt.Receiver(transceiver_snr_db=25))
    first, second = (
        joined.replace(elements=part) for part in (MIXED.elements[:cut], MIXED.elements[cut:])
    )
    launch_dbm = np.array([[1, 2, 3, 0, -1, 2], [1, np.nan, 3, 0, -1, 2]])
    chained = jax.jit(lambda dbm: second.propagate(first.transmit(dbm)))(launch_dbm)
    for ours, whole in zip(chained, joined.propagate(launch_dbm), strict=True):
        assert jnp.allclose(ours, whole, rtol=0, atol=1e-4)


def test_light_of_other_channels_is_refused(chain):
    with pytest.raises(InputError, match=r"other `.channels.`"):
        MIXED.propagate(chain().transmit())
    with pytest.raises(InputError, match=r"use `link.transmit`"):
        MIXED.propagate(MIXED.propagate())


def test_observations_agree_with_the_evaluation_and_with_the_stated_settings():
    seen, result = jax.device_get(MIXED.observe()), evaluate(MIXED)
    assert seen.launch_dbm == pytest.approx(result.launch_dbm)
    assert seen.received.gsnr_db == pytest.approx(result.gsnr_db, abs=1e-3)
    assert seen.along.signal_dbm == pytest.approx(result.along.signal_dbm, abs=1e-3)
    for port in ("input_dbm", "output_dbm"):
        totals_dbm = [row[port] for row in result.amplifiers]
        assert seen.readings["amplifier"][port] == pytest.approx(totals_dbm, abs=1e-3)
    assert seen.settings["amplifier"]["gain_db"].tolist() == [3, 18, 0]
    assert seen.settings["equalizer"]["target_dbm"].tolist() == [[1.5] * 6]


def test_observations_follow_a_batch_of_launches_and_traced_parameters():
    launch_dbm = np.array([[0, 0, 0, 0, 0, 0], [1, np.nan, 1, 1, 1, 1]])

    def observed(gain_db):
        return MIXED.observe(launch_dbm, parameters={"amplifier": {"gain_db": gain_db}})

    seen = jax.device_get(jax.jit(observed)(np.array([4.0, 17, 9])))
    assert seen.along.gsnr_db.shape == (2, 8, 6) and seen.launch_dbm[1, 1] == -100
    # The last amplifier holds its output power, so it has no gain to set.
    assert seen.settings["amplifier"]["gain_db"].tolist() == [[4, 17, 0]] * 2
    readings = seen.readings["amplifier"]
    gains_db = readings["output_dbm"] - readings["input_dbm"]
    assert gains_db[:, 0] == pytest.approx([4, 4], abs=0.01)
    assert readings["output_dbm"][:, 2] == pytest.approx([9, 9], abs=1e-3)
