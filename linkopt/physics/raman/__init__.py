"""Stimulated Raman scattering: the power of each channel and pump along a span.

Along its own direction of travel, the power of each wave i follows

    dP_i/dz = P_i · (-a_i + Σ_j C_ij · P_j)

where a is the loss and C_ij is the Raman gain coefficient over the effective area (Agrawal,
Nonlinear Fiber Optics, chapter 8). `gain` gives the coefficients. `unpumped` integrates the
equations from the input. Backward pumps make them a boundary-value problem, which `collocation`
discretizes and `pumped` solves.
"""
