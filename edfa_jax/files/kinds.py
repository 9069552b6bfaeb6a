"""What a file holds and which command wrote it, told from its content.

A command may replace only its own output. An output of a new kind needs a line here only if
other files begin as it does.
"""

import csv
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Kind(NamedTuple):
    """Two files of one kind may replace each other."""

    name: str
    command: str | None = None
    """The command that writes it, if that shows; `NOBODY` for the user's own work."""
    signature: object = None


NOBODY = ""
MEASUREMENTS = Kind("a measurement table", NOBODY)
LINK = Kind("a link file that was written or edited by hand", NOBODY)
MODEL = Kind("a trained model", "edfa train")
ADAPTED_MODEL = Kind("an adapted model", "edfa adapt")
PREDICTIONS = Kind("a table of predictions", "edfa predict")
SIMULATION = Kind("a table of simulated measurements", "edfa simulate")
FROM_TRACES = Kind("a measurement table made from traces", "edfa traces")
PROFILE = Kind("a WaveShaper profile", "linkopt export-wsp")
FILE_COMMANDS = {
    kind.command for kind in (MODEL, ADAPTED_MODEL, PREDICTIONS, SIMULATION, FROM_TRACES, PROFILE)
} | {"linkopt calibrate", "linkopt import-gnpy"}
"""Those whose output is one file that names them, so that a wrong one is refused at once."""
TRACE_COLUMN = "input_file"

_LATER_MODELS = {b"adapted": ADAPTED_MODEL, b"calibrated": Kind("a model", "linkopt calibrate")}
"""By the last of these keys in a model's provenance."""
_OTHER = "a file of another kind"
_RESULTS = {
    "fingerprint": "linkopt batch",
    "converged": "linkopt optimize",
    "launch_dbm": "linkopt evaluate",
    "coverage_90": "edfa evaluate",
    "matrix_mse_db2": "edfa compare",
}
"""The command behind a `result.json`, by the first of these keys that it has."""
_ADDED_BY_HAND = {"input_loss_db", "output_loss_db"}
"""No command writes these columns, nor any after the channels'."""
_HEAD_BYTES = 2**20
_LINK_HEADING = re.compile(
    rb"(?im)^[^\w#\n]{0,20}(channels|element)[ \t\"']*(\]|= *[{\[]|\.\w+ *=)"
)
_STAMP = re.compile(rb"# Written by `([a-z -]+)` \(([0-9a-f]+)\)\.\r?\n")


def kind_of(path: Path) -> Kind:
    """The kind of a file that is not empty."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    line = head.partition(b"\n")[0]
    if head[8:].startswith(b'{"__metadata__":{"edfa_jax"'):
        steps = re.findall(rb'\\"(adapted|calibrated)\\":', head)
        return _LATER_MODELS[steps[-1]] if steps else MODEL
    if _LINK_HEADING.search(head):
        stamp = _STAMP.match(head)
        whole = stamp and stamp[2].decode() == digest(path.read_bytes()[stamp.end() :])
        return Kind("a link file", stamp[1].decode()) if stamp and whole else LINK
    if head.startswith(b"{"):
        return _json_kind(path)
    if re.fullmatch(rb"\d+\.\d{3}\t\d+\.\d\d\t0\.00\t\d+\r", line):
        return PROFILE
    if re.search(rb"(?i)\bin(_?|at)\d{3}", head.replace(b"\0", b"")):
        return _table_kind(path, line)
    return Kind(_OTHER, signature=list(dict.fromkeys(re.sub(rb"\d+", b"0", line).split(b","))))


def stamped(link_text: bytes, command: str) -> bytes:
    """A link file under a comment from which `kind_of` sees who wrote it, and any later edit."""
    body = _STAMP.sub(b"", link_text)
    return f"# Written by `{command}` ({digest(body)}).\n".encode() + body


def digest(content: bytes) -> str:
    """A short checksum that a change of line endings leaves alone."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]


def _json_kind(path: Path) -> Kind:
    with suppress(ValueError, RecursionError):
        text = path.read_text("utf-8").strip()
        document = json.loads(text)
        for key, command in _RESULTS.items():
            if key in document:
                return Kind("a result", command)
        if text == json.dumps(document, indent=2):  # Anything else was not written here.
            shapes = {key: _first_keys(value) for key, value in document.items()}
            return Kind(_OTHER, signature=shapes)
    return Kind(_OTHER, NOBODY)


def _first_keys(value: object) -> list[str]:
    first = value[0] if isinstance(value, list) and value else None
    return list(first) if isinstance(first, dict) else []


def _table_kind(path: Path, header: bytes) -> Kind:
    """A table is a command's only while every row says so: the user may have added readings."""
    columns = header.decode(errors="replace").rstrip("\r").split(",")
    if columns[0] == "unit" and columns[-1].startswith("std_"):
        return PREDICTIONS
    if not re.fullmatch(r"[a-z]+_[\d.]+", columns[-1]) or _ADDED_BY_HAND.intersection(columns):
        return MEASUREMENTS
    for column, kind, mark in (
        (TRACE_COLUMN, FROM_TRACES, ".+"),
        ("origin", SIMULATION, "simulated"),
    ):
        if column in columns:
            index = columns.index(column)
            with path.open(encoding="utf-8", newline="") as file, suppress(ValueError, csv.Error):
                rows = filter(None, csv.reader(file))
                next(rows)
                if all(re.fullmatch(mark, "".join(row[index : index + 1])) for row in rows):
                    return kind
            break
    return MEASUREMENTS
