"""The search for the best launch and settings.

`optimize` reaches its Jacobians through these files, in this order:

1. `optimization.py` lists the steps, and starts a `LocalSearch`.
2. `local.py` turns the `Problem` into a nonlinear `Program`, and calls `solve`.
3. `solvers/__init__.py` picks a solver by the number of variables.
4. `solvers/slsqp.py` runs SciPy, which asks the program for values and Jacobians.
5. `solvers/program.py` defines the `Linearization` that holds both.
6. `problem.py` makes it in `Problem.linearize`, by differentiating `outputs_at`.
7. `cascade/forward.py` is the link's forward model, which `outputs_at` calls.

Throughout, a *point* is the vector of all variables. The *terms* are the values that an objective
gives, such as each channel's GSNR, and the *score* is their least value or minus their spread. A
limit's *slack* is how far a point lies inside it.
"""
