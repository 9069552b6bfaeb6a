"""`edfa evaluate` and `compare`: judging models against measurements."""

from pathlib import Path
from typing import Literal

from edfa_jax import terminal
from edfa_jax.terminal import JsonFlag, OptionalOutput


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
    architecture: Literal["both", "physics", "paper"] = "both",
    seed: int = 0,
    json: JsonFlag = False,
) -> None:
    """Compare per-device models with joint, fleet and adapted ones.

    Parameters
    ----------
    files
        Measurements of two or more units of one make.
    output
        A folder for result.json, the figures and report.html.
    architecture
        Which models to train.
    seed
        Picks the held-out loadings and starts the training.
    """
    from edfa_jax import comparison
    from edfa_jax.formats.reading import list_files, read_measurements
    from edfa_jax.models import registry
    from edfa_jax.reporting import wording

    names = registry.names() if architecture == "both" else [architecture]
    data = read_measurements(files)
    with terminal.progress_bar("Training") as progress:
        result = comparison.compare(data, architectures=names, seed=seed, progress=progress)
    if output:
        from edfa_jax.files.output import to_json, write_folder
        from edfa_jax.reporting.report import comparison_figures, comparison_html

        figures = comparison_figures(result)
        contents: dict[str, str | bytes] = {
            "result.json": to_json(result.to_dict()),
            "report.html": comparison_html(result, figures, _sources(files)),
            **{f"{name}_{figure}.png": png for (name, figure), png in figures.items()},
        }
        write_folder(output, contents, list_files(files))
    if json:
        return terminal.print_json(result.to_dict())
    print(wording.comparison_verdict(result), end="\n\n")
    terminal.print_table(*wording.comparison_table(result))
    print("", *(f"{test}: {meaning}" for test, meaning in comparison.TESTS.items()), sep="\n")
    for name in result.architectures:
        print(f"\nMSE of the {name} models on each unit, dB²")
        terminal.print_table(*wording.matrix_table(result, name))


def _sources(files: list[Path]) -> dict[str, str]:
    return {"Measurements": ", ".join(file.resolve().name for file in files)}
