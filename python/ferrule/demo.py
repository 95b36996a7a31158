"""Runs a Kalman filter on Ferrule and on XLA:CPU, side by side: `python -m ferrule.demo`."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

STEPS = 20_000
# The state is a position and a velocity in three dimensions, of which the position is seen.
MOVE = (0.99 * np.eye(6) + 0.1 * np.eye(6, k=3)).astype(np.float32)
SEE = np.eye(3, 6, dtype=np.float32)
MOVE_NOISE, SEE_NOISE = 0.1, 0.7

Belief = tuple[jax.Array, jax.Array]


def track(sightings: jax.Array) -> jax.Array:
    """Estimates the position at each step from the sightings so far. This is plain JAX."""

    def step(belief: Belief, seen: jax.Array) -> tuple[Belief, jax.Array]:
        mean = jnp.dot(MOVE, belief[0])
        cov = MOVE @ belief[1] @ MOVE.T + MOVE_NOISE**2 * jnp.eye(6)
        factor = jax.scipy.linalg.cho_factor(SEE @ cov @ SEE.T + SEE_NOISE**2 * jnp.eye(3))
        gain = jax.scipy.linalg.cho_solve(factor, SEE @ cov).T
        mean = mean + gain @ (seen - SEE @ mean)
        cov = cov - gain @ SEE @ cov
        return (mean, (cov + cov.T) / 2), mean[:3]

    return jax.lax.scan(step, (jnp.zeros(6), jnp.eye(6)), sightings)[1]


def simulate() -> tuple[np.ndarray, np.ndarray]:
    """Returns a target's true positions, and noisy sightings of them."""
    random = np.random.default_rng(0)
    states = random.normal(0, MOVE_NOISE, (STEPS, 6))
    for i in range(1, STEPS):
        states[i] += MOVE @ states[i - 1]
    positions = states[:, :3]
    return positions, random.normal(positions, SEE_NOISE).astype(np.float32)


def measure(platform: str, sightings: np.ndarray) -> tuple[float, float, np.ndarray]:
    """Returns the seconds to compile, the seconds of the fastest of five runs, and the result."""
    argument = jax.device_put(sightings, jax.devices(platform)[0])
    lowered = jax.jit(track).lower(argument)
    start = time.perf_counter()
    program = lowered.compile()
    compile_time, run_times = time.perf_counter() - start, []
    for _ in range(5):
        start = time.perf_counter()
        estimates = np.asarray(program(argument))
        run_times.append(time.perf_counter() - start)
    return compile_time, min(run_times), estimates


def main() -> None:
    jax.config.update("jax_platforms", "ferrule,cpu")
    positions, sightings = simulate()
    print(f"A Kalman filter follows a target through {STEPS:,} noisy sightings (JAX {jax.__version__}).\n")
    print(f"{'':10}{'compile':>12}{'run':>12}{'RMS error':>12}")
    runs = []
    for label, platform in (("XLA:CPU", "cpu"), ("Ferrule", "ferrule")):
        compile_time, run_time, estimates = measure(platform, sightings)
        error = np.sqrt(np.mean((estimates - positions) ** 2))
        print(f"{label:10}{compile_time * 1e3:9.0f} ms{run_time * 1e3:9.2f} ms{error:12.4f}", flush=True)
        runs.append((run_time, estimates))

    (xla_time, expected), (our_time, found) = runs
    difference = np.abs(found - expected).max() / np.abs(expected).max()
    if not difference < 1e-4:
        sys.exit(f"\nThe results differ by {difference:.1e} of their range, which is more than rounding.")
    print(f"\nThe results agree to {difference:.0e} of their range.")
    print(f"Ferrule runs this at {xla_time / our_time:.1f} times the speed of XLA:CPU.")


if __name__ == "__main__":
    main()
