"""The inputs that OpInfo's samples lack. Each variant changes a tree of arguments."""

import functools

import torch
from torch.utils import _pytree as pytree

# No narrow float holds these, and the last ones are outside the range of float16.
AWKWARD_NUMBERS = [1.7, 0.3, -2.6, 70000.0, 1e-8]


def map_floats(function, tree):
    """`function` gives new values for a tensor, which keeps its strides."""

    def change(tensor):
        if not tensor.is_floating_point() or tensor.layout != torch.strided:
            return tensor
        return torch.empty_like(tensor).copy_(function(tensor.detach()))

    return pytree.tree_map_only(torch.Tensor, change, tree)


def equal(tree, rng):
    first = {}
    return map_floats(lambda t: first.setdefault((t.shape, t.dtype), t), tree)


def constant(tree, rng):
    value = torch.tensor(rng.choice([0.0, 0.7, 2.2489, 100.3]))
    return map_floats(lambda _: value, tree)


def scaled(limit, powers, tree, rng):
    """Multiplies the first float tensor by a power of its type's limit."""
    factors = iter([rng.choice(powers)])
    return map_floats(lambda t: t.double() * getattr(torch.finfo(t.dtype), limit) ** next(factors, 0), tree)


VALUES = {
    "equal": equal,
    "constant": constant,
    # Squares underflow, or the values themselves are denormal.
    "tiny": functools.partial(scaled, "tiny", [0.55, 1.04]),
    # Exponentials overflow, or squares do too.
    "huge": functools.partial(scaled, "max", [0.1, 0.55]),
}


def in_order(tensor, order):
    return torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)


def channels_last(tree, rng):
    def change(tensor):
        axes = list(range(tensor.dim()))
        return in_order(tensor, [0, *axes[2:], 1] if len(axes) >= 3 else axes[::-1])

    return pytree.tree_map_only(torch.Tensor, change, tree)


def mixed_layouts(tree, rng):
    """Each tensor gets its own order, and perhaps gaps or a broadcast axis."""

    def change(tensor):
        if tensor.dim() == 0 or tensor.numel() == 0:
            return tensor
        order, axis = rng.sample(range(tensor.dim()), tensor.dim()), rng.randrange(tensor.dim())
        match rng.randrange(5):
            case 0:
                return in_order(torch.cat([tensor, tensor], axis), order).narrow(axis, 0, tensor.size(axis))
            case 1 if tensor.is_floating_point():
                return in_order(tensor.narrow(axis, 0, 1), order).expand(tensor.shape)
            case 2:
                return channels_last(tensor, rng)
        return in_order(tensor, order)

    return pytree.tree_map_only(torch.Tensor, change, tree)


def with_scalar(tree, rng):
    """Narrows the float tensors, and makes one operand a number or a wider tensor of rank 0."""
    leaves, spec = pytree.tree_flatten(tree)
    dtype = rng.choice([torch.float16, torch.bfloat16])
    operands = []
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor) and leaf.is_floating_point():
            leaves[i] = leaf.to(dtype)
        if isinstance(leaf, torch.Tensor | float):
            operands.append(i)
    if len(operands) > 1:
        i, number = rng.choice(operands), rng.choice(AWKWARD_NUMBERS)
        tensors = [torch.tensor(number), torch.tensor(number, dtype=torch.float64), torch.tensor(70001)]
        leaves[i] = number if isinstance(leaves[i], float) else rng.choice(tensors)
    return pytree.tree_unflatten(leaves, spec)
