"""What new settings would cost the services that GNPy's planner can route.

`gnpy-path-request` sends each service alone, under an even comb of its own mode. The noise of a
route is the sum of the noise of its lines. So if no line adds more noise to any channel of any
comb, by whichever way the comb arrives, then no service loses, whatever its route.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.units import to_db, to_linear
from linkopt.formats.gnpy.design import (
    DesignedNetwork,
    amplifiers_of,
    converged_raman,
    is_pumped,
    simulation,
)
from linkopt.formats.gnpy.files import errors_in
from linkopt.formats.gnpy.installed import (
    automatic_nch,
    create_arbitrary_spectral_information,
    elements,
    find_elements_common_range,
    is_in_band,
)
from linkopt.formats.gnpy.lines import REACH_LINES, GnpyLine, Routes, copied, is_roadm
from linkopt.formats.gnpy.roadms import impairment

_SPARSE_SPACING_HZ = 200e9
"""The widest spacing that is checked.

A judgment: a comb this sparse has little interference, so it loses most where a power is lowered.
"""
_NEGLIGIBLE_NOISE = 1e-5
"""A floor under a line's noise over the signal, so that a noiseless line can be compared.

A judgment: 50 dB below the signal, where a transmitter alone has ten times more.
"""
_POWER_DIGITS = 3
"""Powers in dBm are rounded to this many decimals, so that like routes share cached results."""
_PUMPED_STEPS_M = {"solver_spatial_resolution": 200, "result_spatial_resolution": 1000}
"""The Raman solver's steps for a pumped line.

