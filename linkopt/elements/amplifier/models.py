"""The learned models of a link's amplifiers: loading them, and stacking their arrays.

A model has a response, which all its units share, and terms, which describe one unit. Amplifiers
whose models have arrays of the same shapes are stacked, so that one compiled loop serves them all.
"""

import os
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import edfa_jax
from edfa_jax.files.text import spelt_path
from edfa_jax.inference.sampling import Sampler
from edfa_jax.models.base import Make, Response, Terms
from linkopt.physics.arrays import backend


def model_reference(model: Any, folder: Path = Path()) -> Any:
    """Check what an amplifier states as its `model`, and make a file's path absolute.

    A relative path starts from `folder`. A model object or a bundled name is returned as it is.
    """
    if model is None or isinstance(model, Make):
        return model
    if not isinstance(model, str | os.PathLike) or not model or "\0" in str(model):
        raise ValueError("expected the name of a bundled model, or the path of a model file.")
    from edfa_jax.models.storage import bundled_models  # Ideal links do without Flax.

    if isinstance(model, str) and model in bundled_models():
        return model
    return spelt_path(folder, str(model).replace("\\", "/")).resolve()


def load_reference(model: Make | str | Path | None) -> Make | None:
    """The model that a reference stands for. A file is read again only after it has changed."""
    if not isinstance(model, str | Path):
        return model
    version = None
    if isinstance(model, Path) and model.is_file():
        status = model.stat()
        version = (status.st_mtime_ns, status.st_size, status.st_ino)
    return _load(model, version)


@lru_cache(maxsize=256)
def _load(reference: str | Path, _version: object) -> Make:
    """Load a model once. `_version` only keys the cache, so that a changed file is read again."""
    return edfa_jax.load(reference)


class UnitOfMake(NamedTuple):
    """One amplifier: a make and its unit, or None for an unknown one."""

    make: Make
    unit: str | None


def family(make: Make, frequency_thz: np.ndarray) -> Hashable:
    """A key that is equal for models whose arrays have the same shapes on these frequencies.

    Amplifiers with such models can be stacked, and share compiled code.
    """
    return _family(make, frequency_thz.tobytes())


@lru_cache(maxsize=256)
def _family(make: Make, frequencies: bytes) -> Hashable:
    """The cached `family`. The frequencies come as bytes, since an array cannot key a cache."""
    frequency_thz = np.frombuffer(frequencies)
    parts = make.link_response(frequency_thz), make.terms(frequency_thz, [None])
    leaves, structure = jax.tree.flatten(parts)
    return structure, *map(np.shape, leaves)


def stack_responses(
    amplifiers: Sequence[UnitOfMake], frequency_thz: np.ndarray
) -> tuple[Response, np.ndarray]:
    """Stack the responses of the amplifiers' distinct models along a leading axis.

    Returns the stacked responses, and for each amplifier the index of its model on that axis.
    """
    makes = list(dict.fromkeys(amplifier.make for amplifier in amplifiers))
    responses = (make.link_response(frequency_thz) for make in makes)
    stacked = jax.tree.map(lambda *leaves: backend(leaves).stack(leaves), *responses)
    return stacked, np.array([makes.index(amplifier.make) for amplifier in amplifiers], np.int32)


def stack_terms(amplifiers: Sequence[UnitOfMake], frequency_thz: np.ndarray) -> Terms:
    """The best estimate of each amplifier's terms, with a leading axis over the amplifiers."""
    return _stack(amplifiers, lambda make, units: make.terms(frequency_thz, units), 0)


def draw_terms(
    amplifiers: Sequence[UnitOfMake], frequency_thz: np.ndarray, sampler: Sampler
) -> Terms:
    """Random draws of each amplifier's terms, with the leading axes (draws, amplifiers)."""
    return _stack(amplifiers, lambda make, units: make.draw_terms(frequency_thz, units, sampler), 1)


def _stack(
    amplifiers: Sequence[UnitOfMake], ask: Callable[[Make, list[str | None]], Terms], axis: int
) -> Terms:
    """Get each amplifier's terms from `ask(make, units)`, and join them along `axis`.

    Each model is asked once. Amplifiers that name the same unit share its terms, and so its drawn
    error. Each unknown unit is a different device, and gets terms of its own.
    """
    keys = [(make, row if unit is None else unit) for row, (make, unit) in enumerate(amplifiers)]
    asked: dict[Make, list[int | str]] = {}
    for make, unit in dict.fromkeys(keys):
        asked.setdefault(make, []).append(unit)
    order = [(make, unit) for make, units in asked.items() for unit in units]
    places = {key: place for place, key in enumerate(order)}
    rows = np.array([places[key] for key in keys])
    parts = [
        ask(make, [unit if isinstance(unit, str) else None for unit in units])
        for make, units in asked.items()
    ]
    return jax.tree.map(lambda *x: backend(x).concatenate(x, axis).take(rows, axis), *parts)
