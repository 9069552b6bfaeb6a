"""The numerical side of amplifiers: their gain and their noise, on stacked arrays.

The equations are those under "Amplifiers" in docs/physics.md.
"""

from collections.abc import Hashable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Drive, Terms
from edfa_jax.models.info import SETTING_MODES
from edfa_jax.units import photon_noise_mw, to_db, to_linear
from linkopt.elements.amplifier import models
from linkopt.elements.block import Block, ElementContext, Numbers, Readings, Run, static
from linkopt.physics import amplification
from linkopt.physics.arrays import Array, PerBin
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light
from linkopt.spec.sections import Robust

_UNLIMITED_DBM = 200.0
"""The saturation of an amplifier that states none. It is chosen so high that no light reaches
it.
"""
_FLOOR_MW = 1e-12
"""Added to total powers so that the logarithm of no light stays finite. At -120 dBm, it is
chosen far below any amplifier's own noise.
"""
_SLOPE_REACH_DB = 12.0
"""A noise figure follows its slope over this many dB of input, and is level beyond. Chosen as half
of a line amplifier's range of input."""


class AmplifierBlock(Block):
    """The arrays of like amplifiers, with a row for each.

    A field that none of these amplifiers needs is None, so that its code is not compiled.

    Attributes:
        band: 1 on the bins that the amplifier acts on, else 0.
        input_transmission: The share of the power that the input loss passes.
        output_transmission: The share that the output loss and `extra_loss_db` pass.
        setting_db: The gain in dB, the output power in dBm, or the pump setting in dB.
        constant_power: Whether the amplifier holds its output power.
        per_channel: Whether `setting_db` is that power for each lit channel, and not the total.
        constant_pump: Whether it holds its pump.
        max_output_dbm: Where it saturates.
        noise_mw: Its ASE, referred to the input. A learned noise figure or a `noise_table` scales
            this further.
        noise_table: How the noise figure rises with the gain or the input.
        noise_slope, noise_input_dbm: The element's `noise_figure_slope`, and the input at which
            that adds nothing.
        shape_db: An ideal amplifier's ripple and tilt.
        dynamic_tilt: Its dynamic gain tilt.
        channels: 1 on the bins of its channels, over which the dynamic tilt is averaged.
        window: The first bin that the learned models cover, and the one after their last.
        structured: Whether those models hold for any shape of input.
        tilt_db: A learned amplifier's tilt setting.
        make: The index of its model among the stacked responses in `shared`.
        terms: The model's terms for its unit.
        learned_noise: Whether its noise figure comes from its model.
    """

    band: PerBin = None
    input_transmission: PerBin = None
    output_transmission: PerBin = None
    setting_db: Float[Array, "*runs"] = None
    constant_power: Bool[Array, "*runs"] | None = None
    per_channel: Bool[Array, "*runs"] | None = None
    constant_pump: Bool[Array, "*runs"] | None = None
    max_output_dbm: Float[Array, "*runs"] | None = None
    noise_mw: PerBin = None
    noise_table: amplification.NoiseTable | None = None
    noise_slope: Float[Array, "*runs"] | None = None
    noise_input_dbm: Float[Array, "*runs"] | None = None

    # Ideal amplifiers:
    shape_db: PerBin | None = None
    dynamic_tilt: PerBin | None = None
    channels: PerBin | None = None

    # Learned amplifiers, whose makes' responses are `shared`:
    window: tuple[int, int] | None = static()
    structured: bool = static(True)
    tilt_db: Float[Array, "*runs"] | None = None
    make: Int[Array, "*runs"] | None = None
    terms: Terms = None
    learned_noise: Bool[Array, "*runs"] | None = None

    @classmethod
    def stack_key(cls, run: Run) -> Hashable:
        """All ideal amplifiers stack together, as do learned ones of one band and model shape."""
        (context,) = run
        if context.make is None:
            return None
        window = context.element.bins(context)
        return window.start, window.stop, models.family(context.make, _band_bins_thz(context))

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
        """Zeros for the settings that an amplifier lacks, and an ideal one's tilt shapes."""
        amplifier, grid = context.element, context.grid
        constants = dict.fromkeys(SETTING_MODES, 0.0) | {"max_output_dbm": _UNLIMITED_DBM}
        if context.make is not None:
            return constants
        tilted_thz = amplifier.tilt_band_thz or amplifier.band_thz
        channel_thz = amplifier.channels_thz(grid.channel_thz)
        ramp = amplification.tilt_ramp(grid.frequency_thz, channel_thz, tilted_thz)
        return constants | {"ramp": ramp, "dynamic_gain_tilt": grid.sample(1.0)}

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        """The block of these amplifiers, with their bands, control modes and any models."""
        contexts = [context for (context,) in runs]
        amplifiers, first = [context.element for context in contexts], contexts[0]
        band = np.zeros((len(contexts), len(first.grid.baud_gbd)))
        for row, context in zip(band, contexts, strict=True):
            row[context.element.bins(context)] = 1
        tables = [amplifier.noise_table for amplifier in amplifiers]
        per_channel = [amplifier.output_channel_dbm is not None for amplifier in amplifiers]
        block = cls(
            band=band,
            constant_power=_flags_or_none([amplifier.constant_power for amplifier in amplifiers]),
            per_channel=_flags_or_none(per_channel),
            constant_pump=_flags_or_none([amplifier.constant_pump for amplifier in amplifiers]),
            noise_table=amplification.stack_noise_tables(tables) if any(tables) else None,
        )
        if first.make is None:
            dynamic = any(amplifier.dynamic_gain_tilt for amplifier in amplifiers)
            return replace(block, channels=band * first.grid.is_channel) if dynamic else block
        window = first.element.bins(first)
        learned_noise = _flags_or_none(
            [context.element.learns_noise(context.make) for context in contexts]
        )
        block = replace(block, window=(window.start, window.stop), learned_noise=learned_noise)
        block = replace(block, structured=first.make.structured)
        with jax.ensure_compile_time_eval():  # A link may first be built under `jit`.
            return replace(block, **cls.learned_fields(runs))

    @classmethod
    def learned_fields(cls, runs: Sequence[Run]) -> dict[str, Any]:
        """The stacked responses and terms of learned amplifiers. Ideal ones have none."""
        if runs[0][0].make is None:
            return {}
        units, frequency_thz = _units(runs), _band_bins_thz(runs[0][0])
        shared, make = models.stack_responses(units, frequency_thz)
        return {"shared": shared, "make": make, "terms": models.stack_terms(units, frequency_thz)}

    @classmethod
    def draw_fields(
        cls, runs: Sequence[Run], sampler: Sampler, conditions: Robust | None
    ) -> dict[str, Any]:
        """Random draws of learned amplifiers' terms. Ideal ones have no uncertainty."""
        if runs[0][0].make is None:
            return {}
        return {"terms": models.draw_terms(_units(runs), _band_bins_thz(runs[0][0]), sampler)}

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block with its losses, setting, noise and tilt computed from the numbers."""
        figure_db = numbers["noise_figure_db"] + numbers["noise_figure_ripple_db"]
        photons_mw = photon_noise_mw(grid.frequency_thz, grid.baud_gbd)[None]
        # An amplifier has one setting, and the others are 0. With no pump, this adds 0 dB.
        setting_db = numbers["gain_db"] + numbers["output_power_dbm"]
        if self.per_channel is not None:
            setting_db += numbers["output_channel_dbm"]
        if self.constant_pump is not None:
            setting_db += to_db(numbers["pump_mw"] + numbers["pump_ma"] + ~self.constant_pump)
        block = replace(
            self,
            input_transmission=to_linear(-numbers["input_loss_db"] * self.band),
            output_transmission=to_linear(
                -numbers["output_loss_db"] * self.band - numbers["extra_loss_db"]
            ),
            setting_db=setting_db,
            max_output_dbm=numbers["max_output_dbm"],
            noise_mw=self.band * photons_mw * to_linear(figure_db),
            noise_slope=numbers.get("noise_figure_slope"),
            noise_input_dbm=numbers.get("noise_figure_input_dbm"),
        )
        if self.window:
            return replace(block, tilt_db=numbers["tilt_db"])
        tilt_shape = numbers["ramp"]
        if self.channels is not None:
            dynamic = numbers["dynamic_gain_tilt"]
            tilt_shape = amplification.dynamic_tilt_shape(tilt_shape, dynamic, self.channels)
            block = replace(block, dynamic_tilt=dynamic)
        shape_db = numbers["gain_ripple_db"] + numbers["tilt_db"][:, None] * tilt_shape
        return replace(block, shape_db=shape_db * self.band)

    def unclamped(self) -> Self:
        """The block without saturation, which the optimizer keeps as a limit instead."""
        return replace(self, max_output_dbm=None)

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Amplify light with one row of the block.

        The readings `input_dbm` and `output_dbm` are total powers inside the input and output
        losses. `demand_dbm` is the output that the setting asks for, which saturation may deny.
        """
        power_mw = light.total_mw * self.input_transmission * self.band
        input_dbm = to_db(power_mw.sum() + _FLOOR_MW)
        constant_power = False if self.constant_power is None else self.constant_power
        offset_db = jnp.where(constant_power, 0, input_dbm)
        setting_db = self.setting_db
        if self.per_channel is not None:
            lit_count = jnp.maximum((light.lit * self.band).sum(), 1)
            setting_db += jnp.where(self.per_channel, to_db(lit_count), 0)
        demand_dbm = setting_db + offset_db
        if self.max_output_dbm is not None:
            setting_db -= jnp.maximum(demand_dbm - self.max_output_dbm, 0)
        mean_gain_db = setting_db + offset_db - input_dbm

        if self.window:
            pumped = False if self.constant_pump is None else self.constant_pump
            drive = Drive(power_mw, setting_db, self.tilt_db, constant_power, pumped, light.lit)
            gain_db, noise_mw, readings = self._model_gain_and_noise(drive)
            if self.constant_pump is not None:
                given_db = to_db((to_linear(gain_db) * power_mw).sum() + _FLOOR_MW) - input_dbm
                mean_gain_db = jnp.where(pumped, given_db, mean_gain_db)
        else:
            shape = (self.shape_db, self.dynamic_tilt, self.channels)
            shape_db = amplification.ideal_shape_db(
                *shape, power_mw + _FLOOR_MW / len(power_mw), input_dbm
            )
            gain_db, noise_mw, readings = mean_gain_db + shape_db, self.noise_mw, {}
        if self.noise_table is not None:
            own = light.lit * self.band
            channel_mw = (light.inband_mw * self.input_transmission * own).sum() / jnp.maximum(
                own.sum(), 1
            )
            state = (mean_gain_db, input_dbm, to_db(channel_mw + _FLOOR_MW))
            rise_db = amplification.noise_rise_db(self.noise_table, state)
            noise_mw = noise_mw * to_linear(rise_db)
        if self.noise_slope is not None:
            above_db = jnp.clip(input_dbm - self.noise_input_dbm, -_SLOPE_REACH_DB, _SLOPE_REACH_DB)
            noise_mw = noise_mw * to_linear(self.noise_slope * above_db)

        light = light.scaled(self.input_transmission).with_ase(noise_mw)
        gain = to_linear(gain_db * self.band)
        output_mw = (gain * self.band * light.total_mw).sum() + _FLOOR_MW
        if self.constant_power is not None:  # The control loop sees this amplifier's own ASE too.
            trim = jnp.where(constant_power, ((gain * power_mw).sum() + _FLOOR_MW) / output_mw, 1)
            gain, output_mw = jnp.where(self.band > 0, gain * trim, 1), output_mw * trim
        totals = {"input_dbm": input_dbm, "output_dbm": to_db(output_mw), "demand_dbm": demand_dbm}
        return light.scaled(gain * self.output_transmission), totals | readings

    def _model_gain_and_noise(self, drive: Drive) -> tuple[PerBin, PerBin, Readings]:
        """The learned gain in dB, the ASE referred to the input, and any readings of the model.

        A model that holds only for the input shapes that it was trained on reads `shape_distance`:
        how far this input lies from those shapes, which lie within 1.
        """
        assert self.window
        start, stop = self.window
        padding = (start, len(drive.input_mw) - stop)
        drive = drive._replace(input_mw=drive.input_mw[start:stop], lit=drive.lit[start:stop])
        response = jax.tree.map(lambda leaf: leaf[self.make if len(leaf) > 1 else 0], self.shared)
        gain_db = jnp.pad(response.gain_db(self.terms, drive), padding)
        readings = {} if self.structured else {"shape_distance": response.shape_distance(drive)}
        if self.learned_noise is None:
            return gain_db, self.noise_mw, readings
        figure_db = jnp.pad(response.noise_figure_db(self.terms, drive), padding)
        figure_db = jnp.where(self.learned_noise, figure_db, 0)
        return gain_db, self.noise_mw * to_linear(figure_db), readings


def _flags_or_none(flags: Sequence[bool]) -> np.ndarray | None:
    """The flags as an array, or None if all are false."""
    return np.array(flags) if any(flags) else None


def _band_bins_thz(context: ElementContext) -> np.ndarray:
    """The frequencies of the bins that an amplifier acts on, at which its model is evaluated."""
    return context.grid.frequency_thz[context.element.bins(context)]


def _units(runs: Sequence[Run]) -> list[models.UnitOfMake]:
    """The model and the unit of each learned amplifier among these."""
    return [
        models.UnitOfMake(context.make, context.element.unit_of(context.make))
        for (context,) in runs
        if context.make
    ]
