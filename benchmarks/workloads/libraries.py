"""Real libraries, whose loop bodies hold thousands of tiny ops. Each is imported only when it is used."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, case, integers, normal


def solve_ode(field: Any, solver: Any, start: Array, end: float, args: Any, **options: Any) -> Array:
    import diffrax

    tolerance = 1e-8 if start.dtype == jnp.float64 else 1e-5
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(field),
        solver,
        0.0,
        end,
        None,
        start,
        args,
        saveat=diffrax.SaveAt(ts=jnp.linspace(0, end, 50)),
        stepsize_controller=diffrax.PIDController(tolerance, tolerance),
        **options,
    )
    return jnp.asarray(solution.ys)


def predator_and_prey(rates: Array, **options: Any) -> Array:
    import diffrax

    def field(t: Array, y: Array, a: Array) -> Array:
        return jnp.stack([a[0] * y[0] - a[1] * y[0] * y[1], a[3] * y[0] * y[1] - a[2] * y[1]])

    return solve_ode(field, diffrax.Tsit5(), jnp.ones(2, rates.dtype), 100.0, rates, **options)


RATES = np.array([1.1, 0.4, 0.4, 0.1], np.float32)


@case("libraries")
def diffrax_tsit5() -> Case:
    return predator_and_prey, (RATES,)


@case("libraries")
def diffrax_ensemble() -> Case:
    return jax.vmap(predator_and_prey), (RATES + normal(0, 64, 4, scale=0.01),)


@case("libraries")
def diffrax_checkpointed_adjoint_f64() -> Case:
    return jax.grad(lambda rates: predator_and_prey(rates).sum()), (RATES.astype(np.float64),)


@case("libraries")
def diffrax_backsolve_adjoint_f64() -> Case:
    import diffrax

    def loss(rates: Array) -> Array:
        return predator_and_prey(rates, adjoint=diffrax.BacksolveAdjoint()).sum()

    return jax.grad(loss), (RATES.astype(np.float64),)


@case("libraries")
def diffrax_stiff_f64() -> Case:
    """Robertson's reactions, by an implicit method."""
    import diffrax

    def field(t: Array, y: Array, k: Array) -> Array:
        a, b, c = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
        return jnp.stack([c - a, a - b - c, b])

    def run(k: Array) -> Array:
        return solve_ode(field, diffrax.Kvaerno5(), jnp.array([1.0, 0.0, 0.0]), 1e4, k)

    return run, (np.array([0.04, 3e7, 1e4]),)


@case("libraries")
def diffrax_neural_ode_gradient() -> Case:
    import diffrax

    def field(t: Array, y: Array, w: list[Array]) -> Array:
        return w[2] @ jnp.tanh(w[1] @ jnp.tanh(w[0] @ y)) - 0.1 * y

    def loss(w: list[Array], starts: Array) -> Array:
        return jnp.mean(jax.vmap(lambda y: solve_ode(field, diffrax.Tsit5(), y, 5.0, w))(starts) ** 2)

    weights = [normal(0, 32, 4, scale=0.5), normal(1, 32, 32, scale=0.2), normal(2, 4, 32, scale=0.2)]
    return jax.grad(loss), (weights, normal(3, 16, 4))


@case("libraries")
def diffrax_sde() -> Case:
    import diffrax

    def run(start: Array) -> Any:
        noise = diffrax.VirtualBrownianTree(0.0, 10.0, 1e-3, (), jax.random.key(0))
        terms: Any = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, y, _: jnp.sin(t) - y),
            diffrax.ControlTerm(lambda t, y, _: 0.3 * jnp.cos(y), noise),
        )
        return diffrax.diffeqsolve(terms, diffrax.Heun(), 0.0, 10.0, 0.02, start).ys

    return run, (np.float32(1),)


def numpyro_nuts(model: Any, steps: int, *data: Array) -> Any:
    from numpyro.infer import NUTS

    kernel = NUTS(model, step_size=0.05, adapt_step_size=False, adapt_mass_matrix=False)
    state = kernel.init(jax.random.key(0), 0, model_args=data)
    return lax.scan(lambda s, _: (kernel.sample(s, data, {}), s.z), state, length=steps)[1]


@case("libraries")
def numpyro_hierarchical_f64() -> Case:
    """NUTS on eight groups with a common mean."""
    import numpyro
    import numpyro.distributions as dist

    def model(y: Array, sigma: Array) -> None:
        mean = numpyro.sample("mean", dist.Normal(0, 5))
        spread = numpyro.sample("spread", dist.HalfCauchy(5))
        with numpyro.plate("groups", 8):
            offset = numpyro.sample("offset", dist.Normal(0, 1))
            numpyro.sample("y", dist.Normal(mean + spread * offset, sigma), obs=y)

    data = normal(0, 8, scale=10).astype(np.float64), np.linspace(9, 18, 8)
    return lambda y, sigma: numpyro_nuts(model, 50, y, sigma), data


@case("libraries")
def numpyro_logistic() -> Case:
    import numpyro
    import numpyro.distributions as dist

    def model(x: Array, y: Array) -> None:
        w = numpyro.sample("w", dist.Normal(jnp.zeros(16), 1))
        numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

    return lambda x, y: numpyro_nuts(model, 50, x, y), (normal(0, 500, 16), integers(1, 2, 500))


