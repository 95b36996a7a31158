"""Seeded TorchScript programs that nest control flow, views, containers and writes, and how to compare runs.

For more seeds than the tests take: ./dev run python tests/python/script_programs.py FIRST COUNT
"""

import random
import re
import sys
import textwrap

import torch
from torch.utils._pytree import tree_leaves

import ferrule.torch

# Every tensor is 3 by 3 and holds small integers, so results are exact and no branch hangs on rounding.
FRESH = [
    "({a} + {b}) % 7",
    "({a} * {b} + {n}) % 5",
    "({a} - {b}).abs() % 9",
    "torch.matmul({a}, {b}) % 11",
    "torch.where({a} > {b}, {a}, -{b})",
    "torch.maximum({a}, {b}.t())",
    "({a} + {b}.sum(0)) % 6",
    "{a}.flip(0)",
    "{a}.clone()",
    "torch.relu({a} - 2)",
    "torch.cat([{a}[1:], {b}[:1]])",
    "torch.stack(items).sum(0) % 8",
    "torch.full([3, 3], {n} % 4)",
    "torch.cumsum({a}, 1) % 7",
]
ALIASES = [
    "{a}",
    "{a}.t()",
    "{a}[:]",
    "{a}.contiguous()",
    "{a}.reshape(9).view(3, 3)",
    "{a}.to(torch.int64)",
    "{a}.type_as({b})",
    "{a}.unsqueeze(0)[0]",
    "{a}.detach()",
    "items[{n} % len(items)]",
    "table['first']",
    "({a}, {b})[1]",
    "{a}.chunk(1)[0]",
]
WRITES = [
    "{a}.add_({n} % 3)",
    "{a}.mul_({b}.clone()).remainder_(5)",
    "{a}.relu_()",
    "{a}.neg_()",
    "{a}[1] = {b}[0] + 1",
    "{a}[:, 1:].add_(1)",
    "{a}[{n} % 3, 0] = 2",
    "{a}.t()[2].zero_()",
    "{a}.copy_({b} % 4)",
    "{a}.masked_fill_({b} > 2, 1)",
    "self.total += {a} % 2",
    "self.last = {a}",
    "self.calls += 1",
    "self.sizes.append({n})",
    "items.append({a})",
    "items[0] = {a}",
    "table['first'] = {a}",
]
NUMBERS = [
    "({n} + 1) % 5",
    "int({a}.sum()) % 4",
    "len(items)",
    "{a}.size(0) * {n} % 7",
    "self.calls",
    "len(self.sizes)",
]
CONDITIONS = [
    "flag",
    "not flag",
    "{n} % 2 == 0",
    "{n} > 1",
    "bool({a}.sum() % 2 == 0)",
    "bool({a}[0, 1] > {b}[1, 0])",
]
OPERATORS = [
    f"aten::{name}"
    for name in "add sub mul remainder abs matmul where maximum t sum flip clone relu cat stack slice select "  # noqa: SIM905
    "view contiguous gt neg full size".split()
]
TENSORS, INTEGERS = ["x", "y", "u", "v", "w"], ["n", "m"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.budget = self.random.choice([8, 20, 45])
        self.deepest = self.random.choice([1, 3, 6])
        self.loops = 0
        # A write makes the partitioner careful everywhere, so each program has only a few kinds of them.
        self.writes = self.random.sample(WRITES, self.random.choice([1, 2, 4, len(WRITES)]))
        self.aliases = self.random.sample(ALIASES, self.random.choice([1, 3, len(ALIASES)]))

    def fill(self, templates):
        changing = [*TENSORS, *TENSORS, "self.total", "self.last"]
        # One buffer is only ever read, so that it stays a weight of the segments.
        a, b = self.random.choices([*changing, "self.fixed"] if templates is FRESH else changing, k=2)
        return self.random.choice(templates).format(a=a, b=b, n=self.random.choice([*INTEGERS, "2"]))

    def result(self):
        a, b = self.random.choices(TENSORS, k=2)
        return f"return {a}, {b}, {self.random.choice(INTEGERS)}, items"

    def block(self, depth, in_loop, may_leave=True):
        lines = []
        for _ in range(self.random.randint(1, 4) if depth else 99):
            if self.budget <= 0:
                break
            self.budget -= 1
            lines += self.statement(depth, in_loop)
        if may_leave and self.random.random() < 0.3:
            exits = [self.result(), f"raise ValueError('stop {self.budget} at ' + str(n))"]
            lines.append(self.random.choice(exits + ["break", "continue"] * 2 * in_loop))
        return ["    " + line for line in lines or ["pass"]]

    def statement(self, depth, in_loop):
        nests = depth < self.deepest
        [kind] = self.random.choices(
            ["fresh", "alias", "write", "number", "if", "for", "while"],
            [8, 3, 4, 1, 4 * nests, nests, nests / 2],
        )
        if kind in ("fresh", "alias"):
            return [
                f"{self.random.choice(TENSORS)} = {self.fill(FRESH if kind == 'fresh' else self.aliases)}"
            ]
        if kind == "write":
            return [self.fill(self.writes)]
        if kind == "number":
            return [f"{self.random.choice(INTEGERS)} = {self.fill(NUMBERS)}"]
        if kind == "if":
            lines = [f"if {self.fill(CONDITIONS)}:", *self.block(depth + 1, in_loop)]
            if self.random.random() < 0.5:
                lines += ["else:", *self.block(depth + 1, in_loop, may_leave=False)]
            return lines
        self.loops += 1
        trip = f"trip{self.loops}"
        if kind == "for":
            head = [f"for {trip} in range({self.random.choice(['2', 'n % 3'])}):", f"    m = m + {trip}"]
        else:
            head = [f"{trip} = 0", f"while {trip} < 2 and {self.fill(CONDITIONS)}:", f"    {trip} += 1"]
        return head + self.block(depth + 1, True, may_leave=False)

    def source(self):
        head = """\
            def forward(self, x: Tensor, y: Tensor, n: int, flag: bool):
                u, v, w, m = x + 1, y * 2, x - y, 1
                items, table = [x * 3], {'first': y + 2}
            """
        return textwrap.dedent(head) + "\n".join(
            [*self.block(0, False, may_leave=False), "    " + self.result(), ""]
        )

    def options(self):
        return {
            "fallback_ops": self.random.sample(OPERATORS, self.random.choice([0, 1, 3, 8])),
            "min_block_size": self.random.choice([1, 1, 1, 2, 4, None]),
        }


class State(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3, 3, dtype=torch.int64))
        self.register_buffer("fixed", torch.arange(9).view(3, 3))
        self.register_buffer("last", torch.ones(3, 3, dtype=torch.int64))
        self.calls = 0
        self.sizes = [3]


