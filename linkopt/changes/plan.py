"""What `plan_change` returns: the steps, and what the line should show after each."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from edfa_jax.display import Axes, rows_table
from edfa_jax.errors import Diagnostic

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class ChangeStep:
    """One step of a plan, and the line after it.

    Arrays are over the channels of a link, or the lightpaths of a network, and are NaN on those
    that are not live.

    Attributes:
        number: Its place in the plan, from 1. The state before the first step has the number 0. In
            a network, its `settings` are the ROADMs' targets for the lightpaths that are to come.
        device: The device that it changes.
        line: The link or the network after it.
        settings: A row for each value to type, with its `device`, `component`, `setting`,
            `frequency_thz`, `old_value` and `new_value`, to two decimals. A dark channel's power is
            NaN. The limits hold only if all the rows are committed together.
        signal_change_db, gsnr_change_db: How far each live channel lies from the line in service.
        margin_db: What each has to spare, beyond the margin that it is to keep. It is NaN where
            nothing is required.
        intervals: The 90% intervals of those three by name, each (2, channels). It is None with
            exact models.
        readings: A row for each monitor: its `device`, `component`, `quantity` and `frequency_thz`,
            the `value` that it should read, that value's `change_db` since before the first step,
            and that change's 90% interval from `change_low_db` to `change_high_db`.
    """

    number: int
    device: str
    line: Any
    settings: list[dict[str, Any]]
    signal_change_db: np.ndarray
    gsnr_change_db: np.ndarray
    margin_db: np.ndarray
    intervals: dict[str, np.ndarray] | None
    readings: list[dict[str, Any]]

    @property
    def summary(self) -> dict[str, float]:
        """The live channels' `largest_move_db`, `largest_loss_db` of GSNR and `least_margin_db`.

        With uncertain models, each is the worst that any channel's interval reaches.
        """
        names = ("signal_change_db", "gsnr_change_db", "margin_db")
        ends = self.intervals or {}
        signal_db, gsnr_db, margin_db = (
            np.append(getattr(self, name), ends.get(name, ())) for name in names
        )
        return {
            "largest_move_db": float(np.fmax.reduce(abs(signal_db), initial=0)),
            "largest_loss_db": abs(float(np.fmax.reduce(-gsnr_db, initial=0))),
            "least_margin_db": float(np.fmin.reduce(margin_db)),
        }

    def to_dict(self) -> dict[str, Any]:
        """The step's fields in the JSON of a plan."""
        names = ["settings", "signal_change_db", "gsnr_change_db", "margin_db", "intervals"]
        fields = {name: getattr(self, name) for name in [*names, "readings"]}
        return {"step": self.number, "device": self.device} | self.summary | fields

    def __repr__(self) -> str:
        return f"ChangeStep({self.number}, {self.device!r})"


@dataclass(frozen=True, eq=False, repr=False)
class ChangePlan:
    """An order of steps that takes a line in service to new settings and channels.

    Attributes:
        start: The line before the first step, on the channels and elements of both ends.
        steps: The steps in order. There are none if nothing changes.
        cleanup: What to type after the last step, in rows like a step's `settings`: the removal of
            the ROADMs' targets for dropped lightpaths, which then have no light.
        live_change_db: How far a live channel was allowed to move, or to lose GSNR.
        frequency_thz: The center of each channel or lightpath, (channels,).
        live: Which of them carry traffic at both ends, (channels,).
        diagnostics: The warnings, each with a `code` and a `message`.
        files: The files that the two ends were read from, which no output may replace.
    """

    start: ChangeStep
    steps: list[ChangeStep]
    cleanup: list[dict[str, Any]]
    live_change_db: float
    frequency_thz: np.ndarray
    live: np.ndarray
    diagnostics: list[Diagnostic]
    files: list[Path]

    @property
    def warnings(self) -> list[str]:
        """The messages of the `diagnostics`."""
        return [diagnostic.message for diagnostic in self.diagnostics]

    @property
    def summary(self) -> dict[str, float]:
        """The counts of `steps`, `devices` and `live` channels, and the worst of each step's."""
        each = [step.summary for step in (self.start, *self.steps)]
        move_db, loss_db, margin_db = np.array([list(figures.values()) for figures in each]).T
        return {
            "steps": len(self.steps),
            "devices": len({step.device for step in self.steps}),
            "live": int(self.live.sum()),
            "largest_move_db": float(move_db.max()),
            "largest_loss_db": float(loss_db.max()),
            "least_margin_db": float(np.fmin.reduce(margin_db)),
        }

    @property
    def work_order(self) -> list[dict[str, Any]]:
        """Every row to type, with its `step`, and whether to `commit` "now" or "with next" row.

        The `cleanup` has the number after the last step's. Its rows and those of step 0 touch no
        light, so each may be committed alone.
        """
        steps = [*(step.settings for step in (self.start, *self.steps)), self.cleanup]
        return [
            {"step": number}
            | row
            | {
                "commit": "with next"
                if 0 < number <= len(self.steps) and row is not rows[-1]
                else "now"
            }
            for number, rows in enumerate(steps)
            for row in rows
        ]

    def to_dict(self) -> dict[str, Any]:
        """The fields that `--json` prints, with arrays still as NumPy's."""
        names = ("summary", "live_change_db", "frequency_thz", "live", "cleanup", "warnings")
        return {name: getattr(self, name) for name in names} | {
            "start": self.start.to_dict(),
            "steps": [step.to_dict() for step in self.steps],
            "diagnostics": [diagnostic._asdict() for diagnostic in self.diagnostics],
        }

    def to_dataframe(self) -> "pd.DataFrame":
        """The work order as a table.

        Returns:
            One row for each value to type, after the number of its `step`.
        """
        import pandas as pd

        return pd.DataFrame(self.work_order)

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw how far each live channel's power has moved after each step.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("linkopt.reporting.change_plots:plot_change")(self, axes)

    def _repr_html_(self) -> str:
        """The steps as a table, for a notebook."""
        rows = [{"step": step.number, "device": step.device} | step.summary for step in self.steps]
        return rows_table(f"Plan of {len(rows)} step(s)", rows or [self.start.summary])

    def __repr__(self) -> str:
        return f"ChangePlan({len(self.steps)} steps within {self.live_change_db:g} dB)"
