"""Opening saved and bundled models. A model file holds arrays and JSON, and runs no code."""

import json
from pathlib import Path

import numpy as np
from pydantic import ValidationError
from safetensors import SafetensorError, safe_open

from edfa_jax.errors import InputError, located
from edfa_jax.files.output import PathLike
from edfa_jax.models import registry
from edfa_jax.models.base import METADATA_KEY, GainModel
from edfa_jax.models.info import FORMAT_VERSION, Info
from edfa_jax.models.mixed import MixedModel

BUNDLED_FOLDER = Path(__file__).parents[1] / "bundled"
MAX_BYTES = 256 * 2**20
"""A judgment: well above the largest model that training makes, and little enough to read whole."""


def bundled_models() -> list[str]:
    """The names of the models that ship with the package, which `load` takes.

    Example:
        >>> "keopsys-booster" in bundled_models()
        True
    """
    return sorted(path.stem for path in BUNDLED_FOLDER.glob("*.safetensors"))


def locate(model: PathLike) -> Path:
    """The file of a bundled name or a path. For a file named like a bundled model: `./name`."""
    if isinstance(model, str) and model in bundled_models():
        return BUNDLED_FOLDER / f"{model}.safetensors"
    if not Path(model).is_file():
        raise InputError(
            f"{model}: there is no such model file. Give the path of a .safetensors file, or a "
            f"bundled name: {', '.join(bundled_models())}."
        )
    return Path(model)


def load(model: PathLike) -> GainModel:
    """Open a saved model, or a bundled one by name. It runs no code from the file.

    Args:
        model: The path of a `.safetensors` file, or one of `bundled_models()`.

    Returns:
        The model. One of an older format predicts what it did.

    Raises:
        InputError: If the file is missing, damaged or of a newer format, or needs a Flax module
            that was not given to `register`.

    Example:
        >>> load("lumentum-roadm20").info.architecture
        'physics'
    """
    path = locate(model)

    def refusal(cause: object) -> InputError:
        return InputError(
            f"{model}: this is not a whole edfa-jax model ({cause}). Copy it again, or make one "
            "with `edfa train`."
        )

    if path.stat().st_size > MAX_BYTES:
        raise refusal(f"it is larger than {MAX_BYTES >> 20} MiB")
    try:
        with safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})[METADATA_KEY])
            newer = description["format_version"] > FORMAT_VERSION
            arrays = {} if newer else {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        info = None if newer else Info.model_validate(description)
    except ValidationError as error:
        first = error.errors()[0]
        raise refusal(
            f"{'.'.join(map(str, first['loc'])) or 'description'}: {first['msg']}"
        ) from None
    except KeyError:
        raise refusal("its header lacks the metadata that edfa-jax writes") from None
    except (SafetensorError, ValueError, TypeError) as error:
        raise refusal(error) from None
    if info is None:
        raise InputError(
            f"{model}: the model has format version {description['format_version']}, which is "
            f"newer than this edfa-jax reads ({FORMAT_VERSION}). Upgrade edfa-jax."
        )
    if info.architecture not in registry.names():
        raise InputError(
            f"{model}: its architecture, `{info.architecture}`, is not built in. A model file "
            "holds no code: in Python, give its Flax module to `edfa_jax.register` first."
        )
    architecture = registry.find(info.architecture)
    with located(str(model)):
        architecture.check_code(arrays)
    try:
        arrays = architecture.migrate(info.format_version, arrays)
        current = _in_present_format(info)
        opened = MixedModel(current, arrays) if info.makes else architecture.open(current, arrays)
        shapes = opened.shapes()
    except InputError as error:
        raise refusal(error) from None
    except (KeyError, ValueError):
        raise refusal("an array is missing or damaged") from None
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape or not np.isfinite(arrays[name]).all():
            raise refusal(f"its array `{name}` is missing or damaged")
    return opened


def _in_present_format(info: Info) -> Info:
    """The description of a file of any format version, as this release would write it."""
    outdated = info.noise_figure_is_outdated or (info.has_noise_figure and info.format_version < 3)
    changes = {"format_version": FORMAT_VERSION, "noise_figure_is_outdated": outdated}
    return info.model_copy(update=changes)
