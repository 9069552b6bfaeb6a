"""What a calibration left unknown of a link's elements, as joint draws of their errors.

The models that it learned hold their part of the same draws, in the same order. One blend of the
draws so moves losses and gains together, and what the readings have fixed stays fixed.
"""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from jaxtyping import Float

from edfa_jax.errors import InputError
from edfa_jax.files.text import read_bytes
from edfa_jax.inference.sampling import Sampler
from linkopt.elements.block import ElementContext
from linkopt.physics.light import Spectrum

NEAR = 0.1
"""A posterior is that of a linear model: its large errors cancel only to first order. So a draw is
followed for this share of the way, and its effect is carried on in a straight line."""
MAX_BYTES = 256 * 2**20
_ERRORS, _SKEWS = "errors.", "skews."


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """It belongs to one sequence of elements, whatever their settings and the launch."""

    types: tuple[str, ...]
    frequency_thz: Float[np.ndarray, " points"]
    errors: Mapping[str, Float[np.ndarray, "draws elements points"]]
    """By the key of a number. One that is no curve has one point."""
    skews: Mapping[str, Float[np.ndarray, "draws elements points"]]
    """Errors that are not Gaussian, as of where a loss lies. They are picked, not blended."""
    scatter_db: Float[np.ndarray, "3 points"]
    """What no correction explains of the received powers: each channel's own part, and two parts
    that all channels share."""

    @classmethod
    def of(
        cls,
        contexts: Sequence[ElementContext],
        errors: Mapping[Hashable, np.ndarray],
        skews: Mapping[Hashable, np.ndarray],
        scatter_thz: np.ndarray,
        scatter_db: np.ndarray,
    ) -> Self:
        """From errors on the contexts' bins."""
        bins_thz = contexts[0].grid.frequency_thz
        scatter_db = _resampled(scatter_db, scatter_thz, bins_thz)
        return cls(_types(contexts), bins_thz, _compact(errors), _compact(skews), scatter_db)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Open a file of `content`. It holds arrays alone, and runs no code."""
        remedy = "Copy it with the link file, or remove [calibration] to do without its intervals."
        if not path.is_file():
            raise InputError(f"{path}: this `posterior` is missing. {remedy}")
        content = read_bytes(path, MAX_BYTES)
        try:
            arrays = safetensors.numpy.load(content)
            types = tuple(arrays.pop("types").tobytes().decode().split())
            bins_thz, scatter_db = arrays.pop("frequency_thz"), arrays.pop("scatter_db")
            errors, skews = _named(arrays, _ERRORS), _named(arrays, _SKEWS)
            (draws,) = {len(values) for values in errors.values()}
            shapes = [(draws, len(types), points) for points in (1, len(bins_thz))]
            whole = scatter_db.shape == (3, len(bins_thz))
            whole &= all(x.shape in shapes and np.isfinite(x).all() for x in arrays.values())
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError):
            whole = False
        if not whole:
            raise InputError(f"{path}: this `posterior` is damaged. {remedy}")
        return cls(types, bins_thz, errors, skews, scatter_db)

    @cached_property
    def content(self) -> bytes:
        """Its file, in the safetensors format."""
        arrays = {f"{_ERRORS}{key}": values for key, values in self.errors.items()}
        arrays |= {f"{_SKEWS}{key}": values for key, values in self.skews.items()}
        arrays |= {"frequency_thz": self.frequency_thz, "scatter_db": self.scatter_db}
        arrays["types"] = np.frombuffer(" ".join(self.types).encode(), np.uint8)
        return safetensors.numpy.save({key: np.ascontiguousarray(x) for key, x in arrays.items()})

    def __repr__(self) -> str:
        return f"Posterior({hashlib.sha256(self.content).hexdigest()[:12]})"

    def offsets(
        self, contexts: Sequence[ElementContext], count: int, seed: int
    ) -> tuple[Float[np.ndarray, "count offsets"], dict[tuple[int, str], np.ndarray]]:
        """Draws that go with the models' under this seed, and indices for `Layout.wires`."""
        if _types(contexts) != self.types:
            raise InputError(
                "the link has other elements than when it was calibrated. Calibrate it again, or "
                "remove [calibration] to do without its intervals."
            )
        draws, sampler = len(next(iter(self.errors.values()))), Sampler(count, seed)
        weights, picks = sampler.weights(self, draws), sampler.rng.integers(draws, size=count)
        drawn = {key: np.tensordot(weights, x.astype("f"), 1) for key, x in self.errors.items()}
        drawn |= {key: drawn.get(key, 0) + x[picks].astype("f") for key, x in self.skews.items()}
        columns, indices, start = [], {}, 0
        for context in contexts:
            numbers = context.element.numbers(context)
            for key in sorted(drawn.keys() & numbers.keys()):
                errors, shape = drawn[key][:, context.position], np.shape(numbers[key])
                if shape:
                    errors = _resampled(errors, self.frequency_thz, context.grid.frequency_thz)
                indices[context.position, key] = start + np.arange(errors.shape[1]).reshape(shape)
                columns.append(errors)
                start += errors.shape[1]
        return np.hstack(columns), indices

    def scattered(self, spectra: Spectrum, channel_thz: np.ndarray, seed: int) -> Spectrum:
        """Drawn spectra, (draws, channels), with the line's drift and the monitor's noise."""
        own_db, *shared_db = _resampled(self.scatter_db, self.frequency_thz, channel_thz)
        rng, lit = np.random.default_rng([seed, 1]), spectra.lit
        drift_db = (lit * (rng.normal(size=(len(lit), 2)) @ shared_db)).astype("f")
        noise_db = (lit * own_db * rng.normal(size=lit.shape)).astype("f")
        return spectra._replace(
            signal_dbm=spectra.signal_dbm + drift_db,
            total_dbm=spectra.total_dbm + drift_db + noise_db,
        )


def _compact(arrays: Mapping[Hashable, np.ndarray]) -> dict[str, np.ndarray]:
    return {str(key): values.astype(np.float16) for key, values in arrays.items()}


def _named(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def _types(contexts: Sequence[ElementContext]) -> tuple[str, ...]:
    return tuple(context.element.type for context in contexts)


def _resampled(rows: np.ndarray, old_thz: np.ndarray, new_thz: np.ndarray) -> np.ndarray:
    if np.array_equal(old_thz, new_thz):
        return rows
    return np.array([np.interp(new_thz, old_thz, row) for row in rows])
