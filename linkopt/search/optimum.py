"""The result of a search, and the simpler launches that it is compared with."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.display import html_table
from linkopt.cascade.link import Link
from linkopt.evaluation.margins import with_formats_of_modes
from linkopt.evaluation.results import Result, draw_received, on_lit, summarize
from linkopt.objectives.base import Targets
from linkopt.objectives.built_in import figures
from linkopt.physics.light import Spectrum


class Baseline(NamedTuple):
    """A simpler launch with the given settings, to compare an optimum with.

    Attributes:
        launch_dbm: The launch, (channels,). Like the next two, it is NaN on dark channels.
        signal_dbm: The received signal, (channels,).
        gsnr_db: The received GSNR, (channels,).
        summary: The same figures as a result's `summary`.
        meets_limits: Whether this launch meets every limit of the search.
    """

    launch_dbm: np.ndarray
    signal_dbm: np.ndarray
    gsnr_db: np.ndarray
    summary: dict[str, float]
    meets_limits: bool

    @classmethod
    def of(cls, link: Link, received: Spectrum, meets_limits: bool) -> "Baseline":
        """Make the baseline of a link.

        Args:
            link: The link, which states the baseline's launch.
            received: What it delivers at that launch.
            meets_limits: Whether that launch meets every limit of the search.
        """
        spectra = (link.launch_dbm, received.signal_dbm, received.gsnr_db)
        launch_dbm, signal_dbm, gsnr_db = (on_lit(link, values) for values in spectra)
        return cls(launch_dbm, signal_dbm, gsnr_db, summarize(link, received), meets_limits)


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Result):
    """What `optimize` returns: the `Result` at the best launch found, and how it was found.

    Its `link` states that launch and the new settings, and can be saved or evaluated again.

    Attributes:
        objective: The objective's name, or "custom" for a function of your own.
        objective_value: For a function of your own, its value on the `given` and on the `optimized`
            link. If it returns an array, this is the least entry. It is None for other objectives.
        converged: Whether the search reached a local optimum. If not, the launch is the best one
            found within the limits.
        iterations: The solver's iterations in the main search.
        baselines: Simpler launches, by name: `given`, the best `flat` one, and the best with
            `level_and_tilt`. A search over draws adds `nominal`, the expected link's optimum.
        binding: The limits that the optimum has reached, in words.
        settings: A row for each setting that was free to move: its `element` (counted from 1),
            that element's `label`, its `key`, and its `given` and new `value` in that key's unit.
        robust: After a search over draws, the `score` on fresh draws, that of each of the
            `baselines`, their `unit`, and the `percentile`, which is None for the mean.
            It is None for other searches.
        given_link: The link as it was given, with its own launch and settings.

    Example:
        >>> from linkopt import Amplifier, Channels, Fiber, Link, optimize
        >>> span = [Fiber(length_km=100), Amplifier(gain_db=20, noise_figure_db=5)]
        >>> best = optimize(Link(Channels(first_thz=193, spacing_ghz=50, count=8), span))
        >>> list(best.baselines)
        ['given', 'flat', 'level_and_tilt']
        >>> bool((best.link.launch_dbm == best.launch_dbm).all())
        True
    """

    objective: str
    objective_value: dict[str, float] | None
    converged: bool
    iterations: int
    baselines: dict[str, Baseline]
    binding: list[str]
    settings: list[dict[str, Any]]
    robust: dict[str, Any] | None
    given_link: Link

    @cached_property
    def comparison(self) -> dict[str, dict[str, Any]]:
        """Each figure of the summary before and after the search, on the same footing.

        By the figure's key, it holds the `given` and the `optimized` value, their `change`, and
        that change's 90% `change_interval`, (2,). Both values are medians over the same draws of
        the models' uncertainty, which are made on first use. Where nothing is uncertain, they are
        those of the summaries, and the interval is None.
        """
        given, optimized = dict(self.baselines["given"].summary), dict(self.summary)
        intervals = {}
        if self.expected:
            optimized |= self.expected
            given_link = with_formats_of_modes(self.given_link)[0]
            before = figures(draw_received(given_link), Targets.of(given_link))
            after = figures(self._drawn, Targets.of(self.modulated))
            for key, values in before.items():
                given[key] = float(np.percentile(values, 50, method="nearest"))
                with np.errstate(invalid="ignore"):  # Noise that is absent reads as infinite.
                    intervals[key] = np.percentile(after[key] - values, (5, 95), method="nearest")
        return {
            key: {
                "given": given[key],
                "optimized": optimized[key],
                "change": optimized[key] - given[key],
                "change_interval": intervals.get(key),
            }
            for key in self.summary
        }

    def to_dict(self, *, along: bool = True) -> dict[str, Any]:
        """The fields of the JSON result: those of an evaluation, and those of the search.

        Args:
            along: Whether to include the spectrum after every element.
        """
        names = ["objective", "objective_value", "converged", "iterations"]
        names += ["binding", "settings", "robust", "comparison"]
        baselines = {name: baseline._asdict() for name, baseline in self.baselines.items()}
        own = {name: getattr(self, name) for name in names} | {"baselines": baselines}
        return super().to_dict(along=along) | own

    def _repr_html_(self) -> str:
        """The headline, the summary beside each baseline's, and then how the search ended."""
        rows: list[tuple[str, object]] = [("converged", self.converged)]
        for name, value in (self.objective_value or {}).items():
            rows.append((f"your objective, {name}", value))
        rows += [("limit reached", text) for text in self.binding]
        caption = f"Search for {self.objective}: {self.iterations} iteration(s)"
        return super()._repr_html_() + "\n" + html_table(caption, ("", "result"), rows)
