"""Fixtures that all tests share."""

import os
from pathlib import Path

import pytest

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of public measurements and GNPy reference lines, beside the checkout."""
    if not SHARED.is_dir():
        reason = "the public data sets are not in ../shared; see data/README.md"
        (pytest.fail if os.environ.get("EDFA_REQUIRE_SHARED") else pytest.skip)(reason)
    return SHARED


@pytest.fixture
def command(capsys):
    """Run `edfa` or `linkopt` in this process. Gives the status, standard output and error."""

    def run(program, *arguments):
        from importlib import import_module

        from edfa_jax import terminal

        app = import_module({"edfa": "edfa_jax.cli", "linkopt": "linkopt.cli"}[program]).app
        status = terminal.run(app, [str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return run
