"""An FX graph of ATen operators, partitioned and callable. torch.compile and torch.export both end here."""

import dataclasses
import json
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from ferrule._report import Report
from ferrule.torch import _metadata as metadata
from ferrule.torch._forced import forced_nodes, resized_nodes
from ferrule.torch._gpu import Gpu
from ferrule.torch._host_graph import HostGraph
from ferrule.torch._options import Options
from ferrule.torch._python_host import PythonHost
from ferrule.torch._segments import NativeProgram


class CompiledGraph:
    """Takes a value for each placeholder."""

    def __init__(
        self,
        module: GraphModule,
        options: Options,
        weights: Collection[int] = (),
        modules: Sequence[tuple[str, str]] = (),
        sees_aliasing: bool = True,
    ) -> None:
        """`weights` are the positions of parameters and buffers, which no other argument shares memory with.
        `modules` are paths and classes that an option may name even if the graph has no op of theirs.
        `sees_aliasing` says whether a result that is a view must remain one.
        """
        graph = HostGraph(module, weights, resized_nodes(module) | forced_nodes(module, options))
        gpu = Gpu(graph.device) if graph.device.type == "cuda" else None
        request = {
            "program": graph.program,
            "options": dataclasses.asdict(options),
            "ops": sorted(torch._C._dispatch_get_all_op_names()) if options.fallback_ops else [],
            "modules": modules,
            "gpu": gpu and gpu.device.index,
            # A view costs less than a copy, so it compiles only if it must.
            "sees_aliasing": sees_aliasing or not options.require_full_compilation,
        }
        self.native = NativeProgram("ferrule_torch_partition", json.dumps(request), gpu)
        self.forward = PythonHost(graph, self.native).function(self.native.program()["methods"][0]["body"])
        self.constants = tuple(graph.constants)
        self.parameter_positions = graph.parameter_positions
        spec = graph.result_spec
        is_flat = spec.type not in (None, dict) and spec.num_nodes == spec.num_leaves + 1
        self.result_spec = None if is_flat else spec
        self.gapped_results = strides_with_gaps(module)

    def __call__(self, *arguments: Any) -> Any:
        inputs = arguments + self.constants
        results: Any = self.forward(inputs, *[inputs[position] for position in self.parameter_positions])
        for position, strides in self.gapped_results:
            results[position] = restride(results[position], strides)
        return pytree.tree_unflatten(results, self.result_spec) if self.result_spec else tuple(results)

    def report(self) -> Report:
        return self.native.report()


def strides_with_gaps(module: GraphModule) -> list[tuple[int, tuple[int, ...]]]:
    """The results that are slices or broadcasts of memory that nothing else sees, with their strides.

    A segment returns those dense.
    """
    results = pytree.tree_leaves(module.graph.output_node().args[0])
    roots = [*module.graph.find_nodes(op="placeholder"), *results]
    storages = [metadata.storage_of(tensor) for tensor in metadata.tensors_of(roots)]
    found = []
    for position, node in enumerate(results):
        example = node.meta.get("val") if isinstance(node, Node) else None
        if (
            isinstance(example, torch.Tensor)
            and not metadata.why_foreign(example)
            and all(type(n) is int for n in (*example.shape, *example.stride()))
            and example.numel() > 1
            and metadata.dense_order(example) is None
            and storages.count(metadata.storage_of(example)) == 1
        ):
            found.append((position, example.stride()))
    return found


def restride(tensor: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if tensor.stride() == strides or tensor._is_view():
        return tensor
    distinct = tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]
    if tensor.requires_grad:
        # Autograd cannot follow a write to memory that several elements share.
        return tensor.new_empty_strided(distinct.shape, strides).copy_(distinct).expand(tensor.shape)
    result = tensor.new_empty_strided(tensor.shape, strides)
    result.as_strided(distinct.shape, strides).copy_(distinct)
    return result
