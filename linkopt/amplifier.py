"""Gain, saturation and ASE of ideal and learned amplifiers. docs/physics.md has the equations."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.models.base import Drive, Make
from edfa_jax.units import photon_noise_mw, to_db, to_linear
from linkopt.elements import Amplifier
from linkopt.physics.light import Light
from linkopt.spec.parts import Table, sample

DEFAULT_NOISE_FIGURE_DB = 5.0
C_BAND_THZ = (191.275, 196.125)
UNLIMITED_DBM = 200.0
_FLOOR_MW = 1e-14
_IDLE_MW = 0.01


class Stage(NamedTuple):
    """An amplifier on a channel plan. A field that no amplifier of the line needs is None."""

    band: Any
    """1 on the channels that it acts on, else 0."""
    entry: Any
    exit: Any
    setting_db: Any
    tilt_db: Any
    constant_power: Any
    max_output_dbm: Any
    noise_mw: Any
    """ASE referred to the input, but for a learned noise figure or `noise_table`."""
    noise_table: Any
    """(4, knots): where each piece starts, its width, and its slope over gain and over input."""
    ripple_db: Any
    tilt_shape: Any
    dynamic_tilt: Any


class Member(NamedTuple):
    """A stage's place in one family."""

    belongs: Any
    make: Any
    learned_noise: Any
    terms: Any


@jax.tree_util.register_static
class Window(NamedTuple):
    """The channels that a family acts on, and whether any of its noise figures is learned."""

    start: int
    stop: int
    learned_noise: bool


class Family(NamedTuple):
    """Makes of one shape, which share compiled code."""

    window: Window
    responses: Any
    """Leaves have a leading axis over the makes."""
    idle: Drive
    """A drive within the makes' range, for the stages that belong to another family."""


class Reading(NamedTuple):
    """An amplifier's totals, between its input and output losses."""

    input_dbm: Any
    output_dbm: Any
    demand_dbm: Any
    """The output that its setting asks for, which saturation may deny."""


def amplify(
    stage: Stage, families: Sequence[Family], members: Sequence[Member], light: Light, lit: Any
) -> tuple[Light, Reading]:
    """The light after an amplifier."""
    power_mw = light.total_mw * stage.entry * stage.band
    input_dbm = to_db((power_mw + _FLOOR_MW).sum())
    constant_power = False if stage.constant_power is None else stage.constant_power
    offset_db = jnp.where(constant_power, 0, input_dbm)
    demand_dbm = stage.setting_db + offset_db
    setting_db = stage.setting_db - jnp.maximum(demand_dbm - stage.max_output_dbm, 0)
    mean_gain_db = setting_db + offset_db - input_dbm

    gain_db = _ideal_gain_db(stage, power_mw + _FLOOR_MW, input_dbm, mean_gain_db)
    noise_mw = stage.noise_mw * lit
    if stage.noise_table is not None:
        start, width, per_gain, per_input = stage.noise_table
        over_gain_db = per_gain * jnp.clip(mean_gain_db - start, 0, width)
        over_input_db = per_input * jnp.clip(input_dbm - start, 0, width)
        noise_mw = noise_mw * to_linear((over_gain_db + over_input_db).sum())
    for family, member in zip(families, members, strict=True):
        drive = Drive(power_mw, setting_db, stage.tilt_db, constant_power)
        learned_db, noise_figure_db = _ask(family, member, drive)
        gain_db = jnp.where(member.belongs, learned_db, gain_db)
        noise_mw = noise_mw * to_linear(jnp.where(member.learned_noise, noise_figure_db, 0))

    gain = to_linear(gain_db * stage.band)
    output_mw = (gain * (power_mw + noise_mw) + _FLOOR_MW).sum()
    if stage.constant_power is not None:  # The control loop sees this amplifier's own ASE too.
        trim = jnp.where(constant_power, (gain * power_mw + _FLOOR_MW).sum() / output_mw, 1)
        gain, output_mw = jnp.where(stage.band > 0, gain * trim, 1), output_mw * trim
    light = light.scaled(stage.entry * gain * stage.exit)
    light = light._replace(ase_mw=light.ase_mw + noise_mw * gain * stage.exit)
    return light, Reading(input_dbm, to_db(output_mw), demand_dbm)


