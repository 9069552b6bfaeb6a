"""The record of which files the commands have written.

Each folder that a command writes into gets one hidden JSON file. It holds each output's checksum
and the command that wrote it, so a later run can tell its own output from a file that the user
made or edited. A record that is missing or damaged lists nothing, and so protects every file.
"""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from edfa_jax.errors import warn

RECORD_FILE = ".edfa-jax.outputs"

_LARGE_BYTES = 10**7
"""From this size on, a file whose size and modification time are as recorded is not read again.

A judgment. Smaller files are hashed in a moment, and a program could edit one so soon after it was
written that its modification time stays the same.
"""
_ABANDONED_S = 5.0
"""A lock that stays this long was left by a killed process.

A judgment. A lock is held only while a few files are renamed, and the next command waits this long.
"""


class WrittenFile(NamedTuple):
    """One entry of a record: a file as a command wrote it.

    Attributes:
        name: The file's name within its folder.
        command: The command that wrote it, such as "edfa train".
        checksum: What `checksum_of` gave for it.
        size: Its size in bytes.
        modified_ns: Its modification time if it is large, and otherwise None.
        in_result: Whether it is part of a result that has the folder to itself.
        fingerprint: For a batch, the job and options that it was computed for.
    """

    name: str
    command: str
    checksum: str
    size: int
    modified_ns: int | None = None
    in_result: bool = False
    fingerprint: str = ""

    @classmethod
    def of(cls, content: Path, name: str, command: str) -> "WrittenFile":
        """The entry for the file at `content`, which is about to be renamed to `name`."""
        status = content.stat()
        modified_ns = status.st_mtime_ns if status.st_size >= _LARGE_BYTES else None
        return cls(name, command, checksum_of(content), status.st_size, modified_ns)


class OutputRecord:
    """The record of one folder, as it is on disk when this object is made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.entries = _read_entries(folder / RECORD_FILE)

    def listed(self, name: str) -> list[WrittenFile]:
        """The entries for a name. There are two if a command was killed while replacing it."""
        return [entry for entry in self.entries if entry.name == name]

    def unedited(self, name: str) -> WrittenFile | None:
        """A file's entry, if the file is there and still is what a command wrote."""
        entries, path = self.listed(name), self.folder / name
        if not entries or not path.is_file():
            return None
        status = path.stat()
        for entry in reversed(entries):
            if (entry.size, entry.modified_ns) == (status.st_size, status.st_mtime_ns):
                return entry
        checksum = checksum_of(path)
        return next((entry for entry in reversed(entries) if entry.checksum == checksum), None)

    def result_files(self) -> list[WrittenFile]:
        """The entries of the result that the folder holds, without those of deleted files."""
        return [entry for entry in self._present(self.entries) if entry.in_result]

    @contextmanager
    def adding(self, new: Sequence[WrittenFile], dropped: Iterable[str] = ()) -> Iterator[None]:
        """Record files that the block puts in place. Get the record from `editing` for this.

        While the block runs, the record lists both the old and the new version of each file. A
        command that is killed at any point therefore leaves only files that its next run knows.

        Args:
            new: The entries of the new files.
            dropped: The names of other files that the record is to forget afterwards.
        """
        before = self._present(self.entries)
        self._save([*before, *new])
        try:
            yield
        except OSError:  # The block has left the old files in place.
            self._save(before)
            raise
        outdated = {*dropped, *(entry.name for entry in new)}
        self._save([*(entry for entry in before if entry.name not in outdated), *new])

    def _present(self, entries: Iterable[WrittenFile]) -> list[WrittenFile]:
        """Those of the entries whose files still exist."""
        return [entry for entry in entries if os.path.lexists(self.folder / entry.name)]

    def _save(self, entries: list[WrittenFile]) -> None:
        """Replace the record atomically. A failure here must not cost the user a result."""
        if entries == self.entries:
            return
        path, scratch = self.folder / RECORD_FILE, scratch_beside(self.folder / RECORD_FILE)
        lines = ",\n".join(json.dumps(entry._asdict()) for entry in entries)
        try:
            scratch.write_text(f"[\n{lines}\n]\n", "ascii")
            scratch.replace(path)
            self.entries = entries
        except OSError as error:
            with suppress(OSError):
                scratch.unlink()
            warn(
                "record_not_saved",
                f"{path}: cannot write this file: {error.strerror}. It lists the outputs in this "
                "folder. Without it, a later run will ask you to delete them before it writes new "
                "ones.",
            )


@contextmanager
def editing(folder: Path) -> Iterator[OutputRecord]:
    """Yield a folder's record, and keep other commands from writing there until the block ends."""
    lock = folder / f"{RECORD_FILE}.lock"
    held = _acquire(lock)
    try:
        yield OutputRecord(folder)
    finally:
        if held:
            with suppress(OSError):
                lock.unlink()


def _acquire(lock: Path) -> bool:
    """Create a lock file, waiting while another process has it. False if that is impossible.

    Unlike the system's locks, this works on every file system and leaves no file behind.
    """
    holder, since_s = None, 0.0
    while True:
        try:
            lock.touch(exist_ok=False)
            return True
        except FileExistsError:
            pass
        except OSError:
            return False
        try:
            status = lock.lstat()
            if (status.st_ino, status.st_mtime_ns) != holder:
                holder, since_s = (status.st_ino, status.st_mtime_ns), time.monotonic()
            elif time.monotonic() - since_s > _ABANDONED_S:
                lock.unlink()
        except FileNotFoundError:  # Its holder has just finished.
            continue
        except OSError:
            return False
        time.sleep(0.01)


def _read_entries(path: Path) -> list[WrittenFile]:
    """A record's entries. Any that points outside the folder, or is malformed, is ignored."""
    try:
        entries = [WrittenFile(**fields) for fields in json.loads(path.read_bytes())]
    except (OSError, ValueError, TypeError, RecursionError):
        return []
    return [
        entry
        for entry in entries
        if all(map(isinstance, entry, WrittenFile.__annotations__.values()))
        and Path(entry.name).name == entry.name
    ]


def checksum_of(path: Path) -> str:
    """A file's SHA-256, with Windows line endings read as Unix ones, since Git may convert them."""
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(2**20):
            if piece.endswith(b"\r"):  # Keep a line ending in one piece.
                piece += file.readline()
            checksum.update(piece.replace(b"\r\n", b"\n"))
    return checksum.hexdigest()


def scratch_beside(path: Path) -> Path:
    """An unused hidden name in a file's folder, from which one atomic rename can replace it."""
    return path.with_name(f".{secrets.token_hex(6)}{path.suffix[:12]}")
