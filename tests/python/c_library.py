"""Builds and calls the folders that `--emit c` writes."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np

AARCH64 = "aarch64-linux-gnu"
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def aarch64_tools():
    """The commands that compile and that emulate."""
    prefix = Path(os.environ["FERRULE_ENV"], "opt", "aarch64")
    sysroot = prefix / "aarch64-conda-linux-gnu" / "sysroot"
    (gcc,) = prefix.glob("lib/gcc/aarch64-conda-linux-gnu/*")
    compiler = ["clang", "--no-default-config", "--target=aarch64-conda-linux-gnu", "-fuse-ld=lld"]
    return (
        [*compiler, f"--sysroot={sysroot}", f"--gcc-install-dir={gcc}", "-static-libgcc"],
        ["qemu-execve-aarch64", "-cpu", "cortex-a53", "-L", sysroot],
    )


def build(source, *folders, target=None, flags=()):
    """Returns the command that runs the program."""
    compiler, emulator = aarch64_tools() if target == AARCH64 else (["clang"], [])
    program = source.with_suffix("")
    parts = [part for folder in folders for part in (f"-I{folder}", *folder.glob("lib*.a"))]
    run(*compiler, *STRICT, source, *parts, "-lpthread", "-lm", *flags, "-o", program)
    return [*emulator, program]


def run_example(command, folder, arguments, like, *words):
    """Returns results of the types of `like`."""
    paths = [folder / f"array{i}" for i in range(len(arguments) + len(like))]
    for argument, path in zip(arguments, paths, strict=False):
        path.write_bytes(np.asarray(argument).tobytes())
    run(*command, *words, *paths, cwd=folder)
    return [
        np.frombuffer(path.read_bytes(), model.dtype).reshape(model.shape)
        for path, model in zip(paths[len(arguments) :], map(np.asarray, like), strict=True)
    ]


class Options(ctypes.Structure):
    _fields_ = (
        ("weights_path", ctypes.c_char_p),
        ("weights", ctypes.c_char_p),
        ("weights_bytes", ctypes.c_size_t),
        ("threads", ctypes.c_int),
        ("memory", ctypes.c_void_p),
        ("memory_bytes", ctypes.c_size_t),
    )


class Failure(ctypes.Structure):
    _fields_ = (("code", ctypes.c_int), ("message", ctypes.c_char * 512))


class LibraryError(Exception):
    pass


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


class Library:
    """A model's library as a shared object. The object that `create` returns is an instance."""

    def __init__(self, model, folder, **options):
        self.bounds = model.emit_c(folder, **options)
        self.folder = folder
        archive = ["-Wl,--whole-archive", folder / "libmodel.a", "-Wl,--no-whole-archive"]
        run(
            "clang",
            "-shared",
            *archive,
            "-Wl,--gc-sections,-z,defs",
            "-lpthread",
            "-lm",
            "-o",
            folder / "model.so",
        )
        self.functions = ctypes.CDLL(folder / "model.so")
        self.functions.model_memory_bytes.restype = self.functions.model_memory_used.restype = ctypes.c_size_t

    def attempt(self, name, *arguments):
        failure = Failure()
        if code := self.functions[f"model_{name}"](*arguments, ctypes.byref(failure)):
            assert failure.code == code
            raise LibraryError(f"{code}: {failure.message.decode()}")

    def create(self, **options):
        return Instance(self, Options(**{"weights_path": bytes(self.folder / "model.weights")} | options))


class Instance:
    def __init__(self, library, options):
        self.library, self.options, self.handle = library, options, ctypes.c_void_p()
        library.attempt("create", ctypes.byref(options), ctypes.byref(self.handle))

    def __del__(self):
        self.library.functions.model_destroy(self.handle)

    def reset(self):
        self.library.attempt("reset", self.handle)

    def memory_used(self):
        return self.library.functions.model_memory_used(self.handle)

    def __call__(self, sizes, arguments, like):
        """Returns results of the dtypes and ranks of `like`."""
        sizes = (ctypes.c_int64 * len(sizes))(*sizes)
        arguments = [np.asarray(argument, order="C") for argument in arguments]
        results = []
        for array, model in enumerate(map(np.asarray, like), len(arguments)):
            shape = (ctypes.c_int64 * model.ndim)()
            self.library.attempt("shape", self.handle, sizes, array, shape, None)
            results.append(np.empty(list(shape), model.dtype))
        self.library.attempt("call_list", self.handle, sizes, pointers(arguments), pointers(results))
        return results


def assert_close(found, expected, tolerance=1e-4):
    for one, other in zip(found, map(np.asarray, expected), strict=True):
        assert (one.shape, one.dtype) == (other.shape, other.dtype)
        if other.dtype.kind in "biu":
            np.testing.assert_array_equal(one, other)
        else:
            scale = np.abs(other[np.isfinite(other)]).max(initial=1)
            np.testing.assert_allclose(one, other, rtol=0, atol=tolerance * scale)
