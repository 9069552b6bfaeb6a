"""Writing files so that no earlier result and no input is lost."""

import csv
import io
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.files import guard, kinds, streams
from edfa_jax.files.guard import PathLike as PathLike
from edfa_jax.files.guard import refuse_overwrite as refuse_overwrite
from edfa_jax.files.text import spell_name


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path to write to. It replaces `path` once the block has succeeded.

    While a command runs, `path` must be new or that command's own output.
    """
    command = guard.running_command.get()
    with _staging(path) as scratch:
        yield scratch
        if command:
            if kinds.kind_of(scratch) == kinds.LINK:
                scratch.write_bytes(kinds.stamped(scratch.read_bytes(), command))
            guard.check_replacement(path, scratch, command)
    if command:
        guard.enter(path, command)


def writing(path: PathLike) -> AbstractContextManager[Path]:
    """Like `replacing`, for an output with no file beside it, which may also be a stream."""
    return streams.sending(path) if streams.is_stream(path) else replacing(path)


def write_file(path: PathLike, content: str | bytes, *, checked: bool = False) -> None:
    """Write bytes, or text as UTF-8, atomically. `checked`: what is there is known to be ours."""
    with (_staging if checked else writing)(path) as scratch:
        scratch.write_bytes(encoded(content))


def write_folder(
    folder: PathLike,
    contents: Mapping[str, str | bytes],
    inputs: Iterable[PathLike] = (),
    command: str | None = None,
) -> None:
    """Write the files of one result, in place of all the files of the same command's last one.

    Nothing is removed until all are written, and the folder never holds files of both.
    """
    command = command or guard.running_command.get()
    files = {name: encoded(content) for name, content in contents.items()}
    refuse_overwrite([Path(folder, name) for name in files], inputs := list(inputs))
    refuse_overwrite(earlier := guard.check_folder(folder, command, files), inputs)
    record = guard.Contents(command, {name: kinds.digest(data) for name, data in files.items()})
    with ExitStack() as stack:
        for name, content in (files | {guard.CONTENTS_FILE: record.to_bytes()}).items():
            stack.enter_context(_staging(Path(folder, name))).write_bytes(content)
        for path in earlier:
            path.unlink(missing_ok=True)


@contextmanager
def _staging(path: PathLike) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{secrets.token_hex(6)}{target.suffix[:12]}")
    try:
        guard.check_writable(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        with suppress(OSError):
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write this file: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def encoded(content: str | bytes) -> bytes:
    """Content as it is written."""
    return spell_name(content).encode(errors="replace") if isinstance(content, str) else content


def spreadsheet_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if text.lstrip("'").startswith(tuple("=+-@\t\r")) else text


def plain_text(cell: str) -> str:
    """Undo `spreadsheet_text`."""
    return cell[1:] if cell.startswith("'") and spreadsheet_text(cell[1:]) == cell else cell


def to_csv(rows: Iterable[Iterable[object]], lineterminator: str = "\n", **dialect: Any) -> str:
    """Rows as text, with the options of `csv.writer`. Text cells are written as they are given."""
    text = io.StringIO()
    csv.writer(text, lineterminator=lineterminator, **dialect).writerows(rows)
    return text.getvalue()


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON. Arrays become lists, and numbers that are not finite become null."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        return np.where(np.isfinite(value), value.astype(float).round(6), None).tolist()  # type: ignore[call-overload]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return round(value, 6) if np.isfinite(value) else None
    return value
