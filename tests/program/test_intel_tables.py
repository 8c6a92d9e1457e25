"""The memory rules against what Intel's compiler printed in lava-dl's notebooks."""

from importlib.metadata import distribution

import h5py
import numpy as np
import pytest
from mapped import chain, changed, mapped

from p2s.program.circuit import lower
from p2s.program.mapping import memory
from p2s.runtime.lava import compat

DENSE = (b"dense", [b"dense"])

# For each dense layer, its cores and their mean synapse words.
TABLES = {
    "pilotnet_lif": [(12, 7253), (1, 1300), (1, 150), (1, 10)],
    "pilotnet_sdnn": [(12, 7253), (1, 1500), (1, 150), (1, 10)],
    "oxford": [(3, 5400), (2, 8064)],
}
# For each of MNIST's layers, the percentages of one core.
MNIST = [
    {"neurons": 1.22, "synapse_words": 78.40, "input_axons": 4.90, "total_words": 67.14},
    {"neurons": 1.56, "synapse_words": 16.80, "input_axons": 0.80, "total_words": 14.72},
    {"neurons": 0.24, "synapse_words": 1.60, "input_axons": 0.40, "total_words": 1.71},
]


def dense_weights(name, request):
    path = distribution("lava-dl").locate_file(f"tests/lava/lib/dl/netx/gts/{name}/network.net")
    if not name.startswith("pilotnet"):
        path = request.getfixturevalue("data") / "netx" / f"{name}.net"
    with h5py.File(path) as file:
        layers = [file["layer"][str(number)] for number in range(len(file["layer"]))]
        return [np.atleast_2d(each["weight"]) for each in layers if each["type"][()] in DENSE]


def usage(weight, neurons, more_bits=0):
    """Of one core, at the number of bits that netx chooses for these weights."""
    compat.enable_lava_dl()
    from lava.lib.dl.netx.utils import optimize_weight_bits

    bits = optimize_weight_bits(weight)[1] + more_bits
    grid = {"weight_min": -1, "weight_max": 1, "weight_unsigned_max": 1}  # any that they hold
    target = changed(arithmetic={"weight_bits": bits, **grid})
    circuit = lower(chain(weight.shape[1], max(len(weight), 2)), 1)
    return memory.usage(circuit, circuit["layer1"], 1, neurons, 1, target)


@pytest.mark.parametrize("name", TABLES)
def test_synapse_words_equal_intels_given_its_splits(name, request):
    found = []
    for weight, (cores, _) in zip(dense_weights(name, request), TABLES[name], strict=True):
        edges = np.minimum(np.arange(cores + 1) * -(-len(weight) // cores), len(weight))
        # The wheel's sigma-delta network is another training of the notebook's. One of its layers
        # needs five bits, where the table implies six or seven.
        more_bits = name == "pilotnet_sdnn" and len(weight) == 50
        found.append(int(usage(weight, np.diff(edges), more_bits)["synapse_words"].mean()))
    printed = [words for _, words in TABLES[name]]
    if name == "oxford":  # the one layer that the rule misses
        assert found.pop() / printed.pop() == pytest.approx(0.952, abs=0.001)
    assert found == printed


def test_every_column_of_the_mnist_table(request):
    limits = memory.limits(changed().core)
    for weight, neurons, row in zip(
        dense_weights("mnist", request), (50, 64, 10), MNIST, strict=True
    ):
        used = usage(weight, neurons)
        shares = {key: 100 * used[key] / limits[key] for key in row}
        assert shares == pytest.approx(row, abs=0.0101)


@pytest.mark.parametrize(("name", "cores"), [("oxford", 4), ("mnist", 5)])
def test_our_map_takes_no_more_than_intels_five_cores(name, cores, request):
    weights = dense_weights(name, request)
    segment = chain(weights[0].shape[1], *map(len, weights), steps=16)
    assert mapped([segment], 1)[0].core_map.cores == cores
