"""The line as it is in service, and how far a change moves its live channels.

A live channel carries traffic both before and after a change. Its change is that of its received
signal and of its GSNR, against the line with the load, the launch and the settings that it has in
service. `evaluate`, `optimize` and `plan_change` all mean this.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from edfa_jax.errors import Diagnostic, InputError, located
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.elements import Element
from linkopt.evaluation.review import review
from linkopt.physics.light import Spectrum
from linkopt.spec.loading import channels_at, listed_thz
from linkopt.spec.sections import InService, SettingInService

DEFAULT_LIVE_CHANGE_DB = 0.5
"""How far live channels may move. It is a judgment: half of a common planning margin of 1 dB."""
_LEAST_LIVE_SHARE = 0.25
"""If `fixed_thz` holds a smaller share of the channels, they are read as a few fixed powers in a
new plan, and not as live traffic. It is chosen because no launch could add three times as many
channels without disturbing them.
"""


def line_in_service(link: Link) -> Link | None:
    """The line that a link is a change of, or None if the link states no live channels.

    It is the one that `[in_service]` describes. Without that section, it is the link itself less
    the channels that are being added.
    """
    loading = link.loading
    if has_record(link):
        (launch_dbm, elements), (dark, idle) = recorded_settings(link), dark_and_idle(link)
        return with_state(link, launch_dbm, ~dark, idle, elements=elements)
    if not loading.added.any():
        return link if link.launch.live_change_db else None
    if (loading.added & loading.idle).any():
        before = with_state(link, link.launch_dbm, loading.lit_before, loading.idle)
    else:
        before = link.with_load(loading.lit_before)
    if is_pinned(link):
        try:
            review(before, propagate_given(before))
        except InputError:  # So few channels could not run alone, so they are not alone now.
            return None
    return before


def has_record(link: Link) -> bool:
    """Whether a link has an `[in_service]` that may well hold."""
    return bool(link.in_service.frequency_thz) and not outdated(link)


def with_in_service(link: Link, before: Link | None) -> Link:
    """A link whose `line_in_service` is `before`, which has the same channels and hardware.

    The link states `[in_service]` only if it differs from that line.
    """
    record = InService()
    if before is not None:
        lit, idle, loading = before.loading.lit, before.loading.idle, link.loading
        whole = record_of(link, before, lit, idle)
        same_load = (lit == loading.lit).all() and (idle == (lit & ~loading.counted)).all()
        if whole.settings or not same_load or (before.launch_dbm != link.launch_dbm)[lit].any():
            record = whole
    return link if record == link.in_service else link.with_record(record)


def record_of(link: Link, before: Link, lit: np.ndarray, idle: np.ndarray) -> InService:
    """The `[in_service]` of a link, for the launch and the settings of `before` under a load."""
    return InService(
        frequency_thz=link.frequency_thz,
        power_dbm=before.launch_dbm,
        dark_thz=listed_thz(link.frequency_thz, ~lit),
        idle_thz=listed_thz(link.frequency_thz, idle),
        settings=tuple(_other_settings(before, link)),
    )


def with_state(link: Link, launch_dbm: Any, lit: np.ndarray, idle: np.ndarray, **more: Any) -> Link:
    """A link with this launch and load, which describes no change. `more` goes to `replace`."""
    dark_thz, idle_thz = (listed_thz(link.frequency_thz, mask) for mask in (~lit, lit & idle))
    unset = dict.fromkeys(("total_dbm", "fixed_thz", "added_thz", "live_change_db"))
    launch = link.launch.replace(
        power_dbm=launch_dbm, dark_thz=dark_thz, idle_thz=idle_thz, **unset
    )
    return link.replace(launch=launch, in_service=InService(), **more)


def record_diagnostics(link: Link) -> Iterator[Diagnostic]:
    """Warn if `[in_service]` cannot describe the line that this link changes."""
    if link.in_service.frequency_thz and (cause := outdated(link)):
        yield Diagnostic(
            "in_service_outdated",
            f"[in_service] is left unused, since {cause}. The link's own settings are taken to be "
            "those in service. Remove the section [in_service].",
        )


def outdated(link: Link) -> str:
    """Why a link's `[in_service]` belongs to an earlier change, or "" if it may well hold."""
    record, contexts = link.in_service, link.contexts_by_id
    if record.frequency_thz != tuple(link.frequency_thz.tolist()):
        return "it lists other channels than the link"
    if (link.loading.live & np.logical_or(*dark_and_idle(link))).any():
        return "channels that it lists as dark or idle are now live"
    for each in record.settings:
        context = contexts.get(each.element)
        if not context or each.key not in context.element.adjustable(context):
            return f"the link has no `{each.key}` of `{each.element}`"
    return ""


