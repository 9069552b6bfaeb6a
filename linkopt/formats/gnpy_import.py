"""A path through a GNPy network as a link."""

import copy
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files.output import PathLike
from edfa_jax.units import nm_to_thz, thz_to_nm, to_db, to_linear
from linkopt.cascade.link import Link, located
from linkopt.elements import Amplifier, Attenuator, Element, Equalizer, Fiber
from linkopt.fiber import REFERENCE_NM
from linkopt.formats.gnpy_network import Route, design_route, elements
from linkopt.spec.parts import Table
from linkopt.spec.sections import Channels, Launch, Physics, Receiver

AGREEMENT_DB = 0.05
_NOISELESS_DB = -100.0


def import_gnpy(
    topology: PathLike,
    source: str | None = None,
    destination: str | None = None,
    *,
    equipment: PathLike | Sequence[PathLike] = (),
    configs: Sequence[PathLike] = (),
    spectrum: PathLike | None = None,
    sim_params: PathLike | None = None,
    via: Sequence[str] = (),
    insert_amplifiers: bool = True,
) -> Link:
    """The link between two transceivers, after GNPy's automatic design.

    `equipment` is the library, or the library followed by extra ones; it defaults to GNPy's own.
    A warning says so if the link's GSNR is not GNPy's within 0.05 dB.
    """
    route = design_route(
        topology,
        source,
        destination,
        equipment=equipment if isinstance(equipment, list | tuple) else [equipment],  # type: ignore[list-item]
        configs=configs,
        spectrum=spectrum,
        sim_params=sim_params,
        via=via,
        insert_amplifiers=insert_amplifiers,
    )
    with located(str(topology)):
        link = _link(route)
    miss_db = np.abs(np.asarray(link.propagate().gsnr_db) - route.gsnr_db).max()
    if not miss_db <= AGREEMENT_DB:
        message = f"{topology}: the link's GSNR differs from GNPy's by up to {miss_db:.2f} dB."
        warnings.warn(message, InputWarning, stacklevel=2)
    return link


def _link(route: Route) -> Link:
    sent, path = route.spectrum, route.path
    parts: list[Element] = []
    add_drop_noise = np.zeros(sent.number_of_channels)
    for before, node, after in zip(path, path[1:-1], path[2:], strict=False):
        with located(f"`{node.uid}`"):
            if isinstance(node, elements.Roadm):
                parts.append(_equalizer(node, before.uid, after.uid, sent))
                osnr_db = node.get_impairment("roadm-osnr", sent.frequency, before.uid, after.uid)
                add_drop_noise += 0 if osnr_db is None else to_linear(-osnr_db.astype(float))
            elif isinstance(node, elements.Edfa):
                parts.append(_amplifier(node, node.uid, sent))
            elif isinstance(node, elements.Multiband_amplifier):
                bands = [band for band in node.amplifiers.values() if _inside(band, sent).any()]
                parts += [_amplifier(band, node.uid, sent) for band in bands]
            elif type(node) is elements.Fiber:
                parts.append(_fiber(node, route))
            elif isinstance(node, elements.Fused):
                parts.append(Attenuator(name=node.uid, loss_db=node.loss))
            else:
                raise InputError(f"a {type(node).__name__} inside a path is not modeled.")
    receiver = Receiver(
        transceiver_osnr_db=None if None in sent.tx_osnr else _short(sent.tx_osnr),
        add_drop_osnr_db=_short(-to_db(add_drop_noise)) if add_drop_noise.all() else None,
    )
    launch = Launch(power_dbm=_short(_launch_dbm(sent)))
    return Link(_channels(sent), parts, launch, Physics(raman=route.raman), receiver)


def _channels(sent: Any) -> Channels:
    frequency_thz, slot_ghz = (sent.frequency / 1e12).round(9), sent.slot_width[0] / 1e9
    baud_gbd = _short(sent.baud_rate / 1e9)
    if np.allclose(np.diff(frequency_thz) * 1000, slot_ghz):
        grid = {"first_thz": frequency_thz[0], "spacing_ghz": slot_ghz, "count": len(frequency_thz)}
        return Channels(**grid, baud_gbd=baud_gbd)
    return Channels(frequency_thz=frequency_thz, baud_gbd=baud_gbd)


def _launch_dbm(sent: Any) -> np.ndarray:
    return to_db(sent.tx_power * 1000)


def _equalizer(roadm: Any, before: str, after: str, sent: Any) -> Equalizer:
    """GNPy adds one offset per channel to every ROADM's target. Here it moves with the launch."""
    loss_db = roadm.get_impairment("roadm-maxloss", sent.frequency, before, after)
    return Equalizer(
        name=roadm.uid,
        insertion_loss_db=_short(loss_db),
        target_dbm=_short(roadm.get_per_degree_power(after, sent)),
        launch_reference_dbm=_short(_launch_dbm(sent) - sent.delta_pdb_per_channel),
    )


