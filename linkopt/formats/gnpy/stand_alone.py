"""Exporting a link with no topology, as a GNPy network whose equipment acts as the link's."""

from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.units import photon_noise_mw, to_db, to_linear, total_dbm
from linkopt.cascade.link import Link
from linkopt.elements import Amplifier, Attenuator, Equalizer, Fiber, Grating
from linkopt.elements.impairments import in_series
from linkopt.formats.gnpy.fibers import fiber_record
from linkopt.formats.gnpy.files import GnpyDocument, GnpyFiles
from linkopt.formats.gnpy.settings import SAME_DB, DegreeSetting, NetworkSettings, OperatingPoint

ENDS = ("source", "destination")
_SCHEMA_MAX_DB = 60.0
"""GNPy's schema holds gains and `p_max` between 0 and this."""
_SCHEMA_MAX_PMD_PS, _SCHEMA_MAX_PDL_DB, _SCHEMA_MAX_MARGIN_DB = 100.0, 10.0, 10.0
"""GNPy's schema holds a ROADM's `pmd` and `pdl`, and `sys_margins`, up to these."""
_DYNAMIC_TILT = (1.0, 1.02)
"""GNPy tilts the gain along this curve and also levels it by it, so it is all but flat."""
_POINTS_PER_GAP = 4
"""Points of an amplifier's curves between the closest two channels.

A judgment: enough for each channel to lie between two points that both have its own value.
"""
_SPAN = {"power_mode": False, "delta_power_range_db": [0, 0, 1], "padding": 0, "max_length": 1000}
_SPAN |= {"length_units": "km", "EOL": 0, "con_in": 0, "con_out": 0, "target_extended_gain": 2.5}
_SPAN |= {"max_fiber_lineic_loss_for_raman": 0.25}
_ROADM = {"type_variety": "default", "target_pch_out_db": -20, "add_drop_osnr": 1000, "pmd": 0}
_ROADM |= {"pdl": 0, "restrictions": {"preamp_variety_list": [], "booster_variety_list": []}}
_FIBER = {"type_variety": "fiber", "dispersion": 1.67e-5, "effective_area": 83e-12, "pmd_coef": 0}
"""The library's required entries. They add no loss or noise, and leave the design nothing to do."""


def stand_alone(point: OperatingPoint) -> tuple[GnpyFiles, NetworkSettings]:
    """The files of a network that holds just this link, and the settings to put into them."""
    builder, link = _NetworkBuilder(point), point.link
    index = 0
    while index < len(link.elements):
        stop = index + max(_side_by_side(link, index), 1)
        builder.add(index, stop)
        index = stop
    return builder.files(), builder.settings


def _side_by_side(link: Link, first: int) -> int:
    """How many amplifiers in a row, from this element on, serve separate bands, as in C+L."""
    taken: set[float] = set()
    for count, element in enumerate(link.elements[first:]):
        if not isinstance(element, Amplifier):
            return count
        if taken & (own := set(element.channels_thz(link.frequency_thz))):
            return count
        taken |= own
    return len(link.elements) - first


