"""`calibrate`: the fit through the cascade, and its account of itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import edfa_jax
from edfa_jax.errors import InputError
from linkopt.calibration import inference
from linkopt.calibration.priors import Term, prior_terms
from linkopt.calibration.readings import Readings, match
from linkopt.cascade.line import BySlot, Line, along
from linkopt.cascade.link import Link
from linkopt.physics.arrays import to_device
from linkopt.physics.light import emit

MAX_FITTED_RECORDS = 48
"""Beyond this, whole launches are held out: more would take time and move nothing."""
MAX_MISS_DB = 100.0
_FOLDS = 3
_DRIFT_DB = 0.05
_LARGE_DB = 4.0
_LARGE_PER_SPAN_DB = 1.5
_POOR_FIT_DB = 0.25


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """A calibrated link, and how well it and the original predict the measurements."""

    link: Link
    loss_db: np.ndarray
    """What was added to each element's `extra_loss_db`, as (elements, channels)."""
    before: dict[str, float]
    """`rms_db` and `max_db` of the original link's error, over all readings."""
    after: dict[str, float]
    held_out: dict[str, float] | None
    """The error on launches that a fit did not see. It takes at least two different launches."""
    noise_db: float
    """The scatter that no correction explains."""
    records: int
    fitted_records: int
    converged: bool
    warnings: list[str]

    @property
    def corrections(self) -> list[dict[str, Any]]:
        """Each element's added loss: its mean, and its peak-to-peak over the channels."""
        return [
            {
                "element": index + 1,
                "label": self.link.label(index),
                "loss_db": float(loss_db.mean()),
                "shape_db": float(np.ptp(loss_db)),
            }
            for index, loss_db in enumerate(self.loss_db)
        ]

    def to_dict(self) -> dict[str, Any]:
        """The fields of the JSON result."""
        fields = {key: value for key, value in vars(self).items() if key not in ("link", "loss_db")}
        return fields | {"corrections": self.corrections}

    def __repr__(self) -> str:
        return f"Calibration({self.before['rms_db']:.3f} to {self.after['rms_db']:.3f} dB RMS)"


