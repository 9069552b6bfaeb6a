"""Every speed figure in one run: uv run --with torch python -m benchmarks.speed [--seed N].

Run it on a quiet machine. Each part can be run alone, as its own module.
"""

from cyclopts import run

from benchmarks import batch_speed, command_speed, link_speed, training_speed
from benchmarks.timing import print_rows


def main(seed: int = 0):
    """Print each ratio beside its target, then the time and memory of every job."""
    for measure in (
        link_speed.measure,
        batch_speed.measure,
        training_speed.measure,
    ):
        print_rows(measure(seed))
        print(flush=True)
    command_speed.print_jobs(seed)


if __name__ == "__main__":
    run(main)
