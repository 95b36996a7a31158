"""What needs a process of its own: start-up, signals, exit, fork and the persistent cache."""

import os
import shutil
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from ferrule._library import native_path

PRELUDE = """
import os, signal, sys, threading, time
import jax, jax.numpy as jnp, numpy as np
from jax import lax
signal.signal(signal.SIGINT, signal.default_int_handler)
# Ends at once for a negative number, and otherwise never.
spin = jax.jit(lambda x: lax.while_loop(lambda v: v >= 0, lambda v: (v * 3 + 1) % 1000, x))
"""


def run(script, platforms="ferrule", **environment):
    """Returns the lines printed, and the standard error."""
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env=os.environ | {"JAX_PLATFORMS": platforms} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), done.stderr


def test_unless_named_ferrule_is_not_loaded():
    script = """
    print(jax.default_backend(), "libferrule" in open("/proc/self/maps").read())
    try:
        jax.devices("ferrule")
    except RuntimeError as error:
        print("JAX_PLATFORMS" in str(error))
    """
    assert run(script, platforms="")[0] == ["cpu False", "True"]


def test_ferrule_alone_is_quiet_and_needs_no_scipy():
    script = """
    jax.jit(lambda x: jax.debug.print("{}", jnp.linalg.eigvalsh(x)))(np.float32([[2, 0], [0, 1]]))
    print(jax.default_backend(), "scipy.linalg" in sys.modules)
    """
    assert run(script) == (["[1. 2.]", "ferrule False"], "")


@pytest.mark.parametrize(
    ("platforms", "start", "expected"),
    [
        ("ferrule", "jax.config.update('jax_platform_name', 'cpu')", "ferrule"),
        ("ferrule", "jax.devices('cpu'); jax.config.update('jax_platform_name', 'cpu')", "ferrule"),
        ("cpu,ferrule", "jax.config.update('jax_platform_name', 'cpu')", "cpu"),
    ],
)
def test_a_script_that_asks_for_the_cpu_gets_the_first_that_is_named(platforms, start, expected):
    script = f"""
    {start}
    print(jnp.ones(1).device.platform, jax.default_backend(), jax.devices("cpu")[0].platform)
    """
    assert run(script, platforms) == ([f"{expected} {expected} cpu"], "")


@pytest.mark.parametrize(
    "start", ["numpyro.set_platform('cpu')", "jax.config.update('jax_platforms', 'cpu')"]
)
def test_a_numpyro_script_that_asks_for_the_cpu_is_told_that_it_keeps_ferrule(start):
    lines, errors = run(f"import numpyro; {start}; print(jnp.ones(1).device.platform)")
    assert lines == ["ferrule"]
    assert "Set JAX_PLATFORMS=cpu to use XLA" in errors


@pytest.mark.parametrize(
    "start", ["jax.config.update('jax_platforms', 'cpu')", "os.environ['JAX_PLATFORMS'] = 'cpu'"]
)
def test_a_script_that_drops_ferrule_from_the_platforms_is_told_so(start):
    code = (
        f"import os; {start if 'environ' in start else ''}\nimport jax; {start}; print(jax.default_backend())"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "cpu\n"
    assert "runs without Ferrule" in done.stderr


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("jnp.from_dlpack(np.ones(2, np.float32), copy=False).device.platform", "ferrule"),
        ("jax.export.export(jax.jit(jnp.cos))(np.float32(1)).platforms[0]", "cpu"),
    ],
)
def test_the_call_that_starts_the_back_ends_is_treated_like_any_other(first, expected):
    assert run(f"print({first})")[0] == [expected]


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="qemu-x86_64 is not installed")
def test_linear_algebra_runs_on_a_processor_with_avx2_but_no_fma(tmp_path):
    x = np.random.default_rng(0).standard_normal((100, 100))
    x = np.float32(x + x.T)
    (tmp_path / "eigh.jax").write_bytes(jax.export.export(jax.jit(jnp.linalg.eigvalsh))(x).serialize())
    np.save(tmp_path / "x.npy", x)
    command = ["qemu-x86_64", "-cpu", "Haswell,-fma", native_path("bin/ferrule"), "run", "eigh.jax", "x.npy"]
    subprocess.run([*command, "-o", "y.npy"], cwd=tmp_path, check=True, capture_output=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), np.linalg.eigvalsh(x), atol=1e-3)


