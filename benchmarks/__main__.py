"""Run suites and write their tables into docs/benchmarks.md: python -m benchmarks SUITE..."""

import importlib
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import Result, show

DOCS = Path(__file__).parents[1] / "docs"
SAMPLERS = ("NumPyro", "nutpie", "dynesty")


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def table(results: Sequence[Result]) -> str:
    lines = [
        "| Workload | bayesfold | Peer | Its figure | Ratio | Goal |",
        "|---|--:|---|--:|--:|---|",
    ]
    for each in results:
        ratio = f"{each.ratio:,.0f}" if each.ratio >= 100 else f"{each.ratio:.3g}"
        goal = f"{each.goal:g}, {each.verdict.lower()}" if each.goal else ""
        ours, theirs = amount(each.ours, each.unit), amount(each.theirs, each.unit)
        lines.append(f"| {each.workload} | {ours} | {each.peer} | {theirs} | {ratio} | {goal} |")
    return "\n".join(lines)


def chart(results: Sequence[Result]) -> None:
    from matplotlib.figure import Figure

    shown = [each for each in reversed(results) if each.peer in SAMPLERS]
    figure = Figure(figsize=(8.5, 0.8 + 0.33 * len(shown)), layout="constrained")
    axes, lines = figure.subplots(), range(len(shown))
    ours, theirs = [each.ours for each in shown], [each.theirs for each in shown]
    axes.hlines(lines, ours, theirs, color="0.8", zorder=0)
    axes.scatter(ours, lines, color="#0072B2", label="bayesfold")
    axes.scatter(theirs, lines, color="#D55E00", marker="s", label="the faster sampler")
    for line, each in zip(lines, shown, strict=True):
        place = max(each.ours, each.theirs), line
        axes.annotate(f"{each.ratio:.3g}x {each.peer}", place, (7, -3), textcoords="offset points")
    axes.set(xscale="log", xlabel="seconds", xlim=(min(ours) / 2, max(theirs) * 30))
    axes.set_yticks(lines, [each.workload for each in shown])
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(DOCS / "figures" / "speed.png", dpi=110)


def publish(suite: str, text: str) -> None:
    page = DOCS / "benchmarks.md"
    between = re.compile(rf"(?<=<!-- {suite} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: text + "\n", page.read_text("utf-8"), 1), "utf-8")


def main(suites: Sequence[str]) -> None:
    for suite in suites:
        results = []
        for result in importlib.import_module(f"benchmarks.{suite}").run():
            show([result])
            results.append(result)
        publish(suite, table(results))
        if suite == "speed":
            chart(results)


if __name__ == "__main__":
    main(sys.argv[1:])
