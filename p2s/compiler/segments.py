"""Cutting the chip's nodes into segments, with as few trips to the host as their order allows."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import networkx as nx
import numpy as np

from p2s.compiler.drafts import ChipGraph, Sent
from p2s.compiler.float_graph import FloatGraph
from p2s.compiler.observe import typical
from p2s.compiler.placement import RESENT
from p2s.compiler.quantise import Quantised
from p2s.program.arithmetic import Widths
from p2s.program.crossing import Layout, Receive, Send
from p2s.program.graph import Input, Node, Segment, is_graded, sources
from p2s.program.program import ChipStage
from p2s.program.ranges import Range, node_ranges


def cut(graph: FloatGraph, chip: ChipGraph, done: Quantised, widths: Widths) -> list[ChipStage]:
    """The segments, each after those whose results it waits for."""
    pieces = _pieces(done.nodes, _rounds(graph, chip, done.nodes))
    home = {name: index for index, names in enumerate(pieces) for name in names}
    handed_on = {
        source
        for name, index in home.items()
        for source in sources(done.nodes[name])
        if home.get(source, index) != index
    }
    stages: list[ChipStage] = []
    ranges: dict[str, Range] = {}
    for number, names in enumerate(pieces, start=1):
        stage = _stage(f"segment{number}", names, chip, done, widths, handed_on, ranges)
        if handed_on & set(names):
            ranges |= node_ranges(stage.segment)
        stages.append(stage)
    return stages


def _rounds(graph: FloatGraph, chip: ChipGraph, nodes: Mapping[str, Node]) -> dict[str, int]:
    """For each node, the number of trips to the host that must come before it."""
    flow = nx.DiGraph()
    for operator in graph.operators:
        for made in set(operator.outputs) - set(chip.results):
            flow.add_edges_from((name, made, {"trips": 0}) for name in graph.operands(operator))
    for tensor, (form, _, _) in chip.results.items():
        flow.add_edge(("chip", form.lone_node), tensor, trips=1)
    for name in nodes:
        if isinstance(draft := chip.drafts[name], Sent):
            flow.add_edge(draft.operand.tensor, ("chip", name), trips=0)
        for source in sources(nodes[name]):
            flow.add_edge(("chip", source), ("chip", name), trips=0)
    rounds: dict[object, int] = {}
    for item in nx.topological_sort(flow):
        earlier = flow.in_edges(item, data="trips")
        rounds[item] = max((rounds[source] + trips for source, _, trips in earlier), default=0)
    return {name: rounds["chip", name] for name in nodes}


def _pieces(nodes: Mapping[str, Node], rounds: Mapping[str, int]) -> list[list[str]]:
    """Connected nodes of one round. Inputs belong to none, as the host can send them to many."""
    working = [name for name, node in nodes.items() if not isinstance(node, Input)]
    linked = nx.Graph()
    for name in working:
        linked.add_edges_from(
            ((name, rounds[name]), (source, rounds[name])) for source in sources(nodes[name])
        )
    piece_of = {
        item: number
        for number, items in enumerate(nx.connected_components(linked))
        for item in items
    }
    pieces = defaultdict(list)
    for name in sorted(working, key=rounds.__getitem__):
        pieces[piece_of[name, rounds[name]]].append(name)
    return list(pieces.values())


def _stage(
    title: str,
    names: list[str],
    chip: ChipGraph,
    done: Quantised,
    widths: Widths,
    handed_on: set[str],
    ranges: Mapping[str, Range],
) -> ChipStage:
    nodes = [done.nodes[name] for name in names]
    arriving = [
        each for each in dict.fromkeys(s for n in nodes for s in sources(n)) if each not in names
    ]
    rows = math.lcm(*(chip.drafts[name].axes.rows for name in (*arriving, *names)))

    inputs, sends = [], []
    for name in arriving:
        draft, node = chip.drafts[name], done.nodes[name]
        if isinstance(draft, Sent) and isinstance(node, Input):
            operand = draft.operand
            scale = done.scales[name].astype(np.float32)
            layout = operand.axes.layout()
            sends.append(Send(operand.tensor, name, layout, scale, operand.repeat, draft.reason))
        else:
            layout, ones = _relay(chip, name)
            sends.append(Send(_relayed(name), name, layout, ones, reason=RESENT))
            node = Input(name, node.channels, is_graded(node), *ranges[name])
        inputs.append(replace(node, period=rows // draft.axes.rows))

    receives = [
        Receive(
            name,
            tensor,
            axes.layout(),
            (form.terms[name] / done.scales[name]).astype(np.float32),
            form.bias.astype(np.float32),
            reason,
        )
        for tensor, (form, axes, reason) in chip.results.items()
        if (name := str(form.lone_node)) in names
    ]
    for name in filter(handed_on.__contains__, names):
        layout, ones = _relay(chip, name)
        receives.append(Receive(name, _relayed(name), layout, ones, np.zeros_like(ones), RESENT))

    outputs = tuple(dict.fromkeys(receive.node for receive in receives))
    steps = chip.drafts[names[0]].axes.steps
    segment = Segment(title, steps, (*inputs, *nodes), outputs, widths)
    return ChipStage(segment, tuple(sends), tuple(receives), typical(rows))


def _relayed(node: str) -> str:
    """The host tensor that carries a node's integers to a later segment. Float32 holds 24 bits."""
    return f"{node}:relayed"


def _relay(chip: ChipGraph, node: str) -> tuple[Layout, np.ndarray]:
    axes = chip.drafts[node].axes
    return axes.with_channels(axes.channels).layout(), np.ones(axes.channels, np.float32)
