"""Ferrule compiles tensor programs to native code. JAX uses it when JAX_PLATFORMS names `ferrule`."""

from ferrule._library import library_path

__all__ = ["library_path"]
