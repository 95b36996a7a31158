"""Trains a data-parallel model on four devices, and writes what it saw to FOLDER/PROCESS.json.

Usage: distributed_training.py FOLDER [PORT]. With a port, the processes of mpiexec share the devices.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental import multihost_utils

from training import train

folder, *port = sys.argv[1:]
processes = int(os.environ["PMI_SIZE"]) if port else 1
jax.config.update("jax_platforms", "ferrule")
jax.config.update("jax_num_cpu_devices", 4 // processes)
if port:
    # JAX's own CPU client would otherwise listen on the machine's public address.
    jax.config.update("jax_cpu_collectives_implementation", None)
    address = f"127.0.0.1:{port[0]}"
    jax.distributed.initialize(
        address,
        processes,
        int(os.environ["PMI_RANK"]),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )

losses = [value for value, _ in itertools.islice(train(), 50)]
ids = np.array([device.id for device in jax.local_devices()])
shift = jax.pmap(lambda x: jax.lax.ppermute(x, "i", [(i, (i + 1) % 4) for i in range(4)]), "i")
report = {
    "losses": [float(value) for value in losses],
    "owners": [device.process_index for device in jax.devices()],
    "local": ids.tolist(),
    "gathered": multihost_utils.process_allgather(ids, tiled=True).tolist(),
    "shifted": np.asarray(shift(ids)).tolist(),
}
Path(folder, f"{jax.process_index()}.json").write_text(json.dumps(report))
