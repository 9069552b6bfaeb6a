"""The impairments that GNPy's ROADM types state, such as loss, PMD, and add and drop noise."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from edfa_jax.units import to_linear
from linkopt.formats.gnpy.lines import is_roadm

DegreePair = tuple[str, str]
"""A way through a ROADM: the `uid` of the neighbor that light comes from, and goes to."""
_MOST_PMD_S = 1e-9
"""A ROADM's PMD that is larger than this cannot be in seconds. Real ones are a few ps."""


def impairment(roadm: Any, key: str, way: DegreePair, center_hz: Any, default: float) -> Any:
    """A ROADM's value of `key`, such as "roadm-maxloss", for each channel on one way through it.

    A channel for which the ROADM states none gets `default`.
    """
    return _by_channel(roadm.get_roadm_path(*way).impairment, key, center_hz, default)


def target_dbm(roadm: Any, degree: str, baud_hz: Any, slot_hz: Any) -> Any:
    """The power that a ROADM gives channels of these widths, towards the neighbor `degree`."""
    light = SimpleNamespace(baud_rate=baud_hz, slot_width=slot_hz, channel_number=[0])
    return np.squeeze(roadm.get_per_degree_power(degree, light))[()]


def roadm_pmd_ps(roadm: Any, way: DegreePair, center_hz: np.ndarray) -> np.ndarray:
    """A ROADM's PMD for each channel on one way through it.

    GNPy's schema gives `roadm-pmd` in ps, but its code takes it for seconds. Both are read here.
    """
    stated = impairment(roadm, "roadm-pmd", way, center_hz, 0)
    return np.where(stated > _MOST_PMD_S, stated, stated * 1e12)


def misread_pmd(path: list[Any], center_hz: np.ndarray) -> list[str]:
    """The `uid` of each ROADM whose `roadm-pmd` is in ps, which GNPy takes for seconds."""
    return [
        roadm.uid
        for roadm, way in _crossings(path)
        if impairment(roadm, "roadm-pmd", way, center_hz, 0).max() > _MOST_PMD_S
    ]


def roadm_noise(path: list[Any], center_hz: np.ndarray) -> np.ndarray:
    """The noise that GNPy counts for a path's ROADMs, over each channel's signal in 0.1 nm."""
    noise = np.zeros(len(center_hz))
    for roadm, way in _crossings(path):
        noise += to_linear(-impairment(roadm, "roadm-osnr", way, center_hz, np.inf))
    return noise


def overlooked_noise(path: list[Any], center_hz: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
    """The add and drop noise that GNPy leaves out, by "add" or "drop" and the ROADM's `uid`.

    GNPy takes a way for an express path unless a transceiver is the ROADM's very neighbor. Yet the
    first ROADM of a path adds its channels, and the last drops them.
    """
    crossings, found = list(_crossings(path)), {}
    for kind, (roadm, way) in zip(("add", "drop"), crossings[:1] + crossings[-1:], strict=False):
        crossing = roadm.get_roadm_path(*way)
        if crossing.path_type != "express" or crossing.impairment.path_type in ("add", "drop"):
            continue
        profiles = [it for it in roadm.roadm_path_impairments.values() if it.path_type == kind]
        if profiles:
            noise = to_linear(-_by_channel(profiles[0], "roadm-osnr", center_hz, np.inf))
        else:  # That figure is for adding and dropping together.
            noise = np.full(len(center_hz), to_linear(-roadm.params.add_drop_osnr) / 2)
        if noise.any():
            found[kind, roadm.uid] = noise
    return found


def _crossings(path: list[Any]) -> Iterator[tuple[Any, DegreePair]]:
    """Each ROADM of a path, with the way that the path takes through it."""
    for before, node, after in zip(path, path[1:], path[2:], strict=False):
        if is_roadm(node):
            yield node, (before.uid, after.uid)


def _by_channel(profile: Any, key: str, center_hz: Any, default: float) -> np.ndarray:
    """An impairment profile's value for each channel. The first band that holds it counts."""
    values = np.full(len(center_hz), default, float)
    for band in reversed(profile.impairments):
        edges = band["frequency-range"]
        low_hz, high_hz = edges["lower-frequency"] or 0, edges["upper-frequency"] or np.inf
        if band.get(key) is not None:
            values[(low_hz <= center_hz) & (center_hz <= high_hz)] = band[key]
    return values
