"""Keeping a classifier as confident as the original.

A smaller input can make all scores bolder by half. That changes no prediction, but training that has to
undo it does harm. So training ignores the scale, and one factor in the last layer restores it.
"""

import torch

from edgesel.graph.batch_norm import owns_its_weights, rescale
from edgesel.graph.network import Network
from edgesel.graph.nodes import Node
from edgesel.recovery.teacher import TeacherCache
from edgesel.training.tasks import Classes, Task

PASS_SCALE = {"reshape", "mean", "adaptive_avg_pool2d", "avg_pool2d", "dropout", "log_softmax"}
IMAGES = 64


def scalable_head(network: Network, task: Task) -> Node | None:
    """The layer whose gain is the gain of the class scores, and of nothing else."""
    if not isinstance(task, Classes) or task.dense:
        return None
    graph, name = network.graph, network.graph.results[0]
    squashes = {"softmax", "sigmoid"} if task.probabilities else set()  # which the task then undoes
    while (node := graph.by_name.get(name)) and node.kind in PASS_SCALE | squashes:
        name = node.source
        if len(graph.readers[name]) > 1 or name in graph.results:
            return None
    is_head = node in graph.layers and graph.results[0] not in graph.readers
    return node if node and is_head and owns_its_weights(graph, node) else None


@torch.no_grad()
def as_confident(network: Network, teacher: TeacherCache) -> Network:
    if not (head := scalable_head(network, teacher.task)):
        return network
    weights, (outputs, batch) = network.weights, teacher.compare(network, IMAGES)
    gain = teacher.task.gain(outputs, batch.taught)
    if not 0 < gain < torch.inf:
        return network
    bias = weights[head.reads[2]]
    rescale(weights, head, torch.full_like(bias, float(gain)), torch.zeros_like(bias))
    return Network(network.graph, weights, network.card)
