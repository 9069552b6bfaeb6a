"""Writing files whole or not at all, so that no earlier result and no input is lost.

Every file is written under a scratch name and then renamed into place. What a command writes is
checked by `guard` and entered in the folder's `record`. This module also makes CSV and JSON text.
"""

import csv
import filecmp
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from edfa_jax.errors import InputError
from edfa_jax.files import guard, streams
from edfa_jax.files.guard import refuse_overwrite as refuse_overwrite
from edfa_jax.files.record import WrittenFile, editing, scratch_beside
from edfa_jax.files.streams import PathLike as PathLike
from edfa_jax.files.text import spell_name


class LockedFileError(InputError):
    """A file of an earlier result cannot be replaced, as when Windows has it open in a program."""


@contextmanager
def replacing(
    path: PathLike, command: str | None = None, *, in_result: bool = False
) -> Iterator[Path]:
    """Write one file atomically.

    Args:
        path: The file to write. A symbolic link is followed.
        command: The command to record as its writer. The default is the one that is running. With
            none, as in a Python program, any file is replaced and nothing is recorded.
        in_result: Whether the file claims its folder for that command's result.

    Yields:
        A scratch path to write to. It replaces `path` once the block has succeeded.

    Raises:
        InputError: If the file cannot be written, or is not the command's own to replace.
    """
    command = command or guard.running_command.get()
    target = Path(os.path.realpath(path))
    with _explaining_failure(path):
        guard.check_writable(path)
    with _explaining_failure(path), _scratch_for(target) as scratch:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        _copy_mode(target, scratch)
        if command is None:
            scratch.replace(target)
            return
        entry = WrittenFile.of(scratch, target.name, command)._replace(in_result=in_result)
        with editing(target.parent) as record:
            try:
                guard.check_file(path, command)
            except InputError:
                if target.is_file() and filecmp.cmp(target, scratch, shallow=False):
                    return  # Someone else's file already holds these bytes, and stays theirs.
                raise
            with record.adding([entry]):
                scratch.replace(target)


def writing(path: PathLike) -> AbstractContextManager[Path]:
    """Like `replacing`, for an output with no file beside it, which may also be a stream."""
    return streams.sending(path) if streams.is_stream(path) else replacing(path)


def write_file(path: PathLike, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, to a file or a stream. See `replacing` for the rules."""
    with writing(path) as scratch:
        scratch.write_bytes(encoded(content))


def write_folder(
    folder: PathLike,
    contents: Mapping[str, str | bytes],
    inputs: Iterable[PathLike] = (),
    command: str | None = None,
    *,
    fingerprint: str = "",
) -> None:
    """Write the files of one result, in place of all the files of the same command's last one.

    The folder never holds files of both results, and a failure leaves the earlier one whole.

    Args:
        folder: The folder. It is made if need be, and the user's own files in it stay.
        contents: Each file's bytes or text, by its name. They appear in this order.
        inputs: The files that the result was computed from, which must not be replaced.
        command: The command to record as the writer. The default is the one that is running.
        fingerprint: For a batch, what to record about the job that the files belong to.

    Raises:
        LockedFileError: If a file of the earlier result cannot be replaced.
        InputError: If a file cannot be written, or is not the command's own to replace.
    """
    folder, inputs = Path(folder), list(inputs)
    command = command or guard.running_command.get() or "Python"
    refuse_overwrite([folder / name for name in contents], inputs)
    with _explaining_failure(folder), ExitStack() as stack:
        guard.check_writable(folder, folder=True)
        folder.mkdir(parents=True, exist_ok=True)
        scratches, entries = {}, []
        for name, content in contents.items():
            scratch = scratches[folder / name] = stack.enter_context(_scratch_for(folder / name))
            scratch.write_bytes(encoded(content))
            _copy_mode(folder / name, scratch)
            entry = WrittenFile.of(scratch, name, command)
            entries.append(entry._replace(in_result=True, fingerprint=fingerprint))
        with editing(folder) as record:
            earlier = guard.check_folder(record, command, contents)
            refuse_overwrite(earlier, inputs)
            outdated = [entry.name for entry in record.result_files()]
            try:
                with record.adding(entries, outdated):
                    _exchange(earlier, scratches)
            except _RenameError as error:
                raise LockedFileError(
                    f"{error.filename}: cannot replace this file: {error.strerror}. Close the "
                    "program that holds it, and run the command again."
                ) from None


class _RenameError(OSError):
    """An existing file could not be moved out of the way."""


def _exchange(earlier: list[Path], scratches: Mapping[Path, Path]) -> None:
    """Take all earlier files away, and then give each scratch file its name, or else undo it all.

    The earlier files are only renamed at first. That finds a locked one while they can come back.
    """
    leaving = dict.fromkeys([*earlier, *filter(os.path.lexists, scratches)])
    hidden = {path: scratch_beside(path) for path in leaving}
    with ExitStack() as undo:
        for path, hiding_place in hidden.items():
            try:
                path.replace(hiding_place)
            except OSError as error:
                raise _RenameError(error.errno, error.strerror, str(path)) from None
            undo.callback(hiding_place.replace, path)
        for path, scratch in scratches.items():
            scratch.replace(path)
            undo.callback(path.unlink)
        undo.pop_all()
    for hiding_place in hidden.values():
        with suppress(OSError):
            hiding_place.unlink()


@contextmanager
def _scratch_for(target: Path) -> Iterator[Path]:
    """Yield a scratch path beside a file, and delete whatever is left there at the end."""
    scratch = scratch_beside(target)
    try:
        yield scratch
    finally:
        with suppress(OSError):
            scratch.unlink()


def _copy_mode(target: Path, scratch: Path) -> None:
    """Give a new file the permissions of the one that it replaces, if there is one."""
    with suppress(OSError):
        shutil.copymode(target, scratch)


@contextmanager
def _explaining_failure(path: PathLike) -> Iterator[None]:
    """Turn the system's errors into ours, under the name that the user gave."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot write here: {error.strerror or error}.") from None


def encoded(content: str | bytes) -> bytes:
    """The bytes to write for some content. Text becomes UTF-8, with odd file names spelt out."""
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
    """A value in the types that `json` takes, with floats rounded to six decimals."""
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
