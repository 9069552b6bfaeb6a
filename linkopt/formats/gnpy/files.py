"""GNPy's files, read as its own command reads them, with its failures as our errors."""

import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from edfa_jax.errors import InputError, InputWarning
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import as_lines, read_bytes
from linkopt.formats.gnpy.installed import convert_legacy_yang, json_io, libyang, yang_convert_utils

MAX_FILE_BYTES = 10 * 10**6
_MAX_CAUSE_CHARACTERS = 600
_KINDS = {
    "elements": "a topology",
    "spectrum": "a spectrum",
    "SI": "an equipment library, with `SI` and `Span`",
}
"""A key that each kind of file must have."""
_IDENTIFYING_KEYS = (
    *("uid", "type_variety", "from_node", "to_node", "from_degree", "to_degree", "format", "date"),
    *("roadm-path-impairments-id", "coef_order", "position", "f_min", "frequency"),
)


class Document(NamedTuple):
    """A file's content in GNPy's legacy form, and the name to blame for it."""

    path: Path
    content: dict[str, Any]


@dataclass(frozen=True)
class Files:
    """Everything that `gnpy-transmission-example` is given."""

    topology: Document
    equipment: Sequence[Document]
    """The library, then any extra ones."""
    configs: Sequence[Document] = ()
    spectrum: Document | None = None
    sim_params: Document | None = None

    @property
    def documents(self) -> list[Document]:
        """All of them."""
        given = (self.topology, *self.equipment, *self.configs, self.spectrum, self.sim_params)
        return [document for document in given if document]

    @property
    def paths(self) -> list[Path]:
        """Where they lie."""
        return [document.path for document in self.documents]


def read_files(
    topology: PathLike,
    equipment: PathLike | Sequence[PathLike] = (),
    configs: Sequence[PathLike] = (),
    spectrum: PathLike | None = None,
    sim_params: PathLike | None = None,
) -> Files:
    """Read GNPy's files, and the amplifier configurations that lie beside the libraries."""
    listed = [equipment] if isinstance(equipment, str | os.PathLike) else list(equipment or ())
    main, *extras = listed or [json_io.DEFAULT_EQPT_CONFIG]
    libraries = [_checked(main, "SI"), *map(_unchecked, extras)]
    return Files(
        _topology(Path(topology)),
        libraries,
        _configs(libraries, [Path(path) for path in configs]),
        _checked(spectrum, "spectrum") if spectrum else None,
        _sim_params(Path(sim_params)) if sim_params else None,
    )


def as_text(document: Document) -> str:
    """JSON that GNPy's own loader takes: it needs each record's identifying keys first."""

    def ordered(record: dict[str, Any]) -> dict[str, Any]:
        return {key: record[key] for key in _IDENTIFYING_KEYS if key in record} | record

    content = json.loads(json.dumps(document.content), object_hook=ordered)
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def check(document: Document) -> None:
    """Hold a file that we wrote to GNPy's schema."""
    with blame(document.path):
        _legacy(json.loads(as_text(document)))


