"""Propagation and searches in CPU time, side by side with a checkout of another release.

    git worktree add ../first a8403c7 && python -m benchmarks.search_speed ../first

`python -m benchmarks.fiber_physics speed` times a pumped line's search against GNPy.
"""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from cyclopts import run

import linkopt
from benchmarks.random_links import AS_GNPY, equalized_line, uneven_link
from benchmarks.timing import run_in

_COMMAND = ("from linkopt.cli import main; main()", "optimize", "link.toml", "--json")
_WARM = """
import json, time, linkopt
link, times = linkopt.load("link.toml"), []
while len(times) < 2 or sum(times[1:]) < 1:
    start = time.process_time()
    result = linkopt.optimize(link.replace())
    times.append(time.process_time() - start)
print(json.dumps({"seconds": min(times), "summary": result.summary}))
"""
_PROPAGATION = """
import json, time, timeit, numpy, linkopt
link = linkopt.load("link.toml")
launch_dbm = link.launch_dbm
send = lambda: numpy.asarray(link.propagate(launch_dbm).gsnr_db)
seconds = min(timeit.repeat(send, timer=time.process_time, repeat=50, number=100)) / 100
print(json.dumps({"seconds": seconds, "summary": {"min_gsnr_db": float(send().min())}}))
"""


def jobs(random):
    """By name: the link, the program, and how often it runs after one run that fills the caches."""
    five, long = uneven_link(random, 5), equalized_line(random, 40)
    unknown = uneven_link(random, 10, learned=True)
    elements = [e.replace(unit=None) if e.type == "amplifier" else e for e in unknown.elements]
    return {
        "warm": (five, (_WARM,), 3),
        "command": (five, _COMMAND, 5),
        "1410-variables": (long.replace(physics=AS_GNPY), _COMMAND, 2),
        "1410-default-physics": (long, _COMMAND, 2),
        "robust": (unknown.replace(elements=elements), (_WARM,), 0),
        "propagation": (uneven_link(random, 20), (_PROPAGATION,), 3),
    }


def solve_in(checkout, text, program):
    """The CPU seconds that a checkout takes for a link file, and the worst GSNR that it reaches."""
    if not (checkout / "linkopt/physics").is_dir():  # The first release had only GNPy's physics.
        text = text.replace('conventions = "gnpy"\n', "")
    Path("link.toml").write_text(text)
    spent_s, printed = run_in(checkout, *program)
    found = json.loads(printed)
    return found.get("seconds", spent_s), found["summary"]["min_gsnr_db"]


def main(other: Path, /, *names: str, seed: int = 0):
    """Print the best of alternating runs, for the named jobs or for all."""
    checkouts = (Path(__file__).resolve().parents[1], other.resolve())
    known = jobs(np.random.default_rng(seed))
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in names or known:
            link, program, runs = known[name]
            linkopt.save(link, saved := Path(folder, f"{name}.toml"))
            found = [
                [solve_in(checkout, saved.read_text(), program) for checkout in checkouts]
                for _ in range(1 + runs)
            ]
            (ours_s, ours_db), (other_s, other_db) = np.min(found, 0)
            print(
                f"{name}: {ours_s:.3g} s against {other_s:.3g} s, or {other_s / ours_s:.2f} times "
                f"as fast; worst GSNR {ours_db - other_db:+.4f} dB",
                flush=True,
            )


if __name__ == "__main__":
    run(main)
