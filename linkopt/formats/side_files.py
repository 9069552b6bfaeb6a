"""The files that a calibrated link names: the models that were learned, and its posterior."""

from pathlib import Path

from edfa_jax.files.guard import check_writable
from edfa_jax.files.kinds import digest
from edfa_jax.files.output import write_file
from edfa_jax.models.base import GainModel
from linkopt.cascade.link import Link
from linkopt.cascade.posterior import Posterior


def with_side_files(link: Link, path: Path) -> Link:
    """Write what a calibration left in memory beside `path`, and give the link that names it.

    Each name holds a checksum, so a later calibration replaces nothing that a result still names.
    """
    posterior = link.calibration.posterior
    if not isinstance(posterior, Posterior):
        return link
    check_writable(path)  # Nothing can lie beside a pipe.

    def written(content: bytes, suffix: str) -> Path:
        side = path.resolve().with_name(f"{path.stem}.{digest(content)[:8]}{suffix}")
        write_file(side, content, checked=True)
        return side

    stated = [getattr(element, "model", None) for element in link.elements]
    models = dict.fromkeys(model for model in stated if isinstance(model, GainModel))
    files = {model: written(model.content(), ".safetensors") for model in models}
    elements = [
        element.replace(model=files[model]) if model in files else element
        for element, model in zip(link.elements, stated, strict=True)
    ]
    calibration = link.calibration.replace(posterior=written(posterior.content, ".posterior"))
    return link.replace(elements=elements, calibration=calibration)
