"""Equalizers: wavelength-selective switches that set each channel's power."""

from collections.abc import Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Annotated, Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from pydantic import model_validator

from edfa_jax.errors import Diagnostic
from edfa_jax.units import to_linear
from linkopt.elements.base import Element, Loss
from linkopt.elements.block import Block, ElementContext, Numbers, Readings, Run, static
from linkopt.elements.impairments import Impairments, WithPolarization
from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.filtering import Passband
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light
from linkopt.spec.curves import Curve, curve, sample
from linkopt.spec.records import PER_CHANNEL, Interval, Step, interval, number

_NO_TARGET_DBM = 150.0
"""The target of an equalizer that is set by attenuation. It is chosen so high that no channel
reaches it.
"""
_NO_CROSSTALK_DB = -200.0


class EqualizerBlock(Block):
    """The arrays of equalizers, in linear units. An equalizer passes the lit channels alone.

    Attributes:
        input_transmission: The share of the power that the insertion loss and the attenuation pass.
        output_transmission: The share that `extra_loss_db` passes, after the target is applied.
        target_mw: The most power that a channel may leave with.
        follows_launch: Where this is true, `target_mw` is per mW that the channel was launched
            with.
        crosstalk: The noise that it adds, over the signal. None unless `leaks`.
        leaks: Whether any of the equalizers has crosstalk.
    """

    input_transmission: PerBin = None
    output_transmission: PerBin = None
    target_mw: PerBin = None
    follows_launch: Bool[Array, "*runs"] = None
    crosstalk: PerBin | None = None
    leaks: bool = static(False)

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
        """Harmless values for the attenuation, target or reference that an equalizer lacks."""
        stand_ins = {"attenuation_db": 0, "target_dbm": _NO_TARGET_DBM, "launch_reference_dbm": 0}
        stand_ins["crosstalk_db"] = _NO_CROSSTALK_DB
        return {key: context.grid.sample(float(value)) for key, value in stand_ins.items()}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        """The block of these equalizers, which so far knows only whose target follows the
        launch.
        """
        references = [context.element.launch_reference_dbm for (context,) in runs]
        return cls(
            follows_launch=np.array([value is not None for value in references]),
            leaks=any(context.element.crosstalk_db for (context,) in runs),
        )

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block with its losses and targets converted from dB to linear units."""
        return replace(
            self,
            input_transmission=to_linear(-numbers["insertion_loss_db"] - numbers["attenuation_db"]),
            output_transmission=to_linear(-numbers["extra_loss_db"]),
            target_mw=to_linear(numbers["target_dbm"] - numbers["launch_reference_dbm"]),
            crosstalk=to_linear(numbers["crosstalk_db"]) if self.leaks else None,
        )

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Attenuate each lit channel, and cut it down further if it is over its target."""
        if self.crosstalk is not None:
            light = light._replace(scattered=light.scattered + self.crosstalk)
        target_mw = self.target_mw * jnp.where(self.follows_launch & light.lit, light.launch_mw, 1)
        over_target = light.slot_mw * self.input_transmission / target_mw
        transmission = light.lit * self.input_transmission * self.output_transmission
        return light.scaled(transmission / jnp.maximum(over_target, 1)), {}


