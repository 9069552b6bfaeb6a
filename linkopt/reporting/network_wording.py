"""The sentences and tables that describe a network's result, for the terminal and the report."""

from typing import Any

import numpy as np

from edfa_jax.reporting import Rows
from linkopt.network.optimization import NetworkOptimum
from linkopt.network.results import NetworkResult
from linkopt.reporting.wording import range_text, two_decimals

_NEAR_WORST_DB = 0.1
"""Lightpaths this close to the worst margin limit it together. Chosen as the usual device step."""


def margin_text(margin_db: float) -> str:
    """A margin to two decimals, or "fails" where its mode breaks a limit."""
    return "fails" if margin_db == -np.inf else two_decimals(margin_db)


def verdict(result: NetworkResult) -> list[str]:
    """What a reader wants first: the worst margin, where it arises, and what changed it."""
    worst = result.lightpaths[int(np.nanargmin(result.margin_db))]
    sentences = [
        f"The worst margin is {two_decimals(worst['margin_db'])} dB, on `{worst['name']}`, whose "
        f"noisiest line is `{worst['limiting_line']}`."
        if np.isfinite(worst["margin_db"]) or worst["margin_db"] > 0
        else f"`{worst['name']}` breaks a limit of its mode."
    ]
    if isinstance(result, NetworkOptimum):
        given, flat = (result.baselines[x].summary["min_margin_db"] for x in ("given", "flat"))
        if np.isfinite(given + flat):
            sentences.append(
                f"It is {given:z.2f} dB as given, and {flat:z.2f} dB at the best flat launch."
            )
    if change := result.load_change:
        moments = {
            "At once": change.get("at_once"),
            "Once the ROADMs have restored their targets": change,
        }
        sentences += [_survivors(when, each) for when, each in moments.items() if each]
    return sentences


def _survivors(when: str, change: dict[str, Any]) -> str:
    """A sentence on the lightpaths that stay on through a change of load."""
    return (
        f"{when}, the {change['survivors']} lightpath(s) that stay on move by up to "
        f"{change['largest_move_db']:.2f} dB, lose up to {change['largest_loss_db']:z.2f} dB of "
        f"GSNR, and have a worst margin of {margin_text(change['min_margin_db'])} dB."
    ).replace("have a worst margin of fails dB", "not all keep to their modes' limits")


def lightpath_table(result: NetworkResult, most: int | None = None) -> Rows:
    """A table of the lightpaths in their order or, with `most`, of so many of the worst."""
    rows = result.lightpaths
    cells = {
        "lightpath": [row["name"] for row in rows],
        "THz": [f"{row['frequency_thz']:.5f}".removesuffix("0") for row in rows],
        "lines": [str(len(row["lines"])) for row in rows],
        "launch, dBm": [_range(row["launch_dbm"]) for row in rows],
        "GSNR, dB": list(map(two_decimals, result.gsnr_db)),
    }
    if isinstance(result, NetworkOptimum):
        cells["given margin, dB"] = list(map(margin_text, result.baselines["given"].margin_db))
    cells["margin, dB"] = list(map(margin_text, result.margin_db))
    if change := result.load_change:
        moments = {"at once": change.get("at_once"), "leveled": change}
        for when, each in ((when, each) for when, each in moments.items() if each):
            cells[f"GSNR change {when}, dB"] = list(map(two_decimals, each["gsnr_change_db"]))
    if any(row["mode"] for row in rows):
        cells["mode"] = [row["mode"] or "-" for row in rows]
    cells["noisiest line"] = [row["limiting_line"] for row in rows]
    shown = (
        range(len(rows)) if len(rows) <= (most or len(rows)) else result.margin_db.argsort()[:most]
    )
    return list(cells), [[column[path] for column in cells.values()] for path in shown]


def _range(values: list[float]) -> str:
    """The range of the values that are finite, or a dash."""
    finite = np.array(values)[np.isfinite(values)]
    return range_text(finite) if len(finite) else "-"


def limiting_lines(result: NetworkResult) -> dict[str, float]:
    """By its name, each line's share of the noise of the worst lightpaths, the largest first."""
    network, margin_db = result.network, result.margin_db
    worst = margin_db <= np.nanmin(margin_db) + _NEAR_WORST_DB
    noise = np.nan_to_num(10 ** (-result.line_gsnr_db[worst] / 10))
    shares = noise / noise.sum(1, keepdims=True).clip(1e-30) / worst.sum()
    lines = network.arrays.routing.lines[worst]
    summed = np.bincount(lines[lines >= 0], shares[lines >= 0])
    return {network.lines[i].name: summed[i] for i in np.argsort(-summed) if summed[i] > 0}


def limiting_table(result: NetworkResult, most: int) -> Rows:
    """A table of the lines that add most to the noise of the lightpaths with the worst margin."""
    rows = {row["name"]: row for row in result.lines}
    header = [
        "limiting line",
        "share of the worst lightpaths' noise",
        "lightpaths",
        "total launch, dBm",
    ]
    return header, [
        [
            name,
            f"{share:.0%}",
            rows[name]["lightpaths"],
            two_decimals(rows[name]["total_launch_dbm"]),
        ]
        for name, share in list(limiting_lines(result).items())[:most]
    ]


def line_table(result: NetworkResult) -> Rows:
    """A table of every line's length, load and worst margin."""
    header = ["line", "km", "lightpaths", "total launch, dBm", "worst margin, dB"]
    return header, [
        [
            line.name,
            f"{sum(element.distance_km for element in line.link.elements):.0f}",
            row["lightpaths"],
            two_decimals(row["total_launch_dbm"]) if row["lightpaths"] else "-",
            margin_text(row["min_margin_db"]) if row["lightpaths"] else "-",
        ]
        for line, row in zip(result.network.lines, result.lines, strict=True)
    ]


def cut_table(rows: list[dict[str, Any]], most: int) -> Rows:
    """A table of so many cuts, with those first that leave the least margin at any moment."""
    keys = ("at_once_min_margin_db", "min_margin_db")
    least_db = np.array([[row[key] for key in keys] for row in rows]).min(1)
    header = ["cut", "lightpaths lost", "largest move at once, dB"]
    header += ["worst margin at once, dB", "leveled, dB", "worst lightpath at once"]
    return header, [
        [
            " + ".join(row["cut"]),
            row["lost"],
            two_decimals(row["at_once_largest_move_db"]),
            *(margin_text(row[key]) for key in keys),
            row["at_once_worst"] or "-",
        ]
        for row in (rows[at] for at in least_db.argsort(kind="stable")[:most])
    ]


def corrections_table(result: Any, most: int) -> Rows:
    """A table of what a calibration added to so many lines, with the largest changes first."""
    keys = ("loss_db", "noise_figure_db", "interference_db")
    rows = sorted(result.corrections, key=lambda row: -max(abs(row[key]) for key in keys))
    header = ["line", "loss per span, dB", "noise figure, dB", "interference, dB"]
    return header, [[row["name"], *(f"{row[key]:+z.2f}" for key in keys)] for row in rows[:most]]


def errors_table(result: Any) -> Rows:
    """A table of a calibration's mean errors, on the lightpaths and on each monitored line."""
    fits = {f"{len(result.lightpaths)} lightpaths": result} if result.lightpaths else {}
    fits |= {f"line {name}": each for name, each in result.lines.items()}
    return ["readings of", "mean error before, dB", "after, dB", "held out, dB"], [
        [
            name,
            *(
                two_decimals(x["mae_db"]) if x else "-"
                for x in (fit.before, fit.after, fit.held_out)
            ),
        ]
        for name, fit in fits.items()
    ]
