"""`evaluate_cuts`: every single cut of a network, here or on any executor."""

import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from edfa_jax.display import rows_table
from edfa_jax.errors import Error
from edfa_jax.progress import Progress, task
from linkopt.batch.dispatch import Workers, other_release
from linkopt.batch.jobs import pickled_models, with_models
from linkopt.batch.work import VERSION
from linkopt.network import what_if
from linkopt.network.network import Network
from linkopt.network.results import evaluate_network, with_failures

if TYPE_CHECKING:
    import pandas as pd

_CUTS_PER_TASK = 8
"""Chosen so that a national network gives a few dozen workers something to do, and each task is
long beside sending the network."""


@dataclass(frozen=True, eq=False, repr=False)
class CutStudy:
    """What each single cut does to a network's lightpaths.

    Arrays are (cuts, 2, lightpaths): at once, and after the ROADMs have leveled again. They are NaN
    for a lightpath that the cut takes down.

    Attributes:
        network: The network.
        cuts: The names of the lines that each cut takes down.
        margin_db: Each lightpath's margin. It is minus infinity where its mode fails outright.
        signal_change_db, gsnr_change_db: How far each one moves from the whole network.
        whole_margin_db: The margins with no cut, (lightpaths,).
    """

    network: Network
    cuts: list[tuple[str, ...]]
    margin_db: np.ndarray
    signal_change_db: np.ndarray
    gsnr_change_db: np.ndarray
    whole_margin_db: np.ndarray

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """A row for each cut, as `--json` lists them. Figures are NaN if no lightpath survives.

        A row has the `cut` lines and the count of lightpaths `lost`. Of the survivors, it has the
        `min_margin_db` and its `worst` lightpath, the `largest_move_db` of received power, the
        `largest_loss_db` of GSNR, and how many are `failing` that had a margin before. These five
        hold after leveling, and again with the prefix `at_once_`.
        """
        rows = []
        for number, cut in enumerate(self.cuts):
            row = {"cut": list(cut), "lost": int(np.isnan(self.margin_db[number, 0]).sum())}
            for moment, prefix in enumerate(("at_once_", "")):
                row |= {prefix + key: x for key, x in self._figures(number, moment).items()}
            rows.append(row)
        return rows

    def to_dataframe(self) -> "pd.DataFrame":
        """The `rows` as a table.

        Returns:
            One row per cut.
        """
        import pandas as pd

        return pd.DataFrame(self.rows)

    def _figures(self, *at: int) -> dict[str, Any]:
        """What one cut does to the survivors at one moment."""
        margin_db = self.margin_db[at]
        least_db = float(np.fmin.reduce(margin_db))
        names = (self.network.lightpaths[each].name for each in np.where(margin_db == least_db)[0])
        return {
            "min_margin_db": least_db,
            "worst": next(names, None),
            "largest_move_db": float(np.fmax.reduce(abs(self.signal_change_db[at]))),
            "largest_loss_db": float(np.fmax.reduce(-self.gsnr_change_db[at])),
            "failing": int(((margin_db < 0) & (self.whole_margin_db >= 0)).sum()),
        }

    def _repr_html_(self) -> str:
        return rows_table(repr(self), self.rows)

    def __repr__(self) -> str:
        return f"CutStudy({len(self.cuts)} cuts)"


def evaluate_cuts(
    network: Network,
    *,
    both_ways: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> CutStudy:
    """Cut each line that carries a lightpath in turn, and find what happens to the survivors.

    Each cut gives what `evaluate_network` does with `cut`, but without checking the lines' ranges
    again. All cuts share one compiled program.

    Args:
        network: The network.
        both_ways: Whether to cut all the lines between two nodes together, as in one cable.
        executor: Runs the cuts, such as a Dask client's. Its workers need none of the model files.
        progress: Called with the number of cuts done, and of all cuts.

    Returns:
        The margins and changes under each cut.

    Raises:
        InputError: If the whole network cannot be evaluated.
        Error: If a worker runs another release.
    """
    together: dict[Any, list[int]] = {}
    for index, line in enumerate(network.lines):
        key = frozenset((line.start, line.end)) if both_ways else index
        together.setdefault(key, []).append(index)
    cuts = [cut for cut in together.values() if network.arrays.loaded.links.keys() & set(cut)]
    whole, found = evaluate_network(network), []
    with task("Cuts", len(cuts), progress) as work:
        for each in _on_workers(network, cuts, executor) if executor else _under(network, cuts):
            found.append(each)
            work.update(len(found), len(cuts))
    margin_db, signal_dbm, gsnr_db = np.moveaxis(np.array(found), 2, 0)
    names = [tuple(network.lines[index].name for index in cut) for cut in cuts]
    changes_db = signal_dbm - whole.signal_dbm, gsnr_db - whole.gsnr_db
    return CutStudy(network, names, margin_db, *changes_db, whole.margin_db)


def _under(network: Network, cuts: Sequence[list[int]]) -> Iterator[np.ndarray]:
    """For each cut, at once and leveled: the margins, signals and GSNRs, (2, 3, lightpaths)."""
    arrays, lit = network.arrays, np.ones(len(network.lightpaths), bool)
    for cut in cuts:
        after = what_if.with_load(network, what_if.carried_hops(network, lit, cut), cut)
        first = what_if.at_once(network, arrays.roadms, arrays.given, after)
        moments = (
            with_failures(network, x) for x in (first, arrays.receive(after, arrays.level(after)))
        )
        yield np.array(
            [np.where(x.lit, [x.margin_db, x.signal_dbm, x.gsnr_db], np.nan) for x in moments]
        )


def _on_workers(
    network: Network, cuts: list[list[int]], executor: Executor
) -> Iterator[np.ndarray]:
    """`_under` on an executor, a few cuts to a task."""
    content = pickle.dumps((network, pickled_models(network, {})))
    with closing(Workers(executor, None)) as workers:
        workers.next()  # It refuses a pool whose workers would hang.
    parts = (cuts[at : at + _CUTS_PER_TASK] for at in range(0, len(cuts), _CUTS_PER_TASK))
    futures = [executor.submit(_solve, content, part) for part in parts]
    try:
        for future in futures:
            version, found = future.result()
            if version != VERSION:
                raise Error(other_release(version))
            yield from found
    finally:
        for future in futures:
            future.cancel()


def _solve(content: bytes, cuts: list[list[int]]) -> tuple[str, list[np.ndarray]]:
    """One task on a worker. Gives the worker's release too."""
    return VERSION, list(_under(_unpickled(content), cuts))


@lru_cache(maxsize=1)
def _unpickled(content: bytes) -> Network:
    """The network of a task, built once for all. Its bytes come from the caller, never a file."""
    return with_models(*pickle.loads(content))
