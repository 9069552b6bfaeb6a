"""Converting a path that GNPy has designed and propagated into a link, element by element.

`light` is GNPy's spectral information throughout, in SI units. docs/gnpy.md has a table of what
each element becomes.
"""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import nm_to_thz, thz_to_nm, to_db, to_linear
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier, Attenuator, Element, Equalizer, Fiber
from linkopt.formats.gnpy.design import (
    FORWARD,
    PMD_COEF_TO_PS_SQRT_KM,
    Transmission,
    amplifiers_of,
    is_pumped,
    pump_powers_mw,
)
from linkopt.formats.gnpy.installed import DEFAULT_RAMAN_COEFFICIENT, elements
from linkopt.formats.gnpy.roadms import impairment, overlooked_noise, roadm_noise, roadm_pmd_ps
from linkopt.formats.gnpy.transceivers import LibraryMode
from linkopt.physics.silica import REFERENCE_NM
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ, Table
from linkopt.spec.sections import Channels, Launch, Physics, Receiver

TRANSMITTER_RANGE_DBM = (-10.0, 1.0)
"""What high-power 400G ZR+ pluggables can be set to. It stands in where a library states none."""
_NOISE_FIGURE_LIMIT_DB = 100.0
"""GNPy's noise models can run to infinity, so their tables are clipped here, beyond any effect."""
NOISELESS_OSNR_DB = 200.0
"""Stands for a channel with no noise, since a link file holds finite numbers only."""
_LOWEST_DBM, _HIGHEST_DBM = -80.0, 40.0
"""No channel comes near these, so a target or a limit beyond them acts as they do."""
_NOISE_OFFSETS_DB = np.arange(-25, 20.1, 0.25)
"""How far from the operating point a noise figure is tabulated.

A judgment: wider than the optimizer is likely to move a gain or a power.
"""
_NOISE_TOLERANCE_DB = 0.005
"""How closely that table follows GNPy. A judgment: a tenth of `design.AGREEMENT_DB`."""

_GNPY_KEYS = {
    "length_km": "`length` in km",
    "loss_db_per_km": "`loss_coef`",
    "dispersion_ps_nm_km": "`dispersion` in ps/(nm·km)",
    "dispersion_slope_ps_nm2_km": "`dispersion_slope` in ps/(nm²·km)",
    "effective_area_um2": "`effective_area` in µm², or the one that `gamma` implies",
    "pmd_ps_sqrt_km": "`pmd_coef` in ps/√km",
    "pmd_ps": "`pmd` or `roadm-pmd` in ps",
    "pdl_db": "`pdl` or `roadm-pdl`",
    "margin_db": "`sys_margins`",
    "input_loss_db": "`in_voa`, or `con_in` plus `att_in`",
    "output_loss_db": "`out_voa` or `con_out`",
    "extra_loss_db": "`loss`",
    "loss_db": "`loss`",
    "position_km": "`position`",
    "pumps": "`raman_pumps`",
    "power_mw": "`power` in mW",
    "temperature_k": "`temperature`",
    "raman_gain": "`raman_coefficient`",
    "offset_thz": "`frequency_offset` in THz",
    "gain_per_w_km": "`g0` in 1/(W·km)",
    "reference_thz": "`reference_frequency` in THz",
    "gain_db": "`gain_target`, as designed",
    "tilt_db": "`tilt_target`",
    "max_output_dbm": "`p_max`",
    "gain_ripple_db": "`gain_ripple`",
    "noise_figure_ripple_db": "`nf_ripple`",
    "dynamic_gain_tilt": "`dgt`",
    "band_thz": "`f_min` and `f_max` in THz",
    "gain_range_db": "`gain_min` and `gain_flatmax`",
    "insertion_loss_db": "`roadm-maxloss`",
    "target_dbm": "`target_pch_out_db`, or the power that its other forms give",
    "launch_reference_dbm": "`tx_power_dbm` less `delta_pdb`",
    "power_dbm": "`tx_power_dbm`",
    "first_thz": "`f_min` in THz",
    "frequency_thz": "a frequency in THz",
    "spacing_ghz": "`slot_width` in GHz",
    "slot_ghz": "`slot_width` in GHz",
    "baud_gbd": "`baud_rate` in GBd",
    "transceiver_osnr_db": "`tx_osnr`",
    "add_drop_osnr_db": "`add_drop_osnr` or `roadm-osnr`",
}
"""For error messages: what GNPy's files call each key of a link file."""


