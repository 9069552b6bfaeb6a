"""Plausible versions of a network: its lines under draws of their models' errors.

A make has one error on all lines. A calibrated line has the errors of its own fit.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from edfa_jax.inference.sampling import Sampler
from edfa_jax.threads import one_thread
from linkopt.cascade.draws import ModelPerDraw, draw_group, to_first_order
from linkopt.cascade.forward import Extra
from linkopt.cascade.parameters import Address, ParameterVector
from linkopt.network.lines import StackedLines, stack_models
from linkopt.network.shapes import PaddedLine
from linkopt.physics.arrays import Array, padded_to


def stack_draws(
    lines: Mapping[int, PaddedLine],
    count: int,
    seed: int,
    extras: tuple[Extra, ...] = (),
    moving: Mapping[int, Sequence[Address]] | None = None,
    *,
    aging: bool = False,
) -> tuple[StackedLines, dict[int, tuple[int, int]]]:
    """`stack_lines` with `count` draws beside each line's model, for `in_draw` to pick from."""
    shared, models, draws, sizes = Sampler(count, seed), {}, {}, {}
    for index, (link, layout) in lines.items():
        vector = ParameterVector(link.contexts_by_id, moving[index] if moving else ())
        sampler = Sampler(count, seed + 1 + index, joint=True) if link.posterior else shared
        with one_thread():
            draws[index] = draw_group(link, layout, sampler, aging)._replace(lit=None)
        models[index], sizes[index] = ModelPerDraw.of(link, vector, extras, layout), vector.size
    most = max((x.offsets.shape[1] for x in draws.values() if x.offsets is not None), default=0)
    for index, own in draws.items():
        if own.offsets is not None:
            draws[index] = own._replace(offsets=padded_to(np.asarray(own.offsets), -1, most))
    return stack_models(lines, {index: (models[index], draws[index]) for index in lines}, sizes)


def in_draw(observe: Callable[[StackedLines], Any], drawn: StackedLines, number: Array) -> Any:
    """What a function of the lines gives in one draw. It may be traced.

    Args:
        observe: The function.
        drawn: What `stack_draws` gave.
        number: Which draw.
    """

    def part_way(share: Array | float) -> Any:
        def line(model: ModelPerDraw, draws: Any) -> Any:
            return model.part_way(jax.tree.map(lambda rows: rows[number], draws), share)

        groups = (group._replace(model=jax.vmap(line)(*group.model)) for group in drawn.groups)
        return observe(drawn._replace(groups=tuple(groups)))

    is_calibrated = any(group.model[1].offsets is not None for group in drawn.groups)
    if not is_calibrated:
        return part_way(1.0)
    # Under `vmap`, the ROADMs would always take the most sweeps.
    return to_first_order(part_way, lambda function: partial(jax.lax.map, function))
