"""The model that a recipe starts from, and its teacher."""

from collections.abc import Sequence

import torch

from p2s.errors import ModelError
from p2s.models.checkpoint import Model, load_model
from p2s.models.layers import LinearNorm
from p2s.models.network import Network
from p2s.models.registry import build_network
from p2s.pointcloud.preprocess import Preprocessing
from p2s.pointcloud.shapes import sample_shapes
from p2s.training.recipe import Recipe


def starting_model(recipe: Recipe, classes: Sequence[str]) -> Model:
    """Seeded random weights, or those of `training.start_from`."""
    network = _build(recipe, len(classes))
    if source := recipe.training.start_from:
        earlier = load_model(source)
        state = earlier.network.state_dict()
        if earlier.classes != tuple(classes):
            fresh, wider = network.state_dict(), _build(recipe, len(classes) + 1).state_dict()
            state |= {key: fresh[key] for key in fresh if fresh[key].shape != wider[key].shape}
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            raise ModelError(
                f"{source} does not fit the network of {recipe.name}; use its own recipe"
            ) from error
    return Model(recipe.name, network, tuple(classes), recipe.preprocessing)


def untrained_model(recipe: Recipe) -> Model:
    """A model that needs no data. Its norms have seen generated shapes, so its neurons fire."""
    count, categories = recipe.data.classes, _build(recipe, 1).categories
    classes = [f"class_{index}" for index in range(count)]
    if categories:
        classes = [f"category_{i * categories // count}/part_{i}" for i in range(count)]
    model = starting_model(recipe, classes)
    if not recipe.training.start_from:
        settle_norms(model.network, _generated_inputs(model))
    model.network.eval()
    return model


def _generated_inputs(model: Model) -> list[torch.Tensor]:
    size, channels = model.preprocessing.points, model.preprocessing.channels
    shapes = list(sample_shapes(size).values())[: max(2, min(8, 4096 // size))]
    points = torch.cat([torch.from_numpy(Preprocessing(size).prepare(each)) for each in shapes])
    noise = torch.rand(len(points), size, channels - 3, generator=torch.Generator().manual_seed(0))
    inputs = [torch.cat([points, noise], -1)]
    if categories := model.network.categories:
        inputs.append(torch.eye(categories)[torch.arange(len(points)) % categories])
    return inputs


def settle_norms(network: Network, inputs: Sequence[torch.Tensor]) -> None:
    """Start the running statistics at this batch's: under the default ones no neuron fires."""
    norms = [m for m in network.modules() if isinstance(m, torch.nn.BatchNorm1d)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 1.0
    with torch.no_grad(), torch.random.fork_rng([] if inputs[0].is_cpu else [inputs[0].device]):
        torch.manual_seed(0)  # for dropout
        network.train()(*inputs)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
        # A channel that did not vary, such as a saturated maximum, would get a gain of 1/√eps.
        assert norm.running_mean is not None and norm.running_var is not None
        constant = norm.running_var < norm.eps
        norm.running_mean[constant], norm.running_var[constant] = 0.0, 1.0


def load_teacher(name: str, student: Model) -> Network:
    teacher = load_model(name)
    if (teacher.classes, teacher.preprocessing) != (student.classes, student.preprocessing):
        raise ModelError(f"the teacher {name} has other classes or preprocessing than this run")
    for layer in list(teacher.network.modules()):
        if isinstance(layer, LinearNorm):
            layer.fold()  # saves a pass over its output
    return teacher.network.requires_grad_(False)


def _build(recipe: Recipe, classes: int) -> Network:
    settings = dict(recipe.network)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.training.seed)
        return build_network(settings.pop("kind"), settings, recipe.preprocessing.channels, classes)
