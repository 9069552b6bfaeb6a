"""The block of fibers: those that follow each other are one span, with one power profile.

A span's elements are its cells. Each cell is cut into the same number of sections, at its fiber's
lumped losses; an attenuator is a cell of no length.
"""

from collections.abc import Hashable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from edfa_jax.errors import InputError
from edfa_jax.inference.sampling import Sampler
from edfa_jax.units import NEPER_PER_DB, to_linear
from linkopt.elements.attenuator import LossBlock
from linkopt.elements.block import LEVELS, Block, ElementContext, Numbers, Readings, Run, static
from linkopt.elements.fiber.effects.base import (
    EFFECTS,
    Effect,
    Method,
    SpanDesign,
    SpanState,
)
from linkopt.elements.fiber.method import choose_method
from linkopt.elements.fiber.parts import Pump
from linkopt.elements.fiber.pumps import PumpPlan, plan_pumps
from linkopt.physics import silica
from linkopt.physics.arrays import Array, PerBin, backend, rowwise
from linkopt.physics.grid import Grid
from linkopt.physics.light import Light, Powers
from linkopt.physics.nli.line import Levels
from linkopt.physics.nli.path import Path
from linkopt.physics.nli.raman_correction import GainNodes
from linkopt.physics.raman.gain import RamanCoefficients, raman_matrix
from linkopt.physics.sections import MIN_LENGTH_KM, Sections
from linkopt.spec.sections import Robust

MAX_SECTIONS = 1000
"""In one span. Chosen far above the 50 splices of a long span."""
_COUPLER_BAND_THZ = 1.0
"""A pump's coupler is taken to block other pumps within this of its own."""
_LARGEST_SOLID_UM2 = 200.0
"""A stated nonlinear coefficient varies with frequency no faster than that of such a core."""
_MOST_INTERFERENCE = 0.9
"""The share of a channel that one span may turn into noise, so that powers stay positive."""
_FACTORS = frozenset(
    {"raman_strength", "pump_efficiency", "pump_power_mw", "extra_interference_db"}
)
_OUTER_LOSSES = frozenset({"input_loss_db", "output_loss_db", "extra_loss_db"})
"""These keys, like `_FACTORS`, change nothing that was prepared for a span of one fiber."""


def is_fiber(element: Any) -> bool:
    """Whether an element is a fiber."""
    return element.block is Span


def span_places(context: ElementContext) -> range:
    """The elements that make one span with a fiber: its neighbors, and attenuators between them.

    A coupler cannot pass the light that it injects, so the span ends at a pump that a like one
    would have to cross. That cuts an all-Raman line into its spans.
    """
    elements, ends = context.elements, []
    if not context.physics.whole_band:
        return range(context.position, context.position + 1)
    for step in (-1, 1):
        place = end = context.position
        while 0 <= (place := place + step) < len(elements) and elements[place].block in (
            Span,
            LossBlock,
        ):
            end = place if is_fiber(elements[place]) else end
        ends.append(end)
    places = [place for place in range(ends[0], ends[1] + 1) if is_fiber(elements[place])]
    for count in _couplers(tuple(elements[place].pumps for place in places)):
        if places[count] > context.position:
            return range(ends[0], places[count - 1] + 1)
        ends[0] = places[count]
    return range(ends[0], ends[1] + 1)


def span_fibers(context: ElementContext) -> list[ElementContext]:
    """The fibers of the span that a fiber lies in."""
    return [
        context._replace(position=p) for p in span_places(context) if is_fiber(context.elements[p])
    ]


@lru_cache(maxsize=8)
def _couplers(pumps: tuple[tuple[Pump, ...], ...]) -> list[int]:
    """How many of a chain's fibers, given by their pumps, lie before each cut."""
    cuts = set()
    for direction, step in (("forward", 1), ("backward", -1)):
        passing_thz: set[float] = set()
        for index in range(len(pumps))[::step]:
            own_thz = {pump.frequency_thz for pump in pumps[index] if pump.direction == direction}
            if any(abs(a - b) < _COUPLER_BAND_THZ for a in own_thz for b in passing_thz):
                cuts.add(index + (step < 0))
            passing_thz |= own_thz
    return sorted(cuts)


