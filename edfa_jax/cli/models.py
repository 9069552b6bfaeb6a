"""`edfa train`, `adapt`, `predict` and `models`: making models and using them."""

from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edfa_jax import terminal
from edfa_jax.errors import InputError
from edfa_jax.models import registry
from edfa_jax.terminal import JsonFlag, OptionalOutput, Output

if TYPE_CHECKING:
    from edfa_jax.models.base import GainModel


def train(
    files: list[Path],
    /,
    *,
    output: OptionalOutput = None,
    report: Path | None = None,
    architecture: str = registry.DEFAULT,
    seed: int = 0,
    width: int | None = None,
    depth: int | None = None,
    steps: int | None = None,
    rate: float | None = None,
    json: JsonFlag = False,
) -> None:
    """Learn a gain model from measured spectra.

    Parameters
    ----------
    files
        Tables (CSV or xlsx), COSMOS JSON, DTU CSV, or folders of them.
    output
        The model file to write. The default is model.safetensors, numbered if that exists.
    report
        Also write this HTML page, with the learning curve and the held-out errors by frequency.
    architecture
        `physics`; `mlp`, a Flax network that assumes little about the amplifier; or `paper`, the
        published 85-256-128-83 network, for comparison.
    seed
        The same seed gives the same file.
    width
        For `mlp`: the size of each hidden layer. The default is 48.
    depth
        For `mlp`: the number of hidden layers. The default is 2.
    steps
        For `mlp`: the steps of Adam. The default is 2000.
    rate
        For `mlp`: the first learning rate. The default is 0.01.
    """
    from edfa_jax.files.guard import check_output, refuse_overwrite
    from edfa_jax.formats.reading import list_files, read_measurements
    from edfa_jax.workflows import training

    names = chain(["model"], (f"model-{number}" for number in count(2)))
    paths = (Path(f"{name}.safetensors") for name in names)
    output = output or next(path for path in paths if not path.exists())
    refuse_overwrite(filter(None, [output, report]), list_files(files))
    if report and report.resolve() == output.resolve():
        raise InputError(
            f"{report}: the model is written to this file too. Give the report another name."
        )
    if report:
        check_output("edfa train", report)
    stated = {"width": width, "depth": depth, "steps": steps, "rate": rate}
    options: dict[str, Any] = {name: value for name, value in stated.items() if value is not None}
    data = read_measurements(files)
    model = training.train(data, seed=seed, architecture=architecture, **options)
    model.save(output)
    if report:
        from edfa_jax.files.output import write_file
        from edfa_jax.reporting.report import training_html
        from edfa_jax.workflows.learning_curve import NothingHeldOut, learning_curve

        curve = None
        with suppress(NothingHeldOut):
            curve = learning_curve(data, seed=seed, architecture=architecture, **options)
        sources = {"Measurements": ", ".join(file.resolve().name for file in files)}
        write_file(report, training_html(model, curve, {"Model": output.name, **sources}))
    _describe(model, output, model.info.provenance, json)


def adapt(
    model: str,
    files: list[Path],
    /,
    *,
    output: Output,
    unit: str | None = None,
    seed: int = 0,
    json: JsonFlag = False,
) -> None:
    """Add a unit to a model, or refresh an aged one, from as little as one spectrum.

    Parameters
    ----------
    model
        A model file, or a bundled name.
    files
        Measurements of the new or aged units.
    output
        The model file to write. The other units answer in it as before.
    unit
        The unit of records that name none: a new name adds a unit, and a known one updates it.
    seed
        The same seed gives the same file.
    """
    from edfa_jax.files.output import refuse_overwrite
    from edfa_jax.formats.reading import list_files, read_measurements
    from edfa_jax.models import storage
    from edfa_jax.workflows import adaptation

    refuse_overwrite([output], [storage.locate(model), *list_files(files)])
    original = storage.load(model)
    adapted = adaptation.adapt(original, read_measurements(files), unit=unit, seed=seed)
    adapted.save(output)
    learned = adapted.info.provenance["adapted"][-1]
    if not json:
        for name in learned["records"]:
            print(f"{'Refreshed' if name in original.info.units else 'Added'} {name}.")
    _describe(adapted, output, learned, json)


def predict(model: str, files: list[Path], /, *, output: Output, json: JsonFlag = False) -> None:
    """Predict output spectra, with standard deviations, from inputs and settings.

    Parameters
    ----------
    model
        A model file, or a bundled name.
    files
        Tables of inputs and settings. Any `out_` columns in them are not read.
    output
        The CSV table to write, with one row per input row.
    """
    from edfa_jax.formats.reading import read_measurements
    from edfa_jax.formats.writer import write_measurements
    from edfa_jax.models import storage
    from edfa_jax.workflows import prediction

    result = prediction.predict(storage.load(model), read_measurements(files, outputs=False))
    write_measurements(result.records, output, result.std_db)
    rows = len(result.records)
    text = f"Wrote {rows} predicted spectra to {output}."
    terminal.report(json, text, output=str(output), rows=rows, warnings=result.warnings)


def models(*names: str, json: JsonFlag = False) -> None:
    """Describe the bundled models.

    Parameters
    ----------
    names
        Model files to describe instead.
    """
    from edfa_jax.models import storage
    from edfa_jax.reporting import wording

    infos = {name: storage.load(name).info for name in names or storage.bundled_models()}
    if json:
        return terminal.print_json(
            {name: info.model_dump() for name, info in infos.items()}, diagnostics=False
        )
    for name, info in infos.items():
        notes = [
            info.provenance[key] for key in ("description", "credit") if key in info.provenance
        ]
        print(name, *notes, *wording.model_lines(info), sep="\n  ")


def _describe(model: "GainModel", path: Path, learned: dict, json: bool) -> None:
    """Print what a new model learned from and covers. `learned` is the provenance of that fit."""
    from edfa_jax.reporting import wording

    used = sum(learned["records"].values())
    if json:
        counts = {"records": used, "left_out": learned["left_out"]}
        return terminal.print_json({"output": str(path), **counts, **model.info.model_dump()})
    left_out = sum(finding["count"] for finding in learned["left_out"])
    print(f"Learned from {used} usable record(s), and left out {left_out}.")
    if learned["lost_units"]:
        print(
            "These units have no usable record, and were not learned: "
            f"{', '.join(learned['lost_units'])}."
        )
    print(*wording.model_lines(model.info), f"Wrote {path}.", sep="\n")
