"""The `jax_plugins` entry point. Unless JAX_PLATFORMS names Ferrule, nothing is loaded or changed."""

import contextlib
import functools
import logging
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from ferrule._jax_private import GPU_PLATFORM, PLATFORM, PLATFORMS, backend
from ferrule._library import library_path, nvidia_folders

TESTED_JAX_VERSIONS = ("0.10", "0.11", "0.12")

_logger = logging.getLogger("ferrule")


def initialize() -> None:
    """Called by JAX just before it starts its back ends."""
    asked = os.environ.get("JAX_PLATFORMS", "")
    if _selected_platforms() == ["cpu"] and asked.split(",")[0] == PLATFORM and "numpyro" in sys.modules:
        # NumPyro's scripts begin with `set_platform("cpu")`, which only means that they want no accelerator.
        # That call only sets `jax_platforms`, so it cannot be told from a script that asks for XLA.
        _logger.warning(
            "The program has set JAX's platforms to 'cpu', as numpyro.set_platform does. It runs on the "
            "CPU with Ferrule, which JAX_PLATFORMS names. Set JAX_PLATFORMS=cpu to use XLA."
        )
        jax.config.update("jax_platforms", asked)
    platforms = _selected_platforms()
    if PLATFORM in platforms or GPU_PLATFORM in platforms:
        _check_jax_version(jax.__version__)
        if "cpu" not in platforms:
            # JAX gives Python callbacks their arguments as arrays of its own CPU client.
            jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
    elif not set(PLATFORMS).isdisjoint(_platforms_at_launch()):
        _logger.warning(
            "JAX_PLATFORMS named Ferrule, but the program has since set JAX's platforms to %r, so it runs "
            "without Ferrule. Remove that setting to use Ferrule.",
            ",".join(platforms),
        )
    backend.register_platform(PLATFORM, _make_client)
    backend.register_platform(GPU_PLATFORM, _make_gpu_client)


def _selected_platforms() -> list[str]:
    return (jax.config.values["jax_platforms"] or "").split(",")


def _platforms_at_launch() -> list[str]:
    """Scripts often overwrite the variable in `os.environ`."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"(?:^|\0)JAX_PLATFORMS=([^\0]*)", Path("/proc/self/environ").read_bytes()):
            return os.fsdecode(found[1]).split(",")
    return []


def _check_jax_version(version: str) -> None:
    if ".".join(version.split(".")[:2]) not in TESTED_JAX_VERSIONS:
        _logger.warning(
            "Ferrule is tested with JAX %s, and this is JAX %s. Some features may not work.",
            ", ".join(TESTED_JAX_VERSIONS),
            version,
        )


def _make_client() -> Any:
    if PLATFORM not in _selected_platforms():
        raise RuntimeError(f"Ferrule starts only where JAX_PLATFORMS names it, as in 'cpu,{PLATFORM}'")
    client = backend.make_client(library_path(), {"device_count": _device_count()})
    _enable_features()
    return client


def _make_gpu_client() -> Any:
    if GPU_PLATFORM not in _selected_platforms():
        raise RuntimeError(f"Ferrule uses a GPU only where JAX_PLATFORMS names {GPU_PLATFORM}")
    options = {"device": "gpu", "library_path": ":".join(nvidia_folders())}
    client = backend.make_client(library_path(), options, GPU_PLATFORM)
    _enable_features()
    return client


def _device_count() -> int:
    """As many as JAX's CPU client has."""
    configured: int = jax.config.values["jax_num_cpu_devices"]
    if configured > 0:
        return configured
    flags = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    return int(flags[-1]) if flags else 1


@functools.cache
def _enable_features() -> None:
    from ferrule import _ffi, _mjx, _sigint
    from ferrule._jax_private import callbacks, dlpack, lowering, sharding

    features: dict[str, Callable[[], None]] = {
        "buffer donation": backend.enable_donation,
        "the persistent compile cache": backend.enable_compile_cache,
        "its kernels in jax.profiler": backend.enable_profiler,
        "standing for the CPU in jax_platform_name and jax.export": backend.enable_cpu_as_default,
        "its own message about layouts": backend.explain_layouts,
        "linear algebra and debug printing": lowering.enable_cpu_lowerings,
        "loading linear algebra without SciPy": lowering.skip_scipy_lapack,
        "the CPU's branch of lax.platform_dependent": lowering.enable_cpu_branches,
        "programs exported for the CPU": lowering.enable_cpu_exports,
        "its own message about Pallas": lowering.explain_pallas,
        "Python callbacks": callbacks.enable_callbacks,
        "quick arguments for callbacks": callbacks.shorten_callbacks,
        "buffer_callback": callbacks.enable_buffer_callbacks,
        "custom_partitioning": sharding.enable_custom_partitioning,
        "inspect_array_sharding": sharding.enable_inspection,
        "DLPack export": dlpack.enable_export,
        "DLPack import": dlpack.enable_import,
        "jax.ffi": _ffi.enable,
        "MuJoCo MJX": _mjx.enable,
        "Ctrl-C": _sigint.watch,
    }
    for feature, enable in features.items():
        try:
            enable()
        except Exception as error:
            _logger.warning("Ferrule runs without %s on JAX %s: %r", feature, jax.__version__, error)
