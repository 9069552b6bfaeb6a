"""The commands that work on one link or network: `linkopt example`, `evaluate` and `optimize`."""

from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from cyclopts import Parameter

import linkopt
from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.terminal import Flag, JsonFlag, note, print_json, print_table, show_diagnostics
from edfa_jax.threads import interruptible
from linkopt.cli.networks import print_network
from linkopt.objectives import NAMES
from linkopt.reporting import headline, wording

if TYPE_CHECKING:
    from linkopt import Link, Optimum, Result

ObjectiveName: TypeAlias = Literal[NAMES]  # type: ignore[valid-type]
SettingGroup = Literal["gains", "tilts", "equalizers", "pumps"]
Several = Parameter(consume_multiple=True, negative="")
Model = Annotated[str | None, Parameter(help="Put this learned make in every amplifier.")]
Units = Annotated[
    tuple[str, ...], Several, Parameter(help="Its units, in turn. Left out, they are unknown.")
]
OutputFolder = Annotated[
    Path | None,
    Parameter(name=["--output", "-o"], help="A folder for the launch, the result and a report."),
]


def example(*, network: Flag = False) -> None:
    """Print a commented link file that runs as it is.

    Parameters
    ----------
    network
        Print a small network instead.
    """
    name = "example_network.toml" if network else "example.toml"
    print(files("linkopt").joinpath(name).read_text("utf-8"), end="")


def evaluate(
    link: Path,
    /,
    *,
    drop: Annotated[tuple[str, ...], Several] = (),
    add: Annotated[tuple[str, ...], Several] = (),
    cut: Annotated[tuple[str, ...], Several] = (),
    model: Model = None,
    units: Units = (),
    output: OutputFolder = None,
    json: JsonFlag = False,
) -> None:
    """Send the launch of a link or a network, and report what arrives.

    Parameters
    ----------
    link
        The link file or the network file.
    drop
        Channels to turn off, in THz, singly or as ranges such as 191.35:192.5. The result shows how
        far the others move. In a network, they are lightpaths by name.
    add
        Likewise, channels to turn on, which are taken to have been dark, or ASE if idle.
    cut
        Lines of a network to cut, by name.
    """
    line = _load(link, model, units, output, optimizing=False)
    if hasattr(line, "lightpaths"):
        found = interruptible(lambda: linkopt.evaluate_network(line, cut=cut, drop=drop, add=add))
        return _show_network(found, output, json)
    if cut:
        raise InputError("`--cut` needs a network file. In a link, `--drop` turns channels off.")
    result = _compare_loads(line, drop, add) if drop or add else linkopt.evaluate(line)
    if not json:
        _print_opening(result)
        print_table(*wording.channel_table(result))
        print()
        print_table(*wording.summary_table(result))
        _print_budget(result)
        _print_lines(wording.remarks(result))
    _write_outputs(result, output, json)


def optimize(
    link: Path,
    /,
    *,
    objective: ObjectiveName = "min-gsnr",
    percentile: float | None = None,
    nominal: Flag = False,
    free: Annotated[tuple[SettingGroup, ...], Several] = (),
    step_db: float | None = None,
    extrapolate_db: float | None = None,
    model: Model = None,
    units: Units = (),
    output: OutputFolder = None,
    json: JsonFlag = False,
) -> int:
    """Find the best launch powers, and the best of the settings that the link file lets move.

    Parameters
    ----------
    link
        The link file or the network file.
    objective
        What to aim for. `throughput` needs `[receiver] modes`.
    percentile
        With unknown units, aging or partial loads: optimize this percentile, not the mean.
    nominal
        Optimize the expected link alone, without drawing units, aging or loads.
    free
        Let these settings move on every element.
    step_db
        Put the launch and every setting that moves on whole multiples of this.
    extrapolate_db
        Let every learned amplifier go this much further beyond what was measured.
    """
    line = _load(link, model, units, output, optimizing=True)
    line = linkopt.free_settings(line, *free) if free else line
    line = line if step_db is None else linkopt.with_steps(line, step_db)
    line = line if extrapolate_db is None else linkopt.set_all(line, extrapolate_db=extrapolate_db)
    if percentile is not None:
        line = _with_percentile(line, percentile)
    result = interruptible(lambda: linkopt.optimize(line, objective, robust=not nominal))
    if percentile is not None and result.robust is None:
        message = "nothing in this link is uncertain, so `--percentile` had no effect."
        result.diagnostics.append(Diagnostic("percentile_unused", message))
    if hasattr(line, "lightpaths"):
        _show_network(result, output, json)
    else:
        interruptible(lambda: result.comparison)
        if not json:
            _print_optimum(result)
        _write_outputs(result, output, json)
    return 0 if result.converged else 1


