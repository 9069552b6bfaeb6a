"""Devices' configurations in OpenConfig's models, as JSON (RFC 7951) for a gNMI Set.

The leaves are those of optical-amplifier 0.5.0, optical-attenuator 0.2.0, wavelength-router 1.2.0
and terminal-device 1.12.0. Decimals and 64-bit integers are strings, and frequencies are whole MHz.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edfa_jax.errors import Diagnostic, InputError
from edfa_jax.files.output import PathLike, to_json, write_folder
from edfa_jax.units import to_db
from linkopt.cascade.link import Link
from linkopt.cascade.propagation import propagate_given
from linkopt.cascade.work_order import (
    ENABLED,
    FILL,
    LAUNCH,
    ROADM,
    DeviceSetting,
    device_settings,
    work_order,
)
from linkopt.changes.plan import ChangePlan
from linkopt.changes.work_orders import settings_along, unused_targets
from linkopt.elements import Amplifier
from linkopt.evaluation.results import Result
from linkopt.formats.plan_folder import step_name
from linkopt.network.network import Network
from linkopt.network.results import NetworkResult
from linkopt.network.work_order import network_settings
from linkopt.spec.curves import sample

_AMPLIFIER = "openconfig-optical-amplifier"
_ROUTER = ("openconfig-wavelength-router:wavelength-router", "media-channels", "channel")
_LISTS = {
    "amplifier": (f"{_AMPLIFIER}:optical-amplifier", "amplifiers", "amplifier"),
    "attenuator": ("openconfig-optical-attenuator:optical-attenuator", "attenuators", "attenuator"),
    "equalizer": _ROUTER,
    ROADM: _ROUTER,
    LAUNCH: ("openconfig-platform:components", "component"),
}
"""The path to the list that holds each type of element."""
_LEAVES = {
    ("amplifier", "gain_db"): "target-gain",
    ("amplifier", "output_power_dbm"): "target-output-power",
    ("amplifier", "tilt_db"): "target-gain-tilt",
    ("attenuator", "loss_db"): "attenuation",
    ("equalizer", "target_dbm"): "target-power",
    (ROADM, "target_dbm"): "target-power",
    (LAUNCH, "power_dbm"): "target-output-power",
    (LAUNCH, ENABLED): "frequency",
}
"""The leaf of each setting that has one."""
_MODES = {"gain_db": "CONSTANT_GAIN", "output_power_dbm": "CONSTANT_POWER"}
_ROUNDING_DB = 0.05
"""If rounding the gains to two decimals adds up to more than this, a warning is given. It is a
tenth of the change that live channels are allowed by default."""
_INDICES_PER_PORT = 1_000_000
"""A media channel's index is its center in GHz, plus this for each earlier port of its device. So
it stays the same when other channels come and go."""
_LONGEST_NAME = 100
"""A file's name keeps so many characters of its device's, which every file system takes."""
_STATE_SIGN = (
    "No standard fixes the sign of tilt. State `tilt_sign` on the amplifier, or give "
    "`--tilt-sign`: 1 if a positive tilt favors low frequencies on the device, and else -1."
)
_WARNINGS = {
    "tilt_sign_unknown": "the tilt of {} is left out, so these files alone do not give the line "
    f"that was stated. {_STATE_SIGN}",
    "no_openconfig_leaf": "OpenConfig has no leaf for {}. Set that by hand, from settings.csv.",
    "written_as_power": "OpenConfig has no leaf for {}, so the power that it gives under this load "
    "is written. The device then holds that power when the load changes.",
    "equalizer_mode": "the plan takes {} to hold its attenuation. The export of a whole line "
    "writes target powers for that, and the plan does not hold for a device that was set so. For "
    "such a device, state `target_dbm`, and plan again.",
    "channels_turned_off": "a configuration cannot turn a channel off. Do that by hand, from "
    "settings.csv, in these steps: {}.",
    "channels_turned_on": "a configuration tunes a transmitter that states no power, but does not "
    "switch it on. Do that by hand, right after its file, in these steps: {}.",
    "targets_left": "a configuration cannot remove the ROADMs' targets of dropped lightpaths. Do "
    "that by hand at the end, from step {} of settings.csv.",
}


class DeviceConfiguration(NamedTuple):
    """One file of an export.

    Attributes:
        file: Its name in the folder.
        device: The device that it is for.
        step: The plan's step that it makes, or None outside a plan.
        content: The JSON object.
    """

    file: str
    device: str
    step: int | None
    content: dict[str, Any]


class OpenConfigExport(NamedTuple):
    """What `export_openconfig` wrote.

    Attributes:
        configurations: The files, in the order of the line or of the plan's steps.
        diagnostics: What the files leave out, each with a `code` and a `message`.
    """

    configurations: list[DeviceConfiguration]
    diagnostics: list[Diagnostic]


def export_openconfig(
    source: Link | Network | Result | NetworkResult | ChangePlan | Sequence[Link | Network],
    folder: PathLike | None = None,
    *,
    tilt_sign: int | None = None,
) -> OpenConfigExport:
    """Write each device's configuration as OpenConfig JSON, ready for a gNMI Set that updates.

    It covers amplifiers, ROADMs, named attenuators and transmitters. It connects to no device.

    Args:
        source: A link, a network or a result, for one file per device. Or a plan, or the state
            before and after each of some steps, for one file per step.
        folder: Where to write the files, in place of an earlier export. With None, none is written.
        tilt_sign: The `tilt_sign` of the amplifiers that state none. Without either, a tilt other
            than 0 is left out, and a plan that sets one is refused.

    Returns:
        The configurations, and warnings of the settings that they leave out.

    Raises:
        InputError: If two elements are one component of one device, if a plan counts on a mode
            that OpenConfig lacks, or if a file cannot be written.

    Example:
        >>> from linkopt import Amplifier, Channels, Link
        >>> link = Link(Channels(frequency_thz=[193.1]), [Amplifier(name="booster", gain_db=17)])
        >>> [each.file for each in export_openconfig(link).configurations]
        ['transmitters.json', 'booster.json']
    """
    if tilt_sign not in (None, 1, -1):
        raise InputError(f"the tilt's sign is {tilt_sign}. Give 1 or -1.")
    if isinstance(source, ChangePlan):
        source = [step.line for step in (source.start, *source.steps)]
    source = source.link if isinstance(source, Result) else source
    source = source.network if isinstance(source, NetworkResult) else source
    export = _Export(tilt_sign)
    found = export.of_steps(source) if isinstance(source, Sequence) else export.of_line(source)
    configurations, taken = [], set[str]()
    for step, device, content in found:
        stem = re.sub(r"[^\w.+-]+", "_", device, flags=re.ASCII).strip("._-")[:_LONGEST_NAME]
        stem = f"{'' if step is None else step_name(step) + '.'}{stem or 'device'}"
        names = (f"{stem}{f'-{n}' * (n > 1)}.json" for n in range(1, len(taken) + 2))
        name = next(name for name in names if name.lower() not in taken)
        taken.add(name.lower())
        configurations.append(DeviceConfiguration(name, device, step, content))
    if folder is not None:
        lines = source if isinstance(source, Sequence) else [source]
        inputs = {path for line in lines for path in line.files}
        files = {each.file: to_json(each.content) + "\n" for each in configurations}
        write_folder(Path(folder), files, inputs, "linkopt export-openconfig")
    return OpenConfigExport(configurations, list(export.diagnostics()))


class _Export:
    """Turns lines into configurations, and keeps what they leave out by the warning's code."""

    def __init__(self, tilt_sign: int | None) -> None:
        self._tilt_sign = tilt_sign
        self._left_out: dict[str, dict[str, None]] = defaultdict(dict)
        self._steps: dict[str, dict[int, None]] = defaultdict(dict)
        self._rounding_db = 0.0

    def of_line(self, line: Link | Network) -> Iterator[tuple[None, str, dict[str, Any]]]:
        """The whole configuration of each device."""
        of_line = device_settings(line) if isinstance(line, Link) else network_settings(line)
        settings = [each for each in of_line if np.any(each.listed) and each.setting != FILL]
        written = self._all_written(line, settings, as_power=True)
        rounding_db: dict[str, float] = defaultdict(float)
        for each in (each for each in written if each.setting == "gain_db"):
            rounding_db[each.line] += (each.values.round(2) - each.values).sum()
        self._rounding_db = max(map(abs, rounding_db.values()), default=0.0)
        yield from ((None, *each) for each in _by_device(written, of_line))

    def of_steps(
        self, lines: Sequence[Link | Network]
    ) -> Iterator[tuple[int, str, dict[str, Any]]]:
        """For each step, the configuration of the elements that it changes."""
        pairs = pairwise(settings_along(lines))
        if unused_targets(lines):
            self._steps["targets_left"][len(lines)] = None
        for step, (line, (old, new)) in enumerate(zip(lines, pairs, strict=True)):
            if [(x.device, x.setting) for x in old] != [(x.device, x.setting) for x in new]:
                raise InputError(f"step {step} has other devices than the one before. Plan again.")
            own = []
            for was, now in zip(old, new, strict=True):
                rows = list(work_order([was], [now], changes_only=True))
                own += [now] * bool(rows)
                if now.setting != FILL and any(np.isnan(row["new_value"]) for row in rows):
                    self._steps["channels_turned_off"][step] = None
                if now.setting == ENABLED and any(np.isnan(row["old_value"]) for row in rows):
                    self._steps["channels_turned_on"][step] = None
                if step and (now.type, now.setting) == ("equalizer", "attenuation_db"):
                    self._left_out["equalizer_mode"][now.device] = None
            _check_channel_counts(lines[max(step - 1, 0)], line, new, step)
            written = self._all_written(line, own, as_power=False)
            for device in self._left_out.get("tilt_sign_unknown", ()):
                raise InputError(
                    f"step {step} sets the tilt of {device}, and the steps after it would not be "
                    f"safe without that. {_STATE_SIGN}"
                )
            yield from ((step, *each) for each in _by_device(written, new))

    def diagnostics(self) -> Iterator[Diagnostic]:
        """A warning for each cause by which something was left out."""
        for code, (first, *others) in self._left_out.items():
            subject = f"{first} and {len(others)} more" if others else first
            yield Diagnostic(code, _WARNINGS[code].format(subject))
        for code, steps in self._steps.items():
            yield Diagnostic(code, _WARNINGS[code].format(", ".join(map(str, steps))))
        if self._rounding_db > _ROUNDING_DB:
            yield Diagnostic(
                "rounding_adds_up",
                f"OpenConfig takes two decimals, and the gains' rounding adds up to "
                f"{self._rounding_db:.2f} dB. Optimize with `--step-db 0.01`.",
            )

    def _all_written(
        self, line: Link | Network, settings: Sequence[DeviceSetting], *, as_power: bool
    ) -> list[DeviceSetting]:
        """Those of some settings of a link or a network that OpenConfig takes, as it takes them."""
        links = _links(line) | (line.links if as_power and isinstance(line, Network) else {})
        return [
            x
            for own in settings
            if (x := self._written(links.get(own.line), own, as_power=as_power))
        ]

    def _written(
        self, link: Link | None, own: DeviceSetting, *, as_power: bool
    ) -> DeviceSetting | None:
        """A setting as OpenConfig takes it, or None if it does not.

        With `as_power`, one that has no leaf may become the power that it gives. A plan cannot use
        that, since the device would then answer its later steps in another way.
        """
        if link is None:  # It is a network's transmitter.
            return own
        subject = f"`{own.setting}` of {own.device}"
        element = link.elements[own.element - 1] if own.element else None
        if isinstance(element, Amplifier) and own.setting == "tilt_db" and not element.tilt_sign:
            if element.tilt_db and not self._tilt_sign:
                self._left_out["tilt_sign_unknown"][own.device] = None
                return None
            return own._replace(values=own.values * (self._tilt_sign or 1))
        if as_power and element and (power := _as_power(link, own)):
            self._left_out["written_as_power"][subject] = None
            own = power
        if (own.type, own.setting) not in _LEAVES or (
            own.type == "attenuator" and len(own.values) > 1
        ):
            self._left_out["no_openconfig_leaf"][subject] = None
            return None
        if own.type == "equalizer":
            return own._replace(
                values=np.where(link.loading.lit | (not as_power), own.values, np.nan)
            )
        return own


