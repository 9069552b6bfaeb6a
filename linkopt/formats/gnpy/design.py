"""Running GNPy itself: its automatic design, routing and propagation.

`compare_with_gnpy` checks a link's result against that propagation. GNPy's objects have no type
hints, so they appear here as `Any`: a `node` is one of its network elements, and a `path` a list of
them from one transceiver to another.
"""

import copy
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from typing import Any

import numpy as np

from edfa_jax.errors import InputError, suggest
from edfa_jax.progress import task
from edfa_jax.units import to_db, to_linear
from linkopt.formats.gnpy.files import GnpyFiles, errors_in
from linkopt.formats.gnpy.installed import (
    FrequencyBand,
    SimParams,
    automatic_nch,
    compute_constrained_path,
    designed_network,
    elements,
    find_band_name,
    json_io,
    networkx,
    propagate,
)
from linkopt.physics.light import Spectrum
from linkopt.spec.sections import MAX_CHANNELS

ANALYTIC = "gn_model_analytic"
FORWARD, BACKWARD = "coprop", "counterprop"
DEGREE_TARGETS = (
    "per_degree_pch_out_db",
    "per_degree_psd_out_mWperGHz",
    "per_degree_psd_out_mWperSlotWidth",
)
"""A ROADM's target for one degree: in dBm, or in mW per GHz of symbol rate or of slot."""
PMD_COEF_TO_PS_SQRT_KM = 1e12 * 1000**0.5
"""A fiber's `pmd_coef` is in s/√m."""
_ONE_BAND_THZ = 5.2
"""A load up to this wide counts as one band. A judgment: a little over the C band's width."""
_STEP_M = {"one band": 10_000, "wide band": 2000, "pumps": 20}
"""At these steps GNPy's Raman solver is within about 0.01 dB. Its time grows with their number."""
MAX_FIBER_KM = 50_000
"""The longest fiber taken, since GNPy's design splits one into spans however many that takes.

A judgment: it is longer than any cable, and catches most lengths in meters stated as kilometers.
"""
AGREEMENT_DB = 0.05
"""A link that differs from GNPy by more than this gets a warning.

A judgment: a little above the 0.02 dB within which GNPy's examples import (docs/figures.md).
"""
_NOISELESS_DB = 70.0
"""A GSNR above this counts as this, so that two noiseless results agree. A judgment."""


@dataclass(frozen=True)
class DesignedNetwork:
    """A network with every amplifier chosen and set, as `gnpy-transmission-example` leaves it.

    Attributes:
        files: The files that it was designed from.
        library: GNPy's equipment library.
        network: GNPy's directed graph of elements.
        request: GNPy's path request, which holds the channels to send.
        settings: The simulation settings, with every default filled in.
        log: The warnings that GNPy logged while designing.
    """

    files: GnpyFiles
    library: dict[str, Any]
    network: Any
    request: Any
    settings: dict[str, Any]
    log: list[str]

    @property
    def power_mode(self) -> bool:
        """Whether gains were set from span losses, whatever the topology states."""
        return self.library["Span"]["default"].power_mode

    @property
    def offered_channels(self) -> int:
        """How many channels are sent, before the amplifiers' bands cut some off."""
        request = self.request
        stated = request.initial_spectrum
        return (
            len(stated) if stated else automatic_nch(request.f_min, request.f_max, request.spacing)
        )

    def route(self, source: str | None, destination: str | None, via: Sequence[str]) -> list[Any]:
        """The elements from one transceiver to another, by the shortest way through `via`."""
        with errors_in(self.files.topology.path), simulation({}):
            first, last = _ends(self.network, source, destination)
            if via:
                stops = [_named(name, list(self.network), "element") for name in via]
                path = _through(self.network, [first, *stops, last])
            else:
                request = copy.copy(self.request)
                request.source, request.destination = first.uid, last.uid
                request.nodes_list, request.loose_list = [last.uid], ["STRICT"]
                path = compute_constrained_path(self.network, request)
            if not path:
                through = f" through {', '.join(via)}, in that order" if via else ""
                raise InputError(f"no line leads from `{first.uid}` to `{last.uid}`{through}.")
        return path

    def transmit(self, path: list[Any], **raman_params: Any) -> "Transmission":
        """Propagate along a path, with the analytic interference whatever the settings name."""
        raman, crossed = self.raman_params(path, **raman_params), copy.deepcopy(path)
        with errors_in(self.files.topology.path), simulation({"raman_params": raman}):
            spectrum = propagate(crossed, self.request, self.library)
        return Transmission(path, crossed, spectrum, bool(raman["flag"]))

    def raman_params(self, nodes: list[Any], **changes: Any) -> dict[str, Any]:
        """The settings of GNPy's Raman solver, which is turned on if these elements have pumps."""
        raman = self.settings["raman_params"] | changes
        if not raman["flag"] and any(map(is_pumped, nodes)):  # GNPy's own command stops here.
            return {"flag": True, **converged_raman(np.zeros(1), pumped=True)}
        return raman

    def notes(self, path: list[Any]) -> list[str]:
        """GNPy's own warnings, where they are about this path or a library entry left unused."""
        topics = ["duplicate equipment entry", *(re.escape(node.uid) for node in path[1:-1])]
        about = re.compile(rf"""(?<![^\s"'])({"|".join(topics)})(?![^\s"',:])""")
        return [f"GNPy: {note}" for note in dict.fromkeys(self.log) if about.search(note)]


