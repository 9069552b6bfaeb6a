"""The output folder of a batch, from which a later run takes what is still valid."""

import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from edfa_jax.errors import InputError
from edfa_jax.files.guard import Contents
from edfa_jax.files.output import write_contents, write_file
from edfa_jax.models.base import Make
from linkopt.batch.jobs import OPTIMIZED_FILE, SUMMARY_FILE, Job
from linkopt.batch.work import Outcome
from linkopt.formats.link_file import to_toml

RESULT_FILE = "result.json"


class Store:
    """A job counts as finished once its result, which is written last, is in its folder."""

    def __init__(self, folder: Path, jobs: list[Job], objective: Any, intervals: bool) -> None:
        self.folder, self.objective = folder, objective
        self.options = (version("edfa-jax"), objective, intervals)
        inputs = {Path(job.source) for job in jobs}
        inputs |= {path for job in jobs if job.link for path in job.link.files}
        inputs = {path.resolve() for path in inputs}
        outputs = [
            folder / job.name / name for job in jobs for name in (RESULT_FILE, OPTIMIZED_FILE)
        ]
        for path in [folder / SUMMARY_FILE, *outputs]:
            if path.exists() and path.resolve() in inputs:
                raise InputError(f"{path}: this file is also an input. Choose another output.")
        write_contents(folder, Contents("linkopt batch", {}))

    def load(self, job: Job) -> dict[str, Any] | None:
        """The result of an earlier run of the very same job.

        Nothing tells whether a user's own objective has changed, so its results are never reused.
        """
        home = self.folder / job.name
        whole = not self._has_link_file(job) or (home / OPTIMIZED_FILE).is_file()
        with suppress(OSError, ValueError, KeyError, TypeError):
            saved = json.loads((home / RESULT_FILE).read_bytes())
            same = saved["fingerprint"] == job.fingerprint(*self.options)
            if same and whole and not callable(self.objective):
                return saved
        return None

    def save(self, job: Job, outcome: Outcome) -> None:
        """Replace the job's files. If it failed, the old ones are renamed so as not to mislead."""
        home = self.folder / job.name
        for path in (home / RESULT_FILE, home / OPTIMIZED_FILE):
            if path.is_file():
                path.replace(f"{path}.old")
        if job.link and outcome.result:
            if self._has_link_file(job):
                link = job.link.replace(launch=outcome.launch, elements=outcome.elements)
                write_file(home / OPTIMIZED_FILE, to_toml(link, home), checked=True)
            stamp = f'{{"fingerprint": "{job.fingerprint(*self.options)}", '
            write_file(home / RESULT_FILE, f"{stamp}{outcome.result[1:]}\n", checked=True)
            for name in (RESULT_FILE, OPTIMIZED_FILE):
                (home / f"{name}.old").unlink(missing_ok=True)

    def _has_link_file(self, job: Job) -> bool:
        """A link file cannot name a model that exists only in memory."""
        models = [vars(element).get("model") for element in job.link.elements] if job.link else []
        return self.objective is not None and not any(isinstance(model, Make) for model in models)
