"""Converting a link's fiber into an element of a GNPy topology, for an export."""

from collections import Counter
from typing import Any

import numpy as np

from edfa_jax.units import thz_to_nm, to_linear
from linkopt.elements import Fiber
from linkopt.formats.gnpy.design import BACKWARD, FORWARD, PMD_COEF_TO_PS_SQRT_KM
from linkopt.formats.gnpy.spectrum import LitChannels
from linkopt.physics.silica import GAMMA_UM2_PER_W_KM, REFERENCE_NM, inverse_area
from linkopt.spec.curves import HIGHEST_THZ, LOWEST_THZ, Table, sample

_INSIDE_KM = 1e-5
"""GNPy takes no lumped loss at the very end of a fiber."""


def fiber_record(
    fiber: Fiber, channels: LitChannels, con_in_db: float, con_out_db: float
) -> dict[str, Any]:
    """A fiber's `type`, `params` and `operational` in a topology, with these connector losses."""
    lumps: Any = Counter()
    for lump in fiber.lumped_losses:
        position_km = min(max(lump.position_km, _INSIDE_KM), fiber.length_km - _INSIDE_KM)
        lumps[round(position_km, 6)] += lump.loss_db
    params = {
        "length": fiber.length_km,
        "length_units": "km",
        "loss_coef": _loss_coefficient(fiber, channels),
        "con_in": round(con_in_db, 4),
        "con_out": round(con_out_db, 4),
        "effective_area": _area_um2(fiber) * 1e-12,
        "pmd_coef": _pmd_coefficient(fiber, channels),
        **_dispersion(fiber, channels),
    }
    if lumps:
        params["lumped_losses"] = [{"position": km, "loss": db} for km, db in sorted(lumps.items())]
    if fiber.raman_gain or fiber.raman_strength != 1 or _area_um2(fiber) != fiber.area_um2:
        params["raman_coefficient"] = _raman_coefficient(fiber)
    if not fiber.pumps:
        return {"type": "Fiber", "params": params}
    operational = pump_operational(fiber, channels, params["con_out"])
    return {"type": "RamanFiber", "params": params, "operational": operational}


def pump_operational(fiber: Fiber, channels: LitChannels, con_out_db: Any) -> dict[str, Any]:
    """A pumped fiber's `operational`, with powers that give the link's inside the fiber.

    GNPy takes `con_out` off every pump, whereas a link takes off the loss at the pump's own end.
    """
    pumps = []
    # GNPy gives one pump another's thermal noise unless the forward ones come first.
    for pump in sorted(fiber.pumps, key=lambda pump: pump.direction != "forward"):
        forward = pump.direction == "forward"
        port = fiber.input_loss_db if forward else fiber.output_loss_db
        port_db = np.interp(pump.frequency_thz, channels.frequency_thz, channels.sample(port))
        share = fiber.pump_efficiency * to_linear(con_out_db - port_db)
        pumps.append(
            {
                "frequency": round(pump.frequency_thz * 1e12),
                "power": round(float(pump.power_mw * share) / 1000, 7),
                "propagation_direction": FORWARD if forward else BACKWARD,
            }
        )
    return {"temperature": fiber.temperature_k, "raman_pumps": pumps}


def _area_um2(fiber: Fiber) -> float:
    """The effective area from which GNPy derives the fiber's nonlinear coefficient."""
    area_um2 = GAMMA_UM2_PER_W_KM / fiber.gamma_per_w_km if fiber.gamma_per_w_km else fiber.area_um2
    return area_um2 * 10 ** (-fiber.extra_interference_db / 20)


def _pmd_coefficient(fiber: Fiber, channels: LitChannels) -> float:
    """GNPy's `pmd_coef` in s/√m, with the largest of the fiber's own `pmd_ps` spread along it."""
    lumped = channels.sample(fiber.pmd_ps).max() / np.sqrt(fiber.length_km or np.inf)
    return round(float(np.hypot(fiber.pmd_ps_sqrt_km, lumped)) / PMD_COEF_TO_PS_SQRT_KM, 18)


def _loss_coefficient(fiber: Fiber, channels: LitChannels) -> Any:
    """GNPy's `loss_coef` in dB/km: one number, or a table if the loss depends on frequency.

    A table reaches over all frequencies, since GNPy also looks outside the channels.
    """
    context, pump_thz = (
        channels.link.contexts[0],
        np.array([pump.frequency_thz for pump in fiber.pumps]),
    )
    loss, at_pumps = fiber.loss_curve(context), fiber.loss_at_pumps(pump_thz, context).round(6)
    if fiber.pump_loss_db_per_km is not None:
        at_pumps[:] = fiber.pump_loss_db_per_km
    if isinstance(loss, float) and (at_pumps == loss).all():
        return loss
    known_thz = loss.points()[0] if isinstance(loss, Table) else channels.link.frequency_thz
    known = (known_thz, sample(loss, known_thz))
    points_thz = np.union1d(known_thz, [LOWEST_THZ, HIGHEST_THZ, *channels.frequency_thz[[0, -1]]])
    table = dict(zip(points_thz.tolist(), np.interp(points_thz, *known).tolist(), strict=True))
    table |= dict(zip(pump_thz.tolist(), at_pumps.tolist(), strict=True))
    frequency_thz, values = zip(*sorted(table.items()), strict=True)
    return {"frequency": [round(thz * 1e12) for thz in frequency_thz], "value": values}


def _dispersion(fiber: Fiber, channels: LitChannels) -> dict[str, float]:
    """GNPy's `dispersion` and `dispersion_slope`, in SI units.

    GNPy's files hold no table of dispersion, so a table becomes the nearest straight line.
    """
    dispersion: Any = fiber.dispersion_ps_nm_km
    slope = fiber.dispersion_slope_ps_nm2_km
    if not isinstance(dispersion, float):
        offset_nm = thz_to_nm(channels.frequency_thz) - REFERENCE_NM
        basis = np.c_[np.ones(len(offset_nm)), offset_nm]
        dispersion, slope = np.linalg.lstsq(basis, channels.sample(dispersion))[0].tolist()
    sloped = {} if slope is None else {"dispersion_slope": slope * 1000}
    return {"dispersion": dispersion * 1e-6, **sloped}


def _raman_coefficient(fiber: Fiber) -> dict[str, Any]:
    """GNPy's `raman_coefficient`: the Raman gain over the two waves' mean area, in 1/(W·m)."""
    offset_thz, gain, reference_thz = fiber.medium
    wave_thz = np.maximum(reference_thz - np.r_[0, offset_thz], LOWEST_THZ)
    areas_um2 = 1 / inverse_area(fiber.area_um2, wave_thz)
    per_w_km = fiber.raman_strength * np.array(gain) / ((areas_um2[0] + areas_um2[1:]) / 2)
    return {
        "reference_frequency": round(reference_thz * 1e12),
        "frequency_offset": [round(thz * 1e12) for thz in offset_thz],
        "g0": (per_w_km / 1000).tolist(),
    }
