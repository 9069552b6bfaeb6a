"""Fixtures that all tests share."""

import gc
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")
# Most of the suite's time is compiling. These halve it; `.ci/smoke` runs with the users' settings.
_FLAGS = "--xla_backend_optimization_level=1"
if Version(version("jaxlib")) < Version("0.11"):  # Later ones abort on this flag.
    _FLAGS += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _FLAGS)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin on other workers' cores.
gc.set_threshold(100_000)  # As in the commands: tracing makes many objects, and little garbage.

SMALL_WORK = 500_000
"""Tests compile many links and run each a few times, so only calls of this much work are optimized.
`tests/edfa_jax` and `.ci/smoke` keep the users' setting."""
SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_configure(config):
    """Workers and child processes share what they compile, for this run alone."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"


@pytest.fixture(autouse=True)
def _quick_compiling(request, monkeypatch):
    """With no optimization, a program compiles in half the time and runs five times slower."""
    import jax

    brief = not request.node.nodeid.startswith("tests/edfa_jax/")
    jax.config.update("jax_disable_most_optimizations", brief)  # For the tests' own programs.
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(brief)  # For child processes.
    if brief:
        monkeypatch.setattr("edfa_jax.compilation.SMALL_WORK", SMALL_WORK)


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
