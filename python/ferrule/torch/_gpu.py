"""How CUDA tensors enter and leave a segment.

Ferrule has a stream of its own, and a call returns only once its work there has ended. PyTorch's current
stream is waited for before the call, and again once it has copied the results into PyTorch's own memory.
Neither side's allocator can then reuse memory that the other's stream still reads.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ferrule.torch._metadata import dense_order


class Gpu:
    def __init__(self, device: torch.device) -> None:
        self.device = device

    def describe(self, tensor: torch.Tensor, kept: list[torch.Tensor]) -> tuple[int, int, Sequence[int]]:
        """The address, storage offset and strides of its elements, or of a dense copy that joins `kept`."""
        if not self.holds(tensor):
            raise RuntimeError(f"a tensor is on {tensor.device}, and not on {self.device}")
        if dense_order(tensor) is not None:
            return self.address(tensor), tensor.storage_offset(), tensor.stride()
        kept.append(copy := tensor.detach().clone())
        # An offset tells converters that these are not the tensor's own strides.
        return self.address(copy), 1, copy.stride()

    def adopt(self, results: list[Any]) -> list[Any]:
        """Takes tensors in Ferrule's memory, which may be reused as soon as they are gone."""
        try:
            return [item.clone() if isinstance(item, torch.Tensor) else item for item in results]
        finally:
            self.wait()

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.device == self.device

    def address(self, tensor: torch.Tensor) -> int:
        return tensor.data_ptr()

    def wait(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()
