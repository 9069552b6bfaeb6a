"""Workers must run the same release as the batch, whose results are stored as that release's."""

from importlib.metadata import version
from typing import Any

from edfa_jax.errors import InputError

_PACKAGE = "edfa-jax"
VERSION = version(_PACKAGE)
"""Read on import, so a worker that was not restarted after an upgrade still gives its own."""
_ADVICE = f"Install {_PACKAGE} {VERSION} on every worker, and restart them."
_SHOWN_WORKERS = 5


def check_cluster(client: Any) -> None:
    """Ask each worker of a Dask cluster for its release, before any work.

    Args:
        client: A `distributed.Client`.

    Raises:
        InputError: If a worker has another release, or none.
    """
    answers = client.run(version, _PACKAGE, on_error="return")
    others = [
        f"{address} has {answer if isinstance(answer, str) else 'none'}"
        for address, answer in sorted(answers.items())
        if answer != VERSION
    ]
    if others:
        raise InputError(
            f"{len(others)} Dask worker(s) do not have {_PACKAGE} {VERSION}: "
            f"{', '.join(others[:_SHOWN_WORKERS])}. {_ADVICE}"
        )


def mismatch(worker_version: str) -> str:
    """Why a result from this release is not taken. Early releases do not state theirs."""
    release = f"{_PACKAGE} {worker_version}" if worker_version else f"an earlier {_PACKAGE}"
    return f"the worker runs {release}, so its result is not used. {_ADVICE}"
