"""What a hardware profile holds. Each figure's unit, meaning and bounds are declared here, once."""

from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

Bound = Literal["low", "high"]
LinkName = Literal["embedded", "ethernet"]


def figure(unit: str, meaning: str, **rules: Any) -> Any:
    """A number that a profile states in `unit`. It may not be negative unless `rules` say so."""
    if not rules.keys() & {"ge", "gt", "le"}:
        rules["ge"] = 0
    return Field(description=meaning, json_schema_extra={"unit": unit}, strict=True, **rules)


def flag(meaning: str) -> Any:
    return Field(description=meaning, json_schema_extra={"unit": ""}, strict=True)


def unit_of(field: FieldInfo) -> str:
    assert isinstance(field.json_schema_extra, dict)
    return str(field.json_schema_extra["unit"])


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Arithmetic(Section):
    """What the compiler's integers must stay within."""

    graded_spikes: bool = flag("Messages can carry an integer")
    power_of_two_reset: bool = flag("A periodic reset needs an interval that is a power of two")
    weight_bits: int = figure("bit", "Stored bits of a weight", ge=1, le=15)
    weight_min: int = figure("1", "Lowest mantissa in a matrix of mixed sign", le=-1, ge=-32768)
    weight_max: int = figure("1", "Highest mantissa in a matrix of mixed sign", ge=1, le=32767)
    weight_step: int = figure("1", "Spacing of mantissas in a matrix of mixed sign", ge=1)
    weight_unsigned_max: int = figure("1", "Largest mantissa in a matrix of one sign", ge=1)
    weight_exponent_min: int = figure("1", "Lowest weight exponent", ge=-15, le=0)
    weight_exponent_max: int = figure("1", "Highest weight exponent", ge=0, le=15)
    bias_min: int = figure("1", "Lowest bias mantissa", ge=-32768, le=-1)
    bias_max: int = figure("1", "Highest bias mantissa", ge=1, le=32767)
    bias_exponent_max: int = figure("1", "Highest bias exponent", ge=0, le=15)
    threshold_max: int = figure("1", "Highest threshold, in weight units", ge=1, le=131071)
    delay_max: int = figure("step", "Longest synaptic delay")
    spike_sum_bits: int = figure("bit", "Signed sum of weights over binary spikes", ge=2, le=32)
    graded_sum_bits: int = figure("bit", "Signed sum over graded spikes", ge=2, le=32)
    message_bits: int = figure("bit", "Signed payload of a graded spike", ge=2, le=32)

    @model_validator(mode="after")
    def _weights_fit_their_bits(self) -> "Arithmetic":
        mixed = (self.weight_max - self.weight_min) // self.weight_step
        if (levels := max(mixed, self.weight_unsigned_max) + 1) > 1 << self.weight_bits:
            raise ValueError(
                f"weight_min, weight_max, weight_step and weight_unsigned_max allow {levels} "
                f"values, and {self.weight_bits} weight_bits hold {1 << self.weight_bits}"
            )
        return self


class Core(Section):
    """What one core holds."""

    neurons: int = figure("neuron", "Neurons on a core", ge=1)
    synapse_words: int = figure("word", "Synapse memory of a core", ge=1)
    input_axons: int = figure("axon", "Input axons of a core", ge=1)
    output_axons: int = figure("axon", "Output axons of a core", ge=1)
    total_words: int | None = figure("word", "Budget that these four share", ge=1, default=None)
    word_bits: int = figure("bit", "Width of a memory word", ge=1)
    synapse_overhead_bits: int = figure("bit", "Stored beside each weight that is not shared")
    axon_per_destination: bool = flag("A neuron needs an output axon for each core that it reaches")


class Chip(Section):
    """The mesh of routers, which route along X and then along Y."""

    cores: int = figure("core", "Cores that a network may use", ge=1)
    mesh_width: int = figure("router", "Routers from west to east", ge=1)
    mesh_height: int = figure("router", "Routers from south to north", ge=1)
    cores_per_router: int = figure("core", "Cores on a router", ge=1)

    @model_validator(mode="after")
    def _cores_fit_the_mesh(self) -> "Chip":
        places = self.mesh_width * self.mesh_height * self.cores_per_router
        if self.cores > places:
            raise ValueError(f"{self.cores} cores do not fit the mesh's {places} places")
        return self


class Board(Section):
    """The system that the chips are in."""

    chips: int = figure("chip", "Chips that a program may use", ge=1)
    load_s_per_core: float = figure("s", "Time to load one core")
    host_power_w: float = figure("W", "Power of the host at work, where RAPL cannot be read")


