"""Many cheap, dependent steps."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .registry import Case, State, case, integers, normal


@case("loops")
def adaptive_ode() -> Case:
    """Step-size-controlled Bogacki-Shampine on a chain of 32 driven, damped pendulums."""

    def rhs(t: Array, y: Array) -> Array:
        angle, speed = y[:32], y[32:]
        pull = jnp.roll(angle, 1) + jnp.roll(angle, -1) - 2 * angle
        return jnp.concatenate([speed, pull - jnp.sin(angle) - 0.5 * speed + 0.2 * jnp.cos(t)])

    def step(state: State) -> State:
        t, dt, y = state
        dt = jnp.minimum(dt, 400.0 - t)
        k1 = rhs(t, y)
        k2 = rhs(t + dt / 2, y + dt / 2 * k1)
        k3 = rhs(t + 0.75 * dt, y + 0.75 * dt * k2)
        new = y + dt * (2 * k1 + 3 * k2 + 4 * k3) / 9
        k4 = rhs(t + dt, new)
        error = jnp.linalg.norm(dt * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - k4 / 8)) / 1e-5
        t, y = lax.cond(error <= 1, lambda: (t + dt, new), lambda: (t, y))
        return t, dt * jnp.clip(0.9 * error ** (-1 / 3), 0.2, 2.0), y

    def solve(y: Array) -> Array:
        return lax.while_loop(lambda s: s[0] < 400.0, step, (0.0, 0.01, y))[2]

    return solve, (normal(0, 64, scale=0.3),)


@case("loops")
def kalman_filter() -> Case:
    move = (np.eye(6) * 0.99 + np.eye(6, k=3) * 0.1).astype(np.float32)
    see = np.eye(3, 6, dtype=np.float32)

    def step(state: State, seen: Array) -> tuple[State, Array]:
        mean, cov = move @ state[0], move @ state[1] @ move.T + 0.01 * jnp.eye(6)
        factor = jax.scipy.linalg.cho_factor(see @ cov @ see.T + 0.5 * jnp.eye(3))
        gain = jax.scipy.linalg.cho_solve(factor, see @ cov).T
        mean = mean + gain @ (seen - see @ mean)
        cov = cov - gain @ see @ cov
        return (mean, (cov + cov.T) / 2), mean

    return lambda ys: lax.scan(step, (jnp.zeros(6), jnp.eye(6)), ys)[1], (normal(1, 5000, 3),)


@case("loops")
def langevin_sampler() -> Case:
    """Unadjusted Langevin steps on a logistic regression, with fresh noise each step."""

    def sample(x: Array, labels: Array) -> Array:
        def log_density(w: Array) -> Array:
            logits = x @ w
            return jnp.sum(labels * logits - jnp.logaddexp(0.0, logits)) - w @ w / 2

        def step(state: State, _: None) -> tuple[State, Array]:
            w, key = state
            key, now = jax.random.split(key)
            w = w + 0.005 * jax.grad(log_density)(w) + 0.1 * jax.random.normal(now, w.shape)
            return (w, key), w

        return lax.scan(step, (jnp.zeros(8), jax.random.key(0)), None, length=4000)[1]

    return sample, (normal(2, 100, 8), integers(3, 2, 100).astype(np.float32))


@case("loops")
def hmm_gradient() -> Case:
    def log_likelihood(moves: Array, emits: Array, symbols: Array) -> Array:
        moves, emits = jax.nn.log_softmax(moves), jax.nn.log_softmax(emits)

        def step(alpha: Array, symbol: Array) -> tuple[Array, Array]:
            alpha = jax.nn.logsumexp(alpha[:, None] + moves, axis=0) + emits[:, symbol]
            norm = jax.nn.logsumexp(alpha)
            return alpha - norm, norm

        return lax.scan(step, jnp.zeros(12), symbols)[1].mean()

    args = (normal(4, 12, 12), normal(5, 12, 20), integers(6, 20, 5000))
    return jax.value_and_grad(log_likelihood, (0, 1)), args


@case("loops")
def edit_distance() -> Case:
    def distance(a: Array, b: Array) -> Array:
        def fill_row(i: Array, table: Array) -> Array:
            def fill_cell(j: Array, table: Array) -> Array:
                swap = table[i - 1, j - 1] + (a[i - 1] != b[j - 1])
                gap = jnp.minimum(table[i - 1, j], table[i, j - 1]) + 1
                return table.at[i, j].set(jnp.minimum(swap, gap))

            return lax.fori_loop(1, 301, fill_cell, table)

        edge = jnp.arange(301)
        table = jnp.zeros((301, 301), jnp.int32).at[0].set(edge).at[:, 0].set(edge)
        return lax.fori_loop(1, 301, fill_row, table)[-1]

    return distance, (integers(7, 4, 300), integers(8, 4, 300))


@case("loops")
def policy_rollout_gradient() -> Case:
    """Back-propagation through 2,000 steps of a small controller on a stable plant."""

    def cost(w1: Array, w2: Array, gusts: Array) -> Array:
        def step(x: Array, gust: Array) -> tuple[Array, Array]:
            push = jnp.tanh(jnp.tanh(x @ w1) @ w2)
            x = 0.9 * x + 0.05 * jnp.concatenate([x[2:], push - jnp.sin(x[:2])]) + gust
            return x, x @ x + 0.1 * push @ push

        return lax.scan(step, jnp.ones(4), gusts)[1].mean()

    args = (normal(9, 4, 32, scale=0.2), normal(10, 32, 2, scale=0.1), normal(11, 2000, 4, scale=0.1))
    return jax.value_and_grad(cost, (0, 1)), args


@case("loops")
def gru_sequence() -> Case:
    def run(wx: Array, wh: Array, xs: Array) -> Array:
        def step(h: Array, x: Array) -> tuple[Array, Array]:
            xr, xz, xn = jnp.split(x @ wx, 3)
            hr, hz, hn = jnp.split(h @ wh, 3)
            reset, keep = jax.nn.sigmoid(xr + hr), jax.nn.sigmoid(xz + hz)
            h = (1 - keep) * jnp.tanh(xn + reset * hn) + keep * h
            return h, h

        return lax.scan(step, jnp.zeros(32), xs)[1]

    return run, (normal(12, 16, 96, scale=0.2), normal(13, 32, 96, scale=0.1), normal(14, 5000, 16))


@case("loops")
def shortest_paths() -> Case:
    def dijkstra(weights: Array) -> Array:
        def settle(_: Array, state: State) -> State:
            distance, done = state
            node = jnp.argmin(jnp.where(done, jnp.inf, distance))
            return jnp.minimum(distance, distance[node] + weights[node]), done.at[node].set(True)

        def from_source(source: Array) -> Array:
            start = jnp.full(256, jnp.inf).at[source].set(0.0)
            return lax.fori_loop(0, 256, settle, (start, jnp.zeros(256, bool)))[0]

        return lax.map(from_source, jnp.arange(32))

    return dijkstra, (np.abs(normal(15, 256, 256)) + 0.01,)
