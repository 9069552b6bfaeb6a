"""The `linkopt` command. Each command imports what it needs when it runs, so `--help` is quick."""

import os

from cyclopts import App

from edfa_jax import terminal
from linkopt.cli import changes, gnpy, links
from linkopt.cli.batch import batch, cuts
from linkopt.cli.calibrate import calibrate, draft_map
from linkopt.cli.waveshaper import export_wsp

app = App(name="linkopt", help="Evaluate optical links, and optimize their launch powers.")
app.command(links.example)
app.command(links.evaluate)
app.command(links.optimize)
app.command(calibrate)
app.command(draft_map)
app.command(batch)
app.command(cuts)
app.command(changes.plan_change)
app.command(changes.export_openconfig)
app.command(gnpy.import_gnpy)
app.command(gnpy.import_gnpy_network)
app.command(gnpy.export_gnpy)
app.command(gnpy.export_gnpy_network)
app.command(gnpy.export_gnpy_amplifier)
app.command(export_wsp)


def main() -> None:
    """Run the `linkopt` command as the whole process."""
    # On a CPU, compile each loop over spans as one kernel: dispatch costs as much as a span's sums.
    flag = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000000"
    os.environ.setdefault("XLA_FLAGS", flag)
    terminal.main(app)
