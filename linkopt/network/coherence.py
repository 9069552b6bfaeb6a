"""The interference that adds in field across nodes.

A line works out the interference of its own spans. Two lightpaths that run side by side over
several lines, or one with itself, also mix in the spans of different lines, and those fields add up
as they do within a link. This is the same quadratic form in the interferer's levels (`nli.line`),
over the path that the two share. Its blocks between two lines are summed once, with the levels in
the proportions that the stated launch gives them. A launch then scales each by one level per line.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.progress import counted
from edfa_jax.threads import one_thread
from linkopt.cascade.loop import gather_path
from linkopt.network.line_links import LoadedLines
from linkopt.network.routes import Routing
from linkopt.network.shapes import PaddedLine
from linkopt.physics.arrays import Array, rowwise
from linkopt.physics.nli.egn import format_factors
from linkopt.physics.nli.line import Levels, pair_forms
from linkopt.physics.nli.path import PHASE_PER_PS2_THZ2, Path, joined
from linkopt.physics.nli.representatives import ChannelPlan, among_pairs, pairs_of

_INCOHERENT_RAD = 25.0
"""In a large network, two Gaussian channels whose nearest edges walk off by this phase between the
spans of two lines add in power there. Against a link, that leaves out about 0.01 dB of GSNR."""
_FEW_SEGMENTS = 2000
"""With no more segments in all shared paths, every pair is worked out, in about two seconds."""
_MOST_WORK, _REPRESENTATIVES = 3e5, (6, 48)
"""Representatives times segments, over all shared paths, which takes about a minute at most; and
the range of representatives for one path."""


class CrossTerms(NamedTuple):
    """The terms of the interference between two lines, each for one interferer and one victim.

    Attributes:
        victim: The victim's slot on the later line.
        earlier, later: The interferer's slots on the two lines.
        gaussian: The share of the victim that becomes noise, per mW² of the two slots' levels.
        formats: What the interferer's modulation adds to that.
    """

    victim: Int[Array, " terms"]
    earlier: Int[Array, " terms"]
    later: Int[Array, " terms"]
    gaussian: Float[Array, " terms"]
    formats: Float[Array, " terms"]


_NO_TERMS = CrossTerms(*np.zeros((3, 0), int), *np.zeros((2, 0)))


class _SharedPath(NamedTuple):
    """Some lines in a row, and the pairs of lightpaths that share just those.

    Attributes:
        lines: The lines' indices.
        slots: Those of all lightpaths that cross them all, in ascending frequency.
        pairs: Whether each of these, as an interferer, shares no further line with each other.
    """

    lines: tuple[int, ...]
    slots: Int[np.ndarray, "lightpaths lines"]
    pairs: np.ndarray


def cross_terms(
    routing: Routing,
    loaded: LoadedLines,
    padded: Mapping[int, PaddedLine],
    levels: Mapping[int, Levels],
) -> CrossTerms:
    """The terms of a network, given the `levels` of each line that adds its spans in field."""
    paths = {index: _path(padded[index]) for index in levels}
    shared = [
        each for each in _shared_paths(routing, loaded) if len(set(each.lines) & {*paths}) > 1
    ]
    segments = sum(len(paths[line].loss) for each in shared for line in each.lines if line in paths)
    most = int(np.clip(_MOST_WORK / max(segments, 1), *_REPRESENTATIVES))
    plans = {index: loaded.links[index].channel_plan() for index in paths}
    found = [_NO_TERMS]
    with one_thread():
        for each in counted("Shared routes", shared, len(shared)):
            keep = [line in paths for line in each.lines]
            lines = [line for line in each.lines if line in paths]
            channels = (each.slots[:, keep] - [loaded.starts[line] for line in lines]).T
            plan = ChannelPlan._make(values[..., channels[0]] for values in plans[lines[0]])
            parts = [paths[line].at(own, own) for line, own in zip(lines, channels, strict=True)]
            shapes = [
                np.stack(levels[line])[:, : len(paths[line].loss), own]
                for line, own in zip(lines, channels, strict=True)
            ]
            pairs = each.pairs & (segments <= _FEW_SEGMENTS or _may_cohere(plan, parts))
            found += _terms(
                each._replace(slots=each.slots[:, keep], pairs=pairs), plan, parts, shapes, most
            )
    return CrossTerms._make(map(np.concatenate, zip(*found, strict=True)))


def _path(line: PaddedLine) -> Path:
    """The segments of a line."""
    layout = line.link.layout
    return gather_path(
        [column.block.path for column in layout.arrays().columns], layout.segment_rows
    )


def _shared_paths(routing: Routing, loaded: LoadedLines) -> Iterator[_SharedPath]:
    """Every row of two or more lines that is the whole of what some pair of lightpaths shares."""
    crossing = defaultdict(list)
    for path in routing.frequency_thz.argsort(kind="stable").tolist():
        lines = routing.lines[path][routing.valid[path]].tolist()
        beside = [-1, *lines, -1]
        for first, stop in zip(*np.triu_indices(len(lines) + 1, 2), strict=True):
            crossing[tuple(lines[first:stop])].append(
                (path, first, beside[first], beside[stop + 1])
            )
    for lines, members in crossing.items():
        path, first, *neighbors = np.array(members).T
        from_elsewhere, to_elsewhere = ((x[:, None] != x) | (x < 0) for x in neighbors)
        if (pairs := from_elsewhere & to_elsewhere).any():
            hops = first[:, None] + np.arange(len(lines))
            yield _SharedPath(lines, loaded.slots[path[:, None], hops], pairs)


def _terms(
    shared: _SharedPath, plan: ChannelPlan, parts: list[Path], levels: list[np.ndarray], most: int
) -> Iterator[CrossTerms]:
    """The terms of one shared path. `levels` holds each line's, (2, segments, lightpaths)."""
    if not shared.pairs.any():
        return
    path, is_own = joined(parts), np.eye(len(shared.pairs), dtype=bool)
    total, signal = np.concatenate([each / each[0].sum(0).clip(1e-30) for each in levels], 1)
    within = _line_of(parts)[:, None] == np.arange(len(parts))
    total, signal = (shape.T[..., None] * within for shape in (total, signal))
    earlier, later = np.triu_indices(len(parts), 1)
    factors = format_factors(plan.cumulants)
    for own in (True, False):
        interferer, victim = np.nonzero(shared.pairs & (is_own == own))
        if not len(victim):
            continue
        pairs = pairs_of(plan, interferer, victim)
        rows, weights = among_pairs(plan, path, pairs, most if len(victim) > 1 else None)
        has_formats = bool(factors[:, interferer].any())
        forms = rowwise(partial(pair_forms, path, has_formats, own), rows)
        blocks = _by_lines(forms.between, total)[..., earlier, later]
        gaussian = np.einsum("pk,pkb->pb", weights, blocks[interferer])
        formats = np.zeros_like(gaussian)
        for factor, form in (
            zip(factors, forms.formats.swapaxes(0, 1), strict=False) if has_formats else ()
        ):
            blocks = factor[:, None, None] * _by_lines(form, signal)[..., earlier, later]
            formats += np.einsum("pk,pkb->pb", weights, blocks[interferer])
        slots = (
            shared.slots[victim][:, later],
            *(shared.slots[interferer][:, x] for x in (earlier, later)),
        )
        yield CrossTerms._make(map(np.ravel, (*slots, 2 * gaussian, 2 * formats)))