def _ideal_gain_db(stage: Stage, power_mw: Any, input_dbm: Any, mean_gain_db: Any) -> Any:
    """Ripple and tilt, placed so that the total power gains `mean_gain_db`."""

    def surplus_db(shape_db: Any) -> Any:
        return to_db((power_mw * to_linear(shape_db)).sum()) - input_dbm

    shape_db = stage.ripple_db + stage.tilt_db * stage.tilt_shape
    if stage.dynamic_tilt is None:
        return mean_gain_db + shape_db - surplus_db(shape_db)
    # The inversion moves instead of a flat gain. One secant step finds it, as in GNPy.
    shape_db -= to_db(
        ((to_linear(shape_db) - 1) * stage.band).sum() / (stage.band.sum() + 1e-9) + 1
    )
    width_db = jnp.maximum(jnp.ptp(shape_db), 0.05)
    shape_db -= surplus_db(shape_db) * stage.dynamic_tilt
    miss_db = surplus_db(shape_db)
    step = jnp.where(miss_db > 0, -width_db, width_db)
    slope = (surplus_db(shape_db + step * stage.dynamic_tilt) - miss_db) / step
    return mean_gain_db + shape_db - miss_db / slope * stage.dynamic_tilt


def _ask(family: Family, member: Member, drive: Drive) -> tuple[Any, Any]:
    """The learned gain and noise figure."""
    start, stop, learned_noise = family.window
    padding = (start, len(drive.input_mw) - stop)
    drive = drive._replace(input_mw=drive.input_mw[start:stop])
    drive = Drive(
        *(jnp.where(member.belongs, *two) for two in zip(drive, family.idle, strict=True))
    )
    response = jax.tree.map(
        lambda leaf: leaf[member.make if len(leaf) > 1 else 0], family.responses
    )
    gain_db = jnp.pad(response.gain_db(member.terms, drive), padding)
    if not learned_noise:
        return gain_db, 0.0
    return gain_db, jnp.pad(response.noise_figure_db(member.terms, drive), padding)


def stack_amplifiers(
    amplifiers: Mapping[int, tuple[Amplifier, Make | None]],
    stages: int,
    frequency_thz: np.ndarray,
    baud_gbd: np.ndarray,
) -> Stage:
    """Each stage's amplifier, stacked. A stage with none passes light as it is."""
    band, entry_db, exit_db, noise_db, ripple_db, tilt_shape, dynamic_tilt = np.zeros(
        (7, stages, len(frequency_thz))
    )
    setting_db, tilt_db, max_output_dbm = np.zeros((3, stages))
    max_output_dbm += UNLIMITED_DBM
    dynamic_tilt += 1
    constant_power = np.zeros(stages, bool)
    tables = {}
    for stage, (amplifier, make) in amplifiers.items():
        own = amplifier.channels(frequency_thz)
        band[stage, own] = 1
        setting_db[stage], tilt_db[stage] = getattr(amplifier, amplifier.setting), amplifier.tilt_db
        constant_power[stage] = amplifier.constant_power
        if amplifier.max_output_dbm is not None:
            max_output_dbm[stage] = amplifier.max_output_dbm
        entry_db[stage, own] = sample(amplifier.input_loss_db, frequency_thz)[own]
        exit_db[stage, own] = sample(amplifier.output_loss_db, frequency_thz)[own]
        exit_db[stage] += sample(amplifier.extra_loss_db, frequency_thz)
        ripple_db[stage, own] = sample(amplifier.gain_ripple_db, frequency_thz)[own]
        dynamic_tilt[stage, own] = sample(amplifier.dynamic_gain_tilt or 1.0, frequency_thz)[own]
        tilt_shape[stage, own] = _tilt_shape(
            amplifier, frequency_thz[own], dynamic_tilt[stage, own]
        )
        figure = amplifier.noise_figure_db
        if figure is None:
            figure = 0.0 if make and make.info.has_noise_figure else DEFAULT_NOISE_FIGURE_DB
        elif isinstance(figure, Table) and figure.axis != "frequency_thz":
            tables[stage], figure = figure, figure.points()[1][0]
        noise_db[stage] = sample(figure, frequency_thz)
        noise_db[stage] += sample(amplifier.noise_figure_ripple_db, frequency_thz)
    return Stage(
        band=band,
        entry=to_linear(-entry_db),
        exit=to_linear(-exit_db),
        setting_db=setting_db,
        tilt_db=tilt_db,
        constant_power=constant_power if constant_power.any() else None,
        max_output_dbm=max_output_dbm,
        noise_mw=band * photon_noise_mw(frequency_thz, baud_gbd) * to_linear(noise_db),
        noise_table=_stack_tables(tables, stages) if tables else None,
        ripple_db=ripple_db,
        tilt_shape=tilt_shape,
        dynamic_tilt=dynamic_tilt if (dynamic_tilt != 1).any() else None,
    )


