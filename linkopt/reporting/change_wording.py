"""A plan in words and in a table, for the terminal."""

from itertools import groupby
from math import isfinite, isnan
from typing import TYPE_CHECKING, Any

from linkopt.cascade.work_order import ENABLED
from linkopt.reporting.wording import Rows, two_decimals

if TYPE_CHECKING:
    from linkopt.changes.plan import ChangePlan, ChangeStep


def plan_headline(plan: "ChangePlan") -> str:
    """How many steps a plan has, and the worst that they do to the live channels."""
    if not plan.steps:
        return "No setting or channel differs, so there is nothing to do."
    summary = plan.summary
    text = f"{summary['steps']} step(s) on {summary['devices']} device(s)."
    if summary["live"]:
        subject = "By their 90% intervals, the" if plan.start.intervals else "The"
        text += (
            f" {subject} {summary['live']} live channel(s) move by up to "
            f"{summary['largest_move_db']:.2f} dB and lose up to {summary['largest_loss_db']:.2f} "
            f"dB of GSNR, where {plan.live_change_db:g} dB is allowed."
        )
    if isfinite(summary["least_margin_db"]):
        text += f" The least margin of any live channel is {summary['least_margin_db']:.2f} dB."
    if prepared := {row["device"] for row in plan.start.settings}:
        text += (
            f" Before step 1, give {len(prepared)} ROADM(s) their targets for the new lightpaths, "
            "which have no light yet. That is step 0 in settings.csv."
        )
    if cleared := {row["device"] for row in plan.cleanup}:
        text += (
            f" After step {len(plan.steps)}, remove the dropped lightpaths' targets from "
            f"{len(cleared)} ROADM(s). That is step {len(plan.steps) + 1} in settings.csv."
        )
    if any(len(step.settings) > 1 for step in plan.steps):
        text += "\nCommit the values of a step together. One by one, they may exceed the limits."
    return text


def steps_table(plan: "ChangePlan") -> Rows:
    """A row for each step: what it sets, and where the live channels then are at worst."""
    header = ["step", "device", "sets", "largest move, dB", "largest loss, dB"]
    header += ["least margin, dB"] * isfinite(plan.summary["least_margin_db"])
    rows = [
        [str(step.number), step.device, _action(step), *map(two_decimals, step.summary.values())]
        for step in plan.steps
    ]
    return header, [row[: len(header)] for row in rows]


def _action(step: "ChangeStep") -> str:
    """What a step sets, in a few words."""
    texts = []
    for (setting, verb), group in groupby(sorted(step.settings, key=_kind), _kind):
        first, *others = group
        if verb:
            texts.append(
                f"{1 + len(others)} channel(s){' of ASE' * (setting != 'power_dbm')} {verb}"
            )
        elif others:
            texts.append(f"{1 + len(others)} values of {setting}")
        else:
            at = f" at {first['frequency_thz']:g} THz" if first["frequency_thz"] else ""
            texts.append(
                f"{setting}{at} from {first['old_value']:z.2f} to {first['new_value']:z.2f}"
            )
    return ", ".join(texts)


def _kind(row: dict[str, Any]) -> tuple[str, str]:
    """A row's setting, and whether it turns a channel "on" or "off"."""
    setting = row["setting"].replace(ENABLED, "power_dbm")
    return setting, "on" * isnan(row["old_value"]) + "off" * isnan(row["new_value"])
