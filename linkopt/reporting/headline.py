"""What a result leads with in the terminal, the HTML report and a notebook.

The headline is one figure of the summary, such as the worst GSNR. If the link's models are
uncertain it is the figure to expect, and an optimum is compared with what the given launch is
expected to give. The figures that take the models as exact come later, under `exact_label`.
"""

from html import escape
from math import isfinite
from typing import TYPE_CHECKING, Any, cast

from edfa_jax.display import html_table
from linkopt.reporting.wording import figure_name, summary_table, two_decimals, with_unit

if TYPE_CHECKING:
    from linkopt.evaluation.results import Result
    from linkopt.search.optimum import Optimum

_ALSO_EXPECTED = ("min_gsnr_db", "ripple_db", "throughput_tbps")
"""The figures whose expected values follow the headline, where the summary has them."""


def main_figure(result: "Result") -> str:
    """The key of the figure that a result's objective aims at.

    An evaluation and a user's own objective take that of "min-gsnr". A link with no noise has no
    such figure, and takes the ripple.
    """
    from linkopt.objectives.built_in import OBJECTIVES  # `--help` does without JAX.

    objective = OBJECTIVES.get(getattr(result, "objective", ""), OBJECTIVES["min-gsnr"])
    figures = result.summary | (result.expected or {})
    keys = [key for key in objective.figures if isfinite(figures.get(key, float("nan")))]
    return keys[-1] if keys else "ripple_db"


def headline(result: "Result") -> str:
    """The main figure in words and, for an optimum, how it compares with the given launch's."""
    key = main_figure(result)
    if result.expected:
        text = f"The {figure_name(key)} to expect is {_expected_text(result, key)}"
    else:
        text = f"The {figure_name(key)} is {with_unit(key, result.summary[key])}"
    if not hasattr(result, "baselines"):
        return f"{text}."
    optimum = cast("Optimum", result)
    compared = optimum.comparison[key]
    breaks = "" if optimum.baselines["given"].meets_limits else ", which breaks a limit"
    if not isfinite(compared["change"]):  # A mode that breaks a limit has no margin.
        return f"{text}. At the given launch, some channel is outside the limits of every mode."
    sign = "+" if round(compared["change"], 2) > 0 else ""
    return (
        f"{text}, against {with_unit(key, compared['given'])} as given{breaks}. The change is "
        f"{sign}{with_unit(key, compared['change'])}{_interval_text(compared['change_interval'])}."
    )


def verdict(result: "Result") -> list[str]:
    """The channels that carry no mode, then the headline, then any doubt about its gain."""
    failures = [each.message for each in result.diagnostics if each.code == "no_mode"]
    return [*failures, headline(result), *insignificant_gain(result)]


def opening(result: "Result") -> list[str]:
    """The paragraphs before any table: the verdict, and what else to expect."""
    paragraphs, expected = verdict(result), result.expected or {}
    others = [
        f"{figure_name(key)} {_expected_text(result, key)}"
        for key in _ALSO_EXPECTED
        if key != main_figure(result) and isfinite(expected.get(key, float("nan")))
    ]
    return paragraphs + [f"Also expect: {', '.join(others)}."] * bool(others)


def exact_label(result: "Result") -> list[str]:
    """The line that tells the tables from the headline. A link with no uncertainty needs none."""
    return ["Details, with the models taken as exact:"] if result.expected else []


def insignificant_gain(result: "Result") -> list[str]:
    """A sentence for when flattening gained no more than the models' errors could undo.

    That is so if the given launch's spread lies below the upper end of the optimum's interval.
    """
    from linkopt.objectives.base import Goal
    from linkopt.objectives.built_in import OBJECTIVES

    objective, key = OBJECTIVES.get(getattr(result, "objective", "")), main_figure(result)
    if not (objective and objective.goal is Goal.MIN_SPREAD and key in (result.intervals or {})):
        return []
    given = cast("Optimum", result).baselines["given"]
    within = result.summary[key] < given.summary[key] <= (result.intervals or {})[key][1]
    if not (given.meets_limits and within):
        return []
    return [
        f"The given launch's {figure_name(key)} differs from the optimum's by less than the "
        "models' errors, so that launch may truly be the better one. If it was tuned on the line, "
        "keep it, or run `linkopt calibrate` first."
    ]


def notebook_html(result: "Result") -> str:
    """The opening paragraphs above the summary's table, as a notebook shows a result."""
    texts = [*opening(result), *exact_label(result)]
    caption = f"{len(result.frequency_thz)} channels; {len(result.diagnostics)} warning(s)"
    table = html_table(caption, *summary_table(result))
    return "\n".join([*(f"<p>{escape(text)}</p>" for text in texts), table])


def _expected_text(result: "Result", key: str) -> str:
    """The expected value of a figure, with its unit and its interval."""
    assert result.expected and result.intervals
    return with_unit(key, result.expected[key]) + _interval_text(result.intervals[key])


def _interval_text(ends: Any) -> str:
    """An interval in brackets, to follow a figure. It is empty for None."""
    if ends is None:
        return ""
    low, high = (two_decimals(end) if end > -float("inf") else "a broken limit" for end in ends)
    return f" (90% interval {low} to {high})"