def _by_lines(
    forms: np.ndarray, shapes: np.ndarray
) -> Float[np.ndarray, "channels pairs lines lines"]:
    """Forms over segments, summed over each two lines with each channel's shape of levels."""
    return shapes.swapaxes(1, 2)[:, None] @ forms[None] @ shapes[:, None]


def _line_of(parts: list[Path]) -> np.ndarray:
    """For each segment of some lines in a row, the number of its line."""
    return np.repeat(np.arange(len(parts)), [len(part.loss) for part in parts])


def _may_cohere(plan: ChannelPlan, parts: list[Path]) -> np.ndarray:
    """Which pairs add in field across lines: those that hardly walk off, or that have a format."""
    added_ps2, line_of = np.vstack([part.dispersion_ps2.sum(1) for part in parts]), _line_of(parts)
    before_ps2 = added_ps2.cumsum(0) - added_ps2
    apart_ps2 = abs(before_ps2[:, None] - before_ps2)[line_of[:, None] < line_of].min(0)
    center_thz, band_thz = plan.frequency_thz, plan.band_thz
    gap_thz = abs(center_thz[:, None] - center_thz) - (band_thz[:, None] + band_thz) / 2
    least_thz, least_ps2 = (np.minimum.outer(x, x) for x in (band_thz, apart_ps2))
    phase = PHASE_PER_PS2_THZ2 * gap_thz * least_thz * least_ps2
    return (phase < _INCOHERENT_RAD) | (plan.cumulants[0] != 0)[:, None]