@dataclass(frozen=True)
class Transmission:
    """What GNPy finds on one path.

    Attributes:
        path: The elements as designed.
        crossed: The same after the light has crossed them, with any gain that saturation has cut.
        spectrum: GNPy's spectral information, at the receiver.
        raman: Whether Raman scattering was computed.
    """

    path: list[Any]
    crossed: list[Any]
    spectrum: Any
    raman: bool

    @property
    def gsnr_db(self) -> np.ndarray:
        """Each channel's GSNR at the receiver, in the signal's bandwidth."""
        return self.crossed[-1].snr


def converged_raman(frequency_thz: np.ndarray, *, pumped: bool) -> dict[str, Any]:
    """Settings for GNPy's Raman solver that are fine enough for these channels.

    They are its `raman_params` without the `flag`. Its defaults are too coarse for wide bands.
    """
    wide = np.ptp(frequency_thz) > _ONE_BAND_THZ
    signals = "wide band" if wide else "one band"
    step_m = _STEP_M["pumps" if pumped else signals]
    steps = {"solver_spatial_resolution": step_m, "result_spatial_resolution": max(step_m, 200)}
    return {"method": "perturbative", "order": 4, **steps}


def is_pumped(node: Any) -> bool:
    """Whether an element is a fiber with Raman pumps."""
    return isinstance(node, elements.RamanFiber)


def pump_powers_mw(fiber: Any) -> list[float]:
    """The pump powers that a link must state to have in the fiber what GNPy has there.

    A link counts each pump's power before the connector at that pump's own end.
    """
    params = fiber.params
    ports_db = {FORWARD: params.con_in + params.att_in, BACKWARD: params.con_out}
    return [
        1000 * pump.power * float(to_linear(ports_db[pump.propagation_direction]))
        for pump in fiber.raman_pumps
    ]


def amplifiers_of(node: Any) -> list[Any]:
    """An element's amplifiers: one for each band, or none."""
    if isinstance(node, elements.Multiband_amplifier):
        return list(node.amplifiers.values())
    return [node] if isinstance(node, elements.Edfa) else []


def band_of(edfa: Any) -> str:
    """GNPy's name for an amplifier's band."""
    return find_band_name(FrequencyBand(edfa.params.f_min, edfa.params.f_max))


def operational_of(edfa: Any) -> dict[str, float]:
    """A designed amplifier's settings, as a topology states them for gain mode."""
    values = {"gain_target": edfa.effective_gain, "tilt_target": edfa.tilt_target}
    values |= {"in_voa": edfa.in_voa, "out_voa": edfa.out_voa}
    return {key: round(float(value), 6) + 0.0 for key, value in values.items()}


