"""Equalizers: wavelength-selective switches."""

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
from linkopt.elements.block import Block, ElementContext, Numbers, Readings, Run
from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light
from linkopt.spec.curves import Curve, curve
from linkopt.spec.records import PER_CHANNEL, Interval, Step, interval

_NO_TARGET_DBM = 150.0


class EqualizerBlock(Block):
    """The block of an equalizer, in linear units. It passes the lit channels alone."""

    input_transmission: PerBin = None
    output_transmission: PerBin = None
    target_mw: PerBin = None
    follows_launch: Bool[Array, "*runs"] = None
    """Where this is true, `target_mw` is per mW launched."""

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
        stand_ins = {"attenuation_db": 0, "target_dbm": _NO_TARGET_DBM, "launch_reference_dbm": 0}
        return {key: context.grid.sample(float(value)) for key, value in stand_ins.items()}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        references = [context.element.launch_reference_dbm for (context,) in runs]
        return cls(follows_launch=np.array([value is not None for value in references]))

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        return replace(
            self,
            input_transmission=to_linear(-numbers["insertion_loss_db"] - numbers["attenuation_db"]),
            output_transmission=to_linear(-numbers["extra_loss_db"]),
            target_mw=to_linear(numbers["target_dbm"] - numbers["launch_reference_dbm"]),
        )

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        target_mw = self.target_mw * jnp.where(self.follows_launch & light.lit, light.launch_mw, 1)
        over = light.slot_mw * self.input_transmission / target_mw
        return light.scaled(
            light.lit * self.input_transmission * self.output_transmission / jnp.maximum(over, 1)
        ), {}


class Equalizer(Element):
    """A wavelength-selective switch, set by attenuation or by target power. It never amplifies."""

    type = "equalizer"
    block = EqualizerBlock

    insertion_loss_db: Loss = 0.0
    attenuation_db: Loss = 0.0
    target_dbm: Annotated[Curve | None, curve(-80, 40), PER_CHANNEL] = None
    """A channel that would leave with more signal and noise than this is cut down to it."""
    launch_reference_dbm: Annotated[Curve | None, curve(-80, 40), PER_CHANNEL] = None
    """With it, each channel's target moves by as much as its launch lies above this."""
    attenuation_range_db: Annotated[Interval, interval(0, 100)] = None
    """What the device can be set to, like the next. They bound the `optimize_` ranges."""
    target_range_dbm: Annotated[Interval, interval(-80, 40)] = None
    optimize_attenuation_db: Annotated[Interval, interval(0, 100)] = None
    optimize_target_dbm: Annotated[Interval, interval(-80, 40)] = None
    attenuation_step_db: Step = None
    target_step_db: Step = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("launch_reference_dbm", "optimize_target_dbm"):
            if self.target_dbm is None and getattr(self, key) is not None:
                raise ValueError(f"`{key}` needs a `target_dbm`.")
        if self.target_dbm is not None and (self.attenuation_db or self.optimize_attenuation_db):
            raise ValueError("set it either by `attenuation_db` or by `target_dbm`.")
        return self

    def numbers(self, context: ElementContext) -> dict[str, Any]:
        numbers = super().numbers(context)
        if self.target_dbm is not None:
            del numbers["attenuation_db"]
        return numbers

    def launch_settings(
        self, context: ElementContext, launch_dbm: np.ndarray
    ) -> dict[str, np.ndarray]:
        if self.launch_reference_dbm is None:
            return {}
        reference_dbm = context.grid.on_channels(context.grid.sample(self.launch_reference_dbm))
        return {"target_offset_db": launch_dbm - np.asarray(reference_dbm)}

    def search_diagnostics(self) -> Iterator[Diagnostic]:
        fixed = self.launch_reference_dbm is None and not self.optimize_target_dbm
        if self.target_dbm is not None and fixed:
            yield Diagnostic(
                "fixed_target",
                "it cuts channels down to its target, so the launch has little say after it. State "
                "`optimize_target_dbm` to let the target move.",
            )
