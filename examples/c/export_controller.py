"""Writes a model-predictive controller for a pendulum as a C library, for control.c."""

import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp

import ferrule

HORIZON, STEP = 24, 0.05


def errors(torques: jax.Array, state: jax.Array) -> jax.Array:
    """What should be small: the angle from upright and the speed at each step, and the torques."""

    def advance(state: jax.Array, torque: jax.Array) -> tuple[jax.Array, jax.Array]:
        speed = state[1] + STEP * (9.81 * jnp.sin(state[0]) + torque)
        state = jnp.stack([state[0] + STEP * speed, speed])
        return state, state * jnp.array([1.0, 0.2])

    return jnp.concatenate([jax.lax.scan(advance, state, torques)[1].ravel(), 0.05 * torques])


@jax.jit
def control(state: jax.Array, plan: jax.Array) -> dict[str, jax.Array]:
    """Improves the plan by Gauss-Newton steps. Returns its first torque, and the rest for the next call."""

    def improve(_: int, plan: jax.Array) -> jax.Array:
        slopes = jax.jacfwd(errors)(plan, state)
        curvature = slopes.T @ slopes + 1e-3 * jnp.eye(HORIZON)
        return plan - jnp.linalg.solve(curvature, slopes.T @ errors(plan, state))

    plan = jax.lax.fori_loop(0, 3, improve, plan)
    return {"torque": plan[0], "plan": jnp.append(plan[1:], 0.0)}


if __name__ == "__main__":
    exported = jax.export.export(control, platforms=["cpu"])(jnp.zeros(2), jnp.zeros(HORIZON))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "controller.jax")
        path.write_bytes(exported.serialize())
        ferrule.load(path).emit_c(sys.argv[1], name="controller")