def design(
    files: GnpyFiles, *, insert_amplifiers: bool = True, power_dbm: float | None = None
) -> DesignedNetwork:
    """Design a network as `gnpy-transmission-example` does."""
    with task("GNPy designs the network"), simulation({}) as log:
        if files.sim_params:
            with errors_in(files.sim_params.path):
                SimParams.set_params(files.sim_params.content)
        settings = {key: params.to_json() for key, params in SimParams._shared_dict.items()}
        library, carriers = _library(files), _carriers(files)
        with errors_in(files.topology.path):
            network = json_io.network_from_json(copy.deepcopy(files.topology.content), library)
            _check_lengths(network)
            if not any(map(_is_multiband, network)):
                SimParams.set_params({})  # Or it solves every fiber for a tilt that it never uses.
            network, request, _ = designed_network(
                library,
                network,
                initial_spectrum=carriers,
                no_insert_edfas=not insert_amplifiers,
                args_power=None if power_dbm is None else str(power_dbm),  # It skips a number 0.
            )
        notes = [" ".join(record.getMessage().split()) for record in log]
    return DesignedNetwork(files, library, network, request, settings, notes)


def _library(files: GnpyFiles) -> dict[str, Any]:
    """GNPy's equipment library, with the extra libraries and amplifier configurations merged in."""
    configs = {config.path.name: config.content for config in files.configs}
    configs |= json_io.DEFAULT_EXTRA_CONFIG
    main, *extras = copy.deepcopy(files.equipment)
    advice = "If that names an amplifier's file, give it with --config."
    with errors_in(main.path, advice):
        library = json_io._equipment_from_json(main.content, configs)
        for load in library["SI"].values():
            _check_count(automatic_nch(load.f_min, load.f_max, load.spacing), "spacing")
    for extra in extras:
        with errors_in(extra.path, advice):
            json_io.merge_equipment(library, {str(extra.path): extra.content}, configs)
    return library


def _carriers(files: GnpyFiles) -> dict[float, Any] | None:
    """GNPy's channels from the spectrum file, by their frequency, or None if there is no file."""
    if files.spectrum is None:
        return None
    with errors_in(files.spectrum.path):
        parts = copy.deepcopy(files.spectrum.content["spectrum"])
        counts = [automatic_nch(part["f_min"], part["f_max"], part["slot_width"]) for part in parts]
        _check_count(sum(counts) if min(counts, default=0) > 0 else 0, "slot_width")
        return json_io._spectrum_from_json(parts)


def _check_count(channels: int, step: str) -> None:
    """Raise unless a comb has a number of channels that a link can hold. `step` names its key."""
    if not 0 < channels <= MAX_CHANNELS:
        raise InputError(
            f"`f_min`, `f_max` and `{step}` must give 1 to {MAX_CHANNELS} channels, not "
            f"{max(channels, 0)}. Check them; all are in Hz."
        )


def _is_multiband(node: Any) -> bool:
    """Whether a node is a multiband amplifier, or a ROADM that is designed for several bands."""
    if isinstance(node, elements.Roadm):
        return len(node.design_bands) > 1
    return isinstance(node, elements.Multiband_amplifier)


def _check_lengths(network: Any) -> None:
    for node in network:
        if isinstance(node, elements.Fiber) and node.params.length > MAX_FIBER_KM * 1000:
            raise InputError(
                f"`{node.uid}`: `length` is over {MAX_FIBER_KM} km. Check `length_units`."
            )


def _ends(network: Any, source: str | None, destination: str | None) -> tuple[Any, Any]:
    """The two transceivers of a path. In a network with only two, either name may be left out."""
    ends = [node for node in network if isinstance(node, elements.Transceiver)]
    first, last = (name and _named(name, ends, "transceiver") for name in (source, destination))
    if len(ends) == 2:
        ends.sort(key=lambda node: not network.out_degree(node))
        first = first or next(node for node in ends if node is not last)
        last = last or next(node for node in ends if node is not first)
    if not first or not last:
        raise InputError(f"name two transceivers. {suggest('', [node.uid for node in ends])}")
    if first is last:
        raise InputError(f"`{source}` is both source and destination. Name two transceivers.")
    return first, last


