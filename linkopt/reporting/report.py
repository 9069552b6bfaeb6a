"""The report of `evaluate` or `optimize`: one HTML page that can be sent to a colleague."""

from pathlib import Path

import numpy as np

from edfa_jax.models.base import Make
from edfa_jax.reporting import page
from edfa_jax.reporting.drawing import to_png
from edfa_jax.reporting.page import PageTable, Picture, Section
from linkopt import plots
from linkopt.cascade.dispatch import or_network
from linkopt.evaluation.results import Result
from linkopt.reporting import headline, wording
from linkopt.reporting.wording import two_decimals, with_unit
from linkopt.search.optimum import Optimum

_HEADLINES = (
    "throughput_tbps",
    "min_gsnr_db",
    "min_margin_db",
    "ripple_db",
    "capacity_tbps",
    "total_launch_dbm",
)
"""The figures shown in large type at the top of the page, where the result has them."""
_SETTING_UNITS = {
    "gain_db": "dB",
    "output_power_dbm": "dBm",
    "output_channel_dbm": "dBm per channel",
    "pump_mw": "mW",
    "pump_ma": "mA",
}
"""The unit of each setting by which an amplifier may be controlled."""
_ROUNDING_DB = 1e-3
"""A margin this far below 0 still counts as met. Chosen to forgive single precision."""


def spectra_png(result: Result) -> bytes:
    """A PNG image of the spectra along the link, above its power against distance."""
    canvas, (upper, lower) = plots.panels(2, 2.7)
    plots.plot_spectra(result, upper)
    plots.plot_power(result, lower)
    return to_png(canvas)


@or_network("linkopt.reporting.network_report:network_html")
def report_html(result: Result, along_png: bytes | None = None) -> str:
    """Render a result as one HTML page, which has no scripts and loads nothing.

    The page opens with the main figures and any warnings. Plots and tables of the channels, the
    line, the limits and the amplifiers follow. It names files without their folders.

    Args:
        result: What `evaluate` or `optimize` returned, for a link or for a network.
        along_png: The image of `spectra_png`, if the caller has drawn it already. The default is to
            draw it.

    Returns:
        The page as text, with its figures embedded. Write it to a file as UTF-8.

    Example:
        >>> from pathlib import Path
        >>> from linkopt import Amplifier, Channels, Fiber, Link, evaluate, report_html
        >>> span = [Fiber(length_km=80), Amplifier(gain_db=16, noise_figure_db=5)]
        >>> link = Link(Channels(first_thz=193, spacing_ghz=100, count=4), span)
        >>> html = report_html(evaluate(link))
        >>> "The worst GSNR is" in html
        True
        >>> _ = Path("report.html").write_text(html, encoding="utf-8")
    """
    link = result.link
    along = Picture(
        along_png or spectra_png(result),
        "Above, the signal at the launch and after each amplifier. Below, power against distance.",
    )
    exact = headline.exact_label(result)
    summary: list[str | PageTable] = [*exact, PageTable(*wording.summary_table(result))]
    summary += [*_worst_channel(result), *wording.remarks(result)]
    sections = [
        Section("Against simpler launches" if isinstance(result, Optimum) else "Summary", summary),
        Section(
            "The least margin", [PageTable(*wording.budget_table(result))] if result.modes else []
        ),
        Section("Launch, received signal and GSNR", [_channel_picture(result)]),
        Section("Along the line", [along] if link.elements else []),
        Section("Raman pumps", _pumps(result)),
        Section("Limits", _limits(result)),
        Section("Amplifiers", _amplifiers(result), folded=True),
        Section(
            "Every channel",
            [*exact, wording.BANDWIDTHS, PageTable(*wording.channel_table(result))],
            folded=True,
        ),
    ]
    action = "Optimized launch" if isinstance(result, Optimum) else "Evaluation"
    return page.render(
        f"{action}: {Path(link.source).name}" if link.source else action,
        _opening(result),
        sections,
        _provenance(result),
        headlines=_headlines(result),
        warnings=result.warnings,
    )


def _headlines(result: Result) -> dict[str, str]:
    """The main figures as text, by their names. Under uncertainty they are the expected ones."""
    headlines, expected = {}, result.expected or {}
    for key in dict.fromkeys((headline.main_figure(result), *_HEADLINES)):
        if np.isfinite(value := expected.get(key, result.summary.get(key, np.nan))):
            name = wording.figure_name(key) + " to expect" * (key in expected)
            headlines[name[0].upper() + name[1:]] = with_unit(key, value)
    return headlines


def _worst_channel(result: Result) -> list[str]:
    """A sentence that says where the worst GSNR lies, unless the link adds no noise."""
    worst_db = result.summary["min_gsnr_db"]
    if not np.isfinite(worst_db):
        return []
    return [f"The GSNR is lowest at {result.frequency_thz[result.gsnr_db == worst_db][0]:g} THz."]


