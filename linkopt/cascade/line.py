"""A link's elements as stacked arrays, and the one loop that sends light through them.

Elements are packed into stages of three slots: a fiber, a passive element and an amplifier. An
empty slot passes light as it is, so any mix of elements compiles as one loop body.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from edfa_jax.models.base import Make
from edfa_jax.units import to_linear
from linkopt import amplifier, fiber
from linkopt.elements import Amplifier, Attenuator, Element, Equalizer, Fiber
from linkopt.physics.light import Light, Spectrum, read_spectrum
from linkopt.spec.parts import sample
from linkopt.spec.sections import Physics, Receiver

FIBER, PASSIVE, AMPLIFIER = range(3)
SLOTS = 3
OSNR_BANDWIDTH_GHZ = 12.5
_NO_TARGET_MW = 1e15


class Passive(NamedTuple):
    """An attenuator, filter or equalizer, in linear units."""

    entry: Any
    target_mw: Any
    follows_launch: Any
    """Where this is true, `target_mw` is per mW launched."""
    exit: Any


class Stages(NamedTuple):
    """Every leaf has a leading axis over the stages."""

    span: fiber.Span
    passive: Passive
    amplifier: amplifier.Stage
    members: tuple[amplifier.Member, ...]


class Line(NamedTuple):
    """All the numbers of a link, as a pytree. Lines of one shape share compiled code."""

    stages: Stages
    raman: Any
    families: tuple[amplifier.Family, ...]
    receiver_noise: Any
    """The transceiver's optical and electrical noise, over the signal."""
    used: Any
    """How many stages are in use, in a padded line. Only forward differentiation passes that."""

    @property
    def size(self) -> int:
        """How many stages it has room for."""
        return len(self.stages.span.entry)


class Offsets(NamedTuple):
    """Changes to a line's values. The leading axis is over the stages; None changes nothing."""

    loss_db: Any = None
    """(stages, slots, channels), after each slot."""
    setting_db: Any = None
    tilt_db: Any = None
    equalizer_db: Any = None
    """(stages, channels), added to the attenuation or to the target."""


class Probe(NamedTuple):
    """All that can be seen in one stage."""

    light: tuple[Light, Light, Light]
    """After each slot."""
    amplifier: amplifier.Reading
    interference: Any
    """The share of each channel that the span turned into noise."""


def place_elements(elements: Sequence[Element]) -> np.ndarray:
    """Each element's stage, times `SLOTS`, plus its slot."""
    places = [-1]
    for element in elements:
        slot = {Fiber.type: FIBER, Amplifier.type: AMPLIFIER}.get(element.type, PASSIVE)
        places.append(places[-1] + 1 + (slot - places[-1] - 1) % SLOTS)
    return np.array(places[1:])


def amplifiers_by_stage(
    elements: Sequence[Element], makes: Sequence[Make | None]
) -> dict[int, tuple[Amplifier, Make | None]]:
    """The amplifiers and their models."""
    return {
        int(place) // SLOTS: (element, make)
        for place, element, make in zip(place_elements(elements), elements, makes, strict=True)
        if isinstance(element, Amplifier)
    }


