"""Loop bodies that change one element of a buffer. Their cost must not depend on its size."""

from collections.abc import Callable

from jax import Array, lax

SIZES = (1_000, 100_000)
Update = Callable[[Array, Array], Array]


def slice_update(buffer: Array, at: Array) -> Array:
    return lax.dynamic_update_slice(buffer, at.astype(buffer.dtype)[None], (at,))


def scatter(buffer: Array, at: Array) -> Array:
    # With a vector of indices, this stays a scatter.
    return buffer.at[at[None]].add(1.0)


def under_cond(update: Update) -> Update:
    return lambda buffer, at: lax.cond(at % 3 > 0, update, lambda buffer, _: buffer, buffer, at)


UPDATES: dict[str, Update] = {
    "dynamic_update_slice": slice_update,
    "scatter": scatter,
    "dynamic_update_slice under cond": under_cond(slice_update),
    "scatter under cond": under_cond(scatter),
}
READ_FIRST = " after a read"
NAMES = [*UPDATES, "dynamic_update_slice" + READ_FIRST, "scatter" + READ_FIRST]


def update_loop(name: str) -> Callable[[Array, Array], tuple[Array, Array]]:
    """Returns a function of a buffer and a number of steps."""
    update = UPDATES[name.removesuffix(READ_FIRST)]

    def step(i: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        buffer, total = state
        at = i * 7 % buffer.size
        if name.endswith(READ_FIRST):
            # The old value outlives the write, which tempts a compiler to keep the old buffer.
            total = 0.5 * total + buffer[at]
        return update(buffer, at), total

    return lambda buffer, steps: lax.fori_loop(0, steps, step, (buffer, buffer[0]))
