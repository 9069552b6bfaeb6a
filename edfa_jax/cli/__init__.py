"""The `edfa` command. Each command imports what it needs when it runs, so `--help` is quick."""

from cyclopts import App

from edfa_jax import terminal
from edfa_jax.cli.inspect import inspect
from edfa_jax.cli.models import adapt, models, predict, train
from edfa_jax.cli.plan import plan
from edfa_jax.cli.scoring import compare, evaluate
from edfa_jax.cli.simulate import simulate
from edfa_jax.cli.traces import traces

app = App(name="edfa", help="Learn the gain of optical amplifiers from measured spectra.")
for command in (plan, traces, inspect, train, predict, evaluate, adapt, compare, simulate, models):
    app.command(command)


def main() -> None:
    """Run `edfa` as the whole process."""
    terminal.main(app)