def test_an_untested_version_warns_once_and_a_broken_hook_costs_one_feature():
    script = """
    jax.__version__ = "0.99.0"
    del jax._src.callback.emit_python_callback
    x = jnp.arange(3)
    print(jax.jit(lambda x: x + 1, donate_argnums=0)(x), x.is_deleted())
    """
    printed, warnings = run(script)
    assert printed == ["[1 2 3] True"]
    version, hook = warnings.splitlines()
    assert "this is JAX 0.99.0" in version
    assert "without Python callbacks" in hook


@pytest.mark.parametrize("first", ["from mujoco import mjx", "jax.devices()"])
def test_mjx_takes_ferrule_for_a_cpu_whichever_starts_first(first):
    script = f"""
    {first}
    import mujoco
    from mujoco import mjx
    host = mujoco.MjModel.from_xml_string("<mujoco><option timestep='0.25'/></mujoco>")
    model = mjx.put_model(host)
    print(model.impl.name, model.opt.timestep, model.opt.timestep.device.platform)
    """
    assert run(script)[0][-1] == "JAX 0.25 ferrule"


@pytest.mark.parametrize(("cores", "threads"), [(1, ""), (2, ""), (2, "48")])
def test_the_pool_stays_on_the_cores_of_the_process_and_results_do_not_depend_on_it(cores, threads):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    script = f"""
    from pathlib import Path
    os.sched_setaffinity(0, {allowed})
    x = np.random.default_rng(0).integers(-4, 5, (20, 300, 300)).astype(np.float32)
    work = lambda x: ((x @ x[0] + x[:, :1]).max(1), (x * x[:, :1]).sum(0), x.cumsum(2))
    for a, b in zip(jax.jit(work)(x), work(x)):
        np.testing.assert_array_equal(a, b)
    time.sleep(0.1)
    tasks = Path("/proc/self/task").iterdir()
    workers = [int(task.name) for task in tasks if (task / "comm").read_text() == "ferrule-worker\\n"]
    print(len(workers) + 1, all(os.sched_getaffinity(worker) <= set({allowed}) for worker in workers))
    """
    count, is_confined = run(script, FERRULE_THREADS=threads)[0][0].split()
    assert int(count) == int(threads) if threads else int(count) <= len(allowed)
    assert is_confined == "True"


def test_ctrl_c_ends_a_wait_in_a_collective():
    script = """
    print(jax.device_count(), (jax.device_put(jnp.arange(3), jax.devices()[2]) + 1).device)
    total = jax.pmap(lambda x: lax.psum(spin(x), "i"), axis_name="i")
    print(total(np.int32([-1, -2, -3])))
    threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        total(np.int32([-1, 1, -3])).block_until_ready()
    except KeyboardInterrupt:
        print(total(np.int32([-1, -1, -1])))
    """
    assert run(script, JAX_NUM_CPU_DEVICES="3")[0] == ["3 ferrule:2", "[-6 -6 -6]", "[-3 -3 -3]"]


def test_ctrl_c_ends_a_loop_on_the_device_and_on_the_caller():
    script = """
    endless = spin.lower(np.int32(1)).compile()
    for _ in range(2):
        # Notebooks install the handler again before each cell.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            endless(np.int32(1)).block_until_ready()
        except KeyboardInterrupt:
            print("interrupted")
        # Short runs make the next one start on this thread.
        print([int(endless(np.int32(-1))) for _ in range(3)])
    """
    assert run(script)[0] == ["interrupted", "[-1, -1, -1]"] * 2


def test_a_wait_ends_with_keyboard_interrupt_and_then_the_loop_is_cancelled():
    script = """
    result = spin(np.int32(1))
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        result.block_until_ready()
    except KeyboardInterrupt as interrupt:
        print(interrupt.__context__)
    try:
        result.block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        print(str(error).split(":")[0])
    """
    assert run(script)[0] == ["None", "CANCELLED"]


def test_a_users_own_handler_leaves_work_running_and_exit_ends_it():
    script = """
    signal.signal(signal.SIGINT, lambda *_: print("ignored"))
    result = spin(np.int32(1))
    time.sleep(0.5)
    signal.raise_signal(signal.SIGINT)
    time.sleep(1.5)
    print(result.is_ready())
    """
    assert run(script)[0] == ["ignored", "False"]


