"""The one list of architectures, by name.

Each is imported when it is first asked for, so that `--help` can name them without JAX.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from edfa_jax.errors import InputError, suggest

if TYPE_CHECKING:
    from edfa_jax.models.architecture import Architecture

DEFAULT = "physics"
BUILT_IN = {
    "physics": "edfa_jax.models.physics.architecture:PhysicsArchitecture",
    "mlp": "edfa_jax.models.mlp.architecture:MlpArchitecture",
    "paper": "edfa_jax.models.paper.architecture:PaperArchitecture",
}
"""Where the class of each built-in architecture is found."""
_added: dict[str, "Architecture"] = {}


def names() -> tuple[str, ...]:
    """The architectures that can be trained and opened."""
    return (*BUILT_IN, *_added)


def find(name: str) -> "Architecture":
    """An architecture, with its default options."""
    if name not in names():
        raise InputError(f"there is no architecture `{name}`. {suggest(str(name), names())}")
    return _added[name] if name in _added else resolve_name(BUILT_IN[name])()


def add(name: str, architecture: "Architecture") -> None:
    """Give an architecture a name, for as long as this process runs."""
    if name in BUILT_IN:
        raise InputError(f"`{name}` is a built-in architecture. Choose another name.")
    _added[name] = architecture