def to_link(sent: Transmission, offered: list[LibraryMode]) -> Link:
    """The path as a link under GNPy's own conventions, with no modes yet.

    The library's `offered` modes give the transmitters' range.
    """
    light, path = sent.spectrum, sent.crossed
    parts: list[Element] = []
    for index, node in enumerate(path[1:-1], 1):
        with in_gnpy_words(f"`{node.uid}`: "):
            if isinstance(node, elements.Roadm):
                way = (path[index - 1].uid, path[index + 1].uid)
                parts.append(_equalizer(node, way, light))
            elif isinstance(node, elements.Fiber):
                parts.append(_fiber(node))
            elif isinstance(node, elements.Fused):
                parts.append(_attenuator(node))
            else:
                pairs = zip(amplifiers_of(sent.path[index]), amplifiers_of(node), strict=True)
                parts += [_amplifier(*pair, light) for pair in pairs if pair[1].nch]
    with in_gnpy_words(""):
        receiver = Receiver(
            transceiver_osnr_db=_osnr_db(to_linear(-light.tx_osnr.astype(float))),
            add_drop_osnr_db=_osnr_db(roadm_noise(path, light.frequency)),
            **_unless_zero(margin_db=path[-1].params.system_margin),
        )
        launch = _launch(path, light, offered)
        physics = Physics(raman=sent.raman, conventions="gnpy")
        return Link(_channels(light), parts, launch, physics, receiver)


def with_real_equipment(link: Link, sent: Transmission) -> Link:
    """An imported link with the accurate physics, and without what GNPy assumes in its favor.

    Add and drop noise counts wherever the transceivers stand, and a fiber with one figure for its
    loss no longer has that loss at its pumps too.
    """
    center_hz = sent.spectrum.frequency
    noise = roadm_noise(sent.path, center_hz) + sum(overlooked_noise(sent.path, center_hz).values())
    unstated = [node.uid for node in sent.path if assumes_pump_loss(node)]
    return link.replace(
        elements=[
            part.replace(pump_loss_db_per_km=None) if part.name in unstated else part
            for part in link.elements
        ],
        physics=Physics(),
        receiver=link.receiver.replace(add_drop_osnr_db=_osnr_db(noise)),
    )


def assumes_pump_loss(node: Any) -> bool:
    """Whether an element has pumps, and GNPy gives them the one loss that is stated for signals."""
    return is_pumped(node) and node.params.loss_coef.size == 1


@contextmanager
def in_gnpy_words(place: str) -> Iterator[None]:
    """Reword errors with GNPy's keys, which the user wrote, in place of a link file's."""
    try:
        yield
    except InputError as error:
        message = re.sub(r"`(\w+)`", lambda key: _GNPY_KEYS.get(key[1], key[0]), str(error))
        raise InputError(place + message) from None


def _channels(light: Any) -> Channels:
    """The channel plan, as an even grid where it is one."""
    frequency_thz, gap_ghz = (light.frequency / 1e12).round(9), light.slot_width[0] / 1e9
    widths = {
        "baud_gbd": _compact(light.baud_rate / 1e9),
        "slot_ghz": _compact(light.slot_width / 1e9),
    }
    if np.allclose(np.diff(frequency_thz) * 1000, gap_ghz, rtol=0, atol=1e-6):
        grid = {"first_thz": frequency_thz[0], "spacing_ghz": gap_ghz, "count": len(frequency_thz)}
        return Channels(**grid, **widths)
    return Channels(frequency_thz=frequency_thz, **widths)


