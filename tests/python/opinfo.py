"""Checks the ATen converters against eager PyTorch, on PyTorch's own OpInfo samples.

Each sample runs eagerly while its ATen calls are recorded: the composite operators, what they decompose
into, and the backward pass. Calls that have a converter are compiled, many to a program, and compared on
their values, types, shapes and strides. Calls on which PyTorch raises must raise too. Samples and calls
are also repeated with the inputs of opinfo_variants.py. An operator without a converter is compared with
its decomposition.

    ./dev run python tests/python/opinfo.py [--samples N] [--dtypes N] [--share FRACTION] [--seed N] [PATTERN]
"""

import argparse
import collections
import contextlib
import dataclasses
import functools
import itertools
import operator
import random
import re
import sys
import warnings
from unittest import mock

import torch
from torch.fx import Graph, GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import opinfo_variants as variants
from ferrule.torch import _operators as operators
from ferrule.torch._decompose import decompose
from ferrule.torch._graph import CompiledGraph
from ferrule.torch._options import Options

aten = torch.ops.aten

OTHER_DTYPES = [
    *(torch.float64, torch.float16, torch.bfloat16, torch.complex64),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
]
CALLS_IN_A_PROGRAM = 40
LARGEST_TENSOR = 50_000
# These read other memory than their arguments' unless those are laid out as autograd lays them out.
ASSUME_A_LAYOUT = [
    aten.native_group_norm_backward.default,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
]
# These round once, or in steps that are the same in every kernel of PyTorch's, so they must match exactly.
EXACT = re.compile(
    r"aten::(add|r?sub|mul|div|true_divide|floor_divide|reciprocal|clamp.*|where|.*nearest.d)_?"
)


def is_tensor(item):
    return isinstance(item, torch.Tensor)


def map_tensors(function, tree):
    return pytree.tree_map_only(torch.Tensor, function, tree)


def snapshot(tensor):
    """A copy with the same strides, gaps included."""
    storage = tensor.untyped_storage().clone()
    return torch.empty(0, dtype=tensor.dtype).set_(
        storage, tensor.storage_offset(), tensor.shape, tensor.stride()
    )


def describe(item):
    if is_tensor(item):
        return f"{str(item.dtype)[6:]}{list(item.shape)}{'' if item.is_contiguous() else item.stride()}"
    return repr(item)


@dataclasses.dataclass
class Call:
    op: torch._ops.OpOverload
    args: tuple
    kwargs: dict
    # What its OpInfo allows in place of the default, by type, as (rtol, atol).
    tolerances: dict = dataclasses.field(default_factory=dict)
    # Which of `variants.VALUES` made its sample.
    variant: str = ""
    # Whether its arguments were changed after it was recorded, so that PyTorch might never make it.
    is_edited: bool = False

    def __str__(self):
        leaves = pytree.tree_map(describe, (self.args, self.kwargs))
        return f"{self.op.name()}{leaves} {self.variant}".replace("'", "")

    def arguments(self):
        return dict(zip((a.name for a in self.op._schema.arguments), self.args, strict=False)) | self.kwargs

    def map(self, function):
        return self.vary(functools.partial(map_tensors, function))

    def vary(self, function, *rest):
        args, kwargs = function((self.args, self.kwargs), *rest)
        return dataclasses.replace(self, args=args, kwargs=kwargs)

    def eager(self):
        call = self.map(snapshot) if self.op._schema.is_mutable else self
        return self.op(*call.args, **call.kwargs)


def has_rule(op):
    """Whether only a rule in Python decomposes it. A composite operator's pieces are eager's own."""
    return op in torch._decomp.decomposition_table and not op._can_decompose() and not op._schema.is_mutable


def is_checkable(call):
    arguments = call.arguments()
    return (
        (operators.has_converter(call.op.name()) or has_rule(call.op))
        and not operators.is_random(call.op, arguments)
        and torch.Tag.inplace_view not in call.op.tags
        and operators.written_arguments(call.op, arguments) in ([], ["self"])
        and all(
            type(t) in (torch.Tensor, torch.nn.Parameter)
            and t.layout == torch.strided
            and not t.is_nested
            and t.is_cpu
            and not (t.is_conj() or t.is_neg() or t._is_zerotensor())
            and t.numel() <= LARGEST_TENSOR
            # Eager multiplies a complex addend by 1, which makes NaN of infinities.
            and not (t.is_complex() and t.isinf().any())
            for t in filter(is_tensor, pytree.tree_leaves(arguments))
        )
    )


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        call = Call(op, args, kwargs or {})
        if is_checkable(call):
            self.calls.append(call.map(snapshot))
        if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd"):
            with self:
                return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **call.kwargs)
        return op(*args, **call.kwargs)


