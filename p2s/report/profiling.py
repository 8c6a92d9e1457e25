"""Running clouds through a program, to report what each costs."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from p2s.errors import CloudError
from p2s.files import PathLike
from p2s.pointcloud.cloud import Cloud
from p2s.program.graph import is_graded
from p2s.program.mapping import pack_program
from p2s.program.program import Program
from p2s.report.activity import ColouredCloud, colour_cloud
from p2s.report.costs import add_costs
from p2s.report.fit import compile_report
from p2s.report.report import Report
from p2s.runtime.energy.estimate import Estimate
from p2s.runtime.energy.formula import MAC_J, segment_formula_j
from p2s.runtime.energy.host import HostCost, measure_host
from p2s.runtime.host import Trace
from p2s.runtime.samples import Sample, generated_samples, given_samples
from p2s.runtime.session import Session

if TYPE_CHECKING:
    from p2s.runtime.lava import Board
    from p2s.runtime.lava.readings import Readings

PICTURED_CLOUDS = 4
TIMED_CLOUDS = 3
TIMED_SECONDS = 0.08


def profile(
    program: Program,
    inputs: Any = None,
    *,
    backend: str = "fast",
    board: "Board | None" = None,
    readings: PathLike | None = None,
    up: str | None = None,
    category: str | None = None,
    limit: int | None = None,
    track: Callable[[Iterable[Sample]], Iterable[Sample]] = iter,
) -> Report:
    """The cost of a mean cloud among `inputs`: files, folders, clouds, arrays, or a list of them.

    Without inputs it uses generated shapes. With the back end "loihi2" the main figures are
    measured on `board`, and the raw `readings` can be saved; otherwise all are estimates.
    `track` may wrap the samples in a progress bar.
    """
    on_board = backend == "loihi2"
    if on_board:
        from p2s.runtime.energy.calibration import Measurement
        from p2s.runtime.lava.board import Board, board_circuits
        from p2s.runtime.lava.measure import measure

        board_circuits(program, board or Board())  # says what is missing before any work is done
    if isinstance(inputs, str | os.PathLike | np.ndarray | Cloud):
        inputs = [inputs]
    if inputs is None:
        samples = generated_samples(program, category)
    else:
        samples = given_samples(program, inputs, up, category)

    tally, traces = _Tally(program), []
    with Session(program, "fast" if on_board else backend, threads=1) as session:
        for sample in track(islice(samples, limit)):
            trace = session.trace_prepared(*sample.arrays)
            tally.add(sample, trace)
            traces += [trace] if on_board else []
    if not tally.estimate.clouds:
        raise CloudError(f"there is nothing to profile {program.name} on; give a cloud")
    measurement = None
    if on_board:
        measurement = Measurement.describe(measure(program, traces, board), tally.estimate)
        if readings:
            measurement.save(readings)
    return tally.report(measurement, generated=inputs is None)


class _Tally:
    """All that the report keeps of the clouds."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.estimate, self.packed = Estimate(program), Estimate(pack_program(program))
        self.hosts: list[HostCost] = []
        self.pictures: list[ColouredCloud] = []
        self.formula_j = 0.0
        self.rates: dict[tuple[str, str], list[float]] = defaultdict(list)

    def add(self, sample: Sample, trace: Trace) -> None:
        program, values = self.program, trace.values
        self.estimate.add(values, self.packed)
        for segment in (stage.segment for stage in program.chip_stages):
            self.formula_j += segment_formula_j(segment, values[segment.name])
            for node in (node for node in segment.nodes if not is_graded(node)):
                spikes = values[segment.name][node.name]
                self.rates[segment.name, node.name].append(np.count_nonzero(spikes) / spikes.size)
        if len(self.hosts) < TIMED_CLOUDS:
            self.hosts.append(measure_host(program, sample.arrays, values, TIMED_SECONDS))
        if len(self.pictures) < PICTURED_CLOUDS and (
            picture := colour_cloud(program, sample.name, trace.tensors, values)
        ):
            self.pictures.append(picture)

    def report(self, readings: "Readings | None", generated: bool) -> Report:
        clouds = self.estimate.clouds
        watts = [host.watts for host in self.hosts if host.watts]
        host = HostCost(fmean(host.seconds for host in self.hosts), fmean(watts) if watts else None)
        figures = compile_report(self.program).figures
        figures["samples"], figures["generated_samples"] = clouds, generated
        figures["formula_45nm_chip_energy_j"] = on_chip_j = self.formula_j / clouds
        figures["formula_45nm_energy_j"] = on_chip_j + figures["host_macs"] * MAC_J
        for layer in figures["layers"]:
            rates = self.rates.get((layer["segment"], layer["name"]))
            layer["firing_rate"] = fmean(rates) if rates else None
        if generated and self.program.preprocessing is None:
            figures["warnings"].append("The input was random spikes. Give .npy files of your own.")
        add_costs(figures, self.estimate, self.packed, host, readings)
        loads = {name: load / clouds for name, load in self.estimate.core_loads.items()}
        return Report(self.program, figures, loads, tuple(self.pictures))
