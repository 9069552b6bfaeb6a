"""The `linkopt` command. Each command imports what it needs when it runs, so `--help` is quick."""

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
    terminal.main(app)
