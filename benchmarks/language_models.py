"""Causal language models in four formats of weights, for tests, examples and benchmarks."""

import functools
import tempfile
from pathlib import Path
from typing import Any

import torch
import torchao.quantization as ao
from transformers import AutoModelForCausalLM, AutoTokenizer, Conv1D
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import ferrule

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE_LENGTH = 2048
PROMPT = "A ferrule is a ring of metal that"


def load(name: str, weights: str) -> Any:
    """The weights are float32, bfloat16, int8 or int4."""
    dtype = torch.bfloat16 if weights == "bfloat16" else torch.float32
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    if weights in ("int8", "int4"):
        for path, module in list(model.named_modules()):
            if isinstance(module, Conv1D):  # GPT-2's transposed Linear, which torchao would pass over.
                linear = torch.nn.Linear(*module.weight.shape)
                linear.load_state_dict({"weight": module.weight.T, "bias": module.bias})
                model.set_submodule(path, linear)
        int4 = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32))
        ao.quantize_(model, int4 if weights == "int4" else ao.Int8WeightOnlyConfig())
        if model.config.tie_word_embeddings:
            model.get_input_embeddings().weight = model.get_output_embeddings().weight
    return model.eval().requires_grad_(False)


def export(model: Any) -> torch.export.ExportedProgram:
    """It takes `input_ids` and their `cache_position`, and gives the logits of the token after them."""
    length = min(CACHE_LENGTH, model.config.max_position_embeddings)
    model.generation_config.update(use_cache=True, cache_implementation="static")
    model.forward = functools.partial(model.forward, logits_to_keep=1)
    module = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=length)
    count = torch.export.Dim("count", max=length - 1)
    example = {"input_ids": torch.ones(1, 3, dtype=torch.int64), "cache_position": torch.arange(3)}
    sizes = {"input_ids": {1: count}, "cache_position": {0: count}}
    with torch.no_grad():
        return torch.export.export(module, (), example, dynamic_shapes=sizes)


def write_package(folder: Path, name: str = SMOLLM2, weights: str = "float32") -> None:
    """Writes language.ferrule, the ids of a prompt, and those that eager PyTorch goes on with greedily."""
    model = load(name, weights)
    prompt = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    tokens = model.generate(prompt, do_sample=False, min_new_tokens=24, max_new_tokens=24)
    for part, ids in (("prompt", prompt[0]), ("expected", tokens[0, prompt.shape[1] :])):
        (folder / f"language-{part}.txt").write_text(" ".join(map(str, ids.tolist())))
    with tempfile.TemporaryDirectory() as scratch:
        torch.export.save(export(model), Path(scratch, "model.pt2"))
        ferrule.load(Path(scratch, "model.pt2"), require_full_compilation=True).save(
            folder / "language.ferrule"
        )