A judgment: they are coarse for speed, since a line is only compared with itself and the solver's
error cancels.
"""

ChangedLines = Mapping[tuple[str, str], GnpyLine]
"""Lines with new settings, by their names."""


@dataclass(frozen=True, eq=False)
class Comb:
    """A set of channels that GNPy sends. Each `Any` is one number, or one for each channel.

    Attributes:
        center_hz: The channels' frequencies.
        baud_hz: Their symbol rate.
        slot_hz: Their slot width.
        launch_dbm: The transmitters' power.
        offset_db: What each channel adds to the target of every ROADM.
        raman: Whether GNPy computes Raman scattering.
        receiver_range_dbm: The received powers that the transceiver's mode accepts.
    """

    center_hz: np.ndarray
    baud_hz: Any
    slot_hz: Any
    launch_dbm: Any
    offset_db: Any
    raman: bool
    receiver_range_dbm: tuple[float, float] = (-np.inf, np.inf)


class _LineOutput(NamedTuple):
    """A comb at the end of a line. A channel that an amplifier's band has cut off is NaN.

    Attributes:
        power_dbm: Each channel's power.
        noise: The noise that this line alone added to each channel, over its signal.
    """

    power_dbm: np.ndarray
    noise: np.ndarray


class Services:
    """Every service that a network's library and topology allow.

    Args:
        designed: The network before any change.
        raman: Whether the exported simulation settings have Raman scattering. Services are
            judged under these and under the network's own.
    """

    def __init__(self, designed: DesignedNetwork, *, raman: bool) -> None:
        self._designed, self._routes = designed, Routes(designed.network)
        flags = dict.fromkeys([bool(designed.settings["raman_params"]["flag"]), raman])
        self._combs = [comb for flag in flags for comb in _combs(designed, raman=flag)]
        self._leading_to = cache(self._routes.leading_to)
        self._equalized, self._carried = cache(self._equalize), cache(self._carry)

    def losses_db(self, lines: Sequence[GnpyLine], changed: ChangedLines) -> Iterator[float]:
        """The most that a channel loses on a line, for each comb and each way in and out.

        Args:
            lines: The lines to judge, as designed. Those that follow are judged too, as far as
                the power on them changes.
            changed: The lines that have new settings, among these or not.
        """
        for line in lines:
            if not is_roadm(line.start) and not is_roadm(line.end):
                continue  # Only its own transmitters can reach it.
            for comb in self._combs:
                for route in self._leading_to(line):
                    yield from self._losses_onward_db(comb, route, changed, REACH_LINES)

    def noise(self, comb: Comb, route: Sequence[GnpyLine]) -> np.ndarray:
        """The noise that a route's lines add to each channel, over its signal."""
        added = [light.noise for light in self._send(comb, route)]
        return _NEGLIGIBLE_NOISE + np.sum(added, axis=0)

    def _losses_onward_db(
        self, comb: Comb, route: list[GnpyLine], changed: ChangedLines, reach: int
    ) -> Iterator[float]:
        """Yield the worst channel's loss on a route's last line, and on those that follow.

        A following line is judged only if the change alters what enters it, and at most `reach`
        lines on. The loss is infinite where a receiver's power leaves its range.
        """
        new_route = [changed.get(line.name, line) for line in route]
        before, after = self._send(comb, route)[-1], self._send(comb, new_route)[-1]
        loss_db = to_db((after.noise + _NEGLIGIBLE_NOISE) / (before.noise + _NEGLIGIBLE_NOISE))
        loss_db[np.isnan(after.noise)] = np.inf  # At powers far too high, GNPy finds no GSNR.
        yield float(loss_db[~np.isnan(before.noise)].max(initial=-np.inf))
        if not is_roadm(route[-1].end):
            if (_is_received(comb, before) & ~_is_received(comb, after)).any():
                yield np.inf
        elif reach:
            for line in self._routes.following(route):
                old = self._equalized(comb, route[-1].ingress, line, before.power_dbm.tobytes())
                new = self._equalized(comb, route[-1].ingress, line, after.power_dbm.tobytes())
                if old != new:
                    yield from self._losses_onward_db(comb, [*route, line], changed, reach - 1)

    def _send(self, comb: Comb, route: Sequence[GnpyLine]) -> list[_LineOutput]:
        """A comb's state after each line of a route.

        Most ways into a line end at the same powers, so results are cached with the powers as
        bytes.
        """
        power_dbm, ingress = np.full(len(comb.center_hz), comb.launch_dbm, float), ""
        lights = []
        for line in route:
            launched = self._equalized(comb, ingress, line, power_dbm.tobytes())
            lights.append(self._carried(comb, line.parts, launched))
            power_dbm, ingress = lights[-1].power_dbm, line.ingress
        return lights

    def _equalize(self, comb: Comb, ingress: str, line: GnpyLine, arriving: bytes) -> bytes:
        """The powers that the node at the start of a line sends into it."""
        power_dbm = np.frombuffer(arriving).copy()
        if is_roadm(line.start):
            way = (ingress, line.egress)
            for key in ("roadm-pmd", "roadm-pdl"):  # GNPy takes no channel that lacks these.
                stated = impairment(line.start, key, way, comb.center_hz, np.nan)
                power_dbm[np.isnan(stated)] = np.nan
            if (lit := ~np.isnan(power_dbm)).any():
                light = spectral_information(comb, power_dbm)
                power_dbm[lit] = line.start(light, degree=line.egress, from_degree=ingress).pch_dbm
        return power_dbm.round(_POWER_DIGITS).tobytes()

    def _carry(self, comb: Comb, parts: tuple[Any, ...], launched: bytes) -> _LineOutput:
        """Propagate a comb through a line's elements. `launched` is its powers in dBm, as bytes."""
        launched_dbm = np.frombuffer(launched)
        power_dbm, noise = np.full((2, len(launched_dbm)), np.nan)
        lit = ~np.isnan(launched_dbm) & self._in_band(comb, parts)
        if lit.any():
            raman = {"flag": comb.raman, **converged_raman(comb.center_hz / 1e12, pumped=False)}
            if any(map(is_pumped, parts)):
                raman |= {"flag": True, **_PUMPED_STEPS_M}
            with errors_in(self._designed.files.topology.path), simulation({"raman_params": raman}):
                light = spectral_information(comb, np.where(lit, launched_dbm, np.nan))
                for node in parts:
                    light = copied(node)(light)  # Saturation would leave its mark on the gain.
                power_dbm[lit], noise[lit] = light.pch_dbm, to_linear(-light.gsnr_db)
        return _LineOutput(power_dbm, noise)

    def _in_band(self, comb: Comb, parts: tuple[Any, ...]) -> np.ndarray:
        """Which channels lie within every amplifier's band and every fiber's table of loss."""
        inside = np.ones(len(comb.center_hz), bool)
        if any(map(amplifiers_of, parts)):
            bands = find_elements_common_range(parts, self._designed.library)
            inside &= np.any([is_in_band(comb.center_hz, comb.slot_hz, b) for b in bands], axis=0)
        for node in parts:
            if isinstance(node, elements.Fiber) and node.params.loss_coef.size > 1:
                known_hz = node.params.f_loss_ref
                inside &= (known_hz.min() <= comb.center_hz) & (comb.center_hz <= known_hz.max())
        return inside


