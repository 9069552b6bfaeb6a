"""Reading and writing link files, which are TOML. docs/reference/link-file.md lists the keys."""

import hashlib
import json
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

from pydantic import Field

from edfa_jax.errors import InputError, located, suggest
from edfa_jax.files.guard import check_writable
from edfa_jax.files.output import PathLike, write_file
from edfa_jax.files.streams import is_stream
from edfa_jax.files.text import as_lines, read_bytes
from edfa_jax.models.base import GainModel, Make
from linkopt.cascade.dispatch import or_network
from linkopt.cascade.link import SECTIONS, Link
from linkopt.cascade.posterior import Posterior
from linkopt.elements.amplifier.models import model_reference
from linkopt.elements.base import ELEMENT_TYPES, Element
from linkopt.elements.repeats import MAX_ELEMENTS, repeat
from linkopt.formats.link_changes import check_conflicts, warn_of_numbering, with_changes
from linkopt.formats.openroadm import read_openroadm_modes
from linkopt.spec.records import StrictRecord
from linkopt.spec.sections import Calibrated, Receiver

MAX_FILE_BYTES = 20 * 10**6
"""A judgment: room for a long link with values per channel, and a bound on the parser's time."""
FORMAT = 1
RESULT_FILE, OPTIMIZED_FILE = "result.json", "optimized.toml"
"""The names of the result and of the optimized link, in a folder of results."""
_MAX_NESTING = 8
"""A judgment: deeper than any real line needs, and a bound on the reader's recursion."""

_CATALOG_KEYS = ("catalog", "catalog_modes")
"""The keys of [receiver] that only a file has. Loading turns them into `modes`."""
_NETWORK_KEYS = ("line", "lines", "lightpath", "lightpaths")
_ALIASES = {"fibre": "fiber", "edfa": "amplifier", "wss": "equalizer", "equaliser": "equalizer"}


class _Repeat(StrictRecord):
    count: Annotated[int | None, Field(ge=1)] = None
    units: tuple[str, ...] = ()
    tied: bool = False
    element: Any
    change: Any = ()
    """Tables that each state other values for one of the repeated elements, by its `element`."""


def load(path: PathLike) -> Any:
    """Read a link file, or a network file.

    Args:
        path: The TOML file. The paths of models and of a catalog in it are relative to it.

    Returns:
        The `Link`, with its repeats written out, or the `Network`.

    Raises:
        InputError: If the file, or a model that it names, cannot be read or states something
            impossible. The message names the element and the key.

    Example:
        >>> from importlib.resources import files
        >>> import linkopt
        >>> link = linkopt.load(files("linkopt") / "example.toml")
        >>> link.launch_dbm.shape == link.frequency_thz.shape
        True
    """
    document = read_document(path)
    if is_network(document):
        return resolve_name("linkopt.formats.network_file:network_from_document")(document, path)
    return from_document(document, path)


def is_network(document: dict[str, Any]) -> bool:
    """Whether a document describes a network, rather than a link."""
    return "channels" not in document and any(key in document for key in _NETWORK_KEYS)


def read_document(path: PathLike) -> dict[str, Any]:
    """A link file's TOML, with its keys in lower case and nothing else checked."""
    return _parse(read_text(Path(path)), path)


def read_text(path: Path) -> str:
    """A link file as it stands."""
    return as_lines(read_bytes(path, MAX_FILE_BYTES), path).read()


def from_text(text: str, path: PathLike) -> Link:
    """The link that a file at `path` with this text would describe."""
    return from_document(_parse(text, path), path)


def _parse(text: str, path: PathLike) -> dict[str, Any]:
    """Parse a link file's TOML, with its keys in lower case. Errors name the file."""
    try:
        document = tomllib.loads(text)
        with located(str(path)):
            return _lower_keys(document)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid TOML: {error}.{_hint(text, error)}") from None


def check_format(document: dict[str, Any], kind: str) -> None:
    """Raise unless this release reads the format of a "link" or a "network" file."""
    if document.get("format", FORMAT) != FORMAT:
        raise InputError(
            f"this release reads {kind} files of format {FORMAT}, not {document['format']!r}. "
            "Upgrade edfa-jax."
        )


def from_document(document: dict[str, Any], path: PathLike, folder: Path | None = None) -> Link:
    """The link that a document describes, as if it had been read from `path`.

    Its paths start from `folder`, which is by default that of `path`.
    """
    with located(str(path)):
        if is_network(document):
            raise InputError("this is a network file, but a link file is needed here.")
        check_format(document, "link")
        known = [*SECTIONS, "element", "format"]
        for key in document:
            homes = [name for name, kind in SECTIONS.items() if key in kind.model_fields]
            homes += ["receiver"] * (key in _CATALOG_KEYS)
            if key not in known:
                hint = f"It belongs under [{homes[0]}]." if homes else suggest(key, known)
                raise InputError(f"unknown key `{key}`. {hint}")
        if "channels" not in document:
            raise InputError(
                "[channels] is missing. `linkopt example` prints a file to start from."
            )
    folder = folder or folder_of(path)
    sections: dict[str, Any] = {}
    catalog = None
    for name, kind in SECTIONS.items():
        with located(f"{path}, [{name}]"):
            if not isinstance(document.get(name, {}), dict):
                raise InputError(f"write this section once, under the heading [{name}].")
            if kind is Receiver:
                sections[name], catalog = read_receiver(document.get(name, {}), folder)
            else:
                sections[name] = kind(**document.get(name, {}))
    if isinstance(posterior := sections["calibration"].posterior, str) and "\0" not in posterior:
        sections["calibration"] = Calibrated(posterior=(folder / posterior).resolve())
    tables = document.get("element", [])
    elements = [] if tables == [] else _elements(tables, str(path), folder, depth=0, first=1)
    return Link(elements=elements, source=str(path), catalog=catalog, **sections)


