"""The mapper against naive packing, and its time as a network grows.

    python -m benchmarks.mapping [MODEL...]

Without models, it takes the bundled ones. The exit status is 1 if a goal is missed.
"""

import sys
import time
from itertools import pairwise

import numpy as np

import p2s
from p2s.hw_profiles import load_target
from p2s.models.bundled import bundled_models
from p2s.program.graph import Fire, Input, Node, Segment, Synapse
from p2s.program.mapping import map_program, pack_program
from p2s.program.program import ChipStage, Program, Tensor
from p2s.program.reference import run_segment
from p2s.runtime.energy.estimate import Estimate
from p2s.runtime.energy.host import HostCost
from p2s.runtime.samples import generated_samples

LEAST_GAIN = 2
MOST_GROWTH = 15
ROWS = 1024
SIZES = {  # segments, layers in each, and their width
    "base": (1, 8, 256),
    "10 × the layers": (1, 80, 256),
    "10 × the segments": (10, 8, 256),
    "10 × the weights, by width": (1, 8, 810),
}


def gains(model: str) -> list[float]:
    """Naive energy × time over the mapper's, on the chip and for the system without the host."""
    program = p2s.compile(model)
    ours, naive = Estimate(program), Estimate(pack_program(program, one_lane=True))
    with p2s.Session(program, threads=1) as session:
        for sample in generated_samples(program, None):
            ours.add(session.trace_prepared(*sample.arrays).values, naive)
    products = []
    for name, estimate in (("mapper", ours), ("naive", naive)):
        cost = estimate.cost(HostCost(0))
        products.append(
            [cost.chip_energy_j * cost.chip_time_s, cost.system_energy_j * cost.latency_s]
        )
        print(
            f"{model:<30}{name:<8}{estimate.core_map.cores:>5} cores"
            f"{cost.chip_energy_j * 1e3:>9.3f} mJ{cost.chip_time_s * 1e3:>9.3f} ms on the chip;"
            f"{cost.system_energy_j:>8.3f} J{cost.latency_s:>8.3f} s with the link"
        )
    return (np.array(products[1]) / products[0]).tolist()


def mapping_seconds(segments: int, layers: int, width: int) -> float:
    rng, stages, values = np.random.default_rng(0), [], {}
    for number in range(segments):
        nodes: list[Node] = [Input("0", width)]
        for source, name in pairwise(map(str, range(layers + 1))):
            synapse = Synapse(source, 2 * rng.integers(-63, 64, (width, width), np.int16))
            nodes.append(Fire(name, width, (synapse,), int(30 * width**0.5), np.zeros(width, "i2")))
        segment = Segment(f"segment{number}", 1, tuple(nodes), (nodes[-1].name,))
        spikes = (rng.random((1, ROWS, width)) < 0.2).astype(np.uint8)
        values[segment.name] = run_segment(segment, {"0": spikes})
        stages.append(ChipStage(segment, (), (), ROWS))
    target = load_target("loihi2").model_dump(mode="json")
    program = Program("chain", "tensor", (Tensor("x", (1,)),), "y", tuple(stages), target)
    seconds = []
    for _ in range(3):
        started = time.process_time()
        map_program(program, [values])
        seconds.append(time.process_time() - started)
    return min(seconds)


def main(models: list[str]) -> int:
    missed = False
    for model in models or bundled_models():
        on_chip, with_link = gains(model)
        print(f"{'':<30}gain in energy × time: {on_chip:.1f}× on the chip, {with_link:.1f}× in all")
        missed |= min(on_chip, with_link) < LEAST_GAIN
    seconds = {name: mapping_seconds(*size) for name, size in SIZES.items()}
    for name, taken in seconds.items():
        print(f"mapping, {name:<30}{taken:>7.3f} CPU-s{taken / seconds['base']:>6.1f}×")
    return int(missed or max(seconds.values()) > MOST_GROWTH * seconds["base"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
