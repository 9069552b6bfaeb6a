"""What a file holds and which command wrote it, told from its content.

A command may replace only its own output. One that cannot name its writer, such as a WaveShaper
profile, is known from the folder's ledger instead: see `guard.enter`.
"""

import csv
import hashlib
import json
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Kind(NamedTuple):
    """What a message calls a file, and who may replace it."""

    name: str
    command: str | None = None
    """The command that writes it, if that shows; `NOBODY` for the user's own work."""


NOBODY = ""
MEASUREMENTS = Kind("a measurement table", NOBODY)
LINK = Kind("a link file that was written or edited by hand", NOBODY)
MODEL = Kind("a trained model", "edfa train")
ADAPTED_MODEL = Kind("an adapted model", "edfa adapt")
PREDICTIONS = Kind("a table of predictions", "edfa predict")
SIMULATION = Kind("a table of simulated measurements", "edfa simulate")
REPORT = Kind("a report", "linkopt calibrate")
"""Other commands' reports are parts of result folders."""
OTHER = Kind("a file of another kind")
FILE_COMMANDS = {kind.command for kind in (MODEL, ADAPTED_MODEL, PREDICTIONS, SIMULATION)} | {
    "edfa traces",
    "linkopt calibrate",
    "linkopt import-gnpy",
}
"""Slow ones whose output is one file, so that a wrong one is refused at once."""
STREAM_COMMANDS = FILE_COMMANDS - {"linkopt calibrate"} | {
    "linkopt export-gnpy",
    "linkopt export-wsp",
}
"""Those that write nothing beside their output, which may therefore be a pipe or /dev/stdout."""

_LATER_MODELS = {b"adapted": ADAPTED_MODEL, b"calibrated": Kind("a model", "linkopt calibrate")}
"""By the last of these keys in a model's provenance."""
_REPORT_MARK = b"default-src 'none'; img-src data:; style-src 'unsafe-inline'"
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
    if head[8:].startswith(b'{"__metadata__":{"edfa_jax"'):
        steps = re.findall(rb'\\"(adapted|calibrated)\\":', head)
        return _LATER_MODELS[steps[-1]] if steps else MODEL
    if _LINK_HEADING.search(head):
        stamp = _STAMP.match(head)
        whole = stamp and stamp[2].decode() == digest(path.read_bytes()[stamp.end() :])
        return Kind("a link file", stamp[1].decode()) if stamp and whole else LINK
    if head.startswith(b"{"):
        return _json_kind(path)
    if _REPORT_MARK in head:
        return REPORT
    if re.search(rb"(?i)\bin(_?|at)\d{3}", head.replace(b"\0", b"")):
        return _table_kind(path, head.partition(b"\n")[0])
    return OTHER


def stamped(link_text: bytes, command: str) -> bytes:
    """A link file under a comment from which `kind_of` sees who wrote it, and any later edit."""
    body = _STAMP.sub(b"", link_text)
    return f"# Written by `{command}` ({digest(body)}).\n".encode() + body


def digest(content: bytes) -> str:
    """A short checksum that a change of line endings leaves alone."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12]


def _json_kind(path: Path) -> Kind:
    with suppress(ValueError, RecursionError):
        document = json.loads(path.read_bytes())
        for key, command in _RESULTS.items():
            if key in document:
                return Kind("a result", command)
    return OTHER


def _table_kind(path: Path, header: bytes) -> Kind:
    """A table is a command's only while every row says so: the user may have added readings."""
    columns = header.decode(errors="replace").rstrip("\r").split(",")
    if columns[0] == "unit" and columns[-1].startswith("std_"):
        return PREDICTIONS
    if re.fullmatch(r"[a-z]+_[\d.]+", columns[-1]) and _ADDED_BY_HAND.isdisjoint(columns):
        with path.open(encoding="utf-8", newline="") as file, suppress(ValueError, csv.Error):
            index, rows = columns.index("origin"), filter(None, csv.reader(file))
            next(rows)
            if all(row[index : index + 1] == ["simulated"] for row in rows):
                return SIMULATION
    return MEASUREMENTS
