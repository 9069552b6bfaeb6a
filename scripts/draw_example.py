"""Draw the README's picture: python scripts/draw_example.py."""

from pathlib import Path

import linkopt
from edfa_jax.files.output import write_file
from edfa_jax.reporting.drawing import to_png
from linkopt import plots

ROOT = Path(__file__).parents[1]

result = linkopt.optimize(linkopt.load(ROOT / "linkopt/example.toml"))
figure, (upper, lower) = plots.panels(2, 1.6)
plots.plot_launch(result, upper)
plots.plot_gsnr(result, lower)
plots.legend_above(upper, source=lower)
write_file(ROOT / "docs/example.png", to_png(figure))