def calibrate(link: Link, *measurements: Any, system: str | None = None) -> Calibration:
    """Fit span losses, their shape and small corrections per amplifier to the installed line.

    `measurements` are anything that `edfa_jax.read_measurements` takes: the launch as input, and
    as output what a channel monitor read, at the far end or `after` an element. `system` picks
    one link from a table of several.
    """
    twin, readings, notes = match(link, edfa_jax.read_measurements(*measurements), system)
    cascade = _Cascade(twin, prior_terms(twin, readings.element, twin.frequency_thz))
    before_db = cascade.misses(np.zeros(sum(cascade.counts)), readings)
    wild = ~np.isnan(readings.total_dbm) & ~(abs(before_db) < MAX_MISS_DB)
    for source in readings.source[wild.any(1)]:
        raise InputError(
            f"{source}: the link misses this reading by over {MAX_MISS_DB:g} dB. Leave dark "
            "channels empty, and check that the record is of this link."
        )

    launches = readings.launch.max() + 1
    affordable = max(1, MAX_FITTED_RECORDS * launches // len(readings.launch))
    fitted = np.isin(readings.launch, np.linspace(0, launches - 1, affordable).round())
    fit = cascade.fit(readings.pick(fitted))
    after_db = cascade.misses(fit.weights, readings)
    held_out_db = _cross_validate(cascade, readings) if fitted.all() else after_db[~fitted]

    terms = prior_terms(twin, readings.element, link.frequency_thz)
    loss_db = np.asarray(_loss_db(terms, fit.weights)).round(4)
    notes += _doubts(link, loss_db, fit) + _outliers(twin, readings, after_db, fit.noise_db)
    return Calibration(
        link=with_losses(link, loss_db),
        loss_db=loss_db,
        before=_error(before_db),
        after=_error(after_db),
        held_out=None if held_out_db is None else _error(held_out_db),
        noise_db=fit.noise_db,
        records=len(fitted),
        fitted_records=int(fitted.sum()),
        converged=fit.converged,
        warnings=notes,
    )


def with_losses(link: Link, loss_db: np.ndarray) -> Link:
    """The link with (elements, channels) added to each element's `extra_loss_db`."""
    pairs = zip(link.sites, link.grid.on_bins(loss_db), strict=True)
    return link.replace(
        elements=[
            site.element.shifted(site, {"extra_loss_db": row}) if row.any() else site.element
            for site, row in pairs
        ]
    )


class _Cascade:
    """A link's monitor readings as a function of the terms' weights."""

    def __init__(self, link: Link, terms: Sequence[Term]) -> None:
        self.counts = [term.size for term in terms]
        layout, shape = link.layout, (len(link.elements), len(link.frequency_thz))
        indices = link.grid.on_bins(np.arange(np.prod(shape)).reshape(shape))
        wires = layout.wires({(place, "extra_loss_db"): row for place, row in enumerate(indices)})
        self._shared = (to_device(terms), layout.shiftable_line, *to_device((wires, layout.rows)))

    def misses(self, weights: np.ndarray, readings: Readings) -> np.ndarray:
        return readings.total_dbm - np.array(self._each(_monitor_dbm, weights, readings))

    def fit(self, readings: Readings) -> inference.Fit:
        """Each record's level may also drift. That is the monitor's, so the link is rid of it."""
        read, size = ~np.isnan(readings.total_dbm), sum(self.counts)
        drift_db = _DRIFT_DB * np.eye(len(read))[read.nonzero()[0]]

        def misses(weights: np.ndarray) -> np.ndarray:
            return self.misses(weights[:size], readings)[read] - drift_db @ weights[size:]

        def slopes(weights: np.ndarray) -> np.ndarray:
            rows = np.array(self._each(_slopes, weights[:size], readings))[read]
            return np.hstack([rows, drift_db])

        fit = inference.fit(misses, slopes, [*self.counts, len(read)])
        return fit._replace(weights=fit.weights[:size])

    def _each(self, function: Any, weights: np.ndarray, readings: Readings) -> list[Any]:
        """One call per record, so that any number of records shares one compiled program."""
        shared = (to_device(weights), *self._shared)
        records = zip(readings.launch_dbm, readings.lit, readings.element, strict=True)
        return [function(*shared, *record) for record in records]


def _loss_db(terms: Sequence[Term], weights: Any) -> Any:
    loss_db, start = 0, 0
    for term in terms:
        own = weights[start : start + term.size].reshape(-1, len(term.spectra))
        loss_db, start = loss_db + term.elements @ (own @ term.spectra), start + term.size
    return loss_db


@jax.jit
def _monitor_dbm(
    weights: Any,
    terms: Any,
    line: Line,
    wires: BySlot,
    rows: Any,
    launch_dbm: Any,
    lit: Any,
    element: Any,
) -> Any:
    with jax.default_matmul_precision("highest"):
        line = line.shifted(_loss_db(terms, weights).ravel(), wires)
    light, powers = line.transmit(emit(line.grid, launch_dbm, lit), lambda powers, _: powers)
    return along(light, powers, rows[element]).total_dbm


@jax.jit
def _slopes(weights: Any, *arguments: Any) -> Any:
    """Reverse mode, since there are fewer channels than weights. Batches bound the memory."""
    total_dbm, pull_back = jax.vjp(lambda point: _monitor_dbm(point, *arguments), weights)
    rows = jnp.eye(-(-len(total_dbm) // 32) * 32, len(total_dbm), dtype=total_dbm.dtype)
    return jax.lax.map(pull_back, rows, batch_size=32)[0][: len(total_dbm)]


def _cross_validate(cascade: _Cascade, readings: Readings) -> np.ndarray | None:
    """Each record's miss under a fit that saw nothing of its launch."""
    folds = readings.launch % _FOLDS
    if not folds.any():
        return None
    misses = []
    for fold in np.unique(folds):
        weights = cascade.fit(readings.pick(folds != fold)).weights
        misses.append(cascade.misses(weights, readings.pick(folds == fold)))
    return np.concatenate(misses)


def _error(miss_db: np.ndarray) -> dict[str, float]:
    sizes_db = abs(miss_db[~np.isnan(miss_db)])
    return {"rms_db": float(np.sqrt(np.mean(sizes_db**2))), "max_db": float(sizes_db.max())}


def _doubts(link: Link, loss_db: np.ndarray, fit: inference.Fit) -> list[str]:
    doubts = [] if fit.converged else ["the fit had not settled when it stopped."]
    if fit.noise_db > _POOR_FIT_DB:
        doubts.append(
            f"{fit.noise_db:.2f} dB of scatter is left unexplained. Check that all records are of "
            "this link, at the settings in its file. More records let single channels be corrected."
        )
    spans = max(sum(element.distance_km > 0 for element in link.elements), 1)
    if abs(per_span_db := loss_db.sum(0).mean() / spans) > _LARGE_PER_SPAN_DB:
        doubts.append(
            f"the line has {per_span_db:+.1f} dB more loss per span than its file. If the monitor "
            "sits behind a tap, add the tap's loss to its readings and calibrate again."
        )
    largest_db = abs(loss_db).max(1)
    if largest_db.max() > _LARGE_DB:
        doubts.append(
            f"{link.label(int(largest_db.argmax()))} needed a correction of {largest_db.max():.1f} "
            "dB. Check the link file for a missing element or a fault."
        )
    return doubts


def _outliers(link: Link, readings: Readings, miss_db: np.ndarray, noise_db: float) -> list[str]:
    miss_db = miss_db - np.nanmedian(miss_db, axis=1, keepdims=True)
    far = abs(miss_db) > max(inference.OUTLIER_SIGMAS * noise_db, 0.2)
    if not far.any():
        return []
    record, channel = np.unravel_index(np.nanargmax(abs(miss_db)), miss_db.shape)
    return [
        f"{far.sum()} reading(s) lie far from the rest and were given little weight. The worst is "
        f"{miss_db[record, channel]:+.2f} dB off, at {link.frequency_thz[channel]:g} THz in "
        f"{readings.source[record]}."
    ]
