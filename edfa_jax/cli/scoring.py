"""`edfa evaluate` and `compare`: judging models against measurements."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from edfa_jax import terminal
from edfa_jax.terminal import JsonFlag, OptionalOutput

_SETS = {"all": [], "both": ["physics", "paper"]}
"""Words that stand for several architectures. An empty list means all."""
_PRINTED_UNITS = 16
"""A wider matrix is only in the files."""


def evaluate(
    model: str, files: list[Path], /, *, output: OptionalOutput = None, json: JsonFlag = False
) -> None:
    """Score a model on measurements, per unit and beside two baselines.

    Parameters
    ----------
    model
        A model file, or a bundled name.
    files
        Measurements. For a fair figure, use loadings that the model was not trained on.
    output
        A folder for result.json and report.html.
    """
    from edfa_jax.formats.reading import list_files, read_measurements
    from edfa_jax.models import storage
    from edfa_jax.reporting import wording
    from edfa_jax.workflows import evaluation

    loaded = storage.load(model)
    result = evaluation.evaluate(loaded, read_measurements(files))
    if output:
        from edfa_jax.files.output import to_json, write_folder
        from edfa_jax.reporting.report import evaluation_html

        html = evaluation_html(result, loaded.info, {"Model": Path(model).name, **_sources(files)})
        contents = {"result.json": to_json(result.to_dict()), "report.html": html}
        write_folder(output, contents, [storage.locate(model), *list_files(files)])
    if json:
        return terminal.print_json(result.to_dict())
    print(wording.evaluation_verdict(result))
    for table in (wording.score_table(result), wording.unit_table(result)):
        print()
        terminal.print_table(*table)


def compare(
    files: list[Path],
    /,
    *,
    output: OptionalOutput = None,
    architecture: Annotated[list[str] | None, Parameter(negative="")] = None,
    folds: int = 4,
    test: Annotated[list[Path] | None, Parameter(negative="", consume_multiple=True)] = None,
    spans: int = 3,
    seed: int = 0,
    json: JsonFlag = False,
) -> None:
    """Compare per-device models with joint, fleet and adapted ones, with 95% intervals.

    Parameters
    ----------
    files
        Measurements of two or more units of one make.
    output
        A folder for result.json, results.csv, report.html and the figures as PNG, SVG and PDF.
    architecture
        Which of physics, mlp and paper to train, with commas between. The default is all.
    folds
        Into how many parts the loadings are dealt. Each is held out in turn.
    test
        Your own split: train on all of FILES, and score on these.
    spans
        The amplifiers in the links on which each choice is priced, or 0 for no links.
    seed
        Deals the folds and starts the training.
    """
    from edfa_jax import comparison
    from edfa_jax.formats.reading import list_files, read_measurements
    from edfa_jax.reporting import comparison_wording as wording

    typed = ",".join(architecture or []).replace(",", " ").split()
    names = [name for word in typed for name in _SETS.get(word, [word])]
    data, held_out = read_measurements(files), read_measurements(test) if test else None
    result = comparison.compare(
        data, architectures=names, folds=folds, test=held_out, spans=spans, seed=seed
    )
    if output:
        from edfa_jax.files.output import write_folder
        from edfa_jax.reporting.comparison_report import comparison_files

        sources = [*files, *(test or [])]
        contents = comparison_files(result, _sources(sources))
        write_folder(output, contents, list_files(sources))
    if json:
        return terminal.print_json(result.to_dict())
    print(wording.verdict(result))
    for caption, table in wording.tables(result).values():
        print(f"\n{caption}")
        terminal.print_table(*table)
    if len(result.test_data.units) <= _PRINTED_UNITS:
        for name in result.architectures:
            print(f"\nMSE of the {name} models on each unit, dB²")
            terminal.print_table(*wording.matrix_table(result, name))


def _sources(files: list[Path]) -> dict[str, str]:
    """The names of the measurement files, for the foot of a report."""
    return {"Measurements": ", ".join(file.resolve().name for file in files)}
