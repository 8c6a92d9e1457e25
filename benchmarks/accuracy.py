"""Score every bundled model, compiled, and chart accuracy against operations beside the papers'.

python -m benchmarks.accuracy MODELNET40_DIR [docs/accuracy.png]
"""

import argparse

from matplotlib.figure import Figure

import p2s
from p2s.models import bundled_models
from p2s.report import profile
from p2s.training.datasets import open_dataset
from p2s.training.evaluate import Scorer, evaluate

Point = tuple[float, float]
"""Synaptic operations a cloud, and overall accuracy in percent."""

# SpikeNet states its count. The others are each paper's energy over 0.9 pJ an operation.
CLAIMS: dict[str, Point] = {
    "P2SResLNet": (3.3e9, 90.6),
    "SpikeNet": (1.9e9, 93.4),
    "E-3DSNN": (4.4e7, 91.7),
}


def measure(name: str, folder: str) -> Point:
    program = p2s.compile(name)
    with p2s.Session(program) as session:
        metrics = evaluate(Scorer.of_session(session), open_dataset(folder, "modelnet40"))
    point = profile(program).record()["synaptic_ops"], 100 * metrics["overall_accuracy"]
    print(f"{name}: {point[1]:.2f}% at {point[0]:,.0f} operations", flush=True)
    return point


def draw(ours: dict[str, Point]) -> Figure:
    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    series = {
        "p2s: measured on the integer program": (ours, "#1f5fbf", "#1f5fbf"),
        "Published: the authors' claims, in float": (CLAIMS, "none", "#555555"),
    }
    for label, (points, fill, edge) in series.items():
        axes.scatter(*zip(*points.values(), strict=True), 55, fill, edgecolors=edge, label=label)
        for name, point in points.items():
            axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center", color=edge)
    axes.set(xscale="log", xlim=(5e4, 2e10), ylim=(87.5, 94.2))
    axes.set(xlabel="Synaptic operations a cloud", ylabel="ModelNet40 overall accuracy, %")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.2)
    axes.legend(loc="upper left", frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    parser.add_argument("chart", nargs="?", default="docs/accuracy.png")
    options = parser.parse_args()
    ours = {n.removesuffix("-modelnet40"): measure(n, options.data_dir) for n in bundled_models()}
    draw(ours).savefig(options.chart, dpi=130)


if __name__ == "__main__":
    main()
