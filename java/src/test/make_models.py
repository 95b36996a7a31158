"""Writes the models that the JUnit tests load, and what PyTorch computes with them, into a folder."""

import sys
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

import language_models
import torch_models


class Values(nn.Module):
    def forward(self, x: Tensor, scale: float = 2.0, bias: Tensor | None = None) -> Tensor:
        y = torch.relu(x) * scale
        return y if bias is None else y + bias

    @torch.jit.export
    def strings(self, x: list[str]) -> list[str]:
        return [item + "!" for item in x]

    @torch.jit.export
    def floats(self, x: list[float]) -> list[float]:
        return [item * 2 for item in x]

    @torch.jit.export
    def empty_tuple(self, x: tuple[()]) -> tuple[()]:
        return x

    @torch.jit.export
    def optional(self, x: int | None) -> int | None:
        return None if x is None else x + 1

    @torch.jit.export
    def counts(self, x: dict[str, int]) -> dict[str, int]:
        return {key: count + 1 for key, count in x.items()}

    @torch.jit.export
    def dict_of_tuples(self, x: dict[str, tuple[Tensor, int]]) -> dict[str, tuple[int, Tensor]]:
        return {key: (pair[1], pair[0] * pair[1]) for key, pair in x.items()}

    @torch.jit.export
    def tuple_of_dict(self, x: tuple[dict[str, Tensor]]) -> tuple[dict[str, Tensor]]:
        return ({key: -item for key, item in x[0].items()},)

    @torch.jit.export
    def named(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        return {"sum": x + y, "difference": x - y}

    @torch.jit.export
    def same(self, x: Tensor) -> Tensor:
        return x

    @torch.jit.export
    def increment(self, x: Tensor) -> None:
        x.add_(1)

    @torch.jit.export
    def answer(self) -> int:
        return 42

    @torch.jit.export
    def complain(self, text: str) -> int:
        if len(text) > 0:
            raise ValueError("no " + text)
        return 0


def write_minilm(folder: Path) -> None:
    """The expected embeddings are those of each sentence alone, without padding."""
    from transformers import AutoTokenizer

    sentences = ["A ferrule binds two things together.", "Ça marche aussi en français ?", "Short."]
    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model = torch_models.load("minilm")
    padded = tokenizer(sentences, padding="max_length", max_length=torch_models.TOKENS, return_tensors="pt")
    alone = [tokenizer(sentence, return_tensors="pt") for sentence in sentences]
    embeddings = torch.cat([model(tokens.input_ids, tokens.attention_mask) for tokens in alone])
    for name, table in (
        ("ids", padded.input_ids),
        ("mask", padded.attention_mask),
        ("embeddings", embeddings),
    ):
        rows = (" ".join(map(str, row)) for row in table.tolist())
        (folder / f"minilm-{name}.txt").write_text("\n".join(rows))
    torch.export.save(torch_models.export_for_any_batch("minilm", model), folder / "minilm.pt2")


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("ignore", message=".*torch.jit.*")
    torch.jit.save(torch.jit.script(Values()), folder / "values.pt")
    write_minilm(folder)
    language_models.write_package(folder)


if __name__ == "__main__":
    main()