def _launch(path: list[Any], light: Any, offered: list[LibraryMode]) -> Launch:
    """The stated launch, limited to what transmitters give and add ports take.

    The limits are widened where the stated launch is outside them already.
    """
    power_dbm = _launch_dbm(light)
    min_dbm, max_dbm = np.transpose([_transmitter_range_dbm(offered, b) for b in light.baud_rate])
    if isinstance(path[1], elements.Roadm):
        way = (path[0].uid, path[2].uid)
        max_dbm = np.minimum(
            max_dbm, impairment(path[1], "roadm-pmax", way, light.frequency, np.inf)
        )
    return Launch(
        power_dbm=_compact(power_dbm),
        min_dbm=_compact(np.minimum(min_dbm, power_dbm)),
        max_dbm=_compact(np.maximum(max_dbm, power_dbm)),
    )


def _transmitter_range_dbm(offered: list[LibraryMode], baud_hz: float) -> tuple[float, float]:
    """The range common to the offered modes of the nearest symbol rate, where they state one."""
    modes = [mode.values for mode in offered]
    gap_hz = min((abs(mode["baud_rate"] - baud_hz) for mode in modes), default=0)
    nearest = [mode for mode in modes if abs(mode["baud_rate"] - baud_hz) == gap_hz]
    lows_dbm, highs_dbm = (
        [mode[key] for mode in nearest if mode[key] is not None]
        for key in ("tx_channel_power_min_dbm", "tx_channel_power_max_dbm")
    )
    low_dbm, high_dbm = TRANSMITTER_RANGE_DBM
    return max(lows_dbm, default=low_dbm), min(highs_dbm, default=high_dbm)


def _launch_dbm(light: Any) -> np.ndarray:
    """The transmitters' power per channel, from GNPy's spectral information in W."""
    return to_db(light.tx_power * 1000)


def _osnr_db(noise: np.ndarray) -> Any:
    """The OSNR for each channel's ratio of noise to signal, or None if there is no noise."""
    return _compact(-to_db(noise.clip(to_linear(-NOISELESS_OSNR_DB)))) if noise.any() else None


def _equalizer(roadm: Any, way: tuple[str, str], light: Any) -> Equalizer:
    """A ROADM as an equalizer, for the light that goes this `way` through it.

    GNPy adds one offset per channel to every ROADM's target. In the link it moves with the launch.
    """
    target_dbm = np.minimum(roadm.get_per_degree_power(way[1], light), _HIGHEST_DBM)
    range_dbm: Any = None
    if roadm.get_roadm_path(*way).path_type == "drop":
        low_dbm = impairment(roadm, "roadm-pmin", way, light.frequency, _LOWEST_DBM).max()
        high_dbm = impairment(roadm, "roadm-pmax", way, light.frequency, _HIGHEST_DBM).min()
        if low_dbm > _LOWEST_DBM or high_dbm < _HIGHEST_DBM:
            range_dbm = np.sort([low_dbm, high_dbm]).clip(_LOWEST_DBM, _HIGHEST_DBM)
    return Equalizer(
        name=roadm.uid,
        insertion_loss_db=_compact(impairment(roadm, "roadm-maxloss", way, light.frequency, 0)),
        target_dbm=_compact(target_dbm),
        launch_reference_dbm=_compact(_launch_dbm(light) - light.delta_pdb_per_channel),
        target_range_dbm=range_dbm,
        **_unless_zero(
            pmd_ps=roadm_pmd_ps(roadm, way, light.frequency),
            pdl_db=impairment(roadm, "roadm-pdl", way, light.frequency, 0),
        ),
    )


