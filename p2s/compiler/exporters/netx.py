"""Chains of layers as `.net` files that lava-dl's unmodified `netx.hdf5.Network` runs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from p2s.compiler.exporters.chains import Feed, Layer, find_chains
from p2s.compiler.exporters.folder import Export, LeftOut, Piece, write_folder
from p2s.files import PathLike
from p2s.program.graph import Segment, is_graded
from p2s.program.program import Program


def export_netx(program: Program, folder: PathLike) -> Export:
    """Write each maximal chain of each segment into `folder`, with the index `net.json`."""
    pieces: list[Piece] = []
    left_out: list[LeftOut] = []
    for segment in (stage.segment for stage in program.chip_stages):
        chains, missing = find_chains(segment)
        left_out += missing
        for chain in map(_safe_from_loader, chains):
            pieces.append(Piece(_entry(segment, chain), partial(_write, chain, segment.steps)))
    return write_folder(folder, "net", pieces, left_out)


def _safe_from_loader(chain: list[Layer]) -> list[Layer]:
    """netx fails on a matrix of zeros, and silently changes many that have no positive weight.

    Such a matrix gets one, from a spare input that never spikes.
    """
    chain = list(chain)
    for index, layer in enumerate(chain):
        if layer.weight.max() > 0:
            continue
        chain[index] = replace(
            layer,
            feeds=(*layer.feeds, Feed(None, 1)),
            weight=np.pad(layer.weight, ((0, 0), (0, 1)), constant_values=2),
            delay=np.pad(layer.delay, ((0, 0), (0, 1))),
        )
        if index:
            before = chain[index - 1]
            chain[index - 1] = replace(
                before,
                weight=np.pad(before.weight, ((0, 1), (0, 0))),
                delay=np.pad(before.delay, ((0, 1), (0, 0))),
                bias=np.pad(before.bias, (0, 1)),
            )
    return chain


def _entry(segment: Segment, chain: list[Layer]) -> dict[str, Any]:
    feeds = chain[0].feeds
    graded = any(feed.gain > 1 or (feed.layer and is_graded(segment[feed.layer])) for feed in feeds)
    return {
        "segment": segment.name,
        "layers": [layer.node.name for layer in chain],
        "inputs": [feed._asdict() for feed in feeds],
        "steps": segment.steps,
        "lag": len(chain),
        "back_to_back": not any(layer.delay.any() for layer in chain),
        "nine_bit_layers": [layer.node.name for layer in chain if _needs_nine_bits(layer.weight)],
        "arguments": {
            "input_message_bits": segment.widths.message if graded else 0,
            "reset_interval": segment.steps,
            "reset_offset": 1,
        },
    }


def _needs_nine_bits(weight: np.ndarray) -> bool:
    """Lava's simulator runs such a matrix exactly, but a chip has no room for it."""
    too_large_to_double = weight.min() < -128 or weight.max() > 127
    return bool(weight.min() < 0 and too_large_to_double and np.any(weight % 2))


def _write(chain: list[Layer], steps: int, path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.update({"simulation/Ts": 1, "simulation/tSample": steps})
        for index, layer in enumerate(chain):
            node, (outputs, inputs) = layer.node, layer.weight.shape
            record = file.create_group(f"layer/{index}")
            record.update(
                {
                    "type": np.array([b"dense"], "S10"),
                    "shape": [outputs],
                    "inFeatures": inputs,
                    "outFeatures": outputs,
                    "weight": layer.weight.astype(np.float32),
                    "bias": layer.bias.astype(np.float32),
                    "neuron/type": "CUBA",
                    "neuron/iDecay": node.current_decay,
                    "neuron/vDecay": node.voltage_decay,
                    "neuron/vThMant": node.threshold,
                    "neuron/refDelay": 1,
                    "neuron/gradedSpike": False,
                }
            )
            if layer.delay.any():  # as a matrix, since netx guesses which way a vector runs
                record["delay"] = layer.delay
