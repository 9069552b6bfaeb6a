"""What a calibration left unknown of a link's elements, as joint draws of their errors.

The amplifier models that it learned hold their part of the same draws, in the same order. A new
draw is one random combination of the saved ones. It therefore moves losses and gains together, and
leaves alone what the readings determined.
"""

import hashlib
import json
from collections.abc import Hashable, Mapping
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
from linkopt.cascade.parameters import Address, ParameterVector, is_numbered
from linkopt.elements.block import ElementContext

LINEAR_SHARE = 0.1
"""The share of a drawn error that is sent through the link. Its effect is then scaled up.

The posterior is that of a linearized model, so its large errors cancel only to first order. A tenth
is chosen as small enough to be linear, and large enough for single precision.
"""
MAX_BYTES = 256 * 2**20
"""The largest file that is read. It is chosen to keep a wrong file from filling the memory."""
_ERRORS, _SKEWS = "errors.", "skews."
"""The prefixes of the arrays' names in the file."""


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """The remaining errors of a calibrated link's elements. They hold under any settings and
    launch.

    Attributes:
        ids: The identity of each element, or None from a file of release 0.4.0.
        types: The `Element.type` of each element.
        frequency_thz: The frequencies at which curves are given, (points,).
        errors: Gaussian draws of each number's error, by its key and in its unit, (draws, elements,
            points). A number that is not a curve has one point.
        skews: Draws of the errors that are not Gaussian, such as of where in its span a loss lies,
            in the same form. A new draw picks one of these, and does not combine them.
        scatter_db: The standard deviation of what no correction explains of the received powers,
            (3, points). The first row is each channel's own noise. The other two are shapes of
            drift that all channels share.
        receiver_db: Gaussian draws of the error of the transceivers' noise, (draws, points). It is
            None if that noise was not fitted.
    """

    ids: tuple[str, ...] | None
    types: tuple[str, ...]
    frequency_thz: Float[np.ndarray, " points"]
    errors: Mapping[str, Float[np.ndarray, "draws elements points"]]
    skews: Mapping[str, Float[np.ndarray, "draws elements points"]]
    scatter_db: Float[np.ndarray, "3 points"]
    receiver_db: Float[np.ndarray, "draws points"] | None = None

    @classmethod
    def of(
        cls,
        contexts: Mapping[str, ElementContext],
        errors: Mapping[Hashable, np.ndarray],
        skews: Mapping[Hashable, np.ndarray],
        channel_thz: np.ndarray,
        scatter_db: np.ndarray,
        receiver_db: np.ndarray | None = None,
    ) -> Self:
        """Build the posterior of a link that has just been calibrated.

        Args:
            contexts: The link's elements, by their identities.
            errors: As the field of that name, with curves on the link's bins.
            skews: As the field of that name, likewise.
            channel_thz: The frequencies of the next two, (points,).
            scatter_db: As the field of that name, (3, points).
            receiver_db: As the field of that name, (draws, 1, points), or None.
        """
        bins_thz = _bins_thz(contexts)
        scatter_db = _resampled(scatter_db, channel_thz, bins_thz)
        if receiver_db is not None:
            receiver_db = _resampled(receiver_db[:, 0], channel_thz, bins_thz).astype(np.float16)
        identities = tuple(contexts), _types(contexts)
        return cls(
            *identities, bins_thz, _compact(errors), _compact(skews), scatter_db, receiver_db
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a posterior's file. It holds arrays alone, so reading it runs no code.

        Args:
            path: A file that holds a posterior's `content`.

        Raises:
            InputError: If the file is missing or damaged.
        """
        remedy = "Copy it with the link file, or remove [calibration] to do without its intervals."
        if not path.is_file():
            raise InputError(f"{path}: this `posterior` is missing. {remedy}")
        content = read_bytes(path, MAX_BYTES)
        try:
            arrays = safetensors.numpy.load(content)
            types = tuple(arrays.pop("types").tobytes().decode().split())
            ids = tuple(json.loads(arrays.pop("ids").tobytes())) if "ids" in arrays else None
            bins_thz, scatter_db = arrays.pop("frequency_thz"), arrays.pop("scatter_db")
            receiver_db = arrays.pop("receiver_db", None)
            errors, skews = _named(arrays, _ERRORS), _named(arrays, _SKEWS)
            (draws,) = {len(values) for values in errors.values()}
            shapes = [(draws, len(types), points) for points in (1, len(bins_thz))]
            whole = scatter_db.shape == (3, len(bins_thz))
            if receiver_db is not None:
                whole &= receiver_db.shape == (draws, len(bins_thz))
            whole &= ids is None or [type(each) for each in ids] == [str] * len(types)
            whole &= all(x.shape in shapes and np.isfinite(x).all() for x in arrays.values())
        except (safetensors.SafetensorError, KeyError, ValueError, TypeError):
            whole = False
        if not whole:
            raise InputError(f"{path}: this `posterior` is damaged. {remedy}")
        return cls(ids, types, bins_thz, errors, skews, scatter_db, receiver_db)

    @cached_property
    def content(self) -> bytes:
        """The bytes of its file, in the safetensors format."""
        arrays = {f"{_ERRORS}{key}": values for key, values in self.errors.items()}
        arrays |= {f"{_SKEWS}{key}": values for key, values in self.skews.items()}
        arrays |= {"frequency_thz": self.frequency_thz, "scatter_db": self.scatter_db}
        arrays["types"] = np.frombuffer(" ".join(self.types).encode(), np.uint8)
        if self.receiver_db is not None:
            arrays["receiver_db"] = self.receiver_db
        if self.ids is not None:
            arrays["ids"] = np.frombuffer(json.dumps(self.ids).encode(), np.uint8)
        return safetensors.numpy.save({key: np.ascontiguousarray(x) for key, x in arrays.items()})

    def __repr__(self) -> str:
        return f"Posterior({hashlib.sha256(self.content).hexdigest()[:12]})"

    def vector(self, contexts: Mapping[str, ElementContext]) -> ParameterVector:
        """The numbers of a link that have errors here.

        Args:
            contexts: The link's elements, by their identities.

        Raises:
            InputError: If they cannot be matched with the elements that were calibrated.
        """
        keys = sorted({*self.errors, *self.skews})
        addresses = (Address(element, key) for element in self._rows(contexts) for key in keys)
        return ParameterVector(contexts, addresses, on_bins=True)

    def draw_offsets(
        self, contexts: Mapping[str, ElementContext], sampler: Sampler
    ) -> Float[np.ndarray, "draws offsets"]:
        """New draws of the errors, as offsets to the numbers of `vector`, (draws, offsets).

        Args:
            contexts: The link's elements, by their identities.
            sampler: The source of the random numbers, which also draws the link's models.
        """
        saved = len(next(iter(self.errors.values())))
        weights = sampler.weights(self, saved)
        picks = sampler.rng.integers(saved, size=sampler.count)
        drawn = {key: np.tensordot(weights, x.astype("f"), 1) for key, x in self.errors.items()}
        drawn |= {key: drawn.get(key, 0) + x[picks].astype("f") for key, x in self.skews.items()}
        rows, columns = self._rows(contexts), []
        for (element, key), index in self.vector(contexts).indices.items():
            errors = drawn[key][:, rows[element]]
            if index.ndim:
                errors = _resampled(errors, self.frequency_thz, _bins_thz(contexts))
            columns.append(errors)
        return np.hstack(columns)

    def draw_receiver_db(
        self, channel_thz: np.ndarray, sampler: Sampler
    ) -> Float[np.ndarray, "draws channels"] | None:
        """New draws of the error of the transceivers' noise, or None if that was not fitted.

        Args:
            channel_thz: The link's channels, (channels,).
            sampler: The source of the random numbers, which also draws the other errors.
        """
        if self.receiver_db is None:
            return None
        saved_db = _resampled(self.receiver_db.astype("f"), self.frequency_thz, channel_thz)
        return sampler.weights(self, len(saved_db)) @ saved_db

    def draw_scatter_db(
        self, channel_thz: np.ndarray, sampler: Sampler
    ) -> Float[np.ndarray, "draws 2 channels"]:
        """New draws of the line's drift and of the monitor's noise, (draws, 2, channels).

        Args:
            channel_thz: The link's channels, (channels,).
            sampler: The source of the random numbers.
        """
        own_db, *shared_db = _resampled(self.scatter_db, self.frequency_thz, channel_thz)
        drift_db = sampler.rng.normal(size=(sampler.count, 2)) @ shared_db
        return np.stack([drift_db, own_db * sampler.rng.normal(size=drift_db.shape)], axis=1)

    def _rows(self, contexts: Mapping[str, ElementContext]) -> dict[str, int]:
        """For each element of a link that was calibrated, its row in this posterior.

        Elements are matched by identity. If some were renamed, or the file has no identities, they
        are matched by their order, passing over any of a type that the calibrated link did not
        have.

        Raises:
            InputError: If a calibrated element is missing, or cannot be told from a new one.
        """
        saved = dict(zip(self.ids or (), self.types, strict=False))
        present = dict(zip(contexts, _types(contexts), strict=True))
        unnamed_types = {kind for identity, kind in saved.items() if is_numbered(identity)}
        added = {kind for each, kind in present.items() if is_numbered(each) and each not in saved}
        if saved and saved.items() <= present.items() and not added & unnamed_types:
            return {identity: row for row, identity in enumerate(saved)}
        of_calibrated_types = {each: kind for each, kind in present.items() if kind in self.types}
        if tuple(of_calibrated_types.values()) == self.types:
            return {identity: row for row, identity in enumerate(of_calibrated_types)}
        raise InputError(
            "the link has other elements than when it was calibrated. Calibrate it again, or "
            "remove [calibration] to do without its intervals."
        )


def _compact(arrays: Mapping[Hashable, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays in half precision, which is enough for errors and halves the file."""
    return {str(key): values.astype(np.float16) for key, values in arrays.items()}


def _named(arrays: Mapping[str, np.ndarray], prefix: str) -> dict[str, np.ndarray]:
    """The arrays whose names begin with `prefix`, under their names without it."""
    return {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}


def _types(contexts: Mapping[str, ElementContext]) -> tuple[str, ...]:
    """The `Element.type` of each of a link's elements, in order."""
    return tuple(context.element.type for context in contexts.values())


def _bins_thz(contexts: Mapping[str, ElementContext]) -> np.ndarray:
    """The frequencies of the bins of the link that these elements belong to."""
    return next(iter(contexts.values())).grid.frequency_thz


def _resampled(rows: np.ndarray, old_thz: np.ndarray, new_thz: np.ndarray) -> np.ndarray:
    """Interpolate each row linearly from the old frequencies to the new ones."""
    if np.array_equal(old_thz, new_thz):
        return rows
    return np.array([np.interp(new_thz, old_thz, row) for row in rows])