def _attenuator(fused: Any) -> Attenuator:
    """A splice as an attenuator. GNPy allows a negative loss, which only `extra_loss_db` takes."""
    if fused.loss < 0:
        return Attenuator(name=fused.uid, loss_db=0, extra_loss_db=fused.loss)
    return Attenuator(name=fused.uid, loss_db=fused.loss)


def _fiber(fiber: Any) -> Fiber:
    """GNPy's fiber as ours, with its connectors, lumped losses and pumps."""
    params = fiber.params
    lumped = [(lump["position"], lump["loss"]) for lump in params.lumped_losses]
    extras: dict[str, Any] = {
        "lumped_losses": [{"position_km": km, "loss_db": db} for km, db in sorted(lumped)],
        "raman_gain": _raman_gain(params),
    }
    if is_pumped(fiber):
        pumps = zip(fiber.raman_pumps, pump_powers_mw(fiber), strict=True)
        extras |= {"pumps": [_pump(*pair) for pair in pumps], "temperature_k": fiber.temperature}
        if not np.ptp(params.loss_coef):
            extras["pump_loss_db_per_km"] = _compact(params.loss_coef * 1000)
    # GNPy states dispersion and area at a reference wavelength of its own; ours is 1550 nm.
    ratio = REFERENCE_NM / thz_to_nm(params.ref_frequency / 1e12)
    dispersion, slope = params.dispersion * 1e6, params.dispersion_slope
    if slope is None:
        dispersion /= ratio**2
    else:
        slope = _compact(slope / 1000)
        dispersion += slope * REFERENCE_NM * (1 - 1 / ratio)
    area_um2 = 1e12 * params.effective_area_scaling(nm_to_thz(REFERENCE_NM) * 1e12)
    return Fiber(
        name=fiber.uid,
        length_km=_compact(params.length / 1000),
        loss_db_per_km=as_curve(params.f_loss_ref / 1e12, params.loss_coef * 1000),
        dispersion_ps_nm_km=_compact(dispersion),
        dispersion_slope_ps_nm2_km=slope,
        effective_area_um2=_compact(area_um2),
        pmd_ps_sqrt_km=_compact(params.pmd_coef * PMD_COEF_TO_PS_SQRT_KM),
        input_loss_db=_compact(params.con_in + params.att_in),
        output_loss_db=_compact(params.con_out),
        **{key: value for key, value in extras.items() if value},
    )


def _pump(pump: Any, power_mw: float) -> dict[str, Any]:
    """One of GNPy's Raman pumps as a link file's table, at the given power."""
    direction = "forward" if pump.propagation_direction == FORWARD else "backward"
    frequency_thz = _compact(pump.frequency / 1e12)
    return {"frequency_thz": frequency_thz, "power_mw": _compact(power_mw), "direction": direction}


def _raman_gain(params: Any) -> dict[str, Any] | None:
    """The fiber's own Raman gain spectrum, or None if it has GNPy's default for silica."""
    normalized, offset_hz = params.raman_coefficient
    usual, stated = DEFAULT_RAMAN_COEFFICIENT, params.asdict()["raman_coefficient"]
    silica = usual["gamma_raman"] / usual["reference_frequency"]
    own = normalized[offset_hz >= 0]  # NaN at offsets where a very large core guides nothing.
    if len(own) == len(silica) and not (abs(own - silica) > 1e-4 * silica).any():
        return None
    return {
        "offset_thz": np.divide(stated["frequency_offset"], 1e12).round(6),
        "gain_per_w_km": np.multiply(stated["g0"], 1000).round(6),
        "reference_thz": _compact(stated["reference_frequency"] / 1e12),
    }