def _links(line: Link | Network) -> dict[str, Link]:
    """A network's links as they are stated, by their lines' names. A lone link has the name ""."""
    return {"": line} if isinstance(line, Link) else {each.name: each.link for each in line.lines}


def _check_channel_counts(
    old: Link | Network, new: Link | Network, settings: Sequence[DeviceSetting], step: int
) -> None:
    """Raise if a step alters the total power that stands for an amplifier's power per channel."""
    ends = _links(old), _links(new)
    for own in settings:
        if (own.type, own.setting) == ("amplifier", "output_channel_dbm"):
            was, now = (_channel_count(links[own.line], own) for links in ends)
            if was != now:
                raise InputError(
                    f"step {step} takes {own.device} from {was} to {now} channel(s), and the plan "
                    "counts on it to hold `output_channel_dbm`. OpenConfig can only make it hold a "
                    "total power, which would move the live channels. State `output_power_dbm` or "
                    "`gain_db` in both files, and plan again. If the device itself holds the power "
                    "per channel, apply the plan from settings.csv."
                )


def _channel_count(link: Link, own: DeviceSetting) -> int:
    """How many lit channels pass through the amplifier of a setting."""
    return len(link.elements[own.element - 1].channels_thz(link.frequency_thz[link.loading.lit]))


