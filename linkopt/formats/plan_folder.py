"""The folder of a plan: a file for each step, the work order, the readings to expect, a figure."""

from pathlib import Path

from edfa_jax.errors import InputError
from edfa_jax.files.output import PathLike, to_json, write_folder
from linkopt.cascade.link import Link
from linkopt.changes.plan import ChangePlan
from linkopt.formats.link_file import load, to_toml
from linkopt.formats.network_file import network_toml
from linkopt.network.network import Network
from linkopt.reporting.change_plots import change_png
from linkopt.reporting.csv_files import readings_csv, work_order_csv

START_FILE = "start.toml"
"""The name of the line before the first step."""


def step_name(number: int) -> str:
    """What the files of one step are called, without their ending."""
    return f"step-{number:03}"


def save_plan(plan: ChangePlan, folder: PathLike) -> list[Path]:
    """Write a plan's files, in place of those of an earlier plan.

    They are `start.toml`, `step-001.toml` and so on, `settings.csv`, `readings.csv`, `plan.json`
    and `live-channels.png`.

    Args:
        plan: What `plan_change` returned.
        folder: The folder. It is made if need be.

    Returns:
        The files that were written.

    Raises:
        InputError: If a file cannot be written or is someone else's, or a model exists only in
            memory.
    """
    folder, states = Path(folder), [plan.start, *plan.steps]
    names = [START_FILE, *(f"{step_name(step.number)}.toml" for step in plan.steps)]
    is_link = isinstance(plan.start.line, Link)
    text = to_toml if is_link else network_toml
    files: dict[str, str | bytes] = {
        name: text(step.line, folder) for name, step in zip(names, states, strict=True)
    }
    readings = ({"step": step.number} | row for step in states for row in step.readings)
    files["settings.csv"] = work_order_csv(
        plan.work_order, first=["step", "commit", *["line"] * (not is_link)]
    )
    files["readings.csv"] = readings_csv(readings)
    files["plan.json"] = to_json(plan.to_dict(), indent=None) + "\n"
    files["live-channels.png"] = change_png(plan)
    write_folder(folder, files, plan.files, "linkopt plan-change")
    return [folder / name for name in files]


def load_states(folder: Path) -> list[Link | Network]:
    """The line before a saved plan's first step, and after each step."""
    count = len(list(folder.glob("step-*[0-9].toml")))
    paths = [folder / START_FILE, *(folder / f"{step_name(n + 1)}.toml" for n in range(count))]
    for path in paths:
        if not path.is_file():
            raise InputError(
                f"{folder}: this is not the whole folder of a plan, since {path.name} is missing. "
                "Give a folder that `linkopt plan-change` wrote, or a link or network file."
            )
    return [load(path) for path in paths]
