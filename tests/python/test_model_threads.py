"""Models among the host's threads: PyTorch's settings, small stacks and forks. Each needs a new process."""

import os
import subprocess
import sys
import textwrap

PRELUDE = """
import os, pathlib, signal, threading, time, warnings
import numpy as np, ferrule
warnings.simplefilter("ignore")

def in_new_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]

def holds_in_child(condition):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(not condition()))
    return os.waitpid(child, 0)[1] == 0
"""


def run(script, folder, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_segments_follow_pytorchs_threads_and_leave_their_float_mode(tmp_path):
    script = """
    import torch, ferrule.torch
    x = torch.from_numpy(np.ones(1 << 21, np.float32))
    module = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sigmoid())
    compiled = ferrule.torch.compile(torch.export.export(module, (x,)), require_full_compilation=True)

    def times():
        tasks = pathlib.Path("/proc/self/task").iterdir()
        return {task.name: int((task / "schedstat").read_text().split()[0]) for task in tasks}

    def busy_threads():
        compiled(x)
        time.sleep(0.5)
        before = times()
        for _ in range(20):
            compiled(x)
        return sum(spent > before.get(name, 0) for name, spent in times().items())

    for count in (1, 3):
        torch.set_num_threads(count)
        assert (found := (busy_threads(), in_new_thread(busy_threads))) == (count, count), found
    assert (torch.from_numpy(np.full(1 << 20, 1e-40, np.float32)) * 2).view(torch.int32).all()
    expected = compiled(x).numpy()
    assert holds_in_child(lambda: np.array_equal(compiled(x).numpy(), expected))
    """
    run(script, tmp_path, OMP_NUM_THREADS="6", OPENBLAS_NUM_THREADS="1")


def test_loading_and_calling_need_little_stack(tmp_path):
    script = """
    import torch, ferrule.torch
    depth, t = 60, "tensor<?xf32>"
    def function(i, op):
        return f"func.func @f{i}(%x: {t}) -> {t} {{ %y = {op} return %y : {t} }} "
    calls = "".join(function(i, f"func.call @f{i + 1}(%x) : ({t}) -> {t}") for i in range(depth))
    last = function(depth, f"stablehlo.negate %x : {t}")
    pathlib.Path("calls.mlir").write_text(calls.replace("@f0", "@main") + last)

    source = "def nested(x: Tensor) -> Tensor:\\n"
    for i in range(1, depth):
        source += f"{' ' * i}x = x + 1\\n{' ' * i}if bool(x.sum() > 0):\\n"
    source += f"{' ' * depth}x = x + 1\\n return x\\n"
    torch.jit.CompilationUnit(source).nested.save("nested.pt")

    x = torch.ones(4, 65_000)
    wide = torch.nn.Sequential(torch.nn.Softmax(1), torch.nn.Flatten(0))
    torch.export.save(torch.export.export(wide, (x,)), "wide.pt2")
    live = ferrule.torch.compile(torch.export.export(wide, (x,)))

    def use_all():
        ones = np.ones(3, np.float32)
        assert (ferrule.load("calls.mlir")(ones) == -1).all()
        for options in ({"min_block_size": 1}, {"fallback_ops": ["aten::sum"]}):
            model = ferrule.load("nested.pt", **options)
            assert (model(ones) == depth + 1).all() and str(model.report())
            model.save("nested.ferrule")
            assert (ferrule.load("nested.ferrule")(ones) == depth + 1).all()
        return ferrule.load("wide.pt2")(x.numpy()), live(x).numpy()

    threading.stack_size(128 << 10)
    np.testing.assert_allclose(in_new_thread(use_all), 1 / 65_000, rtol=1e-5)
    """
    run(script, tmp_path)


def test_a_child_calls_a_model_that_other_threads_were_compiling_and_running(tmp_path):
    script = """
    t = "tensor<?xf32>"
    steps = "".join(f"%v{i + 1} = stablehlo.sine %v{i} : {t}\\n" for i in range(8))
    pathlib.Path("sines.mlir").write_text(f"func.func @main(%v0: {t}) -> {t} {{\\n{steps}return %v8 : {t} }}")
    model = ferrule.load("sines.mlir")
    call = lambda size: not model(np.zeros(size, np.float32)).any()
    call(1)
    done = False

    def keep_calling(step):
        size = 1
        while not done:
            call(size := size + step)

    threads = [threading.Thread(target=keep_calling, args=(step,)) for step in (0, 100)]
    for thread in threads:
        thread.start()
    try:
        assert all(holds_in_child(lambda: call(1) and call(50)) for _ in range(25))
    finally:
        done = True
    """
    run(script, tmp_path)
