"""JAX on three hosts, started with the script and the commands of docs/devices.md."""

import fcntl
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from doc_examples import BLOCK
from hosts import NAMES, Hosts

HERE = Path(__file__).parent
PATHS = {"PYTHONPATH": os.pathsep.join([str(HERE), *sys.path])}
# Only a hang takes this long.
PATIENCE = 90
# At exit JAX waits for a lost process, and one that is cut off waits for the coordinator: 100 s by default.
BRIEF_SHUTDOWN = """\
import functools, jax
jax.distributed.initialize = functools.partial(
    jax.distributed.initialize, shutdown_timeout_seconds=5, heartbeat_timeout_seconds=20
)
"""


def documented(text):
    [block] = [
        code for *_, code in BLOCK.findall((HERE / "../../docs/devices.md").read_text()) if text in code
    ]
    return block


def wait_until(hosts, is_done):
    deadline = time.monotonic() + PATIENCE
    while not is_done():
        assert time.monotonic() < deadline, hosts.logs()
        time.sleep(0.1)


def findings(hosts, file):
    path = hosts.folder / file
    wait_until(hosts, path.exists)
    return json.loads(path.read_text())


def has_ended(hosts, name):
    with (hosts.folder / f"{name}.lock").open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    command = [sys.executable, "-c", "import host_training; host_training.record('alone')"]
    variables = PATHS | {"JAX_PLATFORMS": "ferrule", "JAX_NUM_CPU_DEVICES": "6"}
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, timeout=PATIENCE)
    result = json.loads((folder / "alone.trained").read_text())
    assert result["losses"][-1] < result["losses"][0]
    assert result["devices"] == list(range(6))
    return result


@pytest.fixture
def hosts(tmp_path):
    hosts = Hosts(tmp_path)
    try:
        hosts.connect()
        yield hosts
    finally:
        hosts.close()


def train_as_one_process(hosts, alone, command):
    """Returns mpiexec, whose processes go on training."""
    script = BRIEF_SHUTDOWN + documented("jax.distributed.initialize(")
    (hosts.folder / "train.py").write_text(
        script + "import host_training\nhost_training.train_until_failure()\n"
    )
    mpiexec = hosts.start(command, FERRULE_HEARTBEAT_TIMEOUT="5", **PATHS)
    for name in NAMES:
        assert findings(hosts, f"{name}.trained") == alone
    return mpiexec


def expect_failure(hosts, name, lost):
    failure = findings(hosts, f"{name}.failed")
    assert failure["error"].startswith("UNAVAILABLE")
    assert f"cannot go on: {lost} died or cannot be reached: no heartbeat came for 5 s" in failure["error"]
    assert failure["local"] == 2
    wait_until(hosts, lambda: has_ended(hosts, name))


def test_a_host_whose_link_is_cut_is_named(hosts, alone):
    train_as_one_process(hosts, alone, documented("third python train.py"))
    hosts.cut("second")
    for name in ("first", "third"):
        expect_failure(hosts, name, "process 1 on second")
    expect_failure(hosts, "second", "process 0 on first and process 2 on third")


def test_a_host_that_is_killed_is_named(hosts, alone):
    mpiexec = train_as_one_process(hosts, alone, documented("setsid"))
    hosts.kill("third")
    for name in ("first", "second"):
        expect_failure(hosts, name, "process 2 on third")
    wait_until(hosts, mpiexec.poll)