def test_exit_with_queued_work():
    script = """
    f, x = jax.jit(lambda x: jnp.tanh(x @ x)), jnp.ones((400, 400))
    for _ in range(20):
        x = f(x)
    print("done")
    """
    assert run(script)[0] == ["done"]


def test_the_child_of_a_fork_runs_compiled_functions():
    script = """
    f = jax.jit(lambda x: lax.fori_loop(0, 100, lambda _, v: jnp.roll(v, 1) + 1, x).min())
    x = jnp.zeros(1_000_000)
    f(x).block_until_ready()
    if os.fork() == 0:
        print(float(f(x)), flush=True)
        os._exit(0)
    print(os.wait()[1], float(f(x)))
    """
    assert run(script)[0] == ["100.0", "0 100.0"]


def test_the_child_of_a_fork_compiles_although_another_thread_was_compiling():
    script = """
    import warnings
    warnings.simplefilter("ignore")
    backend, device = jax.devices()[0].client, jax.devices()[:1]
    def compile(size):
        t = f"tensor<{size}xf32>"
        steps = "".join(f"%v{i + 1} = stablehlo.sine %v{i} : {t}\\n" for i in range(8))
        text = f"func.func @main(%v0: {t}) -> {t} {{\\n{steps}return %v8 : {t} }}"
        return backend.compile_and_load(text, device, jax._src.compiler.get_compile_options(1, 1))
    def keep_compiling():
        for size in range(100, 10**6):
            if done: return
            compile(size)
    done = False
    compile(1)
    (thread := threading.Thread(target=keep_compiling)).start()
    statuses = set()
    for _ in range(25):
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            [y] = compile(50).execute([jax.device_put(np.zeros(50, np.float32))])
            os._exit(int(np.asarray(y).any()))
        statuses.add(os.waitpid(child, 0)[1])
    done = True
    thread.join()
    print(statuses)
    """
    assert run(script)[0] == ["{0}"]


@pytest.mark.parametrize("setting", [{"OMP_PROC_BIND": "true"}, {"OMP_PLACES": "threads"}])
@pytest.mark.parametrize("cores", [1, 2])
def test_a_thread_that_openmp_has_bound_does_not_confine_the_pool(setting, cores):
    allowed = set(sorted(os.sched_getaffinity(0))[:cores])
    script = f"""
    import ctypes, pathlib
    os.sched_setaffinity(0, {allowed})
    ctypes.CDLL("{sys.prefix}/lib/libgomp.so.1")
    assert len(os.sched_getaffinity(0)) == 1
    jnp.tanh(jnp.ones(1 << 22)).block_until_ready()
    time.sleep(0.1)
    tasks = pathlib.Path("/proc/self/task").iterdir()
    workers = [int(task.name) for task in tasks if (task / "comm").read_text() == "ferrule-worker\\n"]
    print([os.sched_getaffinity(worker) for worker in workers])
    """
    assert run(script, FERRULE_THREADS="", **setting)[0] == [str([allowed] * (len(allowed) - 1))]


def test_the_persistent_cache_serves_a_new_process(tmp_path):
    script = """
    jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and print("hit"))
    print(jax.jit(lambda x: -x * 2)(np.int32(4)))
    """
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert run(script, **cache)[0] == ["-8"]
    assert run(script, **cache)[0] == ["hit", "-8"]
    assert run(script, **cache, FERRULE_DISABLE="fusion")[0] == ["-8"]


def test_native_code_links_where_free_pages_lie_gigabytes_apart():
    script = """
    import ctypes, mmap
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_ssize_t
    size, page = ctypes.c_size_t, mmap.PAGESIZE
    def reserve(length):
        return libc.mmap(None, size(length), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, size(0))
    def compute(n):
        return jax.jit(lambda x: lax.fori_loop(0, 3, lambda i, x: x + n, x) * 2)(np.ones(100, np.float32))[0]
    compute(0)
    # New mappings take the highest gap. Those above the reserved stretch are filled, and then it gets holes.
    spacing = 3 << 30
    stretch = reserve(200 * spacing)
    for length in 1 << 24, 1 << 20, 1 << 16, page:
        while reserve(length) > stretch:
            pass
    for hole in range(200):
        libc.munmap(size(stretch + hole * spacing), size((2 + hole % 2) * page))
    print(all(compute(n) == 2 + 6 * n for n in range(1, 5)))
    """
    assert run(script)[0] == ["True"]
