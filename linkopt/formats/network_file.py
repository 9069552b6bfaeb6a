"""Reading and writing network files, which are TOML. docs/networks.md describes every key."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError, located, suggest
from edfa_jax.files.output import PathLike, write_file
from edfa_jax.files.text import spelt_path
from edfa_jax.progress import counted
from linkopt.cascade.link import Link
from linkopt.formats import link_file
from linkopt.formats.link_file import FORMAT, joined_tables, key_lines, literal
from linkopt.network.network import MAX_LIGHTPATHS, MAX_LINES, Network
from linkopt.network.records import Lightpath, NetworkLine, Node
from linkopt.spec.records import checked_number
from linkopt.spec.sections import Robust

NETWORK_FILE = "network.toml"
"""The name of the network in a folder that also holds its lines."""
_KEYS = ("format", "line", "lightpath", "node", "receiver", "robust", "live_change_db")
_LINE_KEYS = ("from", "to", "link", "name", "ase_fill", "both_ways")
_MOST_NAME_BYTES = 100
"""Of a line's name in that of its file. Most file systems take 255 bytes."""


def network_from_document(document: dict[str, Any], path: PathLike) -> Network:
    """The network that a document describes, as if it had been read from `path`."""
    folder, fields = link_file.folder_of(path), dict[str, Any]()
    with located(str(path)):
        link_file.check_format(document, "network")
        _check_keys(document, _KEYS)
        lines, lightpaths = (
            _tables(document, "line", MAX_LINES),
            _tables(document, "lightpath", MAX_LIGHTPATHS),
        )
        nodes = _tables(document, "node", 2 * MAX_LINES) if "node" in document else []
        if "live_change_db" in document:
            try:
                fields["live_change_db"] = checked_number(document["live_change_db"], 0.01, 100)
            except ValueError as error:
                raise InputError(f"`live_change_db`: {error}") from None
    for name in document.keys() & {"receiver", "robust"}:
        with located(f"{path}, [{name}]"):
            if not isinstance(document[name], dict):
                raise InputError(f"write this section once, under the heading [{name}].")
            if name == "robust":
                fields[name] = Robust(**document[name])
            else:
                fields[name], fields["catalog"] = link_file.read_receiver(document[name], folder)
    for name, kind, tables in (("lightpath", Lightpath, lightpaths), ("node", Node, nodes)):
        fields[f"{name}s"] = []
        for number, table in enumerate(tables, 1):
            with located(f"{path}, {_label(name, number, table)}"):
                fields[f"{name}s"].append(kind(**table))
    read = cache(lambda file: link_file.from_document(link_file.read_document(file), file))
    found = [
        line
        for number, table in enumerate(counted("Lines read", lines, len(lines)), 1)
        for line in _lines(table, f"{path}, {_label('line', number, table)}", folder, read)
    ]
    return Network(found, source=str(path), **fields)


def _label(kind: str, number: int, table: dict[str, Any]) -> str:
    """A table as messages name it, such as "lightpath 3 (Brest-Paris 1)"."""
    name = table.get("name") or "-".join(str(table[key]) for key in ("from", "to") if key in table)
    return f"{kind} {number}" + f" ({name})" * bool(name)


def _check_keys(table: dict[str, Any], known: tuple[str, ...]) -> None:
    """Raise for a key that is not known."""
    for key in (key for key in table if key not in known):
        raise InputError(f"unknown key `{key}`. {suggest(key, known)}")


def _tables(document: dict[str, Any], name: str, most: int) -> list[dict[str, Any]]:
    """The tables under one heading."""
    tables = document.get(name)
    if not isinstance(tables, list) or not tables or not all(isinstance(x, dict) for x in tables):
        raise InputError(
            f"found no {name}s. Give each under a heading [[{name}]]. `linkopt example --network` "
            "prints a file to start from."
        )
    if len(tables) > most:
        raise InputError(f"a network has at most {most:,} {name}s, not {len(tables):,}.")
    return tables


