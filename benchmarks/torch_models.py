"""Four pretrained models, for tests, examples and benchmarks. The weights come from Hugging Face.

Each takes tensors by position and returns one tensor, so its export needs nothing from `transformers`.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]
TOKENS = 64


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.extend(
                [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        y += self.downsample(x)
        return y.relu_()


class ResNet18(nn.Module):
    """Its attributes are named as the checkpoint names them."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(ResidualBlock(max(width // 2, 64), width), ResidualBlock(width, width))
            for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, 1000)

    def forward(self, images: Tensor) -> Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(images)).relu_(), 3, 2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(F.adaptive_avg_pool2d(x, 1).flatten(1))


class SentenceEmbedder(nn.Module):
    """The normalised mean of the tokens' states, as sentence-transformers computes it."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).to(states.dtype)
        return F.normalize((states * weights).sum(1) / weights.sum(1).clamp(min=1e-9), dim=1)


class Logits(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x).logits


def resnet18() -> nn.Module:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model


def minilm() -> nn.Module:
    from transformers import AutoModel

    name = "sentence-transformers/all-MiniLM-L6-v2"
    return SentenceEmbedder(AutoModel.from_pretrained(name, add_pooling_layer=False))


def distilgpt2() -> nn.Module:
    from transformers import AutoModelForCausalLM

    return Logits(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False))


def vit() -> nn.Module:
    from transformers import AutoModelForImageClassification

    return Logits(AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224"))


def images(batch: int, generator: torch.Generator) -> Inputs:
    return (torch.randn(batch, 3, 224, 224, generator=generator),)


def tokens(batch: int, generator: torch.Generator) -> Inputs:
    return (torch.randint(1000, 30000, (batch, TOKENS), generator=generator),)


def padded_tokens(batch: int, generator: torch.Generator) -> Inputs:
    lengths = torch.randint(TOKENS // 2, TOKENS, (batch, 1), generator=generator)
    return *tokens(batch, generator), (torch.arange(TOKENS) < lengths).long()


MODELS: dict[str, tuple[Callable[[], nn.Module], Callable[[int, torch.Generator], Inputs]]] = {
    "resnet18": (resnet18, images),
    "minilm": (minilm, padded_tokens),
    "distilgpt2": (distilgpt2, tokens),
    "vit": (vit, images),
}


def load(name: str) -> nn.Module:
    """The model, ready for inference."""
    return MODELS[name][0]().eval().requires_grad_(False)


def inputs(name: str, batch: int = 1) -> Inputs:
    """Seeded, so the same on every call."""
    return MODELS[name][1](batch, torch.Generator().manual_seed(0))


def export_for_any_batch(name: str, model: nn.Module) -> torch.export.ExportedProgram:
    """Tracing takes a size of 1 for a constant, so the example is a batch of 2."""
    example = inputs(name, 2)
    batch = torch.export.Dim("batch", min=1, max=1024)
    return torch.export.export(model, example, dynamic_shapes=[{0: batch} for _ in example])
