"""The `jax_plugins` entry point. Unless JAX_PLATFORMS names Ferrule, nothing is loaded or changed."""

import functools
import logging
import os
import re
from collections.abc import Callable
from typing import Any

import jax

from ferrule import _jax_private
from ferrule._jax_private import GPU_PLATFORM, PLATFORM
from ferrule._library import library_path, nvidia_folders

TESTED_JAX_VERSIONS = ("0.10", "0.11", "0.12")

_logger = logging.getLogger("ferrule")


def initialize() -> None:
    """Called by JAX just before it starts its back ends."""
    platforms = _selected_platforms()
    if PLATFORM in platforms or GPU_PLATFORM in platforms:
        _check_jax_version(jax.__version__)
        if "cpu" not in platforms:
            # JAX gives Python callbacks their arguments as arrays of its own CPU client.
            jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
    _jax_private.register_platform(PLATFORM, _make_client)
    _jax_private.register_platform(GPU_PLATFORM, _make_gpu_client)


def _selected_platforms() -> list[str]:
    return (jax.config.values["jax_platforms"] or "").split(",")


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
    client = _jax_private.make_client(library_path(), {"device_count": _device_count()})
    _enable_features()
    return client


def _make_gpu_client() -> Any:
    if GPU_PLATFORM not in _selected_platforms():
        raise RuntimeError(f"Ferrule uses a GPU only where JAX_PLATFORMS names {GPU_PLATFORM}")
    options = {"device": "gpu", "library_path": ":".join(nvidia_folders())}
    client = _jax_private.make_client(library_path(), options, GPU_PLATFORM)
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

    features: dict[str, Callable[[], None]] = {
        "buffer donation": _jax_private.enable_donation,
        "linear algebra and debug printing": _jax_private.enable_cpu_lowerings,
        "loading linear algebra without SciPy": _jax_private.skip_scipy_lapack,
        "Python callbacks": _jax_private.enable_callbacks,
        "the persistent compile cache": _jax_private.enable_compile_cache,
        "the CPU's branch of lax.platform_dependent": _jax_private.enable_cpu_branches,
        "programs exported for the CPU": _jax_private.enable_cpu_exports,
        "jax.ffi": _ffi.enable,
        "MuJoCo MJX": _mjx.enable,
        "Ctrl-C": _sigint.watch,
    }
    for feature, enable in features.items():
        try:
            enable()
        except Exception as error:
            _logger.warning("Ferrule runs without %s on JAX %s: %r", feature, jax.__version__, error)