def spectral_information(comb: Comb, power_dbm: np.ndarray) -> Any:
    """A comb as GNPy's own signal, free of noise. Channels whose power is NaN are left out."""

    def of_lit(values: Any) -> np.ndarray:
        return np.broadcast_to(values, power_dbm.shape)[~np.isnan(power_dbm)]

    return create_arbitrary_spectral_information(
        of_lit(comb.center_hz),
        pch=to_linear(of_lit(power_dbm)) / 1000,
        baud_rate=of_lit(comb.baud_hz),
        slot_width=of_lit(comb.slot_hz),
        delta_pdb_per_channel=of_lit(comb.offset_db),
        tx_osnr=np.inf,
    )


def _combs(designed: DesignedNetwork, *, raman: bool) -> list[Comb]:
    """The combs to check: the reference loads, and every mode of the library at three spacings.

    Those are the mode's closest spacing, the reference spacing and a wide one.
    """
    loads, reference = designed.library["SI"], designed.request
    default_dbm = float(to_db(reference.tx_power * 1000))
    anything = (-np.inf, np.inf)
    found = [
        (load.f_min, load.f_max, load.spacing, load.baud_rate, default_dbm, 0, anything)
        for load in loads.values()
    ]
    for transceiver in designed.library.get("Transceiver", {}).values():
        band_hz = (transceiver.frequency["min"], transceiver.frequency["max"])
        for mode in transceiver.mode:
            launch_dbm = _stated(mode, "tx_channel_power_max_dbm", default_dbm)
            received_dbm = (
                _stated(mode, "rx_channel_power_min_dbm", -np.inf),
                _stated(mode, "rx_channel_power_max_dbm", np.inf),
            )
            signal = (mode["baud_rate"], launch_dbm, mode["equalization_offset_db"], received_dbm)
            for spacing_hz in (_SPARSE_SPACING_HZ, 0, reference.spacing):
                found.append((*band_hz, max(spacing_hz, mode["min_spacing"]), *signal))
    combs = []
    for low_hz, high_hz, step_hz, baud_hz, launch_dbm, offset_db, range_dbm in dict.fromkeys(found):
        center_hz = low_hz + step_hz * np.arange(automatic_nch(low_hz, high_hz, step_hz))
        combs.append(Comb(center_hz, baud_hz, step_hz, launch_dbm, offset_db, raman, range_dbm))
    return combs


def _stated(mode: dict[str, Any], key: str, default: float) -> float:
    """A value of a transceiver mode, or the default if the library leaves it out."""
    return default if mode[key] is None else mode[key]


def _is_received(comb: Comb, light: _LineOutput) -> np.ndarray:
    """A mask of the channels within their mode's range of received power, as the planner needs."""
    low_dbm, high_dbm = comb.receiver_range_dbm
    return (low_dbm <= light.power_dbm) & (light.power_dbm <= high_dbm)