def _tilt_shape(amplifier: Amplifier, frequency_thz: np.ndarray, dynamic: np.ndarray) -> Any:
    """The change of gain per dB of tilt."""
    if len(frequency_thz) == 1:
        return 0.0
    edges_thz = (frequency_thz[0], frequency_thz[-1])
    in_c_band = C_BAND_THZ[0] <= edges_thz[0] and edges_thz[1] <= C_BAND_THZ[1]
    stated_thz = amplifier.tilt_band_thz or amplifier.band_thz
    low_thz, high_thz = stated_thz or (C_BAND_THZ if in_c_band else edges_thz)
    ramp = (frequency_thz.mean() - frequency_thz) / (high_thz - low_thz)
    if amplifier.dynamic_gain_tilt is None or not np.ptp(dynamic):
        return ramp
    return (dynamic - dynamic.mean()) * (ramp @ ramp) / (ramp @ dynamic)


def _stack_tables(tables: Mapping[int, Table], stages: int) -> np.ndarray:
    knots = max(64, 1 << max(len(table.value) for table in tables.values()).bit_length())
    stacked = np.zeros((stages, 4, knots))
    for stage, table in tables.items():
        axis, value = table.points()
        rows = [0, 1, 2 if table.axis == "gain_db" else 3]
        stacked[stage, rows, : len(axis) - 1] = (
            axis[:-1],
            np.diff(axis),
            np.diff(value) / np.diff(axis),
        )
    return stacked


def stack_families(
    amplifiers: Mapping[int, tuple[Amplifier, Make | None]],
    stages: int,
    frequency_thz: np.ndarray,
    draws: int = 0,
    seed: int = 0,
) -> tuple[tuple[Family, ...], tuple[Member, ...]]:
    """Group the learned amplifiers. With `draws`, their terms have a leading axis of that size."""
    uses: dict[tuple[int, int, int], tuple[Make, dict[int, Amplifier]]] = {}
    for stage, (amplifier, make) in amplifiers.items():
        if make is not None:
            own = amplifier.channels(frequency_thz)
            uses.setdefault((id(make), own.start, own.stop), (make, {}))[1][stage] = amplifier

    shapes: dict[Any, list[_Use]] = {}
    for index, ((_, start, stop), (make, users)) in enumerate(uses.items()):
        own_thz = frequency_thz[start:stop]
        # A named unit is asked for once, but each unknown one on its own.
        names = {stage: amplifier.unit_of(make) for stage, amplifier in users.items()}
        keys = {stage: stage if name is None else name for stage, name in names.items()}
        rows = {key: row for row, key in enumerate(dict.fromkeys(keys.values()))}
        units = [key if isinstance(key, str) else None for key in rows]
        if draws:
            drawn = make.draw_terms(own_thz, units, draws, seed + 7919 * index)
            terms = jax.tree.map(lambda leaf: np.swapaxes(np.asarray(leaf), 0, 1), drawn)
        else:
            terms = jax.tree.map(np.asarray, make.terms(own_thz, units))
        use = _Use(
            make, users, {s: rows[key] for s, key in keys.items()}, make.response(own_thz), terms
        )
        leaves, structure = jax.tree.flatten((use.response, jax.tree.map(lambda x: x[0], terms)))
        shapes.setdefault((start, stop, structure, *map(np.shape, leaves)), []).append(use)
    pairs = [_join(group, key[0], key[1], stages, bool(draws)) for key, group in shapes.items()]
    return tuple(family for family, _ in pairs), tuple(member for _, member in pairs)


class _Use(NamedTuple):
    make: Make
    amplifiers: dict[int, Amplifier]
    rows: dict[int, int]
    """Each stage's row of `terms`."""
    response: Any
    terms: Any


def _join(
    uses: Sequence[_Use], start: int, stop: int, stages: int, drawn: bool
) -> tuple[Family, Member]:
    belongs, learned_noise = np.zeros((2, stages), bool)
    make, row = np.zeros((2, stages), np.int32)
    first_row = 0
    for index, use in enumerate(uses):
        for stage, amplifier in use.amplifiers.items():
            make[stage], row[stage], belongs[stage] = index, first_row + use.rows[stage], True
            unstated = amplifier.noise_figure_db is None
            learned_noise[stage] = unstated and use.make.info.has_noise_figure
        first_row += max(use.rows.values()) + 1

    def by_stage(*leaves: np.ndarray) -> np.ndarray:
        rows = np.concatenate(leaves)[row]
        return rows.swapaxes(0, 1) if drawn else rows

    first = next(iter(uses[0].amplifiers.values()))
    setting = (getattr(first, first.setting), first.tilt_db, first.constant_power)
    return (
        Family(
            Window(start, stop, bool(learned_noise.any())),
            jax.tree.map(lambda *leaves: np.stack(leaves), *(use.response for use in uses)),
            Drive(_IDLE_MW, *setting),
        ),
        Member(belongs, make, learned_noise, jax.tree.map(by_stage, *(use.terms for use in uses))),
    )
