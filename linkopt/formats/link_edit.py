"""Writing a changed link as an edit of its own file, so that comments and repeats stay."""

import re
import tomllib
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike, write_file
from linkopt.cascade.link import Link
from linkopt.elements import Element
from linkopt.formats.link_changes import changed_numbers
from linkopt.formats.link_file import (
    folder_of,
    from_text,
    literal,
    read_text,
    to_toml,
    with_side_files,
)

TomlTable = MutableMapping[str, Any]
_TAG = " #\ue000"
"""Begins the comment that stands for a table's heading while the file is edited."""


def save_edited(link: Link, path: PathLike) -> Link:
    """Write a changed link as an edit of the file that it was read from.

    That file's comments, repeats and spelling stay. If it cannot be edited to describe the link,
    the link is written out as `save` does.

    Args:
        link: A link that came from `load`, with changed elements, as after `calibrate`.
        path: The file to write. What a calibration learned is written beside it.

    Returns:
        The link as it was saved, which names those files in place of holding their content.

    Raises:
        InputError: If a file cannot be written, or a model exists only in memory.
    """
    path = Path(path)
    link = with_side_files(link, path)
    text = to_toml(link, folder_of(path))
    with suppress(InputError, TOMLKitError):
        edited = _edited(link, folder_of(path))
        if from_text(edited, path) == from_text(text, path):
            text = edited
    write_file(path, text)
    return link


def _edited(link: Link, folder: Path) -> str:
    """The text of the link's source file, with its elements' new values, to lie in `folder`."""
    source = Path(link.source)
    text = read_text(source)
    folded, headings = _fold_headings(text)
    document, stated = tomlkit.parse(folded), from_text(text, source)
    if len(stated.elements) != len(link.elements):
        return text
    pairs = zip(stated.elements, link.elements, strict=True)
    changes = [_differences(old, new, folder) for old, new in pairs]
    start = 0
    for table in document[_key(document, "element")]:
        if _key(table, "element") in table:
            repeated = _written_out(table, text, source)
            _edit_repeat(table, repeated, changes[start : start + len(repeated)], first=start + 1)
            start += len(repeated)
        else:
            _assign(table, changes[start])
            start += 1
    if link.calibration.posterior is not None:
        section = document.setdefault(_key(document, "calibration"), tomlkit.table())
        _assign(section, {"posterior": literal(link.calibration.posterior, folder)})
    if (snr_db := link.receiver.transceiver_snr_db) not in (
        None,
        stated.receiver.transceiver_snr_db,
    ):
        section = document.setdefault(_key(document, "receiver"), tomlkit.table())
        _assign(section, {"transceiver_snr_db": literal(snr_db, folder)})
    if stated.catalog is not None:
        _assign(document[_key(document, "receiver")], {"catalog": literal(stated.catalog, folder)})
    return _unfold_headings(tomlkit.dumps(document), headings)


def _fold_headings(text: str) -> tuple[str, list[str]]:
    """Take the comments above each table's header out of the text, and leave a tag for them.

    tomlkit counts such comments to the table before, whose new keys would then stand beneath them.
    The last line also gets a line ending, without which nothing can be added after it.

    Returns:
        The tagged text, and the comments by the tags' numbers.
    """
    lines: list[str] = []
    headings: list[str] = []
    loose = 0
    for line in text.removesuffix("\n").split("\n"):
        if loose and line.lstrip().startswith("["):
            above = range(len(lines) - loose, len(lines))
            first = next((at for at in above if not lines[at].strip()), above[0])
            line += f"{_TAG}{len(headings)}"
            headings.append("".join(lines[first:]))
            del lines[first:]
        loose = loose + 1 if line.lstrip()[:1] in ("", "#") else 0
        lines.append(line + "\n")
    return "".join(lines), headings


def _unfold_headings(text: str, headings: list[str]) -> str:
    """Put back the comments that `_fold_headings` took out."""
    tagged = re.compile(rf"^(.*){_TAG}(\d+)$", re.MULTILINE)
    return tagged.sub(lambda found: headings[int(found[2])] + found[1], text)


def _differences(old: Element, new: Element, folder: Path) -> dict[str, str | None]:
    """What to write for each key that changes, or None to remove it. Paths move with the file."""
    before, after = old.stated(), new.stated()
    changed = (k for k, v in after.items() if isinstance(v, Path) or v != getattr(old, k))
    written: dict[str, str | None] = {key: literal(after[key], folder) for key in changed}
    return written | dict.fromkeys(before.keys() - after.keys())


def _edit_repeat(
    table: TomlTable, repeated: Sequence[Element], changes: list[dict[str, str | None]], first: int
) -> None:
    """Write the changes of a repeat's elements into its table.

    A change that all copies of an element share goes into that element's own table. The others
    become `change` tables. `repeated` is the repeat `_written_out`, and `first` is the number in
    the link of its first element.
    """
    leaves = list(_leaves(table))
    if leaves == list(table[_key(table, "element")]):
        for index, leaf in enumerate(leaves):
            one, *others = copies = changes[index :: len(leaves)]
            shared = {k: v for k, v in one.items() if all(x.get(k, "") == v for x in others)}
            shared.pop("unit", None)
            _assign(leaf, shared)
            for own in copies:
                for key in shared:
                    del own[key]
    rows = table.get(_key(table, "change"), [])
    rows = [rows] if isinstance(rows, MutableMapping) else list(rows)
    stated = [{key.lower(): value for key, value in row.unwrap().items()} for row in rows]
    numbers = changed_numbers(repeated, stated, first)
    for number, own in enumerate(changes, first):
        if values := {key: value for key, value in own.items() if value is not None}:
            own_rows = [row for row, of in zip(rows, numbers, strict=True) if of == number]
            _assign_change(own_rows or [_new_change(table, number)], values)


def _new_change(table: TomlTable, number: int) -> TomlTable:
    """Add a `change` table to a repeat, for the element with this number in the link."""
    rows = table.setdefault(_key(table, "change"), tomlkit.aot())
    if isinstance(rows, MutableMapping):
        raise InputError("a second change cannot be added to a lone [element.change] table.")
    rows.append({"element": number})
    return rows[-1]


def _assign_change(rows: list[TomlTable], values: dict[str, str]) -> None:
    """Set each key in those of an element's `change` tables that state it, or else in the last."""
    for key, text in values.items():
        for row in [row for row in rows if _key(row, key) in row] or rows[-1:]:
            _assign(row, {key: text})


def _leaves(table: TomlTable) -> Iterator[TomlTable]:
    """The tables of the single elements in a repeat, at any depth."""
    for inner in table[_key(table, "element")]:
        yield from _leaves(inner) if _key(inner, "element") in inner else [inner]


def _written_out(table: Any, text: str, source: Path) -> Sequence[Element]:
    """The elements that a repeat of the file `source` stands for, before its changes."""
    document = {
        key: value for key, value in tomllib.loads(text).items() if key.lower() != "element"
    }
    alone = {key: value for key, value in table.unwrap().items() if key.lower() != "change"}
    return from_text(tomlkit.dumps(document | {"element": [alone]}), source).elements


def _assign(table: TomlTable, values: dict[str, Any]) -> None:
    """Set a table's keys from TOML text, and remove those whose value is None."""
    for key, text in values.items():
        if text is None:
            table.pop(_key(table, key), None)
        else:
            table[_key(table, key)] = tomlkit.value(text)


def _key(table: TomlTable, key: str) -> str:
    """A key as the file spells it."""
    return next((own for own in table if own.lower() == key), key)