def _named(name: str, nodes: list[Any], kind: str) -> Any:
    """The node that a user's name stands for.

    That is the node of exactly that name, or the first piece of a split fiber. Failing that, it is
    the only node whose name contains it, or the only such ROADM.
    """
    matches = [node for node in nodes if node.uid == name or node.uid.startswith(f"{name}_(1/")]
    matches = matches or [node for node in nodes if name.lower() in node.uid.lower()]
    for found in (matches, [node for node in matches if isinstance(node, elements.Roadm)]):
        if len(found) == 1:
            return found[0]
    advice = suggest(name if not matches else "", [node.uid for node in matches or nodes])
    raise InputError(f"there is {'more than one' if matches else 'no'} {kind} `{name}`. {advice}")


def _through(network: Any, stops: list[Any]) -> list[Any]:
    """The shortest path through these stops in order, or an empty list if there is none.

    It is found leg by leg, and never crosses an element twice. GNPy would try every path, for
    hours.
    """
    path = stops[:1]
    for index, stop in enumerate(stops[1:], 1):
        barred = {*path[:-1], *stops[index + 1 :]}
        barred |= {node for node in network if isinstance(node, elements.Transceiver)}
        open_part = networkx.restricted_view(network, barred - {path[-1], stop}, [])
        if stop in path[:-1] or not networkx.has_path(open_part, path[-1], stop):
            return []
        path += networkx.dijkstra_path(open_part, path[-1], stop)[1:]
    return path


@contextmanager
def simulation(settings: dict[str, Any]) -> Iterator[list[logging.LogRecord]]:
    """Apply simulation settings and collect GNPy's log. Both are global, so both are restored."""
    earlier = dict(SimParams._shared_dict)
    logger, handler = logging.getLogger("gnpy"), BufferingHandler(10**9)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        SimParams.set_params(settings)
        with np.errstate(all="ignore"):
            yield handler.buffer
    finally:
        logger.removeHandler(handler)
        SimParams._shared_dict.update(earlier)


def compare_with_gnpy(
    ours: Spectrum, designed: DesignedNetwork, sent: Transmission, *, signal: bool = True
) -> tuple[float, str]:
    """Compare what a link delivers with what GNPy finds on the same path.

    Args:
        ours: The link's received spectrum.
        designed: The network.
        sent: GNPy's propagation along the path.
        signal: Whether to compare the signal's power as well as the GSNR.

    Returns:
        The largest difference in dB, and a message with its likely cause. The message is empty if
        the difference is within `AGREEMENT_DB`.
    """
    difference_db = _difference_db(ours, sent, signal)
    if difference_db <= AGREEMENT_DB:
        return difference_db, ""
    if np.isnan(difference_db):
        return difference_db, (
            "GNPy itself finds no GSNR on this path, so the link could not be checked. Look for a "
            "`loss_coef` or `dispersion` of 0, or for powers far too high."
        )
    message = "signal or GSNR differ" if signal else "GSNR differs"
    message += f" from GNPy's by up to {difference_db:.2f} dB."
    if any(map(_lists_backward_first, sent.path)):
        message += " GNPy misjudges the noise of pumps unless `coprop` ones are listed first."
    if sent.raman:
        pumped = any(map(is_pumped, sent.path))
        fine = converged_raman(sent.spectrum.frequency / 1e12, pumped=pumped)
        if (
            finer_db := _difference_db(ours, designed.transmit(sent.path, **fine), signal)
        ) < difference_db / 2:
            message += f" Its Raman settings are the cause: with finer ones, {finer_db:.2f} dB."
    return difference_db, message


def _lists_backward_first(node: Any) -> bool:
    """Whether a fiber lists a backward pump before a forward one, which GNPy gets wrong."""
    backward = [pump.propagation_direction != FORWARD for pump in getattr(node, "raman_pumps", ())]
    return backward != sorted(backward)


def _difference_db(ours: Spectrum, sent: Transmission, signal: bool) -> float:
    """The largest difference from GNPy in any channel's GSNR and, with `signal`, its power."""

    def largest_db(ours_db: Any, theirs_db: Any) -> float:
        clipped_db = np.minimum([np.asarray(ours_db), theirs_db], _NOISELESS_DB)
        return float(abs(clipped_db[0] - clipped_db[1]).max())

    gsnr_db = largest_db(ours.gsnr_db, sent.gsnr_db)
    signal_db = largest_db(ours.signal_dbm, to_db(sent.spectrum.signal * 1000)) if signal else 0
    return float(np.maximum(gsnr_db, signal_db))
