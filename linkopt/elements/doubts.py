"""What a link's user should know about the model behind an amplifier."""

from collections.abc import Iterator

from edfa_jax.models.base import Make
from linkopt.elements.offers import Remark

_LISTED_UNITS = 6


def review_model(make: Make | None, unknown: bool) -> Iterator[Remark]:
    """Say if the unit is not one that was measured, and repeat the cautions of its training."""
    if make is None:
        return
    units = make.info.units
    if unknown:
        listed = ", ".join(units[:_LISTED_UNITS]) + ", ..." * (len(units) > _LISTED_UNITS)
        yield Remark(
            "name no `unit`, so each is an unknown unit of the make and gets its average gain. "
            f"If it was measured, name it: {listed}.",
            gathered=True,
        )
    for caution in make.info.provenance.get("cautions", []):
        yield Remark(f"use a model that was trained with a warning: {caution}", gathered=True)