def read_receiver(table: dict[str, Any], folder: Path) -> tuple[Receiver, Path | None]:
    """The [receiver] section, with the modes of its catalog after its own, and that catalog."""
    known = [*Receiver.model_fields, *_CATALOG_KEYS]
    for key in table.keys() - known:
        raise InputError(f"unknown key `{key}`. {suggest(key, known)}")
    receiver = Receiver(**{key: value for key, value in table.items() if key not in _CATALOG_KEYS})
    stated, names = map(table.get, _CATALOG_KEYS)
    if stated is None and names is None:
        return receiver, None
    if not isinstance(stated, str) or not stated.strip() or "\0" in stated:
        raise InputError(
            '`catalog` needs the path of Open ROADM\'s catalog, such as "operational_modes.json".'
        )
    catalog = Path(os.path.realpath(folder / stated))
    return receiver.replace(modes=receiver.modes + read_openroadm_modes(catalog, names)), catalog


def _elements(tables: Any, place: str, folder: Path, depth: int, first: int) -> list[Element]:
    """The elements of some tables, of which the first has the number `first` in the link."""
    if not isinstance(tables, list) or not tables or not all(isinstance(t, dict) for t in tables):
        heading = ".".join(["element"] * (depth + 1))
        raise InputError(f"{place}: found no elements. Give each under a heading [[{heading}]].")
    if depth > _MAX_NESTING:
        raise InputError(f"{place}: repeats may be nested at most {_MAX_NESTING} deep.")
    elements: list[Element] = []
    for table in tables:
        number = first + len(elements)
        here, values = f"{place}, element {number}", _with_model(table, folder)
        with located(here):
            name = kind_name(values.pop("type", None))
        here += f" ({name})"
        with located(here):
            part = ELEMENT_TYPES.get(name, _Repeat)(
                **{"element": None} | values if name == "repeat" else values
            )
        if isinstance(part, _Repeat):
            group = _elements(values.get("element"), here, folder, depth + 1, number)
            changes = _changes(part.change, folder)
            with located(here):
                tied = part.tied and f"at element {number}, depth {depth + 1}"
                repeated = repeat(group, count=part.count, units=part.units, tied=tied)
                elements += with_changes(repeated, changes, number, nested=depth > 0)
            check_conflicts(repeated, changes, number, here)
            if depth == 0:
                warn_of_numbering(changes, number, len(repeated), here)
        else:
            elements.append(part)
        if len(elements) > MAX_ELEMENTS:
            raise InputError(f"{place}: a link has at most {MAX_ELEMENTS} elements. Split it.")
    return elements


