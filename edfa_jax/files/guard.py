"""What may be replaced. No input and no read-only file, and by a command only its own output."""

import filecmp
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from edfa_jax.errors import InputError
from edfa_jax.files import kinds, streams
from edfa_jax.files.streams import PathLike as PathLike

CONTENTS_FILE = ".edfa-jax.json"
LEDGER_FILE = ".edfa-jax.written"
RESULT_FILE = "result.json"
_REMEDY = "Choose another output, or delete it first."

running_command: ContextVar[str | None] = ContextVar("running_command", default=None)
"""Such as "edfa train". A Python program has none, and may replace a file of any kind."""


class Contents(NamedTuple):
    """Who wrote a result folder, and each file's checksum. It is kept in `CONTENTS_FILE`."""

    command: str | None
    files: Mapping[str, str | None]

    def to_bytes(self) -> bytes:
        return json.dumps(self._asdict(), indent=2).encode() + b"\n"


@contextmanager
def guarding(command: str, output: Path | None, inputs: Iterable[PathLike]) -> Iterator[None]:
    """Run a command. An output that it will not be able to write is refused before any work."""
    if output is not None and streams.is_stream(output):
        refuse_overwrite([output], inputs)
        if command not in kinds.STREAM_COMMANDS:
            raise InputError(
                f"{output}: `{command}` writes several files, which a pipe or a device cannot "
                "take. Give a path on disk; --json prints the result."
            )
    elif output is not None:
        refuse_overwrite([output], inputs)
        check_writable(output, folder=command not in kinds.FILE_COMMANDS)
        if output.is_dir():
            check_folder(output, command)
        elif _holds_something(output):
            found = _kind_in_place(output)
            if found.command is not None or command in kinds.FILE_COMMANDS:
                _refuse_unless_own(output, found, command)
    token = running_command.set(command)
    try:
        yield
    finally:
        running_command.reset(token)


def refuse_overwrite(outputs: Iterable[PathLike], inputs: Iterable[PathLike]) -> None:
    """Raise if one of the files about to be written is one of the files that were read."""
    sources = [source for source in inputs if os.path.isfile(source)]  # noqa: PTH113
    for target in map(Path, outputs):
        if target.exists() and any(target.samefile(source) for source in sources):
            raise InputError(f"{target}: this file is also an input. Choose another output.")


def check_writable(path: PathLike, *, folder: bool = False) -> None:
    """Raise unless a file, or with `folder` either a file or a folder, can be written here."""
    target = Path(os.path.realpath(path))
    nearest = next(place for place in (target, *target.parents) if place.exists())
    plain = target.is_file() or (folder and target.is_dir())
    if streams.is_stream(path) or (nearest == target and not plain):
        raise InputError(f"{path}: this is not a plain file. Give the name of a file to write.")
    if nearest != target and not nearest.is_dir():
        raise InputError(
            f"{path}: `{nearest.name}` is a file, not a folder. Choose another output."
        )
    # An administrator may write anywhere, so the mode is asked as well.
    if not (os.access(nearest, os.W_OK) and nearest.stat().st_mode & stat.S_IWUSR):
        what = "this" if nearest == target else "its folder"
        raise InputError(f"{path}: {what} is read-only. Choose another output.")


def check_replacement(path: PathLike, new: Path, command: str) -> None:
    """Raise if `command` is about to put `new` in place of what it did not write."""
    if _holds_something(old := Path(path)) and not filecmp.cmp(old, new, shallow=False):
        _refuse_unless_own(old, _kind_in_place(old), command)


def enter(path: PathLike, command: str) -> None:
    """Note in its folder's ledger who wrote a file, unless the file itself says so.

    Lines are only ever added, so commands that run side by side lose none.
    """
    target = Path(os.path.realpath(path))
    if _kind_in_place(target).command != command:
        with suppress(OSError), target.with_name(LEDGER_FILE).open("ab") as ledger:
            ledger.write(_entry(target) + command.encode() + b"\n")


def written_by(path: Path, command: str) -> bool:
    """Whether its folder's ledger says that `command` wrote a file as it now stands."""
    return _entered_command(path) == command


def _entry(path: Path) -> bytes:
    return b"%b\t%b\t" % (kinds.digest(path.read_bytes()).encode(), os.fsencode(path.name))


def _entered_command(path: Path) -> str | None:
    with suppress(OSError):
        ledger = path.with_name(LEDGER_FILE).read_bytes()
        if os.fsencode(path.name) in ledger and (entry := _entry(path)) in ledger:
            return ledger.rpartition(entry)[2].partition(b"\n")[0].strip().decode(errors="replace")
    return None


def check_folder(folder: PathLike, command: str | None, names: Iterable[str] = ()) -> list[Path]:
    """Raise unless `command` may write these files here. Lists the files of its earlier run.

    A file of that run which the user has since changed is the user's, and is not listed.
    """
    names = list(names)
    earlier = read_contents(folder, names)
    if earlier.command not in (None, command):
        raise InputError(
            f"{folder}: this folder holds the result of `{earlier.command}`. {_REMEDY}"
        )
    own = [
        path
        for name, checksum in earlier.files.items()
        if (path := Path(folder, name)).is_file()
        and checksum in (None, kinds.digest(path.read_bytes()))
    ]
    for path in dict.fromkeys([*own, *(Path(folder, name) for name in names)]):
        check_writable(path)
        if path not in own and _holds_something(path):
            cause = "has been changed since" if path.name in earlier.files else "is not from"
            raise InputError(f"{path}: this file {cause} an earlier `{command}`. {_REMEDY}")
    return own


def read_contents(folder: PathLike, names: Iterable[str] = ()) -> Contents:
    """A folder's record. If it was not copied along, the result stands for itself and `names`."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        found = Contents(**json.loads(Path(folder, CONTENTS_FILE).read_bytes()))
        files = {
            name: checksum
            for name, checksum in found.files.items()
            if Path(name).name == name and checksum and Path(folder, name).exists()
        }
        if files or (not found.files and any(Path(folder).glob("[!.]*"))):
            return Contents(found.command, files)
    result = Path(folder, RESULT_FILE)
    command = kinds.kind_of(result).command if _holds_something(result) else None
    return Contents(command, dict.fromkeys(names)) if command else Contents(None, {})


def _kind_in_place(path: Path) -> kinds.Kind:
    contents = read_contents(path.parent)
    if path.name in contents.files:
        return kinds.Kind("part of a result", contents.command)
    kind = kinds.kind_of(path)
    return kind._replace(command=_entered_command(path.resolve()) or kind.command)


def _holds_something(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _refuse_unless_own(path: Path, found: kinds.Kind, command: str) -> None:
    if found.command != command:
        origin = f", written by `{found.command}`" if found.command else ""
        if found == kinds.OTHER:
            origin = f", or one that `{command}` did not write as it stands"
        raise InputError(f"{path}: this is {found.name}{origin}. {_REMEDY}")
