"""The jobs of a batch: one for each link and each point of the sweep, each with its own name."""

import hashlib
import os
import pickle
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial, reduce
from itertools import count
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError, located
from edfa_jax.files.text import files_in
from edfa_jax.models.base import GainModel, Info, Make
from linkopt.batch.sweeps import MAX_JOBS, apply_changes, has_target
from linkopt.cascade.link import SECTIONS, Link
from linkopt.elements import Element
from linkopt.elements.repeats import with_numbered_ties
from linkopt.formats.link_file import OPTIMIZED_FILE, from_document, is_network, read_document
from linkopt.formats.network_file import network_from_document, network_toml
from linkopt.network.network import Network

SUMMARY_FILE = "summary.csv"
_CACHED_MODELS = 64
"""How many pickled models are kept.

A judgment: most batches share a few, and this bounds the memory of one whose links each have their
own.
"""


@dataclass(frozen=True)
class BatchJob:
    """One link to solve, or the reason why it could not be read.

    Attributes:
        name: Unique within the batch, and safe as the name of a folder.
        source: The link's file, or its name if it has none.
        changes: The values that the sweep sets, by their keys.
        link: The link or the network with those values, or None if it could not be read.
        error: Why it could not be read.
        models: The pickled model of each learned amplifier, by its index in `elements_of`, so
            that a worker needs no shared disk.
    """

    name: str
    source: str
    changes: dict[str, Any]
    link: Link | Network | None = None
    error: str = ""
    models: dict[int, bytes] = field(default_factory=dict)

    def link_checksum(self) -> str:
        """A checksum of every value and every model in the link."""
        assert self.link
        parts = []
        for link in links_of(self.link):
            parts += [getattr(link, name) for name in SECTIONS]
            parts += with_numbered_ties(link.elements)
        values: list[Any] = [(type(part).__name__, vars(part)) for part in parts]
        if isinstance(self.link, Network):
            names = dict.fromkeys((line.name for line in self.link.lines), "link")
            values.append(network_toml(self.link, Path(), names))
        digest = hashlib.sha256(repr(values).encode())
        for model in dict.fromkeys(self.models.values()):
            digest.update(_digest(model))
        return digest.hexdigest()

    @property
    def runs_own_code(self) -> bool:
        """Whether an element or a model is of a class of the user's."""
        assert self.link
        parts = [*elements_of(self.link), *filter(None, _makes_of(self.link))]
        return not all(
            type(part).__module__.startswith(("linkopt.", "edfa_jax.")) for part in parts
        )

    @property
    def shape(self) -> tuple[Any, ...]:
        """A sort key that brings together the jobs that can share compiled code."""
        assert self.link
        models = sorted(map(len, set(self.models.values())))
        link = links_of(self.link)[0]
        physics = (link.physics.raman, link.physics.nonlinear)
        return len(link.frequency_thz), physics, models, len(elements_of(self.link))


class JobList:
    """One job per link and sweep point, in the order given. A job is built when it is reached.

    Args:
        links: What `run_batch` takes.
        points: The sweep's points. A batch with no sweep has one empty point.
        output: The batch's folder, whose own results are not taken for links.
    """

    def __init__(self, links: Any, points: list[dict[str, Any]], output: Path | None) -> None:
        self.sources, self.points = _name_sources(links, output), points
        if not 0 < len(self.sources) * len(points) <= MAX_JOBS:
            raise InputError(f"a batch needs 1 to {MAX_JOBS} links or sweep points.")
        suffixes = ["".join(f"@{k}={_label(v)}" for k, v in point.items()) for point in points]
        self.names = _folder_names(stem + suffix for stem, _ in self.sources for suffix in suffixes)
        self.files = [s if isinstance(s, Path) else Path(s.source) for _, s in self.sources]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[BatchJob]:
        names = iter(self.names)
        pickles: dict[int, tuple[Make, bytes]] = {}
        for stem, source in self.sources:
            place = str(source) if isinstance(source, Path) else source.source or stem
            document = cache(partial(_document, source))
            for point in self.points:
                name = next(names)
                try:
                    if isinstance(source, Path) or point:
                        link = _link_at(document(), point, place)
                    else:
                        link = source
                    yield BatchJob(name, place, point, link, models=pickled_models(link, pickles))
                except InputError as error:
                    yield BatchJob(name, place, point, error=str(error))


def links_of(subject: Link | Network) -> list[Link]:
    """A link alone, or the links of a network's lines."""
    return [subject] if isinstance(subject, Link) else [line.link for line in subject.lines]


def elements_of(subject: Link | Network) -> list[Element]:
    """The elements of a link, or those of all a network's lines in turn."""
    return [element for link in links_of(subject) for element in link.elements]


def _makes_of(subject: Link | Network) -> list[Make | None]:
    """The model of each of `elements_of`."""
    return [make for link in links_of(subject) for make in link.makes]


def with_models(subject: Any, models: Mapping[int, Any]) -> Any:
    """A link or a network with other models, which may be pickled, by their elements' indices."""
    numbers = count()

    def with_model(element: Element) -> Element:
        if (model := models.get(next(numbers))) is None:
            return element
        model = unpickle_model(model) if isinstance(model, bytes) else model
        return element.model_copy(update={"model": model})

    def edit(link: Link) -> Link:
        return link.replace(elements=list(map(with_model, link.elements)))

    return edit(subject) if isinstance(subject, Link) else subject.edited(edit)


