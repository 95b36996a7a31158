"""The benchmarks' programs give the CPU client's results."""

import jax
import numpy as np
import pytest

import updates
from measure import agree
from reference import assert_matches_cpu, run_on
from workloads import CASES, precision

# XLA takes minutes to compile all the libraries' programs. test_libraries.py covers the other libraries.
SOME_LIBRARIES = ["libraries/blackjax_chains", "libraries/mjx_arm", "libraries/optax_lbfgs_f64"]


@pytest.mark.parametrize("name", [name for name in CASES if "libraries/" not in name] + SOME_LIBRARIES)
def test_workload(name):
    with precision(name):
        function, arguments = CASES[name]()
        found, expected = (run_on(platform, jax.jit(function), *arguments) for platform in ("ferrule", "cpu"))
    assert agree(jax.tree.leaves(found), jax.tree.leaves(expected))


@pytest.mark.parametrize("name", updates.NAMES)
def test_update_loop(name):
    assert_matches_cpu(updates.update_loop(name), np.arange(100, dtype=np.float32), 250)


def test_agree_notices_differences():
    x = np.linspace(1, 2, 8, dtype=np.float32)
    assert agree([x * np.float32(1.0001)], [x])
    assert not agree([x * np.float32(1.01)], [x])
    assert not agree([np.where(x > 1.9, np.nan, x)], [x])
    assert not agree([x.astype(np.float64)], [x])
    assert not agree([np.arange(1000, 1004)], [np.arange(1001, 1005)])
    assert not agree([x], [x, x])


def test_demo(capsys):
    from ferrule import demo

    demo.main()
    assert "The results agree" in capsys.readouterr().out
