"""Measures what varying sizes cost.

    ./dev run python benchmarks/varying.py [general] [smollm2] [whisper] [finetune]

`general` times MiniLM's general code beside code for each exact shape. The others run transformers under
torch.compile beside eager PyTorch, check the results, and fail if any operator of a step falls back.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import ferrule.torch
import peers

NEW_TOKENS, ROUNDS = 48, 3
WHOLE = {"require_full_compilation": True}


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def texts(batch: int, length: int) -> peers.Inputs:
    shape = (batch, length)
    return np.random.default_rng(0).integers(1000, 30000, shape), np.ones(shape, np.int64)


def general() -> None:
    example = tuple(map(torch.from_numpy, texts(2, 8)))
    sizes = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=512)}
    module = peers.build(peers.Case("", peers.MINILM, ()))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.pt2"
        torch.export.save(torch.export.export(module, example, dynamic_shapes=[sizes, sizes]), path)
        model = ferrule.load(path)
        model(*texts(3, 20))
        model(*texts(16, 250))
        print(f"{'shape':>8}{'exact ms':>10}{'general ms':>12}{'ratio':>8}{'first call, ms more':>22}")
        for batch, length in [(1, 32), (4, 16), (1, 128), (8, 40), (4, 128), (16, 256)]:
            exact, given = ferrule.load(path), texts(batch, length)
            np.testing.assert_allclose(model(*given), exact(*given), atol=1e-5)
            rounds = range(max(7, 4000 // (batch * length)))
            pairs = [(seconds(exact, *given), seconds(model, *given)) for _ in rounds]
            unseen = [texts(batch, length - step) for step in range(1, 8)]
            extra = statistics.median(seconds(model, *x) - seconds(model, *x) for x in unseen)
            own, shared = (1e3 * statistics.median(times) for times in zip(*pairs, strict=True))
            ratio = statistics.median(b / a for a, b in pairs)
            print(f"{f'{batch}x{length}':>8}{own:10.1f}{shared:12.1f}{ratio:8.2f}{1e3 * extra:22.1f}")


def describe_compiles() -> str:
    reports = ferrule.torch.reports()
    segments = [segment for report in reports for segment in report.segments]
    return f"{len(reports)} graphs, {sum(segment.variants for segment in segments)} compiles"


@torch.no_grad()
def generation(name: str, model: Any, inputs: dict[str, Any]) -> None:
    def generate(forward: Any, count: int = NEW_TOKENS) -> Any:
        model.forward = forward
        return model.generate(**inputs, min_new_tokens=count, max_new_tokens=count, do_sample=False)

    eager, compiled = model.forward, torch.compile(model.forward, backend="ferrule", options=WHOLE)
    first = seconds(generate, compiled, 4)
    unseen = seconds(generate, compiled)
    torch.testing.assert_close(generate(compiled), generate(eager))
    pairs = [(seconds(generate, eager), seconds(generate, compiled)) for _ in range(ROUNDS)]
    rates = [NEW_TOKENS / statistics.median(times) for times in zip(*pairs, strict=True)]
    print(f"{name}: first call {first:.0f} s; {describe_compiles()}")
    print(f"  tokens a second: eager {rates[0]:.1f}, Ferrule {rates[1]:.1f}")
    print(f"  Ferrule at unseen lengths: {NEW_TOKENS / unseen:.1f}")


def smollm2() -> None:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(name)(
        "A compiler is a program that", return_tensors="pt"
    )
    generation("SmolLM2-135M", model, dict(prompt))


def whisper() -> None:
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        "openai/whisper-tiny", dtype=torch.float32
    )
    features = torch.randn(1, 80, 3000, generator=torch.Generator().manual_seed(0))
    generation("whisper-tiny", model, {"input_features": features, "language": "en"})


def finetune() -> None:
    # Random numbers are PyTorch's to draw, so dropout would run there.
    options = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(peers.MINILM, **options).train()
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3)
    random = np.random.default_rng(0)

    def step(forward: Any, batch: dict[str, Any]) -> list[Any]:
        optimiser.zero_grad()
        forward(**batch).loss.backward()
        return [parameter.grad for parameter in model.parameters()]

    compiled, times = torch.compile(model, backend="ferrule", options=WHOLE), []
    for _ in range(24):
        lengths = torch.from_numpy(random.integers(8, 64, random.integers(4, 9)))
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        tokens = torch.from_numpy(texts(*mask.shape)[0])
        batch = {"input_ids": tokens * mask, "attention_mask": mask.long(), "labels": lengths % 2}
        times.append((seconds(step, model, batch), seconds(step, compiled, batch)))
        torch.testing.assert_close(step(compiled, batch), step(model, batch), rtol=1e-3, atol=1e-4)
        optimiser.step()
    eager, own = (1e3 * statistics.median(each) for each in zip(*times, strict=True))
    print(f"MiniLM on {len(times)} ragged batches: {describe_compiles()}")
    print(f"  median step: eager {eager:.0f} ms, Ferrule {own:.0f} ms")


MEASURES = {measure.__name__: measure for measure in (general, smollm2, whisper, finetune)}

if __name__ == "__main__":
    for wanted in sys.argv[1:] or MEASURES:
        torch.compiler.reset()
        MEASURES[wanted]()
