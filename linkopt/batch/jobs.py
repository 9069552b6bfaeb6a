"""The jobs of a batch: each link and sweep point, with a name and a fingerprint."""

import hashlib
import os
import pickle
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError, located
from edfa_jax.files.text import files_in
from edfa_jax.models.base import GainModel, Info, Make
from linkopt.batch.sweeps import MAX_JOBS, apply_changes
from linkopt.cascade.link import SECTIONS, Link
from linkopt.formats.link_file import OPTIMIZED_FILE, from_document, read_document

SUMMARY_FILE = "summary.csv"
_KEPT_MODELS = 64


@dataclass(frozen=True)
class Job:
    """One link to solve, or the reason why it could not be read."""

    name: str
    """Unique within the batch, and safe as the name of a folder."""
    source: str
    changes: dict[str, Any]
    link: Link | None = None
    error: str = ""
    models: dict[int, bytes] = field(default_factory=dict)
    """The pickled model of each learned amplifier, so that a worker needs no shared disk."""

    def fingerprint(self) -> str:
        """A digest of the link: every value and every model."""
        assert self.link
        parts = [*(getattr(self.link, name) for name in SECTIONS), *self.link.elements]
        values = [(type(part).__name__, vars(part)) for part in parts]
        digest = hashlib.sha256(repr(values).encode())
        for model in dict.fromkeys(self.models.values()):
            digest.update(_digest(model))
        return digest.hexdigest()

    @property
    def runs_own_code(self) -> bool:
        """Whether an element or a model is of a class of the user's."""
        assert self.link
        parts = [*self.link.elements, *filter(None, self.link.makes)]
        return not all(
            type(part).__module__.startswith(("linkopt.", "edfa_jax.")) for part in parts
        )

    @property
    def shape(self) -> tuple[Any, ...]:
        """Jobs that sort together by this share compiled code."""
        assert self.link
        models = sorted(map(len, set(self.models.values())))
        physics = (self.link.physics.raman, self.link.physics.nonlinear)
        return len(self.link.frequency_thz), physics, models, len(self.link.elements)


class Plan:
    """One job per link and sweep point, in the order given. A job is built when it is reached."""

    def __init__(self, links: Any, points: list[dict[str, Any]], output: Path | None) -> None:
        self.sources, self.points = _name_sources(links, output), points
        if not 0 < len(self.sources) * len(points) <= MAX_JOBS:
            raise InputError(f"a batch needs 1 to {MAX_JOBS} links or sweep points.")
        suffixes = ["".join(f"@{k}={_label(v)}" for k, v in point.items()) for point in points]
        self.names = _folder_names(stem + suffix for stem, _ in self.sources for suffix in suffixes)
        self.files = [s if isinstance(s, Path) else Path(s.source) for _, s in self.sources]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Job]:
        names = iter(self.names)
        pickles: dict[int, tuple[Make, bytes]] = {}
        for stem, source in self.sources:
            place = (source.source or stem) if isinstance(source, Link) else str(source)
            document = cache(partial(_document, source))
            for point in self.points:
                name = next(names)
                try:
                    if isinstance(source, Link) and not point:
                        link = source
                    else:
                        link = _swept(document(), point, place)
                    yield Job(name, place, point, link, models=_models(link, pickles))
                except InputError as error:
                    yield Job(name, place, point, error=str(error))


def _swept(document: dict[str, Any], point: dict[str, Any], place: str) -> Link:
    with located(place):
        changed = apply_changes(document, point) if point else document
    return from_document(changed, place)


def _models(link: Link, pickles: dict[int, tuple[Make, bytes]]) -> dict[int, bytes]:
    """Each element's pickled model. `pickles` remembers the latest few, which most jobs share."""
    if len(pickles) > _KEPT_MODELS:
        pickles.clear()
    for make in link.makes:
        if make is not None and id(make) not in pickles:
            pickles[id(make)] = (make, _pickle(make))
    return {i: pickles[id(make)][1] for i, make in enumerate(link.makes) if make is not None}


def _document(source: Link | Path) -> dict[str, Any]:
    if isinstance(source, Path):
        return read_document(source)
    elements = [{"type": element.type, **element.stated()} for element in source.elements]
    return {name: getattr(source, name).stated() for name in SECTIONS} | {"element": elements}


def _pickle(make: Make) -> bytes:
    """A learned model is pickled without what it has cached, so that its bytes stay the same."""
    if isinstance(make, GainModel):
        saved = (type(make), make.info.model_dump_json(), sorted(make.arrays.items()))
        return pickle.dumps(saved)
    return pickle.dumps(make)


@lru_cache(maxsize=_KEPT_MODELS)
def unpickle_model(content: bytes) -> Make:
    """A model of `Job.models`. Such bytes come from the batch itself, never from a file."""
    saved = pickle.loads(content)
    if isinstance(saved, Make):
        return saved
    kind, info, arrays = saved
    return kind(Info.model_validate_json(info), dict(arrays))


@lru_cache(maxsize=_KEPT_MODELS)
def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _name_sources(links: Any, output: Path | None) -> list[tuple[str, Link | Path]]:
    if isinstance(links, Mapping):
        return [(str(name), s if isinstance(s, Link) else Path(s)) for name, s in links.items()]
    sources = list(
        _expand([links] if isinstance(links, Link | str | os.PathLike) else links, output)
    )
    paths = [source if isinstance(source, Path) else Path(source.source) for source in sources]
    stems = [path.stem or f"link-{number}" for number, path in enumerate(paths, 1)]
    counts = Counter(stems)
    return [
        (f"{path.absolute().parent.name}-{stem}" if counts[stem] > 1 else stem, source)
        for stem, path, source in zip(stems, paths, sources, strict=True)
    ]


def _expand(sources: Iterable[Any], output: Path | None) -> Iterator[Link | Path]:
    for source in sources:
        if isinstance(source, Link):
            yield source
        elif not isinstance(source, str | os.PathLike):
            raise InputError(
                f"a batch takes links, files and folders, not a {type(source).__name__}."
            )
        elif Path(source).is_dir():
            found = [
                path
                for path in files_in(Path(source), [".toml"])
                if not (path.name == OPTIMIZED_FILE and _is_result(path, Path(source), output))
            ]
            if not found:
                raise InputError(f"{source}: there is no .toml file in this folder.")
            yield from found
        else:
            yield Path(source)


def _is_result(path: Path, folder: Path, output: Path | None) -> bool:
    """Whether a batch wrote the file: this one, or another one somewhere below the folder."""
    home = path.resolve().parent.parent
    own = output is not None and home == output.resolve()
    return own or (home != folder.resolve() and (home / SUMMARY_FILE).exists())


def _label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _folder_names(labels: Iterable[str]) -> list[str]:
    """Names that no file system confuses or refuses."""
    taken, names = Counter([SUMMARY_FILE]), []
    for label in labels:
        name = re.sub(r"[^\w.=@+ -]", "_", label).strip(". ") or "link"
        if len(name.encode()) > 200:
            name = f"{name[:45]}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        taken[name.lower()] += 1
        names.append(name if taken[name.lower()] == 1 else f"{name}~{taken[name.lower()]}")
    return names
