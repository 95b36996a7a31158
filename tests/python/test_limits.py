"""A host with small stacks, or little address space, gets its results."""

import subprocess
import sys

import pytest

SMALL_STACK = """
import threading, jax, jax.numpy as jnp, numpy as np
from concurrent.futures import ThreadPoolExecutor
random = np.random.default_rng(0)
square, rows = random.standard_normal((120, 120), np.float32), random.standard_normal((4, 65_000), np.float32)

def everything(square, rows):
    # A program that calls the host runs on its caller's thread.
    rows = jax.pure_callback(lambda x: x, rows, rows)
    image = rows[:, :16384].reshape(4, 16, 32, 32)
    return (jax.nn.softmax(rows), square @ square, jnp.linalg.eigvals(square), jnp.linalg.svd(square),
            jnp.linalg.inv(square), jnp.sort(rows), jnp.fft.fft(rows),
            jax.lax.conv(image, image[:1, :, :3, :3].repeat(16, 0), (1, 1), "SAME"))

lowered = jax.jit(everything).lower(square, rows)
threading.stack_size(128 << 10)
with ThreadPoolExecutor(1) as pool:
    found = pool.submit(lambda: lowered.compile()(square, rows)).result()
threading.stack_size(0)
jax.tree.map(np.testing.assert_array_equal, found, jax.jit(everything)(square, rows))
"""

LITTLE_ADDRESS_SPACE = """
import resource, jax.numpy as jnp, numpy as np
(jnp.ones(40000) * 2).block_until_ready()
for millions in (60, 50, 40) if FREED_FIRST else ():
    jnp.ones(millions * 10**6).block_until_ready()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
limit = used + ((100 if FREED_FIRST else 800) << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for millions in (60, 50, 40):
    jnp.ones(millions * 10**6).block_until_ready()
assert (jnp.arange(3.0) + 1).tolist() == [1, 2, 3]
assert np.allclose(jnp.linalg.inv(2 * jnp.eye(300)), np.eye(300) / 2)
"""

LESS_THAN_THE_COMPILERS_STACK = """
import resource, jax.numpy as jnp
jnp.ones(40000).block_until_ready()
limit = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
assert (jnp.arange(3.0) + 1).tolist() == [1, 2, 3]
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-2000:]


def test_a_thread_with_a_small_stack_compiles_and_runs():
    run(SMALL_STACK)


@pytest.mark.parametrize("freed_first", [False, True])
def test_freed_arrays_leave_room_under_a_limit(freed_first):
    run(f"FREED_FIRST = {freed_first}\n{LITTLE_ADDRESS_SPACE}")


def test_compiling_makes_do_with_a_smaller_stack():
    run(LESS_THAN_THE_COMPILERS_STACK)