def _as_power(link: Link, own: DeviceSetting) -> DeviceSetting | None:
    """An equalizer's attenuations as targets, or a power per channel as a total. Else None."""
    element = link.elements[own.element - 1]
    if (own.type, own.setting) == ("equalizer", "attenuation_db"):
        leaving_dbm = propagate_given(link).along.total_dbm[own.element - 1]
        target_dbm = leaving_dbm + sample(element.extra_loss_db, link.frequency_thz)
        return own._replace(setting="target_dbm", values=target_dbm)
    if (own.type, own.setting) == ("amplifier", "output_channel_dbm"):
        count = _channel_count(link, own)
        return own._replace(setting="output_power_dbm", values=own.values + to_db(max(count, 1)))
    return None


def _by_device(
    written: Sequence[DeviceSetting], of_line: Sequence[DeviceSetting]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each device's name and JSON object, for some settings. `of_line` holds all of the line's."""
    devices: dict[str, tuple[list[DeviceSetting], ...]] = defaultdict(lambda: ([], []))
    for kind, settings in enumerate((written, of_line)):
        for each in settings:
            devices[each.device][kind].append(each)
    for device, (own, of_device) in devices.items():
        if own and (content := _content(own, of_device)):
            yield device, content


def _content(
    settings: Sequence[DeviceSetting], of_device: Sequence[DeviceSetting]
) -> dict[str, Any]:
    """The JSON object of some settings of one device. `of_device` holds all of that device's."""
    content: dict[str, Any] = {}
    for _, group in groupby(settings, lambda each: (each.line, each.element, each.components)):
        first, *others = group
        if _LISTS[first.type] == _ROUTER:
            entries = list(_media_channels(first, of_device))
        elif first.type == LAUNCH:
            entries = list(_optical_channels(first))
        else:
            entries = [_named_entry([first, *others])]
        for entry in entries:
            *containers, name = _LISTS[first.type]
            place = content
            for container in containers:
                place = place.setdefault(container, {})
            place.setdefault(name, []).append(entry)
    _check_components([each for each in of_device if np.any(each.listed)])
    return content


def _check_components(settings: Sequence[DeviceSetting]) -> None:
    """Raise if two elements or transmitters of one type are the same component of a device."""
    owners: dict[tuple[str, str], tuple[str, int, int]] = {}
    for each in settings:
        for channel, name in enumerate(
            each.components if each.type == LAUNCH else each.components[:1]
        ):
            owner = owners.setdefault((each.type, name), (each.line, each.element, channel))
            if owner != (each.line, each.element, channel):
                lines = f" of the lines `{owner[0]}` and `{each.line}`" * bool(each.line)
                who = (
                    f"elements {owner[1]} and {each.element}{lines}"
                    if each.element
                    else "two transmitters"
                )
                raise InputError(
                    f"{who} are both the component `{name}` of the device `{each.device}`. Give "
                    "each its own `component` or `device`."
                )


def _named_entry(settings: Sequence[DeviceSetting]) -> dict[str, Any]:
    """The entry of an amplifier or an attenuator."""
    config = {"name": settings[0].components[0]}
    for each in settings:
        if each.setting in _MODES:
            config["amp-mode"] = f"{_AMPLIFIER}:{_MODES[each.setting]}"
        config[_LEAVES[each.type, each.setting]] = _decimal(each.values[0])
    return {"name": config["name"], "config": config}


def _optical_channels(launch: DeviceSetting) -> Iterator[dict[str, Any]]:
    """The entry of each transmitter that is on."""
    assert launch.frequency_thz is not None
    for name, thz, dbm in zip(launch.components, launch.frequency_thz, launch.values, strict=True):
        if np.isfinite(dbm):
            config = {"frequency": _mhz(thz)}
            if launch.setting != ENABLED:
                config[_LEAVES[LAUNCH, launch.setting]] = _decimal(dbm)
            channel = {"openconfig-terminal-device:optical-channel": {"config": config}}
            yield {"name": name, "config": {"name": name}} | channel


def _media_channels(
    own: DeviceSetting, of_device: Sequence[DeviceSetting]
) -> Iterator[dict[str, Any]]:
    """The entry of each channel that has a target."""
    assert own.frequency_thz is not None and own.slot_ghz is not None
    ports = [(x.line, x.element) for x in of_device if _LISTS.get(x.type) == _ROUTER]
    first = _INDICES_PER_PORT * list(dict.fromkeys(ports)).index((own.line, own.element))
    channels = zip(own.components, own.frequency_thz, own.slot_ghz, own.values, strict=True)
    for name, thz, ghz, dbm in channels:
        index = first + round(1e3 * thz)
        if np.isfinite(dbm):
            edges = {
                "lower-frequency": _mhz(thz - ghz / 2e3),
                "upper-frequency": _mhz(thz + ghz / 2e3),
            }
            power = edges | {"config": edges | {_LEAVES[own.type, own.setting]: _decimal(dbm)}}
            yield {
                "index": index,
                "config": {"index": index, "name": f"{name} {thz:.9g}"} | edges,
                "spectrum-power-profile": {"distribution": [power]},
            }


def _decimal(value: float) -> str:
    """A power, a gain or a loss, as a decimal64 of two fraction digits."""
    return f"{value:z.2f}"


def _mhz(frequency_thz: float) -> str:
    """A frequency as a uint64 of MHz. Slots that touch get the same edge."""
    return str(round(round(frequency_thz * 1e6, 3)))
