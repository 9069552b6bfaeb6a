"""The form of a correction to a link, and the masks and shapes that corrections are built from."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from linkopt.calibration.amplifiers import is_amplifier
from linkopt.calibration.monitors import LAUNCH, NOISE_BANDWIDTH, RECEIVER, Correction
from linkopt.cascade.link import Link
from linkopt.telemetry.readings import Telemetry

LOSS, INPUT_LOSS, NOISE_FIGURE = "extra_loss_db", "input_loss_db", "noise_figure_ripple_db"
"""The parameters for a loss at an element's end, a loss at its start, and added noise figure."""
INTERFERENCE, NOISE_SLOPE = "extra_interference_db", "noise_figure_slope"
"""Those for a fiber's nonlinear strength, and for how a noise figure follows the input."""
TAPS = "taps"
"""The target of terms that lower one monitor's readings, as a tap does, and leave the line."""
LAUNCH_NOISE = "launch_noise"
"""The target that holds the variance of the noise in each channel's launch, as it was read."""
FACTOR_BOUNDS = {"raman_strength": (0.001, 9.99), "pump_efficiency": (0.05, 9.99)}
"""The parameters that are factors, with their bounds in a fit. Chosen to lie just inside the 0 to
10 that a link file accepts."""
SCALAR = np.ones((1, 1))
"""The groups of a target with one member, or the shapes of a target that is one number."""

_SHAPE_THZ = 1.0
"""The width of smooth features. Chosen as a quarter of the C band."""
LEVEL_GROUPS, _SHAPE_GROUPS, MAX_SHAPE_GROUPS = 48, 4, 10
"""Neighboring elements share a correction, in this many groups: for a flat loss, for a shape, and
for a shape where monitors tell more groups apart. Chosen to bound the weights of a long line."""


class Term(NamedTuple):
    """One kind of correction, `groups.T @ weights @ shapes`, whose weights are standard normal.

    Attributes:
        target: What it corrects: a key of a `Correction`, `TAPS` or `LAUNCH_NOISE`.
        groups: How strongly each group's weights act on each member of the target. The members are
            the link's elements, a model's make and units, or the monitors.
        shapes: The basis functions. If they have an axis over the members, there is one group.
        max_growth: The largest factor by which the readings may widen its prior.
        shrinks: Whether the readings may also narrow its prior.
        anchor: The prior's default width counts as this many well-determined weights.
        state: The one state of the line that it applies to, or None for all of them.
        taken_from: Another target, which loses whatever this one gains.
    """

    target: Hashable
    groups: Float[np.ndarray, "groups members"]
    shapes: Float[np.ndarray, "shapes *members width"]
    max_growth: float = 2.0
    shrinks: bool = True
    anchor: float = 4.0
    state: int | None = None
    taken_from: str | None = None

    @property
    def size(self) -> int:
        """The number of its weights."""
        return len(self.groups) * len(self.shapes)

    def effect(
        self, weights: Float[np.ndarray, "*batch size"]
    ) -> Float[np.ndarray, "*batch members width"]:
        """What some weights add to each member of the target.

        The width is the length of one member's correction, such as its number of channels.
        """
        if self.shapes.ndim == 3:  # Each weight has its own shape over all the members.
            return np.tensordot(weights.astype(self.shapes.dtype), self.shapes, 1)
        by_group = weights.reshape(*weights.shape[:-1], len(self.groups), -1)
        return self.groups.T @ (by_group @ self.shapes)

    def pull_back(self, gradients: Correction) -> Float[np.ndarray, "count size"]:
        """Turn gradients by the target into gradients by the weights."""
        gradient = gradients[self.target]
        if self.taken_from:
            gradient = gradient - gradients[self.taken_from]
        shapes = self.shapes.astype(gradient.dtype, copy=False)
        if shapes.ndim == 3:
            return np.tensordot(gradient, shapes, ((1, 2), (1, 2)))
        used = shapes.any(0)
        grouped = self.groups.astype(gradient.dtype) @ gradient[..., used]
        return (grouped.reshape(-1, used.sum()) @ shapes[:, used].T).reshape(len(gradient), -1)