def scripted(source):
    module = torch.jit._recursive.create_script_module(State(), lambda _: [], share_types=False)
    module.define(source)
    return module


def eager(source):
    names = {"torch": torch, "Tensor": torch.Tensor}
    exec(source, names)
    return type("Eager", (State,), {"forward": names["forward"]})()


def calls(seed):
    """Separate arguments, the same tensor twice, two views of one tensor, and a strided one."""
    generator = torch.Generator().manual_seed(seed)
    a, b, c, d, e, wide = (torch.randint(0, 6, (3, size), generator=generator) for size in (3, 3, 3, 3, 3, 6))
    return [(a, b, 0, False), (c, c, 1, True), (d, d.t(), 2, False), (wide[:, ::2], e, 3, True)]


def observe(function, module, arguments):
    """All that a caller can see after a call: values, which tensors share memory, and any error."""
    try:
        result = function(*arguments)
    except (ValueError, torch.jit.Error) as error:
        # TorchScript quotes the source before the message.
        result = re.findall(r"stop \d+ at \d+", str(error))[-1]
    leaves = tree_leaves(
        (result, arguments, module.total, module.fixed, module.last, module.calls, module.sizes)
    )
    storages = [leaf.untyped_storage().data_ptr() for leaf in leaves if isinstance(leaf, torch.Tensor)]
    values = [(leaf.dtype, leaf.tolist()) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    return values, [storages.index(storage) for storage in storages]


def check(seed):
    """Compares one program, partitioned, with Python running its source. Returns the report."""
    writer = Writer(seed)
    source, options = writer.source(), writer.options()
    module, reference = scripted(source), eager(source)
    compiled = ferrule.torch.compile(module, **options)
    found = [observe(compiled, module, arguments) for arguments in calls(seed)]
    expected = [observe(reference, reference, arguments) for arguments in calls(seed)]
    if found != expected:
        # Scripting itself deletes some writes as dead, such as one through a loop's result or `type_as`.
        # TorchScript's interpreter is not the first choice, because it fails on some valid programs.
        reference = scripted(source)
        with torch.jit.optimized_execution(False):
            expected = [
                observe(reference._c._get_method("forward"), reference, arguments)
                for arguments in calls(seed)
            ]
    assert found == expected, f"seed {seed}, {options}\n{source}\n{found}\n{expected}"
    return compiled.report()


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        check(seed)
    print(f"{count} programs agree")
