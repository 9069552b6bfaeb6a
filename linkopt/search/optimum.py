"""The result of a search, and the simpler launches that it is compared with."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.display import html_table
from linkopt.cascade.link import Link
from linkopt.evaluation.results import Result, on_lit, summarize
from linkopt.physics.light import Spectrum


class Baseline(NamedTuple):
    """A simpler launch, for comparison."""

    launch_dbm: np.ndarray
    signal_dbm: np.ndarray
    gsnr_db: np.ndarray
    summary: dict[str, float]
    meets_limits: bool

    @classmethod
    def of(cls, link: Link, received: Spectrum, meets_limits: bool) -> "Baseline":
        spectra = (link.launch_dbm, received.signal_dbm, received.gsnr_db)
        launch_dbm, signal_dbm, gsnr_db = (on_lit(link, values) for values in spectra)
        return cls(launch_dbm, signal_dbm, gsnr_db, summarize(link, received), meets_limits)


@dataclass(frozen=True, eq=False, repr=False)
class Optimum(Result):
    """The result at the best launch found. Its `link` holds that launch and the new settings."""

    objective: str
    objective_value: dict[str, float] | None
    converged: bool
    iterations: int
    baselines: dict[str, Baseline]
    """`given`, `flat` and `level_and_tilt`; and `nominal`, where the search was over draws."""
    binding: list[str]
    """The limits that it has reached."""
    settings: list[dict[str, Any]]
    """Each setting that was free to move."""
    robust: dict[str, Any] | None
    """The objective's mean or percentile over fresh draws, here and for each baseline."""

    def to_dict(self, *, along: bool = True) -> dict[str, Any]:
        """The fields of the JSON result."""
        names = ["objective", "objective_value", "converged", "iterations"]
        names += ["binding", "settings", "robust"]
        baselines = {name: baseline._asdict() for name, baseline in self.baselines.items()}
        own = {name: getattr(self, name) for name in names} | {"baselines": baselines}
        return super().to_dict(along=along) | own

    def _repr_html_(self) -> str:
        """The summary beside each baseline's, and then how the search ended."""
        rows: list[tuple[str, object]] = [("converged", self.converged)]
        for name, value in (self.objective_value or {}).items():
            rows.append((f"your objective, {name}", value))
        rows += [("limit reached", text) for text in self.binding]
        caption = f"Search for {self.objective}: {self.iterations} iteration(s)"
        return super()._repr_html_() + "\n" + html_table(caption, ("", "result"), rows)
