"""The `edfa` command. Each command imports what it needs when it runs, so `--help` is quick."""

import sys

from cyclopts import App

from edfa_jax import terminal

app = App(name="edfa", help="Learn the gain of optical amplifiers from measured spectra.")


def main() -> None:
    terminal.use_compilation_cache()
    sys.exit(terminal.run(app))
