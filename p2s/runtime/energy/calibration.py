"""Fitting a profile to readings from a board.

A few runs cannot tell one kind of event from another, so each fit is one factor on a group of
costs. The range of a fitted cost is that of the single runs.
"""

from collections import defaultdict
from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from p2s.errors import TargetError
from p2s.hw_profiles.schema import Target
from p2s.program.circuit.parts import SYNAPSE_KINDS
from p2s.runtime.energy.estimate import Estimate
from p2s.runtime.energy.prices import barrier_s, core_s, dynamic_j
from p2s.runtime.lava.readings import Reading, Readings

COUNTED_UPDATES = 2
"""The chip's counter shows about two updates for each neuron and step."""

GROUPS = {
    "static": ["energy.static_w"],
    "dynamic": ["energy.scale"],
    "synapses": ["time.dense_op_ns", "time.sparse_op_ns", "time.conv_op_ns"],
    "neurons": ["time.update_ns"],
    "barrier": ["time.barrier_ns"],
    "multichip barrier": ["time.multichip_barrier_ns"],
    "link": ["embedded.step_ns", "embedded.value_ns"],
}


class Measurement(Readings):
    """A board's raw readings, with what its counters do not show of each segment."""

    profile: Target
    op_shares: dict[str, dict[str, float]]
    port_values: dict[str, int]

    @classmethod
    def describe(cls, readings: Readings, estimate: Estimate) -> "Measurement":
        shares = {name: dict.fromkeys(SYNAPSE_KINDS.values(), 0.0) for name in estimate.circuits}
        for (segment, _, what), count in estimate.counts.items():
            if (kind := what.removesuffix("_ops")) in shares[segment]:
                shares[segment][kind] += count
        for ops in shares.values():
            total = sum(ops.values()) or 1
            ops.update({kind: count / total for kind, count in ops.items()})
        values = {name: each.inputs + each.outputs for name, each in estimate.circuits.items()}
        return cls(**dict(readings), profile=estimate.target, op_shares=shares, port_values=values)


class Calibration(NamedTuple):
    """The fitted profile, and the factor on each cost that changed."""

    target: Target
    factors: dict[str, float]


def calibrate(measurements: Sequence[Measurement]) -> Calibration:
    """The first measurement's profile, fitted to all. What no run shows keeps its value."""
    target = measurements[0].profile
    ratios: dict[str, list[float]] = defaultdict(list)
    for measurement in measurements:
        streaming = {run.segment: run for run in measurement.of("streaming")}
        for run in measurement.of("replay"):
            shares = measurement.op_shares.get(run.segment, {})
            if (
                shares.keys() != set(SYNAPSE_KINDS.values())
                or run.segment not in measurement.port_values
            ):
                raise TargetError(f"the readings of {measurement.program} lack {run.segment}")
            pairs = _measured_and_modelled(run, shares, target)
            if run.segment in streaming:
                link_s = target.embedded.step_s(measurement.port_values[run.segment])
                pairs["link"] = streaming[run.segment].step_s - run.step_s, link_s
            for group, (measured, modelled) in pairs.items():
                if measured > 0 and modelled > 0:  # a small power can drown in the meter's noise
                    ratios[group].append(measured / modelled)
    if not ratios:
        raise TargetError("the readings hold no replay run to fit to; measure again")

    record, factors = target.model_dump(), {}
    boards = ", ".join(dict.fromkeys(measurement.board for measurement in measurements))
    for group, seen in ratios.items():
        factor = float(np.clip(geometric_mean(seen), min(seen), max(seen)))
        for key in GROUPS[group]:
            heading, name = key.split(".")
            value, factors[key] = record[heading][name], factor
            record[heading][name] = value * factor
            source = f"Fitted to {len(seen)} run(s) on {boards}"
            ends = {"low": value * min(seen), "high": value * max(seen)}
            record["provenance"][key] = {"source": source, **ends}
    if "dynamic" in ratios:
        record["energy"]["worst_op_pj"] = None
        record["provenance"].pop("energy.worst_op_pj", None)
    record["description"] = f"{target.name}, calibrated on {boards}"
    return Calibration(Target.model_validate(record), factors)


def _measured_and_modelled(
    run: Reading, shares: dict[str, float], target: Target
) -> dict[str, tuple[float, float]]:
    """The model is given the board's own counters, since Intel's compiler chose the cores."""
    counters = [(c.synaptic_ops, c.dendrite_updates, c.spikes_in, c.spikes_out) for c in run.cores]
    total_ops, counted, arrivals, spikes = np.transpose(counters) / run.steps
    ops = {kind: total_ops * share for kind, share in shares.items()}
    work = {"updates": counted / COUNTED_UPDATES, "spikes": spikes}
    joules = dynamic_j(target.energy, ops=ops, messages=arrivals, **work)
    step_j = sum(amounts.sum() for amounts in joules.values())
    cores = core_s(target.time, ops=ops, **work)
    bounds = {cause: seconds.max() + target.time.sync_ns * 1e-9 for cause, seconds in cores.items()}
    bounds["barrier" if run.chips == 1 else "multichip barrier"] = barrier_s(target.time, run.chips)
    slowest = max(bounds, key=lambda cause: bounds[cause])
    return {
        "static": (run.static_w / run.chips, target.energy.static_w),
        "dynamic": (run.dynamic_w * run.step_s, step_j),
        slowest: (run.step_s, bounds[slowest]),
    }
