"""The host's time and power, measured while a recording stands in for the chip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np

from p2s.program.graph import Segment
from p2s.program.program import Program
from p2s.runtime.backend import SegmentRun
from p2s.runtime.session import Session

POWERCAP = Path("/sys/class/powercap")


@dataclass(frozen=True)
class HostCost:
    """Seconds for one cloud on one thread. `watts` is the CPU packages', where RAPL is readable."""

    seconds: float
    watts: float | None = None


class Rapl:
    """The energy counters of the CPU packages. Most systems let only root read them."""

    def __init__(self) -> None:
        self._start = self._read()

    def joules(self) -> float | None:
        """The energy used since this meter was made, if the counters run."""
        used = [
            (now - self._start[zone][0]) % wrap
            for zone, (now, wrap) in self._read().items()
            if zone in self._start
        ]
        return sum(used) * 1e-6 or None

    @staticmethod
    def _read() -> dict[Path, tuple[int, int]]:
        try:
            return {
                zone: (
                    int((zone / "energy_uj").read_text()),
                    int((zone / "max_energy_range_uj").read_text()),
                )
                for zone in POWERCAP.glob("intel-rapl:*")
                if (zone / "name").read_text().startswith("package")  # the others are parts of one
            }
        except OSError:
            return {}


class _Recording:
    """A back end that answers at once with one cloud's outputs."""

    def __init__(self, values: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        self._values = values

    def run(
        self, segment: Segment, inputs: Mapping[str, np.ndarray], clouds: int, trace: bool = False
    ) -> SegmentRun:
        return SegmentRun({name: self._values[segment.name][name] for name in segment.outputs}, {})

    def close(self) -> None:
        pass


def measure_host(
    program: Program,
    arrays: Sequence[np.ndarray],
    values: Mapping[str, Mapping[str, np.ndarray]],
    seconds: float,
) -> HostCost:
    """Run the host's stages on one prepared cloud for some `seconds`, as RAPL ticks slowly."""
    with Session(program, _Recording(values)) as session:
        session.run_prepared(*arrays)  # loads kernels and warms caches
        meter, stamps = Rapl(), [perf_counter()]
        while len(stamps) == 1 or stamps[-1] - stamps[0] < seconds:
            session.run_prepared(*arrays)
            stamps.append(perf_counter())
        joules = meter.joules()
    return HostCost(median(np.diff(stamps).tolist()), joules and joules / (stamps[-1] - stamps[0]))
