"""The ways in which an installed line may differ from its link file, and by about how much."""

from typing import NamedTuple

import numpy as np

from linkopt.cascade.link import Link

_SHAPE_THZ = 1.0
_RIPPLE_THZ = 0.25
_DETAIL_THZ = 0.05
_SECTIONS = 12
"""Longer lines are corrected in this many sections, and in one more for each monitor."""


class Term(NamedTuple):
    """One kind of extra loss: `elements @ weights @ spectra`, with weights of about 1."""

    elements: np.ndarray
    """(elements, groups), in dB."""
    spectra: np.ndarray
    """(shapes, channels)."""

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.elements.shape[-1] * len(self.spectra)


def prior_terms(link: Link, monitors: np.ndarray, frequency_thz: np.ndarray) -> list[Term]:
    """The terms for a link that was read after the elements `monitors`, at some frequencies.

    They are losses alone. An amplifier's settings are what the operator types, so they stay.
    """
    types = np.array([element.type for element in link.elements])
    fiber, amplifier = types == "fiber", types == "amplifier"
    index = np.arange(len(fiber))
    last = (index == index[-1])[:, None]
    shared = amplifier[:, None] / amplifier.sum() if amplifier.any() else last
    stretch = np.unique(monitors).searchsorted(index)

    def each(members: np.ndarray) -> np.ndarray:
        section = (members.cumsum() - 1) * _SECTIONS // max(members.sum(), _SECTIONS) + stretch
        groups = (section[:, None] == np.unique(section[members])) & members[:, None]
        return groups / np.sqrt(groups.sum(0))

    band_thz = link.frequency_thz[0], link.frequency_thz[-1]
    level = np.ones((1, len(frequency_thz)))
    detail_thz = 1.5 * np.ptp(band_thz) / len(link.frequency_thz)
    widths_thz = (_SHAPE_THZ, _RIPPLE_THZ, max(detail_thz, _DETAIL_THZ))
    shape, ripple, detail = (_bumps(frequency_thz, *band_thz, thz) for thz in widths_thz)
    slope = (frequency_thz[None] - np.mean(band_thz)) / max(np.ptp(band_thz) / 2, 2)
    channels = (link.frequency_thz[:, None] == frequency_thz).astype(float)
    terms = [
        Term(0.7 * fiber[:, None], level),
        Term(0.7 * each(~amplifier), level),
        Term(0.3 * fiber[:, None], slope),
        Term(0.2 * fiber[:, None], shape),
        Term(0.2 * each(~amplifier), shape),
        Term(0.15 * each(amplifier), level),
        Term(0.05 * amplifier[:, None], ripple),
        Term(0.08 * each(amplifier), ripple),
        Term(0.3 * last, level),
        Term(0.1 * shared, detail),
        # A channel's own error can be told from noise only where it was read more than once.
        Term((0.1 if np.bincount(monitors)[-1] > 1 else 0.01) * shared, channels),
    ]
    return [term for term in terms if term.elements.any()]


def _bumps(frequency_thz: np.ndarray, low_thz: float, high_thz: float, width: float) -> np.ndarray:
    """Gaussian bumps whose sum, with standard normal weights, has about unit variance."""
    center_thz = np.arange(low_thz - width, high_thz + 2 * width, width)
    return np.exp(-0.5 * ((frequency_thz - center_thz[:, None]) / width) ** 2) / np.pi**0.25
