"""The block of an amplifier: its gain and its noise, on stacked arrays."""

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
_FLOOR_MW = 1e-12


class AmplifierBlock(Block):
    """The block of an amplifier. A field that no amplifier of the kind needs is None."""

    band: PerBin = None
    """1 on the bins that it acts on, else 0."""
    input_transmission: PerBin = None
    output_transmission: PerBin = None
    setting_db: Float[Array, "*runs"] = None
    constant_power: Bool[Array, "*runs"] | None = None
    constant_pump: Bool[Array, "*runs"] | None = None
    max_output_dbm: Float[Array, "*runs"] | None = None
    noise_mw: PerBin = None
    """ASE referred to the input, but for a learned noise figure or `noise_table`."""
    noise_table: amplification.NoiseTable | None = None

    # Ideal amplifiers:
    shape_db: PerBin | None = None
    dynamic_tilt: PerBin | None = None
    channels: PerBin | None = None
    """1 on its channels; it goes with `dynamic_tilt`."""

    # Learned amplifiers, whose makes' responses are `shared`:
    window: tuple[int, int] | None = static()
    structured: bool = static(True)
    tilt_db: Float[Array, "*runs"] | None = None
    make: Int[Array, "*runs"] | None = None
    terms: Terms = None
    learned_noise: Bool[Array, "*runs"] | None = None

    @classmethod
    def stack_key(cls, run: Run) -> Hashable:
        (context,) = run
        if context.make is None:
            return None
        window = context.element.bins(context)
        return window.start, window.stop, models.family(context.make, _asked_thz(context))

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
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
        contexts = [context for (context,) in runs]
        amplifiers, first = [context.element for context in contexts], contexts[0]
        band = np.zeros((len(contexts), len(first.grid.baud_gbd)))
        for row, context in zip(band, contexts, strict=True):
            row[context.element.bins(context)] = 1
        tables = [amplifier.noise_table for amplifier in amplifiers]
        block = cls(
            band=band,
            constant_power=_if_any([amplifier.constant_power for amplifier in amplifiers]),
            constant_pump=_if_any([amplifier.constant_pump for amplifier in amplifiers]),
            noise_table=amplification.stack_noise_tables(tables) if any(tables) else None,
        )
        if first.make is None:
            dynamic = any(amplifier.dynamic_gain_tilt for amplifier in amplifiers)
            return replace(block, channels=band * first.grid.is_channel) if dynamic else block
        window = first.element.bins(first)
        learned_noise = _if_any(
            [context.element.learns_noise(context.make) for context in contexts]
        )
        block = replace(block, window=(window.start, window.stop), learned_noise=learned_noise)
        block = replace(block, structured=first.make.structured)
        with jax.ensure_compile_time_eval():  # A link may first be built under `jit`.
            return replace(block, **cls.learned_fields(runs))

    @classmethod
    def learned_fields(cls, runs: Sequence[Run]) -> dict[str, Any]:
        if runs[0][0].make is None:
            return {}
        members, frequency_thz = _members(runs), _asked_thz(runs[0][0])
        shared, make = models.stack_responses(members, frequency_thz)
        return {"shared": shared, "make": make, "terms": models.stack_terms(members, frequency_thz)}

    @classmethod
    def draw_fields(
        cls, runs: Sequence[Run], sampler: Sampler, conditions: Robust | None
    ) -> dict[str, Any]:
        if runs[0][0].make is None:
            return {}
        return {"terms": models.draw_terms(_members(runs), _asked_thz(runs[0][0]), sampler)}

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        figure_db = numbers["noise_figure_db"] + numbers["noise_figure_ripple_db"]
        photons_mw = photon_noise_mw(grid.frequency_thz, grid.baud_gbd)[None]
        setting_db = numbers["gain_db"] + numbers["output_power_dbm"]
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
        return replace(self, max_output_dbm=None)

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Its readings are totals between its input and output losses. `demand_dbm` is the output
        that its setting asks for, which saturation may deny."""
        power_mw = light.total_mw * self.input_transmission * self.band
        input_dbm = to_db(power_mw.sum() + _FLOOR_MW)
        constant_power = False if self.constant_power is None else self.constant_power
        offset_db = jnp.where(constant_power, 0, input_dbm)
        setting_db, demand_dbm = self.setting_db, self.setting_db + offset_db
        if self.max_output_dbm is not None:
            setting_db -= jnp.maximum(demand_dbm - self.max_output_dbm, 0)
        mean_gain_db = setting_db + offset_db - input_dbm

        if self.window:
            pumped = False if self.constant_pump is None else self.constant_pump
            drive = Drive(power_mw, setting_db, self.tilt_db, constant_power, pumped, light.lit)
            gain_db, noise_mw, readings = self._ask(drive)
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

        light, gain = (
            light.scaled(self.input_transmission).with_ase(noise_mw),
            to_linear(gain_db * self.band),
        )
        output_mw = (gain * self.band * light.total_mw).sum() + _FLOOR_MW
        if self.constant_power is not None:  # The control loop sees this amplifier's own ASE too.
            trim = jnp.where(constant_power, ((gain * power_mw).sum() + _FLOOR_MW) / output_mw, 1)
            gain, output_mw = jnp.where(self.band > 0, gain * trim, 1), output_mw * trim
        totals = {"input_dbm": input_dbm, "output_dbm": to_db(output_mw), "demand_dbm": demand_dbm}
        return light.scaled(gain * self.output_transmission), totals | readings

    def _ask(self, drive: Drive) -> tuple[PerBin, PerBin, Readings]:
        """The model's gain, the ASE referred to the input, and how strange that input is to it."""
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


def _if_any(flags: Sequence[bool]) -> np.ndarray | None:
    return np.array(flags) if any(flags) else None


def _asked_thz(context: ElementContext) -> np.ndarray:
    return context.grid.frequency_thz[context.element.bins(context)]


def _members(runs: Sequence[Run]) -> list[models.UnitOfMake]:
    return [
        models.UnitOfMake(context.make, context.element.unit_of(context.make))
        for (context,) in runs
        if context.make
    ]
