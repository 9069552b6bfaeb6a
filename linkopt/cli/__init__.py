"""The `linkopt` command. Each command imports what it needs when it runs, so `--help` is quick."""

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
    terminal.main(app)