def is_element_parameter(target: Hashable) -> bool:
    """Whether a target belongs to the link's elements, and not to a model or to an instrument."""
    others = (TAPS, NOISE_BANDWIDTH, LAUNCH, LAUNCH_NOISE, RECEIVER)
    return isinstance(target, str) and target not in others


class LinkStructure:
    """What terms are built from: masks over a link's elements, and shapes over its frequency bins.

    Attributes:
        numbers: Each element's parameters, by their keys.
        fiber, amplifier, last: Masks of the fibers, the amplifiers and the last element.
        section: Each element's section of the line. The monitors divide the line into sections.
        level, slope: The flat shape and the linear one, each (1, bins).
        served: The channels on which each element acts, (elements, channels).
        band: The same for the bins, (elements, bins).
        banded: A mask of the elements that act on only some channels, as in a C+L line.
    """

    def __init__(self, link: Link, telemetry: Telemetry) -> None:
        self.link = link
        self.numbers = [context.element.numbers(context) for context in link.contexts]
        self.fiber = np.array([element.distance_km > 0 for element in link.elements])
        self.amplifier = np.array([is_amplifier(own) for own in self.numbers])
        self.last = np.arange(len(self.fiber)) == len(self.fiber) - 1
        monitored = np.unique([monitor.position for monitor in telemetry.monitors])
        monitored = monitored[monitored >= 0]
        self.section = monitored.searchsorted(np.arange(len(self.fiber)))
        self._band_thz = link.frequency_thz[0], link.frequency_thz[-1]
        self._frequency_thz = link.grid.frequency_thz.clip(*self._band_thz)
        self.level = np.ones((1, len(self._frequency_thz)))
        self.slope = self._frequency_thz[None] - np.mean(self._band_thz)
        self.slope /= max(np.ptp(self._band_thz) / 2, 2)
        channel_thz = link.frequency_thz
        served = [np.isin(channel_thz, own.channels_thz(channel_thz)) for own in link.elements]
        self.served = np.array(served)
        self.band = self.served[:, abs(self._frequency_thz[:, None] - channel_thz).argmin(1)]
        self.banded = np.array([not own.all() for own in served])

    def having(self, key: str) -> Bool[np.ndarray, " elements"]:
        """A mask of the elements in which a parameter is present and not 0."""
        return np.array([np.any(own.get(key, 0)) for own in self.numbers])

    @property
    def channel_selective(self) -> Bool[np.ndarray, " elements"]:
        """A mask of the equalizers and filters, which can treat each channel differently."""
        return np.array(
            [
                "insertion_loss_db" in own or np.ptp(own.get("loss_db", 0)) > 0
                for own in self.numbers
            ]
        )

    @property
    def launch_key(self) -> str | None:
        """The first element's loss that can stand for an offset of the launch, if it has one."""
        first = self.numbers[0]
        return INPUT_LOSS if INPUT_LOSS in first else None if "target_dbm" in first else LOSS

    def grouped(
        self, members: Bool[np.ndarray, " elements"], count: int = _SHAPE_GROUPS
    ) -> Float[np.ndarray, "groups elements"]:
        """Split some elements into about `count` groups of neighbors, also at the monitors.

        Each group is scaled so that its total has the variance of independent members.
        """
        rank = members.cumsum() - 1
        number = rank * count // max(members.sum(), count) + self.section
        if len(np.unique(number[members])) > (most := max(count, MAX_SHAPE_GROUPS)):
            number = rank * most // members.sum()
        groups = (number == np.unique(number[members])[:, None]) & members
        return groups / np.sqrt(groups.sum(1, keepdims=True))

    def bumps(self, width_thz: float = _SHAPE_THZ) -> Float[np.ndarray, "shapes bins"]:
        """Gaussian bumps whose sum, with standard normal weights, has about unit variance."""
        low_thz, high_thz = self._band_thz
        center_thz = np.arange(low_thz - width_thz, high_thz + 2 * width_thz, width_thz)[:, None]
        bumps = np.exp(-0.5 * ((self._frequency_thz - center_thz) / width_thz) ** 2) / np.pi**0.25
        return bumps[bumps.max(1) > 0.1]
