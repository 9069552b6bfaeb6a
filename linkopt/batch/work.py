"""Solving one job, in this process or on a worker. It touches no file."""

from typing import Any, NamedTuple

from edfa_jax.errors import InputError
from edfa_jax.files.output import to_json
from linkopt.batch.jobs import unpickle_model
from linkopt.batch.versions import VERSION
from linkopt.cascade.link import Link
from linkopt.elements import Element
from linkopt.evaluation.results import evaluate
from linkopt.search.optimization import optimize
from linkopt.spec.sections import Launch


class Outcome(NamedTuple):
    """A result as JSON, with the launch and elements that give it; or why there is none."""

    result: str = ""
    launch: Launch | None = None
    elements: tuple[Element, ...] = ()
    error: str = ""
    bad_input: bool = False
    version: str = ""
    """The release that solved the job. Early ones leave it empty."""


def solve(link: Link, models: dict[int, bytes], objective: Any, intervals: bool) -> Outcome:
    """Optimize a link, or evaluate it if there is no objective."""
    try:
        elements = [
            element.model_copy(update={"model": unpickle_model(models[index])})
            if index in models
            else element
            for index, element in enumerate(link.elements)
        ]
        working = link.replace(elements=elements)
        result = evaluate(working) if objective is None else optimize(working, objective)
        if not intervals:
            vars(result)["intervals"] = None
        solved = tuple(
            element.model_copy(update={"model": vars(given)["model"]})
            if index in models
            else element
            for index, (element, given) in enumerate(
                zip(result.link.elements, link.elements, strict=True)
            )
        )
        text = to_json(result.to_dict(along=False), indent=None)
        return Outcome(text, result.link.launch, solved, version=VERSION)
    except InputError as error:
        return Outcome(error=str(error), bad_input=True, version=VERSION)
