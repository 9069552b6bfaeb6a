"""Fitting a link to measurements of the installed line, by Bayesian least squares.

Start at `fitting.calibrate`. docs/field-loop.md describes the method.

- The model: `priors` lists the ordinary corrections and `causes` the large and rare ones, each as
  one of the `terms`. `amplifiers` makes the gains learnable, `monitors` predicts the readings,
  `launches` allows for their noise, and `problem` puts these into the form that the solver takes.
- The readings in time: `history` finds the line's states in each monitor's `series`, `outliers`
  finds broken readings, and `pooling` joins the repeats.
- The fit: `procedure` runs it. `explaining` and `selection` weigh the causes, `loss_position`
  places a loss within its span, and `checks` stops a fit that cannot be right.
- The output: `finishing` fills a `result`, with `cross_validation`, `experiment_design`, `events`,
  `summary` and `diagnostics`.
"""
