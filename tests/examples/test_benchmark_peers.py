"""The benchmarks' peers run the network that p2s runs, or their times would mean nothing."""

import numpy as np
import pytest
import torch

from benchmarks import peers, training, workloads
from p2s.training.recipe import load_recipe
from p2s.training.starting import untrained_model


@pytest.mark.parametrize(
    "workload",
    [workloads.STREAMNET, workloads.SMALL_SPIKENET, workloads.SMALL_P2SRESLNET],
    ids=lambda each: each.title,
)
def test_peers_give_the_models_labels(workload):
    model, points = workload.model(), workloads.clouds(4)
    model.network.eval()
    expected = peers.in_torch(model, 4)(points)
    assert len(set(expected)) > 1
    for neuron in (peers.JellyNeuron, peers.PlainNeuron, peers.FusibleNeuron):
        label = peers.in_torch(peers.with_neurons(model, neuron), 2)
        np.testing.assert_array_equal(label(points), expected)
    label = peers.in_onnxruntime(peers.exported(model, points), chunk=2, clouds=4, threads=1)
    np.testing.assert_array_equal(label(points), expected)


@pytest.mark.parametrize("recipe", ["streamnet-modelnet40", "spikenet-small-modelnet40"])
def test_the_training_peer_finds_the_same_gradients(recipe):
    def gradients(network):
        torch.manual_seed(0)
        network(points).square().sum().backward()
        return [each.grad for each in network.parameters()]

    # In float64, since one spike that rounding flips would change them all.
    points = torch.from_numpy(workloads.clouds(3)).double()
    ours = untrained_model(load_recipe(recipe, ["network.surrogate=arctan"])).network
    ours = ours.double().train()
    torch.testing.assert_close(gradients(training.in_spikingjelly(ours)), gradients(ours))