def build_line(
    elements: Sequence[Element],
    makes: Sequence[Make | None],
    frequency_thz: np.ndarray,
    baud_gbd: np.ndarray,
    physics: Physics,
    receiver: Receiver,
    *,
    padded: bool,
) -> Line:
    """Stack a link's numbers. Padded lines have few shapes, and cost no more to run."""
    places = place_elements(elements)
    count = int(places[-1]) // SLOTS + 1
    size = _bucket(count, len(frequency_thz)) if padded else count
    placed = [
        (int(place) // SLOTS, element) for place, element in zip(places, elements, strict=True)
    ]
    fibers = {stage: element for stage, element in placed if isinstance(element, Fiber)}
    amplifiers = amplifiers_by_stage(elements, makes)
    families, members = amplifier.stack_families(amplifiers, size, frequency_thz)
    noise = np.zeros((2, len(frequency_thz)))
    for osnr_db in (receiver.transceiver_osnr_db, receiver.add_drop_osnr_db):
        if osnr_db is not None:
            noise[0] += to_linear(-sample(osnr_db, frequency_thz)) * baud_gbd / OSNR_BANDWIDTH_GHZ
    if receiver.transceiver_snr_db is not None:
        noise[1] = to_linear(-sample(receiver.transceiver_snr_db, frequency_thz))
    stages = Stages(
        fiber.stack_spans(fibers, size, frequency_thz, baud_gbd, physics),
        _stack_passives(placed, size, frequency_thz),
        amplifier.stack_amplifiers(amplifiers, size, frequency_thz, baud_gbd),
        members,
    )
    raman = fiber.raman_matrix(tuple(frequency_thz.tolist())) if physics.raman else None
    return to_device(Line(stages, raman, families, noise, np.int32(count) if padded else None))


def _bucket(count: int, channels: int) -> int:
    """Sizes grow fourfold while the padding is small, and then twofold."""
    size = 12 if channels <= 200 else 1
    while size < count:
        size *= 4 if size * channels**2 < 500_000 else 2
    return size


def to_device(tree: Any) -> Any:
    """Arrays on the device, even when called under `jit`. Floats follow JAX's precision."""
    real = jnp.result_type(float)

    def cast(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        return array.astype(real, copy=False) if array.dtype.kind == "f" else array

    with jax.ensure_compile_time_eval():
        return jax.device_put(jax.tree.map(cast, tree))


def _stack_passives(
    placed: Sequence[tuple[int, Element]], stages: int, frequency_thz: np.ndarray
) -> Passive:
    entry_db, exit_db = np.zeros((2, stages, len(frequency_thz)))
    target_mw = np.full_like(entry_db, _NO_TARGET_MW)
    follows_launch = np.zeros(stages, bool)
    for stage, element in placed:
        if isinstance(element, Attenuator):
            entry_db[stage] = sample(element.loss_db, frequency_thz)
        elif isinstance(element, Equalizer):
            entry_db[stage] = sample(element.insertion_loss_db, frequency_thz)
            entry_db[stage] += sample(element.attenuation_db, frequency_thz)
            if element.target_dbm is not None:
                target_mw[stage] = to_linear(sample(element.target_dbm, frequency_thz))
            if element.launch_reference_dbm is not None:
                target_mw[stage] /= to_linear(sample(element.launch_reference_dbm, frequency_thz))
                follows_launch[stage] = True
        else:
            continue
        exit_db[stage] = sample(element.extra_loss_db, frequency_thz)
    passive = Passive(to_linear(-entry_db), target_mw, follows_launch, to_linear(-exit_db))
    return passive if (target_mw < _NO_TARGET_MW).any() else passive._replace(target_mw=None)


def _shifted(stages: Stages, offsets: Offsets) -> Stages:
    span, passive, amp, members = stages
    if offsets.loss_db is not None:
        passing = to_linear(-offsets.loss_db)
        span = span._replace(exit=span.exit * passing[FIBER])
        passive = passive._replace(exit=passive.exit * passing[PASSIVE])
        amp = amp._replace(exit=amp.exit * passing[AMPLIFIER])
    if offsets.setting_db is not None:
        amp = amp._replace(setting_db=amp.setting_db + offsets.setting_db)
    if offsets.tilt_db is not None:
        amp = amp._replace(tilt_db=amp.tilt_db + offsets.tilt_db)
    if offsets.equalizer_db is not None:
        change_db = offsets.equalizer_db
        if passive.target_mw is not None:
            levels = passive.target_mw < _NO_TARGET_MW / 2
            passive = passive._replace(target_mw=passive.target_mw * to_linear(change_db))
            change_db = jnp.where(levels, 0, change_db)
        passive = passive._replace(entry=passive.entry * to_linear(-change_db))
    return Stages(span, passive, amp, members)


def _pass(passive: Passive, light: Light, launch_mw: Any) -> Light:
    gain = passive.entry * passive.exit
    if passive.target_mw is not None:
        target_mw = passive.target_mw * jnp.where(passive.follows_launch, launch_mw, 1)
        over = light.total_mw * passive.entry / target_mw
        gain = gain / jnp.maximum(over, 1)
    return light.scaled(gain)


def transmit(
    line: Line,
    launch_dbm: Any,
    lit: Any,
    offsets: Offsets,
    watch: Callable[[Probe], Any] = lambda probe: None,
    *,
    saturate: bool = True,
) -> tuple[Spectrum, Any]:
    """Send one launch. Gives the received spectrum, and what `watch` kept of each stage."""

    launch_mw = to_linear(jnp.where(lit, launch_dbm, 0)).astype(line.receiver_noise.dtype)

    def step(light: Light, values: tuple[Stages, Offsets]) -> tuple[Light, Any]:
        span, passive, amp, members = _shifted(*values)
        amp = amp if saturate else amp._replace(max_output_dbm=amplifier.UNLIMITED_DBM)
        arrived, share = fiber.cross_span(span, line.raman, light)
        passed = _pass(passive, arrived, launch_mw)
        light, reading = amplifier.amplify(amp, line.families, members, passed, lit)
        return light, watch(Probe((arrived, passed, light), reading, share))

    signal_mw = jnp.where(lit, launch_mw, 0)
    # Zeros made from the signal spare JAX tracing the loop again to find what depends on it.
    light = Light(signal_mw, 0 * signal_mw, 0 * signal_mw)
    values = (line.stages, offsets)
    if line.used is None:
        light, seen = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), light, values)
    else:
        light, seen = _scan_first(line.used, step, light, values)
    return read_spectrum(light, lit, *line.receiver_noise), seen


def _scan_first(count: Any, step: Callable[..., Any], carry: Any, values: Any) -> tuple[Any, Any]:
    """`lax.scan` over the first `count` rows, where `count` need not be known when compiling."""
    step = jax.jit(step, inline=True)
    size = len(jax.tree.leaves(values)[0])

    def row(index: Any) -> Any:
        return jax.tree.map(
            lambda leaf: jax.lax.dynamic_index_in_dim(
                leaf, index, keepdims=False, allow_negative_indices=False
            ),
            values,
        )

    def body(index: Any, state: Any) -> Any:
        carry, seen = step(state[0], row(index))
        return carry, jax.tree.map(lambda rows, new: rows.at[index].set(new), state[1], seen)

    shapes = jax.eval_shape(step, carry, row(0))[1]
    zero = 0 * jax.tree.leaves(carry)[0].sum()
    blank = jax.tree.map(lambda leaf: jnp.broadcast_to(zero, (size, *leaf.shape)), shapes)
    return jax.lax.fori_loop(0, count, body, (carry, blank))


def along(probes: Any, lit: Any) -> Spectrum:
    """The spectrum after every slot, from the stacked `Probe.light`."""
    joined = jax.tree.map(lambda *slots: jnp.stack(slots, 1).reshape(-1, len(lit)), *probes)
    return read_spectrum(joined, lit)
