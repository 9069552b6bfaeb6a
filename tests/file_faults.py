"""Stand-ins for what can go wrong while files are written: a locked file, and a killed process."""

import shutil
import tempfile
from pathlib import Path

import pytest


def hold(monkeypatch, *held):
    """As on Windows, a file that another program has open cannot be deleted, moved or replaced."""

    def guarded(method):
        def call(*paths, **options):
            if set(map(Path, paths)) & set(held):
                raise PermissionError(13, "Permission denied")
            return method(*paths, **options)

        return call

    for name in ("unlink", "replace"):
        monkeypatch.setattr(Path, name, guarded(getattr(Path, name)))


def killed_at_rename(count, folder, work):
    """Run `work`, and leave `folder` as it stood after `count` renames, with no cleaning up.

    Returns False if the work finished with fewer renames.
    """
    rename, done = Path.replace, []
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        copy = Path(scratch, "copy")

        def counted(path, target):
            if len(done) == count:
                shutil.copytree(folder, copy)
            done.append(path)
            return rename(path, target)

        patch.setattr(Path, "replace", counted)
        work()
        if killed := copy.exists():
            shutil.rmtree(folder)
            shutil.copytree(copy, folder)
    return killed
