"""Solving one job, in this process or on a worker. It touches no file."""

from importlib.metadata import version
from typing import Any, NamedTuple

from edfa_jax.errors import InputError
from edfa_jax.files.output import to_json
from linkopt.batch.jobs import elements_of, with_models
from linkopt.cascade.link import Link
from linkopt.elements import Element
from linkopt.evaluation.results import evaluate
from linkopt.network.network import Network
from linkopt.search.optimization import optimize
from linkopt.spec.sections import Launch

PACKAGE = "edfa-jax"
VERSION = version(PACKAGE)
"""Read on import, so a worker that was not restarted after an upgrade still gives its own."""


class JobOutcome(NamedTuple):
    """What a worker sends back for one job: its result, or why there is none.

    Attributes:
        result: The result as JSON text. It is empty if the job failed.
        launch: The launch that gives the result.
        elements: The elements with the settings that give it, naming their models as the job did.
        error: Why there is no result.
        bad_input: Whether the error lies in the link or the options.
        version: The release that solved the job.
        network: For a network, the one that gives the result, in place of the launch and elements.
    """

    result: str = ""
    launch: Launch | None = None
    elements: tuple[Element, ...] = ()
    error: str = ""
    bad_input: bool = False
    version: str = ""
    network: Network | None = None


def solve(
    link: Link | Network, models: dict[int, bytes], objective: Any, intervals: bool
) -> JobOutcome:
    """Optimize a link or a network, or evaluate it if there is no objective.

    Args:
        link: The job's link. Its model files need not exist on this machine.
        models: The pickled model of each learned amplifier, by the element's index.
        objective: What `optimize` takes, or None.
        intervals: Whether to compute the models' 90% intervals.
    """
    try:
        working = with_models(link, models)
        result: Any = evaluate(working) if objective is None else optimize(working, objective)
        if not intervals:
            vars(result)["intervals"] = None
        text, given = to_json(result.to_dict(along=False), indent=None), elements_of(link)
        named = {index: vars(given[index])["model"] for index in models}
        if isinstance(link, Network):
            return JobOutcome(text, network=with_models(result.network, named), version=VERSION)
        solved = with_models(result.link, named)
        return JobOutcome(text, solved.launch, tuple(solved.elements), version=VERSION)
    except InputError as error:
        return JobOutcome(error=str(error), bad_input=True, version=VERSION)
