"""Benchmark results as text, JSON, Markdown and a chart."""

import dataclasses
import importlib.metadata
import itertools
import json
import os
import statistics
from pathlib import Path

from updates import SIZES

# docs/benchmarks.md is rewritten from this line on.
MARKER = "<!-- ./dev bench --write-docs writes the rest of this page. -->"
# These are readable on white and on black.
INK = "#7d8590"
COLOURS = ["#2f81f7", "#2ea068", "#d9822b", "#a371f7", "#db61a2", "#1b9aaa", "#b08800"]


@dataclasses.dataclass
class Timing:
    """One workload's times, in seconds."""

    name: str
    ours: float
    xla: float
    xla_whole_loops: float
    our_compile: float
    xla_compile: float

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]

    @property
    def speedup(self) -> float:
        return min(self.xla, self.xla_whole_loops) / self.ours

    @property
    def compile_speedup(self) -> float:
        return self.xla_compile / self.our_compile

    def __str__(self) -> str:
        run = f"{self.ours * 1e3:8.3f} ms, XLA{self.speedup * self.ours * 1e3:8.3f} ms{self.speedup:7.2f}x"
        compilation = f"compile{self.our_compile * 1e3:5.0f} ms, XLA{self.xla_compile * 1e3:5.0f} ms"
        return f"{self.name:32}{run}   {compilation}"


@dataclasses.dataclass
class UpdateCost:
    """Seconds an iteration, at each of SIZES."""

    name: str
    ours: list[float]
    xla: list[float]

    def __str__(self) -> str:
        ours, xla = (
            f"{small * 1e9:.1f} ns at 1x, {large * 1e9:.1f} at 100x" for small, large in (self.ours, self.xla)
        )
        return f"{'updates/' + self.name:44}{ours}; XLA {xla}"


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "unknown CPU")
    return f"{len(os.sched_getaffinity(0))} logical cores of {model}, JAX {importlib.metadata.version('jax')}"


def table(header: list[str], rows: list[list[str]]) -> str:
    rule = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


@dataclasses.dataclass
class Report:
    machine: str = dataclasses.field(default_factory=describe_machine)
    timings: list[Timing] = dataclasses.field(default_factory=list)
    updates: list[UpdateCost] = dataclasses.field(default_factory=list)

    def groups(self) -> dict[str, list[Timing]]:
        groups: dict[str, list[Timing]] = {}
        for timing in self.timings:
            groups.setdefault(timing.group, []).append(timing)
        return groups

    def summary(self) -> str:
        def figures(ratios: list[float]) -> list[str]:
            return [f"{statistics.geometric_mean(ratios):.2f}", f"{min(ratios):.2f}"]

        rows = [
            [
                name,
                str(len(group)),
                *figures([t.speedup for t in group]),
                *figures([t.compile_speedup for t in group]),
            ]
            for name, group in self.groups().items()
        ]
        means = table(["Group", "Programs", "Run: mean", "Lowest", "Compile: mean", "Lowest"], rows)
        losses = ", ".join(f"{t.name} ({t.speedup:.2f})" for t in self.timings if t.speedup < 1) or "none"
        return (
            f"Times faster than XLA:CPU, on {self.machine}. The means are geometric.\n\n{means}\n\n"
            f"Of these, slower than XLA: {losses}."
        )

    def markdown(self) -> str:
        timings = table(
            ["Program", "Ferrule", "XLA", "XLA, whole loops", "Ratio", "Compile: Ferrule", "Compile: XLA"],
            [
                [
                    t.name,
                    *(f"{seconds * 1e3:.3f}" for seconds in (t.ours, t.xla, t.xla_whole_loops)),
                    f"{t.speedup:.2f}",
                    *(f"{seconds * 1e3:.0f}" for seconds in (t.our_compile, t.xla_compile)),
                ]
                for t in self.timings
            ],
        )
        updates = table(
            ["Update", *(f"{name}, {size:,}" for name in ("Ferrule", "XLA") for size in SIZES)],
            [[u.name, *(f"{seconds * 1e9:.1f}" for seconds in u.ours + u.xla)] for u in self.updates],
        )
        sections = [
            "## Results",
            self.summary(),
            "![Ferrule's speed relative to XLA:CPU, for each program](benchmarks.svg)",
            "Times are in milliseconds.",
            timings,
            "### One-element updates in a loop",
            "Nanoseconds an iteration, by the number of elements in the buffer.",
            updates,
        ]
        return "\n\n".join(sections) + "\n"

    def draw(self, path: Path) -> None:
        import matplotlib
        from matplotlib.figure import Figure

        matplotlib.rcParams.update(
            {"svg.hashsalt": "ferrule", "text.color": INK, "font.size": 9, "svg.fonttype": "none"}
        )
        figure = Figure(figsize=(9, 1.2 + 0.2 * len(self.timings)), layout="constrained")
        panels = {
            "Run time": [timing.speedup for timing in self.timings],
            "Compile time": [timing.compile_speedup for timing in self.timings],
        }
        names = [timing.name for timing in self.timings]
        colour_of = dict(zip(self.groups(), itertools.cycle(COLOURS)))
        colours = [colour_of[timing.group] for timing in self.timings]
        all_axes = figure.subplots(1, 2, sharey=True, width_ratios=(2, 1))
        for axes, (title, ratios) in zip(all_axes, panels.items(), strict=True):
            bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, height=0.7, color=colours)
            axes.bar_label(bars, [f"{ratio:.{1 if ratio >= 3 else 2}f}x" for ratio in ratios], padding=3)
            axes.set(title=title, xscale="log", xlim=(min(1, *ratios) / 1.8, max(1, *ratios) * 1.8))
            axes.set_ylim(len(names) - 0.4, -0.6)
            axes.axvline(1, color=INK, linewidth=0.8)
            axes.xaxis.set_visible(False)
            axes.tick_params(colors=INK, length=0)
            axes.spines[:].set_visible(False)
        figure.suptitle("Times faster than XLA:CPU (logarithmic scale)", weight="bold")
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "benchmarks.json").write_text(json.dumps(dataclasses.asdict(self), indent=2) + "\n")
        if self.timings:
            self.draw(folder / "benchmarks.svg")

    def write_docs(self, folder: Path) -> None:
        self.draw(folder / "benchmarks.svg")
        page = folder / "benchmarks.md"
        page.write_text(f"{page.read_text().partition(MARKER)[0]}{MARKER}\n\n{self.markdown()}")
