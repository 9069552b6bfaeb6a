"""The edits of a whole link, such as freeing all its gains, made to every line of a network."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from typing import Any

from edfa_jax.errors import InputError
from linkopt.cascade import edits
from linkopt.cascade.link import Link
from linkopt.network.network import Network


def set_all(network: Network, **values: Any) -> Network:
    """`linkopt.set_all` for a network."""
    return _where_present(network, [partial(edits.set_all, **{k: v}) for k, v in values.items()])


def free_settings(network: Network, *groups: str) -> Network:
    """`linkopt.free_settings` for a network."""
    changes = [partial(_freed, group) for group in groups or ("gains", "tilts")]
    return _where_present(network, changes)


def with_steps(network: Network, step_db: float) -> Network:
    """`linkopt.with_steps` for a network."""
    return network.edited(partial(edits.with_steps, step_db=step_db))


def with_model(network: Network, model: Any, units: Sequence[str] = ()) -> Network:
    """`linkopt.with_model` for a network. The units go on in turn from one line to the next."""
    turns = cycle(units)

    def with_next_units(link: Link) -> Link:
        count = sum("model" in type(element).model_fields for element in link.elements)
        return edits.with_model(link, model, list(islice(turns, count)))

    return _where_present(network, [with_next_units])


def _freed(group: str, link: Link) -> Link:
    """A link with one group of settings free."""
    return edits.free_settings(link, group)


def _where_present(network: Network, changes: Sequence[Callable[[Link], Link]]) -> Network:
    """Make each change on the lines that have what it needs. Raises if no line has."""
    links = {line.name: line.link for line in network.lines}
    for change in changes:
        lacking = []
        for name, link in links.items():
            try:
                links[name] = change(link)
            except edits.NothingToEditError as error:
                lacking.append(error)
        if len(lacking) == len(links):
            raise InputError(f"{lacking[0]} No other line of the network has either.")
    return network.with_links(links)