def _with_model(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A copy of an element's table, with the path of its `model` resolved from `folder`."""
    values = dict(table)
    if isinstance(values.get("model"), str):
        with suppress(ValueError):  # The element says what is wrong with it.
            values["model"] = model_reference(values["model"], folder)
    return values


def _changes(stated: Any, folder: Path) -> list[dict[str, Any]]:
    """A repeat's `change` tables as a list, with their model paths resolved."""
    tables = stated if isinstance(stated, tuple) else [stated]
    return [_with_model(table, folder) if isinstance(table, dict) else {} for table in tables]


def kind_name(stated: Any) -> str:
    """The type of element that a `type` key means."""
    known = [*ELEMENT_TYPES, "repeat"]
    if stated is None:
        raise InputError(f"`type` is missing. {suggest('', known)}")
    name = str(stated).strip().lower()
    name = _ALIASES.get(name, name)
    if name not in known:
        raise InputError(f"unknown type `{stated}`. {suggest(name, known)}")
    return name


def _lower_keys(value: Any) -> Any:
    """A parsed document with every key in lower case, at any depth."""
    if isinstance(value, list):
        return [_lower_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    lowered = {}
    for key, item in value.items():
        if key.lower() in lowered:
            raise InputError(f"`{key.lower()}` is given in two spellings. Keep one.")
        lowered[key.lower()] = _lower_keys(item)
    return lowered


def _hint(text: str, error: Exception) -> str:
    """Advice on a syntax error, if the line that the parser names has a common typing mistake."""
    found = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(found[1]) - 1][:500] if found else text[-500:].split("\n")[-1]
    slips = {
        r"=\s*-?\d+,\d": "Write numbers with a decimal point.",
        r"=\s*-?\.\d": "Write a zero before the decimal point.",
        r"=\s*-?[\d.]+\s*[a-zA-Z]": "Leave the unit out; the key's name gives it.",
        r"=\s*(True|False|TRUE|FALSE)": "Write true and false in lower case.",
        r'=\s*".*\\': "Write paths with forward slashes.",
        r"=\s*[a-zA-Z\u2018\u201c\u201e]": "Put text in plain double quotes.",
        r"\u00a0": "Replace the non-breaking space with a plain one.",
        r"\u2212|\u2013": "Write the minus sign as a hyphen.",
    }
    return next((f" {hint}" for slip, hint in slips.items() if re.search(slip, line)), "")


@or_network("linkopt.formats.network_file:save_network")
def save(link: Link, path: PathLike) -> None:
    """Write a link file or a network file, which `load` reads back.

    Args:
        link: The link or the network. The paths of its models are written relative to the file.
        path: The TOML file to write. What a calibration learned is written beside it.

    Raises:
        InputError: If the file cannot be written, or a model exists only in memory.
    """
    write_file(path, to_toml(with_side_files(link, Path(path)), folder_of(path)))


def with_side_files(link: Link, path: Path) -> Link:
    """Write a calibration's models and posterior beside `path`, and return a link that names them.

    Each name holds a checksum, so a later calibration replaces nothing that a result still names. A
    link with no posterior in memory is returned as it is.
    """
    posterior = link.calibration.posterior
    if not isinstance(posterior, Posterior):
        return link
    check_writable(path)  # Nothing can lie beside a pipe.

    def written(content: bytes, suffix: str) -> Path:
        checksum = hashlib.sha256(content).hexdigest()[:8]
        side = path.resolve().with_name(f"{path.stem}.{checksum}{suffix}")
        write_file(side, content)
        return side

    stated = [getattr(element, "model", None) for element in link.elements]
    models = dict.fromkeys(model for model in stated if isinstance(model, GainModel))
    files = {model: written(model.content(), ".safetensors") for model in models}
    elements = [
        element.replace(model=files[model]) if model in files else element
        for element, model in zip(link.elements, stated, strict=True)
    ]
    calibration = link.calibration.replace(posterior=written(posterior.content, ".posterior"))
    return link.replace(elements=elements, calibration=calibration)


def folder_of(path: PathLike) -> Path:
    """Where the paths in a link file start. For a pipe, that is the working folder."""
    return Path() if is_stream(path) else Path(path).parent


def to_toml(link: Link, folder: Path) -> str:
    """The text of a link file that is to lie in `folder`."""
    return joined_tables([[f"format = {FORMAT}"], *link_tables(link, folder)])


def link_tables(link: Link, folder: Path, prefix: str = "") -> list[list[str]]:
    """The lines of each of a link's tables, whose headings begin with `prefix`."""
    stated = {name: key_lines(getattr(link, name), folder) for name in SECTIONS}
    tables = [[f"[{prefix}{name}]", *rows] for name, rows in stated.items() if rows]
    for part in link.elements:
        rows = key_lines(_as_registered_kind(part), folder)
        tables.append([f"[[{prefix}element]]", f'type = "{part.type}"', *rows])
    return tables


def joined_tables(tables: list[list[str]]) -> str:
    """The text of a file, from the lines of each of its tables."""
    return "\n\n".join("\n".join(table) for table in tables) + "\n"


def key_lines(part: StrictRecord, folder: Path) -> list[str]:
    """The `key = value` lines for what a section or an element states."""
    return [f"{key} = {literal(value, folder)}" for key, value in part.stated().items()]


def literal(value: Any, folder: Path) -> str:
    """A value as a link file in `folder` states it."""
    if isinstance(value, StrictRecord):
        return f"{{ {', '.join(key_lines(value, folder))} }}"
    if isinstance(value, tuple) and any(isinstance(item, StrictRecord) for item in value):
        return f"[{', '.join(literal(item, folder) for item in value)}]"
    if isinstance(value, Make | Posterior):
        raise InputError(
            "a link file names models by path. Save the model, and give that path as `model`."
            if isinstance(value, Make)
            else "the link was calibrated in memory. Write it with `linkopt.save`, and load that."
        )
    if isinstance(value, Path):
        with suppress(ValueError):  # On another drive it stays absolute.
            value = Path(os.path.relpath(value, folder.resolve()))
        value = value.as_posix() if value.suffix else os.path.join(".", value)  # noqa: PTH118
    # TOML writes numbers, lists, truth and text as JSON does, but for one control character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _as_registered_kind(element: Element) -> Element:
    """An element as the class that its `type` names, so that it loads with the same values.

    A subclass may have other defaults, which the file must then state.
    """
    kind = ELEMENT_TYPES[element.type]
    own = type(element)
    if (own.__module__, own.__qualname__) == (kind.__module__, kind.__qualname__):
        return element
    defaults = {key: field.default for key, field in kind.model_fields.items()}
    with located(f"a link file holds `{own.__name__}` as a {element.type}"):
        return kind(**{key: value for key, value in element if value != defaults.get(key)})
