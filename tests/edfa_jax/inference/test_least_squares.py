"""The Bayesian least squares, against dense algebra and problems whose truth is known."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.linalg import block_diag

from edfa_jax.inference.noise import Noise, Residuals
from edfa_jax.inference.posterior import Equations, GaussianPosterior, revised_scales
from edfa_jax.inference.prior import Prior, Scales
from edfa_jax.inference.solver import GaussNewton

POSITION = np.linspace(-1, 1, 30)


@pytest.mark.parametrize("members", [1, 3])
def test_eliminating_members_gives_the_dense_posterior_and_its_evidence(members):
    rng, own = np.random.default_rng(0), np.array([1, 3])
    prior = Prior(np.arange(4), own, Scales(np.array([1, 2, 0.5, 1]), np.array([0.3, 0.7])))
    designs, readings = rng.normal(size=(members, 6, 4)), rng.normal(size=(members, 6))
    normals = [a.T @ np.column_stack([a, y]) for a, y in zip(designs, readings, strict=True)]
    doubled = Equations.of(prior, [2 * normal for normal in normals])
    posterior = GaussianPosterior(prior, doubled.without(prior, normals), prior.default)

    dense = np.hstack([np.vstack(designs), block_diag(*designs[:, :, own])])
    scale = np.append(prior.default.shared, np.tile(prior.default.departure, members))
    covariance = np.linalg.inv(dense.T @ dense + np.diag(scale**-2))
    mean = covariance @ dense.T @ readings.ravel()
    np.testing.assert_allclose(np.append(*posterior.mean), mean, atol=1e-7)
    shared, departures = posterior.errors(100_000, rng)
    np.testing.assert_allclose(np.cov(np.hstack([shared, *departures]).T), covariance, atol=0.004)

    def summed(values):
        return Scales(values[:4], values[4:].reshape(members, 2).sum(0))

    known = 1 - covariance.diagonal() / scale**2
    scales, determined = revised_scales(prior, posterior.equations, prior.default)
    expected = prior.revised(prior.default, summed(mean**2), summed(known))
    np.testing.assert_allclose(np.append(*scales), np.append(*expected), rtol=1e-5)
    assert determined == pytest.approx(known.sum(), rel=1e-5)


class Curved(NamedTuple):
    """Readings are sinh(design @ coefficients), so that a full first step overshoots."""

    prior: Prior

    def residuals(self, records, coefficients, noise):
        return Residuals(records[1] - np.sinh(records[0] @ coefficients), POSITION, noise)

    def normal(self, records, coefficients, noise):
        slopes = np.cosh(records[0] @ coefficients)[..., None] * records[0]
        weights = self.residuals(records, coefficients, noise).weights(np.ones(len(slopes)))
        return weights.normal(slopes, coefficients)

    def misfits(self, records, coefficients, noise):
        return [self.residuals(records, coefficients, noise).misfit(np.ones(len(records[0])))]


def test_the_noise_and_the_scales_are_found_despite_outliers():
    rng = np.random.default_rng(1)
    design = rng.normal(0, 0.2, (40, 30, 40))
    truth = np.append(rng.normal(0, 1, 20), np.zeros(20))
    readings = np.sinh(design @ truth) + rng.normal(0, 0.05, (40, 30)) + rng.normal(0, 0.2, (40, 1))
    readings[::8, 3] += 1
    problem = Curved(Prior.plain(np.arange(40) // 20, np.full(40, 0.3)))
    fit = GaussNewton(problem, [(design, readings)]).solve(Noise(np.ones(30), np.ones(2)))
    assert fit.converged and np.abs(fit.best.shared - truth).max() < 0.02
    assert np.median(fit.noise.channel_db) == pytest.approx(0.05, rel=0.25)
    assert fit.noise.record_db[0] == pytest.approx(0.2, rel=0.25)
    needed, idle = fit.posterior.scales.shared[[0, -1]]
    assert needed == pytest.approx(truth[:20].std(), rel=0.25) and idle < 0.01
