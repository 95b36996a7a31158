"""What a host does in test_hosts.py. It leaves its findings in files of the current folder."""

import fcntl
import hashlib
import itertools
import json
import os
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from training import train


def tell(name, value):
    """The file appears whole."""
    Path(f"{name}.part").write_text(json.dumps(value))
    Path(f"{name}.part").rename(name)


def record(name):
    steps = list(itertools.islice(train(), 10))
    weights = b"".join(np.asarray(array).tobytes() for array in steps[-1][1])
    ids = np.array([device.id for device in jax.local_devices()])
    findings = {
        "losses": [float(value) for value, _ in steps],
        "weights": hashlib.sha256(weights).hexdigest(),
        "devices": multihost_utils.process_allgather(ids, tiled=True).tolist(),
    }
    tell(f"{name}.trained", findings)


def train_until_failure():
    name = os.uname().nodename
    # Held until this process ends.
    fcntl.flock(os.open(f"{name}.lock", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    increment = jax.jit(lambda x: x + 1).lower(1).compile()
    record(name)
    try:
        for value, _ in train():
            value.block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        tell(f"{name}.failed", {"error": str(error), "local": int(increment(1))})
        raise
