"""Exports two models for any batch size into a folder, with eight inputs and the framework's results."""

import sys
from pathlib import Path

import jax
import numpy as np
import torch

sys.path.append(str(Path(__file__).resolve().parents[2] / "benchmarks"))
import torch_models

EXAMPLES = 8


def export_perceptron(folder: Path) -> None:
    random = np.random.default_rng(0)
    hidden, output, features = (
        random.standard_normal(s, np.float32) for s in ((16, 32), (32, 4), (EXAMPLES, 16))
    )

    @jax.jit
    def perceptron(inputs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        logits = jax.nn.gelu(inputs["features"] @ hidden) @ output
        return {"logits": logits, "label": logits.argmax(axis=1)}

    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 16"), np.float32)
    (folder / "perceptron.jax").write_bytes(jax.export.export(perceptron)({"features": batch}).serialize())
    features.tofile(folder / "perceptron.input")
    np.asarray(perceptron({"features": features})["logits"]).tofile(folder / "perceptron.expected")


def export_resnet(folder: Path) -> None:
    model = torch_models.load("resnet18")
    torch.export.save(torch_models.export_for_any_batch("resnet18", model), folder / "resnet18.pt2")
    (images,) = torch_models.inputs("resnet18", EXAMPLES)
    images.numpy().tofile(folder / "resnet18.input")
    model(images).numpy().tofile(folder / "resnet18.expected")


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    destination.mkdir(parents=True, exist_ok=True)
    export_perceptron(destination)
    export_resnet(destination)
