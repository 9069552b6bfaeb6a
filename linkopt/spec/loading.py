"""The channel loading of a link: which channels are dark, idle, in service, or being added."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.data.measurements import SAME_CHANNEL_THZ
from edfa_jax.errors import InputError
from linkopt.spec.sections import Launch

Mask = Bool[np.ndarray, " channels"]
"""True or false for each channel, in ascending frequency."""


class Loading(NamedTuple):
    """What each channel does. Every field is a boolean array, (channels,).

    Attributes:
        lit: The channels that are on, with traffic or with ASE.
        counted: The lit channels that carry traffic. Objectives and summaries count only these.
        fixed: The channels in service whose launch must stay.
        added: The channels that are being added beside live ones.
        lit_before: The channels that were on before those were added.
        idle: The channels that are filled with ASE, for good or until they are added.
    """

    lit: Mask
    counted: Mask
    fixed: Mask
    added: Mask
    lit_before: Mask
    idle: Mask

    @property
    def held(self) -> Mask:
        """The lit channels whose launch may not move."""
        return self.lit & (self.fixed | ~self.counted)

    @property
    def live(self) -> Mask:
        """The channels that carry traffic while others are added, and must not be disturbed.

        There are none if nothing is added.
        """
        return self.counted & ~self.added & self.added.any()

    @classmethod
    def of(cls, launch: Launch, frequency_thz: Float[np.ndarray, " channels"]) -> "Loading":
        """Read the loading from the lists of frequencies in a launch.

        If the launch states `fixed_thz` and no `added_thz`, the fixed channels are live and all the
        others are being added.

        Args:
            launch: The link's `[launch]` section.
            frequency_thz: The channels' centers, ascending, (channels,).

        Raises:
            InputError: If a list names no channel, a channel is both dark and added, or none
                carries traffic.
        """
        dark, idle, fixed, added = (
            channels_at(getattr(launch, key) or (), frequency_thz, f"`{key}`")
            for key in ("dark_thz", "idle_thz", "fixed_thz", "added_thz")
        )
        if (both := dark & added).any():
            raise InputError(
                f"{frequency_thz[both][0]:g} THz is in both `dark_thz` and `added_thz`. Remove it "
                "from `dark_thz`: an added channel is taken to have been dark."
            )
        counted = ~dark & (~idle | added)
        if not counted.any():
            raise InputError("every channel is dark or idle. Leave one that carries traffic.")
        if not added.any() and (fixed & counted).any():
            added = counted & ~fixed
        if not (counted & ~added).any():
            added = np.zeros_like(added)
        return cls(~dark, counted, fixed, added, ~dark & (~added | idle), ~dark & idle)


def with_dark(launch: Launch, frequency_thz: np.ndarray, dark: Mask) -> Launch:
    """A copy of a launch in which exactly the channels in `dark` are off.

    Any `total_dbm` is dropped, since it was stated for another load.
    """
    added = channels_at(launch.added_thz or (), frequency_thz, "`added_thz`") & ~dark
    dark_thz, added_thz = (listed_thz(frequency_thz, mask) for mask in (dark, added))
    return launch.replace(dark_thz=dark_thz, added_thz=added_thz, total_dbm=None)


def with_added(launch: Launch, frequency_thz: np.ndarray, added: Mask) -> Launch:
    """A copy of a launch that also lists the channels in `added` as being added."""
    added = added | channels_at(launch.added_thz or (), frequency_thz, "`added_thz`")
    return launch.replace(added_thz=listed_thz(frequency_thz, added))


def listed_thz(frequency_thz: np.ndarray, mask: Mask) -> tuple[float, ...] | None:
    """Some channels as a list in a link file, or None if there are none."""
    return tuple(frequency_thz[mask].tolist()) or None


def channels_at(named_thz: tuple[float, ...], frequency_thz: np.ndarray, name: str) -> Mask:
    """The mask of the channels at some frequencies. An error calls that list `name`."""
    matches = abs(np.array(named_thz)[:, None] - frequency_thz) < SAME_CHANNEL_THZ
    for missing_thz in np.array(named_thz)[~matches.any(1)]:
        raise InputError(f"{name} names {missing_thz} THz, where there is no channel.")
    return matches.any(0)


def channels_in_ranges(words: Sequence[str], frequency_thz: np.ndarray, name: str) -> Mask:
    """The mask of the channels that texts such as "193.1" and "191.35:192.5" name, in THz.

    An error calls the list of texts `name`.
    """
    mask = np.zeros(len(frequency_thz), bool)
    for word in words:
        try:
            ends_thz = tuple(map(float, word.split(":", 1)))
        except ValueError:
            raise InputError(f"{name} takes THz, such as 193.1 or 192:193, not `{word}`.") from None
        low_thz, high_thz = min(ends_thz) - SAME_CHANNEL_THZ, max(ends_thz) + SAME_CHANNEL_THZ
        inside = (low_thz < frequency_thz) & (frequency_thz < high_thz)
        if not inside.any():
            raise InputError(f"{name} names {word} THz, where there is no channel.")
        mask |= inside
    return mask