class Span(Block):
    """The arrays of a link's pumped spans, or of its unpumped ones, in linear units.

    Attributes:
        shared: The `raman_matrix` of each kind of glass, or None without Raman scattering.
        entry: What the first fiber's input loss leaves.
        passing: What the other losses leave after each cell.
        aging: What a drawn extra loss leaves, or None.
        strength: The factor on each section's Raman gain.
        nonlinearity: The factor on each cell's interference.
        medium: Each section's index in `shared`, or None where that has one.
        effects: What happens to light in the span, in order.
        pumps: Where its pumps are, or None.
        pump_mw: Their power just inside the fiber.
        pump_total_mw: The stated total of each cell's pumps.
        method: How finely the spans are worked out.
    """

    joins_elements = True

    entry: PerBin = None
    passing: Float[Array, "*runs cells bins"] = None
    aging: Float[Array, "*runs"] | None = None
    strength: Float[Array, "*runs sections"] | None = None
    nonlinearity: Float[Array, "*runs cells"] = None
    medium: Int[Array, "*runs sections"] | None = None
    effects: tuple[Effect, ...] = ()
    pumps: PumpPlan | None = None
    pump_mw: Float[Array, "*runs pumps"] | None = None
    pump_total_mw: Float[Array, "*runs cells"] | None = None
    method: Method = static()

    @classmethod
    def run_length(cls, contexts: Sequence[ElementContext], start: int) -> int:
        """How many elements the span that begins at `start` has."""
        return len(span_places(contexts[start]))

    @classmethod
    def stack_key(cls, run: Run) -> Hashable:
        """Whether the span is pumped."""
        return any(context.element.pumps for context in run if is_fiber(context.element))

    @classmethod
    def constants(cls, context: ElementContext) -> Numbers:
        """A fiber's lumped losses, and 0 for the numbers that it may leave out."""
        fiber, absent = context.element, context.grid.sample(0.0)
        if not is_fiber(fiber):
            return {}
        position_km, loss_db = fiber.lumps()
        return {
            "loss_db": absent,
            "dispersion_slope_ps_nm2_km": 0.0,
            "gamma_per_w_km": 0.0,
            "pump_loss_db_per_km": 0.0,
            "wavelength_nm": fiber.dispersion_wavelength_nm(context),
            "lump_gap_km": np.diff(position_km, prepend=0),
            "lump_db": loss_db,
        }

    @classmethod
    def stack(cls, runs: Sequence[Run]) -> Self:
        """The block with its Raman gain, its pumps' places and its method."""
        *_, grid, physics = runs[0][0]
        cells = [
            [context.element if is_fiber(context.element) else None for context in run]
            for run in runs
        ]
        width = max(map(len, cells))
        cells = [row + [None] * (width - len(row)) for row in cells]
        fibers = [fiber for row in cells for fiber in row if fiber]
        pieces = 1 + max(len(fiber.lumped_losses) for fiber in fibers)
        if width * pieces > MAX_SECTIONS:
            raise InputError(
                f"a span has at most {MAX_SECTIONS} sections. Lumped losses cut a fiber into "
                "sections, and every fiber of the span counts as having as many as the one with "
                "the most. Join some fibers, or add up their lumped losses."
            )
        pumps = plan_pumps(cells, pieces, runs[0][0]) if cls.stack_key(runs[0]) else None
        media = list(dict.fromkeys(fiber.medium for fiber in fibers if physics.raman))
        raman = np.stack([raman_matrix(each, grid) for each in media]) if media else None
        medium = None
        if len(media) > 1:
            rows = [[media.index(fiber.medium) if fiber else 0 for fiber in row] for row in cells]
            medium = np.repeat(rows, pieces, 1)
        return cls(
            shared=raman,
            medium=medium,
            pumps=pumps,
            method=choose_method(runs, cells, pumps),
        )

    @classmethod
    def draw_fields(
        cls, runs: Sequence[Run], sampler: Sampler, conditions: Robust | None
    ) -> dict[str, Any]:
        """Draws of each span's aging."""
        if conditions is None:
            return {}
        shape = (sampler.count, len(runs))
        return {"aging": to_linear(-sampler.rng.uniform(0, conditions.aging_db, shape))}

    def with_numbers(self, numbers: Numbers, changed: AbstractSet[str], grid: Grid) -> Self:
        """The block with its losses, and with its effects prepared again if they changed."""
        xp, pieces = backend(numbers), numbers["lump_db"].shape[-1] + 1
        input_db = numbers["input_loss_db"]
        along_db = numbers["length_km"][..., None] * numbers["loss_db_per_km"]
        loss_db = input_db + along_db + numbers["lump_db"].sum(2, keepdims=True) + _exit_db(numbers)
        passing = to_linear(input_db[:, :1] - loss_db.cumsum(1))
        span = replace(self, entry=to_linear(-input_db[:, 0]), passing=passing)
        span = replace(span, nonlinearity=to_linear(numbers["extra_interference_db"]))
        if self.shared is not None:
            span = replace(span, strength=xp.repeat(numbers["raman_strength"], pieces, 1))
        if self.pumps:
            total_mw = numbers["pump_power_mw"].sum(2)
            span = replace(span, pump_mw=self.pumps.inside_mw(numbers), pump_total_mw=total_mw)
        if changed <= _FACTORS | (_OUTER_LOSSES if input_db.shape[1] == 1 else set()):
            return span
        prepare = partial(_prepare, self.method, grid)
        with jax.default_matmul_precision("highest"):
            effects, path, counts = rowwise(prepare, dict(numbers), self.pumps)
        method = self.method._replace(resolution=int(counts.max())) if xp is np else self.method
        return replace(span, effects=effects, path=path, method=method)

    def __call__(self, light: Light) -> tuple[Light, Readings]:
        """Send light through one span. Gives the light and the readings after each of its cells."""
        light = light.scaled(self.entry)
        raman = RamanCoefficients(self.shared, self.medium, self.strength)
        readings = {"pump_total_mw": self.pump_total_mw} if self.pumps else {}
        scattered = jnp.zeros_like(self.passing)
        state = SpanState(
            light, raman, self.nonlinearity, self.pump_mw, self.passing, scattered, readings
        )
        with jax.default_matmul_precision("highest"):
            for effect in self.effects:
                state = effect.act(state)
        gain = state.gain * (1 if self.aging is None else self.aging)
        powers = jax.vmap(partial(_leave, light))(gain, state.scattered, state.share, state.photons)
        # Interference goes with the square of a level, and arises mostly in the first fiber.
        level = state.segment_gain * jnp.sqrt(self.nonlinearity[0])
        levels = Levels(*(mw[None] * level for mw in (light.inband_mw, light.signal_mw)))
        return light.with_powers(powers), state.readings | {LEVELS: levels}


