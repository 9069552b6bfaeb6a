"""The part that each channel plays: dark, idle, in service, or being added."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.data.measurements import SAME_CHANNEL_THZ
from edfa_jax.errors import InputError
from linkopt.spec.sections import Launch

Mask = Bool[np.ndarray, " channels"]


class Loading(NamedTuple):
    """Masks over the channels."""

    lit: Mask
    counted: Mask
    """Lit with traffic, rather than with ASE that only loads the line."""
    fixed: Mask
    """In service, at a launch that must stay."""
    added: Mask
    """Being added beside live ones."""
    lit_before: Mask
    """Before those were added."""
    idle: Mask
    """Filled with ASE, for good or until they are added."""

    @property
    def held(self) -> Mask:
        """The lit channels whose launch may not move."""
        return self.lit & (self.fixed | ~self.counted)

    @property
    def live(self) -> Mask:
        """The channels whose traffic must not notice that others are added."""
        return self.counted & ~self.added & self.added.any()

    @classmethod
    def of(cls, launch: Launch, frequency_thz: Float[np.ndarray, " channels"]) -> "Loading":
        """With no `added_thz`, the channels in `fixed_thz` are live, and all others are added."""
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
    """A launch in which just these channels are dark. Its total no longer applies."""
    added = channels_at(launch.added_thz or (), frequency_thz, "`added_thz`") & ~dark
    dark_thz, added_thz = (tuple(frequency_thz[mask].tolist()) or None for mask in (dark, added))
    return launch.replace(dark_thz=dark_thz, added_thz=added_thz, total_dbm=None)


def with_added(launch: Launch, frequency_thz: np.ndarray, added: Mask) -> Launch:
    """A launch that adds these channels too."""
    added = added | channels_at(launch.added_thz or (), frequency_thz, "`added_thz`")
    return launch.replace(added_thz=tuple(frequency_thz[added].tolist()) or None)


def channels_at(named_thz: tuple[float, ...], frequency_thz: np.ndarray, name: str) -> Mask:
    """The channels that a list of frequencies names."""
    matches = abs(np.array(named_thz)[:, None] - frequency_thz) < SAME_CHANNEL_THZ
    for missing_thz in np.array(named_thz)[~matches.any(1)]:
        raise InputError(f"{name} names {missing_thz} THz, where there is no channel.")
    return matches.any(0)


def channels_in_ranges(words: Sequence[str], frequency_thz: np.ndarray, name: str) -> Mask:
    """The channels that words such as "193.1" and "191.35:192.5" name."""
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
