import torch
from torch import nn

from edgesel.graph.batch_norm import folded, normalisable, with_batch_norm
from edgesel.graph.network import mismatch
from tests.graph.checks import CLOSE, assert_exports, between, captured, chain, conv


def norms_in(network) -> int:
    return sum(node.kind == "batch_norm" for node in network.graph.nodes)


def test_batch_norm_is_folded_only_into_a_layer_that_nothing_else_reads():
    def steps(m, y):
        z = m.inner(m.folds(y))
        return z + m.stays(z)

    model = between(steps, inner=conv(16, 16), folds=nn.BatchNorm2d(16), stays=nn.BatchNorm2d(16))
    network = captured(model)
    assert norms_in(network) == 1 and "stays.running_var" in network.weights
    assert_exports(network, lambda inputs: [model(*inputs)])


@torch.no_grad()
def test_batch_norm_can_be_put_back_trained_and_folded_again():
    model = chain(conv(3, 8, 3), nn.ReLU(), conv(8, 8), nn.ReLU(), conv(8, 2))
    model.layers[0].weight[0] = 0  # a dead channel has no variance
    network = captured(model)
    (x,) = inputs = network.noise(8)
    moments = {
        layer.name: torch.var_mean(model.layers[:end](x), (0, 2, 3), correction=0)[::-1]
        for layer, end in zip(normalisable(network), (1, 3), strict=True)
    }
    normed, original = with_batch_norm(network, moments), network.run(inputs)
    assert norms_in(normed) == 2
    assert mismatch(original, normed.run(inputs)) < CLOSE

    normed.train()
    assert normed.examples and mismatch(original, normed.eval().run(inputs)) < CLOSE
    normed.train()(3 * x + 1)
    moved = normed.eval().run(inputs)
    assert mismatch(original, moved) > 0.01
    assert norms_in(folded(normed)) == 0
    assert mismatch(moved, folded(normed).run(inputs)) < CLOSE
