"""Intel's N-TIDIGITS network, with its delays: the fast engine against stock netx on Lava."""

from collections.abc import Iterator

import numpy as np

import p2s
from benchmarks.measure import Goal, Row, against_fastest, race
from benchmarks.stock_netx import NTIDIGITS, run_stock

ROUNDS, STEPS = 3, 200


def rows(threads: int) -> Iterator[Row]:
    path, raster = NTIDIGITS / "ntidigits.net", np.load(NTIDIGITS / "input.npy")
    busiest = np.convolve(raster.sum(0), np.ones(STEPS), "valid").argmax()
    raster = raster[:, busiest : busiest + STEPS]
    with p2s.Session(p2s.compile(path, example=raster), threads=threads) as session:
        spikes = session.trace(raster).values["segment1"]["layer4"][:, 0].T
        ours = race({"p2s": lambda: session.run(raster)}, ROUNDS)["p2s"]
    peers = {}
    for form, sparse in (("netx, dense", False), ("netx, sparse", True)):
        runs = run_stock([(path, raster, {"num_layers": 5, "sparse_fc_layer": sparse})] * ROUNDS)
        assert spikes.any() and all(np.array_equal(output, spikes) for output, _ in runs), form
        peers[form] = [seconds for _, seconds in runs]
    case = f"N-TIDIGITS, the {STEPS} busiest steps of its sample"
    yield against_fastest(Goal("An imported .net file", 100), case, ours, peers)