def _leave(
    light: Light, gain: PerBin, scattered: PerBin, share: PerBin | None, photons: PerBin | None
) -> Powers:
    """The light after one cell, given its row of a `SpanState`. Interference is taken out of it."""
    light = light._replace(scattered=light.scattered + scattered)
    after = light.scaled(gain)
    if share is not None:
        # A minimum, written as a division so that XLA computes the share once for all three powers.
        lost = share / jnp.maximum(share / _MOST_INTERFERENCE, 1)
        after = light.scaled(gain * (1 - lost))
        after = after._replace(nli_mw=after.nli_mw + gain * lost * light.inband_mw)
    if photons is not None:
        after = after.with_ase(light.photons_mw(photons) * gain)
    return after.powers


def _exit_db(numbers: Numbers) -> PerBin:
    """The lumped loss at the end of each cell: a fiber's connector, or an attenuator."""
    return numbers["output_loss_db"] + numbers["loss_db"] + numbers["extra_loss_db"]


def _prepare(
    method: Method, grid: Grid, numbers: Numbers, plan: PumpPlan | None
) -> tuple[tuple[Effect, ...], Path | None, int]:
    """One span's effects and path from its cells' numbers, and the resolution that it took."""
    xp, pieces = backend(numbers), numbers["lump_db"].shape[-1] + 1
    slope, wavelength_nm = numbers["dispersion_slope_ps_nm2_km"][:, None], numbers["wavelength_nm"]
    dispersion = numbers["dispersion_ps_nm_km"] + slope * (wavelength_nm - silica.REFERENCE_NM)
    beta2 = xp.repeat(silica.beta2_ps2_per_km(dispersion, wavelength_nm), pieces, 0)
    pumping = None
    if plan:
        at_pumps = _cut(numbers, plan.frequency_thz, *plan.losses(numbers, *_losses(numbers)))
        temperature_k = xp.repeat(xp.maximum(numbers["temperature_k"], 1), pieces)
        pumping = plan.pumps(at_pumps, grid, temperature_k), plan.nodes
    sections = _cut(numbers, grid.frequency_thz, *_losses(numbers))
    gain_nodes = None
    if method.gain_nodes:
        gain_nodes = plan.gain_nodes if plan else GainNodes.unbroken(len(beta2), method.gain_nodes)
    gamma = _gamma_per_mw_km(numbers, grid)
    design = SpanDesign(
        method, grid, numbers, sections, beta2, xp.repeat(gamma, pieces, 0), pumping, gain_nodes
    )
    effects = tuple(filter(None, (effect.prepare(design) for effect in EFFECTS)))
    return effects, design.path, design.resolution


