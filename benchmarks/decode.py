"""Times text generation by Ferrule beside llama.cpp, and beside the limit that memory bandwidth sets.

    ./dev bench-decode [FILTER] [--model NAME] [--llama-bench PATH]
                       [--at-least speed=1.2,prompt=1.0,limit=0.7] [--memory-at-most 1.3]

`speed` (64 single-token steps after a prompt of 128) and `prompt` (warm) are Ferrule's rate over llama.cpp's.
`limit` is the bytes that a step must read, each second, over the read bandwidth. `memory` is peak resident
size over the packed weights plus the cache. Logits are checked against the same model in eager PyTorch.

Build llama-bench from llama.cpp's source for this processor, since conda-forge's has no AVX.
"""

import argparse
import json
import os
import pickle
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from peers import new_process, targets

PROMPT, UNSEEN, STEPS, ROUNDS = 128, 77, 64, 3
# Rounding activations to bfloat16, or to int8 in blocks of 32, gave 0.03 to 0.09; a lost matrix, 0.16 and up.
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.12, "int8": 0.12, "int4": 0.12}
GGUF_TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
TEXT = "The train to the coast leaves at {} in the morning, so bring a warm coat and something to eat. "


def export(name: str, kind: str, folder: Path) -> None:
    """Writes the export, and last of all eager's logits and the sizes."""
    import torch
    from transformers import AutoTokenizer

    import language_models

    def packed(weight: Any) -> int:
        halved = 2 if kind == "int4" else 1
        return weight.numel() // halved + weight.scale.nbytes if hasattr(weight, "qdata") else weight.nbytes

    model, text = language_models.load(name, kind), "".join(TEXT.format(hour) for hour in range(1, 13))
    tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids[:, : PROMPT + STEPS]
    logits = model(tokens, use_cache=False).logits[0].float().numpy()
    expected = {end: logits[end - 1] for end in (UNSEEN, PROMPT + 1, *range(PROMPT, PROMPT + STEPS + 1, 16))}

    program = language_models.export(model)
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program, folder / "model.pt2")

    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    depth = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    length = min(language_models.CACHE_LENGTH, config.max_position_embeddings)
    cache = 2 * config.num_hidden_layers * heads * length * depth * (2 if kind == "bfloat16" else 4)
    dense = [part for part in model.modules() if not isinstance(part, torch.nn.Embedding)]
    read = sum(packed(weight) for part in dense for weight in part.parameters(recurse=False))
    read += cache * (PROMPT + STEPS // 2) // length
    facts = {"tokens": tokens.numpy(), "expected": expected, "is_llama": model.config.model_type == "llama"}
    facts |= {"read": read, "needed": sum(map(packed, model.parameters())) + cache}
    (folder / "facts.pickle").write_bytes(pickle.dumps(facts))


def write_gguf(name: str, kind: str, path: Path) -> None:
    """Only for timing: it has no vocabulary, and the rotary embedding is not converted."""
    import gguf

    import language_models

    model, writer = language_models.load(name, "float32"), gguf.GGUFWriter(path.with_suffix(".part"), "llama")
    config = model.config
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(language_models.CACHE_LENGTH)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, weight in model.named_parameters():
        stored = gguf.GGMLQuantizationType[GGUF_TYPES[kind] if weight.ndim == 2 else "F32"]
        data = gguf.quants.quantize(weight.numpy(), stored)
        writer.add_tensor(names.get_name(key, (".weight", ".bias")), data, raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    path.with_suffix(".part").rename(path)


def llama_rate(options: argparse.Namespace, folder: Path, prompt: int, steps: int) -> float:
    flags = f"-o json -r 1 -ngl 0 -t {options.threads} -p {prompt} -n {steps} -d {PROMPT - prompt}".split()
    output = subprocess.check_output([options.llama_bench, "-m", folder / "model.gguf", *flags])
    return float(json.loads(output)[0]["avg_ts"])


def bandwidth(threads: int) -> float:
    """Bytes a second, at best, as the threads multiply a matrix of 1 GiB by a vector."""
    matrix, best = np.ones((2**16, 2**12), np.float32), 0.0
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(8):
            began = time.monotonic()
            list(pool.map(lambda rows: np.dot(rows, matrix[0]), np.array_split(matrix, threads)))
            best = max(best, matrix.nbytes / (time.monotonic() - began))
    return best


def apart(function: Any, *arguments: Any) -> Any:
    with new_process() as process:
        return process.submit(function, *arguments).result()


def measure(kind: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    """Runs in a fresh process, which waits while the others take their turns."""
    import ferrule

    facts, errors = pickle.loads((folder / "facts.pickle").read_bytes()), []
    model = ferrule.load(folder / "model.pt2", require_full_compilation=True)

    def feed(begin: int, end: int) -> float:
        began = time.monotonic()
        answer = model(input_ids=facts["tokens"][:, begin:end], cache_position=np.arange(begin, end))
        seconds = time.monotonic() - began
        if (expected := facts["expected"].get(end)) is not None:
            # Standard deviations, since adding a constant to all the logits changes nothing.
            errors.append(np.std(np.asarray(answer, np.float32).ravel() - expected) / np.std(expected))
            if not errors[-1] < TOLERANCES[kind]:
                raise AssertionError(f"logits differ from eager's by {errors[-1]:.1e} after {end} tokens")
        return seconds

    feed(0, PROMPT)
    feed(PROMPT, PROMPT + 1)
    ours, theirs, rate, steps = [], [], 0.0, range(PROMPT, PROMPT + STEPS)
    for _ in range(ROUNDS):
        ours.append((PROMPT / feed(0, PROMPT), STEPS / sum(feed(at, at + 1) for at in steps)))
        if options.llama_bench and (folder / "model.gguf").exists():
            theirs.append((llama_rate(options, folder, PROMPT, 0), llama_rate(options, folder, 0, STEPS)))
        rate = max(rate, apart(bandwidth, options.threads))
    (prompt, speed), unseen = np.median(ours, axis=0), feed(0, UNSEEN)
    assert "torch" not in sys.modules, "Ferrule imported torch"
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    ratios = {"limit": speed * facts["read"] / rate, "memory": peak / facts["needed"]}
    lines = [f"ferrule   {speed:6.1f} tokens/s, prompt {prompt:4.0f} tokens/s, unseen length {unseen:.3f} s"]
    if theirs:
        their_prompt, their_speed = np.median(theirs, axis=0)
        ratios = {"speed": speed / their_speed, "prompt": prompt / their_prompt} | ratios
        lines.append(f"llama.cpp {their_speed:6.1f} tokens/s, prompt {their_prompt:4.0f} tokens/s")
    lines.append(f"limit     {rate / facts['read']:6.1f} tokens/s at {rate / 1e9:.1f} GB/s")
    lines.append(f"peak {peak >> 20} MiB for {facts['needed'] >> 20} needed, error {max(errors):.1e}")
    print(f"{kind}: {describe(ratios)}", *lines, sep="\n    ", flush=True)
    return ratios


def compare(kind: str, options: argparse.Namespace) -> dict[str, float]:
    folder = options.cache / options.model.strip("/.").replace("/", "--") / kind
    if not (folder / "facts.pickle").exists():
        apart(export, options.model, kind, folder)
    is_llama = pickle.loads((folder / "facts.pickle").read_bytes())["is_llama"]
    if options.llama_bench and is_llama and not (folder / "model.gguf").exists():
        apart(write_gguf, options.model, kind, folder / "model.gguf")
    return dict(apart(measure, kind, folder, options))


def describe(ratios: dict[str, float]) -> str:
    return ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("filter", nargs="?", default="", metavar="FILTER", help="a part of the kinds' names")
    parser.add_argument("--cache", type=Path, required=True, help="the folder for models and exports")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", metavar="NAME")
    parser.add_argument("--llama-bench", type=lambda text: Path(text).resolve(), metavar="PATH")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--at-least", type=targets, default={}, help="for geometric means over the kinds")
    parser.add_argument("--memory-at-most", type=float, default=float("inf"), help="for every kind")
    options = parser.parse_args()
    os.environ.setdefault("HF_HUB_CACHE", str(options.cache / "hub"))
    os.environ.update(FERRULE_THREADS=str(options.threads), OPENBLAS_NUM_THREADS="1")
    if not (kinds := [kind for kind in TOLERANCES if options.filter in kind]):
        parser.error(f"no kind matches {options.filter!r}")
    if options.llama_bench and not options.llama_bench.is_file():
        parser.error(f"there is no {options.llama_bench}")

    rows, short = [], []
    for kind in kinds:
        try:
            rows.append(compare(kind, options))
        except Exception as error:
            print(f"{kind}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True)
            short.append(f"{kind} failed")
    names: list[str] = [name for name in ("speed", "prompt", "limit") if rows and name in rows[0]]
    means = {name: statistics.geometric_mean(row[name] for row in rows) for name in names}
    print(f"\ngeometric means of {len(rows)} of {len(kinds)} kinds: {describe(means) or 'none'}", flush=True)
    if os.getloadavg()[0] > len(os.sched_getaffinity(0)) + 0.5:
        print("the machine is busy, which slows llama.cpp most: do not trust these ratios", file=sys.stderr)
    for name, least in options.at_least.items():
        if means.get(name, 0) < least:
            short.append(f"{name} is below {least}" if name in means else f"{name} was not measured")
    if any(row["memory"] > options.memory_at_most for row in rows):
        short.append(f"memory is above {options.memory_at_most}")
    if short:
        print("short:", "; ".join(short), file=sys.stderr)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
