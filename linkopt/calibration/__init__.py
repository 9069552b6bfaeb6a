"""Fitting a link to measurements of the installed line, by Bayesian least squares.

Start at `fitting.calibrate`. docs/field-loop.md describes the method.

- The input: `readings` matches the measurements to the link.
- The model: `priors` lists what may be corrected, `amplifiers` makes the gains learnable,
  `monitors` predicts the readings, and `problem` puts these into the form that the solver takes.
- The fit: `procedure` runs it, with `faults`, `change_points`, `outliers` and `loss_position`.
- The output: `cross_validation`, `experiment_design`, `summary` and `diagnostics` fill a `result`.
"""