def record(info, inputs, with_gradients):
    """The calls that a sample makes, up to and including one that raises."""
    recorder = Recorder()
    if with_gradients:
        inputs = map_tensors(lambda t: t.detach().requires_grad_(t.is_floating_point()), inputs)
    # Inference mode lets composite operators reach the recorder whole.
    with contextlib.suppress(Exception), torch.inference_mode(not with_gradients):
        with contextlib.nullcontext() if with_gradients else recorder:
            result = info(inputs[0], *inputs[1], **inputs[2])
        outputs = [t for t in pytree.tree_leaves(result) if is_tensor(t) and t.requires_grad]
        if with_gradients and outputs:
            seeds = [torch.randn_like(output) for output in outputs]
            with recorder:
                torch.autograd.backward(outputs, seeds)
    return recorder.calls


def inputs_of(sample):
    return sample.input, sample.args, sample.kwargs


def tolerances_of(info):
    """Those of the OpInfo's `toleranceOverride`s that apply to the CPU."""
    found = {}
    for item in info.decorators:
        if getattr(item, "device_type", None) in (None, "cpu"):
            for decorator in getattr(item, "decorators", [item]):
                if type(decorator).__name__ == "toleranceOverride":
                    found |= {dtype: (limit.rtol, limit.atol) for dtype, limit in decorator.d.items()}
    return found


def calls_with_other_values(info, samples, rng):
    """Each variant of one of the larger samples."""
    calls = []
    larger = sorted(
        samples, key=lambda s: -sum(t.numel() for t in filter(is_tensor, pytree.tree_leaves(inputs_of(s))))
    )
    for name, change in variants.VALUES.items():
        inputs = change(inputs_of(rng.choice(larger[:2])), rng)
        for with_gradients in (False, True) if info.supports_autograd else (False,):
            calls += [
                dataclasses.replace(call, variant=name) for call in record(info, inputs, with_gradients)
            ]
    return calls


