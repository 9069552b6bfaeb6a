"""A comparison in words and tables, for the terminal and for its page."""

import math

from edfa_jax.comparison import TESTS, Comparison
from edfa_jax.comparison.result import Choice, LinkCosts
from edfa_jax.comparison.statistics import CONFIDENCE, Interval
from edfa_jax.models import registry
from edfa_jax.reporting import Rows

_INTERVALS = f"{CONFIDENCE:.0%} intervals"
_NO_NOISE_FIGURE = {
    "not modeled": '"Not modeled": that architecture learns no noise figure',
    "not read": '"Not read": noise figures are missing from the training or the test records',
}
"""What may stand in the place of a noise figure's error, and the note that explains it."""


def verdict(comparison: Comparison) -> str:
    """What was tested, and the winner, if there is one."""
    counts, (best, *tied) = comparison.coverage, comparison.leaders
    scope = (
        f"Scored on {counts['test_records']} held-out {comparison.test_data.origin} records: "
        f"{counts['test_loadings']} loading(s), {counts['test_channels']} of {counts['channels']} "
        f"channels ({comparison.split})."
    )
    mse = f"an MSE of {_cell(comparison.intervals[best[0]][best[1]]['mse_db2'])} dB²"
    if comparison.winner:
        rivals = ", ".join(map(_name, comparison.ranking[1:]))
        outcome = f"The winner is {_name(best)}, with {mse}: it is clearly ahead of {rivals}."
    elif tied:
        rivals = ", ".join(map(_name, tied))
        outcome = f"No clear winner: {_name(best)}, with {mse}, cannot be told from {rivals}."
    else:
        outcome = f"{_name(best)} has {mse}."
    alone = (
        " The other tests need at least two units." if len(comparison.test_data.units) < 2 else ""
    )
    return f"{scope} {outcome}{alone}"


def tables(comparison: Comparison) -> dict[str, tuple[str, Rows]]:
    """The main tables by heading, each with its caption."""
    errors = _error_table(comparison)
    notes = [note for cell, note in _NO_NOISE_FIGURE.items() if any(cell in r for r in errors[1])]
    found = {
        "Held-out error": (". ".join([f"Held-out error, with {_INTERVALS}", *notes]), errors),
        "The tests": ("The tests", (["test", "the model was"], [*map(list, TESTS.items())])),
    }
    if comparison.differences:
        caption = f"Ratios of MSE on the same records, with {_INTERVALS}"
        found["Which differences are real"] = caption, _difference_table(comparison)
    if link := comparison.link:
        caption = (
            f"Far-end ripple of {link.spans} units in a chain, after flattening the launch on each "
            f"model. It is an estimate: the {link.reference} model of all the records stands in "
            "for the amplifiers, which favors that architecture."
        )
        found["The cost on a link"] = caption, _link_table(link)
    return found


def matrix_table(comparison: Comparison, architecture: str) -> Rows:
    """The MSE of one architecture's models, a row each, on each unit."""
    units = comparison.test_data.units
    return ["trained on", *units], [
        [source, *(f"{row[unit]:.4f}" if unit in row else "" for unit in units)]
        for source, row in comparison.matrix(architecture).items()
    ]


def _error_table(comparison: Comparison) -> Rows:
    """The errors of each architecture in each test, with their intervals."""
    header = ["architecture", "test", "MAE, dB", "MSE, dB²", "MSE below peak, dB²"]
    rows = [
        [name, test, *map(_cell, figures.values())]
        for name, tests in comparison.intervals.items()
        for test, figures in tests.items()
    ]
    if comparison.noise_figure:
        header.append("noise figure MAE, dB")
        for row in rows:
            mae_db = comparison.noise_figure.get(row[0], {}).get(row[1])
            missing = "not read" if registry.find(row[0]).learns_noise_figure else "not modeled"
            row.append(_cell(mae_db, 3) if mae_db else missing)
    return header, rows


def _difference_table(comparison: Comparison) -> Rows:
    """The ratios of MSE between choices, and which choice is better."""
    return ["this", "over this", "ratio", "better"], [
        [_name(d.first), _name(d.second), _cell(d.ratio, 2), _name(d.better) if d.better else "tie"]
        for d in comparison.differences
    ]


def _link_table(link: LinkCosts) -> Rows:
    """The ripple that each choice leaves at the end of a chain."""
    costs = {"no model: a flat launch": link.flat_launch} | {
        _name((name, test)): cost
        for name, tests in link.table.items()
        for test, cost in tests.items()
    }
    return ["flattened on", "predicted, dB", "left, dB", "best to worst chain, dB"], [
        [
            name,
            "" if cost is link.flat_launch else f"{cost.predicted_ripple_db:.2f}",
            f"{cost.ripple_db:.2f}",
            f"{cost.least_db:.2f} to {cost.most_db:.2f}",
        ]
        for name, cost in costs.items()
    ]


def _name(choice: Choice) -> str:
    return " ".join(choice)


def _cell(figure: Interval, decimals: int = 4) -> str:
    """A figure, followed by its interval if it has one."""
    value, low, high = (f"{number:.{decimals}f}" for number in figure)
    return value if math.isnan(figure.low) else f"{value} ({low} to {high})"