@case("libraries")
def blackjax_chains() -> Case:
    """Eight chains of NUTS under `vmap`, on a correlated Gaussian."""
    import blackjax

    def run(root: Array, starts: Array) -> Any:
        sampler = blackjax.nuts(lambda x: -jnp.sum((root @ x) ** 2) / 2, 0.2, jnp.ones(10))

        def chain(start: Array, key: Array) -> Any:
            def step(state: Any, key: Array) -> Any:
                return sampler.step(key, state)[0], state.position

            return lax.scan(step, sampler.init(start), jax.random.split(key, 30))[1]

        return jax.vmap(chain)(starts, jax.random.split(jax.random.key(0), 8))

    return run, (np.eye(10, dtype=np.float32) + normal(0, 10, 10, scale=0.1), normal(1, 8, 10))


def fit(optimiser: Any, loss: Any, parameters: Any, steps: int) -> Any:
    import optax

    def step(carry: Any, _: None) -> Any:
        parameters, state = carry
        value, gradient = jax.value_and_grad(loss)(parameters)
        extra = {"value": value, "grad": gradient, "value_fn": loss}
        updates, state = optax.with_extra_args_support(optimiser).update(gradient, state, parameters, **extra)
        return (optax.apply_updates(parameters, updates), state), value

    return lax.scan(step, (parameters, optimiser.init(parameters)), length=steps)[1]


@case("libraries")
def optax_adamw() -> Case:
    """A small network, with clipping and a schedule."""
    import optax

    def run(weights: list[Array], x: Array, y: Array) -> Any:
        def loss(w: list[Array]) -> Array:
            return jnp.mean((jnp.tanh(jnp.tanh(x @ w[0] + w[1]) @ w[2] + w[3]) @ w[4] - y) ** 2)

        adamw = optax.adamw(optax.warmup_cosine_decay_schedule(0.0, 3e-3, 20, 200))
        return fit(optax.chain(optax.clip_by_global_norm(1.0), adamw), loss, weights, 200)

    shapes = [(4, 32), (32,), (32, 32), (32,), (32, 1)]
    weights = [normal(i, *shape, scale=0.2) for i, shape in enumerate(shapes)]
    return run, (weights, normal(5, 64, 4), normal(6, 64, 1))


@case("libraries")
def optax_lbfgs_f64() -> Case:
    import optax

    def rosenbrock(x: Array) -> Array:
        return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return lambda x: fit(optax.lbfgs(), rosenbrock, x, 100), (np.zeros(20),)


def rollout(bodies: str, actuators: str, steps: int, batch: int = 0) -> Case:
    import mujoco
    from mujoco import mjx

    host = mujoco.MjModel.from_xml_string(
        f"""<mujoco><option timestep="0.004" iterations="4" ls_iterations="6"/>
        <worldbody>{bodies}</worldbody><actuator>{actuators}</actuator></mujoco>"""
    )
    model, start = mjx.put_model(host), mjx.make_data(host)

    def run(controls: Array) -> Any:
        def step(data: Any, control: Array) -> Any:
            data = mjx.step(model, data.replace(ctrl=control))
            return data, data.qpos

        return lax.scan(step, start, controls)[1]

    if batch:
        return jax.vmap(run), (normal(0, batch, steps, host.nu),)
    return run, (normal(0, steps, host.nu),)


def arm(batch: int, steps: int) -> Case:
    """Six links with joint limits and no contacts."""
    link = """<body pos="0.2 0 0"><joint name="j{}" axis="{}" range="-40 40" damping="0.5"/>
        <geom type="capsule" fromto="0 0 0 0.2 0 0" size="0.03" contype="0"/>"""
    bodies = "".join(link.format(i, ("0 1 0", "0 0 1")[i % 2]) for i in range(6)) + "</body>" * 6
    return rollout(bodies, "".join(f'<motor joint="j{i}"/>' for i in range(6)), steps, batch)


@case("libraries")
def mjx_arm() -> Case:
    return arm(batch=0, steps=200)


@case("libraries")
def mjx_arm_batch() -> Case:
    return arm(batch=64, steps=20)


@case("libraries")
def mjx_quadruped() -> Case:
    """A free body with four jointed legs lands on the floor."""
    leg = """<body pos="{x} {y} 0"><joint name="hip{i}" axis="0 1 0" range="-30 30"  damping="2"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.04" contype="0" conaffinity="0"/>
        <body pos="0 0 -0.2"><joint name="knee{i}" axis="0 1 0" range="-30 30" damping="2"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.04" conaffinity="0"/></body></body>"""
    corners = [(x, y) for x in (-0.3, 0.3) for y in (-0.2, 0.2)]
    legs = "".join(leg.format(i=i, x=x, y=y) for i, (x, y) in enumerate(corners))
    bodies = f"""<geom type="plane" size="5 5 0.1"/><body pos="0 0 0.46"><freejoint/>
        <geom type="box" size="0.3 0.2 0.02" contype="0" conaffinity="0"/>{legs}</body>"""
    motors = "".join(f'<motor joint="{joint}{i}"/>' for joint in ("hip", "knee") for i in range(4))
    return rollout(bodies, motors, 100)
