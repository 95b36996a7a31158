"""Loops over many scalars or tiny matrices, and loops that update a piece of a big buffer."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, State, case, integers, normal


def reaction_chain(rates: Array, steps: int) -> Array:
    """Twenty-four concentrations, each a scalar of its own."""

    def step(c: list[Array], _: None) -> tuple[list[Array], Array]:
        flows = [rates[i] * c[i] / (1 + c[i - 1] ** 2) for i in range(24)]
        return [c[i] + 0.01 * (flows[i - 1] - flows[i]) for i in range(24)], c[0]

    return lax.scan(step, [jnp.asarray(1 + i / 8, rates.dtype) for i in range(24)], length=steps)[1].sum()


RATES = 1 + normal(0, 24, scale=0.2)


@case("steps")
def many_scalars() -> Case:
    return lambda rates: reaction_chain(rates, 20_000), (RATES,)


@case("steps")
def many_scalars_gradient_f64() -> Case:
    return jax.grad(lambda rates: reaction_chain(rates, 2000)), (RATES.astype(np.float64),)


def attitude_error(gains: Array, torques: Array) -> Array:
    """A rigid body under a PD controller, as a quaternion and an angular velocity."""
    inertia = jnp.array([[2.0, 0.1, 0.0], [0.1, 1.5, 0.2], [0.0, 0.2, 1.0]])

    def step(state: State, disturbance: Array) -> tuple[State, Array]:
        q, w = state
        torque = disturbance - gains[0] * q[1:] - gains[1] * w - jnp.cross(w, inertia @ w)
        w = w + 0.01 * jnp.linalg.solve(inertia, torque)
        q = q + 0.005 * jnp.concatenate([-(q[1:] @ w)[None], q[0] * w + jnp.cross(q[1:], w)])
        q = q / jnp.linalg.norm(q)
        return (q, w), q[1:] @ q[1:]

    return lax.scan(step, (jnp.full(4, 0.5), jnp.zeros(3)), torques)[1].mean()


@case("steps")
def rigid_body_gradient() -> Case:
    return jax.grad(attitude_error), (np.array([4, 2], np.float32), normal(0, 3000, 3))


@case("steps")
def rigid_body_ensemble() -> Case:
    return jax.vmap(attitude_error, (0, None)), (3 + normal(0, 256, 2, scale=0.3), normal(1, 500, 3))


@case("steps")
def riccati_gradient_f64() -> Case:
    def cost(a: Array, b: Array) -> Array:
        def step(p: Array, _: None) -> tuple[Array, None]:
            gain = jnp.linalg.solve(jnp.eye(2) + b.T @ p @ b, b.T @ p @ a)
            return jnp.eye(4) + a.T @ p @ (a - b @ gain), None

        return jnp.trace(lax.scan(step, jnp.eye(4), length=1000)[0])

    return jax.grad(cost), (normal(0, 4, 4, scale=0.4).astype(np.float64), normal(1, 4, 2).astype(np.float64))


@case("steps")
def gillespie_f64() -> Case:
    """Splits a key and draws twice for each event."""

    def event(state: State, _: None) -> tuple[State, Array]:
        key, time, count = state
        key, wait, choice = jax.random.split(key, 3)
        rates = jnp.array([5.0, 0.1 * count, 0.001 * count * (count - 1)])
        time += jax.random.exponential(wait) / rates.sum()
        count += jnp.array([1, -1, -2])[jax.random.choice(choice, 3, p=rates / rates.sum())]
        return (key, time, count), time

    return lambda count: lax.scan(event, (jax.random.key(0), 0.0, count), length=10_000)[1], (np.int64(10),)


@case("steps")
def metropolis() -> Case:
    """One chain on a plane, with a key for each step."""

    def step(x: Array, key: Array) -> tuple[Array, Array]:
        move, accept = jax.random.split(key)
        y = x + 0.5 * jax.random.normal(move, x.shape)
        x = jnp.where(jnp.log(jax.random.uniform(accept)) < (x @ x - y @ y) / 2, y, x)
        return x, x

    return lambda x: lax.scan(step, x, jax.random.split(jax.random.key(0), 5000))[1], (normal(0, 2),)


@case("steps")
def garch_gradient() -> Case:
    """One scalar of state, so that each step waits for the one before."""

    def log_likelihood(p: Array, returns: Array) -> Array:
        def step(variance: Array, r: Array) -> tuple[Array, Array]:
            return p[0] + p[1] * r * r + p[2] * variance, jnp.log(variance) + r * r / variance

        return lax.scan(step, jnp.float32(1), returns)[1].sum()

    return jax.value_and_grad(log_likelihood), (np.array([0.1, 0.1, 0.8], np.float32), normal(0, 50_000))


@case("steps")
def vmapped_gradient() -> Case:
    gains = 3 + normal(0, 256, 2, scale=0.3)
    return jax.vmap(jax.grad(attitude_error), (0, None)), (gains, normal(1, 200, 3))


@case("steps")
def vmapped_newton() -> Case:
    """Kepler's equation, with a number of iterations that differs across the batch."""

    def solve(mean: Array, eccentricity: Array) -> Array:
        def residual(e: Array) -> Array:
            return e - eccentricity * jnp.sin(e) - mean

        def improve(e: Array) -> Array:
            return e - residual(e) / (1 - eccentricity * jnp.cos(e))

        return lax.while_loop(lambda e: jnp.abs(residual(e)) > 1e-5, improve, jnp.float32(np.pi))

    grid = np.linspace(0, 1, 100_000, dtype=np.float32)
    return jax.vmap(solve), (6 * grid[::-1], 0.9 * grid)


