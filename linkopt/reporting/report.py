"""A result as one HTML page that can be sent to a colleague."""

from pathlib import Path

import numpy as np

from edfa_jax.models.base import Make
from edfa_jax.reporting import page
from edfa_jax.reporting.drawing import to_png
from edfa_jax.reporting.page import PageTable, Picture, Section
from linkopt import plots
from linkopt.evaluation.results import Result
from linkopt.reporting import wording
from linkopt.reporting.wording import figure, quantity
from linkopt.search.optimum import Optimum

_HEADLINES = (
    "throughput_tbps",
    "min_gsnr_db",
    "min_margin_db",
    "ripple_db",
    "capacity_tbps",
    "total_launch_dbm",
)


def spectra_png(result: Result) -> bytes:
    """The figure of the spectra and the power along the link."""
    canvas, (upper, lower) = plots.panels(2, 2.7)
    plots.plot_spectra(result, upper)
    plots.plot_power(result, lower)
    return to_png(canvas)


def report_html(result: Result, along_png: bytes | None = None) -> str:
    """The page. `along_png` saves drawing `spectra_png` a second time."""
    link = result.link
    along = Picture(
        along_png or spectra_png(result),
        "Above, the signal at the launch and after each amplifier. Below, power against distance.",
    )
    summary: list[str | PageTable] = [PageTable(*wording.summary_table(result))]
    summary += wording.remarks(result)
    sections = [
        Section("Against simpler launches" if isinstance(result, Optimum) else "Summary", summary),
        Section("Launch, received signal and GSNR", [_channel_picture(result)]),
        Section("Along the line", [along]),
        Section("Raman pumps", _pumps(result)),
        Section("Limits", _limits(result)),
        Section("Amplifiers", _amplifiers(result), folded=True),
        Section("Every channel", [PageTable(*wording.channel_table(result))], folded=True),
    ]
    action = "Optimized launch" if isinstance(result, Optimum) else "Evaluation"
    return page.render(
        f"{action}: {Path(link.source).name}" if link.source else action,
        _verdict(result),
        sections,
        _provenance(result),
        headlines=_headlines(result),
        warnings=result.warnings,
    )


def _headlines(result: Result) -> dict[str, str]:
    headlines, expected = {}, result.expected or {}
    for key in _HEADLINES:
        if np.isfinite(value := expected.get(key, result.summary.get(key, np.nan))):
            name = wording.name_of(key) + " to expect" * (key in expected)
            headlines[name[0].upper() + name[1:]] = quantity(key, value)
    return headlines


def _verdict(result: Result) -> str:
    summary = result.summary
    if isinstance(result, Optimum):
        key = wording.judged(result)
        given, line = (result.baselines[name] for name in ("given", "level_and_tilt"))
        given_text, line_text = (
            quantity(key, baseline.summary[key])
            + ("" if baseline.meets_limits else " (which breaks a limit)")
            for baseline in (given, line)
        )
        verdict = "" if result.converged else "The search did not converge. "
        verdict += (
            f"With this launch the {wording.name_of(key)} is "
            f"{quantity(key, summary[key])}, against {given_text} as given and {line_text} with "
            "the best level and tilt."
        )
    else:
        verdict = (
            f"The signal arrives with {quantity('ripple_db', summary['ripple_db'])} of ripple."
        )
        if np.isfinite(summary["min_gsnr_db"]):
            verdict += (
                f" The worst GSNR is {quantity('min_gsnr_db', summary['min_gsnr_db'])}, at "
                f"{result.frequency_thz[result.gsnr_db == summary['min_gsnr_db']][0]:g} THz."
            )
    if "min_margin_db" in summary:
        met = summary["min_margin_db"] > -1e-3
        verdict += f" {'Every' if met else 'Not every'} channel has its required GSNR."
    if any(make.info.simulated for make in result.link.makes if make):
        verdict += " The amplifier models come from simulated data."
    return " ".join([*wording.expectation(result), verdict])


