"""Finding and resizing the layers at a network's two ends."""

from contextlib import suppress

import torch
from torch import nn

from edgesel.core.errors import InputError

Layer = nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d


def first_convolution(module: nn.Module) -> nn.Conv2d | None:
    return next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)


def resize(layer: Layer, outputs: int, inputs: int) -> None:
    """Gives the layer fresh weights of another shape, in place."""
    layer.weight = nn.Parameter(torch.empty(outputs, inputs, *layer.weight.shape[2:]))
    if layer.bias is not None:
        layer.bias = nn.Parameter(torch.empty(outputs))
    if isinstance(layer, nn.Linear):
        layer.out_features, layer.in_features = outputs, inputs
    else:
        layer.out_channels, layer.in_channels = outputs, inputs * layer.groups
    layer.reset_parameters()


def fit_head(module: nn.Module, classes: int, example: tuple[torch.Tensor, ...]) -> bool:
    """Makes the network score `classes` classes. False if it already did, and so was left alone."""
    head = _last_layer(module, example)
    before = len(head.weight)
    if before == classes:
        return False
    for name, layer in module.named_modules():
        # Some segmenters add up two classifiers, and some networks have auxiliary ones.
        twin = any(word in name.lower() for word in ("_classifier", "aux", "head_dist"))
        if isinstance(layer, Layer) and (layer is head or (twin and len(layer.weight) == before)):
            resize(layer, classes, layer.weight.shape[1])
    return True


def _last_layer(module: nn.Module, example: tuple[torch.Tensor, ...]) -> Layer:
    """The last to run; or the last to be defined, where the example does not fit the network."""
    layers = [layer for layer in module.modules() if isinstance(layer, Layer)]
    if not layers:
        raise InputError("The model has no linear or convolution layer to score classes with. Add one.")
    ran: list[Layer] = []
    hooks = [layer.register_forward_hook(lambda called, *_: ran.append(called)) for layer in layers]
    with torch.no_grad(), suppress(Exception):
        module(*example)
        layers = ran or layers
    for hook in hooks:
        hook.remove()
    return layers[-1]