class Energy(Section):
    """Dynamic energy is `scale` × the sum of the events' costs."""

    static_w: float = figure("W", "Static power of a chip in use")
    scale: float = figure("1", "Factor on all dynamic costs", gt=0)
    dense_op_pj: float = figure("pJ", "Synaptic operation, dense weights")
    sparse_op_pj: float = figure("pJ", "Synaptic operation, sparse weights")
    conv_op_pj: float = figure("pJ", "Synaptic operation, shared weights")
    worst_op_pj: float | None = figure(
        "pJ", "Any synaptic operation at the top of the range, unscaled", default=None
    )
    update_pj: float = figure("pJ", "Neuron update")
    spike_pj: float = figure("pJ", "Generating a spike")
    message_pj: float = figure("pJ", "Sending a message to one core")
    hop_x_pj: float = figure("pJ", "Hop between routers, east or west")
    hop_y_pj: float = figure("pJ", "Hop between routers, north or south")


class Time(Section):
    """A step lasts as long as the busiest core, the busiest link or the barrier."""

    dense_op_ns: float = figure("ns", "Synaptic operation, dense weights")
    sparse_op_ns: float = figure("ns", "Synaptic operation, sparse weights")
    conv_op_ns: float = figure("ns", "Synaptic operation, shared weights")
    message_in_ns: float = figure("ns", "Receiving a message")
    update_ns: float = figure("ns", "Neuron update")
    spike_ns: float = figure("ns", "Generating a spike")
    message_out_ns: float = figure("ns", "Sending a message")
    mesh_link_ns: float = figure("ns", "A message on a link between routers")
    chip_link_ns: float = figure("ns", "A message on a link between chips")
    back_pressure: float | None = figure(
        "1", "Share of a spike's time at its receiver for which the sender waits", default=None
    )
    sync_ns: float = figure("ns", "Added to the work of every step")
    barrier_ns: float = figure("ns", "Shortest step on one chip", gt=0)
    multichip_barrier_ns: float = figure("ns", "Shortest step on several chips", gt=0)


class HostLink(Section):
    """A path between host and chip."""

    step_ns: float = figure("ns", "Added to every step")
    value_ns: float = figure("ns", "Added for each value sent or received")
    outputs_per_chip: int | None = figure(
        "neuron", "Neurons that the host can listen to", ge=1, default=None
    )

    def step_s(self, values: int) -> float:
        """What the link adds to a step on which so many `values` go in or out."""
        return (self.step_ns + values * self.value_ns) * 1e-9


class Provenance(Section):
    """Where a figure comes from, and its range where it is uncertain."""

    source: str = Field(min_length=1)
    low: float | None = None
    high: float | None = None


class Target(Section):
    """A chip on a board. `provenance` has an entry for each figure, as in "core.neurons".

    `link` is the host link that estimates assume. Without `lava`, no back end can put a program on
    the chip, and the target is for mapping and estimates only.
    """

    name: str
    description: str
    lava: bool
    link: LinkName
    arithmetic: Arithmetic
    core: Core
    chip: Chip
    board: Board
    energy: Energy
    time: Time
    embedded: HostLink
    ethernet: HostLink | None = None
    provenance: dict[str, Provenance]

    @property
    def links(self) -> dict[str, HostLink]:
        links = {"embedded": self.embedded, "ethernet": self.ethernet}
        return {name: link for name, link in links.items() if link}

    def figures(self) -> Iterator[tuple[str, Any, FieldInfo]]:
        """The key, value and declaration of each figure that the profile states."""
        for heading, section in self:
            if isinstance(section, Section):
                for name, field in type(section).model_fields.items():
                    if (value := getattr(section, name)) is not None:
                        yield f"{heading}.{name}", value, field

    def at(self, bound: Bound) -> "Target":
        """This target with each uncertain cost at one end of its range."""
        record = self.model_dump()
        for key, value, _ in self.figures():
            if (
                isinstance(value, float)
                and (end := getattr(self.provenance[key], bound)) is not None
            ):
                heading, name = key.split(".")
                record[heading][name] = end
        energy = record["energy"]
        if bound == "high" and energy["worst_op_pj"]:
            for name in ("dense_op_pj", "sparse_op_pj", "conv_op_pj"):
                energy[name] = max(energy[name], energy["worst_op_pj"] / energy["scale"])
        return Target.model_validate(record)

    @model_validator(mode="after")
    def _is_consistent(self) -> "Target":
        if self.link not in self.links:
            raise ValueError(f'link is "{self.link}", but there is no [{self.link}] table')
        for key, value, _ in self.figures():
            if key not in self.provenance:
                raise ValueError(f"{key} has no source")
            low, high = self.provenance[key].low, self.provenance[key].high
            if (low is not None and not 0 <= low <= value) or (high is not None and high < value):
                raise ValueError(f"{key} is {value}, outside its own range")
        return self
