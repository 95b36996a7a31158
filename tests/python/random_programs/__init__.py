"""Seeded JAX programs, compared with XLA:CPU or with what must hold exactly. See docs/testing.md."""
