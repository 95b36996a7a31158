"""Libraries built on JAX run unmodified, and give the CPU client's results."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from flax import nnx
from numpyro.infer import MCMC, NUTS

from reference import assert_close, run_on


def on_both(function, *args):
    return run_on("ferrule", function, *args), run_on("cpu", function, *args)


def solve_robertson(rates):
    """Robertson's reactions, whose rates span nine orders of magnitude."""

    def kinetics(t, y, rates):
        slow, fast, back = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
        return jnp.stack([back - slow, slow - fast - back, fast])

    return diffrax.diffeqsolve(
        diffrax.ODETerm(kinetics),
        diffrax.Kvaerno5(),
        t0=0.0,
        t1=40.0,
        dt0=1e-4,
        y0=jnp.array([1.0, 0.0, 0.0]),
        args=rates,
        stepsize_controller=diffrax.PIDController(rtol=1e-8, atol=1e-10),
    )


RATES = np.array([0.04, 3e7, 1e4])


def test_diffrax_stiff_solve_and_its_gradient(x64):
    def product(rates):
        end = solve_robertson(rates).ys[0]
        return end[2], end

    found, expected = on_both(jax.jit(jax.grad(product, has_aux=True)), RATES)
    assert_close(found, expected, rtol=1e-6, atol=0)
    np.testing.assert_allclose(found[1], [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-6)


def test_diffrax_reports_a_failed_solve():
    """Equinox raises from a callback inside the compiled program."""

    def solve():
        term = diffrax.ODETerm(lambda t, y, args: -y)
        return diffrax.diffeqsolve(term, diffrax.Euler(), 0.0, 1.0, 0.01, 1.0, max_steps=4).ys

    with pytest.raises(RuntimeError, match="maximum number of solver steps"):
        run_on("ferrule", solve)


def test_numpyro_nuts(x64):
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 3))
    y = x @ [1.0, -2.0, 0.5] + random.normal(0, 0.5, 60)

    def regression(x, y):
        weights = numpyro.sample("weights", dist.Normal(0, 10).expand([3]))
        noise = numpyro.sample("noise", dist.HalfNormal(1))
        numpyro.sample("y", dist.Normal(x @ weights, noise), obs=y)

    def sample():
        mcmc = MCMC(NUTS(regression), num_warmup=300, num_samples=1000, progress_bar=False)
        mcmc.warmup(jax.random.key(0), x, y, collect_warmup=True, extra_fields=["num_steps"])
        first = jax.tree.map(lambda draws: draws[:20], (mcmc.get_samples(), mcmc.get_extra_fields()))
        mcmc.run(jax.random.key(1), x, y)
        return first, mcmc.get_samples()

    (first, draws), (expected_first, expected) = on_both(sample)
    # Adapting the step size amplifies rounding, so only the start of a chain can match draw for draw.
    assert_close(first, expected_first, rtol=1e-6, atol=1e-8)
    for name, reference in expected.items():
        spread = reference.std(0)
        # With some 1,000 effective draws each, these bounds are about four standard errors.
        assert np.all(np.abs(draws[name].mean(0) - reference.mean(0)) < 0.2 * spread)
        np.testing.assert_allclose(draws[name].std(0), spread, rtol=0.15)
    np.testing.assert_allclose(draws["weights"].mean(0), np.linalg.lstsq(x, y)[0], atol=0.02)


class Classifier(nnx.Module):
    def __init__(self, rngs):
        # Normalisation cancels a bias, whose gradient would be rounding noise that Adam scales up.
        self.conv = nnx.Conv(1, 8, (3, 3), use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.out = nnx.Linear(8 * 4 * 4, 4, rngs=rngs)

    def __call__(self, images):
        features = nnx.avg_pool(nnx.gelu(self.norm(self.conv(images))), (2, 2), (2, 2))
        return self.out(self.dropout(features.reshape(len(images), -1)))


def test_flax_training_with_optax():
    random = np.random.default_rng(0)
    labels = random.integers(0, 4, (30, 16), dtype=np.int32)
    patterns = random.normal(size=(4, 8, 8, 1))
    images = random.normal(patterns[labels]).astype(np.float32)

    @nnx.jit
    def step(model, optimizer, images, labels):
        def loss(model):
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        value, gradients = nnx.value_and_grad(loss)(model)
        optimizer.update(model, gradients)
        return value

    def train():
        model = Classifier(nnx.Rngs(0))
        adam = optax.adamw(optax.cosine_decay_schedule(1e-2, 30))
        optimizer = nnx.Optimizer(model, optax.chain(optax.clip_by_global_norm(1.0), adam), wrt=nnx.Param)
        losses = [step(model, optimizer, *batch) for batch in zip(images, labels, strict=True)]
        return losses, jax.tree.leaves(nnx.state(model, nnx.Any(nnx.Param, nnx.BatchStat)))

    found, expected = on_both(train)
    assert_close(found, expected, rtol=1e-3, atol=1e-4)
    assert found[0][-1] < found[0][0] / 5