def _area_um2(numbers: Numbers) -> Float[Array, "cells 1"]:
    """Each cell's effective area at 1550 nm. A cell that is no fiber has the standard one."""
    area_um2 = numbers["effective_area_um2"][:, None]
    return backend(numbers).where(area_um2 > 0, area_um2, silica.STANDARD_AREA_UM2)


def _gamma_per_mw_km(numbers: Numbers, grid: Grid) -> Float[Array, "cells bins"]:
    """Each cell's nonlinear coefficient. A stated one holds at 1550 nm, and varies as silica's."""
    area_um2, stated = _area_um2(numbers), numbers["gamma_per_w_km"][:, None]
    area_um2 = backend(numbers).where(stated > 0, area_um2.clip(max=_LARGEST_SOLID_UM2), area_um2)
    frequency_thz = grid.frequency_thz[None]
    of_silica = silica.gamma_per_mw_km(silica.inverse_area(area_um2, frequency_thz), frequency_thz)
    ratio = stated * area_um2 / silica.GAMMA_UM2_PER_W_KM
    return of_silica * backend(numbers).where(stated > 0, ratio, 1)


def _losses(numbers: Numbers) -> tuple[PerBin, PerBin, PerBin]:
    """The loss along each cell, into it and out of it. The span's own entry is left out."""
    entry_db = numbers["input_loss_db"] * (np.arange(len(numbers["length_km"])) > 0)[:, None]
    return numbers["loss_db_per_km"], entry_db, _exit_db(numbers)


def _cut(
    numbers: Numbers,
    frequency_thz: Float[Array, " waves"],
    loss_db_per_km: Float[Array, "cells waves"],
    entry_db: Float[Array, "cells waves"],
    exit_db: Float[Array, "cells waves"],
) -> Sections:
    """A span's cells cut into sections at their lumped losses, for waves of some frequencies."""
    xp, gap_km = backend(numbers), numbers["lump_gap_km"]
    rest_km = numbers["length_km"][:, None] - gap_km.sum(1, keepdims=True)
    inner = xp.zeros_like(entry_db)[:, None] + numbers["lump_db"][..., None]
    if xp is jnp:
        is_glass = numbers["effective_area_um2"][:, None] > 0
        rest_km += MIN_LENGTH_KM * (is_glass & (abs(rest_km) < MIN_LENGTH_KM / 2))
    pieces, waves = gap_km.shape[1] + 1, len(frequency_thz)
    return Sections(
        length_km=xp.concatenate([gap_km, rest_km], 1).ravel(),
        loss_per_km=xp.repeat(loss_db_per_km, pieces, 0) * NEPER_PER_DB,
        entry=xp.concatenate([entry_db[:, None], 0 * inner], 1).reshape(-1, waves) * NEPER_PER_DB,
        exit=xp.concatenate([inner, exit_db[:, None]], 1).reshape(-1, waves) * NEPER_PER_DB,
        per_um2=xp.repeat(silica.inverse_area(_area_um2(numbers), frequency_thz[None]), pieces, 0),
    )
