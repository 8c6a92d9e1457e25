"""What is known of a program without running it: its partition, and how it fits the chips."""

from collections.abc import Iterator
from dataclasses import asdict

from p2s.hw_profiles.schema import Target
from p2s.program.circuit import Circuit, lower
from p2s.program.core_map import CoreMap, Splits
from p2s.program.mapping import memory
from p2s.program.program import ChipStage, Program
from p2s.report.report import Record, Report
from p2s.report.words import si
from p2s.runtime.energy.estimate import core_map_of


def compile_report(program: Program) -> Report:
    target, core_map = Target.model_validate(program.target), core_map_of(program)
    stages = program.chip_stages
    circuits = [lower(stage.segment, stage.lanes) for stage in stages]
    agreement = {entry.layer: entry for entry in program.agreement}
    layers = [
        layer
        for circuit in circuits
        for layer in _layers(circuit, core_map.segments[circuit.segment.name], target)
    ]
    for layer in layers:
        entry = agreement.get(layer["name"])
        layer["agreement"] = float(entry.shared) if entry else None
        layer["firing_rate"] = float(entry.firing_rate) if entry and not layer["graded"] else None
    crossings = [crossing for stage in stages for crossing in _crossings(stage)]
    figures = {
        "program": program.name,
        "target": target.name,
        "objective": core_map.objective,
        "cores": core_map.cores,
        "chips": core_map.chips,
        "cores_per_chip": target.chip.cores,
        "chip_segments": len(stages),
        "loads": [list(load) for load in core_map.loads if load],
        "host_macs": sum(int(node.macs) for node in program.host_nodes),
        "link_values": sum(crossing["values"] for crossing in crossings),
        "host_nodes": [asdict(node) | {"macs": int(node.macs)} for node in program.host_nodes],
        "crossings": crossings,
        "segments": [_segment(*pair, core_map) for pair in zip(stages, circuits, strict=True)],
        "layers": layers,
        "output_agreement": program.output_agreement,
        "warnings": list(_warnings(circuits, core_map, target)),
    }
    return Report(program, figures)


def _segment(stage: ChipStage, circuit: Circuit, core_map: CoreMap) -> Record:
    return {
        "name": stage.segment.name,
        "rows": int(stage.rows),
        "lanes": stage.lanes,
        "steps": int(circuit.steps(stage.rows)),
        "drain_steps": circuit.latency,
        "cores": core_map.cores_of(stage.segment.name),
        "neurons": sum(population.size for population in circuit.on_chip),
        "synapses": circuit.synapses,
    }


def _layers(circuit: Circuit, splits: Splits, target: Target) -> Iterator[Record]:
    """Each layer with its relays, counters and clocks, and the limit that it comes nearest to."""
    limits = memory.limits(target.core)
    for name in dict.fromkeys(population.layer for population in circuit.on_chip):
        populations = [population for population in circuit.on_chip if population.layer == name]
        usages = [memory.fullest_core(circuit, each, splits, target) for each in populations]
        needs = {resource: int(max(usage[resource] for usage in usages)) for resource in limits}
        tightest = max(limits, key=lambda resource: needs[resource] / limits[resource])
        yield {
            "name": name,
            "segment": circuit.segment.name,
            "lanes": circuit[name].lanes,
            "channels": circuit[name].channels,
            "graded": circuit[name].graded,
            "neurons": sum(population.size for population in populations),
            "cores": sum(splits[population.name].places.size for population in populations),
            "fit": {each: {"need": needs[each], "limit": limits[each]} for each in limits},
            "tightest": tightest,
            "fullness": needs[tightest] / limits[tightest],
        }


def _crossings(stage: ChipStage) -> Iterator[Record]:
    segment = stage.segment
    for direction, crossings in (("to_chip", stage.sends), ("to_host", stage.receives)):
        for crossing in crossings:
            rows = stage.rows // segment.periods[crossing.node]
            yield {
                "name": crossing.node,
                "segment": segment.name,
                "direction": direction,
                "values": int(segment.steps * rows * segment[crossing.node].channels),
                "reason": crossing.reason,
            }


def _warnings(circuits: list[Circuit], core_map: CoreMap, target: Target) -> Iterator[str]:
    if not target.lava:
        yield f"{target.name} is for mapping and estimates only: Lava has no route onto this chip."
    if not circuits:
        yield "Nothing runs on the chip. The host nodes say why."
    elif target.lava and target.link != "embedded":
        yield "Estimates assume Ethernet, but --backend loihi2 uses the slower embedded link."
    all_cores = sum(map(core_map.cores_of, core_map.segments))
    load_time = si(all_cores * target.board.load_s_per_core, "s")
    if core_map.reloaded_cores:
        yield (
            f"The segments' {all_cores:,} cores do not fit at once, so the chips are loaded "
            f"{len(core_map.loads)} times for every cloud, which takes about {load_time}. "
            f"{-(-all_cores // target.chip.cores)} chips would hold them all."
        )
    elif len(circuits) > 1 and target.lava:
        yield (
            "Estimates assume that all segments stay loaded, and that idle ones are halted. "
            f"Through Lava a board holds one at a time, which adds about {load_time} a batch."
        )
    if counters := target.links[target.link].outputs_per_chip:
        for circuit in circuits:
            if (outputs := circuit.outputs) > counters * core_map.chips:
                yield (
                    f"{circuit.segment.name} has {outputs:,} outputs, and the {target.link} link "
                    f"hears {counters:,} a chip: it needs Ethernet, or a narrower last layer."
                )
