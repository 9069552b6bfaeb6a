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
from linkopt.cascade.programs import run
from linkopt.evaluation.results import draw_count
from linkopt.network.arrays import NetworkForward
from linkopt.network.lines import StackedLines, stack_models
from linkopt.network.model import Leveled, RoadmState, level
from linkopt.network.network import Network
from linkopt.network.shapes import PaddedLine
from linkopt.physics.arrays import Array, padded_to


class NetworkDraws:
    """A network in as many draws as stand behind a link's intervals.

    Networks that differ only in their settings and their load get the same draws. `extras` and
    `moving` are those of `stack_lines`.

    Attributes:
        places: By each line's index, its group and its row in what `leveled` keeps.
    """

    def __init__(
        self,
        network: Network,
        extras: tuple[Extra, ...] = (),
        moving: Mapping[int, Sequence[Address]] | None = None,
    ) -> None:
        arrays, links = network.arrays, list(network.links.values())
        count, seed = draw_count(*links), (network.robust or links[0].robust).seed
        lines, self.places = stack_draws(arrays.padded, count, seed, extras, moving)
        self._model, self._numbers = arrays.model._replace(lines=lines), np.arange(count)
        self._work = arrays.work * count

    def leveled(self, offsets: np.ndarray | None, roadms: RoadmState) -> tuple[Any, Leveled]:
        """What `leveled` gives in each draw, in NumPy arrays."""
        arguments = self._model, self._numbers, offsets, roadms
        return jax.device_get(run(_each_draw, *arguments, work=self._work))


def has_uncertain_models(network: Network) -> bool:
    """Whether any line that carries a lightpath has a learned amplifier or is calibrated."""
    return any(any(link.makes) or link.posterior for link in network.links.values())


def leveled(
    model: NetworkForward, offsets: Array | None, roadms: RoadmState
) -> tuple[Any, Leveled]:
    """What the receivers get, and the lines once the ROADMs have settled. It may be compiled."""
    found = level(partial(model.lines.send, offsets), model.routes, roadms, roadms.target_dbm)
    return model.receive(roadms, found.sent_dbm, found.transfer), found


def _each_draw(
    model: NetworkForward, numbers: Array, offsets: Array | None, roadms: RoadmState
) -> Any:
    """`leveled` in each draw, for a model whose lines are those of `stack_draws`."""

    def observe(lines: StackedLines) -> Any:
        return leveled(model._replace(lines=lines), offsets, roadms)

    return jax.lax.map(partial(in_draw, observe, model.lines), numbers)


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
