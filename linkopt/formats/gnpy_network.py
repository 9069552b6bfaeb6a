"""GNPy's own loading, automatic design and routing, with its failures as our errors."""

import copy
import json
import logging
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from edfa_jax.errors import Error, InputError, InputWarning, suggest
from edfa_jax.files.output import PathLike
from edfa_jax.files.text import as_utf8, read_bytes

try:
    from gnpy.core import elements
    from gnpy.core.parameters import SimParams
    from gnpy.tools import json_io
    from gnpy.tools.worker_utils import designed_network
    from gnpy.topology.request import compute_constrained_path, propagate
except ImportError:
    raise Error("Reading GNPy's files needs gnpy: pip install 'edfa-jax[gnpy]'.") from None

MAX_FILE_BYTES = 50 * 10**6


@dataclass(frozen=True)
class Route:
    """A designed path, from transceiver to transceiver, and what GNPy finds on it."""

    path: list[Any]
    spectrum: Any
    """GNPy's spectral information."""
    gsnr_db: np.ndarray
    raman: bool


def design_route(
    topology: PathLike,
    source: str | None,
    destination: str | None,
    *,
    equipment: Sequence[PathLike],
    configs: Sequence[PathLike],
    spectrum: PathLike | None,
    sim_params: PathLike | None,
    via: Sequence[str],
    insert_amplifiers: bool,
) -> Route:
    """Design the network as `gnpy-transmission-example` does, and propagate along one path."""
    with _simulation(sim_params) as log:
        library = _library([Path(path) for path in equipment], [Path(path) for path in configs])
        with _blame(topology):
            if Path(topology).suffix.lower() in (".xls", ".xlsx"):
                read_bytes(Path(topology), MAX_FILE_BYTES)
                network = json_io.load_network(Path(topology), library)
            else:
                network = json_io.network_from_json(_document(topology), library)
        with _blame(spectrum):
            carriers = spectrum and json_io._spectrum_from_json(_document(spectrum)["spectrum"])
        with _blame(topology):
            source, destination = _ends(network, source, destination)
            stops = [*(_uid(name, network, "element") for name in via), destination]
            _refuse_pumps(network, source, destination, stops)
            network, request, _ = designed_network(
                library,
                network,
                source,
                destination,
                nodes_list=stops,
                loose_list=["STRICT"] * len(stops),
                initial_spectrum=carriers,
                no_insert_edfas=not insert_amplifiers,
            )
            path = compute_constrained_path(network, request)
            if len(path) < 3:
                through = f" through {', '.join(via)}" if via else ""
                raise InputError(f"no line leads from `{source}` to `{destination}`{through}.")
            used = copy.deepcopy(path)
            sent = propagate(used, request, library)
        raman = bool(SimParams().raman_params.flag)
    notes = [" ".join(record.getMessage().split()) for record in log]
    notes = [f"GNPy: {note}" for note in notes if any(part.uid in note for part in path[1:-1])]
    offered = len(carriers or ()) or int((request.f_max - request.f_min) // request.spacing)
    if sent.number_of_channels < offered:
        notes.append(
            f"{offered - sent.number_of_channels} of the {offered} channels lie outside the band "
            "of an amplifier on this path. They are left out, as they are in GNPy."
        )
    for note in dict.fromkeys(notes):
        warnings.warn(note, InputWarning, stacklevel=3)
    return Route(path, sent, used[-1].snr, raman)


def library_files(equipment: Sequence[PathLike]) -> list[Path]:
    """The amplifier configurations that equipment files name and that lie beside them."""
    files = []
    for path in map(Path, equipment):
        with _blame(path):
            for entry in _document(path).get("Edfa", []):
                names = [value for key, value in entry.items() if key.endswith("config_from_json")]
                files += [path.parent / name for name in names if (path.parent / name).is_file()]
    return files


def _library(equipment: list[Path], configs: list[Path]) -> dict[str, Any]:
    known = dict(json_io.DEFAULT_EXTRA_CONFIG)
    for path in library_files(equipment) + configs:
        with _blame(path):
            known[path.name] = _document(path)
    main, *extras = equipment or [json_io.DEFAULT_EQPT_CONFIG]
    with _blame(main, "If that names an amplifier's file, give it with --config."):
        library = json_io._equipment_from_json(_document(main), known)
    for extra in extras:
        with _blame(extra):
            json_io.merge_equipment(library, {str(extra): _document(extra)}, known)
    return library


def _document(path: PathLike) -> Any:
    """A JSON file in GNPy's legacy form, whichever form it has."""
    text = as_utf8(read_bytes(Path(path), MAX_FILE_BYTES), Path(path))
    document = json.loads(text)
    if isinstance(document, dict):
        document.pop("metadata", None)  # GNPy 3.0.1 rejects it, in its own CORONET example too.
    return json_io.yang_to_legacy(document)


def _ends(network: Any, source: str | None, destination: str | None) -> tuple[str, str]:
    ends = [node for node in network if isinstance(node, elements.Transceiver)]
    if source is None and destination is None and len(ends) == 2:
        first, last = sorted(ends, key=lambda node: not network.out_degree(node))
        return first.uid, last.uid
    if source is None or destination is None:
        raise InputError(f"name two transceivers. {suggest('', [node.uid for node in ends])}")
    source, destination = (_uid(name, ends, "transceiver") for name in (source, destination))
    if source == destination:
        raise InputError(f"`{source}` is both source and destination. Name two transceivers.")
    return source, destination


def _uid(name: str, nodes: Any, kind: str) -> str:
    """The node of that name, or the only one whose name contains it."""
    uids = [node.uid for node in nodes]
    matches = [name] if name in uids else [uid for uid in uids if name.lower() in uid.lower()]
    if len(matches) != 1:
        raise InputError(f"there is no {kind} `{name}`. {suggest(name, matches or uids)}")
    return matches[0]


def _refuse_pumps(network: Any, source: str, destination: str, stops: list[str]) -> None:
    """Before the design, which fails on Raman pumps unless it is given simulation settings."""
    if any(isinstance(node, elements.RamanFiber) for node in network):
        request = SimpleNamespace(source=source, destination=destination, request_id="")
        vars(request).update(nodes_list=stops, loose_list=["STRICT"] * len(stops))
        for node in compute_constrained_path(network, request):
            if isinstance(node, elements.RamanFiber):
                raise InputError(
                    f"`{node.uid}` is a RamanFiber, and Raman pumps are not modeled. "
                    "Choose a path without them."
                )


@contextmanager
def _blame(path: PathLike | None, advice_on_missing_key: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from None
    except KeyError as error:
        message = f"{path}: GNPy looks for {error} and does not find it. {advice_on_missing_key}"
        raise InputError(message.strip()) from None
    except Exception as error:  # GNPy lets errors of any kind through on files that it cannot use.
        details = re.findall(r"(?:what|where)='(.*?)'[,)]", str(error))  # From its schema check.
        cause = " ".join(" ".join(details or [str(error)]).split())[:600] or type(error).__name__
        raise InputError(f"{path}: GNPy cannot use this file: {cause}") from None


@contextmanager
def _simulation(sim_params: PathLike | None) -> Iterator[list[logging.LogRecord]]:
    """Apply simulation settings and collect GNPy's log. Both are global, so both are restored."""
    earlier = dict(SimParams._shared_dict)
    logger, handler = logging.getLogger("gnpy"), BufferingHandler(10**9)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        with _blame(sim_params):
            SimParams.set_params(_document(sim_params) if sim_params else {})
            if (method := SimParams().nli_params.method) != "gn_model_analytic":
                raise InputError(
                    f"the interference method `{method}` is not modeled. "
                    "Set nli_params.method to `gn_model_analytic`."
                )
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        SimParams._shared_dict.update(earlier)
