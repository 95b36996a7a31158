"""The back end of `torch.compile`, which turns Dynamo's graphs of Python calls into graphs of ATen operators.

AOTAutograd does that for any graph, but traces it twice and splits `linear` and its like into pieces. So
plain inference, which needs nothing of what it adds, is traced once, as torch.export would trace it.
Its writes and views stay in the graph, where the partitioner orders them, however the arguments overlap.
"""

import operator
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule, Node

from ferrule._report import Report
from ferrule.torch import _metadata as metadata
from ferrule.torch import _operators as operators
from ferrule.torch._decompose import decompose
from ferrule.torch._exported import can_be_weight
from ferrule.torch._forced import mark_before_autograd
from ferrule.torch._graph import CompiledGraph
from ferrule.torch._module_paths import name_modules
from ferrule.torch._options import Options
from ferrule.torch._tracing import keep_contiguous, loosen_views, settle_strided_memory, whole_interpolations

HARMLESS_STATEMENTS = (operator.setitem, torch._C._log_api_usage_once)
# Used as a set that keeps its order.
compiled_graphs: weakref.WeakKeyDictionary[CompiledGraph, None] = weakref.WeakKeyDictionary()


def reports() -> list[Report]:
    """A report for each graph that `torch.compile` has given Ferrule since `torch.compiler.reset()`.

    They are in the order of compilation. A backward graph is compiled when it first runs.
    """
    return [graph.report() for graph in list(compiled_graphs)]


class Backend:
    __name__ = "ferrule"

    def __call__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        *,
        options: Mapping[str, Any] | None = None,
        mode: str | None = None,
        name: str | None = None,
    ) -> Callable[..., Any]:
        """Every `mode` is the same to Ferrule, and it has no use for the `name` of a compiled region."""
        parsed = Options.parse(options or {})
        modules = name_modules(module, search_everywhere=bool(parsed.fallback_modules))

        def compile_graph(
            graph: GraphModule, weights: Collection[int] = (), sees_aliasing: bool = True
        ) -> CompiledGraph:
            compiled = CompiledGraph(decompose(graph, parsed), parsed, weights, modules, sees_aliasing)
            compiled_graphs[compiled] = None
            if parsed.dry_run:
                print(compiled.report())
            return compiled

        keep_contiguous(module)
        if is_plain_inference(module, inputs) and (traced := trace_once(module, inputs)):
            return compile_graph(traced, {i for i, item in enumerate(inputs) if is_weight(item)})
        mark_before_autograd(module, parsed)
        settle_strided_memory(module)
        with whole_interpolations():
            return compile_with_autograd(module, inputs, compile_graph)

    def reset(self) -> None:
        compiled_graphs.clear()


backend = Backend()


def is_weight(item: Any) -> bool:
    """Dynamo marks the buffers of modules."""
    is_state = isinstance(item, torch.nn.Parameter) or hasattr(item, "_dynamo_static_input_type")
    return is_state and can_be_weight(item)


def is_plain_inference(module: GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether the graph needs no gradient, and neither depends on nor changes any mode of PyTorch's."""
    needs_gradients = torch.is_grad_enabled()

    def is_plain(node: Node) -> bool:
        example = node.meta.get("example_value")
        if needs_gradients and any(tensor.requires_grad for tensor in metadata.tensors_in(example)):
            return False
        if node.op == "get_attr":
            return isinstance(operator.attrgetter(node.target)(node.graph.owning_module), GraphModule)
        if isinstance(node.target, HigherOrderOperator):
            return node.target.name() in ("cond", "while_loop")
        if node.op == "call_module" or node.target == "item" or "unbacked_bindings" in node.meta:
            return False
        # A call that returns nothing may be changing a mode.
        return example is not None or node.op == "output" or node.target in HARMLESS_STATEMENTS

    return (
        not torch._C._is_any_autocast_enabled()
        and not torch.is_autocast_enabled("cpu")
        and all(type(item) in (torch.Tensor, torch.nn.Parameter, torch.SymInt) for item in inputs)
        and all(map(is_plain, metadata.all_nodes(module)))
    )


def trace_once(module: GraphModule, inputs: Sequence[Any]) -> GraphModule | None:
    """None where PyTorch cannot trace the graph so."""
    from torch.fx.experimental.proxy_tensor import make_fx

    context = torch._guards.TracingContext.try_get()
    if context is None:
        return None

    def fake(item: Any) -> Any:
        if not isinstance(item, torch.Tensor):
            return item
        # With these, it gets the symbolic sizes that Dynamo's guards speak of.
        symbols = context.tensor_to_context[item]
        return context.fake_mode.from_tensor(item, symbolic_context=symbols, source=symbols.tensor_source)

    def run(*arguments: Any) -> Any:
        return torch.fx.Interpreter(module).run(*arguments)

    try:
        with context.fake_mode, torch.fx.traceback.preserve_node_meta():
            traced = make_fx(run, pre_dispatch=True)(*map(fake, inputs))
    except Exception:
        return None
    targets = (node.target for node in metadata.all_nodes(traced) if node.op == "call_function")
    changes_modes = any(operators.name_of(t).startswith(("torch._", "torch.amp")) for t in targets)
    return None if changes_modes else traced


def compile_with_autograd(
    module: GraphModule, inputs: Sequence[Any], compile_graph: Callable[..., CompiledGraph]
) -> Callable[..., Any]:
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    def compile_forward(graph: GraphModule, _: Sequence[Any]) -> Any:
        # The graph also returns what is saved for the backward pass, which may as well be copies.
        outputs = torch._guards.TracingContext.get().fw_metadata.output_info
        has_views = any(output.output_type.name != "non_alias" for output in outputs)
        return make_boxed_func(compile_graph(loosen_views(graph), sees_aliasing=has_views))

    def compile_backward(graph: GraphModule, _: Sequence[Any]) -> Any:
        return make_boxed_func(compile_graph(loosen_views(graph), sees_aliasing=False))

    def compile_inference(graph: GraphModule, examples: Sequence[Any]) -> Any:
        # Positions are Dynamo's unless AOTAutograd has merged, split or added arguments.
        is_aligned = len(examples) == len(inputs)
        state = {i for i, item in enumerate(inputs) if is_aligned and is_weight(item)}
        mutated = torch._guards.TracingContext.get().fw_metadata.mutated_inp_runtime_indices
        placeholders = graph.graph.find_nodes(op="placeholder")
        weights = {i for i in state.difference(mutated) if metadata.tensors_of(placeholders[i])}
        return make_boxed_func(compile_graph(loosen_views(graph), weights))

    # The default partition saves views for the backward pass, and a segment cannot return a view.
    return aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=compile_backward,
        inference_compiler=compile_inference,
        partition_fn=min_cut_rematerialization_partition,
    )(module, inputs)