def _opening(result: Result) -> str:
    """The page's first paragraph: the headline, and what the reader must know to trust it."""
    summary = result.expected or result.summary
    text = " ".join(headline.verdict(result))
    if isinstance(result, Optimum) and not result.converged:
        text += " The search did not converge."
    if "min_margin_db" in summary and not result.modes:
        met = summary["min_margin_db"] > -_ROUNDING_DB
        text += f" {'Every' if met else 'Not every'} channel has its required GSNR."
    if any(make.info.simulated for make in result.link.makes if make):
        text += " The amplifier models come from simulated data."
    return text


def _channel_picture(result: Result) -> Picture:
    """The picture of each channel's launch, received signal and GSNR."""
    drawings = [plots.plot_launch, plots.plot_received]
    if np.isfinite(result.gsnr_db).any():
        drawings.append(plots.plot_gsnr)
    canvas, axes = plots.panels(len(drawings), 2.1)
    for draw, panel in zip(drawings, axes, strict=True):
        draw(result, panel)
    plots.legend_above(axes[0], source=axes[-1])
    caption = "Per channel. GSNR is in the signal's bandwidth."
    if result.intervals:
        caption += (
            " The curves take the models as exact. The 90% intervals cover the amplifier models' "
            "uncertainty, not the fiber's."
        )
    return Picture(to_png(canvas), caption)


def _pumps(result: Result) -> list[Picture | PageTable]:
    """The section on Raman pumps. It is empty if the link has none."""
    if not result.pumped_spans:
        return []
    canvas, (upper, lower) = plots.panels(2, 2.3)
    plots.plot_raman_gain(result, upper)
    plots.plot_pumps(result, lower)
    caption = "Above, what the pumps give each channel. Below, power inside the pumped spans."
    return [Picture(to_png(canvas), caption), PageTable(*wording.pumps_table(result))]


def _limits(result: Result) -> list[str | PageTable]:
    """The section on limits: those that bind, the settings moved, and models used out of range."""
    blocks: list[str | PageTable] = []
    if isinstance(result, Optimum):
        binding = PageTable(["Limits that bind"], [[text] for text in result.binding])
        blocks.append(binding if result.binding else "No limit binds.")
        if result.settings:
            blocks.append(PageTable(*wording.settings_table(result)))
    if result.excursions:
        rows = [
            [
                row["label"],
                row["quantity"],
                two_decimals(row["value"]),
                wording.range_text(np.array(row["measured_range"])),
            ]
            for row in result.excursions
        ]
        blocks.append(
            PageTable(["Outside the measured range", "quantity", "value", "measured"], rows)
        )
    elif any(result.link.makes):
        blocks.append("Every learned amplifier works inside the range that was measured.")
    return blocks


def _amplifiers(result: Result) -> list[PageTable]:
    """The section with each amplifier's setting, tilt and total powers."""
    rows = []
    for row in result.amplifiers:
        key = next(key for key in _SETTING_UNITS if key in row)
        setting = f"{two_decimals(row[key])} {_SETTING_UNITS[key]}"
        numbers = (two_decimals(row[key]) for key in ("tilt_db", "input_dbm", "output_dbm"))
        rows.append([row["label"], setting, *numbers])
    header = ["amplifier", "setting", "tilt, dB", "total input, dBm", "total output, dBm"]
    return [PageTable(header, rows)] if rows else []


def _provenance(result: Result) -> dict[str, str]:
    """The details that close the page: the line, the physics, the search and the models used."""
    link, frequency_thz = result.link, result.frequency_thz
    lengths_km = [element.distance_km for element in link.elements if element.distance_km]
    details = {
        "Line": f"{len(lengths_km)} span(s), {sum(lengths_km):g} km, "
        f"{len(result.amplifiers)} amplifier(s)",
        "Channels": f"{len(frequency_thz)}, from {frequency_thz[0]:g} to {frequency_thz[-1]:g} THz",
        "Physics": f"Raman scattering {'on' if link.physics.raman else 'off'}, "
        f"nonlinear interference {'on' if link.physics.nonlinear else 'off'}"
        + ("" if link.physics.whole_band else ", by GNPy's conventions"),
    }
    if isinstance(result, Optimum):
        details["Search"] = wording.search_status(result)
    makes = {id(m): (e, m) for e, m in zip(link.elements, link.makes, strict=True) if m}
    for number, (element, make) in enumerate(makes.values(), 1):
        model = getattr(element, "model", None)
        name = "" if isinstance(model, Make) else f"{Path(str(model)).name}: "
        details[f"Model {number}" if len(makes) > 1 else "Model"] = name + _describe_model(make)
    return details


def _describe_model(make: Make) -> str:
    """A model's architecture, units, held-out error and credit, in one line."""
    info = make.info
    origin = "simulated" if info.simulated else "measured"
    text = f"{info.architecture}, {len(info.units)} {origin} unit(s)"
    if "mae_db" in info.held_out:
        text += f", held-out mean error {info.held_out['mae_db']:.3f} dB"
    return f"{text}. {info.provenance.get('credit', '')}".strip()