def dark_and_idle(link: Link) -> tuple[np.ndarray, np.ndarray]:
    """The masks of the channels that `[in_service]` lists as dark, and as idle."""
    with located(link.where("[in_service]")):
        dark, idle = (
            channels_at(getattr(link.in_service, key) or (), link.frequency_thz, f"`{key}`")
            for key in ("dark_thz", "idle_thz")
        )
    return dark, idle


def recorded_settings(link: Link) -> tuple[Any, list[Element]]:
    """The launch and the elements that a link's `[in_service]` describes."""
    record, elements = link.in_service, list(link.elements)
    with located(link.where("[in_service]")):
        for each in record.settings:
            position = link.contexts_by_id[each.element].position
            elements[position] = elements[position].with_values({each.key: each.value})
    return link.launch_dbm if record.power_dbm is None else record.power_dbm, elements


def _other_settings(before: Link, after: Link) -> Iterator[SettingInService]:
    """Each setting of a line that a change alters, with the value that it has before."""
    for old, (identity, new) in zip(before.contexts, after.contexts_by_id.items(), strict=True):
        if old.element is not new.element:
            values = new.element.adjustable(new)
            for key, value in old.element.adjustable(old).items():
                if np.any(value != values[key]):
                    yield SettingInService(element=identity, key=key, value=value)


def is_pinned(link: Link) -> bool:
    """Whether a link asks for no limit on how far its live channels move.

    That is so if they are few or none, and the launch states neither `added_thz` nor
    `live_change_db`. Then `fixed_thz` only holds a few channels of a new plan at their powers.
    """
    launch, loading = link.launch, link.loading
    few = loading.live.sum() < _LEAST_LIVE_SHARE * loading.counted.sum()
    return bool(few and not (launch.added_thz or launch.live_change_db))


def survivors(before: Link, after: Link) -> Bool[np.ndarray, " channels"]:
    """The live channels: those that carry traffic both before and after a change."""
    return before.loading.counted & after.loading.counted & ~before.loading.idle


def changes_db(
    before: Spectrum, after: Spectrum, surviving: Bool[np.ndarray, " channels"]
) -> dict[str, Float[np.ndarray, "*draws channels"]]:
    """Each surviving channel's change of signal and of GSNR, after less before. Others are NaN."""
    with np.errstate(invalid="ignore"):  # With no noise, GSNR is infinite under both.
        signal_db, gsnr_db = after.signal_dbm - before.signal_dbm, after.gsnr_db - before.gsnr_db
    changes = {"signal_change_db": signal_db, "gsnr_change_db": np.nan_to_num(gsnr_db)}
    return {key: np.where(surviving, db.astype(float), np.nan) for key, db in changes.items()}


def load_change(
    before: Spectrum, after: Spectrum, surviving: Bool[np.ndarray, " channels"]
) -> dict[str, Any]:
    """A result's `load_change`: the `changes_db`, with the largest move of power and loss of
    GSNR.
    """
    changes = changes_db(before, after, surviving)
    signal_db, gsnr_db = (db[surviving] for db in changes.values())
    return changes | {
        "survivors": int(surviving.sum()),
        "largest_move_db": float(abs(signal_db).max(initial=0)),
        "largest_loss_db": abs(float((-gsnr_db).max(initial=0))),
    }
