"""JAX in several processes. tests/client/processes has the failures of participants."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

MPIEXEC = Path(__file__).parents[1] / "loopback_mpiexec"
TRAINING = Path(__file__).with_name("distributed_training.py")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def test_two_processes_train_to_the_losses_of_one(tmp_path):
    def train(*launcher, port=(), **variables):
        command = [*launcher, sys.executable, TRAINING, tmp_path, *port]
        subprocess.run(command, env=os.environ | variables, check=True, timeout=600)
        return [json.loads(path.read_text()) for path in sorted(tmp_path.glob("*.json"))]

    [alone] = train(FERRULE_MPI_LIBRARY="/absent")
    assert alone["losses"][-1] < alone["losses"][0] / 2
    reports = train(MPIEXEC, "-n", "2", port=[free_port()], MPIR_CVAR_NOLOCAL="1")
    shared = {"losses": alone["losses"], "owners": [0, 0, 1, 1], "gathered": [0, 1, 2, 3]}
    assert reports == [
        {**shared, "local": [0, 1], "shifted": [3, 0]},
        {**shared, "local": [2, 3], "shifted": [1, 2]},
    ]


@pytest.mark.parametrize(
    ("library", "message"),
    [("", "must be started by MPICH's mpiexec"), ("/absent", "need MPICH"), ("libm.so.6", "is not MPICH")],
)
def test_a_missing_launcher_or_library_is_reported(library, message):
    code = "import ferrule._jax_private.backend as b, ferrule; "
    code += "b.make_client(ferrule.library_path(), {'num_nodes': 2})"
    environment = os.environ | {"FERRULE_MPI_LIBRARY": library}
    result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert message in result.stderr