@case("steps")
def vmapped_cart_pole() -> Case:
    """Environments with random actions, which reset when the pole falls."""

    def step(state: State, _: None) -> tuple[State, Array]:
        key, s = state
        key, action, reset = jax.random.split(key, 3)
        force = jnp.where(jax.random.bernoulli(action), 10.0, -10.0)
        push = (force + 0.05 * s[3] ** 2 * jnp.sin(s[2])) / 1.1
        spin = (9.8 * jnp.sin(s[2]) - jnp.cos(s[2]) * push) / (0.667 - jnp.cos(s[2]) ** 2 / 22)
        s = s + 0.02 * jnp.array([s[1], push - spin * jnp.cos(s[2]) / 22, s[3], spin])
        fresh = jax.random.uniform(reset, (4,), minval=-0.05, maxval=0.05)
        return (key, jnp.where(jnp.abs(s[2]) > 0.21, fresh, s)), s[0]

    def episode(seed: Array) -> Array:
        return lax.scan(step, (jax.random.key(seed), jnp.zeros(4)), length=200)[1].sum()

    return jax.vmap(episode), (np.arange(256, dtype=np.uint32),)


@case("steps")
def q_learning() -> Case:
    """Reads two rows of a big table, and changes one element if the error is large."""

    def run(table: Array, states: Array, rewards: Array) -> Array:
        def step(table: Array, x: State) -> tuple[Array, Array]:
            (state, following), reward = x
            action = jnp.argmax(table[state])
            error = reward + 0.9 * table[following].max() - table[state, action]
            learnt = table.at[state, action].add(0.1 * error)
            return lax.cond(jnp.abs(error) > 0.1, lambda: learnt, lambda: table), error

        return lax.scan(step, table, (states, rewards))[1]

    return run, (normal(0, 20_000, 8), integers(1, 20_000, 2000, 2), normal(2, 2000))


@case("steps")
def spin_flips() -> Case:
    """Flips a spin of a lattice, reads the energy around it, and keeps the new lattice or the old."""

    def run(spins: Array, sites: Array, thresholds: Array) -> Array:
        def step(spins: Array, x: State) -> tuple[Array, None]:
            (i, j), threshold = x

            def energy(s: Array) -> Array:
                return -s[i, j] * (s[i - 1, j] + s[i, j - 1] + s[(i + 1) % 128, j] + s[i, (j + 1) % 128])

            flipped = spins.at[i, j].multiply(-1)
            return jnp.where(energy(flipped) - energy(spins) < threshold, flipped, spins), None

        return lax.scan(step, spins, (sites, thresholds))[0]

    return run, (np.sign(normal(0, 128, 128)), integers(1, 128, 5000, 2), 3 * np.abs(normal(2, 5000)))


def delay_line(gain: Array, line: Array, signal: Array) -> Array:
    def step(line: Array, x: State) -> tuple[Array, Array]:
        i, sample = x
        echo = line[i * 7 % line.size]
        return line.at[i % line.size].set(jnp.tanh(sample + gain * echo)), echo

    return jnp.sum(lax.scan(step, line, (jnp.arange(signal.size), signal))[1] ** 2)


@case("steps")
def delay_line_gradient() -> Case:
    gradient: Callable[..., Array] = jax.grad(delay_line, (0, 1))
    return gradient, (np.float32(0.7), normal(0, 50_000), normal(1, 2000))


@case("steps")
def replay_buffer() -> Case:
    """Samples a batch from a ring of rows, and then writes a row if it is novel."""

    def run(ring: Array, rows: Array, picks: Array) -> State:
        def step(state: State, x: State) -> tuple[State, Array]:
            (ring, count), (row, pick) = state, x
            novelty = jnp.mean((ring[pick] - row) ** 2)
            stored = ring.at[count % len(ring)].set(row), count + 1
            return jax.tree.map(lambda a, b: jnp.where(novelty > 2, a, b), stored, state), novelty

        return lax.scan(step, (ring, 0), (rows, picks))

    return run, (normal(0, 4096, 32), normal(1, 1000, 32), integers(2, 4096, 1000, 16))


@case("steps")
def leapfrog_wave() -> Case:
    """Two time levels of a string, which trade places."""

    def run(now: Array) -> Array:
        def step(_: Array, state: State) -> State:
            before, now = state
            return now, 2 * now - before + 0.25 * (jnp.roll(now, 1) - 2 * now + jnp.roll(now, -1))

        return jnp.asarray(lax.fori_loop(0, 1000, step, (now, now))[1])

    return run, (normal(0, 8192),)
