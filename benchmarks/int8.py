"""Times MiniLM with int8 weights and activations beside ONNX Runtime's dynamic int8.

    ./dev bench-int8

Each side quantises the same float32 model with its usual tool, embeddings included. Closeness is the cosine
between an embedding and the float32 one, over some sentences.
"""

import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import onnxruntime.quantization
import torch
import torchao.quantization as ao
from transformers import AutoTokenizer

import ferrule
import peers

CASE = peers.Case.parse(f"traffic/minilm={peers.MINILM}")
SHAPES, ROUNDS, ROUND_SECONDS = [(1, 16), (1, 128), (16, 128)], 7, 0.2
SENTENCES = [
    line
    for line in (Path(__file__).parents[1] / "docs/architecture.md").read_text().split(". ")
    if 40 < len(line) < 400
]


def prepare(folder: Path) -> None:
    peers.prepare(CASE, folder)
    ferrule.load(folder / "model.pt2").save(folder / "float32.ferrule")
    onnxruntime.quantization.quantize_dynamic(folder / "model.onnx", folder / "int8.onnx")
    model = peers.build(CASE)
    ao.quantize_(model, ao.Int8DynamicActivationInt8WeightConfig())
    ao.quantize_(model, ao.Int8WeightOnlyConfig(), lambda module, _: isinstance(module, torch.nn.Embedding))
    example = torch.ones(4, 32, dtype=torch.int64), torch.ones(4, 32, dtype=torch.int64)
    sizes = dict.fromkeys([0, 1], torch.export.Dim.DYNAMIC)
    torch.export.save(torch.export.export(model, example, dynamic_shapes=[sizes, sizes]), folder / "int8.pt2")
    ferrule.load(folder / "int8.pt2", require_full_compilation=True).save(folder / "int8.ferrule")


def median_seconds(call: peers.Call, inputs: peers.Inputs) -> float:
    time.sleep(0.1)  # For the other side's threads to stop spinning.
    times: list[float] = []
    end = time.perf_counter() + ROUND_SECONDS
    while (began := time.perf_counter()) < end or len(times) < 3:
        call(inputs)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def main(folder: Path) -> None:
    if not (folder / "int8.ferrule").exists():
        prepare(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(folder / "int8.onnx", options, ["CPUExecutionProvider"])
    names = [item.name for item in session.get_inputs()]
    ours, exact = ferrule.load(folder / "int8.ferrule"), ferrule.load(folder / "float32.ferrule")
    calls: dict[str, peers.Call] = {
        "ferrule": lambda inputs: ours(*inputs),
        "onnxruntime": lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))[0],
    }

    tokenizer = AutoTokenizer.from_pretrained(CASE.model)
    texts = [
        (tokens.input_ids, tokens.attention_mask)
        for tokens in (tokenizer(s, return_tensors="np") for s in SENTENCES)
    ]
    for name, call in calls.items():
        cosines = [float(np.sum(call(text) * exact(*text))) for text in texts]
        print(f"{name}: cosine to float32 {statistics.mean(cosines):.4f}, at least {min(cosines):.4f}")
    for shape in SHAPES:
        inputs = np.random.default_rng(0).integers(1000, 30000, shape), np.ones(shape, np.int64)
        rounds = [[median_seconds(call, inputs) for call in calls.values()] for _ in range(ROUNDS)]
        own, theirs = 1e3 * np.median(rounds, axis=0)
        print(f"{shape}: ferrule {own:.2f} ms, onnxruntime {theirs:.2f} ms, ratio {theirs / own:.2f}")
    sizes = [(folder / name).stat().st_size / 1e6 for name in ("int8.ferrule", "float32.ferrule")]
    print(f"package: {sizes[0]:.1f} MB, against {sizes[1]:.1f} MB in float32")


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "int8/minilm")
