"""Clocks and rows that the speed benchmarks share."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from edfa_jax.terminal import print_table

_WITH_PEAK = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A small parent for a command, which would otherwise inherit the benchmark's own peak memory."""


class Row(NamedTuple):
    work: str
    ours_s: float
    other_s: float
    ratio: float
    target: str

    @classmethod
    def faster(cls, work, ours_s, other_s, target, peer="GNPy"):
        wanted = f"at least {target} times {peer}" if target else ""
        return cls(work, ours_s, other_s, other_s / ours_s, wanted)

    @classmethod
    def within(cls, work, ours_s, other_s, target):
        return cls(work, ours_s, other_s, ours_s / other_s, f"at most {target}")


def print_rows(rows):
    print_table(
        ("work", "ours, ms", "other, ms", "ratio", "target"),
        [
            (work, f"{ours_s * 1e3:.3f}", f"{other_s * 1e3:.3f}", f"{ratio:.1f}", target)
            for work, ours_s, other_s, ratio, target in rows
        ],
    )


def timed(work):
    """The seconds that a call takes, and what it gives."""
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def run_command(line, folder, cache="cache"):
    """Run `edfa` or `linkopt` in a folder that holds its cache. Gives seconds and peak MB."""
    program, *arguments = line.split()
    command = [
        sys.executable,
        "-c",
        _WITH_PEAK,
        Path(sys.executable).with_name(program),
        *arguments,
    ]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(Path(folder, cache))}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{line} failed:\n{done.stderr}")
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def run_in(checkout, code, *arguments):
    """Run Python code on a checkout's packages. Gives the CPU seconds, and what it printed.

    The current folder holds the commands' cache of compiled programs. Python's bytecode is kept
    between runs, as in an installed package.
    """
    environment = os.environ | {
        "XDG_CACHE_HOME": str(Path("cache").resolve()),
        "PYTHONPATH": str(checkout),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    compileall = [sys.executable, "-m", "compileall", "-q", "edfa_jax", "linkopt"]
    subprocess.run(compileall, cwd=checkout, env=environment, check=True)
    command, before = [sys.executable, "-c", code, *map(str, arguments)], os.times()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    after = os.times()
    if done.returncode:
        raise RuntimeError(f"a job failed in {checkout}:\n{done.stderr}")
    return sum(after[2:4]) - sum(before[2:4]), done.stdout