class _NetworkBuilder:
    """Builds GNPy's elements and amplifier types, in the order that light meets them."""

    def __init__(self, point: OperatingPoint) -> None:
        self.point, self.link = point, point.link
        self.center_hz, self.slot_hz = point.center_hz, point.slot_hz
        self.elements: list[dict[str, Any]] = [{"uid": ENDS[0], "type": "Transceiver"}]
        self.settings = NetworkSettings({}, {})
        self.types: list[dict[str, Any]] = []
        self.roadm_types: list[dict[str, Any]] = [_ROADM]
        self.configs: list[GnpyDocument] = []
        self._names = Counter([*ENDS, *(element.name for element in self.link.elements)])

    def add(self, index: int, stop: int) -> None:
        """Add the link's elements from `index` to `stop`: one, or amplifiers side by side."""
        element = self.link.elements[index]
        uid = element.name
        if not uid or self._names[uid] > 1:
            uid = f"{uid or element.type} #{index + 1}"
        if isinstance(element, Amplifier):
            self._amplifier(uid, index, stop)
        elif isinstance(element, Fiber):
            self._fiber(uid, index, element)
        elif isinstance(element, Equalizer) and (degree := self.point.equalizer(index)):
            self._roadm(uid, degree, self._polarization(index, stop))
        elif isinstance(element, Equalizer | Attenuator | Grating):
            loss_db = -self.point.gains_db(index, stop)
            self._loss(uid, self.point.power_dbm[index], loss_db, self._polarization(index, stop))
        else:
            raise InputError(
                f"{self.link.where(self.link.label(index))}: GNPy has nothing like this element, "
                "so the link cannot be exported with it."
            )

    def files(self) -> GnpyFiles:
        """The topology, the library and the amplifiers' configurations."""
        self._append({"uid": ENDS[1], "type": "Transceiver"})
        steps = pairwise(element["uid"] for element in self.elements)
        connections = [{"from_node": start, "to_node": end} for start, end in steps]
        library = {"Edfa": self.types, "Fiber": [_FIBER], "RamanFiber": [_FIBER], "Span": [_SPAN]}
        library |= {"Roadm": self.roadm_types, "SI": [self._reference_load()], "Transceiver": []}
        return GnpyFiles(
            GnpyDocument(
                Path("network.json"), {"elements": self.elements, "connections": connections}
            ),
            [GnpyDocument(Path("equipment.json"), library)],
            self.configs,
        )

    def _append(self, element: dict[str, Any]) -> None:
        """Append an element, behind a lossless splice if GNPy would insert an amplifier there."""
        last, kinds = self.elements[-1], {self.elements[-1]["type"], element["type"]}
        if not kinds & {"Edfa", "Fused"} and (
            last["type"] == "Roadm" or "Transceiver" not in kinds
        ):
            splice = {"uid": f"after {last['uid']}", "type": "Fused", "params": {"loss": 0}}
            self.elements.append(splice)
        self.elements.append(element)

    def _polarization(self, first: int, stop: int) -> dict[str, float]:
        """GNPy's `pmd` in s and `pdl` in dB for these elements, or nothing if they have neither.

        A type in GNPy has one value for all channels, so it gets that of the worst channel.
        """
        contexts, lit = self.link.contexts[first:stop], self.point.lit
        parts = in_series([context.element.impairments(context) for context in contexts])
        pmd_ps = min(float(np.asarray(parts.pmd_ps)[lit].max()), _SCHEMA_MAX_PMD_PS)
        pdl_db = min(float(np.asarray(parts.pdl_db)[lit].max()), _SCHEMA_MAX_PDL_DB)
        stated = {"pmd": round(pmd_ps * 1e-12, 15), "pdl": round(pdl_db, 2)}
        return stated if any(stated.values()) else {}

    def _roadm(self, uid: str, degree: DegreeSetting, polarization: dict[str, float]) -> None:
        """Add a ROADM with this `pmd` and `pdl`, and note the target of its outgoing degree."""
        record = {"uid": uid, "type": "Roadm"}
        if polarization:
            record["type_variety"] = f"roadm-{len(self.roadm_types)}"
            self.roadm_types.append(
                _ROADM | polarization | {"type_variety": record["type_variety"]}
            )
        self._append(record)
        self.settings.degrees[uid] = degree

    def _loss(
        self, uid: str, input_dbm: np.ndarray, loss_db: np.ndarray, polarization: dict[str, float]
    ) -> None:
        """Add a loss for each channel, as a splice if it is even and has no `pmd` or `pdl`.

        In GNPy those take a ROADM, and only a splice can have a negative loss.
        """
        as_roadm = np.ptp(loss_db) > SAME_DB or bool(polarization)
        common_db = min(loss_db.min(), 0) if as_roadm else loss_db.mean()
        if as_roadm:
            self._roadm(uid, self.point.fixed_loss(input_dbm, loss_db - common_db), polarization)
        if common_db or not as_roadm:
            params = {"loss": round(float(common_db), 4)}
            self._append(
                {"uid": f"{uid} level" if as_roadm else uid, "type": "Fused", "params": params}
            )

    def _fiber(self, uid: str, index: int, fiber: Fiber) -> None:
        """Add a fiber. GNPy's connectors are flat, and its fibers have no PDL.

        Any uneven loss, and any PDL, therefore goes beside the fiber.
        """
        point = self.point
        in_db = point.sample(fiber.input_loss_db)
        out_db = point.sample(fiber.output_loss_db) + point.sample(fiber.extra_loss_db)
        if np.ptp(in_db) > SAME_DB:
            self._loss(f"{uid} input", point.power_dbm[index], in_db - in_db.min(), {})
        record = fiber_record(fiber, point, float(in_db.min()), float(out_db.min()))
        self._append({"uid": uid, "type_variety": _FIBER["type_variety"], **record})
        pdl_db = self._polarization(index, index + 1).get("pdl")
        if np.ptp(out_db) > SAME_DB or pdl_db:
            rest_db = out_db - out_db.min()
            input_dbm = point.power_dbm[index + 1] + rest_db
            self._loss(f"{uid} output", input_dbm, rest_db, {"pdl": pdl_db} if pdl_db else {})

    def _amplifier(self, uid: str, first: int, stop: int) -> None:
        """Add an amplifier of a new type, with each channel's gain and noise figure in the link."""
        point, link = self.point, self.link
        operational = point.amplifier(first)
        if stop > first + 1:
            operational = dict.fromkeys(operational, 0.0)
        in_db, ports_db = operational["in_voa"], operational["in_voa"] + operational["out_voa"]
        gain_db = operational["gain_target"] = round(point.mean_gain_db(first, stop) + ports_db, 5)
        added = to_linear(-point.osnr_db[stop]) - to_linear(-point.osnr_db[first])
        noise_mw = added * to_linear(point.signal_dbm[first] - in_db)
        figure = noise_mw / photon_noise_mw(point.frequency_thz, point.baud_gbd)
        lowest_db = float(np.clip(np.floor(gain_db), 0, _SCHEMA_MAX_DB))
        figure_db = to_db(figure.clip(1e-10)) - max(lowest_db - gain_db, 0)
        ripple_db = point.gains_db(first, stop) + ports_db - gain_db
        name = f"amplifier-{len(self.types) + 1}"
        config = self._config(ripple_db, operational["tilt_target"], figure_db)
        self.configs.append(GnpyDocument(Path(f"{name}.json"), config))
        output_dbm = total_dbm(point.power_dbm[first]) - in_db + gain_db
        stated_dbm = getattr(link.elements[first], "max_output_dbm", None)
        if stated_dbm is None or stop > first + 1:
            stated_dbm = _SCHEMA_MAX_DB
        self.types.append(
            {
                "type_variety": name,
                "type_def": "advanced_model",
                "gain_min": lowest_db,
                "gain_flatmax": min(lowest_db + 1, _SCHEMA_MAX_DB),
                "p_max": round(float(np.clip(max(stated_dbm, output_dbm), 0, _SCHEMA_MAX_DB)), 2),
                "advanced_config_from_json": f"{name}.json",
                "allowed_for_design": False,
                **self._polarization(first, stop),
            }
        )
        self.settings.operational[uid, 0] = operational
        operational = operational | {"delta_p": 0.0}  # GNPy fails to work one out before pumps.
        self._append({"uid": uid, "type": "Edfa", "type_variety": name, "operational": operational})

    def _config(self, ripple_db: Any, tilt_db: float, figure_db: Any) -> dict[str, Any]:
        """An advanced amplifier configuration that gives each channel this ripple and figure.

        GNPy spreads its curves evenly over the band, so they are made level around each channel.
        """
        center_hz, slot_hz = self.center_hz, self.slot_hz
        low_hz, high_hz = (center_hz - slot_hz / 2).min(), (center_hz + slot_hz / 2).max()
        ripple_db = ripple_db + tilt_db * (center_hz - center_hz.mean()) / (high_hz - low_hz)
        mean_db = figure_db.mean()
        curves = {"gain_ripple": ripple_db, "nf_ripple": figure_db - mean_db}
        gaps = (high_hz - low_hz) / np.diff(center_hz).min(initial=high_hz - low_hz)
        level = max(map(np.ptp, curves.values())) < SAME_DB
        grid_hz = np.linspace(low_hz, high_hz, 2 if level else int(gaps * _POINTS_PER_GAP) + 2)
        nearest = np.searchsorted((center_hz[1:] + center_hz[:-1]) / 2, grid_hz)
        config = {"f_min": float(low_hz), "f_max": float(high_hz), "dgt": _DYNAMIC_TILT}
        config["nf_fit_coeff"] = [0, 0, 0, round(float(mean_db), 4)]
        return config | {key: curve[nearest].round(4).tolist() for key, curve in curves.items()}

    def _reference_load(self) -> dict[str, Any]:
        """The library's `SI` entry: an even comb with the link's band and mean launch power."""
        center_hz, point = self.center_hz, self.point
        spacing_hz = max(self.slot_hz.min(), np.ptp(center_hz) // max(len(center_hz) - 1, 1))
        power_dbm = round(float(total_dbm(point.launch_dbm) - to_db(len(center_hz))), 2)
        # With no amplifier, the reference load is what sets the band.
        margin_hz = 0 if self.types else self.slot_hz.max() / 2
        load = {"f_min": center_hz[0] - margin_hz, "f_max": center_hz[-1] + margin_hz}
        load["spacing"] = spacing_hz
        load |= {"baud_rate": round(point.baud_gbd.min() * 1e9), "power_dbm": power_dbm}
        load |= {"power_range_db": [0, 0, 1], "roll_off": 0, "tx_osnr": 100}
        load["sys_margins"] = round(min(self.link.receiver.margin_db, _SCHEMA_MAX_MARGIN_DB), 2)
        return load | {"use_si_channel_count_for_design": True}
