"""The output folder of a batch, from which a later run takes what is still valid."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError
from edfa_jax.files import guard, kinds
from edfa_jax.files.guard import RESULT_FILE
from edfa_jax.files.lock import locked
from edfa_jax.files.output import encoded, write_file
from edfa_jax.models.base import Make
from linkopt.batch.jobs import SUMMARY_FILE, Job, Plan
from linkopt.batch.versions import VERSION
from linkopt.batch.work import Outcome
from linkopt.formats.link_file import OPTIMIZED_FILE, to_toml
from linkopt.spec.sections import Calibrated

COMMAND = "linkopt batch"
_FILES = (RESULT_FILE, OPTIMIZED_FILE)
_OLD = ".old"
_OPENING = '{"fingerprint": "'
_UNSTAMPED = re.compile(rf'\{_OPENING}\w{{64}}"')
"""The results of release 0.1.0, beside which a link file has no comment to say who wrote it."""
_SUMMARY_OPENING = "name,source,"


@contextmanager
def open_store(folder: Path, plan: Plan, objective: Any, intervals: bool) -> Iterator["Store"]:
    """The folder, held against other batches, with all that is not of this run set aside."""
    guard.check_writable(folder, folder=True)
    guard.check_folder(folder, COMMAND)
    _check_summary(folder / SUMMARY_FILE)
    for path in plan.files:
        if path.name == OPTIMIZED_FILE and path.resolve().parent.parent == folder.resolve():
            raise InputError(f"{path}: this file is also an input. Choose another output.")
    with locked(folder):
        store = Store(folder, objective, intervals)
        store.begin(plan)
        yield store


class Store:
    """A job counts as finished once its result, which is written last, is in its folder.

    Files that no longer belong to the run end in `.old`, and come back if their job does.
    """

    def __init__(self, folder: Path, objective: Any, intervals: bool) -> None:
        self.folder, self.objective = folder, objective
        options = (VERSION, "own" if callable(objective) else objective, intervals)
        self.opening = f"{_OPENING}{kinds.digest(repr(options).encode())}-"

    def begin(self, plan: Plan) -> None:
        """Set aside the results of other links and options."""
        homes = list(self.folder.iterdir())
        if self.objective is None:
            self._refuse_optimized(homes)
        record = guard.Contents(COMMAND, {}).to_bytes()
        write_file(self.folder / guard.CONTENTS_FILE, record, checked=True)
        names = set(plan.names)
        for home in homes:
            opening = _opening(home / RESULT_FILE)
            current = home.name in names and opening.startswith(self.opening)
            if opening.startswith(_OPENING) and not current:
                self.set_aside(home.name)

    def _refuse_optimized(self, homes: list[Path]) -> None:
        results = (home / f"{RESULT_FILE}{suffix}" for suffix in ("", _OLD) for home in homes)
        first = next((path for path in results if _opening(path).startswith(_OPENING)), None)
        if first and b'"converged"' in first.read_bytes():
            raise InputError(
                f"{self.folder}: this folder holds optimized launches, which an evaluation would "
                "replace. Choose another output."
            )

    def load(self, job: Job) -> dict[str, Any] | None:
        """The result of an earlier run of the very same job. Raises if none could be saved.

        Nothing tells whether a user's own code has changed, so its results are never reused.
        """
        home = self.folder / job.name
        if not home.exists():
            return None
        names = _FILES if self._has_link_file(job) else _FILES[:1]
        suffix = "" if (home / RESULT_FILE).exists() else _OLD
        paths = [home / f"{name}{suffix}" for name in names]
        same = _opening(paths[0]).startswith(self._stamp(job)) and not (
            callable(self.objective) or job.runs_own_code
        )
        if same and paths[-1].is_file() and not (suffix and (home / OPTIMIZED_FILE).exists()):
            with suppress(OSError, ValueError):
                saved = json.loads(paths[0].read_bytes())
                for path in reversed(paths) if suffix else ():
                    path.replace(path.with_suffix(""))
                return saved
        _check_home(home)
        return None

    def save(self, job: Job, outcome: Outcome) -> Outcome:
        """Replace the job's files with its result. Gives that, or a failure if they are locked."""
        assert job.link
        home = self.folder / job.name
        replacing = home.exists()
        if replacing and (held := self.set_aside(job.name)):
            advice = "Close the program that holds it, and run the batch again."
            return Outcome(error=f"{held}: cannot replace this file. {advice}")
        if self._has_link_file(job):
            link = job.link.replace(launch=outcome.launch, elements=outcome.elements)
            if not isinstance(link.calibration.posterior, Path):  # No file can name one in memory.
                link = link.replace(calibration=Calibrated())
            text = kinds.stamped(encoded(to_toml(link, home)), COMMAND)
            write_file(home / OPTIMIZED_FILE, text, checked=True)
        write_file(home / RESULT_FILE, f"{self._stamp(job)}{outcome.result[1:]}\n", checked=True)
        for name in _FILES if replacing else ():
            with suppress(OSError):
                (home / f"{name}{_OLD}").unlink()
        return outcome

    def set_aside(self, name: str) -> Path | None:
        """Rename a job's files so that they do not mislead, unless they are the user's by now.

        Gives the file that could not be renamed, if another program holds one.
        """
        home = self.folder / name
        with suppress(InputError):
            _check_home(home)
            for path in filter(Path.is_file, (home / file for file in _FILES)):
                try:
                    path.replace(f"{path}{_OLD}")
                except OSError:
                    return path
        return None

    def _stamp(self, job: Job) -> str:
        return f'{self.opening}{job.fingerprint()}", '

    def _has_link_file(self, job: Job) -> bool:
        """A link file cannot name a user's own element, or a model that exists only in memory."""
        models = [vars(element).get("model") for element in job.link.elements] if job.link else []
        in_memory = job.runs_own_code or any(isinstance(model, Make) for model in models)
        return self.objective is not None and not in_memory


def _check_home(home: Path) -> None:
    """Raise unless what a job's folder holds is a batch's own, unchanged and not read-only."""
    if not home.exists():
        return
    guard.check_folder(home, COMMAND)
    result, optimized = (home / name for name in _FILES)
    for path in (result, optimized):
        guard.check_writable(path)
    opening = _opening(result)
    writer = kinds.kind_of(optimized).command if optimized.is_file() else COMMAND
    for path, own in (
        (result, _OPENING.startswith(opening[: len(_OPENING)])),
        (optimized, writer == COMMAND or _UNSTAMPED.match(opening)),
    ):
        if not own:
            raise InputError(f"{path}: this is not as a batch wrote it. Move it, or delete it.")


def _check_summary(path: Path) -> None:
    opening = _opening(path).replace('"', "")
    if opening and not opening.startswith(_SUMMARY_OPENING):
        raise InputError(f"{path}: this is not a batch's summary. Choose another output.")


def _opening(path: Path) -> str:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        return file.read(200)
    return ""
