"""The outcome of a comparison: figures, their intervals, and which differences are real."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from edfa_jax.comparison.chains import LinkCost
from edfa_jax.comparison.design import TESTS, Rows
from edfa_jax.comparison.statistics import (
    CONFIDENCE,
    Interval,
    RecordMean,
    mean_interval,
    ratio_interval,
)
from edfa_jax.data.measurements import Measurements
from edfa_jax.data.screening import Screening
from edfa_jax.display import Axes, rows_table
from edfa_jax.errors import Diagnostic

if TYPE_CHECKING:
    import pandas as pd

LEAST_RATIO = 1.05
"""Two MSEs closer than this are a tie, however many records there are. A judgment: a smaller
difference is of no practical use."""
CONTENDERS = ("intra", "joint", "fleet")
"""The tests that can win: the ways to use measurements of every unit."""
_PAIRS = (("joint", "intra"), ("fleet", "intra"), ("inter", "joint"), ("adapted", "joint"))
"""The tests that are set against each other within each architecture."""

Choice = tuple[str, str]
"""An architecture and a test."""


class Trial(NamedTuple):
    """The errors of one model on one unit's test records.

    Attributes:
        architecture: The model's architecture.
        test: The test's name, such as "intra".
        trained_on: The unit that a per-device model learned from, or else the test's name.
        unit: The unit that it was tried on.
        scored: Whether the trial counts toward the figures. If not, it only fills the matrix.
        rows: Where the records stand in `Comparison.test_data`, (rows,).
        sums: Per record, the number of readings and the sums of |error|, error² and peak-normalized
            error², (rows, 4).
        channel_db2: The sum of error² per channel, (channels,).
        example_dbm: The prediction for the first record with the most readings, (channels,).
        noise_figure_sums: Per record, the number of noise figures that were both read and
            predicted, and the sum of their |error|, (rows, 2).
    """

    architecture: str
    test: str
    trained_on: str
    unit: str
    scored: bool
    rows: Rows
    sums: Float[np.ndarray, "rows 4"]
    channel_db2: Float[np.ndarray, " channels"]
    example_dbm: Float[np.ndarray, " channels"]
    noise_figure_sums: Float[np.ndarray, "rows 2"]


class MeanErrors(NamedTuple):
    """The mean errors of one architecture in one test.

    Attributes:
        mae_db: The mean absolute error.
        mse_db2: The mean squared error, in dB².
        normalized_mse_db2: The MSE with each spectrum taken relative to its peak.
    """

    mae_db: float
    mse_db2: float
    normalized_mse_db2: float


class Difference(NamedTuple):
    """How two choices of model compare on the same records.

    Attributes:
        first: An architecture and a test.
        second: Another.
        ratio: The first one's MSE over the second one's, with its interval.
    """

    first: Choice
    second: Choice
    ratio: Interval

    @property
    def better(self) -> Choice | None:
        """The one with the lower error, if the difference is real."""
        value, low, high = self.ratio
        if high < 1 and value < 1 / LEAST_RATIO:
            return self.first
        return self.second if low > 1 and value > LEAST_RATIO else None


class LinkCosts(NamedTuple):
    """The ripple that each choice of model leaves at the end of a chain of units.

    Attributes:
        spans: The number of amplifiers in a chain.
        reference: The architecture whose fleet model, trained on all records, stands in for the
            amplifiers.
        flat_launch: The ripple with no model at all.
        table: The ripple by architecture and test.
    """

    spans: int
    reference: str
    flat_launch: LinkCost
    table: dict[str, dict[str, LinkCost]]


@dataclass(frozen=True)
class Comparison:
    """The errors of every choice of model, where a choice is an architecture and a test.

    All choices are scored on the same records, which their models were not trained on. Start from
    `table`, `intervals` and `winner`.

    Attributes:
        trials: The errors of each model on each unit.
        test_data: All the sound records. `scored` marks those behind the figures.
        loading: The number of each record's loading, (records,).
        fold: The fold in which each record is held out, or -1 for none, (records,).
        split: How the records were split, in words.
        link: What each choice costs on a chain of amplifiers, or None.
        screening: The account of the records that were left out.
        seed: The seed of the split and of the training.
        diagnostics: What makes the figures less trustworthy.
    """

    trials: tuple[Trial, ...]
    test_data: Measurements
    loading: Int[np.ndarray, " records"]
    fold: Int[np.ndarray, " records"]
    split: str
    link: LinkCosts | None
    screening: Screening
    seed: int
    diagnostics: tuple[Diagnostic, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The messages of `diagnostics`."""
        return tuple(diagnostic.message for diagnostic in self.diagnostics)

    @property
    def architectures(self) -> list[str]:
        """The names of the architectures that were compared."""
        return list(dict.fromkeys(trial.architecture for trial in self.trials))

    def select(self, architecture: str, test: str) -> list[Trial]:
        """The trials behind one figure.

        Args:
            architecture: Such as "physics".
            test: Such as "joint".
        """
        return [t for t in self.trials if t.scored and t[:2] == (architecture, test)]

    @cached_property
    def scored(self) -> np.ndarray:
        """Which of `test_data` the figures are taken on."""
        return np.any([means[0].counts > 0 for means in self._means.values()], axis=0)

    @cached_property
    def intervals(self) -> dict[str, dict[str, dict[str, Interval]]]:
        """Each figure with its interval, by architecture, test and field of `MeanErrors`."""
        found: dict[str, dict[str, dict[str, Interval]]] = defaultdict(dict)
        for (name, test), means in self._means.items():
            intervals = (mean_interval(mean, (self.loading, self.fold)) for mean in means)
            found[name][test] = dict(zip(MeanErrors._fields, intervals, strict=True))
        return dict(found)

    @property
    def table(self) -> dict[str, dict[str, MeanErrors]]:
        """Errors by architecture and test."""
        return {
            name: {
                test: MeanErrors(*(x.value for x in row.values())) for test, row in tests.items()
            }
            for name, tests in self.intervals.items()
        }

    @cached_property
    def noise_figure(self) -> dict[str, dict[str, Interval]]:
        """The noise figure's MAE in dB, by architecture and test, where it was read and learned."""
        found: dict[str, dict[str, Interval]] = defaultdict(dict)
        for name, test in self._means:
            (mean,) = self._by_record(self.select(name, test), "noise_figure_sums")
            if mean.counts.any():
                found[name][test] = mean_interval(mean, (self.loading, self.fold))
        return dict(found)

    def difference(self, first: Choice, second: Choice) -> Difference:
        """Compare any two choices, record by record.

        Args:
            first: An architecture and a test, such as `("mlp", "fleet")`.
            second: Another.

        Returns:
            The ratio of their MSEs with its interval, and which is `better`.
        """
        one, other = (self._means[choice][1] for choice in (first, second))
        return Difference(first, second, ratio_interval(one, other, (self.loading, self.fold)))

    @cached_property
    def ranking(self) -> list[Choice]:
        """The intra, joint and fleet tests of every architecture, by rising MSE."""
        choices = [choice for choice in self._means if choice[1] in CONTENDERS]
        return sorted(choices, key=lambda choice: self._means[choice][1].value)

    @cached_property
    def leaders(self) -> list[Choice]:
        """The choice with the lowest MSE, and all that are not clearly worse."""
        best, *others = self.ranking
        return [best, *(other for other in others if self.difference(best, other).better != best)]

    @property
    def winner(self) -> Choice | None:
        """The choice that is clearly better than every other, if there is one."""
        has_rivals = len(self.ranking) > 1
        return self.leaders[0] if has_rivals and len(self.leaders) == 1 else None

    @cached_property
    def differences(self) -> list[Difference]:
        """The main comparisons between choices.

        They set the tests against each other within each architecture, and then each architecture's
        best choice against the best of all.
        """
        pairs = [((name, a), (name, b)) for name in self.architectures for a, b in _PAIRS]
        bests = {name: (name, test) for name, test in reversed(self.ranking)}
        pairs += [(best, self.ranking[0]) for best in bests.values() if best != self.ranking[0]]
        return [self.difference(*pair) for pair in pairs if self._means.keys() >= set(pair)]

    def matrix(self, architecture: str) -> dict[str, dict[str, float]]:
        """The MSE of each model on each unit.

        Args:
            architecture: Such as "physics".

        Returns:
            The MSE in dB², by the unit or test that the model was trained for, and then by the unit
            that it was tried on.
        """
        cells: dict[str, dict[str, np.ndarray]] = defaultdict(
            lambda: defaultdict(lambda: np.zeros(4))
        )
        trials = [trial for trial in self.trials if trial.architecture == architecture]
        for trial in sorted(trials, key=_matrix_order):
            cells[trial.trained_on][trial.unit] += trial.sums.sum(0, dtype=float)
        return {
            source: {unit: float(sums[2] / sums[0]) for unit, sums in row.items()}
            for source, row in cells.items()
        }

    def to_dict(self) -> dict[str, Any]:
        """The figures as plain values, as `edfa compare --json` prints them."""

        def by_choice(table: dict[str, dict[str, Any]], plain: Any) -> dict[str, Any]:
            return {name: {t: plain(x) for t, x in row.items()} for name, row in table.items()}

        link = self.link and self.link._asdict() | {
            "flat_launch": self.link.flat_launch._asdict(),
            "table": by_choice(self.link.table, LinkCost._asdict),
        }
        return {
            "results": by_choice(self.table, MeanErrors._asdict),
            "confidence": CONFIDENCE,
            "intervals": by_choice(self.intervals, lambda row: {k: x[1:] for k, x in row.items()}),
            "noise_figure": by_choice(
                self.noise_figure, lambda mae: {"mae_db": mae.value, "interval": mae[1:]}
            ),
            "winner": self.winner,
            "leaders": self.leaders,
            "differences": [
                d._asdict() | {"ratio": d.ratio.value, "interval": d.ratio[1:], "better": d.better}
                for d in self.differences
            ],
            "link": link,
            "matrix_mse_db2": {name: self.matrix(name) for name in self.architectures},
            "split": self.split,
            **self.coverage,
            "data": self.test_data.origin,
            "warnings": self.warnings,
            "diagnostics": [diagnostic._asdict() for diagnostic in self.diagnostics],
            "screening": self.screening.to_dict(),
        }

    def rows(self) -> list[dict[str, Any]]:
        """The rows of `to_dataframe`, as dictionaries."""
        rows = []
        for architecture, tests in self.intervals.items():
            for test, figures in tests.items():
                if self.noise_figure:
                    missing = Interval(np.nan, np.nan, np.nan)
                    mae_db = self.noise_figure.get(architecture, {}).get(test, missing)
                    figures = figures | {"noise_figure_mae_db": mae_db}
                row: dict[str, Any] = {"architecture": architecture, "test": test}
                for name, (value, low, high) in figures.items():
                    row |= {name: value, f"{name}_low": low, f"{name}_high": high}
                rows.append(row)
        return rows

    def to_dataframe(self) -> "pd.DataFrame":
        """The table of `results.csv`, with a row for each architecture and test.

        Returns:
            The columns `architecture` and `test`, the fields of `MeanErrors`, and any
            `noise_figure_mae_db`. The ends of each figure's interval add `_low` and `_high`.
        """
        import pandas as pd

        return pd.DataFrame(self.rows())

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the MSE of every architecture in every test, with its interval.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("edfa_jax.plots:plot_summary")(self, axes)

    def __repr__(self) -> str:
        return f"Comparison({self._summary()})"

    def _repr_html_(self) -> str:
        rows = [
            {name: cell for name, cell in row.items() if not name.endswith(("_low", "_high"))}
            for row in self.rows()
        ]
        return rows_table(self._summary(), rows)

    def _summary(self) -> str:
        winner = f"winner {' '.join(self.winner)}" if self.winner else "no clear winner"
        return f"{len(self.test_data.units)} unit(s), {self.scored.sum()} records scored, {winner}"

    @property
    def coverage(self) -> dict[str, int]:
        """How many records, loadings and channels the figures were taken on."""
        return {
            "test_records": int(self.scored.sum()),
            "test_loadings": len(set(self.loading[self.scored])),
            "test_channels": int(self.test_data.measured[self.scored].any(0).sum()),
            "channels": len(self.test_data.frequency_thz),
        }

    @cached_property
    def _means(self) -> dict[Choice, list[RecordMean]]:
        """Each of `MeanErrors` by record."""
        choices = ((name, test) for name in self.architectures for test in TESTS)
        selected = {choice: self.select(*choice) for choice in choices}
        return {choice: self._by_record(own, "sums") for choice, own in selected.items() if own}

    def _by_record(self, trials: list[Trial], field: str) -> list[RecordMean]:
        """The means of a field of `Trial` whose first column counts the readings.

        A record that several models were tried on counts once.
        """
        sums = np.zeros((len(self.test_data), getattr(trials[0], field).shape[1]))
        tries = np.zeros(len(self.test_data))
        for trial in trials:
            sums[trial.rows] += getattr(trial, field)
            tries[trial.rows] += 1
        counts, *errors = sums.T / np.maximum(tries, 1)
        return [RecordMean(error, counts) for error in errors]


def _matrix_order(trial: Trial) -> tuple[int, str, str]:
    """A sort key for the matrix: per-device models by unit, and then the other tests."""
    shared = trial.test not in ("intra", "inter")
    return list(TESTS).index(trial.test) * shared, trial.trained_on, trial.unit
