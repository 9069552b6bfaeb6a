"""Rebuild the bundled models from the public data sets (see data/README.md).

python scripts/build_bundled.py [DATA_FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import edfa_jax
from edfa_jax.models.storage import BUNDLED_FOLDER

MODELS = {
    "lumentum-roadm20": (
        "ofc2026",
        "Boosters and preamps of Lumentum ROADM-20 nodes, at constant gain.",
        "Measured on the COSMOS testbed by the organizers of the OFC 2026 ML Challenge "
        "(github.com/ofc-ml-challenge/ofc-ml-challenge-data-code, MIT license).",
    ),
    "keopsys-booster": (
        "dtu/single_edfa.csv",
        "One Keopsys booster with no flattening filter, at a constant output of 15 dBm.",
        "Measured by Yankov and Da Ros, Technical University of Denmark "
        "(doi 10.11583/DTU.13135754).",
    ),
}


NETWORKS = ("lumentum-roadm20",)
"""These ship as an `mlp` too."""


def main(folder: Path) -> None:
    for name, (source, description, credit) in MODELS.items():
        data = edfa_jax.read_measurements(folder / source)
        for stem, architecture in [(name, "physics")] + [(f"{name}-mlp", "mlp")] * (
            name in NETWORKS
        ):
            model = edfa_jax.train(data, architecture=architecture)
            provenance = {"description": description, "credit": credit, **model.info.provenance}
            model = replace(model, info=model.info.model_copy(update={"provenance": provenance}))
            model.save(BUNDLED_FOLDER / f"{stem}.safetensors")
            print(stem, model.info.held_out)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared/data")