@contextmanager
def blame(path: PathLike, advice_on_missing_key: str = "") -> Iterator[None]:
    """Turn any failure into an `InputError` that names this file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except KeyError as error:
        message = f"{path}: GNPy looks for {error} and does not find it. {advice_on_missing_key}"
        raise InputError(message.strip()) from None
    except Exception as error:  # GNPy lets errors of any kind through on files that it cannot use.
        cause = " ".join(str(error).split())[:_MAX_CAUSE_CHARACTERS] or type(error).__name__
        raise InputError(f"{path}: GNPy cannot use this file: {cause}") from None


def warn(message: str) -> None:
    """Tell the user something about the files."""
    warnings.warn(message, InputWarning, stacklevel=3)


def _topology(path: Path) -> Document:
    if path.suffix.lower() not in (".xls", ".xlsx"):
        return _checked(path, "elements")
    with blame(path):
        read_bytes(path, MAX_FILE_BYTES)
        return Document(path, json_io.xls_to_json_data(path))


def _configs(libraries: Sequence[Document], given: Sequence[Path]) -> list[Document]:
    """GNPy knows a configuration by its file's name alone, and its built-in ones come first."""
    paths: dict[str, Path] = {}
    for library in libraries:
        with blame(library.path):
            for entry in library.content.get("Edfa", []):
                names = [value for key, value in entry.items() if key.endswith("config_from_json")]
                beside = {name: library.path.parent / name for name in names}
                paths |= {name: path for name, path in beside.items() if path.is_file()}
    for path in given:
        if sum(other.name == path.name for other in set(given)) > 1:
            raise InputError(f"{path}: two configurations have this name. Rename one.")
        paths[path.name] = path
    configs = []
    for name, path in paths.items():
        if name not in json_io.DEFAULT_EXTRA_CONFIG:
            configs.append(_unchecked(path))
        elif _json(path) != json_io.DEFAULT_EXTRA_CONFIG[name]:
            warn(
                f"{path}: GNPy takes its built-in file of this name instead, and so does this "
                "link. To use yours, rename it, in the equipment library too."
            )
    return configs


def _sim_params(path: Path) -> Document:
    if _in_yang_form(_json(path)):
        warn(
            f"{path}: GNPy's own command ignores simulation settings in YANG form, so they are "
            "ignored here too. Convert them with `gnpy-convert-yang --yang-to-legacy`."
        )
        return Document(path, {})
    return _unchecked(path)


def _checked(path: PathLike, key: str) -> Document:
    """A file that GNPy holds to its schema."""
    with blame(path):
        content = _legacy(_json(Path(path)))
        if key not in content:
            raise InputError(f"this is not {_KINDS[key]}. Check the order of the arguments.")
    return Document(Path(path), content)


def _unchecked(path: PathLike) -> Document:
    """A file that GNPy takes as it is, whatever its schema says."""
    content = _json(Path(path))
    try:
        with blame(path):
            content = _legacy(content) if content else content
    except InputError as error:
        if _in_yang_form(content):
            raise
        warn(f"{error} GNPy does not check this file, so it is used as it is.")
    return Document(Path(path), content.get(convert_legacy_yang.EDFA_CONFIG_NMSP, content))


def _json(path: Path) -> dict[str, Any]:
    text = as_lines(read_bytes(path, MAX_FILE_BYTES), path).read()
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: this is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: GNPy's files hold one JSON object, in braces.")
    content.pop("metadata", None)  # GNPy 3.0.1 rejects it, in its own CORONET example too.
    return content


def _in_yang_form(content: dict[str, Any]) -> bool:
    return any(key.startswith("gnpy-") for key in content)


def _legacy(content: dict[str, Any]) -> dict[str, Any]:
    """GNPy's own conversion, around a schema check of ours.

    GNPy's check needs each record's identifying key first, and it ends the process with a
    segmentation fault where that key is later, missing or invalid.
    """
    with mock.patch.object(convert_legacy_yang, "load_data", _check_schema):
        return convert_legacy_yang.yang_to_legacy(content)


def _check_schema(text: str) -> None:
    """Pass what GNPy passes, and the same in any order. Stop at the first fault."""
    schema, options = _schema(), libyang.ParseOptions
    libyang.set_log_options(libyang.LogOptions.StoreLast)
    for rules in (options.Strict | options.Ordered, options.Strict):
        schema.clean_all_errors()
        with suppress(libyang.Error):
            schema.parse_data(
                text, libyang.DataFormat.JSON, rules, libyang.ValidationOptions.Present
            )
            return
    fault = schema.errors()[0]
    place = re.search(r'location "/[^:]*:(.*)"', fault.path or "")
    cause = " ".join(fault.message.split())
    raise InputError(f"{place[1]}: {cause}" if place else cause)


@cache
def _schema() -> Any:
    return yang_convert_utils._create_context(yang_convert_utils.yang_lib())
