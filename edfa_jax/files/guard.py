"""The checks that decide whether a file may be replaced.

Nothing replaces an input or a read-only file. A command also replaces only its own unedited output,
which it knows from the folder's record. A Python program may replace a single file of any kind.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from edfa_jax.errors import InputError
from edfa_jax.files import streams
from edfa_jax.files.record import RECORD_FILE, OutputRecord
from edfa_jax.files.streams import PathLike

_WRITE_ONE_FILE = {
    *("edfa train", "edfa adapt", "edfa predict", "edfa simulate", "edfa traces"),
    *("linkopt import-gnpy", "linkopt export-gnpy", "linkopt export-wsp", "linkopt draft-map"),
    "linkopt cuts",
}
"""The commands that write nothing beside their output, which may therefore be a pipe."""
_WRITE_FILES_BESIDE = {"linkopt calibrate", "linkopt export-gnpy-amplifier"}
"""The commands whose output is a file with others beside it. All the rest fill a folder."""

running_command: ContextVar[str | None] = ContextVar("running_command", default=None)
"""The command that is running, such as "edfa train". In a Python program it is None."""


@contextmanager
def guarding(command: str, output: Path | None, inputs: Iterable[PathLike]) -> Iterator[None]:
    """Run the block as a command, after refusing an output that it would not be able to write.

    Args:
        command: The command's name, such as "edfa train".
        output: The file, folder or stream given with `-o`, if any.
        inputs: The command's other arguments that may name files.

    Raises:
        InputError: If the output may not be written.
    """
    if output is not None:
        refuse_overwrite([output], inputs)
        check_output(command, output)
    token = running_command.set(command)
    try:
        yield
    finally:
        running_command.reset(token)


def check_output(command: str, output: Path) -> None:
    """Raise unless a command may write to this file, folder or stream."""
    if streams.is_stream(output):
        if command not in _WRITE_ONE_FILE:
            raise InputError(
                f"{output}: `{command}` writes several files, which a pipe or a device cannot "
                "take. Give a path on disk; --json prints the result."
            )
    elif output.is_dir() and command not in _WRITE_ONE_FILE | _WRITE_FILES_BESIDE:
        check_writable(output, folder=True)
        record = OutputRecord(output)
        refuse_other_result(record, command)
        if command != "linkopt batch":  # A batch goes on where a file of its last run is read-only.
            check_folder(record, command)
    else:
        check_file(output, command)


def refuse_overwrite(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Raise if one of the files about to be written is one of the files that were read."""
    sources = [source for source in inputs if os.path.isfile(source)]  # noqa: PTH113
    for target in map(Path, outputs):
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(f"{target}: this file is also an input. Choose another output.")


def check_writable(path: PathLike, *, folder: bool = False) -> None:
    """Raise unless a file, or with `folder` either a file or a folder, can be written here."""
    target = Path(os.path.realpath(path))
    nearest = target if target.exists() else next(filter(Path.exists, target.parents))
    plain = target.is_file() or (folder and target.is_dir())
    if streams.is_stream(path) or (nearest == target and not plain):
        raise InputError(f"{path}: this is not a plain file. Give the name of a file to write.")
    if nearest != target and not nearest.is_dir():
        raise InputError(
            f"{path}: `{nearest.name}` is a file, not a folder. Choose another output."
        )
    # An administrator may write anywhere, so the file's mode is checked as well.
    if not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & stat.S_IWUSR):
        what = "this" if nearest == target else "its folder"
        raise InputError(f"{path}: {what} is read-only. Choose another output.")


def check_file(path: PathLike, command: str) -> None:
    """Raise unless a command may write this file: it is new, empty or the command's own output."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    _check_own(OutputRecord(target.parent), target.name, command, shown_as=path)


def refuse_other_result(record: OutputRecord, command: str) -> None:
    """Raise if the record's folder holds the result of another command."""
    for entry in record.result_files():
        if entry.command != command:
            raise _refusal(record.folder, f"this folder holds the result of `{entry.command}`")


def check_folder(record: OutputRecord, command: str, names: Iterable[str] = ()) -> list[Path]:
    """Raise unless a command may put a result into a folder.

    Args:
        record: The folder's record.
        command: The command that wants to write.
        names: The files of the new result, if they are known yet.

    Returns:
        The files of the command's earlier result, which the new one is to replace. Those that the
        user has edited since are the user's, and are left out.

    Raises:
        InputError: If the folder holds another command's result, if one of `names` is taken by a
            file that is not the command's own, or if a file to be replaced is read-only.
    """
    refuse_other_result(record, command)
    earlier = dict.fromkeys(entry.name for entry in record.result_files())
    own = [name for name in earlier if record.unedited(name)]
    for name in dict.fromkeys([*own, *names]):
        check_writable(record.folder / name)
        if name not in own:
            _check_own(record, name, command, shown_as=record.folder / name)
    return [record.folder / name for name in own]


def _check_own(record: OutputRecord, name: str, command: str, shown_as: PathLike) -> None:
    """Raise if the file of this name holds anything but the command's unedited output."""
    path, listed = record.folder / name, record.listed(name)
    if not path.is_file() or not path.stat().st_size:
        return
    if not listed:
        cause = (
            f"this is not from an earlier `{command}` (the list in {RECORD_FILE} does not name "
            "it), so it will not be overwritten"
        )
    elif (entry := record.unedited(name)) is None:
        cause = (
            f"this is a file of `{listed[-1].command}` that has been changed since it was written"
        )
    elif entry.command != command:
        cause = f"this is the output of `{entry.command}`"
    else:
        return
    raise _refusal(shown_as, cause)


def _refusal(path: PathLike, cause: str) -> InputError:
    return InputError(f"{path}: {cause}. Choose another output, or delete it first.")