def calls_of(info, samples, dtypes, rng):
    """From up to `samples` samples in float32, and a quarter as many in each of `dtypes` other types."""

    def some(generate, count):
        items = []
        with contextlib.suppress(Exception):
            items.extend(itertools.islice(generate(), 25 * count))
        return rng.sample(items, min(count, len(items)))

    calls = []
    supported = info.supported_dtypes("cpu")
    for dtype in (torch.float32, *rng.sample(OTHER_DTYPES, dtypes)):
        count = samples if dtype == torch.float32 else max(samples // 4, 1)
        chosen = some(
            lambda dtype=dtype: info.sample_inputs("cpu", dtype), count if dtype in supported else 1
        )
        for position, sample in enumerate(chosen):
            calls += record(info, inputs_of(sample), with_gradients=False)
            if dtype == torch.float32 and info.supports_autograd and position % 2 == 0:
                calls += record(info, inputs_of(sample), with_gradients=True)
        if dtype == torch.float32 and dtype in supported and chosen:
            calls += calls_with_other_values(info, chosen, rng)
    if info.error_inputs_func:
        for error in some(lambda: info.error_inputs("cpu"), samples):
            calls += record(info, inputs_of(error.sample_input), with_gradients=False)
    tolerances = tolerances_of(info)
    for call in calls:
        call.tolerances = tolerances
    return calls + [edited for call in calls if not call.variant for edited in edits_of(call, rng)]


def edits_of(call, rng):
    changes = []
    if rng.random() < 0.3 and call.op not in ASSUME_A_LAYOUT:
        changes.append(rng.choice([variants.channels_last, variants.mixed_layouts]))
    # This one rounds its number, unlike the overload that Python's `mul_` calls.
    if (
        rng.random() < (0.5 if torch.Tag.pointwise in call.op.tags else 0.05)
        and call.op is not aten.mul_.Scalar
    ):
        changes.append(variants.with_scalar)
    return [dataclasses.replace(call.vary(change, rng), is_edited=True) for change in changes]


def compile_calls(cases):
    """One program for (call, expected) pairs, and its inputs. Each op's source line is its position."""
    graph = Graph()
    inputs = []

    def placeholder(tensor):
        inputs.append(tensor)
        node = graph.placeholder(f"x{len(inputs)}")
        node.meta["val"] = tensor
        return node

    def emit(position, target, *args, **kwargs):
        node = graph.call_function(target, args, kwargs)
        node.meta["stack_trace"] = f'File "call", line {position}'
        return node

    def copied(position, node, example):
        """A view would stay in PyTorch if it were returned."""
        if isinstance(example, list | tuple):
            return [
                copied(position, emit(position, operator.getitem, node, i), e) for i, e in enumerate(example)
            ]
        return (
            emit(position, aten.clone.default, node)
            if is_tensor(example)
            else None
            if example is None
            else node
        )

    outputs = []
    for position, (call, (_, expected)) in enumerate(
        zip([call.map(placeholder) for call, _ in cases], cases, strict=True)
    ):
        args = list(call.args)
        if call.op._schema.is_mutable:
            args[0] = emit(position, aten.clone.default, args[0])
            args[0].meta["val"] = cases[position][0].args[0].clone()
        node = emit(position, call.op, *args, **call.kwargs)
        if not isinstance(expected, Exception):
            node.meta["val"] = map_tensors(lambda t: torch.empty((), dtype=t.dtype).expand(t.shape), expected)
            outputs.append(copied(position, node, expected))
        else:
            returns = call.op._schema.returns
            is_one = len(returns) == 1 and str(returns[0].type) == "Tensor"
            outputs.append(emit(position, aten.clone.default, node) if is_one else node)
    graph.output(outputs)
    return CompiledGraph(GraphModule({}, graph), Options(min_block_size=1)), inputs


def reasons_in(report):
    """Why calls were not compiled, by position."""
    return {
        int(op.location[5:]): op.reason for s in report.segments for op in s.ops if op.reason and op.location
    }


def specified(call, result):
    """The parts of a result that PyTorch defines, as a flat list."""
    name = call.op._schema.name[6:]
    leaves = pytree.tree_leaves(result)
    if "empty" in name or (name == "resize" and leaves[0].numel() > call.args[0].numel()):
        return [torch.zeros_like(leaves[0])]
    if call.variant == "huge" and name in ("to", "_to_copy") and not leaves[0].is_floating_point():
        return [torch.zeros_like(leaves[0])]
    if name == "topk" and call.args[0].dim() > 0:
        # Which of equal elements are chosen is open, and their order unless they are sorted.
        arguments = dict(zip(("self", "k", "dim", "largest", "sorted"), call.args, strict=False))
        dim = arguments.get("dim", -1)
        values = [leaves[0], call.args[0].gather(dim, leaves[1])]
        return values if arguments.get("sorted", True) else [t.sort(dim).values for t in values]
    if name in ("sort", "argsort") and call.args[0].dim() > 0 and not call.kwargs.get("stable"):
        dim = call.args[1] if len(call.args) > 1 else call.kwargs.get("dim", -1)
        return [*leaves[:-1], call.args[0].gather(dim, leaves[-1]), leaves[-1].sort(dim).values]
    return leaves


def is_exact(call):
    return EXACT.fullmatch(call.op._schema.name) and call.arguments().get("alpha", 1) == 1


def tolerances_for(call, expected):
    """PyTorch's defaults. With values far from 1, the absolute one follows the size of the result."""
    rtol, atol = torch.testing._comparison.default_tolerances(expected.dtype)
    if call.variant in ("", "equal") or not (rtol and expected.numel()):
        return rtol, atol
    size = expected.abs().nan_to_num(0, 0, 0).max().item()
    limits = torch.finfo(expected.dtype)
    if call.variant == "tiny":
        return rtol, max(atol * min(size, 1), 4 * limits.tiny * limits.eps)
    return rtol, atol * max(size, 1)


def compare(call, found, expected):
    """Raises AssertionError unless they match. Returns whether they are within PyTorch's default tolerances.

    A result that is not may be within the tolerances of its OpInfo or, as in PyTorch's tests of its own
    decompositions, no further than the eager one from the result in float64.
    """
    found, expected = specified(call, found), specified(call, map_tensors(torch.clone, expected))
    assert len(found) == len(expected), f"{len(found)} results, not {len(expected)}"
    is_close = True
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if not is_tensor(theirs):
            assert type(ours) is type(theirs) and repr(ours) == repr(theirs), f"{ours}, not {theirs}"
            continue
        assert is_tensor(ours) and (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), (
            f"{describe(ours)}, not {describe(theirs)}"
        )
        assert theirs.numel() == 0 or all(
            size == 1 or a == b for size, a, b in zip(ours.shape, ours.stride(), theirs.stride(), strict=True)
        ), f"result {position} has strides {ours.stride()}, not {theirs.stride()}"
        if is_exact(call) and not theirs.is_complex():
            differ = (ours != theirs) & ~(ours.isnan() & theirs.isnan())
            assert not differ.any(), f"{ours[differ][0].item()}, not exactly {theirs[differ][0].item()}"
        rtol, atol = tolerances_for(call, theirs)
        try:
            torch.testing.assert_close(ours, theirs, rtol=rtol, atol=atol, equal_nan=True)
        except AssertionError as error:
            limits = call.tolerances.get(theirs.dtype)
            is_allowed = limits and torch.allclose(ours, theirs, *limits, equal_nan=True)
            if not is_allowed and not (
                theirs.is_floating_point() and is_as_accurate(call, position, ours, theirs)
            ):
                raise AssertionError(f"result {position}: {' '.join(str(error).split())}") from None
            is_close = False
    return is_close


def is_as_accurate(call, position, ours, theirs):
    def widen(item):
        if isinstance(item, torch.dtype):
            return torch.float64 if item.is_floating_point else item
        return item.double() if is_tensor(item) and item.is_floating_point() else item

    def in_float64(change):
        wide = call.vary(functools.partial(pytree.tree_map, widen)).map(change)
        return specified(call, wide.eager())[position].double()

    def largest(difference):
        return difference.nan_to_num(0, 0, 0).abs().max().item()

    exact = in_float64(lambda t: t)
    slack = largest(theirs.double() - exact)
    rtol, atol = tolerances_for(call, theirs)
    if not call.variant:
        return torch.allclose(ours.double(), exact, rtol, atol + slack, equal_nan=True)
    # Such values make sums cancel, and steps overflow in eager, whose order of work then decides the result.
    eps = torch.finfo(theirs.dtype).eps
    slack += largest(
        exact
        - in_float64(lambda t: t * (1 + eps * torch.randn(t.shape).double()) if t.is_floating_point() else t)
    )
    has_overflowed = ~theirs.isfinite() & exact.isfinite()
    is_near = torch.isclose(ours.double(), exact, rtol, atol + slack, equal_nan=True)
    return (is_near | has_overflowed | torch.isclose(ours, theirs, rtol, atol, equal_nan=True)).all()


class Checker:
    def __init__(self):
        self.counts = collections.Counter()
        self.matched = collections.Counter()
        self.declined = collections.Counter()
        self.failures = []
        self.seen = set()
        self.valid = []
        self.invalid = []

    def add(self, call):
        if str(call) in self.seen:
            return
        self.seen.add(str(call))
        try:
            expected = call.eager()
        except Exception as error:
            if call.is_edited:
                return
            expected = error
        if not operators.has_converter(call.op.name()):
            if not isinstance(expected, Exception):
                self.check_decomposed(call, expected)
            return
        (self.invalid if isinstance(expected, Exception) else self.valid).append((call, expected))
        if max(len(self.valid), len(self.invalid)) >= CALLS_IN_A_PROGRAM:
            self.flush()

    def flush(self):
        self.check_valid(self.valid)
        self.check_invalid(self.invalid)
        self.valid, self.invalid = [], []

    def decline(self, call, reason):
        self.counts["declined"] += 1
        self.declined[call.op.name(), re.sub(r"\[.*?\]", "", reason)] += 1

    def check_valid(self, cases):
        if not cases:
            return
        program, inputs = compile_calls(cases)
        reasons = reasons_in(program.report())
        results = program(*inputs)
        failures = [failure for segment in program.report().segments for failure in segment.failures]
        if failures and (refusal := re.search(r" at call:(\d+): (.*)", failures[0])):
            self.decline(cases.pop(int(refusal[1]))[0], refusal[2])
            self.check_valid(cases)
            return
        if failures and len(cases) > 1:
            self.check_valid(cases[: len(cases) // 2])
            self.check_valid(cases[len(cases) // 2 :])
            return
        for position, (call, expected) in enumerate(cases):
            if position in reasons:
                self.decline(call, reasons[position])
                continue
            try:
                assert not failures, failures[0]
                is_close = compare(call, results[position], expected)
                self.counts["matched" if is_close else "matched by a wider rule"] += 1
                self.matched[call.op.name()] += 1
            except AssertionError as error:
                self.failures.append(f"{call}: {error}")

    def check_decomposed(self, call, expected):
        """Its pieces run eagerly, as each of them is checked in its own right."""
        leaves, spec = pytree.tree_flatten((call.args, call.kwargs))
        positions = [i for i, leaf in enumerate(leaves) if is_tensor(leaf)]
        inputs = [leaves[i].detach() for i in positions]

        def function(*tensors):
            given = dict(zip(positions, tensors, strict=True))
            args, kwargs = spec.unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)])
            return call.op(*args, **kwargs)

        try:
            whole = make_fx(function, tracing_mode="fake", pre_dispatch=True)(*inputs)
        except Exception:
            return
        pieces = decompose(whole, Options())
        if pieces is not whole:
            try:
                compare(call, map_tensors(torch.clone, pieces(*inputs)), expected)
                self.counts["decomposed"] += 1
            except AssertionError as error:
                self.failures.append(f"{call}: its pieces: {error}")

    def check_invalid(self, cases):
        reasons = reasons_in(compile_calls(cases)[0].report()) if cases else {}
        for position, (call, error) in enumerate(cases):
            if position not in reasons:
                program, inputs = compile_calls([(call, error)])
                with contextlib.suppress(type(error)):
                    program(*inputs)
                    self.failures.append(f"{call}: did not raise {str(error)[:100]!r}")
                    continue
            self.counts["raised"] += 1


def check(pattern="", samples=8, dtypes=None, share=1.0, seed=0):
    """Checks a share of the OpInfos whose names match."""
    from torch.testing._internal.common_methods_invocations import op_db

    checker = Checker()
    # PyTorch searches the stack for a test case of its own at each sample, which is slow under pytest.
    no_search = mock.patch("torch.testing._internal.common_utils.extract_test_fn", lambda: None)
    with warnings.catch_warnings(), no_search:
        warnings.simplefilter("ignore")
        for info in op_db:
            rng = random.Random(f"{seed} {info.full_name}")
            if re.search(pattern, info.full_name) and rng.random() < share:
                torch.manual_seed(seed)
                for call in calls_of(info, samples, len(OTHER_DTYPES) if dtypes is None else dtypes, rng):
                    checker.add(call)
        checker.flush()
    return checker


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "pattern", nargs="?", default="", help="a regular expression for the names of OpInfos"
    )
    parser.add_argument(
        "--samples", type=int, default=8, help="of each OpInfo in float32; a quarter in other types"
    )
    parser.add_argument(
        "--dtypes", type=int, help="how many other types each OpInfo is tried in (default: all)"
    )
    parser.add_argument("--share", type=float, default=1.0, help="of the OpInfos")
    parser.add_argument("--seed", type=int, default=0)
    checker = check(**vars(parser.parse_args()))
    for (name, reason), count in sorted(checker.declined.items()):
        print(f"declined {count} of {name}: {reason}")
    names = [name for name in operators.tables()["operators"] if name not in checker.matched]
    print("not reached:", *names)
    for failure in sorted(checker.failures):
        print(f"FAILED {failure}")
    print(f"{dict(checker.counts)}, {len(checker.failures)} failed; {len(checker.matched)} operators matched")
    return bool(checker.failures)


if __name__ == "__main__":
    sys.exit(main())
