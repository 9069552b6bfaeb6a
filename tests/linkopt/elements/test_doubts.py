"""A link says when it leans on an unknown unit, or on a model that fitted poorly."""

from dataclasses import replace

import edfa_jax
import linkopt


def warnings_of(model, unit):
    amplifier = linkopt.Amplifier(model=model, unit=unit, gain_db=18, noise_figure_db=5)
    channels = linkopt.Channels(first_thz=192, spacing_ghz=100, count=30)
    link = linkopt.Link(channels, [linkopt.Fiber(length_km=90), amplifier])
    return " ".join(linkopt.evaluate(link).warnings)


def test_an_unknown_unit_and_a_poor_fit_are_named():
    model = edfa_jax.load("lumentum-roadm20")
    assert "unknown unit" in warnings_of(model, None)
    poor = replace(model, info=model.info.model_copy(update={"provenance": {"cautions": ["poor"]}}))
    said = warnings_of(poor, "rdm1-co1-preamp")
    assert ("unknown unit" in said, "with a warning: poor" in said) == (False, True)
