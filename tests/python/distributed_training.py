"""Trains a data-parallel model on four devices, and writes what it saw to FOLDER/PROCESS.json.

Usage: distributed_training.py FOLDER [PORT]. With a port, the processes of mpiexec share the devices.
"""

import json
import os
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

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


@jax.jit
def step(weights, inputs, targets):
    def loss(weights):
        return jnp.mean((jnp.tanh(inputs @ weights[0]) @ weights[1] - targets) ** 2)

    value, gradients = jax.value_and_grad(loss)(weights)
    return value, [w - 0.1 * g for w, g in zip(weights, gradients, strict=True)]


def place(array, spec):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, spec), array.__getitem__)


mesh = Mesh(jax.devices(), ["data"])
random = np.random.default_rng(0)
weights = [place(random.standard_normal(shape, np.float32) / 10, P()) for shape in [(96, 128), (128, 4)]]
batch = [place(random.standard_normal((32, width), np.float32), P("data")) for width in (96, 4)]
losses = []
for _ in range(50):
    value, weights = step(weights, *batch)
    losses.append(value)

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
