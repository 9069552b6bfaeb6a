"""The `linkopt` command. Each command imports what it needs when it runs, so `--help` is quick."""

import gc
import sys

from cyclopts import App

from edfa_jax import terminal
from linkopt.cli import exchange, links
from linkopt.cli.batch import batch
from linkopt.cli.calibrate import calibrate

app = App(name="linkopt", help="Evaluate optical links, and optimize their launch powers.")
app.command(links.example)
app.command(links.evaluate)
app.command(links.optimize)
app.command(calibrate)
app.command(batch)
app.command(exchange.import_gnpy)
app.command(exchange.export_gnpy)
app.command(exchange.export_gnpy_amplifier)
app.command(exchange.export_wsp)


def main() -> None:
    terminal.use_compilation_cache()
    gc.set_threshold(100_000)  # Imports and tracing make many objects, and little garbage.
    status = terminal.run(app)
    gc.freeze()  # Nor need they be searched for garbage on the way out.
    sys.exit(status)
