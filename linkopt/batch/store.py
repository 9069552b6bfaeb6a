"""The output folder of a batch, from which a later run takes the results that are still valid.

Each job has a folder of its own, so saving a result costs the same however many jobs there are.
That folder's record (`edfa_jax.files.record`) holds a fingerprint of the job with each file.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from edfa_jax.errors import InputError
from edfa_jax.files import guard
from edfa_jax.files.output import LockedFileError, write_folder
from edfa_jax.files.record import OutputRecord, WrittenFile, editing
from edfa_jax.models.base import Make
from linkopt.batch.jobs import SUMMARY_FILE, BatchJob, JobList, elements_of
from linkopt.batch.work import VERSION, JobOutcome
from linkopt.formats.link_file import OPTIMIZED_FILE, RESULT_FILE, to_toml
from linkopt.formats.network_file import network_toml
from linkopt.spec.sections import Calibrated

COMMAND = "linkopt batch"
"""The writer that a batch's files are recorded under, from Python too."""

_JOB_FILES = (RESULT_FILE, OPTIMIZED_FILE)
"""The files that a job's folder may hold."""
_OLD = ".old"
"""The ending of a file that was set aside, because it is not of the present run."""
_EVALUATED = "evaluate "
"""How the fingerprint of a job with no objective begins."""


@contextmanager
def open_store(
    folder: Path, jobs: JobList, objective: Any, intervals: bool
) -> Iterator["ResultStore"]:
    """Take a folder for one batch, and set aside the results that are not of this run.

    Raises:
        InputError: If the folder cannot be written, holds other results or one of the inputs, or
            is in use by another batch.
    """
    guard.check_writable(folder, folder=True)
    for path in jobs.files:
        if path.name == OPTIMIZED_FILE and path.resolve().parent.parent == folder.resolve():
            raise InputError(f"{path}: this file is also an input. Choose another output.")
    record, summary = OutputRecord(folder), folder / SUMMARY_FILE
    guard.refuse_other_result(record, COMMAND)
    writers = {entry.command for entry in record.listed(SUMMARY_FILE)}
    if summary.is_file() and summary.stat().st_size and COMMAND not in writers:
        raise InputError(
            f"{summary}: this is not a batch's summary, as far as the folder's list of outputs "
            "shows, so it will not be overwritten. Choose another output, or delete the earlier "
            "one first."
        )
    with _only_batch_in(folder):
        store = ResultStore(folder, objective, intervals)
        store.set_aside_other_runs(jobs)
        yield store