def _lines(table: dict[str, Any], place: str, folder: Path, read: Any) -> Iterator[NetworkLine]:
    """The line of one table and, with `both_ways`, the one that leads back."""
    with located(place):
        _check_keys(table, _LINE_KEYS)
        for key in (key for key in _LINE_KEYS[:3] if key not in table):
            raise InputError(f"`{key}` is missing. Add it.")
        stated, both_ways = table["link"], table.get("both_ways", False)
        if not isinstance(both_ways, bool):
            raise InputError("`both_ways` must be true or false.")
        if isinstance(stated, str) and stated.strip() and "\0" not in stated:
            link = read(spelt_path(folder, stated.replace("\\", "/")))
        elif not isinstance(stated, dict):
            raise InputError('`link` needs the path of a link file, such as "brest-rennes.toml".')
    if isinstance(stated, dict):
        link = link_file.from_document(stated, place, folder)
        object.__setattr__(link, "source", "")  # The network's messages name the line.
    with located(place):
        ends, name, fill = (
            (table["from"], table["to"]),
            table.get("name", ""),
            table.get("ase_fill", False),
        )
        yield NetworkLine(*ends, link, name, fill)
        if both_ways:
            yield NetworkLine(*ends[::-1], link, name and f"{name} back", fill)


def save_network(network: Network, path: PathLike) -> None:
    """`linkopt.save` for a network. The file holds its lines' links too."""
    links = {line.name: link_file.with_side_files(line.link, Path(path)) for line in network.lines}
    write_file(path, network_toml(network, link_file.folder_of(path), links))


def network_toml(network: Network, folder: Path, links: dict[str, Link | str] | Any = None) -> str:
    """The text of a network file that is to lie in `folder`.

    Args:
        network: The network.
        folder: Where its paths start.
        links: By a line's name, another link to write for it, or the name of its own file.
    """
    head = [f"format = {FORMAT}"]
    if network.live_change_db is not None:
        head.append(f"live_change_db = {network.live_change_db}")
    tables = [head]
    for name in ("receiver", "robust"):
        if (section := getattr(network, name)) is not None:
            tables.append([f"[{name}]", *key_lines(section, folder)])
    tables += [["[[node]]", *key_lines(each, folder)] for each in network.nodes]
    tables += [["[[lightpath]]", *key_lines(each, folder)] for each in network.lightpaths]
    for line in network.lines:
        link = (links or {}).get(line.name, line.link)
        keys = {"from": line.start, "to": line.end, "ase_fill": line.ase_fill}
        keys["name"] = line.name != f"{line.start}-{line.end}" and line.name
        keys["link"] = isinstance(link, str) and link
        rows = (
            f"{key} = {literal(value, folder)}" for key, value in keys.items() if value is not False
        )
        tables.append(["[[line]]", *rows])
        tables += [] if isinstance(link, str) else link_file.link_tables(link, folder, "line.link.")
    return joined_tables(tables)


def network_files(network: Network, folder: Path) -> dict[str, str]:
    """The texts of a link file for each line, and last of the network's, by their names."""
    names = {name: f"{stem}.toml" for name, stem in file_stems(network).items()}
    files = {names[line.name]: link_file.to_toml(line.link, folder) for line in network.lines}
    return files | {NETWORK_FILE: network_toml(network, folder, names)}


def file_stems(network: Network) -> dict[str, str]:
    """By each line's name, one for a file: valid anywhere, and distinct in any letter case."""
    taken, stems = Counter([Path(NETWORK_FILE).stem]), {}
    for line in network.lines:
        stem = (
            re.sub(r"[^\w-]+", "_", line.name).encode()[:_MOST_NAME_BYTES].decode(errors="ignore")
        )
        taken[stem.lower()] += 1
        stems[line.name] = stem + f"~{taken[stem.lower()]}" * (taken[stem.lower()] > 1)
    return stems