def _fiber(fiber: Any, route: Route) -> Fiber:
    params = fiber.params
    lumped_db = sum(lumped["loss"] for lumped in params.lumped_losses)
    if route.raman and lumped_db:
        warnings.warn(
            f"`{fiber.uid}`: its lumped losses are moved to the end of the span, which overstates "
            "Raman scattering slightly.",
            InputWarning,
            stacklevel=4,
        )
    loss: Any = params.loss_coef * 1000
    if loss.size > 1:
        loss = _table("frequency_thz", params.f_loss_ref / 1e12, loss)
    # GNPy states dispersion and area at a reference wavelength of its own; ours is 1550 nm.
    ratio = REFERENCE_NM / thz_to_nm(params.ref_frequency / 1e12)
    dispersion: Any = params.dispersion * 1e6
    slope = None if params.dispersion_slope is None else params.dispersion_slope / 1000
    if dispersion.size > 1:
        dispersion = _table("frequency_thz", params.f_dispersion_ref / 1e12, dispersion)
    elif slope is None:
        dispersion = _short(dispersion / ratio**2)
    else:
        dispersion = _short(dispersion + slope * REFERENCE_NM * (1 - 1 / ratio))
    area_um2 = 1e12 * params.effective_area_scaling(nm_to_thz(REFERENCE_NM) * 1e12)
    return Fiber(
        name=fiber.uid,
        length_km=_short(params.length / 1000),
        loss_db_per_km=loss if isinstance(loss, Table) else _short(loss),
        dispersion_ps_nm_km=dispersion,
        dispersion_slope_ps_nm2_km=slope,
        effective_area_um2=_short(area_um2),
        input_loss_db=_short(params.con_in + params.att_in),
        output_loss_db=_short(params.con_out + lumped_db),
    )


def _amplifier(edfa: Any, name: str, sent: Any) -> Amplifier:
    params, inside = edfa.params, _inside(edfa, sent)
    band_thz = (params.f_min / 1e12, params.f_max / 1e12)

    def curve(values: Sequence[float]) -> Any:
        if not np.ptp(values):
            return _short(values)
        grid_thz = np.linspace(*band_thz, len(values))
        if inside.all():
            return _table("frequency_thz", grid_thz, values)
        return np.interp(sent.frequency / 1e12, grid_thz, values).round(4)

    shape = {
        "noise_figure_ripple_db": curve(params.nf_ripple),
        "gain_ripple_db": curve(params.gain_ripple),
        "input_loss_db": edfa.in_voa,
        "output_loss_db": edfa.out_voa,
        "band_thz": None if inside.all() else band_thz,
    }
    return Amplifier(
        name=name,
        gain_db=_short(edfa.effective_gain),
        tilt_db=_short(edfa.tilt_target),
        max_output_dbm=params.p_max,
        noise_figure_db=_noise_figure(edfa, inside.sum(), sent.slot_width[inside][0]),
        tilt_band_thz=band_thz,
        dynamic_gain_tilt=curve(params.dgt),
        **{key: value for key, value in shape.items() if np.any(value)},
    )


def _noise_figure(edfa: Any, channels: int, slot_hz: float) -> float | Table:
    """GNPy's noise figure, tabulated over whichever of gain and input power it depends on."""
    probe = copy.copy(edfa)
    probe.nch, probe.slot_width, probe.pin_db = channels, slot_hz, 0.0
    if edfa.params.type_def.startswith("openroadm"):
        axis, attribute, points = "input_dbm", "pin_db", np.arange(-25, 25.1, 0.5)
    else:
        steps = np.r_[np.arange(-16, 9, 2), np.arange(-6, 2, 0.5)]
        kinks = [edfa.params.gain_min, edfa.params.gain_flatmax]
        axis, attribute = "gain_db", "effective_gain"
        points = np.unique(np.r_[edfa.effective_gain + steps, kinks].round(3))
    figures_db = []
    for point in points:
        setattr(probe, attribute, point)
        figures_db.append(max(probe._calc_nf(avg=True), _NOISELESS_DB))
    if not np.ptp(figures_db):
        return figures_db[0]
    return _table(axis, points, figures_db)


def _table(axis: str, points: Any, values: Any) -> Table:
    return Table(**{axis: np.round(points, 6)}, value=np.round(values, 5))


def _inside(edfa: Any, sent: Any) -> np.ndarray:
    return (sent.frequency >= edfa.params.f_min) & (sent.frequency <= edfa.params.f_max)


def _short(values: Any) -> Any:
    """Rounded, and as one number where all are the same."""
    values = np.round(np.asarray(values, float), 6) + 0.0
    return values if np.ptp(values) else values.flat[0]