@contextmanager
def _only_batch_in(folder: Path) -> Iterator[None]:
    """Lock a folder against other batches. The system releases the lock if the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / ".edfa-jax.lock", timeout=0))
        except filelock.Timeout:
            raise InputError(
                f"{folder}: another batch is running in this folder. Wait for it, or choose "
                "another output."
            ) from None
        except (OSError, NotImplementedError):
            pass  # A file system without locks, where the work must still go on.
        yield


class ResultStore:
    """Saves and finds the results of a batch's jobs.

    A job is finished once all its files are in its folder, unedited and with its fingerprint.
    Files that do not belong to the present run end in `.old`, and come back if their job does.
    """

    def __init__(self, folder: Path, objective: Any, intervals: bool) -> None:
        self.folder, self.objective = folder, objective
        name = "custom" if callable(objective) else objective
        action = _EVALUATED if objective is None else f"optimize {name} "
        self._options = f"{action}intervals={intervals} release={VERSION} "

    def set_aside_other_runs(self, jobs: JobList) -> None:
        """Set aside the results of links that are not among these jobs, or had other options.

        Raises:
            InputError: If this run evaluates, and the folder holds optimized launches.
        """
        names, outdated = set(jobs.names), []
        for job_folder in self.folder.iterdir():
            record = OutputRecord(job_folder)
            saved = [entry for entry in record.result_files() if entry.fingerprint]
            optimized = any(not entry.fingerprint.startswith(_EVALUATED) for entry in saved)
            if optimized and self.objective is None:
                raise InputError(
                    f"{self.folder}: this folder holds optimized launches, which an evaluation "
                    "would replace. Choose another output."
                )
            if any(
                job_folder.name not in names or not entry.fingerprint.startswith(self._options)
                for entry in saved
                if entry.name in _JOB_FILES
            ):
                outdated.append(job_folder.name)
        for name in outdated:
            self.set_aside(name)

    def load(self, job: BatchJob) -> dict[str, Any] | None:
        """The result of an earlier run of the very same job, or None if the job must be solved.

        Nothing tells whether a user's own code has changed, so its results are never reused.

        Raises:
            InputError: If the job must be solved, and its result could not be saved.
        """
        job_folder = self.folder / job.name
        if not job_folder.exists():
            return None
        if not (callable(self.objective) or job.runs_own_code):
            with suppress(OSError, ValueError):
                if self._restore(job):
                    return json.loads((job_folder / RESULT_FILE).read_bytes())
        _check_job_folder(job_folder)
        return None

    def save(self, job: BatchJob, outcome: JobOutcome) -> JobOutcome:
        """Replace a job's files with its result.

        Returns:
            The outcome, or a failure in its place if the job's earlier files cannot be replaced.

        Raises:
            InputError: If nothing can be written, as on a full disk.
        """
        assert job.link
        job_folder, files = self.folder / job.name, {}
        if self._has_link_file(job) and outcome.network:
            links = {line.name: _nameable(line.link) for line in outcome.network.lines}
            files[OPTIMIZED_FILE] = network_toml(outcome.network, job_folder, links)
        elif self._has_link_file(job):
            link = job.link.replace(launch=outcome.launch, elements=outcome.elements)
            files[OPTIMIZED_FILE] = to_toml(_nameable(link), job_folder)
        files[RESULT_FILE] = outcome.result + "\n"
        try:
            _check_job_folder(job_folder)  # The user may have edited a file during the solve.
        except InputError as error:
            return JobOutcome(error=str(error), bad_input=True)
        try:
            write_folder(job_folder, files, command=COMMAND, fingerprint=self._fingerprint(job))
        except LockedFileError as error:
            self.set_aside(job.name)
            return JobOutcome(error=str(error))
        return outcome

    def set_aside(self, name: str) -> None:
        """Give a job's files the ending `.old`, so that they do not pass for this run's.

        They stay as they are if the user has edited one, or another program holds it.
        """
        job_folder = self.folder / name
        if not job_folder.is_dir():
            return
        with suppress(InputError, OSError):
            _check_job_folder(job_folder)
            with editing(job_folder) as record:
                for entry in filter(None, map(record.unedited, _JOB_FILES)):
                    _rename(record, entry, entry.name + _OLD)

    def _restore(self, job: BatchJob) -> bool:
        """Whether a job's files are all there and valid. Those that were set aside come back."""
        record, fingerprint = OutputRecord(self.folder / job.name), self._fingerprint(job)
        returning = {}
        for name in _JOB_FILES if self._has_link_file(job) else [RESULT_FILE]:
            in_place = (record.folder / name).exists()
            entry = record.unedited(name if in_place else name + _OLD)
            if entry is None or entry.fingerprint != fingerprint:
                return False
            if not in_place:
                returning[name] = entry
        for name, entry in reversed(returning.items()):  # The result comes last, as when saved.
            with editing(record.folder) as latest:
                _rename(latest, entry, name)
        return True

    def _fingerprint(self, job: BatchJob) -> str:
        """Text that changes with anything that the job's result depends on."""
        return self._options + job.link_checksum()

    def _has_link_file(self, job: BatchJob) -> bool:
        """Whether a job's result includes optimized.toml.

        A link file cannot name a user's own element, or a model that exists only in memory.
        """
        models = (
            [vars(element).get("model") for element in elements_of(job.link)] if job.link else []
        )
        in_memory = job.runs_own_code or any(isinstance(model, Make) for model in models)
        return self.objective is not None and not in_memory


def _nameable(link: Any) -> Any:
    """A link without any posterior that exists only in memory, which no file can name."""
    in_file = isinstance(link.calibration.posterior, Path)
    return link if in_file else link.replace(calibration=Calibrated())


def _rename(record: OutputRecord, entry: WrittenFile, name: str) -> None:
    """Rename a file along with its entry. Raises if a file of the user's has that name."""
    guard.check_file(record.folder / name, COMMAND)
    with record.adding([entry._replace(name=name)], dropped=[entry.name]):
        (record.folder / entry.name).replace(record.folder / name)


def _check_job_folder(job_folder: Path) -> None:
    """Raise unless a job's files may be replaced. A result that was cut short is deleted first."""
    if not job_folder.exists():
        return
    record = OutputRecord(job_folder)
    if _is_cut_short(record):
        guard.check_writable(job_folder / RESULT_FILE)
        with suppress(OSError):
            (job_folder / RESULT_FILE).unlink()
    guard.check_folder(record, COMMAND, _JOB_FILES)


def _is_cut_short(record: OutputRecord) -> bool:
    """Whether a batch's result.json has lost its end, as after a power cut. That is no edit."""
    sizes = [entry.size for entry in record.listed(RESULT_FILE) if entry.command == COMMAND]
    try:
        content = (record.folder / RESULT_FILE).read_bytes() if sizes else b""
    except OSError:
        return False
    unclosed = content.startswith(b"{") and content.count(b"{") > content.count(b"}")
    return unclosed and len(content) < max(sizes)
