"""The folder of a C library, and what its header promises."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import c_library
from c_library import Library, LibraryError, assert_close, run
from command import answer, ferrule
from test_c_library import factorisations, from_jax, kalman, network, noise, symbolic

BARE = {"PATH": "/usr/bin:/bin"}


def test_the_command_writes_a_folder_that_the_systems_tools_build(tmp_path):
    if not shutil.which("cc", path=BARE["PATH"]):
        pytest.skip("the system has no C compiler")
    model, x = from_jax(tmp_path, kalman, symbolic("n, 3")), noise(40, 3)
    words = ["compile", tmp_path / "model.jax", "--emit", "c", "-o", tmp_path / "first", "--name", "kalman"]
    assert answer(*words, "--max-size", "n=100")["sizes"] == {"n": {"min": 1, "max": 100}}
    folder = (tmp_path / "first").rename(tmp_path / "it was moved")
    names = {"kalman.h", "libkalman.a", "kalman.weights", "example.c", "CMakeLists.txt"}
    assert {path.name for path in folder.iterdir()} == names
    cmake, ninja = shutil.which("cmake"), shutil.which("ninja")
    run(cmake, "-S", folder, "-B", folder / "b", "-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}", env=BARE)
    run(cmake, "--build", folder / "b", env=BARE)
    example = folder / "b" / "example"
    assert_close(c_library.run_example([example], folder, [x], [model(x)]), [model(x)])
    needed = re.findall(r"NEEDED +(\w+)", run("llvm-objdump", "-p", example))
    assert set(needed) <= {"libc", "libm", "libpthread", "ld"}
    run("llvm-strip", example)
    assert example.stat().st_size < 1e6
    (folder / "short").write_bytes(b"12345")
    assert "fit no sizes" in run(example, "short", "out", status=1, cwd=folder)
    assert "[n=N]" in run(example, status=2)


def test_a_static_program_gets_errors_too(tmp_path):
    if not shutil.which("gcc", path=BARE["PATH"]):
        pytest.skip("the system has no gcc")
    from_jax(tmp_path, lambda x: -x, noise(2)).emit_c(tmp_path)
    (tmp_path / "model.weights").unlink()
    for flags, message in [
        ([], "link the program with"),
        (["-Wl,--eh-frame-hdr"], "cannot read the weights"),
    ]:
        run("gcc", "-static", "example.c", "libmodel.a", "-lpthread", "-lm", *flags, cwd=tmp_path, env=BARE)
        assert message in run("./a.out", "x", "y", status=1, cwd=tmp_path)


def test_the_example_asks_for_sizes_that_its_files_do_not_tell(tmp_path):
    model, x = from_jax(tmp_path, lambda x: x.sum(0), symbolic("a, b")), noise(4, 6)
    model.emit_c(tmp_path)
    command = c_library.build(tmp_path / "example.c", tmp_path)
    assert_close(c_library.run_example(command, tmp_path, [x], [x[0]], "a=4"), [x.sum(0)])
    assert "several fit" in run(*command, "array0", "out", status=1, cwd=tmp_path)


def test_two_models_link_together_and_their_calls_ask_the_system_for_nothing(tmp_path):
    from_jax(tmp_path, kalman, symbolic("n, 3")).emit_c(tmp_path / "first", name="first", max_sizes={"n": 50})
    from_jax(tmp_path, factorisations, noise(150, 150)).emit_c(tmp_path / "second", name="second")
    source = Path(shutil.copy(Path(__file__).with_name("c_guarantees.c"), tmp_path))
    wrapped = [
        f"-Wl,--wrap={name}" for name in re.findall(r"^COUNT\((\w+)", source.read_text(), re.MULTILINE)
    ]
    command = c_library.build(source, tmp_path / "first", tmp_path / "second", flags=wrapped)
    counts, null_argument, null_model = run(*command).splitlines()
    in_create, in_calls = map(int, counts.split())
    assert in_create > 0 and in_calls == 0
    assert re.fullmatch(r"3 \S+ is null", null_argument)
    assert null_model == "3 the model is null"


def test_wrong_weights_and_too_little_memory_are_errors(tmp_path):
    x = noise(1, 3, 8, 8)
    from_jax(tmp_path, lambda x: x.ravel() @ noise(192, 500), x).emit_c(tmp_path / "other")
    model = from_jax(tmp_path, network, x)
    library, expected = Library(model, tmp_path / "c"), [model(x)]
    weights = (tmp_path / "c" / "model.weights").read_bytes()
    flipped = bytearray(weights)
    flipped[len(weights) // 2] ^= 1
    for contents, message in [
        (bytes(flipped), "its checksum does not match"),
        (weights[:-1], "shorter"),
        (weights + b"\0", "longer"),
        (b"", "does not hold weights"),
        ((tmp_path / "other" / "model.weights").read_bytes(), "another model"),
    ]:
        (tmp_path / "wrong").write_bytes(contents)
        for options in (
            {"weights_path": bytes(tmp_path / "wrong")},
            {"weights": contents, "weights_bytes": len(contents)},
        ):
            with pytest.raises(LibraryError, match=f"15: .*{message}"):
                library.create(**options)
    with pytest.raises(LibraryError, match="5: cannot read the weights from absent"):
        library.create(weights_path=b"absent")

    # Weights in memory are copied only if they are not aligned.
    room, needs = np.empty(len(weights) + 256, np.uint8), []
    for start in -room.ctypes.data % 128 + np.arange(2):
        room[start : start + len(weights)] = np.frombuffer(weights, np.uint8)
        instance = library.create(weights=room[start:].ctypes.data, weights_bytes=len(weights))
        assert_close(instance([], [x], expected), expected)
        needs.append(instance.memory_used())
    assert needs[0] < needs[1]

    instance = library.create()
    assert_close(instance([], [x], expected), expected)
    used = instance.memory_used()
    block = np.empty(used + 128, np.uint8)
    for start in range(0, 128, 16):
        assert_close(
            library.create(memory=block.ctypes.data + start, memory_bytes=used)([], [x], expected), expected
        )
    memory, outcomes = np.empty(2 * instance.memory_used(), np.uint8), []
    for size in np.linspace(0, memory.size, 200).astype(int):
        try:
            assert_close(
                library.create(memory=memory.ctypes.data, memory_bytes=size)([], [x], expected), expected
            )
            outcomes.append("enough")
        except LibraryError as error:
            outcomes.append(str(error).partition(":")[0])
    assert list(dict.fromkeys(outcomes)) == ["8", "enough"]


def test_names_in_a_model_stay_text(tmp_path):
    keys = ['*/ #error "a\\', "int", "a b", "a-b", "é\n??/", "@N@"]
    model = from_jax(tmp_path, lambda d: {key: d[key] + 1 for key in d}, dict.fromkeys(keys, noise(2)))
    model.emit_c(tmp_path)
    command = c_library.build(tmp_path / "example.c", tmp_path)
    arrays = [noise(2) + i for i in range(len(keys))]
    assert_close(c_library.run_example(command, tmp_path, arrays, arrays), [array + 1 for array in arrays])
    run("clang++", "-fsyntax-only", "-Wall", "-Werror", "-x", "c++", tmp_path / "model.h")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--name", "a-b"], 4, "a library's name is"),
        (["--name", "math"], 4, "would clash"),
        (["--target", "wasm32-wasi"], 4, "expected the target"),
        (["--cpu", "z80"], 4, "not an x86-64 processor"),
        (["--size", "n=-1"], 4, "but n is -1"),
        (["--dry-run"], 2, "excludes"),
    ],
)
def test_bad_options_are_refused(words, status, message, tmp_path):
    from_jax(tmp_path, lambda x: -x, symbolic("n"))
    command = ["compile", tmp_path / "model.jax", "--emit", "c", "-o", tmp_path / "c"]
    assert message in ferrule(*command, *words, status=status)
    assert not (tmp_path / "c").exists()


def test_a_users_own_files_are_not_overwritten(tmp_path):
    from_jax(tmp_path, lambda x: -x, noise(2))
    command = ["compile", tmp_path / "model.jax", "--emit", "c", "-o", tmp_path]
    ferrule(*command)
    archive = (tmp_path / "libmodel.a").read_bytes()
    ferrule(*command)
    assert (tmp_path / "libmodel.a").read_bytes() == archive
    assert "did not write it for other" in ferrule(*command, "--name", "other", status=6)
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    assert "Ferrule did not write it" in ferrule(*command, status=6)
    assert (tmp_path / "CMakeLists.txt").read_text() == "project(mine)"