def _with_percentile(line: Any, percentile: float) -> Any:
    """A link or a network whose draws are scored by a percentile."""
    if line.robust is None:
        return line.edited(lambda link: _with_percentile(link, percentile))
    return line.replace(robust=line.robust.replace(percentile=percentile))


def _show_network(result: Any, output: Path | None, json: bool) -> None:
    """Print a network's result, and write its outputs."""
    if not json:
        print_network(result)
    _write_outputs(result, output, json)


def _load(
    path: Path, model: str | None, units: tuple[str, ...], output: Path | None, *, optimizing: bool
) -> Any:
    """Load a file with any `--model` in its amplifiers, and check the output folder before work."""
    link = with_model_option(linkopt.load(path), model, units)
    if output is not None:
        from linkopt.formats.result_folder import check_folder

        check_folder(link, output, optimizing=optimizing)
    return link


def with_model_option(link: Any, model: str | None, units: tuple[str, ...]) -> Any:
    """A link or a network with any `--model` and `--units` in its amplifiers."""
    if model is None and units:
        raise InputError("`--units` needs `--model`.")
    return link if model is None else linkopt.with_model(link, model, units)


def _compare_loads(link: "Link", drop: tuple[str, ...], add: tuple[str, ...]) -> "Result":
    """Evaluate a link with `--drop` and `--add` applied, against its load before that change."""
    from linkopt.spec.loading import channels_in_ranges, with_added

    frequency_thz, lit, idle = link.frequency_thz, link.loading.lit, link.loading.idle
    dropped = channels_in_ranges(drop, frequency_thz, "`--drop`")
    added = channels_in_ranges(add, frequency_thz, "`--add`")
    if (added & idle).any():
        link = link.replace(launch=with_added(link.launch, frequency_thz, added & idle))
    return linkopt.evaluate(link, lit=(lit | added) & ~dropped, lit_before=lit & (idle | ~added))


def _print_lines(lines: list[str], end: str = "\n") -> None:
    for line in lines:
        print(line, end=end)


def _print_opening(result: "Result") -> None:
    """Print what to expect, and then the label of the tables that follow."""
    _print_lines(headline.opening(result), end="\n\n")
    _print_lines(headline.exact_label(result))


def _print_budget(result: "Result") -> None:
    """Print the budget of the least margin, if the link states modes."""
    if result.modes:
        print()
        print_table(*wording.budget_table(result))


def _write_outputs(result: "Result", output: Path | None, json: bool) -> None:
    """Show a result's warnings, and write its folder and its JSON if they were asked for."""
    show_diagnostics(result.diagnostics)
    if output is not None:
        from linkopt.formats.result_folder import write_result

        written = write_result(result, output)
        note(f"Wrote {', '.join(path.name for path in written)} in {output}.")
    if json:
        print_json(result.to_dict())


def _print_optimum(result: "Optimum") -> None:
    """Print the headline, the baselines, how the search ended, and the limits that bind."""
    _print_opening(result)
    print_table(*wording.summary_table(result))
    if result.settings:
        print()
        print_table(*wording.settings_table(result))
    _print_budget(result)
    launch_dbm = result.launch_dbm[result.link.loading.lit]
    print(f"\n{wording.search_status(result)}")
    print(f"Launch per channel: {wording.range_text(launch_dbm)} dBm.")
    _print_lines(wording.remarks(result))
    print("Limits that bind:" if result.binding else "No limit binds.")
    _print_lines([f"  - {text}" for text in result.binding])