def _link_at(document: Any, point: dict[str, Any], place: str) -> Link | Network:
    """The link that a document describes, or a network, at one point of the sweep."""
    if isinstance(document, Network):
        return reduce(partial(_network_with, place), point.items(), document)
    with located(place):
        changed = apply_changes(document, point) if point else document
    return from_document(changed, place)


def _network_with(place: str, network: Network, change: tuple[str, Any]) -> Network:
    """A network with one value set: in its own section, or on each line that has the target."""
    target, _, name = change[0].rpartition(".")
    if target in ("receiver", "robust") and (section := getattr(network, target)):
        with located(place):
            return network.replace(**{target: section.replace(**{name.lower(): change[1]})})
    lines = [line for line in network.lines if has_target(_document(line.link), target)]
    links: dict[str, Any] = {
        line.name: _link_at(_document(line.link), dict([change]), line.link.source or place)
        for line in lines or network.lines
    }
    return network.with_links(links)


def pickled_models(
    subject: Link | Network, pickles: dict[int, tuple[Make, bytes]]
) -> dict[int, bytes]:
    """Each element's pickled model. `pickles` remembers the latest few, which most jobs share."""
    if len(pickles) > _CACHED_MODELS:
        pickles.clear()
    makes = _makes_of(subject)
    for make in makes:
        if make is not None and id(make) not in pickles:
            pickles[id(make)] = (make, _pickle(make))
    return {i: pickles[id(make)][1] for i, make in enumerate(makes) if make is not None}


def _document(source: Link | Network | Path) -> Any:
    """A link as the tables of a link file, which is the form that a sweep can change.

    A network stays one, and a sweep changes the document of each of its lines.
    """
    if isinstance(source, Network):
        return source
    if isinstance(source, Path):
        document = read_document(source)
        return network_from_document(document, source) if is_network(document) else document
    elements = [{"type": element.type, **element.stated()} for element in source.elements]
    return {name: getattr(source, name).stated() for name in SECTIONS} | {"element": elements}


def _pickle(make: Make) -> bytes:
    """A model's bytes. A learned one leaves out its caches, so that its bytes stay the same."""
    if isinstance(make, GainModel):
        saved = (type(make), make.info.model_dump_json(), sorted(make.arrays.items()))
        return pickle.dumps(saved)
    return pickle.dumps(make)


@lru_cache(maxsize=_CACHED_MODELS)
def unpickle_model(content: bytes) -> Make:
    """A model of `BatchJob.models`. Such bytes come from the batch itself, never from a file."""
    saved = pickle.loads(content)
    if isinstance(saved, Make):
        return saved
    kind, info, arrays = saved
    return kind(Info.model_validate_json(info), dict(arrays))


@lru_cache(maxsize=_CACHED_MODELS)
def _digest(content: bytes) -> bytes:
    """The checksum of a pickled model. It is cached, since many jobs share one model."""
    return hashlib.sha256(content).digest()


def _name_sources(links: Any, output: Path | None) -> list[tuple[str, Link | Network | Path]]:
    """Each link or file with its name: the file's stem, after its folder's if two share one."""
    if isinstance(links, Mapping):
        return [
            (str(name), s if isinstance(s, Link | Network) else Path(s))
            for name, s in links.items()
        ]
    sources = list(
        _expand([links] if isinstance(links, Link | Network | str | os.PathLike) else links, output)
    )
    paths = [source if isinstance(source, Path) else Path(source.source) for source in sources]
    stems = [path.stem or f"link-{number}" for number, path in enumerate(paths, 1)]
    counts = Counter(stems)
    return [
        (f"{path.absolute().parent.name}-{stem}" if counts[stem] > 1 else stem, source)
        for stem, path, source in zip(stems, paths, sources, strict=True)
    ]


def _expand(sources: Iterable[Any], output: Path | None) -> Iterator[Link | Network | Path]:
    """The links and files given, with each folder replaced by the link files below it."""
    for source in sources:
        if isinstance(source, Link | Network):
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
    """Whether a file is a batch's result: of this batch, or of another below the folder."""
    home = path.resolve().parent.parent
    own = output is not None and home == output.resolve()
    return own or (home != folder.resolve() and (home / SUMMARY_FILE).exists())


def _label(value: Any) -> str:
    """A swept value as it appears in a job's name."""
    return f"{value:g}" if isinstance(value, float) else str(value)


def _folder_names(labels: Iterable[str]) -> list[str]:
    """A folder name for each label: valid on any file system, and distinct in any letter case."""
    taken, names = Counter([SUMMARY_FILE]), []
    for label in labels:
        name = re.sub(r"[^\w.=@+ -]", "_", label).strip(". ") or "link"
        if len(name.encode()) > 200:  # Most file systems take 255 bytes; a character has up to 4.
            name = f"{name[:45]}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"
        taken[name.lower()] += 1
        names.append(name if taken[name.lower()] == 1 else f"{name}~{taken[name.lower()]}")
    return names
