"""`inspect`: what can be pruned in a model, what cannot and why, and where its time goes."""

import math
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

from edgesel.api.opening import Model, ModelOptions
from edgesel.api.preparation import prepare_model
from edgesel.core import progress
from edgesel.graph.channels import Channels
from edgesel.graph.nodes import layer_name
from edgesel.graph.space import Space
from edgesel.latency.model import LatencyModel, Profile
from edgesel.latency.probes import survey
from edgesel.latency.profiles import cached_profile, read_profile
from edgesel.targets.connect import open_target
from edgesel.targets.device import Device
from edgesel.targets.target import Target
from edgesel.training.devices import seeded

SURVEY_SECONDS, MOST_PROBES = 2.0, 24


class GroupFacts(BaseModel):
    name: str
    channels: int
    layers: list[str]  # those that make its channels
    frozen: str | None  # why it cannot shrink


class LayerFacts(BaseModel):
    name: str
    kind: str
    width: int
    parameters: int
    prunable_share: float  # of its weights
    predicted_ms: float


class BranchFacts(BaseModel):
    name: str
    layers: list[str]
    parameters: int
    predicted_ms: float  # saved by dropping it


class Inspection(BaseModel):
    """Shares are from 0 to 1. A weight is prunable if it goes with some channel that can be removed."""

    model: str
    inputs: list[tuple[int, ...]]
    parameters: int
    device: Device
    latency_ms: float  # measured, in fp32
    predicted_latency_ms: float
    prediction_error: float  # on the probe that fits worst, as a share of its time
    prunable_parameter_share: float
    prunable_time_share: float  # of the predicted time in `layers`
    groups: list[GroupFacts]
    branches: list[BranchFacts]
    layers: list[LayerFacts]


def inspect(
    model: Model,
    *,
    target: str | Path = "cpu",
    threads: int | None = None,
    weights: str | Path | None = None,
    size: Any = None,
    mean: Any = None,
    std: Any = None,
    bgr: bool = False,
) -> Inspection:
    """It needs no data. The times of layers and branches are predicted from a few timing probes."""
    target = str(target)
    with (
        progress.stage("Inspecting", 2) as advance,
        nullcontext() if target.endswith(".json") else open_target(target, threads) as timer,
        seeded(0),
    ):
        progress.status("reading the model")
        subject = prepare_model(model, ModelOptions(weights, size, mean, std, bgr), trained=False)
        advance(1)
        progress.status("timing probes")
        space, channels, network = subject.space, subject.channels, subject.original
        profile = _surveyed(space, timer) if timer else read_profile(target, space, threads)
    latency, shares = LatencyModel(space, profile), _prunable_shares(channels)
    whole, sizes = latency.predict(space.whole), {n: w.numel() for n, w in network.weights.items()}
    layers = {
        node.name: LayerFacts(
            name=layer_name(node),
            kind=node.kind,
            width=len(channels.outputs[layer_name(node)]),
            parameters=sum(sizes[name] for name in node.reads[1:]),
            prunable_share=shares[node.reads[1]],
            predicted_ms=ms,
        )
        for node, ms in zip(network.graph.layers, latency.by_layer(space.whole), strict=True)
    }
    branches = [
        BranchFacts(
            name=branch.name,
            layers=[layer.name for node, layer in layers.items() if node in branch.nodes],
            parameters=sum(layer.parameters for node, layer in layers.items() if node in branch.nodes),
            predicted_ms=whole - latency.predict(space.whole.model_copy(update={"dropped": (branch.name,)})),
        )
        for branch in channels.branches
    ]
    in_layers = sum(layer.predicted_ms for layer in layers.values())
    return Inspection(
        model=subject.name,
        inputs=[given.shape for given in network.graph.inputs],
        parameters=network.size,
        device=profile.device,
        latency_ms=min(sample.ms for sample in profile.samples if sample.shape == space.whole),
        predicted_latency_ms=whole,
        prediction_error=max(
            abs(latency.predict(sample.shape) / sample.ms - 1) for sample in profile.samples
        ),
        prunable_parameter_share=sum(share * sizes[name] for name, share in shares.items())
        / (network.size or 1),
        prunable_time_share=sum(x.prunable_share * x.predicted_ms for x in layers.values())
        / (in_layers or 1),
        groups=[
            GroupFacts(name=group.name, channels=len(group), layers=list(group.layers), frozen=group.frozen)
            for group in channels.all_groups
        ],
        branches=branches,
        layers=list(layers.values()),
    )


def _surveyed(space: Space, timer: Target) -> Profile:
    latency = LatencyModel(space, cached_profile(space, timer.device))
    survey(latency, timer, [None], ["fp32"], SURVEY_SECONDS, MOST_PROBES)
    return latency.profile


def _prunable_shares(channels: Channels) -> dict[str, float]:
    """By trainable tensor: the share of it that lies on a removable channel, along any of its axes."""
    fixed = channels.everything()
    for group in channels.groups:
        fixed[group.tokens] = len(group) == 1  # a group keeps at least one
    shares = {
        name: 1 - math.prod(float(np.mean(fixed[tokens])) for tokens in axes.values())
        for name, weight in channels.network.weights.items()
        if isinstance(weight, torch.nn.Parameter) and (axes := channels.weight_tokens.get(name))
    }
    return dict.fromkeys(channels.network.weights, 0.0) | shares
