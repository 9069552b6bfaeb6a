"""How the held-out error falls as a model is given more spectra."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from edfa_jax.data.measurements import Measurements
from edfa_jax.data.scores import Score
from edfa_jax.data.screening import screen
from edfa_jax.display import Axes, rows_table
from edfa_jax.errors import InputError
from edfa_jax.models import coverage, registry
from edfa_jax.models.base import GainModel
from edfa_jax.models.info import modes
from edfa_jax.progress import Progress, task
from edfa_jax.splits import balanced_folds
from edfa_jax.workflows import training

if TYPE_CHECKING:
    import pandas as pd

FOLDS = 4
"""One of this many parts of the loadings is held out, as in a comparison."""
FEWEST_SPECTRA = 3
"""The curve starts from the fewest spectra that training is meant for."""
GROWTH = 3
"""Each model on the curve learns from this many times the spectra of the one before. A judgment: a
lower factor gives more points, and each costs a fit."""
MAX_RECORDS = 4000
"""The curve ends once a model has learned from this many records, and no more are scored. It is the
size of the sample from which training learns its noise and scales."""


class NothingHeldOut(InputError):
    """The measurements have too few loadings to hold any out."""


class LearningCurve(NamedTuple):
    """The errors of models that learned from ever more records, all on the same held-out ones.

    Attributes:
        records: How many records each model learned from.
        gain: Each model's error of the gain.
        noise_figure: Each model's error of the noise figure, or None where it has none.
        held_out: The records that were scored.
        gain_error_db: The last model's errors on those, (records, channels), with NaN where unread.
        noise_figure_error_db: The same for the noise figure, or None.
    """

    records: list[int]
    gain: list[Score]
    noise_figure: list[Score | None]
    held_out: Measurements
    gain_error_db: np.ndarray
    noise_figure_error_db: np.ndarray | None

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each model on the curve.

        Returns:
            The column `records`, the fields of the gain's `Score`, and `noise_figure_mae_db` where
            noise figures were learned.
        """
        import pandas as pd

        return pd.DataFrame(self._rows())

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the held-out MAE against the number of records learned from.

        Args:
            axes: The matplotlib axes to draw on. The default is those of a new figure.

        Returns:
            The axes.
        """
        return resolve_name("edfa_jax.plots:plot_learning_curve")(self, axes)

    def __repr__(self) -> str:
        return (
            f"LearningCurve({self.records[0]} to {self.records[-1]} records, "
            f"MAE {self.gain[0].mae_db:.3f} to {self.gain[-1].mae_db:.3f} dB)"
        )

    def _repr_html_(self) -> str:
        return rows_table(f"Errors on {len(self.held_out)} held-out records", self._rows())

    def _rows(self) -> list[dict[str, Any]]:
        """The rows of `to_dataframe`."""
        rows = []
        for records, gain, figure in zip(self.records, self.gain, self.noise_figure, strict=True):
            row = {"records": records, **gain._asdict()}
            if any(self.noise_figure):
                row["noise_figure_mae_db"] = figure.mae_db if figure else np.nan
            rows.append(row)
        return rows


def learning_curve(
    data: Measurements,
    *,
    seed: int = 0,
    architecture: str = registry.DEFAULT,
    progress: Progress | None = None,
    **options: Any,
) -> LearningCurve:
    """Train on 3, 9, 27 and so on spectra of each unit, and score a quarter of the loadings.

    Args:
        data: Measurements of one make. Records that are not sound are left out.
        seed: Picks the held-out loadings and the order in which the others are added.
        architecture: As in `train`.
        progress: Called with the models trained so far, and the number in all.
        **options: Those of the architecture.

    Returns:
        The errors, from the fewest records to the most.

    Raises:
        InputError: If no unit was measured with two loadings in one control mode.
    """
    training.check_options(seed, architecture)
    data.check_settings()
    sound = screen(data).sound
    sound = sound.channels(sound.lit.any(0))
    pool, held_out, rank = _split(sound, seed)
    sizes = [FEWEST_SPECTRA]
    while sizes[-1] <= rank.max() and (rank < sizes[-1]).sum() < MAX_RECORDS:
        sizes.append(sizes[-1] * GROWTH)
    band_thz, records, gain, noise_figure = coverage.measured_band_thz(sound), [], [], []
    with task("Learning curve", len(sizes), progress) as work:
        for done, size in enumerate(sizes):
            work.update(done, len(sizes))
            learned = pool[rank < size]
            info = training.describe(learned, architecture, band_thz)
            model = training.fit(learned, info, seed, validate=False, **options)
            gain_db, figure_db = _errors_db(model, held_out)
            records.append(len(learned))
            gain.append(Score.of(gain_db))
            noise_figure.append(Score.of(figure_db) if np.isfinite(figure_db).any() else None)
        work.update(len(sizes), len(sizes))
    return LearningCurve(
        records, gain, noise_figure, held_out, gain_db, figure_db if noise_figure[-1] else None
    )


def _errors_db(model: GainModel, data: Measurements) -> tuple[np.ndarray, np.ndarray]:
    """A model's errors of gain and of noise figure, (records, channels), with NaN where unread."""
    gain_db, figure_db = np.full((2, *data.lit.shape), np.nan)
    for unit, rows in data.by_unit().items():
        own = data[rows]
        gain_db[rows] = own.input_dbm + model.read_gain_db(own, unit) - own.output_dbm
        figure_db[rows] = model.noise_figure_error_db(own, unit)
    return gain_db, figure_db


def _split(data: Measurements, seed: int) -> tuple[Measurements, Measurements, np.ndarray]:
    """Records to learn from, held-out ones, and the turn at which each of the former is added.

    Each unit takes its turns in each control mode, so the smallest model knows them all.
    """
    rng = np.random.default_rng(seed)
    kept = balanced_folds(data, FOLDS, seed) > 0
    scored, rank = np.zeros(len(data), bool), np.zeros(len(data), int)
    for unit_rows in data.by_unit().values():
        for in_mode in modes(data).values():
            rows = unit_rows[in_mode[unit_rows]]
            learned = rows[kept[rows]]
            rank[learned] = rng.permutation(len(learned))
            scored[rows] = ~kept[rows] & (len(learned) > 0)
    if not scored.any():
        raise NothingHeldOut("a learning curve needs a unit measured with several loadings.")
    held_out = data[scored]
    return data[kept], held_out.thinned(MAX_RECORDS), rank[kept]
