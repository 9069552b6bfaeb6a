"""What two files say of a change: the line that it starts from, and the change that it allows.

Each end has the settings that it states itself, whatever its `[in_service]` says. Only the channels
that the first lists as being added need a decision, since they may be on by now.
"""

from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from linkopt.cascade.link import Link
from linkopt.evaluation import loads
from linkopt.network import in_service
from linkopt.network.network import Network


class _Traffic(NamedTuple):
    """What one end says of its channels or lightpaths, each given as messages name it.

    Attributes:
        on: Those that carry traffic with its own settings.
        added: Those of them that the line which it is a change of does not carry.
        is_outcome: Whether it has an `[in_service]`, as an optimum and a plan's step do.
    """

    on: set[str]
    added: set[str]
    is_outcome: bool


def line_at_start(before: Any, after: Any) -> tuple[Any, list[Diagnostic]]:
    """The link or the network that a plan starts from, and warnings of how the ends were read.

    Raises:
        InputError: If the ends contradict each other on which channels are on.
    """
    is_link = isinstance(before, Link)
    old, new = map(_of_link if is_link else _of_network, (before, after))
    key, off = (
        ("`added_thz` or `fixed_thz`", "list them under `dark_thz`")
        if is_link
        else ("`added`", "leave them out")
    )
    if before == after:
        return before, []
    if old.is_outcome or not old.added:
        kept = set() if new.is_outcome else new.added & old.on
        message = (
            "the second file lists {} as being added, which the first has on already. They stay "
            "on. To turn them off too, plan to the start.toml of the plan that added them, or else "
            f"remove {key} from the second file and {off} there."
        )
        return before, [Diagnostic("added_stay_on", message.format(_some(kept)))] if kept else []
    listed = f"the first file lists {_some(old.added)} as being added"
    if (old.added & new.on) - new.added:
        raise InputError(
            f"{listed}, but the second takes them to be in service. If they are on, remove {key} "
            f"from the first file. If they are not, also {off} there."
        )
    if not old.added & new.on and not new.is_outcome:
        message = (
            f"{listed}, and the second lacks them, so the plan takes them to be on and turns them "
            f"off. If they are not on, remove {key} from the first file, and {off} there."
        )
        return before, [Diagnostic("added_taken_as_on", message)]
    message = (
        f"{listed}, so the plan starts without them. If they are on already, remove {key} from "
        "that file."
    )
    start = loads.line_in_service(before) if is_link else _without_added(before)
    return start, [] if new.is_outcome else [Diagnostic("not_yet_added", message)]


def stated_change_db(before: Any, after: Any) -> tuple[float | None, list[Diagnostic]]:
    """The stricter `live_change_db` of two ends, if any, with a warning if they differ in it."""
    old_db, new_db = (getattr(each, "launch", each).live_change_db for each in (before, after))
    if not (old_db and new_db) or old_db == new_db:
        return old_db or new_db, []
    message = (
        f"`live_change_db` is {old_db:g} before and {new_db:g} after. The plan keeps to "
        f"{min(old_db, new_db):g} dB. Choose another limit with `--live-change-db`."
    )
    return min(old_db, new_db), [Diagnostic("ends_disagree", message)]


def _of_link(link: Link) -> _Traffic:
    """What a link says of its channels."""
    is_outcome, on = loads.has_record(link), link.loading.counted
    added = link.loading.added & (not loads.is_pinned(link))
    if is_outcome:
        added = on & np.logical_or(*loads.dark_and_idle(link))
    names = np.array([f"the channel at {thz:.3f} THz" for thz in link.frequency_thz], object)
    return _Traffic(set(names[on]), set(names[added]), is_outcome)


def _of_network(network: Network) -> _Traffic:
    """What a network says of its lightpaths."""
    names = np.array([f"the lightpath `{each.name}`" for each in network.lightpaths], object)
    live = in_service.network_in_service(network).live
    return _Traffic(set(names), set(names[~live & live.any()]), in_service.has_record(network))


def _without_added(network: Network) -> Network:
    """A network less the lightpaths that it marks as being added."""
    return network.replace(lightpaths=[each for each in network.lightpaths if not each.added])


def _some(names: set[str]) -> str:
    """The first of some names, and how many more there are."""
    return min(names) + f" and {len(names) - 1} more" * (len(names) > 1)
