"""Tells which of the user's modules each node of a torch.compile graph runs in.

Dynamo hands a back end one frame at a time, and names modules by that frame's variables. `fallback_modules`
names them from the top of the model, so this looks for the model among the callers.
"""

import gc
import inspect
import re
from collections.abc import Iterable

from torch import nn
from torch.fx import GraphModule

from ferrule.torch._metadata import all_nodes
from ferrule.torch._options import class_name


def name_modules(graph: GraphModule, search_everywhere: bool) -> list[tuple[str, str]]:
    """Rewrites each node's `nn_module_stack` as torch.export would write it. Returns the known modules.

    A compiled function, unlike a compiled module, may reach any module that exists. `search_everywhere` asks
    for those too, which takes a while.
    """
    running = running_modules()
    known = list(running[0].named_modules()) if running else []
    paths = {str(id(module)): path for path, module in known}
    outer = [(paths[str(id(m))], class_name(type(m))) for m in running if str(id(m)) in paths]
    for node in all_nodes(graph):
        # A key is the module's id, followed from its second call on by "@" and a count.
        inner = [
            (paths.get(key.partition("@")[0], path_below_variable(source)), class_name(cls))
            for key, (source, cls) in node.meta.get("nn_module_stack", {}).items()
            if isinstance(cls, type)
        ]
        node.meta["nn_module_stack"] = {str(i): entry for i, entry in enumerate(outer + inner)}
    if search_everywhere and not running:
        known = [pair for module in all_modules() for pair in module.named_modules()]
    return sorted({(path, class_name(type(module))) for path, module in known})


def running_modules() -> list[nn.Module]:
    """Those whose calls are under way, outermost first, from the one that was given to torch.compile."""
    from torch._dynamo import OptimizedModule

    found: list[nn.Module] = []
    compiled_count = 0
    frame = inspect.currentframe()
    while frame := frame.f_back if frame else None:
        if frame.f_code is nn.Module.__call__.__code__:
            module = frame.f_locals["self"]
            found.append(module._orig_mod if isinstance(module, OptimizedModule) else module)
            if isinstance(module, OptimizedModule) or module._compiled_call_impl:
                compiled_count = len(found)
    return found[: compiled_count or None][::-1]


def path_below_variable(source: str) -> str:
    """For example "layers.0" from "L['self'].layers[0]"."""
    below = re.sub(r"^(getattr\()*[LG]\['\w+'\]", "", source)
    return ".".join(word for word in re.findall(r"\w+", below) if word != "_modules")


def all_modules() -> Iterable[nn.Module]:
    # Asking for the type runs none of an object's own code, as `isinstance` may.
    modules = (item for item in gc.get_objects() if issubclass(type(item), nn.Module))
    return (module for module in modules if "_modules" in vars(module))
