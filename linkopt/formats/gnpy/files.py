"""Reading GNPy's JSON files as its own command does, and turning its failures into our errors.

GNPy takes each file in two forms, legacy and YANG. Everything here is converted to the legacy form.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from edfa_jax.errors import InputError, warn
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import as_lines, read_bytes
from linkopt.formats.gnpy.installed import convert_legacy_yang, json_io, libyang, yang_convert_utils

MAX_FILE_BYTES = 10 * 10**6
"""GNPy's parser holds the interpreter, so a larger file would show no progress for long.

The largest real files are about a fortieth of this.
"""
_KINDS = {
    "elements": "a topology",
    "spectrum": "a spectrum",
    "path-request": "a file of services",
    "SI": "an equipment library, with `SI` and `Span`",
}
"""A key that each kind of file must have."""
_IDENTIFYING_KEYS = (
    *("uid", "type_variety", "from_node", "to_node", "from_degree", "to_degree", "format", "date"),
    *("roadm-path-impairments-id", "coef_order", "position", "f_min", "frequency"),
    *("request-id", "index", "N"),
)
"""The keys that identify a record in GNPy's YANG schema. Its loader needs them first."""


class GnpyDocument(NamedTuple):
    """A file's content in GNPy's legacy form, and its path, which error messages name."""

    path: Path
    content: dict[str, Any]


@dataclass(frozen=True)
class GnpyFiles:
    """Everything that `gnpy-transmission-example` is given."""

    topology: GnpyDocument
    equipment: Sequence[GnpyDocument]
    """The library, then any extra ones."""
    configs: Sequence[GnpyDocument] = ()
    spectrum: GnpyDocument | None = None
    sim_params: GnpyDocument | None = None

    @property
    def documents(self) -> list[GnpyDocument]:
        """Every file that was given."""
        given = (self.topology, *self.equipment, *self.configs, self.spectrum, self.sim_params)
        return [document for document in given if document]

    @property
    def paths(self) -> list[Path]:
        """The path of every file that was given."""
        return [document.path for document in self.documents]


def read_files(
    topology: PathLike,
    equipment: PathLike | Sequence[PathLike] = (),
    configs: Sequence[PathLike] = (),
    spectrum: PathLike | None = None,
    sim_params: PathLike | None = None,
) -> GnpyFiles:
    """Read GNPy's files, and the amplifier configurations that lie beside the libraries."""
    listed = [equipment] if isinstance(equipment, str | os.PathLike) else list(equipment or ())
    main, *extras = listed or [json_io.DEFAULT_EQPT_CONFIG]
    libraries = [read_validated(main, "SI"), *map(_read_leniently, extras)]
    return GnpyFiles(
        _topology(Path(topology)),
        libraries,
        _configs(libraries, [Path(path) for path in configs]),
        read_validated(spectrum, "spectrum") if spectrum else None,
        _sim_params(Path(sim_params)) if sim_params else None,
    )


def as_text(document: GnpyDocument) -> str:
    """JSON that GNPy's own loader takes: it needs each record's identifying keys first."""

    def ordered(record: dict[str, Any]) -> dict[str, Any]:
        return {key: record[key] for key in _IDENTIFYING_KEYS if key in record} | record

    content = json.loads(json.dumps(document.content), object_hook=ordered)
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def check(document: GnpyDocument) -> None:
    """Raise unless a document that we are about to write passes GNPy's schema."""
    with errors_in(document.path):
        _to_legacy_form(json.loads(as_text(document)))


@contextmanager
def errors_in(path: PathLike, advice_on_missing_key: str = "") -> Iterator[None]:
    """Turn any failure into an `InputError` that names this file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except KeyError as error:
        message = f"{path}: GNPy looks for {error} and does not find it. {advice_on_missing_key}"
        raise InputError(message.strip()) from None
    except Exception as error:  # GNPy lets errors of any kind through on files that it cannot use.
        cause = " ".join(str(error).split())[:600] or type(error).__name__
        raise InputError(f"{path}: GNPy cannot use this file: {cause}") from None


def is_workbook(path: Path) -> bool:
    """Whether GNPy takes a file for a workbook, as it does by its name."""
    return path.suffix.lower() in (".xls", ".xlsx")


def _topology(path: Path) -> GnpyDocument:
    """Read a topology from JSON or from a workbook."""
    if not is_workbook(path):
        return read_validated(path, "elements")
    with errors_in(path):
        read_bytes(path, MAX_FILE_BYTES)
        return GnpyDocument(path, json_io.xls_to_json_data(path))


def _configs(libraries: Sequence[GnpyDocument], given: Sequence[Path]) -> list[GnpyDocument]:
    """Read the amplifier configurations: those given, and those that lie beside a library.

    GNPy knows a configuration by its file's name alone, and prefers a built-in one of that name.
    """
    paths: dict[str, Path] = {}
    for library in libraries:
        with errors_in(library.path):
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
            configs.append(_read_leniently(path))
        elif _read_json(path) != json_io.DEFAULT_EXTRA_CONFIG[name]:
            warn(
                "gnpy_file_ignored",
                f"{path}: GNPy takes its built-in file of this name instead, and so does this "
                "link. To use yours, rename it, in the equipment library too.",
            )
    return configs


def _sim_params(path: Path) -> GnpyDocument:
    """Read the simulation settings. Like GNPy, this ignores them if they are in YANG form."""
    if _in_yang_form(_read_json(path)):
        warn(
            "gnpy_file_ignored",
            f"{path}: GNPy's own command ignores simulation settings in YANG form, so they are "
            "ignored here too. Convert them with `gnpy-convert-yang --yang-to-legacy`.",
        )
        return GnpyDocument(path, {})
    return _read_leniently(path)


def read_validated(path: PathLike, key: str) -> GnpyDocument:
    """Read a file that GNPy validates against its schema. It must have this top-level `key`."""
    with errors_in(path):
        content = _to_legacy_form(_read_json(Path(path)))
        if key not in content:
            raise InputError(f"this is not {_KINDS[key]}. Check the order of the arguments.")
    return GnpyDocument(Path(path), content)


def _read_leniently(path: PathLike) -> GnpyDocument:
    """Read a file that GNPy does not validate. A breach of its schema gives only a warning."""
    content = _read_json(Path(path))
    try:
        with errors_in(path):
            content = _to_legacy_form(content) if content else content
    except InputError as error:
        if _in_yang_form(content):
            raise
        warn("gnpy_file_invalid", f"{error} GNPy does not check this file, so it is used as it is.")
    return GnpyDocument(Path(path), content.get(convert_legacy_yang.EDFA_CONFIG_NMSP, content))


def _read_json(path: Path) -> dict[str, Any]:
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


def _to_legacy_form(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a file with GNPy's own code, but with our schema check in place of GNPy's.

    GNPy's check needs each record's identifying key first, and it ends the process with a
    segmentation fault where that key is later, missing or invalid.
    """
    with mock.patch.object(convert_legacy_yang, "load_data", _check_schema):
        return convert_legacy_yang.yang_to_legacy(content)


def _check_schema(text: str) -> None:
    """Validate JSON against GNPy's schema, with its keys in any order. Raises the first fault."""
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
    """GNPy's YANG schema, which its files are validated against. It is loaded once."""
    return yang_convert_utils._create_context(yang_convert_utils.yang_lib())