def _channel_picture(result: Result) -> Picture:
    drawings = [plots.plot_launch, plots.plot_received]
    if np.isfinite(result.gsnr_db).any():
        drawings.append(plots.plot_gsnr)
    canvas, axes = plots.panels(len(drawings), 2.1)
    for draw, panel in zip(drawings, axes, strict=True):
        draw(result, panel)
    plots.legend_above(axes[0], source=axes[-1])
    caption = "Per channel. GSNR is in the signal's bandwidth."
    if result.intervals:
        caption += " The 90% intervals cover the amplifier models' uncertainty, not the fiber's."
    return Picture(to_png(canvas), caption)


def _pumps(result: Result) -> list[Picture | PageTable]:
    if not result.pumped_spans:
        return []
    canvas, (upper, lower) = plots.panels(2, 2.3)
    plots.plot_raman_gain(result, upper)
    plots.plot_pumps(result, lower)
    caption = "Above, what the pumps give each channel. Below, power inside the pumped spans."
    return [Picture(to_png(canvas), caption), PageTable(*wording.pumps_table(result))]


def _limits(result: Result) -> list[str | PageTable]:
    blocks: list[str | PageTable] = []
    if isinstance(result, Optimum):
        binding = PageTable(["Limits that bind"], [[text] for text in result.binding])
        blocks.append(binding if result.binding else "No limit binds.")
        if result.settings:
            blocks.append(PageTable(*wording.settings_table(result)))
    if result.excursions:
        rows = [
            [
                found["label"],
                found["quantity"],
                figure(found["value"]),
                wording.span(np.array(found["measured_range"])),
            ]
            for found in result.excursions
        ]
        blocks.append(
            PageTable(["Outside the measured range", "quantity", "value", "measured"], rows)
        )
    elif any(result.link.makes):
        blocks.append("Every learned amplifier works inside the range that was measured.")
    return blocks


_SETTING_UNITS = {"gain_db": "dB", "output_power_dbm": "dBm", "pump_mw": "mW", "pump_ma": "mA"}


def _amplifiers(result: Result) -> list[PageTable]:
    rows = []
    for found in result.amplifiers:
        key = next(key for key in _SETTING_UNITS if key in found)
        setting = f"{figure(found[key])} {_SETTING_UNITS[key]}"
        numbers = (figure(found[key]) for key in ("tilt_db", "input_dbm", "output_dbm"))
        rows.append([found["label"], setting, *numbers])
    header = ["amplifier", "setting", "tilt, dB", "total input, dBm", "total output, dBm"]
    return [PageTable(header, rows)] if rows else []


def _provenance(result: Result) -> dict[str, str]:
    link, frequency_thz = result.link, result.frequency_thz
    lengths_km = [element.distance_km for element in link.elements if element.distance_km]
    facts = {
        "Line": f"{len(lengths_km)} span(s), {sum(lengths_km):g} km, "
        f"{len(result.amplifiers)} amplifier(s)",
        "Channels": f"{len(frequency_thz)}, from {frequency_thz[0]:g} to {frequency_thz[-1]:g} THz",
        "Physics": f"Raman scattering {'on' if link.physics.raman else 'off'}, "
        f"nonlinear interference {'on' if link.physics.nonlinear else 'off'}"
        + ("" if link.physics.whole_band else ", by GNPy's conventions"),
    }
    if isinstance(result, Optimum):
        facts["Search"] = wording.search(result)
    makes = {id(m): (e, m) for e, m in zip(link.elements, link.makes, strict=True) if m}
    for number, (element, make) in enumerate(makes.values(), 1):
        model = getattr(element, "model", None)
        name = "" if isinstance(model, Make) else f"{Path(str(model)).name}: "
        facts[f"Model {number}" if len(makes) > 1 else "Model"] = name + _describe(make)
    return facts


def _describe(make: Make) -> str:
    info = make.info
    origin = "simulated" if info.simulated else "measured"
    text = f"{info.architecture}, {len(info.units)} {origin} unit(s)"
    if "mae_db" in info.held_out:
        text += f", held-out mean error {info.held_out['mae_db']:.3f} dB"
    return f"{text}. {info.provenance.get('credit', '')}".strip()