def _amplifier(designed: Any, edfa: Any, light: Any) -> Amplifier:
    """GNPy's amplifier as an ideal one with the same ripple, tilt and noise figure.

    `designed` gives the gain setting. `edfa` is the same amplifier after the light has crossed it.
    Its PMD and PDL count only for the channels in its band.
    """
    params, own = edfa.params, np.isin(light.frequency, edfa.channel_freq)
    band_thz = np.clip([params.f_min / 1e12, params.f_max / 1e12], LOWEST_THZ, HIGHEST_THZ)

    def curve(values: Sequence[float]) -> Any:
        return as_curve(np.linspace(params.f_min, params.f_max, len(values)) / 1e12, values)

    shape = {
        "noise_figure_ripple_db": curve(params.nf_ripple),
        "gain_ripple_db": curve(params.gain_ripple),
        "input_loss_db": edfa.in_voa,
        "output_loss_db": edfa.out_voa,
    }
    return Amplifier(
        name=edfa.uid,
        gain_db=_compact(designed.effective_gain),
        tilt_db=_compact(edfa.tilt_target),
        max_output_dbm=params.p_max,
        noise_figure_db=_noise_figure(edfa),
        band_thz=band_thz,
        dynamic_gain_tilt=curve(params.dgt) if np.ptp(params.dgt) else None,
        gain_range_db=(min(params.gain_min, params.gain_flatmax), params.gain_flatmax),
        **{key: value for key, value in shape.items() if value},
        **_unless_zero(pmd_ps=own * params.pmd * 1e12, pdl_db=own * params.pdl),
    )


def _noise_figure(edfa: Any) -> float | Table:
    """GNPy's noise figure, tabulated over whichever of gain and input power it depends on."""
    by_input = edfa.params.type_def.startswith("openroadm")
    axis, attribute = ("channel_input_dbm", "pin_db") if by_input else ("gain_db", "effective_gain")
    probe, operating = copy.copy(edfa), round(getattr(edfa, attribute), 3)
    kinks = [] if by_input else [edfa.params.gain_min, edfa.params.gain_flatmax]
    points = np.unique(np.r_[operating + _NOISE_OFFSETS_DB, kinks].round(3))
    figures_db = np.empty(len(points))
    for index, point in enumerate(points):
        setattr(probe, attribute, point)
        figures_db[index] = probe._calc_nf(avg=True)
    figures_db = figures_db.clip(-_NOISE_FIGURE_LIMIT_DB, _NOISE_FIGURE_LIMIT_DB)
    if not np.ptp(figures_db):
        return figures_db[0]
    kept = _select_breakpoints(points, figures_db, points == operating)
    points -= to_db(edfa.nch) if by_input else 0
    return Table(**{axis: points[kept].round(3)}, value=figures_db[kept].round(4))


def _select_breakpoints(points: np.ndarray, values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """A mask of the points to keep, so that straight lines between them give all the values.

    `kept` marks the points that must stay. The worst point is added until all are within tolerance.
    """
    kept[[0, -1]] = True
    while True:
        error = abs(np.interp(points, points[kept], values[kept]) - values)
        if not error.max() > _NOISE_TOLERANCE_DB:
            return kept
        kept[error.argmax()] = True


def as_curve(frequency_thz: np.ndarray, values: Any) -> Any:
    """One number where the values are all the same, or else a table within our frequencies."""
    if not np.ptp(values):
        return _compact(values)
    order = np.argsort(frequency_thz)
    points_thz = np.unique(frequency_thz.clip(LOWEST_THZ, HIGHEST_THZ).round(6))
    values = np.interp(points_thz, frequency_thz[order], np.asarray(values)[order])
    return Table(frequency_thz=tuple(points_thz), value=values.round(5))


def _unless_zero(**values: Any) -> dict[str, Any]:
    """These values as a link file should state them, without those that are 0 for all channels."""
    return {key: _compact(value) for key, value in values.items() if np.any(value)}


def _compact(values: Any) -> Any:
    """Values as a link file should state them: rounded, and one number if all are the same."""
    values = np.round(np.asarray(values, float), 6) + 0.0
    return values if np.ptp(values) > 0 else values.flat[0]