class Equalizer(WithPolarization, Element):
    """A wavelength-selective switch, set by attenuation or by target power.

    It never amplifies, and it blocks dark channels and the noise between channels. A per-channel
    key takes one number, a list with one value for each channel, or a `Table` over frequency.

    Attributes:
        insertion_loss_db: The loss that every channel has at least, per channel.
        attenuation_db: The attenuation that is set, per channel.
        target_dbm: The target power, per channel, which is stated instead of `attenuation_db`. A
            channel that would leave with more signal and noise than this is attenuated down to it.
        launch_reference_dbm: A reference power, per channel. If it is stated, each channel's target
            is raised by as much as its launch lies above the reference. That keeps the launch's
            pre-emphasis.
        passband_ghz: The width of its passband at -6 dB, per channel. Left out, it causes no
            filtering penalty.
        passband_edge_ghz: The width over which the edges of that passband fall.
        passband_offset_ghz: How far the passband's center lies above the channel's, per channel.
        crosstalk_db: The light of other ports that leaks into a channel, relative to the signal,
            per channel. It counts as noise.
        attenuation_range_db, target_range_dbm: The [lowest, highest] that the device can be set to.
            They bound the `optimize_` ranges.
        optimize_attenuation_db, optimize_target_dbm: The [lowest, highest] within which the
            optimizer may move each channel's setting. Left out, the setting stays.
        attenuation_step_db, target_step_db: The resolution of each setting. The optimizer gives
            whole multiples of it.

    Raises:
        InputError: If it is set both by attenuation and by target, or a value is out of range.

    Example:
        >>> from linkopt import Channels, Link
        >>> link = Link(Channels(frequency_thz=[193.0, 193.1]), [Equalizer(target_dbm=-2)])
        >>> link.propagate([1, -5]).signal_dbm.round(2).tolist()
        [-2.0, -5.0]
    """

    type = "equalizer"
    block = EqualizerBlock
    without_gradient = WithPolarization.without_gradient | {
        "passband_ghz",
        "passband_edge_ghz",
        "passband_offset_ghz",
    }

    insertion_loss_db: Loss = 0.0
    attenuation_db: Loss = 0.0
    target_dbm: Annotated[Curve | None, curve(-80, 40), PER_CHANNEL] = None
    launch_reference_dbm: Annotated[Curve | None, curve(-80, 40), PER_CHANNEL] = None
    passband_ghz: Annotated[Curve | None, curve(1, 20_000), PER_CHANNEL] = None
    passband_edge_ghz: Annotated[float, number(0.1, 100)] = 10.0
    passband_offset_ghz: Annotated[Curve, curve(-100, 100), PER_CHANNEL] = 0.0
    crosstalk_db: Annotated[Curve | None, curve(-100, -3), PER_CHANNEL] = None
    attenuation_range_db: Annotated[Interval, interval(0, 100)] = None
    target_range_dbm: Annotated[Interval, interval(-80, 40)] = None
    optimize_attenuation_db: Annotated[Interval, interval(0, 100)] = None
    optimize_target_dbm: Annotated[Interval, interval(-80, 40)] = None
    attenuation_step_db: Step = None
    target_step_db: Step = None

    @model_validator(mode="after")
    def _check_setting(self) -> Self:
        """Require it to be set either by attenuation or by target, with keys to match."""
        for key in ("launch_reference_dbm", "optimize_target_dbm"):
            if self.target_dbm is None and getattr(self, key) is not None:
                raise ValueError(f"`{key}` needs a `target_dbm`.")
        if self.target_dbm is not None and (self.attenuation_db or self.optimize_attenuation_db):
            raise ValueError(
                "an equalizer with `target_dbm` cannot also have `attenuation_db` or "
                "`optimize_attenuation_db`. Remove either the target or the attenuation."
            )
        return self

    def numbers(self, context: ElementContext) -> dict[str, Any]:
        """The equalizer's values that take gradients. One with a target has no attenuation.

        Args:
            context: The equalizer in its link.
        """
        numbers = super().numbers(context)
        if self.target_dbm is not None:
            del numbers["attenuation_db"]
        return numbers

    def impairments(self, context: ElementContext) -> Impairments:
        """Its passband, with any PMD and PDL.

        Args:
            context: The element in its link.
        """
        own = super().impairments(context)
        if self.passband_ghz is None:
            return own
        stated = self.passband_ghz, self.passband_edge_ghz, self.passband_offset_ghz
        passband = Passband(*(sample(each, context.grid.channel_thz) for each in stated))
        return own._replace(passbands=(passband,))

    def device_settings(
        self, context: ElementContext, launch_dbm: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Its attenuation or its target. A target that follows the launch has that added to it.

        Args:
            context: The equalizer in its link.
            launch_dbm: The link's launch, (channels,).
        """
        settings = self.adjustable(context)
        if self.launch_reference_dbm is not None:
            reference_dbm = sample(self.launch_reference_dbm, context.grid.channel_thz)
            settings["target_dbm"] = settings["target_dbm"] + launch_dbm - reference_dbm
        return settings

    def as_on_device(self, context: ElementContext, launch_dbm: np.ndarray) -> Self:
        """The equalizer with the targets of this launch, since a device does not know the launch.

        Args:
            context: The equalizer in its link.
            launch_dbm: The link's launch, (channels,).
        """
        if self.launch_reference_dbm is None:
            return self
        target_dbm = self.device_settings(context, launch_dbm)["target_dbm"].round(9)
        return self.replace(target_dbm=target_dbm, launch_reference_dbm=None)

    def search_diagnostics(self) -> Iterator[Diagnostic]:
        """Warn of a fixed target, which undoes most of what the optimizer does to the launch."""
        fixed = self.launch_reference_dbm is None and not self.optimize_target_dbm
        if self.target_dbm is not None and fixed:
            yield Diagnostic(
                "fixed_target",
                "it attenuates channels down to its target, so the launch has little effect on the "
                "powers after it. State `optimize_target_dbm` to let the target move.",
            )
