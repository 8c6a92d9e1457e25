"""What a board's probes reported, in SI units, and the figures for one cloud that follow."""

from pathlib import Path
from statistics import fmean
from typing import Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from p2s.errors import BackendError
from p2s.files import PathLike, replacing

Loaded = TypeVar("Loaded", bound="Readings")
Mode = Literal["replay", "streaming"]
"""Whether the input is replayed from the chip's own memory, or comes from the host."""


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CoreActivity(_Record):
    """One core's counters over a whole run. The chip counts about two updates a neuron and step."""

    chip: int
    core: int
    synaptic_ops: int
    dendrite_updates: int
    spikes_in: int
    spikes_out: int


class Reading(_Record):
    """One segment, run for `steps` steps on `clouds` clouds. Power is that of the whole board."""

    segment: str
    mode: Mode
    lanes: int = Field(gt=0)
    steps: int = Field(gt=0)
    clouds: float = Field(gt=0)
    step_s: float = Field(gt=0)
    idle_w: float
    power_samples_w: tuple[float, ...] = Field(min_length=1)
    board_chips: int = Field(gt=0)
    cores: tuple[CoreActivity, ...] = Field(min_length=1)

    @property
    def chips(self) -> int:
        return len({core.chip for core in self.cores})

    @property
    def loaded_w(self) -> float:
        return fmean(self.power_samples_w)

    @property
    def static_w(self) -> float:
        """The share of the idle power that falls to the chips in use."""
        return self.idle_w * self.chips / self.board_chips

    @property
    def dynamic_w(self) -> float:
        """As measured: below zero when the work is lost in the meter's noise."""
        return self.loaded_w - self.idle_w

    @property
    def power_w(self) -> float:
        return self.static_w + self.dynamic_w

    @property
    def seconds_per_cloud(self) -> float:
        return self.step_s * self.steps / self.clouds

    @property
    def energy_per_cloud_j(self) -> float:
        return self.power_w * self.seconds_per_cloud

    @property
    def synaptic_ops_per_cloud(self) -> float:
        return sum(core.synaptic_ops for core in self.cores) / self.clouds


class Readings(_Record):
    """A replay run and a streaming run of each of a program's segments."""

    program: str
    target: str
    board: str
    runs: tuple[Reading, ...]

    def of(self, mode: Mode) -> list[Reading]:
        return [run for run in self.runs if run.mode == mode]

    def energy_j(self, mode: Mode) -> float:
        """The chips' static and dynamic energy for one cloud. The host's is not part of it."""
        return sum(run.energy_per_cloud_j for run in self.of(mode))

    def seconds(self, mode: Mode) -> float:
        return sum(run.seconds_per_cloud for run in self.of(mode))

    @property
    def warnings(self) -> list[str]:
        return [
            f"{run.segment}: the {run.mode} run drew {-run.dynamic_w:.3g} W less than the idle "
            "board, so its dynamic energy is below what the meter resolves"
            for run in self.runs
            if run.dynamic_w < 0
        ]

    def save(self, path: PathLike) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def load(cls: type[Loaded], path: PathLike) -> Loaded:
        try:
            return cls.model_validate_json(Path(path).read_bytes())
        except OSError as error:
            raise BackendError(f"cannot read {path}: {error.strerror}") from error
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise BackendError(
                f"{path} holds no readings from `p2s profile --backend loihi2` "
                f"({where or 'file'}: {fault['msg']})"
            ) from error
